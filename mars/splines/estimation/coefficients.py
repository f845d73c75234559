"""The final coefficients of the chosen terms, with their posterior and evidence."""

from dataclasses import replace

import numpy as np

from mars.splines.search.forward import forced_terms
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit, fit_bayesian
from mars.stats.design import Design
from mars.stats.glm import fit_gram, fit_linear
from mars.stats.solvers import LinearFit

# Below this ratio, of a pivot to its column or of the loss to the total, the Gram matrix has
# lost half its digits, and the solution is refined on the rows.
_TRUSTED = 1e-7
_PRIOR_MULTIPLIER = 2.0  # the search picked the terms whose coefficients came out large
_MOST_RISE = 2.0  # in deviance by shrinking, in noise variances a term: more than it could win back
_WEAKER_MULTIPLIERS = 1.0, 0.5, 0.25


def fit_coefficients(working: Working, basis: Factored, design: Design) -> BayesianFit:
    settings, grouping = working.settings, working.settings.prior or "shared"
    grouping, multiplier = ("shared", _PRIOR_MULTIPLIER) if grouping == "auto" else (grouping, 1.0)
    unshrunk = _maximum_likelihood(working, basis, design, tol=1e-2 if settings.prior else 1e-10)
    groups = [term.degree for term in basis.terms] if grouping == "degree" else grouping
    given = settings.constraints
    if settings.prior == "auto" and given.forced and not given.forced_were_found:
        forced = set(forced_terms(working))
        groups = [-1 if term in forced else 0 for term in basis.terms]
    found = fit_bayesian(
        design, unshrunk.family, groups, settings.noise_groups, unshrunk, 1e-2, multiplier
    )
    if settings.prior == "auto" and settings.noise_groups == 1 and not settings.classic:
        # The hinges of a wave have large coefficients that cancel, which a shared prior takes for
        # chance: it would flatten what the search has found.
        noise = working.noise(working.loss(basis), len(basis.terms))
        most = _MOST_RISE * noise * sum(map(working.charges.inflation, basis.terms))
        # But between two classes, a large rise is usually the prior holding off a separation.
        holds_off = working.labels and len(working.scale) == 1 and not working.complexity.curves
        for weaker in () if working.separated or holds_off else _WEAKER_MULTIPLIERS:
            if (found.fit.deviance - unshrunk.deviance) @ working.scale**2 <= most:
                break
            found = fit_bayesian(design, unshrunk.family, groups, 1, unshrunk, 1e-2, weaker)
    if settings.prior is None and settings.noise_groups == 1:
        return replace(found, fit=unshrunk)
    return found


def _maximum_likelihood(working: Working, basis: Factored, design: Design, tol: float) -> LinearFit:
    if working.family.least_squares:
        factor = basis.factor
        gram = factor @ factor.T
        left = working.squares - np.einsum("ij,ij->j", basis.projections, basis.projections)
        pivots = factor.diagonal() ** 2 / gram.diagonal()
        if pivots.min() > _TRUSTED and (left > _TRUSTED * working.squares).all():
            moments = factor @ basis.projections / working.scale
            fit = fit_gram(gram, moments, working.squares / working.scale**2, working.count)
            fit.coefs[0] += working.centre
            return replace(fit, family=working.family) if working.family.resolution else fit
    start = None if working.separated else working.coefs(basis)
    return fit_linear(design, working.family, start=start, tol=tol)
