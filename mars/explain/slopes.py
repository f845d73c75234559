"""The slopes of a spline equation: at given rows, and as a table of each feature's segments."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.marginals import as_matrix
from mars.explain.report import Report, stacked
from mars.explain.sums import addends_of, evaluate_into, is_bounded, sum_of
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.tables import Column
from mars.terms import CONSTANT, used_columns

_NAMES = "feature", "segment", "start", "end", "effect", "slope", "end_slope"
_MOST_LEVELS_NAMED = 8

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
    used, given = used_columns(equation.terms), model.schema.given.columns
    numeric = [j for j, column in enumerate(given) if j in used and not column.has_levels]
    out = np.zeros((equation.coefs.shape[1], len(given), len(matrix)))
    evaluate_into(out, {j: derivative(equation, j) for j in numeric}, matrix)
    clamped = np.zeros((len(out), len(matrix)), dtype=bool)
    if is_bounded(equation):
        free = sum_of(equation, addends_of(equation)).evaluate(matrix)
        clamped = ((free < equation.floor) | (free > equation.ceiling)).T
    for j in numeric:
        _, _, period, lower, upper = equation.rules.table[j]
        x = matrix[:, j] % period if period else matrix[:, j]
        np.copyto(out[:, j], 0, where=clamped | ~((lower <= x) & (x <= upper)))
    return out


def segments(parts: Decomposition, columns: Sequence[int]) -> Report:
    """An effect is the mean over the other columns, less the mean over all."""
    rows: list[tuple[Any, ...]] = []
    centring = CONSTANT, -parts.averaged(()).coefs[0]
    for j in columns:
        column = parts.model.schema.columns[j]
        effect = sum_of(parts.equation, [*addends_of(parts.averaged([j])), centring])
        found = _levels(column, effect) if column.has_levels else _ranges(parts, j, effect)
        rows += [(column.name, *row) for row in found]
        if parts.marginal_of(j).missing:
            rows.append((column.name, *_point("missing", _at(effect, [np.nan])[0])))
    straight = all(f.is_polyline for term in parts.equation.terms for f in term.factors)
    names = _NAMES[:-1] if straight else _NAMES
    return stacked(parts.model, **{name: [row[k] for row in rows] for k, name in enumerate(names)})


def _at(equation: SplineEquation, values: Any) -> Floats:
    return equation.evaluate(as_matrix(np.asarray(values), equation.rules))


def _point(label: str, effect: Floats) -> Row:
    return label, np.nan, np.nan, effect, effect * np.nan, effect * np.nan


def _levels(column: Column, effect: SplineEquation) -> Iterator[Row]:
    """Yield a row for each set of levels that the model treats alike."""
    values = _at(effect, np.arange(len(column.levels)))
    alike: dict[bytes, list[int]] = {}
    for code, value in enumerate(values):
        alike.setdefault(value.tobytes(), []).append(code)
    for codes in alike.values():
        names = [column.format(code) for code in codes[:_MOST_LEVELS_NAMED]]
        more = [f"... {len(codes) - len(names)} more"] * (len(codes) > len(names))
        yield _point(", ".join(names + more), values[codes[0]])


def _ranges(parts: Decomposition, j: int, effect: SplineEquation) -> Iterator[Row]:
    column, edges = parts.model.schema.columns[j], parts.edges(j)
    starts, ends = edges[:-1], edges[1:]
    free = ((effect.rules.lower[j] <= starts) & (ends <= effect.rules.upper[j]))[:, None]
    slope = derivative(effect, j)
    opening, closing = _at(slope, starts) * free, _at(slope, np.nextafter(ends, -np.inf)) * free
    labels = (_range_label(column, start, end) for start, end in pairwise(edges))
    return zip(labels, starts, ends, _at(effect, starts), opening, closing, strict=True)


def _range_label(column: Column, start: float, end: float) -> str:
    if column.kind == "datetime" and end - start > 60:
        start, end = round(start), round(end)
    digits = next((d for d in range(6, 17) if f"{start:.{d}g}" != f"{end:.{d}g}"), 17)
    return f"{column.format(start, digits)} to {column.format(end, digits)}"
