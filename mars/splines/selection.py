"""Choosing the terms: the forward pass, pruning and moving knots, in turn."""

from dataclasses import replace
from typing import NamedTuple

from tqdm.auto import tqdm

from mars.splines.complexity import Complexity
from mars.splines.forward import forward_pass
from mars.splines.grid import KnotGrid, build_grid, summary_size
from mars.splines.paths import TermPath, make_path
from mars.splines.polish import move_knots, with_knots
from mars.splines.pruning import Pruned, prune
from mars.splines.rows import Rows
from mars.splines.settings import Settings
from mars.splines.summary import refuse_extreme_columns
from mars.splines.working import Factored, Working, start_working
from mars.stats.families import Family, Multinomial
from mars.tables import Schema
from mars.terms import CONSTANT

TUNE = dict(reprune=1)


class Selection(NamedTuple):
    working: Working
    basis: Factored  # every term, in the order of the backward path
    size: int
    forced: int
    forward_path: TermPath
    backward_path: TermPath
    stop_reason: str


def prepare(rows: Rows, schema: Schema, settings: Settings) -> tuple[Rows, KnotGrid]:
    """Choose the candidate knots, and bin the rows between them."""
    summary = rows.summarise(schema, settings, summary_size(settings, schema))
    refuse_extreme_columns(summary, schema, settings.max_degree)
    grid = build_grid(schema, summary, settings)
    return rows.binned(grid) if len(grid.variables) else rows, grid


def select_terms(rows: Rows, grid: KnotGrid, family: Family, settings: Settings) -> Selection:
    """Run the search on rows that are binned on the grid."""
    working = start_working(rows, grid.rules, family, settings.response_weights)
    start = working
    classes = len(working.scale) if isinstance(family, Multinomial) else 2
    complexity = Complexity(grid, settings, classes)
    if settings.verbose:
        with tqdm(total=settings.max_terms, initial=1, desc=family.name, unit=" terms") as bar:

            def report(terms: int, loss: float) -> None:
                bar.set_postfix(loss=f"{loss:.5g}", refresh=False)
                bar.update(terms - bar.n)

            forward = forward_pass(working, grid, settings, complexity, report)
    else:
        forward = forward_pass(working, grid, settings, complexity)

    by_gcv = replace(settings, pruning="gcv") if settings.pruning == "cv" else settings
    pruned = prune(forward.working, forward.basis, forward.forced, by_gcv, complexity)
    if not settings.classic and settings.pruning != "none":
        working, basis, size = pruned
        kept, moves = move_knots(working, basis.first(size), grid, settings)
        if moves:
            rest = with_knots(basis.terms[size:], moves)
            basis = working.factorise([*kept.terms, *rest]) if rest else kept
            if TUNE["reprune"] and family.least_squares:
                pruned = prune(working, basis, forward.forced, by_gcv, complexity)
            else:
                pruned = Pruned(working, basis, size)
    null = start.empty_loss if family.least_squares else start.deviance_like(pruned.working, [CONSTANT])
    forward_path = make_path(forward.working, forward.basis, complexity, null)
    backward_path = make_path(pruned.working, pruned.basis, complexity, null)
    if settings.pruning == "none" and pruned.size == len(forward.basis.terms) and family.least_squares:
        pruned = pruned._replace(basis=forward.basis)  # in the order found
    return Selection(*pruned, forward.forced, forward_path, backward_path, forward.stop_reason)
