"""Fits and predictions on Dask collections and memory maps.

`python -m benchmarks.distributed [ROWS]` races a cluster of two workers against two threads.
"""

import pickle
import sys
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster, wait

from mars import MARSRegressor
from mars.distributed import cluster as shards


def response(X):
    x = X.T
    noise = np.random.default_rng(int(X[0, 0] * 2**32)).normal(size=len(X))
    return 10 * np.sin(3 * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 5 * x[3] * np.exp(x[4]) + noise


def collections(rows, columns=20):
    X = da.random.default_rng(0).random((rows, columns), chunks=(rows // 8, columns))
    return X, X.map_blocks(response, drop_axis=1, meta=np.empty(0))


def two_workers(**options):
    return LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
    )


class WithoutClient:
    params = ([2000, 100_000], ["array", "frame"])
    param_names = ("rows", "kind")

    def setup(self, rows, kind):
        X, y = (each.persist() for each in collections(rows, 10))
        self.model = MARSRegressor(max_terms=11).fit(X[:2000].compute(), y[:2000].compute())
        self.X, self.y = X if kind == "array" else dd.from_dask_array(X), y

    def time_fit(self, rows, kind):
        MARSRegressor(max_terms=11).fit(self.X, self.y)

    def time_predict(self, rows, kind):
        self.model.predict(self.X).compute()

    peakmem_fit, peakmem_predict = time_fit, time_predict


class OnCluster:
    """The workers are threads here, because processes take seconds to start."""

    params = ([2000, 100_000],)
    param_names = ("rows",)

    def setup(self, rows):
        self.cluster = two_workers(processes=False, protocol="tcp://")
        self.client = Client(self.cluster)
        self.X, self.y = self.client.persist(collections(rows, 10))
        wait([self.X, self.y])

    def teardown(self, rows):
        self.client.close()
        self.cluster.close()

    def time_fit(self, rows):
        MARSRegressor(max_terms=11).fit(self.X, self.y)


class MemoryMap:
    def setup(self):
        self.folder = TemporaryDirectory()
        X, self.y = da.compute(*collections(200_000))
        path = Path(self.folder.name, "X.npy")
        np.save(path, X.astype(np.float32))
        self.X = np.load(path, mmap_mode="r")

    def teardown(self):
        del self.X
        self.folder.cleanup()

    def time_fit_and_predict(self):
        MARSRegressor(max_terms=11).fit(self.X, self.y).predict(self.X)

    peakmem_fit_and_predict = time_fit_and_predict


def best_time(model, X, y):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    return min(times)


def client_peak(model, X, y):
    """Return the most bytes that the client and its scheduler held at once."""
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def reply_sizes(model, X, y):
    """Return the bytes of one worker's reply in each round trip of a fit."""
    collect, sizes = shards.OnCluster.collect, []

    def measured(rows, job):
        replies = collect(rows, job)
        sizes.append(len(pickle.dumps(replies[0])))
        return replies

    shards.OnCluster.collect = measured
    model.fit(X, y)
    shards.OnCluster.collect = collect
    return np.array(sizes)


def race(rows):
    with two_workers() as cluster, Client(cluster) as client:
        X, y = client.persist(collections(rows))
        table, target = da.compute(X, y)
        for degree, terms in (1, 41), (2, 61):
            spread, local = (MARSRegressor(degree, terms, n_jobs=2) for _ in range(2))
            slow, fast = best_time(spread, X, y), best_time(local, table, target)
            gap = np.abs(spread.predict(X).compute() - local.predict(table)).max()
            sizes = reply_sizes(spread, X, y) / 1e3
            peaks = [client_peak(spread, X[:n], y[:n]) / 1e6 for n in (rows // 4, rows)]
            print(
                f"degree {degree}, {terms} terms: cluster {slow:.2f} s, threads {fast:.2f} s, "
                f"ratio {slow / fast:.2f}; same terms: {spread.terms_ == local.terms_}; "
                f"predictions within {gap:.0e}\n"
                f"    {len(sizes)} round trips; a worker's reply is {np.median(sizes):.0f} kB "
                f"(median), at most {sizes.max():.0f} kB, in all {sizes.sum():.0f} kB\n"
                f"    the client's peak is {peaks[0]:.1f} MB on a quarter of the rows, "
                f"{peaks[1]:.1f} MB on all"
            )


if __name__ == "__main__":
    race(int(sys.argv[1]) if sys.argv[1:] else 2_000_000)
