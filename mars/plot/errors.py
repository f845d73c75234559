"""Plots of a model's errors: on each row, and against its size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from mars.arrays import Floats
from mars.plot.axes import (
    MOST_POINTS,
    intervals,
    jittered,
    label_axis,
    label_log_axis,
    label_places,
    legend_above,
    new_axes,
    plain,
    scatter,
    space_ticks,
)
from mars.plot.bins import bands_of, bins_with_missing, means_by, members
from mars.plot.limits import Extent, central
from mars.plot.outcomes import Quantiles, residuals_of
from mars.plot.sample import Sample, chosen_response, has_atoms

_ROWS_FOR_RANGES = 80  # four groups of 20, the fewest that have a 5% quantile


def residuals(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    feature: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    censored: Any = None,
    output: Any = None,
    ax: Any = None,
) -> Any:
    """Plot the residuals against the prediction or a feature, with their local means.

    Where the variance depends on the mean or the weight, they are Pearson's residuals. With
    censored rows they are quantile residuals, and a censored row's is drawn from beyond its limit.

    Parameters
    ----------
    estimator : any fitted estimator of this package
    X, y, sample_weight, offset, censored
        As in `fit`.
    feature : str, int or array of shape (rows,), optional
        The feature to put on the horizontal axis, in place of the prediction.
    output : class label, name or int, optional
        Which of several classes or responses to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(estimator)
    sample = Sample.of(estimator._fitted(), X, y, sample_weight, offset, censored)
    return draw_residuals(sample, feature, output, MOST_POINTS, ax)


def draw_residuals(sample: Sample, feature: Any, output: Any, points: int, ax: Any) -> Any:
    """Draw up to `points` rows, or without any, the ranges that hold most of them."""
    shown = chosen_response(sample.fit, output)
    name, errors, weight = _residuals(sample, shown.place)
    expected, exposure = sample.rates(shown.place)
    column, x = (None, expected) if feature is None else sample.feature(feature)
    labels, ax = None, new_axes(ax)
    if column and column.has_levels:
        bins, labels = bands_of(column, x, exposure, 0)
        x = bins.astype(float)
    else:
        bins = bins_with_missing(x, exposure)  # whose mean x is NaN, so they are not drawn
    centres = means_by(bins, x, exposure)
    local = residuals_of(sample, errors, weight)
    groups = local.grouped(bins, 0.95)
    if points:
        scatter(ax, x if labels is None else jittered(x), errors, points, sample.censored)
    elif len(x) >= _ROWS_FOR_RANGES and not has_atoms(sample.model):  # whose quantiles jump
        _draw_spread(ax, centres, [errors[rows] for rows in members(bins)])
    ax.axhline(0, color="black", linewidth=0.8)
    intervals(ax, centres, groups.low, groups.high, "C1")
    centre = f"{local.quantile:g} quantile" if isinstance(local, Quantiles) else "mean"
    ax.plot(centres, groups.actual, "o", ms=4, color="C1", label=f"local {centre}, 95% interval")
    if not points and has_atoms(sample.model):  # one unlikely event has a huge residual
        ends = np.append(groups.low, groups.high)
        Extent.of(ax.yaxis, central(ends, 0.9), ends, reach=1).cut(ax, centres, groups.actual)
    ax.set_ylabel(name)
    if column is None:
        prediction = "prediction" + " per exposure" * sample.has_exposure
        classes = sample.model.classes
        ax.set_xlabel(f"probability of {plain(classes[shown.place])}" if classes else prediction)
        space_ticks(ax.xaxis)
    elif labels is None:
        label_axis(ax.xaxis, column)
    else:
        label_places(ax.xaxis, labels)
        ax.set_xlabel(plain(column.name))
    legend_above(ax)
    return ax


def _residuals(sample: Sample, place: int) -> tuple[str, Floats, Floats]:
    """Return the residuals' name and values, and their weights in a local mean."""
    if sample.censored is not None:
        return "quantile residual", ndtri(sample.ranks), sample.weight
    mean, family = sample.predicted[:, place], sample.model.family
    if sample.model.classes is not None:
        variance, factor = mean * (1 - mean), np.ones(1)
    elif sample.has_trials:
        variance, factor = family.variance(mean), 1 / sample.observations
    else:
        variance = family.output(place).variance(mean)
        weighting = sample.errors.weighting
        factor = np.ravel(weighting.factor(sample.weight) if sample.is_weighted else 1.0)
    variance = variance * factor
    scale = np.sqrt(np.maximum(variance, 1e-12))
    name = "Pearson residual" if (variance != 1).any() else "residual"
    # So weighted, a group's mean is zero where its actual total is the expected one.
    return name, (sample.actual(place) - mean) / scale, sample.weight * scale


def _draw_spread(ax: Any, x: Floats, groups: list[Floats]) -> None:
    ends = np.transpose([np.quantile(errors, [0.05, 0.95, 0.25, 0.75]) for errors in groups])
    if len(x) == 1:
        ax.vlines(x, *ends[:2], color="0.88", linewidth=20, zorder=0, label="90% of rows")
        return
    ax.fill_between(x, *ends[:2], color="0.88", linewidth=0, label="90%, 50% of rows")
    ax.fill_between(x, *ends[2:], color="0.74", linewidth=0)


def paths(curves: Mapping[tuple[str, str], Floats], chosen: int, ylabel: str, ax: Any) -> Any:
    """Draw errors against size; `curves` is keyed by the pass and the kind of error."""
    ax, kinds = new_axes(ax), list(dict.fromkeys(kind for _, kind in curves))
    for (stage, kind), errors in curves.items():
        sizes = np.arange(1, len(errors) + 1)
        style = "--" if stage == "forward" else "-"
        shown = np.where(np.isfinite(errors), errors, np.nan)
        color, marker = f"C{kinds.index(kind)}", "." if len(sizes) <= 40 else ""
        ax.plot(sizes, shown, style, marker=marker, color=color, label=f"{kind}, {stage}")
    ax.axvline(chosen, color="0.5", linestyle=":", label=f"chosen: {chosen} terms")
    every = np.concatenate(list(curves.values()))
    every = every[np.isfinite(every)]
    if every.min() > 0 and every.max() > 10 * every.min():
        ax.set_yscale("log")
        label_log_axis(ax.yaxis)
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="terms", ylabel=ylabel)
    ax.legend()
    return ax
