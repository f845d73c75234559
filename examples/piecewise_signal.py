"""A signal whose frequency jumps: knots gather where the curve needs them."""

from pathlib import Path

import numpy as np
from common import DOTS, command_line, new_figure, save
from sklearn.metrics import r2_score

import mars


def signal(x: np.ndarray) -> np.ndarray:
    return np.select(
        [x < 1.5 * np.pi, x < 2.5 * np.pi, x < 2.75 * np.pi],
        [0.5 * np.sin(x) - 0.5, np.sin(x), -np.cos(10 * x)],
        0.5 * np.cos(9 * x - 0.25 * np.pi),
    )


def main(folder: Path) -> None:
    x, dense = np.linspace(0, 10, 300), np.linspace(0, 10, 3001)
    models = {
        "classic, 21 forward terms": mars.MARSRegressor(search="classic", max_terms=21),
        "defaults": mars.MARSRegressor(),
    }
    figure = new_figure(10, 6)
    for ax, (name, model) in zip(figure.subplots(2, sharex=True), models.items(), strict=True):
        curve = model.fit(x[:, None], signal(x)).predict(dense[:, None])
        title = f"{name}: {model.n_terms_} terms, R² {r2_score(signal(dense), curve):.4f}"
        print(title)
        model.plot_effect(0, level=None, ax=ax)
        ax.scatter(x, signal(x), **DOTS)
        ax.set(title=title, xlabel="x")
    save(figure, folder, "piecewise_signal")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
