"""The rows reduced to small triangular factors, on which any subset of terms can be fitted."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from mars.arrays import Bools, Floats, Ints
from mars.gmdh.inputs import Monomial, input_table, multiply
from mars.rows import Rows
from mars.stats.linalg import upper_triangle

# A unit column closer than this to the span of the others is rounding error. NIST's Filip
# polynomial, about the worst that float64 can still fit, comes within 1e-9.
DEPENDENT = 1e-11
BLOCK_ROWS = 2048

Subset = tuple[int, ...]  # sorted columns of a factor; 0, the intercept, is in each


class Factors:
    """R of the QR decomposition of [terms, y], for the rows A, the rows B and all rows.

    Powers of one input are too nearly collinear for a Gram matrix, which squares the condition.
    `penalized` has the ridge folded in, and `norms` has scaled its terms to unit length.
    """

    def __init__(self, rows: Rows, in_a: Bools, terms: Sequence[Monomial], ridge: float) -> None:
        self.terms = terms
        table = input_table([*terms, ()])  # the last makes room for y
        halves = [_reduce(rows, table, np.flatnonzero(half)) for half in (in_a, ~in_a)]
        plain = np.array([*halves, _merge(*halves)])
        self.norms = np.linalg.norm(plain[2, :, :-1], axis=0)
        self.norms[1:] = np.hypot(self.norms[1:], ridge)
        self.norms[self.norms == 0] = 1
        plain[..., :-1] /= self.norms
        self.plain = plain
        ridges = ridge / self.norms[1:]
        self.penalized = np.array([with_ridge(each, ridges) for each in plain])

    def solve(self, subsets: Sequence[Subset]) -> Floats:
        """Return the coefficients on A, B and all rows, shape (3, subsets, terms)."""
        coefs = np.zeros((3, len(subsets), len(self.terms)))
        for i, subset in enumerate(subsets):
            columns, size = list(subset), len(subset)
            rows = self.penalized[:, : subset[-1] + 1]
            for part, design, y in zip(coefs, rows[..., columns], rows[..., -1:], strict=True):
                pivots = np.zeros(size, dtype=np.int32)
                solution = lapack.dgelsy(design, y, pivots, DEPENDENT / 100, 64 * size + 64)[1]
                part[i, columns] = solution[:size, 0]
        return coefs

    def score_subsets(self, subsets: Sequence[Subset]) -> Floats:
        return self.score(self.solve(subsets))

    def score(self, coefs: Floats) -> Floats:
        """Return RSS, regularity, consistency and noise immunity, shape (subsets, 4)."""
        _, b, whole = self.plain
        on_a, on_b, on_all = coefs
        error = on_all @ whole[:, :-1].T - whole[:, -1]
        error_on_b = on_a @ b[:, :-1].T - b[:, -1]
        a_to_all = (on_a - on_all) @ whole[:, :-1].T
        all_to_b = (on_all - on_b) @ whole[:, :-1].T
        a_to_b = a_to_all + all_to_b
        pairs = (error, error), (error_on_b, error_on_b), (a_to_b, a_to_b), (a_to_all, all_to_b)
        return np.column_stack([np.einsum("ij,ij->i", *pair) for pair in pairs])


def triangular(matrix: Floats) -> Floats:
    """Return the square R of a QR decomposition. It may overwrite `matrix`."""
    height, width = matrix.shape
    packed = lapack.dgeqrt(min(16, height, width), matrix, overwrite_a=True)[0]
    factor = np.zeros((width, width))
    factor[:height] = upper_triangle(packed[:width])
    return factor


def with_ridge(factor: Floats, ridges: Floats) -> Floats:
    """Add a penalty on each coefficient but the intercept."""
    return _merge(factor, np.diag([0, *ridges, 0])) if ridges.any() else factor


def _merge(first: Floats, second: Floats) -> Floats:
    return lapack.dtpqrt(len(first), min(16, len(first)), first, second)[0]


def _reduce(rows: Rows, table: Ints, half: Ints) -> Floats:
    factor = np.zeros((table.shape[1],) * 2)
    for start in range(0, len(half), BLOCK_ROWS):
        block = half[start : start + BLOCK_ROWS]
        columns = multiply(rows.matrix.T.take(block, axis=1), table)
        columns[-1] = rows.y[block]
        columns *= np.sqrt(rows.weight[block])
        factor = _merge(factor, triangular(columns.T)) if start else triangular(columns.T)
    return factor
