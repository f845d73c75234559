"""Count the laws that the symbolic search and Operon recover in the same time, on one thread.

Operon has no build for Python 3.15, so it runs in an environment of its own:

    python -m benchmarks.race_operon mars [SECONDS]
    python3.14 -m benchmarks.race_operon operon [SECONDS]

Each law gets 500 rows with 1% noise and two irrelevant columns. It counts as recovered if, on clean
rows up to half a range beyond the training box, the error is under 0.1% of the variance. Operon
(`pip install pyoperon`) is told the true noise level.
"""

import sys

import numpy as np

LAWS = {  # the law, and the range of each of its arguments
    "pipe friction": (
        lambda f, s, v, d: f * s * v**2 / (19.62 * d),
        [(0.01, 0.05), (10, 2000), (0.2, 5), (0.05, 0.8)],
    ),
    "reaction rate": (lambda t: 2.08e10 * t * np.exp(-9000 / t), [(280, 380)]),
    "vapour pressure": (
        lambda t, h: 6.11 * h * np.exp(17.3 * t / (t + 237)),
        [(-20, 45), (0.1, 1)],
    ),
    "buffer pH": (lambda k, a, b: k + np.log10(a / b), [(3, 9), (1e-3, 0.2), (1e-3, 0.2)]),
    "diode": (lambda i, v: i * np.expm1(v / 0.052), [(1e-9, 5e-9), (0.1, 0.4)]),
    "trade": (lambda a, b, d: 2e-3 * a**0.8 * b**0.9 / d**1.7, [(1e4, 1e6), (1e4, 1e6), (50, 600)]),
    "predation": (lambda n, p: 0.04 * n**2 * p / (1 + 0.002 * n**2), [(1, 100), (2, 40)]),
    "recruitment": (lambda n, k: 3.5 * n / (1 + n / k), [(10, 5000), (200, 2000)]),
    "viscosity": (lambda t: 1.458e-6 * t**1.5 / (t + 110.4), [(100, 1500)]),
    "capacitor": (
        lambda v, t, r, c: -v * np.expm1(-t / (r * c)),
        [(1, 24), (0, 0.05), (1e3, 1e4), (1e-6, 5e-6)],
    ),
    "seasons": (lambda t: 340 + 1.6 * t + 3 * np.sin(6.283 * t + 0.8), [(0, 15)]),
    "channel": (lambda b, s, n: b * np.log2(1 + s / n), [(1e6, 2e7), (1e-3, 0.1), (1e-3, 1e-2)]),
    "adoption": (lambda f, m: (0.02 + 0.4 * f) * (1 - f) * m, [(0, 0.9), (1e4, 1e6)]),
    "dose": (lambda x: 10 + 85 / (1 + np.exp(-1.4 * (x - 6.2))), [(1, 11)]),
    "Doppler": (lambda f, a, b: f * (343 + a) / (343 - b), [(200, 2000), (0, 60), (0, 120)]),
    "order size": (
        lambda d, k, h: np.sqrt(2 * d * k / h) + 0.01 * d,
        [(1e3, 1e5), (10, 500), (0.5, 9)],
    ),
}
IRRELEVANT = [(0, 1), (100, 5000)]


def by_mars(seconds, noise):
    from mars import SymbolicRegressor

    return SymbolicRegressor(max_time=seconds, n_jobs=1, random_state=0)


def by_operon(seconds, noise):
    from pyoperon.sklearn import SymbolicRegressor as Operon

    return Operon(
        allowed_symbols="add,sub,mul,div,sqrt,exp,log,sin,cos,square,constant,variable",
        objectives=["r2", "length"],
        optimizer="lm",
        optimizer_iterations=5,
        population_size=500,
        pool_size=500,
        tournament_size=3,
        max_length=30,
        generations=10**4,
        max_evaluations=10**9,
        max_time=seconds,
        model_selection_criterion="minimum_description_length",
        uncertainty=[noise],
        n_threads=1,
        random_state=0,
    )


def recovers(make, seconds, law, ranges, seed):
    rng, (low, high) = np.random.default_rng(seed), np.array([*ranges, *IRRELEVANT]).T
    X, far = (
        rng.uniform(low, high, (500, len(low))),
        rng.uniform(low, 1.5 * high - 0.5 * low, (5000, len(low))),
    )
    far = far[(far > high).any(axis=1)]
    y, truth = law(*X.T[: len(ranges)]), law(*far.T[: len(ranges)])
    noise = 0.01 * float(y.std())
    model = make(seconds, noise).fit(X, rng.normal(y, noise))
    return bool(np.mean((model.predict(far) - truth) ** 2) < 1e-3 * max(truth.var(), y.var()))


if __name__ == "__main__":
    make = {"mars": by_mars, "operon": by_operon}[sys.argv[1]]
    limit = int(sys.argv[2]) if sys.argv[2:] else 5
    missed = [
        name
        for seed, (name, problem) in enumerate(LAWS.items())
        if not recovers(make, limit, *problem, seed)
    ]
    print(f"{len(LAWS) - len(missed)} of {len(LAWS)}; missed {missed}")
