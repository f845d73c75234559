"""Pieces of a data set, reached only by sending functions to the places that hold them."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

from mars.threads import Workers

Job = Callable[[Any, Workers], Any]  # of all that one place holds, and that place's threads


class Pieces:
    """Pieces in one place: this process. `ClusterPieces` has a place on every worker."""

    places = 1

    def __init__(self, held: Any, workers: Workers) -> None:
        self.held, self.workers = held, workers

    def transform(self, job: Job) -> "Pieces":
        """Return what the job makes of each place's holdings, and leave it there."""
        return Pieces(job(self.held, self.workers), self.workers)

    def collect(self, job: Job) -> list[Any]:
        """Return the job's result from each place."""
        return [job(self.held, self.workers)]

    def reduce(self, job: Job, combine: Callable[[list[Any]], Any]) -> Any:
        """Return the places' results as one. `combine` may be applied to its own results."""
        return combine(self.collect(job))

    def settled(self) -> "Pieces":
        """Return these pieces, ready for a long series of jobs."""
        return self

    def derive(self, function: Callable[[Any], Any]) -> "Pieces":
        """Return `function(piece)` for each piece, and leave it there."""
        return self.transform(partial(_each, function))

    def gather(self, function: Callable[[Any], Any]) -> list[Any]:
        """Return `function(piece)` for each piece."""
        return list(chain.from_iterable(self.collect(partial(_each, function))))


def _each(function: Callable[[Any], Any], held: list[Any], workers: Workers) -> list[Any]:
    return workers.map(function, held)
