"""The projection onto a polyhedral cone, updated as inequalities are added.

This is Lawson and Hanson's active-set method on the dual problem. SciPy's `nnls` would start
afresh after each addition.
"""

import numpy as np
from scipy.linalg import qr, qr_delete, qr_insert
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats

_TOLERANCE = 1e-10  # of a violation, relative to the target's length
_DEPENDENT = 1e-6  # a unit normal this near the span of earlier ones adds only rounding


class ActiveSet:
    """Minimises |point - target| subject to normal @ point >= 0, for normals of length 1 or 0.

    `active` numbers the binding constraints, in the order of their addition. The first normals
    are a guess at those.
    """

    def __init__(self, target: Floats, guess: Floats) -> None:
        self.target, self.normals = target, guess
        self._least = -_TOLERANCE * np.sqrt(target @ target)
        self.active = np.flatnonzero(guess.any(axis=1))[: len(target)]
        self._q, self._r, self._multipliers = np.eye(len(target)), guess[:0].T, np.empty(0)
        while len(self.active):
            q, r = qr(guess[self.active].T, check_finite=False)
            kept = np.abs(r.diagonal()) > _DEPENDENT
            if kept.all() and (kept := (multipliers := self._solve(q, r)) > 0).all():
                self._q, self._r, self._multipliers = q, r, multipliers
                break
            self.active = self.active[kept]
        self.point = self._project()
        self._restore_feasibility()

    @property
    def axes(self) -> Floats:
        """An orthonormal basis of the active normals, one in each column."""
        return self._q[:, : len(self.active)]

    def add(self, normals: Floats) -> bool:
        """Take more inequalities, and say whether the point moved."""
        self.normals, before = np.concatenate([self.normals, normals]), self.point
        self._restore_feasibility()
        return self.point is not before

    def _restore_feasibility(self) -> None:
        stalled: list[int] = []
        while len(self.normals) and len(self.active) < len(self.target):
            slack = self.normals @ self.point
            slack[stalled] = 0
            worst = int(slack.argmin())
            if slack[worst] >= self._least:
                return
            self._activate(worst)
            self.point, before = self._project(), self.point
            if self.point @ self.point >= before @ before:  # only rounding can stop it shrinking
                stalled.append(worst)

    def _activate(self, index: int) -> None:
        """Make one more inequality hold exactly, and drop those whose multipliers reach zero."""
        q, r, normal = self._q, self._r, self.normals[index].copy()
        if len(self.active):
            q, r = qr_insert(
                q, r, normal, r.shape[1], "col", overwrite_qru=True, check_finite=False
            )
        else:
            q, r = qr(normal[:, None], check_finite=False)
        active, multipliers = np.append(self.active, index), np.append(self._multipliers, 0.0)
        while len(active) and (wanted := self._solve(q, r)).min() <= 0:
            falling = np.flatnonzero(wanted <= 0)
            start = multipliers[falling]
            shares = start / np.maximum(start - wanted[falling], 1e-300)
            first = int(falling[shares.argmin()])
            multipliers = np.delete(multipliers + shares.min() * (wanted - multipliers), first)
            active = np.delete(active, first)
            q, r = qr_delete(q, r, first, 1, "col", overwrite_qr=True, check_finite=False)
        self.active, self._q, self._r, self._multipliers = active, q, r, wanted[: len(active)]

    def _solve(self, q: Floats, r: Floats) -> Floats:
        count = r.shape[1]
        return dtrtrs(r[:count], -(self.target @ q[:, :count]))[0]

    def _project(self) -> Floats:
        rest = self._q[:, len(self.active) :]
        return rest @ (self.target @ rest)
