"""Implied volatility by maturity and strike, from 21 forward terms of degree 2."""

from pathlib import Path

from common import OPTIONS_FILE, command_line, draw_volatility, new_figure, read_options, save
from sklearn.model_selection import GroupKFold, cross_val_score

import mars


def main(data: Path, folder: Path) -> None:
    X, y = read_options(data)
    folds = GroupKFold(5, shuffle=True, random_state=0)  # of whole maturities
    figure = new_figure(12, 5.5)
    panels = figure.subplots(1, 2, subplot_kw={"projection": "3d"})
    for ax, search in zip(panels, ["classic", "penalized"], strict=True):
        model = mars.MARSRegressor(max_degree=2, max_terms=21, search=search).fit(X, y)
        score = cross_val_score(model, X, y, groups=X["maturity_years"], cv=folds).mean()
        title = f"{search}: {model.n_terms_} terms, held-out R² {score:.3f}"
        print(title, model.summary(), sep="\n", end="\n\n")
        draw_volatility(ax, model, X, y)
        ax.set_title(title)
    save(figure, folder, "volatility_splines")


if __name__ == "__main__":
    main(**vars(command_line(__doc__, OPTIONS_FILE)))
