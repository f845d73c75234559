"""What a fitted model's residuals say of its errors, and the covariance that follows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from mars.arrays import Bools, Floats
from mars.model import Equation, Model
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.correlation import SLIGHT, measured
from mars.stats.dependence import Dependence
from mars.stats.design import TINY, Design
from mars.stats.errors import Errors, Weighting
from mars.stats.families import Family
from mars.stats.sandwich import (
    ScoreMoments,
    score_covariance,
    score_moments,
    with_score_covariance,
    with_selection,
)
from mars.stats.scale_errors import with_estimated_scale
from mars.stats.survival import LocationScale

_SHARES = np.append(1 - np.geomspace(1, 1e-3, 13), [1e-3, 1e-2, 0.1, 1.0])  # that are tried
_PRECISIONS_PRIOR = 2.0  # nats: weights are precisions unless the residuals say otherwise
_USUAL_WEIGHTS = 0.05  # the lightest rows' share, whose noise must not set that of a typical row
_CLEAR = 2.0  # standard errors by which the scores' variance must exceed the family's


def residual_rows(equation: Equation, family: Family, noise: Floats, part: Rows) -> Rows:
    """Return the working residuals, in units of each output's `noise`, and their information."""
    eta = part.with_offset(equation.evaluate(part.matrix))
    if family.least_squares:
        return part._replace(y=(part.y - eta) / np.sqrt(noise), offset=None)
    information, step = family.working_residuals(eta, part)
    return part._replace(y=step / np.sqrt(noise), weight=information, offset=None)


def weighting_of(
    sample: Rows, equation: Equation, family: Family, unit: float, frequencies: bool
) -> Weighting:
    """Find how far the noise falls with the weight, by the normal likelihood of the residuals.

    `unit` is the user's weight that became 1.
    """
    if frequencies or sample.weight is None or family.weights_are_trials:
        return Weighting(0.0 if frequencies else 1.0, unit, 1.0, frequencies)
    if family.takes_censored:  # a weight multiplies the log-likelihood, as in a survey
        return Weighting(0.0, unit)
    mean = family.mean(sample.with_offset(equation.evaluate(sample.matrix)))
    squares = family.pearson_residual(mean, sample) ** 2
    factors = 1 - _SHARES[:, None] + _SHARES[:, None] / sample.weight
    scales = np.maximum(factors**-1 @ squares, TINY)
    heights = -(len(mean) * np.log(scales).mean(axis=1) + np.log(factors).sum(axis=1)) / 2
    best = int((heights + _PRECISIONS_PRIOR * (_SHARES == 1)).argmax())
    usual = np.minimum(factors[best], np.quantile(factors[best], 1 - _USUAL_WEIGHTS))
    return Weighting(float(_SHARES[best]), unit, float(usual.mean()))


def with_errors(
    model: Model,
    rows: Partitioned,
    design_of: Callable[[Partitioned], Design],
    dependences: Sequence[Dependence],
    weighting: Weighting,
    searched: Bools,
    search_factor: float,
) -> Model:
    """Return the model with its `errors`, and a covariance that allows for them and for a search.

    `model.covariance` takes the family and independent rows for granted, and the terms as given.
    `design_of` gives the equation's derivatives by its parameters, on any rows.
    `search_factor` is the degrees of freedom of the `searched` parameters over their number.
    """
    family, covariance, errors = model.family, model.covariance, Errors(weighting=weighting)
    dispersion = model.dispersion
    if family.takes_censored:
        used = rows.total(lambda part: (part.total_weight,))[0] - model.residual_dof
        family, covariance, widening = with_estimated_scale(
            cast(LocationScale, family), covariance, rows, model.equation.evaluate, design_of, used
        )
        dispersion = dispersion * widening
    noise = model.score_variance
    uneven = model.spread is not None or (weighting.share < 1 and not weighting.frequencies)
    if dependences or uneven or not (family.least_squares or family.takes_censored):
        residuals = rows.map(partial(residual_rows, model.equation, family, noise))
        moments = ScoreMoments(*residuals.total(score_moments))
        free, count = family.free_outputs(len(noise)), moments.observations
        dof = min(max(model.residual_dof, count / 2), count)
        labels = not family.has_dispersion and all(rows.gather(family.are_labels))
        level = _clear_excess(moments.variance / free * (1 if labels else count / dof), moments)
        found = measured(dependences, residuals, 1 - dof / count)
        found = tuple(each for each in found if each.effect > SLIGHT or each.kind == "groups")
        if (found or uneven) and covariance.shape[1] and moments.variance > 0:
            design = design_of(residuals)
            gram = design.gram()
            relative = score_covariance(design, gram, found, moments.variance)
            # Rows without events have no residuals to speak of, however little is known of them.
            least = 1.0 if family.has_events else 0.0
            covariance = with_score_covariance(covariance, relative / moments.variance, gram, least)
        covariance, errors = covariance * level, replace(errors, dependences=found)
        if not (family.least_squares or family.takes_censored or labels):
            errors = _with_noise(errors, model, rows, count / dof)
    covariance = with_selection(covariance, searched, search_factor)
    return replace(
        model, family=family, dispersion=dispersion, covariance=covariance, errors=errors
    )


def _clear_excess(ratio: float, moments: ScoreMoments) -> float:
    """Return the ratio of a variance to the family's, or 1 if chance explains it."""
    return ratio if ratio > 1 + _CLEAR * np.sqrt(2 / moments.observations) else 1.0


def _with_noise(errors: Errors, model: Model, rows: Partitioned, correction: float) -> Errors:
    """Set the residuals' variance against the family's, by the method of moments."""
    family = model.family

    def sums(part: Rows) -> tuple:
        mean = family.mean(part.with_offset(model.equation.evaluate(part.matrix)))
        counts = np.ones(len(mean)) if part.counts is None else part.counts
        weight = None if part.weight is None else part.per_observation(part.weight)
        factor = Weighting(errors.weighting.share).factor(weight) * np.ones((len(mean), 1))
        nominal = np.maximum(family.noise_variance(mean, model.row_dispersion(part.matrix)), TINY)
        ratio = correction * (part.y - mean) ** 2 / (nominal * factor)
        # Trials share their row's own chance, but one trial alone cannot vary more.
        shared = 1 - factor if family.weights_are_trials else factor
        excess = np.maximum(shared, 0) * family.excess_variance(mean) / (nominal * factor)
        return (
            counts.sum() * mean.shape[1],
            *(
                np.sum(counts @ each)
                for each in (ratio, excess, nominal * factor * ratio, nominal * factor)
            ),
        )

    with np.errstate(all="ignore"):
        count, ratio, excess, observed, expected = rows.total(sums)
    if family.has_dispersion:
        return replace(errors, pearson=float(observed / expected) if 0 < observed < np.inf else 1.0)
    is_clear = count + _CLEAR * np.sqrt(2 * count) < ratio < np.inf and excess > 0
    return replace(errors, overdispersion=float((ratio - count) / excess) if is_clear else 0.0)
