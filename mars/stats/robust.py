"""Families whose fit outliers cannot drag far: quantiles, Laplace and Student's t."""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import betaln

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.continuous import Location
from mars.stats.design import (
    LEAST_DISPERSION,
    Quadratic,
    RowTotal,
    predictor,
    row_sum,
    weighted,
    weighted_gram,
)
from mars.stats.likelihood import Distribution, Family, Shape
from mars.stats.linalg import Cholesky
from mars.stats.links import Link
from mars.stats.shapes import Shapes, maximise
from mars.stats.solvers import Problem, Solution, newton, sums_of

_SMALLEST_SCALE = LEAST_DISPERSION**0.5
_RAMP = 0.2  # the width of the step in a quantile's score, over its `score_variance`
_LEAST_SPARSITY = 1e-5  # of the spread of the fitted values
_LEAST_DAMPING = 1e-3  # with none, rows far from the corner would have no weight at all
_STEP_LENGTHS = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2])


class _Robust(Location):
    weighs_by_residual: ClassVar[bool] = True
    least_tolerance: ClassVar[float] = 1e-7  # reweighting converges only linearly
    _weight_cap: ClassVar[float] = 0.5  # the weights peak at residuals of zero

    @abstractmethod
    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        """Return the weight of a quadratic that lies above the deviance, and the score."""

    def _derivatives(self, eta: Floats, mean: Floats, rows: Rows) -> tuple[Floats, Floats, Floats]:
        weight, score = self.link.chain(mean, *self._location_derivatives(rows.y - mean))
        return weight, score, self.unit_deviance(mean, rows)

    def noise_variance(self, mean: Floats, dispersion: Any) -> Floats:
        return self.predictive(mean, dispersion, 0.0, np.inf).var()

    def is_stale(
        self, gain: float, growth: float, deviance: float, weight: float, noise: float
    ) -> bool:
        moved = gain / noise  # the score turns within one noise width
        return moved > 0.2 or (moved > 0.02 and growth >= 1.2)

    def pilot(self) -> Family | None:
        """Find the clear terms under the Laplace likelihood.

        Student's t takes a region that its first terms miss for outliers, and then cannot see it.
        An outer quantile learns from so few rows at a time that it stops far short.
        """
        return Laplace(link=self.link)

    def _typical_residual(self, total: RowTotal) -> float:
        def sums(eta: Floats, rows: Rows) -> tuple:
            return eighth_roots(rows.y - self.mean(eta), rows.weight), rows.total_weight

        roots, count = total(sums)
        return max((roots / count) ** 8, _SMALLEST_SCALE)


