"""A basis that grows, with the kernel's state for every candidate kept in step."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from mars import _core
from mars.arrays import Floats
from mars.splines.knots.binning import MOMENTS, scan
from mars.splines.knots.grid import KnotGrid, subset_of
from mars.splines.search.limits import Limits
from mars.splines.search.permissions import Permissions
from mars.splines.working import IN_SPAN, Factored, Working
from mars.terms import Factor
from mars.threads import INLINE, Workers

NOISE, PRICE, CC, CL, CR = map(int, _core.State)
LINE, SINGLE, PAIR, SUBSET, MIRROR = map(int, _core.Move)
_FIRST_CAPACITY = 64
_UPDATES_WORTH_THREADS = 400_000


class Choice(NamedTuple):
    """What `_core.Candidates.best` returns."""

    score: float
    gain: float
    parent: int
    variable: int
    slot: int
    move: int
    response: int


class GrowingBasis:
    def __init__(
        self,
        working: Working,
        grid: KnotGrid,
        permissions: Permissions,
        start: Factored,
        limits: Limits,
    ) -> None:
        self.rows, self.grid, self.permissions = working.rows, grid, permissions
        self.limits = limits
        self._tasks = grid.tasks(depth=16)  # the same for any threads, since ties are broken in it
        self.terms = list(start.terms)
        self.loss = working.loss(start)
        self._programs = [term.program for term in self.terms]
        self._first_direction = CR + start.projections.shape[1]
        self._parents: list[int] = []
        self._states: list[Floats] = []
        self._fixed_prices: list[Floats] = []
        self._factor, self._projections = start.factor, start.projections
        self._reserve(max(_FIRST_CAPACITY, 2 * len(self.terms)))
        self._absorbed = len(self.terms)
        for index in range(len(self.terms)):
            if self._may_parent(index):
                self._open(index, self._scan(index, self._programs, full=True))

    @property
    def factored(self) -> Factored:
        return Factored(tuple(self.terms), self._factor, self._projections).first(len(self.terms))

    @property
    def bytes_used(self) -> int:
        depth = self._first_direction + len(self.terms)
        return 8 * len(self.grid.knots) * depth * (len(self._parents) + 1)

    def best(self, prices: Floats, variance: float, least_gain: float) -> Choice | None:
        """Return the move with the greatest gain less variance * price."""
        self._catch_up()
        if self.permissions.changing:
            parents = [self.terms[index] for index in self._parents]
            extras = self.permissions.changing_prices(parents, self.terms)
            for state, fixed, extra in zip(self._states, self._fixed_prices, extras, strict=True):
                state[PRICE] = fixed + extra
        size, least_rows, best = len(self.terms), self.grid.endspans[1], self._kernel.best
        found = self._workers(16).map(
            lambda task: best(size, prices, variance, least_gain, least_rows, *task),
            self._tasks,
        )
        winner = found[0]
        if len(found) > 1:
            top = max(found)
            winner = min((c for c in found if c[0] >= top[0] - 1e-9 * top[1]), key=lambda c: c[2:4])
        return Choice(*winner) if winner[0] > -inf else None

    def take(self, choice: Choice) -> None:
        """Add the term or the two terms of a move."""
        parent, variable, slot, move = choice[2:6]
        if move == SUBSET:
            levels = self._kernel.ordered_levels(parent, variable, choice.response)
            self.add_subset(parent, variable, levels[:slot], levels[slot:])
            return
        if move == PAIR and not self.permissions.settings.classic:
            # The same span as the reflected pair, but pruning can leave the line.
            self.add_slot(parent, variable, 0)
            self.add_slot(parent, variable, slot)
            return
        if move != MIRROR:
            self.add_slot(parent, variable, slot)
        if move in (PAIR, MIRROR):
            self._add_mirror(parent, variable, slot)

    def slot_gain(self, variable: int, slot: int) -> float:
        """Return the fall in RSS from one slot alone, under the constant."""
        own = self._states[0][: self._first_direction, self.grid.starts[variable] + slot]
        return float(own[CR:] @ own[CR:] / own[CC]) if own[CC] > own[NOISE] else 0.0

    def add_slot(self, parent: int, variable: int, slot: int) -> None:
        self._catch_up()
        own = self._states[parent][:, self.grid.starts[variable] + slot]
        self._append(parent, self.grid.factor(variable, slot), own, own[CC], own[NOISE])

    def _add_mirror(self, parent: int, variable: int, slot: int) -> None:
        """Right hinge - left hinge = line - (knot - least value) * parent."""
        self._catch_up()
        grid, size, first = self.grid, len(self.terms), self._first_direction
        at, side = grid.starts[variable], grid.side(variable, slot)
        own, line = (self._states[parent][: first + size, k] for k in (at + slot, at))
        sums = own - line if side > 0 else own + line
        shift = side * (grid.knots[at + slot] - grid.knots[at])
        sums[first:] += shift * self._factor[self._parents[parent], :size]
        norm = own[CC] - 2 * side * own[CL] + line[CC]
        factor = grid.factor(variable, slot, mirrored=True)
        self._append(parent, factor, sums, norm, own[NOISE] + line[NOISE])

    def add_subset(self, parent: int, variable: int, inside: list[int], outside: list[int]) -> None:
        """Add the rarer side of a split of levels, so that their order and names do not matter."""
        self._catch_up()
        first, grid = self._first_direction, self.grid
        state = self._states[parent][: first + len(self.terms), grid.slots(variable)]
        if state[CL, outside].sum() < state[CL, inside].sum():
            inside = outside
        sums = state[:, inside].sum(axis=1)
        factor = subset_of(grid.summary, int(grid.variables[variable]), inside)
        self._append(parent, factor, sums, sums[CC] - sums[first:] @ sums[first:], sums[NOISE])

    def _append(self, parent: int, factor: Factor, sums: Floats, norm: float, noise: float) -> None:
        """The candidate's entries for the directions so far are its row of the Cholesky factor."""
        if not norm > 0.5 * noise:
            return
        size, first, length = len(self.terms), self._first_direction, sqrt(norm)
        if size == len(self._factor):
            self._reserve(2 * size)
        self._factor[size, :size] = sums[first : first + size]
        self._factor[size, size] = length
        self._projections[size] = projection = sums[CR:first] / length
        self.loss -= float(projection @ projection)
        self.terms.append(self.terms[self._parents[parent]].times(factor))
        self._programs.append(self.terms[-1].program)

    def _catch_up(self) -> None:
        """Update the candidates for the newest term. The search's last term never needs it."""
        index = self._absorbed
        if index == len(self.terms):
            return
        self._absorbed += 1
        # Term times parent serves both the old parents and, if it is to be one, the new term.
        opens = self._may_parent(index)
        partners = self._programs if opens else [self._programs[m] for m in self._parents]
        sums = self._scan(index, partners, full=opens)
        rows = self._parents if opens else list(range(len(partners)))
        absorb = self._kernel.absorb_direction
        self._workers(index).map(lambda task: absorb(index, sums, rows, *task), self._tasks)
        if opens:
            self._open(index, sums)

    def _may_parent(self, index: int) -> bool:
        term = self.terms[index]
        if term.degree >= self.grid.column_count or not self.permissions.may_parent(term):
            return False
        limits = self.limits
        return index == 0 or (
            len(self._parents) < limits.parents and self.bytes_used < limits.memory / 4
        )

    def _scan(self, index: int, partners: list[bytes], full: bool) -> Floats:
        sums = scan(self.rows, self._programs[index], partners, full)
        for slots, period in self.grid.cycles:
            _bend_into_tents(sums[:, slots], self.grid.knots[slots], period, full)
        return sums

    def _open(self, index: int, sums: Floats) -> None:
        """Make a term a parent, from its sums against every term and response."""
        size, first = len(self.terms), self._first_direction
        square, cross, below, above = sums[-MOMENTS:]
        state = np.empty((first + len(self._factor), len(square)))
        np.multiply(square, IN_SPAN, out=state[NOISE])
        state[PRICE] = prices = self.permissions.fixed_prices(self.terms[index], below, above)
        state[CC] = square
        levels = self.grid.level_slots
        state[CL] = cross if levels is None else np.where(levels, above, cross)
        state[CR:first] = sums[size : size + first - CR]
        self._parents.append(index)
        self._states.append(state)
        self._fixed_prices.append(prices)
        self._kernel.add_parent(state)
        absorb = self._kernel.absorb_basis
        depth = size * size // (2 * len(self._parents))
        self._workers(depth).map(lambda task: absorb(size, sums, *task), self._tasks)

    def _reserve(self, capacity: int) -> None:
        size, first = len(self.terms), self._first_direction
        capacity = max(min(capacity, self.limits.terms), size + 2)
        factor, projections = np.zeros((capacity, capacity)), np.zeros((capacity, first - CR))
        factor[:size, :size], projections[:size] = (
            self._factor[:size, :size],
            self._projections[:size],
        )
        self._factor, self._projections = factor, projections
        self._kernel = _core.Candidates(self.grid.kernel, factor, projections)
        for parent, old in enumerate(self._states):
            self._states[parent] = state = np.empty((first + capacity, old.shape[1]))
            state[: first + size] = old[: first + size]
            self._kernel.add_parent(state)

    def _workers(self, depth: int) -> Workers:
        """Return threads only for work that outweighs waking them."""
        updates = len(self.grid.knots) * len(self._parents) * depth
        return self.rows.workers if updates > _UPDATES_WORTH_THREADS else INLINE


def _bend_into_tents(sums: Floats, knots: Floats, period: float, moments: bool) -> None:
    """Turn a cyclic variable's sums for x and its right hinges into those for its tents."""
    on_line, on_hinge = 1 / knots[1:], -period / (knots[1:] * (period - knots[1:]))
    products = sums[: len(sums) - moments * MOMENTS]
    products[:, 1:] = on_line * products[:, :1] + on_hinge * products[:, 1:]
    products[:, 0] = 0
    if moments:
        square, cross = sums[len(products) :][:2]
        square[1:] = (
            on_line**2 * square[0] + 2 * on_line * on_hinge * cross[1:] + on_hinge**2 * square[1:]
        )
        square[0] = cross[:] = 0
