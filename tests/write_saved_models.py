"""Write one saved file for each kind of model, with its predictions, to tests/saved/vVERSION.

Files that exist are left alone. test_storage.py opens those of all versions, so never delete or
edit the files of a version that has been released.
"""

import datetime as dt
import json
import pickle
from functools import partial
from pathlib import Path

import numpy as np

import mars
from mars.stats.families import Gaussian, StudentT
from mars.storage.files import VERSION
from mars.terms import Hinge, Term

SAVED = Path(__file__).parent / "saved"


def training_data(n=300):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(0.5, 3, (2, n)).round(3)
    region = rng.choice(["north", "south", "west"], n)
    days = rng.integers(0, 700, n)
    numbers = {"x": x, "z": z}
    mixed = {
        "x": np.where(rng.random(n) < 0.1, np.nan, x),
        "z": z,
        "region": region,
        "day": np.datetime64("2023-01-01") + days.astype("m8[D]"),
    }
    noise = 0.1 * rng.normal(size=n)
    signal = abs(x - 2) * z + (region == "west") + np.maximum(days - 300, 0) / 200 + noise
    return numbers, mixed, 2 * np.exp(-x) * z + noise / 5, signal


def _counts(X, signal):
    offset = np.linspace(1, 3, len(signal))
    counts = np.random.default_rng(1).poisson(np.exp(signal / 3 + offset))
    return mars.MARSRegressor(max_terms=15, family="poisson").fit(X, counts, offset=offset)


def _family(X, signal, family):
    rng, mean = np.random.default_rng(2), np.exp(signal / 2)
    y = {
        "gamma": rng.gamma(5, mean / 5),
        "exponential": rng.exponential(mean),
        "inverse_gaussian": rng.wald(mean, 40),
        "tweedie": rng.gamma(2 * rng.poisson(mean / 2), 1),
        "negative_binomial": rng.negative_binomial(4, 4 / (4 + 3 * mean)),
        "laplace": signal,
    }[family]
    return mars.MARSRegressor(max_terms=9, family=family).fit(X, y)


def _censored(X, signal, family):
    times, ends = np.exp(signal / 2), np.linspace(1.5, 6, len(signal))
    model = mars.MARSRegressor(max_terms=9, family=family)
    return model.fit(X, np.minimum(times, ends), censored=times > ends)


def fitted(kind):
    """Return a model of this kind and its table."""
    numbers, mixed, smooth, signal = training_data()
    X = mixed if kind.startswith("mars") else numbers
    short = partial(mars.MARSRegressor, max_terms=9)
    wave, cycle = signal + 3 * np.sin(2 * numbers["z"]), {"z": np.pi}
    days, shops = mixed["day"].astype(int), np.arange(300) % 30
    if kind == "mars_pooled":
        X = X | {"region": np.array(["north", "west", *(f"shop {k}" for k in range(28))])[shops]}
    season = 3 * np.sin(days / 58.13) + 2 * ~np.is_busday(mixed["day"])
    oblique = numbers["x"] - 2 * np.log(numbers["z"]) - 1
    if kind.removeprefix("mars_") in FAMILIES:
        return _family(X, signal, kind.removeprefix("mars_")), X
    fits = {
        "mars_quantile": lambda: short(quantile=0.8).fit(X, signal),
        "mars_cyclic": lambda: short(cyclic_features=cycle).fit(X, wave),
        "mars_cyclic_smooth": lambda: short(cyclic_features=cycle, smooth=True).fit(X, wave),
        "mars_bags": lambda: short(n_bags=3).fit(X, signal),
        "mars_monotone": lambda: short(monotonic_cst={"z": 1, "day": 1}).fit(X, signal),
        "mars_options": lambda: short(
            family=[Gaussian(), StudentT(df=5)],
            forced_terms=["z", Term((Hinge(0, 2.0, 1),))],
            knots={"day": [dt.datetime(2023, 10, 28)]},
            extrapolation={"x": "clamp", "z": "linear"},
            pruning="cv",
        ).fit(X, signal),
        "mars_noise_groups": lambda: short().fit(
            X, signal * (1 + smooth), noise_groups=np.where(smooth > 1, "rough", "fine")
        ),
        "mars_series": lambda: short().fit(
            X, signal + np.sin(days / 9), 1 + smooth, groups=np.arange(300) // 4
        ),
        "mars_seasons": lambda: mars.MARSRegressor(max_terms=21).fit(X, signal + season),
        "mars_pooled": lambda: mars.MARSRegressor().fit(X, signal + np.sin(shops)),
        "mars_score": lambda: mars.MARSRegressor().fit(X, 9 * np.maximum(oblique, 0) + signal / 9),
        "mars_ramp": lambda: mars.MARSRegressor(max_degree=1).fit(
            X, signal + 20 * (numbers["x"] > 1.5)
        ),
        "mars": lambda: mars.MARSRegressor(max_terms=15).fit(X, signal),
        "mars_responses": lambda: mars.MARSRegressor(max_terms=15).fit(
            X, np.column_stack([signal, smooth])
        ),
        "mars_smooth": lambda: mars.MARSRegressor(max_terms=15, smooth=True).fit(X, signal),
        "mars_poisson": lambda: _counts(X, signal),
        "mars_weibull": lambda: _censored(X, signal, "weibull"),
        "mars_lognormal": lambda: _censored(X, signal, "lognormal"),
        "mars_tobit": lambda: _censored(X, signal, "gaussian"),
        "mars_binary": lambda: mars.MARSClassifier(max_terms=15).fit(
            X, np.where(signal > 2, "yes", "no")
        ),
        "mars_multiclass": lambda: mars.MARSClassifier(max_terms=15).fit(
            X, np.digitize(signal, [1.3, 2.4])
        ),
        "mars_ordinal": lambda: mars.MARSClassifier(max_terms=15, ordered=GRADES).fit(
            X, np.array(GRADES)[np.digitize(signal + np.sin(shops), [1, 2, 3])]
        ),
        "formula": lambda: mars.FormulaRegressor("a*exp(-k*x)*z", family="student_t").fit(
            X, smooth
        ),
        "symbolic": lambda: mars.SymbolicRegressor(max_evaluations=300, random_state=0).fit(
            X, smooth
        ),
        "gmdh": lambda: mars.GMDHRegressor().fit(X, smooth),
    }
    return fits[kind](), X


