"""Families for a response that may be censored: times to an event, and limits of detection.

y, or its log, is a location plus `scale` times a standard variable, as in R's survreg. The
dispersion is the square of the scale, and the deviance is in its units.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import digamma, erfcx, gammaln

from mars.arrays import Floats
from mars.expressions.node import Node, apply
from mars.rows import Rows
from mars.stats.continuous import Gaussian, Location, squared_cv
from mars.stats.design import TINY, Quadratic, RowTotal, weighted
from mars.stats.likelihood import Distribution, Family, Shape
from mars.stats.location_scale import Point, Standardised, descend, fit_scale
from mars.stats.solvers import Problem, Solution, constant_start
from mars.stats.support import Support

_LARGEST_Z = 200.0  # of an extreme value, so that sums of exp(z)² stay finite
_CERTAIN_Z = -25.0  # a normal variable exceeds it for certain, and erfcx is still finite
_LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class LocationScale(Family):
    """What the families that take censored rows share.

    Parameters
    ----------
    scale : float, optional
        Estimated unless given.
    scale_errors : tuple
        Set by a fit, for each output: the standard error of log(scale), and the intercept and
        slope in eta of how far eta moves with one such error.
    """

    scale: Shape = None
    scale_errors: tuple[Any, ...] = field(default=(), kw_only=True, repr=False)

    shapes: ClassVar[tuple[str, ...]] = ("scale",)
    takes_censored: ClassVar[bool] = True
    shape_rounds: ClassVar[int] = 200  # under heavy censoring, each gains little
    _peak: ClassVar[float] = -_LOG_ROOT_TWO_PI  # the log of the standard density at its mode
    _skew: ClassVar[float] = 0.0  # working weights are the information less this times the score

    @abstractmethod
    def _placed(self, scale: Any, eta: Floats, y: Floats) -> tuple[Floats, Floats, Any, Any]:
        """Return y on the scale of the location, the location, and its derivatives.

        They are by eta and by log(scale).
        """

    def _standard(self, z: Floats, censored: Any) -> tuple[Floats, Floats, Floats]:
        """Return the deviance, score and information of standard normal rows."""
        deviance, score, information = z * z, z.copy(), np.ones_like(z)
        if censored is not None:
            rows = np.flatnonzero(censored)
            side = censored[rows]
            bound = np.maximum(z[rows] * side, _CERTAIN_Z)
            ratio = erfcx(bound * np.sqrt(0.5))
            hazard = np.sqrt(2 / np.pi) / ratio
            deviance[rows] = np.maximum(bound * bound - 2 * np.log(ratio / 2), 0)
            score[rows], information[rows] = side * hazard, (hazard * (hazard - bound)).clip(0, 1)
        return deviance, score, information

    def standardised(self, scale: Any, eta: Floats, rows: Rows) -> Standardised:
        y, location, by_eta, by_log_scale = self._placed(scale, eta, rows.y)
        z, censored = (y - location) / scale, rows.censored
        if censored is not None and z.ndim > 1:
            censored = censored[:, None]
        deviance, score, information = self._standard(z, censored)
        if self.link.positive:
            deviance = np.where(eta > 0, deviance, np.inf)
        is_exact = np.ones_like(z) if censored is None else 1.0 * (censored == 0)
        by_scale = z + by_log_scale / scale
        return Standardised(y, is_exact, deviance, score, information, by_eta, by_scale)

    @np.errstate(all="ignore")
    def _quadratic(self, eta: Floats, rows: Rows, skew: float) -> Quadratic:
        if not self.ready:
            return self.refit(eta, rows)._quadratic(eta, rows, skew)
        scale = np.asarray(self.scale)
        each = self.standardised(scale, eta, rows)
        information = each.information - skew * each.score
        score, deviance = each.score * (scale * each.by_eta), each.deviance * scale**2
        return weighted(information * each.by_eta**2, score, deviance, rows.weight)

    def quadratic(self, eta: Floats, rows: Rows) -> Quadratic:
        return self._quadratic(eta, rows, self._skew)

    def expected(self, eta: Floats, rows: Rows) -> Quadratic:
        """The observed information stands in: its mean depends on when rows would be censored."""
        return self._quadratic(eta, rows, 0.0)

    def working_residuals(self, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        weight, score, _ = self.quadratic(eta, rows)
        shared = weight.mean(axis=1)
        return shared, score / np.maximum(shared, TINY)[:, None]

    def working_response(self, rows: Rows, output: Floats | None = None) -> tuple[Floats, Floats]:
        if output is None and self.positive:  # a first guess takes each bound for a value
            return self.link(rows.y) - rows.offset, np.sqrt(rows.weight)
        return super().working_response(rows, output)

    def residual(self, eta: Floats, rows: Rows) -> Floats:
        scale = np.asarray(self.scale)
        return scale * self.standardised(scale, eta, rows).score

    def _at_mean(self, scale: Any, mean: Floats, rows: Rows) -> Standardised:
        return replace(self, link="identity").standardised(scale, mean, rows)  # type: ignore[arg-type]

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return self._at_mean(np.asarray(self.scale), mean, rows).deviance * np.square(self.scale)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        """For a censored row, this is the log of the probability beyond its bound."""
        each = self._at_mean(scale := np.sqrt(dispersion), mean, rows)
        constant = self._peak - np.log(scale) - (each.y if self.positive else 0.0)
        return each.is_exact * constant - each.deviance / 2

    def _log_cell(self, log_density: Floats, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        cells = super()._log_cell(log_density.copy(), mean, rows, dispersion)
        if rows.censored is None:
            return cells
        return np.where(rows.censored == 0, cells.T, log_density.T).T

    def dispersion(self, deviance: Any, count: Any) -> Any:
        return np.square(self.scale) * np.ones_like(deviance)

    def is_stale(
        self, gain: float, growth: float, deviance: float, weight: float, noise: float
    ) -> bool:
        """A row's weight turns as eta moves by a scale, whatever the units."""
        return gain > 0.05 * weight * np.square(self.scale).mean() and growth >= 1.6

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        return self.with_shapes(scale=fit_scale(self.standardised, total, self.scale, max_iter))

    def _solve(self, problem: Problem) -> Solution:
        design, is_free = problem.design, bool(self.free_shapes)

        def start(coefs: Floats, family: Self) -> Point:
            return Point.at(problem, self.standardised, coefs, family.scale)

        family = self if self.ready else self.fit_shapes(design.at(problem.start), 1)
        precision, point = problem.ridge / family.scale**2, start(problem.start, family)
        if not point.sums.deviance < np.inf:
            point = start(constant_start(design, self.link)[:, 0], family)
        if is_free and point.sums.is_far_off:
            point = start(point.coefs, replace(self, scale=None).fit_shapes(design.at(point.coefs)))
        point, converged = descend(problem, self.standardised, point, precision, is_free)
        family, ridge = self.with_shapes(scale=point.scale), precision * point.scale**2
        return Solution(family, point.coefs, point.expansion, np.diag(ridge), converged)

    def shape_shifts(self, eta: Floats) -> tuple[Any, Any]:
        if not self.scale_errors:
            return super().shape_shifts(eta)
        error, intercept, slope = np.transpose(self.scale_errors)
        shift = intercept + slope * eta
        return shift, shift + error * self._mean_by_log_scale()

    def _mean_by_log_scale(self) -> Any:
        """Return the step in eta that changes the mean as a unit of log(scale) does."""
        return 0.0

    def notes(self) -> list[str]:
        return [f"The scale of the noise is {_listed(self.scale)}."]


