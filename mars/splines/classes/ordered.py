"""What a fit to ordered classes needs once its equation is final."""

from dataclasses import replace

import numpy as np

from mars.arrays import Floats
from mars.model import Model
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.paths import TermPath
from mars.splines.result import SplineFit
from mars.splines.working import spline_design
from mars.stats.cumulative import class_weights, profile
from mars.stats.errors import Errors
from mars.stats.thresholds import ThresholdErrors
from mars.terms import CONSTANT


def with_threshold_errors(fit: SplineFit, rows: Partitioned) -> SplineFit:
    """Find how the thresholds err with the final terms, which may be those of many bags."""
    model, equation, family = fit.model, fit.equation, fit.model.ordinal_family
    rows = rows.with_matrix(model.schema.completed)
    design = spline_design(rows, (CONSTANT, *equation.terms), equation.rules)
    counts = class_weights(design, len(family.order))
    local = profile(design, counts, np.append(equation.coefs, family.thresholds))
    errors = ThresholdErrors(local.slopes, local.covariance * _design_effect(model, rows))
    return replace(fit, model=replace(model, threshold_errors=errors))


def _design_effect(model: Model, rows: Partitioned) -> float:
    """Return the factor by which weights and dependence widen the thresholds' spacing."""

    def sums(part: Rows) -> tuple:
        weight = np.ones(len(part.y)) if part.weight is None else part.weight
        return weight @ part.per_observation(weight), weight.sum()

    squares, total = rows.total(sums)
    # The score of a spacing is even in the noise, so rows that share a part r of it share r².
    shared = sum((d.effect - 1) * d.share for d in (model.errors or Errors()).dependences)
    return float(squares / total * (1 + shared))


def without_intercept(fit: SplineFit) -> SplineFit:
    """Move the intercept into the thresholds, as R's `polr` has it. No probability changes."""
    equation, family = fit.equation, fit.model.family
    if not (family.thresholds and (shift := equation.coefs[0])):
        return fit
    equation = replace(
        equation,
        coefs=np.vstack([0.0, equation.coefs[1:]]),
        floor=equation.floor - shift,
        ceiling=equation.ceiling - shift,
    )
    family = family.with_thresholds(family.thresholds - shift)
    return replace(
        fit,
        model=replace(fit.model, equation=equation, family=family),
        forward_path=_lowered(fit.forward_path, shift),
        backward_path=_lowered(fit.backward_path, shift),
    )


def _lowered(path: TermPath, shift: Floats) -> TermPath:
    """Keep a path on the equation's scale, since its models take the equation's bounds."""

    def lowered(factor: Floats, projections: Floats) -> Floats:
        return projections - np.outer(factor[0], shift)

    return replace(
        path,
        projections=lowered(path.factor, path.projections),
        smaller=tuple((each[0], lowered(*each)) for each in path.smaller),
        thresholds=None if path.thresholds is None else path.thresholds - shift,
    )
