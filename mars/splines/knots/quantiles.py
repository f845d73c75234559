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
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.summary import (
    ColumnSummary,
    copy_columns,
    count_levels,
    even_ranks,
    summary_length,
)
from mars.tables import Schema
from mars.threads import Workers

_MOST_EVEN_PROBES = 31  # in one bracket
_SIGN = np.int64(-(2**63))


class _Sorted(NamedTuple):
    """One column in one place."""

    values: Floats  # those that are present
    cumulative: Floats | None  # the frequencies summed up to each value, after a leading 0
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

    def narrow(self, cumulative: Floats, below: Floats, above: Floats) -> None:
        """Take in, for rising probes, the rows up to each and the observed values around it."""
        cumulative = cumulative * self.scale
        place, open_ = cumulative.searchsorted(self.targets), self.low < self.high
        upper, lower = np.minimum(place, len(cumulative) - 1), np.maximum(place - 1, 0)
        falls = open_ & (place < len(cumulative)) & (below[upper] < self.high)
        rises = open_ & (place > 0) & (above[lower] > self.low)
        self.high[falls], self.through[falls] = below[upper[falls]], cumulative[upper[falls]]
        self.low[rises], self.before[rises] = above[lower[rises]], cumulative[lower[rises]]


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
    rows, total, *tallies = partitions.total(partial(_tally, levels))
    size, by_counts = summary_length(size, rows, total)

    columns = partitions.transform(partial(_sort, periods, by_counts))
    firsts = columns.collect(partial(_first_probes, size // partitions.places + 2))
    present, weight, missing = np.sum([totals for totals, _ in firsts], axis=0).T
    probes = {
        j: np.unique(np.concatenate([samples[j] for _, samples in firsts]))
        for j in np.flatnonzero(present).tolist()
    }
    brackets = {
        j: _Brackets(seen[0], seen[-1], present[j], weight[j], size) for j, seen in probes.items()
    }
    while probes:
        for j, answer in columns.reduce(partial(_ranks_at, probes), _merge_ranks).items():
            brackets[j].narrow(*answer)
        probes = {j: more for j in probes if len(more := brackets[j].probes())}

    quantiles = np.zeros((len(schema.columns), size))
    for j, found in brackets.items():
        quantiles[j] = found.high
    counts = dict(zip(levels, tallies, strict=True))
    return ColumnSummary(total, quantiles, missing, tuple(map(counts.get, range(len(quantiles)))))


def _tally(levels: dict[int, int], part: Rows) -> tuple:
    counts = (count_levels(part.matrix[:, j], part.counts, n) for j, n in levels.items())
    return len(part.y), part.total_count, *counts


def _sort(
    periods: Mapping[int, float], by_counts: bool, parts: list[Rows], workers: Workers
) -> list[_Sorted]:
    weighted = by_counts and parts[0].counts is not None
    counts = np.concatenate([part.counts for part in parts]) if weighted else None  # type: ignore[misc]
    block = copy_columns([part.matrix for part in parts], slice(None), periods)
    return workers.map(partial(_sort_column, counts), list(block))


def _sort_column(counts: Floats | None, values: Floats) -> _Sorted:
    ordered = None if counts is None else counts[values.argsort()]
    values.sort()
    present = int(values.searchsorted(np.nan))
    if ordered is None:
        return _Sorted(values[:present], None, len(values) - present)
    cumulative = np.cumsum(np.append(0.0, ordered[:present]))
    return _Sorted(values[:present], cumulative, ordered[present:].sum())


def _first_probes(
    size: int, columns: list[_Sorted], workers: Workers
) -> tuple[Floats, list[Floats]]:
    """Count each column's rows, and propose the first probes, with the two ends among them."""
    totals, samples = [], []
    for values, cumulative, missing in columns:
        totals.append((len(values), len(values) if cumulative is None else cumulative[-1], missing))
        samples.append(values[even_ranks(len(values), min(size, len(values)))])
    return np.array(totals, dtype=float), samples


def _ranks_at(
    probes: dict[int, Floats], columns: list[_Sorted], workers: Workers
) -> dict[int, Floats]:
    """Return, by column, the rows at or below each probe, and the values on either side of it."""

    def answer(j: int) -> Floats:
        values, cumulative, _ = columns[j]
        places = values.searchsorted(probes[j], "right")
        below, above = np.full(len(places), -np.inf), np.full(len(places), np.inf)
        below[places > 0] = values[places[places > 0] - 1]
        above[places < len(values)] = values[places[places < len(values)]]
        return np.array([places if cumulative is None else cumulative[places], below, above])

    return dict(zip(probes, workers.map(answer, list(probes)), strict=True))


def _merge_ranks(answers: list[dict[int, Floats]]) -> dict[int, Floats]:
    merged = {}
    for j in answers[0]:
        cumulative, below, above = np.stack([answer[j] for answer in answers], axis=1)
        merged[j] = np.array([cumulative.sum(axis=0), below.max(axis=0), above.min(axis=0)])
    return merged
