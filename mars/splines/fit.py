"""A whole spline fit: terms, coefficients, bounds and noise, under the most probable family."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mars.partitioned import Partitioned
from mars.splines.complexity import family_gcv
from mars.splines.dependent import select_with_dependence
from mars.splines.derived import with_derived
from mars.splines.estimation.bagging import Estimate, fit_bags
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.estimation.description import FamilyFit, result_of
from mars.splines.problem import Problem
from mars.splines.pruning.pooling import pooled
from mars.splines.result import SplineFit, goodness
from mars.splines.seasons import with_seasons
from mars.splines.selection import Selection, choose_size_by_cv, select_terms, trace_paths
from mars.splines.settings import Settings
from mars.splines.vocabulary.second_search import second_search
from mars.stats.bayes import with_noise_groups
from mars.stats.dependence import Dependence
from mars.stats.design import reweighted
from mars.stats.evidence import probabilities
from mars.stats.families import Family
from mars.stats.robust import without_fill_values
from mars.tables import Schema


def fit_splines(
    rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
) -> SplineFit:
    for family in families if settings.constraints.monotone else ():
        family.direction()  # refuses what has none
    if settings.noise_groups > 1:
        families = with_noise_groups(families)
    if all(family.weighs_by_residual for family in families):
        rows = without_fill_values(rows)
    problem = Problem.of(*with_derived(rows, schema, settings, settings.constraints.derived))
    problem, rough = with_seasons(
        problem, lambda each: each.rough_search(families[0], each.known), lambda found: found
    )
    fits = [_fit_family(problem, families[0], rough)]
    fits += [_fit_family(problem, f, problem.rough_search(f, problem.known)) for f in families[1:]]
    chances = probabilities([each.score for each in fits]) if len(families) > 1 else [1.0]
    best = fits[int(np.nan_to_num(chances).argmax())]
    problem, second, reason = second_search(
        problem._replace(rows=best.rows), best.selection, best.dependences
    )
    if second is not best.selection:
        best = _fitted(second, problem.rows, best.dependences)
        if len(families) == 1:
            families = [second.start.family]
    if own := pooled(best.selection.backward):  # only now, since some families cannot pool
        terms, posterior = fit_shaped(own.working, own.basis)
        best = best._replace(terms=terms, posterior=posterior, pooled=own)
    selection = best.selection
    estimate = _bagged(best) if settings.n_bags > 1 else best.estimate
    forward, backward = trace_paths(selection)
    if selection.cv_error is not None:
        backward = replace(backward, cv_error=selection.cv_error)
    return result_of(
        best,
        estimate,
        problem.sample,
        forward_path=forward,
        backward_path=backward,
        stop_reason=reason,
        family_probabilities=dict(zip(_labels(families), map(float, chances), strict=True)),
        **goodness(forward, *_losses(best, estimate, forward.null_loss)),
    )


def _bagged(best: FamilyFit) -> Estimate:
    selection, own = best.selection, best.pooled
    rows = own.with_offset(best.rows) if own else best.rows
    working, basis = (own.working, own.basis) if own else (selection.working, selection.chosen)
    return best.with_effects(fit_bags(rows, working, basis, best.posterior.fit))


def _losses(best: FamilyFit, estimate: Estimate, null: float) -> tuple[float, float, float]:
    """Return the loss, that of the constant, and GCV as pruning reckons it."""
    selection, fit = best.selection, best.posterior.fit
    start, shares = selection.start, selection.working.scale**2
    if fit.family.free_shapes and start.fitted:  # the deviance depends on them, and they have moved
        null = float(start.null_deviance(fit.family) @ shares)
    loss = float(estimate.deviance @ shares)
    if len(estimate.terms) == 1 and not fit.family.least_squares:
        null = loss  # two fits of a constant differ only in where they stopped
    return loss, null, float(family_gcv(fit.family, loss, best.complexity, fit.count))


def _is_worse_than_the_constant(found: FamilyFit) -> bool:
    """Pruning saw the terms unshrunk, and perhaps with outliers capped or an approximate loss."""
    start, backward = found.selection.start, found.selection.backward
    if backward.forced > 1 or start.family.weighs_by_residual:  # GCV would charge for its outliers
        return False
    null = start.empty_loss if start.family.least_squares else start.deviance_like(backward.working)
    _, null, score = _losses(found, found.estimate, null)
    return bool(score > family_gcv(start.family, null, backward.edf[0], start.count))


def _labels(families: Sequence[Family]) -> list[str]:
    names = [family.name for family in families]
    return [f.name if names.count(f.name) == 1 else repr(f) for f in families]


def _fit_family(problem: Problem, family: Family, rough: Selection) -> FamilyFit:
    selection, rows, dependences = select_with_dependence(problem, family, rough)
    found = _fitted(selection, rows, dependences)
    if problem.settings.noise_groups > 1:
        # Search again, now that the noisier groups are known to count for less.
        precision = found.posterior.beta.mean(axis=1)
        (total,) = rows.total(lambda part: (reweighted(precision, part).weight.sum(),))
        weighted = rows.map(partial(reweighted, precision * found.posterior.fit.count / total))
        selection = select_terms(selection.start.restarted(weighted, family))
        found = _fitted(selection, rows, dependences)
    return found


def _fitted(
    selection: Selection, rows: Partitioned, dependences: tuple[Dependence, ...]
) -> FamilyFit:
    pruning = selection.working.settings.pruning
    if pruning == "cv":
        selection = choose_size_by_cv(rows, selection, dependences)
    working, path = replace(selection.working, source=rows), selection.backward
    found = FamilyFit(selection, *fit_shaped(working, selection.chosen), rows, dependences)
    if pruning == "gcv" and path.size > path.forced and _is_worse_than_the_constant(found):
        return _fitted(selection._replace(backward=path.shortened()), rows, dependences)
    return found
