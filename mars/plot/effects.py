"""Plots of what a spline model does along one feature or two, averaged over the others."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Bools, Floats
from mars.explain.decomposition import Decomposition
from mars.explain.marginals import as_matrix
from mars.explain.report import output_index
from mars.explain.sensitivity import column_importances
from mars.extras import require
from mars.model import FitResult, Model, check_level
from mars.plot.axes import (
    MOST_POINTS,
    jittered,
    label_axis,
    legend_above,
    new_axes,
    scatter,
    some_rows,
)
from mars.plot.bins import MOST_LEVELS, bins_of, means_by
from mars.plot.limits import Extent, central, span
from mars.plot.sample import Output, Sample, chosen_response
from mars.rows import Rows
from mars.spline_equation import evaluate_terms
from mars.splines.result import SplineFit

MOST_PANELS = 12
_CURVE_POINTS = 200
_SURFACE_POINTS, _SAMPLED_POINTS = 100, 25
_PANELS_ACROSS = 3
_TAIL = 0.01  # the share of rows at each end of a feature that does not set the axes' limits
_POINTS_IN_VIEW = 0.9  # the share of partial residuals that do
_ACROSS_BAND = np.linspace(-1, 1, 9)  # where a class's probability is tried for its extremes


class Scale(NamedTuple):
    """What the vertical axis shows: an equation, or the response or class that follows from it."""

    model: Model
    output: Output
    is_link: bool

    @classmethod
    def of(
        cls, fit: FitResult, equations: Sequence[str], output: Any, scale: str = "link"
    ) -> Scale:
        if scale not in ("link", "response"):
            raise ValueError(f"scale must be 'link' or 'response'; got {scale!r}.")
        model = fit.model
        if scale == "response":
            shown = chosen_response(fit, output)
            per_unit = " per exposure" * (model.has_offset and model.family.link.is_log)
            return cls(model, shown._replace(name=shown.name + per_unit), False)
        place = output_index(model, output) if model.classes else chosen_response(fit, output).place
        return cls(model, Output(place, equations[place]), True)

    @property
    def equation(self) -> int:
        return min(self.output.place, len(self.model.covariance) - 1)

    @np.errstate(over="ignore", divide="ignore")
    def heights(self, eta: Floats, shift: Floats | float = 0.0) -> Floats:
        """Return the heights at eta of shape (points, equations), with this one's shifted."""
        eta = eta.copy()
        eta[:, self.equation] += shift
        if self.is_link:
            return eta[:, self.equation]
        if self.model.classes is None:
            return self.model.family.mean(eta)[:, self.output.place]
        return self.model.class_family.probabilities(eta)[:, self.output.place]

    @np.errstate(over="ignore", divide="ignore")
    def band(self, eta: Floats, margin: Floats) -> tuple[Floats, Floats]:
        if self.is_link or eta.shape[1] == 1:  # a middle class of ordered ones rises and falls
            ends = [self.heights(eta, step * margin) for step in _ACROSS_BAND]
        else:
            both = self.model.family.mean_bounds(eta, margin[:, None])
            ends = [end[:, self.equation] for end in both]
        return np.min(ends, axis=0), np.max(ends, axis=0)


class _Panel(NamedTuple):
    extent: Extent
    places: Floats  # of the levels, if the feature has any
    heights: Floats


def leading_columns(fit: SplineFit, count: int | None = None) -> list[int]:
    """Return the most important columns: by default those that matter, up to 12."""
    importances = column_importances(fit)
    count = count or int(np.clip(np.count_nonzero(importances), 1, MOST_PANELS))
    order = np.argsort(-importances, kind="stable").tolist()
    return [j for j in order if fit.column_summary.has(j)][:count]


def working_residuals(sample: Sample, equation: int, averaged: bool = False) -> Rows:
    """Return an equation's residuals on the link scale as y, with weights if they need averaging.

    A censored y is replaced by a draw from beyond its limit.
    """
    model = sample.model
    y = sample.family_y if sample.censored is None else sample.imputed[:, None]
    eta = model.linear_predictor(sample.matrix, sample.offset).reshape(len(y), -1)
    averaged = averaged or sample.is_weighted or sample.censored is not None
    if model.family.link.is_identity and not averaged:
        return Rows(sample.matrix, (y - eta)[:, equation])
    local = model.family.expected(eta, Rows(sample.matrix, y, sample.weight))
    return Rows(sample.matrix, local.residual[:, equation], local.weight[:, equation])


