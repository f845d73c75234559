"""Least squares on subsets of one basis, from its Gram matrix alone."""

from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger
from scipy.linalg.lapack import dtrtri

from mars.arrays import Floats, Ints


class Elimination(NamedTuple):
    order: Ints  # the subset of size k is order[:k]
    rise: Floats  # rise[k] is what the RSS gains when order[k] leaves order[: k + 1]


def eliminate(
    factor: Floats, projections: Floats, kept: int = 1, prices: Floats | None = None
) -> Elimination:
    """Drop, one at a time, the column whose loss raises the RSS least.

    `factor` is the lower Cholesky factor L of the Gram matrix, and `projections` is L⁻¹Bᵀy, with a
    column for each response. The first `kept` columns stay. With `prices`, the least rise per
    price goes first. Working on L⁻¹, not on the inverse Gram matrix, keeps twice the digits.
    """
    size = len(factor)
    # Column j of `duals` is the part of column j that no other column explains, up to scale.
    duals = np.asfortranarray(dtrtri(factor, lower=1)[0])
    duals /= np.sqrt(np.einsum("ij,ij->j", duals, duals))
    order, rise = np.arange(size), np.zeros(size)
    weights = np.ones(size) if prices is None else 1 / prices
    # The slight slope breaks ties against the later column, whatever the rounding.
    weights = weights * (1 - 1e-9 * order / size)
    responses = np.ascontiguousarray(projections.T)
    for last in range(size - 1, kept - 1, -1):
        active = duals[:, kept : last + 1]
        squares = np.einsum("ij,ij->j", active, active)
        along = responses @ active
        rises = (along[0] ** 2 if len(along) == 1 else (along**2).sum(axis=0)) / squares
        weakest = int((rises * weights[kept : last + 1]).argmin())
        rise[last] = rises[weakest]
        gone = active[:, weakest].copy()
        active[:, weakest] = active[:, -1]
        place = kept + weakest
        order[place], order[last], weights[place] = order[last], order[place], weights[last]
        if last > kept:
            rest = active[:, :-1]
            dger(-1 / squares[weakest], gone, gone @ rest, a=rest, overwrite_a=1)
    return Elimination(order, rise)
