"""Backward elimination under a monotone constraint, from the chosen terms or from a lattice."""

from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Bools, Ints
from mars.splines.monotone.cone import Cone, Projection
from mars.splines.monotone.lattice import SPACINGS, lattice_terms
from mars.splines.search.forward import forced_terms
from mars.splines.working import Factored, Working

_LATTICE_TERM_EDF = 2.2  # degrees of freedom: a coefficient, and the little search behind it
_LEAST_LOSS_RISE = 2.0  # noise variances that the constraint must cost before a lattice is tried
_MOST_FAILED_DROPS = 3  # weaker terms are tried first, and each try costs a projection


class _Fit(NamedTuple):
    """The monotone least-squares fit of some terms."""

    kept: Ints
    basis: Factored
    outputs: list[Projection]
    loss: float
    edf: float
    score: float


def reselect_terms(working: Working, basis: Factored) -> tuple[Factored, float]:
    """Drop the terms that the constraint made useless, or take a lattice if it scores better.

    Return the basis, and its effective degrees of freedom less those of the given one.
    """
    size, given, settings = len(basis.terms), set(forced_terms(working)), working.settings
    forced = 1 + sum(term in given for term in basis.terms)
    term_edf = working.complexity.along(basis.terms)[-1] / size
    own, free_loss = _Pruner(working, basis, term_edf), working.loss(basis)
    whole = own.fit(np.arange(size))
    if not any(len(output.cuts) for output in whole.outputs):
        return basis, 0.0
    fits, tried = [own.pruned(whole, forced)], [set(basis.terms)]
    is_costly = whole.loss - free_loss > _LEAST_LOSS_RISE * working.noise(whole.loss, whole.edf)
    for spacing in SPACINGS if is_costly else ():
        pool = lattice_terms(basis.terms, forced, working.grid, working.directions, spacing)
        if set(pool) in tried or len(pool) > working.count / 2:
            continue
        tried.append(set(pool))
        other = _Pruner(working, working.factorise(pool), _LATTICE_TERM_EDF)
        fits.append(other.pruned(other.fit(np.arange(len(other.pool.terms))), forced))
        if fits[-1].score <= working.score(free_loss, term_edf * size):
            break  # the constraint now costs nothing
    most = max(min(settings.max_terms or inf, settings.max_final_terms or inf), size)
    best = min((fit for fit in fits if len(fit.kept) <= most), key=lambda fit: fit.score)
    return best.basis, best.edf - whole.edf


class _Pruner:
    """Backward elimination among the monotone fits of subsets of a pool."""

    def __init__(self, working: Working, pool: Factored, term_edf: float) -> None:
        self.working, self.pool, self.term_edf = working, pool, term_edf
        self.cone = Cone(pool.terms, working.grid, working.directions)

    def fit(self, kept: Ints, near: _Fit | None = None) -> _Fit:
        working, size = self.working, len(self.pool.terms)
        basis = self.pool if len(kept) == size else self.pool.take(kept)
        span = None if len(kept) == size else np.eye(size)[:, kept]
        outputs = [
            self.cone.project(basis.factor, target, span, near.outputs[r].cuts if near else None)
            for r, target in enumerate(basis.projections.T)
        ]
        moved = np.array([output.point for output in outputs]) - basis.projections.T
        unconstrained = max(working.loss(basis), 1e-14 * working.squares.sum())
        loss = unconstrained + float(np.vdot(moved, moved))
        # Each active constraint takes away one degree of freedom.
        active = sum(len(output.cuts) for output in outputs) / len(outputs)
        edf = self.term_edf * len(kept) - active
        return _Fit(kept, basis, outputs, loss, edf, float(working.score(loss, edf)))

    def pruned(self, fit: _Fit, forced: int) -> _Fit:
        """Drop terms in batches, halved whenever newly violated constraints undo the gain."""
        batch, spared = len(fit.kept) // 3 + 1, set(range(forced))
        while len(spared) < forced + _MOST_FAILED_DROPS:
            free = np.array([m not in spared for m in fit.kept.tolist()])
            price = 2 * self.term_edf * self.working.noise(fit.loss, fit.edf)
            weakest = _weakest(fit, free, price, batch)
            if not weakest:
                break
            trial = self.fit(np.delete(fit.kept, weakest), fit)
            # A term constrained to zero was not counted, so dropping it may only break even.
            if trial.score <= fit.score * (1 + 1e-9):
                fit = trial
            elif len(weakest) > 1:
                batch = len(weakest) // 2
            else:
                spared.add(int(fit.kept[weakest[0]]))
        return fit


def _weakest(fit: _Fit, free: Bools, price: float, most: int) -> list[int]:
    """Return the terms whose drops in turn each raise the loss under `price`, on one active set."""
    if not free.any():
        return []
    inverse = dtrtri(fit.basis.factor, lower=1)[0][1:]
    inverse[:, 1:] /= np.linalg.norm(inverse[:, 1:], axis=0)
    duals = np.array([inverse - each.axes @ (each.axes.T @ inverse) for each in fit.outputs])
    points = np.array([each.point[1:] for each in fit.outputs])
    weakest: list[int] = []
    while len(weakest) < most:
        squares = np.einsum("rij,rij->rj", duals, duals)
        squares[squares < 1e-14] = np.inf  # the active set alone holds this coefficient at zero
        rises = ((points[:, None] @ duals)[:, 0] ** 2 / squares).sum(axis=0)
        m = int(np.where(free, rises, np.inf).argmin())
        if not free[m] or not rises[m] <= price:
            break
        weakest.append(m)
        free[m] = False
        gone = duals[:, :, m] / np.sqrt(squares[:, m, None])
        duals -= gone[:, :, None] * (gone[:, None] @ duals)
    return weakest
