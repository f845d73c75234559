"""Plots of a model's errors: on each row, and against its size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mars.arrays import Floats, Ints
from mars.explain.report import output_index
from mars.plot.axes import bins_of, jittered, label_axis, new_axes, plain, response_of, scatter
from mars.tables import check_offset


def residuals(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    feature: str | int | None = None,
    offset: Any = None,
    output: Any = None,
    ax: Any = None,
) -> Any:
    """Plot the residuals against the prediction or a feature, with their local means.

    Where the variance depends on the mean, they are Pearson's residuals.

    Parameters
    ----------
    estimator : any fitted estimator of this package
    X, y, offset
        As in `fit`.
    feature : str or int, optional
        The feature to put on the horizontal axis, in place of the prediction.
    output : class label or int, optional
        Which of several classes or responses to show.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_is_fitted(estimator)
    model = estimator.model_
    matrix = model.schema.encode(X)
    means = model.mean(matrix, check_offset(offset, len(matrix))).reshape(len(matrix), -1)
    index = output_index(model, output, means.shape[1])
    mean = means[:, index]
    errors = model.family.observed(response_of(model, y, len(matrix)))[:, index] - mean
    variance = model.family.output(index).variance(mean)
    errors /= np.sqrt(np.maximum(variance, 1e-12))
    j = None if feature is None else model.schema.column_index(feature, "feature")
    x = mean if j is None else matrix[:, j].astype(float)
    known = np.isfinite(x + errors)
    x, errors, codes, ax = x[known], errors[known], None, new_axes(ax)
    if j is not None and model.schema.columns[j].has_levels:
        codes, x = np.unique(x, return_inverse=True)
    scatter(ax, x if codes is None else jittered(x), errors)
    ax.axhline(0, color="black", linewidth=0.8)
    _local_means(ax, x, errors, bins_of(x) if codes is None else x)
    ax.set_ylabel("Pearson residual" if (variance != 1).any() else "residual")
    if j is not None:
        label_axis(ax.xaxis, model.schema.columns[j], codes)
    elif model.classes is not None:
        ax.set_xlabel(f"probability of {plain(model.classes[index - means.shape[1]])}")
    else:
        ax.set_xlabel("prediction")
    ax.legend(loc="upper right")
    return ax


def _local_means(ax: Any, x: Floats, errors: Floats, bins: Ints) -> None:
    counts = np.bincount(bins)
    centres, means, squares = (np.bincount(bins, v) / counts for v in (x, errors, errors**2))
    spread = 2 * np.sqrt(np.maximum(squares - means**2, 0) / np.maximum(counts - 1, 1))
    ax.errorbar(centres, means, spread, fmt="o", ms=4, color="C1", label="local mean ± 2 s.e.")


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
        if every.max() < 1000 * every.min():
            ax.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.set(xlabel="terms", ylabel=ylabel)
    ax.legend()
    return ax
