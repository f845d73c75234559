"""The coefficients that make a sum of terms monotone, and the nearest of them to a given fit.

A term is a product of polylines, so within the training ranges a slope is least at a corner of the
lattice of all columns' breakpoints. Each corner gives one linear inequality, a cut. There are too
many to list, so this is a cutting-plane method: it adds the violated ones as needed.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats, Ints
from mars.factors import Knot, Univariate
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.active_set import ActiveSet
from mars.terms import Term

_MOST_CORNERS = 4096  # of one table, all of which is searched for each new cut

_Group = dict[int, dict[int, Univariate]]  # terms by their index, and their factors by column
_Table = tuple[Ints, Floats]  # some terms, and the product of their other factors at each corner


class Projection(NamedTuple):
    point: Floats  # factor' w
    cuts: Floats  # (cuts, terms): the active ones, which hold with equality
    axes: Floats  # an orthonormal basis of them, in the coordinates of `point[1:]`


class Cone:
    """All coefficients under which these terms rise with direction 1 and fall with direction -1."""

    def __init__(self, terms: Sequence[Term], grid: KnotGrid, directions: Mapping[int, int]):
        self.size, monotone = len(terms), directions.keys()
        sharp = {m: polylines(t) for m, t in enumerate(terms) if not monotone.isdisjoint(t.columns)}
        if rounded := {j for j, _ in _knots(terms, rounded=True)}:
            _refuse_uneven_rounding([terms[m] for m in sharp])
        # A slope is the sum over terms of coefficient * own * the other factors. `own` has shape
        # (pieces, terms), and is signed so that the slope must not be negative.
        self._slopes: list[tuple[Floats, list[_Table]]] = []
        for column, sign in directions.items():
            users = {
                m: t for m, t in sharp.items() if column in t and column in t[column].variables
            }
            if not users:
                continue
            factors = [term[column] for term in users.values()]
            starts = _edges(factors, grid)[:-1]
            own = np.zeros((len(starts), self.size))
            own[:, list(users)] = sign * np.array([f.slopes_at(starts) for f in factors]).T
            others = {m: {j: f for j, f in t.items() if j != column} for m, t in users.items()}
            groups = _linked({m: factors for m, factors in others.items() if factors})
            self._slopes.append((own, [_table(group, grid, rounded) for group in groups]))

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


def polylines(term: Term) -> dict[int, Univariate]:
    """Return the factors by column, unrounded: rounding averages the sum, which stays monotone."""
    factors = [factor.sharpened().univariate("monotonic_cst") for factor in term.factors]
    for factor in factors:
        if not factor.is_polyline:
            raise ValueError(
                "monotonic_cst needs the factors of each term on a monotone column to be "
                f"continuous and piecewise linear; got {factor!r}."
            )
    return {factor.column: factor for factor in factors}


def _knots(terms: Sequence[Term], rounded: bool) -> set[Knot]:
    factors = (f for term in terms for f in term.factors if (f.sharpened() is not f) == rounded)
    return {knot for factor in factors for knot in factor.knots}


def _refuse_uneven_rounding(terms: Sequence[Term]) -> None:
    """Rounding is no average of the sum where one factor keeps a corner that another rounds."""
    for column, knot in _knots(terms, rounded=True) & _knots(terms, rounded=False):
        raise ValueError(
            f"monotonic_cst cannot be kept with smooth=True: a factor on column {column} has a "
            f"corner at {knot:g} that cannot be rounded."
        )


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
    """Estimate the number of corners in the lattice of several columns."""
    by_column: dict[int, set[Univariate]] = {}
    for factors in group.values():
        for j, factor in factors.items():
            by_column.setdefault(j, set()).add(factor)
    counts = [
        min(2 ** len(own) + 2, len(codes))
        if (codes := next(iter(own)).codes)
        else len({f.knots for f in own}) + 2
        for own in by_column.values()
    ]
    return prod(counts) if len(counts) > 1 else 1


def _table(group: _Group, grid: KnotGrid, rounded: set[int]) -> _Table:
    values = np.ones((1, len(group)))
    for j in {j for factors in group.values() for j in factors}:
        users = [k for k, term in enumerate(group.values()) if j in term]
        own = _corner_values([term[j] for term in group.values() if j in term], grid, j in rounded)
        corners = np.ones((len(own), len(group)))
        corners[:, users] = own
        values = (values[:, None] * corners).reshape(-1, len(group))
    return np.array(list(group)), values


def _corner_values(factors: list[Univariate], grid: KnotGrid, rounded: bool) -> list[tuple]:
    """Return, for each corner of one column, the values of its factors."""
    if codes := factors[0].codes:
        return list(dict.fromkeys(zip(*[f.values_at(codes) for f in factors], strict=True)))
    edges = _edges(factors, grid)
    corners = list(zip(*[f.values_at(edges) for f in factors], strict=True))
    if not all([f.is_numeric for f in factors]):
        # A rounded factor's value at the fill is an average of its values at the edges.
        fills = edges if rounded else [float(grid.rules.fill[factors[0].column])]
        corners += zip(*[f.values_at(fills, missing=True) for f in factors], strict=True)
    return corners


def _edges(factors: list[Univariate], grid: KnotGrid) -> list[float]:
    """Return the ends of the column's range or period, and the breakpoints between them."""
    j = factors[0].column
    low, high = float(grid.summary.low[j]), float(grid.summary.high[j])
    if period := float(grid.rules.period[j]):
        low, high = 0.0, period
    return [low, *sorted({x for f in factors for x in f.breakpoints if low < x < high}), high]
