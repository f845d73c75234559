"""The search for structure under one weighting of the rows."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from random import Random

import numpy as np

from mars.arrays import Floats
from mars.symbolic.enumeration import LibraryBuilder
from mars.symbolic.form import Form
from mars.symbolic.library import Library
from mars.symbolic.operators import grow, growth_base, offspring
from mars.symbolic.paths import columns_of, with_free_coefficients
from mars.symbolic.pool import Candidate, Pool
from mars.symbolic.problem import Fit, Problem
from mars.symbolic.rewriting import rewritings
from mars.symbolic.seeds import choose_templates, power_laws, regress
from mars.symbolic.snapping import snap
from mars.symbolic.variation import Variation

CONSTANT: Form = ((1.0, ()),)
_MOST_ACTIVE, _MOST_OTHERS = 9, 100  # columns in a library
_PARENTS = 24  # a round: enough to repay the building of its library
_NEW_COLUMNS = (4, 0, 1, 0)  # unused columns made active, by round: few keep the library dense
_CYCLE, _RESTART = 5, 2  # rounds: the last three of each five breed from a fresh pool
_INHERITED = 60  # models refitted when the weights change, each at the cost of an evaluation
_NEAR_FRONT = 1.1  # times the best RSS of a size: a fit within it may still win on its prior
_ROUGH_OCCAM = 2  # nats a parameter, in place of the Occam factor, which takes a factorisation
_MOST_BEHIND = 0.3  # nats a row, or 35% in RMS error: a model further from the front is not kept
_PERIODOGRAM = 0.15  # chance to grow by sinusoids: a local fit cannot find a distant frequency
_IGNORE_DIVERGENCE = suppress(ArithmeticError, np.linalg.LinAlgError)  # parameters can diverge


class Search:
    """Runs in rounds. Each builds a library, seeds from it, and breeds from the pool."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.grammar, self.rng = problem, problem.grammar, rng
        self.random = Random(int(rng.integers(2**63)))
        self.pool = self.parents = Pool(problem.n)
        self.rounds = 0
        self.sinusoids: Library | None = None
        self.variation = Variation(problem, self.grammar.columns, self.random)

    def adopt(self, forms: Iterable[Form]) -> None:
        """Fit given models, and keep them as they are and as simplified."""
        for form in forms:
            if candidate := self._keep(self.problem.fit(form)):
                self._snap(candidate)

    def inherit(self, forms: Sequence[Form], earlier: Search | None) -> None:
        """Refit the given models and the best of an earlier search."""
        members = earlier.pool.draw(_INHERITED, self.rng) if earlier else []
        for form, visits in [*((f, 0) for f in forms), *((m.fit.form, m.visits) for m in members)]:
            if candidate := self._keep(self.problem.fit(form)):
                candidate.visits = visits

    def run_round(self) -> bool:
        """Return whether any new form was found to try."""
        problem, tried, phase = self.problem, self.problem.budget.used, self.rounds % _CYCLE
        problem.budget.check_time()
        self._rewrite_best()
        active, others = self._choose_columns()
        self.variation.columns = active
        self.rounds += 1
        if phase == 0:
            self.parents = self.pool
        elif phase == _RESTART:  # good approximations crowd out the way to an exact law
            self.parents = Pool(problem.n)
            problem.seen.clear()
            self.adopt([CONSTANT, *power_laws(problem, active)])
        self.builder = LibraryBuilder(problem, active, others, self.rng)
        self.library = self.builder.general([c.fit.form for c in self.parents.draw(12, self.rng)])
        self.sinusoids = self.sinusoids if phase not in (0, _RESTART + 1) else None
        models = [parent.fit.form for parent in self.parents.draw(8, self.rng)]
        thorough = phase <= _RESTART
        templates = choose_templates(self.builder, self.library, models, thorough, self.random)
        with _IGNORE_DIVERGENCE:
            self._try(regress(problem, self.library, templates), math.inf, 8)
        for _ in range(_PARENTS // 2):
            for parent in self.parents.draw(2, self.rng):
                self._rewrite_best()
                with _IGNORE_DIVERGENCE:
                    self._breed(parent)
        return problem.budget.used > tried

    def finish(self) -> None:
        """Make sure that the best model has no simpler way of being written."""
        self.parents = self.pool
        self.pool.best().rewritten = False  # its last rewriting may have been cut short
        self._rewrite_best()

    def _choose_columns(self) -> tuple[list[int], list[int]]:
        """Return the active columns, the best models' and a few new ones, and the next in rank."""
        if not self.rounds:
            self.adopt(power_laws(self.problem, self._ranked_columns()[:_MOST_ACTIVE]))
        votes: Counter[int] = Counter()
        for rank, leader in enumerate(self.pool.ranked()):
            votes.update(dict.fromkeys(sorted(columns_of(leader.fit.form)), 1 / (1 + rank)))
        used = [j for j, _ in votes.most_common() if j in self.grammar.columns]
        unused = [j for j in self._ranked_columns() if j not in votes]
        n_new = _NEW_COLUMNS[self.rounds % len(_NEW_COLUMNS) if used else 0]
        active = sorted((used + unused[:n_new])[:_MOST_ACTIVE])
        return active, [j for j in used + unused if j not in active][:_MOST_OTHERS]

    def _ranked_columns(self) -> list[int]:
        """Rank the columns, with noise, by Σ corr² of x and x² with the residuals r and |r|."""
        problem, rows, columns = self.problem, self.problem.screen, self.grammar.columns
        residuals = (rows.y - problem.values(self.pool.best().fit.form)) * rows.roots
        x = _standardised(rows.matrix[:, columns])
        trends = _standardised(np.column_stack([residuals, np.abs(residuals)])).T
        association = ((trends @ x) ** 2 + (trends @ _standardised(x**2)) ** 2).sum(axis=0) * len(x)
        order = np.argsort(-association - 3 * self.rng.gumbel(size=len(columns)))
        return [columns[index] for index in order]

    def _breed(self, parent: Candidate) -> None:
        """Grow a parent, and then mutate and cross it."""
        variation, fit, library = self.variation, parent.fit, self.library
        parent.visits += 1
        self._rewrite(parent)
        base = growth_base(variation, parent)
        if base and (fitted := self._keep(self.problem.fit(base.form, again=not base.relaxed))):
            fit = fitted.fit
            if base.relaxed:
                self._snap(fitted)
        if variation.chance(_PERIODOGRAM):
            self.sinusoids = self.sinusoids or self.builder.sinusoids()
            library = self.sinusoids or library
        self._try(grow(variation, fit.form, library), fit.rss, 3)
        variation.donors = [leader.fit.form for leader in self.parents.ranked()]
        self._try(offspring(variation, parent.fit.form), 2 * parent.fit.rss, 2)

    def _rewrite_best(self) -> None:
        while self.parents.leaders and not (best := self.parents.best()).rewritten:
            with _IGNORE_DIVERGENCE:
                self._rewrite(best)

    def _rewrite(self, candidate: Candidate) -> None:
        if not candidate.rewritten:
            candidate.rewritten, fit = True, candidate.fit
            again = candidate is self.pool.best()
            forms = [with_free_coefficients(fit.form), *rewritings(fit.form)]
            self._try(forms, 1.3 * fit.rss, 1, again)  # tying two parameters may cost some fit
            self._try(self.variation.prunings(fit.form), 2 * fit.rss, 1, again)

    def _try(self, forms: Iterable[Form], limit: float, n_best: int, again: bool = False) -> None:
        """Fit forms, keep those near the front, and snap the `n_best` and those ahead of it.

        A fit counts only if its RSS is below `limit`, or near the best of its size.
        """
        problem, parents = self.problem, self.parents
        fits = problem.fit_all(
            forms, lambda size: max(limit, _NEAR_FRONT * parents.best_rss(size)), again
        )
        # The cost counts twice, so that the simpler of two close fits comes first.
        fits.sort(key=lambda fit: problem.profile_loss(fit.rss) + 2 * fit.measure.cost)
        for rank, fit in enumerate(fits):
            score = problem.profile_loss(fit.rss) + fit.measure.cost
            behind = score + _ROUGH_OCCAM * len(fit.params) - parents.best_score(fit.measure.size)
            if rank < n_best or behind < _MOST_BEHIND * problem.n:
                candidate = self._keep(fit)
                if candidate and (rank < n_best or behind < 0):
                    self._snap(candidate)

    def _keep(self, fit: Fit | None) -> Candidate | None:
        if fit is None or not (candidate := Candidate.of(fit, self.problem)):
            return None
        if fit.measure.size <= self.grammar.max_size and self.grammar.allows(fit.form):
            self.pool.add(candidate)
            if self.parents is not self.pool:
                self.parents.add(candidate)
        return candidate

    def _snap(self, candidate: Candidate) -> None:
        """Snap parameters while the score improves; then tempered, for a smaller parent."""
        candidate = self._snapped(candidate, 1, at_once=True)
        self._snapped(candidate, max(self.problem.n / 25, 4), at_once=True)

    def _snapped(self, candidate: Candidate, temperature: float, at_once: bool) -> Candidate:
        fit, problem = candidate.fit, self.problem
        most = len(fit.params) if at_once else 1
        form = snap(problem, fit, candidate.posterior, temperature, most)
        again = temperature == 1 and candidate is self.pool.best()
        if form is fit.form or not (simpler := self._keep(problem.fit(form, again))):
            return candidate
        fewer = len(simpler.fit.params) < len(fit.params)
        if fewer and simpler.score < candidate.score + 5 * (temperature - 1):
            return self._snapped(simpler, temperature, at_once)
        return self._snapped(candidate, 1, False) if at_once and temperature == 1 else candidate


def _standardised(columns: Floats) -> Floats:
    centred = columns - columns.mean(axis=0)
    return np.nan_to_num(centred / np.linalg.norm(centred, axis=0))
