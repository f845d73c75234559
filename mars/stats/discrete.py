"""Families for counts, proportions and classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import entr, gammaln, logit, xlog1py, xlogy

from mars.arrays import Floats, Ints
from mars.expressions.node import Node, apply, const
from mars.rows import Rows
from mars.stats.continuous import squared_cv
from mars.stats.design import TINY, Quadratic, RowTotal, predictor, row_sum, weighted, weighted_gram
from mars.stats.distributions import Categorical, negative_binomial
from mars.stats.likelihood import ClassFamily, Distribution, Family, Shape
from mars.stats.linalg import Cholesky
from mars.stats.links import LARGEST_EXPONENT
from mars.stats.shapes import Shapes, maximise
from mars.stats.solvers import LinearFit, Problem, newton
from mars.stats.support import Support

_LEAST_PAIR = 1e-60  # of two classes' probabilities; with less, a Newton step can overflow


class _Counts(Family):
    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    def support_error(self, support: Support) -> str | None:
        if support.low < 0:
            return f"needs non-negative counts, but the smallest value is {support.low:g}"
        if not support.whole:
            return (
                "needs integer counts; for rates, pass the counts with offset=log(exposure), "
                "and for amounts use 'tweedie'"
            )
        return None


def _log_ratio(y: Floats, mean: Floats) -> Floats:
    """Return y * log(y / mean), which is 0 at y = 0."""
    return y * np.log(np.maximum(y, 1e-100) / np.maximum(mean, TINY))


def _negative_binomial(mean: Floats, excess: Floats) -> Distribution:
    """Counts with variance mean + excess * mean**2."""
    mean = np.clip(mean, 1e-100, 1e300)
    size = mean / np.maximum(excess * mean, 1e-8)  # keeps the digits of 1 - p
    return negative_binomial, (size, size / (size + mean))


class Poisson(_Counts):
    """Counts of independent events."""

    name: ClassVar[str] = "poisson"

    def variance(self, mean: Floats) -> Floats:
        return mean

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return 2 * (_log_ratio(rows.y, mean) - rows.y + mean)

    def _derivatives(self, eta: Floats, mean: Floats, rows: Rows) -> tuple[Floats, Floats, Floats]:
        if not self.link.is_log:
            return super()._derivatives(eta, mean, rows)
        score = rows.y - mean
        return mean, score, 2 * (rows.y * (np.log(np.maximum(rows.y, TINY)) - eta) - score)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return rows.y * np.log(np.maximum(mean, TINY)) - mean - gammaln(rows.y + 1)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return _negative_binomial(mean, squared_cv(mean_variance, mean))


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Counts with variance mean + mean**2 / theta. `theta` is estimated unless given."""

    theta: Shape = None

    name: ClassVar[str] = "negative_binomial"
    shapes: ClassVar[tuple[str, ...]] = ("theta",)

    def variance(self, mean: Floats) -> Floats:
        return mean + mean * mean / np.asarray(self.theta)

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        y, theta = rows.y, np.asarray(self.theta)
        return 2 * (_log_ratio(y, mean) - (y + theta) * np.log1p((y - mean) / (mean + theta)))

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        y = rows.y
        return _theta_terms(np.asarray(self.theta), mean, y) + xlogy(y, mean) - gammaln(y + 1)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        excess = 1 / np.asarray(self.theta)
        return _negative_binomial(mean, excess + (1 + excess) * squared_cv(mean_variance, mean))

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        def log_density(point: Shapes, eta: Floats, rows: Rows) -> Floats:
            return _theta_terms(point["theta"], self.link.inverse(eta), rows.y)

        now, bounds = {"theta": self.theta or 2.0}, {"theta": (1e-4, 1e5)}
        return self.with_shapes(**maximise(log_density, total, now, self.shapes, bounds, max_iter))


