"""The few values that bound a weighted sum of one column's factors, or its slope, over its range.

A sum of polylines is least at a breakpoint or an end. A cubic is no less than the least of its
coefficients in the Bernstein basis, so for curved factors those stand in as corners. That bound
is not tight, and errs on the side of monotone.
"""

from collections.abc import Collection, Sequence
from math import prod

import numpy as np

from mars.arrays import Floats
from mars.factors import Univariate
from mars.splines.knots.grid import KnotGrid

_ROUNDING = 1e-9  # of a factor's largest value; a constraint made of less would be noise


def corner_values(
    factors: Sequence[Univariate], grid: KnotGrid, rounded: bool
) -> Sequence[Sequence[float]]:
    """Return each factor's value at each corner. If `rounded`, the model holds them smoothed."""
    if codes := factors[0].codes:
        rows = zip(*[f.values_at(codes) for f in factors], strict=True)
        return list(zip(*dict.fromkeys(rows), strict=True))
    edges = _edges(factors, grid)
    values = [list(f.values_at(edges)) for f in factors]
    if not all([f.is_polyline for f in factors]):
        for row, f in zip(values, factors, strict=True):
            row.extend(_bernstein_values(f, np.array(edges)))
    if not all([f.is_numeric for f in factors]):
        # A rounded factor's value at the fill is an average of its values at the edges.
        fills = edges if rounded else [float(grid.rules.fill[factors[0].column])]
        for row, f in zip(values, factors, strict=True):
            row.extend(f.values_at(fills, missing=True))
    return values


def corner_slopes(factors: Sequence[Univariate], grid: KnotGrid) -> Floats:
    """Return shape (factors, corners): a sum of them rises if it is nowhere negative in these."""
    edges = _edges(factors, grid)
    if all([f.is_polyline for f in factors]):
        return np.array([f.slopes_at(edges[:-1]) for f in factors])
    return np.array([_bernstein_slopes(f, np.array(edges)) for f in factors])


def corner_count(factors_by_column: Collection[Collection[Univariate]]) -> int:
    """Estimate the number of corners in the lattice of several columns."""
    return prod(
        min(2 ** len(factors) + 2, len(codes))
        if (codes := next(iter(factors)).codes)
        else len({f.knots for f in factors}) + 2
        for factors in factors_by_column
    )


def _edges(factors: Sequence[Univariate], grid: KnotGrid) -> list[float]:
    """Return the ends of the column's range or period, and the breakpoints between them."""
    j = factors[0].column
    low, high = float(grid.summary.low[j]), float(grid.summary.high[j])
    if period := float(grid.rules.period[j]):
        low, high = 0.0, period
    return [low, *sorted({x for f in factors for x in f.breakpoints if low < x < high}), high]


def _ends(edges: Floats) -> tuple[list[float], list[float]]:
    """Return the first and the last number of each piece."""
    return edges[:-1].tolist(), np.nextafter(edges[1:], edges[:-1]).tolist()


def _bernstein_values(factor: Univariate, edges: Floats) -> Floats:
    first, last = np.array([factor.values_at(x) for x in _ends(edges)])
    out, back = np.array([factor.slopes_at(x) for x in _ends(edges)]) * np.diff(edges) / 3
    return _cleaned(np.concatenate([first, first + out, last - back, last]))


def _bernstein_slopes(factor: Univariate, edges: Floats) -> Floats:
    """Return the Bernstein coefficients of the slope times each piece's width, and the jumps."""
    points = _bernstein_values(factor, edges).reshape(4, -1)
    jumps = factor.values_at(edges[1:].tolist()) - points[-1]
    return _cleaned(np.append(np.diff(points, axis=0), jumps))


def _cleaned(values: Floats) -> Floats:
    return np.where(np.abs(values) > _ROUNDING * np.abs(values).max(), values, 0.0)
