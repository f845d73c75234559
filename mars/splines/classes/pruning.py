"""Taking from each class the terms that it does not need."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky

from mars.arrays import Bools, Floats, Ints
from mars.rows import Rows
from mars.splines.classes.joint import Joint
from mars.stats.softmax import backward_order

_PRICE = 5.0  # of a coefficient, in deviance: above AIC's 2, since it was chosen among many
_MOST_RISE = 0.03  # share of the expected deviance that pruning may cost
_KEPT_A_STAGE = 0.7  # of the terms: the quadratic approximation holds for no deeper cut
_MOST_SHARED = 400  # coefficients, up to which every class may try every term


class Ranking(NamedTuple):
    """The free coefficients of a fit, in the reverse of the order in which they would go."""

    joint: Joint
    order: Ints
    rises: Floats  # in the penalised deviance as each goes, over what chance would give

    @classmethod
    def of(cls, joint: Joint) -> Ranking:
        fit = joint.fit
        terms, classes = fit.places
        first = np.lexsort((joint.ranks[classes], terms))
        forced, rest = np.split(first, [np.count_nonzero(terms < joint.forced)])
        root, prices = fit.whitener[:, rest], joint.inflations[terms[rest]]
        order, rises = backward_order(root.T @ root, fit.coefs[fit.places][rest], prices)
        rises = np.append(np.full(len(forced), np.inf), rises / prices[order])
        return cls(joint, np.append(forced, rest[order]), rises)

    @property
    def terms(self) -> Ints:
        """The terms, by how long their last coefficient lasts."""
        return np.array(list(dict.fromkeys(self.joint.fit.places[0][self.order].tolist())))

    def fit_of(self, kept: Bools) -> Joint:
        """Fit these coefficients alone, starting where the quadratic approximation puts them."""
        fit = self.joint.fit
        free, coefs = np.zeros_like(fit.free), np.zeros_like(fit.coefs)
        free[fit.places] = kept
        root = fit.factor[kept]
        factor = cholesky(root @ root.T, lower=True)
        moments = root @ (fit.coefs[fit.places] @ fit.factor)
        coefs.T[free.T] = cho_solve((factor, True), moments)
        order = self.terms
        return self.joint.taken(order[free[order].any(axis=1)], free, coefs)

    def first_terms(self, size: int) -> Joint:
        return self.fit_of(np.isin(self.joint.fit.places[0], self.terms[:size]))


def pruned(joint: Joint) -> Joint:
    """Drop the coefficients that are not worth their price, up to a share of the expected loss.

    Near separation almost every one looks worthless alone, and yet together they are not. That
    is no excuse for a fit that is not worth its price as a whole.
    """
    ranking, fit = Ranking.of(joint), joint.fit
    count, squares = joint.start.source.total(_weight_moments)
    uneven, rises = squares / count, ranking.rises[::-1]
    expected = fit.deviance + 2 * uneven * fit.determined.sum()
    is_clear = joint.start.deviance - fit.deviance > _PRICE * uneven * fit.determined.sum()
    affordable = rises.cumsum().searchsorted(_MOST_RISE * expected if is_clear else np.inf)
    dropped = np.append(0, (rises[:affordable] - _PRICE * uneven).cumsum()).argmin()
    return ranking.fit_of(ranking.order.argsort() < len(rises) - dropped)


def _weight_moments(part: Rows) -> tuple:
    weight = np.ones(len(part.y)) if part.weight is None else part.weight
    return weight.sum(), weight @ part.per_observation(weight)


def limited(joint: Joint, most: int | None) -> Joint:
    """Cut the terms down to so many. A class that loses its own may take up those of others."""
    most = max(most or len(joint.terms), joint.forced)
    while len(joint.terms) > most:
        joint = Ranking.of(joint).first_terms(max(int(_KEPT_A_STAGE * len(joint.terms)), most))
        if joint.fit.free.size <= _MOST_SHARED:
            joint = joint.refitted(np.ones_like(joint.fit.free), joint.fit.coefs)
    return joint
