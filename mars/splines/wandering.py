"""Knots along an order that may only follow errors which run, and so hide them."""

from operator import itemgetter

import numpy as np

from mars.arrays import Floats, Ints
from mars.splines.selection import Selection
from mars.splines.working import Factored, Working
from mars.stats.correlation import CellErrors
from mars.stats.dependence import Dependence

LEAST_KNOTS = 4  # what so few can follow is the level, and not errors that run
# The price of a degree of freedom in such knots. Where they went is where errors ran, so it is well
# above the usual 2, unless there is a cycle to trace.
_PRICE, _CYCLE_PRICE = 5.0, 2.0


def _bends(basis: Factored, forced: int, order: Dependence) -> Ints:
    """Number the terms that have a knot along the order from 1, and the others 0."""
    bends = [any(j in order.columns for f in t.factors for j, _ in f.knots) for t in basis.terms]
    bends[:forced] = [False] * forced
    return np.cumsum(bends) * bends


def without_wandering(
    working: Working, basis: Factored, forced: int, order: Dependence
) -> Factored:
    """Drop the knots that an autoregression of the residuals can replace, but for the first few."""
    rank, best, most = _bends(basis, forced, order), (np.inf, basis), LEAST_KNOTS
    price = _PRICE
    while rank.max() > max(most / 2, LEAST_KNOTS):
        kept = basis.take(np.flatnonzero(rank <= most))
        errors = CellErrors.of(order, working.residuals(kept))
        if most == LEAST_KNOTS and errors.has_cycle():
            price = _CYCLE_PRICE
        loss = errors.whitened_loss() + price * working.complexity.along(kept.terms)[-1]
        best, most = min(best, (loss, kept), key=itemgetter(0)), 2 * most
    return best[1]


def wandering_variance(found: Selection) -> Floats:
    """Return the variance of each output's eta from knots that an autoregression can replace.

    They help a forecast, but may be no part of the mean. No more than the noise's own variance
    counts, since a random walk can mimic any curve.
    """
    working, basis, hidden = found.working, found.chosen, np.zeros(len(found.working.scale))
    for order in (each for each in working.charges.dependences if each.step):
        if not (rank := _bends(basis, found.forward.forced, order)).any():
            continue
        basis, size = basis.take(np.argsort(rank, kind="stable")), int(np.sum(rank == 0))
        with_knots, without = (
            CellErrors.of(order, working.residuals(each)).whitened_loss()
            + _PRICE * working.complexity.along(each.terms)[-1]
            for each in (basis, basis.first(size))
        )
        if without < with_knots:
            hidden = (basis.projections[size:] ** 2).sum(axis=0)
            hidden *= np.clip(working.loss(basis) / max(hidden.sum(), 1e-300), 0, 1)
    return hidden / working.weight / working.scale**2
