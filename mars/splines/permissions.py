"""Which candidates the search may take, as a price on each slot: 0, a surcharge or infinity."""

from collections.abc import Iterable
from math import inf

import numpy as np

from mars.arrays import Floats
from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings
from mars.terms import Factor, Hinge, Tent, Term

Shape = frozenset[tuple[int, float | None]]  # a term's columns, with a knot for each hinge


def _shape(factors: Iterable[Factor]) -> Shape:
    return frozenset((f.column, f.knot if isinstance(f, Hinge) else None) for f in factors)


class Permissions:
    def __init__(self, grid: KnotGrid, settings: Settings) -> None:
        self.grid, self.settings, self.constraints = grid, settings, settings.constraints
        # These depend on the terms so far, so their prices are set again after every step.
        self.changing = self.constraints.hierarchy or settings.new_variable_penalty > 0

    def may_join(self, columns: Iterable[int]) -> bool:
        """Say whether these distinct columns may share a term."""
        together, allowed = set(columns), self.constraints.allowed
        if any(len(together & group) > 1 for group in self.constraints.forbidden):
            return False
        return allowed is None or len(together) < 2 or any(together <= group for group in allowed)

    def may_parent(self, term: Term) -> bool:
        if term.degree >= self.settings.max_degree:
            return False
        allowed = self.constraints.allowed
        return allowed is None or not term.factors or any(set(term.columns) < g for g in allowed)

    def fixed_prices(self, parent: Term, below: Floats, above: Floats) -> Floats:
        """Rule out slots by span, given the parent's rows on each side, and by column."""
        grid = self.grid
        span = grid.endspans[parent.degree > 0]
        allowed = np.minimum(below, above) >= span
        lines = grid.starts[:-1]
        allowed[lines] = above[lines] >= span if parent.factors else True
        if grid.level_slots is not None:
            allowed |= grid.level_slots
        for slots, _ in grid.cycles:  # a cycle has no ends
            allowed[slots] = (below[slots] + above[slots]) >= 2 * span
        for column in parent.columns:
            allowed &= grid.slot_columns != column
        if parent.factors and (self.constraints.allowed is not None or self.constraints.forbidden):
            joins = [self.may_join((*parent.columns, column)) for column in grid.columns.tolist()]
            allowed &= np.repeat(joins, grid.sizes)
        return np.where(allowed, 0.0, inf)

    def changing_prices(self, parents: list[Term], terms: list[Term]) -> list[Floats]:
        used = [column for term in terms for column in term.columns]
        unused = ~np.isin(self.grid.slot_columns, used)
        surcharge = 2 * self.settings.new_variable_penalty * unused
        if not self.constraints.hierarchy:
            return [surcharge] * len(parents)
        shapes = {_shape(term.factors) for term in terms}
        return [surcharge + self._hierarchy(parent, shapes) for parent in parents]

    def _hierarchy(self, parent: Term, shapes: set[Shape]) -> Floats:
        """Allow a term once all are in that straighten one of its hinges or drop one line."""
        grid, own = self.grid, _shape(parent.factors)
        simpler = [
            own - {(column, knot)} | ({(column, None)} if knot is not None else set())
            for column, knot in own
        ]
        prices = np.full(len(grid.knots), inf)
        for variable, column in enumerate(grid.columns.tolist()):
            slots, line = grid.slots(variable), {(column, None)}
            if not all(shape | line in shapes for shape in simpler):
                continue
            if grid.pivots[variable] < 0 or isinstance(grid.factor(variable, -1 % grid.sizes[variable]), Tent):
                prices[slots] = 0  # neither a category nor a cycle has a line to come first
                continue
            prices[slots.start] = 0
            if own | line in shapes:
                prices[slots][1:] = [
                    0 if all(shape | {(column, knot)} in shapes for shape in simpler) else inf
                    for knot in grid.knots[slots][1:].tolist()
                ]
        return prices
