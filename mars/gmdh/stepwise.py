"""Proposing good subsets of each size, where there are too many to try them all."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg import blas, lapack

from mars.arrays import Floats
from mars.gmdh.factors import DEPENDENT, Subset, triangular
from mars.gmdh.selection import TOLERANCE, Selector
from mars.stats.linalg import eliminate

_PATIENCE = 4  # forward steps past the best model
_RUNNERS_UP = 3  # swaps of one term of the best model that the external criteria also score
_MOST_TERMS_PER_ROW = 0.8  # in the model from which backward steps start

Path = list[tuple[float, Subset]]  # subsets, each after its internal criterion


def propose(factor: Floats, selector: Selector) -> tuple[Subset, list[Subset]]:
    """Return the subset with the lowest internal criterion, and all that are worth scoring.

    Forward steps miss terms that only help together, such as x and x² far from 0. Backward
    steps find those, but need more rows than terms and are unstable among collinear terms.
    """
    # A slight preference for earlier, simpler terms settles ties between equal spans.
    preference = 1 - 1e-9 * np.arange(len(factor) - 1)
    forward = _forward(factor, (0,), selector, preference)
    backward = _backward(factor, _full_model(factor, selector, preference), selector)
    starts = {subset for _, subset in (min(forward), min(backward))}
    _, best, runners_up = min(_exchange(factor, start, selector, preference) for start in starts)
    if min(forward)[1] != best:
        forward += _forward(factor, best, selector, preference)
    if min(backward)[1] != best:
        backward = _backward(factor, best, selector)
    found = {subset for _, subset in forward + backward} | {best, *runners_up}
    largest = min(len(best) + _PATIENCE, selector.max_terms)
    return best, sorted(subset for subset in found if len(subset) <= largest)


def nested(factor: Floats, selector: Selector) -> list[Subset]:
    """Return one subset of each size, by backward steps from all the columns that fit."""
    start = _full_model(factor, selector, np.ones(len(factor) - 1))
    path = _backward(factor, start, selector, patience=len(start))
    return [subset for _, subset in path[: selector.max_terms]]


def thinned(factor: Floats, subset: Subset, inflations: Floats) -> Iterator[Subset]:
    """Yield ever smaller subsets, without the term that gains the least for its inflation."""
    while len(subset) > 1:
        rss = _rss_of_neighbours(factor, subset)[:, -1]
        out = 1 + int(((rss[1:] - rss[0]) / inflations[list(subset[1:])]).argmin())
        subset = subset[:out] + subset[out + 1 :]
        yield subset


def _project_out(rest: Floats, column: int) -> Floats:
    """Project one column out of all the columns, in place."""
    pivot = rest[:, column].copy()
    return blas.dger(-1 / (pivot @ pivot), pivot, pivot @ rest, a=rest, overwrite_a=True)


def _forward_steps(
    factor: Floats, start: Subset, preference: Floats
) -> Iterator[tuple[list[int], float]]:
    """Yield the columns and the RSS of `start`, then after each best independent column enters."""
    rest, order = np.array(factor, order="F"), list(start)
    for column in start:
        rest = _project_out(rest, column)
    while True:
        yield order, rest[:, -1] @ rest[:, -1]
        lengths = np.einsum("ij,ij->j", rest, rest)[:-1]
        gains = (rest[:, -1] @ rest)[:-1] ** 2 * preference / np.maximum(lengths, DEPENDENT**2)
        gains[lengths <= DEPENDENT**2] = -1
        column = int(gains.argmax())
        if gains[column] < 0:
            return
        rest, order = _project_out(rest, column), [*order, column]


def _forward(factor: Floats, start: Subset, selector: Selector, preference: Floats) -> Path:
    path: Path = []
    for order, rss in _forward_steps(factor, start, preference):
        path.append((selector.internal_criterion(rss, len(order)), tuple(sorted(order))))
        if len(order) >= min(selector.max_terms, len(min(path)[1]) + _PATIENCE):
            break
    return path


def _full_model(factor: Floats, selector: Selector, preference: Floats) -> Subset:
    """Return as many independent columns as leave some residual degrees of freedom."""
    count, most = len(factor) - 1, max(int(_MOST_TERMS_PER_ROW * selector.n_rows), 1)
    if count <= most and np.abs(factor.diagonal()[:-1]).min() > DEPENDENT:
        return tuple(range(count))
    *_, (order, _) = islice(_forward_steps(factor, (0,), preference), most)
    return tuple(sorted(order))


def _backward(factor: Floats, start: Subset, selector: Selector, patience: int = _PATIENCE) -> Path:
    reduced = factor if len(start) == len(factor) - 1 else triangular(factor[:, [*start, -1]])
    order, rise = eliminate(reduced[:-1, :-1].T, reduced[:-1, -1:])
    rss = np.cumsum([reduced[-1, -1] ** 2, *rise[:0:-1]])[::-1]
    values = selector.internal_criterion(rss, np.arange(len(rss)) + 1)
    columns = [start[i] for i in order[: values.argmin() + 1 + patience]]
    return [(values[k], tuple(sorted(columns[: k + 1]))) for k in range(len(columns))]


def _exchange(
    factor: Floats, subset: Subset, selector: Selector, preference: Floats
) -> tuple[float, Subset, list[Subset]]:
    """Add, drop or swap one term while that helps. Return the criterion, subset and runners-up."""
    result: tuple[float, Subset, list[Subset]] = np.inf, subset, []
    while True:
        rss = _rss_of_neighbours(factor, subset) / np.append(preference, 1)
        sizes = np.full(rss.shape, len(subset))
        sizes[0] += 1
        sizes[:, -1] -= 1
        values = selector.internal_criterion(rss, sizes)
        here, values[0, -1] = values[0, -1], np.inf
        if here >= result[0]:  # the predicted gain was rounding error
            return result
        moves = np.argpartition(values, min(_RUNNERS_UP, values.size - 1), axis=None)[:_RUNNERS_UP]
        ranked = sorted((values.flat[move], *divmod(int(move), len(factor))) for move in moves)
        runners_up = [
            tuple(sorted({*subset[:out], *subset[out + 1 :], 0, new} - {len(factor) - 1}))
            for value, out, new in ranked
            if value < np.inf
        ]
        result = here, subset, runners_up
        if ranked[0][0] >= here - TOLERANCE:
            return result
        subset = runners_up[0]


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
    dots[:, -1] = 0  # y is no candidate, and its fourth power may overflow
    rss = lengths[:, -1:] - dots**2 / np.maximum(lengths, DEPENDENT**2)
    rss = np.maximum(rss, 1e-14 * lengths[:, -1:])  # all that the subtraction can resolve
    rss[lengths <= DEPENDENT**2] = np.inf
    rss[:, subset] = np.inf
    rss[:, -1] = lengths[:, -1]
    return rss
