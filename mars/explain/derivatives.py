"""Analytic derivatives of a spline equation by its numeric columns."""

import numpy as np

from mars.arrays import Floats
from mars.explain.sums import addends_of, evaluate_into, is_bounded, sum_of, unbounded, used_columns
from mars.model import Model
from mars.spline_equation import SplineEquation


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
    numeric = [j for j in used_columns(equation) if not model.schema.columns[j].has_levels]
    out = np.zeros((equation.coefs.shape[1], *matrix.shape[::-1]))
    evaluate_into(out, ((j, derivative(equation, j)) for j in numeric), matrix)
    clamped = np.zeros((len(out), len(matrix)), dtype=bool)
    if is_bounded(equation):
        free = unbounded(equation).evaluate(matrix)
        clamped = ((free < equation.floor) | (free > equation.ceiling)).T
    for j in numeric:
        _, _, period, lower, upper = equation.rules.table[j]
        x = matrix[:, j] % period if period else matrix[:, j]
        np.copyto(out[:, j], 0, where=clamped | ~((lower <= x) & (x <= upper)))
    return out
