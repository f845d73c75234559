"""Links between a model's output, eta, and the mean of the response."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from mars.arrays import Floats
from mars.expressions.node import Node, apply

LINKS = ("identity", "log", "logit", "inverse", "inverse_squared")
_SMALLEST_ETA = 1e-100


@dataclass(frozen=True)
class Link:
    """A link function.

    Parameters
    ----------
    name : {"identity", "log", "logit", "inverse", "inverse_squared"}
    positive : bool
        Only a positive eta gives a valid mean, so a lower one is raised to just above zero.
    """

    name: str
    positive: bool = False

    def __post_init__(self) -> None:
        if self.name not in LINKS:
            raise ValueError(f"link must be one of {', '.join(LINKS)}; got {self.name!r}.")

    def __call__(self, mean: Floats) -> Floats:
        """Return eta."""
        match self.name:
            case "identity":
                return mean
            case "log":
                return np.log(mean)
            case "logit":
                return logit(mean)
            case "inverse":
                return 1 / mean
        return 1 / mean**2

    def inverse(self, eta: Floats) -> Floats:
        """Return the mean."""
        if self.positive:
            eta = np.maximum(eta, _SMALLEST_ETA)
        match self.name:
            case "identity":
                return eta
            case "log":
                return np.exp(eta)
            case "logit":
                return expit(eta)
            case "inverse":
                return 1 / eta
        return 1 / np.sqrt(eta)

    def slope(self, mean: Floats) -> Floats:
        """Return the derivative of the mean by eta."""
        match self.name:
            case "identity":
                return np.ones_like(mean)
            case "log":
                return mean
            case "logit":
                return mean * (1 - mean)
            case "inverse":
                return -(mean**2)
        return -0.5 * mean**3

    def inverse_node(self, eta: Node) -> Node:
        """Return `inverse` as an expression."""
        if self.positive:
            eta = apply("max", eta, _SMALLEST_ETA)
        match self.name:
            case "identity":
                return eta
            case "log":
                return apply("exp", eta)
            case "logit":
                # The cap keeps exp from overflowing, which is an error in SQL and spreadsheets.
                odds_against = apply("exp", apply("min", apply("neg", eta), 700))
                return apply("div", 1, apply("add", 1, odds_against))
            case "inverse":
                return apply("div", 1, eta)
        return apply("div", 1, apply("sqrt", eta))
