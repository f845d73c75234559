"""One view of arrays, lists and data frames: their shape, names and columns."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from scipy.sparse import issparse

from mars.arrays import Floats


class Table(NamedTuple):
    shape: tuple[int, ...]
    column: Callable[[int], Any]  # a 1-D array or a series
    names: tuple[str, ...] | None = None
    named: bool = False  # all the names were strings
    numbers: Callable[[], Floats] | None = None  # the whole table, if it holds only numbers


def open_table(X: Any) -> Table:
    """Look at X without reading its values, and refuse what is not a table."""
    if isinstance(X, np.ndarray | list | tuple):
        return _open_array(as_array(X, "X"))
    if is_pandas_dataframe(X):
        plain = all(isinstance(d, np.dtype) and d.kind in "fiu" for d in set(X.dtypes.tolist()))
        numbers = (lambda: as_floats(X.to_numpy())) if plain else None
        return _named(X.shape, lambda j: X.iloc[:, j], X.columns.tolist(), numbers)
    if issparse(X):
        raise TypeError("X is a sparse matrix, but dense data is required: pass X.toarray().")
    if isinstance(X, Mapping):
        return _open_mapping(X)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}): collect it into memory first.")
    if not isinstance(frame, nw.DataFrame):
        return _open_array(as_array(X, "X"))
    names = frame.columns
    plain = set(frame.schema.values()) == {nw.Float64()}
    numbers = (lambda: as_floats(frame.to_numpy())) if plain else None
    return _named(frame.shape, lambda j: frame.get_column(names[j]), names, numbers)


def as_array(data: Any, name: str) -> np.ndarray:
    """Convert to an array, without turning numbers into text or dropping a mask."""
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "fiu":
            return np.asarray(np.ma.filled(data.astype(np.float64), np.nan))
        if data.dtype.names is None:
            return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
        return np.array(data.tolist(), dtype=[(field, object) for field in data.dtype.names])
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} must all have the same length: {error}") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        return np.asarray(data, dtype=object)
    return array


def as_floats(array: np.ndarray) -> Floats:
    """Pass float64 and float32 through, and convert other numbers."""
    if array.dtype in (np.float64, np.float32) and array.flags.aligned:
        return array
    return array.astype(np.float64)


def _open_array(array: np.ndarray) -> Table:
    if (fields := array.dtype.names) and array.ndim == 1:
        return _named((len(array), len(fields)), lambda j: array[fields[j]], fields)
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table with 2 dimensions, but it has {array.ndim} (shape={array.shape}). "
            "Reshape your data with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if "
            "it is one row."
        )
    if array.dtype.kind in "US":
        return Table(array.shape, lambda j: _numbers_if_possible(array[:, j]))
    numbers = (lambda: as_floats(array)) if array.dtype.kind in "fiu" else None
    return Table(array.shape, lambda j: array[:, j], None, False, numbers)


def _numbers_if_possible(text: np.ndarray) -> np.ndarray:
    """Undo NumPy's turning of numbers into text when they are stacked beside text."""
    try:
        return text.astype(np.float64)
    except ValueError:
        return text


def _open_mapping(columns: Mapping[Any, Any]) -> Table:
    arrays = [as_array(values, f"column {name!r}") for name, values in columns.items()]
    shapes = {array.shape for array in arrays}
    if len(shapes) != 1 or arrays[0].ndim != 1:
        raise ValueError(f"The columns of X must be 1-D and of one length, not of shapes {shapes}.")
    return _named((len(arrays[0]), len(arrays)), arrays.__getitem__, list(columns))


def _named(
    shape: tuple[int, ...],
    column: Callable[[int], Any],
    labels: Sequence[Any],
    numbers: Callable[[], Floats] | None = None,
) -> Table:
    named = all(isinstance(label, str) for label in labels)
    # pandas' default labels 0, 1, ... get the names of an array's columns.
    names = [f"x{x}" if isinstance(x, int | np.integer) else str(x) for x in labels]
    return Table(shape, column, tuple(names), named, numbers)


def refuse_duplicates(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {listed(repeated)}. Rename or drop them.")


def listed(names: Sequence[Any], most: int = 8) -> str:
    """Quote the first few names for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
