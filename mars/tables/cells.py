"""Reading one column, from whichever library holds it, into floats or coded labels."""

from collections.abc import Sequence
from datetime import datetime, tzinfo
from enum import Enum
from itertools import compress
from typing import Any, NamedTuple
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, get_polars

from mars.arrays import Floats
from mars.tables.column import Level, as_level, is_number_type
from mars.tables.times import array_seconds, object_seconds, time_kind


class Cells(NamedTuple):
    """A column as it was read: numbers, or indices into `labels` with -1 where missing."""

    kind: str
    data: Floats
    labels: Sequence[Level] = ()
    zone: tzinfo | None = None
    source: str = ""  # the kind of time that the labels are the seconds of, if they are

    def per_row(self, per_label: Any) -> Floats:
        """Give each row its label's number, or NaN."""
        return np.append(np.asarray(per_label, dtype=np.float64), np.nan)[self.data]


def read_cells(source: Any, name: str, as_labels: bool = False) -> Cells:
    """Read a 1-D array or a series. With `as_labels`, numbers and dates are labels too."""
    if isinstance(source, np.ndarray):
        return _read_array(source, name, as_labels)
    if isinstance(source, nw.Series):
        return _read_narwhals(source, name, as_labels)
    return _read_pandas(source, name, as_labels)


def _read_array(values: np.ndarray, name: str, as_labels: bool) -> Cells:
    code = values.dtype.kind
    if code == "b":
        return Cells("category", values.astype(np.int8), (False, True))
    if code in "fiu" and as_labels:
        labels, codes = np.unique(values, return_inverse=True)
        return _labelled(codes, list(labels), name)
    if code in "fiu":
        return Cells("number", values)
    if code in "Mm":
        kind = "datetime" if code == "M" else "duration"
        return _timed(kind, array_seconds(values), name, as_labels)
    if code == "c":
        raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
    return _read_objects(values.tolist(), name, as_labels)


