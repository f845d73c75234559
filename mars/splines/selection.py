"""Choosing the terms: the forward pass, pruning and moving knots, and cross-validating them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.estimation.bounds import bounded_rules
from mars.splines.knots.binning import binned
from mars.splines.knots.grid import KnotGrid
from mars.splines.knots.placement import build_grid, summary_size
from mars.splines.knots.quantiles import summarise_parts
from mars.splines.paths import Linearisation, TermPath, linearise, make_path
from mars.splines.pruning.backward import Backward, prune
from mars.splines.pruning.knot_moves import shorten
from mars.splines.pruning.plainness import plainer
from mars.splines.pruning.swaps import swapped
from mars.splines.pruning.uneven_noise import capped_rows
from mars.splines.search.forward import Forward, forward_pass
from mars.splines.settings import Settings
from mars.splines.summary import refuse_extreme_columns, summarise
from mars.splines.working import Factored, Working, spline_design, start_working
from mars.stats.dependence import Dependence, dependent_folds
from mars.stats.design import predictor
from mars.stats.families import Family
from mars.tables import Schema
from mars.terms import CONSTANT


class Selection(NamedTuple):
    start: Working  # at the best constant
    forward: Forward
    backward: Backward
    cv_error: Floats | None = None  # at each size of the backward path

    @property
    def working(self) -> Working:
        return self.backward.working

    @property
    def chosen(self) -> Factored:
        """The kept terms: if that is all of them, in the order in which they were found."""
        kept, found = self.backward.basis.first(self.backward.size), self.forward.basis
        whole = self.forward.working is self.working and len(kept.terms) == len(found.terms)
        return found if whole and set(map(id, kept.terms)) == set(map(id, found.terms)) else kept


def prepare(rows: Partitioned, schema: Schema, settings: Settings) -> tuple[Partitioned, KnotGrid]:
    """Choose the candidate knots, and bin the rows between them."""
    options = schema, settings.constraints.periods, summary_size(settings, schema)
    if rows.whole is None:
        summary = summarise_parts(rows, *options)
    else:
        summary = summarise(rows.whole, *options, rows.workers)
    refuse_extreme_columns(summary, schema, settings.max_degree)
    grid = build_grid(schema, summary, settings)
    return binned(rows, grid) if len(grid.variables) else rows, grid


def select_terms(start: Working, known: Factored | None = None) -> Selection:
    """Run the search from the best constant. A `known` fit of y may already show the outliers."""
    if known and (capped := _with_outliers_capped(start, known)):
        return capped
    found = rough_selection(start)
    return without_outliers(found) or with_moved_knots(found)


def rough_selection(start: Working) -> Selection:
    """Run the forward and the backward pass."""
    if easier := start.family.stand_in(start.count):
        found = select_terms(start.restarted(family=easier))
        chosen = found.chosen
        return _carried_over(found, start, start.refit(chosen.terms, found.working.coefs(chosen)))
    return _both_passes(start)


def _is_final(start: Working) -> bool:
    settings = start.settings
    return (
        settings.classic or settings.pruning == "none" or bool(start.family.stand_in(start.count))
    )


def with_moved_knots(found: Selection) -> Selection:
    if _is_final(found.start):
        return found
    return found._replace(backward=shorten(plainer(swapped(found.backward))))


def without_outliers(found: Selection) -> Selection | None:
    """Choose again with the outliers capped, if they hold much of the loss."""
    return _with_outliers_capped(found.start, found.chosen)


def _with_outliers_capped(start: Working, basis: Factored) -> Selection | None:
    automatic = start.family.least_squares and start.settings.max_terms is None
    if automatic and not _is_final(start) and (capped := capped_rows(start, basis)):
        return _carried_over(with_moved_knots(_both_passes(start.restarted(capped))), start, start)
    return None


def _carried_over(found: Selection, start: Working, working: Working) -> Selection:
    """Keep the terms that another problem chose, and their order, with the sums of `working`."""
    forward, backward = found.forward, found.backward
    start, working = (replace(w, complexity=forward.working.complexity) for w in (start, working))
    kept = set(backward.basis.terms[: backward.size])
    grown, shrunk = working.factorise(forward.basis.terms), working.factorise(backward.basis.terms)
    edf, size = start.complexity.along(grown.terms), sum(term in kept for term in shrunk.terms)
    earlier = forward.linearisations and (linearise(start, start.factorise([CONSTANT])),)
    forward = forward._replace(working=working, basis=grown, edf=edf, linearisations=earlier)
    backward = Backward(working, shrunk, forward.forced, size, backward.inflation)
    return Selection(start, forward, backward)


def _both_passes(start: Working) -> Selection:
    forward = forward_pass(start)
    return Selection(start, forward, prune(forward.working, forward.basis, forward.forced))


def trace_paths(selection: Selection) -> tuple[TermPath, TermPath]:
    """Return the forward and the backward path."""
    start, forward, backward, _ = selection
    working = backward.working
    null, smaller = start.empty_loss, list[Linearisation]()
    if not working.family.least_squares:
        null, smaller = start.deviance_like(working), _smaller_fits(selection)
    grown = [*forward.linearisations, linearise(forward.working, forward.basis)]
    shrunk = [*smaller, linearise(working, backward.basis)]
    return (
        make_path(grown, working, forward.edf, null, backward.edf[0]),
        make_path(shrunk, working, backward.edf, null, backward.edf[0]),
    )


def _smaller_fits(selection: Selection) -> list[Linearisation]:
    """Fit the likelihood at a half and at a quarter of the chosen size, and at the constant."""
    working, basis, found = selection.working, selection.backward.basis, []
    for size in (selection.backward.size // 2, selection.backward.size // 4):
        if size > 1:
            kept = basis.first(size)
            refitted = working.refit(kept.terms, working.coefs(kept), 0.01 * working.count)
            found.append(linearise(refitted, refitted.factorise(kept.terms)))
    return [linearise(selection.start, selection.start.factorise([CONSTANT])), *reversed(found)]


def choose_size_by_cv(
    rows: Partitioned, selection: Selection, dependences: Sequence[Dependence]
) -> Selection:
    """Return the selection at its best size, with each size's mean held-out deviance."""
    backward = selection.backward

    def path_of(start: Working) -> TermPath:
        return trace_paths(select_terms(start))[1]

    sizes, working = len(backward.edf), replace(selection.working, source=rows)
    size, errors = cross_validated(working, dependences, path_of, backward.forced, sizes)
    return selection._replace(backward=replace(backward, size=size), cv_error=errors)


