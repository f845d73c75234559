"""Writing the same equation in terms that do not cancel each other. No prediction changes."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mars.arrays import Floats
from mars.factors import Factor
from mars.spline_equation import evaluate_terms
from mars.splines.estimation.bagging import Estimate
from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Settings
from mars.terms import Linear, Ramp, Term

_FAR = 100  # ranges from zero, where the intercept would cancel a line through it


class _Rewriting:
    """The terms so far, and the matrix that gives their coefficients from the first ones."""

    def __init__(self, estimate: Estimate) -> None:
        self.terms, self.coefs = list(estimate.terms), estimate.coefs.copy()
        self.change = np.eye(len(self.terms))

    def move(self, source: int, target: int, share: float) -> None:
        """Add a share of one term's coefficient to another's."""
        for values in self.coefs, self.change:
            values[target] += share * values[source]

    def scale(self, term: int, factor: float) -> None:
        for values in self.coefs, self.change:
            values[term] *= factor


def rewritten(estimate: Estimate, grid: KnotGrid, settings: Settings, sample: Floats) -> Estimate:
    """`sample` holds some typical rows. The constant is the first term."""
    state, given = _Rewriting(estimate), settings.constraints
    _lines_from_zero(state, grid)
    if state.coefs.shape[1] == settings.n_bags == 1 and not (settings.classic or given.monotone):
        _centred_products(state, grid, {frozenset(term.columns) for term in given.forced})
        _ramps(state, grid, {f for term in given.forced for f in term.factors}, sample)
    if (terms := tuple(state.terms)) == estimate.terms:
        return estimate
    covariance = state.change @ estimate.unscaled_covariance @ state.change.T
    return estimate._replace(terms=terms, coefs=state.coefs, unscaled_covariance=covariance)


def _lines_from_zero(state: _Rewriting, grid: KnotGrid) -> None:
    """Write a * (x - origin) as a * x."""
    for m, term in enumerate(state.terms):
        if term.degree != 1 or not term.factors[0].is_line:
            continue
        origin, (j,) = term.factors[0].origin, term.columns
        span = grid.summary.high[j] - grid.summary.low[j]
        if origin and grid.schema.columns[j].kind == "number" and abs(origin) <= _FAR * span:
            state.terms[m] = Term((Linear(j),))
            state.move(m, 0, -origin)


def _centred_products(state: _Rewriting, grid: KnotGrid, forced: set[frozenset[int]]) -> None:
    """Start a product's line at its median, so that the rest of it is the effect on a typical row.

    The search starts lines at their least value, where that effect may be large and opposite.
    """
    places = {_key(term.factors): m for m, term in enumerate(state.terms)}
    for m in sorted(range(len(state.terms)), key=lambda m: -state.terms[m].degree):
        for position in range(state.terms[m].degree if state.terms[m].degree > 1 else 0):
            term = state.terms[m]
            line, rest = term.factors[position], _without(term, position)
            parent, j = places.get(_key(rest)), line.columns[0]
            if not line.is_line or parent is None or frozenset(term.columns) in forced:
                continue
            shift, own = grid.summary.median[j] - line.origin, state.coefs[parent, 0]
            if abs(own + shift * state.coefs[m, 0]) < abs(own) and grid.rules.ranks[j] == 0:
                state.terms[m] = term.with_factor(
                    position, Linear(j, float(grid.summary.median[j]))
                )
                state.move(m, parent, shift)
                if len(rest) == 1:  # the parent may be a line from another origin
                    state.move(
                        m, 0, shift * (state.terms[parent].factors[0].origin - rest[0].origin)
                    )


def _key(factors: tuple[Factor, ...]) -> object:
    """Lone lines on a column are alike, since the intercept makes up for their origins."""
    return factors[0].columns if len(factors) == 1 and factors[0].is_line else frozenset(factors)


def _without(term: Term, position: int) -> tuple[Factor, ...]:
    return term.factors[:position] + term.factors[position + 1 :]


def _ramps(state: _Rewriting, grid: KnotGrid, forced: set[Factor], sample: Floats) -> None:
    """Write two giant hinges that make a step as a ramp, and what is left of the outer one.

    A giant varies more than the whole equation.
    """
    coefs, pairs = state.coefs[:, 0], list(_neighbours(state.terms, forced))
    if not any(coefs[inner] * coefs[outer] < 0 for inner, outer, *_ in pairs):
        return
    values = evaluate_terms(state.terms, grid.rules, sample)
    sizes = values.std(axis=0) / max((values @ coefs).std(), 1e-300)
    for inner, outer, position, ramp in pairs:
        first, second = coefs[[inner, outer]] * sizes[[inner, outer]]
        if first * second < 0 and min(abs(first), abs(second)) > 1:
            state.terms[inner] = state.terms[inner].with_factor(position, ramp)
            state.move(inner, outer, 1.0)
            state.scale(inner, abs(ramp.end - ramp.start))
            sizes[inner] = 0  # it no longer pairs with a hinge


def _neighbours(terms: list[Term], forced: set[Factor]) -> Iterator[tuple[int, int, int, Ramp]]:
    """Yield terms that differ only in a hinge's knot, its position in the first, and their gap."""
    alike = defaultdict(list)
    for m, term in enumerate(terms):
        for position, factor in enumerate(term.factors):
            if (knot := factor.free_knot) and factor not in forced:
                key = knot[0], factor.trend, frozenset(_without(term, position))
                alike[key].append((knot[1] * factor.trend, m, position))
    for (j, side, _), hinges in alike.items():
        for (start, inner, position), (end, outer, _) in pairwise(sorted(hinges)):
            yield inner, outer, position, Ramp(j, start * side, end * side)
