"""Scoring every subset of the terms."""

import numpy as np

from mars.arrays import Floats
from mars.gmdh.factors import DEPENDENT, Factors, Subset

_AT_ONCE = 11  # terms whose subsets are fitted in one batch, which stays in the cache


def score_all_subsets(factors: Factors) -> Floats:
    """Return `Factors.score` of each subset, in the order of `subset_at`."""
    count = len(factors.terms)
    # Under each column stand the coefficients that make it, so projecting solves as it goes.
    tracked = np.concatenate([factors.penalized, np.tile(np.eye(count, count + 1), (3, 1, 1))], 1)
    states = _gram_schmidt_step(tracked.transpose(0, 2, 1)[:, None], count)
    for _ in range(count - 1 - _AT_ONCE):
        states = _branch(states, count)
    scores = []
    for index in range(states.shape[1]):
        batch = states[:, index : index + 1]
        while batch.shape[2] > 1:
            batch = _branch(batch, count)
        scores.append(factors.score(-batch[:, :, 0, count + 1 :]))
    return np.stack(scores, axis=1).reshape(-1, 4)


def subset_at(index: int) -> Subset:
    """Bit j of the index says whether term j + 1 is in, so simpler terms come first."""
    return (0, *(j + 1 for j in range(index.bit_length()) if index >> j & 1))


def _branch(states: Floats, count: int) -> Floats:
    """Double the subsets, shape (3, subsets, columns left, entries), on the next column."""
    return np.concatenate([states[:, :, 1:], _gram_schmidt_step(states, count)], axis=1)


def _gram_schmidt_step(states: Floats, count: int) -> Floats:
    """Project the first column out of the others. A dependent column changes nothing."""
    dots = np.einsum("psce,pse->psc", states[..., : count + 1], states[:, :, 0, : count + 1])
    lengths = np.where(dots[..., :1] > DEPENDENT**2, dots[..., :1], np.inf)
    return states[:, :, 1:] - (dots[..., 1:] / lengths)[..., None] * states[:, :, :1]
