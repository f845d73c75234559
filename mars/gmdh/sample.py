"""The training rows, weighted and split into A and B."""

from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.stats.criteria import deal, sort_rows, split_rows


class Sample(NamedTuple):
    values: Floats  # of the inputs, shape (inputs + 1, rows); the last is the constant
    y: Floats  # less `level`, so that an offset costs no digits
    level: float
    weights: Floats  # positive
    in_a: Bools
    n_rows: float  # the independent observations that the rows stand for
    n_rows_a: float


def split_sample(
    matrix: Floats, y: Floats, weights: Floats | None, weight_type: str, split: Any
) -> tuple[Floats, Sample]:
    """Return the rows that count, and their sample with no inputs yet."""
    in_a = np.ones(len(y), dtype=bool) if split is None else split_rows(split, matrix, y)
    if weights is None:
        weights = np.ones(len(y))
    elif not (used := weights > 0).all():
        matrix, y, weights, in_a = matrix[used], y[used], weights[used], in_a[used]
    counts = weights if weight_type == "frequency" else np.ones(len(y))
    if split is None:
        order, distinct = sort_rows(matrix, y)
        if distinct.all() and weight_type != "frequency":
            in_a = deal(order)
        else:
            rows, weights, counts = _group_copies(matrix, order, distinct, weights, counts)
            matrix, y, in_a = matrix[rows], y[rows], deal(np.arange(len(rows)))
    if in_a.all() or not in_a.any():
        raise ValueError(
            "GMDH needs a row of positive weight in each half of the split, "
            f"but one half has all {len(y)} sample(s)."
        )
    largest = np.abs(y).max()
    if largest and not 1e-70 < largest < 1e70:
        raise ValueError(f"y reaches {largest:g}; rescale it to between 1e-70 and 1e70.")
    level = float(np.clip(weights @ y / weights.sum(), y.min(), y.max()))  # exact for a constant
    sizes = float(counts.sum()), float(counts @ in_a)
    return matrix, Sample(np.ones((1, len(y))), y - level, level, weights, in_a, *sizes)


def _group_copies(
    matrix: Floats, order: Ints, distinct: Bools, weights: Floats, counts: Floats
) -> tuple[Ints, Floats, Floats]:
    """Merge equal rows. Return the rows to deal, in order, with their weights and counts.

    Where every column has few values, equal rows are separate observations, and A and B get half
    of them each. Otherwise they are copies of one, which B must not share with A.
    """
    starts = np.flatnonzero(distinct)
    rows = order[starts]
    weights, counts = (np.add.reduceat(values[order], starts) for values in (weights, counts))
    few = max(len(rows) // 2, 5)
    if any(len(np.unique(column[rows])) > few for column in matrix.T):
        return rows, weights, np.ones(len(rows))
    parts = 1 + (counts >= 2)
    return rows.repeat(parts), (weights / parts).repeat(parts), (counts / parts).repeat(parts)