def _theta_terms(theta: Any, mean: Floats, y: Floats) -> Floats:
    rising = gammaln(y + theta) - gammaln(theta) - y * np.log(theta)
    return rising - (y + theta) * np.log1p(mean / theta)


class Binomial(ClassFamily):
    """Proportions of successes, with the numbers of trials as the weights."""

    name: ClassVar[str] = "binomial"
    links: ClassVar[tuple[str, ...]] = ("logit",)
    weights_are_trials: ClassVar[bool] = True

    def support_error(self, support: Support) -> str | None:
        if support.low >= 0 and support.high <= 1:
            return None
        return (
            f"needs proportions between 0 and 1, with the trials as sample_weight, but y runs "
            f"from {support.low:g} to {support.high:g}"
        )

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return -2 * (self.log_density(mean, rows, 1) + entr(rows.y) + entr(1 - rows.y))

    def quadratic(self, eta: Floats, rows: Rows) -> Quadratic:
        y, safe = rows.y, np.minimum(np.maximum(eta, -300), 300)
        odds = np.exp(safe)
        total = 1 + odds
        mean = odds / total
        half = np.log(total) + (np.maximum(eta, safe) - safe) - y * eta
        if not self.are_labels(rows):
            half -= entr(y) + entr(1 - y)
        return weighted(mean / total, y - mean, 2 * half, rows.weight)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return xlogy(rows.y, mean) + xlog1py(1 - rows.y, -mean)

    def log_likelihood(self, eta: Floats, rows: Rows, dispersion: Any = None) -> Floats:
        y, weight, result = rows.y, rows.weight, -0.5 * self.deviance(eta, rows)
        if self.are_labels(rows):
            return result
        trials = 1.0 if weight is None else weight if y.ndim == 1 else weight[:, None]
        ways = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
        return result + ways.sum(axis=0) - row_sum(entr(y) + entr(1 - y), weight)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        return stats.bernoulli, (mean,)

    def excess_variance(self, mean: Floats) -> Floats:
        return self.variance(mean)  # so that the overdispersion is the trials' correlation

    def are_labels(self, rows: Rows) -> bool:
        return bool((rows.y * rows.y == rows.y).all())

    def encode(self, codes: Ints, classes: Ints) -> Floats:
        return (codes[:, None] == classes[1:]).astype(float)

    def probabilities(self, eta: Floats) -> Floats:
        return self.mean(np.hstack([-eta, eta]))

    def likeliest(self, eta: Floats) -> Ints:
        return (eta[:, 0] > 0).astype(np.intp)

    def score_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        return const(0), *etas


