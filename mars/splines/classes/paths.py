"""The nested models of a fit of many classes, and the choice among them by cross-validation."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from mars.arrays import Floats
from mars.splines.classes.joint import Joint
from mars.splines.classes.posterior import as_selection, edf_along, factored
from mars.splines.classes.pruning import Ranking
from mars.splines.classes.selection import Choice, choose_terms
from mars.splines.paths import Linearisation, TermPath, make_path
from mars.splines.selection import cross_validated
from mars.splines.working import Factored, Working
from mars.stats.dependence import Dependence


def trace_path(choice: Choice) -> tuple[Joint, TermPath]:
    """Return the chosen fit with its weakest terms last, and the path that goes through it.

    The likelihood is fitted on all the terms, the chosen ones, half of those, a quarter and so on.
    """
    chosen = choice.chosen
    fits = [Ranking.of(chosen).first_terms(len(chosen.terms))]
    while (size := len(fits[0].terms) // 2) >= chosen.forced:
        fits.insert(0, _first(fits[0], size))
    chosen, grown, start = fits[-1], _grown(choice), choice.chosen.start
    terms = (*chosen.terms, *(term for term in grown.terms if term not in chosen.terms))
    order = np.array([grown.terms.index(term) for term in terms])
    stages = [(fit.coefs, fit.fit.deviance) for fit in fits if len(fit.terms) > 1]
    stages = [(start.centre[None], start.deviance), *stages]
    if len(terms) > len(chosen.terms):
        stages.append((grown.coefs[order], grown.fit.deviance))
    working = as_selection(chosen).working
    whole = factored(working, terms, grown.fit.ridge[order], grown.coefs[order])
    linearisations: list[Linearisation] = []
    for coefs, deviance in stages:
        factor = whole.factor[: len(coefs), : len(coefs)]
        basis = Factored(terms[: len(coefs)], factor, factor.T @ coefs)
        earlier = linearisations[-1].losses if linearisations else np.array([deviance])
        linearisations.append(Linearisation(basis, _losses(basis, deviance, earlier)))
    free = np.vstack([chosen.fit.free, grown.fit.free[order[len(chosen.terms) :]]])
    edf = edf_along(working, terms, free)
    return chosen, make_path(linearisations, working, edf, start.deviance, edf[0])


def _first(joint: Joint, size: int) -> Joint:
    # Half of a fit's terms can be far worse than none, so it is better to start from none.
    coefs = np.zeros_like(joint.fit.coefs)
    coefs[0] = joint.start.centre - joint.start.centre.mean()
    return joint.taken(np.arange(size), joint.fit.free, coefs)


def _grown(choice: Choice) -> Joint:
    """Under `max_terms`, make up the number from the terms that the searches pruned."""
    pool = choice.pool
    room = max((pool.start.settings.max_terms or 0) - len(pool.terms), 0)
    spare = {t: each for each in choice.proposals for t in each.pruned if t not in pool.terms}
    added = [each._replace(terms=[term]) for term, each in islice(spare.items(), room)]
    return pool.extended(added) if added else pool


def _losses(basis: Factored, deviance: float, earlier: Floats) -> Floats:
    """Share the fall in deviance since the last fit among the new terms, by their projections."""
    gains = (basis.projections[len(earlier) :] ** 2).sum(axis=1).cumsum()
    shares = gains / (gains.max(initial=0) or 1)
    return np.append(earlier, earlier[-1] + shares * (deviance - earlier[-1]))


def sized_by_cv(
    choice: Choice, chosen: Joint, path: TermPath, dependences: Sequence[Dependence]
) -> tuple[Joint, Floats]:
    """Return the fit at the best size on the path, and each size's mean held-out deviance."""

    def path_of(start: Working) -> TermPath:
        return trace_path(choose_terms(start))[1]

    size, errors = cross_validated(
        chosen.start, dependences, path_of, chosen.forced, len(path.terms)
    )
    if size != len(chosen.terms):
        larger = chosen if size < len(chosen.terms) else _grown(choice)
        order = np.array([larger.terms.index(term) for term in path.terms[:size]])
        chosen = larger.taken(order, larger.fit.free, larger.fit.coefs)
    return chosen, errors
