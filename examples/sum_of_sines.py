"""A sum of two sines, whose likelihood has so many modes that one local fit is not enough."""

from pathlib import Path

import numpy as np
from common import DOTS, command_line, new_figure, save

import mars

FORMULA = "a*sin(u*x) + b*sin(v*x)"
NOISE = 0.3
SHADES = [str(gray) for gray in np.linspace(0.1, 1, 10)]


def profile_rss(x: np.ndarray, y: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Return the RSS at each pair of frequencies, with the best amplitudes."""
    sines = np.sin(np.outer(frequencies, x))
    gram, moments = sines @ sines.T, sines @ y
    pairs = np.moveaxis(np.indices(gram.shape), 0, -1)
    amplitudes = np.linalg.pinv(gram[pairs[..., None], pairs[..., None, :]]) @ moments[pairs, None]
    return y @ y - np.sum(amplitudes[..., 0] * moments[pairs], axis=-1)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 12, 200))
    X, y = {"x": x}, np.sin(1.7 * x) + 0.8 * np.sin(4.3 * x) + rng.normal(0, NOISE, len(x))
    models = {
        "one local fit": mars.FormulaRegressor(FORMULA, {"a": 1, "u": 1, "b": 1, "v": 3}),
        "many starts": mars.FormulaRegressor(FORMULA, random_state=0),
        "symbolic search": mars.SymbolicRegressor(max_evaluations=4000, random_state=0),
    }
    for name, model in models.items():
        print(f"{name}: RSS {model.fit(X, y).rss_:.1f}, {model.summary().splitlines()[0]}")

    figure = new_figure(12, 4.6)
    curves, modes = figure.subplots(1, 2, width_ratios=[3, 2])
    frequencies, dense = np.linspace(0.3, 6, 200), np.linspace(0, 12, 600)
    log_likelihood = -len(y) / 2 * (np.log(2 * np.pi * profile_rss(x, y, frequencies) / len(y)) + 1)
    # Levels at quantiles show the low modes, which the highest would otherwise wash out.
    levels = np.quantile(log_likelihood, [0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.97, 0.998, 1])
    shades = modes.contourf(frequencies, frequencies, log_likelihood, levels, colors=SHADES)
    figure.colorbar(shades, label="log likelihood", format="%.0f")
    curves.scatter(x, y, **DOTS)
    for name, color in ("one local fit", "C3"), ("many starts", "C0"):
        curves.plot(dense, models[name].predict({"x": dense}), color=color, label=name)
        found = np.abs([models[name].params_[frequency] for frequency in "uv"])
        modes.scatter(*found, s=90, color=color, edgecolors="white")
    curves.set(xlabel="x", ylabel="y", title=FORMULA)
    curves.legend(ncols=2)
    modes.set(xlabel="u", ylabel="v", title="With the best a and b")
    save(figure, folder, "sum_of_sines")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
