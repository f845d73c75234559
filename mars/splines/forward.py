"""The forward pass: which move to take next, and when to stop."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.splines.candidates import GrowingBasis
from mars.splines.complexity import Complexity, merit
from mars.splines.grid import KnotGrid
from mars.splines.hidden_pairs import add_hidden_parent
from mars.splines.memory import search_limits
from mars.splines.permissions import Permissions
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.terms import CONSTANT

_EXACT_FIT = 1e-14  # of the total sum of squares: the running differences have no digits below it
_PAIRS_ONLY = np.array([[0.0, inf, 0.0, 1.0]] * 2)
_SINGLES_ONLY = np.array([[0.0, 0.0, inf, 1.0]] * 2)
TUNE = dict(patience=4, pshare=0.25, stale=0.05, growth=1.6, hidden=1)


class Forward(NamedTuple):
    working: Working
    basis: Factored
    forced: int  # the leading terms that pruning must keep, the constant among them
    stop_reason: str


def forward_pass(
    working: Working,
    grid: KnotGrid,
    settings: Settings,
    complexity: Complexity,
    report: Callable[[int, float], None] | None = None,
    patience: int | None = None,
) -> Forward:
    """Grow a basis from the constant and the forced terms.

    `report(terms, loss)` follows each step. With a `patience`, the pass ends after that many
    steps that do not improve the criterion, even short of `max_terms`.
    """
    terms = (CONSTANT, *settings.constraints.forced)
    if len(terms) > 1 and not working.family.least_squares:
        working = working.refit(terms, None)
    start = working.factorise(terms)
    if not len(grid.variables):
        return Forward(working, start, len(start.terms), "no column varies")
    search = _Search(working, grid, settings, complexity.fresh(), start, patience)
    while (reason := search.step()) is None:
        if report:
            report(len(search.basis.terms), search.basis.loss)
    return Forward(search.working, search.basis.factored, len(start.terms), reason)


class _Search:
    def __init__(
        self,
        working: Working,
        grid: KnotGrid,
        settings: Settings,
        complexity: Complexity,
        start: Factored,
        patience: int | None,
    ) -> None:
        self.grid, self.settings, self.complexity = grid, settings, complexity
        self.patience = patience
        self.permissions = Permissions(grid, settings)
        self.most_terms, self.memory = search_limits(grid, settings, len(working.scale))
        self._restart(working, start)
        self.floor = _EXACT_FIT * float(working.squares.sum())
        for term in start.terms:
            complexity.add(term)
        self.shortfall = 0.0  # of the criterion from its best so far, in noise variances
        self.idle_steps = 0  # since that best
        self.screened_at = 0

    def _restart(self, working: Working, start: Factored) -> None:
        self.working, self.expanded_size = working, len(start.terms)
        self.basis = GrowingBasis(
            working, self.grid, self.permissions, start, self.most_terms, self.memory
        )

    def step(self) -> str | None:
        """Take one step, or return the reason not to."""
        size = len(self.basis.terms)
        if size >= self.most_terms:
            given = size >= (self.settings.max_terms or inf)
            return "reached max_terms" if given else "reached the most terms that the rows allow"
        if self.basis.bytes_used > self.memory:
            return "reached the memory limit of max_terms='auto'"
        if not self.working.family.least_squares and self._is_stale():
            self._expand_again()
        basis, size = self.basis, len(self.basis.terms)
        if basis.loss <= self.floor:
            return "the fit is exact"
        variance = self.working.variance or basis.loss / max(
            self.working.count - self.complexity.total, self.working.count / 4
        )
        prices = self._prices(self.most_terms - size)
        choice = basis.best(prices, variance, max(self.floor, 1e-12 * basis.loss))
        before = basis.loss
        if not self._add_hidden_parent(choice is None or choice.score < 0, variance):
            if choice is None:
                return "no term lowers the error"
            if self._out_of_patience(choice.score):
                return "the data support no more terms"
            basis.take(choice)
            if len(basis.terms) == size:
                return "no term lowers the error"
        self._judge(size, before - basis.loss)
        return None

    def _prices(self, room: int) -> Floats:
        if self.settings.classic:
            return _PAIRS_ONLY if room > 1 else _SINGLES_ONLY
        prices = self.complexity.prices()
        return prices if room > 1 else prices + _SINGLES_ONLY * [1, 1, 1, 0]

    def _judge(self, old_size: int, gain: float) -> None:
        spent = self.complexity.total
        for term in self.basis.terms[old_size:]:
            self.complexity.add(term)
        total, loss = self.complexity.total, max(self.basis.loss, self.floor)
        self.shortfall -= merit(
            gain, loss, total, total - spent, self.working.count, self.working.variance
        )
        self.idle_steps += 1
        if self.shortfall < 0:
            self.shortfall, self.idle_steps = 0.0, 0

    def _out_of_patience(self, score: float) -> bool:
        """Look a little past the best model: some terms pay only together."""
        if self.patience is not None:
            return self.idle_steps >= self.patience and score < 0
        if self.settings.max_terms is not None:
            return False
        patience = TUNE["patience"] + TUNE["pshare"] * (len(self.basis.terms) - self.idle_steps)
        return self.idle_steps >= patience

    def _add_hidden_parent(self, stalled: bool, variance: float) -> bool:
        size = len(self.basis.terms)
        if not stalled or size < 2 * self.screened_at or size + 2 > self.most_terms:
            return False
        if self.settings.classic or self.settings.max_degree == 1 or not TUNE["hidden"]:
            return False
        worth = variance * 2 * (2 + self.complexity.fresh().charge(hinge=True, product=True))
        found = add_hidden_parent(self.basis, self.working, worth)
        self.screened_at = 0 if found else size + 2
        return found

    def _is_stale(self) -> bool:
        """Say whether eta has moved enough to change the weights.

        Expanding again costs as much as the search so far, so the basis must have grown too.
        """
        working, growth = self.working, len(self.basis.terms) / self.expanded_size
        gain = working.unexplained - self.basis.loss
        if working.family.robust:
            moved = gain / (working.count * (working.variance or inf))
            return moved > 0.02 and growth >= (1.0 if moved > 0.2 else 1.2) and growth > 1
        moved = gain / working.weight if working.family.link.name in ("log", "logit") else gain / max(working.unexplained, 1e-300)
        return growth > 1 and (
            (moved > TUNE["stale"] and growth >= TUNE["growth"]) or gain > 0.5 * working.unexplained
        )

    def _expand_again(self) -> None:
        terms, start = self.basis.terms, self.working.coefs(self.basis.factored)
        working = self.working.refit(terms, start, slack=0.01 * self.working.count)
        del self.basis  # its memory, before the next one's
        self._restart(working, working.factorise(terms))
