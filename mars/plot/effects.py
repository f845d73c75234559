"""Plots of what a spline model does along one feature or two, averaged over the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.marginals import as_matrix
from mars.extras import require
from mars.model import Model, check_level
from mars.plot.axes import bins_of, jittered, label_axis, new_axes, plain, scatter, some_rows
from mars.rows import Rows
from mars.spline_equation import evaluate_terms

_CURVE_POINTS = 200
_SURFACE_POINTS, _SAMPLED_POINTS = 100, 25
_MOST_LEVELS = 25
_PANELS_ACROSS = 3
_LONGEST_NAME = 45


class Output(NamedTuple):
    """The output of the equation that is drawn."""

    place: int
    name: str

    @property
    def label(self) -> str:
        return plain(self.name, _LONGEST_NAME)


def working_residuals(model: Model, rows: Rows, output: int) -> Rows:
    """Return one output's residuals on the link scale as y, and their working weights."""
    eta = model.linear_predictor(rows.matrix, rows.offset).reshape(rows.y.shape)
    if model.family.link.is_identity:
        return Rows(rows.matrix, (rows.y - eta)[:, output])
    local = model.family.expected(eta, rows)
    return Rows(rows.matrix, local.residual[:, output], local.weight[:, output])


def effects(
    parts: Decomposition,
    columns: Sequence[int],
    rows: Rows | None,
    level: float | None,
    output: Output,
    ax: Any,
) -> Any:
    """Draw a panel for each column, on one vertical scale."""
    if ax is None:
        across = min(len(columns), 2 if len(columns) == 4 else _PANELS_ACROSS)
        down = -(-len(columns) // across)
        size = 3.6 * across + 0.5, 3 * down
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
        grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for spare in grid[len(columns) :]:
            spare.remove()
        panels = grid[: len(columns)]
    else:
        panels, across = np.ravel(ax), 1
    if len(panels) != len(columns):
        raise ValueError(f"ax must hold {len(columns)} axes, one a feature; got {len(panels)}.")
    for place, (panel, column) in enumerate(zip(panels, columns, strict=True)):
        effect(parts, column, rows, level, output, panel)
        if place % across:
            panel.set_ylabel("")
    return panels


def effect(
    parts: Decomposition, j: int, rows: Rows | None, level: float | None, output: Output, ax: Any
) -> Any:
    if level is not None:
        check_level(level)
    column, ax = parts.model.schema.columns[j], new_axes(ax)
    grid, missing = _grid(parts, j, _CURVE_POINTS), parts.marginal_of(j).missing > 0
    values = np.append(grid, np.nan) if missing else grid
    basis = parts.mean_terms(j, values)
    centre = basis @ parts.equation.coefs[:, output.place]
    variance = ((basis @ parts.model.covariance[output.place]) * basis).sum(axis=1)
    for each in parts.model.errors.levels if parts.model.errors else ():
        if each.column == j:
            variance += each.variances[each.codes(as_matrix(values, parts.equation.rules))]
    errors = np.outer(np.sqrt(np.maximum(variance, 0)), np.ones(len(parts.model.covariance)))
    margin = parts.model.half_width(errors, level or 0)[:, output.place]
    if column.has_levels:
        places = np.arange(len(values), dtype=float)
        ax.errorbar(places, centre, margin if level else None, fmt="o", capsize=4, zorder=3)
        ax.set_xlim(-0.5, len(values) - 0.5)
    else:
        knots = np.unique([knot for f in parts.factors_on(j) for _, knot in f.knots])
        _draw_curve(ax, grid, centre[: len(grid)], margin[: len(grid)], knots)
        if missing:
            ax.axhline(centre[-1], color="C1", linestyle="--", linewidth=1, label="if missing")
            ax.legend(loc="best", fontsize="small")
    if rows is not None:
        _draw_rows(ax, parts, j, rows, output.place, values if column.has_levels else None)
    label_axis(ax.xaxis, column, values if column.has_levels else None)
    ax.set_ylabel(output.label)
    return ax


def surface(parts: Decomposition, pair: tuple[int, int], output: Output, ax: Any) -> Any:
    if pair[0] == pair[1]:
        raise ValueError("A surface needs two different features.")
    columns, ax = [parts.model.schema.columns[j] for j in pair], new_axes(ax)
    if sampler := parts.sampler_for(pair):
        grids = [_grid(parts, j, _SAMPLED_POINTS) for j in pair]
        means = sampler.mean_terms(pair, np.stack(np.meshgrid(*grids), axis=2).reshape(-1, 2))
        heights = (means @ parts.equation.coefs[:, output.place]).reshape(len(grids[1]), -1)
    else:
        grids, rules = [_grid(parts, j, _SURFACE_POINTS) for j in pair], parts.equation.rules
        # Every term is a product, so the surface follows from its factors along each axis.
        across, up = (
            evaluate_terms(parts.averaged_basis([j])[0], rules, as_matrix(grid, rules))
            for j, grid in zip(pair, grids, strict=True)
        )
        scales = parts.averaged_basis(pair)[1]
        heights = (up * (scales * parts.equation.coefs[:, output.place])) @ across.T
    x, y = (np.arange(len(g)) if c.has_levels else g for g, c in zip(grids, columns, strict=True))
    label = output.label
    if ax.name == "3d":
        ax.plot_surface(*np.meshgrid(x, y), heights, cmap="viridis", linewidth=0)
        ax.set_zlabel(label)
    elif any(column.has_levels for column in columns) or min(heights.shape) < 2:
        ax.figure.colorbar(ax.pcolormesh(x, y, heights, shading="nearest"), ax=ax, label=label)
    else:
        ax.figure.colorbar(ax.contourf(x, y, heights, levels=16), ax=ax, label=label)
    for axis, column, grid in zip((ax.xaxis, ax.yaxis), columns, grids, strict=True):
        label_axis(axis, column, grid if column.has_levels else None)
    return ax


def _grid(parts: Decomposition, j: int, count: int) -> Floats:
    """Return the commonest levels, or points over the data's range with every breakpoint."""
    marginal = parts.marginal_of(j)
    if parts.model.schema.columns[j].has_levels:
        seen = ~np.isnan(marginal.lows)
        shares = np.bincount(marginal.lows[seen].astype(int), marginal.masses[seen])
        return np.sort(np.argsort(-shares, kind="stable")[:_MOST_LEVELS]).astype(float)
    edges = parts.edges(j)
    return np.union1d(np.linspace(edges[0], edges[-1], count), edges)


def _draw_curve(ax: Any, x: Floats, centre: Floats, margin: Floats, knots: Floats) -> None:
    if margin.any():
        ax.fill_between(x, centre - margin, centre + margin, color="C0", alpha=0.3, lw=0, zorder=2)
    ax.plot(x, centre, color="C0", zorder=3)
    knots = knots[(x[0] <= knots) & (knots <= x[-1])]
    size = 5 if len(knots) <= 20 else 2
    ax.plot(knots, np.interp(knots, x, centre), "o", color="C0", mfc="white", ms=size, zorder=4)


def _fitted(parts: Decomposition, j: int, values: Floats, output: int) -> Floats:
    if not parts.sampler_for([j]):
        return parts.averaged([j]).evaluate(as_matrix(values, parts.equation.rules))[:, output]
    # Sampling is slow, so most rows take the value of a near one.
    distinct, places = np.unique(values, return_inverse=True)
    step = len(distinct) // (2 * _CURVE_POINTS) + 1
    return (parts.mean_terms(j, distinct[::step]) @ parts.equation.coefs[:, output])[places // step]


def _draw_rows(
    ax: Any, parts: Decomposition, j: int, rows: Rows, output: int, codes: Floats | None
) -> None:
    """Draw partial residuals: each row's own, or under a link, means of similar rows."""
    picks = slice(None) if rows.weight is not None else some_rows(len(rows.matrix))
    values, rules = rows.matrix[picks, j].astype(float), parts.equation.rules
    if codes is None:
        x = values % rules.period[j] if rules.period[j] else values
    else:
        places = np.minimum(np.searchsorted(codes, values), len(codes) - 1)
        same = (codes[places] == values) | np.isnan(codes[places]) & np.isnan(values)
        x = np.where(same, places, np.nan)
    known = ~np.isnan(x)
    if not known.any():
        return
    x = x[known]
    shown = x if codes is None else jittered(x)
    if rows.y is None:
        style = {"color": "0.3", "alpha": 0.3, "transform": ax.get_xaxis_transform()}
        ax.plot(shown, np.full(len(x), 0.015), "|", **style)
        return
    partial = _fitted(parts, j, values[known], output) + rows.y[picks][known]
    if rows.weight is None:
        scatter(ax, shown, partial)
        return
    bins = bins_of(x) if codes is None else np.unique(x, return_inverse=True)[1]
    weight = np.maximum(rows.weight[known], 1e-300)
    means = (np.bincount(bins, weight * v) / np.bincount(bins, weight) for v in (x, partial))
    ax.scatter(*means, s=16, color="0.35", linewidths=0, zorder=3)
