"""A linear model with one random effect: a value for each level, shrunk by the evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.stats.linalg import Cholesky

_MOST_UPDATES = 20
_SETTLED = 0.02  # relative change in the ridge
_IN_SPAN = 1e-9  # of a column's square


class LevelSums(NamedTuple):
    """Weighted sums for the fixed columns B, the levels' indicators Z, and the response y."""

    gram: Floats  # of [B, y]
    weights: Floats  # the diagonal of ZᵀZ
    cross: Floats  # Zᵀ[B, y]

    def with_columns(self, kept: list[int]) -> LevelSums:
        kept = [*kept, -1]
        return LevelSums(self.gram[np.ix_(kept, kept)], self.weights, self.cross[:, kept])

    def between(self) -> Floats:
        """Return the share of each fixed column's variance that lies between the levels."""
        cross, centring = (
            self.cross[:, :-1],
            self.cross[:, :-1].sum(axis=0) ** 2 / self.weights.sum(),
        )
        between = (1 / (self.weights + 1e-300)) @ cross**2 - centring
        return between / np.maximum(self.gram.diagonal()[:-1] - centring, 1e-300)

    def absorbed(self, ridge: float) -> Floats:
        """Return the Gram matrix of generalised least squares, with the levels integrated out."""
        return self.gram - self.cross.T @ (self.cross / (self.weights + ridge)[:, None])


class LevelFit(NamedTuple):
    values: Floats
    variances: Floats  # of each value, given the fixed coefficients
    edf: float  # of the values
    rss: float
    ridge: float  # the noise's variance over the values'

    def log_occam(self, weights: Floats) -> float:
        """Return what the values take from the log evidence of a fit that is given them."""
        prior = self.variances * (weights + self.ridge) / self.ridge
        return -float(np.sum(np.log1p(weights / self.ridge) + self.values**2 / prior)) / 2


def at_ridge(sums: LevelSums, ridge: float, noise: float) -> LevelFit:
    """Solve Henderson's equations. The levels' block is diagonal, so it is absorbed first."""
    inverse, absorbed = 1 / (sums.weights + ridge), sums.absorbed(ridge)
    shrunk = sums.cross * inverse[:, None]
    fixed = Cholesky(absorbed[:-1, :-1]).inverse()
    coefs = fixed @ absorbed[:-1, -1]
    values = shrunk[:, -1] - shrunk[:, :-1] @ coefs
    marginal = inverse + np.vecdot(shrunk[:, :-1] @ fixed, shrunk[:, :-1])
    rss = absorbed[-1, -1] - coefs @ absorbed[:-1, -1] - ridge * values @ values
    edf = (1 - ridge * marginal).sum()
    return LevelFit(values, noise * inverse, float(edf), float(rss), ridge)


def fit_levels(sums: LevelSums, noise: Callable[[LevelFit], float]) -> LevelFit:
    """Set the ridge by MacKay's updates."""
    found = at_ridge(sums, float(np.median(sums.weights[sums.weights > 0])) / 4, 0.0)
    for _ in range(_MOST_UPDATES):
        variance, last = noise(found), found.ridge
        ridge = variance * max(found.edf, 1e-9) / (found.values @ found.values + 1e-300)
        ridge = float(np.clip(ridge, 1e-9 * sums.weights.mean(), 1e6 * sums.weights.max()))
        found = at_ridge(sums, ridge, variance)
        if abs(ridge / last - 1) < _SETTLED or found.edf < 0.5:
            break
    return found


def gains_beside(sums: LevelSums, kept: list[int], ridge: float) -> Floats:
    """Return what each fixed column would gain beside the kept ones and the random effect."""
    absorbed = sums.absorbed(ridge)
    left = absorbed - absorbed[:, kept] @ Cholesky(absorbed[np.ix_(kept, kept)]).solve(
        absorbed[kept]
    )
    squares = left.diagonal()[:-1]
    return left[:-1, -1] ** 2 / np.where(
        squares > _IN_SPAN * absorbed.diagonal()[:-1], squares, np.inf
    )
