"""The forward pass: which move to take next, and when to stop."""

from collections import defaultdict
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from mars.arrays import Floats
from mars.splines.candidates import Choice, GrowingBasis
from mars.splines.complexity import Complexity, merit
from mars.splines.forced import forced_terms
from mars.splines.grid import KnotGrid
from mars.splines.hidden_pairs import add_hidden_parent
from mars.splines.memory import search_limits
from mars.splines.paths import Anchor, anchor
from mars.splines.permissions import Permissions
from mars.splines.pruning import backward_pass
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.terms import CONSTANT

_EXACT_FIT = 1e-14  # of the total sum of squares: the running differences have no digits below it
_PAIRS_ONLY = np.array([[0.0, inf, 0.0, 1.0]] * 2)
_SINGLES_ONLY = np.array([[0.0, 0.0, inf, 1.0]] * 2)
TUNE = dict(patience=4, pshare=0.25, stale=0.05, growth=1.6, hidden=1, level=0.002, crowd=0.33)
_FIRST_CHECK = 48


class Forward(NamedTuple):
    working: Working
    basis: Factored
    forced: int  # the leading terms that pruning must keep, the constant among them
    stop_reason: str
    spent: Floats  # C of GCV at each size
    anchors: tuple[Anchor, ...] = ()  # the earlier expansions of the likelihood


def forward_pass(
    working: Working,
    grid: KnotGrid,
    settings: Settings,
    complexity: Complexity,
    patience: int | None = None,
) -> Forward:
    """Grow a basis from the constant and the forced terms.

    With a `patience`, the pass ends after that many steps that do not improve the criterion, even
    short of `max_terms`.
    """
    terms = (CONSTANT, *forced_terms(settings.constraints.forced, grid))
    if len(terms) > 1 and not working.family.least_squares:
        working = working.refit(terms, None)
    start = working.factorise(terms)
    if not len(grid.variables):
        return Forward(working, start, len(start.terms), "no column varies", np.ones(1))
    search = _Search(working, grid, settings, complexity.fresh(), start, patience)
    reason = _run_with_progress(search) if settings.verbose else search.run()
    basis, spent = search.basis.factored, np.array(search.spent)
    return Forward(search.working, basis, search.forced, reason, spent, tuple(search.anchors))


def _run_with_progress(search: "_Search") -> str:
    name = search.working.family.name
    with tqdm(total=search.settings.max_terms, initial=1, desc=name, unit=" terms") as bar:
        while (reason := search.step()) is None:
            bar.set_postfix(loss=f"{search.basis.loss:.5g}", refresh=False)
            bar.update(len(search.basis.terms) - bar.n)
    return reason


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
        self.anchors: list[Anchor] = []
        self._restart(working, start)
        self.floor = _EXACT_FIT * float(working.squares.sum())
        self.forced, self.spent = len(start.terms), [complexity.add(term) for term in start.terms]
        self.checked = (_FIRST_CHECK * 2 // 3, inf)  # a size, and the best score after pruning it
        self.shortfall = 0.0  # of the criterion from its best so far, in noise variances
        self.idle_steps = 0  # since that best
        self.failures = 0  # expansions in a row at which the new terms had not paid
        self.screened_at = 0
        self.knots_used = defaultdict[int, set[float]](set)  # by variable
        self.crowded: list[int] = []

    def _restart(self, working: Working, start: Factored) -> None:
        self.expanded_size = len(start.terms)
        if not working.family.least_squares:
            self.anchors.append(anchor(working, start))
        self._open_basis(working, start)

    def _open_basis(self, working: Working, start: Factored) -> None:
        self.working = working
        self.basis = GrowingBasis(
            working, self.grid, self.permissions, start, self.most_terms, self.memory
        )

    def run(self) -> str:
        while (reason := self.step()) is None:
            pass
        return reason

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
        if self.crowded:
            self._refine_grid()
        basis, size = self.basis, len(self.basis.terms)
        exact = self.working.family.least_squares
        if (basis.loss if exact else self.working.unexplained) <= self.floor:
            return "the fit is exact"
        if self.working.separated:
            return "the classes are separated"
        if self.settings.max_terms is None and self._has_levelled_off():
            return "more terms no longer survive pruning"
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
            self._count_knot(choice)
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
        self.spent += map(self.complexity.add, self.basis.terms[old_size:])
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
        return self.idle_steps >= patience or self.failures > TUNE["patience"]

    def _has_levelled_off(self) -> bool:
        """Prune a long model now and then: uneven noise can feed the search without end."""
        (before, best), size = self.checked, len(self.basis.terms)
        if size < 1.5 * before:
            return False
        path = backward_pass(self.working, self.basis.factored, self.forced, self.complexity)
        self.checked = size, float(path.scores().min())
        return self.checked[1] > best * (1 - TUNE["level"]) ** (size - before)

    def _count_knot(self, choice: Choice) -> None:
        """Note a variable that has earned a good share of its knots: it deserves more."""
        grid, variable, constraints = self.grid, choice.variable, self.settings.constraints
        if choice.score < 0 or self.settings.max_knots is not None or grid.pivots[variable] < 0:
            return
        used = self.knots_used[variable]
        used.add(grid.knots[grid.starts[variable] + choice.slot])
        if len(used) > max(TUNE["crowd"] * grid.sizes[variable], 5):
            column = int(grid.variables[variable])
            if column not in constraints.knots and column not in constraints.periods:
                self.crowded.append(variable)

    def _refine_grid(self) -> None:
        grid = self.grid.denser(self.crowded.pop(), self.settings.minspan or 1)
        if grid is self.grid:
            return
        self.grid, self.permissions = grid, Permissions(grid, self.settings)
        working, start = self.working, self.basis.factored
        del self.basis  # its memory, before the next one's
        rows = working.rows.binned(grid)
        source = working.source if working.family.least_squares else working.source.binned(grid)
        self._open_basis(replace(working, rows=rows, source=source), start)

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
        """Say whether eta has moved enough to change the weights or the score.

        Expanding again costs as much as the search so far, so the basis must have grown too.
        """
        working, growth = self.working, len(self.basis.terms) / self.expanded_size
        gain = working.unexplained - self.basis.loss
        if growth == 1 or gain > 0.5 * working.unexplained:
            return growth > 1
        if working.family.robust:  # the score turns within one noise width
            moved = gain / (working.count * (working.variance or inf))
            return moved > 0.2 or (moved > 0.02 and growth >= 1.2)
        logarithmic = working.family.link.name in ("log", "logit")
        moved = gain / (working.weight if logarithmic else max(working.unexplained, 1e-300))
        return moved > TUNE["stale"] and growth >= TUNE["growth"]

    def _expand_again(self) -> None:
        old, terms, expected = self.working, self.basis.terms, self.basis.loss
        new = old.extend(self.basis.factored, slack=0.01 * old.count)
        if old.family.robust and old.variance:
            # The quadratic can promise gains that a loss with a corner never delivers.
            missed = (new.deviance_like(old) - expected) / old.variance
            delivered = (old.unexplained - expected) / old.variance - missed
            owed = 2 * (self.spent[-1] - self.spent[self.expanded_size - 1])
            self.failures = 0 if delivered > owed / 2 else self.failures + 1
        del self.basis  # its memory, before the next one's
        start = new.factorise(terms)
        kept = set(start.terms)
        self.spent = [c for c, term in zip(self.spent, terms, strict=True) if term in kept]
        self._restart(new, start)
