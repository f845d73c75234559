"""The quadratic approximation to a deviance, row by row and in a model's parameters."""

from typing import NamedTuple

import numpy as np

from mars.arrays import Floats

TINY = 1e-300
LEAST_DISPERSION = 1e-150  # stands for an exact fit, and its reciprocal overflows nothing


class Quadratic(NamedTuple):
    """The deviance near eta: deviance - 2 * sum(score * step) + sum(weight * step**2)."""

    weight: Floats  # the working weight, shaped like eta, times the row's own weight
    score: Floats  # weight * residual
    deviance: Floats  # summed over rows; not finite where eta is out of bounds

    @property
    def residual(self) -> Floats:
        """The working residual."""
        return self.score / np.maximum(self.weight, TINY)


class Expansion(NamedTuple):
    """The deviance of some rows near given parameters, with J the Jacobian of eta."""

    gram: Floats  # J' diag(weight) J
    gradient: Floats  # J' score
    deviance: float
    rows: float  # the sum of their weights

    def deviance_after(self, step: Floats) -> float:
        change = step @ (self.gram @ step - 2 * self.gradient)
        return max(self.deviance + float(change), 1e-16 * self.deviance, LEAST_DISPERSION)

    def after(self, step: Floats) -> "Expansion":
        """Return what the approximation predicts a short step away."""
        gradient = self.gradient - self.gram @ step
        deviance = max(self.deviance - float(step @ (self.gradient + gradient)), 0.0)
        return Expansion(self.gram, gradient, deviance, self.rows)


def row_sum(values: Floats, weight: Floats | None) -> Floats:
    """Return the weighted sum over the first axis."""
    return values.sum(axis=0) if weight is None else weight @ values


def weighted(information: Floats, score: Floats, unit: Floats, weight: Floats | None) -> Quadratic:
    """Apply the rows' weights to their information, score and deviance."""
    if weight is None:
        return Quadratic(information, score, unit.sum(axis=0))
    column = weight if score.ndim == 1 else weight[:, None]
    return Quadratic(information * column, score * column, weight @ unit)
