"""Learning a table's columns at fit, and holding later tables to them."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import evaluate
from mars.expressions.node import Node, leaf_indices
from mars.expressions.node import column as column_node
from mars.tables.cells import read_cells
from mars.tables.coding import encode_cells, learn_column, merge_columns
from mars.tables.column import Column
from mars.tables.table import Table, listed, open_table, refuse_duplicates

_CELLS_CHECKED_AT_ONCE = 1 << 16  # so that no mask is the size of the table


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    Attributes
    ----------
    columns : tuple of Column
        Those of X, and then any that the fit derived from them.
    named : bool
        Whether the table had strings for names, which scikit-learn calls feature names.
    allow_missing : bool
        Whether `encode` accepts missing values.
    """

    columns: tuple[Column, ...]
    named: bool = False
    allow_missing: bool = True

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The name of each column."""
        return tuple(column.name for column in self.columns)

    @cached_property
    def all_numbers(self) -> bool:
        """Whether every column is of kind "number"."""
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def given(self) -> Schema:
        """The schema of X alone."""
        own = tuple(column for column in self.columns if column.formula is None)
        return self if len(own) == len(self.columns) else replace(self, columns=own)

    @cached_property
    def formulas(self) -> dict[int, Node]:
        """Those of the derived columns, by index."""
        return {j: column.formula for j, column in enumerate(self.columns) if column.formula}

    @cached_property
    def generated(self) -> frozenset[int]:
        """The columns that are functions of numbers, such as logs and scores, and not seasons."""
        numbers = {j for j, column in enumerate(self.columns) if column.kind == "number"}
        return frozenset(j for j in self.formulas if numbers.issuperset(self.sources([j])))

    def sources(self, columns: Iterable[int]) -> list[int]:
        """Return the columns of X that these are, or are derived from."""
        trees = (self.columns[j].formula or column_node(j) for j in columns)
        return sorted(leaf_indices("column", *trees))

    def inputs(self, columns: Collection[int]) -> list[int]:
        """Return these columns, with the sources of a generated one in its place."""
        sources = self.sources(self.generated.intersection(columns))
        return sorted({*columns, *sources} - self.generated)

    def weights(self, columns: Iterable[int]) -> int:
        """Return how many fitted numbers the formulas of these columns show."""
        return sum(self.columns[j].weights for j in columns)

    def completed(self, matrix: Floats) -> Floats:
        """Append the derived columns that an encoded table lacks."""
        if (known := matrix.shape[1]) == len(self.columns):
            return matrix
        whole = np.empty((len(matrix), len(self.columns)), order="F")
        whole[:, :known] = matrix
        for j in range(known, len(self.columns)):
            whole[:, j] = evaluate(self.formulas[j], whole)
        return whole

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    def column_index(self, key: Any, parameter: str) -> int:
        """Return the column that a parameter gives by name or index. -1 is X's last."""
        count = len(self.given.columns)
        if isinstance(key, str) and key in self._indices:
            return self._indices[key]
        is_index = isinstance(key, int | np.integer) and not isinstance(key, bool)
        if is_index and -count <= key < len(self.columns):
            return int(key) + count * int(key < 0)
        raise ValueError(
            f"{parameter} has {key!r}, which is not the name or index of one of the {count} "
            f"columns of X: {listed(self.given.names)}."
        )

    def column_indices(self, keys: Any, parameter: str) -> set[int]:
        """Return the columns that a parameter gives by names, indices or a boolean mask."""
        if keys is None:
            return set()
        keys = list(keys) if np.iterable(keys) and not isinstance(keys, str) else [keys]
        if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
            return {self.column_index(key, parameter) for key in keys}
        if len(keys) != len(self.columns):
            raise ValueError(
                f"{parameter} is a mask of {len(keys)} values, but X has {len(self.names)} columns."
            )
        return set(np.flatnonzero(keys).tolist())

    def encode(self, X: Any, check_finite: bool = True, owner: str = "Model") -> Floats:
        """Turn a table into the matrix that the model reads.

        Parameters
        ----------
        X : array, list of rows, dict of columns or data frame
            Columns are matched by name if they have names, and extra ones are ignored.
        check_finite : bool
            If false, the caller must call `refuse_nonfinite` on meeting a value that is not finite.
        owner : str
            What messages call the model.

        Returns
        -------
        ndarray of shape (rows, columns)
            Floats, with NaN where a value is missing, and the derived columns. It may be X itself.
        """
        if self.given is not self:
            return self.completed(self.given.encode(X, check_finite, owner))
        table = open_table(X)
        positions = self._match(table, owner)
        if table.numbers and self.all_numbers and positions is None:
            matrix = table.numbers()
        else:
            matrix = np.empty((table.shape[0], len(self.columns)), order="F")
            for j, column in enumerate(self.columns):
                source = table.column(positions[j] if positions else j)
                cells = read_cells(source, column.name, as_labels=column.has_levels)
                matrix[:, j] = encode_cells(cells, column)
        if check_finite:
            refuse_nonfinite(matrix, self)
        return matrix

    def label_keys(self, X: Any, matrix: Floats, column: int) -> np.ndarray:
        """Return a number for each row's label. Unlike its code, it tells unseen ones apart."""
        if self.columns[column].formula:
            return np.nan_to_num(matrix[:, column], nan=-1).astype(np.intp)
        positions = self.given._match(table := open_table(X), "Model")
        source = table.column(positions[column] if positions else column)
        return read_cells(source, self.names[column], as_labels=True).data

    def _match(self, table: Table, owner: str) -> list[int] | None:
        """Find each column's position in the table; None means that they are in order."""
        if table.names == self.names:
            return None
        if table.names is not None:
            positions = {name: position for position, name in enumerate(table.names)}
            absent = [name for name in self.names if name not in positions]
            # The labels 0, 1, ... are only positions, and cannot show which columns are extra.
            ambiguous = not table.named and len(positions) > len(self.names) and self._is_array()
            if not absent and not ambiguous:
                wanted = set(self.names)
                refuse_duplicates([name for name in table.names if name in wanted])
                return [positions[name] for name in self.names]
            if not (self._is_array() or table.names == _array_schema(table.shape[1], True).names):
                raise ValueError(
                    "The feature names should match those that were passed during fit. "
                    f"X lacks {listed(absent)}; its columns are {listed(table.names)}."
                )
        if table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but {owner} is expecting "
                f"{len(self.columns)} features as input."
            )
        if table.names is not None or self.named:
            has, fitted = ("has", "without") if table.named else ("does not have valid", "with")
            warnings.warn(
                f"X {has} feature names, but {owner} was fitted {fitted} feature names: columns "
                "are matched by position.",
                UserWarning,
                stacklevel=5,
            )
        return None

    def _is_array(self) -> bool:
        return not self.named and self.names == _array_schema(len(self.columns), True).names


