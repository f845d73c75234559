"""How a spline fit meets new rows: at once, in blocks on threads, or lazily on Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Bools, Floats
from mars.distributed import is_dask
from mars.model import Model
from mars.spline_equation import evaluate_terms
from mars.splines.result import SplineFit
from mars.tables import check_offset, refuse_nonfinite
from mars.threads import Workers, one_blas_thread, thread_count
lazy from mars.distributed.layout import map_rows

_BLOCK_ROWS = 1 << 14
_OF_ROWS = ("trials", "weight")  # options that may hold a value for each row
_ROWS_WORTH_A_THREAD = 4 * _BLOCK_ROWS


class Predictor(NamedTuple):
    """It is immutable, so a later fit cannot change a result that Dask has yet to compute."""

    fit: SplineFit
    owner: str  # what messages call the model
    n_jobs: int | None

    def encode(self, X: Any) -> Floats:
        return self._within_limits(self.fit.model.schema.encode(X, owner=self.owner))

    def is_outside(self, X: Any, by_feature: bool) -> Any:
        schema = self.fit.model.schema.given
        if is_dask(X):
            example = np.empty((0, len(schema.columns)) if by_feature else 0, dtype=bool)
            return map_rows(partial(self.is_outside, by_feature=by_feature), example, X, {})
        matrix = schema.encode(X, owner=self.owner)
        outside = np.array([self._outside(matrix, j) for j in range(matrix.shape[1])]).T
        return outside if by_feature else np.asarray(outside.any(axis=1))

    def basis_values(self, X: Any) -> Any:
        equation = self.fit.equation
        if is_dask(X):
            return map_rows(self.basis_values, np.empty((0, len(equation.terms))), X, {})
        return evaluate_terms(equation.terms, equation.rules, self.encode(X))

    def predict(self, method: Callable[..., Any], X: Any, offset: Any, options: dict) -> Any:
        """Call `method(model, matrix, offset=..., **options)`."""
        if is_dask(X):
            return self._predict_lazily(method, X, offset, options)
        model = self.fit.model
        matrix = model.schema.given.encode(X, check_finite=False, owner=self.owner)
        offset = check_offset(offset, len(matrix))
        by_row = method is not Model.distribution and all(options.get(k) is None for k in _OF_ROWS)
        if len(matrix) < _ROWS_WORTH_A_THREAD or not by_row or self.fit.strict_features:
            refuse_nonfinite(matrix, model.schema.given)
            matrix = model.schema.completed(self._within_limits(matrix))
            return method(model, matrix, offset=offset, **options)

        def predict(rows: slice) -> np.ndarray:
            refuse_nonfinite(matrix[rows], model.schema.given)  # and bring them into the cache
            shift = None if offset is None else offset[rows]
            return method(model, model.schema.completed(matrix[rows]), offset=shift, **options)

        threads = min(thread_count(self.n_jobs), len(matrix) // _ROWS_WORTH_A_THREAD)
        return _in_blocks(predict, len(matrix), threads)

    def limits(self) -> dict[int, tuple[float, float]]:
        """Return the ranges, by column, outside which a row is refused."""
        summary, periods = self.fit.column_summary, self.fit.equation.rules.period
        strict = (j for j in self.fit.strict_features if not periods[j])
        return {j: (float(summary.low[j]), float(summary.high[j])) for j in strict}

    def _predict_lazily(
        self, method: Callable[..., Any], X: Any, offset: Any, options: dict[str, Any]
    ) -> Any:
        if method is Model.distribution:
            raise TypeError(
                "predict_distribution needs rows in memory. On Dask data, use predict_interval, "
                "or call it on each partition."
            )
        companions = {"offset": offset}
        companions |= {k: options.pop(k) for k in _OF_ROWS if options.get(k) is not None}
        # One row shows the result's shape, and any fault in the options, before anything is run.
        stand_ins = {name: None if x is None else np.ones(1) for name, x in companions.items()}
        example = method(self.fit.model, self.fit.equation.rules.fill[None], **stand_ins, **options)
        names, alone = list(companions), self._replace(n_jobs=1)  # Dask has its own threads

        def predict(table: Any, *values: Any) -> np.ndarray:
            own = dict(zip(names, values, strict=True))
            return alone.predict(method, table, own.pop("offset"), own | options)

        return map_rows(predict, example, X, companions)

    def _within_limits(self, matrix: Floats) -> Floats:
        for j in self.fit.strict_features:
            if (outside := self._outside(matrix, j)).any():
                column, summary = self.fit.model.schema.columns[j], self.fit.column_summary
                row = outside.argmax()
                raise ValueError(
                    f"Row {row} has {column.format(matrix[row, j])} in column {column.name!r}, "
                    f"outside the training data ({column.format(summary.low[j])} to "
                    f"{column.format(summary.high[j])}), and extrapolation is 'error'."
                )
        return matrix

    def _outside(self, matrix: Floats, j: int) -> Bools:
        values, summary = matrix[:, j], self.fit.column_summary
        if self.fit.equation.rules.period[j]:
            return np.zeros(len(values), dtype=bool)
        return (values < summary.low[j]) | (values > summary.high[j])


def _in_blocks(function: Callable[[slice], np.ndarray], rows: int, threads: int) -> np.ndarray:
    example = function(slice(1))
    out = np.empty((rows, *example.shape[1:]), example.dtype)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK_ROWS)
        out[block] = function(block)

    with one_blas_thread(), Workers(threads) as workers:
        workers.map(fill, range(0, rows, _BLOCK_ROWS))
    return out
