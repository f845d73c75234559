"""One data set on which the best formula depends on the hypothesis of the noise."""

from pathlib import Path

import numpy as np
from common import DOTS, command_line, new_figure, save

import mars

FAMILIES = "gaussian", "laplace", "student_t"


def sample(rng: np.random.Generator, rows: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Draw a line with a ripple, which rare wild readings hide from least squares."""
    x = rng.uniform(0, 10, rows)
    noise = rng.normal(0, np.where(rng.random(rows) < 0.12, 6, 0.12))
    return {"x": x}, 1 + 0.8 * x + 0.5 * np.sin(2 * x) + noise


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    X, y = sample(rng, 150)
    winners = {
        family: mars.SymbolicRegressor(family=family, max_evaluations=1500, random_state=0).fit(
            X, y
        )
        for family in FAMILIES
    }
    for family, winner in winners.items():
        print(f"{family}: {winner.summary().splitlines()[0]}")
    result = mars.compare(winners, *sample(rng, 300), cv="prefit")
    print(f"\n{result}")

    figure = new_figure(12, 4.6)
    curves, distances = figure.subplots(1, 2, width_ratios=[3, 2])
    curves.scatter(X["x"], y, **DOTS)
    dense = np.linspace(0, 10, 400)
    for (family, winner), style in zip(winners.items(), ["-", "-", "--"], strict=True):
        curves.plot(dense, winner.predict({"x": dense}), style, label=family)
    curves.set(xlabel="x", ylabel="y", ylim=(-2, 13), title="The winner under each hypothesis")
    curves.legend()
    result.plot_distances(distances)
    save(figure, folder, "noise_hypotheses")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
