"""Keeping uneven noise, and a few large residuals, from choosing the terms.

GCV charges every term the average noise. On skewed data that buys clusters of hinges around the
largest residuals, so pruning charges each term the noise of the rows that it fits.

Under squared error a greedy search spends its steps on the worst rows, and those terms go wild on
new ones. So where a few rows hold much of the RSS, the terms are chosen again with those rows'
squares capped. The coefficients are still least squares on every row, and so estimate the mean.
"""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.working import Factored, Working, spline_design, unbounded
from mars.stats.design import row_sum
from mars.stats.sandwich import SEARCH_TRUST, ScoreMoments, score_covariance, score_moments

_CAP = 2.5  # standard deviations
_MUCH = 0.15  # of the RSS; under normal noise the cap takes off 0.02
_LEAST_FREE = 0.05  # of a row's variance, so that one that is fitted exactly stays finite
_NORMAL_ROOT = 0.8222  # the mean of sqrt(|z|) for a standard normal z


def relative_noise(working: Working, basis: Factored) -> Floats | None:
    """Return the covariance of the projections over the criterion's, or None if it is that."""
    dependences, residuals = working.charges.dependences, working.residuals(basis)
    moments = ScoreMoments(*residuals.total(score_moments))
    if is_exact(working, moments.pearson):
        return None
    loss = moments.pearson if working.family.least_squares else working.deviance
    nominal = working.variance or loss / working.count
    if not nominal > 0:
        return None
    if not dependences and (working.labels or moments.is_even(nominal)):
        return None
    design = spline_design(residuals, basis.terms, working.grid.rules)
    whiten = dtrtri(basis.factor, lower=1)[0]
    if any(not each.step for each in dependences):
        # A few large subjects can bend the fit to all their rows, and so hide their errors.
        design = design._replace(rows=residuals.map(partial(_held_out, design.blocks, whiten)))
    gram, variance = basis.factor @ basis.factor.T, max(moments.variance, nominal)
    covariance = score_covariance(design, gram, dependences, variance, SEARCH_TRUST)
    return whiten @ covariance @ whiten.T / nominal


def _held_out(blocks: Callable[[Rows], Iterable[Rows]], whiten: Floats, residuals: Rows) -> Rows:
    """Return the residual that each observation would have, were it left out of the fit."""
    directions = (block.matrix @ whiten.T for block in blocks(residuals))
    leverage = np.concatenate([np.zeros(0), *(np.vecdot(each, each) for each in directions)])
    if residuals.weight is not None:
        leverage *= residuals.per_observation(residuals.weight)
    return residuals._replace(y=residuals.y / np.maximum(1 - leverage, _LEAST_FREE)[:, None])


def is_exact(working: Working, rss: float) -> bool:
    """Say whether the residuals are mere rounding."""
    return not rss > 1e-12 * working.squares.sum()


def squared_residuals(equation: SplineEquation, part: Rows) -> Floats:
    residual = part.y - equation.evaluate(part.matrix)
    squares = np.einsum("ij,ij->i", residual, residual)
    return squares if part.weight is None else squares * part.weight


def capped_rows(working: Working, basis: Factored) -> Partitioned | None:
    """Return the working rows with less weight on large residuals, unless that changes little."""
    equation = unbounded(basis.terms, basis.solve(), working.grid.rules)
    cap, total = _cap_and_total(working, equation)
    if is_exact(working, total) or not cap > 0:
        return None
    capped = working.rows.map(partial(_capped, equation, cap))
    kept, weight = capped.total(lambda p: (squared_residuals(equation, p).sum(), p.weight.sum()))
    if kept > (1 - _MUCH) * total:
        return None
    factor = working.count / weight
    return capped.map(lambda part: part._replace(weight=part.weight * factor))


def _cap_and_total(working: Working, equation: SplineEquation) -> tuple[float, float]:
    roots, total, rows = working.rows.total(partial(_root_sums, equation))
    return (_CAP * (roots / rows / _NORMAL_ROOT) ** 2) ** 2, total


def residual_cap(working: Working, basis: Factored) -> float:
    """Return the square beyond which an observation's residual counts as large."""
    return _cap_and_total(working, unbounded(basis.terms, basis.solve(), working.grid.rules))[0]


def _squares(equation: SplineEquation, part: Rows) -> Floats:
    return part.per_observation(squared_residuals(equation, part))


def _root_sums(equation: SplineEquation, part: Rows) -> tuple:
    squares, counts = _squares(equation, part), part.counts
    roots = np.sqrt(np.sqrt(squares))
    return row_sum(roots, counts), row_sum(squares, counts), part.total_count


def _capped(equation: SplineEquation, cap: float, part: Rows) -> Rows:
    shares = cap / np.maximum(_squares(equation, part), cap)
    weight = shares if part.weight is None else shares * part.weight
    return part._replace(weight=weight, offset=None)
