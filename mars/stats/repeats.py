"""Values that repeat beyond chance: whole rows as copies, and some columns with a subject."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.dependence import value_keys

LEAST_VALUES = 10  # of an order or of subjects; fewer are the levels of a design
SUBJECT_ROWS = 3  # on average; with fewer, a subject is hardly less evidence than its rows
SUBJECT_SHARE = 0.2  # of the errors' variance, below which subjects are not worth a second search
_LEARNT = 0.8  # of the subjects' degrees of freedom: if a fit leaves fewer, it has learnt them
_COPIED = 0.1  # of the distinct rows; fewer copies change little
_WINDOW_ROWS = 1024


def _repeats(values: Floats) -> bool:
    ordered = np.sort(values)
    return bool((ordered[1:] == ordered[:-1]).any())


def first_copies(table: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Return each distinct row once, since copies agree whatever else does."""
    if not _repeats(errors[:, 0]) or not _repeats(table.sum(axis=1, where=table == table)):
        return table, errors
    firsts = np.unique(value_keys(np.hstack([table, errors])).sum(axis=1), return_index=True)[1]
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
    if (copied := np.count_nonzero(sizes > 1)) < max(_COPIED * len(sizes), LEAST_VALUES):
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


def tied_pairs(keys: Ints) -> float:
    ordered = np.sort(keys)
    sizes = np.diff(np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True)), prepend=-1)
    return float(sizes @ (sizes - 1)) / 2


def names_groups(codes: Floats, groups: Ints) -> bool:
    """Say whether the rows of each level all lie in one group."""
    levels = value_keys(codes[:, None].astype(float))[:, 0]
    return 0 < tied_pairs(levels) == tied_pairs(levels + groups.astype(np.uint64))


def subject_columns(table: Floats, possible: Ints) -> tuple[int, ...]:
    """Return those of the `possible` columns whose values repeat together beyond chance.

    One alone will do if it was measured, and neither rounded nor set.
    """
    if not len(possible):
        return ()
    keys = dict(zip(possible.tolist(), value_keys(table[:, possible]).T, strict=True))
    tied = {j: tied_pairs(key) for j, key in keys.items()}
    first, *others = sorted(tied, key=tied.__getitem__)
    key, pairs, columns = keys[first], tied[first], [first]
    everyone = len(table) * (len(table) - 1) / 2
    along = table[:, first].argsort()
    for j in others:
        steps = np.diff(table[along, j])
        if not ((steps > 0).any() and (steps < 0).any()):  # such as a dose and its log
            continue
        # Of the pairs that agree so far, a good share, and far more than by chance, agree in this.
        together = tied_pairs(key + keys[j])
        if together >= pairs * np.clip(5 * tied[j] / everyone, 0.25, 1):
            key, pairs = key + keys[j], together
            columns.append(j)
    return tuple(sorted(columns)) if len(columns) > 1 or _is_measured(table[:, first]) else ()


def _is_measured(values: Floats) -> bool:
    """Rounded or set values have a least gap, which many of the gaps equal."""
    gaps = np.sort(np.diff(np.unique(values[~np.isnan(values)])))
    if len(gaps) < 2 * LEAST_VALUES:
        return False
    return bool(gaps[len(gaps) // 10] > 1.05 * gaps[0] and gaps[len(gaps) // 2] > 5 * gaps[0])


def subjects_differ(
    table: Floats, errors: Floats, columns: tuple[int, ...], categories: Bools, spent: Floats
) -> bool:
    """Say, by an analysis of variance, whether the rows that share these columns err together."""
    keys = value_keys(table[:, columns]).sum(axis=1)
    _, subject, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    count, rows = len(sizes), len(table)
    if SUBJECT_ROWS * count > rows or np.median(sizes) < 2:
        return False
    if tied_pairs(subject) in map(tied_pairs, value_keys(table[:, categories]).T):
        return False  # the table names them, so they are levels to learn
    if (free := count - spent[list(columns)].sum()) < _LEARNT * count:
        return True
    between = sum(float(np.sum(np.bincount(subject, each) ** 2 / sizes)) for each in errors.T)
    within = (np.vdot(errors, errors) - between) / (rows - count)
    least = max(SUBJECT_SHARE / (1 - SUBJECT_SHARE) * rows / count, 4 * np.sqrt(2 / free))
    return bool(between / free > (1 + least) * within)
