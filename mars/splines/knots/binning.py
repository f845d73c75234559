"""Rows binned between the candidate knots, and the sums over them that the search needs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mars import _core
from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned, add_up
from mars.rows import Rows
from mars.splines.knots.grid import KnotGrid
from mars.threads import INLINE, Workers

MOMENTS = int(_core.Moment.MOMENT_COUNT)
_CELLS_WORTH_THREADS = 250_000
_CELLS_ADDED_AT_ONCE = 1 << 23  # so that Ctrl-C is not kept waiting


class Bins(NamedTuple):
    grid: KnotGrid  # kept beside the rows, so that it travels to a worker only once
    codes: Ints  # each row's slot in each variable of the grid


def binned(rows: Partitioned, grid: KnotGrid) -> Partitioned:
    return rows.transform(partial(_bin_parts, grid))


def scan(rows: Partitioned, term: bytes, partners: Sequence[bytes], full: bool) -> Floats:
    """Sum weight * term * partner * each slot's factor; see `_core.BinnedRows.scan`."""
    job = partial(_scan_parts, term, b"".join(partners), len(partners), full)
    return rows.reduce(job, add_up)[0]


def _kernel(part: Rows) -> _core.BinnedRows:
    grid, codes = part.bins
    return _core.BinnedRows(_core.Table(part.matrix, grid.training_table), grid.kernel, codes)


def _within_part(parts: list[Rows], workers: Workers, passes: int) -> Workers:
    """Return the threads that share the variables of a lone part, for so many passes over it."""
    worth_it = len(parts) == 1 and passes * parts[0].matrix.size > _CELLS_WORTH_THREADS
    return workers if worth_it else INLINE


def _bin_parts(grid: KnotGrid, parts: list[Rows], workers: Workers) -> list[Rows]:
    inner, code_bytes = _within_part(parts, workers, 1), 4 if grid.sizes.max() > 256 else 1

    def bin_part(part: Rows) -> Rows:
        codes = np.empty((len(grid.variables), len(part.y) * code_bytes), np.uint8)
        kernel = _kernel(part := part._replace(bins=Bins(grid, codes)))
        inner.map(lambda task: kernel.locate(*task), grid.tasks(1, inner.count))
        return part

    return workers.map(bin_part, parts)


def _scan_parts(
    term: bytes, partners: bytes, lanes: int, full: bool, parts: list[Rows], workers: Workers
) -> tuple[Floats]:
    inner = _within_part(parts, workers, 1 + lanes // 8 + full)
    programs = _core.Basis(term), _core.Basis(partners)

    def scan_part(part: Rows) -> Floats:
        grid, kernel = part.bins.grid, _kernel(part)
        out = np.empty((lanes + full * (part.y.shape[1] + MOMENTS), len(grid.knots)))
        arguments = *programs, part.weight, part.counts, part.y if full else None
        tasks = grid.tasks(2 * len(out), inner.count)
        inner.map(lambda task: kernel.scan(*arguments, task[0], task[1], out), tasks)
        return out

    sums, *others = workers.map(scan_part, parts)
    step = max(_CELLS_ADDED_AT_ONCE // sums.shape[1], 1)
    for other in others:  # in place: with every value a knot, these are huge
        for lane in range(0, len(sums), step):
            sums[lane : lane + step] += other[lane : lane + step]
    return (sums,)
