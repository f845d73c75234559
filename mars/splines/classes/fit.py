"""A whole fit of many classes: seasons, dependence, terms, coefficients and bounds."""

from dataclasses import replace
from typing import cast

import numpy as np

from mars.model import Model
from mars.partitioned import Partitioned
from mars.spline_equation import SplineEquation
from mars.splines.classes.bagging import fit_class_bags
from mars.splines.classes.paths import sized_by_cv, trace_path
from mars.splines.classes.posterior import as_posterior, as_selection, dropped_variance
from mars.splines.classes.selection import Choice, choose_terms
from mars.splines.complexity import gcv
from mars.splines.dependent import confirmed, recognised_in
from mars.splines.derived import with_derived
from mars.splines.estimation.description import FamilyFit, result_of
from mars.splines.problem import Problem
from mars.splines.result import SplineFit, goodness
from mars.splines.seasons import with_seasons
from mars.splines.settings import Settings
from mars.stats.dependence import Dependence
from mars.stats.discrete import Multinomial
from mars.tables import Schema


def fit_classes(rows: Partitioned, schema: Schema, settings: Settings) -> SplineFit:
    family = Multinomial()
    if settings.constraints.monotone:
        family.direction()  # refuses
    problem = Problem.of(*with_derived(rows, schema, settings, settings.constraints.derived))
    problem, choice = with_seasons(
        problem,
        lambda each: _rough_choice(each, each.known),
        lambda found: as_selection(found.chosen),
    )
    choice, rows, dependences = _with_dependence(problem, choice)
    joint, path = trace_path(choice)
    backward = path
    if settings.pruning == "cv":
        joint, errors = sized_by_cv(choice, joint, path, dependences)
        backward = replace(path, cv_error=errors)
    joint = joint.finished()
    selection, posterior = as_selection(joint), as_posterior(joint)
    best = FamilyFit(selection, joint.terms, posterior, rows, dependences)
    estimate = fit_class_bags(joint, selection.working) if settings.n_bags > 1 else best.estimate
    estimate.unscaled_covariance[:, 0, 0] += dropped_variance(joint, choice.pool)
    loss = float(estimate.deviance.sum()) if len(estimate.terms) > 1 else path.null_loss
    score = gcv(loss, path.complexity[len(joint.terms) - 1], posterior.fit.count)
    found = result_of(
        best,
        estimate,
        problem.sample,
        forward_path=path,
        backward_path=backward,
        stop_reason=choice.stop_reason,
        family_probabilities={family.name: 1.0},
        **goodness(path, loss, path.null_loss, float(score)),
    )
    return replace(found, model=_without_rounding(found.model, len(estimate.terms)))


def _without_rounding(model: Model, size: int) -> Model:
    """Past `size`, terms steer a forecast. A class that needs no steering has a trace of each."""
    equation = cast(SplineEquation, model.equation)
    coefs, sizes = equation.coefs.copy(), np.abs(equation.coefs[size:])
    coefs[size:][sizes < 1e-9 * sizes.max(axis=1, keepdims=True)] = 0
    return replace(model, equation=replace(equation, coefs=coefs))


def _rough_choice(problem: Problem, dependences: tuple[Dependence, ...]) -> Choice:
    """Allow for those dependences whose strength has been guessed."""
    return choose_terms(problem.start(Multinomial(), [each for each in dependences if each.share]))


def _with_dependence(
    problem: Problem, rough: Choice
) -> tuple[Choice, Partitioned, tuple[Dependence, ...]]:
    """As `select_with_dependence` does for one search: measure the errors, then search again."""
    rows, dependences = problem.rows, problem.known
    if problem.settings.dependence == "auto":
        found = as_selection(rough.chosen)
        rows, dependences = recognised_in(found, rows, problem.sample, problem.known)
        problem = problem._replace(rows=rows)
    if not problem.charged(dependences):
        return rough, rows, dependences
    if any(each.kind == "subjects" for each in dependences):  # they may have been learnt by heart
        joint = _rough_choice(problem, dependences).chosen
    else:
        joint = replace(rough.chosen, start=replace(rough.chosen.start, source=rows))
    found = as_selection(joint)
    dependences = confirmed(dependences, problem.known, found, found.working, found.chosen)
    choice = choose_terms(problem.start(Multinomial(), dependences)) if dependences else rough
    return choice, rows, dependences
