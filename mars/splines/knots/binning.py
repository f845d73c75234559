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
from mars.terms import Term
from mars.threads import Workers

_CELLS_ADDED_AT_ONCE = 1 << 23  # so that Ctrl-C is not kept waiting


class Bins(NamedTuple):
    kernel: _core.BinnedRows
    codes: Ints  # each row's slot in each variable; named here so that Dask counts their bytes


def binned(rows: Partitioned, grid: KnotGrid) -> Partitioned:
    return rows.transform(partial(_bin_parts, grid))


def scan(rows: Partitioned, term: Term, partners: Sequence[Term], full: bool) -> Floats:
    """Sum weight * term * partner * each slot's factor; see `_core.BinnedRows.scan`."""
    job = partial(_scan_parts, term.program, b"".join([t.program for t in partners]), full)
    return rows.reduce(job, add_up)[0]


def _bin_parts(grid: KnotGrid, parts: list[Rows], workers: Workers) -> list[Rows]:
    code_bytes = 4 if grid.sizes.max() > 256 else 1

    def bin_part(part: Rows) -> Rows:
        codes = np.empty((len(grid.variables), len(part.y) * code_bytes), np.uint8)
        kernel = _core.BinnedRows(_core.Table(part.matrix, grid.training_table), grid.kernel, codes)
        kernel.locate(workers if len(parts) == 1 else None)
        return part._replace(bins=Bins(kernel, codes))

    return workers.map(bin_part, parts)


def _scan_parts(
    term: bytes, partners: bytes, full: bool, parts: list[Rows], workers: Workers
) -> tuple[Floats]:
    programs = _core.Basis(term), _core.Basis(partners)

    def scan_part(part: Rows, threads: Workers | None = None) -> Floats:
        responses = part.y if full else None
        return part.bins.kernel.scan(*programs, part.weight, part.counts, responses, threads)

    if len(parts) == 1:  # the threads share its variables instead
        return (scan_part(parts[0], workers),)
    sums, *others = workers.map(scan_part, parts)
    step = max(_CELLS_ADDED_AT_ONCE // sums.shape[1], 1)
    for other in others:  # in place: with every value a knot, these are huge
        for lane in range(0, len(sums), step):
            sums[lane : lane + step] += other[lane : lane + step]
    return (sums,)
