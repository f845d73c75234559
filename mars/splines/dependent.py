"""Choosing terms when rows err together: the search and the errors' correlation, in turn."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from mars.arrays import Ints
from mars.partitioned import Partitioned
from mars.residuals import residual_rows
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.charges import Charges
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import (
    Selection,
    rough_selection,
    select_terms,
    with_moved_knots,
    without_outliers,
)
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working, start_working, unbounded
from mars.stats.correlation import SLIGHT, CellErrors, measured
from mars.stats.dependence import Dependence, with_order
from mars.stats.families import Family
from mars.stats.recognition import NEARLY_EXACT, is_evenly_spaced, is_shuffled, recognised
from mars.stats.subjects import subjects_matter
from mars.terms import used_columns

_NEARLY_SEPARATED = 0.1  # of the constant's deviance: all that is left lies along the boundaries
_LEAST_KNOTS = 4  # along an order: what so few can follow is the level, and not errors that run
# The price of a degree of freedom in knots along an order. Where they went is where errors ran, so
# it is well above the usual 2, unless there is a cycle to trace.
_WANDERING_PRICE, _CYCLE_PRICE = 5.0, 2.0
_MOST_HIDDEN = 4.0  # a greater fall in the loss is a curve, though a random walk could mimic it


def select_with_dependence(
    rows: Partitioned,
    sample: Rows,
    known: tuple[Dependence, ...],
    grid: KnotGrid,
    family: Family,
    settings: Settings,
) -> tuple[Selection, Partitioned, tuple[Dependence, ...]]:
    """Return the selection, the rows with their cells, and the dependences that were found.

    A first search allows for the `known` ones as guessed. Its residuals show any others, and how
    strong each is. A second search then pays the charges that follow.
    """

    def start(dependences: Sequence[Dependence]) -> Working:
        charges = Charges.of(_charged(dependences, grid, settings), rows, grid, sample)
        return start_working(rows, grid, family, settings, charges)

    rough, dependences = rough_selection(start([each for each in known if each.share])), known
    # Capping outliers takes a search of its own, so it waits where another is likely anyway.
    waits = bool(known) or any(column.kind == "datetime" for column in grid.schema.columns)
    first = (None if waits else without_outliers(rough)) or with_moved_knots(rough)
    if settings.dependence == "auto":
        rows, dependences = _recognised(first, rows, sample, known)
    if not _charged(dependences, grid, settings):
        return (without_outliers(rough) if waits else None) or first, rows, dependences
    if any(each.kind == "subjects" for each in dependences):  # they may have been learnt by heart
        cautious = rough_selection(start([each for each in dependences if each.share]))
        working, basis = cautious.working, cautious.chosen
    else:
        cautious, (working, basis) = first, _on_rows(first, rows)
    if dependences[-1].kind == "order":
        basis = _without_wandering(working, basis, cautious.forward.forced, dependences[-1])
    residuals = working.residuals(basis)
    lost = min(cautious.backward.edf[len(basis.terms) - 1] / working.count, 0.5)
    dependences = measured(dependences, residuals, lost)
    # What was only suspected must have proved itself, or bear on a forecast.
    products, given = _in_products(basis), {each.kind for each in known}
    dependences = tuple(d for d in dependences if d.kind in given or _matters(d, products))
    if not dependences:
        return (without_outliers(rough) if waits else None) or first, rows, dependences
    return select_terms(start(dependences)), rows, dependences


def _in_products(basis: Factored) -> set[int]:
    return used_columns(term for term in basis.terms if term.degree > 1)


def _matters(dependence: Dependence, products: set[int]) -> bool:
    if dependence.kind == "order":
        return dependence.effect > SLIGHT or dependence.columns[0] in products
    return subjects_matter(dependence)


def _recognised(
    found: Selection, rows: Partitioned, sample: Rows, known: tuple[Dependence, ...]
) -> tuple[Partitioned, tuple[Dependence, ...]]:
    working, basis, start = found.working, found.chosen, found.start
    schema = working.grid.schema
    equation = unbounded(basis.terms, working.coefs(basis), working.grid.rules)
    residuals = residual_rows(equation, working.family, working.scale**-2, sample)
    null = start.empty_loss if working.family.least_squares else start.deviance
    spent = np.zeros(len(schema.columns))
    for term in basis.terms:
        for factor in term.factors:  # a product's parameters take little from one column's runs
            for j in factor.columns:
                spent[j] += (1 + len(factor.knots)) / term.degree**2
    loss = working.loss(basis) if working.family.least_squares else working.deviance
    exact = loss < (_NEARLY_SEPARATED if working.labels else NEARLY_EXACT) * null
    rows, dependences = recognised(rows, residuals, schema, known, spent, exact)
    if schema.all_numbers or any(each.kind == "order" for each in dependences):
        return rows, dependences
    # Knots and products along the date of a series can soak up all that its residuals would show.
    # Nor can a sample show it, if neighbours in time are stored far apart.
    products, is_sampled = _in_products(basis), len(sample.y) < working.grid.summary.rows
    for j in (j for j, column in enumerate(schema.columns) if column.kind == "datetime"):
        dates, is_soaked = sample.matrix[:, j], j in products or spent[j] > 2 * _LEAST_KNOTS
        if (is_soaked and is_evenly_spaced(dates)) or (is_sampled and is_shuffled(dates)):
            rows, order = with_order(rows, j)
            return rows, (*dependences, order)
    return rows, dependences


def _on_rows(found: Selection, rows: Partitioned) -> tuple[Working, Factored]:
    """Return the chosen terms, the weakest last, on the rows now that they have their cells."""
    old, basis = found.working, found.backward.basis.first(found.backward.size)
    working = old.restarted(rows)
    if old.family.least_squares:
        return working, basis
    working = working.refit(basis.terms, old.coefs(basis))
    return working, working.factorise(basis.terms)


def _bends(basis: Factored, forced: int, order: Dependence) -> Ints:
    """Number the terms that have a knot along the order from 1, and the others 0."""
    bends = [any(j in order.columns for f in t.factors for j, _ in f.knots) for t in basis.terms]
    bends[:forced] = [False] * forced
    return np.cumsum(bends) * bends


def _without_wandering(
    working: Working, basis: Factored, forced: int, order: Dependence
) -> Factored:
    """Drop the knots along the order that only follow the errors, and so hide their correlation."""
    rank, best, most = _bends(basis, forced, order), (np.inf, basis), _LEAST_KNOTS
    price = _WANDERING_PRICE
    while rank.max() > max(most / 2, _LEAST_KNOTS):
        kept = basis.take(np.flatnonzero(rank <= most))
        errors = CellErrors.of(order, working.residuals(kept))
        if most == _LEAST_KNOTS and errors.has_cycle():
            price = _CYCLE_PRICE
        loss = errors.whitened_loss() + price * working.complexity.along(kept.terms)[-1]
        best, most = min(best, (loss, kept), key=itemgetter(0)), 2 * most
    return best[1]


def straightened(found: Selection, dependences: Sequence[Dependence]) -> SplineEquation | None:
    """Return the fit without its knots along the order, if errors that run explain them as well.

    Such knots help a forecast. But they may be no part of the mean, so its intervals must allow
    for the errors that they hide.
    """
    working, basis = found.working, found.chosen
    for order in _charged([d for d in dependences if d.step], working.grid, working.settings):
        straight = basis.take(np.flatnonzero(_bends(basis, found.forward.forced, order) == 0))
        if len(straight.terms) == len(basis.terms):
            continue
        if working.loss(straight) > _MOST_HIDDEN * working.loss(basis):
            continue
        with_knots, without = (
            CellErrors.of(order, working.residuals(each)).whitened_loss()
            + _WANDERING_PRICE * working.complexity.along(each.terms)[-1]
            for each in (basis, straight)
        )
        if without < with_knots:
            return unbounded(straight.terms, working.coefs(straight), working.grid.rules)
    return None


def _charged(
    dependences: Sequence[Dependence], grid: KnotGrid, settings: Settings
) -> tuple[Dependence, ...]:
    """Return those that bear on the choice of terms.

    Unless the user says otherwise, a lone column is a curve to trace, and the classic search is
    Friedman's.
    """
    if settings.classic:
        kinds = ["groups"]
    else:
        kinds = ["groups", "copies", "subjects", *["order"] * (grid.column_count > 1)]
    named = isinstance(settings.dependence, int)
    return tuple(d for d in dependences if d.kind in kinds or (named and d.kind == "order"))
