"""Checking what comes beside the table: responses, class labels, weights and offsets."""

import warnings
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from mars.arrays import Floats, Ints
from mars.tables.cells import factorize, is_missing
from mars.tables.column import as_level, is_number_type
from mars.tables.table import as_array

NO_WEIGHT = "sample_weight is zero for every row: at least one must be positive."


def check_target(y: Any, n_rows: int, multi_output: bool = False) -> tuple[Floats, bool]:
    """Check a numeric response.

    Returns
    -------
    y : ndarray of float64, shape (rows, outputs)
        It may be a view of the argument.
    flat : bool
        Whether predictions should be one-dimensional.
    """
    values = _finite_numbers(_response(y, n_rows, multi_output), "y")
    return (values[:, None], True) if values.ndim == 1 else (values, False)


def encode_labels(y: Any, n_rows: int) -> tuple[np.ndarray, Ints]:
    """Return the sorted classes of y, and each row's index among them."""
    labels = _response(y, n_rows, multi_output=False)
    if labels.dtype.kind in "OT":
        classes, codes = _object_classes(labels.tolist(), "y")
    else:
        classes, codes = np.unique(labels, return_inverse=True)
    if classes.dtype.kind in "Mm" and np.isnat(classes).any():
        raise _missing("y")
    if classes.dtype.kind in "fc" and (_finite_numbers(classes, "y") % 1).any():
        raise ValueError(
            "Unknown label type: continuous. y holds fractions, but a classifier needs class "
            "labels. Use a regressor, or convert the labels to strings."
        )
    return classes, codes


def response_names(y: Any) -> tuple[str, ...] | None:
    """Return the name of a series or of each column of a frame, if they are strings."""
    if isinstance(y, np.ndarray) or hasattr(y, "numblocks"):  # a Dask array's name is its key
        return None
    # Asked of the class: a pandas series would answer with a row of that label.
    has_columns = hasattr(type(y), "columns") and getattr(y, "ndim", 2) == 2
    names = tuple(
        getattr(y, "column_names", y.columns) if has_columns else [getattr(y, "name", "")]
    )
    return names if all(isinstance(name, str) and name for name in names) else None


def check_weights(sample_weight: Any, n_rows: int, all_zero: bool = False) -> Floats | None:
    """Return None, or one float64 a row: none negative, and unless allowed, not all zero."""
    if sample_weight is None:
        return None
    weights = per_row(sample_weight, n_rows, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight must not be negative, but it holds {weights.min():g}.")
    if not (all_zero or weights.any()):
        raise ValueError(NO_WEIGHT)
    return weights


def check_offset(offset: Any, n_rows: int) -> Floats | None:
    """Return None or one finite float64 a row."""
    return None if offset is None else per_row(offset, n_rows, "offset")


def distinct_labels(labels: Any, n_rows: int, name: str) -> tuple[np.ndarray, Ints]:
    """Return the distinct labels, sorted, and each row's index among them."""
    values = as_array(labels, name)
    if values.shape[1:] not in ((), (1,)) or not values.ndim:
        raise ValueError(f"{name} must hold one label a row, but it has shape {values.shape}.")
    check_length(len(values), n_rows, name)
    if values.dtype.kind in "OT":
        return _object_classes(values.ravel().tolist(), name)
    distinct, codes = np.unique(values.ravel(), return_inverse=True)
    if (distinct != distinct).any():
        raise _missing(name)
    return distinct, codes


def group_keys(groups: Any, n_rows: int) -> Ints:
    """Return a number for each row's label, which is the same in any partition and any dtype."""
    distinct, codes = distinct_labels(groups, n_rows, "groups")
    if distinct.dtype.kind in "iu":
        return distinct.astype(np.int64)[codes]

    def key(level: Any) -> int:
        if isinstance(level, int) and abs(level) < 2**63:
            return level
        return int.from_bytes(blake2b(ascii(level).encode(), digest_size=8).digest(), signed=True)

    return np.array([key(as_level(label)) for label in distinct], np.int64)[codes]


def _response(y: Any, n_rows: int, multi_output: bool) -> np.ndarray:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if issparse(y):
        raise TypeError("y is a sparse matrix, but dense data is required: pass y.toarray().")
    values = as_array(y, "y")
    if not multi_output and values.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is taken as y.ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
        values = values[:, 0]
    if not 1 <= values.ndim <= 1 + multi_output or 0 in values.shape[1:]:
        wanted = "a 1d array" + " or a table of responses" * multi_output
        raise ValueError(f"y should be {wanted}, but it has shape {values.shape}.")
    check_length(len(values), n_rows, "y")
    return values


def per_row(data: Any, n_rows: int, name: str) -> Floats:
    """Return one finite float64 a row. `name` is the argument's, for messages."""
    values = as_array(data, name)
    if values.ndim == 0:
        values = np.full(n_rows, values)
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must hold one number a row, but it has shape {values.shape}.")
    check_length(len(values), n_rows, name)
    return np.ascontiguousarray(_finite_numbers(values.reshape(n_rows), name))


def check_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        raise ValueError(
            f"X and {name} have inconsistent numbers of samples: {n_rows} rows and {length}."
        )


def _finite_numbers(values: np.ndarray, name: str) -> Floats:
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if values.dtype.kind not in "fiub":
        _refuse_other_objects(values, name)
    try:
        numbers = values.astype(np.float64, copy=not values.flags.aligned)
    except OverflowError:
        raise ValueError(f"{name} holds a number too large for float64.") from None
    if np.count_nonzero(np.isfinite(numbers)) < numbers.size:
        if np.isnan(numbers).any():
            raise _missing(name)
        raise ValueError(f"{name} contains infinity. Drop those rows, or give them finite values.")
    return numbers


def _refuse_other_objects(values: np.ndarray, name: str) -> None:
    for cls, example in dict(zip(map(type, values.flat), values.flat, strict=True)).items():
        if is_number_type(cls) or issubclass(cls, bool | np.bool_):
            continue
        if not np.ndim(example) and is_missing(example):
            raise _missing(name)
        advice = " For class labels, use MARSClassifier." * (name == "y" and issubclass(cls, str))
        raise ValueError(f"{name} must hold numbers, but it holds {str(example)[:40]!r}.{advice}")


def _object_classes(labels: list[Any], name: str) -> tuple[np.ndarray, Ints]:
    codes, distinct = factorize(labels, name)
    if any(map(is_missing, distinct)):
        raise _missing(name)
    try:
        order = sorted(range(len(distinct)), key=distinct.__getitem__)
    except TypeError:  # enums, or labels of several types
        order = sorted(range(len(distinct)), key=lambda code: repr(distinct[code]))
    classes = np.fromiter((distinct[code] for code in order), object, len(order))
    if all(isinstance(label, int | float | np.number | np.bool_) for label in distinct):
        classes = np.array(classes.tolist())  # scikit-learn's metrics refuse numbers as objects
    return classes, np.argsort(order)[codes]


def _missing(name: str) -> ValueError:
    return ValueError(f"{name} contains NaN or another missing value. Drop those rows.")
