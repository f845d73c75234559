"""How far a model follows its trend beyond the training data."""

from functools import reduce

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.extrapolation import clamped_monotone
from mars.splines.working import Factored, Working

# How many times the training range an input may go past each end.
MARGINS = {"bounded": 1.0, "linear": np.inf, "clamp": 0.0, "error": 0.0}
_BULK = 4.0  # standard deviations of the fitted values: their range, but for a long tail
_NEAR_ZERO = 0.1  # times the y nearest to zero: a price is not zero either
_CHOSEN_LOG_RISE = np.log(1.5)  # a link that the fit chose goes about as far as the identity
_AS_GOOD_AS_ZERO = np.log(1e6)  # below the log of the average mean


def bounded_rules(grid: KnotGrid, modes: tuple[str, ...]) -> ColumnRules:
    low, high, rules = grid.summary.low, grid.summary.high, grid.rules
    margins = np.array([MARGINS[mode] for mode in modes])
    reach = np.where(np.isinf(margins), 1.0, high - low) * margins
    if not grid.schema.all_numbers:
        reach[[column.has_levels for column in grid.schema.columns]] = np.inf
    reach[rules.period > 0] = np.inf
    return ColumnRules(rules.ranks, rules.fill, rules.period, low - reach, high + reach)


def with_bounds(
    equation: SplineEquation,
    low: Floats,
    high: Floats,
    working: Working,
    basis: Factored,
) -> SplineEquation:
    """Bound the inputs, and the output by its least and greatest fitted values.

    Inputs within their own ranges can still meet in a corner that held no rows, where hinges
    multiply or large coefficients stop cancelling: hence a bound on the output too.
    """
    modes, link = working.settings.extrapolation, working.family.link
    floor, ceiling = equation.floor, equation.ceiling
    if equation.terms and "linear" not in modes:
        reach = MARGINS["bounded"] * (high - low)
        if working.family.least_squares:
            explained = (basis.projections[1:] ** 2).sum(axis=0) / working.weight
            reach = np.minimum(reach, _BULK * np.sqrt(explained) / working.scale)
        floor, ceiling = low - reach, high + reach
        if link.is_log and not working.labels:  # how deep a region of zeros lies is arbitrary
            rise = MARGINS["bounded"] * np.maximum(high - working.centre, 0)
            ceiling = np.where(low < working.centre - _AS_GOOD_AS_ZERO, high + rise, ceiling)
        if working.settings.chose_link:
            ceiling = np.minimum(ceiling, high + _CHOSEN_LOG_RISE)
        if link.has_pole:  # the mean is infinite at zero, so let it only double
            (share,) = link(np.array([2.0]))
            floor = np.where(low > 0, np.maximum(floor, share * low), floor)
            ceiling = np.where(high < 0, np.minimum(ceiling, share * high), ceiling)
        if link.is_identity and not working.family.positive:
            floor, ceiling = _of_one_sign(working.source, floor, ceiling)
    rules = bounded_rules(working.grid, modes)
    equation = SplineEquation(equation.terms, equation.coefs, rules, floor, ceiling)
    return clamped_monotone(equation, working.grid.summary, working.directions)


def _of_one_sign(rows: Partitioned, floor: Floats, ceiling: Floats) -> tuple[Floats, Floats]:
    """Keep predictions on the side of zero where every y lies."""
    if not ((floor < 0) & (ceiling > 0)).any():
        return floor, ceiling
    ends = rows.gather(lambda p: (*_range_of(p), p.offset is not None))
    lows, highs, offsets = zip(*ends, strict=True)
    if any(offsets):
        return floor, ceiling
    least, most = reduce(np.minimum, lows), reduce(np.maximum, highs)
    floor = np.where(least >= 0, np.maximum(floor, _NEAR_ZERO * least), floor)
    return floor, np.where(most <= 0, np.minimum(ceiling, _NEAR_ZERO * most), ceiling)


def _range_of(part: Rows) -> tuple[Floats, Floats]:
    """Return the least and the greatest that the true values may be."""
    low, high = part.y.min(axis=0), part.y.max(axis=0)
    if part.censored is None:
        return low, high
    is_below, is_above = part.censored.min() < 0, part.censored.max() > 0
    return np.where(is_below, -np.inf, low), np.where(is_above, np.inf, high)
