"""Choosing the candidate knots among each column's observed values."""

from dataclasses import replace
from math import ceil, inf, log2

import numpy as np

from mars.arrays import Floats, Ints
from mars.spline_equation import ColumnRules
from mars.splines.knots.grid import KnotGrid, level_counts
from mars.splines.settings import Settings
from mars.splines.summary import ColumnSummary, even_ranks, wrapped
from mars.tables import Schema

_UNIVARIATE_KNOTS = 8192  # for a table's only numeric column: see `knot_budget`
_LEAST_QUANTILES = 1024  # so that `denser` has values to add


def knot_budget(settings: Settings, schema: Schema, rows: float) -> float:
    """Return the most knots that a variable starts with.

    A univariate fit needs every value. Among many columns few knots are quicker and overfit less,
    and one that proves to need more gets them from `denser`.
    """
    if settings.max_knots is not None:
        return settings.max_knots
    columns = len(schema.columns)
    numeric = columns if schema.all_numbers else sum(not c.levels for c in schema.columns)
    if numeric <= 1:
        return _UNIVARIATE_KNOTS
    usual = max(1.3 * min(rows, 6400) ** (1 / 3) // 1, 12)
    return min(max(2048 // numeric**3, usual), max(50_000 // columns, 5))


def summary_size(settings: Settings, schema: Schema) -> float:
    columns = len(schema.columns)
    return max(knot_budget(settings, schema, inf) + 2, 16_384 // columns, _LEAST_QUANTILES)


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


def _spans(settings: Settings, columns: int, rows: float) -> tuple[float, tuple[float, float]]:
    """Return the rows between knots, and beyond the last of a main effect and of a product."""
    # Friedman's spans make a run of same-signed noise unlikely, at the 5% level.
    end = 3 + log2(columns / 0.05)
    minspan = log2(columns * rows / 0.0513) // 2.5 if settings.classic else 1
    if settings.endspan is not None:
        endspans = (float(settings.endspan),) * 2
    elif settings.classic:
        endspans = (end // 1,) * 2
    elif columns == 1:
        endspans = (2.0, 2.0)  # nothing else can explain a peak near an end
    else:
        endspans = max(min(1.25 * end, rows / 20) // 1, 2), max(min(2 * end, rows / 14) // 1, 2)
    return settings.minspan or max(minspan, 1), endspans


def _knot_places(size: int, rows: float, budget: float, minspan: float, endspan: float) -> Ints:
    """Choose among `size` evenly spaced ranks: the least, then the knots."""
    per_row = (size - 1) / max(rows - 1, 1)
    first = min(max(ceil(endspan * per_row), 1), size - 1)
    places = np.arange(first, size - first, max(ceil(minspan * per_row - 1e-9), 1))
    if len(places) > budget:
        even = np.arange(int(budget)) / (budget - 1) if budget > 1 else np.array([0.5])
        # Denser toward the ends, where a few rows of a skewed column span most of its range.
        share = even / 2 + (1 - np.cos(np.pi * even)) / 4
        places = places[(share * (len(places) - 1) + 0.5).astype(np.intp)]
    return np.concatenate([[0], places])


def _tied_knots(values: Floats, chosen: Floats, budget: float) -> Floats:
    """Replace the knots that coincide, because of ties, by other distinct values."""
    distinct = values[:-1][values[:-1] < values[1:]]
    if len(distinct) <= budget + 1:
        return distinct
    spare = int(budget) + 1 - len(chosen)
    return np.union1d(chosen, distinct[even_ranks(len(distinct), spare)])


def build_grid(schema: Schema, summary: ColumnSummary, settings: Settings) -> KnotGrid:
    quantiles, constraints = summary.quantiles, settings.constraints
    budget = knot_budget(settings, schema, summary.rows)
    minspan, endspans = _spans(settings, len(quantiles), summary.rows)
    places = _knot_places(quantiles.shape[1], summary.rows, budget, minspan, endspans[0])
    picked = quantiles[:, places]
    useful = picked < summary.high[:, None]
    useful[:, 1:] &= picked[:, 1:] > picked[:, :-1]
    sizes = useful.sum(axis=1)
    # Hinges point away from the mean. An outlier drags it along, and so stays out of them.
    centres = (picked.sum(axis=1) + summary.high) / (picked.shape[1] + 1)

    special: dict[int, Floats] = {}
    if minspan == 1:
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
    return KnotGrid(variables, starts, pivots, knots, schema, rules, summary, endspans)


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


def even_knots(grid: KnotGrid, settings: Settings, variable: int, count: int) -> Floats:
    """Return up to `count` permitted knots, evenly spaced in value."""
    column = int(grid.variables[variable])
    values = grid.summary.quantiles[column]
    if settings.max_knots is None and column not in settings.constraints.knots:
        spans = settings.minspan or 1, grid.endspans[0]
        pool = values[_knot_places(len(values), grid.summary.rows, inf, *spans)]
    else:
        pool = grid.knots[grid.slots(variable)]
    edge = grid.endspans[0] * len(values) / grid.summary.rows
    below, above = values.searchsorted(pool), len(values) - values.searchsorted(pool, "right")
    pool = pool[np.minimum(below, above) >= edge]
    if not len(pool):
        return pool
    goals = np.linspace(values[0], values[-1], count + 2)[1:-1]
    return np.unique(pool[(pool[:-1] / 2 + pool[1:] / 2).searchsorted(goals)])


def denser(grid: KnotGrid, variable: int, minspan: float) -> KnotGrid:
    """Return the grid with four times the knots on a variable, or itself if there are no more."""
    slots, values = grid.slots(variable), grid.summary.quantiles[grid.variables[variable]]
    old = grid.knots[slots]
    places = _knot_places(len(values), grid.summary.rows, 4 * len(old), minspan, grid.endspans[0])
    new = values[places] if minspan > 1 else np.append(old, values[places])
    new = np.unique(new[new < values[-1]])
    if len(new) < 1.2 * len(old):
        return grid
    starts, pivots = grid.starts.copy(), grid.pivots.copy()
    starts[variable + 1 :] += len(new) - len(old)
    pivots[variable] = new.searchsorted(old[pivots[variable] - 1], side="right")
    knots = np.concatenate([grid.knots[: slots.start], new, grid.knots[slots.stop :]])
    return replace(grid, starts=starts, pivots=pivots, knots=knots)
