"""`Rows` whose parts came from Dask partitions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mars.arrays import Floats
from mars.distributed.pieces import Pieces
from mars.distributed.quantiles import summarise_pieces
from mars.splines.grid import KnotGrid
from mars.splines.rows import LocalRows, Part, Rows
from mars.splines.settings import Settings
from mars.splines.summary import ColumnSummary
from mars.stats.design import add_up
from mars.tables import Schema
from mars.threads import Workers

_INLINE = Workers()


class _Parts(list[Part]):
    """One place's parts, with the grid that they were binned on, so that it is sent only once."""

    grid: Any = None

    def with_grid(self, grid: KnotGrid | None) -> "_Parts":
        self.grid = grid
        return self


class PartitionedRows(Rows):
    """Each place adds up its own parts, and sends one sum."""

    def __init__(self, pieces: Pieces, workers: Workers) -> None:
        self.pieces, self.workers = pieces, workers

    @classmethod
    def of(cls, partitions: Pieces, workers: Workers) -> "PartitionedRows":
        """Take a `Part` for each partition, numbered."""
        return cls(partitions.transform(_split).settled(), workers)

    def gather(self, function: Callable[[Part], Any]) -> list[Any]:
        return self.pieces.gather(function)

    def derive(self, function: Callable[[Part], Part]) -> "PartitionedRows":
        return PartitionedRows(self.pieces.transform(partial(_derive, function)), self.workers)

    def total(self, function: Callable[[Part], tuple]) -> tuple:
        return self.pieces.reduce(partial(_total, function), add_up)

    def summarise(self, schema: Schema, settings: Settings, size: float) -> ColumnSummary:
        return summarise_pieces(self.pieces, schema, settings.constraints.periods, size)

    def binned(self, grid: KnotGrid) -> "PartitionedRows":
        return PartitionedRows(self.pieces.transform(partial(_bin, grid)), self.workers)

    def scan(self, grid: KnotGrid, term: bytes, partners: Sequence[bytes], full: bool) -> Floats:
        job = partial(_scan, term, b"".join(partners), len(partners), full)
        return self.pieces.reduce(job, add_up)[0]


def _split(partitions: list[Part], workers: Workers) -> _Parts:
    return _Parts(
        part for whole in partitions if len(whole.y) for part in LocalRows(whole, workers).parts
    )


def _derive(function: Callable[[Part], Part], parts: _Parts, workers: Workers) -> _Parts:
    return _Parts(workers.map(function, parts)).with_grid(parts.grid)


def _total(function: Callable[[Part], tuple], parts: _Parts, workers: Workers) -> tuple:
    return add_up(workers.map(function, parts))


def _bin(grid: KnotGrid, parts: _Parts, workers: Workers) -> _Parts:
    return _derive(lambda part: part.binned(grid), parts, workers).with_grid(grid)


def _scan(
    term: bytes, partners: bytes, lanes: int, full: bool, parts: _Parts, workers: Workers
) -> tuple:
    arguments = parts.grid, term, partners, lanes, full, _INLINE
    return _total(lambda part: part.scan(*arguments), parts, workers)
