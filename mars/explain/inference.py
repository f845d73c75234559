"""Estimates with their intervals: coefficients, contrasts between rows, and knots."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import stdtrit

from mars.arrays import Floats
from mars.explain.marginals import BLOCK_ROWS
from mars.explain.report import Report, stacked
from mars.explain.text import term_names
from mars.export.readable import bare
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node, leaf_indices, walk
from mars.expressions.printer import to_text
from mars.model import FitResult, Model, check_level
from mars.splines.result import SplineFit
from mars.splines.shapes import Shapes, free_weights
from mars.splines.summary import ColumnSummary
from mars.stats.errors import Errors
from mars.tables.table import listed

# Times a line's variance. A search drops bends of about two standard errors, and whole columns of
# three or more, so the interval of an effect that is not in the equation must hold those.
_FLAT = 2.0
_UNUSED = 10.0  # 2.5, for a change of two standard deviations, as between two even halves
_JAGGED = 1.1  # times a knot's standard error: the loss has a corner at every row, and local dips


class Linearised(NamedTuple):
    """An equation to first order in all that was fitted. Variances have shape (rows, outputs)."""

    model: Model
    jacobian: Callable[[Floats], Floats]
    covariance: Floats  # (outputs, parameters, parameters)
    misses: Floats | None = None  # as in `Uncertainty`
    least: Callable[[Floats, Floats], Floats] | None = None  # variance of any contrast

    def variance(self, gradient: Floats) -> Floats:
        own = np.vecdot(gradient @ self.covariance, gradient).T
        if self.misses is None:
            return own
        return own + ((gradient @ self.misses) ** 2).sum(axis=1, keepdims=True)

    def of_contrast(self, matrix: Floats, reference: Floats) -> Floats:
        gradient = self.jacobian(matrix) - self.jacobian(reference)
        own = self.variance(gradient)
        if self.least:
            is_flat = ~gradient.any(axis=1, keepdims=True)
            own = np.maximum(own, self.least(matrix, reference) * np.where(is_flat, _FLAT, 1))
        return own + (self.model.errors or Errors()).contrast_variance(matrix, reference)


class Parameter(NamedTuple):
    name: str
    estimate: Any  # a number, or one for each output
    variance: Any
    has_ratio: bool = True  # it adds to eta, so under a log or a logit it multiplies


def coefficients(model: Model, parameters: list[Parameter], level: float) -> Report:
    names, *numbers, has_ratio = zip(*parameters, strict=True) if parameters else ((),) * 4
    shape = len(names), len(model.dispersion)
    estimate, variance = (np.hstack([(), *x]).reshape(shape) for x in numbers)
    error = np.sqrt(np.maximum(variance, 0))
    bounds = bounded(model, estimate, error, level, np.array(has_ratio, bool)[:, None])
    report = stacked(
        model, term=np.array(names, object), estimate=estimate, std_error=error, **bounds
    )
    if not _is_softmax(model):
        report.notes = ratio_notes(model) * ("ratio" in report)
        return report
    is_used = (report["estimate"] != 0) | (report["term"] == names[0])  # by that class
    return Report({name: values[is_used] for name, values in report.items()})


def bounded(
    model: Model, estimate: Floats, error: Floats, level: float, has_ratio: Any = True
) -> dict[str, Floats]:
    """Return Wald's bounds, and under a log or a logit, all three as ratios."""
    reach = critical_value(model, level) * error
    columns = {"low": estimate - reach, "high": estimate + reach}
    if model.family.link.is_unit_free and np.any(has_ratio) and not _is_softmax(model):
        named = {"ratio": estimate, "ratio_low": columns["low"], "ratio_high": columns["high"]}
        with np.errstate(over="ignore"):
            columns |= {k: np.where(has_ratio, np.exp(x), np.nan) for k, x in named.items()}
    return columns


def ratio_notes(model: Model, subject: str = "Ratios") -> tuple[str, ...]:
    """Say what is multiplied, if anything is."""
    if not model.family.link.is_unit_free or _is_softmax(model):
        return ()
    if model.family.link.is_log:
        return (f"{subject} multiply the expected value of y.",)
    event = "a higher class" if model.family.thresholds else (model.classes or ["success"])[-1]
    return (f"{subject} multiply the odds of {event}.",)


def critical_value(model: Model, level: float) -> float:
    check_level(level)
    return float(stdtrit(min(model.mean_dof, 1e12), (1 + level) / 2))


def _is_softmax(model: Model) -> bool:
    """A class's score is no log odds: only a difference between two classes' is."""
    return model.family.free_outputs(outputs := len(model.dispersion)) < outputs


