"""A spline model in words, with the user's names: as text, and as HTML for notebooks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from html import escape

import numpy as np

from mars.arrays import Floats
from mars.explain.report import html_table, html_text, output_labels
from mars.explain.sums import by_column, groups_of
from mars.factors import Label
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.splines.result import SplineFit
from mars.tables import Column, Schema
from mars.terms import Term, used_columns

_DIGITS = 6
_MOST_TERMS = 40  # in HTML
_MOST_FEATURES = 15


def term_names(terms: Sequence[Term], schema: Schema, equation: SplineEquation) -> list[str]:
    """Write each term, with enough digits to tell a column's knots apart."""
    rules, places = equation.rules, defaultdict(set)
    for factor in (factor for term in terms for factor in term.factors):
        for j, value in factor.knots or [(j, factor.origin) for j in factor.columns]:
            places[j].add(value)
    labels = {}
    for j in used_columns(terms):
        digits = _digits(sorted(places[j] or [0.0]), rules.upper[j] - rules.lower[j])
        labels[j] = Label(schema.names[j], partial(schema.columns[j].format, digits=digits))
    return [" * ".join(f.text(labels) for f in by_column(term)) or "1" for term in terms]


def _digits(values: list[float], span: float) -> int:
    """Resolve the gaps between the values, and a small part of the span, under any offset."""
    size = max(abs(values[0]), abs(values[-1]))
    span = min(size, 1.0) if span == np.inf else span  # without bounds, the range is not known
    gap = min(np.diff(values).min(initial=np.inf) / 10, span / 1e4 if span > 0 else np.inf)
    if not size or not 0 < gap < np.inf:
        return _DIGITS
    return int(np.clip(np.ceil(np.log10(size / gap)) + 1, _DIGITS, 17))


def _reading_order(term: Term) -> tuple:
    places = [(f.knots, f.sharpened().trend if f.knots else 0) for f in by_column(term)]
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


def as_html(title: str, fit: SplineFit, importances: Floats, summary: str) -> str:
    """Show the terms beside the features' importances, with the text summary folded below."""
    model, equation, family = fit.model, fit.equation, fit.model.family
    facts = f"{len(equation.coefs)} terms, {family.name} family, {family.link.name} link"
    legend = legend_lines(model, equation, (fit.column_summary.missing > 0).tolist())
    panels = _terms(model, equation), _importances(model, importances)
    return (
        f"<div><p><b>{html_text(title)}</b><br>{escape(facts)}</p>"
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">'
        + "".join(f"<div>{panel}</div>" for panel in panels)
        + f"</div><p>{'<br>'.join(map(html_text, legend))}</p>"
        f"<details><summary>Full summary</summary><pre>{escape(summary)}</pre></details></div>"
    )


def _terms(model: Model, equation: SplineEquation) -> str:
    names = ["(intercept)", *term_names(equation.terms, model.schema, equation)]
    order = [0, *(m for group in groups_of(equation).values() for m in group)][:_MOST_TERMS]
    rows = [[*(f"{coef: .6g}" for coef in equation.coefs[m]), names[m]] for m in order]
    single = model.classes is None and len(model.dispersion) == 1
    header = ["coefficient"] if single else [f"for {label}" for label in output_labels(model)]
    return html_table([*header, "term"], rows) + _more(len(equation.coefs) - len(rows), "terms")


def _importances(model: Model, importances: Floats) -> str:
    used = np.argsort(-importances, kind="stable")[: np.count_nonzero(importances)]
    rows = [
        [model.schema.names[j], f"{importances[j]:6.1%} " + "█" * round(20 * importances[j])]
        for j in used[:_MOST_FEATURES]
    ]
    table = html_table(["feature", "importance"], rows) if rows else ""
    return table + _more(len(used) - len(rows), "features")


def _more(count: int, things: str) -> str:
    return f"<p>… and {count} more {things}</p>" if count else ""
