"""Generalised linear models on a fixed basis.

A fit minimises deviance + sum(prior * coefs**2), so `prior` is a ridge: the prior precision times
the dispersion. Weights count rows: scale relative ones to a mean of 1, and pass frequencies and
binomial trials as they are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import Design, predictor, weighted_gram
from mars.stats.families import Family, Gaussian, Multinomial, Quantile
from mars.stats.likelihood import row_sum
from mars.stats.linalg import Cholesky
from mars.stats.solvers import Solution, constant_start, minimise_pinball, newton, sums_at

_ROUNDING = np.finfo(float).eps
_SEPARATION_SD = 10.0  # of a coefficient on a standardised column: next to no shrinkage
_GAUSSIAN = Gaussian()


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The result of a fit. Multinomial coefficients sum to zero over the classes."""

    family: Family  # with its shape parameters estimated
    coefs: Floats  # (k, outputs)
    deviance: Floats  # (outputs,)
    gram: Floats  # (outputs, k, k): basis' W basis, with W the expected information
    gradient: Floats  # (k, outputs): basis' score
    unscaled_covariance: Floats  # (outputs, k, k): the inverse of gram + prior
    count: float  # the sum of the weights
    converged: bool = True
    joint_gram: Floats | None = None  # (outputs * k, outputs * k), where the outputs interact
    known_parameters: float | None = None  # for each output, where `gram` cannot tell

    def output(self, index: int) -> "LinearFit":
        """Return the fit of one of several independent outputs."""
        own = slice(index, index + 1)
        return LinearFit(
            self.family.output(index),
            self.coefs[:, own],
            self.deviance[own],
            self.gram[own],
            self.gradient[:, own],
            self.unscaled_covariance[own],
            self.count,
            self.converged,
            known_parameters=self.known_parameters,
        )

    @property
    def effective_parameters(self) -> Floats:
        """Shape (outputs,)."""
        if self.known_parameters is not None:
            return np.full(len(self.gram), self.known_parameters)
        return (self.gram * self.unscaled_covariance).sum(axis=(1, 2))

    @property
    def residual_dof(self) -> float:
        return max(self.count - float(self.effective_parameters.mean()), 1.0)

    @property
    def dispersion(self) -> Floats:
        """Shape (outputs,), corrected for the degrees of freedom."""
        return self.family.dispersion(self.deviance, self.residual_dof)

    @property
    def covariance(self) -> Floats:
        """Shape (outputs, k, k)."""
        return self.unscaled_covariance * self.family.score_variance(self.dispersion)[:, None, None]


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
    if start is not None:
        fit = _fit_from(design, family, prior, np.reshape(start, (len(start), -1)), tol, max_iter)
        # A long run that fails began somewhere hopeless, unless a mean of zero is what stops it.
        if fit.converged or max_iter < 25 or family.link.positive:
            return fit
    return _fit_from(design, family, prior, constant_start(design, family), tol, max_iter)


def _fit_from(
    design: Design, family: Family, prior: Floats | None, start: Floats, tol: float, max_iter: int
) -> LinearFit:
    size, outputs = start.shape
    if prior is not None:
        prior = np.broadcast_to(np.reshape(prior, (size, -1)), start.shape)
    if isinstance(family, Multinomial):
        return _fit_classes(design, family, prior, start, tol, max_iter)
    fits = [
        _fit_output(
            design if outputs == 1 else design.output(index),
            family.output(index),
            None if prior is None else prior[:, index],
            start[:, index],
            tol,
            max_iter,
        )
        for index in range(outputs)
    ]
    return fits[0] if outputs == 1 else stack_outputs(fits)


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
    return design.total(
        lambda b: (family.log_likelihood(predictor(b, coefs), b.y, b.weight, dispersion),)
    )[0]


def stack_outputs(fits: list[LinearFit]) -> LinearFit:
    """Undo `LinearFit.output`."""

    def joined(name: str, axis: int) -> Floats:
        return np.concatenate([getattr(fit, name) for fit in fits], axis=axis)

    return LinearFit(
        fits[0].family.stack([fit.family for fit in fits]),
        joined("coefs", 1),
        joined("deviance", 0),
        joined("gram", 0),
        joined("gradient", 1),
        joined("unscaled_covariance", 0),
        fits[0].count,
        all(fit.converged for fit in fits),
    )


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


def _fit_output(
    design: Design, family: Family, prior: Floats | None, start: Floats, tol: float, max_iter: int
) -> LinearFit:
    ridge = np.zeros(len(start)) if prior is None else prior
    if isinstance(family, Quantile):
        solution = minimise_pinball(design, family, ridge, start, tol, max_iter)
    else:
        solution = _finite_solution(design, family, prior, start, tol, max_iter)
    family, coefs, sums = solution.family, solution.coefs, solution.sums
    if family.robust:
        sums = sums_at(design, family, coefs, expected=True)
    return LinearFit(
        family,
        coefs[:, None],
        np.array([sums.deviance]),
        sums.gram[None],
        sums.gradient[:, None],
        Cholesky(sums.gram + solution.penalty).inverse()[None],
        sums.rows,
        solution.converged,
    )


def _finite_solution(
    design: Design, family: Family, prior: Floats | None, start: Floats, tol: float, max_iter: int
) -> Solution:
    """Run Newton's method, and again with a weak ridge if the maximum lies at infinity."""
    solve: Callable[..., Solution] = partial(newton, design, family, tol=tol, max_iter=max_iter)
    if prior is not None:
        return solve(prior, start)
    solution = solve(np.zeros_like(start), start, stop_if_separated=family.discrete)
    if not solution.separated:
        return solution
    sums, squares, count = design.total(
        lambda b: (
            row_sum(b.matrix, b.weight),
            row_sum(b.matrix**2, b.weight),
            b.total_weight,
        )
    )
    ridge = np.maximum(squares / count - (sums / count) ** 2, 0) / _SEPARATION_SD**2
    coefs = solution.coefs.reshape(-1, len(ridge)).T.reshape(start.shape)
    return solve((np.ones_like(start).T * ridge).T, coefs)


def _fit_classes(
    design: Design, family: Family, prior: Floats | None, start: Floats, tol: float, max_iter: int
) -> LinearFit:
    size, classes = start.shape
    start = start - start.mean(axis=1, keepdims=True)
    solution = _finite_solution(design, family, prior, start, tol, max_iter)
    sums, own = solution.sums, np.arange(classes)
    gram = sums.gram.reshape(classes, size, classes, size)
    inverse = Cholesky(sums.gram + solution.penalty).inverse().reshape(gram.shape)
    for axis in 0, 2:
        inverse -= inverse.mean(axis=axis, keepdims=True)
    return LinearFit(
        family,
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
