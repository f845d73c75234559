"""A spline model as HTML for notebooks."""

from collections.abc import Sequence
from html import escape

import numpy as np

from mars.arrays import Floats
from mars.explain.report import html_table, html_text
from mars.explain.rounding import number_text
from mars.explain.summary import CUMULATIVE, Group, Summary
from mars.model import Model
from mars.splines.result import SplineFit

_MOST_ROWS = 40  # shared among the outputs
_LEAST_ROWS = 8  # of each
_MOST_FEATURES = 15


def as_html(
    title: str, fit: SplineFit, outputs: Sequence[str], importances: Floats, text: str
) -> str:
    """Show the equation beside the features' importances, with the text summary folded below."""
    model, family, summary = fit.model, fit.model.family, Summary(fit, outputs)
    facts = f"{fit.size} terms, {family.name} family, {family.link.name} link"
    most = max(_MOST_ROWS // len(outputs), _LEAST_ROWS)
    equations = zip(outputs, summary.intercepts, summary.groups, strict=True)
    panels = [_equation(*each, most) for each in equations]
    if summary.thresholds:
        table = html_table(["between", "threshold"], summary.thresholds)
        panels.append(f"{table}<p>{html_text(CUMULATIVE)}</p>")
    panels.append(_importances(model, importances))
    return (
        f"<div><p><b>{html_text(title)}</b><br>{escape(facts)}</p>"
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">'
        + "".join(f"<div>{panel}</div>" for panel in panels)
        + f"</div><p>{'<br>'.join(map(html_text, summary.legend()))}</p>"
        f"<details><summary>Full summary</summary><pre>{escape(text)}</pre></details></div>"
    )


def _equation(output: str, intercept: float, groups: list[Group], most: int) -> str:
    rows = [["(intercept)", number_text(intercept), ""]]
    for heading, own in groups:
        rows += [["" if k else heading, row.size, row.text] for k, row in enumerate(own)]
    table = html_table([output, "coefficient", "term"], rows[:most])
    return table + _more(len(rows[most:]), "rows")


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
