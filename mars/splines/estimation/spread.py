"""How the noise changes from row to row: a small additive model of the residuals' size."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation, Spread
from mars.splines.complexity import gcv
from mars.splines.search.forward import forward_pass
from mars.splines.settings import Settings
from mars.splines.working import Working, start_working
from mars.stats.design import row_sum
from mars.stats.errors import Weighting
from mars.stats.families import Family, Gaussian
from mars.stats.robust import winsorised
from mars.terms import used_columns

_SEARCH = Settings(max_degree=1, max_terms=4)
_ROUNDING = 1e-13  # of the largest fitted value
_SIGNIFICANT = 6.0  # squared standard errors of the slope on the fitted value
_SMALLEST_ROOT, _LARGEST_ROOT = 0.35, 4.0  # relative to the mean; the noise goes by their squares
_GAUSSIAN = Gaussian()


class _Residuals(NamedTuple):
    """Arrays of shape (rows, outputs). A family without a spread needs only the first."""

    rows: Rows
    eta: Floats  # less the offset
    root: Any = None  # of the size of the Pearson residual
    deviance: Any = None


def study_residuals(
    rows: Partitioned,
    equation: SplineEquation,
    family: Family,
    working: Working,
    weighting: Weighting,
    deviance: Floats,
) -> tuple[Floats, Floats, Spread | None, Floats]:
    """Return the least and greatest fitted eta, the spread if any, and the deviance under it."""
    if family.weighs_by_residual:  # or one wild y would set the width of every interval
        rows, deviance = winsorised(rows, family, equation.evaluate)
    residuals = rows.map(partial(_residuals, equation, family, Weighting(weighting.share)))
    lows, highs = zip(*residuals.gather(lambda p: (p.eta.min(0), p.eta.max(0))), strict=True)
    low, high, spread = np.min(lows, axis=0), np.max(highs, axis=0), None
    if _has_spread(family) and len(working.grid.variables):
        spread = _fit_spread(residuals, (low + high) / 2, equation, working)
    if spread or (_has_spread(family) and weighting.typical != 1):
        (deviance,) = residuals.total(partial(_deviance_under, spread, family))
    return low, high, spread, deviance


def _has_spread(family: Family) -> bool:
    """A censored row does not show the size of its error."""
    return family.has_dispersion and not family.takes_censored


def _deviance_under(spread: Spread | None, family: Family, part: _Residuals) -> tuple:
    scale = 1.0 if spread is None else spread.root.evaluate(part.rows.matrix) ** 2
    return (row_sum(part.deviance / scale**family.dispersion_power, part.rows.weight),)


def _residuals(
    equation: SplineEquation, family: Family, weighting: Weighting, rows: Rows
) -> _Residuals:
    eta = np.asfortranarray(equation.evaluate(rows.matrix))  # for sums over rows
    if not _has_spread(family):
        return _Residuals(rows, eta)
    mean = family.mean(rows.with_offset(eta))
    # The root of a residual's size is nearly normal, so least squares suits it.
    root = np.sqrt(np.abs(family.pearson_residual(mean, rows)), order="F")
    if np.abs(rows.y - mean).max() <= _ROUNDING * np.abs(mean).max():
        root[:] = 0  # a pattern in rounding errors would bring in columns that explain nothing
    deviance = family.unit_deviance(mean, rows)
    if rows.weight is not None and rows.counts is None:  # what the weights explain is no spread
        factor = weighting.factor(rows.weight)
        root, deviance = root / factor**0.25, deviance / factor ** (family.dispersion_power / 2)
        rows = rows._replace(weight=None)
    return _Residuals(rows, eta, root, deviance)


def _fit_spread(
    residuals: Partitioned, centre: Floats, equation: SplineEquation, fit: Working
) -> Spread | None:
    """Regress the roots on the fitted value, then on whatever terms the data support.

    `centre` is a typical fitted value.
    """
    grid = fit.grid
    count, *sums = residuals.total(partial(_line_sums, centre))
    eta, root, eta_square, cross, root_square = np.array(sums) / count
    if not root.all():
        return None
    spread_of_eta, covariance = eta_square - eta**2, cross - eta * root
    slope = covariance / np.where(spread_of_eta > 0, spread_of_eta, np.inf)
    explained = slope * covariance
    slope *= count * explained > _SIGNIFICANT * (root_square - root**2 - explained)

    def unexplained(part: _Residuals) -> Rows:
        return part.rows._replace(y=(part.root - slope * (part.eta - centre)) / root, offset=None)

    working = start_working(residuals.map(unexplained), grid, _GAUSSIAN, _SEARCH, fit.charges)
    found = forward_pass(working, stop_early=True)
    charges = np.diff(found.edf, prepend=0) * list(map(working.inflation, found.basis.terms))
    scores = gcv(working.losses(found.basis), charges.cumsum(), working.count)
    basis = found.basis.first(1 + int(scores.argmin()))
    if len(basis.terms) > 1 and (private := grid.summary.identifiers()):
        # The summary would call such a column unused, while the saved noise listed its labels.
        private -= used_columns(equation.terms)
        basis = basis.take(np.flatnonzero([private.isdisjoint(t.columns) for t in basis.terms]))
    if len(basis.terms) == 1 and not slope.any():
        return None
    terms, coefs = basis.terms[1:], working.coefs(basis)
    if slope.any():
        through_eta = equation.coefs * (slope / root)
        coefs[0] += through_eta[0] - centre * slope / root
        terms, coefs = terms + equation.terms, np.concatenate([coefs, through_eta[1:]])
    floor, ceiling = np.full_like(centre, _SMALLEST_ROOT), np.full_like(centre, _LARGEST_ROOT)
    return Spread(SplineEquation(terms, np.ascontiguousarray(coefs), grid.rules, floor, ceiling))


def _line_sums(centre: Floats, part: _Residuals) -> tuple:
    eta, root, weight = (part.eta - centre).T, part.root.T, part.rows.weight
    first, second = (eta, root) if weight is None else (eta * weight, root * weight)
    products = np.vecdot(first, eta), np.vecdot(first, root), np.vecdot(second, root)
    return part.rows.total_weight, first.sum(axis=1), second.sum(axis=1), *products
