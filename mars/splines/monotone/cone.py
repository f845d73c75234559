"""The coefficients that make a sum of terms monotone, and the nearest of them to a given fit.

Within the training ranges, a slope is constant between its column's knots, and linear between
those of each other column. So it is least at a corner of that lattice, and each corner gives one
linear inequality, a cut. There are too many to list: the violated ones are found as needed.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats, Ints
from mars.splines.estimation.smoothing import sharpened
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.active_set import ActiveSet
from mars.terms import Factor, Hinge, Linear, Missing, Subset, Tent, Term

_MOST_CORNERS = 4096  # of one table


class _Table(NamedTuple):
    """Some terms of one slope, and the product of their other factors at each corner."""

    members: Ints
    values: Floats  # (corners, members)


class _Slopes(NamedTuple):
    """The slope along one column is the sum over terms of coefficient * own * the other factors."""

    own: Floats  # (pieces, terms), signed so that the slope must not be negative
    tables: list[_Table]


class Projection(NamedTuple):
    point: Floats  # factor' w
    cuts: Floats  # (cuts, terms): those that hold it back, and so hold with equality
    axes: Floats  # an orthonormal basis of them, in the coordinates of `point[1:]`


class Cone:
    """All coefficients under which these terms rise with direction 1 and fall with direction -1."""

    def __init__(self, terms: Sequence[Term], grid: KnotGrid, directions: Mapping[int, int]):
        self.size = len(terms)
        sharp = [{f.column: sharpened(f) for f in term.factors} for term in terms]
        rounded = {f.column for t in terms for f in t.factors if sharpened(f) is not f}
        found = (_slopes(sharp, j, sign, grid, rounded) for j, sign in directions.items())
        self._slopes = [slopes for slopes in found if slopes.own.any()]

    def violated(self, coefs: Floats) -> Floats:
        """Return the cut at the least slope of each piece of each column, if it is negative."""
        found = [np.empty((0, self.size))]
        for own, tables in self._slopes:
            cuts = own.copy()
            for members, values in tables:
                part = own.take(members, axis=1)
                lowest = (part * coefs.take(members)).dot(values.T).argmin(axis=1)
                cuts[:, members] = part * values.take(lowest, axis=0)
            found.append(cuts)
        cuts = np.concatenate(found)
        return cuts[cuts @ coefs < 0]

    def project(
        self, factor: Floats, target: Floats, span: Floats | None = None, hint: Floats | None = None
    ) -> Projection:
        """Minimise |factor' w - target|² over the w whose coefficients lie in the cone.

        The coefficients are `span @ w`, or w itself. `hint` holds cuts that are likely to bind.
        """
        cuts = np.empty((0, self.size)) if hint is None else hint
        # No cut touches the intercept, so the first coordinate stays, and its size is no matter.
        nearest = ActiveSet(target[1:], _normals(factor, cuts, span))
        while True:
            point = np.append(target[0], nearest.point)
            coefs = dtrtrs(factor, point, lower=1, trans=1)[0]
            new = self.violated(coefs if span is None else span @ coefs)
            cuts = np.concatenate([cuts, new])
            if not len(new) or not nearest.add(_normals(factor, new, span)):
                return Projection(point, cuts[nearest.active], nearest.axes)


def _normals(factor: Floats, cuts: Floats, span: Floats | None) -> Floats:
    """Write cuts in the coordinates in which the loss is a plain distance."""
    if not len(cuts):
        return np.empty((0, len(factor) - 1))
    normals = dtrtrs(factor, (cuts if span is None else on_face(cuts, span)).T, lower=1)[0][1:]
    lengths = np.sqrt(np.einsum("ij,ij->j", normals, normals))
    return (normals / np.where(lengths > 0, lengths, 1.0)).T


def on_face(cuts: Floats, face: Floats) -> Floats:
    """Express cuts in the face's coordinates. Those that the face satisfies become zero."""
    reduced = cuts @ face
    return np.where(np.abs(reduced) > 1e-11 * (np.abs(cuts) @ np.abs(face)), reduced, 0.0)


