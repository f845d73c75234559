"""How far a model follows its trend beyond the training data."""

from dataclasses import replace

import numpy as np

from mars.arrays import Floats
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Settings
from mars.stats.links import Link
from mars.tables import Schema

# How many times the training range an input may go past each end.
MARGINS = {"bounded": 1.0, "linear": np.inf, "clamp": 0.0, "error": 0.0}


def bounded_rules(schema: Schema, grid: KnotGrid, modes: tuple[str, ...] | str) -> ColumnRules:
    low, high, rules = grid.summary.low, grid.summary.high, grid.rules
    margins = np.array([MARGINS[mode] for mode in ([modes] if isinstance(modes, str) else modes)])
    reach = np.where(np.isinf(margins), 1.0, high - low) * margins
    if not schema.all_numbers:
        reach[[column.has_levels for column in schema.columns]] = np.inf
    reach[rules.period > 0] = np.inf
    return ColumnRules(rules.ranks, rules.fill, rules.period, low - reach, high + reach)


def with_bounds(
    equation: SplineEquation,
    fitted: tuple[Floats, Floats],
    schema: Schema,
    grid: KnotGrid,
    settings: Settings,
) -> SplineEquation:
    """Bound the inputs, and the output by its least and greatest `fitted` values.

    Inputs within their own ranges can still meet in a corner that held no rows, where hinges
    multiply or large coefficients stop cancelling: hence a bound on the output too.
    """
    modes, (low, high) = settings.extrapolation, fitted
    rules = bounded_rules(schema, grid, modes)
    if "linear" in ((modes,) if isinstance(modes, str) else modes) or not equation.terms:
        return replace(equation, rules=rules)
    reach = MARGINS["bounded"] * (high - low)
    return SplineEquation(equation.terms, equation.coefs, rules, low - reach, high + reach)


def clear_of_pole(
    equation: SplineEquation, fitted: tuple[Floats, Floats], link: Link
) -> SplineEquation:
    """Under an inverse link the mean is infinite at zero, so let a bounded one only double."""
    if not link.has_pole or np.isinf(equation.floor).all():
        return equation
    (low, high), (share,) = fitted, link(np.array([2.0]))
    floor = np.where(low > 0, np.maximum(equation.floor, share * low), equation.floor)
    ceiling = np.where(high < 0, np.minimum(equation.ceiling, share * high), equation.ceiling)
    return replace(equation, floor=floor, ceiling=ceiling)
