"""How the noise changes from row to row: a small additive model of the residuals' size."""

from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation, Spread
from mars.splines.complexity import Complexity, gcv
from mars.splines.knots.grid import KnotGrid
from mars.splines.search.forward import forward_pass
from mars.splines.settings import Settings
from mars.splines.working import start_working
from mars.stats.families import Family, Gaussian, Quantile
from mars.stats.likelihood import row_sum

_SEARCH = Settings(max_degree=1, max_terms=4)
_SIGNIFICANT = 6.0  # squared standard errors of the slope on the fitted value
_SMALLEST_ROOT, _LARGEST_ROOT = 0.35, 4.0  # relative to the mean; the noise goes by their squares
_GAUSSIAN = Gaussian()


class Residuals(NamedTuple):
    """Rows whose y holds the fitted eta, the root of each residual's size, and its deviance."""

    rows: Partitioned
    outputs: int

    def fitted_range(self) -> tuple[Floats, Floats]:
        outputs = self.outputs
        ends = self.rows.gather(lambda p: (p.y[:, :outputs].min(0), p.y[:, :outputs].max(0)))
        return np.min([end[0] for end in ends], axis=0), np.max([end[1] for end in ends], axis=0)


def measure_residuals(rows: Partitioned, equation: SplineEquation, family: Family) -> Residuals:
    return Residuals(rows.map(partial(_measured, equation, family)), equation.coefs.shape[1])


def _measured(equation: SplineEquation, family: Family, part: Rows) -> Rows:
    eta = equation.evaluate(part.matrix)
    if not family.has_dispersion:
        return part._replace(y=eta)
    mean = family.mean(part.with_offset(eta))
    size = np.abs(part.y - mean)
    if not family.robust and family.name != "gaussian":
        size /= np.sqrt(np.maximum(family.variance(mean), 1e-300))
    # The root of a residual's size is nearly normal, so least squares suits it.
    columns = eta.T, np.sqrt(size).T, family.unit_deviance(mean, part.y).T
    return part._replace(y=np.concatenate(columns).T, offset=None)


def fit_spread(
    residuals: Residuals, centre: Floats, equation: SplineEquation, grid: KnotGrid
) -> Spread | None:
    """Regress the roots on the fitted value, then on whatever terms the data support.

    `centre` is a typical fitted value.
    """
    rows, outputs = residuals
    count, *sums = rows.total(partial(_line_sums, centre))
    eta, root, eta_square, cross, root_square = np.array(sums) / count
    if not root.all():
        return None
    spread_of_eta, covariance = eta_square - eta**2, cross - eta * root
    slope = covariance / np.where(spread_of_eta > 0, spread_of_eta, np.inf)
    explained = slope * covariance
    slope *= count * explained > _SIGNIFICANT * (root_square - root**2 - explained)

    def unexplained(part: Rows) -> Rows:
        etas, roots = part.y[:, :outputs], part.y[:, outputs : 2 * outputs]
        return part._replace(y=(roots - slope * (etas - centre)) / root)

    rest = rows.map(unexplained)
    working = start_working(rest, grid.rules, _GAUSSIAN)
    complexity = Complexity(grid, _SEARCH)
    found = forward_pass(working, grid, _SEARCH, complexity, impatient=True)
    scores = gcv(working.losses(found.basis), found.edf, working.count)
    basis = found.basis.first(1 + int(scores.argmin()))
    if len(basis.terms) == 1 and not slope.any():
        return None
    terms, coefs = basis.terms[1:], working.coefs(basis)
    if slope.any():
        through_eta = equation.coefs * (slope / root)
        coefs[0] += through_eta[0] - centre * slope / root
        terms, coefs = terms + equation.terms, np.concatenate([coefs, through_eta[1:]])
    floor, ceiling = np.full(outputs, _SMALLEST_ROOT), np.full(outputs, _LARGEST_ROOT)
    return Spread(SplineEquation(terms, np.ascontiguousarray(coefs), grid.rules, floor, ceiling))


def _line_sums(centre: Floats, part: Rows) -> tuple:
    outputs = len(centre)
    eta, root = (part.y[:, :outputs] - centre).T, part.y[:, outputs : 2 * outputs].T
    first, second = (eta, root) if part.weight is None else (eta * part.weight, root * part.weight)
    products = np.vecdot(first, eta), np.vecdot(first, root), np.vecdot(second, root)
    return part.total_weight, first.sum(axis=1), second.sum(axis=1), *products


def deviance_under(residuals: Residuals, spread: Spread, family: Family) -> Floats:
    """Return the deviance when each row's noise is scaled by the spread."""
    rows, outputs = residuals
    power = 2 if isinstance(family, Quantile) else 4  # of the root, in the dispersion

    def total(part: Rows) -> tuple:
        squared = spread.root.evaluate(part.matrix) ** 2
        factor = squared if power == 2 else squared * squared
        return (row_sum(part.y[:, 2 * outputs :] / factor, part.weight),)

    return rows.total(total)[0]
