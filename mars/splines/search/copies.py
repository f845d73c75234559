"""Columns that are all but monotone copies of one in use, such as minutes and their charge."""

from collections.abc import Collection
from functools import partial

import numpy as np

from mars.arrays import Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.knots.grid import KnotGrid

SURCHARGE = 16.0  # noise variances: to enter, a copy must be better by four standard errors
_LEAST_CORRELATION = 0.997  # in rank; at 0.99, real tables lose columns that they need
_SAMPLE, _SUSPECT = 64, 0.97  # rows of a part, and a correlation on them that is worth a full pass


class Copies:
    """Finds a column's copies by the correlation of the rows' slots, which go by rank."""

    def __init__(self, rows: Partitioned, grid: KnotGrid) -> None:
        (self._variables,) = ((grid.pivots >= 0) & (grid.sizes > 1)).nonzero()
        self._columns = grid.variables[self._variables].tolist()
        self._known: dict[int, list[int]] = {}
        if len(self._columns) < 2:
            self._columns = []
            return
        sample = np.concatenate(rows.gather(_sampled_slots), axis=1)[self._variables]
        # The offset makes suspects of two columns that are both constant in the sample.
        sample = sample - (sample.sum(axis=1, keepdims=True) / sample.shape[1] - 1e-6)
        self._sample = sample / np.sqrt(np.vecdot(sample, sample))[:, None]

    def of(self, rows: Partitioned, columns: Collection[int]) -> set[int]:
        """Return the columns that are copies of any of these."""
        for column in columns:
            if column not in self._known:
                self._known[column] = self._find(rows, column) if column in self._columns else []
        return {copy for column in columns for copy in self._known[column]}

    def _find(self, rows: Partitioned, column: int) -> list[int]:
        own = self._columns.index(column)
        (suspects,) = (np.abs(self._sample @ self._sample[own]) > _SUSPECT).nonzero()
        if len(suspects) < 2:
            return []
        suspects = np.append(own, suspects[suspects != own])
        count, sums, squares, products = rows.total(partial(_moments, self._variables[suspects]))
        variances, covariances = squares - sums**2 / count, products - sums * sums[0] / count
        close = covariances**2 > _LEAST_CORRELATION**2 * variances * variances[0]
        return [self._columns[place] for place in suspects[1:][close[1:]]]


def _slots(part: Rows) -> Ints:
    codes = part.bins.codes
    return codes if codes.shape[1] == len(part.y) else codes.view(np.uint32)


def _sampled_slots(part: Rows) -> Ints:
    return _slots(part)[:, :: max(len(part.y) // _SAMPLE, 1)]


def _moments(variables: Ints, part: Rows) -> tuple:
    """Return the rows, and each variable's sum, sum of squares and product with the first."""
    slots = _slots(part)[variables].astype(float)
    counted = slots if part.counts is None else slots * part.counts
    return part.total_count, counted.sum(axis=1), np.vecdot(counted, slots), counted @ slots[0]
