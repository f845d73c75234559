"""The types that a record's fields may have, each as a way to write it and to read it back."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats

_REQUIRED = sentinel("_REQUIRED")


class UnknownRecordError(Exception):
    """A kind of record, or a field, that this version does not know."""


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    attribute: str = ""  # as a field: where it is in the object, if not under the field's own key
    default: Any = _REQUIRED  # as a field: the value that is left out

    def at(self, attribute: str) -> Codec:
        return self._replace(attribute=attribute)

    def optional(self, default: Any = None) -> Codec:
        return self._replace(default=default)


def _exactly(kind: type) -> Codec:
    def read(data: Any) -> Any:
        if type(data) is not kind:
            raise ValueError(f"{data!r:.40} is not of type {kind.__name__}.")
        return data

    return Codec(kind, read)


def _write_array(array: Floats) -> list[Any]:
    finite = np.isfinite(array)
    return (
        array if finite.all() else np.where(finite, array, array.astype(str).astype("O"))
    ).tolist()


def _write_triangle(matrices: Floats) -> dict[str, Any]:
    values = matrices[..., np.tri(matrices.shape[-1], dtype=bool)].astype("<f8")
    return {"shape": list(matrices.shape), "lower": b64encode(values.tobytes()).decode()}


def _read_triangle(data: dict[str, Any]) -> Floats:
    *outer, size, _ = data["shape"]
    values = np.frombuffer(b64decode(data["lower"]), "<f8").reshape(*outer, size * (size + 1) // 2)
    matrices = np.zeros((*outer, size, size))
    matrices[..., np.tri(size, dtype=bool)] = values
    return matrices


def _write_symmetric(matrices: Floats) -> dict[str, Any]:
    """Leave out the rows of zeros where they are most of a stack, as with many classes."""
    used = matrices.any(axis=-1)
    if matrices.ndim != 3 or 2 * used.sum() >= used.size:
        return _write_triangle(matrices)
    blocks = [
        {"rows": np.flatnonzero(rows).tolist(), **_write_triangle(matrix[np.ix_(rows, rows)])}
        for matrix, rows in zip(matrices, used, strict=True)
    ]
    return {"shape": list(matrices.shape), "blocks": blocks}


def _read_symmetric(data: dict[str, Any]) -> Floats:
    if "blocks" in data:
        lower = np.zeros(data["shape"])
        for matrix, block in zip(lower, data["blocks"], strict=True):
            matrix[np.ix_(block["rows"], block["rows"])] = _read_triangle(block)
    else:
        lower = _read_triangle(data)
    return lower + np.tril(lower, -1).swapaxes(-1, -2)


TEXT, INTEGER, FLAG = _exactly(str), _exactly(int), _exactly(bool)
NUMBER = Codec(lambda x: float(x) if isfinite(x) else repr(float(x)), float)
ARRAY = Codec(_write_array, lambda data: np.array(data, float))
TRIANGULAR = Codec(_write_triangle, _read_triangle)
SYMMETRIC = Codec(_write_symmetric, _read_symmetric)


def list_of(item: Codec) -> Codec:
    return Codec(
        lambda values: list(map(item.write, values)), lambda data: tuple(map(item.read, data))
    )


def dict_of(item: Codec) -> Codec:
    """Write a dict as pairs, since a JSON object's keys have no order."""
    return Codec(
        lambda values: [[key, item.write(value)] for key, value in values.items()],
        lambda data: {TEXT.read(key): item.read(value) for key, value in data},
    )


def through(codec: Codec, before: Callable[[Any], Any], after: Callable[[Any], Any]) -> Codec:
    """Convert a value before it is written, and convert it back after it is read."""
    return Codec(lambda value: codec.write(before(value)), lambda data: after(codec.read(data)))


def record(build: Callable[..., Any], /, **fields: Codec) -> Codec:
    """Write an object's fields under these keys, and read them as arguments of `build`."""

    def write(value: Any) -> dict[str, Any]:
        data = {}
        for key, codec in fields.items():
            field = getattr(value, codec.attribute or key)
            if not (type(field) is type(codec.default) and field == codec.default):
                data[key] = codec.write(field)
        return data

    def read(data: dict[str, Any]) -> Any:
        if unknown := data.keys() - fields.keys():
            raise UnknownRecordError(f"it holds the unknown field {min(unknown)!r:.80}")
        arguments = {}
        for key, codec in fields.items():
            given = key in data or codec.default is _REQUIRED
            arguments[codec.attribute or key] = codec.read(data[key]) if given else codec.default
        return build(**arguments)

    return Codec(write, read)


def one_of(kinds: Mapping[str, tuple[type, Mapping[str, Codec]]], **shared: Codec) -> Codec:
    """Write an object as the record of its class, which its "kind" names.

    An object of a user's own class stays as it is, which a pickle can hold but a file cannot.
    """
    records = {kind: record(cls, **shared, **fields) for kind, (cls, fields) in kinds.items()}
    names = {cls: kind for kind, (cls, _) in kinds.items()}

    def write(value: Any) -> Any:
        kind = names.get(type(value))
        return {"kind": kind, **records[kind].write(value)} if kind else value

    def read(data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if (kind := (data := dict(data)).pop("kind")) not in records:
            raise UnknownRecordError(f"it holds a record of the unknown kind {kind!r:.80}")
        return records[kind].read(data)

    return Codec(write, read)
