"""How far the numbers of a spline equation may be rounded.

With P the inverse of the coefficients' covariance, a row with term values t has a standard error
of at least |t[m]| / sqrt(P[m, m]), for every m. So a step in that proportion to 1 / sqrt(P[m, m])
is a small part of the standard error at every row, however the terms cancel. The intercept's t is
1, which gives the least standard error of any row, and that limits the steps of all other numbers.
"""

from collections import defaultdict
from functools import partial
from math import floor, inf, isfinite, log10, prod, sqrt

import numpy as np

from mars.arrays import Floats
from mars.explain.marginals import as_matrix
from mars.export.readable import Addend
from mars.expressions.equation import evaluate
from mars.factors import Factor, Label
from mars.spline_equation import evaluate_terms
from mars.splines.result import SplineFit
from mars.tables.times import SECONDS
from mars.terms import Term

_STEP = 0.3  # of a standard error, at most. Rounding then errs by half of that, or far less.
_EXACT = 1e-9  # of the equation's spread: a smaller standard error is that of the arithmetic
_EXACT_ERROR = 1e-5  # of the spread: stands in for it, and gives about six digits
_ARITHMETIC = 1e-13  # relative error of an intercept
_NEGLIGIBLE = 1e-3  # of a step: a smaller number is written as 0
_LEAST_EIGENVALUE = 1e-12  # of a correlation matrix
_MOST_DIGITS = 17  # that a float has
_GRID = 33  # points along a column, at which a factor's greatest size is sought


class Rounding:
    """Rounds to `digits` significant digits, or by default to what the data support.

    `spreads` has the standard deviation of each output's equation.
    """

    def __init__(self, fit: SplineFit, spreads: Floats, digits: int | None) -> None:
        self._fit, self._digits = fit, digits and min(digits, _MOST_DIGITS)
        self._heights = _heights(fit)
        self._steps: dict[int, float] = {}  # by which each column may move, as `labels` finds
        equation = fit.equation
        self._alone = np.zeros_like(equation.coefs)  # each one's error, were the others known
        for output, covariance in enumerate(fit.model.covariance):
            own = np.union1d([0], np.flatnonzero(equation.coefs[:, output]))
            self._alone[own, output] = _conditional_errors(covariance[np.ix_(own, own)])
        intercepts = abs(equation.coefs[0])
        noise = _ARITHMETIC * intercepts
        is_exact = self._alone[0] <= np.maximum(_EXACT * spreads, noise / 100)
        stand_in = _EXACT_ERROR * np.where(spreads > 0, spreads, intercepts)
        self._least = np.where(is_exact, np.maximum(stand_in, noise), self._alone[0])

    def total(self, value: float, output: int) -> float:
        """Round a number on the scale of an output, such as its intercept."""
        return self._rounded(value, _STEP * self._least[output])

    def thresholds(self) -> list[float]:
        """Round the thresholds between ordered classes, and keep a rare class's two apart."""
        thresholds = self._fit.model.family.thresholds
        step = min(_STEP * self._least[0], np.diff(thresholds).min(initial=inf) / 10)
        return [self._rounded(value, step) for value in thresholds]

    def coefs(self, addend: Addend, output: int) -> list[float]:
        height = prod(self._heights[f] for f in addend.factors)
        error = self._least[output] / height if height else 0.0
        if addend.row is not None:
            error = max(error, self._alone[addend.row, output])
        step, values = _STEP * error * addend.scale, addend.coefs.tolist()
        return [self._rounded(value, step, max(map(abs, values))) for value in values]

    def _rounded(self, value: float, step: float, size: float | None = None) -> float:
        if self._digits:
            return float(f"{value:.{self._digits}g}")
        return _to_step(value, step, abs(value) if size is None else size)

    def labels(self) -> dict[int, Label]:
        """Return each used column's name, and the writer of its knots, fill and bounds."""
        equation, schema = self._fit.equation, self._fit.model.schema
        names = schema.names
        # By column and place: the squares of how far each output moves with it, at most.
        pulls = defaultdict[int, dict[float, Floats]](dict)
        for term, coefs in zip(equation.terms, equation.coefs[1:], strict=True):
            for factor in term.factors:
                rest = prod(self._heights[f] for f in term.factors if f is not factor)
                for j, x in factor.knots or [(j, factor.origin) for j in factor.columns]:
                    pull = coefs * rest * self._heights[factor.slope(j)]
                    pulls[j][x] = pulls[j].get(x, 0) + (pull / self._least.clip(1e-300)) ** 2
        labels = {j: Label(names[j], self._writer(j, own)) for j, own in pulls.items()}
        for j in schema.inputs(pulls):  # a source's fill and bounds
            labels.setdefault(j, Label(names[j], schema.columns[j].format))
        return labels

    def weights(self, j: int) -> list[float]:
        """Return a score's weights. Together they move it by no more than its knots may move."""
        summary, addends = self._fit.column_summary, self._fit.model.schema.formulas[j].args
        ends, step = np.array([summary.low, summary.high]), self._steps[j] / sqrt(len(addends))
        return [
            self._rounded(weight.value, step / np.abs(evaluate(feature, ends)).max())
            for weight, feature in (each.args for each in addends)
        ]

    def _writer(self, j: int, pulls: dict[float, Floats]) -> partial[str]:
        summary = self._fit.column_summary
        span, places = float(summary.high[j] - summary.low[j]) or inf, sorted(pulls)
        gaps = np.diff([-inf, *places, inf])

        def step(gap: float, pull: Floats) -> float:
            if self._digits:  # more digits only where knots would run together
                return min(gap, span / 10)
            return min(gap / 10, span / 100, _STEP / max(float(np.sqrt(pull.max())), 1e-300))

        steps = {x: step(min(gaps[k : k + 2]), pulls[x]) for k, x in enumerate(places)}
        # A fill or a bound moves all the column's factors at once.
        self._steps[j] = step(inf, np.sum(list(pulls.values()), axis=0))
        return partial(self._place, j, steps, self._steps[j])

    def _place(self, j: int, steps: dict[float, float], default: float, value: float) -> str:
        column, step = self._fit.model.schema.columns[j], steps.get(value, default)
        if not isfinite(value):
            return str(value)
        if column.has_levels:
            return column.format(value)
        if column.kind != "number":
            step /= 10.0 ** ((self._digits or 1) - 1)
            unit = next((s for s in SECONDS.values() if s <= min(step, SECONDS["day"])), 0)
            return column.format(round(value / unit) * unit if unit else _to_step(value, step, inf))
        if self._digits and value:
            step = min(step, abs(value) * 10.0 ** (1 - self._digits) * (1 + 1e-15))
            return number_text(_to_step(value, step, inf))
        return number_text(_to_step(value, step, abs(value)))


