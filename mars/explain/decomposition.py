"""A spline equation split into parts: its means over columns, and each row's contributions."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import combinations, product
from math import comb, prod
from typing import Any, cast

import numpy as np

from mars.arrays import Floats
from mars.explain.generated import divided
from mars.explain.marginals import (
    BLOCK_ROWS,
    Marginal,
    as_matrix,
    breaks_of,
    given_marginal,
    moments,
    sample_marginal,
    stratified_marginal,
    training_marginal,
)
from mars.explain.report import Report, by_output, group_name
from mars.explain.sampling import Sampler
from mars.explain.sums import (
    addends_of,
    by_column,
    columns_of,
    evaluate_into,
    groups_of,
    is_bounded,
    sum_of,
)
from mars.explain.text import term_names
from mars.factors import Univariate
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.splines.result import SplineFit
from mars.splines.working import unbounded
from mars.terms import CONSTANT, Term, used_columns


def _subsets(columns: Collection[int]) -> Iterator[tuple[int, ...]]:
    for size in range(len(columns) + 1):
        yield from combinations(columns, size)


class Decomposition:
    """The functional ANOVA of a fit's equation, before its output bounds.

    A column's distribution is the one given, else that in the matrix, else that in training.
    """

    def __init__(
        self, fit: SplineFit, matrix: Floats | None = None, given: Mapping[int, Any] | None = None
    ) -> None:
        self.model, self.equation = fit.model, fit.equation
        self._summary, self._matrix, columns = fit.column_summary, matrix, fit.model.schema.columns
        self._given = {j: given_marginal(each, columns[j]) for j, each in (given or {}).items()}
        self._terms = (CONSTANT, *self.equation.terms)
        # The mean of a product is the product of the means only if its factors are independent.
        self._factors = [
            [f.univariate("The functional ANOVA") for f in by_column(term)] for term in self._terms
        ]
        # For each term, by column: the mean of its factor, and that factor's row in `_covariances`.
        self._means: list[dict[int, float]] = [{} for _ in self._terms]
        self._places: list[dict[int, int]] = [{} for _ in self._terms]
        self._covariances: dict[int, Floats] = {}
        for column in sorted(used_columns(self.equation.terms)):
            self._integrate(column)

    @cached_property
    def sampler(self) -> Sampler | None:
        """What explains the user's columns, if the equation reads functions of them."""
        if self.model.schema.generated.isdisjoint(self._covariances):
            return None
        free = unbounded(self._terms, self.equation.coefs, self.equation.rules)
        return Sampler(self.model, free, self._drawn_from)

    def _drawn_from(self, column: int) -> Marginal:
        if column in self._given or self._matrix is not None:
            return self.marginal_of(column)
        return stratified_marginal(self._summary, column)

    def sampler_for(self, columns: Collection[int]) -> Sampler | None:
        """A generated column is itself explained as it is written."""
        return self.sampler if self.model.schema.generated.isdisjoint(columns) else None

    def marginal_of(self, column: int) -> Marginal:
        if column in self._given:
            return self._given[column]
        if self._matrix is not None:
            if not self.model.schema.columns[column].has_levels:
                return sample_marginal(self._matrix[:, column])
            return Marginal.of_points(self._matrix[:, column], np.ones(len(self._matrix)))
        if not self._summary.has(column):
            name = self.model.schema.names[column]
            raise ValueError(
                f"The model does not use column {name!r}, and has kept nothing about it."
            )
        return training_marginal(self._summary, column)

    def has_quantiles(self, column: int) -> bool:
        """Say whether a column's marginal is a distribution. A saved one only integrates."""
        return column not in self._summary.quadrature

    def _integrate(self, column: int) -> None:
        parts: dict[Term, int] = {}
        users = [m for m, term in enumerate(self._terms) if column in term.columns]
        for m in users:
            self._places[m][column] = parts.setdefault(self._part(m, [column]), len(parts))
        marginal, rules = self.marginal_of(column), self.equation.rules
        means, self._covariances[column] = moments(list(parts), column, marginal, rules)
        for m in users:
            self._means[m][column] = means[self._places[m][column]]

    def _part(self, m: int, columns: Collection[int]) -> Term:
        """Return the product of a term's factors on these columns."""
        return Term(tuple(f for f in self._factors[m] if f.column in columns))

    def factors_on(self, column: int) -> list[Univariate]:
        return [f for factors in self._factors for f in factors if f.column == column]

    def _mean_without(self, m: int, columns: Collection[int]) -> float:
        return prod(mean for column, mean in self._means[m].items() if column not in columns)

    def edges(self, column: int) -> Floats:
        """Return the ends of a column's range or period, and every breakpoint between them."""
        rules = self.equation.rules
        period = rules.period[column]
        low, high = (0.0, period) if period else self.marginal_of(column).span
        breaks = breaks_of(self.factors_on(column), rules, column)
        return np.unique(np.append(breaks.clip(low, high), [low, high]))

    def averaged_basis(self, columns: Collection[int]) -> tuple[list[Term], Floats]:
        """Return each term's part on these columns, and the mean of the rest of it."""
        scales = [self._mean_without(m, columns) for m in range(len(self._terms))]
        return [self._part(m, columns) for m in range(len(scales))], np.array(scales)

    def averaged(self, columns: Collection[int]) -> SplineEquation:
        """Return the mean over all other columns, which is the partial dependence on these."""
        terms, scales = self.averaged_basis(columns)
        return sum_of(self.equation, zip(terms, self.equation.coefs * scales[:, None], strict=True))

    def mean_terms(self, column: int, values: Floats) -> Floats:
        """Return the mean of each term with the column held at each value."""
        if sampler := self.sampler_for([column]):
            return sampler.mean_terms([column], values[:, None])
        (terms, scales), rules = self.averaged_basis([column]), self.equation.rules
        return evaluate_terms(terms, rules, as_matrix(values, rules)) * scales

    def shapley(self) -> dict[int, SplineEquation]:
        """Return each used column's Shapley value. They add up to the equation less its mean.

        The value of a column that is derived from just one other goes to that one.
        """
        addends = defaultdict[int, list[tuple[Term, Floats]]](list)
        for m, (term, coefs) in enumerate(addends_of(self.equation)):
            columns = columns_of(term)
            for known in _subsets(columns):
                part, value = self._part(m, known), coefs * self._mean_without(m, known)
                for column in columns:
                    others = len(known) - (column in known)
                    share = 1 / (len(columns) * comb(len(columns) - 1, others))
                    source, *more = self.model.schema.sources([column])
                    addends[column if more else source].append(
                        (part, value * (share if column in known else -share))
                    )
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


