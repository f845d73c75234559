"""The training rows, which the search reaches only through sums over their parts.

Threads and Dask workers differ only in where the parts live.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars import _core
from mars.arrays import Floats, Ints
from mars.spline_equation import ColumnRules
from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings
from mars.splines.summary import ColumnSummary, summarise
from mars.stats.design import Block, add_up
from mars.tables import Schema
from mars.terms import Term, compile_terms
from mars.threads import Workers

MOMENTS = int(_core.Moment.MOMENT_COUNT)
_LEAST_PART_ROWS = 12_000  # below this, adding up a part's sums costs more than a thread saves
_MOST_PART_CELLS = 1 << 23  # so that no call to the kernel keeps Ctrl-C waiting
_BLOCK_VALUES = 1 << 16
_INLINE = Workers()
_CELLS_WORTH_THREADS = 250_000


class Part(NamedTuple):
    """Some rows, held in one place."""

    matrix: Floats
    y: Floats  # (rows, outputs)
    weight: Floats | None = None
    counts: Floats | None = None  # the rows that each stands for, where spans are counted
    offset: Floats | None = None
    group: Ints | None = None  # its noise group
    codes: Ints | None = None  # each row's slot in each variable of the grid

    def with_offset(self, eta: Floats) -> Floats:
        return eta if self.offset is None else eta + self.offset[:, None]

    def binned(self, grid: KnotGrid, workers: Workers = _INLINE) -> "Part":
        width = len(self.y) * (4 if grid.sizes.max() > 256 else 1)
        part = self._replace(codes=np.empty((len(grid.variables), width), np.uint8))
        kernel = part._kernel(grid)
        workers.map(lambda task: kernel.locate(*task), grid.tasks(1, workers.count))
        return part

    def _kernel(self, grid: KnotGrid) -> _core.BinnedRows:
        table = _core.Table(self.matrix, grid.training_table)
        return _core.BinnedRows(table, grid.kernel, self.codes)

    def scan(
        self, grid: KnotGrid, term: bytes, partners: bytes, lanes: int, full: bool, workers: Workers
    ) -> tuple[Floats]:
        out = np.empty((lanes + full * (self.y.shape[1] + MOMENTS), len(grid.knots)))
        scan = partial(
            self._kernel(grid).scan,
            _core.Basis(term),
            _core.Basis(partners),
            self.weight,
            self.counts,
            self.y if full else None,
        )
        workers.map(lambda task: scan(*task, out), grid.tasks(2 * len(out), workers.count))
        return (out,)

    def gram(self, program: bytes, size: int, rules: Floats) -> tuple[Floats]:
        """Return the weighted Gram matrix of some terms, followed by y."""
        out = np.empty((size + self.y.shape[1],) * 2)
        _core.Basis(program).gram(_core.Table(self.matrix, rules), self.weight, self.y, out)
        return (out,)

    def blocks(self, terms: Sequence[Term], rules: ColumnRules) -> Iterator[Block]:
        """Yield the terms' values, a cache's worth of rows at a time."""
        basis, table = compile_terms(terms), _core.Table(self.matrix, rules.table)
        step = max(_BLOCK_VALUES // len(terms), 1024)
        for start in range(0, len(self.y), step):
            rows = slice(start, start + step)
            y = self.y[rows]
            values = np.empty((len(terms), len(y)))
            basis.evaluate(table, start, values)
            rest = self.weight, self.offset, self.group
            yield Block(values.T, y, *(None if array is None else array[rows] for array in rest))

    def take(self, rows: Any) -> "Part":
        """Return some of the rows, without codes."""
        arrays: Any = self[:6]
        taken: Any = (array if array is None else array[rows] for array in arrays)
        return Part(*taken)


def per_copy(values: Floats, part: Part) -> Floats:
    """A row that stands for several gives each its share."""
    return values if part.counts is None else values / (part.counts + 1e-300)


class Rows:
    """Parts of rows. None is empty, and their order is fixed."""

    workers = _INLINE  # for work that does not touch rows

    def gather(self, function: Callable[[Part], Any]) -> list[Any]:
        """Return `function(part)` for each part. Only these small results travel."""
        raise NotImplementedError

    def derive(self, function: Callable[[Part], Part]) -> "Rows":
        """Return new rows, made from each part where it lives."""
        raise NotImplementedError

    def summarise(self, schema: Schema, settings: Settings, size: float) -> ColumnSummary:
        raise NotImplementedError

    def take(self, indices: Ints) -> "Rows":
        """Return the rows at these positions."""
        raise NotImplementedError

    def _within_part(self, passes: int) -> Workers:
        """Return the threads that share one part's variables, for so many passes over it."""
        return _INLINE

    def total(self, function: Callable[[Part], tuple]) -> tuple:
        """Sum `function(part)`, a tuple of arrays, over the parts."""
        return add_up(self.gather(function))

    def gram(self, terms: Sequence[Term], rules: ColumnRules) -> Floats:
        program = b"".join([term.program for term in terms])
        sums = partial(Part.gram, program=program, size=len(terms), rules=rules.table)
        return self.total(sums)[0]

    def binned(self, grid: KnotGrid) -> "Rows":
        return self.derive(partial(Part.binned, grid=grid, workers=self._within_part(1)))

    def scan(self, grid: KnotGrid, term: bytes, partners: Sequence[bytes], full: bool) -> Floats:
        """Sum weight * term * partner * each slot's factor; see `_core.BinnedRows.scan`."""
        workers = self._within_part(1 + len(partners) // 8 + full)
        arguments = grid, term, b"".join(partners), len(partners), full, workers
        sums, *others = self.gather(lambda part: part.scan(*arguments)[0])
        step = max(_MOST_PART_CELLS // sums.shape[1], 1)
        for other in others:  # in place and by stages: with every value a knot, these are huge
            for lane in range(0, len(sums), step):
                sums[lane : lane + step] += other[lane : lane + step]
        return sums


class LocalRows(Rows):
    """Rows in this process. The parts depend on the data alone, so sums never vary with threads."""

    def __init__(self, whole: Part, workers: Workers, parts: list[Part] | None = None) -> None:
        self.whole, self.workers = whole, workers
        self.parts = parts or _split(whole)

    def gather(self, function: Callable[[Part], Any]) -> list[Any]:
        return self.workers.map(function, self.parts)

    def derive(self, function: Callable[[Part], Part]) -> "LocalRows":
        return LocalRows(self.whole, self.workers, self.gather(function))

    def summarise(self, schema: Schema, settings: Settings, size: float) -> ColumnSummary:
        matrix, counts, periods = self.whole.matrix, self.whole.counts, settings.constraints.periods
        return summarise(matrix, counts, schema, periods, size, self.workers)

    def take(self, indices: Ints) -> "LocalRows":
        return LocalRows(self.whole.take(indices), self.workers)

    def _within_part(self, passes: int) -> Workers:
        worth_it = len(self.parts) == 1 and passes * self.whole.matrix.size > _CELLS_WORTH_THREADS
        return self.workers if worth_it else _INLINE


def _split(whole: Part) -> list[Part]:
    rows, count = len(whole.y), 1
    while rows >= 2 * count * _LEAST_PART_ROWS and (
        count < 4 or (count < 64 and rows >= 8 * count * _LEAST_PART_ROWS)
    ):
        count *= 2
    count *= max(1, min(whole.matrix.size // (count * _MOST_PART_CELLS), rows // (count * 1024)))
    if count == 1:
        return [whole]
    edges = [rows * number // count for number in range(count + 1)]
    return [whole.take(slice(*edges[k : k + 2])) for k in range(count)]


@dataclass(frozen=True, eq=False)
class SplineDesign:
    """The `Design` whose columns are terms."""

    rows: Rows
    terms: Sequence[Term]
    rules: ColumnRules

    def total(self, function: Callable[[Block], tuple]) -> tuple:
        terms, rules = self.terms, self.rules
        return self.rows.total(lambda part: add_up(map(function, part.blocks(terms, rules))))
