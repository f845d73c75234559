"""Growing a formula where its residuals ask for it.

Adding c·feature at any place in a formula changes the output, to first order, by c·feature times
the derivative of the output by that place. So one matrix product ranks every feature of a
library at every place, with all present parameters refitted, and only the best are tried.
"""

import math
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.program import linearise
from mars.symbolic.edits import loosened, untied
from mars.symbolic.form import (
    GROUP,
    MINUS_ONE,
    ONE,
    UNIT,
    Exact,
    Factors,
    Form,
    Path,
    Slot,
    Term,
    call,
    is_free,
    raised,
    replace,
    slots,
    sums,
    without,
)
from mars.symbolic.library import Library
from mars.symbolic.problem import Problem
from mars.symbolic.shapes import random_shape, typical_size

_PLACES = 6


class Place(NamedTuple):
    """A sum, seen as `rest` + `host`, that may gain the term c · host · extra · feature."""

    path: Path
    rest: Form
    host: Term | None  # None for a term that stands by itself
    extra: Factors
    slope: Floats  # of the weighted output by c, for a feature equal to 1


def grow(problem: Problem, form: Form, library: Library, random: Random) -> Iterator[Form]:
    """Yield larger forms that promise to fit better."""
    residuals, basis, places = _linearised(problem, form, random)
    if not places or not np.isfinite(residuals).all():
        return
    slopes = np.array([place.slope for place in places])
    losses = _screen(library, slopes, basis, residuals)
    losses += library.costs * (2 * random.choice((1, 3, 8)) / len(residuals))
    best = losses.min(axis=1)
    for rank, row in enumerate(best.argsort()):
        place = places[row]
        count = min(12, len(library.costs) - 1)
        leaders = np.argpartition(losses[row], count)[: count + 1]
        leaders = leaders[losses[row, leaders].argsort()].tolist()
        picks = [*leaders[: 2 if rank < 2 else 1], random.choice(leaders)]
        picks.append(int(np.where(library.is_monomial, losses[row], np.inf).argmin()))
        for index in dict.fromkeys(picks):
            factors, values = library.feature(index)
            change = place.slope * values
            change -= basis @ (change @ basis)
            c = float(change @ residuals / (change @ change))
            if c and math.isfinite(c):
                for new in _insertions(problem, place, c, factors, values, random):
                    yield replace(form, place.path, place.rest + new)


def _linearised(problem: Problem, form: Form, random: Random) -> tuple[Floats, Floats, list[Place]]:
    """Return the residuals, a basis of what the parameters can do, and some places to grow."""
    rows, probe = problem.screen, _with_every_coefficient(form)
    program, params = problem.coder.encode(probe)
    values, jacobian = linearise(program, rows.matrix, params)
    jacobian = jacobian * rows.roots[:, None]
    index = {slot: position for position, slot in enumerate(slots(probe))}
    present = jacobian[:, [index[slot] for slot in slots(form)]]
    basis = np.linalg.qr(np.nan_to_num(present / np.abs(present).max(axis=0)))[0]
    residuals = (rows.y - values) * rows.roots
    places, options = [], []
    for path, terms in sums(form):
        own = [index[Slot(path, t, None)] for t in range(len(terms) + 1)]
        effects = jacobian[:, own] * params[own]
        places.append(Place(path, terms, None, (), jacobian[:, own[-1]]))
        if len(terms) > 1 and not path:
            places.append(Place(path, (), (ONE, call(GROUP, *terms)), (), effects.sum(axis=1)))
        for t, term in enumerate(terms):
            if term[1] or path:
                places.append(Place(path, without(terms, t), term, (), effects[:, t]))
                options += [(places[-1], base) for base, _ in term[1]]
    places = random.sample(places, min(len(places), _PLACES - 2))
    for place, base in random.sample(options, min(len(options), _PLACES - len(places))):
        extra = ((base, MINUS_ONE if type(base) is int or random.random() < 0.5 else ONE),)
        places.append(
            place._replace(extra=extra, slope=place.slope * problem.values(((ONE, extra),)))
        )
    places = [place for place in places if 0 < np.abs(place.slope).max() < np.inf]
    return residuals - basis @ (residuals @ basis), basis, places


def _with_every_coefficient(form: Form) -> Form:
    """Make each coefficient a parameter, and end each sum with one that is zero."""

    def inside(base: int | tuple) -> int | tuple:
        return base if isinstance(base, int) else (base[0], *map(_with_every_coefficient, base[1:]))

    terms = [(float(c), tuple([(inside(b), p) for b, p in factors])) for c, factors in form]
    return (*terms, (0.0, ()))


def _screen(library: Library, slopes: Floats, basis: Floats, residuals: Floats) -> Floats:
    """Return the log of the share of the RSS that each feature leaves, at each place."""
    slopes = (slopes / np.abs(slopes).max(axis=1, keepdims=True)).astype(np.float32)
    slopes[np.abs(slopes) < 1e-7] = 0
    unit = residuals / (np.linalg.norm(residuals) + 1e-300)
    directions = np.vstack([unit, basis.T]).astype(np.float32)
    stacked = (slopes[:, None] * directions).reshape(-1, len(unit))
    overlaps = (stacked @ library.values.T).reshape(len(slopes), len(directions), -1)
    norms = slopes**2 @ library.squares.T
    novel = norms - np.einsum("pkf,pkf->pf", overlaps[:, 1:], overlaps[:, 1:])
    shares = overlaps[:, 0] ** 2 / np.maximum(novel, 1e-5 * norms + np.float32(1e-30))
    return np.log(np.maximum(1 - shares, 1e-4))


def _insertions(
    problem: Problem, place: Place, c: float, factors: Factors, values: Floats, random: Random
) -> Iterator[Form]:
    """Yield replacements for the host that agree to first order, and some that gamble."""
    grammar = problem.grammar
    if random.random() < 0.3:
        factors = loosened(factors, grammar)
    if random.random() < 0.4:
        factors = untied(((ONE, factors),))[0][1]
    if place.host is None:
        yield ((c, factors),)
        return
    coefficient, own = place.host
    yield (place.host, (c * coefficient, own + place.extra + factors))
    if place.extra:
        base, direction = place.extra[0]
        f, power = next((f, p) for f, (b, p) in enumerate(own) if b == base)
        if direction < 0 and (power != 1 or is_free(power)):
            inner = call(GROUP, (ONE, ((base, ONE),)), (c / power, factors), power=power)
            yield ((coefficient, without(own, f) + inner),)
        return
    if factors:
        for multiplier in _multipliers(problem, c, factors, values, random):
            yield ((float(coefficient), own + multiplier),)
        yield ((coefficient / typical_size(values), own + factors),)
        for _ in range(2):
            if random.random() < 0.5:
                factors, values = raised(factors, MINUS_ONE), 1 / values
            shape = random_shape(problem, loosened(factors, grammar), values, random)
            size = typical_size(problem.values(((ONE, shape),)))
            yield ((coefficient / size, loosened(own, grammar) + shape),)


def _multipliers(
    problem: Problem, c: float, factors: Factors, values: Floats, random: Random
) -> Iterator[Factors]:
    """Yield factors near 1 + c·feature, with c held back where it would cross a pole."""
    reach = abs(c) * float(np.abs(values).max())
    for power in (MINUS_ONE, Exact(random.choice((1, 0.5, -0.5, 2, -2)))):
        small = c / power * min(1, 0.8 * abs(power) / reach)
        yield call(GROUP, UNIT, (small, factors), power=power)
    if "exp" in problem.grammar.offered:
        yield call("exp", (c * min(1, 3 / reach), factors))
