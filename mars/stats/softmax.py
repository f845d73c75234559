"""A softmax regression in which each class has coefficients for only some of the columns.

The fit minimises deviance + sum(ridge * coefs**2). The ridge also settles what the likelihood
leaves free: a column's common part in all classes, and columns that span each other.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri

from mars.arrays import Bools, Floats, Ints
from mars.rows import Rows
from mars.stats.design import Design, predictor, row_sum
from mars.stats.linalg import Elimination

_MOST_EXPANSIONS = 30
_STEPS_AN_EXPANSION = 8  # quasi-Newton steps, which need no Hessian, before the next one
_STEPS_A_BLOCK = 64
_JITTER = 1e-11  # of the Hessian's diagonal: more than its rounding error


@dataclass(frozen=True, eq=False)
class SoftmaxFit:
    """Vectors and matrices over the free coefficients hold them class by class."""

    free: Bools  # (columns, classes)
    coefs: Floats  # (columns, classes), zero where not free
    ridge: Floats  # (columns,)
    deviance: float
    factor: Floats  # the lower Cholesky factor of information + ridge, near the coefficients

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """The column and the class of each free coefficient."""
        return _places(self.free)

    @cached_property
    def whitener(self) -> Floats:
        """The inverse of `factor`."""
        return dtrtri(self.factor, lower=1)[0]

    @cached_property
    def determined(self) -> Floats:
        """MacKay's γ: how far the data, and not the prior, set each coefficient."""
        variances = np.einsum("ij,ij->j", self.whitener, self.whitener)
        gamma = np.zeros(self.free.shape)
        gamma[self.places] = np.clip(1 - self.ridge[self.places[0]] * variances, 0, 1)
        return gamma

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the marginal likelihood."""
        volume = np.log(self.ridge[self.places[0]]).sum() - 2 * np.log(self.factor.diagonal()).sum()
        return float(volume - self.deviance - (self.ridge @ self.coefs**2).sum()) / 2


def fit_softmax(
    design: Design, free: Bools, ridge: Floats, start: Floats, tol: float = 0.1
) -> SoftmaxFit:
    """Fit until a Newton step would gain less than `tol` in deviance.

    A Hessian costs as much as dozens of gradients, so L-BFGS goes on from each.
    """
    places, coefs = _places(free), np.where(free, start, 0.0)
    penalty = ridge[places[0]]

    def at(point: Floats) -> tuple[float, Floats]:
        coefs[places] = point
        deviance, score = design.total(partial(_deviance_and_score, coefs.copy()))
        return deviance + penalty @ point**2, score[places] - penalty * point

    point = coefs[places]
    loss, gradient = at(point)
    for _ in range(_MOST_EXPANSIONS):
        coefs[places] = point
        (hessian,) = design.total(partial(_information, free, coefs.copy()))
        hessian[np.diag_indices(len(point))] += penalty + _JITTER * np.abs(hessian.diagonal())
        factor = cholesky(hessian, lower=True, overwrite_a=True, check_finite=False)
        history: list[tuple[Floats, Floats]] = []
        first = loss
        for _ in range(_STEPS_AN_EXPANSION):
            step = _quasi_newton_step(factor, history, gradient)
            if history and step @ gradient < 0.01 * tol:
                break
            while (trial := at(point + step))[0] > loss and step @ gradient > 1e-3 * tol:
                step /= 3
            if not trial[0] < loss:
                break
            fall = gradient - trial[1]
            point, (loss, gradient) = point + step, trial
            if not step @ fall > 0:  # the loss is convex, so this is rounding
                break
            history.append((step, fall))
        if first - loss < tol:
            break
    coefs[places] = point
    return SoftmaxFit(free, coefs, ridge, float(loss - penalty @ point**2), factor)


def _quasi_newton_step(
    factor: Floats, history: list[tuple[Floats, Floats]], gradient: Floats
) -> Floats:
    """Solve with the Hessian, as updated by past steps and the falls in gradient along them."""
    if not history:
        return cho_solve((factor, True), gradient, check_finite=False)
    *earlier, (step, fall) = history
    curvature = step @ fall
    along = step @ gradient / curvature
    rest = _quasi_newton_step(factor, earlier, gradient - along * fall)
    return rest + (along - fall @ rest / curvature) * step


def confusion(design: Design, coefs: Floats) -> Floats:
    """Return the sum of p_j p_k for each two classes: the information on their log odds."""

    def sums(block: Rows) -> tuple:
        chances = _softmax(block, coefs)[0]
        return ((chances.T * _weights(block)) @ chances,)

    (shared,) = design.total(sums)
    np.fill_diagonal(shared, 0)
    return shared


def contrast_covariances(fit: SoftmaxFit, contrasts: Floats) -> Floats:
    """Return the covariance of `coefs @ contrast`, shape (contrasts, columns, columns)."""
    (columns, classes), size = fit.places, len(fit.free)
    covariances = np.zeros((len(contrasts), size, size))
    for covariance, contrast in zip(covariances, contrasts, strict=True):
        root = np.zeros((size, len(columns)))
        for k in np.flatnonzero(contrast):
            root[columns[classes == k]] += contrast[k] * fit.whitener[:, classes == k].T
        covariance[:] = root @ root.T
    return covariances


def backward_order(covariance: Floats, coefs: Floats, prices: Floats) -> Elimination:
    """Set to zero in turn the coefficient with the least squared z-score over its price.

    Like `linalg.eliminate`, but it updates the covariance once for a block of steps, which is
    several times quicker for thousands of coefficients. A ridge must keep it well conditioned.
    """
    left, order, rises = np.arange(len(coefs)), [], []
    # The slight slope breaks ties against the later coefficient, whatever the rounding.
    weights = (1 - 1e-9 * left / len(left)) / prices
    floors = 1e-14 * covariance.diagonal()
    while len(left):
        roots = np.zeros((min(_STEPS_A_BLOCK, len(left)), len(left)))
        variances, stays = covariance.diagonal(), np.ones(len(left), bool)
        for root in roots:
            variances = np.maximum(variances, floors[left])
            j = np.where(stays, coefs**2 / variances * weights[left], np.inf).argmin()
            error = np.sqrt(variances[j])
            root[:] = (covariance[j] - roots[:, j] @ roots) / error
            order.append(left[j])
            rises.append((coefs[j] / error) ** 2)
            coefs, variances, stays[j] = coefs - root * coefs[j] / error, variances - root**2, False
        left, coefs, roots = left[stays], coefs[stays], roots[:, stays]
        covariance = covariance[np.ix_(stays, stays)] - roots.T @ roots
    return Elimination(np.array(order[::-1], np.intp), np.array(rises[::-1]))


def _places(free: Bools) -> tuple[Ints, Ints]:
    classes, columns = np.nonzero(free.T)
    return columns, classes


def _weights(block: Rows) -> Floats:
    return np.ones(len(block.y)) if block.weight is None else block.weight


def _softmax(block: Rows, coefs: Floats) -> tuple[Floats, Floats]:
    """Return the probabilities, and each row's deviance."""
    eta = predictor(block, coefs)
    eta -= eta.max(axis=1, keepdims=True)
    own = np.einsum("ij,ij->i", eta, block.y)
    odds = np.exp(np.maximum(eta, -100, out=eta), out=eta)  # subnormal products are slow
    total = odds.sum(axis=1)
    odds /= total[:, None]
    return odds, 2 * (np.log(total) - own)


def _deviance_and_score(coefs: Floats, block: Rows) -> tuple:
    chances, deviance = _softmax(block, coefs)
    score = np.subtract(block.y, chances, out=chances)
    if block.weight is not None:
        score *= block.weight[:, None]
    return row_sum(deviance, block.weight), block.matrix.T @ score


def _by_class(free: Bools, block: Rows, factors: Floats) -> tuple[Floats, list[slice]]:
    """Return each free coefficient's column times its class's factor, and each class's span."""
    values = block.matrix.T[_places(free)[0]]
    spans = [slice(*ends) for ends in pairwise([0, *free.sum(axis=0).cumsum()])]
    for span, factor in zip(spans, factors.T, strict=True):
        values[span] *= factor
    return values, spans


def _information(free: Bools, coefs: Floats, block: Rows) -> tuple:
    """Each row gives diag(p) - pp' for the classes, times the products of its columns."""
    chances, roots = _softmax(block, coefs)[0], np.sqrt(_weights(block))[:, None]
    values, spans = _by_class(free, block, chances * roots)
    information = -(values @ values.T)
    values, _ = _by_class(free, block, np.sqrt(chances * (1 - chances)) * roots)
    for span in spans:
        information[span, span] = values[span] @ values[span].T
    return (information,)
