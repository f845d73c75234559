"""Rows that err together: the clusters that they form, and the cells that stand for those.

Functions here take *residual rows*: `Rows` whose y holds the working residuals, one column for each
output, and whose weight is the information. A row's score is their product.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mars._core import add_by_cell, decaying_sums
from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows

MOST_CELLS = 1 << 13  # sums over a cell travel from the workers, once for each term
_FIELDS = {"groups": "cluster", "copies": "cluster", "subjects": "subject", "order": "place"}
_WILD = 0.005  # of an order's values at each end, which must not stretch its cells


@dataclass(frozen=True, eq=False)
class Dependence:
    """Two rows a distance d apart have errors with correlation Σ shares · exp(−d / scales).

    Under "order", d is along a column. Otherwise it is 0 within a cluster and infinite between.
    """

    kind: str  # "order", or what makes a cluster: "groups", "subjects" or "copies"
    columns: tuple[int, ...]  # the order, or those that repeat with a subject
    shares: tuple[float, ...] = (0.0,)
    scales: tuple[float, ...] = (0.0,)
    cells: int = 1  # the clusters, or the steps of the order
    step: float = 0.0  # the width of a cell of the order
    effect: float = 1.0  # the variance of the training rows' mean, over that of independent ones

    @property
    def share(self) -> float:
        """The correlation of the nearest rows."""
        return sum(self.shares)

    @property
    def reach(self) -> float:
        """The integral of the correlation over the distance, relative to that of the nearest."""
        return float(np.dot(self.shares, self.scales)) / max(self.share, 1e-300)

    def spread(self, sums: Floats) -> Floats:
        """Multiply by H along the first axis, where H + Hᵀ is the cells' correlation matrix."""
        if not self.step:
            return self.share / 2 * sums
        shares, scales = np.array([self.shares, self.scales])
        decays = np.exp(-self.step / np.maximum(scales, self.step)) * (scales >= self.step)
        return decaying_sums(np.ascontiguousarray(sums), shares[shares > 0], decays[shares > 0])


def scrambled(values: Any) -> Any:
    """Hash whole numbers to 64 bits."""
    bits = values.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits


def value_keys(values: Floats) -> Any:
    """Hash each value, differently in each column. A row's sum over columns is its key."""
    bits = np.where(np.isnan(values), np.inf, np.asarray(values, float) + 0.0).view(np.uint64)
    return scrambled(bits ^ (bits >> np.uint64(32)) ^ scrambled(np.arange(values.shape[1])))


def row_keys(*tables: Floats) -> Any:
    """Hash each row of the tables, side by side."""
    return value_keys(np.hstack(tables)).sum(axis=1)


def with_clusters(
    rows: Partitioned, kind: str, columns: Sequence[int] = ()
) -> tuple[Partitioned, Dependence]:
    """Give each row the cell of its cluster.

    Past `MOST_CELLS`, clusters share cells under random signs, written ~cell for minus. Their
    cross products then cancel on average, and sums of squares stay unbiased.
    """

    def keys(part: Rows) -> Any:
        if kind == "groups":
            return part.cluster
        if not columns:
            return row_keys(part.matrix, part.y)
        values = part.matrix[:, list(columns)]
        found = row_keys(values)
        if len(unknown := np.flatnonzero(np.isnan(values).any(axis=1))):  # each stands alone
            found[unknown] = row_keys(part.matrix[unknown], part.y[unknown])
        return found

    field = _FIELDS[kind]
    keyed = rows.map(lambda part: part._replace(**{field: keys(part)}))
    known = np.unique(
        np.concatenate(keyed.gather(lambda p: np.unique(getattr(p, field))[: MOST_CELLS + 1]))
    )

    def cells(part: Rows) -> Rows:
        if len(known) <= MOST_CELLS:
            return part._replace(**{field: known.searchsorted(getattr(part, field))})
        signed = (scrambled(getattr(part, field)) % np.uint64(2 * MOST_CELLS)).astype(np.intp)
        return part._replace(**{field: signed - MOST_CELLS})

    return keyed.map(cells), Dependence(kind, tuple(columns), cells=min(len(known), MOST_CELLS))


