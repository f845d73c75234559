"""Plots of actual against expected outcomes: by the prediction, by its rank and by a feature."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mars.arrays import Floats, Ints
from mars.model import check_level
from mars.plot.axes import (
    intervals,
    label_places,
    legend_above,
    new_axes,
    plain,
    some_rows,
    space_ticks,
)
from mars.plot.bins import bands_of, bins_of, check_bins, means_by, members
from mars.plot.limits import Extent
from mars.plot.outcomes import Censored, Groups, Outcomes, Quantiles, outcomes_of, wilson
from mars.plot.sample import Sample, chosen_response, responses

_BINS, _RISK_GROUPS = 10, 4
_MOST_CLASSES = 10  # as many as there are colours
_TIMES = 80  # at which survival curves are drawn
_ROWS_A_CURVE = 2000  # whose mean survival is that of their group to about 0.003
_LONGEST_LABEL = 60
_REFERENCE: dict[str, Any] = {"color": "0.4", "linestyle": "--", "linewidth": 0.8, "zorder": 1}


def calibration(sample: Sample, bins: int | None, level: float, output: Any, ax: Any) -> Any:
    check_level(level)
    check_bins(_BINS if bins is None else bins)
    if output is None and len(sample.model.classes or ()) > 2:
        return _of_classes(sample, bins or _BINS, level, new_axes(ax))
    outcomes, ax = outcomes_of(sample, chosen_response(sample.fit, output)), new_axes(ax)
    if isinstance(outcomes, Censored):
        return _of_survival(sample, outcomes, bins or _RISK_GROUPS, level, ax)
    ranks = _ranked(outcomes, bins or _BINS)
    ax.set_xlabel(plain(f"expected {outcomes.name}", _LONGEST_LABEL))
    if isinstance(outcomes, Quantiles):
        expected = means_by(ranks, outcomes.expected, outcomes.exposure)
        exposure = np.bincount(ranks, outcomes.exposure)
        _draw_groups(ax, Groups(exposure, expected, *outcomes.coverage(ranks, level)), "C0")
        ax.axhline(outcomes.quantile, **_REFERENCE)
        ax.set_ylabel("share of rows below the prediction")
    else:
        _draw_groups(ax, outcomes.grouped(ranks, level), "C0")
        _draw_diagonal(ax)
        ax.set_ylabel("actual")
    space_ticks(ax.xaxis)
    return ax


def lift(
    sample: Sample, bins: int, level: float, output: Any, horizon: float | None, ax: Any
) -> Any:
    check_level(level)
    check_bins(bins)
    outcomes = outcomes_of(sample, chosen_response(sample.fit, output), horizon)
    groups = outcomes.grouped(_ranked(outcomes, bins), level)
    labels = [str(rank + 1) for rank in range(len(groups.actual))]
    ax = _draw_bands(new_axes(ax), sample, outcomes, groups, labels, len(labels))
    ax.axhline(np.average(groups.expected, weights=groups.exposure), **_REFERENCE)
    ax.set_xlabel("group, from the lowest prediction to the highest")
    return ax


def actual_expected(
    sample: Sample,
    feature: Any,
    bins: int,
    level: float,
    output: Any,
    horizon: float | None,
    ax: Any,
) -> Any:
    check_level(level)
    check_bins(bins)
    outcomes = outcomes_of(sample, chosen_response(sample.fit, output), horizon)
    column, values = sample.feature(feature)
    bands, labels = bands_of(column, values, outcomes.exposure, bins)
    ordered = 0 if column.kind == "category" else len(labels) - int(np.isnan(values).any())
    ax = _draw_bands(
        new_axes(ax), sample, outcomes, outcomes.grouped(bands, level), labels, ordered
    )
    ax.set_xlabel(plain(column.name))
    return ax


def _ranked(outcomes: Outcomes, count: int) -> Ints:
    return bins_of(outcomes.expected, outcomes.exposure, count)


def _of_classes(sample: Sample, count: int, level: float, ax: Any) -> Any:
    """Draw each of the commonest classes against the rest."""
    classes, points = sample.model.classes or (), []
    totals = np.bincount(sample.y, sample.weight, len(classes))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    for color, place in enumerate(shown):
        outcomes = outcomes_of(sample, responses(sample.fit)[place])
        groups = outcomes.grouped(_ranked(outcomes, count), level)
        ax.plot(groups.expected, groups.actual, color=f"C{color}", linewidth=0.8)
        points.append(_draw_groups(ax, groups, f"C{color}"))
    _draw_diagonal(ax)
    title = f"{len(shown)} of {len(classes)} classes" if len(shown) < len(classes) else None
    labels = [plain(classes[place]) for place in shown]
    ax.legend(points, labels, title=title, loc="upper left", fontsize="small")
    ax.set(xlabel="expected probability", ylabel="actual")
    return ax


def _of_survival(sample: Sample, outcomes: Censored, count: int, level: float, ax: Any) -> Any:
    """Draw each risk group's Kaplan-Meier curve, and the mean of its predicted curves."""
    y = outcomes.actual
    times = np.linspace(y.min(), np.quantile(y, 0.99, method="higher"), _TIMES)
    for place, rows in enumerate(members(_ranked(outcomes, count))):
        survival, color = outcomes.survival(rows), f"C{place}"
        shares, counts = np.transpose([survival.at(time) for time in times])
        seen, low, high = wilson(shares, counts, level)
        ax.fill_between(times, low, high, step="post", color=color, alpha=0.15, linewidth=0)
        ax.step(times, seen, where="post", color=color, linewidth=1.2, label="Kaplan–Meier")
        rows = rows[some_rows(len(rows), _ROWS_A_CURVE)]
        curves = sample.distribution(rows).sf(times[:, None])
        predicted = np.average(curves, axis=1, weights=outcomes.exposure[rows])
        ax.plot(times, predicted, "--", color=color, linewidth=1.2, label="predicted")
    ax.legend(handles=ax.lines[-2:], loc="best", fontsize="small")
    space_ticks(ax.xaxis)
    ax.set(xlabel=responses(sample.fit)[0].label, ylabel="share above, by risk group")
    return ax


