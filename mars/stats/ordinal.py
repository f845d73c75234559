"""The proportional-odds family, for classes that have an order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logit

from mars.arrays import Floats, Ints
from mars.expressions.node import Node, apply
from mars.rows import Rows
from mars.stats.cumulative import (
    Tails,
    class_weights,
    fit_cumulative,
    logistic_pair,
    marginal_thresholds,
    width_factors,
)
from mars.stats.design import TINY, Quadratic, row_sum, weighted
from mars.stats.discrete import Binomial
from mars.stats.distributions import Categorical
from mars.stats.likelihood import ClassFamily, Distribution
from mars.stats.solvers import Problem, Solution
from mars.stats.support import Support


@dataclass(frozen=True)
class Ordinal(ClassFamily):
    """Ordered classes: P(y <= k) = logistic(thresholds[k] - eta), for one eta.

    y is the rank of each row's class. The mean is the probability of each class, in the order of
    the model's classes, which are sorted by their labels.

    Parameters
    ----------
    order : tuple of int
        The position of each class among the model's, from the lowest to the highest.
    thresholds : tuple of float
        One fewer than the classes, rising. Every fit estimates them afresh.
    """

    order: tuple[int, ...] = ()
    thresholds: tuple[float, ...] = ()

    name: ClassVar[str] = "ordinal"
    links: ClassVar[tuple[str, ...]] = ("logit",)
    deviance_is_noise: ClassVar[bool] = False  # it grows with the log of the number of classes

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.order) < 3 or sorted(self.order) != list(range(len(self.order))):
            raise ValueError(f"order must rank three classes or more; got {self.order!r}.")
        rises = (np.diff([-np.inf, *self.thresholds, np.inf]) > 0).all()
        if not rises or len(self.thresholds) not in (0, len(self.order) - 1):
            raise ValueError(f"thresholds must rise between the classes; got {self.thresholds!r}.")

    @property
    def ranks(self) -> Ints:
        """The rank of each of the model's classes."""
        return np.argsort(self.order)

    @property
    def edges(self) -> tuple[Floats, Floats]:
        """The threshold below each of the model's classes, and the one above it."""
        edges = np.array([-np.inf, *self.thresholds, np.inf])
        return edges[self.ranks], edges[self.ranks + 1]

    @property
    def widths(self) -> Floats:
        """1 - exp(lower - upper) for each of the model's classes."""
        return width_factors(np.array(self.thresholds))[self.ranks]

    def with_thresholds(self, thresholds: Floats) -> Self:
        return replace(self, thresholds=tuple(thresholds.tolist()))

    def support_error(self, support: Support) -> str | None:
        if support.whole and support.low >= 0 and support.high < len(self.order):
            return None
        return f"needs ranks from 0 to {len(self.order) - 1}"

    def encode(self, codes: Ints, classes: Ints) -> Floats:
        return self.ranks[classes.searchsorted(codes).clip(max=len(classes) - 1), None] * 1.0

    def observed(self, y: Floats) -> Floats:
        return (y == self.ranks) * 1.0

    def are_labels(self, rows: Rows) -> bool:
        return True

    # Prediction

    def scores(self, eta: Floats) -> Floats:
        """Return the log of each class's probability."""
        return np.log(np.maximum(self.mean(eta), TINY))

    def mean(self, eta: Floats) -> Floats:
        chances = np.empty((len(self.order), len(eta)))
        chances[:] = self.widths[:, None]
        sides = zip(pairwise(self.order), self._cumulative(eta.ravel()), strict=True)
        for (lower, higher), (at_most, above) in sides:
            chances[lower] *= at_most
            chances[higher] *= above
        return chances.T

    def probabilities(self, eta: Floats) -> Floats:
        return self.mean(eta)

    def likeliest(self, eta: Floats) -> Ints:
        return self.scores(eta).argmax(axis=1)

    def mean_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        (eta,), logistic, nodes = etas, self.link.inverse_node, []
        for lower, upper, width in zip(*self.edges, self.widths, strict=True):
            factors: list[Any] = [float(width)] * bool(width < 1)
            if np.isfinite(upper):
                factors.append(logistic(apply("sub", float(upper), eta)))
            if np.isfinite(lower):
                factors.append(logistic(apply("sub", eta, float(lower))))
            nodes.append(apply("mul", *factors) if len(factors) > 1 else factors[0])
        return tuple(nodes)

    def score_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        return self.mean_nodes(etas)

    def densities(self, eta: Floats) -> Floats:
        """Return the slope of each P(y <= k) by its threshold, shape (rows, thresholds)."""
        return np.transpose([np.multiply(*each) for each in self._cumulative(eta.ravel())])

    def mean_slope(self, mean: Floats) -> Floats:
        at_most = mean[:, self.order].cumsum(axis=1)[:, self.ranks]
        return mean * (2 * at_most - mean - 1)

    def mean_gradients(self, eta: Floats, gradients: Floats) -> Floats:
        return gradients * self.mean_slope(self.mean(eta)).T[:, None]

    def mean_bounds(self, eta: Floats, reach: Floats) -> list[Floats]:
        """Return each class's probability at both ends of its own log odds ± reach."""
        return Binomial().mean_bounds(logit(np.clip(self.mean(eta), TINY, 1 - 1e-16)), reach)

    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        """Return the distribution of each row's rank."""
        return Categorical, (mean[:, self.order], tuple(range(len(self.order))))

    def class_distribution(self, eta: Floats, classes: Sequence[Any]) -> Categorical:
        """Put the classes in their order, which quantiles and cumulative chances follow."""
        return Categorical(self.mean(eta)[:, self.order], tuple(classes[k] for k in self.order))

    # The likelihood

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        return np.log(np.maximum((mean * self.observed(rows.y)).sum(axis=1, keepdims=True), TINY))

    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        return -2 * self.log_density(mean, rows, 1)

    def log_likelihood(self, eta: Floats, rows: Rows, dispersion: Any = None) -> Floats:
        return -0.5 * self.deviance(eta, rows)

    def quadratic(self, eta: Floats, rows: Rows) -> Quadratic:
        ranks = rows.y.astype(np.intp)
        tails = Tails.of(self._cuts, eta, ranks)
        unit = tails.deviance - 2 * np.log(width_factors(self._cuts))[ranks]
        information = tails.lower_density + tails.upper_density
        return weighted(information, tails.below - tails.above, unit, rows.weight)

    def expected(self, eta: Floats, rows: Rows) -> Quadratic:
        # A threshold's density counts for the rows of the two classes that it divides.
        information, before = np.zeros(eta.shape), np.zeros(1)
        ends = chain(self._cumulative(eta), [(np.ones(1), np.zeros(1))])
        for (at_most, above), (after, _) in pairwise(ends):
            information += at_most * above * (after - before)
            before = at_most
        _, score, deviance = self.quadratic(eta, rows)
        return Quadratic(weighted(information, score, eta, rows.weight).weight, score, deviance)

    def residual(self, eta: Floats, rows: Rows) -> Floats:
        """Return the chance of a lower class than the row's own, less that of a higher one."""
        return self.quadratic(eta, rows._replace(weight=None)).score

    def pearson_residual(self, mean: Floats, rows: Rows) -> Floats:
        """Return the residual of the rank, over its standard deviation."""
        centre = (mean @ self.ranks)[:, None]
        variance = (mean * (self.ranks - centre) ** 2).sum(axis=1, keepdims=True)
        return (rows.y - centre) / np.sqrt(np.maximum(variance, TINY))

    @property
    def noise_parameters(self) -> int:
        return len(self.order) - 2  # the intercept stands for one threshold

    def _solve(self, problem: Problem) -> Solution:
        counts, thresholds = class_weights(problem.design, len(self.order)), self._cuts
        if not (self.thresholds and problem.start[1:].any()):
            thresholds = marginal_thresholds(counts)
            offset = problem.design.rows.total(_offset_sum)[0] / counts.sum()
            problem = problem._replace(start=-offset * np.eye(1, len(problem.start))[0])
        coefs, thresholds, sums, ridge, converged = fit_cumulative(problem, thresholds, counts)
        # Thresholds about zero give the fits of other terms, and of bags, a common origin.
        centre = thresholds.mean()
        coefs[0] -= centre
        family = self.with_thresholds(thresholds - centre)
        return Solution(family, coefs, sums, np.diag(ridge), converged)

    @property
    def _cuts(self) -> Floats:
        return np.array(self.thresholds)

    def _cumulative(self, eta: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield the chances below and above each threshold: one at a time, they stay in cache."""
        return (logistic_pair(eta - threshold)[::-1] for threshold in self.thresholds)


def _offset_sum(part: Rows) -> tuple:
    return (0.0 if part.offset is None else row_sum(part.offset, part.weight),)
