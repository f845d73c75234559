"""Rows that err together: the clusters that they form, and the correlation of their errors.

Functions here take *residual rows*: `Rows` whose y holds the working residuals, one column for each
output, and whose weight is the information. A row's score is their product.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.optimize import nnls
from scipy.signal import lfilter

from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows

MOST_CELLS = 1 << 13  # sums over a cell travel from the workers, once for each term
_ROUNDS = 2  # of estimating the correlations: the second allows for what the fit took from them
_NEGLIGIBLE = 0.01  # of a correlation
_LEAST_CYCLES = 4  # fewer can be traced by a few knots, or be chance
_LINE_HEIGHT, _LINE_SHARE = 20.0, 0.1  # times the power nearby, and of all the power
_LONGEST_SCALE = 0.125  # of the span: a longer one cannot be told from the mean, which is fitted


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
        """Multiply by the cells' correlation matrix, along the first axis."""
        if not self.step:
            return self.share / 2 * sums
        along = np.ascontiguousarray(sums.T)
        result = -self.share / 2 * along
        for share, scale in zip(self.shares, self.scales, strict=True):
            if share and scale >= self.step:
                result += lfilter([share], [1.0, -np.exp(-self.step / scale)], along)
            else:
                result += share * along
        return result.T


def scrambled(values: Any) -> Any:
    """Hash whole numbers to 64 bits."""
    bits = values.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits


def value_keys(values: Floats) -> Any:
    """Hash each value, differently in each column. A row's sum over columns is its key."""
    bits = np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
    return scrambled(bits ^ (bits >> np.uint64(32)) ^ scrambled(np.arange(values.shape[1])))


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
        values = part.matrix[:, list(columns)] if columns else np.hstack([part.matrix, part.y])
        return value_keys(values).sum(axis=1)

    keyed = rows.map(lambda part: part._replace(cluster=keys(part)))
    known = np.unique(
        np.concatenate(keyed.gather(lambda p: np.unique(p.cluster)[: MOST_CELLS + 1]))
    )

    def cells(part: Rows) -> Rows:
        if len(known) <= MOST_CELLS:
            return part._replace(cluster=known.searchsorted(part.cluster))
        signed = (scrambled(part.cluster) % np.uint64(2 * MOST_CELLS)).astype(np.intp)
        return part._replace(cluster=signed - MOST_CELLS)

    return keyed.map(cells), Dependence(kind, tuple(columns), cells=min(len(known), MOST_CELLS))


