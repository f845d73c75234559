"""Beyond the ends of a time: how far a slope is followed, and how fast the error grows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np
from scipy.optimize import isotonic_regression

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.working import Factored, Working, gram_matrix, unbounded
from mars.stats.dependence import tame_range
from mars.stats.errors import Horizon
from mars.stats.linalg import Cholesky
from mars.terms import Hinge, Term

_LONG = 0.5  # of the span: a last segment this long is the trend
_SHORT = 0.1  # of the span: a shorter one is an excursion
_MEMORY = 6  # lengths of an excursion, over which the level that it left is averaged
_RECENT = 0.25  # of the span: the most over which it is
_STRETCHES = 8  # over which a trend must hold
_ANCHOR = 0.01  # the weight of the whole fit in a trial, for what the early rows leave open
_STEADY = 4.0  # the squared t of their slopes, up to which there is none
_TREND_LIFE = 0.2  # of the span: by then, real series miss a trend by about its own size
_TYPICAL_ROWS = 32  # over which the effect of time is averaged
_ORIGINS = np.linspace(0.5, 0.9, 9)  # of the trial forecasts, as shares of the rows
_HORIZONS = 2.0 ** np.arange(-6, -1)  # as shares of the span


def continued(
    equation: SplineEquation, column: int, ends: tuple[float, float], sample: Floats, room: float
) -> SplineEquation:
    """Return the equation as it should go on beyond the ends of a time.

    A long end segment is followed. Otherwise the level stays, but for two things, which each take
    a hinge at or past the end, if there is `room` for them: a short last segment that leads away
    from the recent level is undone over its own length, and a steady trend goes on.
    """
    knots = [x for t in equation.terms for f in t.factors for j, x in f.knots if j == column]
    if not knots:
        return equation
    start, end = ends
    rules = equation.rules
    span, length = end - start, end - max(knots)
    if min(knots) - start < _LONG * span:
        rules = rules.within(column, start, inf)
    if length >= _LONG * span or length <= 0:
        return replace(equation, rules=rules)
    level = partial(_levels, equation, column, sample)
    trend = _trend(
        np.diff(level(np.linspace(start, end, _STRETCHES + 1)), axis=0) * _STRETCHES / span
    )
    before, last, onward = level(np.array([end - length, end, end + length]))
    back = np.zeros_like(last)
    if length < _SHORT * span:
        window = min(_MEMORY * length, span * _RECENT)
        recent = level(np.linspace(end - window, end, 25)).mean(axis=0) + trend * window / 2
        back = np.median([last, before + trend * length, recent], axis=0) - last
    # The slopes up to the end, while the excursion is undone, and from then on.
    changes = {end: trend + (back + last - onward) / length, end + length: -back / length}
    if not trend.any():
        rules = rules.within(column, -inf, end + length * back.any())
        changes = {end: changes[end] * back.any()}
    changes = {knot: change for knot, change in changes.items() if change.any()}
    if len(changes) > room:
        rules, changes = rules.within(column, -inf, end), {}
    terms = tuple(Term((Hinge(column, knot, 1),)) for knot in changes)
    coefs = np.vstack([equation.coefs, *changes.values()])
    return replace(equation, terms=equation.terms + terms, coefs=coefs, rules=rules)


def _trend(slopes: Floats) -> Floats:
    """Return the slope to go on at, from those of the stretches.

    If they all point one way it is the recent one, so that growth is followed. Otherwise it is
    their mean, shrunk toward zero as far as they vary.
    """
    mean, noise = slopes.mean(axis=0), slopes.var(axis=0, ddof=1) / len(slopes)
    shrunk = mean * np.maximum(1 - _STEADY * noise / np.maximum(mean**2, 1e-300), 0)
    return np.where((slopes * mean > 0).all(axis=0), np.median(slopes[-3:], axis=0), shrunk)


def _mean_terms(equation: SplineEquation, column: int, sample: Floats, times: Floats) -> Floats:
    """Return the mean of each term over some typical rows, at each time."""
    typical = sample[:: len(sample) // _TYPICAL_ROWS + 1]
    table = np.tile(typical.astype(float), (len(times), 1))
    table[:, column] = times.repeat(len(typical))
    return equation.jacobian(table).reshape(len(times), len(typical), -1).mean(axis=1)


def _levels(equation: SplineEquation, column: int, sample: Floats, times: Floats) -> Floats:
    return _mean_terms(equation, column, sample, times) @ equation.coefs


def steering(size: int, equation: SplineEquation, column: int, sample: Floats) -> Floats:
    """Return the map from errors in `size` coefficients to those after `continued` added terms.

    The first of them cancels the last segment's slope, and so that slope's error too.
    """
    change = np.eye(len(equation.coefs), size)
    if size < len(change):
        ((_, end),), upper = equation.terms[size - 1].factors[0].knots, equation.rules.upper[column]
        at_end, later = _mean_terms(equation, column, sample, np.array([end, upper]))[:, :size]
        change[size] = (at_end - later) / (upper - end)
    return change


def horizon_of(
    working: Working,
    basis: Factored,
    final: SplineEquation,
    column: int,
    edf: float,
    effect: float,
    sample: Floats,
) -> Horizon:
    """Forecast from several origins in the training rows, and see how the error grows.

    The coefficients are fitted to the rows before an origin. The level then stays as it is there,
    but for what the `final` equation does past the true end.
    """
    quantiles = working.grid.summary.quantiles[column]
    start, end = tame_range(quantiles)[0], float(quantiles[-1])
    origins = np.unique(quantiles[(_ORIGINS * (len(quantiles) - 1)).astype(np.intp)])
    edges, size = _HORIZONS * (end - start), len(basis.terms)
    sums = partial(_sums_before, basis, working.grid.rules, column, origins)
    past = working.rows.total(sums)[0].cumsum(axis=0)
    whole = unbounded(basis.terms, basis.solve(), working.grid.rules)
    anchor = _ANCHOR * basis.factor @ basis.factor.T
    fits = [
        Cholesky(each[:size, :size] + anchor).solve(each[:size, size:] + anchor @ whole.coefs)
        for each in past
    ]
    onward = replace(
        final, coefs=final.coefs * working.scale, floor=whole.floor, ceiling=whole.ceiling
    )
    errors = partial(_forecast_errors, whole, onward, fits, column, origins, end, edges)
    weight, distance, inside, outside = working.rows.total(errors)
    seen = weight > 0
    weight, optimism = weight[seen], 2 * min(edf / working.count, 0.5)
    excess = (outside - (1 + optimism) * inside)[seen] / weight[:, None]
    variances = np.zeros((1 + len(weight), len(working.scale)))
    if len(weight):
        rising = [isotonic_regression(each, weights=weight).x for each in excess.T]
        variances[1:] = np.maximum(np.transpose(rising), 0) / working.scale**2
    distances = np.append(0, distance[seen] / weight)
    if not len(weight):
        distances, variances = np.array([0, end - start]), variances.repeat(2, axis=0)
    noise = working.noise(max(working.loss(basis), 0), edf) / len(working.scale) / working.scale**2
    slope_variance = 12 * effect * noise / working.weight / (end - start) ** 2
    # A trend that is followed halts at the bound on the time, though it may well go on.
    halt, trend = float(final.rules.upper[column] - end), np.zeros_like(slope_variance)
    if (end - start) / 2 < halt < inf:
        nearly, there = _levels(final, column, sample, end + halt * np.array([0.5, 1.0]))
        trend = 2 * (there - nearly) / halt
    found = Horizon(column, start, end, distances, variances, slope_variance, halt, trend)
    return _with_turns(found) if trend.any() else found


def _with_turns(horizon: Horizon) -> Horizon:
    """Add to the drift the square of what the trend adds, times the chance that it has turned."""
    span = horizon.end - horizon.start
    distances = np.union1d(horizon.distances, span * 2.0 ** np.arange(-7, 0.1, 0.5))
    chance = np.minimum(distances / (_TREND_LIFE * span), 1)
    turns = np.outer(chance * distances**2, horizon.dropped**2)
    return replace(horizon, distances=distances, variances=horizon.drift(distances) + turns)


def _sums_before(
    basis: Factored, rules: ColumnRules, column: int, origins: Floats, part: Rows
) -> tuple:
    """Return the Gram matrix of the rows up to the first origin, and of those up to each next."""
    stretch = origins.searchsorted(part.matrix[:, column])
    size = len(basis.terms) + part.y.shape[1]
    grams = np.zeros((len(origins), size, size))
    for number in range(len(origins)):
        if len(index := np.flatnonzero(stretch == number)):
            grams[number] = gram_matrix(Partitioned([part.take(index)]), basis.terms, rules)
    return (grams,)


def _forecast_errors(
    whole: SplineEquation,
    onward: SplineEquation,
    fits: Sequence[Floats],
    column: int,
    origins: Floats,
    end: float,
    edges: Floats,
    part: Rows,
) -> tuple:
    """Sum by distance: the weights, the distances, and the squared errors of fit and forecast."""
    time, outputs = part.matrix[:, column], part.y.shape[1]
    sums = np.zeros((len(edges), 2 + 2 * outputs))
    for origin, coefs in zip(origins.tolist(), fits, strict=True):
        ahead = part.take(np.flatnonzero((time > origin) & (time <= origin + edges[-1])))
        if not len(ahead.y):
            continue
        table, distance = ahead.matrix, ahead.matrix[:, column] - origin
        inside = ahead.y - whole.evaluate(table)
        table[:, column] = origin
        outside = ahead.y - replace(whole, coefs=np.ascontiguousarray(coefs)).evaluate(table)
        for sign, moment in (1, end), (-1, end + distance):
            table[:, column] = moment
            outside += sign * onward.evaluate(table)
        values = np.column_stack([np.ones(len(table)), distance, inside**2, outside**2])
        members = (
            edges.searchsorted(distance).clip(max=len(edges) - 1) == np.arange(len(edges))[:, None]
        )
        sums += (members * (1.0 if ahead.weight is None else ahead.weight)) @ values
    return sums[:, 0], sums[:, 1], sums[:, 2 : 2 + outputs], sums[:, 2 + outputs :]
