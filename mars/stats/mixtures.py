"""Distributions built from other distributions, with SciPy's method names."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.utils import check_random_state

from mars.arrays import Floats
from mars.stats.batches import is_discrete
from mars.stats.distributions import Derived, log_cell


@dataclass(frozen=True, eq=False)
class Rounded(Derived):
    """A continuous variable, rounded to the nearest integer. Its moments are Sheppard's."""

    source: Any

    def logpmf(self, k: Any) -> Floats:
        mass = log_cell(self.source.cdf, self.source.logpdf(k), np.asarray(k), 1.0)
        return np.where(k == np.rint(k), mass, -np.inf)

    def cdf(self, x: Any) -> Floats:
        return self.source.cdf(np.floor(x) + 0.5)

    def sf(self, x: Any) -> Floats:
        return self.source.sf(np.floor(x) + 0.5)

    def ppf(self, q: Any) -> Floats:
        return np.ceil(self.source.ppf(q) - 0.5) + 0.0

    def support(self) -> tuple[Floats, ...]:
        return tuple(map(np.rint, self.source.support()))

    def mean(self) -> Floats:
        return self.source.mean()

    def var(self) -> Floats:
        return self.source.var() + 1 / 12

    def rvs(self, size: Any = None, random_state: Any = None) -> Floats:
        return np.rint(self.source.rvs(size=size, random_state=random_state))


@dataclass(frozen=True, eq=False)
class Mixture(Derived):
    """A weighted mixture of distributions that are all discrete or all continuous."""

    components: tuple[Any, ...]
    weights: Floats

    @classmethod
    def of(cls, components: list[Any], weights: Floats) -> Any:
        """Mix any distributions. Beside a discrete one, a continuous one is rounded."""
        if len(components) == 1:
            return components[0]
        if any(map(is_discrete, components)):
            components = [c if is_discrete(c) else Rounded(c) for c in components]
        return cls(tuple(components), weights)

    @property
    def discrete(self) -> bool:
        return is_discrete(self.components[0])

    def _each(self, method: str, *arguments: Any, **options: Any) -> Floats:
        values = [getattr(part, method)(*arguments, **options) for part in self.components]
        return np.stack(np.broadcast_arrays(*values), axis=-1)

    def logpdf(self, x: Any) -> Floats:
        return logsumexp(self._each("logpdf", x), axis=-1, b=self.weights)

    def logpmf(self, k: Any) -> Floats:
        return logsumexp(self._each("logpmf", k), axis=-1, b=self.weights)

    def pdf(self, x: Any) -> Floats:
        return np.exp(self.logpdf(x))

    def cdf(self, x: Any) -> Floats:
        return self._each("cdf", x) @ self.weights

    def sf(self, x: Any) -> Floats:
        return self._each("sf", x) @ self.weights

    def atom(self) -> Floats:
        """Return the probability of exactly zero, which a Tweedie component has."""
        return self.cdf(0.0) - self.cdf(-1e-300)

    def ppf(self, q: Any) -> Floats:
        """Bisect between the components' own quantiles."""
        ends = self._each("ppf", q)
        low, high = ends.min(axis=-1), ends.max(axis=-1)
        high = np.where(self.cdf(low) >= q, low, high)
        for _ in range(44):
            if self.discrete and (high - low <= 1).all():
                break
            middle = np.floor((low + high) / 2) if self.discrete else (low + high) / 2
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def support(self) -> tuple[Floats, Floats]:
        lows, highs = zip(*(part.support() for part in self.components), strict=True)
        return np.min(np.broadcast_arrays(*lows), 0), np.max(np.broadcast_arrays(*highs), 0)

    def mean(self) -> Floats:
        return self._each("mean") @ self.weights

    def var(self) -> Floats:
        between = (self._each("mean") - self.mean()[..., None]) ** 2
        return (self._each("var") + between) @ self.weights

    def rvs(self, size: Any = None, random_state: Any = None) -> Floats:
        modern = isinstance(random_state, np.random.Generator)
        generator = random_state if modern else check_random_state(random_state)
        draws = self._each("rvs", size=size, random_state=generator)
        chosen = generator.choice(len(self.weights), (*draws.shape[:-1], 1), p=self.weights)
        return np.take_along_axis(draws, chosen, axis=-1)[..., 0]
