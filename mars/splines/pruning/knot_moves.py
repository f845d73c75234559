"""Moving the kept knots by Gauss-Newton steps, and dropping the terms that only patched one.

The forward pass placed each knot on a grid, and before it knew the later ones.
"""

from collections.abc import Iterator, Sequence
from math import ceil, inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dtrtrs

from mars.arrays import Floats
from mars.factors import Knot
from mars.splines.knots.grid import KnotGrid
from mars.splines.pruning.backward import Backward
from mars.splines.working import Factored, Working, factorise
from mars.terms import Hinge, Linear, Term

Moves = dict[Knot, float]

_MOST_PASSES = 6  # each step takes a pass over the rows
_LEAST_GAIN = 0.01  # of the loss, for a step to be worth another pass over the rows
_SETTLED = 0.25  # noise variances: the knots are within half a standard error of their best
_FIRST_DAMPING = 0.05  # Marquardt's; slight, since each knot starts near its best place
_MOST_OVER_FORECAST = 2.0  # what all steps gain, over what the next is expected to
_MOST_TERMS = 12  # each try costs passes over the rows, and a long model gains little by it
_MOST_FAILURES = 3  # likelier drops are tried first, and each try moves the knots again
_CLOSE = 0.125  # share of the rows between two knots that may straddle one bend: a grid's step
_JOIN_CREDIT = 3.0  # degrees of freedom: two close knots are rare, so they must clearly beat one
_FEW_KNOTS = 4  # in a main effect; more trace a curve, and have had a denser grid
_TERM_PENALTY = 1.0  # extra degrees of freedom for a term, so that near ties go to fewer


class KnotFit(NamedTuple):
    """The fit at some knots, and the Gauss-Newton equations of a step from them."""

    places: Moves
    basis: Factored
    hessian: Floats
    gradient: Floats


def move_knots(
    working: Working, terms: Sequence[Term], least_gain: float = _LEAST_GAIN, goal: float = inf
) -> KnotFit | None:
    """Return the fit at the best knots nearby, or None if no knot may move.

    It gives up as soon as the loss is plainly not going to fall to the `goal`.
    """
    given, minspan = working.settings.constraints, working.settings.minspan or 0
    forced = set(_knots(given.forced))
    start = {k: k[1] for k in _knots(terms) if k not in forced and k[0] not in given.knots}
    best = _linearised(working, terms, start) if start else None
    damping = _FIRST_DAMPING
    for _ in range(_MOST_PASSES - 1):
        if best is None:
            break
        loss = working.loss(best.basis)
        variance = working.variance or max(loss, 0) / max(working.count - len(terms), 1)
        damped = best.hessian + np.diag(damping * best.hessian.diagonal() + 1e-300)
        *_, step, failed = dposv(damped, best.gradient)
        # Noise alone would give each knot one variance, and a degree of freedom costs two.
        needed = variance * (
            max(2 * len(start), least_gain * working.count) if least_gain else _SETTLED
        )
        if failed or not step @ best.gradient > max(needed, (loss - goal) / _MOST_OVER_FORECAST):
            break
        places = _snapped(working.grid, best.places, step, minspan)
        if places == best.places:
            break
        trial = _linearised(working, terms, places)
        if trial and working.loss(trial.basis) < loss:
            best = trial
        else:
            damping = 8 * damping + 0.5
    return best


def _knots(terms: Sequence[Term]) -> list[Knot]:
    return [knot for term in terms for f in term.factors if (knot := f.free_knot)]


def with_knots(terms: Sequence[Term], places: Moves) -> list[Term]:
    moved = list(terms)
    for m, term in enumerate(terms):
        for position, f in enumerate(term.factors):
            if (knot := f.free_knot) in places and places[knot] != knot[1]:
                moved[m] = moved[m].with_factor(position, f.with_knot(places[knot]))
    return moved


def _linearised(working: Working, terms: Sequence[Term], places: Moves) -> KnotFit | None:
    """Fit at these knots, in one pass with each term's slope at each of its knots."""
    moved, size = with_knots(terms, places), len(terms)
    numbers, slopes, owners = {knot: k for k, knot in enumerate(places)}, [], []
    for m, term in enumerate(terms):
        for position, f in enumerate(term.factors):
            if (knot := f.free_knot) in places and (
                slope := moved[m].factors[position].slope(knot[0])
            ):
                slopes.append(moved[m].with_factor(position, slope))
                owners.append((m, numbers[knot]))
    gram, moments = working.sums([*moved, *slopes])
    basis = factorise(moved, gram[:size, :size], moments[:size])
    if len(basis.terms) < size:
        return None
    # Variable projection: the coefficients follow the knots, so the terms' span is projected out.
    explained = dtrtrs(basis.factor, gram[:size, size:], lower=1)[0]
    inner = gram[size:, size:] - explained.T @ explained
    scores = moments[size:] - explained.T @ basis.projections
    owner, number = np.array(owners).T
    coefs, member = basis.solve()[owner], np.eye(len(places))[number]
    hessian = member.T @ (inner * (coefs @ coefs.T)) @ member
    # A function of x - knot has minus its slope as its derivative by the knot.
    return KnotFit(places, basis, hessian, -np.vecdot(scores, coefs) @ member)