@lru_cache(maxsize=8)
def _array_schema(n_columns: int, allow_missing: bool) -> Schema:
    return Schema(tuple(Column(f"x{j}") for j in range(n_columns)), False, allow_missing)


def learn_schema(
    X: Any,
    categorical_features: Any = None,
    allow_missing: bool = True,
    allow_categories: bool = True,
    check_finite: bool = True,
) -> tuple[Schema, Floats]:
    """Describe a training table and encode it.

    Parameters
    ----------
    X : array, list of rows, dict of columns or data frame
    categorical_features : sequence of str, int or bool, optional
        Columns to take as categories, besides the string, categorical and boolean ones.
    allow_missing : bool
        Whether missing values are accepted, now and by `Schema.encode`.
    allow_categories : bool
        If false, booleans are the numbers 0 and 1, and other categories are refused.
    check_finite : bool
        If false, the caller must call `refuse_nonfinite` on meeting a value that is not finite.

    Returns
    -------
    schema : Schema
    matrix : ndarray of shape (rows, columns)
        Floats, with NaN where a value is missing. It may be X itself.
    """
    table = open_table(X)
    if 0 in table.shape:
        what = "sample" if table.shape[0] == 0 else "feature"
        raise ValueError(
            f"X is empty: it has 0 {what}(s) (shape={table.shape}) while a minimum of 1 is "
            "required."
        )
    if table.names is None:
        schema = _array_schema(table.shape[1], allow_missing)
    else:
        refuse_duplicates(table.names)
        schema = Schema(tuple(map(Column, table.names)), table.named, allow_missing)
    marked = schema.column_indices(categorical_features, "categorical_features")
    if table.numbers and not marked:
        matrix = table.numbers()
    else:
        matrix = np.empty(table.shape, order="F")
        columns = []
        for j, name in enumerate(schema.names):
            cells = read_cells(table.column(j), name, as_labels=j in marked)
            columns.append(learn_column(cells, name, allow_categories, j in marked))
            matrix[:, j] = encode_cells(cells, columns[j])
        schema = replace(schema, columns=tuple(columns))
    if check_finite:
        refuse_nonfinite(matrix, schema)
    return schema, matrix


def merge_schemas(parts: Sequence[Schema]) -> Schema:
    """Return the schema of a table, given those of its parts of rows."""
    for part in parts:
        if part.names != parts[0].names:
            raise ValueError(
                f"The parts of X have different columns: {listed(parts[0].names)} in one, and "
                f"{listed(part.names)} in another."
            )
    versions = zip(*(part.columns for part in parts), strict=True)
    return replace(parts[0], columns=tuple(map(merge_columns, versions)))


def refuse_nonfinite(matrix: Floats, schema: Schema) -> None:
    """Raise a ValueError that names a column with infinity, or with NaN if that is not allowed."""
    if not _holds_refused(matrix, schema.allow_missing):
        return
    for name, values in zip(schema.names, matrix.T, strict=True):
        if _holds_refused(values, allow_missing=True):
            raise ValueError(
                f"Column {name!r} of X contains infinity. Replace it with a finite number"
                + (", or with NaN to mark it as missing." if schema.allow_missing else ".")
            )
        if _holds_refused(values, schema.allow_missing):
            raise ValueError(
                f"Column {name!r} of X contains missing values (NaN), which this estimator does "
                "not accept. Drop or fill them, or use MARSRegressor."
            )


def _holds_refused(values: Floats, allow_missing: bool) -> bool:
    if values.size > _CELLS_CHECKED_AT_ONCE:
        blocks = np.nditer(values, ["external_loop", "buffered"], buffersize=_CELLS_CHECKED_AT_ONCE)
        return any(_holds_refused(np.asarray(block), allow_missing) for block in blocks)
    if allow_missing:
        return bool(np.count_nonzero(np.isinf(values)))
    return bool(np.count_nonzero(np.isfinite(values)) < values.size)
