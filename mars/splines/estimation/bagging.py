"""The mean of fits on random subsets of the rows, as one sum of terms.

Rows are drawn by what they hold, not by where they stand. So a bag is the same in any
order of rows and columns, any units and any coding of levels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import Selection, select_terms
from mars.splines.settings import Settings
from mars.splines.working import Working, start_working
from mars.stats.evidence import column_variances
from mars.stats.linalg import Cholesky
from mars.stats.solvers import LinearFit
from mars.terms import CONSTANT, Term, used_columns

_WILD = 1.1  # times the constant's loss
_SHARE = 0.8  # of the rows in a bag, without repeats, which GCV would count as evidence
_FEW_ROWS = 1000  # below this, chance would make bags of very unequal size
_STEPS = 1e6 * np.pi  # in the range of y; irrational, so that round values lie far from an edge


class Estimate(NamedTuple):
    terms: tuple[Term, ...]
    coefs: Floats
    unscaled_covariance: Floats
    deviance: Floats
    stability: Floats | None = None  # of each column's effect among the bags


def fit_bags(rows: Partitioned, whole: Selection, single: LinearFit) -> Estimate:
    """Return the mean of the bags, given the selection and the fit on all the rows."""
    working, places = whole.working, {CONSTANT: 0}
    start = replace(whole.start, settings=replace(working.settings, noise_groups=1))
    fits = []
    for sample in draw_bags(rows, working.grid, working.settings):
        problem = start_working(sample, start.grid, working.family, start.settings)
        terms, values = _fit_bag(problem, start)
        fits.append(([places.setdefault(term, len(places)) for term in terms], values))
    terms, coefs = tuple(places), np.zeros((len(fits), len(places), len(working.scale)))
    for bag, (columns, values) in enumerate(fits):
        coefs[bag, columns] = values
    mean, gram = coefs.mean(axis=0), working.sums(terms)[0]
    # The bags' terms overlap, so a ridge sets the scale, and the single fit the total variance.
    ridge = 1e-3 * gram[0, 0] * column_variances(gram)
    ridge[0] = 0
    inverse = Cholesky(gram + np.diag(ridge)).inverse()
    inverse *= len(single.coefs) / (inverse * gram).sum()
    deviance = working.deviance_of(terms, mean, single.family)
    stability = _effect_stability(terms, coefs, gram, len(working.grid.schema.columns))
    return Estimate(terms, mean, np.array([inverse] * len(deviance)), deviance, stability)


def _fit_bag(bag: Working, start: Working) -> tuple[tuple[Term, ...], Floats]:
    """Return a bag's terms and coefficients. If those go wild on the other rows, use all rows."""
    selection = select_terms(bag)
    terms, found = fit_shaped(selection.working, selection.chosen)
    with np.errstate(all="ignore"):
        loss = start.deviance_of(terms, found.fit.coefs, start.family) @ start.scale**2
    if not loss <= _WILD * (start.empty_loss if start.family.least_squares else start.deviance):
        chosen = selection.chosen.terms
        working = start if start.family.least_squares else start.refit(chosen, None)
        terms, found = fit_shaped(working, working.factorise(chosen))
    return terms, found.fit.coefs


def _effect_stability(terms: Sequence[Term], coefs: Floats, gram: Floats, columns: int) -> Floats:
    """Return, for each column, the share of its effect's variance on which the bags agree."""
    centred = gram - np.outer(gram[0], gram[0]) / gram[0, 0]
    stability = np.full(columns, np.nan)
    for column in used_columns(terms):
        own = [m for m, term in enumerate(terms) if column in term.columns]
        effects = coefs[:, own]
        shared = np.einsum("amr,bmr->ab", effects, centred[np.ix_(own, own)] @ effects)
        if shared.trace() > 0:
            stability[column] = np.clip(shared.mean() / shared.diagonal().mean(), 0, 1)
    return stability


def draw_bags(rows: Partitioned, grid: KnotGrid, settings: Settings) -> Iterator[Partitioned]:
    """Yield the rows, with no weight on those left out of a bag, so that the binning is shared."""
    lows, highs = zip(*rows.gather(lambda p: (p.y.min(axis=0), p.y.max(axis=0))), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    keyed = rows.map(partial(_keyed, grid, low, np.where(high > low, high - low, 1)))
    for salt in np.random.SeedSequence(settings.seed).generate_state(settings.n_bags, np.uint64):
        yield keyed.map(partial(_sampled, salt))


def _keyed(grid: KnotGrid, low: Floats, span: Floats, part: Rows) -> tuple[Rows, Any]:
    """Give each row a 64-bit key of its own, from a hash of its ranks and its response."""
    keys = np.zeros(len(part.y), np.uint64)
    for steps in np.rint((part.y - low) / span * _STEPS).T:
        keys = _scrambled(keys + steps.astype(np.uint64))
    for j, values in enumerate(part.matrix.T):
        counts = grid.summary.level_counts[j]
        if counts is None or grid.schema.columns[j].kind == "ordered":
            marks = grid.summary.quantiles[j].searchsorted(values)
        else:  # a level is known by its count, since its code is arbitrary
            marks = np.append(counts, 0)[np.fmin(values, len(counts)).astype(np.intp)]
        keys += _scrambled(marks)
    return part, _scrambled(keys) + _repeats(keys)


def _sampled(salt: np.uint64, keyed: tuple[Rows, Any]) -> Rows:
    part, keys = keyed
    draws = _scrambled(keys ^ salt) / 2.0**64
    kept = (draws <= (np.quantile(draws, _SHARE) if len(draws) < _FEW_ROWS else _SHARE)) * 1.0
    weight, counts = (kept if each is None else each * kept for each in (part.weight, part.counts))
    return part._replace(weight=weight, counts=counts)


def _repeats(keys: Any) -> Any:
    """Return how many other rows of the same key come first, so that equal rows are drawn apart."""
    order = np.argsort(keys)
    ordered, places = keys[order], np.arange(len(keys))
    repeats = np.empty_like(keys)
    repeats[order] = places - np.maximum.accumulate(places * (ordered != np.roll(ordered, 1)))
    return repeats


def _scrambled(values: Any) -> Any:
    """Hash whole numbers to 64 bits."""
    bits = values.astype(np.uint64) + np.uint64(1)
    for _ in range(3):
        bits *= np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(32)
    return bits