class Tobit(Location, LocationScale):
    """Normal noise where some values are only bounds. `scale` is its standard deviation.

    The Gaussian family becomes this one when rows are censored.
    """

    name: ClassVar[str] = Gaussian.name

    def _placed(self, scale: Any, eta: Floats, y: Floats) -> tuple[Floats, Floats, Any, Any]:
        mean = self.mean(eta)
        return y, mean, 1.0 if self.link.is_identity else self.link.slope(mean), 0.0

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return stats.norm, (mean, np.sqrt(dispersion + mean_variance))

    def predictive(self, mean: Floats, dispersion: Any, mean_variance: Any, dof: float) -> Any:
        return Gaussian().predictive(mean, dispersion, mean_variance, dof)


class _FailureTime(LocationScale):
    """An accelerated failure time model.

    Under the log link, eta is the location of log y. Under the identity, it is the mean of y.
    """

    links: ClassVar[tuple[str, ...]] = ("log", "identity")

    @abstractmethod
    def _log_mean(self, scale: Any) -> tuple[Any, Any]:
        """Return the log of the mean at a location of 0, and its derivative by log(scale)."""

    def support_error(self, support: Support) -> str | None:
        if support.low > 0:
            return None
        hint = ". Give times of 0 a small value, such as half the unit in which they were recorded"
        return f"needs positive values, but the smallest is {support.low:g}" + hint * (
            support.low == 0
        )

    def _placed(self, scale: Any, eta: Floats, y: Floats) -> tuple[Floats, Floats, Any, Any]:
        if self.link.is_log:
            return np.log(y), eta, 1.0, 0.0
        mean, (shift, slope) = self.link.inverse(eta), self._log_mean(scale)
        return np.log(y), np.log(mean) - shift, 1 / mean, -slope

    @property
    def _shift(self) -> Any:
        """What eta lacks of the link of the mean."""
        return self._log_mean(np.asarray(self.scale or 0.0))[0] * self.link.is_log

    def mean(self, eta: Floats) -> Floats:
        return self.link.inverse(eta + self._shift)

    def mean_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        if self.link.is_log:
            shifts = np.broadcast_to(self._shift, len(etas)).tolist()
            etas = [apply("add", eta, shift) for eta, shift in zip(etas, shifts, strict=True)]
        return super().mean_nodes(etas)

    def _mean_by_log_scale(self) -> Any:
        return self._log_mean(np.asarray(self.scale))[1] * self.link.is_log

    def variance(self, mean: Floats) -> Floats:
        scale = np.asarray(self.scale)
        relative = np.expm1(self._log_mean(2 * scale)[0] - 2 * self._log_mean(scale)[0])
        return mean * mean * np.maximum(relative / scale**2, 1)  # rounding can hide a tiny scale

    def _widened(self, mean: Floats, dispersion: Any, variance: Any, unit: float) -> tuple:
        """Return the scale that takes in the mean's variance, and exp(location) at that mean.

        `unit` is the variance of the standard variable.
        """
        scale = np.sqrt(dispersion + np.log1p(squared_cv(variance, mean)) / unit)
        return scale, np.maximum(mean * np.exp(-self._log_mean(scale)[0]), TINY)

    @property
    def has_events(self) -> bool:
        return True

    @property
    def event_power(self) -> Any:
        return 1 / np.asarray(self.scale)

    def notes(self) -> list[str]:
        mean = f", so the mean is {_listed(np.exp(self._shift))} times exp(equation)"
        return [f"The scale of log(y) is {_listed(self.scale)}{mean * self.link.is_log}."]


