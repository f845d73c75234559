"""Splitting the training rows into A and B."""

from typing import Any

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.error_study import ErrorStudy
from mars.rows import Rows
from mars.stats.correlation import measured
from mars.stats.criteria import deal, refuse_empty_half, sort_rows, split_rows


def rows_with_weight(rows: Rows, split: Any) -> tuple[Rows, Bools | None]:
    """Return the rows of positive weight, and among them the mask of the user's A."""
    in_a = None if split is None else split_rows(split, rows.matrix, rows.y)
    if rows.weight is None or rows.weight.all():
        return rows, in_a
    kept = np.flatnonzero(rows.weight)
    return rows.take(kept), None if in_a is None else in_a[kept]


def split_in_two(study: ErrorStudy, inputs: Floats, in_a: Bools | None) -> tuple[Rows, Bools]:
    """Return the rows with `inputs` for their columns, and the mask of A.

    Unless it is given, rows that err together share a half, and independent ones alternate by y.
    """
    (whole,) = study.rows.parts
    weight = np.ones(len(whole.y)) if whole.weight is None else whole.weight
    rows = Rows(inputs, whole.y[:, 0], weight, whole.counts)
    for copies in (each for each in study.dependences if each.kind == "copies"):
        # Each is a part of one observation, and leaves that part of a degree of freedom.
        centred = study.rows.map(lambda part: part._replace(y=part.y - part.y.mean(), weight=None))
        rows = rows._replace(counts=np.full(len(weight), 1 / measured([copies], centred)[0].effect))
    if in_a is None and (in_a := study.halves()) is None:
        order, distinct = sort_rows(whole.matrix, rows.y)
        # On a small table, the copies are too few to be recognised but enough to be learnt.
        if study.frequencies or (study.automatic and not distinct.all()):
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
