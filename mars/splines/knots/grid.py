"""The candidate knots and levels of every variable, laid end to end in slots."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mars import _core
from mars.arrays import Bools, Floats, Ints
from mars.spline_equation import ColumnRules
from mars.splines.knots.summary import ColumnSummary, even_ranks
from mars.terms import Factor, Hinge, Linear, Missing, Subset, Tent

_NUMBERS_PER_TASK = 1 << 16  # so that they stay in the second-level cache


@dataclass(frozen=True, eq=False)
class KnotGrid:
    """kernel/sums.pxi says what a slot stands for."""

    variables: Ints  # a column, or ~column for "that column is missing"
    starts: Ints  # variable v has slots starts[v] up to starts[v + 1]
    pivots: Ints  # each variable's first right hinge; -1 for a category
    knots: Floats  # for each slot; a category's are its codes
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

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kernel"}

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

    def tasks(self, depth: int = 1, threads: int = 1) -> list[tuple[int, int]]:
        """Split the variables into ranges for the kernel, given the numbers kept for a slot."""
        count = -(-len(self.knots) * depth // (_NUMBERS_PER_TASK * threads)) * threads
        if count not in self._splits:
            edges = np.searchsorted(self.starts, even_ranks(len(self.knots) + 1, count + 1))
            self._splits[count] = list(pairwise(sorted(set(edges.tolist()))))
        return self._splits[count]

    @cached_property
    def _splits(self) -> dict[int, list[tuple[int, int]]]:
        return {1: [(0, len(self.variables))]}

    @cached_property
    def cycles(self) -> list[tuple[slice, float]]:
        """The slots and period of each cyclic variable."""
        if not self.rules.period.any():
            return []
        periods = self.rules.period[self.columns] * (self.variables >= 0)
        return [(self.slots(v), periods[v]) for v in np.flatnonzero(periods).tolist()]

    def slots(self, variable: int) -> slice:
        return slice(self.starts[variable], self.starts[variable + 1])

    def side(self, variable: int, slot: int) -> int:
        """Return the side of the hinge that a variable's slot stands for."""
        return -1 if slot < self.pivots.item(variable) else 1

    def factor(self, variable: int, slot: int, mirrored: bool = False) -> Factor:
        column = self.variables.item(variable)
        if column < 0:
            return Missing(~column)
        knot = self.knots.item(self.starts.item(variable) + slot)
        if not slot:
            return Linear(column, knot)
        if period := self.rules.period.item(column):
            return Tent(column, knot, period)
        return Hinge(column, knot, self.side(variable, slot) * (-1 if mirrored else 1))


def level_counts(summary: ColumnSummary, column: int) -> Floats:
    """Return the rows at each entry of a `Subset`'s values."""
    return np.append(summary.level_counts[column], [0.0, summary.missing[column]])  # type: ignore[arg-type]


def subset_of(summary: ColumnSummary, column: int, members: Any) -> Subset:
    counts = level_counts(summary, column)
    values = np.zeros(len(counts))
    values[members] = 1
    values[counts == 0] = counts @ values / counts.sum()
    return Subset(column, tuple(values.tolist()))
