"""Knots along an order that may only follow errors which run, and so hide them."""

from collections.abc import Collection
from operator import itemgetter

import numpy as np

from mars.arrays import Floats, Ints
from mars.splines.selection import Selection
from mars.splines.working import Factored, Working
from mars.stats.correlation import CellErrors
from mars.stats.dependence import Dependence

LEAST_KNOTS = 4  # what so few can follow is the level, and not errors that run
_CYCLE_KNOTS = 3  # to trace each
# The price of a degree of freedom in such knots: well above 2, since they went where errors ran.
_PRICE = 5.0


def _bends(basis: Factored, forced: int, columns: Collection[int]) -> Ints:
    """Number the terms that have a knot in these columns from 1, and the others 0."""
    bends = [any(j in columns for f in t.factors for j, _ in f.knots) for t in basis.terms]
    bends[:forced] = [False] * forced
    return np.cumsum(bends) * bends


def _priced_loss(working: Working, basis: Factored, order: Dependence) -> float:
    errors = CellErrors.of(order, working.residuals(basis))
    return errors.whitened_loss() + _PRICE * float(working.complexity.along(basis.terms)[-1])


def without_wandering(
    working: Working, basis: Factored, forced: int, order: Dependence
) -> Factored:
    """Drop the knots that an autoregression can replace, but for a few, or a cycle's."""
    schema = working.grid.schema
    along = [j for j in range(len(schema.columns)) if tuple(schema.sources([j])) == order.columns]
    rank, best = _bends(basis, forced, along), (np.inf, basis)
    if rank.max() <= LEAST_KNOTS:
        return basis
    straight = basis.take(np.flatnonzero(_bends(basis, forced, order.columns) == 0))
    cycles = CellErrors.of(order, working.residuals(straight)).cycles()
    most = max(_CYCLE_KNOTS * cycles, LEAST_KNOTS)
    while rank.max() > most / 2:
        kept = basis.take(np.flatnonzero(rank <= most))
        best = min(best, (_priced_loss(working, kept, order), kept), key=itemgetter(0))
        most *= 2
    return best[1]


def wandering_variance(found: Selection) -> Floats:
    """Return the variance of each output's eta from knots that an autoregression can replace.

    They help a forecast, but may be no part of the mean. No more than the noise's own variance
    counts, since a random walk can mimic any curve.
    """
    working, basis, hidden = found.working, found.chosen, np.zeros(len(found.working.scale))
    for order in (each for each in working.charges.dependences if each.step):
        if not (rank := _bends(basis, found.forward.forced, order.columns)).any():
            continue
        basis, size = basis.take(np.argsort(rank, kind="stable")), int(np.sum(rank == 0))
        if _priced_loss(working, basis.first(size), order) < _priced_loss(working, basis, order):
            gains = basis.projections**2
            hidden = np.clip(working.squares - gains.sum(axis=0), 0, gains[size:].sum(axis=0))
    return hidden / working.weight / working.scale**2
