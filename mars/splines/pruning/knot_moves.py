"""Moving the kept knots together, by Levenberg-Marquardt steps that end on observed values.

The forward pass placed each knot on a grid, and before it knew the later ones.
"""

from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dtrtrs

from mars.arrays import Floats
from mars.factors import Knot
from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working, factorise
from mars.terms import Term

Moves = dict[Knot, float]

_MOST_PASSES = 6  # each step takes a pass over the rows
_LEAST_GAIN = 0.01  # of the loss, for a step to be worth another pass over the rows
_FIRST_DAMPING = 0.05  # Marquardt's; slight, since each knot starts near its best place


class KnotFit(NamedTuple):
    """The fit at some knots, and the Gauss-Newton equations of a step from them."""

    places: Moves
    basis: Factored
    hessian: Floats
    gradient: Floats


def move_knots(
    working: Working, terms: Sequence[Term], grid: KnotGrid, settings: Settings
) -> KnotFit | None:
    """Return the fit at the best knots nearby, or None if no knot may move."""
    given = settings.constraints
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
        needed = variance * max(2 * len(start), _LEAST_GAIN * working.count)
        if failed or not step @ best.gradient > needed:
            break
        places = _snapped(grid, best.places, step, settings.minspan or 0)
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
