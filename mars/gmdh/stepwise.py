"""Proposing good subsets of each size, where there are too many to try them all."""

import numpy as np
from scipy.linalg import blas, lapack

from mars.arrays import Floats
from mars.gmdh.factors import DEPENDENT, Subset, triangular
from mars.gmdh.selection import Judge
from mars.stats.subsets import eliminate

_PATIENCE = 4  # forward steps past the best model
_RIVALS = 3  # swaps of one term of the best model that the criteria get to see


def propose(factor: Floats, judge: Judge) -> tuple[Subset, list[Subset]]:
    """Return the subset that fits best for its price, and all that are worth scoring.

    Forward steps miss terms that only help together, such as x and x² far from 0. Backward
    steps find those, but need rows to spare and are unsure among collinear terms.
    """
    # A slight preference for earlier, simpler terms settles ties between equal spans.
    preference = 1 - 1e-9 * np.arange(len(factor) - 1)
    ahead = _forward(factor, (0,), judge, preference)
    behind = _backward(factor, _widest(factor, judge, preference), judge)
    starts = {subset for _, subset in (min(ahead), min(behind))}
    _, best, rivals = min(_polish(factor, start, judge, preference) for start in starts)
    paths = ahead if min(ahead)[1] == best else ahead + _forward(factor, best, judge, preference)
    paths += behind if min(behind)[1] == best else _backward(factor, best, judge)
    found = {subset for _, subset in paths} | {best, *rivals}
    largest = min(len(best) + _PATIENCE, judge.max_terms)
    return best, sorted(subset for subset in found if len(subset) <= largest)


def nested(factor: Floats, judge: Judge) -> list[Subset]:
    """Return one subset of each size, by backward steps from all the columns that fit."""
    start = _widest(factor, judge, np.ones(len(factor) - 1))
    path = _backward(factor, start, judge, patience=len(start))
    return [subset for _, subset in path[: judge.max_terms]]


Path = list[tuple[float, Subset]]


def _priced(order: list[int], rss: list[float], judge: Judge) -> Path:
    """Pair the leading parts of `order`, which have these RSS, with their misfit."""
    sizes = np.arange(len(order) - len(rss), len(order)) + 1
    misfits = judge.misfit(np.array(rss), sizes).tolist()
    return [(m, tuple(sorted(order[:size]))) for m, size in zip(misfits, sizes, strict=True)]


def _take(rest: Floats, column: int) -> Floats:
    """Project one column out of all the columns, in place."""
    pivot = rest[:, column].copy()
    return blas.dger(-1 / (pivot @ pivot), pivot, pivot @ rest, a=rest, overwrite_a=True)


def _gains(rest: Floats, preference: Floats) -> Floats:
    """Return the fall in RSS from adding each column, or -1 for a dependent one."""
    lengths = np.einsum("ij,ij->j", rest, rest)[:-1]
    gains = (rest[:, -1] @ rest)[:-1] ** 2 * preference / np.maximum(lengths, DEPENDENT**2)
    gains[lengths <= DEPENDENT**2] = -1
    return gains


def _forward(factor: Floats, start: Subset, judge: Judge, preference: Floats) -> Path:
    rest, order = np.array(factor, order="F"), list(start)
    for column in start:
        rest = _take(rest, column)
    rss = [rest[:, -1] @ rest[:, -1]]
    least, best_size = judge.misfit(rss[0], len(order)), len(order)
    while len(order) < min(judge.max_terms, best_size + _PATIENCE):
        gains = _gains(rest, preference)
        column = int(gains.argmax())
        if gains[column] < 0:
            break
        rest = _take(rest, column)
        order.append(column)
        rss.append(rest[:, -1] @ rest[:, -1])
        least, best_size = min((least, best_size), (judge.misfit(rss[-1], len(order)), len(order)))
    return _priced(order, rss, judge)


def _widest(factor: Floats, judge: Judge, preference: Floats) -> Subset:
    """Return as many independent columns as leave the fit some rows to spare."""
    count, room = len(factor) - 1, int(0.8 * judge.n_rows)
    if count <= room and np.abs(factor.diagonal()[:-1]).min() > DEPENDENT:
        return tuple(range(count))
    rest, order = _take(np.array(factor, order="F"), 0), [0]
    while len(order) < room and (gains := _gains(rest, preference)).max() >= 0:
        order.append(int(gains.argmax()))
        rest = _take(rest, order[-1])
    return tuple(sorted(order))


def _backward(factor: Floats, start: Subset, judge: Judge, patience: int = _PATIENCE) -> Path:
    reduced = factor if len(start) == len(factor) - 1 else triangular(factor[:, [*start, -1]])
    order, rise = eliminate(reduced[:-1, :-1].T, reduced[:-1, -1:])
    rss = np.cumsum([reduced[-1, -1] ** 2, *rise[:0:-1]])[::-1]
    kept = judge.misfit(rss, np.arange(len(rss)) + 1).argmin() + 1 + patience
    return _priced([start[i] for i in order[:kept]], rss[:kept].tolist(), judge)


def _polish(
    factor: Floats, subset: Subset, judge: Judge, preference: Floats
) -> tuple[float, Subset, list[Subset]]:
    """Add, drop or swap one term while that helps. Return the misfit, subset and next best."""
    result: tuple[float, Subset, list[Subset]] = np.inf, subset, []
    while True:
        rss = _rss_of_neighbours(factor, subset) / np.append(preference, 1)
        sizes = np.full(rss.shape, len(subset))
        sizes[0] += 1
        sizes[:, -1] -= 1
        misfits = judge.misfit(rss, sizes)
        here, misfits[0, -1] = misfits[0, -1], np.inf
        if here >= result[0]:  # the predicted gain was rounding error
            return result
        moves = np.argpartition(misfits, min(_RIVALS, misfits.size - 1), axis=None)[:_RIVALS]
        ranked = sorted((misfits.flat[move], *divmod(int(move), len(factor))) for move in moves)
        rivals = [
            tuple(sorted({*subset[:out], *subset[out + 1 :], 0, new} - {len(factor) - 1}))
            for misfit, out, new in ranked
            if misfit < np.inf
        ]
        result = here, subset, rivals
        if ranked[0][0] >= here - 1e-6:
            return result
        subset = rivals[0]


def _rss_of_neighbours(factor: Floats, subset: Subset) -> Floats:
    """Return the RSS with term i of the subset out and column j in; i = 0 or j = -1 is neither."""
    packed, reflectors = lapack.dgeqrf(factor[:, subset])[:2]
    rotated = lapack.dormqr("L", "T", packed, reflectors, factor, 64 * len(factor))[0]
    inside, outside = rotated[: len(subset)], rotated[len(subset) :]
    duals = lapack.dtrtri(np.triu(packed[: len(subset)]))[0]
    freed = duals @ inside / np.linalg.norm(duals, axis=1, keepdims=True)
    freed[0] = 0
    lengths = np.einsum("ij,ij->j", outside, outside) + freed**2
    dots = outside[:, -1] @ outside + freed * freed[:, -1:]
    rss = lengths[:, -1:] - dots**2 / np.maximum(lengths, DEPENDENT**2)
    rss = np.maximum(rss, 1e-14 * lengths[:, -1:])  # all that the subtraction can resolve
    rss[lengths <= DEPENDENT**2] = np.inf
    rss[:, subset] = np.inf
    rss[:, -1] = lengths[:, -1]
    return rss
