"""Fits under each constraint, and what a true monotone constraint costs."""

import time

import numpy as np
from scipy.special import expit

import mars

RISING = [1, 1, 1, 1, 0, 0]
OPTIONS = {
    "none": {},
    "monotone": {"monotonic_cst": RISING},
    "smooth": {"smooth": True},
    "cyclic": {"cyclic_features": {4: 1.0}},
    "hierarchy": {"hierarchy": True},
    "restricted": {
        "linear_features": [3],
        "knots": {0: [0.25, 0.5, 0.75]},
        "interaction_cst": [[0, 1, 2]],
        "forbidden_interactions": [[0, 2]],
        "forced_terms": [5],
        "new_variable_penalty": 2.0,
    },
}
TRUTHS = {
    "additive": lambda a, b, c, d: np.log1p(9 * a) + 2 * expit(20 * b - 10) + c**3 + d,
    "steps": lambda a, b, c, d: 1.0 * (a > 0.3) + (a > 0.7) + (b > 0.5),
    "products": lambda a, b, c, d: a**2 * np.sqrt(b) + b * c + 0.3 * d**2,
    "ridge": lambda a, b, c, d: expit(8 * (a + b - 1)) + 0.5 * c,
    "extremes": lambda a, b, c, d: np.maximum(a, b) + np.minimum(c, d),
}


def sample(truth, rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (rows, 6))
    f = TRUTHS[truth](*X.T[:4])
    return X, f + 0.25 * f.std() * rng.normal(size=rows)


class Fit:
    params = (list(OPTIONS), [500, 30_000])
    param_names = "constraint", "rows"

    def setup(self, constraint, rows):
        self.X, self.y = sample("products", rows)
        self.model = mars.MARSRegressor(**OPTIONS[constraint])

    def time_fit(self, constraint, rows):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, constraint, rows):
        self.model.fit(self.X, self.y)


class MonotoneCost:
    """Ratios to the unconstrained fit, on data that are truly monotone."""

    params = (list(TRUTHS), [300, 3_000])
    param_names = "truth", "rows"
    unit = "ratio"

    def setup(self, truth, rows):
        self.errors, self.seconds = np.zeros((2, 2))
        X, y = sample(truth, 10_000, seed=100)
        mars.MARSRegressor(monotonic_cst=RISING).fit(X[:300], y[:300])  # a first fit is slower
        for seed in range(4):
            training = sample(truth, rows, seed)
            for k, directions in enumerate([None, RISING]):
                start = time.process_time()
                model = mars.MARSRegressor(monotonic_cst=directions, n_jobs=1).fit(*training)
                self.seconds[k] += time.process_time() - start
                self.errors[k] += np.mean((model.predict(X) - y) ** 2)

    def track_held_out_error(self, truth, rows):
        return self.errors[1] / self.errors[0]

    def track_cpu_time(self, truth, rows):
        return self.seconds[1] / self.seconds[0]
