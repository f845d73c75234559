"""What was observed against what a model expected, in groups of rows, with intervals.

Each kind of response has its own summary of a group. The intervals take rows as independent.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, ndtri, stdtrit

from mars.arrays import Floats, Ints
from mars.plot.bins import means_by, members
from mars.plot.sample import Output, Sample
from mars.plot.survival import Survival, kaplan_meier

_POOLED_ROWS = 4  # the worth of all groups' variance to one group's, so that a lone row has one
_TIE = 1e-7  # of the residuals' size: a quantile fit passes through rows only this exactly

Estimates = tuple[Floats, Floats, Floats]  # for each group: the value, and its bounds


class Groups(NamedTuple):
    exposure: Floats
    expected: Floats
    actual: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Outcomes(ABC):
    """One response on each row, for a unit of exposure."""

    name: str
    actual: Floats
    expected: Floats
    exposure: Floats
    observations: Floats  # how many independent ones each row is worth

    def grouped(self, bins: Ints, level: float) -> Groups:
        expected = means_by(bins, self.expected, self.exposure)
        return Groups(
            np.bincount(bins, self.exposure), expected, *self._actual(bins, expected, level)
        )

    @abstractmethod
    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        """Return what each group shows of the quantity that the model predicts."""

    def _counts(self, bins: Ints) -> Floats:
        """Return Kish's effective number of observations in each group."""
        squares = np.bincount(bins, self.exposure**2 / self.observations)
        return np.bincount(bins, self.exposure) ** 2 / squares


@dataclass(frozen=True, eq=False)
class Shares(Outcomes):
    """Classes and proportions."""

    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        return wilson(means_by(bins, self.actual, self.exposure), self._counts(bins), level)


