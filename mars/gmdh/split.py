"""Splitting the training rows into A and B."""

from typing import Any

import numpy as np

from mars.arrays import Bools, Ints
from mars.rows import Rows
from mars.stats.criteria import deal, refuse_empty_half, sort_rows, split_rows


def split_in_two(rows: Rows, given: Any, weight_type: str) -> tuple[Rows, Bools]:
    """Return the rows of positive weight, and the mask of A: as `given`, or alternating by y."""
    in_a = np.ones(len(rows.y), bool) if given is None else split_rows(given, rows.matrix, rows.y)
    if rows.weight is None:
        rows = rows._replace(weight=np.ones(len(rows.y)))
    elif not rows.weight.all():
        rows, in_a = rows.take(np.flatnonzero(rows.weight)), in_a[rows.weight > 0]
    if given is None:
        order, distinct = sort_rows(rows.matrix, rows.y)
        if weight_type == "frequency" or not distinct.all():
            rows = _merge_copies(rows, order, np.flatnonzero(distinct))
            order = np.arange(len(rows.y))
        in_a = deal(order)
    refuse_empty_half(in_a)
    return rows, in_a


def _merge_copies(rows: Rows, order: Ints, starts: Ints) -> Rows:
    """Put the rows in `order`, and merge each run of equal ones.

    Where every column has few values, equal rows are separate observations, and A and B get half
    of them each. Otherwise they are copies of one, which B must not share with A.
    """
    counts = np.ones(len(order)) if rows.counts is None else rows.counts
    weight, counts = (np.add.reduceat(values[order], starts) for values in (rows.weight, counts))
    merged = rows.take(order[starts])._replace(weight=weight, counts=None)
    few = max(len(starts) // 2, 5)
    if any(len(np.unique(column)) > few for column in merged.matrix.T):
        return merged
    parts = 1 + (counts >= 2)
    halved = merged._replace(weight=weight / parts, counts=counts / parts)
    return halved.take(np.arange(len(parts)).repeat(parts))