def number_text(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


def _to_step(value: float, step: float, size: float) -> float:
    """Round to a power of ten within `step`, but keep two digits of a number of this size."""
    if not size or size < _NEGLIGIBLE * step < inf:
        return 0.0
    step = min(step, size / 10)
    return round(float(value), -floor(log10(step))) if 0 < step < inf else value


def _conditional_errors(covariance: Floats) -> Floats:
    """Return 1 / sqrt(P[m, m]), which is about 0 where the covariance ties m to others."""
    scale = np.sqrt(np.diag(covariance).clip(0))
    free, errors = (scale > 0) & np.isfinite(scale), np.zeros(len(scale))
    correlation = covariance[np.ix_(free, free)] / scale[free] / scale[free, None]
    values, vectors = np.linalg.eigh(correlation)
    errors[free] = scale[free] / np.sqrt(vectors**2 @ (1 / values.clip(_LEAST_EIGENVALUE)))
    return errors


def _heights(fit: SplineFit) -> dict[Factor | None, float]:
    """Return the greatest size over the training range of each factor, and of its slopes."""
    rules = fit.equation.rules
    heights: dict[Factor | None, float] = {None: 0.0}  # the slope of a factor that has none
    groups = defaultdict[tuple[int, ...], set[Factor]](set)
    for factor in (f for term in fit.equation.terms for f in term.factors):
        slopes = filter(None, map(factor.slope, factor.columns))
        groups[factor.columns] |= {factor, *slopes}
    for columns, factors in groups.items():
        points = np.concatenate([_points(fit, j, factors) for j in columns])
        values = evaluate_terms([Term((f,)) for f in factors], rules, as_matrix(points, rules))
        heights |= dict(zip(factors, abs(values).max(axis=0).tolist(), strict=True))
    return heights


def _points(fit: SplineFit, j: int, factors: set[Factor]) -> Floats:
    if levels := fit.model.schema.columns[j].levels:
        return np.append(np.arange(len(levels)), np.nan)
    low, high = fit.column_summary.low[j], fit.column_summary.high[j]
    knots = [x for factor in factors for k, x in factor.knots if k == j]
    if max(knots, default=low) >= high:  # a term that steers a forecast lies beyond the data
        high += high - low
    return np.concatenate([np.linspace(low, high, _GRID), knots, [np.nan]])
