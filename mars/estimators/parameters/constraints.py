"""Turns constraints that name columns into `Constraints`, which index them."""

from dataclasses import replace
from itertools import combinations
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.estimators.parameters.columns import (
    as_list,
    by_column,
    encode_values,
    is_collection,
    require_order,
)
from mars.estimators.parameters.forced import read_forced
from mars.splines.settings import Constraints
from mars.tables import Column, Schema
from mars.tables.column import TIME_KINDS
from mars.tables.times import object_seconds, time_kind


def read_constraints(estimator: Any, schema: Schema) -> Constraints:
    if not isinstance(estimator.hierarchy, bool | np.bool_):
        raise ValueError(f"hierarchy must be False or True; got {estimator.hierarchy!r}.")
    periods = by_column(estimator.cyclic_features, schema, "cyclic_features", "periods")
    knots = by_column(estimator.knots, schema, "knots", "lists of values")
    constraints = Constraints(
        linear=_linear(estimator.linear_features, schema),
        monotone=_monotone(estimator.monotonic_cst, schema),
        periods={j: _period(period, schema.columns[j]) for j, period in periods},
        knots={j: _knots(values, schema.columns[j]) for j, values in knots},
        allowed=_allowed(estimator.interaction_cst, schema, estimator.max_degree),
        forbidden=_forbidden(estimator.forbidden_interactions, schema),
        hierarchy=bool(estimator.hierarchy),
    )
    _refuse_contradictions(constraints, schema)
    if estimator.forced_terms is None:
        return constraints
    constraints = read_forced(estimator.forced_terms, schema, constraints)
    forced = constraints.forced
    wide = replace(schema, columns=schema.columns + constraints.derived)
    degree = max((len(wide.inputs(term.columns)) for term in forced), default=0)
    size = 1 + constraints.forced_size
    for name, needed in ("max_degree", degree), ("max_terms", size), ("max_final_terms", size):
        if isinstance(limit := getattr(estimator, name), Integral) and int(limit) < needed:
            note = "" if name == "max_degree" else ", the intercept included"
            raise ValueError(f"forced_terms needs {name} of at least {needed}{note}; got {limit}.")
    return constraints


def _linear(value: Any, schema: Schema) -> frozenset[int]:
    columns = schema.column_indices(None if value is None else as_list(value), "linear_features")
    columns = {j for j in columns if not schema.columns[j].is_boolean}  # two values lie on a line
    for j in columns:
        require_order(schema.columns[j], "linear_features")
    return frozenset(columns)


def _monotone(value: Any, schema: Schema) -> dict[int, int]:
    if is_collection(value) and not hasattr(value, "items"):
        value = dict(enumerate(value))
        if len(value) != len(schema.columns):
            raise ValueError(
                f"monotonic_cst has {len(value)} values, but X has {len(schema.columns)} columns."
            )
    directions = {}
    for j, direction in by_column(value, schema, "monotonic_cst", "directions, or a list"):
        column = schema.columns[j]
        if not isinstance(direction, Real) or direction not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst must be -1, 0 or 1 for column {column.name!r}; got {direction!r}."
            )
        if direction and not column.is_boolean:
            require_order(column, "monotonic_cst")
        if direction and len(column.levels) != 1:
            directions[j] = 1 if direction == 1 else -1
    return dict(sorted(directions.items()))


def _period(value: Any, column: Column) -> float:
    require_order(column, "cyclic_features")
    if column.kind in TIME_KINDS:
        wanted, valid = "timedelta", time_kind(type(value)) == "duration"
    else:
        wanted = "number"
        valid = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    period = 0.0 if not valid else float(value if wanted == "number" else object_seconds(value))
    if not 0 < period < inf:
        raise ValueError(
            f"cyclic_features needs a positive {wanted} as the period of column {column.name!r}; "
            f"got {value!r}."
        )
    if period < len(column.levels):
        raise ValueError(
            f"cyclic_features gives column {column.name!r} a period of {value!r}, but it has "
            f"{len(column.levels)} levels."
        )
    return period


def _knots(values: Any, column: Column) -> Floats:
    require_order(column, "knots")
    return np.unique(encode_values(values, column, "knots"))


def _groups(value: Any, schema: Schema, parameter: str, wanted: str) -> list[frozenset[int]]:
    groups: list[Any] = list(value) if is_collection(value) else [None]
    if not all(map(is_collection, groups)):
        raise ValueError(f"{parameter} must be {wanted}, such as [['a', 'b']]; got {value!r}.")
    return [frozenset(schema.column_index(key, parameter) for key in group) for group in groups]


def _allowed(value: Any, schema: Schema, max_degree: Any) -> tuple[frozenset[int], ...] | None:
    columns, word = range(len(schema.columns)), value if isinstance(value, str) else None
    if value is None or (word == "pairwise" and max_degree in (1, 2)):
        return None
    if word == "pairwise":
        return tuple(map(frozenset, combinations(columns, 2)))
    if word == "no_interactions":
        return ()
    wanted = "'pairwise', 'no_interactions' or a list of groups of columns"
    groups = _groups(value, schema, "interaction_cst", wanted)
    return (*groups, frozenset(columns).difference(*groups))


def _forbidden(value: Any, schema: Schema) -> tuple[frozenset[int], ...]:
    if value is None:
        return ()
    groups = _groups(value, schema, "forbidden_interactions", "a list of groups of columns")
    if any(len(group) < 2 for group in groups):
        raise ValueError(
            "Each group in forbidden_interactions needs at least two columns. To keep a column "
            "out of every product, make it a group of its own in interaction_cst."
        )
    return tuple(groups)


def _refuse_contradictions(constraints: Constraints, schema: Schema) -> None:
    linear, periods = constraints.linear, constraints.periods.keys()
    knotted = {j for j, knots in constraints.knots.items() if len(knots)}
    for columns, first, second, reason in (
        (periods & constraints.monotone, "cyclic_features", "monotonic_cst", "a cycle comes back"),
        (periods & linear, "cyclic_features", "linear_features", "a line does not come back"),
        (knotted & linear, "knots", "linear_features", "a line has no knots"),
    ):
        if columns:
            name = schema.names[min(columns)]
            raise ValueError(f"Column {name!r} is in both {first} and {second}, but {reason}.")
