"""Passing a slope or a contribution from a log, a ratio or a score back to its sources."""

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import compile_tree, evaluate
from mars.expressions.node import Node, apply, column, const, param, substitute
from mars.spline_equation import SplineEquation
from mars.tables import Schema

_ORDERS = 64


def column_slopes(formula: Node, columns: list[int], matrix: Floats) -> Floats:
    """Return a formula's derivative by each of these columns, shape (rows, columns)."""
    leaves = list(map(column, range(matrix.shape[1])))
    for k, j in enumerate(columns):
        leaves[j] = apply("add", column(j), param(k))
    program = compile_tree(substitute(formula, column=leaves), len(columns))
    return program.linearise(matrix, np.zeros(len(columns)))[1]


def divided(
    value: SplineEquation, schema: Schema, j: int, matrix: Floats, background: Floats
) -> Floats:
    """Divide a column's Shapley `value` among its sources, shape (outputs, sources, rows).

    The sources join in random orders, each time from another row of the `background`, and each gets
    the mean of the steps that it makes. For a line in a score, this is exact.
    """
    middle = np.nan_to_num(np.sort(background, axis=0)[len(background) // 4])
    moves, usual = (_moves(schema, j, table, middle) for table in (matrix, background[:_ORDERS]))
    table, orders = matrix.astype(float, order="F"), np.random.default_rng(0).random(usual.shape)
    orders[:, 1::2] = 1 - orders[:, ::2]  # each order is followed by its reverse
    parts, whole = np.zeros((value.coefs.shape[1], *moves.shape)), value.evaluate(matrix).T
    for order, other in zip(orders.argsort(axis=0).T, usual.T, strict=True):
        table[:, j], after = matrix[:, j], whole
        for k in order:
            table[:, j] -= moves[k] - other[k]
            before = value.evaluate(table).T
            parts[:, k] += (after - before) / _ORDERS
            after = before
    # The value's mean over the background is only nearly zero.
    shares = usual.var(axis=1) + 1e-300
    return parts + (whole - parts.sum(axis=1))[:, None] * (shares / shares.sum())[:, None]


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
