"""Backward elimination under a monotone constraint, from the chosen terms or from a lattice."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from mars.arrays import Bools, Ints
from mars.splines.complexity import Complexity, criterion
from mars.splines.knots.grid import KnotGrid
from mars.splines.monotone.cone import Cone, Projection
from mars.splines.monotone.lattice import SPACINGS, lattice_terms
from mars.splines.pruning.backward import reorder
from mars.splines.search.forward import forced_terms
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.terms import Term

_LATTICE_TERM_EDF = 2.2  # degrees of freedom: a coefficient, and the little search behind it
_LEAST_LOSS_RISE = 2.0  # noise variances that the constraint must cost before a lattice is tried
_MOST_FAILED_DROPS = 3  # weaker terms are tried first, and each try costs a projection


class Reselected(NamedTuple):
    basis: Factored
    extra_edf: float  # its effective degrees of freedom, less those of the given basis


class _Fit(NamedTuple):
    """The monotone least-squares fit of some terms."""

    kept: Ints
    basis: Factored
    outputs: list[Projection]
    loss: float
    edf: float
    score: float


def reselect_terms(
    working: Working,
    basis: Factored,
    grid: KnotGrid,
    directions: Mapping[int, int],
    settings: Settings,
) -> Reselected | None:
    """Drop the terms that the constraint made useless, or take a lattice if it scores better."""
    size, given = len(basis.terms), set(forced_terms(settings.constraints.forced, grid))
    forced = 1 + sum(term in given for term in basis.terms)
    term_edf = Complexity(grid, settings).along(basis.terms)[-1] / size
    own = _Pruner(working, basis, Cone(basis.terms, grid, directions), term_edf)
    whole = own.fit(np.arange(size))
    if not any(len(output.cuts) for output in whole.outputs):
        return None
    fits = [own.pruned(whole, forced)]
    if whole.loss - working.loss(basis) > _LEAST_LOSS_RISE * own.variance(whole):
        for pool in _lattices(working, basis.terms, forced, grid, directions):
            other = _Pruner(working, pool, Cone(pool.terms, grid, directions), _LATTICE_TERM_EDF)
            fits.append(other.pruned(other.fit(np.arange(len(pool.terms))), forced))
            if fits[-1].score <= own.score(working.loss(basis), term_edf * size):
                break  # the constraint now costs nothing
    most = max(min(settings.max_terms or inf, settings.max_final_terms or inf), size)
    best = min((fit for fit in fits if len(fit.kept) <= most), key=lambda fit: fit.score)
    return None if best is whole else Reselected(best.basis, best.edf - whole.edf)


def _lattices(
    working: Working, terms: Sequence[Term], forced: int, grid: KnotGrid, columns: Collection[int]
) -> Iterator[Factored]:
    tried = [set(terms)]
    for spacing in SPACINGS:
        pool = lattice_terms(terms, forced, grid, columns, spacing)
        if set(pool) not in tried and len(pool) <= working.count / 2:
            tried.append(set(pool))
            yield working.factorise(pool)


class _Pruner:
    """Backward elimination among the monotone fits of subsets of a pool."""

    def __init__(self, working: Working, pool: Factored, cone: Cone, term_edf: float) -> None:
        self.working, self.pool, self.cone, self.term_edf = working, pool, cone, term_edf

    def fit(self, kept: Ints, near: _Fit | None = None) -> _Fit:
        working, size = self.working, len(self.pool.terms)
        basis = self.pool if len(kept) == size else reorder(self.pool, kept)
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
        return _Fit(kept, basis, outputs, loss, edf, self.score(loss, edf))

    def score(self, loss: float, edf: float) -> float:
        rows, variance = self.working.count, self.working.variance
        return float(criterion(np.array([loss]), np.array([edf]), rows, variance)[0])

    def variance(self, fit: _Fit) -> float:
        count = self.working.count
        return self.working.variance or fit.loss / max(count - fit.edf, count / 4)

    def pruned(self, fit: _Fit, forced: int) -> _Fit:
        """Drop terms in batches, halved whenever newly violated constraints undo the gain."""
        batch, spared = len(fit.kept) // 3 + 1, set(range(forced))
        while len(spared) < forced + _MOST_FAILED_DROPS:
            free = np.array([m not in spared for m in fit.kept.tolist()])
            weakest = _weakest(fit, free, 2 * self.term_edf * self.variance(fit), batch)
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
