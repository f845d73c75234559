"""The coefficients that make a sum of terms monotone, and the nearest of them to a given fit.

A term is a product, so within the training ranges a slope is least at a corner of the lattice of
all columns' breakpoints; see corners.py. Each corner gives one linear inequality, a cut. There
are too many to list, so this is a cutting-plane method: it adds the violated ones as needed.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats, Ints
from mars.factors import Univariate
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.active_set import ActiveSet
from mars.splines.monotone.corners import corner_count, corner_slopes, corner_values
from mars.terms import Term

_MOST_CORNERS = 4096  # of one table, all of which is searched for each new cut

_Group = dict[int, dict[int, Univariate]]  # terms by their index, and their factors by column


class _Table(NamedTuple):
    """Some terms of one slope, and the product of their other factors at each corner."""

    members: Ints
    values: Floats  # (corners, members)


class _Slopes(NamedTuple):
    """The slope along one column is the sum over terms of coefficient * own * the other factors."""

    own: Floats  # (corners, terms), signed so that the slope must not be negative
    tables: list[_Table]


class Projection(NamedTuple):
    point: Floats  # factor' w
    cuts: Floats  # (cuts, terms): the active ones, which hold with equality
    axes: Floats  # an orthonormal basis of them, in the coordinates of `point[1:]`


class Cone:
    """All coefficients under which these terms rise with direction 1 and fall with direction -1."""

    def __init__(self, terms: Sequence[Term], grid: KnotGrid, directions: Mapping[int, int]):
        self.size = len(terms)
        rounded = _rounded_columns(terms, grid)
        sharp = {
            m: {
                j: (f.sharpened() if j in rounded else f).univariate("monotonic_cst")
                for f in term.factors
                for j in f.columns
            }
            for m, term in enumerate(terms)
            if not directions.keys().isdisjoint(term.columns)
        }
        self._slopes = []
        for column, sign in directions.items():
            users = {
                m: t for m, t in sharp.items() if column in t and column in t[column].variables
            }
            if not users:
                continue
            slopes = corner_slopes([factors[column] for factors in users.values()], grid)
            own = np.zeros((slopes.shape[1], self.size))
            own[:, list(users)] = sign * slopes.T
            others = {m: {j: f for j, f in t.items() if j != column} for m, t in users.items()}
            groups = _linked({m: factors for m, factors in others.items() if factors})
            self._slopes.append(_Slopes(own, [_table(group, grid, rounded) for group in groups]))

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
        # No cut touches the intercept, so the first coordinate is left out of the projection.
        nearest = ActiveSet(target[1:], _normals(factor, cuts, span))
        while True:
            point = np.append(target[0], nearest.point)
            coefs = dtrtrs(factor, point, lower=1, trans=1)[0]
            new = self.violated(coefs if span is None else span @ coefs)
            cuts = np.concatenate([cuts, new])
            if not len(new) or not nearest.add(_normals(factor, new, span)):
                return Projection(point, cuts[nearest.active], nearest.axes)


def _normals(factor: Floats, cuts: Floats, span: Floats | None) -> Floats:
    """Write cuts in the coordinates in which the loss is a squared Euclidean distance."""
    if not len(cuts):
        return np.empty((0, len(factor) - 1))
    normals = dtrtrs(factor, (cuts if span is None else on_face(cuts, span)).T, lower=1)[0][1:]
    lengths = np.sqrt(np.einsum("ij,ij->j", normals, normals))
    return (normals / np.where(lengths > 0, lengths, 1.0)).T


def on_face(cuts: Floats, face: Floats) -> Floats:
    """Express cuts in the face's coordinates. Those that the face satisfies become zero."""
    reduced = cuts @ face
    return np.where(np.abs(reduced) > 1e-11 * (np.abs(cuts) @ np.abs(face)), reduced, 0.0)


def _rounded_columns(terms: Sequence[Term], grid: KnotGrid) -> set[int]:
    """Return the columns whose rounding averages the whole sum, and so keeps it monotone.

    Those are constrained by their sharp factors. A bend that was not rounded spoils the average.
    """
    factors = [f for term in terms for f in term.factors]
    rounded = {j for f in factors if f.sharpened() is not f for j in f.columns}
    low, high = grid.summary.low, grid.summary.high
    for f in factors if rounded else ():
        for j in f.columns if f.sharpened() is f else ():
            if not f.is_polyline or any(low[j] < x < high[j] for x in f.breakpoints):
                rounded.discard(j)
    return rounded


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
    by_column: dict[int, set[Univariate]] = {}
    for factors in group.values():
        for j, factor in factors.items():
            by_column.setdefault(j, set()).add(factor)
    return corner_count(by_column.values()) if len(by_column) > 1 else 1


def _table(group: _Group, grid: KnotGrid, rounded: set[int]) -> _Table:
    values = np.ones((1, len(group)))
    for j in {j for factors in group.values() for j in factors}:
        factors = [term.get(j) for term in group.values()]
        own = corner_values([f for f in factors if f], grid, j in rounded)
        rows, ones = iter(own), [1.0] * len(own[0])
        corners = np.array(list(zip(*[next(rows) if f else ones for f in factors], strict=True)))
        values = (values[:, None] * corners).reshape(-1, len(group))
    return _Table(np.array(list(group)), values)
