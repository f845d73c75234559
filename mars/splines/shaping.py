"""Gives the chosen terms the shape that was asked for: smooth, monotone, or both."""

from mars.splines.coefficients import fit_coefficients
from mars.splines.cone import Cone
from mars.splines.grid import KnotGrid
from mars.splines.monotone import fit_monotone, link_directions
from mars.splines.settings import Settings
from mars.splines.smoothing import smoothed
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit
from mars.terms import Term


def fit_shaped(
    working: Working, basis: Factored, grid: KnotGrid, settings: Settings
) -> tuple[tuple[Term, ...], BayesianFit]:
    """Return the final terms, the constant first, and their fit."""
    directions = link_directions(working.family, settings.constraints.monotone)
    if settings.smooth:
        basis = working.factorise(smoothed(basis.terms, grid, directions))
    if not directions:
        return basis.terms, fit_coefficients(working, basis, settings)
    return basis.terms, fit_monotone(working, basis, Cone(basis.terms, grid, directions), settings)
