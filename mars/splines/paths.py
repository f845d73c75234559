"""The models that a pass visits: one of each size, each inside the next."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_solve

from mars.arrays import Floats
from mars.model import Model
from mars.spline_equation import ColumnRules
from mars.splines.complexity import Complexity, gcv
from mars.splines.working import Factored, Working, unbounded
from mars.terms import Term


@dataclass(frozen=True, eq=False)
class TermPath:
    """The model of size k has `terms[:k]`, and entry k - 1 of each array.

    For a family other than the Gaussian, `rss` is the deviance, and it and the coefficients come
    from the quadratic approximation about the fit that the pass ended with.

    Attributes
    ----------
    terms : tuple of Term
        The constant first.
    rss, gcv : ndarray
    complexity : ndarray
        The degrees of freedom C in GCV.
    cv_error : ndarray or None
        The mean held-out deviance of a row, under pruning="cv".
    """

    terms: tuple[Term, ...]
    rss: Floats
    gcv: Floats
    complexity: Floats
    factor: Floats
    projections: Floats
    null_loss: float  # of the best constant, without approximation
    null_gcv: float
    cv_error: Floats | None = None

    @property
    def sizes(self) -> Floats:
        """1, 2, ... up to the number of terms."""
        return np.arange(1, len(self.terms) + 1)

    def coefs(self, size: int) -> Floats:
        """Return the unshrunk coefficients of the model of this size, shape (size, outputs)."""
        if not 1 <= size <= len(self.terms):
            raise ValueError(f"size must lie between 1 and {len(self.terms)}; got {size!r}.")
        return Factored(self.terms, self.factor, self.projections).solve(size)

    def resized(self, model: Model, rules: ColumnRules, size: int, loss: float, rows: float) -> Model:
        """Return the model of this size, given the chosen one and its loss."""
        equation = unbounded(self.terms[:size], self.coefs(size), rules)
        dof = max(rows - self.complexity[size - 1], 1.0)
        dispersion = model.dispersion
        if model.family.has_dispersion and loss > 0:
            dispersion = dispersion * self.rss[size - 1] / loss * model.residual_dof / dof
        inverse = cho_solve((self.factor[:size, :size], True), np.eye(size))
        doubt = model.family.score_variance(dispersion) * self.complexity[size - 1] / size
        covariance = inverse * doubt[:, None, None]
        return replace(
            model,
            equation=equation,
            dispersion=dispersion,
            covariance=covariance,
            residual_dof=dof,
            spread=None,
        )


def losses(working: Working, basis: Factored) -> Floats:
    """Return the loss of each size. Rounding leaves no digits below 1e-15 of the first."""
    explained = np.einsum("ij,ij->i", basis.projections, basis.projections).cumsum()
    return np.maximum(working.empty_loss - explained, 1e-15 * working.squares.sum())


def make_path(working: Working, basis: Factored, complexity: Complexity, null: float) -> TermPath:
    rss, spent = losses(working, basis), complexity.along(basis.terms)
    projections = basis.projections / working.scale
    projections[0] += working.centre * basis.factor[0, 0]
    scores = gcv(rss, spent, working.count)
    null_gcv = null * working.count / (working.count - 1) ** 2 if working.count > 1 else np.inf
    factor = basis.factor.copy()
    return TermPath(basis.terms, rss, scores, spent, factor, projections, null, null_gcv)
