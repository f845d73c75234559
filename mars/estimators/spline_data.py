"""Checks the arguments of a spline fit, and turns them into `Rows`.

Each piece is checked alone, and the pieces then agree on levels, labels and the scale of the
weights. Data in memory is a single piece; a Dask collection has one for each partition.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.distributed import is_dask
from mars.distributed.pieces import Pieces
from mars.distributed.rows import PartitionedRows
from mars.splines.rows import LocalRows, Part, Rows
from mars.tables import (
    Column,
    Schema,
    check_offset,
    check_target,
    check_weights,
    encode_labels,
    learn_schema,
    merge_schemas,
)
from mars.threads import Workers


class Given(NamedTuple):
    """The arguments of `fit` that have a value for each row."""

    X: Any
    y: Any
    sample_weight: Any
    offset: Any
    noise_groups: Any = None


class Piece(NamedTuple):
    """Checked rows, whose codes are still their own."""

    part: Part
    schema: Schema
    flat: bool  # y had one dimension
    classes: np.ndarray | None  # if y is codes of labels
    noise_labels: np.ndarray | None

    def edited(self, **changes: Any) -> "Piece":
        return self._replace(part=self.part._replace(**changes))


def read_pieces(
    given: Given, workers: Workers, categorical_features: Any, weight_type: str, labelled: bool
) -> Pieces:
    """Return a `Piece` for each partition. The weights are as they were given."""
    check_weights(None, 0, weight_type)
    read = partial(_read, categorical_features, weight_type == "frequency", labelled)
    if not is_dask(given.X):
        # Sorting each column meets any infinity, so the table is not scanned for them here.
        return Pieces([read(given, check_finite=False)], workers)

    from mars.distributed.partitions import load_pieces

    companions = dict(zip(Given._fields[1:], given[1:], strict=True))
    pieces = load_pieces(given.X, companions, workers).transform(_with_weight)
    if given.sample_weight is not None and not any(pieces.collect(lambda held, _: len(held))):
        check_weights(0.0, 1)
    return pieces.derive(lambda raw: read(Given(*raw), check_finite=True))


def _with_weight(raws: list[tuple], workers: Workers) -> list[tuple]:
    """Leave out partitions whose weights are all zero, which is a fault only in the whole."""
    weights = (np.asarray(Given(*raw).sample_weight) for raw in raws)
    return [
        raw for raw, w in zip(raws, weights, strict=True) if w.dtype.kind not in "fiub" or w.any()
    ]


def _read(
    categorical_features: Any,
    frequency: bool,
    labelled: bool,
    given: Given,
    check_finite: bool,
) -> Piece:
    schema, matrix = learn_schema(given.X, categorical_features, check_finite=check_finite)
    rows, classes, flat, noise_labels, group = len(matrix), None, True, None, None
    if labelled:
        classes, y = encode_labels(given.y, rows)
    else:
        y, flat = check_target(given.y, rows, multi_output=True)
    weight = check_weights(given.sample_weight, rows, "frequency")
    if given.noise_groups is not None:
        noise_labels, group = _noise_codes(given.noise_groups, rows)
    counts, offset = weight if frequency else None, check_offset(given.offset, rows)
    part = Part(matrix, y, weight, counts, offset, group)
    return Piece(part, schema, flat, classes, noise_labels)


def _noise_codes(noise_groups: Any, rows: int) -> tuple[np.ndarray, Ints]:
    try:
        return encode_labels(noise_groups, rows)
    except ValueError as error:
        raise ValueError(
            f"noise_groups must hold a label for each row, like a y: {error}"
        ) from None


def with_unit_weights(pieces: Pieces) -> Pieces:
    """Scale the weights to sum to the number of rows that have any, counted by frequency."""
    largest, sums, rows = np.array(pieces.gather(_weight_figures)).T
    if not (top := largest.max()):
        check_weights(0.0, 1)
    factor = rows.sum() / (sums @ (largest / top))
    return pieces.derive(lambda piece: piece.edited(weight=piece.part.weight / top * factor))


def _weight_figures(piece: Piece) -> tuple[float, float, float]:
    weight: Any = piece.part.weight
    largest, counts = weight.max(), piece.part.counts
    rows = np.count_nonzero(weight) if counts is None else counts[weight > 0].sum()
    return largest, (weight / (largest or 1)).sum(), float(rows)  # divided first, against overflow


def merge_labels(each: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sorted labels of the whole, given those of its pieces."""
    if len(each) == 1:
        return each[0]
    joined = np.concatenate(each)
    return encode_labels(joined, len(joined))[0]


