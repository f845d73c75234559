"""Order statistics of each column: all that knots, bounds and fills know of the rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from math import ceil

import numpy as np

from mars.arrays import Floats, Ints
from mars.rows import Rows
from mars.tables import Schema, refuse_nonfinite
from mars.threads import Workers

_MOST_PLAIN_LEVELS = 60
_OUTLINED_ROWS, _SLICES = 4096, 32
_VALUES_SORTED_AT_ONCE = 1 << 19  # by one thread, which holds a copy of them
_VALUES_COPIED_AT_ONCE = 1 << 14  # so that they are transposed within the cache


class ExtremeRangeError(ValueError):
    """Products of a column would leave the range of float64."""


@dataclass(frozen=True, eq=False)
class ColumnSummary:
    """Rows count by their frequency weights, if they have any."""

    rows: float
    quantiles: Floats  # (columns, Q): observed values at evenly spaced ranks; 0 if there are none
    missing: Floats  # (columns,): how many rows lack a value
    level_counts: tuple[Floats | None, ...]  # for each column that has levels, the rows at each
    # In a saved fit, by column: points and weights that integrate its factors as the rows would.
    quadrature: Mapping[int, Floats] = field(default_factory=dict)
    strata: Mapping[int, Floats] = field(default_factory=dict)  # and values to draw, if need be
    variances: Floats | None = None  # from `rough_variances`, once the quantiles no longer give it

    def identifiers(self) -> set[int]:
        """Return the columns of so many levels that those may be names or addresses."""
        most = ((self.rows - self.missing) / 2).clip(max=_MOST_PLAIN_LEVELS)
        return {j for j, c in enumerate(self.level_counts) if c is not None and len(c) > most[j]}

    def has(self, column: int) -> bool:
        """Say whether the column is described. A fit may forget those that it does not use."""
        return not np.isnan(self.low[column])

    @property
    def low(self) -> Floats:
        return self.quantiles[:, 0]

    @property
    def high(self) -> Floats:
        return self.quantiles[:, -1]

    @property
    def median(self) -> Floats:
        return self.quantiles[:, (self.quantiles.shape[1] - 1) // 2]

    def rough_variances(self) -> Floats:
        """Return each column's, rounded up to a power of two: that gives no row away."""
        if self.variances is not None:
            return self.variances
        return rough_variances(self.quantiles)

    def without(self, columns: Collection[int]) -> ColumnSummary:
        """Return the summary that has forgotten these columns."""
        blank = np.isin(np.arange(len(self.missing)), list(columns))
        return replace(
            self,
            quantiles=np.where(blank[:, None], np.nan, self.quantiles),
            missing=np.where(blank, 0, self.missing),
            level_counts=tuple(None if blank[j] else c for j, c in enumerate(self.level_counts)),
            strata={j: each for j, each in self.strata.items() if not blank[j]},
            variances=self.variances
            if self.variances is None
            else np.where(blank, 0, self.variances),
        )

    def thinned(self, size: int) -> ColumnSummary:
        """Return the summary with at most `size` quantiles."""
        count = self.quantiles.shape[1]
        quantiles = self.quantiles[:, even_ranks(count, min(size, count))]
        return replace(self, quantiles=quantiles, variances=self.rough_variances())


