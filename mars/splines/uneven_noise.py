"""How much more a term gains by chance where the noise is large.

GCV charges every term the average noise. On skewed data that buys clusters of hinges around the
largest residuals, so pruning charges each term the noise of the rows that it fits.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats
from mars.spline_equation import SplineEquation
from mars.splines.rows import Part
from mars.splines.working import Factored, Working, unbounded

TUNE = dict(mix=0.5, kurt=3.6)


class UnevenNoise(NamedTuple):
    relative: Floats  # the covariance of the projections, over what constant noise would give
    variance: float  # that constant


def measure_noise(working: Working, basis: Factored) -> UnevenNoise | None:
    """Return the sandwich estimate, or None if the residuals look like constant normal noise."""
    equation = unbounded(basis.terms, basis.solve(), working.rules)
    rows = working.rows.derive(partial(_weighted_by_residual, equation))
    total, fourth = rows.total(lambda p: (p.y.sum(), _per_copy(p.y[:, 0], p) @ p.y[:, 0]))
    if not total > 1e-12 * working.squares.sum() or fourth * working.count < TUNE["kurt"] * total**2:
        return None
    size, whiten = len(basis.terms), dtrtri(basis.factor, lower=1)[0]
    relative = whiten @ rows.gram(basis.terms, working.rules)[:size, :size] @ whiten.T
    # The residuals of a few rows are a rough guide, so meet constant noise halfway.
    relative *= (1 - TUNE["mix"]) * working.count / total
    relative.flat[:: size + 1] += TUNE["mix"]
    return UnevenNoise(relative, total / max(working.count - size, 1))


def _weighted_by_residual(equation: SplineEquation, part: Part) -> Part:
    """Put each row's weighted squared residual in y, and its factor in the sandwich as weight."""
    residual = part.y - equation.evaluate(part.matrix)
    squares = weight = np.einsum("ij,ij->i", residual, residual)
    if part.weight is not None:
        squares = squares * part.weight
        weight = squares * _per_copy(part.weight, part)
    return part._replace(y=squares[:, None], weight=weight)


def _per_copy(values: Floats, part: Part) -> Floats:
    """A row that stands for several gives each its share."""
    return values if part.counts is None else values / (part.counts + 1e-300)
