"""Whole rows that repeat beyond chance, as after a join."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.dependence import row_keys, value_keys

_COPIED = 0.1  # of the distinct rows; fewer copies change little
_LEAST_COPIED = 10  # rows
_WINDOW_ROWS = 1024


def _repeats(values: Floats) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def first_copies(table: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Return each distinct row once, since copies agree whatever else does."""
    if not _repeats(errors[:, 0]) or not _repeats(table.sum(axis=1, where=table == table)):
        return table, errors
    firsts = np.unique(row_keys(table, errors), return_index=True)[1]
    return table[firsts], errors[firsts]


def has_copies(rows: Partitioned, sample: Rows) -> bool:
    """Say whether many rows repeat exactly, beyond chance.

    Rows that agree by chance in every value would agree in all but one far more often.
    """
    count = sum(rows.gather(lambda part: len(part.y)))
    table, y = (sample.matrix, sample.y) if count == len(sample.y) else _window(rows, sample, count)
    if not _repeats(y[:, 0]) or not _repeats(table.sum(axis=1, where=table == table)):
        return False
    keys = value_keys(np.hstack([table, y]))
    whole = keys.sum(axis=1)
    sizes = np.unique(whole, return_counts=True)[1]
    if (copied := np.count_nonzero(sizes > 1)) < max(_COPIED * len(sizes), _LEAST_COPIED):
        return False
    without = np.sort(whole - keys.T, axis=1)
    nearly = len(sizes) - 1 - (without[:, 1:] != without[:, :-1]).sum(axis=1).min()
    return bool(nearly < _COPIED * copied)


def _window(rows: Partitioned, sample: Rows, count: int) -> tuple[Floats, Floats]:
    """Return X and y of the middle values of the most varied column: copies come together."""
    some = sample.take(slice(None, None, len(sample.y) // 64 + 1))
    ordered = np.sort(np.hstack([some.y, some.matrix]), axis=0)
    j = int(np.sum(ordered[1:] > ordered[:-1], axis=0).argmax())

    def column(part: Rows) -> Floats:
        outputs = part.y.shape[1]
        return part.y[:, j] if j < outputs else part.matrix[:, j - outputs]

    values = np.sort(column(sample))
    middle = int(np.count_nonzero(values == values)) // 2
    half = min(max(len(values) * _WINDOW_ROWS // (2 * count), 1), max(middle - 1, 0))
    within = partial(_between, column, values[middle - half], values[middle + half], count)
    tables, ys = zip(*rows.gather(within), strict=True)
    return np.vstack(tables), np.vstack(ys)


def _between(
    column: Callable[[Rows], Floats], low: float, high: float, count: int, part: Rows
) -> tuple[Floats, Floats]:
    values = column(part)
    index = np.flatnonzero((values >= low) & (values <= high))
    index = index[: max(4 * _WINDOW_ROWS * len(values) // count, _WINDOW_ROWS)]
    return part.matrix[index], part.y[index]
