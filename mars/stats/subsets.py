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
    second = size * (len(images) - 1)
    stack = np.concatenate([image.T for image in images], axis=1)
    order, rise = list(range(size)), np.zeros(size)
    # The slight slope breaks ties against the later column, whatever the rounding.
    weights = (1 - 1e-9 / size * np.arange(size)) / (1 if prices is None else prices)
    for last in range(size - 1, kept - 1, -1):
        active = stack[kept : last + 1]
        own, along = active[:, :size], active[:, second:]
        squares = np.vecdot(along, along)
        variances = np.vecdot(own, active[:, second - size : second])
        weakest = int((squares / variances * weights[kept : last + 1]).argmin())
        gone = active[weakest].copy()
        overlaps = own @ gone[:size]
        rise[last] = squares[weakest] / overlaps[weakest]
        dger(-1 / overlaps[weakest], gone, overlaps, a=active.T, overwrite_a=1)
        active[weakest] = active[-1]
        place = kept + weakest
        order[place], order[last], weights[place] = order[last], order[place], weights[last]
    return Elimination(np.array(order), rise)
