"""Moving the kept knots together, by Gauss-Newton steps that end on observed values.

The forward pass placed each knot on a grid, and before it knew the later ones.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dposv, dtrtrs

from mars.arrays import Floats
from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working, factorise
from mars.terms import Hinge, Term

Knot = tuple[int, float]  # column and value
TUNE = dict(rounds=4, least=1.0, damp=0.05, on=1, rel=0.01)


def move_knots(
    working: Working, basis: Factored, size: int, grid: KnotGrid, settings: Settings
) -> Factored:
    """Move the knots of the first terms, in the others too where they share them."""
    kept, moves = _descend(working, basis.first(size), grid, settings)
    if not moves or size == len(basis.terms):
        return kept if moves else basis
    whole = working.factorise([*kept.terms, *with_knots(basis.terms[size:], moves)])
    return whole if len(whole.terms) == len(basis.terms) else basis


def _descend(
    working: Working, basis: Factored, grid: KnotGrid, settings: Settings
) -> tuple[Factored, dict[Knot, float]]:
    """Return the improved basis, and where each knot that moved went."""
    held = {(f.column, f.knot) for t in settings.constraints.forced for f in _hinges(t)}
    knots = list({(f.column, f.knot): 0 for t in basis.terms for f in _hinges(t)})
    knots = [k for k in knots if k not in held and k[0] not in settings.constraints.knots]
    if not knots or not TUNE["on"]:
        return basis, {}
    terms, best, moves = basis.terms, basis, {}
    trial = {knot: knot[1] for knot in knots}
    damping = TUNE["damp"]
    for round_ in range(TUNE["rounds"] + 1):
        last = round_ == TUNE["rounds"]
        moved = with_knots(terms, trial)
        slopes, owners = ([], []) if last else _derivatives(terms, moved, knots)
        gram, moments = working.sums([*moved, *slopes])
        size = len(moved)
        found = factorise(moved, gram[:size, :size], moments[:size])
        if len(found.terms) == size and (not round_ or working.loss(found) < working.loss(best)):
            best, moves = found, trial
            if last:
                break
            curvature, gradient = _knot_equations(found, gram, moments, owners, len(knots))
        elif last or not round_:
            break
        else:
            damping = 8 * damping + 0.5
        variance = working.variance or max(working.loss(best), 0) / max(working.count - size, 1)
        diagonal = curvature.diagonal()
        *_, step, failed = dposv(curvature + np.diag(damping * diagonal + 1e-300), gradient)
        if failed or step @ gradient < variance * max(TUNE["least"] * len(knots), TUNE["rel"] * working.count):
            break
        trial = _snapped(grid, knots, np.array(list(moves.values())), step)
        if trial == moves:
            break
    return best, {knot: value for knot, value in moves.items() if value != knot[1]}


def _hinges(term: Term) -> list[Hinge]:
    return [factor for factor in term.factors if isinstance(factor, Hinge)]


def with_knots(terms: Sequence[Term], moves: dict[Knot, float]) -> list[Term]:
    def moved(term: Term) -> Term:
        for position, factor in enumerate(term.factors):
            if isinstance(factor, Hinge):
                knot = moves.get((factor.column, factor.knot), factor.knot)
                if knot != factor.knot:
                    term = term.with_factor(position, Hinge(factor.column, knot, factor.side))
        return term

    return [moved(term) for term in terms]


def _derivatives(
    terms: Sequence[Term], moved: Sequence[Term], knots: list[Knot]
) -> tuple[list[Term], list[tuple[int, int]]]:
    """Return each term's derivative by each of its knots, and the two that it belongs to."""
    places, slopes, owners = {knot: k for k, knot in enumerate(knots)}, [], []
    for m, (term, now) in enumerate(zip(terms, moved, strict=True)):
        for position, factor in enumerate(term.factors):
            if isinstance(factor, Hinge) and (factor.column, factor.knot) in places:
                slopes.append(now.with_factor(position, now.factors[position].by_knot()))  # type: ignore[union-attr]
                owners.append((m, places[factor.column, factor.knot]))
    return slopes, owners


def _knot_equations(
    basis: Factored, gram: Floats, moments: Floats, owners: list[tuple[int, int]], count: int
) -> tuple[Floats, Floats]:
    """Return the normal equations of the knots, with the coefficients projected out."""
    size = len(basis.terms)
    explained = dtrtrs(basis.factor, gram[:size, size:], lower=1)[0]
    inner = gram[size:, size:] - explained.T @ explained
    reach = moments[size:] - explained.T @ basis.projections
    terms, knots = np.array(owners).T
    coefs = basis.solve()[terms]
    member = (knots[:, None] == np.arange(count)).astype(float)
    return member.T @ (inner * (coefs @ coefs.T)) @ member, (reach * coefs).sum(axis=1) @ member


def _snapped(grid: KnotGrid, knots: list[Knot], now: Floats, step: Floats) -> dict[Knot, float]:
    """Move to the nearest observed values, at most halfway in rank to the end span."""
    quantiles = grid.summary.quantiles
    size = quantiles.shape[1]
    edge = min(int(np.ceil(grid.endspans[0] * size / grid.summary.rows)), size // 2)
    result = {}
    for knot, value, change in zip(knots, now.tolist(), step.tolist(), strict=True):
        values = quantiles[knot[0]]
        here, there = values.searchsorted([value, value + change]).tolist()
        there -= there == size or (there > 0 and value + change - values[there - 1] < values[there] - value - change)
        there = min(max(there, (here + edge) // 2), (here + size - edge) // 2)
        new = float(values[there])
        result[knot] = new if values[0] < new < values[-1] and (new - value) * change > 0 else value
    return result
