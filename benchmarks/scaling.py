"""How time and memory grow, and what weights, families and threads cost.

python -m benchmarks.scaling [growth | memory | costs | hot_loop]
"""

import sys
import timeit
import tracemalloc

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from mars import MARSRegressor
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.knots.binning import scan
from mars.splines.selection import prepare
from mars.splines.settings import Settings
from mars.tables import learn_schema
from mars.terms import Linear, Term

from .workloads import SHAPES, draw


def seconds(model, *data):
    once = timeit.timeit(lambda: model.fit(*data), number=1)
    return min(timeit.repeat(lambda: model.fit(*data), number=1, repeat=max(2, int(1.5 / once))))


def growth():
    for degree in (1, 2):

        def timed(rows, columns, terms, degree=degree):
            return seconds(MARSRegressor(degree, terms, n_jobs=1), *draw(rows, columns)[:2])

        base = timed(50_000, 20, 41)
        ratios = [timed(*shape) / base for shape in [(500_000, 20, 41), (50_000, 200, 41)]]
        print(
            f"degree {degree}: 10x the rows {ratios[0]:.1f}x, 10x the columns {ratios[1]:.1f}x, "
            f"2x the terms {timed(50_000, 20, 82) / base:.1f}x"
        )


def memory():
    for rows, columns, terms in [(5_000_000, 20, 61), (1_000, 10_000, "auto")]:
        X, y, _ = draw(rows, columns)
        model = MARSRegressor(max_terms=terms)
        tracemalloc.start()
        took = timeit.timeit(lambda: model.fit(X, y), number=1)  # noqa: B023
        extra = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{rows} x {columns}: {took:.1f} s, {extra / 1e9:.2f} GB, {extra / X.nbytes:.2f}x X")


def costs():
    rng = np.random.default_rng(0)
    for name, (rows, columns, degree, terms) in SHAPES.items():
        X, y, truth = draw(rows, columns)
        model, eta = MARSRegressor(degree, terms, n_jobs=1), (truth - 11) / 4
        base = seconds(model, X, y)
        ratios = {"weights": seconds(model, X, y, rng.uniform(0.5, 2, rows)) / base}
        for family, response in [
            ("binomial", rng.binomial(1, expit(eta))),
            ("poisson", rng.poisson(np.exp(eta / 2))),
        ]:
            ratios[family] = seconds(model.set_params(family=family), X, response) / base
        gain = base / seconds(model.set_params(family="gaussian", n_jobs=2), X, y)
        listed = ", ".join(f"{key} {ratio:.2f}x" for key, ratio in ratios.items())
        print(f"{name}: {listed} the time; two threads {gain:.2f}x as fast")
    row = X[:1]
    for each in (model, LinearRegression().fit(X, y)):
        took = min(timeit.repeat(lambda: each.predict(row), number=1000, repeat=5))  # noqa: B023
        print(f"{type(each).__name__} predicts one row in {took * 1000:.1f} µs")


def hot_loop():
    """Each row, variable and eight parents cost two vectors added into the first-level cache."""

    def best(function, number):
        return min(timeit.repeat(function, number=number, repeat=30)) / number * 1e9

    X, y, _ = draw(10_000, 40)
    rows, _ = prepare(Partitioned([Rows(X, y[:, None])]).split(), learn_schema(X)[0], Settings())
    lines = [Term((Linear(j % 8),)) for j in range(32)]
    few, many = (best(lambda k=k: scan(rows, lines[0], lines[:k], False), 1) for k in (8, 32))
    cells = np.zeros(4104)
    cells = cells[-cells.ctypes.data % 64 // 8 :]
    short, long = (best(lambda a=cells[:n]: np.add(a, a, a), 2000) for n in (512, 4096))
    ours, limit = (many - few) / 3 / X.size, (long - short) / (4096 - 512) * 16
    print(f"hot loop {ours:.2f} ns; streaming as many sums {limit:.2f} ns; {ours / limit:.1f}x")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, memory, costs, hot_loop)}
    for name in sys.argv[1:] or parts:
        parts[name]()
