"""What the plots share: axes, labels and thinned scatters."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mars.arrays import Floats, Ints
from mars.extras import require
from mars.tables import Column
from mars.tables.times import DAY

MOST_POINTS = 3000
_MOST_TICKS = 26  # the levels that a plot shows, and missing values
_LONGEST_LABEL = 28
_SLANTED: dict[str, Any] = {
    "rotation": 40,
    "ha": "right",
    "rotation_mode": "anchor",
    "size": "small",
}
_UPRIGHT: dict[str, Any] = {"rotation": 90, "size": "small"}


def new_axes(ax: Any, **figure: Any) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1]


def plain(text: Any, longest: int = _LONGEST_LABEL) -> str:
    """Shorten a user's label, and keep matplotlib from reading it as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(text))
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return text.replace("$", r"\$")


def label_axis(axis: Any, column: Column, codes: Ints | None = None) -> None:
    """Name an axis whose positions are encoded values, or with `codes`, places in that list."""
    axis.set_label_text(plain(column.name))
    if codes is not None:
        label_places(axis, [column.format(code) for code in codes.tolist()])
    elif column.kind == "number":
        space_ticks(axis)
    else:
        places = _time_ticks(column, *axis.get_view_interval())
        _set_ticks(axis, places, [column.format(float(place)) for place in places.tolist()])


def space_ticks(axis: Any) -> None:
    """Keep long numbers from running together: matplotlib allows each about four digits."""
    size = np.abs(axis.get_data_interval()).max()
    if axis.axis_name == "x" and axis.get_scale() == "linear" and not 0.03 < size < 5000:
        axis.get_major_locator().set_params(nbins=5 if 1 < size < 1e5 else 4)


def label_log_axis(axis: Any) -> None:
    """Mark a logarithmic axis with plain numbers, about as many whatever its range."""
    low, high = axis.get_view_interval()
    if high < 10 * low:
        axis.set_major_locator(require("matplotlib.ticker", "plot").MaxNLocator(6, steps=[1, 2, 5]))
    elif high < 1000 * low:
        axis.get_major_locator().set_params(subs=(1, 2, 5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def label_places(axis: Any, labels: Sequence[str]) -> None:
    """Label the positions 0, 1, ..., or as many of them as stay legible."""
    places = np.arange(0, len(labels), -(-len(labels) // _MOST_TICKS))
    _set_ticks(axis, places, [plain(labels[place]) for place in places.tolist()])


def _set_ticks(axis: Any, places: Floats, labels: Sequence[str]) -> None:
    crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels), default=0) > 28
    style = _UPRIGHT if len(labels) > 12 else _SLANTED
    axis.set_ticks(places, labels, **(style if crowded else {}))


def _time_ticks(column: Column, low: float, high: float) -> Floats:
    if column.kind == "datetime" and high - low > 2 * DAY:
        dates = require("matplotlib.dates", "plot")
        ends = [np.datetime64(int(end), "s") for end in (low, high)]
        locator = dates.AutoDateLocator(minticks=3, maxticks=7)
        days = locator.tick_values(*dates.num2date(dates.date2num(ends)))
        ticks = np.rint((days - dates.date2num(np.datetime64(0, "s"))) * DAY)
    else:
        unit = next((unit for unit in (DAY, 3600, 60) if high - low > 3 * unit), 1)
        locator = require("matplotlib.ticker", "plot").MaxNLocator(6, steps=[1, 2, 3, 6, 10])
        ticks = locator.tick_values(low / unit, high / unit) * unit
    return ticks[(low <= ticks) & (ticks <= high)]


def legend_above(ax: Any) -> None:
    """Put the legend where it covers nothing."""
    place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0, "frameon": False}
    ax.legend(
        ncols=3, fontsize="small", handlelength=1.2, handletextpad=0.4, columnspacing=1, **place
    )


def fixed_generator() -> np.random.Generator:
    """Return the same draws each time, but not those of a seed that may have made the data."""
    return np.random.default_rng(list(b"mars.plot"))


def some_rows(count: int, most: int = MOST_POINTS) -> Ints:
    """Return all rows, or a fixed random choice of them: more would only blacken the plot."""
    if count <= most:
        return np.arange(count)
    return np.sort(fixed_generator().choice(count, most, replace=False))


def scatter(ax: Any, x: Floats, y: Floats, most: int, censored: Ints | None = None) -> None:
    """Draw up to `most` rows. A censored one is a triangle that points to its true value."""
    rows = some_rows(len(x), most)
    alpha = float(np.clip(12 / np.sqrt(max(len(rows), 1)), 0.2, 0.8))
    size = 18 if len(rows) < 100 else 9
    style = {"alpha": alpha, "linewidths": 0}
    sides, label = np.zeros(len(rows)) if censored is None else censored[rows], "censored"
    ax.scatter(x[rows[sides == 0]], y[rows[sides == 0]], size, "0.45", **style)
    for side, marker in (1, "^"), (-1, "v"):
        if len(own := rows[sides == side]):
            ax.scatter(x[own], y[own], size + 5, "C2", marker=marker, label=label, **style)
            label = ""


def intervals(ax: Any, x: Floats, low: Floats, high: Floats, color: str) -> None:
    ax.vlines(x, low, high, color=color, linewidth=1.2, zorder=2)


def jittered(places: Floats) -> Floats:
    """Spread the rows of each level over half of the gap between levels."""
    return places + fixed_generator().uniform(-0.25, 0.25, len(places))
