"""Keeps a model that is monotone within the training ranges monotone beyond them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mars.spline_equation import SplineEquation
from mars.splines.estimation.smoothing import sharpened
from mars.splines.knots.summary import ColumnSummary
from mars.terms import Factor, Hinge, Linear, Subset


def held_monotone(
    equation: SplineEquation, summary: ColumnSummary, directions: Mapping[int, int]
) -> SplineEquation:
    """Stop a column at the end of its range, if past it a product could turn a slope round.

    A product whose slope has the right sign may grow. One with the wrong sign, which other terms
    outweigh within the ranges, may not.
    """
    if not directions:
        return equation
    held = np.zeros((2, len(summary.low)), dtype=bool)
    for term, coefs in zip(equation.terms, equation.coefs[1:], strict=True):
        factors = [sharpened(factor) for factor in term.factors]
        for own in factors:
            if own.column not in directions or not (sign := _slope_sign(own)):
                continue
            if isinstance(own, Hinge):  # a forced knot may lie outside, and bend the line there
                held[:, own.column] |= _ends_before(own, summary)
            others = [f for f in factors if f is not own and isinstance(f, Linear | Hinge)]
            helps = (directions[own.column] * sign * coefs >= 0).all() and all(
                isinstance(f, Hinge) or f.origin <= summary.low[f.column] for f in others
            )
            for other in others:
                held[:, other.column] |= _unsafe_ends(other, bool(helps), summary)
    rules = equation.rules
    held &= rules.ranks == 0
    lower = np.where(held[0], summary.low, rules.lower)
    upper = np.where(held[1], summary.high, rules.upper)
    return replace(equation, rules=replace(rules, lower=lower, upper=upper))


def _slope_sign(factor: Factor) -> float:
    if isinstance(factor, Subset):
        return factor.values[1] - factor.values[0]
    return factor.side if isinstance(factor, Hinge) else float(isinstance(factor, Linear))


def _ends_before(hinge: Hinge, summary: ColumnSummary) -> tuple[bool, bool]:
    return hinge.knot <= summary.low[hinge.column], hinge.knot >= summary.high[hinge.column]


def _unsafe_ends(factor: Linear | Hinge, helps: bool, summary: ColumnSummary) -> tuple[bool, bool]:
    """Say past which ends the factor shrinks, or grows when its term does not help."""
    if isinstance(factor, Linear):
        return True, not helps
    below, above = _ends_before(factor, summary)
    return (below, not helps) if factor.side > 0 else (not helps, above)
