"""Newton's method for the cumulative logit model, on coefficients and thresholds together.

With F the logistic function, a class between the thresholds s < t has the probability

    F(t - eta) - F(s - eta) = F(t - eta) * F(eta - s) * (1 - exp(s - t)).

So a row costs two logistic terms however many classes there are, and nothing cancels.

The intercept and a common shift of the thresholds are one parameter. It is left to the intercept:
the thresholds move only in directions that are orthogonal to it in the information.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from mars._core import add_by_cell
from mars.arrays import Floats, Ints
from mars.rows import Rows
from mars.stats.design import TINY, Design, Expansion, predictor, row_sum, weighted_gram
from mars.stats.linalg import Cholesky
from mars.stats.solvers import Problem, diverging, halve_step, weak_ridge

_LARGEST_EXPONENT = 300.0
_ABSENT_WEIGHT = 0.5  # rows credited to a class that a fold or a bag lacks, as in Jeffreys' prior


def logistic_pair(x: Floats) -> tuple[Floats, Floats]:
    """Return F(x) and F(-x), each with all its digits, from one exponential."""
    odds = np.exp(np.minimum(x, _LARGEST_EXPONENT))
    against = 1 / (1 + odds)
    return odds * against, against


class Tails(NamedTuple):
    """For each row, the chances of a lower and of a higher class than its own."""

    below: Floats
    above: Floats
    lower_density: Floats  # F' at the threshold below
    upper_density: Floats
    deviance: Floats  # without the part that the width of the class gives

    @classmethod
    def of(cls, thresholds: Floats, eta: Floats, ranks: Ints) -> Tails:
        edges = np.concatenate([[-np.inf], thresholds, [np.inf]])
        lower, upper = edges[ranks] - eta, eta - edges[1:][ranks]
        excess = np.maximum(np.maximum(lower, upper) - _LARGEST_EXPONENT, 0)
        (below, not_below), (above, not_above) = logistic_pair(lower), logistic_pair(upper)
        deviance = 2 * (excess - np.log(not_below * not_above))
        return cls(below, above, below * not_below, above * not_above, deviance)


def width_factors(thresholds: Floats) -> Floats:
    """Return 1 - exp(s - t) for each class, which is 1 at both ends."""
    return np.concatenate([[1.0], -np.expm1(-np.diff(thresholds)), [1.0]])


class Profile(NamedTuple):
    """The deviance near given coefficients, if the thresholds keep to their best values."""

    expansion: Expansion
    step: Floats  # of the thresholds, were the coefficients to stay
    gain: float  # of that step
    slopes: Floats  # (thresholds, coefficients): of their best values
    covariance: Floats  # of the thresholds, given the coefficients

    @property
    def deviance(self) -> float:
        return self.expansion.deviance


class CumulativeFit(NamedTuple):
    coefs: Floats
    thresholds: Floats
    expansion: Expansion  # with the thresholds profiled out
    ridge: Floats
    converged: bool


def class_weights(design: Design, classes: int) -> Floats:
    """Return the weight of the rows of each rank."""
    return design.rows.total(lambda p: (np.bincount(_ranks(p), p.weight, classes),))[0]


def marginal_thresholds(counts: Floats) -> Floats:
    """Return the thresholds that give each class its share of the rows, at an eta of zero."""
    counts = _credited(counts)
    return np.log(counts.cumsum()[:-1] / counts[::-1].cumsum()[-2::-1])


def fit_cumulative(problem: Problem, thresholds: Floats, counts: Floats) -> CumulativeFit:
    """Minimise deviance + sum(ridge * coefs**2), given the `class_weights`.

    If there is no prior and the maximum lies at infinity, a weak ridge is added.
    """
    design, prior, start, tol, max_iter = problem
    size, ridge, gains = len(start), problem.ridge, list[float]()
    point, penalty = np.append(start, thresholds), np.append(ridge, 0 * thresholds)
    profile_at, deviance_at = partial(profile, design, counts), partial(_deviance, design, counts)
    found, converged = profile_at(point), False
    for _ in range(max_iter):
        sums = found.expansion
        gradient = sums.gradient - ridge * point[:size]
        own = Cholesky(sums.gram + np.diag(ridge)).solve(gradient)
        step = np.append(own, found.step + found.slopes @ own)
        gains.append(float(own @ gradient) + found.gain)
        if prior is None and diverging(gains):
            problem = problem._replace(prior=weak_ridge(design, size), start=point[:size])
            return fit_cumulative(problem, point[size:], counts)
        converged = gains[-1] <= tol + 1e-15 * sums.deviance
        if converged:
            # Rows that are fitted surely have no weight, so a slight gain may hide a wild step.
            last, deviance = point + step, deviance_at(point + step)
            if deviance + penalty @ last**2 <= (sums.deviance + penalty @ point**2) * (1 + 1e-13):
                point = last
                found = found._replace(expansion=sums.after(own)._replace(deviance=deviance))
                break
        moved, found = halve_step(profile_at, deviance_at, penalty, point, found, step)
        stuck, point = moved is point, moved
        if converged or stuck:
            converged |= gains[-1] < 1e-4
            break
    return CumulativeFit(point[:size], point[size:], found.expansion, ridge, converged)


def profile(design: Design, counts: Floats, point: Floats) -> Profile:
    """Expand the deviance at `point`, the coefficients and then the thresholds.

    The information is the observed one, which is positive since the likelihood is log-concave.
    """
    coefs, thresholds = _split(point, counts)
    gaps = np.diff(thresholds)
    if not (gaps > 0).all():
        return Profile(Expansion(coefs, coefs, np.inf, 0), thresholds, 0.0, coefs, thresholds)
    gram, gradient, deviance, cross, score = design.total(partial(_sums, coefs, thresholds))
    inner, rates = _gap_prior(counts)
    odds = np.exp(-gaps) / -np.expm1(-gaps)
    differences = np.diff(np.eye(len(thresholds)), axis=0)
    densities = cross[:, 0] + TINY
    score = score + (inner * odds - rates) @ differences
    information = np.diag(densities) + weighted_gram(differences, inner * odds * (1 + odds))
    free = np.delete(np.eye(len(thresholds)) - densities / densities.sum(), densities.argmax(), 1)
    covariance = free @ Cholesky(free.T @ information @ free).inverse() @ free.T
    step, slopes = covariance @ score, covariance @ cross
    deviance += _gap_deviance(counts, thresholds)
    sums = Expansion(gram - cross.T @ slopes, gradient + step @ cross, deviance, counts.sum())
    return Profile(sums, step, float(step @ score), slopes, covariance)


def _ranks(rows: Rows) -> Ints:
    return rows.y[:, 0].astype(np.intp)


def _split(point: Floats, counts: Floats) -> list[Floats]:
    return np.split(point, [len(point) + 1 - len(counts)])


def _credited(counts: Floats) -> Floats:
    return np.where(counts > 0, counts, _ABSENT_WEIGHT)


def _gap_prior(counts: Floats) -> tuple[Floats, Floats]:
    """Return a and b for each inner class: its log-likelihood is a log(1 - exp(-gap)) - b gap.

    b holds in the outer threshold of an end class that has no rows.
    """
    rates = np.zeros(len(counts) - 2)
    for end in 0, -1:
        rates[end] += _ABSENT_WEIGHT * (counts[end] == 0)
    return _credited(counts)[1:-1], rates


def _gap_deviance(counts: Floats, thresholds: Floats) -> float:
    inner, rates = _gap_prior(counts)
    return 2 * float(rates @ np.diff(thresholds) - inner @ np.log(width_factors(thresholds)[1:-1]))


def _deviance(design: Design, counts: Floats, point: Floats) -> float:
    coefs, thresholds = _split(point, counts)
    if not (np.diff(thresholds) > 0).all():
        return np.inf

    def of_block(block: Rows) -> tuple:
        tails = Tails.of(thresholds, predictor(block, coefs), _ranks(block))
        return (row_sum(tails.deviance, block.weight),)

    return float(design.total(of_block)[0]) + _gap_deviance(counts, thresholds)


def _sums(coefs: Floats, thresholds: Floats, block: Rows) -> tuple:
    """Return the coefficients' sums, then the thresholds' information with them and score."""
    ranks, basis, classes = _ranks(block), block.matrix, len(thresholds) + 1
    *chances, deviance = Tails.of(thresholds, predictor(block, coefs), ranks)
    below, above, lower, upper = chances if block.weight is None else chances * block.weight[None]
    cross = np.zeros((classes + 1, len(coefs)))
    add_by_cell(cross, ranks, basis, lower)
    add_by_cell(cross[1:], ranks, basis, upper)
    score = np.bincount(ranks, above, classes)[:-1] - np.bincount(ranks, below, classes)[1:]
    gram, gradient = weighted_gram(basis, lower + upper), (below - above) @ basis
    return gram, gradient, row_sum(deviance, block.weight), cross[1:-1], score
