"""One softmax on the terms of all classes, and the strength of its prior."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.rows import Rows
from mars.splines.classes.proposals import Proposal
from mars.splines.estimation.constrained import rounded_terms
from mars.splines.working import Working
from mars.stats.design import TINY, Design, row_sum
from mars.stats.softmax import SoftmaxFit, fit_softmax
from mars.terms import CONSTANT, Term, TermSet

_WEAK = 1e-4  # a precision that only keeps the coefficients finite where classes are separated
_STRONG = 1e8  # and one that leaves nothing of them
_FIRST_ALPHA = 0.3  # typical of real tables
_MOST_UPDATES = 12
_SETTLED = 0.3  # a change in log α that the predictions hardly feel
_AMPLE = 8.0  # deviance for each coefficient, from which MacKay's α stands as it is
_WEAKEST = 0.4  # share of it; with less, α and the deviance chase each other to zero
_TOLERANCE = 0.01  # of the deviance: a Hessian that gains less is the last


@dataclass(frozen=True, eq=False)
class Joint:
    """Terms, the constant first, and their fit. It is to the terms less their `means`."""

    start: Working  # at the best constant
    ranks: Ints  # each class's place in an order that breaks ties
    terms: tuple[Term, ...]
    forced: int  # the leading terms, which every class keeps
    means: Floats
    scales: Floats  # the ridge on each term at α = 1
    alpha: float
    fit: SoftmaxFit

    @classmethod
    def blank(cls, start: Working, ranks: Ints, forced: int) -> Joint:
        """Return the best constant, which has yet to be `extended` by the forced terms."""
        coefs, one = start.centre[None] - start.centre.mean(), np.ones(1)
        fit = SoftmaxFit(np.ones(coefs.shape, bool), coefs, one, start.deviance, np.eye(0))
        return cls(start, ranks, (CONSTANT,), forced, 0 * one, one, _FIRST_ALPHA, fit)

    @property
    def design(self) -> Design:
        return self.start.design(self.terms).map(partial(_centred, self.means))

    @property
    def coefs(self) -> Floats:
        """Those of the terms themselves."""
        coefs = self.fit.coefs.copy()
        coefs[0] -= self.means @ coefs
        return coefs

    @property
    def inflations(self) -> Floats:
        """What chance gives each term, over what it would on independent rows."""
        return np.array([self.start.charges.inflation(term) for term in self.terms])

    @property
    def _unshrunk(self) -> int:
        return 1 if self.start.settings.constraints.forced_were_found else self.forced

    def extended(self, proposals: Iterable[Proposal]) -> Self:
        """Give the classes these terms too, and fit again."""
        places = TermSet(self.terms)
        new = [(place, each.classes) for each in proposals for place in places.add(each.terms)]
        added = [(0, len(places.terms) - len(self.terms)), (0, 0)]
        free, coefs = np.pad(self.fit.free, added), np.pad(self.fit.coefs, added)
        for place, classes in new:
            free[place, classes] = True
        return self.with_terms(places.terms).refitted(free, coefs)

    def with_terms(self, terms: tuple[Term, ...]) -> Self:
        """Put these terms in place of its own. They are yet to be fitted.

        A term's scale is its fourth moment over its second. Its variance would leave it free to
        run wild on the few rows of a long tail.
        """
        design = self.start.design(terms)
        (total,) = design.total(lambda block: (row_sum(block.matrix, block.weight),))
        means = np.append(0, total[1:] / total[0])
        (squares,) = design.total(partial(_central_sums, means))
        unit = np.sqrt(np.where(squares > 0, squares, 1))
        (fourth,) = design.total(partial(_central_sums, means, unit=unit))
        scales = np.where(fourth > 0, fourth, 1) * unit**2
        return replace(self, terms=terms, means=means, scales=scales)

    def refitted(self, free: Bools, coefs: Floats, alphas: Floats | None = None) -> Self:
        """Fit these coefficients, under `alpha` unless each term is given its own."""
        ridge = (self._alphas() if alphas is None else alphas) * self.scales
        tol = _TOLERANCE * max(self.fit.deviance, 10)
        return replace(self, fit=fit_softmax(self.design, free, ridge, coefs, tol))

    def taken(self, order: Ints, free: Bools, coefs: Floats) -> Self:
        """Fit some of the terms, in a new order."""
        terms = tuple(self.terms[m] for m in order.tolist())
        joint = replace(self, terms=terms, means=self.means[order], scales=self.scales[order])
        return joint.refitted(free[order], coefs[order])

    def _alphas(self) -> Floats:
        return np.where(np.arange(len(self.terms)) < self._unshrunk, _WEAK, self.alpha)

    def tuned(self) -> Self:
        """Set α by MacKay's updates, and weaken it as the classes near separation.

        There the likelihood is flat on one side, and Laplace's approximation shrinks too much.
        """
        joint, shrunk = self, slice(self._unshrunk, None)
        for _ in range(_MOST_UPDATES if len(self.terms) > self._unshrunk else 0):
            fit = joint.fit
            determined = fit.determined[shrunk].sum() + TINY
            squares = (self.scales[shrunk] @ fit.coefs[shrunk] ** 2).sum() + TINY
            weaker = np.clip((fit.deviance / (_AMPLE * determined + 1e-9)) ** 0.3, _WEAKEST, 1)
            alpha = float(np.clip(weaker * determined / squares, _WEAK, _STRONG))
            if abs(np.log(alpha / joint.alpha)) < _SETTLED:
                break
            joint = replace(joint, alpha=alpha).refitted(fit.free, fit.coefs)
        return joint

    def finished(self) -> Self:
        """Return the fit with the corners and the prior that the user asked for."""
        joint = self
        if self.start.settings.smooth:
            rounded = tuple(rounded_terms(self.start, self.terms))
            joint = self.with_terms(rounded).refitted(self.fit.free, self.fit.coefs)
        return joint._with_prior()

    def _with_prior(self) -> Self:
        prior, joint, size = self.start.settings.prior, self, len(self.terms)
        free, alphas = self.fit.free, self._alphas()
        if prior is None:
            return self.refitted(free, self.fit.coefs, np.full(size, _WEAK))
        if prior == "auto":
            return self
        labels = {"degree": [term.degree for term in self.terms], "parameter": range(size)}
        groups = np.unique(labels.get(prior, np.arange(size) > 0), return_inverse=True)[1]
        for _ in range(_MOST_UPDATES):
            squares = np.bincount(groups, self.scales * (joint.fit.coefs**2).sum(axis=1))
            determined = np.bincount(groups, joint.fit.determined.sum(axis=1))
            updated = np.clip(determined / (squares + TINY), _WEAK, _STRONG)[groups]
            updated[0] = _WEAK
            if joint is not self and np.abs(np.log(updated / alphas)).max() < 0.05:
                break
            joint, alphas = joint.refitted(free, joint.fit.coefs, updated), updated
        return joint


def _centred(means: Floats, block: Rows) -> Rows:
    return block._replace(matrix=np.subtract(block.matrix, means, order="F"))


def _central_sums(means: Floats, block: Rows, unit: Floats | None = None) -> tuple:
    """Sum the squares about the means; or the fourth powers, in a unit that avoids overflow."""
    values = block.matrix - means
    return (row_sum((values if unit is None else (values / unit) ** 2) ** 2, block.weight),)
