"""The candidate knots and levels of every variable, laid end to end in slots."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, log2
from typing import Any

import numpy as np

from mars import _core
from mars.arrays import Bools, Floats, Ints
from mars.spline_equation import ColumnRules
from mars.splines.settings import Settings
from mars.splines.summary import ColumnSummary, even_ranks, wrapped
from mars.tables import Schema
from mars.terms import Factor, Hinge, Linear, Missing, Subset, Tent

_SLOTS_PER_TASK = 2048  # their sums stay in the second-level cache
_LEAST_SUMMARY = 1024
TUNE = dict(budget=8192, floor=1.5, tail=0.0, e1=1.5, e2=3.0, sq=1.0, frac=11, small=20)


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

    @cached_property
    def tasks(self) -> list[tuple[int, int]]:
        """Ranges of variables that one call to the kernel takes."""
        count = -(-len(self.knots) // _SLOTS_PER_TASK)
        if count <= 1:
            return [(0, len(self.variables))]
        count += count % 2
        edges = np.searchsorted(self.starts, even_ranks(len(self.knots) + 1, count + 1))
        distinct = np.unique(edges).tolist()
        return list(zip(distinct[:-1], distinct[1:], strict=True))

    @cached_property
    def cycles(self) -> list[tuple[slice, float]]:
        """The slots and period of each cyclic variable."""
        if not self.rules.period.any():
            return []
        periods = self.rules.period[self.columns] * (self.variables >= 0)
        return [(self.slots(v), periods[v]) for v in np.flatnonzero(periods).tolist()]

    def slots(self, variable: int) -> slice:
        return slice(self.starts[variable], self.starts[variable + 1])

    def denser(self, variable: int, minspan: float) -> "KnotGrid":
        """Return the grid with up to four times the knots on a variable, or itself if it has all."""
        slots, values = self.slots(variable), self.summary.quantiles[self.variables[variable]]
        old = self.knots[slots]
        places = _knot_places(len(values), self.summary.rows, 4 * len(old), minspan, self.endspans[0])
        new = values[places] if minspan > 1 else np.append(old, values[places])
        new = np.unique(new[new < values[-1]])
        if len(new) < 1.2 * len(old):
            return self
        starts, pivots = self.starts.copy(), self.pivots.copy()
        starts[variable + 1 :] += len(new) - len(old)
        pivots[variable] = new.searchsorted(old[pivots[variable] - 1], side="right")
        knots = np.concatenate([self.knots[: slots.start], new, self.knots[slots.stop :]])
        return replace(self, starts=starts, pivots=pivots, knots=knots)

    def side(self, variable: int, slot: int) -> int:
        """Return the side of the hinge that a variable's slot stands for."""
        return -1 if slot < self.pivots[variable] else 1

    def factor(self, variable: int, slot: int, mirrored: bool = False) -> Factor:
        column = int(self.variables[variable])
        if column < 0:
            return Missing(~column)
        knot = float(self.knots[self.starts[variable] + slot])
        if not slot:
            return Linear(column, knot)
        if period := self.rules.period[column]:
            return Tent(column, knot, float(period))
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


