"""Oscillations along one column, which pay for many knots together but for none alone."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from mars._core import sums_by_bin
from mars.arrays import Floats, Ints
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.knots.placement import even_knots
from mars.splines.pruning.backward import backward_pass
from mars.splines.pruning.uneven_noise import is_exact
from mars.splines.working import Factored, Working, unbounded
from mars.terms import Hinge, Term

_MOST_CELLS = 1 << 15  # rows times columns, which bounds the cost; long tables seldom need it
_BINS = 128, 64, 32, 16, 8, 4  # more are slow to prune, and one knot does for fewer
_LEVEL = 0.002  # of the test over all columns: well under the rate at which noise gets a term
_LEAST_SHARE = 0.1  # of the loss; a smaller misfit is left to single knots
_LEAST_F = 4.0  # noise variances a bin; repeated rows give less, yet significantly over many bins
_PEAK = 2.0  # a sine's greatest square over its mean square


class Wave(NamedTuple):
    variable: int
    bins: int


def find_wave(working: Working, basis: Factored, edf: float) -> Wave | None:
    """Test for lack of fit: do the mean residuals differ between equal bins of some column?"""
    grid, rows = working.grid, working.grid.summary.rows
    sizes = [bins for bins in _BINS if 2 * bins <= rows - edf]  # half is left for the noise
    curved = (grid.pivots >= 0) & (grid.sizes > _BINS[-1]) & (grid.rules.period[grid.columns] == 0)
    (variables,) = curved.nonzero()
    if not sizes or not 0 < len(variables) * rows <= _MOST_CELLS:
        return None
    columns = grid.variables[variables]
    ends = grid.summary.low[columns], grid.summary.high[columns]
    equation = unbounded(basis.terms, basis.solve(), grid.rules)
    sums, loss = working.rows.total(partial(_bin_sums, equation, columns, *ends, sizes[0]))
    if is_exact(working, loss):
        return None
    gains, filled = _binned_gains(sums, sizes, loss / rows)
    used = np.maximum(filled - 1, 1)
    outputs, inflation = len(sums) - 2, np.ones(used.shape)
    if working.charges.dependences:  # a bin's mean takes several rows' errors, but only its own
        shared = working.charges.effects[columns, None] - 1
        inflation += shared / (1 + shared * used / rows)
    left = np.maximum((rows - edf) / inflation - used, 1e-9)
    noise = working.variance or np.maximum(loss - gains, 1e-12 * loss) / (left * inflation)
    ratios = gains / used / noise
    large = (gains >= _LEAST_SHARE * loss) & (ratios >= _LEAST_F)
    if not large.any():
        return None
    ratios /= inflation * working.level
    chances = np.where(large, fdtrc(used * outputs, left * outputs, ratios), 1)
    # The ratio settles ties between chances that have underflowed.
    best = int(np.lexsort((-ratios.ravel(), chances.ravel()))[0])
    place, size = divmod(best, len(sizes))
    is_clear = chances.flat[best] * len(columns) < _LEVEL
    return Wave(int(variables[place]), sizes[size]) if is_clear else None


def _bin_sums(
    equation: SplineEquation, columns: Ints, low: Floats, high: Floats, bins: int, part: Rows
) -> tuple[Floats, float]:
    """Return Σ w, Σ (w r)² and each Σ w r by column and bin, and the loss."""
    residual = part.y - equation.evaluate(part.matrix)
    weight = np.ones(len(residual)) if part.weight is None else part.weight
    weighted = residual * weight[:, None]
    squares = np.vecdot(weighted, residual)
    values = np.column_stack([weight, squares * part.per_observation(weight), weighted])
    table = np.asarray(part.matrix[:, columns], float)
    sums = sums_by_bin(table, low, high, bins, np.ascontiguousarray(values))
    return sums.transpose(2, 0, 1), squares.sum()


def _binned_gains(sums: Floats, sizes: list[int], variance: float) -> tuple[Floats, Ints]:
    """Return the fall in loss from the bins' means, and the bins with rows: (columns, sizes)."""
    levels = [sums]
    for _ in sizes[1:]:
        levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
    sums, starts = np.concatenate(levels, axis=2), np.cumsum([0, *sizes[:-1]])
    # A bin with larger squares than a wave would give holds outliers, and counts for less.
    mass = np.maximum(sums[0], sums[1] / (_PEAK * variance))
    gains = (sums[2:] ** 2).sum(axis=0) / (mass + 1e-300)
    filled = np.add.reduceat(mass > 0, starts, axis=1, dtype=np.intp)
    return np.add.reduceat(gains, starts, axis=1), filled


def with_wave(working: Working, basis: Factored, wave: Wave, most: int) -> Factored | None:
    """Add evenly spaced knots and prune them. Return the result if it improves the criterion."""
    grid, size = working.grid, len(basis.terms)
    column = int(grid.variables[wave.variable])
    middle = grid.summary.median[column]
    knots = even_knots(grid, working.settings, wave.variable, wave.bins).tolist()
    line = Term((grid.factor(wave.variable, 0),))
    hinges = [Term((Hinge(column, knot, 1 if knot >= middle else -1),)) for knot in knots]
    # Under a hierarchy the line must stay.
    lead = (
        working.factorise([*basis.terms, line]) if working.settings.constraints.hierarchy else basis
    )
    whole = working.factorise([*basis.terms, line, *hinges])
    if whole.terms[:size] != basis.terms:
        return None  # rounding put an old term in the span of the others
    path = backward_pass(working, whole, len(lead.terms))
    best = size + int(path.scores()[size - 1 : most].argmin())
    return path.basis.first(best) if best > size else None
