"""Explaining by the user's columns an equation that reads logs, ratios or scores of them.

Such a column moves with its sources, so the exact integrals of `decomposition` do not apply. Means
are taken over a fixed Sobol sequence instead, which errs by about 0.01 in a share of the variance.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy.stats import qmc

from mars.arrays import Floats
from mars.explain.marginals import Marginal
from mars.expressions.equation import evaluate
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.terms import used_columns

_DRAWS = 1 << 13
_BACKGROUND = 1 << 8  # draws behind each point of a curve


class Sampler:
    """Draws each input on its own, and works out the generated columns from them."""

    def __init__(
        self, model: Model, equation: SplineEquation, marginal_of: Callable[[int], Marginal]
    ) -> None:
        used, self._schema = used_columns(equation.terms), model.schema
        self.generated = sorted(used & self._schema.generated)
        self._equation, self.inputs = equation, self._schema.inputs(used)
        shares = qmc.Sobol(2 * len(self.inputs), rng=0).random(_DRAWS).T
        # Two independent tables. Whatever the equation does not read stays 0.
        self._tables = np.zeros((2, len(self._schema.columns), _DRAWS)).swapaxes(1, 2)
        for k, j in enumerate(self.inputs):
            self._tables[:, :, j] = marginal_of(j).quantiles(shares[2 * k : 2 * k + 2])

    @property
    def background(self) -> Floats:
        return self._tables[0, :_BACKGROUND]

    def _completed(self, table: Floats) -> Floats:
        for j in self.generated:
            table[:, j] = evaluate(self._schema.formulas[j], table)
        return table

    def mean_terms(self, columns: Sequence[int], points: Floats) -> Floats:
        """Return the mean of each term with the columns held at each row of `points`."""
        table, means = self.background.copy(order="F"), []
        for point in points:
            table[:, columns] = point
            means.append(self._equation.jacobian(self._completed(table)).mean(axis=0))
        return np.reshape(means, (len(points), len(self._equation.coefs)))

    def _sums(self, side: int, column: int | None = None) -> Floats:
        """Return the equation on one table, with this column taken from the other."""
        table = self._tables[side].copy(order="F")
        if column is not None:
            table[:, column] = self._tables[1 - side, :, column]
        return self._equation.evaluate(self._completed(table))

    def indices(self) -> tuple[Floats, Floats]:
        """Return each column's first-order and total Sobol index, shape (columns, outputs).

        The estimators are Saltelli's and Jansen's.
        """
        own, other = self._sums(0), self._sums(1)
        first, total = np.zeros((2, len(self._schema.columns), own.shape[1]))
        centred, variance = other - other.mean(axis=0), _variance(own, other)
        for j in self.inputs:
            change = self._sums(0, j) - own
            total[j] = np.minimum((change**2).mean(axis=0) / 2 / variance, 1)
            first[j] = ((centred * change).mean(axis=0) / variance).clip(0, total[j])
        return first, total

    def shares(self) -> dict[tuple[int, ...], Floats]:
        """Return the share of each input and pair, and under () that of all higher orders."""
        groups = [self._schema.inputs(term.columns) for term in self._equation.terms]
        own, other, first = self._sums(0), self._sums(1), self.indices()[0]
        ahead = {j: self._sums(0, j) - own for j in self.inputs}
        back = {j: self._sums(1, j) - other for j in self.inputs}
        found: dict[tuple[int, ...], Floats] = {(j,): first[j] for j in self.inputs}
        for i, j in sorted({pair for group in groups for pair in combinations(group, 2)}):
            # These two changes are correlated only by what the pair does together.
            together = (ahead[i] * back[j] + ahead[j] * back[i]).mean(axis=0) / 2
            found[i, j] = np.maximum(together / _variance(own, other), 0)
        total = np.sum(list(found.values()), axis=0)
        if max(map(len, groups)) > 2:
            found[()], total = np.maximum(1 - total, 0), np.maximum(total, 1)
        return {key: share / np.where(total > 0, total, 1) for key, share in found.items()}


def _variance(own: Floats, other: Floats) -> Floats:
    return np.maximum(np.concatenate([own, other]).var(axis=0), 1e-300)
