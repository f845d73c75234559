"""Learning a table's columns at fit, and holding later tables to them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.tables.cells import read_cells
from mars.tables.coding import encode_cells, learn_column, merge_columns
from mars.tables.column import Column
from mars.tables.finite import refuse_nonfinite
from mars.tables.table import Table, listed, open_table, refuse_duplicates


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    Attributes
    ----------
    columns : tuple of Column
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
            Floats, with NaN where a value is missing. It may be X itself.
        """
        table = open_table(X)
        places = self._match(table, owner)
        if table.numbers and self.all_numbers and places is None:
            matrix = table.numbers()
        else:
            matrix = np.empty((table.shape[0], len(self.columns)), order="F")
            for j, column in enumerate(self.columns):
                source = table.column(places[j] if places else j)
                cells = read_cells(source, column.name, as_labels=column.has_levels)
                matrix[:, j] = encode_cells(cells, column)
        if check_finite:
            refuse_nonfinite(matrix, self)
        return matrix

    def _match(self, table: Table, owner: str) -> list[int] | None:
        """Find each column's place in the table; None means that they are in order."""
        if table.names == self.names:
            return None
        if table.names is not None:
            places = {name: place for place, name in enumerate(table.names)}
            absent = [name for name in self.names if name not in places]
            # The labels 0, 1, ... are only places, so they cannot show which columns are extra.
            unclear = not table.named and len(places) > len(self.names) and self._is_array()
            if not absent and not unclear:
                wanted = set(self.names)
                refuse_duplicates([name for name in table.names if name in wanted])
                return [places[name] for name in self.names]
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
            _warn_of_position(table, owner)
        return None

    def _is_array(self) -> bool:
        return not self.named and self.names == _array_schema(len(self.columns), True).names


def _warn_of_position(table: Table, owner: str) -> None:
    fault = (
        f"X has feature names, but {owner} was fitted without feature names"
        if table.named
        else f"X does not have valid feature names, but {owner} was fitted with feature names"
    )
    warnings.warn(f"{fault}: columns are matched by position.", UserWarning, stacklevel=6)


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
    _refuse_empty(table.shape)
    if table.names is None:
        schema = _array_schema(table.shape[1], allow_missing)
    else:
        refuse_duplicates(table.names)
        schema = Schema(tuple(map(Column, table.names)), table.named, allow_missing)
    marked = _marked_columns(categorical_features, schema.names)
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


def _refuse_empty(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        what = "sample" if shape[0] == 0 else "feature"
        raise ValueError(
            f"X is empty: it has 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )


def _marked_columns(features: Any, names: tuple[str, ...]) -> set[int]:
    if features is None:
        return set()
    marks = (
        list(features) if np.iterable(features) and not isinstance(features, str) else [features]
    )
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != len(names):
            raise ValueError(
                f"categorical_features is a mask of {len(marks)} values, but X has "
                f"{len(names)} columns."
            )
        return {j for j, mark in enumerate(marks) if mark}
    places = {name: j for j, name in enumerate(names)}
    return {_marked_column(mark, places) for mark in marks}


def _marked_column(mark: Any, places: dict[str, int]) -> int:
    if isinstance(mark, str) and mark in places:
        return places[mark]
    is_index = isinstance(mark, int | np.integer) and not isinstance(mark, bool)
    if is_index and -len(places) <= mark < len(places):
        return int(mark) % len(places)
    raise ValueError(
        f"categorical_features has {mark!r}, which is not the name or index of one of the "
        f"{len(places)} columns of X: {listed(list(places))}."
    )
