"""Fitting and using spline models."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit

from mars import MARSClassifier, MARSRegressor

from .workloads import KINDS, SHAPES, draw

SIZES = {"small": 1_000, "large": 50_000}


class _Fit:
    """Times `self.model.fit(*self.data)`, which `setup` prepares."""

    def time_fit(self, *_):
        self.model.fit(*self.data)

    def peakmem_fit(self, *_):
        self.model.fit(*self.data)


class Shapes(_Fit):
    params, param_names = (list(SHAPES),), ("shape",)

    def setup(self, shape):
        rows, columns, degree, terms = SHAPES[shape]
        self.model, self.data = MARSRegressor(degree, terms), draw(rows, columns)[:2]


class Columns(_Fit):
    params, param_names = (list(KINDS[1:]), list(SIZES)), ("kind", "size")

    def setup(self, kind, size):
        self.model, self.data = MARSRegressor(max_terms=41), draw(SIZES[size], 12, kind)[:2]


RESPONSES = {
    "poisson": lambda rng, mean: rng.poisson(mean),
    "negative_binomial": lambda rng, mean: rng.poisson(mean * rng.gamma(2, 0.5, len(mean))),
    "binomial": lambda rng, mean: rng.binomial(1, expit(np.log(mean))),
    "gamma": lambda rng, mean: rng.gamma(4, mean / 4),
    "exponential": lambda rng, mean: rng.exponential(mean),
    "inverse_gaussian": lambda rng, mean: rng.wald(mean, 5),
    "tweedie": lambda rng, mean: rng.gamma(2 * rng.poisson(mean), 0.5),
    "laplace": lambda rng, mean: rng.laplace(mean, 0.3),
    "student_t": lambda rng, mean: mean + 0.3 * rng.standard_t(3, len(mean)),
    "quantile": lambda rng, mean: rng.normal(mean, 0.3),
    "auto": lambda rng, mean: rng.gamma(4, mean / 4),
}


class Families(_Fit):
    params, param_names = (list(RESPONSES), list(SIZES)), ("family", "size")

    def setup(self, family, size):
        X, _, truth = draw(SIZES[size], 12, "correlated")
        quantile = 0.9 if family == "quantile" else None
        self.model = MARSRegressor(max_terms=21, family=family, quantile=quantile)
        self.data = X, RESPONSES[family](np.random.default_rng(1), np.exp((truth - 11) / 8))


def messy(X):
    """Return a frame with missing values, a small and a large category, and a date."""
    rng, frame = np.random.default_rng(2), pd.DataFrame(X).add_prefix("c")
    frame["c3"] = frame["c3"].mask(rng.random(len(X)) < 0.1)
    frame["c4"] = pd.Categorical(np.char.add("grade ", (X[:, 4] * 6).astype(int).astype(str)))
    frame["c9"] = pd.Categorical(np.char.add("shop ", (X[:, 9] * 2000).astype(int).astype(str)))
    frame["c2"] = pd.Timestamp("2020") + pd.to_timedelta(X[:, 2] * 1000, unit="D")
    return frame


TRUTHS = {
    "plain": lambda X, plain: plain,
    "score": lambda X, plain: 20 * np.maximum(X[:, :3] @ [1, 2, -1] - 1, 0),
    "product": lambda X, plain: 20 * np.exp(X[:, :4].sum(axis=1)),
}
FEATURES = {
    "weights": lambda X, y: (MARSRegressor(), X, y, 0.5 + X[:, 11]),
    "frequencies": lambda X, y: (MARSRegressor(weight_type="frequency"), X, y, 1 + X[:, 11] // 0.3),
    "missing": lambda X, y: (MARSRegressor(), np.where(X % 0.01 < 0.001, np.nan, X), y),
    "categories": lambda X, y: (MARSRegressor(), messy(X), y),
    "pooled levels": lambda X, y: (MARSRegressor(), messy(X), y + np.sin(X[:, 9] // 0.0005)),
    "seasons": lambda X, y: (MARSRegressor(), messy(X), y + 5 * np.sin(X[:, 2] * 17.2)),
    "given size": lambda X, y: (MARSRegressor(max_final_terms=8), X, y),
    "responses": lambda X, y: (MARSRegressor(), X, np.c_[y, y**2, y + X[:, 11]]),
    "bags": lambda X, y: (MARSRegressor(n_bags=5), X, y),
    "cv": lambda X, y: (MARSRegressor(pruning="cv"), X, y),
    "evidence": lambda X, y: (MARSRegressor(pruning="evidence"), X, y),
    "classic": lambda X, y: (MARSRegressor(search="classic"), X, y),
    "two classes": lambda X, y: (MARSClassifier(), X, y > 11),
    "four classes": lambda X, y: (MARSClassifier(), X, np.digitize(y, [8, 11, 14])),
}


class Vocabulary(_Fit):
    """Default fits, which search again where a screen says so."""

    params, param_names = (list(TRUTHS), list(SIZES)), ("truth", "size")

    def setup(self, truth, size):
        X, y, plain = draw(SIZES[size], 12, "correlated")
        self.model, self.data = MARSRegressor(), (X, TRUTHS[truth](X, plain) + y - plain)


class Features(_Fit):
    params, param_names = (list(FEATURES), list(SIZES)), ("feature", "size")

    def setup(self, feature, size):
        self.model, *self.data = FEATURES[feature](*draw(SIZES[size], 12, "correlated")[:2])
        self.model.set_params(max_terms=31)


class ManyClasses(_Fit):
    params, param_names = ([10, 40], ["straight", "curved"]), ("classes", "boundaries")

    def setup(self, classes, boundaries):
        rng = np.random.default_rng(0)
        centres, y = 1.5 * rng.normal(size=(classes, 10)), rng.integers(0, classes, 4000)
        X = centres[y] + rng.normal(size=(4000, 10))
        self.model, self.data = MARSClassifier(), (X if boundaries == "straight" else X**3, y)


class Use:
    params = (
        ["predict", "predict_proba", "transform", "predict_interval"],
        ["array", "frame"],
        [1, 1_000_000],
    )
    param_names = ("method", "table", "rows")

    def setup(self, method, table, rows):
        form = messy if table == "frame" else np.asarray
        X, y, _ = draw(3000, 12)
        estimator, y = (MARSClassifier, y > 11) if method == "predict_proba" else (MARSRegressor, y)
        self.method = getattr(estimator(max_terms=31).fit(form(X), y), method)
        self.X = form(np.random.default_rng(3).random((rows, 12)))

    def time_call(self, *_):
        self.method(self.X)

    def peakmem_call(self, *_):
        self.method(self.X)


class DependentRows(_Fit):
    params, param_names = (["series", "panel"], list(SIZES)), ("kind", "size")

    def setup(self, kind, size):
        rows, rng = SIZES[size], np.random.default_rng(0)
        X, y = draw(rows, 12)[:2]
        subject = np.arange(rows) // 10 if kind == "panel" else None
        if subject is None:
            X[:, -1], shared = np.arange(rows), lfilter([1], [1, -0.9], rng.normal(size=rows))
        else:
            shared = rng.normal(size=rows // 10)[subject]
        self.model, self.data = MARSRegressor(), (X, y + shared, None, None, subject)


class Totals:
    params, param_names = (list(SIZES),), ("size",)

    def setup(self, size):
        fit = DependentRows()
        fit.setup("series", "small")
        self.model, self.X = fit.model.fit(*fit.data), draw(SIZES[size], 12)[0]
        self.X[:, -1] = SIZES["small"] + np.arange(SIZES[size])

    def time_predict_total(self, _):
        self.model.predict_total(self.X, by=self.X[:, -1] // 30)
