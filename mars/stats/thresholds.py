"""The uncertainty of an ordinal model's thresholds, and what it adds to that of a probability."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from mars.arrays import Floats
from mars.stats.design import TINY
from mars.stats.ordinal import Ordinal


@dataclass(frozen=True, eq=False)
class ThresholdErrors:
    """The thresholds err by `slopes` @ the coefficients' errors, plus an independent part.

    So whatever widens the coefficients' covariance carries over to them. Their common shift is not
    here: the intercept's variance holds it.
    """

    slopes: Floats  # (thresholds, coefficients)
    own: Floats  # (thresholds, thresholds): the covariance of the independent part

    def covariance(self, coefficients: Floats) -> Floats:
        """Return the thresholds' covariance with the intercept held fixed, given the equation's."""
        return self._covariance(self.slopes - np.eye(1, len(coefficients)), coefficients)

    def apart(self, size: int) -> ThresholdErrors:
        """Return the errors beside `size` other coefficients, of which they are independent."""
        return ThresholdErrors(np.zeros((len(self.own), size)), self.own)

    @np.errstate(over="ignore", invalid="ignore")
    def log_odds_variance(
        self, family: Ordinal, coefficients: Floats, eta: Floats, variance: Floats, cross: Floats
    ) -> Floats:
        """Return the variance of each class's log odds, by the delta method.

        eta has this `variance`, and the covariance `cross` with each threshold.
        """
        (lower, upper), ranks, widths = family.edges, family.ranks, family.widths
        below, above = expit(lower - eta), expit(eta - upper)
        rest, narrowness = np.maximum(below + above, TINY), (1 - widths) / widths
        by_lower, by_upper = -(below + narrowness) / rest, (above + narrowness) / rest
        by_eta = (below - above) / rest
        among = np.pad(self._covariance(self.slopes, coefficients), 1)
        cross = np.pad(cross, [(0, 0), (1, 1)])
        # An inner class has a peak, at which eta acts only through the curvature.
        curvature = by_eta**2 * (1 - rest) - (below * (1 - below) + above * (1 - above)) / rest
        total = (
            by_eta**2 * variance
            + (curvature * variance) ** 2 / 2
            + 2 * by_eta * (by_lower * cross[:, ranks] + by_upper * cross[:, ranks + 1])
            + by_lower**2 * among[ranks, ranks]
            + by_upper**2 * among[ranks + 1, ranks + 1]
            + 2 * by_lower * by_upper * among[ranks, ranks + 1]
        )
        return np.where(np.isnan(total), np.inf, np.maximum(total, 0))  # from inf - inf

    def of_totals(self, family: Ordinal, densities: Floats) -> tuple[Floats, Floats]:
        """Return what the thresholds add to the gradients of the classes' totals, and to variances.

        `densities` holds each total's sum of `family.densities`. The results have the shapes
        (classes, totals, coefficients) and (totals, classes).
        """
        signs = -np.diff(np.eye(len(family.order)), axis=1)[family.ranks]
        gradients = signs[:, None] * densities
        return gradients @ self.slopes, np.einsum("kgi,kgi->gk", gradients @ self.own, gradients)

    def _covariance(self, slopes: Floats, coefficients: Floats) -> Floats:
        return slopes @ coefficients @ slopes.T + self.own