def _slopes(
    terms: list[dict[int, Factor]], column: int, sign: int, grid: KnotGrid, rounded: set[int]
) -> _Slopes:
    holders = {
        m: term[column]
        for m, term in enumerate(terms)
        if column in term and not isinstance(term[column], Missing)
    }
    edges = _vertices(list(holders.values()), column, grid)
    own = np.zeros((len(edges) - 1, len(terms)))
    own[:, list(holders)] = [
        [sign * _slope(factor, start, end) for factor in holders.values()]
        for start, end in pairwise(edges)
    ]
    others = {m: {j: f for j, f in terms[m].items() if j != column} for m in holders}
    groups = _linked({m: factors for m, factors in others.items() if factors})
    return _Slopes(own, [_table(group, grid, rounded) for group in groups])


def _slope(factor: Factor, start: float, end: float) -> float:
    if isinstance(factor, Hinge):
        return factor.side * (factor.knot <= start if factor.side > 0 else factor.knot >= end)
    return factor.values[1] - factor.values[0] if isinstance(factor, Subset) else 1.0


def _vertices(factors: list[Factor], column: int, grid: KnotGrid) -> list[float]:
    """Return the ends of a column's range, and the knots between them."""
    low, high = float(grid.summary.low[column]), float(grid.summary.high[column])
    if period := float(grid.rules.period[column]):
        low, high = 0.0, period
    knots = {f.knot for f in factors if isinstance(f, Hinge | Tent) and low < f.knot < high}
    return [low, *sorted(knots), high]


_Group = dict[int, dict[int, Factor]]  # terms by their index, and their factors by column


def _linked(terms: _Group) -> list[_Group]:
    """Group the terms that share columns, since separate groups have separate minima.

    A group that would grow too large is left split. The sum of the parts' minima is no more
    than the true one, so that errs on the side of monotone.
    """
    alike: dict[frozenset[int], _Group] = {}
    for m, factors in terms.items():
        alike.setdefault(frozenset(factors), {})[m] = factors
    groups: list[_Group] = []
    for merged in (part for group in alike.values() for part in _split(group)):
        columns, apart = set().union(*merged.values()), []
        for group in groups:
            shares = any(columns.intersection(factors) for factors in group.values())
            if shares and _corner_count(group | merged) <= _MOST_CORNERS:
                merged = group | merged
            else:
                apart.append(group)
        groups = [*apart, merged]
    return groups


def _split(group: _Group) -> list[_Group]:
    items = list(group.items())
    if len(items) == 1 or len(items[0][1]) == 1 or _corner_count(group) <= _MOST_CORNERS:
        return [group]
    half = len(items) // 2
    return _split(dict(items[:half])) + _split(dict(items[half:]))


def _corner_count(group: _Group) -> int:
    by_column: dict[int, set[Factor]] = {}
    for factors in group.values():
        for j, factor in factors.items():
            by_column.setdefault(j, set()).add(factor)
    return prod(map(_state_count, by_column.values())) if len(by_column) > 1 else 1


def _state_count(factors: set[Factor]) -> int:
    if isinstance(one := next(iter(factors)), Subset):
        return min(2 ** len(factors) + 2, len(one.values))
    return len({getattr(factor, "knot", None) for factor in factors}) + 2


def _table(group: _Group, grid: KnotGrid, rounded: set[int]) -> _Table:
    values = np.ones((1, len(group)))
    for j in {j for factors in group.values() for j in factors}:
        states = np.array(_states([factors.get(j) for factors in group.values()], j, grid, rounded))
        values = (values[:, None] * states).reshape(-1, len(group))
    return _Table(np.array(list(group)), values)


def _states(
    factors: list[Factor | None], column: int, grid: KnotGrid, rounded: set[int]
) -> list[tuple[float, ...]]:
    """Return the distinct values that one column's factors take together at the corners."""
    present = [factor for factor in factors if factor]
    if isinstance(present[0], Subset):
        ones = (1.0,) * len(present[0].values)
        return list(dict.fromkeys(zip(*(getattr(f, "values", ones) for f in factors), strict=True)))
    vertices = _vertices(present, column, grid)
    points = [(x, 0.0) for x in vertices]
    if any(isinstance(factor, Missing) for factor in present):
        # A rounded factor's value at the fill is an average of its values at the vertices.
        points += [(x, 1.0) for x in (vertices if column in rounded else [grid.rules.fill[column]])]
    return [tuple(_value(factor, *point) for factor in factors) for point in points]


def _value(factor: Factor | None, x: float, missing: float) -> float:
    match factor:
        case Hinge():
            return max(factor.side * (x - factor.knot), 0.0)
        case Linear():
            return x - factor.origin
        case Tent():
            return min(x / factor.knot, (factor.period - x) / (factor.period - factor.knot))
        case Missing():
            return missing
    return 1.0