class LogNormal(_FailureTime):
    """Positive values whose log is normal, with standard deviation `scale`."""

    name: ClassVar[str] = "lognormal"

    def _log_mean(self, scale: Any) -> tuple[Any, Any]:
        return scale**2 / 2, scale**2

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        scale, median = self._widened(mean, dispersion, mean_variance, 1.0)
        return stats.lognorm, (scale, 0.0, median)


class Weibull(_FailureTime):
    """Times whose hazard is a power of time. The usual shape parameter is 1 / `scale`."""

    name: ClassVar[str] = "weibull"
    _peak: ClassVar[float] = -1.0
    # An early event has a score but next to no information, and would draw knots to itself. This
    # averages the cumulative hazard with the event indicator, whose expectation is the same.
    _skew: ClassVar[float] = 0.5

    def _log_mean(self, scale: Any) -> tuple[Any, Any]:
        return gammaln(1 + scale), scale * digamma(1 + scale)

    def _standard(self, z: Floats, censored: Any) -> tuple[Floats, Floats, Floats]:
        """The log of the time is a smallest extreme value, whose cumulative hazard is exp(z)."""
        hazard, is_exact = np.exp(np.minimum(z, _LARGEST_Z)), True
        if censored is not None:
            is_exact = censored == 0
        deviance, score = (
            2 * (hazard - is_exact * (np.minimum(z, _LARGEST_Z) + 1)),
            hazard - is_exact,
        )
        if censored is not None and len(rows := np.flatnonzero(censored < 0)):
            own = np.maximum(hazard[rows], TINY)
            share = -np.expm1(-own) / own  # the chance of an event by now, over the hazard
            ratio = np.exp(-own) / share
            deviance[rows] = -2 * (np.minimum(z[rows], _LARGEST_Z) + np.log(share))
            score[rows], hazard[rows] = -ratio, np.maximum(ratio * (own + ratio - 1), 0)
        return np.maximum(deviance, 0), score, hazard

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        scale, life = self._widened(mean, dispersion, mean_variance, np.pi**2 / 6)
        return stats.weibull_min, (1 / scale, 0.0, life)


def _listed(values: Any) -> str:
    return ", ".join(f"{value:.4g}" for value in np.atleast_1d(values))
