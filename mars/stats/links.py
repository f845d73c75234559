"""Links between a model's output, eta, and the mean of the response."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from mars.arrays import Floats
from mars.expressions.node import Node, apply

LARGEST_EXPONENT = 700  # an exp that overflows is an error in SQL and spreadsheets
_SMALLEST_ETA = 1e-100


class _Functions(NamedTuple):
    link: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]  # of the mean by eta, as a function of the mean
    inverse_node: Callable[[Node], Node]


def _expit_node(eta: Node) -> Node:
    odds_against = apply("exp", apply("min", apply("neg", eta), LARGEST_EXPONENT))
    return apply("div", 1, apply("add", 1, odds_against))


_FUNCTIONS = {
    "identity": _Functions(lambda mean: mean, lambda eta: eta, np.ones_like, lambda eta: eta),
    "log": _Functions(np.log, np.exp, lambda mean: mean, lambda eta: apply("exp", eta)),
    "logit": _Functions(logit, expit, lambda mean: mean * (1 - mean), _expit_node),
    "inverse": _Functions(
        link=lambda mean: 1 / mean,
        inverse=lambda eta: 1 / eta,
        slope=lambda mean: -(mean**2),
        inverse_node=lambda eta: apply("div", 1, eta),
    ),
    "inverse_squared": _Functions(
        link=lambda mean: 1 / mean**2,
        inverse=lambda eta: 1 / np.sqrt(eta),
        slope=lambda mean: -0.5 * mean**3,
        inverse_node=lambda eta: apply("div", 1, apply("sqrt", eta)),
    ),
}
LINKS = tuple(_FUNCTIONS)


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

    @classmethod
    def of(cls, link: str | Link, positive_mean: bool = False) -> Link:
        """Return a link by name, with eta kept positive where the mean requires it."""
        name = getattr(link, "name", link)
        floored = name == "inverse_squared" or (positive_mean and name in ("identity", "inverse"))
        return cls(name, floored)  # type: ignore[arg-type]

    @property
    def is_identity(self) -> bool:
        return self.name == "identity"

    @property
    def is_log(self) -> bool:
        return self.name == "log"

    @property
    def is_unit_free(self) -> bool:
        """Whether differences in eta are the same in any units of y."""
        return self.name in ("log", "logit")

    @property
    def has_pole(self) -> bool:
        """Whether the mean is infinite at an eta of zero. It then falls as eta rises."""
        return self.name in ("inverse", "inverse_squared")

    def __call__(self, mean: Floats) -> Floats:
        """Return eta."""
        return _FUNCTIONS[self.name].link(mean)

    def inverse(self, eta: Floats) -> Floats:
        """Return the mean."""
        if self.positive:
            eta = np.maximum(eta, _SMALLEST_ETA)
        return _FUNCTIONS[self.name].inverse(eta)

    def slope(self, mean: Floats) -> Floats:
        """Return the derivative of the mean by eta."""
        return _FUNCTIONS[self.name].slope(mean)

    def mean_variance(self, mean: Floats, eta_variance: Floats) -> Floats:
        """Return the variance of the mean by the delta method. It may be infinite, but not NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            variance = np.square(np.sqrt(eta_variance) * self.slope(mean))
        return np.where(np.isnan(variance), 0.0, variance)  # from 0 * inf

    def chain(self, mean: Floats, weight: Floats, score: Floats) -> tuple[Floats, Floats]:
        """Turn a working weight and a score for the mean into those for eta."""
        if self.is_identity:
            return weight, score
        slope = self.slope(mean)
        return weight * slope**2, score * slope

    def inverse_node(self, eta: Node) -> Node:
        """Return `inverse` as an expression."""
        if self.positive:
            eta = apply("max", eta, _SMALLEST_ETA)
        return _FUNCTIONS[self.name].inverse_node(eta)

    def valid_mean(self, total: Floats, size: Floats, count: float) -> Floats:
        """Return the mean of y from the sums of y and |y|, moved to where eta is finite."""
        mean = total / count
        if self.name == "logit":
            return np.clip(mean, 0.1 / (count + 1), 1 - 0.1 / (count + 1))
        if self.is_log or self.positive:
            return np.where(mean > 0, mean, np.where(size > 0, size, 0.1) / count)
        return mean

    def support_error(self, highest: float) -> str | None:
        """Say why no mean under this link suits a response with this maximum, if none does."""
        if self.name in ("log", "inverse_squared") and highest <= 0:
            return f"needs some positive y under the {self.name} link"
        return None
