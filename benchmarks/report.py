"""Plots of actual against expected, and the HTML report, for a model of claim counts."""

from functools import cache

import numpy as np
from matplotlib.figure import Figure

import mars


def plot(name, *first):
    def run(model, X, y, offset):
        getattr(model, name)(*first, X, y, offset=offset, ax=Figure().add_subplot())

    return run


OPERATIONS = {
    "plot_calibration": plot("plot_calibration"),
    "plot_lift": plot("plot_lift"),
    "plot_actual_expected": plot("plot_actual_expected", 0),
    "plot_fit": plot("plot_fit"),
    "to_html": lambda model, X, y, offset: model.to_html(X, y, offset=offset),
}


def claims(rows):
    rng = np.random.default_rng(0)
    X, offset = rng.random((rows, 6)), np.log(rng.uniform(0.1, 1, rows))
    eta = 2 * np.abs(X[:, 0] - 0.5) + X[:, 1] - X[:, 2] + X[:, 3] * X[:, 4] + X[:, 5] / 3
    return X, rng.poisson(np.exp(eta + offset)), offset


@cache
def fitted():
    X, y, offset = claims(10_000)
    return mars.MARSRegressor(family="poisson").fit(X, y, offset=offset)


class Report:
    params = (list(OPERATIONS), [1_000, 1_000_000])
    param_names = ("operation", "rows")

    def setup(self, operation, rows):
        self.arguments = fitted(), *claims(rows)

    def time_run(self, operation, rows):
        OPERATIONS[operation](*self.arguments)

    def peakmem_run(self, operation, rows):
        OPERATIONS[operation](*self.arguments)
