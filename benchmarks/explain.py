"""Explanations and plots of a spline model."""

from functools import cache

import numpy as np
from matplotlib.figure import Figure

import mars

OF_ROWS = {
    "contributions": lambda model, X, y: model.contributions(X),
    "gradients": lambda model, X, y: model.gradients(X),
    "contrast": lambda model, X, y: model.contrast(X, X[:1]),
    "drift": lambda model, X, y: model.drift(X),
    "rating_table": lambda model, X, y: model.rating_table(X),
    "is_outside": lambda model, X, y: model.is_outside(X),
    "sobol_indices": lambda model, X, y: model.sobol_indices(X),
    "plot_effect": lambda model, X, y: model.plot_effect(0, X, y, ax=Figure().add_subplot()),
    "plot_paths": lambda model, X, y: model.plot_paths(X, y, ax=Figure().add_subplot()),
    "plot_residuals": lambda model, X, y: model.plot_residuals(X, y, ax=Figure().add_subplot()),
}
OF_MODEL = {
    "importances": lambda model: model.importances(),
    "coefficients": lambda model: model.coefficients(),
    "knot_intervals": lambda model: model.knot_intervals(),
    "anova": lambda model: model.anova(),
    "segments": lambda model: model.segments(),
    "sobol_indices": lambda model: model.sobol_indices(),
    "plot_surface": lambda model: model.plot_surface(0, 1, ax=Figure().add_subplot()),
    "summary": lambda model: model.summary(),
    "with_size": lambda model: model.with_size(5),
    "html": lambda model: model._repr_html_(),
}


def friedman(rows):
    rng = np.random.default_rng(0)
    X = rng.random((rows, 10))
    f = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    return X, f + 5 * X[:, 4] + rng.normal(size=rows)


@cache
def fitted():
    return mars.MARSRegressor().fit(*friedman(2_000))


class Rows:
    params = (list(OF_ROWS), [100, 1_000_000])
    param_names = ("operation", "rows")

    def setup(self, operation, rows):
        self.arguments = fitted(), *friedman(rows)

    def time_run(self, operation, rows):
        OF_ROWS[operation](*self.arguments)

    def peakmem_run(self, operation, rows):
        OF_ROWS[operation](*self.arguments)


class Whole:
    params = (list(OF_MODEL),)
    param_names = ("operation",)

    def setup(self, operation):
        self.model = fitted()

    def time_run(self, operation):
        OF_MODEL[operation](self.model)

    def peakmem_run(self, operation):
        OF_MODEL[operation](self.model)
