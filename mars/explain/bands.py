"""Cutting a feature into the bands of a rating table."""

from itertools import pairwise
from math import ceil, floor, inf, log10
from typing import NamedTuple

import numpy as np
lazy from sklearn.tree import DecisionTreeRegressor

from mars.arrays import Floats, Ints
from mars.tables import Column
from mars.tables.times import DAY

_SLICES = 64  # of equal exposure, and as many of equal width, from which bands are joined


class Bands(NamedTuple):
    labels: list[str]
    points: Floats  # the encoded value at which each band is rated
    of_rows: Ints
    starts: Floats  # NaN for a level, and for missing values
    ends: Floats  # which the band does not include


def level_bands(column: Column, values: Floats, lists_missing: bool) -> Bands:
    """Give each level a band, and unseen labels and missing values one each if they occur."""
    count = len(column.levels)
    codes = np.where(np.isnan(values), count + 1, values).astype(np.intp)
    is_listed = np.bincount(codes, minlength=count + 2) > 0
    is_listed[:count], is_listed[-1] = True, is_listed[-1] or lists_missing
    points = np.append(np.arange(count + 1), np.nan)[is_listed]
    labels = [column.format(x) if x < count else f"({column.format(x)})" for x in points]
    blank = np.full(len(points), np.nan)
    return Bands(labels, points, (np.cumsum(is_listed) - 1)[codes], blank, blank)


def number_bands(
    column: Column, values: Floats, weight: Floats, cuts: Floats, lists_missing: bool, fill: float
) -> Bands:
    """Rate each band at its mean, which is exact on average where the effect is straight."""
    is_missing, edges = np.isnan(values), np.concatenate([[-inf], cuts, [inf]])
    codes = np.where(is_missing, len(cuts) + 1, cuts.searchsorted(values, "right"))
    points = slice_means(codes[~is_missing], values[~is_missing], weight[~is_missing])
    labels = [_label(column, *ends) for ends in pairwise(edges.tolist())]
    points, starts, ends = points if len(points) else np.array([fill]), edges[:-1], edges[1:]
    if lists_missing or is_missing.any():
        points, starts, ends = (np.append(x, np.nan) for x in (points, starts, ends))
        labels.append("(missing)")
    return Bands(labels, points, codes, starts, ends)


def slice_means(codes: Ints, values: Floats, weight: Floats) -> Floats:
    weight = weight + 1e-12 * weight.max(initial=0) + 1e-300  # a slice may have no exposure
    return np.bincount(codes, weight * values) / np.bincount(codes, weight)


def round_cuts(column: Column, values: Floats, weight: Floats, knots: list[float]) -> Floats:
    """Return round numbers that cut the values into fine slices, none of them empty."""
    order = np.argsort(values)
    values, shares = values[order], weight[order].cumsum()
    even = np.linspace(0, 1, _SLICES + 1)
    places = [*values.searchsorted([*knots, *(values[0] + even * np.ptp(values))])]
    places += [0, *shares.searchsorted(even * shares[-1])]
    marks = np.unique(values[np.minimum(places, len(values) - 1)])
    unit = DAY if column.kind in ("datetime", "duration") and np.ptp(values) > 10 * DAY else 1
    cuts = np.array([unit * _roundest(a / unit, b / unit) for a, b in pairwise(marks.tolist())])
    return cuts.clip(np.nextafter(marks[:-1], inf), marks[1:])


def _roundest(low: float, high: float) -> float:
    """Return the number of the fewest digits above `low`, up to and including `high`."""
    for power in range(ceil(log10(high - low)) + 1, floor(log10(high - low)) - 2, -1):
        for multiple in 10, 5:
            found = round(
                floor(high / (multiple * 10.0**power) + 1e-9) * multiple * 10.0**power, -power
            )
            if low < found <= high:
                return found
    return high


def best_cuts(effects: Floats, weight: Floats, most: int, least_gain: float) -> Ints:
    """Return the slices after which to cut, so that the effects vary little within each band.

    `effects` has a row for each slice, and a column for each setting of the other features.
    """
    tree = DecisionTreeRegressor(
        max_leaf_nodes=most, min_impurity_decrease=least_gain, random_state=0
    )
    places = np.arange(len(effects))[:, None]
    return np.flatnonzero(np.diff(tree.fit(places, effects, weight).apply(places)))


def _label(column: Column, start: float, end: float) -> str:
    low, high = (column.format(x, 12) if abs(x) < inf else "" for x in (start, end))
    if low and high:
        return f"{low} to under {high}"
    return f"{low} or more" if low else f"under {high}" if high else "any"
