"""A spline model as a rating table or a scorecard: a base rate, and a relativity for each band."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product
from math import log, prod
from numbers import Integral
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.bands import (
    Bands,
    best_cuts,
    level_bands,
    number_bands,
    round_cuts,
    slice_means,
)
from mars.explain.inference import Linearised, critical_value, ratio_notes, spline_linearised
from mars.explain.marginals import BLOCK_ROWS
from mars.explain.report import Report, group_name
from mars.explain.sums import addends_of, sum_of
from mars.expressions.equation import evaluate
from mars.splines.result import SplineFit
from mars.splines.summary import wrapped
from mars.stats.errors import Errors

_MOST_CELLS = 200_000
_SETTINGS = 32  # rows of X, along which a feature's effect is traced
_LEAST_GAIN = 0.05  # of the variance of eta, over the most bands squared: what one more must save
_USUAL_SCALE = 600.0, 50.0  # a score, and the odds against the event at it


class RatingTable(Report):
    """A `Report` that knows how far it departs from the model, on the rows it was made for.

    Attributes
    ----------
    mean_departure, max_departure : float
        The exposure-weighted mean and the largest size of the difference: in points for a
        scorecard, as a share under a log or a logit link, and otherwise on the link scale.
    """

    mean_departure = max_departure = np.nan
    _most_rows = 500


class _Rater:
    """The bands of each feature, and the equation on rows that differ from the base in a few."""

    def __init__(self, fit: SplineFit, matrix: Floats, weight: Floats, most_bands: int) -> None:
        self._fit, self._schema, self._weight = fit, fit.model.schema, weight
        self._free = sum_of(fit.equation, addends_of(fit.equation))
        # A log or a sine is rated with its column, but a ratio or a score is a feature itself.
        owners = {j: self._schema.sources([j]) for j in self._schema.generated}
        self._followers = {j: own[0] for j, own in owners.items() if len(own) == 1}
        groups = {
            tuple(sorted({self._followers.get(j, j) for j in term.columns}))
            for term in fit.equation.terms
        }
        parts = {c for g in groups for k in range(len(g)) for c in combinations(g, k + 1)}
        self.components = [(), *sorted(parts, key=lambda each: (len(each), each))]
        self._settings = matrix[np.linspace(0, len(matrix) - 1, _SETTINGS).astype(np.intp)]
        eta = self._free.evaluate(matrix)[:, 0]
        spread = np.average((eta - np.average(eta, weights=weight)) ** 2, weights=weight)
        self.bands = {
            j: self._bands(j, matrix[:, j], most_bands, _LEAST_GAIN * spread / most_bands**2)
            for (j,) in (each for each in parts if len(each) == 1)
        }
        self._base = fit.equation.rules.fill.copy()
        for j, own in self.bands.items():
            self._base[j] = own.points[np.bincount(own.of_rows, weight).argmax()]

    def _bands(self, j: int, values: Floats, most: int, least_gain: float) -> Bands:
        column, equation = self._schema.columns[j], self._fit.equation
        has_missing = bool(self._fit.column_summary.missing[j])
        if column.has_levels:
            return level_bands(column, values, has_missing)
        if period := equation.rules.period[j]:
            values = wrapped(values, period)
            column = column if column.kind == "number" else replace(column, kind="duration")
        present, cuts = ~np.isnan(values), np.empty(0)
        x, weight = values[present], self._weight[present]
        if weight.any() and np.ptp(x):
            knots = [k for t in equation.terms for f in t.factors for c, k in f.knots if c == j]
            cuts = round_cuts(column, x, weight, knots)
            slices = cuts.searchsorted(x, "right")
            rows = np.tile(self._settings, (len(cuts) + 1, 1))
            rows[:, j] = slice_means(slices, x, weight).repeat(_SETTINGS)
            effects = self._free.evaluate(self._completed(rows)).reshape(-1, _SETTINGS)
            cuts = cuts[
                best_cuts(effects - effects[0], np.bincount(slices, weight), most, least_gain)
            ]
        return number_bands(column, values, self._weight, cuts, has_missing, equation.rules.fill[j])

    def _completed(self, rows: Floats) -> Floats:
        for j in self._followers:
            rows[:, j] = evaluate(self._schema.formulas[j], rows)
        return rows

    def shape(self, columns: tuple[int, ...]) -> list[int]:
        return [len(self.bands[j].points) for j in columns]

    def relativities(self, columns: tuple[int, ...], errors: Linearised) -> Iterator[Floats]:
        """Yield blocks of each cell's value and variance: what the smaller components leave.

        That is a sum of the equation's values with alternating signs, over the subsets of the
        columns that leave their base.
        """
        cells = np.reshape(
            [*product(*(self.bands[j].points for j in columns))], (prod(self.shape(columns)), -1)
        )
        for block in np.split(cells, range(BLOCK_ROWS, len(cells), BLOCK_ROWS)):
            corners = []
            for moves in product([True, False], repeat=len(columns)):
                rows = np.tile(self._base, (len(block), 1))
                rows[:, columns] = np.where(moves, block, rows[:, columns])
                corners.append(self._completed(rows))
            value = _differenced([self._free.evaluate(rows) for rows in corners])
            if len(columns) == 1:
                variance = errors.of_contrast(*corners)
            else:
                variance = errors.variance(_differenced([*map(errors.jacobian, corners)]))
            yield np.hstack([value, variance])

    def base_shift(self) -> tuple[float, float]:
        """Return what the base has beyond the equation, on the link scale, and its variance."""
        model = self._fit.model
        family, variance = model.family, (model.errors or Errors()).eta_variance(self._base[None])
        if model.threshold_errors:
            return -family.thresholds[0], float(np.sum(variance) + model.threshold_errors.own[0, 0])
        # The equation of a time is its location, which lies some way from its log mean.
        shift = np.log(family.mean(np.zeros((1, 1)))).item() if family.link.is_log else 0.0
        return shift, float(np.sum(variance))

    def cells_of_rows(self, columns: tuple[int, ...]) -> np.ndarray:
        if not columns:
            return np.zeros(len(self._weight), np.intp)
        return np.ravel_multi_index([self.bands[j].of_rows for j in columns], self.shape(columns))


def _differenced(corners: list[Floats]) -> Floats:
    """Subtract in pairs, so that a cell with a feature at its base comes out as exactly 0."""
    while len(corners) > 1:
        corners = [a - b for a, b in zip(corners[::2], corners[1::2], strict=True)]
    return corners[0]


def rating_table(
    fit: SplineFit, matrix: Floats, weight: Floats | None, bands: int, level: float, points: Any
) -> RatingTable:
    model, reach = fit.model, critical_value(fit.model, level)
    if len(model.dispersion) > 1:
        raise ValueError("rating_table needs one equation: fit one response, or two classes.")
    if not isinstance(bands, Integral) or bands < 2:
        raise ValueError(f"bands must be an integer, 2 or more; got {bands!r}.")
    if not len(matrix):
        raise ValueError("X has no rows, so there is no exposure to band.")
    scale = None if points is None else _scale(points, model.family.link.name)
    weight = np.ones(len(matrix)) if weight is None else weight
    rater, errors = _Rater(fit, matrix, weight, bands), spline_linearised(fit)
    if (cells := sum(prod(rater.shape(each)) for each in rater.components)) > _MOST_CELLS:
        raise ValueError(
            f"The table would have {cells:,} rows, and the limit is {_MOST_CELLS:,}. Lower bands, "
            "or fit with a lower max_degree."
        )
    rated, parts, (shift, of_shift) = np.zeros(len(matrix)), [], rater.base_shift()
    for columns in rater.components:
        value, variance = np.vstack([*rater.relativities(columns, errors)]).T
        if not columns:
            value, variance = value + shift, variance + of_shift
        cell, half = rater.cells_of_rows(columns), reach * np.sqrt(np.maximum(variance, 0))
        own = _named_cells(rater, columns, group_name(model.schema, columns))
        own |= {"relativity": value, "low": value - half, "high": value + half}
        own["exposure"] = np.bincount(cell, weight, len(value))
        if scale:
            origin, slope = 0.0 if columns else scale[0], scale[1]
            own["points"] = np.round(origin + slope * value).astype(int)
            value = (own["points"] - origin) / slope
        rated += value[cell]
        parts.append(own)
    table = RatingTable({name: np.concatenate([own[name] for own in parts]) for name in parts[0]})
    if model.class_order:
        table["band"][0] = f"above {model.class_order[0]}"
    gaps = rated - shift - model.equation.evaluate(matrix)[:, 0]
    form = "{:.3g}"
    with np.errstate(over="ignore"):
        if model.family.link.is_unit_free:
            table.update({name: np.exp(table[name]) for name in ("relativity", "low", "high")})
            gaps, form = (gaps * scale[1], "{:.1f} points") if scale else (np.expm1(gaps), "{:.1%}")
    table.mean_departure = float(np.average(np.abs(gaps), weights=weight))
    table.max_departure = float(np.abs(gaps[weight > 0]).max())
    mean, most = map(form.format, (table.mean_departure, table.max_departure))
    table.notes = (
        *ratio_notes(model, "Relativities"),
        *([f"More points mean {'lower' if scale[1] < 0 else 'higher'} odds."] if scale else []),
        f"The table departs from the model by {mean} on average, and by at most {most}.",
    )
    return table


def _named_cells(rater: _Rater, columns: tuple[int, ...], name: str) -> dict[str, np.ndarray]:
    own = [rater.bands[j] for j in columns]
    labels = [" × ".join(each) for each in product(*(bands.labels for bands in own))]
    blank = np.full(len(labels), np.nan)
    return {
        "feature": np.full(len(labels), name or "(base)", object),
        "band": np.array(labels, object),
        "start": own[0].starts if len(own) == 1 else blank,
        "end": own[0].ends if len(own) == 1 else blank,
    }


def _scale(points: Any, link: str) -> tuple[float, float]:
    """Return the score at even odds, and the points for a unit of the log odds."""
    if link != "logit":
        raise ValueError(f"points needs a model of odds, but this one has the {link} link.")
    given = np.atleast_1d(points)
    if given.dtype.kind in "fiu" and given.shape in ((1,), (3,)) and np.isfinite(given).all():
        score, odds, double = [*_USUAL_SCALE, *given.tolist()][-3:]
        if odds > 0 and double:
            return score - double * log(odds) / log(2), -double / log(2)
    raise ValueError(
        "points must be the points that double the odds, or (score, odds, points to double), such "
        f"as (600, 50, 20); got {points!r}."
    )
