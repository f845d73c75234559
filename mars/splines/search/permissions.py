"""Which candidates the search may take, as a price on each slot: 0, a surcharge or infinity."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from math import inf

import numpy as np

from mars.arrays import Bools, Floats, Ints
from mars.splines.charges import INDEPENDENT, Charges
from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Constraints, Settings
from mars.terms import Missing, Term

# A term for the hierarchy: each of its variables, with what bends it, or None if nothing simpler
# could stand in its place. A hinge is known by its knot, so that both sides count as one.
Shape = frozenset[tuple[int, Hashable]]
# Usual prices in noise variances, which dependent rows multiply. Pruning sets the exact ones.
_HINGE_PRICE, _FACTOR_PRICE = 8.0, 3.0
_TRIPLE_SPAN = 1.5  # times a pair's: a knot on fewer rows goes wild on new ones


def partners(constraints: Constraints, own: set[int], columns: int) -> Bools:
    """Say which of so many columns may join these, which may share a term themselves."""
    found = np.full(columns, constraints.allowed is None)
    for group in constraints.allowed or ():
        if own <= group:
            found[list(group)] = True
    for group in constraints.forbidden:
        if own & group:
            found[list(group)] = False
    found[list(own)] = False
    return found


class Permissions:
    def __init__(self, grid: KnotGrid, settings: Settings, charges: Charges = INDEPENDENT) -> None:
        self.charges = charges
        self.grid, self.settings, self.constraints = grid, settings, settings.constraints
        # These depend on the terms so far, so their prices are set again after every step.
        self.changing = self.constraints.hierarchy or settings.new_variable_penalty > 0
        # "Is missing" has no slope to run away with, so a product with it needs fewer rows.
        self._line_spans = np.where(grid.variables < 0, *grid.endspans)
        self._restricted = self.constraints.allowed is not None or bool(self.constraints.forbidden)

    def may_pair(self, columns: Ints) -> Bools:
        """Say, for each two of these columns, whether they may share a term."""
        if not self._restricted:
            return columns[:, None] != columns
        return np.array([self._partners({column})[columns] for column in columns.tolist()])

    def may_parent(self, term: Term) -> bool:
        if term.degree >= self.settings.max_degree:
            return False
        return not (self._restricted and term.factors) or bool(self._partners(term.columns).any())

    def _partners(self, own: Iterable[int]) -> Bools:
        return partners(self.constraints, set(own), len(self.grid.schema.columns))

    def fixed_prices(self, parent: Term, below: Floats, above: Floats) -> Floats:
        """Rule out slots by span, given the parent's rows on each side, and by column."""
        grid = self.grid
        is_raised = parent.degree > 1 and self.settings.free_degree  # to triples, by default
        span = grid.endspans[parent.degree > 0] * (_TRIPLE_SPAN if is_raised else 1)
        allowed = np.minimum(below, above) >= span
        lines = grid.starts[:-1]
        allowed[lines] = above[lines] >= self._line_spans if parent.factors else True
        if grid.level_slots is not None:
            allowed |= grid.level_slots
        for slots, _ in grid.cycles:  # a cycle has no ends
            allowed[slots] = (below[slots] + above[slots]) >= 2 * span
        for column in (*parent.columns, *self.settings.barred):
            allowed &= grid.slot_columns != column
        if is_raised:
            # Rows that lack a value are few and noisy, and triples would learn them by heart.
            allowed &= (grid.variables >= 0).repeat(grid.sizes)
            allowed &= Missing not in map(type, parent.factors)
        if parent.factors and self._restricted:
            allowed &= self._partners(parent.columns)[grid.slot_columns]
        if not self.charges.dependences:
            return np.where(allowed, 0.0, inf)
        prices = np.full(len(allowed), _HINGE_PRICE + _FACTOR_PRICE * parent.degree)
        prices[lines] = _FACTOR_PRICE * (1 + parent.degree)
        return np.where(allowed, (self.charges.slot_inflations(parent, grid) - 1) * prices, inf)

    def changing_prices(self, parents: list[Term], terms: list[Term]) -> list[Floats]:
        used = [column for term in terms for column in term.columns]
        unused = ~np.isin(self.grid.slot_columns, used)
        surcharge = 2 * self.settings.new_variable_penalty * unused
        if not self.constraints.hierarchy:
            return [surcharge] * len(parents)
        shapes = {self._shape(term) for term in terms}
        knots = defaultdict(set)
        for j, knot in (knot for term in terms for f in term.factors for knot in f.knots):
            knots[j].add(knot)
        return [surcharge + self._hierarchy(parent, shapes, knots) for parent in parents]

    def _shape(self, term: Term) -> Shape:
        periods = self.constraints.periods
        return frozenset(
            (v, None if f.is_line or not f.is_numeric or v in periods else f.free_knot or f)
            for f in term.factors
            for v in f.variables
        )

    def _hierarchy(self, parent: Term, shapes: set[Shape], knots: dict[int, set[float]]) -> Floats:
        """Allow a term once all are in that straighten one of its hinges or drop one line."""
        grid, own = self.grid, self._shape(parent)
        simpler = [own - {(v, bend)} | ({(v, None)} if bend else set()) for v, bend in own]
        prices = np.full(len(grid.knots), inf)
        for v, variable in enumerate(grid.variables.tolist()):
            slots, line = grid.slots(v), {(variable, None)}
            if not all(shape | line in shapes for shape in simpler):
                continue
            if grid.pivots[v] < 0 or grid.rules.period[grid.columns[v]]:
                prices[slots] = 0  # neither a category nor a cycle has a line to come first
                continue
            prices[slots.start] = 0
            if own | line not in shapes:
                continue
            allowed = np.ones(grid.sizes[v] - 1, dtype=bool)
            for shape in simpler:
                found = [
                    k for k in knots[variable] if shape | {(variable, (variable, k))} in shapes
                ]
                allowed &= np.isin(grid.knots[slots][1:], found)
            prices[slots][1:][allowed] = 0
        return prices