def effects(
    parts: Decomposition,
    columns: Sequence[int],
    rows: Rows | None,
    level: float | None,
    scale: Scale,
    ax: Any,
    points: int = MOST_POINTS,
) -> Any:
    """Draw a panel for each column, on one vertical scale."""
    if level is not None:
        check_level(level)
    if not columns:
        raise ValueError("The model is a constant, so it has no effects to plot.")
    if ax is None:
        across = min(len(columns), 2 if len(columns) == 4 else _PANELS_ACROSS)
        down = -(-len(columns) // across)
        size = 3.6 * across + 0.5, 3 * down
        figure = require("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
        grid = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
        for spare in grid[len(columns) :]:
            spare.remove()
        axes = grid[: len(columns)]
    else:
        axes, across = np.ravel(ax), 1
    if len(axes) != len(columns):
        raise ValueError(f"ax must hold {len(columns)} axes, one a feature; got {len(axes)}.")
    pairs = zip(axes, columns, strict=True)
    panels = [_draw_effect(own, parts, j, rows, level, scale, points) for own, j in pairs]
    extent = Extent.joined([panel.extent for panel in panels])
    for place, (own, panel) in enumerate(zip(axes, panels, strict=True)):
        if len(axes) > 1 and np.ptp(extent.whole):
            own.set_ylim(extent.limits(own.yaxis))
        extent.cut(own, panel.places, panel.heights)
        own.set_ylabel("" if place % across else scale.output.label)
    return axes


def effect(
    parts: Decomposition, j: int, rows: Rows | None, level: float | None, scale: Scale, ax: Any
) -> Any:
    return effects(parts, [j], rows, level, scale, [new_axes(ax)])[0]


def _draw_effect(
    ax: Any,
    parts: Decomposition,
    j: int,
    rows: Rows | None,
    level: float | None,
    scale: Scale,
    points: int,
) -> _Panel:
    column, marginal = parts.model.schema.columns[j], parts.marginal_of(j)
    if column.has_levels:
        grid, note = _grid(parts, j, MOST_LEVELS), ""
    else:
        grid, (first, last), note = _across(ax, parts, j, rows)
    values = np.append(grid, np.nan) if marginal.missing else grid
    basis = parts.mean_terms(j, values)
    eta = basis @ parts.equation.coefs
    centre = scale.heights(eta)
    low, high = scale.band(eta, _margins(parts, j, values, basis, scale.equation, level))
    places, curve = np.arange(len(values) * column.has_levels, dtype=float), slice(len(grid))
    if column.has_levels:
        reach = np.abs([centre - low, high - centre]) if level else None
        ax.errorbar(places, centre, reach, fmt="o", capsize=4, zorder=3)
        ax.set_xlim(-0.5, len(values) - 0.5)
        usual = _common_levels(parts, j, values)
    else:
        knots = np.unique([knot for f in parts.factors_on(j) for _, knot in f.knots])
        _draw_curve(ax, grid, centre[curve], low[curve], high[curve], knots)
        if marginal.missing:
            ax.axhline(centre[-1], color="C1", linestyle="--", linewidth=1, label="if missing")
            legend_above(ax)
        usual = (first <= values) & (values <= last) | np.isnan(values)
    partial = np.empty(0)
    if rows is not None:
        partial = _draw_rows(ax, parts, j, rows, scale, values, eta, points)
    label_axis(ax.xaxis, column, values if column.has_levels else None)
    ax.set_xlabel(ax.get_xlabel() + note)
    core = np.append(centre[usual], central(partial, _POINTS_IN_VIEW))
    return _Panel(
        Extent.of(ax.yaxis, core, centre, low, high, partial), places, centre[: len(places)]
    )


def _margins(
    parts: Decomposition, j: int, values: Floats, basis: Floats, equation: int, level: float | None
) -> Floats:
    model = parts.model
    variance = ((basis @ model.covariance[equation]) * basis).sum(axis=1)
    for each in model.errors.levels if model.errors else ():
        if each.column == j:
            variance += each.variances[each.codes(as_matrix(values, parts.equation.rules))]
    errors = np.outer(np.sqrt(np.maximum(variance, 0)), np.ones(len(model.covariance)))
    return model.half_width(errors, level or 0)[:, equation]


def _across(ax: Any, parts: Decomposition, j: int, rows: Rows | None) -> tuple[Floats, Floats, str]:
    """Keep almost empty tails from filling the horizontal axis.

    Return a grid over the rest, the range of most rows, and a note of how far the others go.
    """
    grid = _grid(parts, j, _CURVE_POINTS)
    if parts.equation.rules.period[j]:
        return grid, grid[[0, -1]], ""
    values = np.empty(0) if rows is None else rows.matrix[:, j].astype(float)
    ends = span(np.append(grid, values))
    inner = np.union1d(_inner_quantiles(parts, j), central(values, 1 - 2 * _TAIL))
    core = inner[[0, -1]] if len(inner) > 1 else ends
    extent, note = Extent.of(ax.xaxis, core, ends, reach=1), ""
    if extent.is_cut.any():
        ax.set_xlim(extent.limits(ax.xaxis))
        low, high = extent.limits(ax.xaxis, margin=0).clip(grid[0], grid[-1])
        grid = np.union1d(np.linspace(low, high, _CURVE_POINTS), parts.edges(j).clip(low, high))
        reached = map(parts.model.schema.columns[j].format, ends[extent.is_cut].tolist())
        note = f"\n(a few rows reach {' and '.join(reached)})"
    return np.union1d(grid, core.clip(grid[0], grid[-1])), core, note


def _inner_quantiles(parts: Decomposition, j: int) -> Floats:
    """Return the training quantiles between the tails, if the model has kept them."""
    if not parts.has_quantiles(j):
        return np.empty(0)
    marginal = parts.marginal_of(j)
    low, high = marginal.quantiles(np.array([_TAIL, 1 - _TAIL]) * (1 - marginal.missing))
    # Between its known quantiles a marginal is even, which would put far too much in a tail.
    known = np.union1d(marginal.lows, marginal.highs)
    return known[(low <= known) & (known <= high)]


def _common_levels(parts: Decomposition, j: int, codes: Floats) -> Bools:
    """Leave out the rarest levels, as far as they hold a tail's share of the rows."""
    marginal = parts.marginal_of(j)
    shares = np.array([marginal.masses[marginal.lows == code].sum() for code in codes])
    shares[np.isnan(codes)] = marginal.missing
    order = np.argsort(shares, kind="stable")
    common = np.empty(len(codes), bool)
    common[order] = shares[order].cumsum() > 2 * _TAIL * shares.sum()
    return common if common.sum() > 1 else shares > 0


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
        return np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS]).astype(float)
    edges = parts.edges(j)
    return np.union1d(np.linspace(edges[0], edges[-1], count), edges)


