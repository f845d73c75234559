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
from mars.splines.columns import column_notes
from mars.splines.estimation.bagging import Estimate
from mars.splines.estimation.bounds import with_bounds
from mars.splines.estimation.forecast import continued, horizon_of, steering
from mars.splines.estimation.rewriting import with_plain_lines
from mars.splines.estimation.spread import study_residuals
from mars.splines.pruning.levels import Levels
from mars.splines.pruning.pooling import Pooled
from mars.splines.result import SplineFit
from mars.splines.selection import Selection
from mars.splines.shapes import free_knots
from mars.splines.uncertainty import Uncertainty, uncertainty_of
from mars.splines.wandering import wandering_variance
from mars.splines.working import Working, spline_design, unbounded
from mars.stats.bayes import BayesianFit
from mars.stats.dependence import Dependence, tame_range
from mars.stats.design import TINY
from mars.stats.errors import Errors
from mars.stats.sandwich import with_selection
from mars.terms import CONSTANT, Term, used_columns

# The rest of a term's charge keeps chance out, and says nothing of the error of one that got in.
_MOST_TERM_DOF = 4.0
_WEIGHT_DOF = 2.0  # for each weight, and the ones that narrowly failed
# More terms trace curves, for which a band's errors serve, and whose knots would double a file.
_MOST_WITH_FREE_KNOTS = 40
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
    (model, uncertainty), working = _model_of(best, estimate, sample), best.selection.working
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
        uncertainty=uncertainty,
        column_notes=column_notes(
            working, estimate.terms, of_search["backward_path"], of_search["stop_reason"]
        ),
        is_shaped=settings.smooth or bool(settings.constraints.monotone),
        **of_search,
    )


def _model_of(
    best: FamilyFit, estimate: Estimate, sample: Rows
) -> tuple[Model, Uncertainty | None]:
    fit, working, cv_error = best.posterior.fit, best.selection.working, best.selection.cv_error
    family, grid, settings = fit.family, working.grid, working.settings
    if estimate.thresholds is not None:
        family = family.with_thresholds(estimate.thresholds)
    terms, coefs, unscaled = with_plain_lines(*estimate[:3], grid)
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
    searched, factor = _search_of(best, own)
    model = with_errors(model, best.rows, design_of, best.dependences, weighting, searched, 1.0)
    errors = replace(cast(Errors, model.errors), levels=tuple(e.errors for e in best.effects))
    # The intercept bears the variance from the terms that were dropped.
    dropped = best.selection.backward.dropped_variance() + wandering_variance(best.selection)
    uncertainty = None
    if len(dropped) == 1 and (settings.n_bags == 1 or best.pooled):
        uncertainty = _uncertainty(best, model, covariance[0], dropped, searched, factor)
    # In a band it also bears that from the weights of scores, averaged over the rows.
    weights = grid.schema.weights(used_columns(terms)) * _WEIGHT_DOF
    dropped = dropped + weights * model.score_variance / working.weight
    covariance = _completed(with_selection(model.covariance, searched, factor), len(terms), dropped)
    model = replace(model, covariance=covariance, errors=errors)
    equation = with_bounds(equation, low, high, working, best.selection.chosen)
    if times := _times(working, best.dependences):
        model, equation, change = _forecasting(model, equation, best, times, sample, edf)
        uncertainty = uncertainty and uncertainty.with_coefs(change)
    if spread:
        spread = Spread(replace(spread.root, rules=equation.rules))
    return replace(model, equation=equation, spread=spread), uncertainty


def _completed(covariance: Floats, size: int, of_intercept: Floats) -> Floats:
    """Add zeros for the effects, and a variance to each output's intercept."""
    whole, own = np.zeros((len(covariance), size, size)), covariance.shape[1]
    whole[:, :own, :own] = covariance
    whole[:, 0, 0] += of_intercept
    return whole


def _uncertainty(
    best: FamilyFit, model: Model, plain: Floats, dropped: Floats, searched: Bools, factor: float
) -> Uncertainty:
    """`plain` is the model's covariance for even, independent noise."""
    equation, working = cast(SplineEquation, model.equation), best.selection.working
    settings, given, own = working.settings, working.settings.constraints, len(plain)
    covariance = model.covariance[0]
    if best.pooled:
        covariance = covariance + best.pooled.between_levels((CONSTANT, *equation.terms[: own - 1]))
    inflation = covariance.diagonal() / np.maximum(plain.diagonal(), TINY)
    fixed = free_knots(given.forced)
    knots = [k for k in free_knots(equation.terms) if k not in fixed and k[0] not in given.knots]
    knots *= settings.n_bags == 1  # those of bags are averaged over, not estimated
    model = replace(model, covariance=_completed(covariance[None], len(equation.coefs), dropped))
    is_searched = (settings.max_terms or inf) > best.selection.backward.forced
    # A saved fit must say nothing of an unused column, so that one takes the most that any could.
    lines = np.full(len(model.schema.given.columns), cast(Errors, model.errors).effect, float)
    used = model.schema.sources(used_columns(equation.terms))
    lines[used] = working.charges.effects[used] if working.charges.dependences else 1.0
    lines *= working.level * is_searched
    found = uncertainty_of(model, best.rows, working.grid.summary, knots, inflation, lines)
    by_band = settings.n_bags > 1 or own > _MOST_WITH_FREE_KNOTS
    searched = np.pad(searched, (0, len(best.effects)))
    return found.after_selection(equation.coefs[:, 0], searched, factor, by_band)


def _search_of(best: FamilyFit, terms: int) -> tuple[Bools, float]:
    """Return which terms were searched for, and their degrees of freedom over their number."""
    path, size = best.selection.backward, len(best.terms)
    edf = path.working.complexity.counting(path.basis.terms[:size]).edf[-1]
    edf = min(max(edf, size), max(size, path.working.count / 2))
    searched = np.arange(terms) >= path.forced
    return searched, float(
        np.clip((edf - path.forced) / max(size - path.forced, 1), 1, _MOST_TERM_DOF)
    )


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
) -> tuple[Model, SplineEquation, Floats]:
    """Continue the equation beyond the ends of the times, and give the model its horizon.

    The last result turns errors in the old coefficients into those in the new.
    """
    working, errors = best.selection.working, cast(Errors, model.errors)
    settings, summary = working.settings, working.grid.summary
    change = np.eye(len(equation.coefs))
    for j in (j for j in times if settings.extrapolation[j] == "bounded"):
        given = settings.constraints
        is_ruled = settings.classic or settings.smooth or j in given.knots or j in given.monotone
        room = 0 if is_ruled else (settings.max_final_terms or inf) - equation.size
        equation = continued(
            equation, j, (tame_range(summary.quantiles[j])[0], summary.high[j]), sample.matrix, room
        )
        change = steering(len(change), equation, j, sample.matrix) @ change
    if used := [j for j in times if j in errors.columns | used_columns(equation.terms)]:
        horizon = horizon_of(
            working, best.selection.chosen, equation, used[0], edf, errors.effect, sample.matrix
        )
        errors = replace(errors, horizon=horizon)
    covariance = change @ model.covariance @ change.T
    return replace(model, covariance=covariance, errors=errors), equation, change
