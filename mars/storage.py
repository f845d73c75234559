"""Saving objects as JSON that loads without running code. docs/export.md describes the format."""

import dataclasses
import datetime as dt
import hashlib
import json
import math
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator

from mars.model import Model
from mars.tables import Schema
from mars.tables.column import KINDS, Column

FORMAT = "mars-splines model"
VERSION = 1
TAG = "@"

# The only classes that a file can name: format name -> "module.Class".
Classes = Mapping[str, str]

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
_SKLEARN_HOOKS = ("_metadata_request", "_skl_callbacks", "_parent_callback_ctx")


class Unsaved:
    """Stands in for a parameter that was code or live state, and refuses to be used."""

    __name__ = "unsaved"

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<not saved: {self.description}>"

    def refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"A parameter of this model, a {self.description}, was not saved with it. Give it "
            "again with set_params before you fit."
        )

    __call__ = __iter__ = __array__ = split = get_n_splits = refuse


def write(root: Any, path: str | os.PathLike[str], classes: Classes) -> None:
    """Save an object. The file at `path` is either replaced whole or left as it was."""
    encoder = _Encoder(classes)
    content = {"estimator": encoder.encode(root), "schemas": encoder.schemas}
    document = {"format": FORMAT, "version": VERSION, "sha256": checksum(content), **content}
    if encoder.unsaved:
        warnings.warn(
            f"Not saved, being code or live state: {', '.join(sorted(encoder.unsaved))}. The "
            "loaded model predicts the same, but needs these parameters again to be refitted.",
            UserWarning,
            stacklevel=4,
        )
    _replace(Path(path).resolve(), json.dumps(document, allow_nan=False) + "\n")


def read(path: str | os.PathLike[str], classes: Classes, check: Callable[[Any], object]) -> Any:
    """Load an object, and pass it to `check`. Any fault in the content is a ValueError."""
    data = Path(path).read_bytes()
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged, or is not a saved model: bad JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is damaged, or is not a saved model: it lacks the format's name.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer mars-splines. This one reads up to "
            f"version {VERSION}: upgrade it."
        )
    try:
        _require(type(version) is int and version > 0, "it has no valid version")
        content = {key: document[key] for key in ("estimator", "schemas")}
        _require(document["sha256"] == checksum(content), "its content does not match its checksum")
        root = _Decoder(classes, content["schemas"]).decode(content["estimator"])
        check(root)
    except _UnknownClassError as error:
        raise ValueError(f"{path} is damaged, or from a newer mars-splines: {error}.") from None
    except Exception as error:  # malformed parts can fail in any way as they are put together
        reason = error if isinstance(error, ValueError) else repr(error)
        raise ValueError(f"{path} is damaged: {reason}") from error
    return root


