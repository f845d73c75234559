"""Reading and checking users' data: tables become a schema and a matrix of floats."""

from mars.tables.column import Column
from mars.tables.schema import Schema, learn_schema, merge_schemas, refuse_nonfinite
from mars.tables.vectors import (
    check_offset,
    check_target,
    check_weights,
    encode_labels,
    response_names,
)

__all__ = [
    "Column",
    "Schema",
    "check_offset",
    "check_target",
    "check_weights",
    "encode_labels",
    "learn_schema",
    "merge_schemas",
    "refuse_nonfinite",
    "response_names",
]
