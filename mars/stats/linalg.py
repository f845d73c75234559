"""Symmetric systems that may be badly scaled or singular."""

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf, dpotri, dpotrs, dtrtrs

from mars.arrays import Floats

_SMALLEST_SIZE = 1e-14  # an eigenvalue of the equilibrated matrix, below which all is rounding


class Cholesky:
    """A positive semi-definite matrix, factored. Its null space is left out of every result."""

    def __init__(self, matrix: Floats) -> None:
        diagonal = matrix.diagonal()
        self.scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        self.unit = matrix * self.scale * self.scale[:, None]
        self._lower, failed = dpotrf(self.unit, lower=True)
        self._pivots = self._lower.diagonal() ** 2
        smallest_size = 0.0 if failed else dpocon(self._lower, 1.0, uplo="L")[0]
        self._pseudo_inverse = None
        if not smallest_size > _SMALLEST_SIZE:
            sizes, axes = np.linalg.eigh(self.unit)
            kept = sizes > 1e-15 * len(sizes) * sizes[-1]
            self._pivots = sizes[kept]
            self._pseudo_inverse = (axes[:, kept] / sizes[kept]) @ axes[:, kept].T

    @property
    def rank(self) -> int:
        return len(self._pivots)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._pivots).sum() - 2 * np.log(self.scale).sum())

    def solve(self, right: Floats) -> Floats:
        scale = self.scale if right.ndim == 1 else self.scale[:, None]
        if self._pseudo_inverse is not None:
            return scale * (self._pseudo_inverse @ (scale * right))
        return scale * dpotrs(self._lower, scale * right, lower=True)[0]

    def inverse(self) -> Floats:
        inverse = self._pseudo_inverse
        if inverse is None:
            half = dpotri(self._lower, lower=True)[0]
            inverse = half + half.T
            inverse.flat[:: len(half) + 1] /= 2
        return inverse * self.scale * self.scale[:, None]


def whiten_in_order(matrix: Floats, right: Floats) -> tuple[Floats, Floats]:
    """Return the solution of L x = right and the pivots, for the Cholesky factor L of `matrix`.

    From the first column at which the matrix is not positive definite, they are 0 and infinity.
    """
    lower, failed = dpotrf(matrix, lower=True)
    size = failed - 1 if failed else len(matrix)
    solution, pivots = np.zeros_like(right), np.full(len(matrix), np.inf)
    if size:
        solution[:size] = dtrtrs(lower[:size, :size], right[:size], lower=True)[0]
        pivots[:size] = lower.diagonal()[:size] ** 2
    return solution, pivots
