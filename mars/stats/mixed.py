"""A linear model with one random effect: a value for each level, shrunk by the evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.stats.linalg import Cholesky

_MOST_UPDATES = 20
_SETTLED = 0.02  # relative change in the ridge


class LevelSums(NamedTuple):
    """Weighted sums for the fixed columns B, the levels' indicators Z, and the response y."""

    gram: Floats  # of [B, y]
    weights: Floats  # the diagonal of ZᵀZ
    cross: Floats  # Zᵀ[B, y]

    def with_columns(self, kept: list[int]) -> LevelSums:
        kept = [*kept, -1]
        return LevelSums(self.gram[np.ix_(kept, kept)], self.weights, self.cross[:, kept])


class LevelFit(NamedTuple):
    values: Floats
    variances: Floats  # of each value, given the fixed coefficients
    edf: float  # of the values
    rss: float


def at_ridge(sums: LevelSums, ridge: float, noise: float) -> LevelFit:
    """Solve Henderson's equations. The levels' block is diagonal, so it is absorbed first."""
    gram, weights, cross = sums
    inverse = 1 / (weights + ridge)
    shrunk = cross * inverse[:, None]
    absorbed = gram - cross.T @ shrunk
    fixed = Cholesky(absorbed[:-1, :-1]).inverse()
    coefs = fixed @ absorbed[:-1, -1]
    values = shrunk[:, -1] - shrunk[:, :-1] @ coefs
    marginal = inverse + np.vecdot(shrunk[:, :-1] @ fixed, shrunk[:, :-1])
    rss = absorbed[-1, -1] - coefs @ absorbed[:-1, -1] - ridge * values @ values
    return LevelFit(values, noise * inverse, float((1 - ridge * marginal).sum()), float(rss))


def fit_levels(sums: LevelSums, noise: Callable[[LevelFit], float]) -> LevelFit:
    """Set the ridge, which is the noise's variance over the values', by MacKay's updates."""
    ridge = float(np.median(sums.weights[sums.weights > 0])) / 4
    found = at_ridge(sums, ridge, 0.0)
    for _ in range(_MOST_UPDATES):
        variance, last = noise(found), ridge
        ridge = variance * max(found.edf, 1e-9) / (found.values @ found.values + 1e-300)
        ridge = float(np.clip(ridge, 1e-9 * sums.weights.mean(), 1e6 * sums.weights.max()))
        found = at_ridge(sums, ridge, variance)
        if abs(ridge / last - 1) < _SETTLED or found.edf < 0.5:
            break
    return found
