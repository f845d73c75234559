"""The `Model` of a spline fit: its equation with bounds, its noise, and its covariance."""

from dataclasses import replace
from functools import partial
from math import inf, log
from typing import Any, NamedTuple, cast

import numpy as np

from mars.arrays import Bools, Floats
from mars.model import Model
from mars.partitioned import Partitioned
from mars.residuals import weighting_of, with_errors
from mars.rows import Rows
from mars.spline_equation import SplineEquation, Spread
from mars.splines.estimation.bagging import Estimate
from mars.splines.estimation.bounds import with_bounds
from mars.splines.estimation.forecast import continued, horizon_of, steered
from mars.splines.estimation.spread import study_residuals
from mars.splines.knots.grid import KnotGrid
from mars.splines.pruning.levels import Levels
from mars.splines.pruning.pooling import Pooled
from mars.splines.result import SplineFit
from mars.splines.selection import Selection
from mars.splines.wandering import wandering_variance
from mars.splines.working import Working, spline_design, unbounded
from mars.stats.bayes import BayesianFit
from mars.stats.dependence import Dependence, tame_range
from mars.stats.errors import Errors
from mars.terms import Linear, Term, used_columns

# The rest of a term's charge keeps chance out, and says nothing of the error of one that got in.
_MOST_TERM_DOF = 4.0
_WEIGHT_DOF = 2.0  # for each weight, and the ones that narrowly failed
_QUANTILES_KEPT = 101


class FamilyFit(NamedTuple):
    selection: Selection
    terms: tuple[Term, ...]
    posterior: BayesianFit
    rows: Partitioned  # with the cells of the dependences
    dependences: tuple[Dependence, ...]
    pooled: Pooled | None = None  # if the terms were fitted beside the effects of categories

    @property
    def effects(self) -> list[Levels]:
        return list(self.pooled.effects.values()) if self.pooled else []

    @property
    def complexity(self) -> float:
        """C of GCV. Shape constraints may have changed the number of terms since pruning."""
        if self.pooled:
            return self.pooled.edf
        path, size = self.selection.backward, len(self.terms)
        return float(max(path.edf[min(path.size, size) - 1], size))

    @property
    def estimate(self) -> Estimate:
        fit = self.posterior.fit
        return self.with_effects(
            Estimate(self.terms, fit.coefs, fit.unscaled_covariance, fit.deviance)
        )

    def with_effects(self, estimate: Estimate) -> Estimate:
        """Append the pooled effects. Their doubt lies in their values."""
        if not self.pooled:
            return estimate
        effects = tuple(Term((each.effect,)) for each in self.effects)
        more, stability = (0, len(effects)), estimate.stability
        if stability is not None:  # every bag has them
            stability = stability.copy()
            stability[self.pooled.working.grid.schema.sources(self.pooled.effects)] = 1
        return estimate._replace(
            terms=estimate.terms + effects,
            stability=stability,
            coefs=np.pad(estimate.coefs, [more, (0, 0)], constant_values=1),
            unscaled_covariance=np.pad(estimate.unscaled_covariance, [(0, 0), more, more]),
        )

    @property
    def log_evidence(self) -> float:
        working = self.selection.working
        weights = working.grid.schema.weights(used_columns(self.terms))
        occam = sum(each.log_occam for each in self.effects) - weights * log(working.count) / 2
        return self.posterior.log_evidence + occam

    @property
    def score(self) -> float:
        """The log evidence, and the log prior of a structure that took this much search."""
        return self.posterior.log_evidence - (self.complexity - len(self.terms))


def result_of(best: FamilyFit, estimate: Estimate, sample: Rows, **of_search: Any) -> SplineFit:
    """Return all that the fit leaves, given the fields that describe its search."""
    model, working = _model_of(best, estimate, sample), best.selection.working
    settings, posterior = working.settings, best.posterior
    # Pooled effects, and the terms that steer a forecast, have no prior on their coefficients.
    added = len(best.effects) + model.covariance.shape[1] - len(estimate.terms)
    return SplineFit(
        model,
        response_names=None,
        n_rows=posterior.fit.count,
        log_evidence=best.log_evidence,
        alpha=np.pad(posterior.alpha, [(0, added), (0, 0)]) if added else posterior.alpha,
        beta=posterior.beta,
        column_summary=working.grid.summary.thinned(_QUANTILES_KEPT),
        feature_stability=estimate.stability,
        strict_features=tuple(
            j for j, mode in enumerate(settings.extrapolation) if mode == "error"
        ),
        is_shaped=settings.smooth or bool(settings.constraints.monotone),
        **of_search,
    )