def knot_budget(settings: Settings, schema: Schema, rows: float) -> float:
    """Return the most knots that a variable starts with.

    A lone signal needs every value. Among many columns few knots are quicker and overfit less, and
    one that proves to need more gets them from `KnotGrid.denser`.
    """
    if settings.max_knots is not None:
        return settings.max_knots
    columns = len(schema.columns)
    numeric = columns if schema.all_numbers else sum(not c.levels for c in schema.columns)
    usual = min(max(TUNE["floor"] * min(rows, 1e9) ** (1 / 3) // 1, 12), 24, max(50_000 // columns, 5))
    return max(TUNE["budget"] // max(numeric, 1) ** 3, usual)


def summary_size(settings: Settings, schema: Schema) -> float:
    columns = len(schema.columns)
    return max(knot_budget(settings, schema, inf) + 2, 16_384 // columns, _LEAST_SUMMARY)


def training_rules(schema: Schema, summary: ColumnSummary, settings: Settings) -> ColumnRules:
    ranks, fill, period, lower, upper = np.zeros((5, len(schema.columns)))
    fill[:], lower[:], upper[:] = summary.median, -inf, inf
    for j, column in enumerate(() if schema.all_numbers else schema.columns):
        if column.kind == "ordered":
            ranks[j] = len(column.levels)
        elif column.kind == "category":
            fill[j] = len(column.levels) + 1
    for j, length in settings.constraints.periods.items():
        period[j] = length
    return ColumnRules(ranks, fill, period, lower, upper)


def _spans(settings: Settings, columns: int, rows: float) -> tuple[float, float, float]:
    """Return the rows between knots, and beyond the last of a main effect and of a product."""
    # Friedman's spans make a run of same-signed noise unlikely, at the 5% level.
    end = 3 + log2(columns / 0.05)
    between = log2(columns * rows / 0.0513) // 2.5 if settings.classic else 1
    if settings.endspan is not None:
        ends = (float(settings.endspan),) * 2
    elif settings.classic:
        ends = (end // 1,) * 2
    else:
        ends = max(min(TUNE["e1"] * end, rows / TUNE["small"]) // 1, 2), max(min(max(TUNE["e2"] * end, TUNE["sq"] * rows**0.5), rows / TUNE["frac"]) // 1, 2)
    return settings.minspan or max(between, 1), *ends


def _knot_places(size: int, rows: float, budget: float, between: float, end: float) -> Ints:
    """Choose among `size` evenly spaced ranks: the least, then the knots."""
    per_row = (size - 1) / max(rows - 1, 1)
    first = min(max(int(np.ceil(end * per_row)), 1), size - 1)
    places = np.arange(first, size - first, max(int(np.ceil(between * per_row - 1e-9)), 1))
    if len(places) > budget:
        even = np.arange(int(budget)) / (budget - 1) if budget > 1 else np.array([0.5])
        # Denser toward the ends, where a few rows of a skewed column span most of its range.
        share = (1 - TUNE["tail"]) * even + TUNE["tail"] * 0.5 * (1 - np.cos(np.pi * even))
        places = places[(share * (len(places) - 1) + 0.5).astype(np.intp)]
    return np.concatenate([[0], places])


def _tied_knots(values: Floats, chosen: Floats, budget: float) -> Floats:
    """Spend on other values the knots that ties would waste."""
    distinct = values[:-1][values[:-1] < values[1:]]
    if len(distinct) <= budget + 1:
        return distinct
    spare = int(budget) + 1 - len(chosen)
    return np.union1d(chosen, distinct[even_ranks(len(distinct), spare)])


def build_grid(schema: Schema, summary: ColumnSummary, settings: Settings) -> KnotGrid:
    quantiles, constraints = summary.quantiles, settings.constraints
    budget = knot_budget(settings, schema, summary.rows)
    between, *ends = _spans(settings, len(quantiles), summary.rows)
    picked = quantiles[:, _knot_places(quantiles.shape[1], summary.rows, budget, between, ends[0])]
    useful = picked < summary.high[:, None]
    useful[:, 1:] &= picked[:, 1:] > picked[:, :-1]
    sizes = useful.sum(axis=1)
    # Hinges point away from the mean. An outlier drags it along, and so stays out of them.
    centres = (picked.sum(axis=1) + summary.high) / (picked.shape[1] + 1)

    special: dict[int, Floats] = {}
    if between == 1:
        for j in np.flatnonzero((sizes > 0) & (sizes < 0.8 * picked.shape[1])).tolist():
            special[j] = _tied_knots(quantiles[j], picked[j, useful[j]], budget)
    for j in constraints.linear:
        special[j] = picked[j, :1][useful[j, :1]]
    for j, given in constraints.knots.items():
        inside = given[(given > summary.low[j]) & (given < summary.high[j])]
        special[j] = np.union1d(picked[j, :1][useful[j, :1]], inside)
    for j, period in constraints.periods.items():
        found = constraints.knots.get(j, special.get(j, picked[j, useful[j]]))
        found = found if j in constraints.knots else np.append(found, summary.high[j])
        special[j], centres[j] = np.union1d(wrapped(found, period), [0.0]), 0
    categories = [] if schema.all_numbers else _categories(schema, summary, special)

    if special:
        rows = [special[j] if j in special else picked[j, useful[j]] for j in range(len(picked))]
        sizes, knots = np.array([len(row) for row in rows]), np.concatenate(rows)
    else:
        knots = picked[useful]
    below = np.concatenate([[0], np.cumsum(knots < centres.repeat(sizes))])
    ends_at = np.cumsum(sizes)
    pivots = np.maximum(below[ends_at] - below[ends_at - sizes], 1)
    pivots[categories] = -1

    variables = np.flatnonzero(sizes)
    sizes, pivots = sizes[variables], pivots[variables]
    if summary.missing.any():
        partly = (summary.missing > 0) & (summary.missing < summary.rows * (1 - 1e-12))
        partly[categories] = False
        flags = np.flatnonzero(partly)
        variables, knots = np.append(variables, ~flags), np.append(knots, np.zeros(len(flags)))
        sizes, pivots = (np.append(part, np.ones_like(flags)) for part in (sizes, pivots))
    starts = np.concatenate([[0], np.cumsum(sizes)])
    rules = training_rules(schema, summary, settings)
    return KnotGrid(variables, starts, pivots, knots, rules, summary, (ends[0], ends[1]))


def _categories(schema: Schema, summary: ColumnSummary, slots: dict[int, Floats]) -> list[int]:
    """Set the slots of the unordered categories, and return their columns."""
    columns = [j for j, column in enumerate(schema.columns) if column.kind == "category"]
    for j in columns:
        counts = level_counts(summary, j)
        levels = np.count_nonzero(counts)
        # With hardly a level repeated the column is an ID, which says nothing of a new row.
        informative = levels > 1 and counts[counts > 1].sum() > 0.02 * summary.rows
        slots[j] = np.arange(float(len(counts) if informative else 0))
    return columns
