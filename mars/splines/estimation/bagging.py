"""The mean of fits on random subsets of the rows, as one sum of terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.estimation.sampling import draw_bags
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import Selection, select_terms
from mars.splines.settings import Settings
from mars.tables import Schema
from mars.terms import CONSTANT, Term

_WILD = 1.1  # times the constant's loss


class Bagged(NamedTuple):
    terms: tuple[Term, ...]
    coefs: Floats  # (bags, terms, outputs)


def fit_bags(
    rows: Partitioned, schema: Schema, grid: KnotGrid, whole: Selection, settings: Settings
) -> Bagged:
    each = replace(settings, noise_groups=1)
    places: dict[Term, int] = {CONSTANT: 0}
    fits = []
    for sample in draw_bags(rows, schema, grid.summary, settings.seed, settings.n_bags):
        terms, values = _fit_bag(sample, grid, whole, each)
        fits.append(([places.setdefault(term, len(places)) for term in terms], values))
    coefs = np.zeros((len(fits), len(places), len(whole.working.scale)))
    for bag, (columns, values) in enumerate(fits):
        coefs[bag, columns] = values
    return Bagged(tuple(places), coefs)


def _fit_bag(
    sample: Partitioned, grid: KnotGrid, whole: Selection, settings: Settings
) -> tuple[tuple[Term, ...], Floats]:
    """Return a bag's terms and coefficients. If those go wild on the other rows, use all rows."""
    start = whole.start
    selection = select_terms(sample, grid, whole.working.family, settings)
    terms, found = fit_shaped(selection.working, selection.chosen, grid, settings)
    with np.errstate(all="ignore"):
        loss = start.deviance_of(terms, found.fit.coefs, start.family) @ start.scale**2
    if not loss <= _WILD * (start.empty_loss if start.family.least_squares else start.deviance):
        chosen = selection.chosen.terms
        working = start if start.family.least_squares else start.refit(chosen, None)
        terms, found = fit_shaped(working, working.factorise(chosen), grid, settings)
    return terms, found.fit.coefs


def effect_stability(bagged: Bagged, gram: Floats, columns: int) -> Floats:
    """Return, for each column, the share of its effect's variance on which the bags agree."""
    centred = gram - np.outer(gram[0], gram[0]) / gram[0, 0]
    stability = np.full(columns, np.nan)
    for column in {column for term in bagged.terms for column in term.columns}:
        own = [m for m, term in enumerate(bagged.terms) if column in term.columns]
        effects = bagged.coefs[:, own]
        shared = np.einsum("amr,bmr->ab", effects, centred[np.ix_(own, own)] @ effects)
        if shared.trace() > 0:
            stability[column] = np.clip(shared.mean() / shared.diagonal().mean(), 0, 1)
    return stability
