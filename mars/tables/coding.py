"""Choosing a column's levels, and coding its values by them."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mars.arrays import Floats
from mars.tables.cells import Cells
from mars.tables.clocks import clock_of
from mars.tables.column import LEVEL_KINDS, Column, Level, sort_levels
from mars.tables.table import listed
from mars.tables.times import is_zoned

_CONTENTS = {
    "number": "numbers",
    "datetime": "dates",
    "duration": "durations",
    "time": "times of day",
    "category": "categories",
    "ordered": "ordered categories",
}
_TYPES = {str: "text", bool: "booleans", int: "numbers", float: "numbers"}
_UNPARSED = {
    "numbers": re.compile(r"\s*[-+$€£]?\d+(,\d{3})*([.,]\d+)?([eE][-+]?\d+)?\s*%?"),
    "dates": re.compile(r"(\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d.*)?"),
}


def learn_column(cells: Cells, name: str, allow_categories: bool, marked: bool) -> Column:
    """Describe a column from its training values."""
    if cells.kind not in LEVEL_KINDS:
        zoned = is_zoned(cells.zone)
        return Column(
            name, cells.kind, zoned=zoned, clock=clock_of(cells.zone if zoned else None, cells.data)
        )
    ranks = _occurring(cells)
    levels = [cells.labels[rank] for rank in ranks]
    if not allow_categories:
        if all(isinstance(level, bool) for level in levels):
            return Column(name, source="boolean" if levels else "")
        raise ValueError(
            f"Column {name!r} holds categories ({listed(levels, 3)}), but this estimator needs "
            "numbers. Encode or drop the column, or use MARSRegressor."
        )
    column = Column(name, cells.kind, zoned=is_zoned(cells.zone), source=cells.source)
    if cells.kind == "ordered":
        return replace(column, levels=tuple(levels), ranks=tuple(ranks))
    if not marked and levels and isinstance(levels[0], str):
        _warn_of_unparsed_text(levels, name)
    return replace(column, levels=sort_levels(levels))


def _occurring(cells: Cells) -> list[int]:
    occurs = np.zeros(len(cells.labels) + 1, dtype=bool)
    occurs[cells.data] = True
    return np.flatnonzero(occurs[:-1]).tolist()


def _warn_of_unparsed_text(levels: list[Level], name: str) -> None:
    """File readers leave dates as text, and numbers too if there is one stray "n/a" among them."""
    if len(levels) < 20:
        return
    sample = list(map(str, levels[:: len(levels) // 50 + 1]))
    for contents, pattern in _UNPARSED.items():
        matches = list(filter(pattern.fullmatch, sample))
        if len(matches) > 0.7 * len(sample) and not all(str(x).isdecimal() for x in levels):
            warnings.warn(
                f"Column {name!r} holds {contents} written as text, such as {matches[0]!r}, and is "
                f"taken as categories. Convert it to {contents}, or name it in "
                "categorical_features.",
                UserWarning,
                stacklevel=5,
            )


def encode_cells(cells: Cells, column: Column) -> Floats:
    """Return the column's floats, or refuse values of another kind than it was fitted on."""
    values = (_encode_levels if column.has_levels else _encode_numbers)(cells, column)
    if column.zoned and cells.zone is None and not np.isnan(values).all():
        raise ValueError(
            f"Column {column.name!r} had a time zone at fit, but has none now. Give it one."
        )
    return values


def _encode_numbers(cells: Cells, column: Column) -> Floats:
    if cells.kind == column.kind:
        return cells.data
    if cells.kind in LEVEL_KINDS:
        if column.kind == (cells.source or "number") and not any(
            isinstance(x, str) for x in cells.labels
        ):
            return cells.per_row(cells.labels)
        if present := [cells.labels[rank] for rank in _occurring(cells)]:
            raise _changed(column, _CONTENTS[column.kind], f"labels ({listed(present, 3)})")
    elif not np.isnan(cells.data).all():
        raise _changed(column, _CONTENTS[column.kind], _CONTENTS[cells.kind])
    return np.full(len(cells.data), np.nan)


def _encode_levels(cells: Cells, column: Column) -> Floats:
    if cells.source != column.source and column.levels and _occurring(cells):
        before, now = (_CONTENTS.get(part.source, "labels") for part in (column, cells))
        raise _changed(column, before, now)
    unseen, code_of = len(column.levels), column.codes.get
    codes = [code_of(label, unseen) for label in cells.labels]
    if unseen and unseen in codes:
        # The label 7 is not an unseen level of a column that held "7": the column has changed.
        known = {_TYPES[type(level)] for level in (column.levels[0], column.levels[-1])}
        for label in (cells.labels[rank] for rank in _occurring(cells) if codes[rank] == unseen):
            if _TYPES[type(label)] not in known:
                before = f"{' and '.join(sorted(known))} ({listed(column.levels, 3)})"
                raise _changed(column, before, f"{_TYPES[type(label)]} ({label!r})")
    return cells.per_row(codes)


def _changed(column: Column, before: str, now: str) -> ValueError:
    return ValueError(
        f"Column {column.name!r} held {before} at fit, but now holds {now}. Convert it to the "
        "type that it had."
    )


def merge_columns(versions: Sequence[Column]) -> Column:
    """Describe a column from its descriptions in several parts of a table."""
    # Objects that are all missing read as a category without levels, and tell nothing.
    known = [part for part in versions if part.levels or not part.has_levels] or versions
    first = known[0]
    if len(kinds := {_CONTENTS[part.kind] for part in known}) > 1:
        raise ValueError(
            f"Column {first.name!r} holds {' and '.join(sorted(kinds))} in different parts of X."
        )
    if first.kind != "ordered":
        levels = sort_levels(level for part in known for level in part.levels)
        zoned, clock = any(part.zoned for part in known), max(part.clock for part in known)
        return replace(first, levels=levels, zoned=zoned, clock=clock)
    pairs = {pair for part in known for pair in zip(part.ranks, part.levels, strict=True)}
    by_rank = dict(pairs)
    if not len(pairs) == len(by_rank) == len(set(by_rank.values())):
        raise ValueError(f"The parts of X declare different orders for column {first.name!r}.")
    ranks = tuple(sorted(by_rank))
    return replace(first, levels=tuple(by_rank[rank] for rank in ranks), ranks=ranks)
