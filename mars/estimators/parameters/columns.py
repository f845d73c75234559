"""Columns and their values, as the spline estimators' parameters name them."""

import datetime as dt
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.tables import Column, Schema
from mars.tables.cells import read_cells
from mars.tables.coding import encode_cells

_FROM_TEXT: dict[str, Any] = {"datetime": dt.datetime, "time": dt.time}


def is_collection(value: Any) -> bool:
    return np.iterable(value) and not isinstance(value, str | bytes | Mapping)


def as_list(value: Any) -> list[Any]:
    """Let one item stand for a list of one."""
    return list(value) if is_collection(value) else [value]


def by_column(value: Any, schema: Schema, parameter: str, holds: str) -> Iterator[tuple[int, Any]]:
    """Yield the items of a dict whose keys are columns."""
    if value is None:
        return
    if not hasattr(value, "items"):
        raise ValueError(f"{parameter} must be a dict of columns and {holds}; got {value!r}.")
    seen = set()
    for key, item in value.items():
        if (j := schema.column_index(key, parameter)) in seen:
            raise ValueError(f"{parameter} names column {schema.names[j]!r} twice.")
        seen.add(j)
        yield j, item


def require_order(column: Column, parameter: str) -> None:
    if column.kind == "category":
        raise ValueError(
            f"{parameter} needs an order in column {column.name!r}, which is an unordered "
            "category. Make it an ordered one, or numbers."
        )


def encode_values(values: Any, column: Column, parameter: str) -> Floats:
    """Encode values of a column as its rows are. Dates and times may be ISO text too."""
    items = as_list(values)
    if not items:
        return np.empty(0)
    try:
        if kind := _FROM_TEXT.get(column.kind):
            items = [kind.fromisoformat(x) if isinstance(x, str) else x for x in items]
        source = np.fromiter(items, object, len(items))
        codes = encode_cells(read_cells(source, column.name, column.has_levels), column)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{parameter} has {values!r}, which column {column.name!r} cannot hold. {error}"
        ) from None
    known = codes < len(column.levels) if column.has_levels else np.isfinite(codes)
    if not known.all():
        wanted = "a level that occurs in" if column.has_levels else "a finite value of"
        raise ValueError(
            f"{parameter} has {items[known.argmin()]!r}, which is not {wanted} column "
            f"{column.name!r}."
        )
    return codes.astype(float)
