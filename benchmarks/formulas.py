"""Fitting a formula, searching for one, and using the result."""

import numpy as np

import mars

FORMULA = "a*x0*exp(-k*x1) + b*sin(w*x2)"
START = {"a": 1, "k": 1, "b": 1, "w": 1.9}


def damped(rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (rows, 5))
    f = 3 * X[:, 0] * np.exp(-0.4 * X[:, 1]) + np.sin(2.1 * X[:, 2]) + 2
    return X, f + rng.normal(0, 0.05, rows)


class Formula:
    params = ([500, 200_000], ["start", "no start", "student_t"])
    param_names = ("rows", "case")

    def setup(self, rows, case):
        self.X, self.y = damped(rows)
        self.model = mars.FormulaRegressor(
            FORMULA + " + c",
            None if case == "no start" else START | {"c": 0},
            "student_t" if case == "student_t" else "gaussian",
        )

    def time_fit(self, rows, case):
        self.model.fit(self.X, self.y)

    peakmem_fit = time_fit


class Search:
    params = (["small", "auto", "large"],)
    param_names = ("case",)

    def setup(self, case):
        self.X, self.y = damped(200_000 if case == "large" else 500)
        family = "auto" if case == "auto" else "gaussian"
        self.model = mars.SymbolicRegressor(family=family, max_evaluations=1200, random_state=0)

    def time_fit(self, case):
        self.model.fit(self.X, self.y)

    peakmem_fit = time_fit


class Predict:
    params = ([1, 1_000_000],)
    param_names = ("rows",)

    def setup(self, rows):
        self.model = mars.FormulaRegressor(FORMULA, START).fit(*damped(500))
        self.X = damped(rows)[0]

    def time_predict(self, rows):
        self.model.predict(self.X)

    peakmem_predict = time_predict

    def time_interval(self, rows):
        self.model.predict_interval(self.X[:100_000])

    peakmem_interval = time_interval
