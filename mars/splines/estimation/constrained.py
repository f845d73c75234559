"""Gives the chosen terms the shape that was asked for: smooth, monotone, or both."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from mars.splines.estimation.coefficients import fit_coefficients
from mars.splines.estimation.rewriting import without_cancelling
from mars.splines.monotone.face import MonotoneFit, fit_monotone, overdispersion
from mars.splines.monotone.reselection import reselect_terms
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit
from mars.terms import Term

_EVEN = 0.1  # noise variances within which two fits of a likelihood are the same


def fit_shaped(working: Working, basis: Factored) -> tuple[tuple[Term, ...], BayesianFit]:
    """Return the final terms, the constant first, and their fit."""
    if not working.directions:
        basis = _smoothed(working, basis.terms) if working.settings.smooth else basis
        basis = without_cancelling(working, basis)
        return basis.terms, fit_coefficients(working, basis, working.design(basis.terms))
    found = _reselected_fit(working, basis)
    if working.settings.smooth:
        found = fit_monotone(found.working, _smoothed(found.working, found.basis.terms))
    return found.basis.terms, found.posterior


def _reselected_fit(working: Working, basis: Factored) -> MonotoneFit:
    if working.settings.pruning == "none":
        return fit_monotone(working, basis)
    if working.family.least_squares:
        return fit_monotone(working, reselect_terms(working, basis)[0])
    # Near separation the quadratic thinks even vital terms worthless, so the likelihood decides.
    found = fit_monotone(working, basis)
    reselected, extra_edf = reselect_terms(found.working, found.basis)
    if reselected is found.basis:
        return found
    trial = fit_monotone(found.working, reselected)
    rise = (trial.loss - found.loss) / overdispersion(found.working)
    return trial if rise + 2 * extra_edf * len(working.scale) <= _EVEN else found


def _smoothed(working: Working, terms: Sequence[Term]) -> Factored:
    return working.factorise(rounded_terms(working, terms))


def rounded_terms(working: Working, terms: Sequence[Term]) -> list[Term]:
    """Round each corner up to halfway to the next knot among terms of the same columns.

    All terms that hold a monotone column share their side knots. Rounding is then a weighted
    average of nearby values of their sum, and so keeps it monotone.
    """
    grid, monotone = working.grid, set(working.directions)
    groups = [frozenset(t.columns) if monotone.isdisjoint(t.columns) else None for t in terms]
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
