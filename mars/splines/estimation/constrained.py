"""Gives the chosen terms the shape that was asked for: smooth, monotone, or both."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from mars.splines.estimation.coefficients import fit_coefficients
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.face import MonotoneFit, fit_monotone, link_directions, overdispersion
from mars.splines.monotone.reselection import reselect_terms
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit
from mars.terms import Term

_EVEN = 0.1  # noise variances within which two fits of a likelihood are the same


def fit_shaped(
    working: Working, basis: Factored, grid: KnotGrid, settings: Settings
) -> tuple[tuple[Term, ...], BayesianFit]:
    """Return the final terms, the constant first, and their fit."""
    directions = link_directions(working.family, settings.constraints.monotone)
    if not directions:
        if settings.smooth:
            basis = working.factorise(smoothed(basis.terms, grid, ()))
        return basis.terms, fit_coefficients(working, basis, settings)
    found = _reselected_fit(working, basis, grid, directions, settings)
    if settings.smooth:
        basis = found.working.factorise(smoothed(found.basis.terms, grid, directions))
        found = fit_monotone(found.working, basis, grid, directions, settings)
    return found.basis.terms, found.posterior


def _reselected_fit(
    working: Working,
    basis: Factored,
    grid: KnotGrid,
    directions: Mapping[int, int],
    settings: Settings,
) -> MonotoneFit:
    shape = grid, directions, settings
    if settings.pruning == "none":
        return fit_monotone(working, basis, *shape)
    if working.family.least_squares:
        reselected = reselect_terms(working, basis, *shape)
        return fit_monotone(working, reselected.basis if reselected else basis, *shape)
    # Near separation the quadratic thinks even vital terms worthless, so the likelihood decides.
    found = fit_monotone(working, basis, *shape)
    if not (reselected := reselect_terms(found.working, found.basis, *shape)):
        return found
    trial = fit_monotone(found.working, reselected.basis, *shape)
    rise = (trial.loss - found.loss) / overdispersion(found.working)
    return trial if rise + 2 * reselected.extra_edf * len(working.scale) <= _EVEN else found


def smoothed(terms: Sequence[Term], grid: KnotGrid, monotone: Collection[int]) -> list[Term]:
    """Round each corner up to halfway to the next knot among terms of the same columns.

    All terms that hold a monotone column share their side knots. Rounding is then a weighted
    average of nearby values of their sum, and so keeps it monotone.
    """
    groups = [
        None if any(j in monotone for j in term.columns) else frozenset(term.columns)
        for term in terms
    ]
    knots: dict[Hashable, dict[int, set[float]]] = {group: defaultdict(set) for group in groups}
    for group, term in zip(groups, terms, strict=True):
        for j, knot in (knot for factor in term.factors for knot in factor.knots):
            knots[group][j].add(knot)
    low = grid.summary.low
    high = np.where(grid.rules.ranks, low, grid.summary.high)  # nothing lies between two levels
    return [
        Term(tuple(factor.rounded(knots[group], low, high) for factor in term.factors))
        for group, term in zip(groups, terms, strict=True)
    ]
