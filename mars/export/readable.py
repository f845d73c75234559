"""A spline equation arranged for a reader: by feature, with tables of levels and units of time."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

import numpy as np

from mars.arrays import Bools, Floats
from mars.expressions.node import Node, leaf_indices, walk
from mars.factors import Factor
from mars.spline_equation import ColumnRules, SplineEquation
from mars.tables import Column, Schema
from mars.tables.column import TIME_KINDS
from mars.tables.times import SECONDS

FEW_LEVELS = 12  # as many as a reader takes in at a glance
_LEAST_UNITS = 3  # in a column's range
_CANCELLED = 1e-13  # of an addend: what is left of a sum that should be zero

Columns = tuple[int, ...]


class Training(NamedTuple):
    """What the training rows showed of each column."""

    span: Floats
    has_missing: Bools


class Addend(NamedTuple):
    """A coefficient times some factors. A table has a coefficient for each level of a column."""

    factors: tuple[Factor, ...]
    units: tuple[str, ...]  # the coefficients are per each of these
    coefs: Floats  # one; or for a table, as in `level_values`
    column: int | None = None  # of a table
    row: int | None = None  # of a single term, in the equation's coefficients

    @property
    def scale(self) -> float:
        """What its units multiply a coefficient by."""
        return prod(SECONDS[unit] for unit in self.units)


def bare(formula: Node) -> Node:
    """Return a generated column's formula without the fills and the caps of its inputs."""
    if formula.op in ("fill", "max", "min"):
        return bare(formula.args[0])
    return formula._replace(args=tuple(map(bare, formula.args)))


def floors(schema: Schema, columns: Iterable[int]) -> dict[int, float]:
    """Return the least value of each source that these columns take a log of, or divide by."""
    nodes = walk(*(schema.formulas[j] for j in sorted(schema.generated.intersection(columns))))
    inputs = (node.args[-1] for node in nodes if node.op in ("log", "div"))
    held = (node for each in inputs for node in walk(each) if node.op == "max")
    return {min(leaf_indices("column", node)): node.args[1].value for node in held}


def check_digits(digits: int | None) -> None:
    if digits is not None and not (isinstance(digits, int | np.integer) and digits > 0):
        raise ValueError(f"digits must be None or a positive integer, not {digits!r}.")


def arranged(
    equation: SplineEquation, schema: Schema, output: int, span: Floats
) -> dict[Columns, list[Addend]]:
    """Group the terms that one output has by their columns, with main effects first."""
    coefs, rules = equation.coefs[:, output], equation.rules
    terms = {
        m: sorted(term.factors, key=lambda factor: factor.columns)
        for m, term in enumerate(equation.terms, 1)
        if coefs[m]
    }
    groups: dict[Columns, dict[object, Addend]] = {}
    for m in sorted(terms, key=lambda m: _reading_order(terms[m])):
        group = groups.setdefault(_columns(terms[m]), {})
        tabled = _tabled(terms[m], schema, rules)
        rest = tuple(f for f in terms[m] if f is not tabled)
        units = tuple(unit for f in rest if (unit := _time_unit(f, schema, span)))
        coef = coefs[m] * prod(SECONDS[unit] for unit in units)
        if tabled is None:
            group[m] = Addend(rest, units, np.array([coef]), row=m)
            continue
        values = coef * level_values(tabled, schema, rules)
        if rest in group:  # tables that multiply the same factors are one
            total = values + group[rest].coefs
            values = np.where(abs(total) < _CANCELLED * abs(values), 0, total)
        group[rest] = Addend(rest, units, values, column=tabled.columns[0])
    return {columns: list(group.values()) for columns, group in groups.items()}


def _columns(factors: list[Factor]) -> Columns:
    return tuple(sorted({j for factor in factors for j in factor.columns}))


def _reading_order(factors: list[Factor]) -> tuple:
    columns = _columns(factors)
    places = [(f.knots, f.sharpened().trend if f.knots else 0) for f in factors]
    return len(columns), columns, places


