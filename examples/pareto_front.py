"""Every small polynomial in the plane of regularity Δ² and consistency η², and their front."""

from itertools import combinations
from pathlib import Path

import numpy as np
from common import DOTS, command_line, new_figure, save

import mars

TRUE_TERMS = "x0", "x0*x1", "x2**2"


def monomials(X: np.ndarray) -> dict[str, np.ndarray]:
    columns = {f"x{j}": x for j, x in enumerate(X.T)}
    squares = {f"{name}**2": x**2 for name, x in columns.items()}
    products = {f"{a}*{b}": columns[a] * columns[b] for a, b in combinations(columns, 2)}
    return columns | products | squares


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (120, 3))
    columns = monomials(X)
    y = 1 + 2 * columns["x0"] - 3 * columns["x0*x1"] + 1.5 * columns["x2**2"]
    y += rng.normal(0, 0.2, len(y))
    in_a = np.arange(len(y)) % 2 == 0

    subsets = [terms for size in range(len(columns) + 1) for terms in combinations(columns, size)]
    designs = [np.column_stack([np.ones(len(y)), *map(columns.get, terms)]) for terms in subsets]
    scores = np.array(
        [[mars.regularity(D, y, in_a), mars.consistency(D, y, in_a)] for D in designs]
    )
    front = sorted(np.arange(len(scores))[mars.pareto_front(scores)], key=lambda i: scores[i, 0])
    print(f"{len(front)} of {len(subsets)} polynomials are on the front:\n       Δ²        η²")
    for i in front:
        print(f"{scores[i, 0]:9.3f} {scores[i, 1]:9.4f}  {' + '.join(['1', *subsets[i]])}")
    model = mars.GMDHRegressor(split=in_a).fit(X, y)
    print(f"\n{model.summary()}")

    figure = new_figure(7, 5)
    ax = figure.subplots()
    ax.scatter(*scores.T, **DOTS, label="all subsets of 9 terms")
    ax.step(*scores[front].T, "o-", where="post", label="Pareto front")
    truth = scores[subsets.index(TRUE_TERMS)]
    ax.scatter(*truth, s=200, facecolors="none", edgecolors="C3", label="true terms")
    chosen = model.criteria_["regularity"], model.criteria_["consistency"]
    ax.scatter(*chosen, s=70, color="C1", marker="x", zorder=3, label="chosen by GMDHRegressor")
    ax.set(xscale="log", yscale="log", xlabel="regularity Δ²", ylabel="consistency η²")
    ax.legend()
    save(figure, folder, "pareto_front")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