def _draw_groups(ax: Any, groups: Groups, color: str) -> Any:
    """Draw actual against expected, with each point's area in proportion to its exposure."""
    intervals(ax, groups.expected, groups.low, groups.high, color)
    areas = np.maximum(30 * groups.exposure / groups.exposure.max(), 4)
    return ax.scatter(groups.expected, groups.actual, s=areas, color=color, zorder=3)


def _draw_diagonal(ax: Any) -> None:
    ends = ax.dataLim.min.min(), ax.dataLim.max.max()
    ax.plot(ends, ends, **_REFERENCE)


def _draw_bands(
    ax: Any, sample: Sample, outcomes: Outcomes, groups: Groups, labels: Sequence[str], ordered: int
) -> Any:
    """Draw actual and expected over bars of exposure. A line joins the first `ordered` bands."""
    places = np.arange(len(labels))
    _draw_exposure(ax, groups.exposure, _exposure_name(sample, outcomes))
    intervals(ax, places, groups.low, groups.high, "C0")
    ax.plot(places, groups.actual, "o", color="C0", ms=4.5, zorder=4, label="actual")
    ax.plot(places, groups.expected, "_", color="C1", ms=11, mew=2, zorder=3, label="expected")
    ax.plot(places[:ordered], groups.expected[:ordered], color="C1", linewidth=1)
    centres = np.append(groups.actual, groups.expected)
    usual = np.tile(groups.exposure >= 0.1 * groups.exposure.mean(), 2)
    extent = Extent.of(ax.yaxis, centres[usual], centres, groups.low, groups.high, reach=2)
    extent.cut(ax, places, groups.actual)
    label_places(ax.xaxis, labels)
    ax.set(xlim=(-0.6, len(labels) - 0.4), ylabel=plain(outcomes.name, _LONGEST_LABEL))
    legend_above(ax)
    return ax


def _exposure_name(sample: Sample, outcomes: Outcomes) -> str:
    if outcomes.exposure is not sample.weight:
        return "exposure"
    return "weight" if sample.is_weighted else "rows"


def _draw_exposure(ax: Any, exposure: Floats, name: str) -> None:
    """Draw bars behind the lowest third of the axes, with their own scale on the right."""
    unit = 3 * exposure.max()
    heights = np.column_stack([exposure, np.zeros(len(exposure))]).ravel()[:-1]
    edges = (np.arange(len(exposure))[:, None] + [-0.4, 0.4]).ravel()
    # An inset, unlike a twin, leaves the caller's figure with the axes that it had.
    bars = ax.inset_axes((0, 0, 1, 1), zorder=0, sharex=ax, frameon=False)
    bars.stairs(heights, edges, fill=True, color="0.88", label=name)
    bars.xaxis.set_visible(False)
    bars.yaxis.set(ticks_position="right", label_position="right")
    ticks = bars.yaxis.get_major_locator()
    ticks.set_params(nbins=2, integer=name == "rows", min_n_ticks=1)
    bars.set_yticks([tick for tick in ticks.tick_values(0, unit / 3) if tick <= unit / 2])
    bars.tick_params(colors="0.45", labelsize="small")
    bars.set_ylim(0, unit)
    bars.set_ylabel(name, color="0.45", loc="bottom", fontsize="small")
