"""Proposing a sine of a column, where the first search's hinges trace one."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from mars.arrays import Floats
from mars.expressions.functions import FUNCTIONS
from mars.expressions.node import apply
from mars.spline_equation import ColumnRules
from mars.splines.summary import even_ranks
from mars.splines.working import Factored, Working, unbounded
from mars.stats.dependence import tame_range
from mars.tables import Column

_MOST_SINES = 2
_POINTS = 128
_LEAST_TURNS = 0.75  # over the column's range; less is any smooth curve
_MOST_LEFT = 0.1  # of the effect's variance about its line
_TRIALS = 16  # frequencies, in each round of closing in


def sines(
    working: Working, basis: Factored, free: Collection[int], rules: ColumnRules
) -> list[Column]:
    """Return one for each `free` column whose effect is a sine on top of a line."""
    summary, found = working.grid.summary, []
    knots = Counter(j for j, _ in {k for t in basis.terms for f in t.factors for k in f.knots})
    equation = unbounded(basis.terms, basis.solve(), working.grid.rules)
    for j in (j for j, count in knots.most_common() if count > 1 and j in free):
        values = summary.quantiles[j]
        x = values[even_ranks(len(values), min(max(_POINTS, 4 * knots[j]), len(values)))]
        x = x.clip(*tame_range(values))  # or half a turn would lie between two wild values
        table = np.tile(summary.median, (len(x), 1))
        table[:, j] = x
        if wave := _fitted_sine(x, equation.evaluate(table)[:, 0]):
            frequency, phase = wave
            shift = f" {'-+'[phase > 0]} {abs(phase):g}" * bool(phase)
            name = f"sin({frequency:.5g}*{working.grid.schema.names[j]}{shift})"
            angle = apply("mul", frequency, rules.expression(j))
            angle = apply("add", angle, phase) if phase else angle
            found.append(Column(name, formula=FUNCTIONS["sin"](angle)))
    return found[:_MOST_SINES]


def _fitted_sine(x: Floats, effect: Floats) -> tuple[float, float] | None:
    """Return the frequency and the phase, rounded as the name gives them, if they fit well."""
    if not 2 * np.count_nonzero(np.diff(x)) > len(x):  # on few values, many sines look alike
        return None
    slope = np.diff(effect[np.unique(x, return_index=True)[1]])
    turning = np.count_nonzero(np.diff(np.sign(slope[np.abs(slope) > 1e-9 * np.ptp(effect)])))
    if turning < 2:
        return None
    span = x[-1] - x[0]
    line = np.linalg.qr(np.column_stack([np.ones(len(x)), (x - x[0]) / span]))[0]
    effect = effect - line @ (effect @ line)

    def fit(frequencies: Floats) -> tuple[Floats, Floats]:
        angles = np.outer(frequencies, x)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=1)
        waves -= waves @ line @ line.T
        moments = waves @ effect
        coefs = np.linalg.solve(waves @ waves.mT + 1e-9 * np.eye(2), moments[..., None])[..., 0]
        return np.vecdot(coefs, moments), coefs

    turns = np.arange(max(_LEAST_TURNS, turning / 4), turning / 2 + 1.5, 0.125)
    best, step = turns[fit(2 * np.pi * turns / span)[0].argmax()], 0.125
    for _ in range(2):
        turns, step = best + np.linspace(-step, step, _TRIALS + 1), 2 * step / _TRIALS
        best = turns[fit(2 * np.pi * turns / span)[0].argmax()]
    frequency = float(f"{2 * np.pi * best / span:.5g}")
    (explained,), ((sine, cosine),) = fit(np.array([frequency]))
    if not explained > (1 - _MOST_LEFT) * (effect @ effect):
        return None
    return frequency, round(float((np.arctan2(cosine, sine) + np.pi / 2) % np.pi - np.pi / 2), 3)
