"""Parts on the workers of a Dask cluster: one shard, and so one task a step, for each worker."""

from asyncio import get_running_loop
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import Any
from zlib import crc32

import cloudpickle
import numpy as np
from distributed import Client, Future, KilledWorker, Worker, get_worker

from mars.partitioned import Job, Partitioned, split_parts
from mars.threads import Workers, one_blas_thread

_FAN_IN = 16  # the most results that one process adds up
_ROWS_CHECKED = 1024  # of each array, evenly spaced, for its checksum


@dataclass(eq=False)
class Shard:
    """What a worker holds. Dask would count shared arrays many times, and spill for nothing."""

    held: Any
    own_bytes: int

    def __sizeof__(self) -> int:
        return self.own_bytes


class OnCluster(Partitioned):
    """Every shard is the result of a task, so Dask can rebuild those of a lost worker."""

    def __init__(
        self, client: Client, shards: list[Future], workers: Workers, bases: Any = None
    ) -> None:
        super().__init__(None, workers)
        self.client, self.shards, self.places = client, shards, len(shards)
        # The shards that own the rows. Tasks depend on them, and so are run where the rows are.
        self.bases = bases

    def transform(self, job: Job) -> OnCluster:
        return OnCluster(self.client, self._submit(_transform, job), self.workers, self.bases)

    def collect(self, job: Job) -> list[Any]:
        """Ask the workers directly, which takes a third of the time that scheduling tasks does.

        Whatever goes unanswered, because a shard is not ready, was lost or raised an error, is
        asked again as a task: those wait, rebuild and report.
        """
        keys, answers = [shard.key for shard in self.shards], {}
        if all(shard.status == "finished" for shard in self.shards):
            replies = self.client.run(_run_here, cloudpickle.dumps(job), keys, on_error="ignore")
            for reply in filter(None, replies.values()):
                answers.update(cloudpickle.loads(reply))
        if rest := [k for k, key in enumerate(keys) if key not in answers]:
            late = fetch(self.client, self._submit(_run, job, rest))
            answers.update(zip((keys[k] for k in rest), late, strict=True))
        return [answers[key] for key in keys]

    def reduce(self, job: Job, combine: Callable[[list[Any]], Any]) -> Any:
        if self.places <= _FAN_IN:
            return combine(self.collect(job))
        results = self._submit(_run, job)
        while len(results) > _FAN_IN:
            groups = [results[k : k + _FAN_IN] for k in range(0, len(results), _FAN_IN)]
            results = self.client.map(combine, groups, pure=False)
        return combine(fetch(self.client, results))

    def split(self) -> OnCluster:
        """Also drop empty shards, and make sure that a rebuilt shard holds the same rows."""
        split = self.transform(split_parts)
        checksums = split.collect(lambda held, _: _checksum(held) if held else None)
        bases = [
            self.client.submit(_unchanged, shard, checksum, pure=False)
            for shard, checksum in zip(split.shards, checksums, strict=True)
            if checksum is not None
        ]
        return OnCluster(self.client, bases, self.workers, bases)

    def _submit(
        self, task: Callable[..., Any], job: Job, places: Sequence[int] | None = None
    ) -> list[Future]:
        places = places or range(self.places)
        inputs = ([each[k] for k in places] for each in (self.shards, self.bases) if each)
        # As bytes, the job is pickled once, and the scheduler does not look into it.
        return self.client.map(task, [cloudpickle.dumps(job)] * len(places), *inputs, pure=False)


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
    threads, holders = client.nthreads(), client.who_has(blocks)
    room = {worker: sum(sizes) * count / sum(threads.values()) for worker, count in threads.items()}
    shares: dict[str, list[int]] = {}

    def give(k: int, worker: str) -> None:
        shares.setdefault(worker, []).append(k)
        room[worker] -= sizes[k]

    moved = []
    for k in sorted(range(len(sizes)), key=lambda k: -sizes[k]):
        if local := [w for w in holders.get(blocks[k].key, ()) if room.get(w, 0) >= sizes[k] / 2]:
            give(k, local[0])
        else:
            moved.append(k)
    for k in moved:
        give(k, max(room, key=room.__getitem__))
    return {worker: sorted(share) for worker, share in shares.items()}


class _HeapReservingWorkers(Workers):
    """Threads that each keep a free stretch of heap while a job runs.

    Dask starts its workers with a setting under which glibc maps every array over 128 kB afresh,
    unless it fits a hole in the heap. Page faults on each block's temporaries would then add half
    to the time of a fit. Many small arrays, of which only the last is kept, leave such a hole.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._anchors: dict[int, np.ndarray] = {}

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        def with_reserve(item: Any) -> Any:
            if get_ident() not in self._anchors:
                stretch = [np.empty(100_000, np.uint8) for _ in range(100)]
                self._anchors[get_ident()] = max(stretch, key=lambda array: array.ctypes.data)
                del stretch
            return function(item)

        return super().map(with_reserve, items)


def _build(build: Callable[..., Any], *inputs: Any) -> Shard:
    held = build(*inputs)
    return Shard(held, sum(array.nbytes for array in _arrays(held)))


def _apply(job: bytes, shard: Shard, worker: Worker) -> Any:
    with one_blas_thread(), _HeapReservingWorkers(worker.state.nthreads) as workers:
        return cloudpickle.loads(job)(shard.held, workers)


def _run(job: bytes, shard: Shard, base: Shard | None = None) -> Any:
    return _apply(job, shard, get_worker())


async def _run_here(job: bytes, keys: list[Any], dask_worker: Worker) -> bytes:
    """Run the job on the shards that this worker holds, on the threads that run its tasks."""
    shards: dict[Any, Any] = {key: dask_worker.data[key] for key in keys if key in dask_worker.data}

    def answer() -> bytes:
        return cloudpickle.dumps({k: _apply(job, one, dask_worker) for k, one in shards.items()})

    return await get_running_loop().run_in_executor(dask_worker.executor, answer) if shards else b""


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


def _checksum(held: Any) -> int:
    checksum = 0
    for array in _arrays(held):
        checksum = crc32(array[:: len(array) // _ROWS_CHECKED + 1].tobytes(), checksum)
    return checksum


def _unchanged(shard: Shard, checksum: int) -> Shard:
    if _checksum(shard.held) != checksum:
        raise RuntimeError(
            "A Dask worker was lost during the fit, and its rows came out differently when they "
            "were computed again. Fit again, on data that is stored or seeded."
        )
    return shard
