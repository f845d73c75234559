"""The fit of given terms under monotone constraints.

The quadratic approximation says which slopes must be zero. Those equalities leave a face of the
cone, a linear model with fewer parameters, which is then fitted like any other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from math import nan
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotri

from mars.arrays import Floats
from mars.splines.estimation.coefficients import fit_coefficients
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.cone import Cone, on_face
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit, stack_posteriors
from mars.stats.families import Family
from mars.stats.glm import log_likelihood
from mars.terms import Term

_MOST_EXPANSIONS = 6
_SETTLED = 0.5  # noise variances that another face must gain


def link_directions(family: Family, monotone: Mapping[int, int]) -> Mapping[int, int]:
    """Return the way that eta must go along each column, for the prediction to go as asked."""
    return {column: family.direction() * sign for column, sign in monotone.items()}


class _Face(NamedTuple):
    """The coefficients `span @ w`. Each w is that of a free term, and decides some tied ones."""

    free: list[int]
    span: Floats  # (terms, free terms)

    def cut(self, cuts: Floats, sizes: Floats) -> "_Face":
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

    def factored(self, basis: Factored, output: int) -> Factored:
        stacked = np.column_stack([basis.factor.T @ self.span, basis.projections[:, output]])
        upper = np.triu(dgeqrf(stacked)[0][: len(self.free)])
        upper *= np.sign(upper.diagonal())[:, None]
        return Factored(tuple(basis.terms[m] for m in self.free), upper[:, :-1].T, upper[:, -1:])


@dataclass(frozen=True, eq=False)
class _OnFace(Working):
    """One output's problem, whose design is that of a face."""

    face_design: Any = None

    @classmethod
    def of(cls, working: Working, terms: Sequence[Term], span: Floats, output: int) -> "_OnFace":
        own = {field.name: getattr(working, field.name) for field in fields(Working)}
        for name in "importance", "centre", "scale", "squares":
            own[name] = own[name][output : output + 1]
        own["family"] = working.family.output(output)
        design = working.design(terms).output(output)
        mapped = design.map(lambda block: block._replace(matrix=(span.T @ block.matrix.T).T))
        return cls(**own, face_design=mapped)

    def design(self, terms: Sequence[Term]) -> Any:
        return self.face_design


class MonotoneFit(NamedTuple):
    working: Working  # expanded about the fit, unless the constraint left that alone
    basis: Factored
    posterior: BayesianFit
    loss: float  # -2 log-likelihood; NaN for least squares, whose quadratic is exact


def fit_monotone(
    working: Working,
    basis: Factored,
    grid: KnotGrid,
    directions: Mapping[int, int],
    settings: Settings,
) -> MonotoneFit:
    """Fit on a face, and for a likelihood, look again from there for a better one."""
    best = None
    for _ in range(_MOST_EXPANSIONS):
        cone = Cone(basis.terms, grid, directions)
        found, tied = _fit_outputs(working, basis, cone, settings)
        if working.family.least_squares:
            return MonotoneFit(working, basis, found, nan)
        loss = -2 * float(log_likelihood(working.design(basis.terms), found.fit).sum())
        if best and not loss < best.loss - _SETTLED * overdispersion(working):
            return best
        best = MonotoneFit(working, basis, found, loss)
        if not tied:
            break
        working = working.about(basis.terms, found.fit)
        basis = working.factorise(basis.terms)
        if basis.terms != best.basis.terms:  # the new weights hide a term
            break
        best = best._replace(working=working, basis=basis)
    return best  # type: ignore[return-value]


def overdispersion(working: Working) -> float:
    """Return the noise variance in the units of `MonotoneFit.loss`."""
    variance = working.variance
    return working.family.overdispersion(variance / len(working.scale)) if variance else 1.0


def _fit_outputs(
    working: Working, basis: Factored, cone: Cone, settings: Settings
) -> tuple[BayesianFit, bool]:
    """Fit each output on its own face, and say whether any slope is tied."""
    outputs = (_fit_output(working, basis, cone, settings, r) for r in range(len(working.scale)))
    found, faces = zip(*outputs, strict=True)
    return stack_posteriors(found), any(len(face.free) < len(basis.terms) for face in faces)


def _fit_output(
    working: Working, basis: Factored, cone: Cone, settings: Settings, output: int
) -> tuple[BayesianFit, _Face]:
    size, sizes = len(basis.terms), np.linalg.norm(basis.factor, axis=1)
    face = _Face(list(range(size)), np.eye(size))
    face = face.cut(cone.project(basis.factor, basis.projections[:, output]).cuts, sizes)
    while True:
        reduced = face.factored(basis, output)
        problem = _OnFace.of(working, basis.terms, face.span, output)
        found = fit_coefficients(problem, reduced, settings)
        # Shrinkage, or the likelihood's own curvature, may have turned another slope round.
        check = cone.project(reduced.factor, reduced.factor.T @ found.fit.coefs[:, 0], face.span)
        if not len(check.cuts):
            return _in_full(found, basis, face, reduced), face
        face = face.cut(check.cuts, sizes)


def _in_full(found: BayesianFit, basis: Factored, face: _Face, reduced: Factored) -> BayesianFit:
    """Write a face's fit in all the terms.

    A slope held at zero is no more certain for that, so the tied directions keep the variance
    that they had without the constraint.
    """
    fit, span = found.fit, face.span
    alpha = np.zeros((len(span), 1))
    alpha[face.free] = found.alpha
    covariance = span @ fit.unscaled_covariance[0] @ span.T
    if len(face.free) < len(span):
        covariance += _inverse(basis.factor) - span @ _inverse(reduced.factor) @ span.T
    full = replace(
        fit,
        coefs=span @ fit.coefs,
        gram=(basis.factor @ basis.factor.T)[None],
        gradient=basis.factor @ (basis.factor.T @ span @ _inverse(reduced.factor) @ fit.gradient),
        unscaled_covariance=covariance[None],
        known_parameters=float(fit.effective_parameters[0]),
    )
    return replace(found, fit=full, alpha=alpha)


def _inverse(factor: Floats) -> Floats:
    half = np.tril(dpotri(factor, lower=1)[0])
    return half + np.tril(half, -1).T
