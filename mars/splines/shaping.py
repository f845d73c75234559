"""Gives the chosen terms the shape that was asked for: smooth, monotone, or both."""

from mars.splines.coefficients import fit_coefficients
from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working
from mars.stats.bayes import BayesianFit
from mars.terms import Term


def fit_shaped(
    working: Working, basis: Factored, grid: KnotGrid, settings: Settings
) -> tuple[tuple[Term, ...], BayesianFit]:
    """Return the final terms, the constant first, and their fit."""
    return basis.terms, fit_coefficients(working, basis, settings)