def tame_range(ordered: Floats) -> tuple[float, float]:
    """Return the range of sorted values, but for a few that lie far beyond the others."""
    wild = int(_WILD * len(ordered)) or int(len(ordered) >= 50)
    low, high = ordered[wild], ordered[-1 - wild]
    margin = 0.1 * (high - low) if low < high else np.inf
    return float(max(low - margin, ordered[0])), float(min(high + margin, ordered[-1]))


def with_order(rows: Partitioned, column: int) -> tuple[Partitioned, Dependence]:
    """Give each row its cell along a column: a usual gap wide, if there are not too many."""

    def outline(part: Rows) -> tuple[Floats, float]:
        """Return the distinct values; or if they are many, some of them and their usual gap."""
        values = np.unique(part.matrix[:, column])
        if len(values := values[~np.isnan(values)]) <= MOST_CELLS:
            return values, np.inf
        some = values[np.linspace(0, len(values) - 1, 1024).astype(np.intp)]
        return some, np.median(np.diff(values))

    each, gaps = zip(*rows.gather(outline), strict=True)
    values = np.unique(np.concatenate(each))
    values = values if len(values) > 1 else np.arange(2.0)
    low, high = tame_range(values)
    values = values[(low <= values) & (values <= high)]
    low, span = values[0], values[-1] - values[0]
    gap = float(min(np.median(np.diff(values)), *gaps))
    step = gap * np.ceil(span / gap / (MOST_CELLS - 1))
    count = round(span / step) + 1

    def cells(part: Rows) -> Rows:
        places = np.floor((part.matrix[:, column] - low + gap / 2) / step)
        places = np.where((places >= 0) & (places < count), places, count)  # missing, or wild
        return part._replace(place=places.astype(np.intp))

    # A cell that holds several values correlates them as a short scale would.
    least = step / 2 if step > gap else 0.0
    return rows.map(cells), Dependence("order", (column,), (0.0,), (least,), count, float(step))


def blocks_of(rows: Rows, dependences: Sequence[Dependence], count: int) -> Ints | None:
    """Deal the rows into at most `count` blocks that keep those which err together.

    Clusters are dealt in turn, the largest first. Failing those, an order is cut into stretches.
    """
    for dependence in dependences:
        cells = cells_of(dependence, rows)
        cells = np.maximum(cells, ~cells)
        _, codes, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        if len(sizes) < 2:
            continue
        if dependence.kind == "order":
            blocks = ((sizes.cumsum() - sizes / 2) * count / len(cells)).astype(np.intp)
        else:
            blocks = np.argsort(np.argsort(-sizes, kind="stable")) % count
        return np.unique(blocks, return_inverse=True)[1][codes]
    return None


def dependent_folds(rows: Rows, dependences: Sequence[Dependence], count: int) -> list[tuple]:
    """Return (training, held-out) rows for each of the `blocks_of`; none for independent rows."""
    if (blocks := blocks_of(rows, dependences, count)) is None:
        return []
    masks = (blocks == block for block in range(blocks.max() + 1))
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def cells_of(dependence: Dependence, rows: Rows) -> Ints:
    """Return each row's cell. One past the last is for rows that have no place."""
    return np.asarray(getattr(rows, _FIELDS[dependence.kind]), np.intp)


def cell_sums(dependence: Dependence, rows: Rows, values: Floats) -> Floats:
    sums = np.zeros((dependence.cells + 1, values.shape[1]))
    add_by_cell(sums, cells_of(dependence, rows), values, np.ones(len(values)))
    return sums[:-1]


def standardised(residuals: Rows) -> tuple[Floats, Floats]:
    """Return each observation's residual times the root of its information, and their number."""
    counts = np.ones(len(residuals.y)) if residuals.counts is None else residuals.counts
    if residuals.weight is None:
        return residuals.y, counts
    return residuals.y * np.sqrt(residuals.per_observation(residuals.weight))[:, None], counts
