"""The forward pass: which move to take next."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from mars.arrays import Floats
from mars.splines.complexity import HINGE_PRODUCT, completed_forced
from mars.splines.knots.binning import binned
from mars.splines.knots.placement import denser
from mars.splines.paths import Linearisation, linearise
from mars.splines.search.candidates import GrowingBasis
from mars.splines.search.copies import Copies
from mars.splines.search.hidden_pairs import add_hidden_parent
from mars.splines.search.limits import search_limits
from mars.splines.search.stopping import Progress
from mars.splines.search.waves import find_wave, with_wave
from mars.splines.working import Factored, Working
from mars.terms import CONSTANT, Term

_EXACT_FIT = 1e-14  # of the total sum of squares: the running differences have no digits below it
# Prices of a line, a hinge, a pair and a subset, as `Candidates.best` takes them.
_PAIRS_ONLY = np.array([[0.0, inf, 0.0, 1.0]] * 2)
_SINGLES_ONLY = np.array([[0.0, 0.0, inf, 1.0]] * 2)
_NO_PAIRS = np.array([0.0, 0.0, inf, 0.0])


class Forward(NamedTuple):
    working: Working
    basis: Factored
    forced: int  # the leading terms that pruning must keep, the constant among them
    stop_reason: str
    edf: Floats  # C of GCV at each size
    linearisations: tuple[Linearisation, ...] = ()  # the earlier expansions of the likelihood


def forward_pass(working: Working, stop_early: bool = False) -> Forward:
    """Grow a basis from the constant and the forced terms.

    With `stop_early`, the pass ends at the first move that is not worth its price.
    """
    grid, settings = working.grid, working.settings
    terms = (CONSTANT, *forced_terms(working))
    if len(terms) > 1 and not working.family.least_squares:
        working = working.refit(terms, None)
    start = working.factorise(terms)
    if not len(grid.variables):
        return Forward(working, start, len(start.terms), "no column varies", np.ones(1))
    search = _Search(working, start, stop_early)
    if pilot := working.family.pilot():
        first = working.restarted(family=pilot)
        search.go_on_from(forward_pass(first, stop_early=True))
    reason = _run_with_progress(search) if settings.verbose and not stop_early else None
    while reason is None:
        reason = search.step()
    basis, edf = search.basis.factored, np.array(search.complexity.edf)
    if settings.max_terms is None and settings.pruning == "gcv" and not settings.classic:
        size = search.progress.size_to_prune(search.working, basis, search.forced, edf)
        basis, edf = basis.first(size), edf[:size]
    return Forward(search.working, basis, search.forced, reason, edf, tuple(search.linearisations))


def grown(working: Working, start: Factored, count: int) -> Factored:
    """Add about `count` terms to a basis, without expanding the likelihood again."""
    rows = binned(working.rows, working.grid)  # the last search may have left a denser grid's
    search = _Search(replace(working, rows=rows), start, stop_early=False)
    basis, most = search.basis, min(len(start.terms) + count, search.limits.terms - 1)
    variance = working.noise(max(basis.loss, search.floor), search.complexity.edf[-1])
    while (size := len(basis.terms)) < most:
        if move := basis.best(search.complexity.prices(), variance, search.floor):
            basis.take(move)
        if len(basis.terms) == size:
            break
    return basis.factored


def _run_with_progress(search: _Search) -> str:
    name = search.working.family.name
    with tqdm(total=search.settings.max_terms, initial=1, desc=name, unit=" terms") as bar:
        while (reason := search.step()) is None:
            bar.set_postfix(loss=f"{search.basis.loss:.5g}", refresh=False)
            bar.update(len(search.basis.terms) - bar.n)
    return reason


class _Search:
    def __init__(self, working: Working, start: Factored, stop_early: bool) -> None:
        self.grid, self.settings = working.grid, working.settings  # this grid may grow denser
        self.stop_early, self.least_squares = stop_early, working.family.least_squares
        self.limits = search_limits(self.grid, self.settings, len(working.scale))
        self.forced, self.complexity = len(start.terms), working.complexity.counting(start.terms)
        self.progress = Progress(self.forced)
        self.linearisations = [] if self.least_squares else [linearise(working, start)]
        self.screened_at = self.waves_sought_at = 0  # sizes
        self.copies = (
            None if self.settings.classic or stop_early else Copies(working.rows, self.grid)
        )
        self.knots = defaultdict[int, int](int)  # in each variable's main effect
        self._open_basis(working, start)

    def _open_basis(self, working: Working, start: Factored) -> None:
        self.working, self.floor = working, _EXACT_FIT * float(working.squares.sum())
        self.basis = GrowingBasis(working, self.grid, start, self.limits, self.copies)

    def go_on_from(self, other: Forward) -> None:
        """Take over the terms of another family's pass."""
        terms, working = other.basis.terms, self.working
        working = replace(working, complexity=other.working.complexity)  # with the curves it found
        # Each size on the path must lie near an expansion.
        for stage, *_ in other.linearisations:
            if 1.4 * len(self.linearisations[-1].basis.terms) < len(stage.terms) < len(terms):
                near = working.refit(stage.terms, stage.solve(), 0.01 * working.count)
                self.linearisations.append(linearise(near, near.factorise(stage.terms)))
        if len(terms) > len(self.basis.terms):
            self._restart(working.refit(terms, other.working.coefs(other.basis)), terms)
            self.progress = Progress(len(self.basis.terms))

    def step(self) -> str | None:
        """Take one step, or return the reason not to."""
        if len(self.basis.terms) >= self.limits.terms:
            given = self.limits.terms == self.settings.max_terms
            return "reached max_terms" if given else "reached the limit on the number of terms"
        if not self.least_squares and self._is_stale():
            self._expand_again()
        if self.progress.is_exhausted(len(self.basis.terms)) and self._add_wave():
            return None
        if reason := self._reason_to_stop():
            return reason
        basis = self.basis
        size, loss, edf = len(basis.terms), basis.loss, self.complexity.edf[-1]
        variance = self.working.noise(max(loss, self.floor), edf)
        move = basis.best(self._prices(size), variance, max(self.floor, 1e-12 * loss))
        stalled = move is None or move.score < 0
        if stalled and self.stop_early:
            return "the data support no more terms"
        if stalled and self._add_hidden_parent(variance):
            move = None
        elif move:
            basis.take(move)
        if len(basis.terms) == size:
            return "no term lowers the error"
        self.complexity.add(basis.terms[size:])
        after, total = max(basis.loss, self.floor), self.complexity.edf[-1]
        cost = (total - edf) * self.working.inflation(basis.terms[-1])
        self.progress.record(self.working, loss - basis.loss, after, cost, total, len(basis.terms))
        if move and not stalled and not move.parent and move.factors[-1][0]:  # a main effect's knot
            self._count_knot(move.variable)
        return None

    def _reason_to_stop(self) -> str | None:
        working, basis = self.working, self.basis
        if (basis.loss if self.least_squares else working.deviance) <= self.floor:
            return "the fit is exact"
        if not self.least_squares and working.separated:
            return "the classes are separated"
        if self.settings.max_terms is not None:
            return None
        if basis.kernel.bytes_used > self.limits.memory:
            return "reached the memory limit of max_terms='auto'"
        if self.progress.is_exhausted(len(basis.terms)):
            return "the data support no more terms"
        if self.progress.has_levelled_off(working, basis, self.forced):
            return "more terms gain too little after pruning"
        return None

    def _prices(self, size: int) -> Floats:
        last = size + 1 == self.limits.terms
        if self.settings.classic:
            return _SINGLES_ONLY if last else _PAIRS_ONLY
        return self.complexity.prices() + _NO_PAIRS if last else self.complexity.prices()

    def _add_hidden_parent(self, variance: float) -> bool:
        size = len(self.basis.terms)
        if size < 2 * self.screened_at or size + 2 > self.limits.terms:
            return False
        if self.settings.classic or self.settings.max_degree == 1:
            return False
        least_gain = 2 * variance * (2 + self.complexity.charge(HINGE_PRODUCT, 0))
        found = add_hidden_parent(self.basis, self.working, least_gain)
        self.screened_at = 0 if found else size + 2
        return found

    def _add_wave(self) -> bool:
        """Put a run of knots along one column in place of the idle terms, if it pays."""
        working, size = self.working, min(self.progress.best_size, len(self.basis.terms))
        if self.settings.classic or size <= self.waves_sought_at:
            return False
        self.waves_sought_at, best = size, self.basis.factored.first(size)
        if (wave := find_wave(working, best, self.complexity.edf[size - 1])) is None:
            return False
        column = int(self.grid.variables[wave.variable])
        working = replace(working, complexity=working.complexity.with_curve(column))
        if (found := with_wave(working, best, wave, self.limits.terms)) is None:
            return False
        self.progress = Progress(len(found.terms))
        if self.least_squares:
            self.complexity = working.complexity.counting(found.terms)
            self._open_basis(working, found)
        else:
            self.linearisations = [e for e in self.linearisations if len(e.basis.terms) <= size]
            self._restart(working.extend(found, slack=0.01 * working.count), found.terms)
        return True

    def _count_knot(self, variable: int) -> None:
        """Refine the grid of a variable whose main effect has much of the model's knots."""
        grid, settings = self.grid, self.settings
        self.knots[variable] += 1
        enough = max(4, grid.sizes[variable] / 5, len(self.basis.terms) / 3)
        if self.knots[variable] < enough or settings.max_knots is not None:
            return
        column, given = int(grid.variables[variable]), settings.constraints
        if column in given.knots or column in given.periods:
            return
        if len(self.basis.terms) < self.limits.terms and not settings.classic:
            self.grid = denser(grid, variable, settings.minspan or 1)
        if self.grid is not grid:
            working, start = self.working, self.basis.factored
            del self.basis  # free its memory first
            source = working.source if self.least_squares else binned(working.source, self.grid)
            rows = binned(working.rows, self.grid)
            self._open_basis(replace(working, rows=rows, source=source), start)

    def _is_stale(self) -> bool:
        """Say whether eta has moved enough to change the weights or the score.

        Expanding again costs as much as the search so far, so the basis must have grown too.
        """
        working = self.working
        growth = len(self.basis.terms) / len(self.linearisations[-1].basis.terms)
        gain = working.deviance - self.basis.loss
        if growth == 1 or gain > 0.5 * working.deviance:
            return growth > 1
        noise = working.count * (working.variance or inf)
        return working.family.is_stale(gain, growth, working.deviance, working.weight, noise)

    def _expand_again(self) -> None:
        old, terms = self.working, self.basis.terms
        new = old.extend(self.basis.factored, slack=0.01 * old.count)
        if old.family.weighs_by_residual and old.variance:
            edf = self.complexity.edf
            cost = edf[-1] - edf[len(self.linearisations[-1].basis.terms) - 1]
            gain = old.deviance - new.deviance_like(old)
            self.progress.record_refit(gain > cost * old.variance)
        self._restart(new, terms)

    def _restart(self, new: Working, terms: Sequence[Term]) -> None:
        del self.basis  # free its memory first
        start = new.factorise(terms)  # which drops a term on rows whose weight has vanished
        self.complexity = new.complexity.counting(start.terms)
        self.linearisations.append(linearise(new, start))
        self._open_basis(new, start)


def forced_terms(working: Working) -> list[Term]:
    return completed_forced(working.grid, working.settings)
