"""The inputs of the polynomial: the columns, and generating functions of them."""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from math import floor, log10

import numpy as np

from mars.arrays import Floats
from mars.expressions.functions import GeneratingFunction
from mars.expressions.node import Node, apply, column, walk
from mars.expressions.program import evaluate
from mars.gmdh.monomials import Monomial


def choose_inputs(
    matrix: Floats,
    functions: Iterable[GeneratingFunction],
    degree: int,
    dates: Collection[int] = (),
) -> tuple[list[Node], Floats]:
    """Return the usable inputs, and their values in rows, above a last row of ones.

    An input is left out if it is constant, or undefined anywhere in the range of the data.
    `dates` are the columns whose zero means nothing.
    """
    trees = [column(j) for j in range(matrix.shape[1])]
    for function in functions:
        if function.arity != 1:
            raise ValueError(
                f"GMDH's functions take one input and no parameter, but {function.name!r} takes "
                f"{function.arity} arguments. SymbolicRegressor can use it."
            )
        applied = (function(column(j)) for j in range(matrix.shape[1]))
        trees += [tree for tree in applied if not _has_pole(tree, matrix)]
    values = values_of_inputs(trees, matrix)
    ranges = zip(values.min(axis=1).tolist(), values.max(axis=1).tolist(), strict=True)
    inputs: list[Node] = []
    for tree, row, (low, high) in zip(trees, values, ranges, strict=False):
        # Values that differ in their last bits alone are one constant, rounded in several ways.
        if 1e-15 * max(-low, high) < high - low < np.inf:
            origin, unit = _origin_and_unit(low, high, degree, tree.value in dates)
            values[len(inputs)] = (row - origin) / unit
            if origin:
                tree = apply("sub" if origin > 0 else "add", tree, abs(origin))
            inputs.append(tree if unit == 1 else apply("div", tree, unit))
    values[len(inputs)] = 1
    return inputs, values[: len(inputs) + 1]


def values_of_inputs(trees: Sequence[Node], matrix: Floats) -> Floats:
    values = np.ones((len(trees) + 1, len(matrix)))
    for row, tree in zip(values, trees, strict=False):
        row[:] = matrix[:, tree.value] if tree.op == "column" else evaluate(tree, matrix)
    return values


def _origin_and_unit(low: float, high: float, degree: int, dated: bool) -> tuple[float, float]:
    """Keep the user's zero and unit, in which laws are short, unless powers would lose digits."""
    middle, reach = low / 2 + high / 2, (high - low) / 2
    magnitude = floor(log10(reach))
    far = abs(middle) > reach * min(50, 1e8 ** (1 / degree) / 4)
    origin = round(middle, -magnitude) if far or dated else 0.0
    extreme = abs(magnitude) * degree > 60
    return origin, float(f"1e{magnitude}") if extreme else 1.0


def _has_pole(tree: Node, matrix: Floats) -> bool:
    for node in walk(tree):
        inverts = node.op == "pow" and (evaluate(node.args[1], matrix[:1]) < 0).all()
        if node.op in ("div", "tan") or inverts:
            values = evaluate(node.args[node.op == "div"], matrix)
            branches = np.rint(values / np.pi) if node.op == "tan" else np.sign(values)
            if branches.min() != branches.max():
                return True
    return False


def product_tree(term: Monomial, inputs: Sequence[Node]) -> Node:
    powers = [(inputs[index], len(list(copies))) for index, copies in groupby(term)]
    factors = [tree if power == 1 else apply("pow", tree, power) for tree, power in powers]
    return factors[0] if len(factors) == 1 else apply("mul", *factors)
