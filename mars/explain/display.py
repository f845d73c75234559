"""A spline model as HTML, for notebooks."""

from html import escape

import numpy as np

from mars.arrays import Floats
from mars.explain.report import html_table, html_text, output_labels
from mars.explain.sums import groups_of
from mars.explain.text import legend_lines, term_names
from mars.model import Model
from mars.spline_equation import SplineEquation

_MOST_TERMS = 40
_MOST_FEATURES = 15


def as_html(
    title: str,
    model: Model,
    equation: SplineEquation,
    importances: Floats,
    missing: Floats,
    summary: str,
) -> str:
    """Show the terms beside the features' importances, with the text summary folded below."""
    family = model.family
    facts = f"{len(equation.coefs)} terms, {family.name} family, {family.link.name} link"
    legend = legend_lines(model, equation, (missing > 0).tolist())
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
