"""A fit of many classes in the forms that the other stages of a spline fit take."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky
from scipy.special import softmax

from mars.arrays import Bools, Floats
from mars.rows import Rows
from mars.splines.classes.joint import Joint
from mars.splines.classes.proposals import RIVALS
from mars.splines.pruning.backward import Backward
from mars.splines.search.forward import Forward
from mars.splines.selection import Selection
from mars.splines.working import Factored, Working, unbounded
from mars.stats.bayes import BayesianFit
from mars.stats.design import TINY, row_sum
from mars.stats.softmax import confusion, contrast_covariances
from mars.stats.solvers import LinearFit
from mars.terms import Term

_JITTER = 1e-11  # of the Gram matrix's diagonal: more than its rounding error


def as_selection(joint: Joint) -> Selection:
    """Return the fit as if one search had found it, with one working weight a row."""
    working = joint.start.about(joint.terms, _linear_fit(joint, np.zeros((0, 0, 0))))
    coefs = joint.coefs
    coefs[0] -= working.centre
    basis = factored(working, joint.terms, joint.fit.ridge, coefs * working.scale)
    backward = Backward(working, basis, joint.forced, len(coefs), _shares(joint.fit.free))
    return Selection(joint.start, Forward(working, basis, joint.forced, "", backward.edf), backward)


def factored(working: Working, terms: Sequence[Term], ridge: Floats, coefs: Floats) -> Factored:
    """Return a basis that solves to these coefficients.

    Terms of different classes may span each other, so the Gram matrix needs the ridge.
    """
    gram = working.sums(terms)[0]
    factor = cholesky(gram + np.diag(ridge + _JITTER * gram.diagonal()), lower=True)
    return Factored(tuple(terms), factor, factor.T @ coefs)


def edf_along(working: Working, terms: Sequence[Term], free: Bools) -> Floats:
    """Return C of GCV at each size, for an average class."""
    return (np.diff(working.complexity.along(terms), prepend=0) * _shares(free)).cumsum()


def _shares(free: Bools) -> Floats:
    return np.minimum(free.sum(axis=1) / (free.shape[1] - 1), 1)


def as_posterior(joint: Joint) -> BayesianFit:
    fit, classes = _linear_fit(joint, _covariances(joint)), len(joint.ranks)
    alpha = np.append(0, joint.fit.ridge[1:])[:, None].repeat(classes, axis=1)
    return BayesianFit(fit, alpha, np.ones((1, classes)), joint.fit.log_evidence)


def _covariances(joint: Joint) -> Floats:
    """Return the covariance of each class's coefficients less those of its rivals.

    A probability is as uncertain as that difference, even for a class without terms of its own.
    The scale is that of scores which sum to zero, as `Multinomial.mean_bounds` expects.
    """
    shares, classes = confusion(joint.design, joint.fit.coefs), len(joint.ranks)
    least = np.sort(shares, axis=1)[:, [-min(RIVALS, classes)]]
    shares *= shares >= (1 - 1e-9) * least
    contrasts = np.eye(classes) - shares / (shares.sum(axis=1, keepdims=True) + TINY)
    covariances = contrast_covariances(joint.fit, contrasts * (classes - 1) / classes)
    covariances[:, 0] -= joint.means @ covariances
    covariances[:, :, 0] -= covariances @ joint.means
    return covariances


def dropped_variance(chosen: Joint, pool: Joint) -> Floats:
    """Return each class's mean squared distance from the unpruned fit, on the same scale.

    A coefficient that was set to zero may well be real.
    """
    rules, classes = chosen.start.grid.rules, len(chosen.ranks)
    short, long = (unbounded(each.terms, each.coefs, rules) for each in (chosen, pool))

    def sums(part: Rows) -> tuple:
        eta = short.evaluate(part.matrix)
        chances, gap = softmax(eta, axis=1).clip(1e-9, 1 - 1e-9), long.evaluate(part.matrix) - eta
        odds = (gap - np.vecdot(chances, gap)[:, None]) / (1 - chances)
        information = chances * (1 - chances)
        return row_sum(information * odds**2, part.weight), row_sum(information, part.weight)

    squares, weight = chosen.start.source.total(sums)
    return squares / weight * (1 - 1 / classes) ** 2


def _linear_fit(joint: Joint, covariances: Floats) -> LinearFit:
    classes, coefs = len(joint.ranks), joint.coefs
    return LinearFit(
        joint.start.family,
        coefs,
        np.full(classes, joint.fit.deviance / classes),
        np.zeros((classes, 0, 0)),  # no class has a Gram matrix of its own
        joint.fit.ridge[:, None] * joint.fit.coefs,
        covariances,
        joint.start.count,
        known_parameters=float(joint.fit.determined.sum()) / classes,
    )
