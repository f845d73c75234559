"""What the plots share: axes, labels and thinned scatters."""

from typing import Any

import numpy as np

from mars.arrays import Floats, Ints
from mars.extras import require
from mars.model import Model
from mars.tables import Column, check_target
from mars.tables.times import DAY
from mars.tables.vectors import encode_labels

MOST_POINTS = 3000
_MOST_TICKS = 25
_LONGEST_LABEL = 28
_SLANTED: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
_UPRIGHT: dict[str, Any] = {"rotation": 90, "size": "small"}


def new_axes(ax: Any, **figure: Any) -> Any:
    if ax is not None:
        return ax
    return require("matplotlib.pyplot", "plot").subplots(layout="constrained", **figure)[1]


def plain(text: Any, longest: int = _LONGEST_LABEL) -> str:
    """Shorten a user's label, and keep matplotlib from reading it as mathematics."""
    text = str(text)
    text = text if len(text) <= longest else text[: longest - 1] + "…"
    return text.replace("$", r"\$")


def label_axis(axis: Any, column: Column, codes: Ints | None = None) -> None:
    """Name an axis whose positions are encoded values, or with `codes`, places in that list."""
    axis.set_label_text(plain(column.name))
    if codes is not None:
        places = np.arange(0, len(codes), -(-len(codes) // _MOST_TICKS))
        labels = [plain(column.format(code)) for code in codes[places].tolist()]
    elif column.kind == "number":
        return
    else:
        places = _time_ticks(column, *axis.get_view_interval())
        labels = [column.format(float(place)) for place in places]
    crowded = axis.axis_name == "x" and sum(map(len, labels)) > 30
    style = _UPRIGHT if len(labels) > 10 else _SLANTED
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


def some_rows(count: int, most: int = MOST_POINTS) -> Ints:
    """Return all rows, or a fixed random choice of them: more would only blacken the plot."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def scatter(ax: Any, x: Floats, y: Floats) -> None:
    rows = some_rows(len(x))
    alpha = float(np.clip(12 / np.sqrt(max(len(rows), 1)), 0.2, 0.8))
    ax.scatter(x[rows], y[rows], s=9, color="0.45", alpha=alpha, linewidths=0)


def jittered(places: Floats) -> Floats:
    """Spread the rows of each level over half of the gap between levels."""
    return places + np.random.default_rng(0).uniform(-0.25, 0.25, len(places))


def bins_of(x: Floats) -> Ints:
    """Number groups of similar x with about equal counts. Equal values stay together."""
    count = int(np.clip(len(x) // 30, 4, 40))
    edges = np.unique(sample := x[some_rows(len(x), 100_000)])
    if len(edges) > count:
        edges = np.quantile(sample, np.arange(count) / count)
    bins = np.searchsorted(edges[1:], x, side="right")
    return (np.cumsum(np.bincount(bins) > 0) - 1)[bins]


def response_of(model: Model, y: Any, n_rows: int) -> Floats:
    """Return y with a column for each output; classes become 0 and 1."""
    if model.classes is None:
        values = check_target(y, n_rows, multi_output=True)[0]
        if values.shape[1] != len(model.dispersion):
            raise ValueError(
                f"y has {values.shape[1]} responses, but the model has {len(model.dispersion)}."
            )
        return values
    classes, codes = encode_labels(y, n_rows)
    if unknown := [label for label in classes.tolist() if label not in model.classes]:
        raise ValueError(f"y holds {unknown[0]!r}, which is not one of the model's classes.")
    positions = np.array([model.classes.index(label) for label in classes.tolist()])
    return model.class_family.encode(positions[codes], np.arange(len(model.classes)))
