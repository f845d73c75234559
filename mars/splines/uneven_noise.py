"""How much more a term gains by chance where the noise is large, or where it leans on few rows.

GCV charges every term the average noise. On skewed data that buys clusters of hinges around the
largest residuals, so pruning charges each term the noise of the rows that it fits.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats
from mars.splines.rows import RowBlock, SplineDesign
from mars.splines.working import Factored, Working

TUNE = dict(mix=0.5)
_EVEN_SHARE = 0.5  # the residuals of a few rows are a rough guide, so meet constant noise halfway


class UnevenNoise(NamedTuple):
    relative: Floats  # the covariance of the projections, over what constant noise would give
    variance: float  # that constant


def measure_noise(working: Working, basis: Factored) -> UnevenNoise | None:
    """Return the sandwich estimate, or None if the fit is exact."""
    whiten = dtrtri(basis.factor, lower=1)[0]
    design = SplineDesign(working.rows, basis.terms, working.rules)
    meat, total = design.total(partial(_sandwich_sums, whiten, basis.projections))
    if not total > 1e-12 * working.squares.sum():
        return None
    variance = total / working.count
    relative = meat * ((1 - TUNE["mix"]) / variance)
    relative.flat[:: len(meat) + 1] += TUNE["mix"]
    return UnevenNoise(relative, variance)


def _sandwich_sums(whiten: Floats, projections: Floats, block: RowBlock) -> tuple:
    directions = whiten @ block.basis.T
    residual = block.y.T - projections.T @ directions
    leverage = np.einsum("ij,ij->j", directions, directions)
    squares = np.einsum("ij,ij->j", residual, residual)
    if block.weight is None:
        squares /= np.maximum(1 - leverage, 0.01)
        directions *= np.sqrt(squares)
    else:
        # A row that stands for several copies gives each its share of the weight.
        each = block.weight if block.counts is None else block.weight / (block.counts + 1e-300)
        squares *= block.weight / np.maximum(1 - leverage * each, 0.01)
        directions *= np.sqrt(squares * each)
    return directions @ directions.T, float(squares.sum())