def _read_pandas(series: Any, name: str, as_labels: bool) -> Cells:
    # narwhals does not describe object, sparse or period columns, nor categories of numbers.
    pandas, dtype = get_pandas(), series.dtype
    if isinstance(dtype, np.dtype):
        return _read_array(series.to_numpy(), name, as_labels)
    if isinstance(dtype, pandas.CategoricalDtype):
        codes, labels = series.array.codes, dtype.categories
        if len(codes) < len(labels) and not dtype.ordered:  # a few rows of a big category
            labels, codes = labels[codes], np.where(codes < 0, -1, np.arange(len(codes)))
        return _labelled(codes, labels.tolist(), name, dtype.ordered)
    if isinstance(dtype, pandas.SparseDtype):
        return _read_array(np.asarray(series), name, as_labels)
    if isinstance(dtype, pandas.PeriodDtype):
        return _read_pandas(series.dt.start_time, name, as_labels)
    if dtype.kind in "Mm" or str(dtype).startswith("dictionary"):
        return _read_narwhals(nw.from_native(series, series_only=True), name, as_labels)
    if dtype.kind in "fiu" and not as_labels:
        return Cells("number", series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind in "fiub" or dtype.type is str:
        codes, labels = series.factorize()
        return _labelled(codes, list(labels.to_numpy()), name)
    return _read_objects(series.tolist(), name, as_labels)


def _read_narwhals(series: Any, name: str, as_labels: bool) -> Cells:
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        if series.implementation.is_polars():
            return _read_polars_text(series.to_native())
        array = series.to_arrow().dictionary_encode()
        codes = array.indices.cast("int64").fill_null(-1).to_numpy()
        return _labelled(codes, array.dictionary.to_pylist(), name, array.type.ordered)
    if dtype == nw.Boolean:
        codes = series.cast(nw.Int8).fill_null(-1).to_numpy()
        return Cells("category", codes, (False, True))
    if dtype in (nw.Date, nw.Datetime, nw.Duration):
        if series.implementation.is_pandas() and isinstance(
            series.to_native().dtype, get_pandas().ArrowDtype
        ):
            times = series.to_arrow().to_numpy(zero_copy_only=False)
        else:
            times = series.to_numpy()
        zoned = series.drop_nulls().head(1).to_list() if getattr(dtype, "time_zone", None) else []
        return _read_array(times, name, as_labels)._replace(zone=zoned[0].tzinfo if zoned else None)
    if dtype.is_float() or (dtype.is_integer() and not as_labels):
        numbers = series if dtype.is_float() else series.cast(nw.Float64)
        return _read_array(numbers.to_numpy(), name, as_labels)
    return _read_objects(series.to_list(), name, as_labels)


def _read_polars_text(series: Any) -> Cells:
    # Through Enum, because narwhals has no factorize, and its replace is several times slower.
    polars = get_polars()
    ordered = series.dtype == polars.Enum
    if not ordered:
        series = series.cast(polars.Enum(series.unique().drop_nulls().cast(polars.String)))
    codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
    return Cells("ordered" if ordered else "category", codes, series.dtype.categories.to_list())


def _read_objects(values: list[Any], name: str, as_labels: bool) -> Cells:
    classes = set(map(type, values))
    if classes == {str}:
        return Cells("category", *factorize(values, name))
    if not as_labels and (typed := classes - {type(None)}) and all(map(is_number_type, typed)):
        return Cells("number", _floats(values, name))
    kinds = {_kind_of_class(cls, name, as_labels) for cls in classes}
    codes, distinct = factorize(values, name)
    if len(kinds) > 1 or classes == {float}:  # NaN marks a gap among objects of any class
        present = {type(value) for value in distinct if not is_missing(value)}
        kinds = {_kind_of_class(cls, name, as_labels) for cls in present}
    kinds -= {"missing"}
    if kinds == {"boolean", "number"}:
        kinds = {"number"}
    if len(kinds) > 1 and not as_labels:
        first = {_kind_of_class(type(v), name): v for v in distinct[::-1] if not is_missing(v)}
        examples = " and ".join(f"{value!r:.40}" for _, value in sorted(first.items()))
        raise ValueError(
            f"Column {name!r} mixes {' and '.join(sorted(kinds))} values, such as {examples}. "
            "Convert it to one type, with NaN or None where a value is missing, or name it in "
            "categorical_features."
        )
    kind = kinds.pop() if len(kinds) == 1 else "text"
    if kind in ("text", "boolean") or (kind == "number" and as_labels):
        return _labelled(codes, distinct, name)
    convert = (lambda value: value) if kind == "number" else object_seconds
    numbers = _floats([np.nan if is_missing(value) else convert(value) for value in distinct], name)
    zones = (value.tzinfo for value in distinct if isinstance(value, datetime))
    return _timed(kind, numbers[codes], name, as_labels, next(filter(None, zones), None))


def factorize(values: list[Any], name: str) -> tuple[np.ndarray, list[Any]]:
    """Return each value's index among the distinct values, and those."""
    try:
        index = {value: code for code, value in enumerate(dict.fromkeys(values))}
    except TypeError as error:
        raise TypeError(f"Column {name!r} holds values that cannot be labels: {error}.") from None
    return np.fromiter(map(index.__getitem__, values), np.intp, len(values)), list(index)


def is_missing(value: Any) -> bool:
    """Whether an object is None, NaN, NaT or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _kind_of_class(cls: type, name: str, as_labels: bool = False) -> str:
    if cls.__name__ in ("NoneType", "NAType", "NaTType"):
        return "missing"
    if issubclass(cls, bool | np.bool_):
        return "boolean"
    if is_number_type(cls):
        return "number"
    if kind := time_kind(cls):
        return kind
    if as_labels or issubclass(cls, str | bytes | Enum | UUID):
        return "text"
    if issubclass(cls, complex | np.complexfloating):
        raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
    raise TypeError(
        f"Column {name!r} holds a value of type {cls.__name__}, but each value in the argument "
        "must be a string, a number, a boolean, a date, a time or a duration."
    )


def _floats(values: list[Any], name: str) -> Floats:
    try:
        return np.array(values, dtype=np.float64)
    except OverflowError:
        raise ValueError(f"Column {name!r} holds a number too large for float64.") from None


def _labelled(codes: np.ndarray, labels: list[Any], name: str, ordered: bool = False) -> Cells:
    kind, classes = "ordered" if ordered else "category", set(map(type, labels))
    if classes <= {str}:
        return Cells(kind, codes, labels)
    if len(classes) == 1 and time_kind(*classes):
        times = _read_objects(labels, name, as_labels=True)
        return times._replace(kind=kind, data=np.append(times.data, -1)[codes])
    present = np.array([not is_missing(label) for label in labels])
    if not present.all():
        codes = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
    levels = [as_level(label) for label in compress(labels, present)]
    if np.inf in levels or -np.inf in levels:
        raise ValueError(f"Column {name!r} of X contains infinity, which cannot be a level.")
    return Cells(kind, codes, levels)


def _timed(
    kind: str, seconds: Floats, name: str, as_labels: bool, zone: tzinfo | None = None
) -> Cells:
    """Turn times into labels if asked, through their seconds, so that the unit does not matter."""
    if not as_labels:
        return Cells(kind, seconds, zone=zone)
    return _read_array(seconds, name, True)._replace(zone=zone, source=kind)
