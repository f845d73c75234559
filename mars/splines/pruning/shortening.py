"""Shortening a short model: terms that only patch a misplaced knot go once the knots may move."""

from collections.abc import Iterator

import numpy as np

from mars.splines.complexity import Complexity, criterion
from mars.splines.knots.grid import KnotGrid
from mars.splines.pruning.backward import Backward
from mars.splines.pruning.knot_moves import move_knots, with_knots
from mars.splines.settings import Settings
from mars.splines.working import Factored
from mars.terms import Hinge, Linear, Term

_SHORT = 12  # terms; each try costs passes over the rows, and a long model gains little by it
_MOST_FAILURES = 3
_BREVITY = 1.0  # degrees of freedom that a reader would give to be rid of a term


def shorten(
    path: Backward, size: int, forced: int, grid: KnotGrid, settings: Settings, count: Complexity
) -> tuple[Backward, int]:
    """Move the kept knots, drop the terms that this makes needless, and return path and size."""
    working = path.working

    def score(basis: Factored) -> float:
        loss, edf = working.losses(basis)[-1:], count.along(basis.terms)[-1:]
        edf += _BREVITY * (len(basis.terms) - size)
        return float(criterion(loss, edf, working.count, working.variance)[0])

    kept, spare = path.basis.first(size), list(path.basis.terms[size:])
    if found := move_knots(working, kept.terms, grid, settings):
        kept, spare = found.basis, with_knots(spare, found.places)
    failures = 0 if size <= _SHORT and settings.pruning != "cv" else _MOST_FAILURES
    options = _shorter(kept, forced)
    while failures < _MOST_FAILURES and (option := next(options, None)):
        found = move_knots(working, option[0], grid, settings)
        if found and score(found.basis) <= score(kept):
            kept, spare = found.basis, with_knots([option[1], *spare], found.places)
            options = _shorter(kept, forced)
        else:
            failures += 1
    if kept.terms == path.basis.terms[:size]:
        return path, size
    basis = working.factorise([*kept.terms, *spare]) if spare else kept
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
        if any(set(t.columns) == columns and isinstance(t.factors[-1], Hinge) for t in others):
            yield others, terms[m]


def _without_line(basis: Factored, line: int, forced: int) -> list[Term] | None:
    """Point a line's hinges away from their flattest stretch, which then needs no line."""
    terms = list(basis.terms)
    *parent, last = terms[line].factors
    hinges = {
        m: factor
        for m, term in enumerate(terms[forced:], forced)
        if isinstance(factor := term.factors[-1], Hinge)
        and factor.column == last.column
        and list(term.factors[:-1]) == parent
    }
    if not isinstance(last, Linear) or not hinges:
        return None
    coefs, order = basis.solve(), sorted(hinges, key=lambda m: hinges[m].knot)
    lowest = coefs[line] - sum(coefs[m] for m in order if hinges[m].side < 0)
    slopes = np.cumsum([lowest, *coefs[order]], axis=0)
    flattest = int(np.vecdot(slopes, slopes).argmin())
    for place, m in enumerate(order):
        side = -1 if place < flattest else 1
        terms[m] = terms[m].with_factor(len(parent), Hinge(last.column, hinges[m].knot, side))
    return terms[:line] + terms[line + 1 :]
