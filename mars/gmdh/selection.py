"""Choosing among scored structures: by the external criteria, allowing for chance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.gmdh.sample import Sample
from mars.stats.criteria import Criteria, pareto_front

_SIZES_PAST_THE_BEST = 3  # on the front; larger models differ only in the noise that they fit
_FEW_ROWS = 100  # with more, a real term that its price shuts out adds little to the error


def criterion_weights(criterion: Any) -> Floats:
    """Return α, of unit length, from a name, a mapping of names to weights or three weights."""
    names = Criteria._fields
    given = {criterion: 1.0} if isinstance(criterion, str) else criterion
    if isinstance(given, Mapping):
        given = [given.get(name, 0.0) for name in names] if set(given) <= set(names) else []
    if isinstance(given, Sequence | np.ndarray) and np.asarray(given).dtype.kind in "fiu":
        alpha = np.asarray(given, dtype=float)
        if alpha.shape == (3,) and alpha.min() >= 0 and 0 < alpha.max() < np.inf:
            return alpha / np.linalg.norm(alpha)
    raise ValueError(
        f"criterion must be one of {names}, or weights on them (a dict or three numbers) "
        f"that are not negative and not all 0; got {criterion!r}."
    )


class Judge:
    """Prices a term at what the best of `n_candidates` useless ones would gain by chance."""

    def __init__(self, sample: Sample, n_candidates: int, max_terms: int) -> None:
        self.n_rows, self._n_inputs = sample.n_rows, len(sample.values) - 1
        # With more inputs than this, a linear model is itself one of very many.
        self.few_rows = 2 * self._n_inputs <= self.n_rows < _FEW_ROWS
        self.max_terms = max(1, int(min(max_terms, n_candidates, sample.n_rows_a)))
        self._chance = 2 * (1 + np.log(float(n_candidates)))  # in units of the noise's variance
        self._dof = np.maximum(self.n_rows - np.arange(self.max_terms + 1), 1)
        self._price = np.cumsum(self._chance / self._dof)
        # Below this an RSS is rounding error, which must not buy terms on exact data.
        self.floor = max(1e-27 * float(sample.weights @ sample.y**2), 1e-300)
        # A useless term with z-scores a and b on the halves lowers Δ² by 2ab√ρ − ρa², where
        # ρ = |B|/|A|. Its tail is that of a χ² times this form's larger eigenvalue.
        ratio = sample.n_rows / sample.n_rows_a - 1
        self._chance_on_b = self._chance * (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2

    def misfit(self, rss: Any, size: Any) -> Any:
        """Return log RSS plus the price of the terms. It is infinite past the largest size."""
        price = self._price[np.minimum(size, self.max_terms)]
        return np.log(np.maximum(rss, self.floor)) + np.where(size > self.max_terms, np.inf, price)

    def _discounts(self, sizes: Ints, linear: Bools) -> tuple[Floats, Floats]:
        """Return what each structure is let off its price, and the same in terms.

        On few rows the full price also shuts out real terms. A linear model is one of few, and the
        more of the inputs it has, the less was left to chance in picking them.
        """
        counts = np.arange(1, self.max_terms)
        rivals = np.maximum((self._n_inputs - counts + 1) / counts, 1)
        off = np.append([0, 0], np.maximum(self._chance - 2 * (1 + np.log(rivals)), 0))
        sizes = np.minimum(sizes, self.max_terms) * (linear & self.few_rows)
        return np.cumsum(off / self._dof)[sizes], np.cumsum(off / self._chance)[sizes]

    def choose(self, sizes: Ints, linear: Bools, scores: Floats, alpha: Floats) -> tuple[int, Ints]:
        """Return the best row of `scores`, and the front in order of size.

        `linear` marks the structures without products. The rows are those of `Factors.score`.
        Of equal ones, the first is taken.
        """
        discount, free_terms = self._discounts(sizes, linear)
        misfit = self.misfit(scores[:, 0], sizes) - discount
        reference = misfit.argmin()
        dof = self._dof[sizes[reference]]
        variance = max(scores[reference, 0], self.floor) / dof
        criteria = np.maximum(scores[:, 1:], self.floor)
        value = criteria @ alpha + alpha[0] * self._chance_on_b * variance * (sizes - free_terms)
        # The more the choice rests on criteria that favour the empty model, the better it must fit.
        # So it must on few rows, where the halves are too small to be trusted alone.
        excess = np.where(np.isfinite(misfit), misfit - misfit[reference], np.nan)
        strictness = 1 if self.few_rows else 1 - alpha[0] / alpha.sum()
        fits = excess * strictness <= self._chance / dof / 2
        best = _first_least(np.where(fits, value, np.inf))

        largest = min(max(sizes[best], sizes[reference]) + _SIZES_PAST_THE_BEST, self.max_terms)
        rankings = criteria[:, 0], value, np.maximum(scores[:, 0], self.floor)
        listed = {best} | _leaders(np.where(np.isfinite(misfit), sizes, 0), largest, rankings)
        rows = np.array(sorted(listed, key=lambda row: (sizes[row], value[row])))
        table = np.column_stack([sizes[rows], criteria[rows]])
        # One that beats the best on every count was turned down for a poor fit or a lucky one.
        kept = (rows == best) | (table > table[rows == best]).any(axis=1)
        return int(best), rows[kept][pareto_front(table[kept])]


def _leaders(sizes: Ints, largest: int, rankings: Sequence[Floats]) -> set[int]:
    """Return the rows that are first in any ranking among those of their size."""
    groups = (np.flatnonzero(sizes == size) for size in range(1, largest + 1))
    return {rows[_first_least(by[rows])] for rows in groups if len(rows) for by in rankings}


def _first_least(values: Floats) -> int:
    """Take the first among near ties, so that rounding does not choose between equal spans."""
    return int((values <= values.min() * (1 + 1e-7)).argmax())
