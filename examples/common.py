"""What the example scripts share: their command line, figures, reports and data files."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

ECG_FILE = "a CSV file with the columns time_s and mv, and at least 6,000 rows"
OPTIONS_FILE = "a CSV file with the columns maturity_years, strike and implied_vol"
DOTS = {"color": "0.55", "s": 6, "linewidths": 0}


def command_line(description: str | None, data: str | None = None) -> argparse.Namespace:
    """Read the folder for output, after the path of a file if `data` describes one."""
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help=data)
    parser.add_argument("folder", type=Path, help="where to write the figures and reports")
    return parser.parse_args()


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def save(figure: Figure, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png", dpi=110)
    print(f"Wrote {folder / name}.png")


def write(text: str, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text, encoding="utf-8")
    print(f"Wrote {folder / name}")


def read_ecg(path: Path, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first times, as a table of one column, and their voltages."""
    table = np.genfromtxt(path, delimiter=",", names=True, max_rows=rows)
    return table[["time_s"]], table["mv"]


def read_options(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a table of maturities and strikes, and their implied volatilities."""
    table = np.genfromtxt(path, delimiter=",", names=True)
    return table[["maturity_years", "strike"]], table["implied_vol"]


def draw_volatility(ax, model, X: np.ndarray, y: np.ndarray) -> None:
    """Draw a model's surface and the options on 3-D axes."""
    maturity, strike = np.meshgrid(
        np.geomspace(X["maturity_years"].min(), X["maturity_years"].max(), 50),
        np.linspace(X["strike"].min(), X["strike"].max(), 30),
    )
    height = model.predict({"maturity_years": maturity.ravel(), "strike": strike.ravel()})
    ax.plot_surface(maturity, strike, height.reshape(strike.shape), cmap="viridis", alpha=0.75)
    ax.scatter(X["maturity_years"], X["strike"], y, color="black", s=2)
    ax.set(xlabel="maturity, years", ylabel="strike", zlabel="implied volatility")
    ax.locator_params(nbins=4)
    ax.set_box_aspect(None, zoom=0.9)
