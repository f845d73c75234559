"""Passing a slope or a contribution from a log, a ratio or a score back to its sources."""

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import compile_tree, evaluate
from mars.expressions.node import apply, column, const, param, substitute
from mars.spline_equation import SplineEquation
from mars.tables import Schema


def source_slopes(schema: Schema, j: int, matrix: Floats) -> Floats:
    """Return a generated column's derivative by each source, shape (rows, sources)."""
    sources, leaves = schema.sources([j]), list(map(column, range(j)))
    for k, source in enumerate(sources):
        leaves[source] = apply("add", column(source), param(k))
    program = compile_tree(substitute(schema.formulas[j], column=leaves), len(sources))
    return program.linearise(matrix, np.zeros(len(sources)))[1]


def divided(
    value: SplineEquation, schema: Schema, j: int, matrix: Floats, background: Floats
) -> Floats:
    """Divide a column's Shapley `value` among its sources, shape (outputs, sources, rows).

    Each gets the value's rise from the column's mean in proportion to its own part in that move.
    What is left at the mean goes by their variances. For a line in a score, this is exact.
    """
    middle = np.nan_to_num(np.sort(background, axis=0)[len(background) // 4])
    usual = _moves(schema, j, background, middle)
    moves = _moves(schema, j, matrix, middle) - usual.mean(axis=1, keepdims=True)
    total, still = moves.sum(axis=0), matrix.astype(float, order="F")
    still[:, j] -= total
    rest, variances = value.evaluate(still).T, usual.var(axis=1) + 1e-300
    rise = value.evaluate(matrix).T - rest
    moved = np.abs(total) > 1e-9 * np.sqrt(variances.sum())
    slope = np.divide(rise, total, out=np.zeros_like(rise), where=moved)
    rest = np.where(moved, rest, rest + rise)
    return slope[:, None] * moves + rest[:, None] * (variances / variances.sum())[:, None]


def _moves(schema: Schema, j: int, matrix: Floats, middle: Floats) -> Floats:
    """Return each source's part in the column's distance from its value at `middle`.

    These are Shapley values, since a score is additive and a ratio has two sources.
    """
    formula, fixed, free = schema.formulas[j], list(map(const, middle)), list(map(column, range(j)))
    whole, origin, moves = evaluate(formula, matrix), evaluate(formula, middle[None]), []
    for k in schema.sources([j]):
        alone = substitute(formula, column=[*fixed[:k], free[k], *fixed[k + 1 :]])
        without = substitute(formula, column=[*free[:k], fixed[k], *free[k + 1 :]])
        moves.append((evaluate(alone, matrix) - origin + whole - evaluate(without, matrix)) / 2)
    return np.array(moves)
