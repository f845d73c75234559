"""Families for counts, proportions and classes."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import entr, gammaln, xlog1py, xlogy

from mars.arrays import Floats
from mars.stats import shapes
from mars.stats.continuous import relative_doubt
from mars.stats.likelihood import (
    TINY,
    Family,
    Law,
    Quadratic,
    RowTotal,
    Shape,
    row_sum,
    weighted,
)
from mars.stats.support import Support


@dataclass(frozen=True)
class _Counts(Family):
    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    def objection(self, support: Support) -> str | None:
        if support.low < 0:
            return f"needs non-negative counts, but the smallest value is {support.low:g}"
        if not support.whole:
            return (
                "needs integer counts; for rates, pass the counts with offset=log(exposure), "
                "and for amounts use 'tweedie'"
            )
        return None


def _negative_binomial(mean: Floats, excess: Floats) -> Law:
    """Counts with variance mean + excess * mean**2."""
    mean = np.maximum(mean, 1e-100)
    size = mean / np.maximum(excess * mean, 1e-8)  # keeps the digits of 1 - p
    return stats.nbinom, (size, size / (size + mean))


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts of independent events."""

    name: ClassVar[str] = "poisson"

    def variance(self, mean: Floats) -> Floats:
        return mean

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        return 2 * (y * np.log(np.maximum(y, 1e-100) / np.maximum(mean, TINY)) - y + mean)

    def _derivatives(self, eta: Floats, mean: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        if self.link.name != "log":
            return super()._derivatives(eta, mean, y)
        score = y - mean
        return mean, score, 2 * (y * (np.log(np.maximum(y, TINY)) - eta) - score)

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return y * np.log(np.maximum(mean, TINY)) - mean - gammaln(y + 1)

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        return _negative_binomial(mean, relative_doubt(doubt, mean))


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Counts with variance mean + mean**2 / theta. `theta` is estimated unless given."""

    theta: Shape = None

    name: ClassVar[str] = "negative_binomial"
    shapes: ClassVar[tuple[str, ...]] = ("theta",)

    def variance(self, mean: Floats) -> Floats:
        return mean + mean * mean / np.asarray(self.theta)

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        theta = np.asarray(self.theta)
        own = y * np.log(np.maximum(y, 1e-100) / np.maximum(mean, TINY))
        return 2 * (own - (y + theta) * np.log1p((y - mean) / (mean + theta)))

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return _theta_terms(np.asarray(self.theta), mean, y) + xlogy(y, mean) - gammaln(y + 1)

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        excess = 1 / np.asarray(self.theta)
        return _negative_binomial(mean, excess + (1 + excess) * relative_doubt(doubt, mean))

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        link = self.link

        def log_density(free: dict[str, float], eta: Floats, y: Floats) -> Floats:
            return _theta_terms(free["theta"], link.inverse(eta), y)

        start, bounds = {"theta": self.theta or 2.0}, {"theta": (1e-4, 1e5)}
        return self.with_shapes(**shapes.maximise(log_density, total, start, bounds, max_iter))


def _theta_terms(theta: Any, mean: Floats, y: Floats) -> Floats:
    rising = gammaln(y + theta) - gammaln(theta) - y * np.log(theta)
    return rising - (y + theta) * np.log1p(mean / theta)


@dataclass(frozen=True)
class Binomial(Family):
    """Proportions of successes, with the numbers of trials as the weights."""

    name: ClassVar[str] = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit",)
    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    def objection(self, support: Support) -> str | None:
        if support.low >= 0 and support.high <= 1:
            return None
        return (
            f"needs proportions between 0 and 1, with the trials as sample_weight, but y runs "
            f"from {support.low:g} to {support.high:g}"
        )

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        return -2 * (self.log_density(mean, y, 1) + entr(y) + entr(1 - y))

    def quadratic(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        safe = np.minimum(np.maximum(eta, -300), 300)
        odds = np.exp(safe)
        total = 1 + odds
        mean = odds / total
        half = np.log(total) + (np.maximum(eta, safe) - safe) - y * eta
        if (y * y != y).any():
            half -= entr(y) + entr(1 - y)
        return weighted(mean / total, y - mean, 2 * half, weight)

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return xlogy(y, mean) + xlog1py(1 - y, -mean)

    def log_likelihood(
        self, eta: Floats, y: Floats, weight: Floats | None = None, dispersion: Any = None
    ) -> Floats:
        result = -0.5 * self.deviance(eta, y, weight)
        if (y * y == y).all():
            return result
        trials = 1.0 if weight is None else weight if y.ndim == 1 else weight[:, None]
        ways = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
        return result + ways.sum(axis=0) - row_sum(entr(y) + entr(1 - y), weight)

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        return stats.bernoulli, (mean,)


@dataclass(frozen=True)
class Multinomial(Family):
    """Classes: y has a column of 0 and 1 for each, and the mean is the softmax of eta.

    `quadratic` holds the diagonal of the information, and each class's share of the deviance.
    """

    name: ClassVar[str] = "multinomial"
    links: ClassVar[tuple[str, ...]] = ("log",)
    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    def mean(self, eta: Floats) -> Floats:
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def quadratic(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        mean = self.mean(eta)
        return weighted(self.variance(mean), y - mean, self.unit_deviance(mean, y), weight)

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        return -2 * self.log_density(mean, y, 1)

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return y * np.log(np.maximum(mean, TINY))
