"""The mean of fits on random subsets of the rows, as one sum of terms.

Rows are drawn by what they hold, not by where they stand. So a bag is the same in any
order of rows and columns, any units and any coding of levels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Bools, Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.estimation.bounds import MARGINS
from mars.splines.estimation.constrained import fit_shaped
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import select_terms
from mars.splines.settings import Settings
from mars.splines.working import Factored, Working, start_working, unbounded
from mars.stats.dependence import scrambled
from mars.stats.design import row_sum, weighted_gram
from mars.stats.evidence import column_variances
from mars.stats.linalg import Cholesky
from mars.stats.solvers import LinearFit
from mars.tables import Schema
from mars.terms import Term, TermSet, used_columns

_MOST_SEARCHES = 3  # for a bag; if each goes wild on other rows, the single fit takes its place
_SHARE = 0.85  # of the rows in a bag, without repeats, which GCV would count as evidence
_FEW_ROWS = 1000  # below this, chance would make bags of very unequal size
_STEPS = 1e6 * np.pi  # in the range of y; irrational, so that round values lie far from an edge


class Estimate(NamedTuple):
    terms: tuple[Term, ...]
    coefs: Floats
    unscaled_covariance: Floats
    deviance: Floats
    stability: Floats | None = None  # of each column's effect among the bags
    thresholds: Floats | None = None  # if not the single fit's, between ordered classes


class _Keyed(NamedTuple):
    rows: Rows
    keys: Any
    pinned: Bools  # in every bag


def fit_bags(rows: Partitioned, working: Working, chosen: Factored, single: LinearFit) -> Estimate:
    """Return the mean of the bags, given the terms and their fit on all the rows."""
    settings, grid, places = replace(working.settings, noise_groups=1), working.grid, TermSet()
    keyed, fits, cuts = with_keys(rows, working.grid), [], []
    for salt, own in bags_of(settings, grid.schema):
        for _ in range(_MOST_SEARCHES):
            sample = keyed.map(partial(sampled, salt))
            selection = select_terms(
                start_working(sample, grid, working.family, own, working.charges)
            )
            terms, found = fit_shaped(selection.working, selection.chosen)
            equation = unbounded(terms, found.fit.coefs, grid.rules)
            if not (pinned := _with_strays_pinned(keyed, sample, equation)):
                break
            keyed = pinned
        else:
            terms, found = fit_shaped(working, chosen)
        values = found.fit.coefs
        fits.append((places.add(terms), values))
        cuts.append(found.fit.family.thresholds)
    terms, coefs = places.terms, np.zeros((len(fits), len(places.terms), len(working.scale)))
    for bag, (columns, values) in enumerate(fits):
        coefs[bag, columns] = values
    mean, gram = coefs.mean(axis=0), working.sums(terms)[0]
    # The bags' terms overlap, so a ridge sets the scale, and the single fit the total variance.
    ridge = 1e-3 * gram[0, 0] * column_variances(gram)
    ridge[0] = 0
    inverse = Cholesky(gram + np.diag(ridge)).inverse()
    inverse *= len(single.coefs) / (inverse * gram).sum()
    thresholds = np.mean(cuts, axis=0)
    deviance = working.deviance_of(terms, mean, single.family.with_thresholds(thresholds))
    stability = effect_stability(working, terms, coefs, gram)
    covariance = np.array([inverse] * len(deviance))
    return Estimate(terms, mean, covariance, deviance, stability, thresholds)


def bags_of(settings: Settings, schema: Schema) -> Iterator[tuple[np.uint64, Settings]]:
    """Yield the salt that draws each bag's rows, and its own degree and share of the new columns.

    Bags that differ in more than their rows err further apart, and so average better.
    """
    salts = np.random.SeedSequence(settings.seed).generate_state(settings.n_bags, np.uint64)
    forced = settings.constraints.forced
    new = sorted(schema.generated - used_columns(forced), reverse=True)  # the score first
    for number, salt in enumerate(salts):
        # The bits of the bag's number take the combinations in turn.
        degree = max([2 + number % 2, *(term.degree for term in forced)])
        barred = tuple(j for k, j in enumerate(new) if number >> (1 + k % 2) & 1)
        degree = degree if settings.free_degree else settings.max_degree
        yield salt, replace(settings, max_degree=degree, barred=barred)


def _with_strays_pinned(
    keyed: Partitioned, sample: Partitioned, equation: SplineEquation
) -> Partitioned | None:
    """Put in every bag the rows on which this bag's fit goes wild. Return None if there are none.

    A row with a wild cell decides which terms are safe, so a search must see it.
    """

    def ends(part: Rows) -> tuple:
        eta, held = equation.evaluate(part.matrix), part.weight[:, None] > 0
        own = eta.min(0, initial=np.inf, where=held), eta.max(0, initial=-np.inf, where=held)
        return *own, eta.min(0), eta.max(0)

    lows, highs, least, most = np.swapaxes(sample.gather(ends), 0, 1)
    reach = MARGINS["bounded"] * (highs.max(0) - lows.min(0))
    floor, ceiling = lows.min(0) - reach, highs.max(0) + reach
    if (least >= floor).all() and (most <= ceiling).all():
        return None

    def pin(part: _Keyed) -> _Keyed:
        eta = equation.evaluate(part.rows.matrix)
        return part._replace(pinned=part.pinned | ((eta < floor) | (eta > ceiling)).any(axis=1))

    return keyed.map(pin)


def effect_stability(
    working: Working, terms: Sequence[Term], coefs: Floats, gram: Floats
) -> Floats:
    """Return, for each column, the share of its effect's variance on which the bags agree."""
    schema, used = working.grid.schema, used_columns(terms)
    centred = gram - np.outer(gram[0], gram[0]) / gram[0, 0]
    stability = np.full(len(schema.given.columns), np.nan)
    features = [schema.sources(term.columns) for term in terms]
    indirect = schema.sources(used & schema.generated)
    for column in schema.sources(used):
        own = [m for m, each in enumerate(features) if column in each]
        if column in indirect:  # those terms hold other columns' effects too
            picked = [0, *own]
            each = unbounded([terms[m] for m in picked], coefs[:, picked, 0].T, working.grid.rules)
            sums, products = working.rows.total(partial(_effect_sums, each, working.grid, column))
            shared = products - np.outer(sums, sums) / working.weight
        else:
            effects = coefs[:, own]
            shared = np.einsum("amr,bmr->ab", effects, centred[np.ix_(own, own)] @ effects)
        if shared.trace() > 0:
            stability[column] = np.clip(shared.mean() / shared.diagonal().mean(), 0, 1)
    return stability


