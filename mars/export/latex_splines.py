"""A spline equation in LaTeX, as a paper gives it: the columns by name, and the rules below."""

import re
from collections.abc import Iterable
from itertools import batched
from math import isfinite

import numpy as np

from mars.arrays import Floats
from mars.export.latex_writer import CONTINUED, LatexWriter, cases, escaped_text
from mars.export.readable import (
    FEW_LEVELS,
    Addend,
    Training,
    arranged,
    bounds_in_brief,
    level_values,
    reads_levels,
    subset_codes,
    table_rows,
)
from mars.expressions.node import Node, apply, const, walk
from mars.expressions.node import column as column_node
from mars.expressions.printer import PRODUCT
from mars.factors import Factor
from mars.spline_equation import SplineEquation
from mars.tables import Column

_LINE_WIDTH = 44  # characters of levels that fit a page beside their function's name
_HINGE = r"(u)_+ &= \max(u, 0)"
_INDICATOR = r"\left[\text{condition}\right] &= 1 \text{ if it holds, otherwise } 0"
_YEAR = r"\text{year} &= 365.25 \text{ days}"


class SplineLatex:
    """Writes the sums, and notes on the way which definitions and rules they need."""

    def __init__(
        self, equation: SplineEquation, writer: LatexWriter, training: Training | None
    ) -> None:
        self._equation, self._writer, self._schema = equation, writer, writer.plan.schema
        rules = equation.rules
        unknown = Training(rules.upper - rules.lower, np.zeros(len(rules.fill), bool))
        self._training = training or unknown
        self.used: set[int] = set()
        self.in_seconds: set[int] = set()  # those that a formula reads as bare numbers
        self._numeric: set[int] = set()
        self._tested: set[int] = set()  # for missing values
        self._functions: dict[tuple[str, str], str] = {}  # a name for each arguments and body
        self._notation: set[str] = set()

    def sum(self, output: int) -> str:
        groups = arranged(self._equation, self._schema, output, self._training.span)
        self.used.update(*groups)
        parts = [self._addend(addend) for group in groups.values() for addend in group]
        parts += [r" + \text{offset}"] * self._writer.plan.has_offset
        intercept = self._writer.signed(self._equation.coefs[0, output])
        return (CONTINUED if len(parts) > 2 else "").join([intercept, *parts])

    def rules(self) -> list[str]:
        """Define the functions and the notation that the sums used, and state their rules."""
        lines = [f"{name} &= {body}" for (_, body), name in self._functions.items()]
        lines += sorted(self._notation)
        equation, writer = self._equation, self._writer
        for j in self._schema.inputs(self._numeric):
            column, name = self._schema.columns[j], escaped_text(self._schema.names[j])
            if column.kind == "ordered":
                levels = level_set(column, range(len(column.levels)))
                lines.append(rf"{name} &\ \text{{counts steps from 0 along }} {levels}")
            if self._training.has_missing[j] or j in self._tested:
                fill = place(writer, column, equation.rules.fill[j])
                lines.append(rf"{name} &= {fill} \text{{ if missing}}")
        ends = ", ".join(writer.signed(end[0]) for end in (equation.floor, equation.ceiling))
        if bounds := bounds_in_brief(equation, rf"}}[{ends}]\text{{", writer.plan.has_offset):
            lines += [rf"&\text{{{bounds}}}"]
        return lines

    def _addend(self, addend: Addend) -> str:
        factors = [self._factor(factor) for factor in addend.factors]
        self._notation.update([_YEAR] * ("year" in addend.units))
        if addend.column is None:
            sign, head = "-+"[int(addend.coefs[0] > 0)], self._writer.signed(abs(addend.coefs[0]))
        else:
            sign, head = "+", self._table(addend.column, addend.coefs)
        head += "".join(rf"/\text{{{unit}}}" for unit in addend.units)
        return f" {sign} " + r" \cdot ".join([head, *factors])

    def _factor(self, factor: Factor) -> str:
        j, writer = factor.columns[0], self._writer
        if reads_levels(factor, self._schema):
            return self._of_levels(j, level_values(factor, self._schema, self._equation.rules))
        tree = factor.expression(self._input)
        if tree.op == "missing":
            self._tested.add(j)
            self._notation.add(_INDICATOR)
            return writer.write(tree)
        self._numeric.update(factor.columns)
        is_hinge = tree.op == "max" and tree.args[1] == const(0)
        if distance := self._distance(tree.args[0] if is_hinge else tree):
            self._notation.update([_HINGE] * is_hinge)
            return writer.bracket(distance) + "_+" * is_hinge
        self.in_seconds.update(factor.columns)
        if any(node.op == "below" for node in walk(tree)):
            return self._named(factor.columns, writer.write(tree))
        return writer.write(tree, PRODUCT)

    def _input(self, j: int) -> Node:
        period = self._equation.rules.period[j]
        return apply("mod", column_node(j), period) if period else column_node(j)

    def _distance(self, node: Node) -> str | None:
        """Write the difference between a column and a knot, which for a date is a date."""
        leaves = {arg.op: arg.value for arg in node.args}
        if node.op != "sub" or set(leaves) != {"column", "const"}:
            return None
        column = self._schema.columns[leaves["column"]]
        if column.kind == "number":
            return self._writer.write(node)
        sides = escaped_text(column.name), place(self._writer, column, leaves["const"])
        return " - ".join(sides if node.args[0].op == "column" else sides[::-1])

    def _of_levels(self, j: int, values: Floats) -> str:
        if (codes := subset_codes(values)) is None:
            return self._table(j, values)
        self._notation.add(_INDICATOR)
        column = self._schema.columns[j]
        codes += [len(values) - 1] * int(values[-1] == 1)
        test = f"= {_level(column, codes[0])}" if len(codes) == 1 else None
        test = test or rf"\in {level_set(column, codes)}"
        return rf"\left[{escaped_text(column.name)} {test}\right]"

    def _table(self, j: int, values: Floats) -> str:
        """Name a function of a category's levels."""
        column, signed = self._schema.columns[j], self._writer.signed
        has_missing = self._training.has_missing[j] or values[-1] != values[-2]
        rows: dict[str, list[int]] = {}
        for value, codes in table_rows(column, values.tolist(), has_missing).items():
            rows.setdefault(signed(value), []).extend(codes)
        if len(rows) <= FEW_LEVELS:
            lines = [(text, rf"\text{{for }} {_levels(column, own)}") for text, own in rows.items()]
            return self._named([j], cases(lines))
        # As cases, these would fill pages.
        pairs = (rf"{_level(column, c)} \mapsto {text}" for text, own in rows.items() for c in own)
        return self._named([j], _wrapped(pairs))

    def _named(self, columns: Iterable[int], body: str) -> str:
        arguments = ", ".join(escaped_text(self._schema.names[j]) for j in columns)
        name = f"f_{{{len(self._functions) + 1}}}({arguments})"
        return self._functions.setdefault((arguments, body), name)


def place(writer: LatexWriter, column: Column, value: float) -> str:
    """Write a value of a column as the user knows it."""
    if column.kind == "number" or not isfinite(value):
        return writer.signed(value)
    text = escaped_text(column.format(value))
    return writer.bracket(text) if value < 0 and column.kind == "duration" else text


def level_set(column: Column, codes: Iterable[int]) -> str:
    return rf"\left\{{{_levels(column, codes)}\right\}}"


def _levels(column: Column, codes: Iterable[int]) -> str:
    return _wrapped(_level(column, code) for code in codes)


def _level(column: Column, code: int) -> str:
    return escaped_text(column.format(code) if code < len(column.levels) else "(missing)")


def _wrapped(items: Iterable[str]) -> str:
    items = list(items)
    width = 2 + max((len(re.sub(r"\\[a-z]+|[{}]", "", item)) for item in items), default=0)
    lines = [",\\ ".join(line) for line in batched(items, _LINE_WIDTH // width or 1, strict=False)]
    if len(lines) <= 1:
        return "".join(lines)
    return r"\begin{array}{l} " + ", \\\\\n".join(lines) + r" \end{array}"