def _draw_curve(
    ax: Any, x: Floats, centre: Floats, low: Floats, high: Floats, knots: Floats
) -> None:
    if (low < high).any():
        ax.fill_between(x, low, high, color="C0", alpha=0.3, lw=0, zorder=2)
    ax.plot(x, centre, color="C0", zorder=3)
    knots = knots[(x[0] <= knots) & (knots <= x[-1])]
    size = 5 if len(knots) <= 20 else 2
    ax.plot(knots, np.interp(knots, x, centre), "o", color="C0", mfc="white", ms=size, zorder=4)


def _draw_rows(
    ax: Any,
    parts: Decomposition,
    j: int,
    rows: Rows,
    scale: Scale,
    grid: Floats,
    eta: Floats,
    points: int,
) -> Floats:
    """Draw partial residuals about `eta` on the grid, and return their heights.

    They are each row's own, or if the rows have weights, means of similar rows.
    """
    picks = slice(None) if rows.weight is not None else some_rows(len(rows.matrix), points)
    values, period = rows.matrix[picks, j].astype(float), parts.equation.rules.period[j]
    if has_levels := parts.model.schema.columns[j].has_levels:
        places = np.minimum(np.searchsorted(grid, values), len(grid) - 1)
        same = (grid[places] == values) | np.isnan(grid[places]) & np.isnan(values)
        x = np.where(same, places, np.nan)
    else:
        x = values % period if period else values
    known = ~np.isnan(x)
    if not len(x := x[known]):
        return x
    if rows.y is None:
        style = {"color": "0.3", "alpha": 0.3, "transform": ax.get_xaxis_transform()}
        ax.plot(jittered(x) if has_levels else x, np.full(len(x), 0.015), "|", **style)
        return np.empty(0)
    residuals = rows.y[picks][known]
    if rows.weight is not None:
        weight = np.maximum(rows.weight[known], 1e-300)
        bins = bins_of(x, weight, len(grid) if has_levels else None)
        x, residuals = (means_by(bins, each, weight) for each in (x, residuals))
    fitted = eta[np.rint(x).astype(int)] if has_levels else _fitted(parts, j, x)
    partial = scale.heights(fitted, residuals)
    if rows.weight is None:
        scatter(ax, jittered(x) if has_levels else x, partial, points)
    else:
        ax.plot(x, partial, "o", ms=3.5, mew=0, color="0.35", zorder=3)
    return partial


def _fitted(parts: Decomposition, j: int, values: Floats) -> Floats:
    if not parts.sampler_for([j]):
        return parts.averaged([j]).evaluate(as_matrix(values, parts.equation.rules))
    # Sampling is slow, so most rows take the value of a near one.
    distinct, places = np.unique(values, return_inverse=True)
    step = len(distinct) // (2 * _CURVE_POINTS) + 1
    return (parts.mean_terms(j, distinct[::step]) @ parts.equation.coefs)[places // step]
