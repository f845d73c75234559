"""Keeps a model that is monotone within the training ranges monotone beyond them."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import replace
from math import inf, nextafter

import numpy as np

from mars.factors import Univariate
from mars.spline_equation import SplineEquation
from mars.splines.monotone.cone import polylines
from mars.splines.summary import ColumnSummary


def clamped_monotone(
    equation: SplineEquation, summary: ColumnSummary, directions: Mapping[int, int]
) -> SplineEquation:
    """Clamp a column at an end of its range, if past it a term could reverse a slope.

    A product whose slope has the right sign may grow. One with the wrong sign, which other terms
    outweigh within the ranges, may not.
    """
    if not directions:
        return equation
    rules, clamped = equation.rules, np.zeros((2, len(summary.low)), dtype=bool)
    for term, coefs in zip(equation.terms, equation.coefs[1:], strict=True):
        if directions.keys().isdisjoint(term.columns):
            continue
        factors = polylines(term).values()
        for own in factors:
            if own.column not in directions or not (own.is_numeric or own.trend):
                continue
            # A forced knot may lie outside the range, and change the slope there.
            for end, slopes in enumerate(_outward_slopes(own, summary)):
                clamped[end, own.column] |= len(slopes) > 1
            others = [f for f in factors if f is not own and f.is_numeric]
            right_sign = own.trend and (directions[own.column] * own.trend * coefs).min() >= 0
            may_grow = right_sign and all(_is_nonnegative(f, summary) for f in others)
            for other in others:
                for end, slopes in enumerate(_outward_slopes(other, summary)):
                    if min(slopes) < 0 or (max(slopes) > 0 and not may_grow):
                        clamped[end, other.column] = True
    clamped &= (rules.ranks == 0) & (rules.period == 0)
    lower = np.where(clamped[0], summary.low, rules.lower)
    upper = np.where(clamped[1], summary.high, rules.upper)
    return replace(equation, rules=replace(rules, lower=lower, upper=upper))


def _range(factor: Univariate, summary: ColumnSummary) -> tuple[float, float]:
    return summary.low.item(factor.column), summary.high.item(factor.column)


def _outward_slopes(factor: Univariate, summary: ColumnSummary) -> list[set[float]]:
    """Return the slopes away from the range, at and past each end."""
    (low, high), breaks = _range(factor, summary), factor.breakpoints
    slopes = factor.slopes_at([nextafter(min(breaks, default=0.0), -inf), *breaks])
    below, above = slopes[: 1 + bisect_right(breaks, low)], slopes[bisect_left(breaks, high) :]
    return [{-slope for slope in below}, set(above)]


def _is_nonnegative(factor: Univariate, summary: ColumnSummary) -> bool:
    """Say whether the factor is nowhere negative within its column's range."""
    points = [*_range(factor, summary), *factor.breakpoints]
    return min(factor.values_at(points)) >= 0
