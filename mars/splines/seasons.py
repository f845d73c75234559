"""Seasons: the day of the year, the weekday and the hour of a date, where y repeats with them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import evaluate
from mars.expressions.node import Node, apply, column
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.problem import Problem
from mars.splines.selection import Selection
from mars.splines.working import unbounded
from mars.stats.families import Family
from mars.stats.periodicity import cycle_evidence, lone_shifts, may_repeat, without_jumps
from mars.tables import Column
from mars.tables.times import DAY, YEAR, format_time
from mars.terms import used_columns

_WEEKDAYS = "Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"
_HOUR = 3600
# The cells in which each cycle is sought: their width and lead in hours, and how many make a turn.
# The lead keeps the first and the last day of every month away from an edge.
_CELLS = (2 * YEAR, 7 * 24, 12), (24, 0, 7), (1, 0, 24)
_LEAST_EVIDENCE = 0.5  # nats: low, since a season that is missed costs more than one too many
_MOSTLY = 0.9  # a leap day moves the starts of the months


class _Cycle(NamedTuple):
    date: int
    cells: tuple[float, float, int]
    columns: list[Column]  # its own, and then any steps that go with it


def with_seasons[Found](
    problem: Problem, search: Callable[[Problem], Found], selection: Callable[[Found], Selection]
) -> tuple[Problem, Found]:
    """Search, and search again with the cycles of the calendar that y repeats with.

    The search itself is no judge of that: over a few turns, it would take running errors for one.
    """
    found = search(problem)
    cycles = _suspects(selection(found), problem.sample.matrix) if _has_dates(problem) else []
    while cycles:
        wide = problem.widened([each for cycle in cycles for each in cycle.columns])
        trial = search(wide)
        # Another column, such as the temperature, may carry all of a season that y has.
        kept = [cycle for cycle in cycles if _remains(selection(trial), cycle)]
        if kept == cycles:
            return wide, trial
        cycles = kept
    return problem, found


def _has_dates(problem: Problem) -> bool:
    settings, columns = problem.settings, problem.grid.schema.columns
    is_allowed = not settings.classic and settings.dependence is not None
    return is_allowed and any(each.kind == "datetime" for each in columns)


def _suspects(found: Selection, sample: Floats) -> list[_Cycle]:
    """Return the cycles that X lacks, and that y or its residuals repeat with."""
    working, cycles = found.working, []
    grid, settings, used = working.grid, working.settings, used_columns(found.chosen.terms)
    for j in sorted(
        set(grid.variables[grid.variables >= 0].tolist()) - settings.constraints.shaped
    ):
        date = grid.schema.columns[j]
        if date.kind != "datetime" or settings.extrapolation[j] == "clamp":
            continue
        left = _hours(_without(found, [j]), j, date)
        # Beside terms along the date, other columns may have been bent to carry part of a season.
        series = [left, _hours(working.source, j, date)] if j in used else [left]
        for cycle, cells in zip(calendar(j, date), _CELLS, strict=True):
            if cycle.name in grid.schema.names or not any(_repeats(s, *cells) for s in series):
                continue
            if not _is_in(sample, j, cycle, _HOUR * cells[0] * cells[2]):
                steps = _shifts(j, date, left) if cells == _CELLS[0] else []
                new = [each for each in steps if each.name not in grid.schema.names]
                cycles.append(_Cycle(j, cells, [cycle, *new]))
    return cycles


def _remains(found: Selection, cycle: _Cycle) -> bool:
    columns = found.working.grid.schema.columns
    residuals = _without(found, [cycle.date, columns.index(cycle.columns[0])])
    return _repeats(_hours(residuals, cycle.date, columns[cycle.date]), *cycle.cells)


def _without(found: Selection, columns: list[int]) -> Partitioned:
    """Return the residuals of the fit with these columns held still."""
    basis, grid = found.chosen, found.working.grid
    rules = grid.rules
    for j in columns:
        rules = rules.within(j, grid.summary.median[j], grid.summary.median[j])
    equation = unbounded(basis.terms, found.working.coefs(basis), rules)
    return found.working.source.map(partial(_less, equation, found.working.family))


def _hours(rows: Partitioned, index: int, date: Column) -> Floats:
    return np.concatenate(rows.gather(partial(_by_hour, date.clock.local(column(index)))))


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


def _repeats(hours: Floats, width: float, lead: float, period: int) -> bool:
    sums = _merged((hours[:, 0] + lead) // width, hours[:, 1:])
    cells, weights, means = sums[:, 0].astype(np.intp), sums[:, 1], sums[:, 2:] / sums[:, 1:2]
    series = ((cells, weights, period, each) for each in (means, without_jumps(means)))
    return any(may_repeat(*each) and cycle_evidence(*each) > _LEAST_EVIDENCE for each in series)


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


def _less(equation: SplineEquation, family: Family, part: Rows) -> Rows:
    """Work on the scale of y: a row that is fitted well may have no working weight left."""
    return part._replace(y=family.residual(part.with_offset(equation.evaluate(part.matrix)), part))


def _by_hour(local: Node, part: Rows) -> Floats:
    """Return each hour that has rows, with their weight and their weighted sums of y."""
    values = np.column_stack([np.ones(len(part.y)), part.y])
    values *= 1.0 if part.weight is None else part.weight[:, None]
    hours = np.floor(evaluate(local, part.matrix) / _HOUR)
    known = ~np.isnan(hours) & (values[:, 0] > 0)
    return _merged(hours[known], values[known])


def _merged(cells: Floats, values: Floats) -> Floats:
    """Return the distinct cells, beside the sums of their values."""
    order = cells.argsort(kind="stable")  # which is quick on hours that are already in order
    starts = np.flatnonzero(np.diff(cells[order], prepend=np.nan))
    return np.column_stack([cells[order[starts]], np.add.reduceat(values[order], starts)])
