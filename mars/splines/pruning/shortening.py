"""Pruning with knot moves: a term that only corrects a misplaced knot goes once that may move."""

from collections.abc import Iterator

import numpy as np

from mars.splines.complexity import Complexity, criterion
from mars.splines.knots.grid import KnotGrid
from mars.splines.pruning.backward import Backward
from mars.splines.pruning.knot_moves import move_knots, with_knots
from mars.splines.settings import Settings
from mars.splines.working import Factored
from mars.terms import Hinge, Term

_MOST_TERMS = 12  # each try costs passes over the rows, and a long model gains little by it
_MOST_FAILURES = 3  # likelier drops are tried first, and each try moves the knots again
_TERM_PENALTY = 1.0  # extra degrees of freedom for a term, so that near ties go to fewer


def shorten(
    path: Backward, size: int, forced: int, grid: KnotGrid, settings: Settings, count: Complexity
) -> tuple[Backward, int]:
    """Move the kept knots, drop the terms that this makes needless, and return path and size."""
    working = path.working

    def score(basis: Factored) -> float:
        loss, edf = working.losses(basis)[-1:], count.along(basis.terms)[-1:]
        edf += _TERM_PENALTY * (len(basis.terms) - size)
        return float(criterion(loss, edf, working.count, working.variance)[0])

    kept, pruned = path.basis.first(size), list(path.basis.terms[size:])
    if found := move_knots(working, kept.terms, grid, settings):
        kept, pruned = found.basis, with_knots(pruned, found.places)
    failures = 0 if size <= _MOST_TERMS and settings.pruning != "cv" else _MOST_FAILURES
    options = _shorter(kept, forced)
    while failures < _MOST_FAILURES and (option := next(options, None)):
        found = move_knots(working, option[0], grid, settings)
        if found and score(found.basis) <= score(kept):
            kept, pruned = found.basis, with_knots([option[1], *pruned], found.places)
            options = _shorter(kept, forced)
        else:
            failures += 1
    if kept.terms == path.basis.terms[:size]:
        return path, size
    basis = working.factorise([*kept.terms, *pruned]) if pruned else kept
    if basis.terms[: len(kept.terms)] != kept.terms:
        return path, size  # rounding put a kept term in the span of the others
    allowance = path.allowance[: len(basis.terms)]
    return Backward(working, basis, count.along(basis.terms), allowance), len(kept.terms)


def _shorter(basis: Factored, forced: int) -> Iterator[tuple[list[Term], Term]]:
    """Yield the terms less one that shares its columns with a hinge, and that one."""
    terms = basis.terms
    for m in range(len(terms) - 1, forced - 1, -1):
        if flipped := _without_line(basis, m, forced):
            yield flipped, terms[m]
    for m in range(len(terms) - 1, forced - 1, -1):
        others, columns = [*terms[:m], *terms[m + 1 :]], set(terms[m].columns)
        if any(set(t.columns) == columns and t.factors[-1].free_knot for t in others):
            yield others, terms[m]


def _without_line(basis: Factored, line: int, forced: int) -> list[Term] | None:
    """Point a line's hinges away from their flattest segment, which then needs no line."""
    terms = list(basis.terms)
    *parent, last = terms[line].factors
    if not last.is_line:
        return None
    knots = {
        m: knot
        for m, term in enumerate(terms[forced:], forced)
        if (knot := term.factors[-1].free_knot)
        and knot[0] in last.columns
        and list(term.factors[:-1]) == parent
    }
    if not knots:
        return None
    coefs, order = basis.solve(), sorted(knots, key=knots.__getitem__)
    lowest = coefs[line] - sum(coefs[m] for m in order if terms[m].factors[-1].trend < 0)
    slopes = np.cumsum([lowest, *coefs[order]], axis=0)
    flattest = int(np.vecdot(slopes, slopes).argmin())
    for place, m in enumerate(order):
        side = -1 if place < flattest else 1
        terms[m] = terms[m].with_factor(len(parent), Hinge(*knots[m], side))
    return terms[:line] + terms[line + 1 :]
