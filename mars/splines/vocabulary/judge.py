"""One criterion for searches with different columns and links."""

from functools import partial
from math import inf

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.pruning.uneven_noise import residual_cap
from mars.splines.selection import Selection
from mars.splines.working import unbounded
from mars.stats.design import row_sum
from mars.stats.families import Family


def criterion(found: Selection, first: Selection, is_relative: bool) -> float:
    """Score a selection as the first search would.

    Least squares rewards learning the largest rows by heart. So half the judgement goes by capped
    squares, and beside a gamma fit, the other half by relative ones.
    """
    judge, own, basis, path = first.working, found.working, found.chosen, found.backward
    if judge.family.least_squares:
        equation = unbounded(basis.terms, own.coefs(basis), own.grid.rules)
        cap, unit = residual_cap(judge, first.chosen) or inf, judge.centre if is_relative else None
        losses = np.array(own.source.total(partial(_losses, equation, own.family, cap, unit)))
    else:
        losses = np.array([own.deviance_like(judge)])
    scores = judge.score(np.maximum(losses, 1e-15 * judge.squares.sum()), path.edf[path.size - 1])
    return float(np.exp(np.log(scores).mean()))


def _losses(
    equation: SplineEquation, family: Family, cap: float, unit: Floats | None, part: Rows
) -> tuple:
    mean = family.mean(part.with_offset(equation.evaluate(part.matrix)))
    errors = part.y - mean
    weight = 1.0 if part.weight is None else part.weight
    squares = weight * errors[:, 0] ** 2
    capped = row_sum(part.per_observation(squares).clip(max=cap), part.counts)
    if unit is not None:  # over the mean of y and its fit, which keeps a wild fit's error finite
        squares *= (2 * unit / (part.y + np.abs(mean)))[:, 0] ** 2
    return squares.sum(), capped
