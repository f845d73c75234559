"""Map and reduce over parts of the rows, on threads or on the workers of a Dask cluster."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.threads import INLINE, Workers

Job = Callable[[Any, Workers], Any]  # of all the parts in one place, and that place's threads

_LEAST_PART_ROWS = 12_000  # below this, adding up a part's sums costs more than a thread saves
_MOST_PART_CELLS = 1 << 23  # so that no call to a kernel keeps Ctrl-C waiting


class Partitioned:
    """Parts, usually `Rows`, that are reached only by sending functions to them.

    These lie in one place, this process. `distributed.cluster.OnCluster` has a place on every
    worker, and overrides only `transform`, `collect`, `reduce` and `split`.
    """

    places = 1

    def __init__(self, parts: Any, workers: Workers = INLINE, whole: Rows | None = None) -> None:
        self.parts, self.workers = parts, workers
        self.whole = whole  # the rows before `split` and any later map, if they were in one piece

    def transform(self, job: Job) -> Partitioned:
        """Return what the job makes of each place's parts, and leave it there."""
        return Partitioned(job(self.parts, self.workers), self.workers, self.whole)

    def collect(self, job: Job) -> list[Any]:
        """Return the job's result from each place."""
        return [job(self.parts, self.workers)]

    def reduce(self, job: Job, combine: Callable[[list[Any]], Any]) -> Any:
        """Return the places' results as one. `combine` may be applied to its own results."""
        return combine(self.collect(job))

    def split(self) -> Partitioned:
        """Cut the rows into parts for a long series of jobs. None is empty."""
        whole = self.parts[0] if len(self.parts) == 1 else None
        return Partitioned(split_parts(self.parts, self.workers), self.workers, whole)

    def map(self, function: Callable[[Any], Any]) -> Partitioned:
        """Return `function(part)` for each part, and leave it there."""
        return self.transform(partial(_each, function))

    def with_matrix(self, function: Callable[[Floats], Floats]) -> Partitioned:
        """Replace each part's matrix by a function of it that keeps the rows."""
        if self.whole is None:
            return self.map(lambda part: part._replace(matrix=function(part.matrix)))
        whole = self.whole._replace(matrix=function(self.whole.matrix))
        pieces = np.split(
            whole.matrix, np.cumsum([len(part.y) for part in self.parts[:-1]], dtype=int)
        )
        parts = [part._replace(matrix=own) for part, own in zip(self.parts, pieces, strict=True)]
        return Partitioned(parts, self.workers, whole)

    def gather(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return `function(part)` for each part. Only these small results travel."""
        return [*results for results in self.collect(partial(_each, function))]

    def total(self, function: Callable[[Any], tuple]) -> tuple:
        """Sum `function(part)`, a tuple of arrays, over the parts."""
        return self.reduce(partial(_total, function), add_up)


def add_up(results: Iterable[tuple]) -> tuple:
    """Sum tuples of arrays, item by item and in order."""
    rest = iter(results)
    sums = next(rest)
    for result in rest:
        sums = tuple(a + b for a, b in zip(sums, result, strict=True))
    return sums


def _each(function: Callable[[Any], Any], parts: list[Any], workers: Workers) -> list[Any]:
    return workers.map(function, parts)


def _total(function: Callable[[Any], tuple], parts: list[Any], workers: Workers) -> tuple:
    return add_up(workers.map(function, parts))


def split_parts(parts: list[Rows], workers: Workers) -> list[Rows]:
    """The cuts depend on the data alone, so sums never vary with the number of threads."""
    return [piece for part in parts if len(part.y) for piece in _split(part)]


def _split(whole: Rows) -> list[Rows]:
    rows, count = len(whole.y), 1
    while rows >= 2 * count * _LEAST_PART_ROWS and (
        count < 4 or (count < 64 and rows >= 8 * count * _LEAST_PART_ROWS)
    ):
        count *= 2
    count *= max(1, min(whole.matrix.size // (count * _MOST_PART_CELLS), rows // (count * 1024)))
    if count == 1:
        return [whole]
    edges = [rows * number // count for number in range(count + 1)]
    return [whole.take(slice(*ends)) for ends in pairwise(edges)]