def rough_variances(columns: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.nan_to_num(2 ** np.ceil(np.log2(columns.var(axis=1))))


def even_ranks(rows: float, size: int) -> Ints:
    """Return `size` ranks from 0 to rows - 1, evenly spaced."""
    return np.arange(size) * (ceil(rows) - 1) // max(size - 1, 1)


def summary_length(wanted: float, rows: int, total: float) -> tuple[int, bool]:
    """Return how many quantiles to keep, and whether their ranks count the frequencies."""
    size = int(min(wanted, max(rows, ceil(total))))
    by_counts = size <= 4 * rows + 8192  # otherwise every value is wanted, and repeats add none
    return size if by_counts else rows, by_counts


def summarise(
    whole: Rows, schema: Schema, periods: Mapping[int, float], size: float, workers: Workers
) -> ColumnSummary:
    """Sort each column, and keep up to `size` of its values."""
    matrix, counts, total = whole.matrix, whole.counts, whole.total_count
    rows, columns = matrix.shape
    size, by_counts = summary_length(size, rows, total)
    quantiles, missing = np.zeros((columns, size)), np.zeros(columns)
    width = max(_VALUES_SORTED_AT_ONCE // rows, min(columns // (4 * workers.count), 8), 1)
    if matrix.size > _VALUES_SORTED_AT_ONCE // 2:
        width = min(width, -(-columns // (2 * workers.count)))

    def sort(first: int) -> None:
        span = slice(first, first + width)
        block = copy_columns([matrix], span, periods)
        _order_statistics(block, counts if by_counts else None, quantiles[span], missing[span])

    workers.map(sort, range(0, columns, width))
    levels = tuple(
        count_levels(matrix[:, j], counts, len(column.levels)) if column.levels else None
        for j, column in enumerate(schema.columns)
    )
    return ColumnSummary(total, quantiles, missing, levels)


def refuse_extreme_columns(summary: ColumnSummary, schema: Schema, degree: int) -> None:
    """Refuse infinities, and ranges whose products would leave the range of float64."""
    ends = summary.quantiles[:, [0, -1]].T
    refuse_nonfinite(ends, schema)
    limit = 10.0 ** (90 // min(degree, len(schema.columns), 6))
    spans = ends[1] / 2 - ends[0] / 2
    for j in np.flatnonzero((spans > limit) | ((spans > 0) & (spans < 1 / limit))):
        raise ExtremeRangeError(
            f"Column {schema.names[j]!r} runs from {ends[0, j]:g} to {ends[1, j]:g}. At "
            f"max_degree={degree}, a range must lie between {1 / limit:g} and {limit:g}: "
            "rescale it."
        )


def count_levels(codes: Floats, counts: Floats | None, levels: int) -> Floats:
    seen = np.fmin(codes, levels).astype(np.intp)  # NaN joins the unseen levels
    return np.bincount(seen, counts, levels + 1)[:levels].astype(float)


def wrapped(values: Floats, period: float) -> Floats:
    """Reduce modulo the period, as the kernel does."""
    return values - period * np.floor(values / period)


def copy_columns(matrices: list[Floats], span: slice, periods: Mapping[int, float]) -> Floats:
    """Return some columns of the stacked matrices as rows, with the cyclic ones wrapped."""
    columns = range(matrices[0].shape[1])[span]
    block, start = np.empty((len(columns), sum(map(len, matrices)))), 0
    for matrix in matrices:
        column_major = matrix.strides[0] == matrix.itemsize  # so there is nothing to transpose
        step = max(len(matrix) if column_major else _VALUES_COPIED_AT_ONCE // len(columns), 64)
        for first in range(0, len(matrix), step):
            rows = matrix[first : first + step, span]
            block[:, start : start + len(rows)] = rows.T
            start += len(rows)
    for j, period in periods.items():
        if j in columns and not np.isinf(values := block[j - columns.start]).any():
            values[:] = wrapped(values, period)
    return block


def _order_statistics(
    block: Floats, counts: Floats | None, quantiles: Floats, missing: Floats
) -> None:
    """Fill in `quantiles` and `missing` for the columns that `copy_columns` returned."""
    rows, size = block.shape[1], quantiles.shape[1]
    if counts is None:
        block.sort()
        quantiles[:] = block if size == rows else block[:, even_ranks(rows, size)]
        for j in np.flatnonzero(np.isnan(block[:, -1])).tolist():
            present = int(np.searchsorted(block[j], np.nan))
            missing[j] = rows - present
            quantiles[j] = block[j, even_ranks(present, size)] if present else 0
        return
    for j, values in enumerate(block):
        order = np.argsort(values)
        present = len(values) - int(np.isnan(values).sum())
        missing[j] = counts[order[present:]].sum()
        if present:
            cumulative = np.cumsum(counts[order[:present]])
            # Fractional frequencies may sum to fewer ranks than there are rows.
            ranks = max(cumulative[-1], present)
            targets = even_ranks(ranks, size) + 0.5
            places = np.searchsorted(cumulative * (ranks / cumulative[-1]), targets)
            places[0], places[-1] = 0, present - 1
            quantiles[j] = values[order[np.minimum(places, present - 1)]]


def outline(matrix: Floats) -> ColumnSummary:
    """Describe each column of a complete table by its range, and the means of its slices."""
    rows, columns = matrix.shape
    ordered = np.sort(matrix[:: rows // _OUTLINED_ROWS + 1], axis=0)
    count = int(np.clip(len(ordered) // 4, 1, _SLICES))  # of too many rows to give one away
    size = -(-len(ordered) // count)
    ranks = (np.arange(count * size) + 0.5) * len(ordered) / (count * size)
    slices = ordered[ranks.astype(np.intp)].reshape(count, size, columns).mean(axis=1)
    quantiles = np.array(
        [matrix.min(axis=0), np.median(slices, axis=0), matrix.max(axis=0)], float
    ).T
    strata = dict(enumerate(slices.T.astype(float)))
    return ColumnSummary(
        rows,
        quantiles,
        np.zeros(columns),
        (None,) * columns,
        {},
        strata,
        rough_variances(ordered.T.astype(float)),
    )
