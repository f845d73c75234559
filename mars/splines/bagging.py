"""The mean of fits on random subsets of the rows, as one sum of terms."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.splines.grid import KnotGrid
from mars.splines.rows import Part, Rows
from mars.splines.selection import Selection, select_terms
from mars.splines.settings import Settings
from mars.splines.shaping import fit_shaped
from mars.terms import CONSTANT, Term

_SHARE = 0.8  # of the rows in a bag, without repeats, which GCV would count as evidence


class Bagged(NamedTuple):
    terms: tuple[Term, ...]
    coefs: Floats  # (bags, terms, outputs)


def fit_bags(rows: Rows, grid: KnotGrid, whole: Selection, settings: Settings) -> Bagged:
    each = replace(settings, noise_groups=1)
    places: dict[Term, int] = {CONSTANT: 0}
    fits = []
    for bag in range(settings.n_bags):
        sample = rows.derive(partial(_sampled, (settings.seed, bag)))
        selection = select_terms(sample, grid, whole.working.family, each)
        terms, found = fit_shaped(selection.working, selection.chosen, grid, each)
        fits.append(([places.setdefault(term, len(places)) for term in terms], found.fit.coefs))
    coefs = np.zeros((len(fits), len(places), len(whole.working.scale)))
    for bag, (columns, values) in enumerate(fits):
        coefs[bag, columns] = values
    return Bagged(tuple(places), coefs)


def _sampled(seed: tuple[int, int], part: Part) -> Part:
    """Give the rows left out no weight, so that the binning is shared."""
    rows = len(part.y)
    ranks = np.random.default_rng([*seed, part.number]).permutation(rows)
    kept = (ranks < _SHARE * rows).astype(float)
    weight, counts = (kept if each is None else each * kept for each in (part.weight, part.counts))
    return part._replace(weight=weight, counts=counts)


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
