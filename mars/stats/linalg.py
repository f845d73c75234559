"""Solving, and dropping columns, from a Gram matrix that may be badly scaled or singular."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpocon, dpotrf, dpotri, dpotrs, dtrtri, dtrtrs

from mars._core import drop_columns
from mars.arrays import Floats, Ints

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


def upper_triangle(packed: Floats) -> Floats:
    """Return R from LAPACK's packed QR. `np.triu` spends a small fit's time on making its mask."""
    return np.where(_upper_mask(*packed.shape), packed, 0)


@lru_cache(maxsize=16)
def _upper_mask(height: int, width: int) -> np.ndarray:
    return np.tri(width, height, dtype=bool).T


class Elimination(NamedTuple):
    order: Ints  # the subset of size k is order[:k]
    rise: Floats  # rise[k] is what the RSS gains when order[k] leaves order[: k + 1]


def eliminate(
    factor: Floats,
    projections: Floats,
    kept: int = 1,
    prices: Floats | None = None,
    noise: Floats | None = None,
) -> Elimination:
    """Backward elimination: drop in turn the column with the least rise in RSS / (price × noise).

    `factor` is the lower Cholesky factor L of the Gram matrix, and `projections` is L⁻¹Bᵀy, with a
    column for each response. `noise` is the covariance of the projections, as a multiple of what
    constant noise would give. The first `kept` columns stay. Working on L⁻¹, and not on the
    inverse Gram matrix, keeps twice the digits.
    """
    size = len(factor)
    # Column j of `duals` is the part of column j that no other column explains, up to scale.
    duals = dtrtri(factor, lower=1)[0]
    duals /= np.sqrt(np.einsum("ij,ij->j", duals, duals))
    # All are linear in the duals, so one rank-one update serves them.
    images = [duals, *([] if noise is None else [noise @ duals]), projections.T @ duals]
    # The slight slope breaks ties against the later column, whatever the rounding.
    weights = (1 - 1e-9 / size * np.arange(size)) / (1 if prices is None else prices)
    stack = np.ascontiguousarray(np.concatenate(images))
    return Elimination(*drop_columns(stack, size * (len(images) - 1), kept, weights))
