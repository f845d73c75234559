"""Interactions without main effects, which a search that starts from parents cannot see."""

from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.splines.knots.grid import KnotGrid, level_counts
from mars.splines.search.candidates import GrowingBasis
from mars.splines.working import Working, spline_design
from mars.terms import Term

_MOST_PROBES = 128  # the screen is quadratic in them
_MOST_LEVELS = 8  # of a category that is screened, since each level is a probe


def add_hidden_parent(basis: GrowingBasis, working: Working, least_gain: float) -> bool:
    """Find the product of two columns that best fits the residual, and add one as a parent."""
    grid, size = basis.grid, len(basis.terms)
    if not 1 < len(grid.variables) <= _MOST_PROBES:
        return False
    probes = _probes(grid)
    if not 1 < len(probes) <= _MOST_PROBES:
        return False
    variables, slots, means = zip(*probes, strict=True)
    terms = [Term((grid.factor(variable, slot),)) for variable, slot, _ in probes]
    design = spline_design(working.rows, [*basis.terms, *terms], grid.rules)
    products, norms = design.total(partial(_pair_sums, basis.factored.solve(), np.array(means)))
    gains = (products**2).sum(axis=0) / np.where(norms > 0, norms, np.inf)
    columns = grid.columns[list(variables)]
    gains[~basis.permissions.may_pair(columns)] = 0
    pair = divmod(int(gains.argmax()), len(probes))
    used = {term.columns for term in basis.terms}
    # With either as a parent, the search has tried the product already.
    if gains[pair] < least_gain or any((columns[probe],) in used for probe in pair):
        return False
    # The more useful of the two, so that the order of the columns does not decide.
    moves = [basis.kernel.main_effect(variables[probe], slots[probe]) for probe in pair]
    basis.take(max(moves, key=lambda move: move.gain))
    return len(basis.terms) > size


def _probes(grid: KnotGrid) -> list[tuple[int, int, float]]:
    """Return the probes, which are each variable's line or levels: variable, slot, mean."""
    summary, probes = grid.summary, []
    centres = (summary.quantiles.mean(axis=1) - summary.low).tolist()
    for variable, column in enumerate(grid.variables.tolist()):
        if column < 0:
            probes.append((variable, 0, summary.missing[~column] / summary.rows))
        elif grid.pivots[variable] >= 0 and not grid.rules.period[column]:
            probes.append((variable, 0, centres[column]))
        elif grid.pivots[variable] < 0 and grid.sizes[variable] <= _MOST_LEVELS + 2:
            shares = level_counts(summary, column) / summary.rows
            levels = np.flatnonzero(shares).tolist()
            for level in levels[: 1 if len(levels) == 2 else None]:
                probes.append((variable, level, shares[level]))
    return probes


def _pair_sums(coefs: Floats, means: Floats, block: Rows) -> tuple:
    """Return Σ w r a b for each response, and Σ w a² b², for all centred probes a and b."""
    residual = block.y - block.matrix[:, : len(coefs)] @ coefs
    probes = block.matrix[:, len(coefs) :].T - means[:, None]
    squares = probes * probes
    weighted = squares
    if block.weight is not None:
        residual, weighted = residual * block.weight[:, None], squares * block.weight
    return np.array([(probes * r) @ probes.T for r in residual.T]), weighted @ squares.T
