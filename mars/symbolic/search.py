"""The search for structure under one weighting of the rows."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from random import Random

import numpy as np

from mars.symbolic.form import GROUP, MINUS_ONE, ONE, Factors, Form, columns_of, raised
from mars.symbolic.growth import grow
from mars.symbolic.library import Builder, Library
from mars.symbolic.pool import Candidate, Pool
from mars.symbolic.problem import Fit, Problem
from mars.symbolic.seeds import Template, power_laws, regress
from mars.symbolic.snapping import snap, weakest
from mars.symbolic.variation import Mutator, relaxed, removed, rewritings

_MOST_ACTIVE = 9
_PARENTS_A_ROUND = 24
_INHERITED = 60


class Search:
    """Runs in rounds. Each builds a library, seeds from it, and develops some of the pool."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.grammar, self.rng = problem, problem.grammar, rng
        self.random = Random(int(rng.integers(2**63)))
        self.pool = Pool(problem.n)
        self.rounds = 0
        self.active: list[int] = []
        self.waves: Library | None = None

    def adopt(self, forms: Iterable[Form]) -> None:
        """Fit given models, and keep them as they are and as simplified."""
        for form in forms:
            if (fit := self.problem.fit(form)) and (candidate := self._keep(fit)):
                self._polish(candidate)

    def inherit(self, forms: Sequence[Form], earlier: "Search | None") -> None:
        """Refit the given models and the best of an earlier search, and go on where it was."""
        members = earlier.pool.draw(_INHERITED, self.rng) if earlier else []
        for form, visits in [*((f, 0) for f in forms), *((m.fit.form, m.visits) for m in members)]:
            if (fit := self.problem.fit(form)) and (candidate := self._keep(fit)):
                candidate.visits = visits
        self.rounds = earlier.rounds if earlier else 0

    def run_round(self) -> bool:
        """Return whether any new form was found to try."""
        self.problem.budget.check_time()
        tried = len(self.problem.seen)
        self._choose_columns()
        others = [j for j in self.grammar.columns if j not in self.active]
        self.random.shuffle(others)
        builder = Builder(self.problem, self.active, others[:300], self.rng)
        self.library = builder.general()
        self.mutator = Mutator(self.problem, self.active, self.random)
        self._try(regress(self.problem, self.library, self._templates()), math.inf, 8)
        if self.rounds % 3 == 0 or self.waves is None:
            self.waves = builder.waves()
        self.rounds += 1
        for _ in range(_PARENTS_A_ROUND // 2):
            for parent in self.pool.draw(2, self.rng):
                with suppress(ArithmeticError):
                    self._develop(parent)
        return len(self.problem.seen) > tried

    def _choose_columns(self) -> None:
        """Make active the columns that the best models use, and now and then another."""
        columns = self.grammar.columns
        if not self.rounds:
            self.adopt(power_laws(self.problem, columns[:_MOST_ACTIVE]))
        votes: Counter[int] = Counter()
        for rank, leader in enumerate(sorted(self.pool.leaders.values(), key=lambda c: c.score)):
            votes.update(dict.fromkeys(sorted(columns_of(leader.fit.form)), 1 / (1 + rank)))
        ranked = [j for j, _ in votes.most_common() if j in columns]
        guests = 1 + 3 * (self.rounds % 4 == 0) if self.rounds % 2 == 0 or not ranked else 0
        unused = [j for j in columns if j not in votes]
        invited = self.random.sample(unused, min(guests, len(unused)))
        self.active = sorted((ranked + invited)[:_MOST_ACTIVE])

    def _templates(self) -> list[Template]:
        random, library = self.random, self.library
        powers = [p for p in (1, -1, 2, -2) if 1 / p in self.grammar.exponents]
        powers += [0] * ("exp" in self.grammar.offered)
        multipliers: list[Factors] = []
        for member in self.pool.draw(8, self.rng):
            factors = random.choice(member.fit.form or ((ONE, ()),))[1]
            multipliers.append(tuple(f for f in factors if random.random() < 0.7))
        for index in np.argsort(library.costs + 2 * self.rng.gumbel(size=len(library.costs)))[:200]:
            factors = library.feature(index)[0]
            if len(factors) == 1 and (type(factors[0][0]) is int or factors[0][0][0] == GROUP):
                multipliers.append(factors)
        plain = [
            Template((), p, thrift, p == 0 or random.random() < 0.3)
            for p in powers
            for thrift in (1, 8)
        ]
        templates = plain if self.rounds < 3 else random.sample(plain, 2)
        for multiplier in multipliers[:32]:
            p = random.choice(powers) if random.random() < 0.5 else 1
            templates.append(Template(multiplier, p, random.choice((1, 4, 12)), p == 0))
        return templates

    def _develop(self, parent: Candidate) -> None:
        random, problem = self.random, self.problem
        parent.visits += 1
        fit, form = parent.fit, parent.fit.form
        if parent.visits == 1:
            self._try(rewritings(form), 1.3 * fit.rss, 2)
        base, mode = fit, random.random()
        if mode < 0.3:
            loose = problem.fit(relaxed(form, self.grammar, self.active, random))
            if loose and (candidate := self._keep(loose)):
                self._polish(candidate)
                base = loose
        elif mode < 0.55 and (weak := weakest(fit, parent.posterior)):
            slot = weak[min(int(random.expovariate(0.7)), len(weak) - 1)]
            if (smaller := problem.fit(removed(form, slot), again=True)) and self._keep(smaller):
                base = smaller
        library = self.waves if self.waves and random.random() < 0.15 else self.library
        self._try(grow(problem, base.form, library, random), base.rss, 3)
        donors = list(self.pool.leaders.values())
        children = [self.mutator.mutate(form) for _ in range(12)]
        children += [self.mutator.cross(form, random.choice(donors).fit.form) for _ in range(3)]
        self._try(children, 2 * fit.rss, 2)

    def _try(self, forms: Iterable[Form], bar: float, polished: int) -> None:
        """Fit forms, and simplify the best few of those whose RSS gets under `bar`."""
        problem = self.problem
        fits = problem.fit_all(forms, bar)
        fits.sort(key=lambda fit: problem.misfit(fit.rss) + 2 * fit.measure.cost)
        for rank, fit in enumerate(fits):
            hope = problem.misfit(fit.rss) + fit.measure.cost + 2 * len(fit.params)
            behind = hope - self.pool.best_score(fit.measure.size)
            if rank < polished or behind < 0.3 * problem.n:
                candidate = self._keep(fit)
                if candidate and (rank < polished or behind < 0):
                    self._polish(candidate)

    def _keep(self, fit: Fit) -> Candidate | None:
        posterior = self.problem.posterior(fit)
        if posterior is None or not math.isfinite(score := self.problem.score(fit, posterior)):
            return None
        share = self.problem.pole_share(fit)
        candidate = Candidate(fit, posterior, score + share * self.problem.n, share)
        if fit.measure.size <= self.grammar.max_size and self.grammar.allows(fit.form):
            self.pool.add(candidate)
        return candidate

    def _polish(self, candidate: Candidate) -> None:
        """Snap parameters while that helps; then boldly, for a smaller model to build on."""
        for boldness in (1, max(self.problem.n / 25, 4)):
            most = 100
            while True:
                try:
                    form = snap(self.problem, candidate.fit, candidate.posterior, boldness, most)
                except ArithmeticError:
                    return
                if form is candidate.fit.form or not (fit := self.problem.fit(form)):
                    break
                simpler = self._keep(fit)
                if simpler and simpler.score < candidate.score + 5 * (boldness - 1):
                    candidate = simpler
                elif most > 1 and boldness == 1:
                    most = 1
                else:
                    break
