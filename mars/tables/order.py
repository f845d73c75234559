"""The order that a column of class labels declares."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_pyarrow, is_into_dataframe

from mars.tables.cells import read_cells
from mars.tables.table import as_array, open_table


def declared_ranks(y: Any) -> dict[Any, int] | None:
    """Return the rank of each label that occurs in an ordered category; None for any other y."""
    if (series := _categories(y)) is None or (cells := read_cells(series, "y")).kind != "ordered":
        return None
    ranks, rows = np.unique(cells.data, return_index=True)
    # The rows give the labels as classes have them, which levels need not: intervals, say.
    return dict(zip(as_array(y, "y").ravel()[rows].tolist(), ranks.tolist(), strict=True))


def _categories(y: Any) -> Any:
    """Return y as a series that `read_cells` takes, if its type is one of categories."""
    pandas, arrow = get_pandas(), get_pyarrow()
    if is_into_dataframe(y):
        table = open_table(y)
        return _categories(table.column(0)) if table.shape[1] == 1 else None
    if pandas and isinstance(getattr(y, "dtype", None), pandas.CategoricalDtype):
        return pandas.Series(y)
    if arrow and isinstance(y, arrow.Array):
        y = arrow.chunked_array([y])
    series = nw.from_native(y, series_only=True, pass_through=True)
    is_coded = isinstance(series, nw.Series) and series.dtype in (nw.Categorical, nw.Enum)
    return series if is_coded else None
