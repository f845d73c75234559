"""The inputs of a polynomial, and the monomials that are their products."""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from math import floor, log10

import numpy as np

from mars.arrays import Floats, Ints
from mars.expressions.custom import Functions, resolve_functions
from mars.expressions.equation import evaluate
from mars.expressions.node import Node, apply, column, walk
from mars.expressions.parser import parse
from mars.rows import Rows
from mars.tables import Schema

# A coefficient's variance is about (y / term)², and must stay well inside float64.
_TERM_DECADES = 60  # how far from 1 a term may lie
_COEFFICIENT_DECADES = 130  # likewise for y / term
Monomial = tuple[int, ...]


def choose_inputs(
    rows: Rows, schema: Schema, functions: Functions, degree: int
) -> tuple[list[Node], Floats]:
    """Return the usable inputs, and their values in rows, above a last row of ones.

    An input is left out if it is constant, or undefined anywhere in the range of the data.
    """
    matrix, y_size = rows.matrix, np.abs(rows.y).max()
    trees = [column(j) for j in range(matrix.shape[1])]
    for function in resolve_functions(functions).values():
        if function.arity != 1:
            raise ValueError(
                f"GMDH's functions take one input and no parameter, but {function.name!r} takes "
                f"{function.arity} arguments. SymbolicRegressor can use it."
            )
        applied = (function(column(j)) for j in range(matrix.shape[1]))
        trees += [tree for tree in applied if not _has_pole(tree, matrix)]
    values = values_of(trees, matrix)
    ranges = zip(values.min(axis=1).tolist(), values.max(axis=1).tolist(), strict=True)
    dates = {column(j) for j, own in enumerate(schema.columns) if own.kind == "datetime"}
    decades = min(_TERM_DECADES, _COEFFICIENT_DECADES - abs(log10(y_size or 1)))
    inputs: list[Node] = []
    for tree, row, (low, high) in zip(trees, values, ranges, strict=False):
        # Values that differ in their last bits alone are one constant, rounded in several ways.
        if 1e-15 * max(-low, high) < high - low < np.inf:
            origin, unit = _origin_and_unit(low, high, degree, tree in dates, decades)
            values[len(inputs)] = (row - origin) / unit
            if origin:
                tree = apply("sub" if origin > 0 else "add", tree, abs(origin))
            inputs.append(tree if unit == 1 else apply("div", tree, unit))
    values[len(inputs)] = 1
    return inputs, values[: len(inputs) + 1]


def given_inputs(matrix: Floats, schema: Schema, terms: Sequence[str]) -> tuple[list[Node], Floats]:
    """Return the user's own terms as inputs, in the form of `choose_inputs`."""
    inputs = [parse(term, schema.names, params=())[0] for term in terms]
    values = values_of(inputs, matrix)
    for term, row in zip(terms, values, strict=False):
        if not np.isfinite(row).all():
            raise ValueError(f"The term {term!r} is undefined or infinite on some rows of X.")
    return inputs, values


def values_of(trees: Sequence[Node], matrix: Floats) -> Floats:
    """Return each tree's values in a row, above a last row of ones."""
    values = np.ones((len(trees) + 1, len(matrix)))
    for row, tree in zip(values, trees, strict=False):
        row[:] = matrix[:, tree.value] if tree.op == "column" else evaluate(tree, matrix)
    return values


def _origin_and_unit(
    low: float, high: float, degree: int, dated: bool, decades: float
) -> tuple[float, float]:
    """Keep the user's zero and unit, which give short formulas, unless powers lose digits."""
    middle, reach = low / 2 + high / 2, (high - low) / 2
    magnitude = floor(log10(reach))
    far = abs(middle) > reach * min(50, 1e8 ** (1 / degree) / 4)
    origin = round(middle, -magnitude) if far or dated else 0.0
    extreme = abs(magnitude) * degree > decades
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


def all_monomials(inputs: Sequence[int], degree: int) -> list[Monomial]:
    """Return every product of up to `degree` of the sorted `inputs`, the simplest first."""
    return [term for d in range(degree + 1) for term in combinations_with_replacement(inputs, d)]


def simplest_first(terms: Iterable[Monomial]) -> list[Monomial]:
    return sorted(terms, key=lambda term: (len(term), term))


def input_table(terms: Sequence[Monomial]) -> Ints:
    """Return shape (degree, terms), padded with -1, which `multiply` reads as the constant."""
    degree = max(1, *map(len, terms))
    return np.array([term + (-1,) * (degree - len(term)) for term in terms]).T


def multiply(values: Floats, table: Ints) -> Floats:
    """Return shape (terms, rows) from `values` of shape (inputs + 1, rows), whose last is 1."""
    products = values[table[0]]
    for inputs in table[1:]:
        products *= values[inputs]
    return products
