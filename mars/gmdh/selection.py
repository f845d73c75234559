"""Choosing among scored structures: by the external criteria, with a penalty on each term."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.error_study import optimism
from mars.rows import Rows
from mars.stats.criteria import Criteria, pareto_front

TOLERANCE = 1e-6  # a smaller fall in the internal criterion may be rounding error
_SIZES_PAST_THE_BEST = 3  # on the front; larger models differ only in the noise that they fit
_FEW_ROWS = 100  # with more, a real term that the penalty excludes adds little to the error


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


class Selector:
    """Penalises a term by 2σ²(1 + log p), about what the best of p null candidates would gain."""

    def __init__(self, rows: Rows, in_a: Bools, n_candidates: int, max_terms: int) -> None:
        self.n_rows, self._n_inputs = rows.total_count, rows.matrix.shape[1] - 1
        count_a = float(in_a.sum() if rows.counts is None else rows.counts @ in_a)
        # With more inputs than this, a linear model is itself one of very many.
        self.few_rows = 2 * self._n_inputs <= self.n_rows < _FEW_ROWS
        self.n_candidates = n_candidates
        self.max_terms = max(1, int(min(max_terms, n_candidates, count_a)))
        self.null_gain = 2 * (1 + np.log(float(n_candidates)))  # in units of σ²
        self._dof = np.maximum(self.n_rows - np.arange(self.max_terms + 1), 1)
        self._penalty = np.append(np.cumsum(self.null_gain / self._dof), np.inf)
        # Below this an RSS is rounding error, which must not admit terms on exact data.
        self._least_rss = max(1e-27 * float(rows.weight @ rows.y**2), 1e-300)
        # A null term with z-scores a and b on the halves lowers Δ² by 2ab√ρ − ρa², where
        # ρ = |B|/|A|. Its tail is that of a χ² times this form's larger eigenvalue.
        ratio = self.n_rows / count_a - 1
        self._null_gain_on_b = self.null_gain * (np.sqrt(ratio**2 + 4 * ratio) - ratio) / 2

    def internal_criterion(self, rss: Any, size: Any) -> Any:
        """Return log RSS on all rows, plus the penalty on `size` terms: infinite past the limit."""
        return np.log(np.maximum(rss, self._least_rss)) + self._penalty.take(size, mode="clip")

    def _reductions(self, sizes: Ints, linear: Bools) -> tuple[Floats, Floats]:
        """Return the reduction in each structure's penalty, in log RSS and as a number of terms.

        On few rows the full penalty also excludes real terms. So the k-th term of a linear model
        in m inputs counts as the best of only p = (m − k + 1) / k candidates.
        """
        k = np.arange(1, self.max_terms)
        candidates = np.maximum((self._n_inputs - k + 1) / k, 1)
        less = np.append([0, 0], np.maximum(self.null_gain - 2 * (1 + np.log(candidates)), 0))
        sizes = np.minimum(sizes, self.max_terms) * (linear & self.few_rows)
        return np.cumsum(less / self._dof)[sizes], np.cumsum(less / self.null_gain)[sizes]

    def choose(
        self, sizes: Ints, linear: Bools, scores: Floats, alpha: Floats, extra: Floats | None
    ) -> tuple[list[int], int, Floats]:
        """Return the front's rows of `scores` by size, the best's position, and their optimism.

        `linear` marks the structures without products. The rows are those of `Factors.score`.
        Of equal ones, the first is taken. Each is charged for `extra` terms beside its own.
        """
        reduction, free_terms = self._reductions(sizes, linear)
        internal = self.internal_criterion(scores[:, 0], sizes) - reduction
        if extra is not None:
            internal += extra * self.null_gain / self._dof.take(sizes, mode="clip")
            free_terms = free_terms - extra
        reference, allowed = internal.argmin(), np.isfinite(internal)
        rss, criteria = (np.maximum(s, self._least_rss) for s in (scores[:, 0], scores[:, 1:]))
        dof = self._dof[sizes[reference]]
        penalty = alpha[0] * self._null_gain_on_b * (rss[reference] / dof)
        external = criteria @ alpha + penalty * (sizes - free_terms)
        # The more the choice rests on criteria that favour the empty model, the better it must fit.
        # So it must on few rows, or under uneven or shared noise: a half is then too poor a guide.
        excess = np.where(allowed, internal - internal[reference], np.nan)
        strictness = 1 if self.few_rows or extra is not None else 1 - alpha[0] / alpha.sum()
        fits = excess * strictness <= self.null_gain / dof / 2
        best = _first_least(np.where(fits, external, np.inf))

        largest = min(max(sizes[best], sizes[reference]) + _SIZES_PAST_THE_BEST, self.max_terms)
        listed = {best} | _best_of_each_size(
            sizes * allowed, largest, criteria[:, 0], external, rss
        )
        rows = np.array(sorted(listed, key=lambda row: (sizes[row], external[row])))
        table = np.column_stack([sizes[rows], criteria[rows]])
        # One that dominates the best was rejected for its fit to all rows, or by the penalty.
        kept = (rows == best) | (table > table[rows == best]).any(axis=1)
        front = rows[kept][pareto_front(table[kept])].tolist()
        flattered = optimism(-self.n_rows / 2 * np.log(rss[front]), -dof / 2 * internal[front])
        return front, front.index(best), flattered


def _best_of_each_size(sizes: Ints, largest: int, *rankings: Floats) -> set[int]:
    groups = ((sizes == size).nonzero()[0] for size in range(1, largest + 1))
    table = np.array(rankings)
    firsts = (rows[_first_least(table.take(rows, 1))].tolist() for rows in groups if len(rows))
    return set().union(*firsts)


def _first_least(values: Floats) -> Any:
    """Take the first among near ties, so that rounding does not choose between equal spans."""
    return (values <= values.min(axis=-1, keepdims=True) * (1 + 1e-7)).argmax(axis=-1)
