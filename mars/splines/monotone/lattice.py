"""A tensor-product basis on a few knots in each column, which loses less to a monotone constraint.

The search scatters its knots, and each product runs on to the edge of the ranges, so constraining
one corner takes many degrees of freedom. On a lattice, a corner can move without the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import product
from math import prod

import numpy as np

from mars.factors import Factor
from mars.splines.knots.grid import KnotGrid
from mars.terms import Hinge, Linear, Term

# A lattice may have this many products for each term that it replaces, and a few more.
_GROWTH, _SPARE = 2.5, 6
_EXTRA_KNOTS = 2  # that a column may get beyond those that the search found

# Returns up to so many hinges of a column, to stand for those that the search found there.
Spacing = Callable[[int, list[Factor], int, KnotGrid], list[Factor]]


def found_knots(column: int, hinges: list[Factor], count: int, grid: KnotGrid) -> list[Factor]:
    """Thin the knots out. They suit a response with real corners."""
    if len({hinge.free_knot for hinge in hinges}) <= count:
        return hinges
    return [hinges[(k + 1) * len(hinges) // (count + 1)] for k in range(count)]


def even_knots(column: int, hinges: list[Factor], count: int, grid: KnotGrid) -> list[Factor]:
    """Take the candidate knots nearest to even quantiles. They suit a smooth response."""
    candidates = grid.knots[grid.slots(int(np.argmax(grid.variables == column)))][1:]
    if not len(candidates):
        return hinges
    quantiles, count = grid.summary.quantiles[column], min(count, len(hinges) + _EXTRA_KNOTS)
    wanted = quantiles[np.arange(1, count + 1) * len(quantiles) // (count + 1)]
    knots = candidates[np.abs(candidates - wanted[:, None]).argmin(axis=1)].tolist()
    guides = hinges or [Hinge(column, 0.0, 1)]
    places = np.array([hinge.knots[0][1] for hinge in guides])
    return [guides[np.abs(places - knot).argmin()].with_knot(knot) for knot in knots]


# The spacings to try, each with the most products in all its lattices together. The fit is cubic in
# those, and slower for even knots, which leave more corners without rows.
SPACINGS: dict[Spacing, int] = {even_knots: 140, found_knots: 300}


def lattice_terms(
    terms: Sequence[Term], forced: int, grid: KnotGrid, columns: Collection[int], spacing: Spacing
) -> list[Term]:
    """Put a lattice in place of each interaction that holds one of the columns."""
    kept, interactions = list(terms[:forced]), defaultdict(list)
    for term in terms[forced:]:
        if term.degree > 1 and any(j in columns for j in term.columns):
            interactions[frozenset(term.columns)].append(term)
        else:
            kept.append(term)
    budgets = [_GROWTH * len(own) + _SPARE for own in interactions.values()]
    share = SPACINGS[spacing] / max(sum(budgets), SPACINGS[spacing])
    lattices = [
        term
        for own, budget in zip(interactions.values(), budgets, strict=True)
        for term in _lattice(own, share * budget, grid, spacing)
    ]
    distinct: dict[frozenset[Factor], Term] = {}
    for term in [*kept, *sorted(lattices, key=lambda term: term.degree)]:
        distinct.setdefault(frozenset(term.factors), term)
    return list(distinct.values())


def _lattice(terms: list[Term], budget: float, grid: KnotGrid, spacing: Spacing) -> list[Term]:
    """Return all products of the terms' factors, with as many knots as the budget allows."""
    used = defaultdict(list)
    for factor in (factor for term in terms for factor in term.factors):
        used[factor.univariate("monotonic_cst").column].append(factor)
    best = None
    for count in range(1, int(budget)):
        axes = [_axis(j, used[j], count, grid, spacing) for j in sorted(used)]
        if prod(map(len, axes)) > budget or axes == best:
            break
        best = axes
    if best is None:
        return terms
    choices = product(*([None, *axis] for axis in best))
    return [Term(tuple(filter(None, factors))) for factors in choices]


def _axis(
    j: int, factors: list[Factor], count: int, grid: KnotGrid, spacing: Spacing
) -> list[Factor]:
    """Return the column's line, up to `count` hinges, and its factors of other kinds."""
    others = [f for f in dict.fromkeys(factors) if not (f.is_line or f.free_knot)]
    if len(others) == len(set(factors)):
        return others
    hinges = sorted((f for f in factors if f.free_knot), key=lambda f: (f.free_knot, f.trend))
    by_knot = {hinge.free_knot: hinge for hinge in spacing(j, hinges, count, grid)}
    return [Linear(j, float(grid.summary.low[j])), *by_knot.values(), *others]
