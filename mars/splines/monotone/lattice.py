"""Every product of a few knots in each column: a basis with room to be monotone.

The search scatters its knots, and each product runs on to the edge of the ranges. To keep a sum
of those from turning round in some corner takes most of its freedom. On a lattice, a corner can
be put right without moving the rest.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import product
from math import prod

import numpy as np

from mars.splines.knots.grid import KnotGrid
from mars.terms import Factor, Hinge, Linear, Term

# A lattice may have this many products for each term that it replaces, and a few more.
_GROWTH, _SPARE = 2.5, 6
_EXTRA_KNOTS = 2  # that a column may get beyond those that the search found

# Returns up to so many hinges of a column, to stand for those that the search found there.
Spacing = Callable[[int, list[Hinge], int, KnotGrid], list[Hinge]]


def found_knots(column: int, hinges: list[Hinge], count: int, grid: KnotGrid) -> list[Hinge]:
    """Thin the knots out. They suit a response with real corners."""
    if len({hinge.knot for hinge in hinges}) <= count:
        return hinges
    return [hinges[(k + 1) * len(hinges) // (count + 1)] for k in range(count)]


def even_knots(column: int, hinges: list[Hinge], count: int, grid: KnotGrid) -> list[Hinge]:
    """Take the candidate knots nearest to even quantiles. They suit a smooth response."""
    candidates = grid.knots[grid.slots(int(np.argmax(grid.variables == column)))][1:]
    if not len(candidates):
        return hinges
    quantiles, count = grid.summary.quantiles[column], min(count, len(hinges) + _EXTRA_KNOTS)
    wanted = quantiles[np.arange(1, count + 1) * len(quantiles) // (count + 1)]
    knots = candidates[np.abs(candidates - wanted[:, None]).argmin(axis=1)].tolist()
    guides = hinges or [Hinge(column, 0.0, 1)]
    return [Hinge(column, t, min(guides, key=lambda h: abs(h.knot - t)).side) for t in knots]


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
    rooms = [_GROWTH * len(own) + _SPARE for own in interactions.values()]
    share = SPACINGS[spacing] / max(sum(rooms), SPACINGS[spacing])
    lattices = [
        term
        for own, room in zip(interactions.values(), rooms, strict=True)
        for term in _lattice(own, share * room, grid, spacing)
    ]
    distinct: dict[frozenset[Factor], Term] = {}
    for term in [*kept, *sorted(lattices, key=lambda term: term.degree)]:
        distinct.setdefault(frozenset(term.factors), term)
    return list(distinct.values())


def _lattice(terms: list[Term], room: float, grid: KnotGrid, spacing: Spacing) -> list[Term]:
    """Return all products of the terms' factors, with as many knots as there is room for."""
    used = defaultdict(list)
    for factor in (factor for term in terms for factor in term.factors):
        used[factor.column].append(factor)
    best = None
    for count in range(1, int(room)):
        axes = [_axis(used[j], count, grid, spacing) for j in sorted(used)]
        if prod(map(len, axes)) > room or axes == best:
            break
        best = axes
    if best is None:
        return terms
    choices = product(*([None, *axis] for axis in best))
    return [Term(tuple(filter(None, factors))) for factors in choices]


def _axis(factors: list[Factor], count: int, grid: KnotGrid, spacing: Spacing) -> list[Factor]:
    """Return the column's line, up to `count` hinges, and its factors of other kinds."""
    others: list[Factor] = [f for f in dict.fromkeys(factors) if not isinstance(f, Hinge | Linear)]
    if not any(isinstance(f, Hinge | Linear) for f in factors):
        return others
    hinges = sorted((f for f in factors if isinstance(f, Hinge)), key=lambda f: (f.knot, f.side))
    j = factors[0].column
    by_knot = {hinge.knot: hinge for hinge in spacing(j, hinges, count, grid)}
    return [Linear(j, float(grid.summary.low[j])), *by_knot.values(), *others]
