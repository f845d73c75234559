"""Keeping a few large residuals from choosing the terms.

Under squared error a greedy search spends its steps on the worst rows, and those terms go wild on
new ones. So where a few rows hold much of the RSS, the terms are chosen again with those rows'
squares capped. The coefficients are still least squares on every row, and so estimate the mean.
"""

from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.pruning.uneven_noise import is_exact, squared_residuals
from mars.splines.working import Factored, Working, unbounded
from mars.stats.quadratic import row_sum

_CAP = 2.5  # standard deviations
_MUCH = 0.15  # of the RSS; under normal noise the cap takes off 0.02
_NORMAL_ROOT = 0.8222  # the mean of sqrt(|z|) for a standard normal z


def capped_rows(working: Working, basis: Factored) -> Partitioned | None:
    """Return the working rows with less weight on large residuals, unless that changes little."""
    equation = unbounded(basis.terms, basis.solve(), working.rules)
    roots, total, rows = working.rows.total(partial(_root_sums, equation))
    cap = (_CAP * (roots / rows / _NORMAL_ROOT) ** 2) ** 2
    if is_exact(working, total) or not cap > 0:
        return None
    capped = working.rows.map(partial(_capped, equation, cap))
    kept, weight = capped.total(lambda p: (squared_residuals(equation, p).sum(), p.weight.sum()))
    if kept > (1 - _MUCH) * total:
        return None
    factor = working.count / weight
    return capped.map(lambda part: part._replace(weight=part.weight * factor))


def _squares(equation: SplineEquation, part: Rows) -> Floats:
    return part.per_observation(squared_residuals(equation, part))


def _root_sums(equation: SplineEquation, part: Rows) -> tuple:
    squares, counts = _squares(equation, part), part.counts
    roots = np.sqrt(np.sqrt(squares))
    return row_sum(roots, counts), row_sum(squares, counts), part.total_count


def _capped(equation: SplineEquation, cap: float, part: Rows) -> Rows:
    shares = cap / np.maximum(_squares(equation, part), cap)
    weight = shares if part.weight is None else shares * part.weight
    return part._replace(weight=weight, offset=None)
