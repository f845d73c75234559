"""Each row's prediction on the link scale, as a sum of named parts."""

from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.report import Report, by_output, group_name
from mars.explain.sums import addends_of, evaluate_into, groups_of, is_bounded, sum_of
from mars.explain.text import term_names
from mars.spline_equation import SplineEquation


def contributions(
    parts: Decomposition, matrix: Floats, offset: Floats | None, by: str
) -> Report | dict[Any, Report]:
    model, equation = parts.model, parts.equation
    model.linear_predictor(matrix[:1], None if offset is None else offset[:1])  # checks the offset
    baseline, names, sums = _split(parts, by)
    extras = ["(bounds)"] * is_bounded(equation) + ["(offset)"] * (offset is not None)
    out = np.zeros((len(baseline), 1 + len(names) + len(extras), len(matrix)))
    out[:, 0] = baseline[:, None]
    evaluate_into(out[:, 1:], sums, matrix)
    if is_bounded(equation):
        total = sum(out[:, 1 + index] for index in sums) + out[:, 0]
        bounded = np.clip(total, equation.floor[:, None], equation.ceiling[:, None])
        out[:, 1 + len(names)] = bounded - total
    if offset is not None:
        out[:, -1] = offset
    return by_output(model, ["(baseline)", *names, *extras], out)


def _split(parts: Decomposition, by: str) -> tuple[Floats, list[str], dict[int, SplineEquation]]:
    """Return the constant, the names of the other parts, and by position those that are not 0."""
    schema, equation, addends = parts.model.schema, parts.equation, addends_of(parts.equation)
    if by == "feature":
        return parts.averaged(()).coefs[0], list(schema.names), parts.shapley()
    if by == "component":
        groups = groups_of(equation)
        names, members = [group_name(schema, columns) for columns in groups], list(groups.values())
    elif by == "term":
        names = term_names(equation.terms, schema, equation)
        members = [[m] for m in range(1, len(addends))]
    else:
        raise ValueError(f"by must be 'feature', 'component' or 'term'; got {by!r}.")
    sums = (sum_of(equation, (addends[m] for m in group)) for group in members)
    return equation.coefs[0], names, dict(enumerate(sums))