def formula_parameters(
    fit: FitResult, names: Sequence[str], is_redundant: Any = False
) -> Iterator[Parameter]:
    equation, variances = cast(FormulaEquation, fit.model.equation), fit.covariance[0].diagonal()
    linear = added_parameters(equation.tree)
    for k, variance in enumerate(np.where(is_redundant, np.inf, variances)):
        yield Parameter(names[k], equation.params[k], variance, k in linear)


def added_parameters(tree: Node) -> set[int]:
    """Return the parameters that occur once, as the coefficient of an addend that has no other."""
    counts = Counter(node.value for node in walk(tree) if node.op == "param")

    def coefficient(node: Node) -> list[int]:
        if node.op in ("add", "sub"):
            return [
                k for arg in node.args[: 1 if node.op == "sub" else None] for k in coefficient(arg)
            ]
        if node.op == "mul" and len(leaf_indices("param", node)) == 1:
            return [k for arg in node.args for k in coefficient(arg)]
        return [node.value] * (node.op == "param")

    return {k for k in coefficient(tree) if counts[k] == 1}


def spline_parameters(fit: SplineFit) -> Iterator[Parameter]:
    """Yield the coefficients, an effect's level by level, and then weights and thresholds."""
    model, equation, schema = fit.model, fit.equation, fit.model.schema
    variances = fit.covariance.diagonal(axis1=1, axis2=2).T
    levels = {each.column: each.variances for each in (model.errors or Errors()).levels}
    if not model.family.thresholds:
        yield Parameter("(intercept)", equation.coefs[0], variances[0])
    names = term_names(equation.terms, schema, equation)
    for m, (name, term) in enumerate(zip(names, equation.terms, strict=True), 1):
        j, factor = term.columns[0], term.factors[0]
        if not (j in levels and term.degree == 1 and not variances[m].any()):
            yield Parameter(name, equation.coefs[m], variances[m])
            continue
        column, effect = schema.columns[j], factor.univariate("An effect")
        for code in range(len(column.levels)):
            yield Parameter(
                f"{name}[{column.format(code)}]", effect.values_at([code])[0], levels[j][code]
            )
        if fit.column_summary.missing[j]:
            yield Parameter(f"{name}[missing]", effect.values_at([0], True)[0], levels[j][-1])
    yield from _weights(fit)
    if model.family.thresholds:
        names = [f"{lower} | {upper}" for lower, upper in pairwise(model.class_order)]
        cuts = zip(
            names, model.family.thresholds, model.threshold_covariance.diagonal(), strict=True
        )
        yield from (Parameter(*each, has_ratio=False) for each in cuts)


def _weights(fit: SplineFit) -> Iterator[Parameter]:
    schema, joint = fit.model.schema, fit.uncertainty
    weights = free_weights(schema, fit.equation)
    count, size = sum(len(each.values) for each in weights), len(fit.equation.coefs)
    variances = iter(joint.covariance.diagonal()[-size - count : -size] if joint else ())
    for j, _, values in weights:
        parts, own = ["frequency", "phase"], [next(variances, np.nan) for _ in values]
        if schema.columns[j].is_score:
            addends = bare(schema.formulas[j]).args
            parts = [to_text(each.args[1], schema.names) for each in addends]
            values, own = [addends[0].args[0].value, *values], [np.nan, *own]
        for part, value, variance in zip(parts, values, own, strict=True):
            yield Parameter(f"{schema.names[j]}: {part}", value, variance, has_ratio=False)


def contrast(errors: Linearised, matrix: Floats, reference: Floats, level: float) -> Report:
    model = errors.model
    if len(reference) not in (1, len(matrix)):
        raise ValueError(
            f"reference must have one row, or one for each of the {len(matrix)} in X; it has "
            f"{len(reference)}."
        )
    estimate = model.equation.evaluate(matrix) - model.equation.evaluate(reference)
    reference, variance = np.broadcast_to(reference, matrix.shape), np.empty(estimate.shape)
    for first in range(0, len(matrix), BLOCK_ROWS):
        rows = slice(first, first + BLOCK_ROWS)
        variance[rows] = errors.of_contrast(matrix[rows], np.ascontiguousarray(reference[rows]))
    error = np.sqrt(np.maximum(variance, 0))
    report = stacked(model, estimate=estimate, **bounded(model, estimate, error, level))
    report.notes = *ratio_notes(model), *_column_notes(model, matrix, reference)
    return report


def _column_notes(model: Model, matrix: Floats, reference: Floats) -> Iterator[str]:
    used, idle = columns_read(model), []
    for j, column in enumerate(model.schema.given.columns):
        both = matrix[:, j], reference[:, j]
        if j not in used and not np.array_equal(*both, equal_nan=True):
            idle.append(column.name)
        elif j in used and column.has_levels and (np.array(both) == len(column.levels)).any():
            yield f"{column.name} has a label that the model has not seen."
    if idle:
        yield f"The rows differ in {listed(idle)}, which the model does not use."


