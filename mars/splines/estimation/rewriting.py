"""Writing the same equation in terms that span the same, and do not cancel each other."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mars.arrays import Floats
from mars.factors import Factor
from mars.splines.knots.grid import KnotGrid
from mars.splines.working import Factored, Working, triangulated
from mars.terms import Linear, Ramp, Term

_FAR = 100  # ranges from zero, where the intercept would cancel a line through it


class _Rewriting:
    """The terms so far, and the matrix that gives their coefficients from the first ones."""

    def __init__(self, terms: tuple[Term, ...], coefs: Floats) -> None:
        self.terms, self.coefs, self.change = list(terms), coefs.copy(), np.eye(len(terms))

    def move(self, source: int, target: int, share: float) -> None:
        """Add a share of one term's coefficient to another's."""
        for values in self.coefs, self.change:
            values[target] += share * values[source]

    def scale(self, term: int, factor: float) -> None:
        for values in self.coefs, self.change:
            values[term] *= factor


def without_cancelling(working: Working, basis: Factored) -> Factored:
    """Centre products, and join hinges into ramps. The prior then shrinks the terms as written."""
    settings, forced = working.settings, working.settings.constraints.forced
    if len(working.scale) > 1 or settings.n_bags > 1 or settings.classic:
        return basis
    state = _Rewriting(basis.terms, basis.solve())
    _centred_products(state, working.grid, {frozenset(term.columns) for term in forced})

    def root() -> Floats:
        return np.linalg.solve(state.change.T, basis.factor)

    if pairs := list(_neighbours(state.terms, {f for term in forced for f in term.factors})):
        spread = max(np.linalg.norm(basis.projections[1:]), 1e-300)
        _ramps(state, pairs, np.linalg.norm(root()[:, 1:], axis=1) / spread)
    if all(map(operator.is_, state.terms, basis.terms, strict=True)):
        return basis
    return triangulated(state.terms, root(), basis.projections)


def with_plain_lines(
    terms: tuple[Term, ...], coefs: Floats, covariance: Floats, grid: KnotGrid
) -> tuple[tuple[Term, ...], Floats, Floats]:
    """Write a * (x - origin) as a * x. Return the terms, coefficients and covariance."""
    state = _Rewriting(terms, coefs)
    for m, term in enumerate(state.terms):
        if term.degree != 1 or not term.factors[0].is_line:
            continue
        origin, (j,) = term.factors[0].origin, term.columns
        span = grid.summary.high[j] - grid.summary.low[j]
        if origin and grid.schema.columns[j].kind == "number" and abs(origin) <= _FAR * span:
            state.terms[m] = Term((Linear(j),))
            state.move(m, 0, -origin)
    if all(map(operator.is_, state.terms, terms, strict=True)):
        return terms, coefs, covariance
    covariance = state.change @ covariance @ state.change.T
    return tuple(state.terms), state.coefs, covariance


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


def _ramps(state: _Rewriting, pairs: list[tuple[int, int, int, Ramp]], sizes: Floats) -> None:
    """Write two giant hinges that make a step as a ramp, and what is left of the outer one.

    A giant varies more than the whole equation. `sizes` are the terms' deviations over that one's.
    """
    coefs = state.coefs[:, 0]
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
