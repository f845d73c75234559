"""GMDH searches, the external criteria and the Pareto front."""

import numpy as np

import mars

# rows, columns, search
CASES = {
    "small": (1_000, 10, "auto"),
    "combinatorial": (1_000, 4, "combinatorial"),
    "multilayer": (2_000, 10, "multilayer"),
    "wide": (1_000, 300, "auto"),
    "large": (300_000, 10, "auto"),
}


def quadratic(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (rows, columns))
    f = 1 + 2 * X[:, 0] - 3 * X[:, 1] + 1.5 * X[:, 2] * X[:, 3] + 2 * X[:, 4 % columns] ** 2
    return X, f + 0.01 * f.std() * rng.normal(size=rows)


class Fit:
    params = (list(CASES),)
    param_names = ("case",)

    def setup(self, case):
        rows, columns, search = CASES[case]
        self.X, self.y = quadratic(rows, columns)
        self.model = mars.GMDHRegressor(search=search)

    def time_fit(self, case):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, case):
        self.model.fit(self.X, self.y)


class Operations:
    params = (
        ["predict", "front", "regularity", "consistency", "noise_immunity", "pareto_front"],
        [1_000, 200_000],
    )
    param_names = "operation", "rows"

    def setup(self, operation, rows):
        X, y = quadratic(rows, 10)
        model = mars.GMDHRegressor().fit(X[:1000], y[:1000])
        self.run = {
            "predict": lambda: model.predict(X),
            "front": lambda: model.fit(X, y).front_,
            "regularity": lambda: mars.regularity(X, y),
            "consistency": lambda: mars.consistency(X, y),
            "noise_immunity": lambda: mars.noise_immunity(X, y),
            "pareto_front": lambda: mars.pareto_front(X[:, :3]),
        }[operation]

    def time_run(self, operation, rows):
        self.run()

    def peakmem_run(self, operation, rows):
        self.run()
