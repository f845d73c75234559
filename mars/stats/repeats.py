"""Values that repeat beyond chance: whole rows as copies, and some columns with a subject."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.dependence import value_keys

LEAST_VALUES = 10  # of an order or of subjects; fewer are the levels of a design
SUBJECT_ROWS = 3  # on average; with fewer, a subject is hardly less evidence than its rows
SUBJECT_SHARE = 0.2  # of the errors' variance, below which subjects are not worth a second search
SUBJECT_EFFECT = 5.0  # unless their rows are so many that a mean has this many times the variance
_LEARNT = 0.8  # of the subjects' degrees of freedom: if a fit leaves fewer, it has learnt them
_COPIED = 0.1  # of the distinct rows; fewer copies change little
_WINDOW_ROWS = 1024
_MOST_TRIED = 6  # columns; a subject's own have about as many values as there are subjects
_PAIRS = 8  # at each value, so that a common one, such as zero, does not speak for all
_CLEAR = 4.0  # standard errors
_LEAST_AGREEMENT = 0.25  # beyond chance; a rounded value is shared by several subjects
_ALIKE = 0.8  # of the best agreement: a column with less changes within subjects
_LEAST_TURNS = 4
_MOST_UNEVEN = 2.5  # the mean row's cluster over the mean cluster; geometric sizes give 2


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


def subject_columns(table: Floats, possible: Ints, categories: Bools) -> tuple[int, ...]:
    """Return one of the `possible` columns, and the others that repeat with it beyond chance.

    They are tried in turn. One alone will do if it was measured, and neither rounded nor set.
    """
    keys = value_keys(table)
    shuffled = keys.sum(axis=1).argsort()  # so that the order of the rows does not count
    table = table[shuffled]
    for j in possible[:_MOST_TRIED].tolist():
        ordered = table[table[:, j].argsort()[: np.count_nonzero(table[:, j] == table[:, j])]]
        others = _repeating_with(ordered, j, categories)
        if others or _is_measured(ordered[:, j]):
            columns = tuple(sorted([j, *others]))
            return columns if _are_subjects(keys, columns) else ()
    return ()


def _repeating_with(ordered: Floats, column: int, categories: Bools) -> list[int]:
    """Return the columns in which rows agree far more at one value of `column` than at the next.

    The rows are sorted by it. A column that only follows it, as a dose's log or an age's band does,
    seldom turns back.
    """
    values = ordered[:, column]
    starts, ends = values.searchsorted(values), values.searchsorted(values, "right")
    place = np.arange(len(values))
    beyond = ends + place - starts
    (first,) = ((place + 1 < ends) & (place - starts < _PAIRS) & (beyond < len(values))).nonzero()
    if len(first) < 2 * LEAST_VALUES:
        return []
    rows = ordered[first]
    within, across = ((rows == ordered[k]).mean(axis=0) for k in (first + 1, beyond[first]))
    excess = (within - across) / np.maximum(1 - across, 1e-9)  # Cohen's kappa
    is_clear = within - across > _CLEAR * np.sqrt(2 * across * (1 - across) / len(first))
    found, firsts = [], ordered[starts == place]
    for j in np.flatnonzero(is_clear & (excess > _LEAST_AGREEMENT)).tolist():
        steps = np.diff(firsts[:, j])
        turns = min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0))
        if turns >= max(_LEAST_TURNS, categories[j] * len(np.unique(firsts[:, j]))):
            found.append(j)
    return [j for j in found if excess[j] > _ALIKE * excess[found].max()]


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
    least = min(SUBJECT_SHARE / (1 - SUBJECT_SHARE) * rows / count, SUBJECT_EFFECT - 1)
    return bool(between / free > (1 + max(least, _CLEAR * np.sqrt(2 / free))) * within)


def _are_subjects(keys: Any, columns: tuple[int, ...]) -> bool:
    """Say whether the clusters that share these columns are neither common values nor settings.

    In an experiment, coarse columns tell all runs apart, where chance would have confused some.
    """
    _, firsts, subject, sizes = np.unique(keys[:, columns].sum(axis=1), True, True, True)
    if sizes @ sizes * len(sizes) > _MOST_UNEVEN * len(keys) ** 2:
        return False
    constant = keys[firsts][:, (keys == keys[firsts[subject]]).all(axis=0)]
    coarse = [key for key in constant.T if SUBJECT_ROWS * len(np.unique(key)) <= len(key)]
    pairs = len(sizes) * (len(sizes) - 1) / 2
    expected = pairs * np.prod([tied_pairs(key) / pairs for key in coarse])
    return not (coarse and expected > _CLEAR and not tied_pairs(np.sum(coarse, axis=0)))
