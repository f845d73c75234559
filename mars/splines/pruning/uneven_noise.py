"""How much more a term gains by chance where the noise is large.

GCV charges every term the average noise. On skewed data that buys clusters of hinges around the
largest residuals, so pruning charges each term the noise of the rows that it fits.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.design import gram_matrix
from mars.splines.working import PLAIN_EFFECT, Factored, Working, unbounded

_EVEN_KURTOSIS = 4.0  # normal noise has 3


class UnevenNoise(NamedTuple):
    relative: Floats  # the covariance of the projections, over what constant noise would give
    variance: float  # that constant


class _Sandwich(NamedTuple):
    rows: Rows  # weighted by their factors in the middle of the sandwich
    squares: Floats  # the residuals', times the rows' own weights


def measure_noise(working: Working, basis: Factored) -> UnevenNoise | None:
    """Return the sandwich estimate, or None if the residuals look like constant normal noise."""
    equation = unbounded(basis.terms, basis.solve(), working.rules)
    sandwich = working.rows.map(partial(_sandwich, equation))
    total, fourth, weighted, copies = sandwich.total(_moments)
    if is_exact(working, total):
        return None
    effect = max(weighted / total * copies / working.count, 1.0)
    if effect < PLAIN_EFFECT and fourth / total < _EVEN_KURTOSIS * total / working.count:
        return None
    rows = sandwich.map(lambda part: part.rows)
    size, whiten = len(basis.terms), dtrtri(basis.factor, lower=1)[0]
    relative = whiten @ gram_matrix(rows, basis.terms, working.rules)[:size, :size] @ whiten.T
    # The residuals of a few rows are a rough guide, so meet constant noise halfway. Weights that
    # are not precisions, as in a survey, add their design effect, which those residuals hide.
    relative *= 0.5 * working.count / total
    relative.flat[:: size + 1] += effect - 0.5
    return UnevenNoise(relative, total / max(working.count - size, 1))


def _moments(part: _Sandwich) -> tuple:
    rows, squares = part
    fourth = rows.per_observation(squares) @ squares
    return squares.sum(), fourth, rows.total_weight, rows.total_count


def is_exact(working: Working, rss: float) -> bool:
    """Say whether the residuals are mere rounding."""
    return not rss > 1e-12 * working.squares.sum()


def _sandwich(equation: SplineEquation, part: Rows) -> _Sandwich:
    squares = squared_residuals(equation, part)
    weight = squares if part.weight is None else squares * part.per_observation(part.weight)
    return _Sandwich(part._replace(weight=weight), squares)


def squared_residuals(equation: SplineEquation, part: Rows) -> Floats:
    residual = part.y - equation.evaluate(part.matrix)
    squares = np.einsum("ij,ij->i", residual, residual)
    return squares if part.weight is None else squares * part.weight
