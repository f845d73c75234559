"""Choosing the terms: the forward pass, pruning and moving knots, in turn."""

from typing import NamedTuple

from mars.partitioned import Partitioned
from mars.splines.complexity import Complexity
from mars.splines.knots.binning import binned
from mars.splines.knots.grid import KnotGrid
from mars.splines.knots.placement import build_grid, summary_size
from mars.splines.knots.quantiles import summarise_parts
from mars.splines.paths import Anchor, TermPath, anchor, make_path
from mars.splines.pruning.backward import Backward, prune
from mars.splines.pruning.knot_moves import shorten
from mars.splines.pruning.uneven_noise import capped_rows
from mars.splines.search.forward import Forward, forward_pass
from mars.splines.settings import Settings
from mars.splines.summary import refuse_extreme_columns, summarise
from mars.splines.working import Factored, Working, start_working
from mars.stats.families import Family
from mars.tables import Schema
from mars.terms import CONSTANT


class Selection(NamedTuple):
    start: Working  # at the best constant
    forward: Forward
    backward: Backward
    size: int

    @property
    def working(self) -> Working:
        return self.backward.working

    @property
    def chosen(self) -> Factored:
        """The kept terms: if that is all of them, in the order in which they were found."""
        kept, found = self.backward.basis.first(self.size), self.forward.basis
        whole = self.forward.working is self.working and self.size == len(found.terms)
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


def select_terms(
    rows: Partitioned, grid: KnotGrid, family: Family, settings: Settings
) -> Selection:
    """Run the search on rows that are binned on the grid."""
    start = start_working(rows, grid.rules, family, settings.response_weights)
    classes = 1 + family.joint_outputs(len(start.scale))
    complexity = Complexity(grid, settings, classes)
    found = _both_passes(start, grid, settings, complexity)
    if settings.classic or settings.pruning == "none":
        return found
    automatic = family.least_squares and settings.max_terms is None
    if automatic and (capped := capped_rows(start, found.chosen)):
        working = start_working(capped, grid.rules, family, settings.response_weights)
        found = _both_passes(working, grid, settings, complexity)
    forward = found.forward
    backward, size = shorten(found.backward, found.size, forward.forced, grid, settings, complexity)
    if found.start is not start:
        # Keep the terms and their order, and take the least squares from the rows' own weights.
        kept = set(backward.basis.terms[:size])
        grown, shrunk = start.factorise(forward.basis.terms), start.factorise(backward.basis.terms)
        forward = forward._replace(working=start, basis=grown, edf=complexity.along(grown.terms))
        allowance = backward.allowance[: len(shrunk.terms)]
        backward = Backward(start, shrunk, complexity.along(shrunk.terms), allowance)
        size = sum(term in kept for term in shrunk.terms)
    return Selection(start, forward, backward, size)


def _both_passes(
    start: Working, grid: KnotGrid, settings: Settings, complexity: Complexity
) -> Selection:
    forward = forward_pass(start, grid, settings, complexity)
    backward, size = prune(forward.working, forward.basis, forward.forced, settings, complexity)
    return Selection(start, forward, backward, size)


def trace_paths(selection: Selection) -> tuple[TermPath, TermPath]:
    """Return the forward and the backward path."""
    start, forward, backward, _ = selection
    working = backward.working
    null, smaller = start.empty_loss, list[Anchor]()
    if not working.family.least_squares:
        null, smaller = start.deviance_like(working), _smaller_fits(selection)
    grown = [*forward.anchors, anchor(forward.working, forward.basis)]
    shrunk = [*smaller, anchor(working, backward.basis)]
    return (
        make_path(grown, working, forward.edf, null),
        make_path(shrunk, working, backward.edf, null, backward.allowance),
    )


def _smaller_fits(selection: Selection) -> list[Anchor]:
    """Fit the likelihood at a half and at a quarter of the chosen size, and at the constant."""
    working, basis, found = selection.working, selection.backward.basis, []
    for size in (selection.size // 2, selection.size // 4):
        if size > 1:
            kept = basis.first(size)
            refitted = working.refit(kept.terms, working.coefs(kept), 0.01 * working.count)
            found.append(anchor(refitted, refitted.factorise(kept.terms)))
    return [anchor(selection.start, selection.start.factorise([CONSTANT])), *reversed(found)]
