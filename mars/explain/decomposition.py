"""A spline equation averaged over independent columns. Its terms are products, so means are too."""

from collections.abc import Callable, Collection, Iterator
from itertools import combinations
from math import comb, prod

import numpy as np

from mars.arrays import Floats
from mars.explain.marginals import Marginal, breaks_of, moments
from mars.explain.sums import addends_of, columns_of, restricted, sum_of, used_columns
from mars.spline_equation import SplineEquation
from mars.terms import CONSTANT, Term


def _subsets(columns: Collection[int]) -> Iterator[tuple[int, ...]]:
    for size in range(len(columns) + 1):
        yield from combinations(columns, size)


class Decomposition:
    """The functional ANOVA of an equation, before its output bounds."""

    def __init__(self, equation: SplineEquation, marginal_of: Callable[[int], Marginal]) -> None:
        self.equation = equation
        self.marginal_of = marginal_of
        self._terms = (CONSTANT, *equation.terms)
        # For each term, by column: the mean of its factor, and that factor's row in `_covariances`.
        self._means: list[dict[int, float]] = [{} for _ in self._terms]
        self._places: list[dict[int, int]] = [{} for _ in self._terms]
        self._covariances: dict[int, Floats] = {}
        for column in used_columns(equation):
            self._integrate(column)

    def _integrate(self, column: int) -> None:
        parts: dict[Term, int] = {}
        users = [m for m, term in enumerate(self._terms) if column in term.columns]
        for m in users:
            part = restricted(self._terms[m], [column])
            self._places[m][column] = parts.setdefault(part, len(parts))
        marginal, rules = self.marginal_of(column), self.equation.rules
        means, self._covariances[column] = moments(list(parts), column, marginal, rules)
        for m in users:
            self._means[m][column] = means[self._places[m][column]]

    def _mean_without(self, m: int, columns: Collection[int]) -> float:
        return prod(mean for column, mean in self._means[m].items() if column not in columns)

    def edges(self, column: int) -> Floats:
        """Return the ends of a column's range or period, and every bend between them."""
        rules = self.equation.rules
        period = rules.period[column]
        low, high = (0.0, period) if period else self.marginal_of(column).span
        factors = (f for term in self._terms for f in term.factors if f.column == column)
        return np.unique(np.append(breaks_of(factors, rules, column).clip(low, high), [low, high]))

    def averaged_basis(self, columns: Collection[int]) -> tuple[list[Term], Floats]:
        """Return each term's part on these columns, and the mean of the rest of it."""
        scales = [self._mean_without(m, columns) for m in range(len(self._terms))]
        return [restricted(term, columns) for term in self._terms], np.array(scales)

    def averaged(self, columns: Collection[int]) -> SplineEquation:
        """Return the mean over all other columns, which is the partial dependence on these."""
        terms, scales = self.averaged_basis(columns)
        return sum_of(self.equation, zip(terms, self.equation.coefs * scales[:, None], strict=True))

    def shapley(self) -> dict[int, SplineEquation]:
        """Return each used column's Shapley value. They add up to the equation less its mean."""
        addends: dict[int, list[tuple[Term, Floats]]] = {j: [] for j in self._covariances}
        for m, (term, coefs) in enumerate(addends_of(self.equation)):
            columns = columns_of(term)
            for known in _subsets(columns):
                part, worth = restricted(term, known), coefs * self._mean_without(m, known)
                for column in columns:
                    others = len(known) - (column in known)
                    share = 1 / (len(columns) * comb(len(columns) - 1, others))
                    addends[column].append((part, worth * (share if column in known else -share)))
        return {column: sum_of(self.equation, parts) for column, parts in addends.items()}

    def variances(self) -> dict[tuple[int, ...], Floats]:
        """Return the variance, by output, of each main effect and pure interaction."""
        members: dict[tuple[int, ...], list[int]] = {}
        for m, term in enumerate(self._terms):
            for columns in _subsets(columns_of(term)):
                members.setdefault(columns, []).append(m)
        del members[()]
        return {columns: self.variance(columns, terms) for columns, terms in members.items()}

    def variance(self, columns: tuple[int, ...], terms: list[int]) -> Floats:
        """Return the variance of the pure interaction of `columns` within some terms."""
        scales = np.array([self._mean_without(m, columns) for m in terms])
        coefs = self.equation.coefs[terms] * scales[:, None]
        covariance = np.ones((len(terms), len(terms)))
        for column in columns:
            places = [self._places[m][column] for m in terms]
            covariance *= self._covariances[column][np.ix_(places, places)]
        return np.maximum((coefs * (covariance @ coefs)).sum(axis=0), 0)

    def group_variance(self, columns: tuple[int, ...], terms: list[int]) -> Floats:
        """Return the whole variance of a sum of terms on the same columns."""
        return np.sum([self.variance(part, terms) for part in _subsets(columns) if part], axis=0)
