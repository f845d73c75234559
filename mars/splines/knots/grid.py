"""The candidate knots and levels of every variable, laid end to end in slots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mars import _core
from mars.arrays import Bools, Floats, Ints
from mars.factors import Factor
from mars.spline_equation import ColumnRules
from mars.splines.summary import ColumnSummary
from mars.tables import Schema
from mars.terms import Hinge, Linear, Missing, Subset, Tent


@dataclass(frozen=True, eq=False)
class KnotGrid:
    """kernel/splines/grid.pxi says what a slot stands for."""

    variables: Ints  # a column, or ~column for "that column is missing"
    starts: Ints  # variable v has slots starts[v] up to starts[v + 1]
    pivots: Ints  # each variable's first right hinge; -1 for a category
    knots: Floats  # for each slot; a category's are its codes
    schema: Schema
    rules: ColumnRules
    summary: ColumnSummary
    endspans: tuple[float, float]  # rows on each side of a knot: in a main effect, in a product

    @cached_property
    def kernel(self) -> _core.Grid:
        return _core.Grid(self.variables, self.starts, self.pivots, self.knots)

    @cached_property
    def training_table(self) -> Floats:
        """The rules, with a fill of NaN where none acts on the training rows: a faster path."""
        table = self.rules.table.copy()
        table[(self.summary.missing == 0) & (self.rules.period == 0), 1] = np.nan
        return table

    @cached_property
    def columns(self) -> Ints:
        """The column behind each variable."""
        return np.maximum(self.variables, ~self.variables)

    @cached_property
    def column_count(self) -> int:
        return len(set(self.columns.tolist()))

    @cached_property
    def sizes(self) -> Ints:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def slot_columns(self) -> Ints:
        return self.columns.repeat(self.sizes)

    @cached_property
    def level_slots(self) -> Bools | None:
        """Which slots are levels of a category, if any are."""
        return (self.pivots < 0).repeat(self.sizes) if self.pivots.min() < 0 else None

    @cached_property
    def cycles(self) -> list[tuple[slice, float]]:
        """The slots and period of each cyclic variable."""
        if not self.rules.period.any():
            return []
        periods = self.rules.period[self.columns] * (self.variables >= 0)
        return [(self.slots(v), periods[v]) for v in np.flatnonzero(periods).tolist()]

    def slots(self, variable: int) -> slice:
        return slice(self.starts[variable], self.starts[variable + 1])

    def factor(
        self, variable: int, slot: int, mirrored: bool = False, levels: list[int] | None = None
    ) -> Factor:
        column = self.variables.item(variable)
        if self.pivots.item(variable) < 0:
            return Subset.of(column, levels or [slot], level_counts(self.summary, column))
        if column < 0:
            return Missing(~column)
        knot = self.knots.item(self.starts.item(variable) + slot)
        if not slot:
            return Linear(column, knot)
        if period := self.rules.period.item(column):
            return Tent(column, knot, period)
        side = -1 if slot < self.pivots.item(variable) else 1
        return Hinge(column, knot, -side if mirrored else side)


def level_counts(summary: ColumnSummary, column: int) -> Floats:
    """Return the rows at each entry of a `Subset`'s values."""
    return np.append(summary.level_counts[column], [0.0, summary.missing[column]])  # type: ignore[arg-type]
