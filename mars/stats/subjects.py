"""Subjects that X does not name, found from the columns whose values repeat with them."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.stats.dependence import Dependence, row_keys, value_keys

LEAST_VALUES = 10  # of an order or of subjects; fewer are the levels of a design
SUBJECT_ROWS = 3  # on average; with fewer, a subject is hardly less evidence than its rows
_SHARE = 0.2  # of the errors' variance, below which subjects are not worth a second search
_EFFECT = 5.0  # on a mean's variance: with so many rows a subject, half that share will do
_LEARNT = 0.8  # of the subjects' degrees of freedom: if a fit leaves fewer, it has learnt them
_CELLS_TRIED = 1 << 19  # each column that is tried costs a pass over the sample
_PAIRS = 8  # at each value, so that a common one, such as zero, does not speak for all
_CLEAR = 4.0  # standard errors
_LEAST_AGREEMENT = 0.1  # beyond chance; a rounded value is shared by several subjects
_ALIKE = 0.8  # of the best agreement: a column with less changes within subjects
_LEAST_TURNS = 4
_MOST_SHARED = 0.25  # of the subjects, by chance with another
# The mean row's cluster over the mean cluster. Geometric sizes give 2, and common values more.
_MOST_UNEVEN = 2.5


def tied_pairs(keys: Ints) -> float:
    ordered = np.sort(keys)
    sizes = np.diff(np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True)), prepend=-1)
    return float(sizes @ (sizes - 1)) / 2


def turns(values: Floats) -> int:
    """Count the steps up, or the steps down if those are fewer."""
    steps = np.diff(values)
    return int(min(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)))


def names_groups(codes: Floats, groups: Ints) -> bool:
    """Say whether the rows of each level all lie in one group."""
    levels = value_keys(codes[:, None])[:, 0]
    return 0 < tied_pairs(levels) == tied_pairs(levels + groups.astype(np.uint64))


def repeat_enough(rows: int, distinct: Any, sampled: float) -> Any:
    """Say whether so few `distinct` values, in a `sampled` share of the rows, can be subjects."""
    repeats = rows - distinct
    return (distinct >= LEAST_VALUES) & (repeats >= (SUBJECT_ROWS - 1) * sampled * distinct)


def subject_columns(table: Floats, possible: Ints, categories: Bools) -> Iterator[tuple[int, ...]]:
    """Yield each of the `possible` columns with the others that repeat with it beyond chance.

    One alone will do if it was measured, and neither rounded nor set.
    """
    keys = value_keys(table)
    shuffled = keys.sum(axis=1).argsort()  # so that the order of the rows does not count
    table, keys = table[shuffled], keys[shuffled]

    @cache
    def candidate(j: int) -> tuple[int, ...]:
        ordered = table[table[:, j].argsort()[: np.count_nonzero(table[:, j] == table[:, j])]]
        others = _repeating_with(ordered, j, categories)
        return tuple(sorted([j, *others])) if others or _is_measured(ordered[:, j]) else ()

    seen, order = set[tuple[int, ...]]([()]), possible.tolist()
    for j in order[: max(_CELLS_TRIED // table.size, 1)]:
        if (columns := candidate(j)) in seen:
            continue
        if _is_design(keys, columns):
            return
        # A subject's dose can single it out, and yet change within it. Its weight does not.
        partner = next((k for k in order if k in columns and k != j), j)
        if j not in candidate(partner) and _tell_apart(keys[:, candidate(partner)]):
            j, columns = partner, candidate(partner)
        if columns not in seen and (_is_measured(table[:, j]) or _are_even(table[:, columns])):
            yield columns
        seen.add(columns)


def _chance_of_a_tie(keys: Any) -> float:
    """Return the chance that two rows agree in all these columns, were those independent."""
    pairs = len(keys) * (len(keys) - 1) / 2
    return float(np.prod([tied_pairs(key) / pairs for key in keys.T]))


def _tell_apart(keys: Any) -> bool:
    """Say whether these columns have so many combinations that few subjects would share one."""
    return len(np.unique(keys.sum(axis=1))) * _chance_of_a_tie(keys) < _MOST_SHARED


def _are_even(values: Floats) -> bool:
    keys = row_keys(values[~np.isnan(values).any(axis=1)])
    sizes = np.unique(keys, return_counts=True)[1]
    return bool(sizes @ sizes * len(sizes) <= _MOST_UNEVEN * len(keys) ** 2)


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
        if turns(firsts[:, j]) >= max(_LEAST_TURNS, categories[j] * len(np.unique(firsts[:, j]))):
            found.append(j)
    return [j for j in found if excess[j] > _ALIKE * excess[found].max()]


def _is_measured(values: Floats) -> bool:
    """Rounded or set values have a least gap, which many of the gaps equal."""
    gaps = np.sort(np.diff(np.unique(values[~np.isnan(values)])))
    if len(gaps) < 2 * LEAST_VALUES:
        return False
    return bool(gaps[len(gaps) // 10] > 1.05 * gaps[0] and gaps[len(gaps) // 2] > 5 * gaps[0])


def subjects_differ(
    table: Floats,
    errors: Floats,
    columns: tuple[int, ...],
    categories: Bools,
    spent: Floats,
    sampled: float = 1.0,
) -> bool:
    """Say, by an analysis of variance, whether the rows that share these columns err together."""
    known = ~np.isnan(table[:, columns]).any(axis=1)
    table, errors = table[known], errors[known]
    keys = row_keys(table[:, columns])
    _, subject, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    count = np.count_nonzero(sizes > 1)
    if count < max(LEAST_VALUES, sampled * len(sizes) / 2):
        return False
    if not repeat_enough(len(table), len(sizes), sampled):
        return False
    if tied_pairs(subject) in map(tied_pairs, value_keys(table[:, categories]).T):
        return False  # the table names them, so they are levels to learn
    if (left := 1 - spent[list(columns)].sum() / len(sizes)) < _LEARNT:
        return True
    errors, subject = errors[sizes[subject] > 1], subject[sizes[subject] > 1]
    errors, rows, free = errors - errors.mean(axis=0), len(errors), left * count
    between = sum(np.sum(np.bincount(subject, each, len(sizes)) ** 2 / sizes) for each in errors.T)
    within = (np.vdot(errors, errors) - between) / (rows - count)
    least = min(_SHARE / (1 - _SHARE) * rows / count, _EFFECT - 1)
    chance = _CLEAR * np.sqrt(2 / free + 2 / (rows - count))
    return bool(between / free > (1 + max(least, chance)) * within)


def subjects_matter(subjects: Dependence) -> bool:
    return subjects.share > (_SHARE / 2 if subjects.effect > _EFFECT else _SHARE)


def _is_design(keys: Any, columns: tuple[int, ...]) -> bool:
    """Say whether the clusters that share these columns are the runs of an experiment.

    There, coarse columns alone tell them all apart, where chance would have confused some.
    """
    _, firsts, cluster = np.unique(keys[:, columns].sum(axis=1), True, True)
    constant = keys[firsts][:, (keys == keys[firsts[cluster]]).all(axis=0)]
    is_coarse = np.array([SUBJECT_ROWS * len(np.unique(key)) <= len(key) for key in constant.T])
    if is_coarse.all() or not is_coarse.any():  # if they define the clusters, none can be confused
        return False
    coarse, pairs = constant[:, is_coarse], len(firsts) * (len(firsts) - 1) / 2
    return pairs * _chance_of_a_tie(coarse) > _CLEAR and not tied_pairs(coarse.sum(axis=1))
