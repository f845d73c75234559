"""A comparison as text and as HTML."""

from typing import Any

import numpy as np

from mars.explain.report import html_table, html_text, text_table

Grid = tuple[list[str], list[list[str]]]  # the headings, and the rows
_MOST_IN_MATRIX = 12
_WORDS = ("model", "hypothesis", "distance")


def _number(value: float, style: str) -> str:
    return "" if np.isnan(value) else format(value, style)


def _with_error(value: float, error: float, style: str) -> str:
    return _number(value, style) + (f" ± {error:#.2g}" if error > 0 else "")


def _scores(result: Any) -> Grid:
    table = result.table
    columns = {"model": list(map(str, table["model"])), "hypothesis": table["hypothesis"]}
    for name in ("size", "nodes") if "nodes" in result.criteria else ("size",):
        columns[name] = [_number(value, ".0f") for value in table[name]]
    for name, style in ("error", "#.4g"), ("log_density", ".3f"), ("gap", ".3f"):
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        columns[name] = [_with_error(value, error, style) for value, error in pairs]
    for name, style in ("log_evidence", ".1f"), ("probability", ".3f"), ("weight", ".2f"):
        columns[name] = [_number(value, style) for value in table[name]]
    columns = {name.replace("_", " "): cells for name, cells in columns.items() if any(cells)}
    order = [result.names.index(name) for name in result.ranking]
    return list(columns), [[cells[index] for cells in columns.values()] for index in order]


def _distances(result: Any) -> Grid:
    names = list(map(str, result.names))
    rows = zip(names, result.distance, strict=True)
    return ["distance", *names], [[name, *(f"{d:.3f}" for d in row)] for name, row in rows]


def _grids(result: Any) -> list[Grid]:
    shown = 1 < len(result.names) <= _MOST_IN_MATRIX
    return [_scores(result), _distances(result)] if shown else [_scores(result)]


def _findings(result: Any) -> list[str]:
    alike = [" = ".join(map(str, group)) for group in result.groups if len(group) > 1]
    return [
        f"Best by held-out density: {result.best}",
        f"Pareto front ({', '.join(result.criteria)}): {', '.join(map(str, result.front))}",
        f"Practically the same: {'; '.join(alike) or 'none'}",
    ]


def text(result: Any) -> str:
    tables = [
        text_table(header, rows, [heading not in _WORDS for heading in header])
        for header, rows in _grids(result)
    ]
    return "\n\n".join([*tables, "\n".join(_findings(result))])


def html(result: Any) -> str:
    findings = "<br>".join(map(html_text, _findings(result)))
    return "".join(html_table(*grid) for grid in _grids(result)) + f"<p>{findings}</p>"