def _effect_sums(bags: SplineEquation, grid: KnotGrid, column: int, part: Rows) -> tuple:
    """Sum what each bag's fit loses when the column is put at its median, and their products."""
    table = part.matrix[:, : len(grid.schema.given.columns)].astype(float, order="F")
    table[:, column] = grid.summary.median[column]
    effects = bags.evaluate(part.matrix) - bags.evaluate(grid.schema.completed(table))
    return row_sum(effects, part.weight), weighted_gram(effects, part.weight)


def with_keys(rows: Partitioned, grid: KnotGrid) -> Partitioned:
    lows, highs = zip(*rows.gather(lambda p: (p.y.min(axis=0), p.y.max(axis=0))), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    return rows.map(partial(_keyed, grid, low, np.where(high > low, high - low, 1)))


def _keyed(grid: KnotGrid, low: Floats, span: Floats, part: Rows) -> _Keyed:
    """Give each row a 64-bit key of its own, from a hash of its ranks and its response."""
    keys = np.zeros(len(part.y), np.uint64)
    for steps in np.rint((part.y - low) / span * _STEPS).T:
        keys = scrambled(keys + steps.astype(np.uint64))
    for j, values in enumerate(part.matrix.T[: len(grid.schema.given.columns)]):
        counts = grid.summary.level_counts[j]
        if counts is None or grid.schema.columns[j].kind == "ordered":
            marks = grid.summary.quantiles[j].searchsorted(values)
        else:  # a level is known by its count, since its code is arbitrary
            marks = np.append(counts, 0)[np.fmin(values, len(counts)).astype(np.intp)]
        keys += scrambled(marks)
    return _Keyed(part, scrambled(keys) + _repeats(keys), np.zeros(len(keys), bool))


def sampled(salt: np.uint64, keyed: _Keyed) -> Rows:
    """Return the rows, with no weight on those left out of a bag, so that the binning is shared."""
    part, keys, pinned = keyed
    draws = scrambled(keys ^ salt) / 2.0**64
    drawn = draws <= (np.quantile(draws, _SHARE) if len(draws) < _FEW_ROWS else _SHARE)
    kept = (drawn | pinned) * 1.0
    weight, counts = (kept if each is None else each * kept for each in (part.weight, part.counts))
    return part._replace(weight=weight, counts=counts)


def _repeats(keys: Any) -> Any:
    """Return how many other rows of the same key come first, so that equal rows are drawn apart."""
    order = np.argsort(keys)
    ordered, places = keys[order], np.arange(len(keys))
    repeats = np.empty_like(keys)
    repeats[order] = places - np.maximum.accumulate(places * (ordered != np.roll(ordered, 1)))
    return repeats
