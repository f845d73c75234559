"""Refusing infinities and unwanted missing values, without a mask the size of the table."""

from typing import TYPE_CHECKING

import numpy as np

from mars.arrays import Floats

if TYPE_CHECKING:
    from mars.tables.schema import Schema

_BLOCK = 1 << 16


def refuse_nonfinite(matrix: Floats, schema: "Schema") -> None:
    """Raise a ValueError that names a column with infinity, or with NaN if that is not allowed."""
    if not _holds_refused(matrix, schema.allow_missing):
        return
    for name, values in zip(schema.names, matrix.T, strict=True):
        if _holds_refused(values, allow_missing=True):
            raise ValueError(
                f"Column {name!r} of X contains infinity. Replace it with a finite number"
                + (", or with NaN to mark it as missing." if schema.allow_missing else ".")
            )
        if _holds_refused(values, schema.allow_missing):
            raise ValueError(
                f"Column {name!r} of X contains missing values (NaN), which this estimator does "
                "not accept. Drop or fill them, or use MARSRegressor."
            )


def _holds_refused(values: Floats, allow_missing: bool) -> bool:
    if values.size > _BLOCK:
        blocks = np.nditer(values, ["external_loop", "buffered"], buffersize=_BLOCK)
        return any(_holds_refused(np.asarray(block), allow_missing) for block in blocks)
    if allow_missing:
        return bool(np.count_nonzero(np.isinf(values)))
    return bool(np.count_nonzero(np.isfinite(values)) < values.size)
