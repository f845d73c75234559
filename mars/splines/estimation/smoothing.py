"""Friedman's cubic version of a model: every corner is rounded between two side knots."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from mars.splines.knots.grid import KnotGrid
from mars.terms import Term


def smoothed(terms: Sequence[Term], grid: KnotGrid, monotone: Collection[int]) -> list[Term]:
    """Round each corner up to halfway to the next knot among terms of the same columns.

    All terms that hold a monotone column share their side knots. Rounding is then a weighted
    average of nearby values of their sum, and so keeps it monotone.
    """
    groups = [
        None if any(j in monotone for j in term.columns) else frozenset(term.columns)
        for term in terms
    ]
    knots: dict[Hashable, dict[int, set[float]]] = {group: defaultdict(set) for group in groups}
    for group, term in zip(groups, terms, strict=True):
        for j, knot in (knot for factor in term.factors for knot in factor.knots):
            knots[group][j].add(knot)
    low = grid.summary.low
    high = np.where(grid.rules.ranks, low, grid.summary.high)  # nothing lies between two levels
    return [
        Term(tuple(factor.rounded(knots[group], low, high) for factor in term.factors))
        for group, term in zip(groups, terms, strict=True)
    ]
