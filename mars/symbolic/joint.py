"""The joint search for a structure and a hypothesis of the noise.

It runs in stages. In each, the hypotheses that are still in the running search a least-squares
problem that mimics their likelihood. Between stages the best structures are fitted exactly under
every hypothesis, which renews the weights and decides who goes on.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.node import Node
from mars.expressions.program import compile_tree, values_of
from mars.stats.families import Family
from mars.symbolic.coding import Coder
from mars.symbolic.fitting import Estimate, UndefinedError, estimate
from mars.symbolic.form import Form
from mars.symbolic.grammar import Grammar
from mars.symbolic.pool import Candidate
from mars.symbolic.problem import (
    THREADED_ROWS,
    Budget,
    OutOfBudgetError,
    Problem,
    Rows,
    Setting,
    probe_points,
)
from mars.symbolic.sample import Sample
from mars.symbolic.search import Search
from mars.symbolic.starts import approach
from mars.symbolic.trees import to_tree
from mars.threads import Workers

_FIRST_ROWS, _LAST_ROWS = 1000, 10_000  # that the search fits to, before and after `_GROWTH`
_GROWTH = 0.7  # of the budget
_FIRST_STAGE, _LONGEST_STAGE = 1200, 4000  # evaluations
_PATIENCE = 1000  # evaluations without gain, once a model fits to rounding
_CONSTANT: Form = ((1.0, ()),)


class Finalist(NamedTuple):
    """A structure under a hypothesis."""

    tree: Node
    size: int
    log_prior: float
    estimate: Estimate

    @property
    def log_posterior(self) -> float:
        return self.estimate.log_evidence + self.log_prior


class _Hypothesis:
    def __init__(self, family: Family) -> None:
        self.family = family
        self.search: Search | None = None
        self.best: Finalist | None = None
        self.judged: dict[int, Finalist | None] = {}  # by shape, on the present rows
        self.turns = 0

    @property
    def standing(self) -> float:
        return self.best.log_posterior if self.best else -math.inf


class JointSearch:
    def __init__(
        self,
        grammar: Grammar,
        sample: Sample,
        families: Sequence[Family],
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self.grammar, self.sample, self.rng = grammar, sample, rng
        self.shuffled = sample.shuffled(_LAST_ROWS, rng)
        self.rows = self.shuffled.take(slice(_FIRST_ROWS))
        self.budget, coder = Budget(), Coder(grammar, self.rows.matrix)
        probes = coder.widen(probe_points(sample.matrix, rng))
        self.setting = Setting(coder, probes, self.budget, workers)
        self.hypotheses = [_Hypothesis(family) for family in families]
        self.seconds_per_row = 0.0  # of an exact fit

    def run(
        self,
        first_models: Sequence[Form],
        evaluations: float,
        deadline: float,
        report: Callable[[int, Finalist | None], None],
    ) -> None:
        """Search until either limit, leaving time for `finalists`."""
        budget, started = self.budget, time.perf_counter()
        given, settled_at = [_CONSTANT, *first_models], math.inf
        self._renew(self.hypotheses[0], given[:1])
        while budget.used < min(evaluations, settled_at) and self.grammar.columns:
            now = time.perf_counter()
            budget.deadline = deadline - min(self._time_to_finish(), 0.5 * (deadline - started))
            if now >= budget.deadline:
                return
            progress = max(budget.used / evaluations, (now - started) / (budget.deadline - started))
            if progress >= _GROWTH or settled_at < math.inf:
                self._take_more_rows()
            length = min(max(budget.used, _FIRST_STAGE), _LONGEST_STAGE)
            if len(self.rows.y) < len(self.shuffled.y):
                length = min(length, math.ceil(min(_GROWTH * evaluations - budget.used + 1, 1e9)))
                budget.deadline = started + _GROWTH * (budget.deadline - started)
            before, used = self._leader().standing, budget.used
            for hypothesis, share in self._turns():
                budget.limit = min(budget.used + math.ceil(share * length), evaluations)
                self._advance(hypothesis, given)
            given = []
            self._judge(deadline)
            report(budget.used, self._leader().best)
            if budget.used == used:
                return
            if self._is_exact() and self._leader().standing < before + self.rows.count:
                settled_at = min(settled_at, budget.used + _PATIENCE)

    def _time_to_finish(self) -> float:
        fits = 12 + 3 * len(self.hypotheses)
        return 0.02 + 1.2 * fits * self.seconds_per_row * len(self.sample.y)

    def _leader(self) -> _Hypothesis:
        return max(self.hypotheses, key=lambda hypothesis: hypothesis.standing)

    def _is_exact(self) -> bool:
        search = self._leader().search
        return search is not None and search.pool.best().fit.rss <= search.problem.least_rss

    def _take_more_rows(self) -> None:
        if len(self.rows.y) < len(self.shuffled.y):
            self.rows = self.shuffled
            for hypothesis in self.hypotheses:
                hypothesis.judged.clear()

    def _contenders(self) -> list[_Hypothesis]:
        """Return the hypotheses that a better structure could still bring to the top."""
        bar = self._leader().standing - 10 - 0.1 * self.rows.count
        return [hypothesis for hypothesis in self.hypotheses if hypothesis.standing >= bar]

    def _turns(self) -> list[tuple[_Hypothesis, float]]:
        leader = self._leader()
        rivals = [hypothesis for hypothesis in self._contenders() if hypothesis is not leader]
        if leader.best is None or not rivals:
            return [(leader, 1.0)]
        return [(leader, 0.6), (min(rivals, key=lambda h: (h.turns, -h.standing)), 0.4)]

    def _advance(self, hypothesis: _Hypothesis, given: Sequence[Form]) -> None:
        hypothesis.turns += 1
        with suppress(OutOfBudgetError):
            search = hypothesis.search
            donors = [c.fit.form for h in self.hypotheses for c in _leaders(h)]
            same_rows = search is not None and len(search.problem.rows.y) == len(self.rows.y)
            if search is None or not (same_rows and hypothesis.family.least_squares):
                search = self._renew(hypothesis, [_CONSTANT, *donors])
            search.adopt([*given, *donors])
            while search.run_round():
                pass

    def _renew(self, hypothesis: _Hypothesis, forms: Sequence[Form]) -> Search:
        """Weight the rows as the hypothesis does near its best model, and refit its pool."""
        best, rows, output = hypothesis.best, self.rows, None
        family = best.estimate.family if best else hypothesis.family
        if best:
            params = best.estimate.params
            output = values_of(compile_tree(best.tree, len(params)), rows.matrix, params)
        working = Rows(self.setting.coder.widen(rows.matrix), *rows.working(family, output))
        search = Search(Problem(self.setting, working, rows.count), self.rng)
        search.inherit(forms, hypothesis.search)
        if search.pool.leaders:
            hypothesis.search = search
        return search

    def _judge(self, deadline: float) -> None:
        contenders = self._contenders()
        structures = [c for h in self.hypotheses if h.turns for c in _leaders(h)[:2]]
        leading = _leaders(self._leader())[:1]
        for hypothesis in self.hypotheses:
            for candidate in structures if hypothesis in contenders else leading:
                shape, started = candidate.fit.measure.shape, time.perf_counter()
                if shape not in hypothesis.judged and started < deadline:
                    hypothesis.judged[shape] = self._fitted(candidate, hypothesis, self.rows, 1e-2)
                    spent = (time.perf_counter() - started) / len(self.rows.y)
                    self.seconds_per_row += 0.3 * (spent - self.seconds_per_row)
            hypothesis.best = max(
                filter(None, hypothesis.judged.values()),
                key=lambda finalist: finalist.log_posterior,
                default=None,
            )

    def _fitted(
        self, candidate: Candidate, hypothesis: _Hypothesis, sample: Sample, tolerance: float
    ) -> Finalist | None:
        tree, values = to_tree(candidate.fit.form, self.grammar)
        program, start = compile_tree(tree, len(values)), np.array(values)
        family = hypothesis.family
        if len({h.family.link.name for h in self.hypotheses}) > 1:
            start = approach(tree, start, self.rows, family)
        try:
            with np.errstate(all="ignore"):
                found = estimate(program, start, sample, family, tolerance=tolerance)
        except (UndefinedError, np.linalg.LinAlgError):
            return None
        if not math.isfinite(found.log_evidence):
            return None
        cost = candidate.fit.measure.cost + candidate.pole_share * sample.count
        return Finalist(tree, candidate.size, -cost, found)

    def _pairs(self) -> Iterator[tuple[Candidate, _Hypothesis]]:
        """Yield what may reach the front, the likeliest winners first."""
        ranked = sorted(self.hypotheses, key=lambda hypothesis: -hypothesis.standing)
        searched = [h for h in ranked if h.search is not None]
        champion = _leaders(searched[0])[0]
        yield from ((champion, hypothesis) for hypothesis in ranked)
        for hypothesis in searched:
            yield from ((candidate, hypothesis) for candidate in _closest(hypothesis)[:3])
        for hypothesis in [h for h in ranked if h in self._contenders()][:3]:
            own = _leaders(hypothesis) or _leaders(searched[0])
            yield from ((candidate, hypothesis) for candidate in own)

    def finalists(self, deadline: float) -> list[Finalist]:
        """Fit the best pairs to all rows: as many as the time allows, and at least one."""
        pairs = {(c.fit.measure.shape, id(h)): (c, h) for c, h in self._pairs()}
        threaded = len(self.sample.y) >= THREADED_ROWS
        workers = self.setting.workers if threaded else Workers()
        done: list[Finalist] = []

        def fit(pair: tuple[Candidate, _Hypothesis]) -> Finalist | None:
            if done and time.perf_counter() >= deadline:
                return None
            finalist = self._fitted(*pair, self.sample, 1e-5)
            done.extend([finalist] if finalist else [])
            return finalist

        return list(filter(None, workers.map(fit, list(pairs.values()))))

    def survivors(self, count: int) -> list[Form]:
        """Return the models from which a later search can go on."""
        searched = sorted(self.hypotheses, key=lambda hypothesis: -hypothesis.standing)
        members = [c for h in searched for c in _leaders(h)]
        members += [c for h in searched if h.search for c in h.search.pool.draw(count, self.rng)]
        return list({c.fit.measure.shape: c.fit.form for c in members}.values())[:count]


def _leaders(hypothesis: _Hypothesis) -> list[Candidate]:
    """Return the best model of each size, the best of all first."""
    leaders = hypothesis.search.pool.leaders.values() if hypothesis.search else ()
    return sorted(leaders, key=lambda candidate: candidate.score)


def _closest(hypothesis: _Hypothesis) -> list[Candidate]:
    members = hypothesis.search.pool.members() if hypothesis.search else []
    return sorted(members, key=lambda candidate: candidate.score)