def contributions(
    parts: Decomposition, matrix: Floats, offset: Floats | None, by: str
) -> Report | dict[Any, Report]:
    model, equation = parts.model, parts.equation
    model.linear_predictor(matrix[:1], None if offset is None else offset[:1])  # checks the offset
    baseline, names, sums = _split(parts, by)
    extras = ["(bounds)"] * is_bounded(equation) + ["(offset)"] * (offset is not None)
    out = np.zeros((len(baseline), 1 + len(names) + len(extras), len(matrix)))
    out[:, 0] = baseline[:, None]
    combined = {j: sums.pop(j) for j in list(sums) if j >= len(names)}  # ratios and scores
    evaluate_into(out[:, 1:], sums, matrix)
    for (j, value), start in product(combined.items(), range(0, len(matrix), BLOCK_ROWS)):
        rows, places = slice(start, start + BLOCK_ROWS), np.add(model.schema.sources([j]), 1)
        background = cast(Sampler, parts.sampler).background
        out[:, places, rows] += divided(value, model.schema, j, matrix[rows], background)
    if is_bounded(equation):
        total = out.sum(axis=1)
        bounded = np.clip(total, equation.floor[:, None], equation.ceiling[:, None])
        out[:, 1 + len(names)] = bounded - total
    if offset is not None:
        out[:, -1] = offset
    return by_output(model, ["(baseline)", *names, *extras], out)


def _split(parts: Decomposition, by: str) -> tuple[Floats, list[str], dict[int, SplineEquation]]:
    """Return the constant, the names of the other parts, and by position those that are not 0."""
    schema, equation, addends = parts.model.schema, parts.equation, addends_of(parts.equation)
    if by == "feature":
        return parts.averaged(()).coefs[0], list(schema.given.names), parts.shapley()
    if by == "component":
        groups = groups_of(equation)
        names, members = [group_name(schema, columns) for columns in groups], list(groups.values())
    elif by == "term":
        names = term_names(equation.terms, schema, equation)
        members = [[m] for m in range(1, len(addends))]
    else:
        raise ValueError(f"by must be 'feature', 'component' or 'term'; got {by!r}.")
    sums = (sum_of(equation, (addends[m] for m in group)) for group in members)
    return equation.coefs[0], names, dict(enumerate(sums))