def with_order(rows: Partitioned, column: int) -> tuple[Partitioned, Dependence]:
    """Give each row its cell along a column: a usual gap wide, if there are not too many."""

    def outline(part: Rows) -> Floats:
        values = np.unique(part.matrix[:, column])
        values = values[~np.isnan(values)]
        if len(values) < 2:
            return np.resize(np.append(values, np.nan), 3)[[0, 0, 1]]
        # A wild value must not stretch the cells.
        low, high = values[len(values) // 200], values[-1 - len(values) // 200]
        margin = 0.1 * (high - low)
        values = values[(values >= low - margin) & (values <= high + margin)]
        return np.array([values[0], values[-1], np.median(np.diff(values))])

    lows, highs, gaps = np.array(rows.gather(outline)).T
    low, high = np.nanmin(lows, initial=np.inf), np.nanmax(highs, initial=-np.inf)
    low, span = (low, high - low) if low < high else (0.0, 1.0)
    gap = float(np.nanmin(gaps, initial=span))
    step = gap * np.ceil(span / gap / (MOST_CELLS - 1))
    count = round(span / step) + 1

    def cells(part: Rows) -> Rows:
        places = np.floor((part.matrix[:, column] - low + gap / 2) / step).clip(0, count - 1)
        return part._replace(place=np.nan_to_num(places, nan=count).astype(np.intp))

    # A cell that holds several values correlates them as a short scale would.
    least = step / 2 if step > gap else 0.0
    return rows.map(cells), Dependence("order", (column,), (0.0,), (least,), count, float(step))


def blocks_of(rows: Rows, dependences: Sequence[Dependence], count: int) -> Ints | None:
    """Deal the rows into at most `count` blocks that keep those which err together.

    Clusters are dealt in turn, the largest first. Failing those, an order is cut into stretches.
    """
    for dependence in dependences:
        cells = (
            rows.place if dependence.kind == "order" else np.maximum(rows.cluster, ~rows.cluster)
        )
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


def add_to_cells(sums: Floats, dependence: Dependence, rows: Rows, values: Floats) -> None:
    """Add each row of `values` to its cell. The last of `sums` is for rows that have no place."""
    cells = rows.place if dependence.step else rows.cluster
    if cells.min() < 0:
        values, cells = np.where(cells[:, None] < 0, -values, values), np.maximum(cells, ~cells)
    order = np.argsort(cells, kind="stable")
    ordered = cells[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sums[ordered[starts]] += np.add.reduceat(values[order], starts)


def cell_sums(dependence: Dependence, values: Callable[[Rows], Floats], part: Rows) -> tuple:
    found = values(part)
    sums = np.zeros((dependence.cells + 1, found.shape[1]))
    add_to_cells(sums, dependence, part, found)
    return (sums[:-1],)


def standardised(residuals: Rows) -> tuple[Floats, Floats]:
    """Return each observation's residual times the root of its information, and their number."""
    counts = np.ones(len(residuals.y)) if residuals.counts is None else residuals.counts
    if residuals.weight is None:
        return residuals.y, counts
    return residuals.y * np.sqrt(residuals.per_observation(residuals.weight))[:, None], counts


def _counts_and_errors(residuals: Rows) -> Floats:
    errors, counts = standardised(residuals)
    return np.column_stack([counts, errors * counts[:, None]])


def whitened_loss(order: Dependence, residuals: Partitioned) -> float:
    """Return −2 log-likelihood, up to a constant, if the cells' mean errors are AR(1).

    Unlike the RSS, it gives a term no credit for following errors that run on anyway.
    """

    def sums(part: Rows) -> tuple:
        errors, counts = standardised(part)
        placed = counts * (part.place < order.cells)
        return *cell_sums(order, _counts_and_errors, part), placed @ np.vecdot(errors, errors)

    cells, squares = residuals.total(sums)
    cells = cells[cells[:, 0] > 0]
    series = cells[:, 1:] / np.sqrt(cells[:, :1])
    count, others = len(series), cells[:, 0].sum() - len(series)
    between, lagged = np.vdot(series, series) + 1e-300, np.vdot(series[1:], series[:-1])
    innovations, within = between - lagged**2 / between, max(squares - between, 1e-12 * squares)
    return float(count * np.log(innovations + 1e-300) + max(others, 0) * np.log(within + 1e-300))


def has_cycle(order: Dependence, residuals: Partitioned) -> bool:
    """Say whether the residuals' spectrum has a strong line, as errors that only run have not."""
    (sums,) = residuals.total(partial(cell_sums, order, _counts_and_errors))
    power = (np.abs(rfft(sums[:, 1:], axis=0)) ** 2).sum(axis=1)
    if len(power) < 2 * _LEAST_CYCLES:
        return False
    peak = _LEAST_CYCLES + int(power[_LEAST_CYCLES:].argmax())
    around = np.median(power[peak // 2 : 2 * peak + _LEAST_CYCLES])
    return bool(power[peak] > max(_LINE_HEIGHT * around, _LINE_SHARE * power.sum()))


def measured(dependence: Dependence, residuals: Partitioned, lost: float = 0.0) -> Dependence:
    """Estimate the correlations from the products of the residuals of pairs of rows.

    `lost` is the share of the errors' variance that the fit took, which was of the shared part.
    """

    def own(part: Rows) -> tuple:
        errors, counts = standardised(part)
        counts = counts * (part.place < dependence.cells) if dependence.step else counts
        # A frequency below 1 is part of one observation, and has no pairs.
        selves = counts * np.minimum(counts, 1)
        return selves.sum(), selves @ np.vecdot(errors, errors)

    sums, count, squares = residuals.total(
        lambda p: (*cell_sums(dependence, _counts_and_errors, p), *own(p))
    )
    if not 1e-290 < squares < 1e290:  # an exact fit, or products out of range
        return replace(dependence, shares=(0.0,), scales=dependence.scales[:1])
    lags = max(int(2 * _LONGEST_SCALE * dependence.cells), 1) if dependence.step else 1
    size = next_fast_len(dependence.cells + lags)
    if lags > 1:
        lagged = irfft(np.abs(rfft(sums, size, axis=0)) ** 2, size, axis=0)[:lags]
    else:
        lagged = (sums * sums).sum(axis=0, keepdims=True)
    pairs, products = lagged[:, 0].copy(), lagged[:, 1:].sum(axis=1)
    pairs[0], products[0] = (pairs[0] - count) / 2, (products[0] - squares) / 2
    pairs, products = np.where(pairs > 1e-3, pairs, 0), products * (count / squares)
    found, taken = dependence, 0.0
    for _ in range(_ROUNDS if lags > 1 else 1):
        scales, shares = _mixture(pairs, (1 - taken) * products + taken * pairs)
        if (total := shares.sum()) > 0:
            shares *= min(total * (1 - lost) + lost * min(4 * total, 1), 1) / total
        scales = np.maximum(scales * dependence.step, dependence.scales[0])
        kept = (shares > 0) | (np.arange(len(shares)) == 0)
        found = replace(
            found, shares=tuple(shares[kept].tolist()), scales=tuple(scales[kept].tolist())
        )
        shared = 2 * np.vdot(sums[:, :1], found.spread(sums[:, :1])) / count - found.share
        found = replace(found, effect=1 + max(float(shared), 0))
        # Fitting a level and a trend lowers the correlation at every lag by this much.
        taken = min(2 * (found.effect - 1) / count, 0.25)
        if taken < _NEGLIGIBLE:
            break
    return found


def _mixture(pairs: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Fit decaying exponentials to the correlations at lags 0, 1, 2–3, 4–7, ...

    Return their scales, in cells, and their shares. Beyond the first octave that shows no
    correlation, there is only noise and the echo of the fit.
    """
    starts = np.append(0, 2 ** np.arange(int(len(pairs) - 1).bit_length()))
    scales = np.append(0.0, 2.0 ** np.arange(max(len(starts) - 2, 0)))
    lags = np.arange(len(pairs))
    shapes = np.exp(-lags[:, None] / np.maximum(scales, 1e-9)) * pairs[:, None]
    counts, found, shapes = (np.add.reduceat(each, starts) for each in (pairs, products, shapes))
    seen = counts > 0
    if not seen.any():
        return scales[:1], np.zeros(1)
    found, shapes = found[seen] / counts[seen], shapes[seen] / counts[seen, None]
    ended = np.logical_or.accumulate(found <= 0)
    found[ended] = 0
    weights = np.sqrt(np.maximum(starts[seen], 1))  # each octave adds its length to a long sum
    shares = nnls(shapes * weights[:, None], found * weights, maxiter=1000)[0]
    return scales, shares


def column_effects(dependence: Dependence, rows: Partitioned, low: Floats, high: Floats) -> Floats:
    """Return the variance that the dependence adds to each column's score, relative to none.

    Values count as lying between `low` and `high`.
    """
    middle = (low + high) / 2

    def values(part: Rows) -> Floats:
        found = np.nan_to_num(part.matrix.clip(low, high) - middle)
        return np.column_stack([found, np.ones(len(found))])

    def moments(part: Rows) -> tuple:
        found, counts = values(part), np.ones(len(part.y)) if part.counts is None else part.counts
        (sums,) = cell_sums(dependence, lambda _: found * counts[:, None], part)
        return sums, counts @ found, counts @ (found * found)

    sums, totals, squares = rows.total(moments)
    means = totals / totals[-1]
    sums, squares = sums - np.outer(sums[:, -1], means), squares - totals * means
    shared = 2 * np.einsum("ij,ij->j", sums, dependence.spread(sums))[:-1]
    return np.maximum(
        shared / np.where(squares[:-1] > 0, squares[:-1], np.inf) - dependence.share, 0
    )
