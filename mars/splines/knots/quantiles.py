"""Exact order statistics of columns that are spread over many places.

Each place sorts its own values. Every wanted rank has a bracket of two observed values, and each
round asks all places how many rows lie at or below a few probes inside it, until the two meet.
The messages grow with the ranks wanted, and not with the rows.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned, add_up
from mars.rows import Rows
from mars.splines.knots.summary import (
    ColumnSummary,
    count_levels,
    even_ranks,
    summary_length,
    wrapped,
)
from mars.tables import Schema
from mars.threads import Workers

_MOST_EVEN_PROBES = 31  # in one bracket
_ROWS_COPIED_AT_ONCE = 4096
_SIGN = np.int64(-(2**63))


class _Sorted(NamedTuple):
    """One column in one place."""

    values: Floats  # those that are present
    reached: Floats | None  # the frequencies summed up to each value, after a leading 0
    missing: float


class _Brackets:
    """For each target, the least value at which the rows so far reach it lies in [low, high]."""

    def __init__(self, low: float, high: float, present: int, total: float, size: int) -> None:
        ranks = max(total, present)  # fractional frequencies may sum to fewer ranks than rows
        self.scale, self.targets = ranks / total, even_ranks(ranks, size) + 0.5
        self.low, self.high = np.full(size, low), np.full(size, high)
        self.high[0], self.low[-1] = low, high
        self.before, self.through = np.zeros(size), np.full(size, float(ranks))

    def probes(self) -> Floats:
        open_ = np.flatnonzero(self.low < self.high)
        if not len(open_):
            return np.empty(0)
        low, high, before = self.low[open_], self.high[open_], self.before[open_]
        inside = np.maximum(self.through[open_] - before, 1)
        share = np.clip((self.targets[open_] - before) / inside, 0, 1)
        # Where values are spread evenly, the target lies within this of the interpolated guess.
        margin = 1.2 * np.sqrt(share * (1 - share) / inside)
        shares = np.clip([share - margin, share + margin], 0, 1)
        # Even steps among the floats themselves bound the rounds, whatever the distribution.
        steps = min(len(self.low) // len(open_), _MOST_EVEN_PROBES) + 1
        first, last = _ordinals(low), _ordinals(high)
        even = first + np.arange(1, steps)[:, None] * (last // steps - first // steps)
        found = np.concatenate([low * (1 - shares) + high * shares, _floats(even)])
        return np.unique(np.fmin(np.fmax(found, low), np.nextafter(high, -np.inf)))

    def narrow(self, reached: Floats, below: Floats, above: Floats) -> None:
        """Take in, for rising probes, the rows up to each and the observed values around it."""
        reached = reached * self.scale
        place, open_ = reached.searchsorted(self.targets), self.low < self.high
        upper, lower = np.minimum(place, len(reached) - 1), np.maximum(place - 1, 0)
        falls = open_ & (place < len(reached)) & (below[upper] < self.high)
        rises = open_ & (place > 0) & (above[lower] > self.low)
        self.high[falls], self.through[falls] = below[upper[falls]], reached[upper[falls]]
        self.low[rises], self.before[rises] = above[lower[rises]], reached[lower[rises]]


def _ordinals(values: Floats) -> Ints:
    """Number the floats in order."""
    bits = values.view(np.int64)
    return np.where(bits < 0, _SIGN - bits, bits)


def _floats(ordinals: Ints) -> Floats:
    return np.where(ordinals < 0, _SIGN - ordinals, ordinals).view(np.float64)


def summarise_parts(
    partitions: Partitioned, schema: Schema, periods: Mapping[int, float], size: float
) -> ColumnSummary:
    """Return what `summarise` would, were all the parts one matrix."""
    levels = {j: len(column.levels) for j, column in enumerate(schema.columns) if column.levels}
    rows, total, *tallies = partitions.reduce(partial(_tally, levels), add_up)
    size, by_counts = summary_length(size, rows, total)

    columns = partitions.transform(partial(_sort, periods, by_counts))
    outlines = columns.collect(partial(_outline, size // partitions.places + 2))
    present, weight, missing = np.sum([figures for figures, _ in outlines], axis=0).T
    probes = {
        j: np.unique(np.concatenate([samples[j] for _, samples in outlines]))
        for j in np.flatnonzero(present).tolist()
    }
    brackets = {
        j: _Brackets(seen[0], seen[-1], present[j], weight[j], size) for j, seen in probes.items()
    }
    while probes:
        for j, answer in columns.reduce(partial(_answer, probes), _merge_answers).items():
            brackets[j].narrow(*answer)
        probes = {j: more for j in probes if len(more := brackets[j].probes())}

    quantiles = np.zeros((len(schema.columns), size))
    for j, found in brackets.items():
        quantiles[j] = found.high
    counts = dict(zip(levels, tallies, strict=True))
    return ColumnSummary(total, quantiles, missing, tuple(map(counts.get, range(len(quantiles)))))


def _tally(levels: dict[int, int], parts: list[Rows], workers: Workers) -> tuple:
    def tally(part: Rows) -> tuple:
        counts = (count_levels(part.matrix[:, j], part.counts, n) for j, n in levels.items())
        return len(part.y), part.total_count, *counts

    return add_up(workers.map(tally, parts))


def _sort(
    periods: Mapping[int, float], by_counts: bool, parts: list[Rows], workers: Workers
) -> list[_Sorted]:
    width, rows = parts[0].matrix.shape[1], sum(len(part.y) for part in parts)
    weighted = by_counts and parts[0].counts is not None
    counts = np.concatenate([part.counts for part in parts]) if weighted else None  # type: ignore[misc]
    block, start = np.empty((width, rows)), 0
    for part in parts:
        for first in range(0, len(part.y), _ROWS_COPIED_AT_ONCE):  # transposed within the cache
            some = part.matrix[first : first + _ROWS_COPIED_AT_ONCE]
            block[:, start : start + len(some)] = some.T
            start += len(some)
    for j, period in periods.items():
        block[j] = wrapped(block[j], period)
    return workers.map(partial(_sort_column, counts), list(block))


def _sort_column(counts: Floats | None, values: Floats) -> _Sorted:
    ordered = None if counts is None else counts[values.argsort()]
    values.sort()
    present = int(values.searchsorted(np.nan))
    if ordered is None:
        return _Sorted(values[:present], None, len(values) - present)
    reached = np.cumsum(np.append(0.0, ordered[:present]))
    return _Sorted(values[:present], reached, ordered[present:].sum())


def _outline(size: int, columns: list[_Sorted], workers: Workers) -> tuple[Floats, list[Floats]]:
    """Count each column's rows, and propose the first probes, with the two ends among them."""
    figures, samples = [], []
    for values, reached, missing in columns:
        figures.append((len(values), len(values) if reached is None else reached[-1], missing))
        samples.append(values[even_ranks(len(values), min(size, len(values)))])
    return np.array(figures, dtype=float), samples


def _answer(
    probes: dict[int, Floats], columns: list[_Sorted], workers: Workers
) -> dict[int, Floats]:
    def answer(j: int) -> Floats:
        values, reached, _ = columns[j]
        places = values.searchsorted(probes[j], "right")
        below, above = np.full(len(places), -np.inf), np.full(len(places), np.inf)
        below[places > 0] = values[places[places > 0] - 1]
        above[places < len(values)] = values[places[places < len(values)]]
        return np.array([places if reached is None else reached[places], below, above])

    return dict(zip(probes, workers.map(answer, list(probes)), strict=True))


def _merge_answers(answers: list[dict[int, Floats]]) -> dict[int, Floats]:
    merged = {}
    for j in answers[0]:
        reached, below, above = np.stack([answer[j] for answer in answers], axis=1)
        merged[j] = np.array([reached.sum(axis=0), below.max(axis=0), above.min(axis=0)])
    return merged
