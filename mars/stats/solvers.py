"""Iterations that minimise deviance + sum(ridge * coefs**2) through sums over rows."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import Design, predictor, weighted_gram
from mars.stats.families import Family, Multinomial, Quantile
from mars.stats.likelihood import RowTotal, row_sum
from mars.stats.linalg import Cholesky

_SHAPE_ROUNDS = 30
_LEAST_CAUTION = 1e-3
_STEP_LENGTHS = np.array([0, 1 / 256, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2])


class Sums(NamedTuple):
    """The quadratic approximation to the deviance. Classes are laid end to end."""

    gram: Floats
    gradient: Floats
    deviance: float
    rows: float

    def after(self, step: Floats) -> "Sums":
        """Return what the approximation predicts a short step away."""
        gradient = self.gradient - self.gram @ step
        deviance = max(self.deviance - float(step @ (self.gradient + gradient)), 0.0)
        return Sums(self.gram, gradient, deviance, self.rows)


class Solution(NamedTuple):
    family: Family
    coefs: Floats
    sums: Sums
    penalty: Floats  # the matrix that was added to the Gram matrix
    converged: bool
    separated: bool = False


def constant_start(design: Design, family: Family) -> Floats:
    """Return coefficients (k, outputs) near those of the best constant."""
    logarithmic = family.link.name == "log"

    def sums(block: Rows) -> tuple:
        offset = np.zeros(len(block.y)) if block.offset is None else block.offset.ravel()
        shift = row_sum(np.exp(np.minimum(offset, 600)) if logarithmic else offset, block.weight)
        totals = row_sum(block.y, block.weight), row_sum(np.abs(block.y), block.weight)
        return np.zeros(block.matrix.shape[1]), *totals, shift, block.total_weight

    zeros, total, size, shift, count = design.total(sums)
    mean = total / count
    if family.link.name == "logit":
        mean = np.clip(mean, 0.1 / (count + 1), 1 - 0.1 / (count + 1))
    elif logarithmic or family.link.positive:
        mean = np.where(mean > 0, mean, np.where(size > 0, size, 0.1) / count)
    coefs = np.zeros((len(zeros), len(mean)))
    coefs[0] = family.link(mean) - (np.log(shift / count) if logarithmic else shift / count)
    return coefs


def output_sums(family: Family, coefs: Floats, expected: bool, block: Rows) -> tuple:
    approximate = family.expected if expected else family.quadratic
    weight, score, deviance = approximate(predictor(block, coefs), block.y[:, 0], block.weight)
    count = block.total_weight
    if not deviance < np.inf:
        return 0.0, 0.0, np.inf, count
    return weighted_gram(block.matrix, weight), score @ block.matrix, deviance, count


def _class_sums(family: Family, coefs: Floats, block: Rows) -> tuple:
    basis, (rows, size), classes = block.matrix, block.matrix.shape, block.y.shape[1]
    mean = family.mean(predictor(block, coefs.reshape(classes, size).T))
    weight = np.ones(rows) if block.weight is None else block.weight
    gram = np.zeros((classes, size, classes, size))
    # Each row of the information, diag(p) - pp', sums to zero, so the pairs give the diagonal too.
    for first in range(classes):
        for second in range(first):
            pair = weighted_gram(basis, weight * mean[:, first] * mean[:, second])
            gram[first, :, second] = gram[second, :, first] = -pair
            gram[first, :, first] += pair
            gram[second, :, second] += pair
    gradient = ((block.y - mean).T * weight) @ basis
    deviance = (weight @ family.unit_deviance(mean, block.y)).sum()
    return gram.reshape(len(coefs), -1), gradient.ravel(), deviance, weight.sum()


def sums_at(design: Design, family: Family, coefs: Floats, expected: bool = False) -> Sums:
    if isinstance(family, Multinomial):
        return Sums(*design.total(partial(_class_sums, family, coefs)))
    return Sums(*design.total(partial(output_sums, family, coefs, expected)))


def _rows_at(design: Design, coefs: Floats) -> RowTotal:
    def total(function: Callable) -> tuple:
        return design.total(lambda b: function(predictor(b, coefs), b.y[:, 0], b.weight))

    return total


def _valid_start(design: Design, family: Family, coefs: Floats) -> tuple[Floats, Sums]:
    sums = sums_at(design, family, coefs)
    if sums.deviance == np.inf:
        coefs = constant_start(design, family).T.ravel()
        sums = sums_at(design, family, coefs)
    if sums.deviance == np.inf:
        raise ValueError(
            f"The {family.name} likelihood is not finite at a constant under the "
            f"{family.link.name} link. Check the offset and the size of y, or change the link."
        )
    return coefs, sums


def newton(
    design: Design,
    family: Family,
    ridge: Floats,
    start: Floats,
    tol: float,
    max_iter: int,
    stop_if_separated: bool = False,
) -> Solution:
    """Iteratively reweighted least squares, with step halving, in turn with the shapes."""
    coefs, ridge = start.T.ravel(), ridge.T.ravel()
    shape_rounds = _SHAPE_ROUNDS * bool(family.free_shapes)
    if not family.ready:
        family = family.fit_shapes(_rows_at(design, coefs), max_iter=2)
    coefs, sums = _valid_start(design, family, coefs)
    penalty = np.diag(ridge)
    if start.ndim == 2:
        penalty += _pin_class_mean(sums.gram, *start.shape)
    gains: list[float] = []
    logarithmic = family.link.name == "log"
    for _ in range(max_iter):
        gradient = sums.gradient - ridge * coefs
        step = Cholesky(sums.gram + penalty).solve(gradient)
        gain, noise = float(step @ gradient), _noise(family, sums)
        # Under the log link, eta's rounding error is at least that of 1.
        exact = gain <= 1e-29 * (coefs**2 @ sums.gram.diagonal() + logarithmic * sums.gram[0, 0])
        if (gain <= tol * noise + 1e-15 * sums.deviance or exact) and not shape_rounds:
            return Solution(family, coefs + step, sums.after(step), penalty, True)
        gains.append(gain)
        if stop_if_separated and _creeping(gains):
            return Solution(family, coefs, sums, penalty, False, separated=True)
        moved, found = _descend(design, family, ridge, coefs, sums, step)
        stuck, coefs, sums = moved is coefs, moved, found
        if stuck and not shape_rounds:
            return Solution(family, coefs, sums, penalty, gain < 1e-4 * noise)
        if shape_rounds and (family.robust or gain < 100 * noise or stuck):
            before, family = family, family.fit_shapes(_rows_at(design, coefs), max_iter=3)
            sums = sums_at(design, family, coefs)
            still = stuck or exact or gain <= max(tol, 1e-3) * noise
            still &= _shape_change(before, family) <= np.clip(np.sqrt(tol), 1e-4, 0.02)
            shape_rounds = 0 if still else shape_rounds - 1
    return Solution(family, coefs, sums, penalty, False)


def _pin_class_mean(gram: Floats, size: int, classes: int) -> Floats:
    """Adding one vector to every class changes nothing, so hold that direction at zero."""
    scale = gram.diagonal().reshape(classes, size).mean(axis=0) / classes
    return np.kron(np.ones((classes, classes)), np.diag(scale))


def _creeping(gains: list[float]) -> bool:
    """Toward a maximum at infinity each step gains 1/e of the last; a finite one is far quicker."""
    steady = (0.3 * last < gain < 0.45 * min(last, 1) for last, gain in pairwise(gains[-5:]))
    return len(gains) >= 5 and all(steady)


def _noise(family: Family, sums: Sums) -> float:
    if not family.has_dispersion:
        return 1.0
    return float(family.dispersion(sums.deviance, sums.rows))


def _shape_change(before: Family, after: Family) -> float:
    return max(abs(np.log(getattr(after, s) / getattr(before, s))) for s in after.shapes)


def _descend(
    design: Design, family: Family, ridge: Floats, coefs: Floats, sums: Sums, step: Floats
) -> tuple[Floats, Sums]:
    """Shorten the step until it does not raise the objective; failing that, stay."""
    ceiling = (sums.deviance + ridge @ coefs**2) * (1 + 1e-13)
    for halvings in range(12):
        trial = coefs + step
        found = sums_at(design, family, trial)
        if found.deviance + ridge @ trial**2 <= ceiling:
            return trial, found
        step = step / (2 if halvings < 3 else 8)
    return coefs, sums


def minimise_pinball(
    design: Design, family: Quantile, ridge: Floats, start: Floats, tol: float, max_iter: int
) -> Solution:
    """Newton's method on the pinball loss, with a rounded corner that is sharpened by stages."""
    coefs, penalty, converged = start, np.diag(ridge), False
    width = family.typical_residual(_rows_at(design, coefs))[0]
    caution = _LEAST_CAUTION
    sharpness = float(np.clip(np.sqrt(tol), 1e-7, 0.03))
    for _ in range(3 * max_iter):  # a stage takes about three steps
        *parts, roots = design.total(partial(_rounded_sums, family, coefs, width, caution))
        sums = Sums(*parts)
        typical = (roots / sums.rows) ** 8
        step = Cholesky(sums.gram + penalty).solve(sums.gradient - ridge * coefs)
        trials = coefs[:, None] + step[:, None] * _STEP_LENGTHS
        losses = design.total(partial(_rounded_losses, family, trials, width))[0]
        losses = np.nan_to_num(losses + ridge @ trials**2, nan=np.inf)
        best = int(np.argmin(losses))
        coefs = trials[:, best]
        overshot = _STEP_LENGTHS[best] < 1 / 16 and caution < 1
        caution = min(30 * caution, 1) if overshot else max(caution / 3, _LEAST_CAUTION)
        if not overshot and losses[0] - losses[best] <= width * len(coefs) / 2:
            if converged := width <= sharpness * typical or width < 1e-14 * np.abs(coefs[0]):
                break
            width = max(min(width, typical) / 5, 1e-100)
    family = family.fit_shapes(_rows_at(design, coefs))
    return Solution(family, coefs, sums, penalty, converged)


