"""The joint search for a structure and a hypothesis of the noise.

It runs in stages. In each, the hypotheses that can still win search a least-squares problem that
mimics their likelihood. Between stages the best structures are fitted exactly under every
hypothesis, which renews the weights and decides which go on.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mars.rows import Rows
from mars.stats.families import Family
from mars.symbolic.coding import Coder
from mars.symbolic.form import Form
from mars.symbolic.grammar import Grammar
from mars.symbolic.hypothesis import FittedFormula, Hypothesis
from mars.symbolic.pool import Candidate
from mars.symbolic.problem import Budget, OutOfBudgetError, Problem, Setting, probe_points
from mars.symbolic.search import CONSTANT, Search
from mars.threads import Workers

_FIRST_ROWS, _LAST_ROWS = 1000, 10_000  # that the search fits to, early and late
_EARLY_SHARE = 0.75  # of the budget
_LONGEST_STAGE = 6000  # evaluations
_FINAL_FIT_SECONDS = 0.04  # at least, so that a pause of the machine does not cost the front
_SIMPLIFY_EVALUATIONS = 100  # kept for the winner

Pair = tuple[Candidate, Hypothesis]


class JointSearch:
    def __init__(
        self,
        grammar: Grammar,
        sample: Rows,
        families: Sequence[Family],
        workers: Workers,
        rng: np.random.Generator,
    ) -> None:
        self.grammar, self.sample, self.rng = grammar, sample, rng
        self.started = time.perf_counter()
        self.shuffled = sample.shuffled(_LAST_ROWS, rng)
        self.rows = self.shuffled.take(slice(_FIRST_ROWS))
        self.budget, coder = Budget(), Coder(grammar, self.rows.matrix)
        probes = coder.widen(probe_points(self.shuffled.matrix, grammar.box, rng))
        self.setting = Setting(coder, probes, self.budget, workers)
        one_link = len({family.link.name for family in families}) == 1
        self.hypotheses = [Hypothesis(family, grammar, one_link) for family in families]
        first = self.hypotheses[0]
        constant = self._reweight(first, [CONSTANT]).pool.best()
        if first.family.weighs_by_residual:  # so that outliers weigh little from the start
            first.evaluate(constant, self.rows)
        # Weights that depend on the model must be renewed soon, while it is still changing fast.
        self.first_stage = 1500 if all(family.least_squares for family in families) else 500

    def run(self, given: Sequence[Form], evaluations: float, deadline: float) -> Iterator[None]:
        """Search until either limit, leaving time for `final_fits`, or until the fit is exact.

        It starts from the `given` models, and yields after each stage.
        """
        exact_stages = 0
        for_stages = max(evaluations - _SIMPLIFY_EVALUATIONS, 0.95 * evaluations)
        while exact_stages < 2 and self._stage(given, for_stages, deadline):
            given = ()
            yield
            exact_stages = exact_stages + 1 if self._is_exact() else 0
            if exact_stages:
                self._take_more_rows()
        self.budget.limit = evaluations
        self.budget.deadline = self._end(deadline) + _FINAL_FIT_SECONDS / 2
        if search := self.ranked()[0].search:
            with suppress(OutOfBudgetError):
                search.finish()
        yield

    def _stage(self, given: Sequence[Form], evaluations: float, deadline: float) -> bool:
        """Give the hypotheses their turns and evaluate the results. Return whether to go on."""
        budget, used = self.budget, self.budget.used
        end, now = self._end(deadline), time.perf_counter()
        if used >= evaluations or now >= end or not self.grammar.columns:
            return False
        turning_point = self.started + _EARLY_SHARE * (end - self.started)
        if used >= _EARLY_SHARE * evaluations or now >= turning_point:
            self._take_more_rows()
        early = len(self.rows.y) < len(self.shuffled.y)
        budget.deadline = turning_point if early else end
        left = (_EARLY_SHARE if early else 1) * evaluations - used
        length = min(max(used, self.first_stage), _LONGEST_STAGE, left)
        for hypothesis, share in self._turns():
            budget.limit = min(budget.used + share * length, evaluations)
            self._advance(hypothesis, given)
        self._evaluate(end)
        if budget.used == used:
            self._take_more_rows()
        return early or budget.used > used

    def _end(self, deadline: float) -> float:
        """Return when searching must stop for the final fits to end in time."""
        per_row = sum(hypothesis.seconds_per_row for _, hypothesis in self._pairs())
        needed = _FINAL_FIT_SECONDS + 1.2 * per_row * len(self.sample.y)
        return deadline - min(needed, 0.5 * (deadline - self.started))

    def ranked(self) -> list[Hypothesis]:
        return sorted(self.hypotheses, key=lambda hypothesis: -hypothesis.log_posterior)

    def _active(self) -> list[Hypothesis]:
        """Return the hypotheses that a better structure could still bring to the top."""
        ranked = self.ranked()
        threshold = ranked[0].log_posterior - 10 - 0.1 * self.rows.total_weight
        return [hypothesis for hypothesis in ranked if hypothesis.log_posterior >= threshold]

    def _is_exact(self) -> bool:
        searches = [h.search for h in self.hypotheses if h.search]
        return any(search.pool.best().fit.rss <= search.problem.least_rss for search in searches)

    def _take_more_rows(self) -> None:
        if len(self.rows.y) < len(self.shuffled.y):
            self.rows = self.shuffled
            for hypothesis in self.hypotheses:
                hypothesis.fits.clear()

    def _turns(self) -> list[tuple[Hypothesis, float]]:
        leader, *others = self._active()
        if leader.best is None or not others:
            return [(leader, 1.0)]
        return [(leader, 0.65), (min(others, key=lambda other: other.turns), 0.35)]

    def _advance(self, hypothesis: Hypothesis, given: Sequence[Form]) -> None:
        search = hypothesis.search
        migrants = [candidate.fit.form for h in self.hypotheses for candidate in h.leaders()]
        stale = hypothesis.best is not None and not hypothesis.family.least_squares
        hypothesis.turns += 1
        with suppress(OutOfBudgetError):
            if search is None or stale or len(search.problem.rows.y) < len(self.rows.y):
                search = self._reweight(hypothesis, [CONSTANT, *migrants])
            search.adopt([*given, *migrants])
            while search.pool.leaders and search.run_round():
                pass

    def _reweight(self, hypothesis: Hypothesis, forms: Sequence[Form]) -> Search:
        """Weight the rows afresh, and refit the pool."""
        search = Search(Problem(self.setting, self.rows, *hypothesis.working(self.rows)), self.rng)
        search.inherit(forms, hypothesis.search)
        if search.pool.leaders:
            hypothesis.search = search
        return search

    def _evaluate(self, deadline: float) -> None:
        ranked, active = self.ranked(), self._active()
        structures = [candidate for h in ranked for candidate in h.leaders()[:2]]
        for place, candidate in enumerate(structures[:4]):
            for hypothesis in active if place else ranked:
                if hypothesis.best is None or time.perf_counter() < deadline:
                    hypothesis.evaluate(candidate, self.rows)

    def _pairs(self) -> list[Pair]:
        """Return what may reach the front, the likeliest winners first."""
        active = self._active()
        source = next((h for h in self.ranked() if h.search), active[0])
        own = [(h, h if h.search else source) for h in active]
        pairs = [(c, h) for h, _ in own for c in source.leaders()[:1]]
        pairs += [(c, h) for h, mine in own[:2] for c in mine.closest(3)]
        pairs += [(c, h) for h, mine in own[:2] for c in mine.leaders()]
        return list({(c.fit.measure.shape, id(h)): (c, h) for c, h in pairs}.values())

    def final_fits(self, deadline: float) -> list[FittedFormula]:
        """Fit the best pairs to all rows, as time allows but at least one."""
        deadline = max(deadline, time.perf_counter() + _FINAL_FIT_SECONDS)
        seconds: list[float] = []

        def fit(pair: Pair) -> FittedFormula | None:
            (candidate, hypothesis), started = pair, time.perf_counter()
            if seconds and started + seconds[-1] >= deadline:
                return None
            if formula := hypothesis.fit(candidate, self.sample, 1e-4):
                seconds.append(time.perf_counter() - started)
            return formula

        workers = self.setting.workers_for(self.sample)
        formulas = list(filter(None, workers.map(fit, self._pairs())))
        if not formulas:
            raise ValueError("No formula has a finite likelihood. Rescale y, or change the family.")
        return formulas

    def survivors(self, count: int) -> list[Form]:
        """Return the models from which a later search can go on."""
        ranked = self.ranked()
        members = [candidate for h in ranked for candidate in h.leaders()]
        members += [c for h in ranked if h.search for c in h.search.pool.draw(count, self.rng)]
        return list({c.fit.measure.shape: c.fit.form for c in members}.values())[:count]
