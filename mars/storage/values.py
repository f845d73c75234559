"""Users' own values, such as parameters and labels, written so that they keep their types."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from mars.storage.codecs import Codec, UnknownRecordError

TAG = "@"

_DTYPE = re.compile(
    r"bool|object|str|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\w+\]"
)
_COLLECTIONS = {"list": list, "set": set, "frozenset": frozenset}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "decimal": Decimal,
    "bytes": bytes.fromhex,
    "date": dt.date.fromisoformat,
    "datetime": dt.datetime.fromisoformat,
    "time": dt.time.fromisoformat,
}


def unknown(data: dict[str, Any]) -> Any:
    raise UnknownRecordError(f"it holds a value of the unknown type {data[TAG]!r:.80}")


def write_value(value: Any, other: Callable[[Any], Any] = lambda value: value) -> Any:
    """`other` takes each object of any other type. By default it stays, as in `one_of`."""
    cls, write = type(value), partial(write_value, other=other)
    if value is None or cls in (bool, int, str):
        return value
    if cls is float:
        return value if isfinite(value) else {TAG: "float", "text": repr(value)}
    if cls in (tuple, range):
        return list(map(write, value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {TAG: "scalar", "array": write(np.array([value]))}
    if isinstance(value, np.generic):
        return other(value) if isinstance(value.item(), np.generic) else write(value.item())
    if cls in _COLLECTIONS.values():
        return {TAG: cls.__name__, "items": list(map(write, value))}
    if isinstance(value, Mapping):
        return {TAG: "dict", "items": list(map(write, value.items()))}
    if isinstance(value, dt.timedelta):
        return {TAG: "timedelta", "parts": [value.days, value.seconds, value.microseconds]}
    for kind in (dt.datetime, dt.date, dt.time):
        if isinstance(value, kind):
            return {TAG: kind.__name__, "text": value.isoformat()}
    if isinstance(value, Decimal):
        return {TAG: "decimal", "text": str(value)}
    if isinstance(value, bytes):
        return {TAG: "bytes", "text": value.hex()}
    if not (hasattr(cls, "__array__") and hasattr(cls, "__len__")):
        return other(value)
    array = np.asarray(value)
    dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
    items = (array.astype(np.int64) if array.dtype.kind in "Mm" else array).ravel().tolist()
    dtype = dtype if _DTYPE.fullmatch(dtype) else "object"
    return {TAG: "array", "dtype": dtype, "shape": [*array.shape], "items": [*map(write, items)]}


def read_value(data: Any, other: Callable[[dict[str, Any]], Any] = unknown) -> Any:
    """`other` takes each object whose tag is not one of those that `write_value` gives."""
    read = partial(read_value, other=other)
    if type(data) is list:
        return tuple(map(read, data))
    if type(data) is not dict:
        return data
    if (tag := data[TAG]) in _FROM_TEXT:
        return _FROM_TEXT[tag](data["text"])
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](map(read, data["items"]))
    match tag:
        case "array" if _DTYPE.fullmatch(dtype := data["dtype"]):
            items = read(data["items"])
            flat = np.array(items, str) if dtype == "str" else np.fromiter(items, dtype, len(items))
            return flat.reshape(data["shape"], order=data.get("order", "C"))
        case "scalar":
            return read(data["array"])[0]
        case "dict":
            return dict(read(data["items"]))
        case "timedelta":
            return dt.timedelta(*data["parts"])
    return other(data)


VALUE = Codec(write_value, read_value)
