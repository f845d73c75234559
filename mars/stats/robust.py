"""Families whose fit outliers cannot drag far: quantiles, Laplace and Student's t."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import betaln

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.continuous import Location
from mars.stats.design import (
    LEAST_DISPERSION,
    Design,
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
from mars.stats.solvers import Problem, Solution, constant_start, newton, sums_of

_SMALLEST_SCALE = LEAST_DISPERSION**0.5
_RAMP = 0.2  # the width of the step in a quantile's score, over its `score_variance`
_LEAST_SPARSITY = 1e-5  # of the spread of the fitted values
_LEAST_DAMPING = 1e-3  # with none, rows far from the corner would have no weight at all
_STEP_LENGTHS = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2])
_LEAST_MEAN = 1e-16  # of the size of y: less is zero to the last digit
_OCTAVES = 2.0 ** np.arange(-250, 251)
_OUTLYING = 16  # typical residuals, beyond which Laplace noise puts one row in ten million
_FILL_RATIO = 2.0**20  # to the other values, which keeps ten of their digits in a sum
_FILL_SHARE = 0.05  # of the rows; with more, the small values may be the rounding of zeros
# The rows needed beyond a quantile. A fit passes through as many rows as it has terms, so with
# five for each, new rows fall beyond it a tenth more often than they should.
_TAIL_ROWS_A_TERM = 5
_TAIL_ROWS_TO_EXTRAPOLATE = 10  # their mean excess is then known to within a third
_DRAWN_IN = 2.5  # rows that a term, with its search, draws in from beyond an outer quantile
_EXCESS_CLIP = 4  # mean excesses: it takes 2% off an exponential, and tames one wild row in ten
_TAIL_ROWS_TO_SEARCH = 25  # enough for the five terms of a typical small model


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
    def predicted_quantile(self) -> float:
        return self.quantile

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

    def stand_in(self, count: float) -> Family | None:
        inner = self._within_reach(_TAIL_ROWS_TO_SEARCH, count)
        return None if inner == self.quantile else Quantile(self.link, inner)

    def _within_reach(self, tail_rows: float, count: float) -> float:
        """Return the nearest quantile with so many of `count` rows beyond it, or the median."""
        share = min(tail_rows / count, 0.5)
        return min(max(self.quantile, share), 1 - share)

    def _minimise(self, problem: Problem, quantile: float) -> tuple[Floats, bool]:
        width = self._typical_residual(problem.design.at(problem.start))
        return minimise_pinball(problem, self.link, quantile, width)

    def _moved_out(self, problem: Problem, coefs: Floats, count: float) -> Floats:
        """Move the fit of an inner quantile out to this one, by its intercept.

        The last rows say too little, so beyond them the tail is taken to be exponential.
        """
        design, side = problem.design, np.sign(self.quantile - 0.5)
        if self.link.has_pole:  # the mean falls as eta rises
            side = -side
        as_ratio = self.link.is_log and side > 0  # an exponential tail in log(y) is far too heavy

        def intercept_only(block: Rows) -> Rows:
            return block._replace(matrix=block.matrix[:, :1], offset=predictor(block, coefs))

        def excesses(eta: Floats, rows: Rows) -> tuple:
            with np.errstate(all="ignore"):
                excess = side * (self.link(rows.y) - eta)
                excess = np.expm1(excess) if as_ratio else excess
            beyond = np.flatnonzero((excess > 0) & (excess < np.inf))
            return _by_octave(excess[beyond], rows.take(beyond).weight)

        level = Problem(design.map(intercept_only), None, np.zeros(1), *problem[3:])
        threshold, _ = self._minimise(level, self._within_reach(_TAIL_ROWS_TO_EXTRAPOLATE, count))
        moved = np.r_[coefs[0] + threshold, coefs[1:]]
        counts, sums = design.at(moved)(excesses)
        if counts.any():
            mean_excess, beyond = _clipped_mean(counts, sums, _EXCESS_CLIP)
            beyond += abs(2 * self.quantile - 1) * _DRAWN_IN * (len(coefs) - 1)
            wanted = count * min(self.quantile, 1 - self.quantile)
            shift = mean_excess * max(np.log(beyond / wanted), 0)
            moved[0] += np.log1p(shift) if as_ratio else side * shift
        return moved

    def _solve(self, problem: Problem) -> Solution:
        """Where too few rows lie beyond this quantile, take the slopes from an inner one."""
        design, start = problem.design, problem.start[:, None]
        if not self.link.is_identity and _losses(design, self.link, 0.5, start, 0)[0] == np.inf:
            problem = problem._replace(start=constant_start(design, self.link)[:, 0])
        (count,) = design.rows.total(lambda part: (part.total_weight,))
        inner = self._within_reach(_TAIL_ROWS_A_TERM * len(problem.start), count)
        coefs, converged = self._minimise(problem, inner)
        if inner != self.quantile:
            coefs = self._moved_out(problem, coefs, count)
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
        size, count = _clipped_mean(*total(partial(_residual_octaves, self)))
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


def _by_octave(sizes: Floats, weight: Floats | None) -> tuple[Floats, Floats]:
    """Return the count and the sum of the sizes that lie just below each of `_OCTAVES`."""
    sizes = np.clip(sizes, _OCTAVES[0] / 2, _OCTAVES[-2])
    octave = np.frexp(sizes)[1] + len(_OCTAVES) // 2
    counts = np.bincount(octave, weight, len(_OCTAVES)).astype(float)
    return counts, np.bincount(octave, sizes if weight is None else sizes * weight, len(_OCTAVES))


def _residual_octaves(family: Family, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
    return _by_octave(np.abs(rows.y - family.mean(eta)), rows.weight)


def _clipped_mean(counts: Floats, sums: Floats, clip: float = 8) -> tuple[float, float]:
    """Return the s at which min(size, clip * s) averages s, and the count, from `_by_octave`.

    It withstands outliers in one row of `clip`, and zeros in all but that one.
    """
    count = float(counts.sum())
    below, share_above = np.cumsum(sums) / count, 1 - np.cumsum(counts) / count
    # Take the lowest clip that is high enough, so that outliers cannot set the size.
    first = int(np.argmax(clip * (below + share_above * _OCTAVES) <= _OCTAVES))
    return max(below[first] / (1 - clip * share_above[first]), _SMALLEST_SCALE), count


def _octaves_by_output(sizes: Floats, weight: Floats | None) -> tuple[Floats]:
    return (np.array([_by_octave(column, weight) for column in sizes.T]),)


def without_fill_values(rows: Partitioned) -> Partitioned:
    """Pull in the few y, such as 1e30, beside which the others have no digits in a deviance.

    A robust fit is the same wherever a far outlier lies.
    """
    (histograms,) = rows.total(lambda part: _octaves_by_output(np.abs(part.y), part.weight))
    limits = np.full(len(histograms), np.inf)
    for output, (counts, _) in enumerate(histograms):
        held = np.flatnonzero(counts[1:]) + 1  # zeros have no size
        before_gap = held[:-1][_OCTAVES[held[1:]] > _FILL_RATIO * _OCTAVES[held[:-1]]]
        bulk = before_gap[np.cumsum(counts)[before_gap] >= (1 - _FILL_SHARE) * counts.sum()]
        if len(bulk):
            limits[output] = _FILL_RATIO * _OCTAVES[bulk[0]]
    if np.isinf(limits).all():
        return rows

    def clipped(part: Rows) -> Rows:
        return part._replace(y=part.y.clip(-limits, limits))

    result = rows.map(clipped)
    result.whole = rows.whole and clipped(rows.whole)
    return result


def winsorised(
    rows: Partitioned, family: Family, equation: Callable[[Floats], Floats]
) -> tuple[Partitioned, Floats]:
    """Return the rows with each outlier pulled in toward its prediction, and their deviance."""

    def mean(part: Rows) -> Floats:
        return family.mean(part.with_offset(equation(part.matrix)))

    fitted = rows.map(lambda part: (part, mean(part)))
    (histograms,) = fitted.total(lambda p: _octaves_by_output(np.abs(p[0].y - p[1]), p[0].weight))
    reach = _OUTLYING * np.array([_clipped_mean(*each)[0] for each in histograms])
    reach[reach <= _OUTLYING * _SMALLEST_SCALE] = np.inf  # nearly all are ties, so none is typical
    rows = fitted.map(lambda p: p[0]._replace(y=p[0].y.clip(p[1] - reach, p[1] + reach)))
    return rows, rows.total(lambda p: (row_sum(family.unit_deviance(mean(p), p), p.weight),))[0]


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
        losses = _losses(design, link, quantile, trials, width) + ridge @ trials**2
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


def _losses(design: Design, link: Link, quantile: float, trials: Floats, width: float) -> Floats:
    """Return the rounded loss of each column of coefficients, or infinity if it is out of range.

    Under the log link a quantile of zero lies at minus infinity, where no row has any weight.
    """
    losses, margin = design.total(partial(_rounded_losses, link, quantile, trials, width))
    return np.where(np.isnan(losses) | (margin < 0), np.inf, losses)


def _rounded_losses(
    link: Link, quantile: float, trials: Floats, width: float, block: Rows
) -> tuple:
    with np.errstate(all="ignore"):
        mean = link.inverse(predictor(block, trials))
        residual = block.y - mean
        loss = np.sqrt(residual * residual + width * width) + (2 * quantile - 1) * residual
        margin = mean.sum(axis=0) - _LEAST_MEAN * np.abs(block.y).sum() if link.is_log else 0
        return row_sum(loss, block.weight), margin
