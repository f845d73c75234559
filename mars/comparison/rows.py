"""The data of a comparison."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from mars.arrays import Ints
from mars.reading import check_companions
from mars.rows import Rows
from mars.tables.table import open_table


def checked_rows(X: Any, y: Any, weight: Any, offset: Any, labels: bool) -> Rows:
    """X stays as it was given, and so do the weights: each model has its own `weight_type`."""
    given, count = Rows(X, y, weight, offset=offset), open_table(X).shape[0]
    rows, classes, _ = check_companions(given, count, "labels" if labels else "several")
    if not labels and rows.y.shape[1] > 1:
        raise ValueError(f"compare takes one response, but y has {rows.y.shape[1]} columns.")
    return rows._replace(y=classes[rows.y] if labels else rows.y[:, 0])


def take(rows: Rows, index: Ints) -> Rows:
    """Like `Rows.take`, for any table that a user may give."""
    if isinstance(rows.matrix, Mapping):
        X = {name: _safe_indexing(values, index) for name, values in rows.matrix.items()}
    else:
        X = _safe_indexing(rows.matrix, index)
    return rows._replace(matrix=None).take(index)._replace(matrix=X)


def fit_clone(estimator: Any, rows: Rows, index: Ints | None = None) -> Any:
    """Return a clone of the estimator, fitted to the rows or to some of them."""
    fresh = clone(estimator)
    if index is not None:
        rows = take(rows, index)
        if "split" in fresh.get_params(deep=False):
            fresh.set_params(split=None)  # GMDH's split numbers the rows of the whole table
    given = {"sample_weight": rows.weight, "offset": rows.offset}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if not has_fit_parameter(estimator, name):
            raise ValueError(f"{type(estimator).__name__}.fit takes no {name}.")
    return fresh.fit(rows.matrix, rows.y, **options)