def cross_validated(
    working: Working,
    dependences: Sequence[Dependence],
    path_of: Callable[[Working], TermPath],
    forced: int,
    sizes: int,
) -> tuple[int, Floats]:
    """Trace a path on each fold. Return the best size, and each size's mean held-out deviance."""
    family, settings = working.family, replace(working.settings, verbose=False)
    losses, count, whole = np.zeros(sizes), 0.0, Rows.joined(working.source.parts)
    folds = settings.n_folds and dependent_folds(whole, dependences, settings.n_folds)

    def taken(index: Ints) -> Partitioned:
        return Partitioned([whole.take(index)], working.source.workers).split()

    for training, held_out in folds or settings.folds:
        training, grid = prepare(taken(training), working.grid.schema, settings)
        path = path_of(start_working(training, grid, family, settings, working.charges))
        coefs = [path.coefs(size) for size in range(1, min(len(path.terms), sizes) + 1)]
        rules = bounded_rules(grid, settings.extrapolation)
        design = spline_design(taken(held_out), path.terms[: len(coefs)], rules)
        families = [path.family(family, len(each)) for each in coefs]
        fold, weight = design.total(partial(_deviances, families, coefs))
        losses += (fold @ working.scale**2)[np.minimum(np.arange(sizes), len(fold) - 1)]
        count += weight
    errors = np.where(np.isnan(losses), np.inf, losses) / count
    allowed = errors[forced - 1 : max(settings.max_final_terms or sizes, forced)]
    return forced + int(allowed.argmin()), errors


def _deviances(families: list[Family], models: list[Floats], block: Rows) -> tuple:
    found = []
    for family, coefs in zip(families, models, strict=True):
        eta = predictor(block._replace(matrix=block.matrix[:, : len(coefs)]), coefs)
        found.append(family.deviance(eta, block))
    return np.array(found), block.total_weight
