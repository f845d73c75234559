"""Race GMDHRegressor against the `gmdh` package's Multi on a sparse quadratic.

`gmdh` needs Python 3.11 and NumPy 1.x, so run this in each environment, with OMP_NUM_THREADS=1:

    python benchmarks/race_gmdh.py mars
    python3.11 benchmarks/race_gmdh.py gmdh
"""

import sys
from collections import Counter
from itertools import combinations_with_replacement
from time import process_time

import numpy as np

SEEDS = 200


def problem(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1000, 10)) if seed % 2 else rng.uniform(-1, 1, (1000, 10))
    f = 1 + 2 * X[:, 0] - 3 * X[:, 1] + 1.5 * X[:, 2] * X[:, 3] + 2 * X[:, 4] ** 2
    return X, f + 0.01 * f.std() * rng.normal(size=1000)


def run_mars(X, y):
    from mars import GMDHRegressor

    start = process_time()
    model = GMDHRegressor().fit(X, y)
    seconds = process_time() - start
    assert {"x0", "x1", "x2*x3", "x4**2"} <= set(model.terms_), model.terms_
    return seconds, model.n_terms_


def run_gmdh(X, y):
    from gmdh import Multi

    products = [X[:, i] * X[:, j] for i, j in combinations_with_replacement(range(10), 2)]
    columns, model = np.column_stack([X, *products]), Multi()
    start = process_time()
    model.fit(columns, y)
    return process_time() - start, model.get_best_polynomial().count("x") + 1


if __name__ == "__main__":
    run = {"mars": run_mars, "gmdh": run_gmdh}[sys.argv[1]]
    seconds, sizes = zip(*(run(*problem(seed)) for seed in range(SEEDS)), strict=True)
    print(f"median {1000 * np.median(seconds):.1f} ms and {np.median(sizes):.0f} terms")
    print("runs by number of terms:", dict(sorted(Counter(sizes).items())))
