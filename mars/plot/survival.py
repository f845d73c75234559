"""The survival curve of weighted rows, some of them censored."""

from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints

_MOST_ROUNDS = 200
_TOLERANCE = 1e-6  # far below a pixel


class Survival(NamedTuple):
    """The share of true values above each y, and how many rows' worth tell it."""

    times: Floats
    shares: Floats
    counts: Floats  # of uncensored rows that would give the same variance
    starts_censored: bool

    def at(self, time: float) -> tuple[float, float]:
        """Return the share and the count; NaN where censoring leaves the share unknown."""
        place = int(self.times.searchsorted(time, side="right")) - 1
        if place < 0:
            return np.nan if self.starts_censored else 1.0, self.counts[0]
        unknown = time > self.times[-1] and self.shares[-1] > 0
        return np.nan if unknown else self.shares[place], self.counts[place]


def kaplan_meier(y: Floats, censored: Ints, weight: Floats, observations: Floats) -> Survival:
    """Return the product-limit estimate, with Greenwood's variance.

    Values known only to be smaller are spread over the earlier times by Turnbull's iteration.
    SciPy's `ecdf` takes neither those nor weights.
    """
    # At one y, values below it come first and values above it last.
    distinct, places = np.unique(y, return_inverse=True)
    keys, places = np.unique(3 * places + censored + 1, return_inverse=True)
    times, sides, total = distinct[keys // 3], keys % 3 - 1, np.bincount(places, weight)
    left, exact, right = (total * (sides == side) for side in (-1, 0, 1))
    # The estimate has mass at exact values, and in gaps between a lower bound and an upper one.
    events, shares = exact + left * np.append(True, sides[:-1] > 0), np.ones(len(times))
    for _ in range(_MOST_ROUNDS):
        at_risk = np.maximum(_from_each_on(events + right), 1e-300)
        before, shares = shares, np.cumprod(1 - events / at_risk)
        if not left.any() or np.abs(shares - before).max() < _TOLERANCE:
            break
        mass = -np.diff(shares, prepend=1)
        events = exact + mass * _from_each_on(left / np.maximum(1 - shares, 1e-300))
    per_weight = weight.sum() / (weight**2 / observations).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        counts = (1 - shares) / (shares * np.cumsum(events / (at_risk * (at_risk - events))))
    # Greenwood's variance is nothing before the first event and after the last.
    counts = np.where(shares == 1, at_risk, counts)
    counts[shares <= 0] = np.append(at_risk[0], counts[shares > 0])[-1]
    return Survival(times, shares, counts * per_weight, bool(left[0]))


def _from_each_on(values: Floats) -> Floats:
    return values[::-1].cumsum()[::-1]
