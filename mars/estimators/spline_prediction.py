"""How a spline model meets new rows: at once, in blocks on threads, or lazily on Dask."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from mars.arrays import Bools, Floats
from mars.distributed import is_dask
from mars.estimators.explaining import ExplainsSplines
from mars.model import Model
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.tables import check_offset, refuse_nonfinite
from mars.threads import Workers, one_blas_thread, thread_count

_BLOCK_ROWS = 1 << 14
_ROWS_WORTH_A_THREAD = 4 * _BLOCK_ROWS


class PredictsSplines(ExplainsSplines):
    """Every method here that takes a Dask array or DataFrame returns a lazy Dask array."""

    n_jobs: int | None
    strict_features_: tuple[int, ...]

    def is_outside(self, X: Any, by_feature: bool = False) -> Bools:
        """Say which rows hold a value beyond the training range, or an unseen level.

        An unused column of many labels, such as an ID, is not remembered, and is never outside.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        by_feature : bool
            Return shape (rows, features), which shows the columns at fault.
        """
        if is_dask(X):
            example = np.empty((0, len(self._typical_row().T)) if by_feature else 0, dtype=bool)
            return _lazily(partial(copy(self).is_outside, by_feature=by_feature), example, X)
        matrix = super()._encode(X)
        outside = np.array([self._outside(matrix, j) for j in range(matrix.shape[1])]).T
        return outside if by_feature else np.asarray(outside.any(axis=1))

    def _basis_values(self, X: Any) -> Floats:
        equation: SplineEquation = self._equation()
        if is_dask(X):
            return _lazily(copy(self)._basis_values, np.empty((0, len(equation.terms))), X)
        return evaluate_terms(equation.terms, equation.rules, self._encode(X))

    def _predict_with(self, method: Callable[..., Any], X: Any, offset: Any, **options: Any) -> Any:
        if is_dask(X):
            return self._predict_lazily(method, X, offset, options)
        model = self._fitted_model()
        matrix = model.schema.encode(X, check_finite=False, owner=type(self).__name__)
        offset = check_offset(offset, len(matrix))
        by_row = method is not Model.distribution and options.get("trials") is None
        if len(matrix) < _ROWS_WORTH_A_THREAD or not by_row or self.strict_features_:
            refuse_nonfinite(matrix, model.schema)
            return method(model, self._within_limits(matrix), offset=offset, **options)

        def predict(rows: slice) -> np.ndarray:
            refuse_nonfinite(matrix[rows], model.schema)  # which also brings them into the cache
            shift = None if offset is None else offset[rows]
            return method(model, matrix[rows], offset=shift, **options)

        threads = min(thread_count(self.n_jobs), len(matrix) // _ROWS_WORTH_A_THREAD)
        return _in_blocks(predict, len(matrix), threads)

    def _predict_lazily(
        self, method: Callable[..., Any], X: Any, offset: Any, options: dict[str, Any]
    ) -> Any:
        if method is Model.distribution:
            raise TypeError(
                "predict_distribution needs rows in memory. On Dask data, use predict_interval, "
                "or call it on each partition."
            )
        companions = {"offset": offset}
        if options.get("trials") is not None:
            companions["trials"] = options.pop("trials")
        # One row shows the result's shape, and any fault in the options, before anything is run.
        stand_ins = {name: None if x is None else np.ones(1) for name, x in companions.items()}
        example = method(self._fitted_model(), self._typical_row(), **stand_ins, **options)
        frozen = copy(self)  # a later fit must not change the result
        frozen.n_jobs = 1  # Dask's own threads share the partitions

        def predict(table: Any, *values: Any) -> np.ndarray:
            own = dict(zip(names, values, strict=True))
            return frozen._predict_with(method, table, **own, **options)

        names = list(companions)
        return _lazily(predict, example, X, **companions)

    def _typical_row(self) -> Floats:
        self._fitted_model()
        return np.array([self.column_summary_.median])

    def _encode(self, X: Any) -> Floats:
        return self._within_limits(super()._encode(X))

    def _within_limits(self, matrix: Floats) -> Floats:
        for j in self.strict_features_:
            if (outside := self._outside(matrix, j)).any():
                column, summary = self.model_.schema.columns[j], self.column_summary_
                row = outside.argmax()
                raise ValueError(
                    f"Row {row} has {column.format(matrix[row, j])} in column {column.name!r}, "
                    f"outside the training data ({column.format(summary.low[j])} to "
                    f"{column.format(summary.high[j])}), and extrapolation is 'error'."
                )
        return matrix

    def _outside(self, matrix: Floats, j: int) -> Bools:
        values, summary = matrix[:, j], self.column_summary_
        if self._equation().rules.period[j]:
            return np.zeros(len(values), dtype=bool)
        return (values < summary.low[j]) | (values > summary.high[j])

    def _input_limits(self) -> dict[int, tuple[float, float]]:
        summary, periods = self.column_summary_, self._equation().rules.period
        return {
            j: (float(summary.low[j]), float(summary.high[j]))
            for j in self.strict_features_
            if not periods[j]
        }


def _lazily(function: Callable[..., Any], example: np.ndarray, X: Any, **companions: Any) -> Any:
    from mars.distributed.lazy import map_rows

    return map_rows(function, example, X, companions)


def _in_blocks(function: Callable[[slice], np.ndarray], rows: int, threads: int) -> np.ndarray:
    example = function(slice(1))
    out = np.empty((rows, *example.shape[1:]), example.dtype)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK_ROWS)
        out[block] = function(block)

    with one_blas_thread(), Workers(threads) as workers:
        workers.map(fill, range(0, rows, _BLOCK_ROWS))
    return out
