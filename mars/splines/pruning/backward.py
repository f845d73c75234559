"""The backward pass, and the choice of size along it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats
from mars.splines.pruning.uneven_noise import is_exact, relative_noise
from mars.splines.working import Factored, Working
from mars.stats.evidence import path_evidence
from mars.stats.linalg import eliminate
from mars.terms import Term

_STAGES = 4


@dataclass(eq=False)
class Backward:
    """Terms in the reverse of the order in which they were dropped. Arrays go by size."""

    working: Working
    basis: Factored
    forced: int  # the leading terms that must stay, the constant among them
    size: int  # the chosen one
    inflation: Floats  # what chance gives each term, over what even, independent noise would

    @cached_property
    def edf(self) -> Floats:
        """C of GCV."""
        return self.edf_along(self.basis.terms)

    def edf_along(self, terms: Sequence[Term]) -> Floats:
        """Return C at each size, for these terms in the places of the path's own."""
        steps = self.working.complexity.along(terms)
        steps[1:] -= steps[:-1].copy()
        return (steps * self.inflation[: len(steps)]).cumsum()

    def scores(self) -> Floats:
        return self.working.score(self.working.losses(self.basis), self.edf)

    @property
    def wanted_size(self) -> int:
        """The chosen size, or the criterion's own if `max_final_terms` is less."""
        most = self.working.settings.max_final_terms
        return size if most and (size := int(self.scores().argmin()) + 1) > most else self.size

    def dropped_variance(self) -> Floats:
        """Return the variance that the dropped terms add to each output's eta.

        A term that narrowly failed may well be real. So each larger size adds its squared distance
        from the chosen one, at its Akaike weight.
        """
        working, larger = self.working, slice(self.size - 1, None)
        losses, edf = working.losses(self.basis)[larger], self.edf[larger]
        settings, outputs = working.settings, len(working.scale)
        is_free = settings.pruning == "gcv" and self.size != settings.max_final_terms
        if not is_free or len(edf) == 1 or is_exact(working, losses[0]):
            return np.zeros(outputs)
        gains = (losses[0] - losses) / working.noise(losses[0], edf[0])
        odds = np.exp(np.minimum(gains / 2 - (edf - edf[0]), 0) / self.inflation[self.size])
        distances = (self.basis.projections[self.size :] ** 2).cumsum(axis=0)
        return odds[1:] @ distances / (odds.sum() * working.weight * working.scale**2)

    def inflations(self, terms: Sequence[Term]) -> Floats:
        """Return what chance gives each term: as measured, if it is on the path."""
        programs = (term.program for term in self.basis.terms)
        measured = dict(zip(programs, self.inflation.tolist(), strict=False))
        return np.array([measured.get(t.program) or self.working.inflation(t) for t in terms])

    def keeping(self, working: Working, kept: Sequence[Term]) -> Backward:
        """Return the path that chooses these terms, and goes on with its other ones."""
        own = {term.program for term in kept}  # which are quicker to compare
        rest = [term for term in self.basis.terms if term.program not in own]
        basis = working.factorise([*kept, *rest][: len(self.edf)])
        if basis.terms[: len(kept)] != tuple(kept):
            return self  # rounding put a kept term in the span of the others
        return Backward(working, basis, self.forced, len(kept), self.inflations(basis.terms))

    def shortened(self) -> Backward:
        """Return the path at the best of the sizes below the chosen one."""
        best = self.scores()[self.forced - 1 : self.size - 1].argmin()
        return replace(self, size=self.forced + int(best))


def backward_pass(working: Working, basis: Factored, forced: int) -> Backward:
    """Order the terms so that dropping the last is always the cheapest step."""
    prices = relative = None
    if working.complexity.penalty is None:
        prices = working.complexity.typical_costs(basis.terms)
    if working.complexity.penalty is None or working.charges.dependences:
        relative = relative_noise(working, basis)
    least = working.charges.least_inflations(basis.terms)
    if relative is not None and working.charges.times:
        shortfall = np.maximum(least / np.maximum(relative.diagonal(), 1), 1)
        prices = shortfall if prices is None else shortfall * prices
    order = eliminate(basis.factor, basis.projections, forced, prices, relative).order
    ordered, inflation = basis.take(order), np.full(len(order), working.level)
    if relative is not None:
        directions = dtrtrs(ordered.factor, basis.factor[order], lower=1)[0]  # new in old terms
        inflation = np.maximum(np.vecdot(directions @ relative, directions), least[order])
    return Backward(working, ordered, forced, len(order), inflation)


def _choose_size(path: Backward) -> int:
    settings, forced, full = path.working.settings, path.forced, len(path.edf)
    most = max(min(settings.max_final_terms or full, full), forced)
    if settings.pruning == "none":
        return most
    scores = _evidence_scores(path) if settings.pruning == "evidence" else path.scores()
    return forced + int(scores[forced - 1 : most].argmin())


def _evidence_scores(path: Backward) -> Floats:
    """The prior on structure pays for the search, which the evidence of one basis ignores."""
    working, basis = path.working, path.basis
    gram, moments = basis.factor @ basis.factor.T, basis.factor @ basis.projections
    variance = None
    if not working.family.least_squares:
        total = working.variance or working.loss(basis) / max(working.count - len(gram), 1)
        variance = total / len(working.scale)
    evidence = path_evidence(gram, moments, working.squares, working.count, variance)
    return path.edf - np.arange(1, len(gram) + 1) - evidence


def prune(working: Working, basis: Factored, forced: int) -> Backward:
    """Return the backward path, with the size chosen on it."""
    if working.family.least_squares:
        path = backward_pass(working, basis, forced)
        path.size = _choose_size(path)
        return path
    working = working.extend(basis)
    basis, dropped = working.factorise(basis.terms), basis.terms[:0]
    inflation: dict[Term, float] = {}
    for _ in range(_STAGES):
        path = backward_pass(working, basis, forced)
        inflation |= dict(zip(path.basis.terms, path.inflation.tolist(), strict=True))
        size, working = _checked_cut(path, _choose_size(path))
        dropped = path.basis.terms[size:] + dropped
        if size == len(basis.terms):
            basis = path.basis
            break
        basis = working.factorise(path.basis.terms[:size])
    size = len(basis.terms)
    basis = working.factorise(basis.terms + dropped) if dropped else basis
    return Backward(working, basis, forced, size, np.array([inflation[t] for t in basis.terms]))


def _checked_cut(path: Backward, size: int) -> tuple[int, Working]:
    """Refit at the size that the quadratic approximation chose, and cut less if it was wrong.

    Near separation it thinks that even the vital terms are worthless.
    """
    working, full = path.working, len(path.edf)
    most = max(working.settings.max_final_terms or full, path.forced)
    while size < full:
        kept, ends = path.basis.first(size), [size - 1, -1]
        trial = working.refit(kept.terms, working.coefs(kept))
        losses = np.array([trial.deviance_like(working), working.deviance])
        after, before = working.score(losses, path.edf[ends])
        if after <= before or size == most:
            return size, trial
        size = min((size + full + 1) // 2, most)
    return full, working