def checksum(content: Any) -> str:
    """Hash JSON data, whatever the spacing and the order of keys in its file."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def _replace(path: Path, text: str) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: its folder does not exist.")
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {path}: it is a folder or a device.")
    draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class _Encoder:
    def __init__(self, classes: Classes) -> None:
        self.names = {home: name for name, home in classes.items()}
        self.schemas: list[Any] = []  # written once, however many models share them
        self.unsaved: set[str] = set()
        self._places: dict[Schema, int] = {}
        self._parameter = ""

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str):
            return value
        if cls is float:
            return value if math.isfinite(value) else {TAG: "float", "text": repr(value)}
        if cls in (tuple, range):
            return list(map(self.encode, value))
        if cls is Schema:
            if value not in self._places:
                self._places[value] = len(self.schemas)
                self.schemas.append(self._record(value))
            return {TAG: "schema", "index": self._places[value]}
        if _home(cls) in self.names:
            return (
                self._estimator(value) if isinstance(value, BaseEstimator) else self._record(value)
            )
        return self._library_value(value)

    def _record(self, value: Any) -> dict[str, Any]:
        record = {TAG: self.names[_home(type(value))]}
        for name in _fields(type(value)):
            record[name] = self.encode(getattr(value, name))
        return record

    def _estimator(self, estimator: BaseEstimator) -> dict[str, Any]:
        cls, outer = type(estimator), self._parameter
        parameters = {}
        for name, value in estimator.get_params(deep=False).items():
            self._parameter = name
            parameters[name] = self.encode(value)
        self._parameter = outer
        fitted = {
            name: self.encode(value)
            for name, value in vars(estimator).items()
            if name not in (*parameters, *_SKLEARN_HOOKS)
            and not isinstance(getattr(cls, name, None), cached_property)
        }
        return {TAG: self.names[_home(cls)], "parameters": parameters, "fitted": fitted}

    def _library_value(self, value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {TAG: "scalar", "array": self._array(np.array([value]))}
        if isinstance(value, np.generic) and not isinstance(value.item(), np.generic):
            return self.encode(value.item())
        if type(value) in _COLLECTIONS.values():
            return {TAG: type(value).__name__, "items": list(map(self.encode, value))}
        if isinstance(value, Mapping):
            return {TAG: "dict", "items": list(map(self.encode, value.items()))}
        if isinstance(value, dt.timedelta):
            return {TAG: "timedelta", "parts": [value.days, value.seconds, value.microseconds]}
        for cls in (dt.datetime, dt.date, dt.time):
            if isinstance(value, cls):
                return {TAG: cls.__name__, "text": value.isoformat()}
        if isinstance(value, Decimal):
            return {TAG: "decimal", "text": str(value)}
        if isinstance(value, bytes):
            return {TAG: "bytes", "text": value.hex()}
        if hasattr(value, "__array__") and not isinstance(value, Unsaved | np.generic | type):
            return self._array(np.asarray(value))
        return self._unsaved(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
        if not _DTYPE.fullmatch(dtype):
            dtype = "object"
        # The layout is kept because it decides the order of sums, and so their last bits.
        order = "F" if array.flags.fnc else "C"
        flat = array.ravel(order)  # type: ignore[arg-type]
        items = (flat.astype(np.int64) if array.dtype.kind in "Mm" else flat).tolist()
        if dtype == "object" or (array.dtype.kind == "f" and not np.isfinite(flat).all()):
            items = list(map(self.encode, items))
        return {TAG: "array", "dtype": dtype, "shape": array.shape, "order": order, "items": items}

    def _unsaved(self, value: Any) -> dict[str, Any]:
        description = value.description if isinstance(value, Unsaved) else type(value).__name__
        if not self._parameter:
            raise TypeError(
                f"An object of class {_home(type(value))} cannot be saved: the format holds only "
                "plain data and this package's own classes. Use pickle for it."
            )
        self.unsaved.add(f"{self._parameter} (a {description})")
        return {TAG: "unsaved", "description": description}


class _UnknownClassError(Exception):
    pass


class _Decoder:
    def __init__(self, classes: Classes, schemas: list[Any]) -> None:
        self.classes = classes
        self.schemas: list[Schema] = []
        self.schemas = list(map(self.decode, schemas))

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return tuple(map(self.decode, data))
        if type(data) is not dict:
            return data
        tag = data[TAG]
        if tag not in self.classes:
            return self._library_value(tag, data)
        module, _, name = self.classes[tag].rpartition(".")
        cls = getattr(import_module(module), name)
        if issubclass(cls, BaseEstimator):
            return self._estimator(cls, data)
        record = cls(**{key: self.decode(value) for key, value in data.items() if key != TAG})
        if check := _CHECKS.get(cls):
            check(record)
        return record

    def _estimator(self, cls: type, data: dict[str, Any]) -> Any:
        estimator = cls(**{name: self.decode(value) for name, value in data["parameters"].items()})
        for name, value in data["fitted"].items():
            _require(not hasattr(cls, name), f"{name!r} is not a fitted attribute")
            vars(estimator)[name] = self.decode(value)
        return estimator

    def _library_value(self, tag: str, data: dict[str, Any]) -> Any:
        if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](data["text"])
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.decode, data["items"]))
        match tag:
            case "array":
                return self._array(data)
            case "scalar":
                return self._array(data["array"])[0]
            case "dict":
                return dict(map(self.decode, data["items"]))
            case "timedelta":
                return dt.timedelta(*data["parts"])
            case "schema":
                return self.schemas[data["index"]]
            case "unsaved":
                return Unsaved(str(data["description"]))
        raise _UnknownClassError(f"it holds an object of the unknown class {tag!r:.80}")

    def _array(self, data: dict[str, Any]) -> np.ndarray:
        dtype, items = data["dtype"], data["items"]
        _require(bool(_DTYPE.fullmatch(dtype)), "an array has an unknown dtype")
        if dtype == "object" or dict in map(type, items):
            items = list(map(self.decode, items))
        flat = np.array(items, str) if dtype == "str" else np.fromiter(items, dtype, len(items))
        return flat.reshape(data["shape"], order=data["order"])


def _home(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _fields(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls) if field.init]
    return cls._fields


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(f"{fault}.")


def _check_column(column: Column) -> None:
    _require(
        isinstance(column.name, str)
        and column.kind in KINDS
        and column.source in ("", "boolean", *KINDS)
        and all(isinstance(level, str | int | float) for level in column.levels)
        and len(column.codes) == len(column.levels),
        "a column is malformed",
    )


def _check_model(model: Model) -> None:
    """Run the model on one row, so that parts which do not fit fail now and not in use."""
    _require(isinstance(model.schema, Schema), "a model has no schema")
    row = np.zeros((1, len(model.schema.names)))
    with np.errstate(all="ignore"):
        outputs = model.equation.evaluate(row).shape[1]
        size = model.equation.jacobian(row).shape[1]
        model.mean(row, np.zeros(1))
        if model.spread is not None:
            model.spread.evaluate(row)
    _require(
        model.covariance.shape == (outputs, size, size)
        and np.shape(model.dispersion) == (outputs,)
        and isinstance(model.residual_dof, int | float)
        and (model.classes is None or len(model.classes) <= max(outputs, 2)),
        "the parts of a model do not fit together",
    )


_CHECKS: dict[type, Callable[[Any], None]] = {Column: _check_column, Model: _check_model}
