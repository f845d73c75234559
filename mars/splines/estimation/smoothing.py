"""Friedman's cubic version of a model: every corner is rounded between two side knots."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mars.splines.knots.grid import KnotGrid
from mars.terms import Factor, Hinge, SmoothHinge, SmoothTent, Tent, Term

# Past this ratio of its two sides, a cubic corner overshoots one of its lines.
_MOST_LOPSIDED = 2.0


def smoothed(terms: Sequence[Term], grid: KnotGrid, monotone: Collection[int]) -> list[Term]:
    """Round each corner up to halfway to the next knot among terms of the same columns.

    All terms that hold a monotone column share their side knots. Rounding is then a weighted
    average of nearby values of their sum, and so keeps it monotone.
    """
    groups = [
        None if any(j in monotone for j in term.columns) else frozenset(term.columns)
        for term in terms
    ]
    knots = defaultdict(set)
    for group, term in zip(groups, terms, strict=True):
        for factor in term.factors:
            if isinstance(factor, Hinge | Tent):
                knots[group, factor.column].add(factor.knot)
    return [
        Term(tuple(_rounded(factor, knots[group, factor.column], grid) for factor in term.factors))
        for group, term in zip(groups, terms, strict=True)
    ]


def sharpened(factor: Factor) -> Factor:
    """Undo the rounding."""
    if isinstance(factor, SmoothHinge):
        return Hinge(factor.column, factor.knot, factor.side)
    if isinstance(factor, SmoothTent):
        return Tent(factor.column, factor.knot, factor.period)
    return factor


def _rounded(factor: Factor, knots: set[float], grid: KnotGrid) -> Factor:
    j = factor.column
    if isinstance(factor, Tent):
        period = factor.period
        low, high = _side_knots(factor.knot, {0.0, period, *knots})
        before, start = _side_knots(0.0, {max(knots) - period, min(knots)})
        close = max(period + before, high)
        return SmoothTent(j, factor.knot, period, start, max(low, start), high, close)
    if not isinstance(factor, Hinge) or grid.rules.ranks[j]:  # nothing lies between two levels
        return factor
    ends = float(grid.summary.low[j]), float(grid.summary.high[j])
    if not ends[0] < factor.knot < ends[1]:
        return factor
    low, high = _side_knots(factor.knot, {*ends, *knots})
    return SmoothHinge(j, factor.knot, factor.side, low, high) if low < high else factor


def _side_knots(knot: float, others: set[float]) -> tuple[float, float]:
    left = (knot - max(other for other in others if other < knot)) / 2
    right = (min(other for other in others if other > knot) - knot) / 2
    return knot - min(left, _MOST_LOPSIDED * right), knot + min(right, _MOST_LOPSIDED * left)
