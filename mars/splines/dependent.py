"""Choosing terms when rows err charges: the search and the errors' correlation, in turn."""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.residuals import residual_rows
from mars.rows import Rows
from mars.splines.charges import Charges
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import Selection, select_terms
from mars.splines.settings import Settings
from mars.splines.working import start_working, unbounded
from mars.stats.dependence import Dependence, measured, whitened_loss, with_order
from mars.stats.families import Family
from mars.stats.recognition import recognised

_NEARLY_EXACT = 1e-3  # of the constant's loss
_LEAST_KNOTS = 4
_WANDERING_PRICE = 3.0


def select_with_dependence(
    rows: Partitioned,
    sample: Rows,
    known: tuple[Dependence, ...],
    grid: KnotGrid,
    family: Family,
    settings: Settings,
) -> tuple[Selection, Partitioned, tuple[Dependence, ...]]:
    """Return the selection, the rows with their cells, and the dependences that were found."""

    def search(dependences: Sequence[Dependence]) -> Selection:
        charges = Charges.of(_charged(dependences, grid, settings), rows, grid)
        return select_terms(start_working(rows, grid, family, settings, charges))

    found, dependences = search([each for each in known if each.share]), known
    if settings.dependence == "auto":
        working, basis = found.working, found.chosen
        equation = unbounded(basis.terms, working.coefs(basis), grid.rules)
        residuals = residual_rows(equation, working.family, working.scale**-2, sample)
        null = found.start.empty_loss if family.least_squares else found.start.deviance
        exact = working.loss(basis) < _NEARLY_EXACT * null
        rows, dependences = recognised(rows, residuals, grid.schema, known, _spent(found), exact)
    clear = any(each.kind == "order" for each in dependences)
    dates = [
        j for j, c in enumerate(grid.schema.columns) if c.kind == "datetime" and _spent(found)[j]
    ]
    if not clear and dates and settings.dependence == "auto":
        rows, order = with_order(rows, dates[0])
        dependences += (order,)
    if not _charged(dependences, grid, settings):
        return found, rows, dependences
    if any(each.kind == "subjects" for each in dependences):  # they were learnt by heart
        found = search([each for each in dependences if each.share])
    cautious = _with_cells(found, rows)
    if clear:
        cautious = _without_wandering(cautious, dependences[-1])
    dependences = _measured(dependences, cautious)
    found = search(dependences)
    return found, rows, dependences


def _without_wandering(selection: Selection, order: Dependence) -> Selection:
    """Drop the knots along the order that only follow the errors, and so hide their correlation."""
    working, backward, basis = selection.working, selection.backward, selection.chosen
    bends = [any(j in order.columns for f in t.factors for j, _ in f.knots) for t in basis.terms]
    bends[: backward.forced] = [False] * backward.forced
    rank, best, most = np.cumsum(bends) * bends, (np.inf, basis), _LEAST_KNOTS
    while most < 2 * rank.max():
        kept = basis.take(np.flatnonzero(rank <= most))
        loss = whitened_loss(order, working.residuals(kept))
        loss += _WANDERING_PRICE * working.complexity.along(kept.terms)[-1]
        best, most = min(best, (loss, kept), key=itemgetter(0)), 2 * most
    return selection._replace(backward=replace(backward, basis=best[1], size=len(best[1].terms)))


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


def _spent(selection: Selection) -> Floats:
    """Return the coefficients and knots that the model gives to each column."""
    spent = np.zeros(len(selection.working.grid.schema.columns))
    for term in selection.chosen.terms:
        for factor in term.factors:
            spent[list(factor.columns)] += (1 + len(factor.knots)) / term.degree**2
    return spent


def _with_cells(selection: Selection, rows: Partitioned) -> Selection:
    """Return the selection on the same rows, now that they have their cells."""
    old, basis = selection.working, selection.backward.basis.first(selection.backward.size)
    working = start_working(rows, old.grid, old.family, old.settings)
    if not old.family.least_squares:
        working = working.refit(basis.terms, old.coefs(basis))
    kept = working.factorise(basis.terms)
    backward = replace(selection.backward, working=working, basis=kept, size=len(kept.terms))
    return selection._replace(backward=backward)


def _measured(dependences: Sequence[Dependence], selection: Selection) -> tuple[Dependence, ...]:
    working, backward = selection.working, selection.backward
    residuals = working.residuals(selection.chosen)
    lost = min(backward.edf[backward.size - 1] / working.count, 0.5)
    return tuple(measured(each, residuals, lost) for each in dependences)
