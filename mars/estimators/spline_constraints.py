"""Turns constraints that name columns into `Constraints`, which index them."""

from numbers import Integral
from typing import Any

from mars.splines.settings import Constraints
from mars.tables import Schema


def column_index(key: Any, schema: Schema, parameter: str) -> int:
    if isinstance(key, str) and key in schema.names:
        return schema.names.index(key)
    if isinstance(key, Integral) and not isinstance(key, bool) and 0 <= int(key) < len(schema.names):
        return int(key)
    raise ValueError(f"{parameter} has {key!r}, which is not the name or index of a column of X.")


def read_constraints(estimator: Any, schema: Schema) -> Constraints:
    return Constraints(hierarchy=bool(estimator.hierarchy))
