"""The README's picture: a spline model and a formula, each found in simulated data."""

from pathlib import Path

import numpy as np
from common import DOTS, command_line, new_figure, save

import mars


def draw(ax, model, X: dict[str, np.ndarray], y: np.ndarray, equation: str) -> None:
    [(name, x)] = X.items()
    dense = {name: np.linspace(x.min(), x.max(), 400)}
    ax.fill_between(dense[name], *model.predict_interval(dense).T, alpha=0.2, linewidth=0)
    ax.scatter(x, y, **DOTS)
    ax.plot(dense[name], model.predict(dense), linewidth=2)
    ax.text(0.5, 0.96, equation, transform=ax.transAxes, ha="center", va="top", ma="left")
    ax.set(title=type(model).__name__, xlabel=name)
    ax.spines[["top", "right"]].set_visible(False)


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    figure = new_figure(8, 2.9)
    left, right = figure.subplots(1, 2)

    degrees = rng.uniform(-5, 38, 400).round(1)
    demand = 40 + 1.2 * np.maximum(14 - degrees, 0) + 2 * np.maximum(degrees - 22, 0)
    X, y = {"temperature": degrees}, demand + rng.normal(0, 2, len(degrees))
    splines = mars.MARSRegressor().fit(X, y)
    terms = zip(splines.term_coefs_, splines.get_feature_names_out(), strict=True)
    lines = [f"   {'+' if coef > 0 else '-'} {abs(coef):.3g}*{term}" for coef, term in terms]
    draw(left, splines, X, y, "\n".join([f"y = {splines.intercept_:.3g}", *lines]))
    left.set_ylim(30, 85)

    t = rng.uniform(0, 10, 400)
    X, y = {"t": t}, 3 * np.exp(-t / 4) * np.cos(2 * t) + rng.normal(0, 0.12, len(t))
    formula = mars.SymbolicRegressor(max_evaluations=2000, random_state=0).fit(X, y)
    draw(right, formula, X, y, formula.summary().splitlines()[0])
    save(figure, folder, "overview")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
