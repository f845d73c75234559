"""A fitted sum of spline terms, with the rules that prepare its inputs and bound its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from mars import _core
from mars.arrays import Floats
from mars.expressions.node import Node, apply, column, const
from mars.terms import CONSTANT, Term, compile_terms


@dataclass(frozen=True, eq=False)
class ColumnRules:
    """What happens to each column before a factor sees it, in this order. One value a column."""

    ranks: Floats  # the number of levels of an ordered category, whose next code is "unseen"; or 0
    fill: Floats  # stands in for a missing value or an unseen rank
    period: Floats  # the value is taken modulo this; or 0
    lower: Floats  # the value is clamped to these, which may be infinite
    upper: Floats

    @cached_property
    def table(self) -> Floats:
        fields = self.ranks, self.fill, self.period, self.lower, self.upper
        return np.ascontiguousarray(np.array(fields, dtype=float).T)

    def within(self, column: int, low: float, high: float) -> ColumnRules:
        """Return the rules with this column held between these values too."""
        lower, upper = self.lower.copy(), self.upper.copy()
        lower[column], upper[column] = max(lower[column], low), min(upper[column], high)
        return replace(self, lower=lower, upper=upper)

    def expression(self, index: int) -> Node:
        ranks, fill, period, lower, upper = self.table[index].tolist()
        x = Node("fill", (column(index),), fill)
        if ranks:
            rank = Node("lookup", (column(index),), (*map(float, range(int(ranks))), fill))
            x = apply("below", apply("missing", column(index)), 0.5, rank, fill)
        return _clamped(apply("mod", x, period) if period else x, lower, upper)


def _clamped(x: Node, lower: float, upper: float) -> Node:
    x = apply("max", x, lower) if isfinite(lower) else x
    return apply("min", x, upper) if isfinite(upper) else x


def evaluate_terms(terms: Sequence[Term], rules: ColumnRules, matrix: Floats) -> Floats:
    """Return the terms' values, shape (rows, terms)."""
    return compile_terms(terms).evaluate(_core.Table(matrix, rules.table), 0, len(matrix))


@dataclass(frozen=True, eq=False)
class SplineEquation:
    """clip(coefs[0] + sum of coefs[m + 1] * terms[m], floor, ceiling), for each output."""

    terms: tuple[Term, ...]  # without the constant
    coefs: Floats  # (1 + terms, outputs)
    rules: ColumnRules
    floor: Floats  # (outputs,); may be infinite
    ceiling: Floats

    @cached_property
    def _basis(self) -> _core.Basis:
        return compile_terms((CONSTANT, *self.terms))

    @property
    def size(self) -> int:
        """The coefficients that a reader sees, the intercept included."""
        return 1 + sum(term.size for term in self.terms)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_basis"}

    def evaluate(self, matrix: Floats) -> Floats:
        table = _core.Table(matrix, self.rules.table)
        return self._basis.combine(table, self.coefs, self.floor, self.ceiling)

    def jacobian(self, matrix: Floats) -> Floats:
        return evaluate_terms((CONSTANT, *self.terms), self.rules, matrix)

    def expressions(self) -> tuple[Node, ...]:
        products = [[f.expression(self.rules.expression) for f in t.factors] for t in self.terms]
        trees = []
        for (intercept, *coefs), floor, ceiling in zip(
            self.coefs.T.tolist(), self.floor.tolist(), self.ceiling.tolist(), strict=True
        ):
            parts = [apply("mul", c, *factors) for c, factors in zip(coefs, products, strict=True)]
            total = apply("add", intercept, *parts) if parts else const(intercept)
            trees.append(_clamped(total, floor, ceiling) if parts else total)
        return tuple(trees)


@dataclass(frozen=True, eq=False)
class Spread:
    """The log of each row's relative noise variance, from an equation for its square root."""

    root: SplineEquation

    def evaluate(self, matrix: Floats) -> Floats:
        return 2 * np.log(self.root.evaluate(matrix))