def _snapped(grid: KnotGrid, places: Moves, step: Floats, minspan: int) -> Moves:
    """Move to the nearest observed values, at most halfway in rank to the end span."""
    quantiles = grid.summary.quantiles
    size, per_row = quantiles.shape[1], quantiles.shape[1] / grid.summary.rows
    edge, gap = min(ceil(grid.endspans[0] * per_row), size // 2), ceil(minspan * per_row)
    result = dict(places)
    for (knot, value), change in zip(places.items(), step.tolist(), strict=True):
        values, goal = quantiles[knot[0]], value + change
        here, there = values.searchsorted((value, goal)).tolist()
        if there == size or (there and goal - values[there - 1] < values[there] - goal):
            there -= 1
        there = min(max(there, (here + edge + 1) // 2), (here + size - edge - 1) // 2)
        new = float(values[there])
        if not (values[0] < new < values[-1] and (new - value) * change > 0):
            continue
        others = (place for other, place in result.items() if other[0] == knot[0] and other != knot)
        if not gap or all(abs(values.searchsorted(place) - there) >= gap for place in others):
            result[knot] = new
    return result


def shorten(path: Backward) -> Backward:
    """Move the kept knots, and drop the terms that this makes needless."""
    working, size, forced = path.working, path.size, path.forced

    def score(basis: Factored, extra: float = 0.0) -> Floats:
        edf = path.edf_along(basis.terms)[-1] + _TERM_PENALTY * (len(basis.terms) - size)
        return working.score(working.losses(basis)[-1], edf + extra)

    def goal(basis: Factored) -> float:
        loss = working.loss(basis)
        return loss + 2 * working.noise(loss, size) * (path.edf[size - 1] + _JOIN_CREDIT)

    kept, pruned = path.basis.first(size), list(path.basis.terms[size:])
    if found := move_knots(working, kept.terms):
        kept, pruned = found.basis, with_knots(pruned, found.places)
    may_drop = working.settings.pruning != "cv" and size <= _MOST_TERMS
    failures, options = 0, _shorter(kept, forced)
    while may_drop and failures < _MOST_FAILURES and (option := next(options, None)):
        found = move_knots(working, option[0], goal=goal(kept))
        if found and score(found.basis) <= score(kept):
            kept, pruned = found.basis, with_knots([option[1], *pruned], found.places)
            options = _shorter(kept, forced)
        else:
            failures += 1
    # Robust weights belong to the present knots, and misjudge a fit with others.
    may_join = may_drop and not working.family.weighs_by_residual
    for column in dict.fromkeys(column for column, _ in _knots(kept.terms)) if may_join else ():
        while joined := _joined(working, kept, forced, column):
            found = move_knots(working, joined, 0, goal(kept))  # a near tie, so worth every step
            if not found or score(found.basis, -_JOIN_CREDIT) > score(kept):
                break
            kept, pruned = found.basis, with_knots(pruned, found.places)
    # In a short model a knot may be the finding itself, so it is worth every step.
    if size <= _MOST_TERMS and (found := move_knots(working, kept.terms, 0)):
        kept, pruned = found.basis, with_knots(pruned, found.places)
    if kept.terms == path.basis.terms[:size] or not likelihood_agrees(path, kept):
        return path
    basis = working.factorise([*kept.terms, *pruned]) if pruned else kept
    if basis.terms[: len(kept.terms)] != kept.terms:
        return path  # rounding put a kept term in the span of the others
    return Backward(working, basis, forced, len(kept.terms), path.inflation)


def likelihood_agrees(path: Backward, kept: Factored) -> bool:
    """Check moved terms against the true deviance: the quadratic is blind to separated rows."""
    working = path.working
    if working.family.least_squares:
        return True
    # Allow for the dropped terms, and for an error of a degree of freedom in each of the others.
    edf = path.edf[path.size - 1] - path.edf_along(kept.terms)[-1] + path.size
    allowed = working.deviance + 2 * edf * working.noise(working.deviance, path.size)
    coefs = working.coefs(kept)
    if working.deviance_of(kept.terms, coefs, working.family) @ working.scale**2 <= allowed:
        return True
    return working.refit(kept.terms, coefs).deviance_like(working) <= allowed


def _joined(working: Working, basis: Factored, forced: int, column: int) -> list[Term] | None:
    """Return the terms with one knot for a main effect's closest two, if they share a bend.

    The search puts a grid knot on each side of a sharp bend, and moving them never closes the gap.
    """
    terms = list(basis.terms)
    hinges = sorted(
        (knot[1], f.trend, m)
        for m, term in enumerate(terms[forced:], forced)
        if term.degree == 1
        and (knot := (f := term.factors[0]).free_knot)
        and f.trend
        and knot[0] == column
    )
    if not 2 <= len(hinges) <= _FEW_KNOTS or column in working.settings.constraints.knots:
        return None
    values = working.grid.summary.quantiles[column]
    gaps = np.diff(values.searchsorted([knot for knot, *_ in hinges]))
    if gaps.min() > _CLOSE * len(values):
        return None
    bends = basis.solve()[[m for *_, m in hinges]]
    gaps[np.vecdot(bends[:-1], bends[1:]) <= 0] = len(values)  # opposite bends make a step
    at = int(gaps.argmin())
    if gaps[at] > _CLOSE * len(values):
        return None
    (low, low_side, first), (high, side, second) = hinges[at : at + 2]
    weights = np.linalg.norm(bends[at : at + 2], axis=1)
    meeting = np.average([low, high], weights=weights)  # of the two outer lines
    place = float(values[np.abs(values - meeting).argmin()])
    line = Term((Linear(column, float(values[0])),))
    terms[second] = Term((Hinge(column, place, side),))
    terms[first : first + 1] = [] if low_side == side or line in terms else [line]
    return terms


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
