"""Pieces on the workers of a Dask cluster: one shard, and so one task a step, for each worker."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any
from zlib import crc32

import cloudpickle
import numpy as np
from distributed import Client, Future, KilledWorker, get_worker

from mars.distributed.pieces import Job, Pieces
from mars.threads import Workers, one_blas_thread

_FAN_IN = 16  # the most results that one process adds up
_ROWS_CHECKED = 1024


@dataclass(eq=False)
class Shard:
    """What a worker holds. Dask would count shared arrays many times, and spill for nothing."""

    held: Any
    own_bytes: int

    def __sizeof__(self) -> int:
        return self.own_bytes


class ClusterPieces(Pieces):
    """Every shard is the result of a task, so Dask can rebuild those of a lost worker."""

    def __init__(
        self, client: Client, shards: list[Future], bases: list[Future] | None = None
    ) -> None:
        self.client, self.shards, self.places = client, shards, len(shards)
        # The shards that own the rows. Tasks depend on them, and so are run where the rows are.
        self.bases = bases

    def transform(self, job: Job) -> "ClusterPieces":
        return ClusterPieces(self.client, self._submit(_transform, job), self.bases)

    def collect(self, job: Job) -> list[Any]:
        return fetch(self.client, self._submit(_run, job))

    def reduce(self, job: Job, combine: Callable[[list[Any]], Any]) -> Any:
        results = self._submit(_run, job)
        while len(results) > _FAN_IN:
            groups = [results[k : k + _FAN_IN] for k in range(0, len(results), _FAN_IN)]
            results = self.client.map(combine, groups, pure=False)
        return combine(fetch(self.client, results))

    def settled(self) -> "ClusterPieces":
        """Drop empty shards, and make sure that a rebuilt shard holds the same rows."""
        marks = self.collect(lambda held, _: _fingerprint(held) if held else None)
        bases = [
            self.client.submit(_unchanged, shard, mark, pure=False)
            for shard, mark in zip(self.shards, marks, strict=True)
            if mark is not None
        ]
        return ClusterPieces(self.client, bases, bases)

    def _submit(self, task: Callable[..., Any], job: Job) -> list[Future]:
        # As bytes, the job is pickled once, and the scheduler does not look into it.
        jobs = [cloudpickle.dumps(job)] * self.places
        bases = [self.bases] if self.bases else []
        return self.client.map(task, jobs, self.shards, *bases, pure=False)


def fetch(client: Client, futures: list[Future]) -> list[Any]:
    try:
        return client.gather(futures)
    except (KilledWorker, CancelledError) as error:
        raise RuntimeError(
            f"The Dask cluster lost rows during the fit, and could not rebuild them: {error}"
        ) from error


def make_shard(client: Client, worker: str, build: Callable[..., Any], *inputs: Future) -> Future:
    """Hold `build(*inputs)` on the worker, or on another if that one is lost."""
    task = partial(_build, build)
    return client.submit(task, *inputs, workers=[worker], allow_other_workers=True, pure=False)


def share_out(
    client: Client, blocks: Sequence[Future], sizes: Sequence[int]
) -> dict[str, list[int]]:
    """Give each worker some of the blocks: its own, unless that would leave others idle."""
    threads, homes = client.nthreads(), client.who_has(blocks)
    room = {worker: sum(sizes) * count / sum(threads.values()) for worker, count in threads.items()}
    shares: dict[str, list[int]] = {}

    def give(k: int, worker: str) -> None:
        shares.setdefault(worker, []).append(k)
        room[worker] -= sizes[k]

    strays = []
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        home = next(
            (w for w in homes.get(blocks[k].key, ()) if room.get(w, 0) > sizes[k] / 2), None
        )
        if home:
            give(k, home)
        else:
            strays.append(k)
    for k in strays:
        give(k, max(room, key=room.__getitem__))
    return {worker: sorted(share) for worker, share in shares.items()}


def _build(build: Callable[..., Any], *inputs: Any) -> Shard:
    held = build(*inputs)
    return Shard(held, sum(array.nbytes for array in _arrays(held)))


def _run(job: bytes, shard: Shard, base: Shard | None = None) -> Any:
    with one_blas_thread(), Workers(get_worker().state.nthreads) as workers:
        return cloudpickle.loads(job)(shard.held, workers)


def _transform(job: bytes, shard: Shard, base: Shard | None = None) -> Shard:
    held = _run(job, shard)
    counted = set(map(id, _arrays(shard.held))) if base else ()
    return Shard(held, sum(array.nbytes for array in _arrays(held) if id(array) not in counted))


def _arrays(held: Any) -> Iterator[np.ndarray]:
    if isinstance(held, np.ndarray):
        yield held
    elif isinstance(held, list | tuple):
        for item in held:
            yield from _arrays(item)


def _fingerprint(held: Any) -> int:
    mark = 0
    for array in _arrays(held):
        mark = crc32(array[:: len(array) // _ROWS_CHECKED + 1].tobytes(), mark)
    return mark


def _unchanged(shard: Shard, mark: int) -> Shard:
    if _fingerprint(shard.held) != mark:
        raise RuntimeError(
            "A Dask worker was lost during the fit, and its rows came out differently when they "
            "were computed again. Fit again, on data that is stored or seeded."
        )
    return shard
