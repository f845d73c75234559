"""Plots of a comparison."""

from itertools import compress
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.plot.axes import label_axis, new_axes, plain
from mars.plot.bins import bins_of
from mars.plot.sample import column_of

_LABELS = {
    "size": "parameters",
    "error": "held-out error",
    "log_density": "held-out log density",
    "regularity": "regularity Δ²",
    "consistency": "consistency η²",
    "noise_immunity": "noise immunity V²",
}
_DISTANCE = "Jensen–Shannon distance"


def front(result: Any, criteria: tuple[str, ...], ax: Any) -> Any:
    ax, table = new_axes(ax), result.table
    x, y = (table[name] for name in criteria)
    winners = result.pareto_front(criteria)
    on_front, shown = np.array([name in winners for name in result.names]), np.isfinite(x + y)
    errors = [table.get(f"{name}_se") for name in criteria]
    ax.errorbar(x, y, xerr=errors[0], yerr=errors[1], fmt="none", ecolor="0.8", zorder=1)
    line = np.flatnonzero(on_front & shown)
    line = line[np.argsort(x[line])]
    ax.plot(x[line], y[line], "o-", color="C0", label="Pareto front")
    if (~on_front & shown).any():
        ax.plot(x[~on_front], y[~on_front], "o", color="0.5", mfc="white", label="dominated")
    _label_points(ax, list(compress(result.names, shown)), x[shown], y[shown])
    labels = [_LABELS.get(name, name.replace("_", " ")) for name in criteria]
    ax.set(xlabel=labels[0], ylabel=labels[1])
    if criteria[0] in ("size", "nodes"):
        ax.xaxis.get_major_locator().set_params(integer=True)
    if not shown.all():
        absent = ", ".join(map(plain, compress(result.names, ~shown)))
        ax.set_title(f"No value for {absent}", loc="right", fontsize="small", color="0.4")
    ax.margins(0.15)
    ax.legend()
    return ax


def _label_points(ax: Any, names: list[Any], x: Floats, y: Floats) -> None:
    """Name each point, moving a label down while it would cover another."""
    if not names:
        return
    across, up = ((v - v.min()) / (np.ptp(v) or 1) for v in (x, y))
    placed: list[tuple[float, float]] = []
    for index in np.argsort(-y):
        level = up[index]
        for other_across, other_level in sorted(placed, key=lambda spot: -spot[1]):
            if abs(other_across - across[index]) < 0.15 and abs(other_level - level) < 0.05:
                level = other_level - 0.05
        placed.append((across[index], level))
        shift = 6, 4 + 220 * (level - up[index])
        ax.annotate(plain(names[index]), (x[index], y[index]), shift, textcoords="offset points")


def distances(result: Any, ax: Any) -> Any:
    ax, matrix, names = new_axes(ax), result.distance, list(map(plain, result.names))
    top = max(matrix.max(), 2 * result.tolerance)
    image = ax.imshow(matrix, vmin=0, vmax=top, cmap="Blues")
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    if len(names) <= 12:
        for (row, column), value in np.ndenumerate(matrix):
            color = "white" if value > 0.6 * top else "black"
            ax.text(column, row, f"{value:.2f}", ha="center", va="center", color=color)
    ax.figure.colorbar(image, ax=ax, label=_DISTANCE)
    return ax


def disagreement(result: Any, feature: str | int, reference: Any, ax: Any) -> Any:
    column, values = column_of(result.rows.matrix, feature)
    weight = np.ones(len(values)) if result.rows.weight is None else result.rows.weight
    known = np.isfinite(values) & (weight > 0)
    values, weight = values[known], weight[known]
    codes, bins = np.unique(values, return_inverse=True)
    if not column.has_levels:
        bins = bins_of(values)

    def binned(data: Floats) -> Floats:
        return np.bincount(bins, data * weight) / np.bincount(bins, weight)

    others = [name for name in result.names if name != reference]
    curves = [np.sqrt(binned(result.row_divergence(reference, name)[known])) for name in others]
    ax, x = new_axes(ax), np.arange(len(codes)) if column.has_levels else binned(values)
    lines = [ax.plot(x, curve, "o" if column.has_levels else ".-")[0] for curve in curves]
    lines.append(ax.axhline(result.tolerance, color="0.5", linestyle=":"))
    ax.legend(lines, [*map(plain, others), "practically the same"])
    ax.set_ylabel(f"{_DISTANCE} from {plain(reference)}")
    ax.set_ylim(0, 1.1 * np.max(curves, initial=result.tolerance) or 1)
    label_axis(ax.xaxis, column, codes if column.has_levels else None)
    return ax
