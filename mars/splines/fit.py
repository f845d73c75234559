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
from mars.splines.cross_validation import choose_size_by_cv
from mars.splines.estimation.bagging import effect_stability, fit_bags
from mars.splines.estimation.bounds import clear_of_pole, with_bounds
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.estimation.spread import (
    deviance_under,
    fit_spread,
    fitted_range,
    measure_residuals,
)
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.extrapolation import clamped_monotone
from mars.splines.monotone.face import link_directions
from mars.splines.result import SplineFit, goodness
from mars.splines.selection import Selection, prepare, select_terms, trace_paths
from mars.splines.settings import Settings
from mars.splines.summary import ColumnSummary
from mars.splines.working import unbounded
from mars.stats.bayes import BayesianFit, with_noise_groups
from mars.stats.design import reweighted
from mars.stats.evidence import column_variances, probabilities
from mars.stats.families import Family
from mars.stats.linalg import Cholesky
from mars.tables import Schema
from mars.terms import CONSTANT, Term

_QUANTILES_KEPT = 101


class _FamilyFit(NamedTuple):
    selection: Selection
    terms: tuple[Term, ...]
    posterior: BayesianFit
    cv_error: Floats | None

    @property
    def complexity(self) -> float:
        """C of GCV. Shape constraints may have changed the number of terms since pruning."""
        edf = self.selection.backward.edf[min(self.selection.size, len(self.terms)) - 1]
        return float(max(edf, len(self.terms)))

    @property
    def score(self) -> float:
        """The log evidence, and the log prior of a structure that took this much search."""
        return self.posterior.log_evidence - (self.complexity - len(self.terms))


class _Estimate(NamedTuple):
    terms: tuple[Term, ...]
    coefs: Floats
    unscaled_covariance: Floats
    deviance: Floats


def fit_splines(
    rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
) -> SplineFit:
    for family in families:
        link_directions(family, settings.constraints.monotone)  # refuses what has no direction
    if settings.noise_groups > 1:
        families = with_noise_groups(families)
    rows, grid = prepare(rows, schema, settings)
    fits = [_fit_family(rows, schema, grid, family, settings) for family in families]
    chances = probabilities([each.score for each in fits]) if len(families) > 1 else [1.0]
    best = fits[int(np.nan_to_num(chances).argmax())]
    selection, fit = best.selection, best.posterior.fit
    estimate = _Estimate(best.terms, fit.coefs, fit.unscaled_covariance, fit.deviance)
    stability = None
    if settings.n_bags > 1:
        estimate, stability = _bagged(rows, schema, grid, best, settings)
    forward, backward = trace_paths(selection)
    return SplineFit(
        _describe(rows, schema, grid, best, estimate, settings),
        forward,
        backward if best.cv_error is None else replace(backward, cv_error=best.cv_error),
        selection.forward.stop_reason,
        **goodness(forward, *_losses(best, estimate, forward.null_loss)),
        n_rows=fit.count,
        log_evidence=best.posterior.log_evidence,
        alpha=best.posterior.alpha,
        beta=best.posterior.beta,
        family_probabilities=dict(zip(_labels(families), map(float, chances), strict=True)),
        column_summary=grid.summary.thinned(_QUANTILES_KEPT),
        feature_stability=stability,
        strict_features=settings.strict_columns(len(schema.columns)),
        is_shaped=settings.smooth or bool(settings.constraints.monotone),
    )


def _losses(best: _FamilyFit, estimate: _Estimate, null: float) -> tuple[float, float, float]:
    """Return the loss, that of the constant, and GCV as pruning reckons it."""
    selection, fit = best.selection, best.posterior.fit
    start, shares = selection.start, selection.working.scale**2
    if fit.family.free_shapes and start.fitted:  # the deviance depends on them, and they have moved
        null = float(start.deviance_of([CONSTANT], start.fitted.coefs, fit.family) @ shares)
    loss = float(estimate.deviance @ shares)
    if len(estimate.terms) == 1 and not fit.family.least_squares:
        null = loss  # two fits of a constant differ only in where they stopped
    expected = loss + selection.backward.allowance[selection.size - 1 : selection.size]
    return loss, null, float(gcv(expected, np.array([best.complexity]), fit.count)[0])


def _labels(families: Sequence[Family]) -> list[str]:
    names = [family.name for family in families]
    return [f.name if names.count(f.name) == 1 else repr(f) for f in families]


def _fit_family(
    rows: Partitioned, schema: Schema, grid: KnotGrid, family: Family, settings: Settings
) -> _FamilyFit:
    found = _fit_terms(rows, rows, schema, grid, family, settings)
    if settings.noise_groups > 1:
        # Search again, now that the noisier groups are known to count for less.
        precision = found.posterior.beta.mean(axis=1)
        (total,) = rows.total(lambda part: (reweighted(precision, part).weight.sum(),))
        weighted = rows.map(partial(reweighted, precision * found.posterior.fit.count / total))
        found = _fit_terms(weighted, rows, schema, grid, family, settings)
    return found