def _model_of(best: FamilyFit, estimate: Estimate, sample: Rows) -> Model:
    fit, working, cv_error = best.posterior.fit, best.selection.working, best.selection.cv_error
    family, grid, settings = fit.family, working.grid, working.settings
    terms, coefs, unscaled = _plain_lines(estimate, grid)
    equation = unbounded(terms, coefs, grid.rules)
    weighting = weighting_of(sample, equation, family, settings.weight_unit, settings.frequencies)
    low, high, spread, deviance = study_residuals(
        best.rows, equation, family, working, weighting, estimate.deviance
    )
    # The search for the terms used degrees of freedom too.
    edf = min(best.complexity, max(len(best.terms), fit.count / 2))
    dof = max(fit.count - edf, 1.0)
    dispersion = family.dispersion(deviance, dof)
    if cv_error is not None and family.has_dispersion:
        # Held-out rows may be worse than GCV expects.
        expected = float(estimate.deviance @ working.scale**2) * fit.count / dof**2
        if 0 < expected < (found := cv_error[best.selection.backward.size - 1]) < np.inf:
            dispersion = dispersion * (found / expected)
    own = len(terms) - len(best.effects)  # an effect's coefficient is 1 for certain
    covariance = unscaled[:, :own, :own] * family.score_variance(dispersion)[:, None, None]
    model = Model(grid.schema, equation, family, dispersion, covariance, dof, spread)
    design_of = partial(spline_design, terms=terms[:own], rules=grid.rules)
    search = _search_of(best, own)
    model = with_errors(model, best.rows, design_of, best.dependences, weighting, *search)
    covariance = np.zeros(unscaled.shape)
    covariance[:, :own, :own] = model.covariance
    # The intercept bears the doubt about the terms.
    covariance[:, 0, 0] += best.selection.backward.dropped_variance()
    # And that about the weights of scores, averaged over the rows.
    weights = grid.schema.weights(used_columns(terms)) * _WEIGHT_DOF
    covariance[:, 0, 0] += weights * model.score_variance / working.weight
    covariance[:, 0, 0] += wandering_variance(best.selection)
    errors = replace(cast(Errors, model.errors), levels=tuple(e.errors for e in best.effects))
    model = replace(model, covariance=covariance, errors=errors)
    equation = with_bounds(equation, low, high, working, best.selection.chosen)
    if times := _times(working, best.dependences):
        model, equation = _forecasting(model, equation, best, times, sample, edf)
    if spread:
        spread = Spread(replace(spread.root, rules=equation.rules))
    return replace(model, equation=equation, spread=spread)


def _search_of(best: FamilyFit, terms: int) -> tuple[Bools, float]:
    """Return which terms were searched for, and their degrees of freedom over their number."""
    path, size = best.selection.backward, len(best.terms)
    edf = path.working.complexity.counting(path.basis.terms[:size]).edf[-1]
    edf = min(max(edf, size), max(size, path.working.count / 2))
    searched = np.arange(terms) >= path.forced
    return searched, min((edf - path.forced) / max(size - path.forced, 1), _MOST_TERM_DOF)


def _times(working: Working, dependences: tuple[Dependence, ...]) -> list[int]:
    """Return the column along which errors run, and then the dates."""
    grid, summary = working.grid, working.grid.summary
    if working.settings.dependence is None or (grid.schema.all_numbers and not dependences):
        return []
    orders = [each.columns[0] for each in dependences if each.kind == "order"]
    dates = [j for j, column in enumerate(grid.schema.columns) if column.kind == "datetime"]
    varied = (j for j in dict.fromkeys(orders + dates) if summary.low[j] < summary.high[j])
    return [j for j in varied if not grid.rules.period[j] and summary.level_counts[j] is None]


def _forecasting(
    model: Model,
    equation: SplineEquation,
    best: FamilyFit,
    times: list[int],
    sample: Rows,
    edf: float,
) -> tuple[Model, SplineEquation]:
    """Continue the equation beyond the ends of the times, and give the model its horizon."""
    working, errors = best.selection.working, cast(Errors, model.errors)
    settings, summary = working.settings, working.grid.summary
    covariance = model.covariance
    for j in (j for j in times if settings.extrapolation[j] == "bounded"):
        given = settings.constraints
        is_ruled = settings.classic or settings.smooth or j in given.knots or j in given.monotone
        room = 0 if is_ruled else (settings.max_final_terms or inf) - equation.size
        equation = continued(
            equation, j, (tame_range(summary.quantiles[j])[0], summary.high[j]), sample.matrix, room
        )
        covariance = steered(covariance, equation, j, sample.matrix)
    if used := [j for j in times if j in errors.columns | used_columns(equation.terms)]:
        horizon = horizon_of(
            working, best.selection.chosen, equation, used[0], edf, errors.effect, sample.matrix
        )
        errors = replace(errors, horizon=horizon)
    return replace(model, covariance=covariance, errors=errors), equation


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
