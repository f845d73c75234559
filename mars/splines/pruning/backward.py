"""The backward pass, and the choice of size along it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf, dtrtrs

from mars.arrays import Floats, Ints
from mars.splines.complexity import Complexity, criterion
from mars.splines.pruning.uneven_noise import measure_noise
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.stats.evidence import path_evidence
from mars.stats.subsets import eliminate

_STAGES = 4


class Backward(NamedTuple):
    """Terms in the reverse of the order in which they were dropped. Arrays go by size."""

    working: Working
    basis: Factored
    edf: Floats  # C of GCV
    allowance: Floats  # the loss that uneven noise hides from GCV

    def scores(self) -> Floats:
        working = self.working
        losses = working.losses(self.basis) + self.allowance
        return criterion(losses, self.edf, working.count, working.variance)


def reorder(basis: Factored, order: Ints) -> Factored:
    """Factor some of the terms in a new order, by a QR step that never forms the Gram matrix."""
    size = len(order)
    stacked = np.concatenate([basis.factor[order], basis.projections.T]).T
    upper = dgeqrf(stacked, overwrite_a=1)[0][:size]
    upper = upper * np.sign(upper.diagonal())[:, None]
    terms = tuple(basis.terms[m] for m in order.tolist())
    return Factored(terms, np.tril(upper[:, :size].T), upper[:, size:])


def backward_pass(
    working: Working, basis: Factored, forced: int, complexity: Complexity
) -> Backward:
    """Order the terms so that dropping the last is always the cheapest step."""
    prices = noise = None
    if complexity.penalty is None:
        prices = complexity.typical_costs(basis.terms)
        if working.family.least_squares:
            noise = measure_noise(working, basis)
    relative = noise.relative if noise else None
    order = eliminate(basis.factor, basis.projections, forced, prices, relative).order
    ordered = reorder(basis, order)
    edf, allowance = complexity.along(ordered.terms), np.zeros(len(order))
    if noise:
        directions = dtrtrs(ordered.factor, basis.factor[order], lower=1)[0]  # new in terms of old
        excess = np.maximum(np.vecdot(directions @ relative, directions) - 1, 0)
        allowance[1:] = 2 * noise.variance * np.cumsum((edf[1:] - edf[:-1]) * excess[1:])
    return Backward(working, ordered, edf, allowance)


def choose_size(path: Backward, forced: int, settings: Settings) -> int:
    full = len(path.edf)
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


def prune(
    working: Working, basis: Factored, forced: int, settings: Settings, complexity: Complexity
) -> tuple[Backward, int]:
    """Return the backward path and the size chosen on it."""
    if working.family.least_squares:
        path = backward_pass(working, basis, forced, complexity)
        return path, choose_size(path, forced, settings)
    working = working.extend(basis)
    basis, dropped = working.factorise(basis.terms), basis.terms[:0]
    for _ in range(_STAGES):
        path = backward_pass(working, basis, forced, complexity)
        size, smaller = _checked_cut(path, choose_size(path, forced, settings), forced, settings)
        working, dropped = smaller, path.basis.terms[size:] + dropped
        if size == len(basis.terms):
            basis = path.basis
            break
        basis = working.factorise(path.basis.terms[:size])
    size = len(basis.terms)
    basis = working.factorise(basis.terms + dropped) if dropped else basis
    return Backward(working, basis, complexity.along(basis.terms), np.zeros(len(basis.terms))), size


def _checked_cut(path: Backward, size: int, forced: int, settings: Settings) -> tuple[int, Working]:
    """Refit at the size that the quadratic approximation chose, and cut less if it was wrong.

    Near separation it thinks that even the vital terms are worthless.
    """
    working, full = path.working, len(path.edf)
    most = max(settings.max_final_terms or full, forced)
    while size < full:
        kept, ends = path.basis.first(size), [size - 1, -1]
        trial = working.refit(kept.terms, working.coefs(kept))
        losses = np.array([trial.deviance_like(working), working.deviance])
        after, before = criterion(losses, path.edf[ends], working.count, working.variance)
        if after <= before or size == most:
            return size, trial
        size = min((size + full + 1) // 2, most)
    return full, working
