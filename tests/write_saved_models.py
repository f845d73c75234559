"""Write one saved file for each kind of model, with its predictions, to tests/saved/vVERSION.

Run this once for each version of the file format. test_storage.py opens the files of all versions,
so never write over those of a version that has been released.
"""

import json
from pathlib import Path

import numpy as np

import mars
from mars.storage import VERSION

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


def fitted(kind):
    """Return a model of this kind and its table."""
    numbers, mixed, smooth, signal = training_data()
    X = mixed if kind.startswith("mars") else numbers
    fits = {
        "mars": lambda: mars.MARSRegressor(max_terms=15).fit(X, signal),
        "mars_responses": lambda: mars.MARSRegressor(max_terms=15).fit(
            X, np.column_stack([signal, smooth])
        ),
        "mars_smooth": lambda: mars.MARSRegressor(max_terms=15, smooth=True).fit(X, signal),
        "mars_poisson": lambda: _counts(X, signal),
        "mars_binary": lambda: mars.MARSClassifier(max_terms=15).fit(
            X, np.where(signal > 2, "yes", "no")
        ),
        "mars_multiclass": lambda: mars.MARSClassifier(max_terms=15).fit(
            X, np.digitize(signal, [1.3, 2.4])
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


KINDS = [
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


if __name__ == "__main__":
    folder = SAVED / f"v{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind in KINDS:
        estimator, _ = fitted(kind)
        estimator.save(folder / f"{kind}.json")
        (folder / f"{kind}.expected").write_text(json.dumps(predictions(estimator)) + "\n")
