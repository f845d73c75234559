"""The population of the search, and the selection of parents from it."""

import math
from dataclasses import dataclass

import numpy as np

from mars.symbolic.grammar import magnitude_cost
from mars.symbolic.problem import Fit, Posterior, Problem

_PER_NICHE = 3  # few, so that variants of one model cannot fill the population
_FRONT_WIDTH = 0.3  # in log RMS error: within it, the distance from the front counts for little
_LARGEST_GAP = 3  # to the best, in log RMS error: small models stay in play beside an exact one


@dataclass(eq=False)
class Candidate:
    fit: Fit
    posterior: Posterior
    cost: float  # minus the log of the prior, without poles
    pole_share: float  # the cost of its poles, per observation
    score: float  # minus the log of evidence times prior, up to a constant
    visits: int = 0  # times it was a parent
    rewritten: bool = False  # whether its rewritings and prunings were tried

    @classmethod
    def of(cls, fit: Fit, problem: Problem) -> Candidate | None:
        posterior = problem.posterior(fit)
        if posterior is None:
            return None
        cost, pole_share = fit.measure.cost + magnitude_cost(fit.form), problem.pole_share(fit)
        minus_log_evidence = problem.profile_loss(fit.rss) + posterior.occam_cost()
        score = minus_log_evidence + cost + pole_share * problem.n
        return cls(fit, posterior, cost, pole_share, score) if math.isfinite(score) else None

    @property
    def size(self) -> int:
        return self.fit.measure.size


class Pool:
    """The best few models of each size and set of functions, one of each shape."""

    def __init__(self, n_observations: float) -> None:
        self.n = n_observations
        self.niches: dict[tuple[int, int], list[Candidate]] = {}
        self.leaders: dict[int, Candidate] = {}  # by size: the Pareto front of size and score

    def add(self, candidate: Candidate) -> None:
        measure = candidate.fit.measure
        niche = self.niches.setdefault((measure.size, measure.kinds), [])
        for member in niche:
            if member.fit.measure.shape == measure.shape:
                if member.score < candidate.score + 1:
                    return
                niche.remove(member)
                break
        niche.append(candidate)
        niche.sort(key=lambda member: member.score)
        del niche[_PER_NICHE:]
        if candidate.score < self.best_score(measure.size):
            kept = {
                size: leader
                for size, leader in self.leaders.items()
                if size < measure.size or leader.score < candidate.score
            }
            self.leaders = kept | {measure.size: candidate}

    def best_score(self, size: int) -> float:
        """Return the best score of any model that is no larger."""
        return min([c.score for s, c in self.leaders.items() if s <= size], default=math.inf)

    def best_rss(self, size: int) -> float:
        return min([c.fit.rss for s, c in self.leaders.items() if s <= size], default=math.inf)

    def best(self) -> Candidate:
        return self.leaders[max(self.leaders)]

    def ranked(self) -> list[Candidate]:
        """Return the leaders, the best first."""
        return [self.leaders[size] for size in sorted(self.leaders, reverse=True)]

    def members(self) -> list[Candidate]:
        return [member for niche in self.niches.values() for member in niche]

    def draw(self, count: int, rng: np.random.Generator) -> list[Candidate]:
        """Sample without replacement, favouring small, seldom bred models near the front.

        This is Gumbel top-k sampling with weights exp(-penalty). The distance from the front is
        multiplied by the visits, so a poor model never bred overtakes a good one often bred.
        """
        members = self.members()
        sizes, scores, visits = np.array([(m.size, m.score, m.visits) for m in members]).T
        front = np.array([self.best_score(size) for size in range(int(sizes.max()) + 1)])
        behind_front = (scores - front[sizes.astype(int)]) / self.n  # in log RMS error
        behind_best = np.minimum((scores - scores.min()) / self.n, _LARGEST_GAP)
        penalty = 1.5 * np.log((behind_front + _FRONT_WIDTH) * (1 + visits)) + behind_best / 2
        penalty += sizes / 5
        order = np.argsort(penalty - rng.gumbel(size=len(members)))
        return [members[index] for index in order[:count]]
