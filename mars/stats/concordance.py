"""Harrell's concordance index, in O(n log n)."""

import numpy as np

from mars.arrays import Floats, Ints


def concordance(y: Floats, predicted: Floats, censored: Ints, weight: Floats | None) -> float:
    """Return the share of pairs that the predictions put in order, or NaN if there are none.

    A pair counts if the order of its true values is known, by the product of its weights. Equal
    predictions earn a half.
    """
    weight = np.ones(len(y)) if weight is None else weight / (weight.max() or 1)
    # A censored value lies just beyond an exact one of the same y.
    places = 3 * np.unique(y, return_inverse=True)[1] + (censored + 1)
    as_lower, as_higher = weight * (censored <= 0), weight * (censored >= 0)
    by_place = np.bincount(places, as_lower)
    pairs = (by_place.cumsum() - by_place)[places] @ as_higher
    ranks, counts = np.unique(predicted, return_inverse=True)[1], []
    for own in ranks, ranks.max() - ranks:
        order = np.lexsort((-own, places))  # so that no pair in one place rises
        counts.append(_rising_pairs(own[order], as_lower[order], as_higher[order]))
    return float(0.5 + (counts[0] - counts[1]) / (2 * pairs)) if pairs > 0 else np.nan


def _rising_pairs(ranks: Ints, first: Floats, second: Floats) -> float:
    """Return the sum of first[i] * second[j] over i < j with ranks[i] < ranks[j].

    Each pair is counted at the highest bit in which its ranks differ. Stable partitions by each
    bit in turn keep together the rows that agree in the higher ones.
    """
    total, positions = 0.0, np.arange(len(ranks))
    for bit in reversed(range(int(ranks.max()).bit_length())):
        is_set = (ranks >> bit & 1).astype(bool)
        starts = np.maximum.accumulate(positions * (np.diff(ranks >> (bit + 1), prepend=-1) != 0))
        before = np.append(0, (first * ~is_set).cumsum())
        total += (before[:-1] - before[starts]) @ (second * is_set)
        order = np.concatenate([positions[~is_set], positions[is_set]])
        ranks, first, second = ranks[order], first[order], second[order]
    return total
