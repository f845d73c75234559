"""Maximum likelihood for a location and a scale together, where y may be censored.

With z = (y - location) / scale, the log-likelihood is concave in 1 / scale and coefs / scale
(Olsen, 1978). So a step (d, t) turns z into (1 + t) z - basis @ d. Under heavy censoring
the two are so correlated that updating them in turn would take dozens of passes.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import (
    LEAST_DISPERSION,
    TINY,
    Expansion,
    RowTotal,
    flat,
    predictor,
    row_sum,
    weighted_gram,
)
from mars.stats.linalg import Cholesky
from mars.stats.solvers import Problem

_LEAST_SCALE = 1e-11  # of the size of y: below it, z is mostly rounding
_MOST_CHANGE = 100.0  # a factor on the scale, in one step
_FAR_TOO_SMALL = 20.0  # the mean of score * z, which is at most about 1 at the best scale
_HALVINGS = 20
_SHORT_STEP = 0.05  # in t, and in the root mean square of z: the approximation then holds


class Standardised(NamedTuple):
    """Each row's share of the likelihood, as a function of z."""

    y: Floats  # on the scale of the location
    is_exact: Floats  # 1 or 0
    deviance: Floats
    score: Floats  # half the derivative of the deviance by z
    information: Floats  # and half the second one
    by_eta: Floats | float  # the derivative of the location by eta
    by_scale: Floats  # the derivative of z by t


Standardise = Callable[[float, Floats, Rows], Standardised]  # at a scale and an eta


class ScaleSums(NamedTuple):
    """Near t = 0 the log-likelihood is exact * log(1 + t) - score * t - information * t² / 2."""

    rows: float
    exact: float
    score: float
    information: float
    deviance: float
    squares: float  # of y

    @classmethod
    def of(cls, each: Standardised, weight: Floats | None) -> ScaleSums:
        z = each.by_scale
        terms = each.is_exact, each.score * z, each.information * z * z, each.deviance, each.y**2
        count = len(z) if weight is None else weight.sum()
        return cls(float(count), *(float(row_sum(term, weight)) for term in terms))

    @property
    def is_far_off(self) -> bool:
        return not self.score < _FAR_TOO_SMALL * self.rows

    def best_step(self, scale: float) -> float:
        """Return the t that maximises the approximation, which is exact for normal noise."""
        half = (self.information - self.score) / 2
        root = float(np.hypot(half, np.sqrt(max(self.information, 0) * self.exact)))
        if half > 0:
            factor = (half + root) / max(self.information, half / _MOST_CHANGE)
        else:
            factor = max(self.exact, 1e-3) / max(root - half, TINY)
        least = _LEAST_SCALE * np.sqrt(self.squares / self.rows) + LEAST_DISPERSION**0.5
        return float(np.clip(min(factor, scale / least), 1 / _MOST_CHANGE, _MOST_CHANGE)) - 1


def fit_scale(standardise: Standardise, total: RowTotal, scale: float | None, steps: int) -> float:
    """Return the best scale at a fixed eta, from a guess if there is one."""
    if scale is None:
        sums = _scale_sums(standardise, total, 1.0, lambda each: each._replace(score=each.by_scale))
        scale = (sums.score / sums.rows) ** 0.5 or 1.0  # as if no row were censored
    for _ in range(steps):
        sums = _scale_sums(standardise, total, scale)
        step = sums.best_step(scale)
        # Down an exponential tail, a Newton step moves z by only 1.
        scale /= 1 + (min(step, -0.5) if sums.is_far_off else step)
        if abs(step) < 1e-4:
            break
    return float(scale)


def _scale_sums(
    standardise: Standardise,
    total: RowTotal,
    scale: float,
    change: Callable[[Standardised], Standardised] = lambda each: each,
) -> ScaleSums:
    def sums(eta: Floats, rows: Rows) -> tuple:
        with np.errstate(all="ignore"):
            return ScaleSums.of(change(standardise(scale, eta, rows)), rows.weight)

    return ScaleSums(*total(sums))


