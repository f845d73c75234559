"""The data, the fitted curve and its band, along one input with the others held still."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.expressions.node import leaf_indices
from mars.model import check_level
from mars.plot.axes import (
    intervals,
    label_axis,
    legend_above,
    new_axes,
    plain,
    scatter,
    some_rows,
)
from mars.plot.bins import bins_with_missing, means_by
from mars.plot.limits import Extent
from mars.plot.outcomes import residuals_of
from mars.plot.sample import Sample, chosen_response, has_atoms, predictions

_CURVE_POINTS = 400  # evenly spaced, and half as many again where the rows are dense
_EVENT_GROUPS = 12  # fewer than of numbers, as a row of counts or classes tells little
_LONGEST_LABEL = 60


def inputs_of(sample: Sample) -> list[int]:
    """Return the numeric columns that the model reads, the one that moves it most first."""
    schema, rows = sample.model.schema, some_rows(len(sample.matrix), _CURVE_POINTS)
    used = [j for j in _used(sample) if not schema.columns[j].has_levels]

    def spread(j: int) -> float:
        curve = predictions(sample.model, _along(sample, j, sample.matrix[rows, j]), 0.0 * rows)
        return float(np.nan_to_num(np.abs(curve - np.median(curve, axis=0))).mean())

    return sorted(used, key=spread, reverse=True) if len(used) > 1 else used


def fitted_curve(
    sample: Sample, feature: Any, level: float | None, kind: str, output: Any, points: int, ax: Any
) -> Any:
    """Draw up to `points` rows. Without any, or for counts and classes, draw their local means."""
    model, shown = sample.model, chosen_response(sample.fit, output)
    if level is not None:
        check_level(level)
    if len(model.classes or ()) > 2:
        raise ValueError("plot_fit needs at most two classes. Use plot_effect(scale='response').")
    schema = model.schema.given
    j = [*inputs_of(sample), 0][0] if feature is None else schema.column_index(feature, "feature")
    column, x = schema.columns[j], sample.matrix[:, j].astype(float)
    if column.has_levels or np.isnan(x).all():
        raise ValueError(f"plot_fit needs numbers or times, but {column.name!r} holds none.")
    known, ax = ~np.isnan(x), new_axes(ax)

    def curve(values: Floats) -> Floats:
        return predictions(model, _along(sample, j, values), np.zeros(len(values)))[:, shown.place]

    some = x[known][some_rows(int(known.sum()))]
    dense = np.quantile(some, np.linspace(0, 1, _CURVE_POINTS // 2)[1:-1] if points else [])
    grid = np.union1d(np.linspace(x[known].min(), x[known].max(), _CURVE_POINTS), dense)
    centre, band = curve(grid), np.empty((2, 0))
    ax.plot(grid, centre, color="C0", zorder=3, label="fit")
    if level is not None:
        bounds = model.interval(_along(sample, j, grid), level, np.zeros(len(grid)), kind)
        bounds = bounds.reshape(len(grid), -1, 2)
        band = bounds[:, min(shown.place, bounds.shape[1] - 1)].T
        name = f"{100 * level:g}% band"
        ax.fill_between(grid, *band, color="C0", alpha=0.3, linewidth=0, zorder=2, label=name)

    has_others = bool({*_used(sample)} - {j})
    is_moved = has_others or sample.offset is not None
    core = [curve(some)]
    if points and not (is_moved and has_atoms(model)):  # a moved count means nothing
        rows = np.flatnonzero(known)[some_rows(int(known.sum()), points)]
        y, mean = sample.actual(shown.place)[rows], sample.predicted[rows, shown.place]
        if is_moved:
            here = curve(x[rows])
            y = y * here / mean if model.family.link.is_log else y + here - mean
        scatter(ax, x[rows], y, points, None if sample.censored is None else sample.censored[rows])
        core.append(y)
    if not points or has_atoms(model):
        core.append(_draw_means(ax, sample, shown.place, x, curve))
    Extent.of(ax.yaxis, np.concatenate(core), centre, *band, reach=1).cut(ax)
    label_axis(ax.xaxis, column)
    name = shown.name + " per exposure" * sample.has_exposure + ", adjusted" * has_others
    ax.set_ylabel(plain(name, _LONGEST_LABEL))
    legend_above(ax)
    return ax


def _draw_means(
    ax: Any, sample: Sample, place: int, x: Floats, curve: Callable[[Floats], Floats]
) -> Floats:
    """Draw how far groups of rows lie from their predictions, about the curve."""
    family, mean = sample.model.family, sample.predicted[:, place]
    y = sample.actual(place) if sample.censored is None else sample.imputed
    # On the link scale, a group's residual holds wherever the other inputs are held.
    slope = np.maximum(np.abs(family.link.slope(mean)), 1e-150)
    weight = sample.weight * slope
    bins = bins_with_missing(x, weight, _EVENT_GROUPS if has_atoms(sample.model) else None)
    groups = residuals_of(sample, (y - mean) / slope, weight).grouped(bins, 0.95)
    centres = means_by(bins, x, weight)
    here = curve(np.where(np.isnan(centres), np.nanmin(x), centres))
    heights = here + np.abs(family.link.slope(here)) * [groups.actual, groups.low, groups.high]
    support = 0 if family.positive else -np.inf, 1 if family.weights_are_trials else np.inf
    actual, low, high = heights.clip(*support)
    intervals(ax, centres, low, high, "C1")
    ax.plot(centres, actual, "o", ms=4, color="C1", zorder=4, label="groups of rows")
    return actual


def _used(sample: Sample) -> list[int]:
    return sample.model.schema.sources(leaf_indices("column", *sample.model.equation.expressions()))


def _along(sample: Sample, j: int, values: Floats) -> Floats:
    """Return rows with these values in one column, and each other's median or commonest level."""
    matrix = np.tile(sample.typical, (len(values), 1))
    matrix[:, j] = values
    return sample.model.schema.completed(matrix)