def _fit_terms(
    searched: Partitioned,
    rows: Partitioned,
    schema: Schema,
    grid: KnotGrid,
    family: Family,
    settings: Settings,
) -> _FamilyFit:
    selection, cv_error = select_terms(searched, grid, family, settings), None
    if settings.pruning == "cv":
        selection, cv_error = choose_size_by_cv(rows, schema, selection, settings)
    basis, working = selection.chosen, selection.working
    if searched is not rows:
        working = replace(working, source=rows)
    return _FamilyFit(selection, *fit_shaped(working, basis, grid, settings), cv_error)


def _bagged(
    rows: Partitioned, schema: Schema, grid: KnotGrid, whole: _FamilyFit, settings: Settings
) -> tuple[_Estimate, Floats]:
    working = whole.selection.working
    bagged = fit_bags(rows, schema, grid, whole.selection, settings)
    coefs, family = bagged.coefs.mean(axis=0), whole.posterior.fit.family
    gram = working.sums(bagged.terms)[0]
    # The bags' terms overlap, so a ridge sets the scale, and the single fit the total variance.
    ridge = 1e-3 * gram[0, 0] * column_variances(gram)
    ridge[0] = 0
    inverse = Cholesky(gram + np.diag(ridge)).inverse()
    inverse *= len(whole.terms) / (inverse * gram).sum()
    deviance = working.deviance_of(bagged.terms, coefs, family)
    estimate = _Estimate(bagged.terms, coefs, np.array([inverse] * len(deviance)), deviance)
    return estimate, effect_stability(bagged, gram, len(grid.rules.fill))


def _describe(
    rows: Partitioned,
    schema: Schema,
    grid: KnotGrid,
    best: _FamilyFit,
    estimate: _Estimate,
    settings: Settings,
) -> Model:
    fit, family = best.posterior.fit, best.posterior.fit.family
    terms, coefs, unscaled, deviance = _plain_lines(estimate, schema, grid.summary)
    equation = unbounded(terms, coefs, grid.rules)
    residuals = measure_residuals(rows, equation, family)
    fitted = fitted_range(residuals)
    spread = None
    if family.has_dispersion and len(grid.variables):
        spread = fit_spread(residuals, (fitted[0] + fitted[1]) / 2, equation, grid)
    if spread:
        deviance = deviance_under(residuals, spread, family)
    # The search for the terms used degrees of freedom too, which inflates the covariance.
    edf = min(best.complexity, max(len(best.terms), fit.count / 2))
    dof = max(fit.count - edf, 1.0)
    dispersion = family.dispersion(deviance, dof)
    if best.cv_error is not None and family.has_dispersion:
        dispersion = dispersion * _held_out_excess(best, estimate, dof)
    variance = family.score_variance(dispersion) * edf / len(best.terms)
    equation = with_bounds(equation, fitted, schema, grid, settings)
    equation = clear_of_pole(equation, fitted, family.link)
    directions = link_directions(family, settings.constraints.monotone)
    equation = clamped_monotone(equation, grid.summary, directions)
    if spread:
        spread = Spread(replace(spread.root, rules=equation.rules))
    return Model(
        schema, equation, family, dispersion, unscaled * variance[:, None, None], dof, spread
    )


def _held_out_excess(best: _FamilyFit, estimate: _Estimate, dof: float) -> float:
    """Return how much worse held-out rows were than GCV expects, as where rows come in runs."""
    loss = float(estimate.deviance @ best.selection.working.scale**2)
    expected = loss * best.posterior.fit.count / dof**2
    found = float(best.cv_error[best.selection.size - 1])  # type: ignore[index]
    return found / expected if 0 < expected < found < np.inf else 1.0


def _plain_lines(estimate: _Estimate, schema: Schema, summary: ColumnSummary) -> _Estimate:
    """Write a * (x - origin) as a * x, unless the intercept would then cancel it."""
    terms, shift = list(estimate.terms), np.zeros(len(estimate.terms))
    for m, term in enumerate(terms):
        line, origin = term.factors[0].uncentred() if term.degree == 1 else (None, 0.0)
        spans = (summary.high[j] - summary.low[j] for j in term.columns)
        numbers = all(schema.columns[j].kind == "number" for j in term.columns)
        if line and origin and numbers and abs(origin) <= 100 * min(spans):
            terms[m], shift[m] = Term((line,)), -origin
    if not shift.any():
        return estimate
    change = np.eye(len(terms))
    change[0] += shift
    covariance = change @ estimate.unscaled_covariance @ change.T
    return _Estimate(tuple(terms), change @ estimate.coefs, covariance, estimate.deviance)