class Point(NamedTuple):
    """Coefficients and a scale, and the sums there. Those for d are in units of the scale."""

    coefs: Floats
    scale: float
    gram: Floats
    gradient: Floats
    cross: Floats  # minus the information between d and t
    sums: ScaleSums

    @classmethod
    def at(cls, problem: Problem, standardise: Standardise, coefs: Floats, scale: float) -> Point:
        found = problem.design.total(partial(_block_sums, standardise, coefs, scale))
        return cls(coefs, scale, *found[:3], ScaleSums(*found[3:]))  # type: ignore[call-arg,arg-type]

    @property
    def expansion(self) -> Expansion:
        """The sums at this scale, with the deviance in the units of its square."""
        deviance = self.sums.deviance * self.scale**2
        return Expansion(self.gram, self.gradient * self.scale, deviance, self.sums.rows)

    def objective(self, precision: Floats) -> float:
        """Return -2 times the log posterior, up to a constant."""
        misfit = self.sums.deviance + 2 * self.sums.exact * np.log(self.scale)
        return float(misfit + precision @ self.coefs**2)

    def step(self, precision: Floats, free_scale: bool) -> tuple[Floats, float, float]:
        """Return d and t, and about how far they lower the objective."""
        factor = Cholesky(self.gram + np.diag(precision * self.scale**2))
        gradient = self.gradient - precision * self.coefs * self.scale
        alone, along, t = factor.solve(gradient), factor.solve(self.cross), 0.0
        gain = gradient @ alone
        if free_scale:
            profile = self.sums._replace(
                score=self.sums.score - self.cross @ alone,
                information=self.sums.information - self.cross @ along,
            )
            t = profile.best_step(self.scale)
            gain += t * (profile.exact - profile.score)
        return alone + t * along, t, float(gain)

    def moved(self, d: Floats, t: float) -> tuple[Floats, float]:
        """Return the coefficients and the scale after a step."""
        return self.coefs + d * self.scale / (1 + t), self.scale / (1 + t)

    def after(self, d: Floats, t: float) -> Point:
        """Return what the approximation predicts a short step away, without a pass."""
        gradient, sums = self.gradient - self.gram @ d + t * self.cross, self.sums
        score = sums.score - self.cross @ d + t * sums.information
        deviance = sums.deviance + t * (sums.score + score) - d @ (self.gradient + gradient)
        sums = sums._replace(score=score, deviance=max(deviance, 0.0))
        return Point(*self.moved(d, t), self.gram, gradient, self.cross, sums)

    def is_short(self, d: Floats, t: float) -> bool:
        return abs(t) < _SHORT_STEP and d @ self.gram @ d < _SHORT_STEP**2 * self.sums.exact


@np.errstate(all="ignore")
def _block_sums(standardise: Standardise, coefs: Floats, scale: float, block: Rows) -> tuple:
    each = standardise(scale, predictor(block, coefs), flat(block))
    slope = each.by_eta if block.weight is None else each.by_eta * block.weight
    information = each.information * slope
    return (
        weighted_gram(block.matrix, information * each.by_eta),
        (each.score * slope) @ block.matrix,
        (information * each.by_scale) @ block.matrix,
        *ScaleSums.of(each, block.weight),
    )


def descend(
    problem: Problem, standardise: Standardise, point: Point, precision: Floats, free_scale: bool
) -> tuple[Point, bool]:
    """Take Newton steps, with step halving. Return the last point, and whether it converged."""
    for _ in range(problem.max_iter):
        (d, t, gain), height = point.step(precision, free_scale), point.objective(precision)
        rounding = 1e-13 * (abs(height) + point.sums.rows)
        if gain <= problem.tol and point.is_short(d, t):
            return point.after(d, t), True
        for _ in range(_HALVINGS):
            trial = Point.at(problem, standardise, *point.moved(d, t))
            if trial.objective(precision) <= height + rounding:
                break
            d, t = d / 2, t / 2
        else:
            return point, gain < 1e-4
        point = trial
        if gain <= problem.tol + rounding:
            return point, True
    return point, False
