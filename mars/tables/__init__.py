"""Reading and checking users' data: tables become a schema and a matrix of floats."""

from mars.tables.column import Column
from mars.tables.schema import Schema, learn_schema, refuse_nonfinite
from mars.tables.vectors import check_offset, check_target, check_weights, encode_labels
