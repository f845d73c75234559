"""A spline model in words, with the user's names."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from mars.factors import Factor, Label
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.tables import Column, Schema
from mars.terms import Term

_DIGITS = 6


def term_names(terms: Sequence[Term], schema: Schema, equation: SplineEquation) -> list[str]:
    """Write each term, with enough digits to tell a column's knots apart."""
    rules, places = equation.rules, defaultdict(set)
    for factor in (factor for term in terms for factor in term.factors):
        for j, value in factor.knots or [(j, factor.uncentred()[1]) for j in factor.columns]:
            places[j].add(value)
    labels = {}
    for j in {j for term in terms for j in term.columns}:
        digits = _digits(sorted(places[j] or [0.0]), rules.upper[j] - rules.lower[j])
        labels[j] = Label(schema.names[j], partial(schema.columns[j].format, digits=digits))
    return [" * ".join(f.text(labels) for f in _by_column(term)) or "1" for term in terms]


def _digits(values: list[float], span: float) -> int:
    """Resolve the gaps between the values, and a small part of the span, under any offset."""
    size = max(abs(values[0]), abs(values[-1]))
    span = min(size, 1.0) if span == np.inf else span  # without bounds, the range is not known
    gap = min(np.diff(values).min(initial=np.inf) / 10, span / 1e4 if span > 0 else np.inf)
    if not size or not 0 < gap < np.inf:
        return _DIGITS
    return int(np.clip(np.ceil(np.log10(size / gap)) + 1, _DIGITS, 17))


def _by_column(term: Term) -> list[Factor]:
    return sorted(term.factors, key=lambda factor: factor.columns)


def _reading_order(term: Term) -> tuple:
    places = [(f.knots, f.sharpened().trend if f.knots else 0) for f in _by_column(term)]
    return term.degree, sorted(term.columns), places


def equation_lines(model: Model, equation: SplineEquation, outputs: Sequence[str]) -> list[str]:
    names = term_names(equation.terms, model.schema, equation)
    order = sorted(range(len(names)), key=lambda m: _reading_order(equation.terms[m]))
    lines = []
    for output, (intercept, *coefs) in zip(outputs, equation.coefs.T.tolist(), strict=True):
        sizes = [f"{abs(coef):.{_DIGITS}g}" for coef in coefs]
        width = max(map(len, sizes), default=0)
        span = float(np.abs(equation.ceiling - equation.floor).min())
        lines.append(f"{output} = {intercept:.{_digits([intercept], span)}g}")
        lines += [f"    {'-+'[coefs[m] >= 0]} {sizes[m]:<{width}} * {names[m]}" for m in order]
        lines += ["    + offset"] * model.has_offset
    return lines


def legend_lines(model: Model, equation: SplineEquation, missing: Sequence[bool]) -> list[str]:
    """Define the notation, and state the bounds and fills that belong to the model."""
    factors = [factor for term in equation.terms for factor in term.factors]
    notations = {(not f.is_numeric, len(f.notation), f.notation) for f in factors if f.notation}
    lines = [notation for *_, notation in sorted(notations)]
    rules, limits = equation.rules, []
    for j in sorted({j for f in factors if f.is_numeric for j in f.columns}):
        column, notes = model.schema.columns[j], []
        if column.kind == "ordered":
            notes.append(f"counts steps along {' < '.join(map(str, column.levels))}")
        elif column.kind != "number":
            notes.append("counts seconds")
        if rules.period[j]:
            notes.append(f"has period {rules.period[j]:g}")
        if missing[j]:
            digits = _digits([rules.fill[j]], rules.upper[j] - rules.lower[j])
            notes.append(f"is {column.format(rules.fill[j], digits)} if missing")
        if notes:
            lines.append(f"{column.name} {', and '.join(notes)}")
        limits += _limits(column.name, rules.lower[j], rules.upper[j], column.format)
    for low, high in zip(equation.floor, equation.ceiling, strict=True):
        limits += _limits("the sum", low, high, Column("").format)
    if limits:
        lines.append("beyond the training data, values are held within")
        lines += ["    " + ", ".join(limits[k : k + 3]) for k in range(0, len(limits), 3)]
    return lines


def _limits(name: str, low: float, high: float, write: Callable[[float, int], str]) -> list[str]:
    finite = [end for end in (low, high) if np.isfinite(end)]
    if not finite:
        return []
    digits = _digits(finite, high - low)
    ends = (write(end, digits) if np.isfinite(end) else str(end) for end in (low, high))
    return [f"{name} [{', '.join(ends)}]"]
