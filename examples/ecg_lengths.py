"""An electrocardiogram at three lengths: the model grows with the number of beats."""

from pathlib import Path

from common import DOTS, ECG_FILE, command_line, new_figure, read_ecg, save

import mars

LENGTHS = 130, 2000, 6000


def main(data: Path, folder: Path) -> None:
    figure = new_figure(12, 8)
    for ax, rows in zip(figure.subplots(len(LENGTHS)), LENGTHS, strict=True):
        X, y = read_ecg(data, rows)
        model = mars.MARSRegressor().fit(X, y)
        title = f"{len(y):,} points: {model.n_terms_} terms, R² {model.rsq_:.4f}"
        print(title)
        ax.scatter(X["time_s"], y, **DOTS)
        ax.plot(X["time_s"], model.predict(X), linewidth=0.9)
        ax.set(title=title, xlabel="time, s", ylabel="mV")
    save(figure, folder, "ecg_lengths")


if __name__ == "__main__":
    main(**vars(command_line(__doc__, ECG_FILE)))
