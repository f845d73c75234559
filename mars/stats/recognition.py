"""Recognising, on a sample of the rows, which of them err together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.dependence import Dependence, standardised, value_keys, with_clusters, with_order
from mars.tables import Schema

_SAMPLE_ROWS = 2048
_RUN = 128  # rows that are sampled together, since those stored together are often neighbours
_LEAST_ROWS = 20  # fewer cannot show a correlation
_LEAST_VALUES = 10  # of an order or of subjects; fewer are the levels of a design
_CLOCK_Z = 2.5  # for a date or an evenly spaced column, of which a table has few
_ANY_Z, _ANY_CORRELATION = 4.5, 0.3  # for the others: less is what a slight misfit leaves
_SUBJECT_ROWS = 3  # on average; with fewer, a subject is hardly more evidence than a row
_SUBJECT_SHARE = 0.2  # of the errors' variance
_LEARNT = 0.6  # of the subjects' degrees of freedom: if fewer are left, the residuals cannot tell
_COPIED = 0.1  # of the distinct rows; fewer copies change little


def sample_of(rows: Partitioned) -> Rows:
    """Return all the rows, or evenly spaced runs of them."""
    share = _SAMPLE_ROWS / sum(rows.gather(lambda part: len(part.y)))

    def runs(part: Rows) -> Rows:
        count = len(part.y)
        length = min(_RUN, int(np.ceil(count * share)))
        if (number := round(count * share / length)) * length >= count:
            return part._replace(bins=None)
        starts = np.linspace(0, count - length, max(number, 1)).astype(np.intp)
        return part.take((starts[:, None] + np.arange(length)).ravel())

    return Rows.joined(rows.gather(runs))


def declared(
    rows: Partitioned, sample: Rows, dependence: int | str | None, frequencies: bool
) -> tuple[Partitioned, tuple[Dependence, ...]]:
    """Return the dependences that need no fit: groups or copies, and an order that was named.

    The rows gain their cells. The correlations are guesses, until they are `measured`.
    """
    found = []
    if sample.cluster is not None:
        rows, groups = with_clusters(rows, "groups")
        found.append(replace(groups, shares=(0.5,)))
    elif dependence == "auto" and not frequencies and _has_copies(_with_their_copies(rows, sample)):
        rows, copies = with_clusters(rows, "copies")
        found.append(replace(copies, shares=(1.0,)))
    if isinstance(dependence, int):
        rows, order = with_order(rows, dependence)
        found.append(order)
    return rows, tuple(found)


def recognised(
    rows: Partitioned,
    residuals: Rows,
    schema: Schema,
    known: Sequence[Dependence],
    spent: Floats | None = None,
    exact: bool = False,
) -> tuple[Partitioned, tuple[Dependence, ...]]:
    """Add to the `known` dependences the subjects and the order that a sample's residuals show.

    `spent` holds the parameters that the fit gave to each column, which hide some correlation. The
    residuals of a nearly `exact` fit are its misfit, which runs along any column but a date.
    """
    kinds = [column.kind for column in schema.columns]
    spent = np.zeros(len(kinds)) if spent is None else spent
    table, errors = residuals.matrix, standardised(residuals)[0]
    if (
        residuals.counts is not None
        or any(each.kind == "copies" for each in known)
        or _repeats(errors)
    ):
        firsts = np.unique(_row_keys(table, errors), return_index=True)[1]
        table, errors = table[firsts], errors[firsts]
    if len(table) < _LEAST_ROWS or not np.isfinite(errors).all():
        return rows, tuple(known)
    numeric = np.flatnonzero([kind != "category" for kind in kinds])
    if not len(numeric):
        return rows, tuple(known)
    dates = np.array([kinds[j] == "datetime" for j in numeric.tolist()])
    runs = _Runs(table.T[numeric], errors)
    order = runs.order(spent[numeric], dates, len(kinds) == 1, exact)
    clusters, columns = [each for each in known if each.kind != "order"], ()
    if not exact and len(kinds) > 1 and not any(each.kind == "groups" for each in known):
        possible = runs.repeating & ~dates & (np.arange(len(dates)) != order)
        columns = _subject_columns(table, numeric[possible], numeric[possible & runs.irregular])
    if columns and _differ(table, errors, columns, kinds, spent):
        rows, subjects = with_clusters(rows, "subjects", columns)
        clusters = [replace(subjects, shares=(0.5,))]
    orders = [each for each in known if each.kind == "order"]
    if order is not None and not orders:
        rows, along = with_order(rows, int(numeric[order]))
        orders = [along]
    return rows, (*clusters, *orders)


def _row_keys(*tables: Floats) -> Ints:
    return value_keys(np.hstack(tables)).sum(axis=1)


def _repeats(values: Floats) -> bool:
    ordered = np.sort(values[:, 0])
    return bool((ordered[1:] == ordered[:-1]).any())


class _Runs:
    """The errors in the order of each column, summed over each run of equal values."""

    def __init__(self, columns: Floats, errors: Floats) -> None:
        self.rows = rows = columns.shape[1]
        order = columns.argsort(axis=1)
        self.sorted = np.take_along_axis(columns, order, 1)
        values, along = self.sorted.ravel(), errors.take(order.ravel(), axis=0)
        if np.isnan(self.sorted[:, -1]).any():
            along[np.isnan(values)] = 0
        new = np.empty(len(values), bool)
        np.not_equal(values[1:], values[:-1], out=new[1:])
        new[::rows] = True
        starts, firsts, sizes = None, np.arange(len(columns)) * rows, np.ones(len(values))
        products = np.zeros(len(values))
        if not new.all():
            starts = np.flatnonzero(new)
            firsts, sizes = starts.searchsorted(firsts), np.diff(starts, append=len(values))
            squares = np.add.reduceat(np.einsum("ij,ij->i", along, along), starts)
            along = np.add.reduceat(along, starts)
            products = (np.einsum("ij,ij->i", along, along) - squares) / 2
        # Neighbours are the rows of one value, or of the next.
        onward, ahead = np.zeros((2, len(sizes)))
        onward[:-1], ahead[:-1] = np.einsum("ij,ij->i", along[1:], along[:-1]), sizes[1:]
        onward[firsts - 1] = ahead[firsts - 1] = 0
        pairs = np.add.reduceat(sizes * (ahead + (sizes - 1) / 2), firsts)
        noise = np.add.reduceat(products * products + onward * onward, firsts)
        total = np.add.reduceat(products + onward, firsts)
        self.correlation = total / np.maximum(pairs * np.vdot(errors, errors) / rows, 1e-300)
        self.z = total / np.sqrt(noise + 1e-300)  # by their own spread, whatever the tails
        self.distinct = np.diff(firsts, append=len(sizes))

    def order(self, spent: Floats, dates: Bools, lone: bool, exact: bool) -> int | None:
        """Return the column along which the errors run most clearly, if they do along any."""
        # Each parameter along a column takes about 1 / values off the correlation of neighbours.
        corrected = self.z + spent / np.sqrt(self.distinct)
        for j in np.argsort(-corrected)[: np.count_nonzero(corrected > _CLOCK_Z)].tolist():
            if self.distinct[j] < _LEAST_VALUES or (exact and not dates[j]):
                continue
            if dates[j] or (2 * self.distinct[j] > self.rows and self._is_even(j)):
                return j
            if not lone and self.z[j] > _ANY_Z and self.correlation[j] > _ANY_CORRELATION:
                return j
        return None

    def _gaps(self, j: int) -> Floats:
        gaps = np.diff(self.sorted[j])
        return gaps[gaps > 0]

    def _is_even(self, j: int) -> bool:
        gaps = self._gaps(j)
        return bool(len(gaps) and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.1) > 0.7)

    @property
    def repeating(self) -> Bools:
        return (self.distinct >= _LEAST_VALUES) & (_SUBJECT_ROWS * self.distinct <= self.rows)

    @property
    def irregular(self) -> Bools:
        """Which repeating columns were measured, not rounded or set: their values lie anywhere."""
        found = self.repeating & (self.distinct >= 2 * _LEAST_VALUES)
        for j in np.flatnonzero(found).tolist():
            gaps = np.sort(self._gaps(j))
            found[j] = (
                len(gaps) > 2
                and gaps[len(gaps) // 10] > 1.05 * gaps[0]
                and gaps[0] < 0.2 * gaps[len(gaps) // 2]
            )
        return found


def _tied_pairs(keys: Ints) -> float:
    ordered = np.sort(keys)
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    sizes = np.diff(ends, prepend=-1)
    return float(sizes @ (sizes - 1)) / 2


def _subject_columns(table: Floats, possible: Ints, irregular: Ints) -> tuple[int, ...]:
    """Return columns whose values repeat together beyond chance, or an `irregular` one."""
    if len(possible) < 2 and not len(irregular):
        return ()
    keys = dict(zip(possible.tolist(), value_keys(table[:, possible]).T, strict=True))
    tied = {j: _tied_pairs(key) for j, key in keys.items()}
    first, *others = sorted(tied, key=tied.__getitem__)
    key, pairs, columns = keys[first], tied[first], [first]
    everyone = len(table) * (len(table) - 1) / 2
    for j in others:
        together = _tied_pairs(key + keys[j])
        if together >= pairs * min(max(0.25, 5 * tied[j] / everyone), 1):
            key, pairs = key + keys[j], together
            columns.append(j)
    return tuple(sorted(columns)) if len(columns) > 1 or first in irregular else ()


def _differ(
    table: Floats, errors: Floats, columns: tuple[int, ...], kinds: list[str], spent: Floats
) -> bool:
    """Say, by an analysis of variance, whether the subjects differ in what the fit left."""
    subject = np.unique(_row_keys(table[:, columns]), return_inverse=True)[1]
    sizes = np.bincount(subject)
    count, rows = len(sizes), len(table)
    if _SUBJECT_ROWS * count > rows or np.median(sizes) < 2:
        return False
    for j in (j for j, kind in enumerate(kinds) if kind == "category"):
        if _tied_pairs(value_keys(table[:, [j]])[:, 0]) == _tied_pairs(subject):
            return False  # the table names them, so they are levels to learn
    between = sum(float(np.sum(np.bincount(subject, each) ** 2 / sizes)) for each in errors.T)
    within = (np.vdot(errors, errors) - between) / (rows - count)
    free = count - spent[list(columns)].sum()
    if free < _LEARNT * count:
        return True
    excess = between / free - within
    least = max(_SUBJECT_SHARE / (1 - _SUBJECT_SHARE) * rows / count, 4 * np.sqrt(2 / free))
    return bool(excess > least * within)


def _with_their_copies(rows: Partitioned, sample: Rows) -> Floats:
    """Return X and y of a sample that is drawn by value, so that copies stay together."""
    count = sum(rows.gather(lambda part: len(part.y)))
    if count == len(sample.y):
        return np.hstack([sample.matrix, sample.y]) if _repeats(sample.y) else np.empty((0, 1))
    some = np.sort(np.hstack([sample.y, sample.matrix])[:: len(sample.y) // _RUN + 1], axis=0)
    j = int((some[1:] > some[:-1]).sum(axis=0).argmax())

    def column(part: Rows) -> Floats:
        outputs = part.y.shape[1]
        return part.y[:, j] if j < outputs else part.matrix[:, j - outputs]

    half = max(_SAMPLE_ROWS / count / 4, 1 / len(sample.y))
    low, high = np.nanquantile(column(sample), [0.5 - half, 0.5 + half])
    return np.vstack(rows.gather(partial(_between, column, low, high, 4 * _SAMPLE_ROWS / count)))


def _between(
    column: Callable[[Rows], Floats], low: float, high: float, most: float, part: Rows
) -> Floats:
    values = column(part)
    index = np.flatnonzero((values >= low) & (values <= high))
    index = index[: max(int(most * len(values)), _SAMPLE_ROWS // 2)]
    return np.hstack([part.matrix[index], part.y[index]])


def _has_copies(table: Floats) -> bool:
    """Say whether many rows repeat exactly, beyond chance.

    Rows that agree by chance in every value would agree in all but one far more often.
    """
    keys = value_keys(table)
    whole = keys.sum(axis=1)
    sizes = np.unique(whole, return_counts=True)[1]
    if np.count_nonzero(sizes > 1) < max(_COPIED * len(sizes), _LEAST_VALUES):
        return False
    without = np.sort(whole - keys.T, axis=1)
    near = len(sizes) - 1 - (without[:, 1:] != without[:, :-1]).sum(axis=1).min()
    return bool(near < 0.1 * np.count_nonzero(sizes > 1))
