"""How often 90% intervals hold, on simulated rows whose true mean is known.

python -m benchmarks.interval_cover
"""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from mars import MARSRegressor

DRAWS = 200


def running(rng: np.random.Generator, rows: int, correlation: float) -> np.ndarray:
    """Return AR(1) noise of unit variance."""
    shocks = rng.normal(0, np.sqrt(1 - correlation**2), rows + 500)
    return lfilter([1], [1, -correlation], shocks)[500:]


def mean_held(model: MARSRegressor, X: np.ndarray | pd.DataFrame, mean: np.ndarray) -> float:
    low, high = model.predict_interval(X, 0.9, kind="mean").T
    return np.mean((low <= mean) & (mean <= high))


def series(rng: np.random.Generator, correlation: float, rise: float) -> dict[str, float]:
    """Fit two years of days, over which the level gains `rise`, and total the next three months."""
    day, seen = np.arange(820), slice(730)
    temperature = 12 - 10 * np.cos(day / 58.1) + rng.normal(0, 3, 820)
    X = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=820), "outside": temperature})
    mean = 50 + 1.5 * np.maximum(14 - temperature, 0) + rise * day / 730
    y = mean + running(rng, 820, correlation)
    model = MARSRegressor().fit(X[seen], y[seen])
    report, truth = model.predict_total(X[730:], by=day[:90] // 30), y[730:].reshape(3, 30).sum(1)
    months = (report["low"] <= truth) & (truth <= report["high"])
    held = {"first month": months[0], "third month": months[2]}
    return {"mean": mean_held(model, X[seen], mean[seen]), **held}


def panel(rng: np.random.Generator, subjects: int) -> dict[str, float]:
    """Two effects of the subject are no larger than its error, so few subjects hide them."""
    subject = np.arange(subjects).repeat(8)
    X = np.c_[rng.normal(size=(subjects, 2))[subject], rng.normal(size=len(subject))]
    mean = X @ [0.5, 0.5, 0.3]
    y = mean + 0.7 * rng.normal(size=subjects)[subject] + rng.normal(size=len(subject))
    return {"mean": mean_held(MARSRegressor().fit(X, y, groups=subject), X, mean)}


if __name__ == "__main__":
    cases = [(series, correlation, 0) for correlation in (0, 0.5, 0.8, 0.9, 0.98)]
    cases += [(series, 0, 5), (series, 0.8, 5), (panel, 12), (panel, 40), (panel, 300)]
    for draw, *arguments in cases:
        found = pd.DataFrame(draw(np.random.default_rng(seed), *arguments) for seed in range(DRAWS))
        print(draw.__name__, *arguments, found.mean().round(2).to_dict())
