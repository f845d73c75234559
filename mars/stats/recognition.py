"""Recognising, on a sample of the rows, which of them err together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mars._core import neighbour_products
from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.copies import first_copies, has_copies
from mars.stats.dependence import Dependence, row_keys, standardised, with_clusters, with_order
from mars.stats.subjects import (
    LEAST_VALUES,
    repeat_enough,
    subject_columns,
    subjects_differ,
    tied_pairs,
    turns,
)
from mars.tables import Schema

NEARLY_EXACT = 1e-3  # of the constant's loss: what is left is misfit, more likely than noise
_SAMPLE_ROWS, _WIDE_SAMPLE_ROWS = 2048, 512
_SAMPLE_CELLS = 1 << 17  # each column is sorted, so a wide table gives fewer rows
_RUN = 32  # rows that are sampled together, since those stored together are often neighbours
_LEAST_ROWS = 20  # fewer cannot show a correlation
_CLIP = 3.0  # mean absolute errors, so that a few holidays do not drown the other days
_CLOCK_Z = 2.5  # for a date or an evenly spaced column, of which a table has few
_ANY_Z, _ANY_CORRELATION = 4.5, 0.3  # for the others: less is what a slight misfit leaves
_FAR = 50  # steps into which a column is cut, to set neighbours against rows a step apart
_FIRST_GUESS = (0.9,)  # of the correlation within a group: high, since an overfit would hide it


def sample_of(rows: Partitioned) -> Rows:
    """Return all the rows, or evenly spaced runs of them."""
    counts, widths = zip(*rows.gather(lambda part: part.matrix.shape), strict=True)
    size = min(max(_SAMPLE_CELLS // max(widths[0], 1), _WIDE_SAMPLE_ROWS), _SAMPLE_ROWS)
    share = size / sum(counts)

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
        found.append(replace(groups, shares=_FIRST_GUESS))
    elif dependence == "auto" and not frequencies and has_copies(rows, sample):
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
    kinds = np.array([column.kind for column in schema.columns])
    spent = np.zeros(len(kinds)) if spent is None else spent
    table, errors = first_copies(np.asarray(residuals.matrix, float), standardised(residuals)[0])
    size = np.abs(errors).mean()
    if len(table) < _LEAST_ROWS or not 0 < size < np.inf:
        return rows, tuple(known)
    errors = np.ascontiguousarray(np.clip(errors / size, -_CLIP, _CLIP))
    errors -= errors.mean(axis=0)
    order, distinct = _order_of(table, errors, kinds, spent, exact)
    clusters = [each for each in known if each.kind != "order"]
    orders = [each for each in known if each.kind == "order"]
    sampled = len(residuals.y) / sum(rows.gather(lambda part: len(part.y)))
    repeat, categories = repeat_enough(len(table), distinct, sampled), kinds == "category"
    possible = np.flatnonzero(repeat & ~categories & (np.arange(len(kinds)) != order))
    if len(possible) and not exact and len(kinds) > 1:
        possible = possible[np.argsort(-distinct[possible], kind="stable")]
        for columns in subject_columns(table, possible, categories):
            if _is_finer(residuals, columns) and subjects_differ(
                table, errors, columns, categories, spent, sampled
            ):
                rows, subjects = with_clusters(rows, "subjects", columns)
                clusters = [each for each in clusters if each.kind == "groups"]
                clusters.append(replace(subjects, shares=_FIRST_GUESS))
                break
    if order is not None and not orders:
        rows, along = with_order(rows, order)
        orders = [along]
    return rows, (*clusters, *orders)


def _is_finer(rows: Rows, columns: tuple[int, ...]) -> bool:
    """Only subjects within the groups add anything to those."""
    if rows.cluster is None:
        return True
    return 2 * tied_pairs(row_keys(rows.matrix[:, columns])) < tied_pairs(rows.cluster)


def is_evenly_spaced(values: Floats) -> bool:
    """Say whether the distinct values mostly follow at one step, as months or working days do."""
    gaps = np.diff(np.unique(values[~np.isnan(values)]))
    if len(gaps) < LEAST_VALUES:
        return False
    return bool(np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.11) > 0.7)


def is_shuffled(values: Floats) -> bool:
    """Say whether the values often step both up and down from one row to the next."""
    return 4 * turns(values) > len(values) - 1


def _order_of(
    table: Floats, errors: Floats, kinds: np.ndarray, spent: Floats, exact: bool
) -> tuple[int | None, Floats]:
    """Return the column along which the errors run most clearly, and each one's distinct values."""
    columns = np.ascontiguousarray(table.T)
    distinct, pairs, products, noise = neighbour_products(columns, columns.argsort(axis=1), errors)
    z = products / np.sqrt(noise + 1e-300)  # by the products' own spread, whatever the tails
    # Each parameter along a column takes about 1 / values off the correlation of neighbours.
    corrected = (z + spent / np.sqrt(distinct + 1)) * (distinct >= LEAST_VALUES)
    for j in np.argsort(-corrected)[: np.count_nonzero(corrected > _CLOCK_Z)].tolist():
        if kinds[j] == "datetime":
            return j, distinct
        if exact or kinds[j] == "category":
            continue
        if 2 * distinct[j] > len(table) and is_evenly_spaced(columns[j]):
            return j, distinct
        if len(kinds) > 1 and corrected[j] > _ANY_Z and z[j] > _CLOCK_Z:
            fading = products[j] / pairs[j] - max(_far_product(columns[j], errors), 0)
            correlation = fading * len(table) / np.vdot(errors, errors)
            if correlation + spent[j] * distinct[j] / len(table) ** 2 > _ANY_CORRELATION:
                return j, distinct
    return None, distinct


def _far_product(values: Floats, errors: Floats) -> float:
    """Return the mean product of errors some way apart. A smooth misfit keeps it high."""
    present = ~np.isnan(values)
    _, cells, sizes = np.unique(values[present], return_inverse=True, return_counts=True)
    sums = np.array([np.bincount(cells, each) for each in errors[present].T])
    lag = max(len(sizes) // _FAR, 4)
    return float(np.vdot(sums[:, lag:], sums[:, :-lag]) / (sizes[lag:] @ sizes[:-lag]))
