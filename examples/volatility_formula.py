"""Search for a formula of implied volatility by maturity and strike."""

from pathlib import Path

from common import OPTIONS_FILE, command_line, draw_volatility, new_figure, read_options, save
from sklearn.model_selection import GroupShuffleSplit

import mars

FUNCTIONS = ["add", "sub", "mul", "div", "pow", "sqrt", "exp", "log", "gaussian"]  # none periodic


def main(data: Path, folder: Path) -> None:
    X, y = read_options(data)
    split = GroupShuffleSplit(1, test_size=0.25, random_state=0)  # of whole maturities
    train, test = next(split.split(X, groups=X["maturity_years"]))
    search = mars.SymbolicRegressor(FUNCTIONS, family="auto", max_size=12, random_state=0)
    search.fit(X[train], y[train])
    print(search.summary())
    print(f"\nHeld-out R²: {search.score(X[test], y[test]):.3f}")

    figure = new_figure(12, 5)
    draw_volatility(figure.add_subplot(121, projection="3d"), search, X, y)
    ax = figure.add_subplot(122)
    sizes = [member.criteria_["size"] for member in search.front_]
    for label, rows in ("training", train), ("held out", test):
        unexplained = [1 - member.score(X[rows], y[rows]) for member in search.front_]
        ax.semilogy(sizes, unexplained, "o-", label=label)
    ax.set(title="The Pareto front", xlabel="size of the formula", ylabel="1 − R²")
    ax.locator_params("x", integer=True)
    ax.legend()
    save(figure, folder, "volatility_formula")


if __name__ == "__main__":
    main(**vars(command_line(__doc__, OPTIONS_FILE)))
