"""Keeping uneven noise, and a few large residuals, from choosing the terms.

GCV charges every term the average noise. On skewed data that buys clusters of hinges around the
largest residuals, so pruning charges each term the noise of the rows that it fits.

Under squared error a greedy search spends its steps on the worst rows, and those terms go wild on
new ones. So where a few rows hold much of the RSS, the terms are chosen again with those rows'
squares capped. The coefficients are still least squares on every row, and so estimate the mean.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.working import PLAIN_EFFECT, Factored, Working, gram_matrix, unbounded
from mars.stats.design import row_sum

_EVEN_KURTOSIS = 4.0  # normal noise has 3
_CAP = 2.5  # standard deviations
_MUCH = 0.15  # of the RSS; under normal noise the cap takes off 0.02
_NORMAL_ROOT = 0.8222  # the mean of sqrt(|z|) for a standard normal z


class UnevenNoise(NamedTuple):
    relative: Floats  # the covariance of the projections, over what constant noise would give
    variance: float  # that constant


def measure_noise(working: Working, basis: Factored) -> UnevenNoise | None:
    """Return the sandwich estimate, or None if the residuals look like constant normal noise."""
    equation = unbounded(basis.terms, basis.solve(), working.grid.rules)
    sandwich = working.rows.map(partial(_sandwich, equation))
    total, fourth, weighted, copies = sandwich.total(_moments)
    if is_exact(working, total):
        return None
    effect = max(weighted / total * copies / working.count, 1.0)
    if effect < PLAIN_EFFECT and fourth / total < _EVEN_KURTOSIS * total / working.count:
        return None
    size, whiten = len(basis.terms), dtrtri(basis.factor, lower=1)[0]
    relative = whiten @ gram_matrix(sandwich, basis.terms, equation.rules)[:size, :size] @ whiten.T
    # The residuals of a few rows are a rough guide, so meet constant noise halfway. Weights that
    # are not precisions, as in a survey, add their design effect, which those residuals hide.
    relative *= 0.5 * working.count / total
    relative.flat[:: size + 1] += effect - 0.5
    return UnevenNoise(relative, total / max(working.count - size, 1))


def _moments(sandwich: Rows) -> tuple:
    squares = sandwich.y[:, 0]
    fourth = sandwich.per_observation(squares) @ squares
    return squares.sum(), fourth, sandwich.total_weight, sandwich.total_count


def is_exact(working: Working, rss: float) -> bool:
    """Say whether the residuals are mere rounding."""
    return not rss > 1e-12 * working.squares.sum()


def _sandwich(equation: SplineEquation, part: Rows) -> Rows:
    """Weight the rows for the middle of the sandwich, with the squared residuals as y."""
    squares = squared_residuals(equation, part)
    weight = squares if part.weight is None else squares * part.per_observation(part.weight)
    return part._replace(y=squares[:, None], weight=weight)


def squared_residuals(equation: SplineEquation, part: Rows) -> Floats:
    residual = part.y - equation.evaluate(part.matrix)
    squares = np.einsum("ij,ij->i", residual, residual)
    return squares if part.weight is None else squares * part.weight


def capped_rows(working: Working, basis: Factored) -> Partitioned | None:
    """Return the working rows with less weight on large residuals, unless that changes little."""
    equation = unbounded(basis.terms, basis.solve(), working.grid.rules)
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
