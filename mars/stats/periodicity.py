"""Telling what repeats with a known period from what only runs, drifts or shifts."""

from itertools import product

import numpy as np

from mars.arrays import Floats, Ints

_LEAST_TURNS = 1.5  # with fewer, any smooth curve is a season
_MOST_HARMONICS = 6
# The hypotheses, which are equally likely: the errors' correlation from one cell to the next, and
# the variance of harmonic k's coefficients over that of the errors' steps, as size / k ** decay.
_CORRELATIONS = np.array([0.0, 0.3, 0.6, 0.8, 0.9, 0.99])[:, None, None, None]
_SIZES, _DECAYS = np.array([*product(10.0 ** np.arange(-3, 3), (0, 4))]).T[:, :, None]
_LONGEST_STEP = 2.5  # times the median
_WINDOW = 14  # values on each side of a shift, or those of a twelfth of a turn if they are fewer
_CLEAR_SHIFT = 12.0  # times the median
_MOST_SHIFTS = 3
_SCREEN = 2.0  # standard errors of a chi-squared
_NO_CYCLE = 1e-12  # as a size


def without_jumps(means: Floats) -> Floats:
    """Shorten the longest steps, so that one shift, dip or spike does not drown a cycle."""
    steps = np.diff(means, axis=0, prepend=means[:1])
    longest = _LONGEST_STEP * np.median(np.abs(steps), axis=0)
    return steps.clip(-longest, longest).cumsum(axis=0)


def may_repeat(cells: Ints, weights: Floats, period: int, means: Floats) -> bool:
    """Screen quickly: do the values, or their steps, differ at all between the phases?"""
    if len(cells) < 3:
        return False
    phases, values = cells[1:] % period, np.hstack([means[1:], np.diff(means, axis=0)])
    sizes = np.bincount(phases, weights[1:])
    values -= weights[1:] @ values / sizes.sum()
    sums = np.array([np.bincount(phases, each * weights[1:]) for each in values.T])
    between, free = sums**2 @ (1 / (sizes + 1e-300)), int(np.count_nonzero(sizes)) - 1
    within = (weights[1:] @ values**2 - between) / max(len(values) - free - 1, 1)
    return free > 0 and bool((between > within * (free + _SCREEN * np.sqrt(2 * free))).any())


def cycle_evidence(cells: Ints, weights: Floats, period: int, means: Floats) -> float:
    """Return the log Bayes factor for harmonics of the period, on top of a line and AR(1) errors.

    `cells` number equal steps of time, in ascending order, with gaps or not. Each has the `weights`
    of its rows, and their `means`, with a column for each output.
    """
    count, phases = len(cells), cells % period
    spread = min(np.ptp(phases), np.ptp((phases + 1) % period))  # summer time moves a fixed hour
    if count < _LEAST_TURNS * len(np.unique(phases)) or spread < 2:
        return -np.inf
    orders = np.arange(1, min(period // 2, _MOST_HARMONICS) + 1)
    angles = np.outer(np.arange(period), orders) * (2 * np.pi / period)
    waves = np.hstack([np.cos(angles), np.sin(angles)])[phases]
    means = means - weights @ means / weights.sum()
    means /= np.abs(means).max(axis=0) + 1e-300
    table = np.column_stack([np.ones(count), np.linspace(-1, 1, count), waves, means])
    table *= np.sqrt(weights / weights.mean())[:, None]

    # The Gram matrix of the Prais-Winsten transform, under each hypothesis.
    lagged, inner, size = table[1:].T @ table[:-1], table[1:-1].T @ table[1:-1], 2 + len(waves.T)
    gram = table.T @ table - _CORRELATIONS * (lagged + lagged.T) + _CORRELATIONS**2 * inner
    variances = np.vstack([_NO_CYCLE * np.ones(len(orders)), _SIZES / orders**_DECAYS])
    ridges = np.full((len(variances), len(table.T)), 1e-11 * count)  # for an exact fit
    ridges[:, 2:size] = np.tile(1 / variances, 2)
    factor = np.linalg.cholesky(gram + ridges[:, None] * np.eye(len(table.T)))

    volume = np.log(factor.diagonal(axis1=2, axis2=3)[..., :size]).sum(axis=2)
    volume += np.log(variances).sum(axis=1) - np.log(1 - _CORRELATIONS[..., 0, 0] ** 2) / 2
    losses = (factor[..., size:, size:] ** 2).sum(axis=3)
    evidence = -(volume[..., None] + (count - 2) / 2 * np.log(losses)).sum(axis=2)
    totals = np.logaddexp.reduce(evidence)
    return float(np.logaddexp.reduce(totals[1:]) - np.log(len(_SIZES)) - totals[0])


def lone_shifts(times: Floats, means: Floats, period: float) -> list[float]:
    """Return the times from which a series clearly moves to another level, in that turn only."""
    count = len(times)
    width = int(np.clip(count * period / np.ptp(times) // 12, 2, _WINDOW))
    if count < 8 * width:
        return []
    windows = np.lib.stride_tricks.sliding_window_view(means, width).mean(axis=1)
    at, steps = times[width : count - width + 1], windows[width:] - windows[:-width]
    # What the turns before and after do at the same phase is the season's.
    near = [np.interp(at + k * period, at, steps, np.nan, np.nan) for k in (-1, 1)]
    own = np.fmin(*(np.abs(steps - each) for each in near))
    if np.isnan(own).all():
        return []
    least, found = _CLEAR_SHIFT * np.nanmedian(own), list[float]()
    own = np.minimum(np.nan_to_num(own), np.abs(steps))
    while len(found) < _MOST_SHIFTS and own[place := int(own.argmax())] > least:
        found.append(float(at[place]))
        own[max(place - width, 0) : place + width] = 0
    return sorted(found)
