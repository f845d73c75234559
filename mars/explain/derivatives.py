"""Analytic derivatives of a spline equation by its numeric columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.sums import addends_of, evaluate_into, is_bounded, sum_of, unbounded, used_columns
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.terms import Cubic, Hinge, Linear, Piecewise, Term


@dataclass(frozen=True)
class _Slope(Piecewise):
    """The derivative of a factor; at a knot, from the right."""

    column: int
    factor: Linear | Hinge | Piecewise

    def pieces(self) -> tuple[Any, ...]:
        if isinstance(self.factor, Piecewise):
            breaks, cubics = self.factor.breaks_and_cubics()
            return *breaks, *((x, b, 2 * c, 3 * d, 0.0) for x, _, b, c, d in cubics)
        if isinstance(self.factor, Linear):
            return 0.0, 0.0, _level(1), _level(1), _level(1)
        knot, side = self.factor.knot, self.factor.side
        return knot, knot, _level(min(side, 0)), _level(0), _level(max(side, 0))


def _level(value: float) -> Cubic:
    return 0.0, value, 0.0, 0.0, 0.0


def derivative(equation: SplineEquation, column: int) -> SplineEquation:
    """Return the derivative by a column, where that is present and within its bounds."""
    addends: list[tuple[Term, Floats]] = []
    for term, coefs in addends_of(equation):
        for position, factor in enumerate(term.factors):
            if factor.column == column and isinstance(factor, Linear | Hinge | Piecewise):
                slope = _Slope(column, factor)
                addends.append((term.with_factor(position, slope), coefs))  # type: ignore[arg-type]
    return sum_of(equation, addends)


def link_gradients(model: Model, equation: SplineEquation, matrix: Floats) -> Floats:
    """Return shape (outputs, columns, rows), with 0 wherever a small step changes nothing."""
    numeric = [j for j in used_columns(equation) if not model.schema.columns[j].has_levels]
    out = np.zeros((equation.coefs.shape[1], *matrix.shape[::-1]))
    evaluate_into(out, ((j, derivative(equation, j)) for j in numeric), matrix)
    held = np.zeros((len(out), len(matrix)), dtype=bool)
    if is_bounded(equation):
        free = unbounded(equation).evaluate(matrix)
        held = ((free < equation.floor) | (free > equation.ceiling)).T
    for j in numeric:
        _, _, period, lower, upper = equation.rules.table[j]
        x = matrix[:, j] % period if period else matrix[:, j]
        np.copyto(out[:, j], 0, where=held | ~((lower <= x) & (x <= upper)))
    return out
