"""The slopes of a spline equation: at given rows, and as a table of each feature's segments."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.generated import column_slopes
from mars.explain.marginals import as_matrix
from mars.explain.report import Report, stacked
from mars.explain.sums import addends_of, evaluate_into, is_bounded, sum_of
from mars.expressions.node import leaf_indices
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.tables import Column
from mars.terms import used_columns

_NAMES = "feature", "segment", "start", "end", "effect", "slope", "end_slope"
_MOST_LEVELS_NAMED = 8
_CURVE_POINTS = 256
_CURVE_ERROR = 0.03  # of a curved effect's range

Effect = Callable[[Floats], Floats]  # at values of one column, by output
Row = tuple[str, float, float, Floats, Floats, Floats]  # the last three by output


def derivative(equation: SplineEquation, column: int) -> SplineEquation:
    """Return the derivative by a column, where that is present and within its bounds."""
    addends = (
        (term.with_factor(position, slope), coefs)
        for term, coefs in addends_of(equation)
        for position, factor in enumerate(term.factors)
        if column in factor.columns and (slope := factor.slope(column))
    )
    return sum_of(equation, addends)


def link_gradients(model: Model, equation: SplineEquation, matrix: Floats) -> Floats:
    """Return shape (outputs, columns, rows), with 0 wherever a small step changes nothing."""
    schema, used = model.schema, used_columns(equation.terms)
    given, generated = schema.given.columns, sorted(used & schema.generated)
    numeric = [j for j, column in enumerate(given) if j in used and not column.has_levels]
    out = np.zeros((equation.coefs.shape[1], len(schema.columns), len(matrix)))
    evaluate_into(out, {j: derivative(equation, j) for j in numeric + generated}, matrix)
    clamped = np.zeros((len(out), len(matrix)), dtype=bool)
    if is_bounded(equation):
        free = sum_of(equation, addends_of(equation)).evaluate(matrix)
        clamped = ((free < equation.floor) | (free > equation.ceiling)).T
    for j in numeric + generated:
        _, _, period, lower, upper = equation.rules.table[j]
        x = matrix[:, j] % period if period else matrix[:, j]
        np.copyto(out[:, j], 0, where=clamped | ~((lower <= x) & (x <= upper)))
    for j in generated:
        sources = schema.sources([j])
        out[:, sources] += out[:, j, None] * column_slopes(schema.formulas[j], sources, matrix).T
    return out[:, : len(given)]


def formula_gradients(model: Model, matrix: Floats) -> Floats:
    """As `link_gradients`, for a formula or a polynomial."""
    (tree,), out = model.equation.expressions(), np.zeros((1, *matrix.shape[::-1]))
    if used := sorted(leaf_indices("column", tree)):
        out[0, used] = column_slopes(tree, used, matrix).T
    return out


def segments(parts: Decomposition, columns: Sequence[int]) -> Report:
    rows: list[tuple[Any, ...]] = []
    for j in columns:
        column, effect = parts.model.schema.columns[j], partial(main_effect, parts, j)
        found = _levels(column, effect) if column.has_levels else _ranges(parts, j, effect)
        rows += [(column.name, *row) for row in found]
        if parts.marginal_of(j).missing:
            rows.append((column.name, *_point("missing", effect(np.array([np.nan]))[0])))
    straight = all(f.is_polyline for term in parts.equation.terms for f in term.factors)
    names = _NAMES[:-1] if straight else _NAMES
    return stacked(parts.model, **{name: [row[k] for row in rows] for k, name in enumerate(names)})


def main_effect(parts: Decomposition, j: int, values: Floats) -> Floats:
    """Return the mean over the other columns at each value, less the mean over all."""
    if sampler := parts.sampler_for([j]):
        means = sampler.mean_terms([j], values[:, None]) - sampler.mean_terms([], np.zeros((1, 0)))
        return means @ parts.equation.coefs
    return _at(parts.averaged([j]), values) - parts.averaged(()).coefs[0]


def _at(equation: SplineEquation, values: Any) -> Floats:
    return equation.evaluate(as_matrix(np.asarray(values), equation.rules))


def _point(label: str, effect: Floats) -> Row:
    return label, np.nan, np.nan, effect, effect * np.nan, effect * np.nan


def _levels(column: Column, effect: Effect) -> Iterator[Row]:
    """Yield a row for each set of levels that the model treats alike."""
    values = effect(np.arange(len(column.levels)))
    alike: dict[bytes, list[int]] = {}
    for code, value in enumerate(values):
        alike.setdefault(value.tobytes(), []).append(code)
    for codes in alike.values():
        names = [column.format(code) for code in codes[:_MOST_LEVELS_NAMED]]
        more = [f"... {len(codes) - len(names)} more"] * (len(codes) > len(names))
        yield _point(", ".join(names + more), values[codes[0]])


def _ranges(parts: Decomposition, j: int, effect: Effect) -> Iterator[Row]:
    column, edges, rules = parts.model.schema.columns[j], parts.edges(j), parts.equation.rules
    if sampler := parts.sampler_for([j]):
        if j in parts.model.schema.sources(sampler.generated):  # it bends between the knots too
            points = np.union1d(edges, np.linspace(edges[0], edges[-1], _CURVE_POINTS))
            edges = _corners(points, effect(points)[:, 0])
        opening = closing = np.diff(effect(edges), axis=0) / np.diff(edges)[:, None]
    else:
        free = ((rules.lower[j] <= edges[:-1]) & (edges[1:] <= rules.upper[j]))[:, None]
        slope = derivative(parts.averaged([j]), j)
        opening, closing = (
            _at(slope, x) * free for x in (edges[:-1], np.nextafter(edges[1:], -np.inf))
        )
    labels = (_range_label(column, start, end) for start, end in pairwise(edges))
    return zip(labels, edges[:-1], edges[1:], effect(edges[:-1]), opening, closing, strict=True)


def _corners(x: Floats, y: Floats) -> Floats:
    """Return a few of the points, whose polyline follows them all. The worst joins in turn."""
    kept = np.unique([0, len(x) - 1])
    while (gaps := np.abs(y - np.interp(x, x[kept], y[kept]))).max() > _CURVE_ERROR * np.ptp(y):
        kept = np.union1d(kept, [gaps.argmax()])
    return x[kept]


def _range_label(column: Column, start: float, end: float) -> str:
    if column.kind == "datetime" and end - start > 60:
        start, end = round(start), round(end)
    digits = next((d for d in range(6, 17) if f"{start:.{d}g}" != f"{end:.{d}g}"), 17)
    return f"{column.format(start, digits)} to {column.format(end, digits)}"
