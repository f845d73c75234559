"""Threads that live for one call, so that a forked process inherits none."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any, Self

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_usable_cpus = cache(cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Resolve scikit-learn's `n_jobs`. joblib's workers set OMP_NUM_THREADS to their share."""
    if n_jobs is not None and (not isinstance(n_jobs, int | Integral) or n_jobs == 0):
        raise ValueError(
            "n_jobs must be None or an integer other than 0: 1 for one thread, -1 for all; "
            f"got {n_jobs!r}."
        )
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    share = os.environ.get("OMP_NUM_THREADS", "")
    cpus = min(_usable_cpus(), int(share)) if share.isdecimal() else _usable_cpus()
    return max(1, cpus + 1 + n_jobs)


class Workers:
    """Maps a function over items, with the calling thread as one of the workers."""

    def __init__(self, count: int = 1) -> None:
        self.count = count
        self._pool: ThreadPoolExecutor | None = None

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        if self.count == 1 or len(items) < 2:
            return list(map(function, items))
        self._pool = self._pool or ThreadPoolExecutor(self.count - 1)
        results: list[Any] = [None] * len(items)
        waiting = list(enumerate(items))[::-1]

        def work() -> None:
            try:
                while True:
                    try:
                        index, item = waiting.pop()
                    except IndexError:
                        return
                    results[index] = function(item)
            finally:
                waiting.clear()  # an error or Ctrl-C stops the other workers too

        futures = [self._pool.submit(work) for _ in range(min(self.count, len(items)) - 1)]
        work()
        for future in futures:
            if not future.cancel():
                future.result()
        return results

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None


INLINE = Workers()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_holders_lock = Lock()
_holders: list[Any] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin, and their number changes its sums.

    The limit is global, so among overlapping fits the last to leave restores it.
    """
    with _holders_lock:
        _holders.append(_holders[0] if _holders else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _holders_lock:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()
