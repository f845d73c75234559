"""Forced terms, completed with what only the rows can say."""

from collections.abc import Iterable
from math import inf

from mars.splines.knots.grid import KnotGrid, subset_of
from mars.terms import Factor, Linear, Subset, Term

LEAST = -inf  # as a line's origin: the column's least value, for a column with no zero


def forced_terms(terms: Iterable[Term], grid: KnotGrid) -> list[Term]:
    """Write the terms as the search would have: see `Subset` for its unseen levels."""
    return [Term(tuple(_completed(f, term.degree, grid) for f in term.factors)) for term in terms]


def _completed(factor: Factor, degree: int, grid: KnotGrid) -> Factor:
    j = factor.column
    if isinstance(factor, Subset):
        return subset_of(grid.summary, j, [k for k, v in enumerate(factor.values) if v == 1])
    if not isinstance(factor, Linear):
        return factor
    # The intercept absorbs the origin of a lone line, and one far from the rows would cost digits.
    if degree == 1 or factor.origin == LEAST:
        return Linear(j, float(grid.summary.low[j]))
    return factor
