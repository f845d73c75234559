"""A distribution with array parameters, as a flat batch whose members can be evaluated apart."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from mars.arrays import Floats, Ints
from mars.rows import Rows
from mars.stats.continuous import Gamma, InverseGaussian
from mars.stats.distributions import inverse_gaussian
from mars.stats.robust import t_log_density
from mars.stats.tweedie import compound, tweedie, tweedie_log_density

_NEGLIGIBLE = np.log(1e-10)
_SLOW_QUANTILES = ("tweedie", "invgauss", "nbinom", "betabinom", "poisson")
_LADDER = np.exp([0, 1, 1.5, 2, 2.5, 3, 4, 6, 9, 14, 22, 35, 60, 120, 300, 640])


def _gamma(z: Floats, shape: Floats) -> Floats:
    return np.where(z > 0, Gamma().log_density(shape, Rows(None, z), 1 / shape), -np.inf)


def _inverse_gaussian(z: Floats, mean: Floats) -> Floats:
    return np.where(z > 0, InverseGaussian().log_density(mean, Rows(None, z), 1.0), -np.inf)


# SciPy would work out the normalising constant again at every point.
_STANDARD_LOG_DENSITIES: dict[type, Any] = {
    type(stats.norm): lambda z: -0.5 * (z * z + np.log(2 * np.pi)),
    type(stats.laplace): lambda z: -np.abs(z) - np.log(2),
    type(stats.t): lambda z, df: t_log_density(z, df, 1.0),
    type(stats.gamma): _gamma,
    type(stats.invgauss): _inverse_gaussian,
    type(inverse_gaussian): _inverse_gaussian,
    type(tweedie): tweedie_log_density,
}


class Batch:
    """Any object with SciPy's methods. It can only be evaluated for all members at once."""

    separable = False

    def __init__(self, source: Any, shape: tuple[int, ...]) -> None:
        self.source, self.shape, self.size = source, shape, int(np.prod(shape))
        self.discrete = is_discrete(source)
        self.origin = np.zeros(self.size)
        self.atom = np.zeros(self.size)  # the probability of exactly zero, beside a density
        if hasattr(source, "atom"):
            self.atom = self._flat(source.atom())

    def _flat(self, values: Any) -> Floats:
        return np.broadcast_to(np.asarray(values, dtype=float), self.shape).ravel()

    def call(self, method: str, rows: Ints, base: Floats, step: Floats) -> Floats:
        """Evaluate member `rows[i]` at `base[i] + step[i, :]`."""
        order = np.argsort(rows, kind="stable")
        turn = np.empty_like(rows)
        turn[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
        x = np.zeros((turn.max(initial=0) + 1, step.shape[1], self.size))
        x[turn, :, rows] = base[:, None] + step
        values = getattr(self.source, method)(x.reshape(-1, *self.shape))
        return np.reshape(values, x.shape)[turn, :, rows]

    def log_density(self, rows: Ints, base: Floats, step: Floats) -> Floats:
        return self.call("logpmf" if self.discrete else "logpdf", rows, base, step)

    def log_mass(self, rows: Ints, base: Floats, step: Floats) -> Floats:
        """The log probability of a whole number, or of rounding to it."""
        if self.discrete:
            return self.log_density(rows, base, step)
        above, below = (self.call("cdf", rows, base, step + half) for half in (0.5, -0.5))
        return np.log(np.maximum(above - below, 0))

    def quantile(self, level: float) -> Floats:
        inverse = getattr(self.source, "ppf", None) or self.source.icdf
        return self._flat(inverse(level))

    def support(self) -> tuple[Floats, Floats]:
        low, high = self.source.support()
        return self._flat(low), self._flat(high)

    def _middle(self) -> tuple[Floats, Floats]:
        """Return the median and a measure of the width."""
        return self.quantile(0.5), 0.75 * (self.quantile(0.75) - self.quantile(0.25))

    @cached_property
    def landmarks(self) -> list[Floats]:
        """Return where the probability lies, as three arrays with a row for each member.

        The points are the middle and the support's finite ends. Little changes within the width
        of each, and all but a negligible probability lies between the two bounds.
        """
        middle, width = self._middle()
        if not np.isfinite(middle + width).all():
            raise ValueError("A distribution has invalid parameters: its median is not finite.")
        width = np.maximum(width, 1.0 if self.discrete else 1e-280)
        points, widths, bounds = [middle], [width], []
        for sign, end in zip((-1, 1), self.support(), strict=True):
            finite = np.isfinite(end)
            if not finite.all():
                end = np.where(finite, end, middle + sign * self._fade(middle, sign * width, 1))
            bounds.append(end)
            if finite.any():
                points.append(end)
                widths.append(width if self.discrete else self._edge_width(end, middle - end))
        return [np.stack(field, axis=1) for field in (points, widths, bounds)]

    def _edge_width(self, end: Floats, inward: Floats) -> Floats:
        floor = np.maximum(1e-13 * np.abs(end - self.origin), 1e-280)
        return np.maximum(self._fade(end, inward, -1), floor)

    def _fade(self, base: Floats, unit: Floats, power: int) -> Floats:
        """Step away from `base` (or with power -1, toward it) until no probability is left."""
        steps = np.clip(unit[:, None] * _LADDER**power, -1e300, 1e300)
        if self.discrete:
            steps = np.rint(np.clip(steps, -1e15, 1e15))
        rows = np.arange(self.size)
        left = self.log_density(rows, base, steps) + np.log(np.abs(steps)) > _NEGLIGIBLE
        last = (left * np.arange(1, len(_LADDER) + 1)).max(axis=1)
        return np.abs(steps[rows, np.minimum(last, len(_LADDER) - 1)])


class FrozenBatch(Batch):
    """A frozen SciPy distribution, evaluated in standard form so a far origin loses no digits."""

    separable = True

    def __init__(self, source: Any, shape: tuple[int, ...]) -> None:
        super().__init__(source, shape)
        self.dist = source.dist
        names = [*(self.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
        given = {"loc": 0, "scale": 1} | dict(zip(names, source.args, strict=False)) | source.kwds
        *shapes, origin, scale = (np.asarray(given[name], dtype=float) for name in names)
        self._shapes = [v if v.ndim == 0 else self._flat(v) for v in shapes]
        self.origin, self.scale = self._flat(origin), self._flat(scale)
        if not (self.scale > 0).all():
            raise ValueError("A distribution has invalid parameters: its scale is not positive.")
        self._log_density: Any = _STANDARD_LOG_DENSITIES.get(type(self.dist))
        if not (self._log_density and all(np.isfinite(v).all() for v in self._shapes)):
            self._log_density = getattr(self.dist, "logpdf", None)
        if type(self.dist) is type(tweedie):
            self.atom = self._flat(np.exp(-compound(*self._shapes)[0]))

    def _standard(self, rows: Ints, base: Floats, step: Floats) -> list[Floats]:
        z = ((base - self.origin[rows])[:, None] + step) / self.scale[rows, None]
        return [z, *(v if v.ndim == 0 else v[rows, None] for v in self._shapes)]

    def call(self, method: str, rows: Ints, base: Floats, step: Floats) -> Floats:
        return getattr(self.dist, method)(*self._standard(rows, base, step))

    def log_density(self, rows: Ints, base: Floats, step: Floats) -> Floats:
        if self.discrete:
            return self.call("logpmf", rows, base, step)
        standard = self._log_density(*self._standard(rows, base, step))
        return standard - np.log(self.scale[rows, None])

    def quantile(self, level: float) -> Floats:
        return self.origin + self.scale * self.dist.ppf(level, *self._shapes)

    def support(self) -> tuple[Floats, Floats]:
        is_tweedie = type(self.dist) is type(tweedie)  # whose own support begins below its atom
        low, high = (0, np.inf) if is_tweedie else self.dist.support(*self._shapes)
        return self.origin + self.scale * low, self.origin + self.scale * high

    def _middle(self) -> tuple[Floats, Floats]:
        if self.dist.name == "laplace_asymmetric":  # its corner is not at the median
            return self.origin, self.scale * self.dist.std(*self._shapes) / 2
        if self.dist.name not in _SLOW_QUANTILES:
            return super()._middle()
        mean, variance = self.dist.stats(*self._shapes)
        middle = self.origin + self.scale * (np.rint(mean) if self.discrete else mean)
        return middle, self.scale * np.sqrt(variance)


def is_frozen(distribution: Any) -> bool:
    return isinstance(getattr(distribution, "dist", None), stats.rv_continuous | stats.rv_discrete)


def is_discrete(distribution: Any) -> bool:
    """Whether a distribution has a probability mass, and no density."""
    if is_frozen(distribution):
        return isinstance(distribution.dist, stats.rv_discrete)
    if hasattr(distribution, "discrete"):
        return distribution.discrete
    if hasattr(distribution, "pmf") and hasattr(distribution, "pdf"):  # SciPy's newer classes
        return bool(np.any(distribution.pmf(distribution.median()) > 0))
    return hasattr(distribution, "pmf")