class Multinomial(ClassFamily):
    """Classes: y has a column of 0 and 1 for each, and the mean is the softmax of eta.

    `quadratic` holds the diagonal of the information, and each class's share of the deviance.
    """

    name: ClassVar[str] = "multinomial"
    links: ClassVar[tuple[str, ...]] = ("log",)
    _redundant_outputs: ClassVar[int] = 1

    def support_error(self, support: Support) -> str | None:
        return None if support.binary else "needs a column of zeros and ones for each class"

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return -2 * self.log_density(mean, rows, 1)

    def quadratic(self, eta: Floats, rows: Rows) -> Quadratic:
        mean = self.mean(eta)
        unit = self.unit_deviance(mean, rows)
        return weighted(self.variance(mean), rows.y - mean, unit, rows.weight)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return rows.y * np.log(np.maximum(mean, TINY))

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        """Return the distribution of the position of each row's class."""
        return Categorical, (mean, tuple(range(mean.shape[1])))

    def mean(self, eta: Floats) -> Floats:
        odds = np.exp(eta - eta.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def mean_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        def softmax(own: Node) -> Node:
            gaps = (apply("sub", eta, own) for eta in etas if eta != own)
            odds = (apply("exp", apply("min", gap, LARGEST_EXPONENT)) for gap in gaps)
            return apply("div", 1, apply("add", 1, *odds))

        return tuple(map(softmax, etas))

    def mean_gradients(self, eta: Floats, gradients: Floats) -> Floats:
        mean = self.mean(eta)
        gradients -= np.einsum("ik,kji->ji", mean, gradients)
        gradients *= mean.T[:, None]
        return gradients

    def mean_bounds(self, eta: Floats, reach: Floats) -> list[Floats]:
        # Each class against the rest. Outputs that sum to zero have covariance -variance/(K-1).
        log_odds, classes = logit(np.clip(self.mean(eta), TINY, 1 - 1e-16)), eta.shape[1]
        return Binomial().mean_bounds(log_odds, reach * classes / (classes - 1))

    def mean_slope(self, mean: Floats) -> Floats:
        return self.variance(mean) * mean.shape[1] / (mean.shape[1] - 1)  # as in `mean_bounds`

    def direction(self) -> int:
        raise ValueError(
            "monotonic_cst needs two classes: with more, no one probability is the one to rise."
        )

    def are_labels(self, rows: Rows) -> bool:
        return True

    def joint_outputs(self, outputs: int) -> int:
        return outputs - 1

    def encode(self, codes: Ints, classes: Ints) -> Floats:
        return (codes[:, None] == classes).astype(float)

    def probabilities(self, eta: Floats) -> Floats:
        return self.mean(eta)

    def likeliest(self, eta: Floats) -> Ints:
        return eta.argmax(axis=1)

    def score_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        return tuple(etas)

    def fit(self, problem: Problem) -> LinearFit:
        """Fit all classes at once, with their coefficients laid end to end."""
        size, classes = problem.start.shape
        start = (problem.start - problem.start.mean(axis=1, keepdims=True)).T.ravel()
        prior = None if problem.prior is None else problem.prior.T.ravel()
        joint = problem._replace(prior=prior, start=start)
        solution = newton(joint, self, Multinomial._block_sums, partial(_zero_sum, classes))
        sums, own = solution.sums, np.arange(classes)
        gram = sums.gram.reshape(classes, size, classes, size)
        inverse = Cholesky(sums.gram + solution.penalty).inverse().reshape(gram.shape)
        for axis in 0, 2:
            inverse -= inverse.mean(axis=axis, keepdims=True)
        return LinearFit(
            self,
            solution.coefs.reshape(classes, size).T,
            np.full(classes, sums.deviance / classes),
            gram[own, :, own],
            sums.gradient.reshape(classes, size).T,
            inverse[own, :, own],
            sums.rows,
            solution.converged,
            joint_gram=sums.gram,
            known_parameters=float((gram * inverse).sum()) / classes,
        )

    def _block_sums(self, coefs: Floats, block: Rows) -> tuple:
        basis, (rows, size), classes = block.matrix, block.matrix.shape, block.y.shape[1]
        mean = self.mean(predictor(block, coefs.reshape(classes, size).T))
        weight = np.ones(rows) if block.weight is None else block.weight
        gram = np.zeros((classes, size, classes, size))
        # Each row of the information, diag(p) - pp', sums to zero, so pairs give the diagonal too.
        for first in range(classes):
            for second in range(first):
                pair = weighted_gram(
                    basis, weight * (mean[:, first] * mean[:, second] + _LEAST_PAIR)
                )
                gram[first, :, second] = gram[second, :, first] = -pair
                gram[first, :, first] += pair
                gram[second, :, second] += pair
        gradient = ((block.y - mean).T * weight) @ basis
        deviance = (weight @ self.unit_deviance(mean, block)).sum()
        return gram.reshape(len(coefs), -1), gradient.ravel(), deviance, weight.sum()


def _zero_sum(classes: int, gram: Floats) -> Floats:
    """Adding one vector to every class changes nothing, so hold that direction at zero."""
    scale = gram.diagonal().reshape(classes, -1).mean(axis=0) / classes
    return np.kron(np.ones((classes, classes)), np.diag(scale))
