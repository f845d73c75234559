"""The fit of given terms under monotone constraints.

The quadratic approximation says which slopes must be zero. Those equalities leave a face of the
cone, a linear model with fewer parameters, which is then fitted like any other.
"""

from dataclasses import replace
from math import nan
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrs

from mars.arrays import Floats
from mars.splines.estimation.coefficients import fit_coefficients
from mars.splines.monotone.cone import Cone, on_face
from mars.splines.working import Factored, Working, triangulated
from mars.stats.bayes import BayesianFit, stack_posteriors
from mars.stats.design import Design
from mars.stats.glm import log_likelihood

_MOST_EXPANSIONS = 6
_SETTLED = 0.5  # noise variances that another face must gain


class _Face(NamedTuple):
    """The coefficients `span @ w`. Each w is that of a free term, and decides some tied ones."""

    free: list[int]
    span: Floats  # (terms, free terms)

    def cut(self, cuts: Floats, sizes: Floats) -> _Face:
        """Tie one more term for each equality. `sizes` are the norms of the terms."""
        free, span = list(self.free), self.span
        for cut in cuts:
            weights = on_face(cut, span)
            if weights.any():
                tied = int((np.abs(weights) / sizes[free]).argmax())
                step = np.delete(np.eye(len(free)), tied, axis=1)
                step[tied] = -np.delete(weights, tied) / weights[tied]
                span = on_face(span, step)
                del free[tied]
        return _Face(free, span)

    def design(self, full: Design) -> Design:
        return full.map(lambda block: block._replace(matrix=(self.span.T @ block.matrix.T).T))

    def factored(self, basis: Factored, output: int) -> Factored:
        terms, projections = [basis.terms[m] for m in self.free], basis.projections[:, [output]]
        return triangulated(terms, self.span.T @ basis.factor, projections)


class MonotoneFit(NamedTuple):
    working: Working  # expanded about the fit, unless the constraint left that alone
    basis: Factored
    posterior: BayesianFit
    loss: float  # -2 log-likelihood; NaN for least squares, whose quadratic is exact


def fit_monotone(working: Working, basis: Factored) -> MonotoneFit:
    """Fit on a face, and for a likelihood, look again from there for a better one."""
    best = None
    for _ in range(_MOST_EXPANSIONS):
        cone = Cone(basis.terms, working.grid, working.directions)
        outputs = [_fit_output(working, basis, cone, r) for r in range(len(working.scale))]
        found = stack_posteriors([posterior for posterior, _ in outputs])
        if working.family.least_squares:
            return MonotoneFit(working, basis, found, nan)
        loss = -2 * float(log_likelihood(working.design(basis.terms), found.fit).sum())
        if best and not loss < best.loss - _SETTLED * overdispersion(working):
            return best
        best = MonotoneFit(working, basis, found, loss)
        if not any(tied for _, tied in outputs):
            break
        working = working.about(basis.terms, found.fit)
        basis = working.factorise(basis.terms)
        if basis.terms != best.basis.terms:  # the new weights hide a term
            break
        best = best._replace(working=working, basis=basis)
    return best  # type: ignore[return-value]


def overdispersion(working: Working) -> float:
    """Return the noise variance in the units of `MonotoneFit.loss`."""
    if working.variance is None or working.family.has_dispersion:
        return working.level
    return working.variance / len(working.scale)


def _fit_output(
    working: Working, basis: Factored, cone: Cone, output: int
) -> tuple[BayesianFit, bool]:
    """Fit one output on its own face, and say whether any slope is tied."""
    own, family = slice(output, output + 1), working.family.output(output)
    centre, scale, squares = working.centre[own], working.scale[own], working.squares[own]
    problem = replace(working, family=family, centre=centre, scale=scale, squares=squares)
    design = working.design(basis.terms).output(output)
    size, sizes = len(basis.terms), np.linalg.norm(basis.factor, axis=1)
    face = _Face(list(range(size)), np.eye(size))
    face = face.cut(cone.project(basis.factor, basis.projections[:, output]).cuts, sizes)
    while True:
        reduced = face.factored(basis, output)
        found = fit_coefficients(problem, reduced, face.design(design))
        # Shrinkage, or the likelihood's own curvature, may have turned another slope round.
        check = cone.project(reduced.factor, reduced.factor.T @ found.fit.coefs[:, 0], face.span)
        if not len(check.cuts):
            return _in_full(found, basis, face, reduced), len(face.free) < size
        face = face.cut(check.cuts, sizes)


def _in_full(found: BayesianFit, basis: Factored, face: _Face, reduced: Factored) -> BayesianFit:
    """Write a face's fit in all the terms.

    A slope held at zero is no more certain for that, so the tied directions keep the variance
    that they had without the constraint.
    """
    fit, span = found.fit, face.span
    inverse = dpotrs(reduced.factor, span.T, lower=1)[0]  # of the face's Gram matrix, times span'
    alpha = np.zeros((len(span), 1))
    alpha[face.free] = found.alpha
    covariance = span @ fit.unscaled_covariance[0] @ span.T
    if len(face.free) < len(span):
        covariance += dpotrs(basis.factor, np.eye(len(span)), lower=1)[0] - span @ inverse
    full = replace(
        fit,
        coefs=span @ fit.coefs,
        gram=(basis.factor @ basis.factor.T)[None],
        gradient=basis.factor @ (basis.factor.T @ inverse.T @ fit.gradient),
        unscaled_covariance=covariance[None],
        known_parameters=float(fit.effective_parameters[0]),
    )
    return replace(found, fit=full, alpha=alpha)