GRADES = ["poor", "fair", "good", "best"]
FAMILIES = ("gamma", "exponential", "inverse_gaussian", "tweedie", "negative_binomial", "laplace")
KINDS = [
    *(f"mars_{family}" for family in FAMILIES),
    *("mars_quantile", "mars_cyclic", "mars_cyclic_smooth", "mars_bags", "mars_monotone"),
    *("mars_options", "mars_noise_groups", "mars_series", "mars_seasons", "mars_pooled"),
    *("mars_score", "mars_ramp", "mars_ordinal", "mars_weibull", "mars_lognormal", "mars_tobit"),
    *("mars", "mars_responses", "mars_smooth", "mars_poisson", "mars_binary", "mars_multiclass"),
    *("formula", "symbolic", "gmdh"),
]
NEW_ROWS = {
    "x": [0.7, 1.9, 2.6, 9.0],
    "z": [1.0, 2.5, 0.6, 0.1],
    "region": ["north", "west", None, "unseen"],
    "day": np.array(["2023-03-01", "2024-07-01", "NaT", "2031-01-01"], "M8[D]"),
}


def predictions(estimator):
    offset = {"offset": [1, 2, 3, 0]} if estimator.model_.has_offset else {}
    methods = [
        name
        for name in ("predict", "predict_proba", "predict_interval")
        if hasattr(estimator, name)
    ]
    return {name: getattr(estimator, name)(NEW_ROWS, **offset).tolist() for name in methods}


def description(estimator):
    """Return, as lists of numbers or as text, what else an opened model must still tell."""
    found = {"summary": estimator.summary()}
    for name in dir(estimator):
        value = getattr(estimator, name, None) if name[0] != "_" and name[-1] == "_" else None
        if isinstance(value, dict):
            found |= {f"{name}[{key}]": item for key, item in value.items()}
        elif isinstance(value, int | float | str | np.ndarray):
            found[name] = value
    if hasattr(estimator, "front_"):
        found["front"] = [member.predict(NEW_ROWS) for member in estimator.front_]
        found["population"] = len(getattr(estimator, "population_", ()))
    if hasattr(estimator, "with_size"):
        found["outside"] = estimator.is_outside(NEW_ROWS, by_feature=True)
        found["quantiles"] = estimator.column_summary_.quantiles[:, ::20]
        found["gcv_without"] = estimator.anova()["gcv_without"]
        found["n_subsets"] = estimator.importances()["n_subsets"]
        for name in ("forward", "backward"):
            path = getattr(estimator, f"{name}_path_")
            found[name] = [path.rss, path.gcv, path.complexity]
            if not estimator.is_shaped_:
                largest = predictions(estimator.with_size(len(path.terms), name))
                found[f"largest {name}"] = largest["predict_interval"]
    return {name: np.asarray(value).tolist() for name, value in found.items()}


if __name__ == "__main__":
    folder = SAVED / f"v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind in KINDS:
        file = folder / f"{kind}.json"
        if not file.exists():
            fitted(kind)[0].save(file)
        for suffix, report in (".expected", predictions), (".described", description):
            if not file.with_suffix(suffix).exists():
                file.with_suffix(suffix).write_text(json.dumps(report(mars.load(file))) + "\n")
    for kind in ("mars_options", "mars_multiclass", "symbolic", "gmdh"):
        if not (file := folder / f"{kind}.pickle").exists():
            file.write_bytes(pickle.dumps(mars.load(file.with_suffix(".json"))))
