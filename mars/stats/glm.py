"""Generalised linear models on a fixed basis.

A fit minimises deviance + sum(prior * coefs**2), so `prior` is a ridge: the prior precision times
the dispersion. Weights count rows: scale relative ones to a mean of 1, and pass frequencies and
binomial trials as they are.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.design import Design, predictor, weighted_gram
from mars.stats.families import Family, Gaussian
from mars.stats.linalg import Cholesky
from mars.stats.solvers import LinearFit, Problem, constant_start

_ROUNDING = np.finfo(float).eps
_GAUSSIAN = Gaussian()


def fit_linear(
    design: Design,
    family: Family,
    prior: Floats | None = None,
    start: Floats | None = None,
    tol: float = 1e-10,
    max_iter: int = 100,
) -> LinearFit:
    """Fit the coefficients, and the shape parameters that the family leaves free.

    Parameters
    ----------
    design : Design
    family : Family
    prior : array of shape (k,) or (k, outputs), optional
        The ridge on each coefficient. Without one the fit is maximum likelihood, unless that
        does not exist because classes are separated: then a weak ridge keeps it finite.
    start : array of shape (k, outputs), optional
    tol : float
        The last step is the first to gain less than this, in units of the dispersion. That step
        is still taken, so 1e-2 is plenty for choosing between models.
    max_iter : int
    """
    if family.least_squares:
        return _fit_least_squares(design, family, prior)

    def fit_from(coefs: Floats) -> LinearFit:
        size = len(coefs)
        ridge = None if prior is None else np.broadcast_to(prior.reshape(size, -1), coefs.shape)
        return family.fit(Problem(design, ridge, coefs, tol, max_iter))

    if start is not None:
        fit = fit_from(np.reshape(start, (len(start), -1)))
        # A long run that fails began somewhere hopeless, unless a mean of zero is what stops it.
        if fit.converged or max_iter < 25 or family.link.positive:
            return fit
    return fit_from(constant_start(design, family.link))


def fit_gram(
    gram: Floats, moments: Floats, squares: Floats, count: float, prior: Floats | None = None
) -> LinearFit:
    """Fit least squares from basis' W basis, basis' W y (k, outputs) and y' W y (outputs,).

    The deviance is a difference, so it has no digits below 1e-16 of `squares`: centre y first.
    """
    outputs = moments.shape[1]
    if prior is None or prior.ndim == 1:
        factor = Cholesky(gram if prior is None else gram + np.diag(prior))
        coefs, inverse = factor.solve(moments), factor.inverse()[None].repeat(outputs, axis=0)
    else:
        inverse = np.array([Cholesky(gram + np.diag(ridge)).inverse() for ridge in prior.T])
        coefs = np.einsum("oij,jo->io", inverse, moments)
    gradient = moments - gram @ coefs
    deviance = np.maximum(squares - (coefs * (moments + gradient)).sum(axis=0), _ROUNDING * squares)
    grams = gram[None].repeat(outputs, axis=0)
    return LinearFit(_GAUSSIAN, coefs, deviance, grams, gradient, inverse, count)


def log_likelihood(design: Design, fit: LinearFit) -> Floats:
    """Return each output's log-likelihood, at the dispersion that maximises it."""
    family, coefs = fit.family, fit.coefs
    dispersion = family.dispersion(fit.deviance, fit.count)
    if family.least_squares and not family.resolution:
        return -0.5 * fit.count * (np.log(2 * np.pi * dispersion) + 1)
    return design.total(lambda b: (family.log_likelihood(predictor(b, coefs), b, dispersion),))[0]


def null_deviance(rows: Partitioned, family: Family) -> Floats:
    """Return each output's deviance at the best constant, with the shapes held as they are."""
    design = Design(rows, lambda part: [part._replace(matrix=np.ones((len(part.y), 1)))])
    return fit_linear(design, replace(family, estimated=()), tol=1e-4, max_iter=300).deviance


def _residual_sums(coefs: Floats | None, block: Rows) -> tuple:
    if coefs is not None:
        residual = block.y - predictor(block, coefs)
    else:
        residual = block.y if block.offset is None else block.y - block.offset.reshape(-1, 1)
    score = residual if block.weight is None else residual * block.weight[:, None]
    return block.matrix.T @ score, np.einsum("ij,ij->j", score, residual)


def _normal_equations(block: Rows) -> tuple:
    gram = weighted_gram(block.matrix, block.weight)
    return gram, *_residual_sums(None, block), block.total_weight


def _fit_least_squares(design: Design, family: Family, prior: Floats | None) -> LinearFit:
    gram, moments, squares, count = design.total(_normal_equations)
    fit = fit_gram(gram, moments, squares, count, prior)
    inverse = fit.unscaled_covariance
    if prior is None and (gram.diagonal() * inverse[0].diagonal()).max() > 1e9:
        return _fit_orthogonalised(design, family, gram)
    coefs, floor = fit.coefs, _ROUNDING**2 * squares
    ridge: Any = 0.0 if prior is None else prior.reshape(len(gram), -1)
    # The normal equations square the condition number; each pass over the residuals wins it back.
    for _ in range(4):
        gradient, deviance = design.total(partial(_residual_sums, coefs))
        step = np.einsum("oij,jo->io", inverse, gradient - ridge * coefs)
        coefs, after = coefs + step, gradient - gram @ step
        gain = (step * (gradient + after)).sum(axis=0)
        if (np.abs(gain) <= 1e-12 * deviance + 100 * floor).all():
            break
    deviance = np.maximum(deviance - gain, floor)
    return LinearFit(family, coefs, deviance, fit.gram, after, inverse, count)


def _fit_orthogonalised(design: Design, family: Family, gram: Floats) -> LinearFit:
    """Fit a basis whose Gram matrix has lost its digits, in nearly orthogonal coordinates."""
    factor = Cholesky(gram)
    sizes, axes = np.linalg.eigh(factor.unit)
    change = factor.scale[:, None] * axes / np.sqrt(np.maximum(sizes, 1e-14))
    second = design.total(lambda b: (weighted_gram(b.matrix @ change, b.weight),))[0]
    sizes, axes = np.linalg.eigh(second)
    root = change @ axes[:, sizes > 1e-10] / np.sqrt(sizes[sizes > 1e-10])
    turned = design.map(lambda block: block._replace(matrix=block.matrix @ root))
    fit = _fit_least_squares(turned, family, np.zeros(root.shape[1]))
    return replace(
        fit,
        coefs=root @ fit.coefs,
        gram=gram[None].repeat(len(fit.gram), axis=0),
        gradient=gram @ root @ fit.gradient,
        unscaled_covariance=root @ fit.unscaled_covariance @ root.T,
        known_parameters=root.shape[1],
    )
