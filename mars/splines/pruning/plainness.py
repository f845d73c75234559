"""Preferring the plainer of two near-equal models: main effects to products, and no giants.

A giant is a term that varies more than the whole equation, so that others must cancel it.
"""

import numpy as np

from mars.arrays import Floats
from mars.splines.pruning.backward import Backward
from mars.splines.pruning.knot_moves import likelihood_agrees
from mars.splines.working import Factored
from mars.stats.linalg import eliminate
from mars.terms import Term, used_columns

_ORPHAN_EDF = 1.0  # for a product on a column that has no main effect
_MOST_COST = 0.01  # of the criterion
_GIANT_EDF = 3.0  # for each factor of e by which a term outgrows the equation


def plainer(path: Backward) -> Backward:
    """Prune again with those surcharges, and with the main effects that the products lack."""
    working, forced, kept = path.working, path.forced, path.basis.first(path.size)
    settings = working.settings
    is_free = settings.pruning == "gcv" and path.size != settings.max_final_terms
    if not is_free or working.complexity.penalty is not None or settings.n_bags > 1:
        return path
    alone = used_columns(term for term in kept.terms if term.degree == 1)
    orphans = np.array([not alone.issuperset(term.columns) for term in kept.terms])
    surcharges = _ORPHAN_EDF * orphans + _GIANT_EDF * np.log(_overshoots(kept).clip(1))
    surcharges[:forced] = 0
    if not surcharges.any():
        return path
    factors = dict.fromkeys(f for t in kept.terms for f in t.factors if f.columns[0] not in alone)
    pool = working.factorise([*kept.terms, *(Term((f,)) for f in factors)]) if factors else kept
    if pool.terms[: path.size] != kept.terms:
        return path  # rounding put a kept term in the span of the others
    surcharges = np.pad(surcharges, (0, len(pool.terms) - path.size))
    inflation = np.append(path.inflation[: path.size], path.inflations(pool.terms[path.size :]))
    noise = working.noise(working.loss(kept), edf := path.edf[path.size - 1])
    prices = (working.complexity.typical_costs(pool.terms) + surcharges) * inflation
    order = eliminate(pool.factor, pool.projections, forced, prices).order[: path.size]
    new = Backward(working, pool.take(order), forced, path.size, inflation[order])
    losses, loss = working.losses(new.basis), working.losses(kept)[-1]
    is_cheap = working.score(losses, new.edf) <= (1 + _MOST_COST) * working.score(loss, edf)
    scores = working.score(losses + 2 * noise * surcharges[order].cumsum(), new.edf)
    scores[~is_cheap] = np.inf
    size = forced + int(scores[forced - 1 :].argmin())
    is_same = size == path.size and order.max() < size
    if is_same or not scores[size - 1] < working.score(loss + 2 * noise * surcharges.sum(), edf):
        return path
    plain = new.basis.first(size)
    return path.keeping(working, plain.terms) if likelihood_agrees(path, plain) else path


def _overshoots(basis: Factored) -> Floats:
    """Return the standard deviation of each term times its coefficient, over that of their sum."""
    spreads = np.linalg.norm(basis.factor[:, 1:], axis=1) * np.linalg.norm(basis.solve(), axis=1)
    return spreads / max(np.linalg.norm(basis.projections[1:]), 1e-300)
