"""The effect of one category: its sums over the rows, and its rounded, shrunk values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mars._core import add_by_cell
from mars.arrays import Floats
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.working import Working, spline_design, unbounded
from mars.stats.design import weighted_gram
from mars.stats.errors import LevelErrors
from mars.stats.mixed import LevelFit, LevelSums
from mars.terms import CONSTANT, Effect, Term

_STEP = 0.5  # of a value's standard error: rounding to it adds 2% to its variance
_COARSER = 1.2  # times the step, until the values are few enough


class Levels(NamedTuple):
    effect: Effect
    errors: LevelErrors
    cost: float  # what it adds to C of GCV
    log_occam: float
    ridge: float  # the noise's variance over the values'


def sum_of_effects(effects: Sequence[Levels], rules: ColumnRules) -> SplineEquation:
    terms = CONSTANT, *(Term((each.effect,)) for each in effects)
    return unbounded(terms, np.append(0.0, np.ones(len(effects)))[:, None], rules)


def by_level(codes: Floats, size: int, values: Floats, weight: Floats | None) -> Floats:
    cells = np.fmin(codes, size - 1).astype(np.intp)  # the last is for missing values
    sums = np.zeros((size, values.shape[1]))
    add_by_cell(sums, cells, values, np.ones(len(cells)) if weight is None else weight)
    return sums


def level_sums(
    working: Working, terms: Sequence[Term], column: int, offset: Levels | None
) -> LevelSums:
    """Sum the terms and the working response, with the column's effect in the offset put back."""
    size, rules = len(working.grid.schema.columns[column].levels) + 2, working.grid.rules
    own = sum_of_effects([offset] if offset else [], rules)

    def restored(part: Rows) -> Rows:
        return part._replace(y=part.y + own.evaluate(part.matrix), group=part.matrix[:, column])

    def sums(block: Rows) -> tuple:
        values = np.column_stack([block.matrix, block.y])
        cross = by_level(block.group, size, values, block.weight)
        return weighted_gram(values, block.weight), cross

    gram, cross = spline_design(working.rows.map(restored), terms, rules).total(sums)
    return LevelSums(gram, cross[:, 0], cross)


def rounded(column: int, found: LevelFit, weights: Floats, most: float) -> Effect:
    """Let levels that the data cannot tell apart share a value, and leave at `most` so many."""
    usual = np.average(found.variances, weights=weights)
    halvings = np.maximum(np.log2(usual / found.variances) // 2, 0)  # for a large level
    step = _STEP * np.sqrt(usual)
    while True:
        steps = step / 2**halvings
        effect = Effect(column, tuple((np.round(found.values / steps) * steps + 0.0).tolist()))
        if effect.size <= max(most, 1):
            return effect
        step, halvings = step * _COARSER, 0 * halvings
