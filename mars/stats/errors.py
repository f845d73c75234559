"""What a fit's residuals show beyond its family: weights, overdispersion, dependence and drift."""

from dataclasses import dataclass

import numpy as np

from mars.arrays import Floats, Ints
from mars.stats.dependence import Dependence
from mars.tables import Schema
from mars.tables.column import TIME_KINDS
from mars.tables.table import listed
from mars.tables.times import SECONDS


@dataclass(frozen=True, eq=False)
class Weighting:
    """A row of weight w has 1 − share + share · unit / w times the dispersion.

    The share is 1 for precisions, and 0 for survey weights or frequencies.
    """

    share: float = 1.0
    unit: float = 1.0  # the mean training weight
    typical: float = 1.0  # the factor for a row whose weight is not given
    frequencies: bool = False

    def factor(self, weight: Floats | None) -> Floats | float:
        if weight is None:
            return self.typical
        ratio = np.divide(self.unit, weight, out=np.ones(len(weight)), where=weight > 0)
        return np.where(weight > 0, 1 - self.share + self.share * ratio, self.typical)[:, None]


@dataclass(frozen=True, eq=False)
class Horizon:
    """The variance that eta gains with the distance beyond the data, along a time."""

    column: int
    start: float
    end: float
    distances: Floats  # from 0
    variances: Floats  # (distances, outputs); past the last, in proportion to the distance
    slope_variance: Floats  # (outputs,), of a trend too slight for the data to show
    halt: float  # the distance at which the equation stops following its trend
    dropped: Floats  # (outputs,), that trend's slope

    def beyond(self, matrix: Floats) -> Floats:
        """Return each row's distance after the end, or less than zero, before the start."""
        time = matrix[:, self.column]
        return np.nan_to_num(time - time.clip(self.start, self.end))

    def drift(self, distance: Floats) -> Floats:
        """Return the variance of the level's wandering, shape (rows, outputs)."""
        inside = np.array([np.interp(distance, self.distances, each) for each in self.variances.T])
        return (inside * np.maximum(distance / self.distances[-1], 1)).T

    def shortfall(self, distance: Floats) -> Floats:
        """Return by how much the equation misses if the trend goes on, shape (rows, outputs)."""
        return np.outer(np.maximum(distance - self.halt, 0), self.dropped)

    def variance(self, matrix: Floats) -> Floats:
        distance = np.abs(self.beyond(matrix))
        trend = np.outer(distance**2, self.slope_variance) + self.shortfall(distance) ** 2
        return self.drift(distance) + trend


@dataclass(frozen=True, eq=False)
class LevelErrors:
    """The variance of each value in a category's effect, which the rows of that level share."""

    column: int
    variances: Floats  # by code: the levels, then unseen ones, then missing values

    def codes(self, matrix: Floats) -> Ints:
        return np.fmin(matrix[:, self.column], len(self.variances) - 1).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Errors:
    """All that intervals and totals need beside the family, the dispersion and the covariance."""

    dependences: tuple[Dependence, ...] = ()
    weighting: Weighting = Weighting()
    overdispersion: float = 0.0  # the variance of a row's own mean, over `Family.excess_variance`
    pearson: float = 1.0  # the residuals' variance over the family's, which sets that of a sum
    horizon: Horizon | None = None
    levels: tuple[LevelErrors, ...] = ()

    def eta_variance(self, matrix: Floats) -> Floats | float:
        """Return what the horizon and the levels' values add to the coefficients' part."""
        variance = sum(each.variances[each.codes(matrix), None] for each in self.levels)
        return variance + (self.horizon.variance(matrix) if self.horizon else 0.0)

    def contrast_variance(self, matrix: Floats, reference: Floats) -> Floats | float:
        """As `eta_variance`, for differences between paired rows: what they share cancels."""
        variance: Floats | float = 0.0
        for each in self.levels:
            here, there = each.codes(matrix), each.codes(reference)
            variance += ((each.variances[here] + each.variances[there]) * (here != there))[:, None]
        if self.horizon:
            variance += np.abs(self.horizon.variance(matrix) - self.horizon.variance(reference))
        return variance

    @property
    def columns(self) -> set[int]:
        """The columns that an interval or a total reads."""
        orders = {each.columns[0] for each in self.dependences if each.kind == "order"}
        return orders | ({self.horizon.column} if self.horizon else set())

    @property
    def effect(self) -> float:
        """The variance of a long sum of errors, over that of independent ones."""
        return 1 + sum(each.effect - 1 for each in self.dependences)

    def describe(self, schema: Schema) -> str | None:
        """Say in one line how the rows err together, if they do."""
        phrases = [_phrase(each, schema) for each in self.dependences if each.effect > 1]
        return f"rows err together {', and '.join(phrases)}" if phrases else None


def _phrase(dependence: Dependence, schema: Schema) -> str:
    names, strength = [schema.names[j] for j in dependence.columns], dependence.share
    if dependence.kind == "copies":
        return f"as exact copies, about {dependence.effect:.2g} of each"
    if dependence.kind == "groups":
        return f"within groups (correlation {strength:.2f})"
    if dependence.kind == "subjects":
        return f"where they share {listed(names)} (correlation {strength:.2f})"
    reach = max(dependence.reach, dependence.step)
    if schema.columns[dependence.columns[0]].kind not in TIME_KINDS:
        return f"over about {float(f'{reach:.2g}'):g} along {names[0]}"
    unit = next((unit for unit, length in SECONDS.items() if reach >= length), "second")
    count = float(f"{reach / SECONDS[unit]:.{1 + (reach >= 10 * SECONDS[unit])}g}")
    return f"over about {count:g} {unit}{'s' * (count != 1)} along {names[0]}"