@dataclass(frozen=True)
class Quantile(_Robust):
    """A given quantile of the response, through the asymmetric Laplace likelihood.

    The dispersion is the mean pinball loss. `sparsity` is the reciprocal of the residuals' density
    at zero: the precision of a quantile rests on it, whatever the true distribution.
    """

    quantile: float = 0.5
    sparsity: Shape = field(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = "quantile"
    shapes: ClassVar[tuple[str, ...]] = ("sparsity",)
    dispersion_power: ClassVar[int] = 1
    differentiable: ClassVar[bool] = False
    prior_refits: ClassVar[int] = 1  # each takes many steps, and moves a quantile little

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.quantile < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1; got {self.quantile!r}.")

    @property
    def noise_parameters(self) -> int:
        return 1  # the sparsity is no part of the likelihood

    @property
    def predicts_centre(self) -> bool:
        return self.quantile == 0.5

    @property
    def _balance(self) -> float:
        return self.quantile * (1 - self.quantile)

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        residual = rows.y - mean
        return np.abs(residual) + (2 * self.quantile - 1) * residual

    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        weight = 0.5 / np.maximum(np.abs(residual), 1e-6 * np.asarray(self.sparsity))
        return weight, weight * residual + (self.quantile - 0.5)

    def pilot(self) -> Family | None:
        return None if self.quantile == 0.5 else super().pilot()

    def _solve(self, problem: Problem) -> Solution:
        design = problem.design
        width = self._typical_residual(design.at(problem.start))
        coefs, converged = minimise_pinball(problem, self.link, self.quantile, width)
        family = self.fit_shapes(design.at(coefs))
        sums = sums_of(design, family.expected, coefs)
        return Solution(family, coefs, sums, np.diag(problem.ridge), converged)

    def score_variance(self, dispersion: Any) -> Any:
        return self._balance * np.asarray(self.sparsity) * np.ones_like(dispersion)

    def dispersion(self, deviance: Any, count: Any) -> Any:
        return np.maximum(deviance / (2 * count), _SMALLEST_SCALE)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        deviance = self.unit_deviance(mean, rows)
        return np.log(self._balance / dispersion) - deviance / (2 * dispersion)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        balance = self._balance
        scale = np.sqrt((dispersion**2 + mean_variance * balance**2 / (1 - 2 * balance)) / balance)
        return stats.laplace_asymmetric, (np.sqrt(self.quantile**2 / balance), mean, scale)

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        size, count = self._clipped_mean_residual(total)
        width = 0.65 * size * count**-0.2

        def kernel_sum(eta: Floats, rows: Rows) -> tuple:
            # The kernel vanishes at zero, where a fit has put as many rows as it has parameters.
            mean, weight = self.link.inverse(eta), rows.weight
            distance = np.minimum(np.abs(rows.y - mean) / width, 30)
            kernel = distance * np.exp(-0.5 * distance**2)
            return row_sum(kernel, weight), row_sum(mean, weight), row_sum(mean * mean, weight)

        near, fitted, squares = total(kernel_sum)
        sparsity = 2 * width * count / max(near, 1.0)
        spread = np.sqrt(max(squares / count - (fitted / count) ** 2, 0))
        # Where y has ties or most rows are fitted exactly, the density at zero is infinite, and
        # any term would seem certain.
        return self.with_shapes(sparsity=max(sparsity, size, _LEAST_SPARSITY * spread))

    def _clipped_mean_residual(self, total: RowTotal) -> tuple[float, float]:
        """Return the s at which min(|residual|, 8 s) averages s, and the count.

        It withstands outliers in an eighth of the rows, and ties in all but an eighth.
        """
        octaves = np.arange(-250, 251)

        def histogram(eta: Floats, rows: Rows) -> tuple:
            size = np.clip(np.abs(rows.y - self.link.inverse(eta)), 2.0**-251, 2.0**249)
            octave = np.frexp(size)[1] - octaves[0]
            both = rows.weight, size if rows.weight is None else size * rows.weight
            return tuple(np.bincount(octave, values, len(octaves)) for values in both)

        counts, sums = total(histogram)
        count = float(counts.sum())
        below, share_above = np.cumsum(sums) / count, 1 - np.cumsum(counts) / count
        # Take the lowest clip that is high enough, so that outliers cannot set the size.
        enough = 8 * (below + share_above * 2.0**octaves) <= 2.0**octaves
        first = int(np.argmax(enough))
        return max(below[first] / (1 - 8 * share_above[first]), _SMALLEST_SCALE), count

    def expected(self, eta: Floats, rows: Rows) -> Quadratic:
        # The sign of a residual that a fit has all but removed is noise, so the step is a ramp.
        mean, reach = self.mean(eta), _RAMP * self._balance * np.asarray(self.sparsity)
        score = np.clip((rows.y - mean) / reach, -0.5, 0.5) + (self.quantile - 0.5)
        slope, unit = self.link.slope(mean), self.unit_deviance(mean, rows)
        information = 1 / np.asarray(self.sparsity) * slope**2
        return weighted(information, score * slope, unit, rows.weight)


class Laplace(Quantile):
    """Double exponential noise: the fit is the median. The dispersion is half of its scale."""

    name: ClassVar[str] = "laplace"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantile != 0.5:
            raise ValueError("The laplace family fits the median; use family='quantile'.")

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return stats.laplace, (mean, np.sqrt(4 * dispersion**2 + mean_variance / 2))


@dataclass(frozen=True)
class StudentT(_Robust):
    """Heavy-tailed noise. The dispersion is `scale` squared.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom. An estimate lies between 2.1, so that the variance exists, and 200.
    scale : float, optional
        Both are estimated unless given.
    """

    df: Shape = None
    scale: Shape = None

    name: ClassVar[str] = "student_t"
    shapes: ClassVar[tuple[str, ...]] = ("df", "scale")

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        df, square = np.asarray(self.df), np.square(self.scale)
        return (df + 1) * square * np.log1p((rows.y - mean) ** 2 / (df * square))

    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        df = np.asarray(self.df)
        weight = (df + 1) / (df + (residual / np.asarray(self.scale)) ** 2)
        return weight, weight * residual

    def expected(self, eta: Floats, rows: Rows) -> Quadratic:
        df = np.asarray(self.df)
        information = (df + 1) / (df + 3) * self.link.slope(self.mean(eta)) ** 2
        if rows.weight is not None:
            information *= rows.weight if rows.y.ndim == 1 else rows.weight[:, None]
        return self.quadratic(eta, rows)._replace(weight=information)

    def _solve(self, problem: Problem) -> Solution:
        found = newton(problem, self, shapes_each_step=True)
        return found._replace(sums=sums_of(problem.design, found.family.expected, found.coefs))

    def dispersion(self, deviance: Any, count: Any) -> Any:
        return np.square(self.scale) * np.ones_like(deviance)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return t_log_density(rows.y - mean, np.asarray(self.df), np.sqrt(dispersion))

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return stats.t, (np.asarray(self.df), mean, np.sqrt(dispersion + mean_variance))

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        now = {"df": self.df or 4.0, "scale": self.scale or 1.5 * self._typical_residual(total)}

        def log_density(point: Shapes, eta: Floats, rows: Rows) -> Floats:
            return t_log_density(rows.y - self.link.inverse(eta), **point)

        bounds = {"df": (2.1, 200.0), "scale": (_SMALLEST_SCALE, 1e150)}
        best = maximise(log_density, total, now, self.free_shapes, bounds, max_iter)
        return self.with_shapes(**best)


def t_log_density(residual: Floats, df: Any, scale: Any) -> Floats:
    width = np.sqrt(df) * scale
    return -0.5 * (df + 1) * np.log1p((residual / width) ** 2) - (
        np.log(width) + betaln(df / 2, 0.5)
    )


def eighth_roots(residual: Floats, weight: Floats | None) -> Floats:
    """Sum |residual|**(1/8). Neither outliers nor zeros sway its mean much."""
    return row_sum(np.sqrt(np.sqrt(np.sqrt(np.abs(residual)))), weight)


def minimise_pinball(
    problem: Problem, link: Link, quantile: float, width: float
) -> tuple[Floats, bool]:
    """Return the coefficients by Newton's method on the rounded loss, and whether they converged.

    A residual r costs sqrt(r**2 + width**2) + (2 * quantile - 1) * r. The width shrinks by stages.
    """
    design, ridge, coefs = problem.design, problem.ridge, problem.start
    penalty, damping = np.diag(ridge), _LEAST_DAMPING
    sharpness = float(np.clip(np.sqrt(problem.tol), 1e-7, 0.03))
    for _ in range(3 * problem.max_iter):  # a stage takes about three steps
        sums = partial(_rounded_sums, link, quantile, coefs, width, damping)
        gram, gradient, count, roots = design.total(sums)
        typical = (roots / count) ** 8
        step = Cholesky(gram + penalty).solve(gradient - ridge * coefs)
        trials = coefs[:, None] + step[:, None] * _STEP_LENGTHS
        losses = design.total(partial(_rounded_losses, link, quantile, trials, width))[0]
        losses = np.nan_to_num(losses + ridge @ trials**2, nan=np.inf)
        best = int(np.argmin(losses))
        coefs = trials[:, best]
        overshot = _STEP_LENGTHS[best] < 1 / 16 and damping < 1
        damping = min(30 * damping, 1) if overshot else max(damping / 3, _LEAST_DAMPING)
        if not overshot and losses[0] - losses[best] <= width * len(coefs) / 2:
            if width <= sharpness * typical or width < 1e-14 * np.abs(coefs[0]):
                return coefs, True
            width = max(min(width, typical) / 5, 1e-100)
    return coefs, False


def _rounded_sums(
    link: Link, quantile: float, coefs: Floats, width: float, damping: float, block: Rows
) -> tuple:
    mean = link.inverse(predictor(block, coefs))
    residual = block.y[:, 0] - mean
    inverse = 1 / np.sqrt(residual * residual + width * width)
    # A share of the reweighted least-squares weight keeps far rows from making the step wild.
    weight = 0.5 * inverse * ((width * inverse) ** 2 + damping)
    weight, score = link.chain(mean, weight, 0.5 * residual * inverse + (quantile - 0.5))
    if block.weight is not None:
        weight, score = weight * block.weight, score * block.weight
    roots = eighth_roots(residual, block.weight)
    return weighted_gram(block.matrix, weight), score @ block.matrix, block.total_weight, roots


def _rounded_losses(
    link: Link, quantile: float, trials: Floats, width: float, block: Rows
) -> tuple:
    with np.errstate(all="ignore"):
        residual = block.y - link.inverse(predictor(block, trials))
        loss = np.sqrt(residual * residual + width * width) + (2 * quantile - 1) * residual
        return (row_sum(loss, block.weight),)