def places_among(labels: np.ndarray, own: Any) -> Ints:
    """Return the place of each of a piece's own labels among those of the whole."""
    if len(own) == len(labels):
        return np.arange(len(own))
    joined = np.concatenate([labels, own])
    return encode_labels(joined, len(joined))[1][len(labels) :]


def join_pieces(
    pieces: Pieces, workers: Workers, partitioned: bool
) -> tuple[Rows, Schema, np.ndarray | None]:
    """Return the rows that have weight, their schema, and the labels of their noise groups."""
    pieces = pieces.derive(_without_weightless)
    schemas, labels = zip(*pieces.gather(lambda p: (p.schema, p.noise_labels)), strict=True)
    if not partitioned:
        return LocalRows(pieces.held[0].part, workers), schemas[0], labels[0]
    schema, noise_labels = (
        merge_schemas(schemas),
        None if labels[0] is None else merge_labels(labels),
    )
    parts = pieces.derive(partial(_in_common_codes, schema, noise_labels))
    return PartitionedRows.of(parts, workers), schema, noise_labels


def _without_weightless(piece: Piece) -> Piece:
    """Drop the rows without weight. A level or group that only they hold is unseen."""
    part, schema, noise_labels = piece.part, piece.schema, piece.noise_labels
    if part.weight is None or part.weight.all():
        return piece
    part = part.take(np.flatnonzero(part.weight))
    if not schema.all_numbers:
        columns = tuple(map(_with_levels_in, schema.columns, part.matrix.T))
        schema = replace(schema, columns=columns)
        part = part._replace(matrix=_recoded(part.matrix, piece.schema, schema))
    if noise_labels is not None:
        kept, group = np.unique(part.group, return_inverse=True)  # type: ignore[call-overload]
        noise_labels, part = noise_labels[kept], part._replace(group=group)
    return piece._replace(part=part, schema=schema, noise_labels=noise_labels)


def _with_levels_in(column: Column, codes: Floats) -> Column:
    if not column.levels:
        return column
    kept = np.unique(codes[~np.isnan(codes)]).astype(int).tolist()
    ranks = tuple(column.ranks[k] for k in kept) if column.ranks else ()
    return replace(column, levels=tuple(column.levels[k] for k in kept), ranks=ranks)


def _in_common_codes(schema: Schema, noise_labels: np.ndarray | None, piece: Piece) -> Part:
    part = piece.part._replace(matrix=_recoded(piece.part.matrix, piece.schema, schema))
    if noise_labels is None:
        return part
    return part._replace(group=places_among(noise_labels, piece.noise_labels)[part.group])


def _recoded(matrix: Floats, old: Schema, new: Schema) -> Floats:
    pairs = list(zip(old.columns, new.columns, strict=True))
    changed = [j for j, (a, b) in enumerate(pairs) if a.levels and a.levels != b.levels]
    matrix = matrix.copy(order="F") if changed else matrix
    for j in changed:
        before, after = pairs[j]
        codes = np.array([*(after.codes.get(level, np.nan) for level in before.levels), np.nan])
        matrix[:, j] = codes[np.fmin(matrix[:, j], len(before.levels)).astype(np.intp)]
    return matrix


def computed(*columns: Any) -> tuple[Any, ...]:
    """Bring into memory those of the columns that are Dask's."""
    if not any(map(is_dask, columns)):
        return columns
    from mars.distributed import lazy

    return lazy.computed(*columns)
