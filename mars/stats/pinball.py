"""Quantile regression: Newton's method on the pinball loss, with its corner rounded.

The loss of a residual r is sqrt(r**2 + width**2) + (2 * quantile - 1) * r, and the width shrinks
by stages.
"""

from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import predictor, weighted_gram
from mars.stats.linalg import Cholesky
from mars.stats.links import Link
from mars.stats.quadratic import row_sum
from mars.stats.solvers import Problem

_LEAST_DAMPING = 1e-3  # with none, rows far from the corner would have no weight at all
_STEP_LENGTHS = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2])


def eighth_roots(residual: Floats, weight: Floats | None) -> Floats:
    """Sum |residual|**(1/8). Neither outliers nor zeros sway its mean much."""
    return row_sum(np.sqrt(np.sqrt(np.sqrt(np.abs(residual)))), weight)


def minimise_pinball(
    problem: Problem, link: Link, quantile: float, width: float
) -> tuple[Floats, bool]:
    """Return the coefficients, and whether they converged."""
    design, ridge, coefs = problem.design, problem.ridge, problem.start
    penalty, damping = np.diag(ridge), _LEAST_DAMPING
    sharpness = float(np.clip(np.sqrt(problem.tol), 1e-7, 0.03))
    for _ in range(3 * problem.max_iter):  # a stage takes about three steps
        sums = partial(_sums, link, quantile, coefs, width, damping)
        gram, gradient, count, roots = design.total(sums)
        typical = (roots / count) ** 8
        step = Cholesky(gram + penalty).solve(gradient - ridge * coefs)
        trials = coefs[:, None] + step[:, None] * _STEP_LENGTHS
        losses = design.total(partial(_losses, link, quantile, trials, width))[0]
        losses = np.nan_to_num(losses + ridge @ trials**2, nan=np.inf)
        best = int(np.argmin(losses))
        coefs = trials[:, best]
        overshot = _STEP_LENGTHS[best] < 1 / 16 and damping < 1
        damping = min(30 * damping, 1) if overshot else max(damping / 3, _LEAST_DAMPING)
        if not overshot and losses[0] - losses[best] <= width * len(coefs) / 2:
            if width <= sharpness * typical or width < 1e-14 * np.abs(coefs[0]):
                return coefs, True
            width = max(min(width, typical) / 5, 1e-100)
    return coefs, False


def _sums(
    link: Link, quantile: float, coefs: Floats, width: float, damping: float, block: Rows
) -> tuple:
    mean = link.inverse(predictor(block, coefs))
    residual = block.y[:, 0] - mean
    inverse = 1 / np.sqrt(residual * residual + width * width)
    # A share of the reweighted least-squares weight keeps far rows from making the step wild.
    weight = 0.5 * inverse * ((width * inverse) ** 2 + damping)
    weight, score = link.chain(mean, weight, 0.5 * residual * inverse + (quantile - 0.5))
    if block.weight is not None:
        weight, score = weight * block.weight, score * block.weight
    roots = eighth_roots(residual, block.weight)
    return weighted_gram(block.matrix, weight), score @ block.matrix, block.total_weight, roots


def _losses(link: Link, quantile: float, trials: Floats, width: float, block: Rows) -> tuple:
    with np.errstate(all="ignore"):
        residual = block.y - link.inverse(predictor(block, trials))
        loss = np.sqrt(residual * residual + width * width) + (2 * quantile - 1) * residual
        return (row_sum(loss, block.weight),)