@dataclass(frozen=True, eq=False)
class Means(Outcomes):
    """Numbers. A group's variance comes from its own residuals, whatever the family says."""

    variance: Floats  # of actual · exposure, up to a common factor

    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        actual = means_by(bins, self.actual, self.exposure)
        own, pooled, dof = self._variances(bins, self.expected + (actual - expected)[bins])
        reach = stdtrit(dof, (1 + level) / 2) * np.sqrt(own + pooled * _POOLED_ROWS / dof)
        return actual, actual - reach, actual + reach

    def _variances(self, bins: Ints, matched: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the parts of the variance of each group's mean, about predictions that match it.

        They are the group's own share, what all groups together imply, and the degrees of freedom.
        """
        counts, squares = self._counts(bins), np.bincount(bins, self.exposure) ** 2
        own = np.bincount(bins, (self.exposure * (self.actual - matched)) ** 2 / self.observations)
        pooled, dof = np.bincount(bins, self.variance), counts - 1 + _POOLED_ROWS
        free = pooled @ (1 - 1 / counts)  # next to nothing if each group is a single row
        dispersion = own.sum() / free if free > 1e-9 * pooled.sum() else np.nan
        return own * counts / dof / squares, dispersion * pooled / squares, dof


@dataclass(frozen=True, eq=False)
class Amounts(Means):
    """Counts and other sums that are skewed and cannot be negative."""

    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        """Use Fay and Feuer's gamma interval, whose upper end allows for one more event."""
        actual, expected = means_by(bins, self.actual, self.exposure), np.maximum(expected, 1e-150)
        own, pooled, dof = self._variances(bins, self.expected * (actual / expected)[bins])
        event = pooled / expected
        variance = own + event * actual * _POOLED_ROWS / dof
        low = _gamma_quantile(actual, variance, (1 - level) / 2)
        return actual, low, _gamma_quantile(actual + event, variance + event**2, (1 + level) / 2)


@dataclass(frozen=True, eq=False)
class Quantiles(Outcomes):
    """A quantile. A group's is its mean prediction plus that quantile of its residuals."""

    quantile: float

    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        residuals, counts = self.actual - self.expected, self._counts(bins)
        ranks = np.transpose(wilson(np.full(len(counts), self.quantile), counts, level))
        shifts = [
            np.quantile(residuals[rows], own, weights=self.exposure[rows], method="inverted_cdf")
            for rows, own in zip(members(bins), ranks, strict=True)
        ]
        actual, low, high = expected + np.transpose(shifts)
        return actual, low, high

    def coverage(self, bins: Ints, level: float) -> Estimates:
        """Return the share of rows below the prediction. Those on it count as far as is due."""
        residuals = self.actual - self.expected
        tie = _TIE * np.abs(residuals).mean()
        below, up_to = (means_by(bins, residuals <= edge, self.exposure) for edge in (-tie, tie))
        return wilson(np.clip(self.quantile, below, up_to), self._counts(bins), level)


@dataclass(frozen=True, eq=False)
class Censored(Outcomes):
    """The chance that the true value is at most `horizon`. `actual` holds y as it was recorded."""

    censored: Ints
    horizon: float

    def survival(self, rows: Ints) -> Survival:
        fields = self.actual, self.censored, self.exposure, self.observations
        return kaplan_meier(*(field[rows] for field in fields))

    def _actual(self, bins: Ints, expected: Floats, level: float) -> Estimates:
        shares, counts = np.transpose([self.survival(r).at(self.horizon) for r in members(bins)])
        return wilson(1 - shares, counts, level)


def outcomes_of(sample: Sample, output: Output, horizon: float | None = None) -> Outcomes:
    """Under a log link, exp(offset) is an exposure, and outcomes are rates for a unit of it."""
    model, family, weight = sample.model, sample.model.family, sample.weight
    name, actual, mean = output.name, sample.actual(output.place), sample.predicted[:, output.place]
    if sample.censored is not None:
        horizon = _horizon(actual, sample.censored, horizon)
        name, risk = f"share with {name} ≤ {horizon:g}", sample.predictive.cdf(horizon)
        return Censored(name, actual, risk, weight, sample.observations, sample.censored, horizon)
    if horizon is not None:
        raise ValueError("horizon applies only where some rows are censored.")
    if model.classes is not None or sample.has_trials:
        return Shares(name, actual, mean, weight, sample.observations)
    expected, exposure = sample.rates(output.place)
    if sample.has_exposure:
        name, actual = f"{name} per exposure", actual * weight / exposure
    if quantile := family.predicted_quantile:
        name = f"{quantile:g} quantile of {name}"
        return Quantiles(name, actual, expected, weight, sample.observations, quantile)
    variance = weight * family.output(output.place).variance(mean)
    kind = Amounts if family.positive and actual.min() >= 0 else Means
    return kind(name, actual, expected, exposure, sample.observations, variance)


def residuals_of(sample: Sample, residuals: Floats, weight: Floats) -> Outcomes:
    """Return outcomes whose centre, as the model's family means it, should be zero."""
    fields = "residual", residuals, np.zeros(len(weight)), weight, sample.observations
    if (quantile := sample.model.family.predicted_quantile) and sample.censored is None:
        return Quantiles(*fields, quantile)
    return Means(*fields, weight)


def wilson(share: Floats, count: Floats, level: float) -> Estimates:
    """Return a proportion with Wilson's score interval."""
    pull = ndtri((1 + level) / 2) ** 2 / count
    reach = np.sqrt(pull * np.maximum(share * (1 - share), 0) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return share, low.clip(0, 1), high.clip(0, 1)


def _gamma_quantile(mean: Floats, variance: Floats, share: float) -> Floats:
    shape = np.clip(mean**2 / np.maximum(variance, 1e-300), 1e-6, 1e15)
    return mean * gammaincinv(shape, share) / shape


def _horizon(y: Floats, censored: Ints, given: float | None) -> float:
    if given is None:  # by then, half of the events have been seen
        middle = float(np.median(y[censored == 0] if (censored == 0).any() else y))
        rounded = float(f"{middle:.3g}")
        return rounded if abs(rounded - middle) <= 0.05 * y.std() else middle
    if not isinstance(given, int | float | np.number) or not np.isfinite(given):
        raise ValueError(f"horizon must be a finite number in the units of y; got {given!r}.")
    return float(given)
