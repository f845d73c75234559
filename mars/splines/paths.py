"""The models that a pass visits: one of each size, each inside the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from mars.arrays import Floats
from mars.model import Model
from mars.spline_equation import SplineEquation
from mars.splines.complexity import family_gcv
from mars.splines.working import Factored, Working, unbounded
from mars.stats.likelihood import Family
from mars.terms import Term


@dataclass(frozen=True, eq=False)
class TermPath:
    """The model of size k has `terms[:k]`, and entry k - 1 of each array.

    For a family other than the Gaussian, `rss` is the deviance. The likelihood is fitted at a few
    sizes, and each other size comes from the quadratic approximation about the next of those.

    Attributes
    ----------
    terms : tuple of Term
        The constant first. It stops short where the later terms were not saved or kept.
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
    factor: Floats  # the Cholesky factor L of the terms' Gram matrix
    projections: Floats  # L⁻¹Bᵀy
    shares: Floats  # the factor on each output's loss in `rss`
    null_loss: float  # of the best constant
    null_gcv: float
    smaller: tuple[tuple[Floats, Floats], ...] = ()  # factor and projections at smaller fits
    cv_error: Floats | None = None
    thresholds: Floats | None = None  # between ordered classes, at each size

    @property
    def sizes(self) -> Floats:
        """1, 2, ... up to the largest size."""
        return np.arange(1, len(self.rss) + 1)

    def first(self, size: int) -> TermPath:
        """Return the path with the models of up to `size` terms, and the figures of them all."""
        fits = [(factor[:size, :size], projections[:size]) for factor, projections in self.smaller]
        needed = 1 + sum(len(factor) < size for factor, _ in fits)
        terms, factor, projections = Factored(self.terms, self.factor, self.projections).first(size)
        smaller = tuple(fits[:needed])
        path = replace(self, terms=terms, factor=factor, projections=projections, smaller=smaller)
        return path if self.thresholds is None else replace(path, thresholds=self.thresholds[:size])

    def _factored(self, size: int) -> Factored:
        if not 1 <= size <= len(self.terms):
            raise ValueError(f"size must lie between 1 and {len(self.terms)}; got {size!r}.")
        fits = *self.smaller, (self.factor, self.projections)
        return Factored(self.terms, *next(fit for fit in fits if len(fit[0]) >= size)).first(size)

    def coefs(self, size: int) -> Floats:
        """Return the unshrunk coefficients of the model of this size, shape (size, outputs)."""
        return self._factored(size).solve()

    def family(self, family: Family, size: int) -> Family:
        """Return the family as it goes with the coefficients of this size."""
        if self.thresholds is None:
            return family
        return family.with_thresholds(self.thresholds[size - 1])

    def resized(
        self, model: Model, chosen: SplineEquation, size: int, loss: float, rows: float
    ) -> Model:
        """Return the model of this size, given the chosen one and its loss."""
        basis = self._factored(size)
        dof = max(rows - self.complexity[size - 1], 1.0)
        dispersion = model.dispersion
        if model.family.has_dispersion and loss > 0:
            dispersion = dispersion * self.rss[size - 1] / loss * model.residual_dof / dof
        variance = model.family.score_variance(dispersion) * self.complexity[size - 1] / size
        if model.errors is None:  # saved by 0.1.0, whose other sizes stay as they were
            chosen = unbounded(basis.terms, basis.solve(), chosen.rules)
        rules = chosen.rules
        bent = {j for term in basis.terms for factor in term.factors for j, _ in factor.knots}
        if (horizon := model.errors and model.errors.horizon) and horizon.column in bent:
            # Nothing steers this size's last segment, so it ends with the data.
            rules = rules.within(horizon.column, horizon.start, horizon.end)
        covariance = cho_solve((basis.factor, True), np.eye(size))
        if model.errors:
            # C holds what dependence adds to the terms, but little of the level's part.
            shared = (model.errors.effect - 1) * size / self.complexity[size - 1]
            covariance[0, 0] += shared / basis.factor[0, 0] ** 2
        return replace(
            model,
            equation=replace(
                chosen,
                terms=basis.terms[1:],
                rules=rules,
                coefs=np.ascontiguousarray(basis.solve()),
            ),
            family=self.family(model.family, size),
            threshold_errors=model.threshold_errors and model.threshold_errors.apart(size),
            dispersion=dispersion,
            covariance=covariance * variance[:, None, None],
            residual_dof=dof,
            spread=None,
            errors=model.errors and replace(model.errors, levels=()),
        )


class PathScores(NamedTuple):
    """What the backward path, up to the chosen size, says of the columns."""

    features: Floats  # (3, columns): the subsets that use each, and their fall in GCV and in RSS
    components: tuple[tuple[int, ...], ...]  # the columns of each main effect and interaction
    gcv_without: Floats  # for each component


class Linearisation(NamedTuple):
    """The first terms of a path, as one expansion of the likelihood sees them."""

    basis: Factored  # with projections in the units of eta
    losses: Floats
    thresholds: tuple[float, ...] = ()


def linearise(working: Working, basis: Factored) -> Linearisation:
    projections = basis.projections / working.scale
    projections[0] += working.centre * basis.factor[0, 0]
    return Linearisation(
        Factored(basis.terms, basis.factor.copy(), projections),
        working.losses(basis),
        working.family.thresholds,
    )


def make_path(
    linearisations: Sequence[Linearisation],
    working: Working,
    edf: Floats,
    null: float,
    null_edf: float,
) -> TermPath:
    """Join linearisations, the last of which has every term."""
    *others, (whole, losses, thresholds) = linearisations
    others = [each for each in others if each.basis.terms == whole.terms[: len(each.losses)]]
    rss, rows = losses.copy(), working.count
    by_size = np.tile(thresholds, (len(rss), 1))
    for other in reversed(others):
        rss[: len(other.losses)], by_size[: len(other.losses)] = other.losses, other.thresholds
    if others:
        rss[0] = null
        rss = np.minimum.accumulate(rss)
    return TermPath(
        whole.terms,
        rss,
        family_gcv(working.family, rss, edf, rows),
        edf,
        whole.factor,
        whole.projections,
        working.scale**2,
        null,
        float(family_gcv(working.family, null, null_edf, rows)),
        tuple((basis.factor, basis.projections) for basis, *_ in others),
        thresholds=by_size if thresholds else None,
    )
