"""The models that the search keeps, and the choice of which to develop next."""

import math
from dataclasses import dataclass

import numpy as np

from mars.symbolic.problem import Fit, Posterior

_PER_NICHE = 3


@dataclass(eq=False)
class Candidate:
    fit: Fit
    posterior: Posterior
    score: float  # minus the log of evidence times prior
    pole_share: float
    visits: int = 0

    @property
    def size(self) -> int:
        return self.fit.measure.size


class Pool:
    """The best few models of each size and set of functions, one of each shape."""

    def __init__(self, n_observations: float) -> None:
        self.n = n_observations
        self.niches: dict[tuple[int, int], list[Candidate]] = {}
        self.leaders: dict[int, Candidate] = {}  # by size

    def add(self, candidate: Candidate) -> None:
        measure = candidate.fit.measure
        niche = self.niches.setdefault((measure.size, measure.kinds), [])
        for twin in niche:
            if twin.fit.measure.shape == measure.shape:
                if twin.score < candidate.score + 1:
                    return
                niche.remove(twin)
                break
        niche.append(candidate)
        niche.sort(key=lambda member: member.score)
        del niche[_PER_NICHE:]
        if candidate.score < self.best_score(measure.size):
            self.leaders = {
                size: leader
                for size, leader in self.leaders.items()
                if size < measure.size or leader.score < candidate.score
            }
            self.leaders[measure.size] = candidate

    def best_score(self, size: int) -> float:
        """Return the best score of any model that is no larger."""
        return min([c.score for s, c in self.leaders.items() if s <= size], default=math.inf)

    def best(self) -> Candidate:
        return min(self.leaders.values(), key=lambda candidate: candidate.score)

    def members(self) -> list[Candidate]:
        return [member for niche in self.niches.values() for member in niche]

    def draw(self, count: int, rng: np.random.Generator) -> list[Candidate]:
        """Favour models near the front, small ones, and those that were seldom developed."""
        members = self.members()
        sizes, scores, visits = np.array([(m.size, m.score, m.visits) for m in members]).T
        front = np.array([self.best_score(size) for size in range(int(sizes.max()) + 1)])
        behind = (scores - front[sizes.astype(int)]) / self.n  # in log RMS error
        from_best = (scores - scores.min()) / self.n
        merit = (
            -P[0] * np.log(behind + P[1])
            - P[2] * np.log1p(visits)
            - P[3] * sizes
            - P[4] * np.minimum(from_best, 3)
        )
        order = np.argsort(-merit - P[5] * rng.gumbel(size=len(members)))
        return [members[index] for index in order[:count]]


import os

P = eval(os.environ.get("P", "[1.5,.05,1.5,.15,.5,1]"))