def _rounded_sums(
    family: Quantile, coefs: Floats, width: float, caution: float, block: Rows
) -> tuple:
    mean = family.mean(predictor(block, coefs))
    residual = block.y[:, 0] - mean
    inverse = 1 / np.sqrt(residual * residual + width * width)
    # A share of the reweighted least-squares weight keeps far rows from making the step wild.
    weight = 0.5 * inverse * ((width * inverse) ** 2 + caution)
    score = 0.5 * residual * inverse + (family.quantile - 0.5)
    if family.link.name != "identity":
        slope = family.link.slope(mean)
        weight, score = weight * slope**2, score * slope
    if block.weight is not None:
        weight, score = weight * block.weight, score * block.weight
    roots = row_sum(np.sqrt(np.sqrt(np.sqrt(np.abs(residual)))), block.weight)
    count = block.total_weight
    return weighted_gram(block.matrix, weight), score @ block.matrix, 0.0, count, roots


def _rounded_losses(family: Quantile, trials: Floats, width: float, block: Rows) -> tuple:
    with np.errstate(all="ignore"):
        residual = block.y - family.mean(predictor(block, trials))
        loss = np.sqrt(residual * residual + width * width) + (2 * family.quantile - 1) * residual
        return (row_sum(loss, block.weight),)
