"""Groups of similar rows: bins of equal weight, and the labelled bands of a feature."""

from numbers import Integral
from typing import Any

import numpy as np

from mars.arrays import Floats, Ints
from mars.plot.axes import fixed_generator
from mars.tables import Column
from mars.tables.times import DAY

MOST_LEVELS = 25
_SLIVER = 0.25  # of a group's due weight: less would double its interval
_ROWS_FOR_EDGES = 100_000  # which place an edge to about 0.1% of the weight


def check_bins(bins: Any) -> None:
    if not isinstance(bins, Integral) or int(bins) < 1:
        raise ValueError(f"bins must be a positive integer; got {bins!r}.")


def bins_of(x: Floats, weight: Floats | None = None, count: int | None = None) -> Ints:
    """Number up to `count` groups of similar x, of about equal weight.

    Equal values stay together. Given a `count` that allows it, each distinct one is a group.
    """
    sample = x
    if len(x) > _ROWS_FOR_EDGES:
        sample, weight = x[_drawn_by_weight(np.ones(len(x)) if weight is None else weight)], None
    edges, places = np.unique(sample, return_inverse=True)
    if count is None or len(edges) > count:
        count = count or int(np.clip(len(x) // 30, 4, 40))
        mass = np.bincount(places, weight)
        own = ((mass.cumsum() - mass / 2) * count / mass.sum()).astype(int).clip(max=count - 1)
        starts = np.flatnonzero(np.diff(own, prepend=-1))
        # The few rows between two heavy ties join the group before them.
        is_sliver = np.add.reduceat(mass, starts) < _SLIVER * mass.sum() / count
        is_sliver[[0, -1]] = False
        edges = edges[starts[~is_sliver]]
    return np.searchsorted(edges[1:], x, side="right")


def bins_with_missing(x: Floats, weight: Floats, count: int | None = None) -> Ints:
    """Like `bins_of`, with a last bin for any missing values."""
    known = ~np.isnan(x)
    if known.all():
        return bins_of(x, weight, count)
    bins = np.full(len(x), -1)
    if known.any():
        bins[known] = bins_of(x[known], weight[known], count)
    return np.where(known, bins, bins.max() + 1)


def _drawn_by_weight(weight: Floats) -> Ints:
    """Draw one row from each of many equal slices of the total weight."""
    ends = weight.cumsum()
    slices = np.arange(_ROWS_FOR_EDGES) + fixed_generator().random(_ROWS_FOR_EDGES)
    return ends[:-1].searchsorted(slices * (ends[-1] / _ROWS_FOR_EDGES), side="right")


def means_by(bins: Ints, values: Floats, weight: Floats) -> Floats:
    return np.bincount(bins, weight * values) / np.bincount(bins, weight)


def members(bins: Ints) -> list[Ints]:
    """Return the rows of each bin."""
    return np.split(np.argsort(bins, kind="stable"), np.bincount(bins).cumsum()[:-1])


def bands_of(column: Column, values: Floats, weight: Floats, count: int) -> tuple[Ints, list[str]]:
    """Return each row's band of a feature, and the bands' labels. Missing values come last."""
    known = ~np.isnan(values)
    if column.has_levels:
        bins = np.empty(len(values), np.intp)
        bins[known], labels = _levels(column, values[known].astype(np.intp), weight[known])
        bins[~known] = len(labels)
    else:
        bins = bins_with_missing(values, weight, count)
        labels = _ranges(column, values[known], bins[known]) if known.any() else []
    return bins, labels + ["(missing)"] * (not known.all())


def _levels(column: Column, codes: Ints, weight: Floats) -> tuple[Ints, list[str]]:
    """Give the heaviest levels a band each, and the rest one between them."""
    mass = np.bincount(codes, weight)
    present = np.count_nonzero(mass)
    count = present if present <= MOST_LEVELS else MOST_LEVELS - 1
    shown = np.sort(np.argsort(-mass, kind="stable")[:count])
    places = np.full(len(mass), count)
    places[shown] = np.arange(count)
    labels = [column.format(code) for code in shown.tolist()]
    return places[codes], labels + [f"({present - count} others)"] * bool(present > count)


def _ranges(column: Column, values: Floats, bins: Ints) -> list[str]:
    lows, highs = np.full((2, bins.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(lows, bins, values)
    np.maximum.at(highs, bins, values)
    if column.kind != "number":
        gap = np.diff(lows).min(initial=np.inf)
        unit = next((unit for unit in (DAY, 60, 1) if gap >= unit), 0)
        starts = lows // unit * unit if unit else lows
        prefix = "from " * bool((highs > lows).any())
        return [prefix + column.format(start) for start in starts.tolist()]
    # As few digits as tell the bands apart, but whole numbers such as years stay whole.
    whole = len(f"{np.abs([lows, highs]).max():.0f}")
    for digits in range(max(whole, 3) if whole <= 7 else 3, 18):
        firsts, lasts = ([column.format(x, digits) for x in end.tolist()] for end in (lows, highs))
        if len(set(firsts)) == len(firsts):
            break
    return [a if a == b else f"{a} to {b}" for a, b in zip(firsts, lasts, strict=True)]
