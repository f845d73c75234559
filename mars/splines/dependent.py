"""Choosing terms when rows err together: the search and the errors' correlation, in turn."""

from dataclasses import replace

import numpy as np

from mars.partitioned import Partitioned
from mars.residuals import residual_rows
from mars.rows import Rows
from mars.splines.problem import Problem
from mars.splines.selection import (
    Selection,
    select_terms,
    with_moved_knots,
    without_outliers,
)
from mars.splines.wandering import LEAST_KNOTS, without_wandering
from mars.splines.working import Factored, Working, unbounded
from mars.stats.correlation import SLIGHT, measured
from mars.stats.dependence import Dependence, with_order
from mars.stats.families import Family
from mars.stats.recognition import NEARLY_EXACT, is_evenly_spaced, is_shuffled, recognised
from mars.stats.subjects import subjects_matter
from mars.terms import used_columns

_NEARLY_SEPARATED = 0.1  # of the constant's deviance: all that is left lies along the boundaries
_THIN = 0.25  # of the rows; a larger sample shows a correlation of 0.3 by four standard errors


def select_with_dependence(
    problem: Problem, family: Family, rough: Selection
) -> tuple[Selection, Partitioned, tuple[Dependence, ...]]:
    """Return the selection, the rows with their cells, and the dependences that were found.

    The `rough` search allowed for the known ones as guessed. Its residuals show any others, and how
    strong each is. A second search then pays the charges that follow.
    """
    rows, sample, known, grid, settings = problem
    dependences = known
    # Capping outliers takes a search of its own, so it waits where another is likely anyway.
    waits = bool(known) or any(column.kind == "datetime" for column in grid.schema.columns)
    first = (None if waits else without_outliers(rough)) or with_moved_knots(rough)
    seen = _without_size_limit(rough) or first
    if settings.dependence == "auto":
        rows, dependences = recognised_in(seen, rows, sample, known)
        problem = problem._replace(rows=rows)
    if not problem.charged(dependences):
        return (without_outliers(rough) if waits else None) or first, rows, dependences
    if any(each.kind == "subjects" for each in dependences):  # they may have been learnt by heart
        cautious = problem.rough_search(family, dependences)
        working, basis = cautious.working, cautious.chosen
    else:
        cautious, (working, basis) = seen, _on_rows(seen, rows)
    dependences = confirmed(dependences, known, cautious, working, basis)
    if not dependences:
        return (without_outliers(rough) if waits else None) or first, rows, dependences
    return select_terms(problem.start(family, dependences)), rows, dependences


def _without_size_limit(found: Selection) -> Selection | None:
    """Return the criterion's own size: a shorter model's misfit runs along its columns."""
    path = found.backward
    is_cut = path.wanted_size > path.size
    return found._replace(backward=replace(path, size=path.wanted_size)) if is_cut else None


def confirmed(
    dependences: tuple[Dependence, ...],
    known: tuple[Dependence, ...],
    cautious: Selection,
    working: Working,
    basis: Factored,
) -> tuple[Dependence, ...]:
    """Measure each dependence in the residuals of the basis, and return those that matter."""
    if dependences[-1].kind == "order":
        basis = without_wandering(working, basis, cautious.forward.forced, dependences[-1])
    residuals = working.residuals(basis)
    lost = min(cautious.backward.edf[len(basis.terms) - 1] / working.count, 0.5)
    dependences = measured(dependences, residuals, lost)
    # What was only suspected must have proved itself, or bear on a forecast.
    products, given = _in_products(basis), {each.kind for each in known}
    return tuple(d for d in dependences if d.kind in given or _matters(d, products))


def _in_products(basis: Factored) -> set[int]:
    return used_columns(term for term in basis.terms if term.degree > 1)


def _matters(dependence: Dependence, products: set[int]) -> bool:
    if dependence.kind == "order":
        return dependence.effect > SLIGHT or dependence.columns[0] in products
    return subjects_matter(dependence)


def recognised_in(
    found: Selection, rows: Partitioned, sample: Rows, known: tuple[Dependence, ...]
) -> tuple[Partitioned, tuple[Dependence, ...]]:
    working, basis, start = found.working, found.chosen, found.start
    schema = working.grid.schema.given
    equation = unbounded(basis.terms, working.coefs(basis), working.grid.rules)
    residuals = residual_rows(equation, working.family, working.scale**-2, sample)
    residuals = residuals._replace(matrix=residuals.matrix[:, : len(schema.columns)])
    null = start.empty_loss if working.family.least_squares else start.deviance
    spent = np.zeros(len(working.grid.schema.columns))
    for term in basis.terms:
        for factor in term.factors:  # a product's parameters take little from one column's runs
            for j in factor.columns:
                spent[j] += (1 + len(factor.knots)) / term.degree**2
    loss = working.loss(basis) if working.family.least_squares else working.deviance
    exact = loss < (_NEARLY_SEPARATED if working.labels else NEARLY_EXACT) * null
    rows, dependences = recognised(
        rows, residuals, schema, known, spent[: len(schema.columns)], exact
    )
    if schema.all_numbers or any(each.kind == "order" for each in dependences):
        return rows, dependences
    # Knots and products along the date of a series can soak up all that its residuals would show.
    # Nor can a thin sample show it, if neighbours in time are stored far apart.
    products, is_sampled = _in_products(basis), len(sample.y) < _THIN * working.grid.summary.rows
    for j in (j for j, column in enumerate(schema.columns) if column.kind == "datetime"):
        dates, is_soaked = sample.matrix[:, j], j in products or spent[j] > 2 * LEAST_KNOTS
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