def _tabled(factors: list[Factor], schema: Schema, rules: ColumnRules) -> Factor | None:
    """Return the factor that reads best as a table: a main effect, or more than a short subset."""
    for factor in (f for f in factors if len(f.columns) == 1):
        column = schema.columns[factor.columns[0]]
        if reads_levels(factor, schema):
            members = subset_codes(level_values(factor, schema, rules))
            if len(factors) == 1 or members is None or len(members) > FEW_LEVELS:
                return factor
        elif column.kind == "ordered" and factor.is_numeric and len(factors) == 1:
            return factor if factor.is_polyline and len(column.levels) <= FEW_LEVELS else None
    return None


def reads_levels(factor: Factor, schema: Schema) -> bool:
    """Say whether a factor tells a category's levels apart. No other may give away their labels."""
    j, *others = factor.columns
    is_category = not others and schema.columns[j].kind == "category"
    return is_category and bool(factor.univariate("A table of levels").codes)


def level_values(factor: Factor, schema: Schema, rules: ColumnRules) -> Floats:
    """Return a factor's value at each level of its column, at an unseen one, and if missing."""
    own = factor.univariate("A table of levels")
    j, count = own.column, len(schema.columns[own.column].levels)
    codes = np.append(np.arange(count), [count if own.codes else rules.fill[j], rules.fill[j]])
    *present, absent = codes.clip(rules.lower[j], rules.upper[j]).tolist()
    points = list(map(int, present)) if own.codes else present
    return np.array([*own.values_at(points), *own.values_at([absent], missing=True)])


def subset_codes(values: Floats) -> list[int] | None:
    """Return the levels at which `level_values` are 1, if they are 0 at all others."""
    seen = values[:-2]
    return np.flatnonzero(seen).tolist() if ((seen == 0) | (seen == 1)).all() else None


def table_rows(
    column: Column, values: Iterable[float], missing: bool, unseen: bool = False
) -> dict[float, list[int]]:
    """Group the places in `level_values` by value: in the column's own order, or largest first.

    The places of missing values and of unseen levels are left out unless they are asked for.
    """
    count, rows = len(column.levels), dict[float, list[int]]()
    for code, value in enumerate(values):
        if code < count or (unseen if code == count else missing):
            rows.setdefault(value + 0.0, []).append(code)
    has_order = (column.kind == "ordered" or column.formula) and count <= FEW_LEVELS
    return rows if has_order else dict(sorted(rows.items(), reverse=True))


def _time_unit(factor: Factor, schema: Schema, span: Floats) -> str | None:
    """Name the unit for a factor whose value is a length of time, as that of a line or hinge is."""
    sharp, (j, *others) = factor.sharpened(), factor.columns
    if others or schema.columns[j].kind not in TIME_KINDS or not sharp.is_polyline:
        return None
    own = sharp.univariate("A unit of time")
    if {abs(slope) for slope in own.slopes_at([-np.inf, *own.breakpoints])} - {0} != {1}:
        return None
    return next((u for u, size in SECONDS.items() if span[j] >= _LEAST_UNITS * size), "second")


def bounds_in_brief(equation: SplineEquation, ends: str, has_offset: bool) -> str:
    """Say in a line what is bounded. `ends` is the text for the bounds of a single sum."""
    factors, rules = (f for term in equation.terms for f in term.factors), equation.rules
    columns = [j for factor in factors if factor.is_numeric for j in factor.columns]
    clauses, before = [], " before the offset" * has_offset
    if np.isfinite(np.append(equation.floor, equation.ceiling)).any():
        single = f"the sum{before} is held within {ends}"
        several = f"each sum{before} is held within bounds"
        clauses.append(single if len(equation.floor) == 1 else several)
    if np.isfinite(np.append(rules.lower[columns], rules.upper[columns])).any():
        clauses.append("inputs are capped beyond the data")
    return "; ".join(clauses)
