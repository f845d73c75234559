"""The straight lines with which a fit of many classes begins."""

import numpy as np
from scipy.special import chdtri

from mars.arrays import Floats
from mars.rows import Rows
from mars.splines.working import Working
from mars.stats.design import TINY
from mars.terms import Term

_LEVEL = 0.05  # the chance that any useless column is taken
_MOST_COEFFICIENTS = 1500  # a Newton step takes the square of this for each row


def telling_lines(start: Working) -> list[Term]:
    """Return a line in each numeric column whose mean differs between the classes."""
    grid, classes = start.grid, len(start.scale)
    terms = [
        Term((grid.factor(v, 0),))
        for v, column in enumerate(grid.variables.tolist())
        if column >= 0 and grid.pivots[v] >= 0 and not grid.rules.period[column]
    ]
    if not terms or start.settings.new_variable_penalty:  # only the searches charge for a column
        return []
    weights, totals, squares, uneven = start.design(terms).total(_class_sums)
    mean = totals.sum(axis=0) / start.count
    between = (1 / (weights + TINY)) @ (totals - np.outer(weights, mean)) ** 2
    # Uneven weights, and rows that err together, give chance more.
    chance = np.mean(uneven[weights > 0] / weights[weights > 0])
    chance *= np.array([start.charges.inflation(term) for term in terms])
    scores = between / (chance * np.maximum(squares / start.count - mean**2, TINY))
    best = np.sort(np.argsort(-scores, kind="stable")[: _MOST_COEFFICIENTS // classes])
    return [terms[m] for m in best if scores[m] > chdtri(classes - 1, _LEVEL / len(terms))]


def _class_sums(block: Rows) -> tuple[Floats, ...]:
    weight = np.ones(len(block.y)) if block.weight is None else block.weight
    members = block.y.T * weight
    uneven = members @ block.per_observation(weight)
    return members.sum(axis=1), members @ block.matrix, weight @ block.matrix**2, uneven