def formula_linearised(fit: Any, is_searched: bool) -> Linearised:
    """`fit` is that of a formula or a polynomial."""
    model, summary = fit.model, fit.column_summary
    effects = np.full(len(model.schema.columns), (model.errors or Errors()).effect)

    def least(matrix: Floats, reference: Floats) -> Floats:
        of_mean = model.row_variance(reference, model.equation.evaluate(reference)) / summary.rows
        return of_mean * _of_lines(model, summary, effects, 0 * effects, matrix, reference)

    has_least = is_searched and summary is not None
    return Linearised(
        model, model.equation.jacobian, fit.covariance, None, least if has_least else None
    )


def spline_linearised(fit: SplineFit) -> Linearised:
    model, equation = fit.model, fit.equation
    if (joint := fit.uncertainty) is None:
        return Linearised(model, equation.jacobian, model.covariance)
    shapes = Shapes(model.schema, equation, fit.column_summary, joint.knots)
    return Linearised(
        model,
        lambda matrix: np.hstack([shapes.jacobian(matrix), equation.jacobian(matrix)]),
        joint.covariance[None],
        joint.misses,
        partial(_of_lines, model, fit.column_summary, joint.line_variances, equation.rules.period),
    )


def _of_lines(
    model: Model,
    summary: ColumnSummary,
    variances: Floats,
    periods: Floats,
    matrix: Floats,
    reference: Floats,
) -> Floats:
    """Return the variance that a line or levels in each column would give the contrast.

    Where the equation is flat, the search has not shown that nothing happens, only that it is too
    slight to see. `variances` are those of slopes per standard deviation.
    """
    used, spreads = columns_read(model), summary.rough_variances()
    total, unused = np.zeros((2, len(matrix)))
    for j, column in enumerate(model.schema.given.columns):
        here, there, counts = matrix[:, j], reference[:, j], summary.level_counts[j]
        gaps, one_is_missing = (
            np.nan_to_num(np.abs(here - there)),
            np.isnan(here) != np.isnan(there),
        )
        if j not in used:  # a saved fit knows nothing of it, and few such columns can matter
            unused = np.maximum(unused, _UNUSED * variances[j] * ((gaps > 0) | one_is_missing))
            continue
        if counts is not None and column.kind == "category":
            rarity = summary.rows / np.append(counts, 1).clip(1)
            distance = (gaps > 0) * sum(rarity[np.nan_to_num(x).astype(int)] for x in (here, there))
        else:
            gaps = np.minimum(gaps % periods[j], -gaps % periods[j]) if periods[j] else gaps
            distance = gaps**2 / (spreads[j] or np.inf)
        total += variances[j] * (
            distance + one_is_missing * summary.rows / max(summary.missing[j], 1)
        )
    return (total + unused)[:, None]


def columns_read(model: Model) -> list[int]:
    """Return the columns of X that the equation reads."""
    return model.schema.sources(leaf_indices("column", *model.equation.expressions()))


def knot_intervals(fit: SplineFit, level: float) -> Report:
    """Wald's interval about the best place nearby, stretched if need be to hold the knot itself."""
    model, summary, joint = fit.model, fit.column_summary, fit.uncertainty
    reach = critical_value(model, level)
    if joint is None or fit.feature_stability is not None:
        raise ValueError(
            "knot_intervals needs one equation, as fit leaves it. It is not for bags, several "
            "responses, more than two unordered classes, with_size, or a file from 0.1.0."
        )
    every = {knot for term in fit.equation.terms for f in term.factors for knot in f.knots}
    knots = sorted((j, x) for j, x in every if x < summary.high[j])  # the rest steer a forecast
    bounds = np.full((len(knots), 3), np.nan)
    errors = {(j, x): rest for j, x, *rest in joint.knot_errors.tolist()}
    for row, (j, x) in zip(bounds, knots, strict=True):
        row[0] = x
        if (j, x) in errors:
            step, error = errors[j, x]
            half = reach * _JAGGED * error
            ends = x + min(step - half, 0), x + max(step + half, 0)
            row[1:] = np.clip(ends, summary.low[j], summary.high[j])
    names = np.array([model.schema.names[j] for j, _ in knots], object)
    report = Report(feature=names, **dict(zip(("knot", "low", "high"), bounds.T, strict=True)))
    if np.isnan(bounds).any():
        report.notes = ("A knot has no bounds if it was given, is a peak, or rests on one value.",)
    return report
