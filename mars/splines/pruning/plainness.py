"""Preferring the plainer of two near-equal models: main effects to products, and no giants.

A giant is a term that varies more than the whole equation, so that others must cancel it.
"""

import numpy as np

from mars.arrays import Floats, Ints
from mars.splines.pruning.backward import Backward
from mars.splines.pruning.knot_moves import likelihood_agrees
from mars.splines.working import Factored
from mars.stats.linalg import eliminate
from mars.terms import Term, used_columns

_ORPHAN_EDF = 1.5  # for a product on a column that has no main effect
_MOST_COST = 0.01  # of the criterion
_GIANT_EDF = 5.0  # for each factor of e by which a term outgrows the equation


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
    inflation, noise = (
        path.inflations(pool.terms),
        working.noise(working.loss(kept), path.edf[path.size - 1]),
    )

    def scores(order: Ints, extra: Floats) -> Floats:
        own = Backward(working, pool.take(order), forced, path.size, inflation[order])
        return working.score(working.losses(own.basis) + 2 * noise * extra[order].cumsum(), own.edf)

    prices = (working.complexity.typical_costs(pool.terms) + surcharges) * inflation
    old, new = np.arange(path.size), eliminate(pool.factor, pool.projections, forced, prices).order
    new = new[: path.size]
    is_cheap = scores(new, 0 * surcharges) <= (1 + _MOST_COST) * path.scores()[path.size - 1]
    found = np.where(is_cheap, scores(new, surcharges), np.inf)
    size = forced + int(found[forced - 1 :].argmin())
    if set(new[:size]) == set(old) or not found[size - 1] < scores(old, surcharges)[-1]:
        return path
    plain = pool.take(new[:size])
    return path.keeping(working, plain.terms) if likelihood_agrees(path, plain) else path


def _overshoots(basis: Factored) -> Floats:
    """Return the standard deviation of each term times its coefficient, over that of their sum."""
    spreads = np.linalg.norm(basis.factor[:, 1:], axis=1) * np.linalg.norm(basis.solve(), axis=1)
    return spreads / max(np.linalg.norm(basis.projections[1:]), 1e-300)
