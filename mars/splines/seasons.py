"""Seasons: the day of the year, the weekday and the hour of a date, where y repeats with them."""

from functools import partial
from typing import cast

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import evaluate
from mars.expressions.node import Node, apply, column
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.selection import Selection
from mars.splines.working import unbounded
from mars.stats.periodicity import cycle_evidence, lone_shifts, without_jumps
from mars.tables import Column
from mars.tables.clocks import YEAR
from mars.tables.times import DAY, format_time

_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
_HOUR = 3600
# The cells in which each cycle is sought: their width and lead in hours, and how many make a turn.
# The lead keeps the first and the last day of every month away from an edge.
_CELLS = (2 * YEAR, 7 * 24, 12), (24, 0, 7), (1, 0, 24)
_LEAST_EVIDENCE = 0.5  # nats: low, since a season that is missed costs more than one too many
_MOSTLY = 0.9  # a leap day moves the starts of the months


def seasonal_columns(found: Selection, sample: Floats) -> list[Column]:
    """Return the cycles of the calendar that X lacks, and that y or its residuals repeat with.

    The search itself is no judge of that: over a few turns, it would take running errors for one.
    """
    working, cycles = found.working, []
    grid, settings, given = working.grid, working.settings, working.settings.constraints
    if grid.schema.all_numbers or settings.classic or settings.dependence is None:
        return []
    for j in sorted(set(grid.variables[grid.variables >= 0].tolist()) - given.shaped):
        date, middle = grid.schema.columns[j], grid.summary.median[j]
        if date.kind != "datetime" or settings.extrapolation[j] == "clamp":
            continue
        basis, by_hour = found.chosen, partial(_by_hour, date.clock.local(column(j)))
        others = unbounded(basis.terms, basis.solve(), grid.rules.within(j, middle, middle))
        residuals = working.rows.map(partial(_less, others))
        series = [np.concatenate(each.gather(by_hour)) for each in (working.source, residuals)]
        cycles += [
            cycle
            for cycle, cells in zip(calendar(j, date), _CELLS, strict=True)
            if any(_evidence(hours, *cells) > _LEAST_EVIDENCE for hours in series)
            and not _is_in(sample, j, cycle, _HOUR * cells[0] * cells[2])
        ]
        if calendar(j, date)[0] in cycles:
            cycles += _shifts(j, date, series[1])
    return [each for each in cycles if each.name not in grid.schema.names]


def _shifts(index: int, date: Column, hours: Floats) -> list[Column]:
    """Return a step for each shift in the level, which the day of the year would otherwise take."""
    days, weights, sums, *_ = _merged(hours[:, 0] // 24, hours[:, 1:]).T
    today = apply("floor", apply("div", date.clock.local(column(index)), DAY))
    return [
        Column(
            f"[{date.name} from {format_time(day * DAY, 'datetime')}]",
            formula=apply("min", apply("max", apply("sub", today, day - 1), 0), 1),
        )
        for day in lone_shifts(days, sums / weights, YEAR)
    ]


def _evidence(hours: Floats, width: float, lead: float, period: int) -> float:
    sums = _merged((hours[:, 0] + lead) // width, hours[:, 1:])
    cells, weights, means = sums[:, 0].astype(np.intp), sums[:, 1], sums[:, 2:] / sums[:, 1:2]
    return max(
        cycle_evidence(cells, weights, period, each) for each in (means, without_jumps(means))
    )


def calendar(index: int, date: Column) -> tuple[Column, Column, Column]:
    """Each is a step function, so the slope along a date is that of the trend."""
    local = date.clock.local(column(index))
    days, minutes = (apply("floor", apply("div", local, unit)) for unit in (DAY, 60))
    # 1970 began on a Thursday, and two years before a leap year.
    day = apply("add", apply("floor", apply("mod", apply("add", days, 0.5), YEAR)), 1)
    weekday = apply("mod", apply("add", days, 3), 7)
    hour = apply("div", apply("mod", minutes, 24 * 60), 60)
    return (
        Column(f"day_of_year({date.name})", formula=day),
        Column(f"weekday({date.name})", "category", _WEEKDAYS, formula=weekday),
        Column(f"hour({date.name})", formula=hour),
    )


def _is_in(sample: Floats, index: int, cycle: Column, period: float) -> bool:
    """Say whether a column repeats with a cycle of the date, with hours or most of its phases.

    A second one would only split the effect between two names.
    """
    table = sample[np.argsort(sample[:, index])]
    phases = evaluate(cast(Node, cycle.formula), table)
    first = np.unique(phases, return_index=True)[1]
    last = len(phases) - 1 - np.unique(phases[::-1], return_index=True)[1]
    apart = table[last, index] - table[first, index] > period / 2
    before, after = table[first[apart]], table[last[apart]]
    repeating = (before == after).sum(axis=0) > _MOSTLY * len(before)
    enough = np.clip(len(before) / 2, 3, 24)
    return any(len(np.unique(each)) >= enough for each in before.T[repeating])


def _less(equation: SplineEquation, part: Rows) -> Rows:
    return part._replace(y=part.y - equation.evaluate(part.matrix))


def _by_hour(local: Node, part: Rows) -> Floats:
    """Return each hour that has rows, with their weight and their weighted sums of y."""
    values = np.column_stack([np.ones(len(part.y)), part.y])
    values *= 1.0 if part.weight is None else part.weight[:, None]
    hours = np.floor(evaluate(local, part.matrix) / _HOUR)
    known = ~np.isnan(hours) & (values[:, 0] > 0)
    return _merged(hours[known], values[known])


def _merged(cells: Floats, values: Floats) -> Floats:
    """Return the distinct cells, beside the sums of their values."""
    distinct, places = np.unique(cells, return_inverse=True)
    return np.column_stack([distinct, *(np.bincount(places, each) for each in values.T)])
