"""The backward pass, and the choice of size along it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf

from mars.arrays import Ints
from mars.splines.complexity import Complexity, criterion
from mars.splines.paths import losses
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.stats.evidence import path_evidence
from mars.stats.subsets import eliminate

_REFITS = 4
TUNE = dict(priced=1)


class Pruned(NamedTuple):
    working: Working
    basis: Factored  # in the reverse of the order in which the terms were dropped
    size: int


def reorder(basis: Factored, order: Ints) -> Factored:
    """Factor some of the terms in a new order, by a QR step that never forms the Gram matrix."""
    size = len(order)
    stacked = np.concatenate([basis.factor[order], basis.projections.T]).T
    upper = dgeqrf(stacked, overwrite_a=1)[0][:size]
    upper = upper * np.sign(upper.diagonal())[:, None]
    terms = tuple(basis.terms[m] for m in order.tolist())
    return Factored(terms, np.tril(upper[:, :size].T), upper[:, size:])


def backward_pass(basis: Factored, forced: int, complexity: Complexity) -> Factored:
    """Order the terms so that dropping the last is always the cheapest step."""
    prices = None
    if complexity.penalty is None and TUNE["priced"]:
        prices = complexity.typical_costs(basis.terms)
    return reorder(basis, eliminate(basis.factor, basis.projections, forced, prices).order)


def choose_size(
    working: Working, basis: Factored, forced: int, settings: Settings, complexity: Complexity
) -> int:
    most = max(min(settings.max_final_terms or len(basis.terms), len(basis.terms)), forced)
    if settings.pruning == "none":
        return most
    spent = complexity.along(basis.terms[:most])
    if settings.pruning == "evidence":
        gram, moments = basis.factor @ basis.factor.T, basis.factor @ basis.projections
        variance = None
        if not working.family.least_squares:
            total = working.variance or working.loss(basis) / max(working.count - len(gram), 1)
            variance = total / len(working.scale)
        evidence = path_evidence(gram, moments, working.squares, working.count, variance)
        # The prior on structure pays for the search, which the evidence of one basis ignores.
        scores = spent - np.arange(1, most + 1) - evidence[:most]
    else:
        scores = criterion(losses(working, basis)[:most], spent, working.count, working.variance)
    return forced + int(scores[forced - 1 :].argmin())


def prune(
    working: Working, basis: Factored, forced: int, settings: Settings, complexity: Complexity
) -> Pruned:
    if working.family.least_squares:
        basis = backward_pass(basis, forced, complexity)
        return Pruned(working, basis, choose_size(working, basis, forced, settings, complexity))
    return _prune_by_stages(working, basis, forced, settings, complexity)


def _prune_by_stages(
    working: Working, basis: Factored, forced: int, settings: Settings, complexity: Complexity
) -> Pruned:
    """Prune on the quadratic approximation, and check each cut against the true deviance.

    Near separation the approximation thinks that even the vital terms are worthless.
    """
    working = working.refit(basis.terms, working.coefs(basis))
    basis = working.factorise(basis.terms)
    dropped: tuple = ()
    for _ in range(_REFITS):
        basis = backward_pass(basis, forced, complexity)
        full, size = len(basis.terms), choose_size(working, basis, forced, settings, complexity)
        spent, most = complexity.along(basis.terms), max(settings.max_final_terms or full, forced)
        while size < full:
            kept = basis.first(size)
            trial = working.refit(kept.terms, working.coefs(kept))
            ends = np.array([trial.deviance_like(working, kept.terms), working.unexplained])
            after, before = criterion(ends, spent[[size - 1, -1]], working.count, working.variance)
            if after <= before or size == most:
                break
            size = min((size + full + 1) // 2, most)
        if size == full:
            break
        working, dropped = trial, basis.terms[size:] + dropped
        basis = working.factorise(kept.terms)
    size = len(basis.terms)
    return Pruned(working, working.factorise(basis.terms + dropped) if dropped else basis, size)
