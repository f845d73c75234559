"""Predictive distributions that SciPy lacks, or has only in a slow form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import entr, gammaincinv

from mars.arrays import Floats

_HUGE_COUNT = 1e9  # past this SciPy's search for a quantile can take minutes, or give NaN


def log_cell(
    cdf: Callable[[Floats], Floats], log_density: Floats, y: Floats, width: float
) -> Floats:
    """Return the log of the probability that a variable rounds to y, over the cell's width."""
    mass = cdf(y + width / 2) - cdf(y - width / 2)
    # A smaller difference has lost its digits: the cell is narrow, or far out in a tail.
    return np.where(mass > 1e-9, np.log(np.maximum(mass, 1e-300) / width), log_density)


class Derived:
    """The methods that follow from `logpmf`, `ppf` and `var`."""

    logpmf: Any
    ppf: Any
    var: Any

    def pmf(self, k: Any) -> Floats:
        return np.exp(self.logpmf(k))

    def isf(self, q: Any) -> Floats:
        return self.ppf(1 - np.asarray(q))

    def median(self) -> Floats:
        return self.ppf(0.5)

    def interval(self, confidence: float) -> tuple[Floats, Floats]:
        return self.ppf((1 - confidence) / 2), self.ppf((1 + confidence) / 2)

    def std(self) -> Floats:
        return np.sqrt(self.var())


@dataclass(frozen=True, eq=False)
class Categorical(Derived):
    """The distribution of each row's class.

    `pmf`, `logpmf` and `rvs` work with labels. The other methods need an order, and work with
    positions in `classes`.
    """

    probabilities: Floats  # (rows, classes)
    classes: tuple[Any, ...]

    def pmf(self, labels: Any) -> Floats:
        labels = np.asarray(labels, dtype=object)
        pairs = zip(self.probabilities.T, self.classes, strict=True)
        return np.sum([chance * (labels == label) for chance, label in pairs], axis=0)

    def logpmf(self, labels: Any) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.pmf(labels))

    def cdf(self, position: Any) -> Floats:
        return (self.probabilities * (self._positions <= np.expand_dims(position, -1))).sum(axis=-1)

    def sf(self, position: Any) -> Floats:
        return (self.probabilities * (self._positions > np.expand_dims(position, -1))).sum(axis=-1)

    def ppf(self, q: Any) -> Floats:
        return (self.probabilities.cumsum(axis=1)[:, :-1] < np.expand_dims(q, -1)).sum(axis=-1)

    def mean(self) -> Floats:
        return self.probabilities @ self._positions

    def var(self) -> Floats:
        return (self.probabilities * (self._positions - self.mean()[:, None]) ** 2).sum(axis=1)

    def entropy(self) -> Floats:
        return entr(self.probabilities).sum(axis=1)

    def rvs(self, size: Any = None, random_state: Any = None) -> Floats:
        shape = len(self.probabilities) if size is None else size
        chances = stats.uniform.rvs(size=shape, random_state=random_state)
        return np.asarray(self.classes)[self.ppf(chances)]

    @property
    def _positions(self) -> Floats:
        return np.arange(len(self.classes))


class _NegativeBinomial(type(stats.nbinom)):  # type: ignore[misc]
    """SciPy's, with the quantiles of huge counts from the gamma of the same mean and variance."""

    def _ppf(self, q: Floats, n: Floats, p: Floats) -> Floats:
        q, n, p = np.broadcast_arrays(q, n, p)
        shape, count = n * (1 - p), np.empty(q.shape)
        huge = shape > _HUGE_COUNT * p
        count[huge] = np.rint(gammaincinv(shape[huge], q[huge]) / p[huge])
        count[~huge] = super()._ppf(q[~huge], n[~huge], p[~huge])
        return count


negative_binomial = _NegativeBinomial(name="nbinom")


class _InverseGaussian(type(stats.invgauss)):  # type: ignore[misc]
    """SciPy's, with quantiles by bisection: its own search warns at some ordinary shapes."""

    def _ppf(self, q: Floats, mu: Floats) -> Floats:
        low, high = np.minimum(mu, 1) / 1000, mu / (1 - q)  # Markov's inequality
        for _ in range(50):
            middle = np.sqrt(low * high)
            below = self._cdf(middle, mu) < q
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return high


inverse_gaussian = _InverseGaussian(a=0.0, name="invgauss")


class _BetaBinomial(type(stats.betabinom)):  # type: ignore[misc]
    """SciPy's, with quantiles found for all rows together."""

    def _ppf(self, q: Floats, n: Floats, a: Floats, b: Floats) -> Floats:
        q, n, a, b = np.broadcast_arrays(q, n, a, b)
        mean, variance = self._stats(n, a, b)[:2]
        count = np.maximum(np.floor(mean - 12 * np.sqrt(variance) - 10), 0)
        below = self._pmf(count, n, a, b)
        rows = np.flatnonzero((below < q) & (count < n))
        while len(rows):
            count[rows] += 1
            below[rows] += self._pmf(count[rows], n[rows], a[rows], b[rows])
            rows = rows[(below[rows] < q[rows]) & (count[rows] < n[rows])]
        return count


_beta_binomial = _BetaBinomial(name="betabinom")


def successes(trials: Any, mean: Floats, mean_variance: Floats) -> Any:
    """Return the distribution of the successes in `trials`, at a chance with this variance."""
    trials = np.asarray(trials, dtype=float)
    if trials.shape not in ((), mean.shape[:1]):
        raise ValueError(f"trials must be one number, or one for each of the {len(mean)} rows.")
    if not (np.isfinite(trials) & (trials >= 1) & (trials == np.rint(trials))).all():
        raise ValueError("trials must be positive integers.")
    mean = np.clip(mean, 1e-15, 1 - 1e-15)
    strength = np.clip(mean * (1 - mean) / np.maximum(mean_variance, 1e-300) - 1, 1, 1e7)
    trials = (trials * np.ones_like(mean).T).T.astype(int)
    return _beta_binomial(trials, mean * strength, (1 - mean) * strength)
