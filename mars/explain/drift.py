"""How new rows differ from the training rows, in the columns that a model uses."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.inference import columns_read
from mars.explain.marginals import breaks_of, stratified_marginal
from mars.explain.report import Report, stacked
from mars.explain.slopes import main_effect
from mars.model import Model
from mars.splines.result import SplineFit
from mars.splines.summary import ColumnSummary, even_ranks
from mars.terms import used_columns

_MOST_SAMPLED = 128  # values of a column, where each one's effect is a mean over draws
_BACKGROUND = 128  # those draws, for a formula


class Effect(NamedTuple):
    """A column's main effect, and the training distribution as points that integrate it."""

    column: int
    at: Callable[[Floats], Floats]  # shape (values, outputs)
    points: Floats
    masses: Floats
    is_sampled: bool

    def moments(self, values: Floats) -> Floats:
        """Return the mean and variance of the effect in training, then those on these values."""
        if self.is_sampled:
            values = np.sort(values)
            middles = even_ranks(len(values), 2 * _MOST_SAMPLED + 1)[1::2]
            values = values[middles] if len(values) > _MOST_SAMPLED else values
        old, new = self.at(self.points), self.at(values)
        mean = self.masses @ old
        return np.array([mean, self.masses @ (old - mean) ** 2, new.mean(axis=0), new.var(axis=0)])


def spline_drift(fit: SplineFit, matrix: Floats) -> Report:
    parts, summary, rules = Decomposition(fit), fit.column_summary, fit.equation.rules

    def effect(j: int) -> Effect:
        if sampler := parts.sampler_for([j]):
            marginal = stratified_marginal(summary, j)
        else:
            marginal = parts.marginal_of(j)
        breaks = breaks_of(parts.factors_on(j), rules, j)
        points, masses = marginal.quadrature(breaks, rules.period[j])
        return Effect(j, partial(main_effect, parts, j), points, masses, sampler is not None)

    inputs = fit.model.schema.inputs(used_columns(fit.equation.terms))
    return drift(fit.model, summary, map(effect, inputs), matrix, rules.period > 0)


def formula_drift(model: Model, summary: ColumnSummary | None, matrix: Floats) -> Report:
    if summary is None:
        raise ValueError(
            "drift needs to know the training columns, which a member of a front and a file from "
            "0.1.0 do not keep. Fit the model again."
        )
    used = columns_read(model)
    background, rng = np.zeros((_BACKGROUND, matrix.shape[1])), np.random.default_rng(0)
    for j in used:
        background[:, j] = rng.permutation(np.resize(summary.strata[j], _BACKGROUND))

    def at(j: int, values: Floats) -> Floats:
        table = np.tile(background, (len(values), 1))
        table[:, j] = values.repeat(_BACKGROUND)
        # Columns that are drawn apart may meet where the formula is undefined.
        etas = np.ma.masked_invalid(model.equation.evaluate(table))
        return etas.reshape(len(values), -1, 1).mean(axis=1).filled(np.nan)

    effects = (
        Effect(j, partial(at, j), x := summary.strata[j], np.full(len(x), 1 / len(x)), True)
        for j in used
    )
    return drift(model, summary, effects, matrix, np.zeros(matrix.shape[1], bool))


def drift(
    model: Model,
    summary: ColumnSummary,
    effects: Iterable[Effect],
    matrix: Floats,
    is_cyclic: Floats,
) -> Report:
    """The effects of a date's seasons count with that of the date."""
    if not len(matrix):
        raise ValueError("X has no rows to compare with the training rows.")
    schema, moments = model.schema, dict[int, Floats]()
    for each in effects:
        (j,) = schema.sources([each.column])
        moments[j] = moments.get(j, 0.0) + each.moments(matrix[:, each.column].astype(float))
    columns, outputs = sorted(moments), len(model.dispersion)
    totals = np.reshape([moments[j] for j in columns], (len(columns), 4, outputs))
    old_mean, old_variance, mean, variance = totals.swapaxes(0, 1)
    values = matrix[:, columns]
    outside = (values < summary.low[columns]) | (values > summary.high[columns])
    shares = outside.mean(axis=0) * ~is_cyclic[columns]
    has_levels = np.array([schema.columns[j].has_levels for j in columns], bool)
    return stacked(
        model,
        feature=np.array([schema.names[j] for j in columns], object),
        missing=np.isnan(values).mean(axis=0),
        training_missing=summary.missing[columns] / summary.rows,
        unseen=shares * has_levels,
        out_of_range=shares * ~has_levels,
        effect_shift=mean - old_mean,
        effect_std=np.sqrt(variance),
        training_effect_std=np.sqrt(np.maximum(old_variance, 0)),
    )
