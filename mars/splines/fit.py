"""A whole spline fit: terms, coefficients, bounds and noise, under the most probable family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.model import Model
from mars.partitioned import Partitioned
from mars.spline_equation import Spread
from mars.splines.complexity import gcv
from mars.splines.estimation.bagging import Estimate, fit_bags
from mars.splines.estimation.bounds import with_bounds
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.estimation.spread import study_residuals
from mars.splines.knots.grid import KnotGrid
from mars.splines.result import SplineFit, goodness
from mars.splines.selection import Selection, choose_size_by_cv, prepare, select_terms, trace_paths
from mars.splines.settings import Settings
from mars.splines.working import start_working, unbounded
from mars.stats.bayes import BayesianFit, with_noise_groups
from mars.stats.design import reweighted
from mars.stats.evidence import probabilities
from mars.stats.families import Family
from mars.stats.robust import without_fill_values
from mars.tables import Schema
from mars.terms import CONSTANT, Linear, Term

_QUANTILES_KEPT = 101


class _FamilyFit(NamedTuple):
    selection: Selection
    terms: tuple[Term, ...]
    posterior: BayesianFit

    @property
    def complexity(self) -> float:
        """C of GCV. Shape constraints may have changed the number of terms since pruning."""
        path, size = self.selection.backward, len(self.terms)
        return float(max(path.edf[min(path.size, size) - 1], size))

    @property
    def score(self) -> float:
        """The log evidence, and the log prior of a structure that took this much search."""
        return self.posterior.log_evidence - (self.complexity - len(self.terms))


def fit_splines(
    rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
) -> SplineFit:
    for family in families if settings.constraints.monotone else ():
        family.direction()  # refuses what has none
    if settings.noise_groups > 1:
        families = with_noise_groups(families)
    if all(family.weighs_by_residual for family in families):
        rows = without_fill_values(rows)
    rows, grid = prepare(rows, schema, settings)
    fits = [_fit_family(rows, grid, family, settings) for family in families]
    chances = probabilities([each.score for each in fits]) if len(families) > 1 else [1.0]
    best = fits[int(np.nan_to_num(chances).argmax())]
    selection, fit = best.selection, best.posterior.fit
    estimate = Estimate(best.terms, fit.coefs, fit.unscaled_covariance, fit.deviance)
    if settings.n_bags > 1:
        estimate = fit_bags(rows, selection, fit)
    forward, backward = trace_paths(selection)
    if selection.cv_error is not None:
        backward = replace(backward, cv_error=selection.cv_error)
    return SplineFit(
        _describe(rows, best, estimate),
        response_names=None,
        forward_path=forward,
        backward_path=backward,
        stop_reason=selection.forward.stop_reason,
        **goodness(forward, *_losses(best, estimate, forward.null_loss)),
        n_rows=fit.count,
        log_evidence=best.posterior.log_evidence,
        alpha=best.posterior.alpha,
        beta=best.posterior.beta,
        family_probabilities=dict(zip(_labels(families), map(float, chances), strict=True)),
        column_summary=grid.summary.thinned(_QUANTILES_KEPT),
        feature_stability=estimate.stability,
        strict_features=tuple(
            j for j, mode in enumerate(settings.extrapolation) if mode == "error"
        ),
        is_shaped=settings.smooth or bool(settings.constraints.monotone),
    )


def _losses(best: _FamilyFit, estimate: Estimate, null: float) -> tuple[float, float, float]:
    """Return the loss, that of the constant, and GCV as pruning reckons it."""
    selection, fit = best.selection, best.posterior.fit
    start, shares = selection.start, selection.working.scale**2
    if fit.family.free_shapes and start.fitted:  # the deviance depends on them, and they have moved
        null = float(start.deviance_of([CONSTANT], start.fitted.coefs, fit.family) @ shares)
    loss = float(estimate.deviance @ shares)
    if len(estimate.terms) == 1 and not fit.family.least_squares:
        null = loss  # two fits of a constant differ only in where they stopped
    return loss, null, float(gcv(loss, best.complexity, fit.count))


def _labels(families: Sequence[Family]) -> list[str]:
    names = [family.name for family in families]
    return [f.name if names.count(f.name) == 1 else repr(f) for f in families]


def _fit_family(
    rows: Partitioned, grid: KnotGrid, family: Family, settings: Settings
) -> _FamilyFit:
    def fit_terms(searched: Partitioned) -> _FamilyFit:
        selection = select_terms(start_working(searched, grid, family, settings))
        if settings.pruning == "cv":
            selection = choose_size_by_cv(rows, selection)
        working = selection.working if searched is rows else replace(selection.working, source=rows)
        return _FamilyFit(selection, *fit_shaped(working, selection.chosen))

    found = fit_terms(rows)
    if settings.noise_groups > 1:
        # Search again, now that the noisier groups are known to count for less.
        precision = found.posterior.beta.mean(axis=1)
        (total,) = rows.total(lambda part: (reweighted(precision, part).weight.sum(),))
        weighted = rows.map(partial(reweighted, precision * found.posterior.fit.count / total))
        found = fit_terms(weighted)
    return found


def _describe(rows: Partitioned, best: _FamilyFit, estimate: Estimate) -> Model:
    fit, working, cv_error = best.posterior.fit, best.selection.working, best.selection.cv_error
    family, grid = fit.family, working.grid
    terms, coefs, unscaled = _plain_lines(estimate, grid)
    equation = unbounded(terms, coefs, grid.rules)
    low, high, spread, deviance = study_residuals(rows, equation, family, grid, estimate.deviance)
    # The search for the terms used degrees of freedom too, which inflates the covariance.
    edf = min(best.complexity, max(len(best.terms), fit.count / 2))
    dof = max(fit.count - edf, 1.0)
    dispersion = family.dispersion(deviance, dof)
    if cv_error is not None and family.has_dispersion:
        # Held-out rows may be worse than GCV expects, as where rows come in runs.
        expected = float(estimate.deviance @ working.scale**2) * fit.count / dof**2
        if 0 < expected < (found := cv_error[best.selection.backward.size - 1]) < np.inf:
            dispersion = dispersion * (found / expected)
    variance = family.score_variance(dispersion) * edf / len(best.terms)
    equation = with_bounds(equation, low, high, working)
    if spread:
        spread = Spread(replace(spread.root, rules=equation.rules))
    covariance = unscaled * variance[:, None, None]
    return Model(grid.schema, equation, family, dispersion, covariance, dof, spread)


def _plain_lines(estimate: Estimate, grid: KnotGrid) -> tuple[tuple[Term, ...], Floats, Floats]:
    """Write a * (x - origin) as a * x, unless the intercept would then cancel it."""
    terms, shift = list(estimate.terms), np.zeros(len(estimate.terms))
    for m, term in enumerate(terms):
        if term.degree != 1 or not term.factors[0].is_line:
            continue
        origin, (j,) = term.factors[0].origin, term.columns
        span = grid.summary.high[j] - grid.summary.low[j]
        if origin and grid.schema.columns[j].kind == "number" and abs(origin) <= 100 * span:
            terms[m], shift[m] = Term((Linear(j),)), -origin
    if not shift.any():
        return estimate[:3]
    change = np.eye(len(terms))
    change[0] += shift
    covariance = change @ estimate.unscaled_covariance @ change.T
    return tuple(terms), change @ estimate.coefs, covariance
