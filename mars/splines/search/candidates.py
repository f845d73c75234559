"""The terms of a growing basis, and the sums over rows that the kernel needs for each."""

import numpy as np

from mars import _core
from mars.arrays import Floats
from mars.splines.complexity import PRICE
from mars.splines.knots.binning import scan
from mars.splines.knots.grid import KnotGrid
from mars.splines.search.copies import SURCHARGE, Copies
from mars.splines.search.limits import Limits
from mars.splines.search.permissions import Permissions
from mars.splines.working import IN_SPAN, Factored, Working
from mars.terms import Term, used_columns


class GrowingBasis:
    def __init__(
        self,
        working: Working,
        grid: KnotGrid,
        start: Factored,
        limits: Limits,
        copies: Copies | None,
    ) -> None:
        self.rows, self.grid = working.rows, grid
        self.permissions = Permissions(grid, working.settings, working.charges)
        self.terms, self.loss, self.limits = list(start.terms), working.loss(start), limits
        factor = np.concatenate([start.projections, start.factor], axis=1)
        self.kernel = _core.Candidates(
            grid.kernel, factor, IN_SPAN, limits.terms, self.rows.workers
        )
        self._parents: list[Term] = []
        self._fixed_prices: list[Floats] = []
        self._copies, self._used = copies, used_columns(self.terms)
        self._surcharges: Floats | float = 0.0  # on each slot
        self._surcharged: dict[int, float] = {}  # the columns behind them
        self._complexity = working.complexity
        for index, term in enumerate(self.terms):
            if self._may_parent(index):
                self._add_parent(index, scan(self.rows, term, self.terms, full=True))

    @property
    def factored(self) -> Factored:
        rows, size = self.kernel.factor, len(self.terms)
        return Factored(tuple(self.terms), rows[:, -size:].copy(), rows[:, :-size].copy())

    def best(self, prices: Floats, variance: float, least_gain: float) -> _core.Move | None:
        """Return the move with the greatest gain less variance * price."""
        self._update_candidates()
        self._update_prices()
        classic = self.permissions.settings.classic
        return self.kernel.best(prices, variance, least_gain, self.grid.endspans[1], classic)

    def _update_prices(self) -> None:
        """Set the prices that depend on the terms so far."""
        copies = self._copies.of(self.rows, self._used) - self._used if self._copies else set()
        entries = self._complexity.entry_costs
        extras = {j: PRICE * entries[j] for j in entries.keys() - self._used}
        extras |= dict.fromkeys(copies, SURCHARGE)
        if changed := extras != self._surcharged:
            by_column = np.zeros(len(self.grid.schema.columns))
            by_column[list(extras)] = list(extras.values())
            self._surcharged, self._surcharges = extras, by_column[self.grid.slot_columns]
        if self.permissions.changing:
            changing = self.permissions.changing_prices(self._parents, self.terms)
            for parent, extra in enumerate(changing):
                self.kernel.set_prices(
                    parent, self._fixed_prices[parent] + self._surcharges + extra
                )
        elif changed:
            for parent, prices in enumerate(self._fixed_prices):
                self.kernel.set_prices(parent, prices + self._surcharges)

    def take(self, move: _core.Move) -> None:
        """Add the term or the two terms of a move."""
        grid, parent = self.grid, self._parents[move.parent]
        for slot, mirrored in move.factors:
            self._update_candidates()
            if (gain := self.kernel.append(move, slot, mirrored)) is not None:
                factor = grid.factor(move.variable, slot, mirrored, move.levels)
                self.terms.append(parent.times(factor))
                self._used.update(factor.columns)
                self.loss -= gain

    def _update_candidates(self) -> None:
        """Give the kernel the newest term's sums. The search's last term never needs it."""
        index = self.kernel.absorbed
        if index == len(self.terms):
            return
        # Term times parent serves both the old parents and, if it is to be one, the new term.
        full = self._may_parent(index)
        partners = self.terms if full else self._parents
        sums = scan(self.rows, self.terms[index], partners, full)
        self.kernel.absorb(sums, full)
        if full:
            self._add_parent(index, sums)

    def _may_parent(self, index: int) -> bool:
        term, limits = self.terms[index], self.limits
        if not self.permissions.may_parent(term) or term.degree >= self.grid.column_count:
            return False
        # Most of the memory is kept for the terms still to come, which enlarge every parent.
        return index == 0 or (
            len(self._parents) < limits.parents and self.kernel.bytes_used < limits.memory / 4
        )

    def _add_parent(self, index: int, sums: Floats) -> None:
        below, above = sums[-2], sums[-1]
        prices = self.permissions.fixed_prices(self.terms[index], below, above)
        if self._copies and (twins := self._copies.of(self.rows, self.terms[index].columns)):
            prices[np.isin(self.grid.slot_columns, list(twins))] = np.inf  # a square in disguise
        self.kernel.add_parent(index, sums, prices + self._surcharges)
        self._parents.append(self.terms[index])
        self._fixed_prices.append(prices)
