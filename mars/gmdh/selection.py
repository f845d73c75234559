"""Choosing among scored structures: by the external criteria, allowing for chance."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mars.arrays import Floats, Ints
from mars.gmdh.sample import Sample
from mars.stats.criteria import Criteria, pareto_front

_SIZES_PAST_THE_BEST = 3  # on the front; larger models differ only in the noise that they fit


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
        self.n_rows = sample.n_rows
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

    def choose(self, sizes: Ints, scores: Floats, alpha: Floats) -> tuple[int, Ints]:
        """Return the best row of `scores`, and the front in order of size.

        The rows are those of `Factors.score`. Of equal ones, the first is taken.
        """
        misfit = self.misfit(scores[:, 0], sizes)
        reference = misfit.argmin()
        dof = self._dof[sizes[reference]]
        variance = max(scores[reference, 0], self.floor) / dof
        criteria = np.maximum(scores[:, 1:], self.floor)
        value = criteria @ alpha + alpha[0] * self._chance_on_b * variance * sizes
        # The more the choice rests on criteria that favour the empty model, the better it must fit.
        excess = np.where(np.isfinite(misfit), misfit - misfit[reference], np.nan)
        fits = excess * (1 - alpha[0] / alpha.sum()) <= self._chance / dof / 2
        best = _first_least(np.where(fits, value, np.inf))

        listed = {best}
        largest = min(max(sizes[best], sizes[reference]) + _SIZES_PAST_THE_BEST, self.max_terms)
        for size in range(1, largest + 1):
            rows = np.flatnonzero((sizes == size) & np.isfinite(misfit))
            if len(rows):
                listed |= {rows[_first_least(by[rows])] for by in (criteria[:, 0], value)}
                listed.add(rows[_first_least(np.maximum(scores[rows, 0], self.floor))])
        rows = np.array(sorted(listed, key=lambda row: (sizes[row], value[row])))
        table = np.column_stack([sizes[rows], criteria[rows]])
        on_front = pareto_front(table)
        as_good = rows[on_front][(table[on_front] <= table[rows == best]).all(axis=1)]
        return int(as_good[0]), rows[on_front]


def _first_least(values: Floats) -> int:
    """Take the first among near ties, so that rounding does not choose between equal spans."""
    return int((values <= values.min() * (1 + 1e-7)).argmax())
