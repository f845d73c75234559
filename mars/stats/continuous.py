"""Exponential families for measurements."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import digamma, expit, gammaln, zeta

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import TINY, RowTotal, row_sum
from mars.stats.distributions import inverse_gaussian
from mars.stats.likelihood import Distribution, Family, Shape
from mars.stats.links import LINKS
from mars.stats.shapes import Shapes, maximise
from mars.stats.support import Support
from mars.stats.tweedie import tweedie, tweedie_log_density


class Location(Family):
    """Noise that is added to the prediction, and does not depend on it."""

    links: ClassVar[tuple[str, ...]] = LINKS
    positive: ClassVar[bool] = False

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def support_error(self, support: Support) -> str | None:
        return self.link.support_error(support.high)

    def pearson_residual(self, mean: Floats, rows: Rows) -> Floats:
        return rows.y - mean


class Gaussian(Location):
    """Normal noise. The dispersion is its variance."""

    name: ClassVar[str] = "gaussian"
    squared_loss: ClassVar[bool] = True

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return (rows.y - mean) ** 2

    def _derivatives(self, eta: Floats, mean: Floats, rows: Rows) -> tuple[Floats, Floats, Floats]:
        if not self.least_squares:
            return super()._derivatives(eta, mean, rows)
        residual = rows.y - mean
        return np.ones_like(residual), residual, residual * residual

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return -0.5 * ((rows.y - mean) ** 2 / dispersion + np.log(2 * np.pi * dispersion))

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return stats.norm, (mean, np.sqrt(dispersion + mean_variance))

    def predictive(self, mean: Floats, dispersion: Any, mean_variance: Any, dof: float) -> Any:
        scale = np.sqrt(dispersion + mean_variance)
        return stats.norm(mean, scale) if dof == np.inf else stats.t(dof, mean, scale)


class _Positive(Family):
    def support_error(self, support: Support) -> str | None:
        if support.low > 0:
            return None
        hint = "; 'tweedie' allows zeros" if support.low == 0 else ""
        return f"needs positive values, but the smallest is {support.low:g}{hint}"


class Gamma(_Positive):
    """Positive values whose spread is proportional to the mean. The dispersion is 1 / shape."""

    name: ClassVar[str] = "gamma"

    def variance(self, mean: Floats) -> Floats:
        return mean * mean

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        ratio = rows.y / mean
        return 2 * (ratio - 1 - np.log(ratio))

    def dispersion(self, deviance: Any, count: Any) -> Any:
        if not self.has_dispersion:
            return np.ones_like(deviance)
        # Solve log(shape) - digamma(shape) = gap, from the root of its asymptotic series.
        gap = np.maximum(deviance / (2 * count), 1e-32)
        series = 12 * gap / (3 + np.sqrt(9 + 12 * gap))
        shape = 1 / np.maximum(series, 1e-4)
        for _ in range(3):
            error = np.log(shape) - digamma(shape) - np.maximum(gap, 5e-5)
            shape = 1 / (1 / shape + error / (shape - shape**2 * zeta(2, shape)))
        return np.where(series < 1e-4, series, 1 / shape)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        shape = 1 / np.asarray(dispersion)
        exact = shape * np.log(shape) - shape - gammaln(shape)
        stirling = 0.5 * np.log(shape / (2 * np.pi)) - 1 / (12 * shape)
        constant = np.where(shape < 1e4, exact, stirling)
        return constant - 0.5 * shape * self.unit_deviance(mean, rows) - np.log(rows.y)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        dispersion = dispersion + (1 + dispersion) * squared_cv(mean_variance, mean)
        return stats.gamma, (1 / dispersion, 0.0, np.maximum(mean * dispersion, TINY))


class Exponential(Gamma):
    """Waiting times: the gamma family with a dispersion of 1."""

    name: ClassVar[str] = "exponential"
    has_dispersion: ClassVar[bool] = False


class InverseGaussian(_Positive):
    """Positive values with variance dispersion * mean**3."""

    name: ClassVar[str] = "inverse_gaussian"

    def variance(self, mean: Floats) -> Floats:
        return mean * mean * mean

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return (rows.y / mean - 1) ** 2 / rows.y

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        constant = np.log(2 * np.pi * dispersion) + 3 * np.log(rows.y)
        return -0.5 * (self.unit_deviance(mean, rows) / dispersion + constant)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        # The cdf of a much narrower or wider one has no digits. As the mean grows, the quantiles
        # tend to those of Lévy's distribution, so capping it leaves them alone.
        mean = np.minimum(mean, 1e9 / dispersion)
        relative = dispersion * mean
        relative = relative + (1 + 3 * relative) * squared_cv(mean_variance, mean)
        relative = np.maximum(relative, 1e-9)
        return inverse_gaussian, (relative, 0.0, np.maximum(mean / relative, TINY))


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with exact zeros, such as claim costs, with variance scale * mean**power.

    Parameters
    ----------
    power : float between 1 and 2, optional
    scale : float, optional
        The dispersion. Both are estimated unless given.
    """

    power: Shape = None
    scale: Shape = None

    name: ClassVar[str] = "tweedie"
    shapes: ClassVar[tuple[str, ...]] = ("power", "scale")
    atom_at_zero: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.power is not None and not all(1 < p < 2 for p in np.atleast_1d(self.power)):
            raise ValueError(f"power must lie strictly between 1 and 2; got {self.power!r}.")

    def support_error(self, support: Support) -> str | None:
        if support.low < 0:
            return f"needs non-negative values, but the smallest is {support.low:g}"
        return None if support.high > 0 else "needs some positive values"

    @property
    def event_power(self) -> Any:
        return 2 - np.asarray(self.power)

    def variance(self, mean: Floats) -> Floats:
        return mean ** np.asarray(self.power)

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        a, b = 1 - np.asarray(self.power), 2 - np.asarray(self.power)
        mean = np.maximum(mean, TINY)  # it underflows deep in a region of zeros
        return 2 * (rows.y**b / (a * b) + mean**a * (mean / b - rows.y / a))

    def dispersion(self, deviance: Any, count: Any) -> Any:
        return np.asarray(self.scale) * np.ones_like(deviance)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return tweedie_log_density(rows.y, mean, dispersion, np.asarray(self.power))

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        power, mean = np.asarray(self.power), np.maximum(mean, TINY)
        widened = dispersion + squared_cv(mean_variance, mean) * mean ** (2 - power)
        return tweedie, (mean, widened, power)

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        power, link = self.power or 1.5, self.link

        def moments(eta: Floats, rows: Rows) -> tuple:
            mean, weight = link.inverse(eta), rows.weight
            with np.errstate(over="ignore"):  # at a wild start, which has a scale already
                sums = row_sum((rows.y - mean) ** 2, weight), row_sum(mean**power, weight)
            positive = rows.y > 0  # the mean of the others may be as near zero as it likes
            logs = np.log(np.where(positive, np.maximum(mean, TINY), 1))
            return *sums, row_sum(logs, weight), row_sum(1.0 * positive, weight)

        squares, variances, logs, count = total(moments)
        # In units of a typical mean, the scale hardly moves with the power.
        typical = np.exp(logs / count) if count and "scale" in self.free_shapes else 1.0
        scale = self.scale or max(squares / variances, TINY)
        now = {"power": (power - 1) / (2 - power), "scale": scale * typical ** (power - 2)}

        def decode(point: Shapes) -> Shapes:
            power = 1 + expit(np.log(point["power"]))
            return {"power": power, "scale": point["scale"] * typical ** (2 - power)}

        def log_density(point: Shapes, eta: Floats, rows: Rows) -> Floats:
            point = decode(point)
            return tweedie_log_density(rows.y, link.inverse(eta), point["scale"], point["power"])

        # Near a power of 1 the density turns into spikes, which rounded data would reward.
        bounds = {"power": (1 / 9, 49), "scale": (1e-12, 1e300)}
        best = maximise(log_density, total, now, self.free_shapes, bounds, max_iter)
        return self.with_shapes(**decode(best))


def squared_cv(mean_variance: Any, mean: Floats) -> Floats:
    """Return the squared coefficient of variation of an estimated mean.

    Beyond the cap, widening at a fixed mean would only pile the probability up at zero.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return np.fmin(np.square(np.sqrt(mean_variance) / np.maximum(mean, TINY)), 4.0)
