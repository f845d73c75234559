"""The weights of a score: a sparse linear fit, refined together with a curve along it."""

from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats
from mars.splines.complexity import gcv
from mars.splines.vocabulary.features import Features, correlations_of, gram_of
from mars.splines.working import Working
from mars.stats.linalg import eliminate

_RIDGES = np.logspace(-7, 1, 33)[:, None]  # on correlations
_KNOTS = np.linspace(-1.5, 1.5, 7)  # in standard deviations of the score
_MOST_STEPS, _ROWS_A_FEATURE = 6, 20
_CURVED = 0.8  # of a line's loss, for a curve to be worth following
_PAYS = 0.95  # of the criterion before a step
_STEP_PRICE = 3.0  # degrees of freedom for a weight: the curve's misfit is no chance noise


class _Index(NamedTuple):
    """A score with a mean of 0 and a variance of 1, and the lines that act beside it."""

    weights: Floats  # of every feature
    mean: float
    beside: Floats

    def splines(self, values: Floats, y: Floats) -> tuple[Floats, Floats]:
        """Return a basis along the score, and what it must fit."""
        score = values @ self.weights - self.mean
        hinges = np.maximum(score[:, None] - _KNOTS, 0)
        return np.column_stack([np.ones(len(y)), score, hinges]), y - values @ self.beside

    def linearised(self, coefs: Floats, values: Floats, y: Floats) -> tuple[Floats, ...]:
        """Return the columns of a Gauss-Newton step, whose solution is the new weights."""
        splines = self.splines(values, y)[0]
        slope = coefs[1] + (splines[:, 2:] > 0) @ coefs[2:]
        target = slope * splines[:, 1] + y - splines @ coefs
        return np.ones(len(y)), slope, slope[:, None] * values, values, target


def score_weights(
    start: Working, features: Features, gram: Floats, rows: float, most: int
) -> dict[int, float]:
    """Return up to `most` weights by feature, given the Gram matrix of 1, the features and y.

    A line finds only a rough direction for a response that bends along it.
    """
    features, size = features._replace(ratios=features.ratios[:0]), features.unary
    means = gram[0, 1 : size + 1]
    covariance = gram[1 : size + 1, 1 : size + 1] - np.outer(means, means)
    best = weights = _sparse_weights(gram, size, rows, most, 1.0)
    scale, beside, least = np.sqrt(best @ covariance @ best), np.zeros(size), inf
    # Steps would learn a small table by heart, or how to separate classes.
    for step in range(0 if start.labels or rows < _ROWS_A_FEATURE * size else _MOST_STEPS):
        if np.count_nonzero(weights) < 2 or not (variance := weights @ covariance @ weights) > 0:
            break
        weights = weights / np.sqrt(variance)
        index = _Index(weights, weights @ means, beside)
        coefs, loss, straight = _curve(gram_of(start, features, index.splines))
        score = float(gcv(loss, int(np.count_nonzero([weights, beside])) + len(coefs), rows))
        if not score < _PAYS * least:
            break
        best, least = scale * weights, score
        if not step and not loss < _CURVED * straight:
            break
        sums = gram_of(start, features, partial(index.linearised, coefs))
        sums = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:])  # less the constant's part
        found = _sparse_weights(sums, 2 * size, rows, most, _STEP_PRICE)
        weights, beside = found[:size], found[size:]
    # Without their last bits, the weights are the same however the rows were summed.
    digits, powers = np.frexp(best)
    best = np.ldexp(digits.astype(np.float32).astype(float), powers)
    order = np.argsort(-(best**2) * covariance.diagonal(), kind="stable")
    return {k: float(best[k]) for k in order.tolist() if best[k]}


def _curve(sums: Floats) -> tuple[Floats, float, float]:
    """Return the coefficients of the spline along a score, its loss, and that of a line."""
    moments, total = sums[:-1, -1], sums[-1, -1]
    coefs = np.linalg.solve(sums[:-1, :-1] + 1e-6 * np.eye(len(moments)), moments)
    return coefs, total - coefs @ moments, total - moments[:2] @ moments[:2]


def _sparse_weights(sums: Floats, size: int, rows: float, most: int, price: float) -> Floats:
    """Regress the last column on up to `most` of the `size` after the first, which is free.

    The evidence sets a ridge, and backward elimination then drops the weights that GCV would.
    """
    correlations, deviations = correlations_of(sums)
    gram, moments = correlations[:size, :size], correlations[:size, -1]
    spectrum, vectors = np.linalg.eigh(gram)
    spectrum = spectrum.clip(0)
    left = np.maximum(1 - ((moments @ vectors) ** 2 / (spectrum + _RIDGES)).sum(axis=1), 1e-12)
    costs = rows * np.log(left) + np.log1p(spectrum / _RIDGES).sum(axis=1)
    gram = gram + _RIDGES[costs.argmin()] * np.eye(size)
    factor = np.linalg.cholesky(gram)
    order, rises = eliminate(factor, dtrtrs(factor, moments[:, None], lower=1)[0], 0)
    scores = gcv(np.maximum(1 - rises.cumsum(), 1e-12), price * np.arange(1, size + 1), rows)
    kept = order[: 1 + int(scores[:most].argmin())]
    weights = np.zeros(size)
    weights[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], moments[kept])
    return weights * np.nan_to_num(deviations[-1], posinf=0) / deviations[:size]
