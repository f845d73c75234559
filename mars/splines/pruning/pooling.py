"""Choosing the categories that become one shrunk effect, in place of subsets of their levels.

The effects are an offset to the other terms. As a column of the basis, least squares would undo
their shrinkage.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.knots.grid import level_counts
from mars.splines.pruning.backward import Backward, prune
from mars.splines.pruning.levels import Levels, by_level, level_sums, rounded, sum_of_effects
from mars.splines.pruning.uneven_noise import is_exact
from mars.splines.working import Factored, Working
from mars.stats.errors import LevelErrors
from mars.stats.linalg import Cholesky
from mars.stats.mixed import LevelFit, LevelSums, fit_levels, gains_beside
from mars.terms import Term, used_columns

_LEAST_LEVELS = 4  # with fewer, two subsets say everything
_SEARCH_EDF = 2.0  # for the choice of a category, and the size of its effect
_VALUE_EDF = 0.25  # for each distinct value that the reader sees, so that near ties go to fewer
_SUSPECT = 2.0  # standard errors of the residuals' chi-squared, for a category in no term
_MOST_RIVALS = 64  # each is a column of the sums over levels
_LONGEST_STEP = 1.5  # of a value under a log or a logit, where a whole Newton step can overshoot
_MOST_STEPS = 8


class Pooled(NamedTuple):
    working: Working  # with the effects in its offset
    terms: tuple[Term, ...]  # the others
    loss: float
    inflations: dict[Term, float]  # what chance gives each, where pruning has measured that
    effects: dict[int, Levels]  # by column

    @classmethod
    def of(cls, path: Backward, effects: dict[int, Levels]) -> Pooled:
        working, basis = path.working, path.basis.first(path.size)
        inflations = dict(zip(path.basis.terms, path.inflation.tolist(), strict=False))
        return cls(working, basis.terms, _loss(working, basis), inflations, effects)

    @property
    def basis(self) -> Factored:
        return self.working.factorise(self.terms)

    @property
    def edf(self) -> float:
        """C of GCV."""
        complexity = self.working.complexity
        inflations = [self.inflations.get(t) or self.working.inflation(t) for t in self.terms]
        first = complexity.first * (len(self.terms) == 1 and bool(self.effects))
        new = complexity.per_column * len(self.effects.keys() - used_columns(self.terms))
        own = np.diff(complexity.along(self.terms), prepend=0) @ inflations
        return float(own + first + new + sum(each.cost for each in self.effects.values()))

    @property
    def room(self) -> float:
        """How many more coefficients the limits on the size allow."""
        settings, taken = self.working.settings, sum(e.effect.size for e in self.effects.values())
        most = min(settings.max_final_terms or inf, settings.max_terms or inf)
        return most - len(self.terms) - taken

    def between_levels(self, terms: Sequence[Term]) -> Floats:
        """Return what the terms' covariance gains because the effects are not known.

        A column that is the same throughout each level is known only from as many levels.
        """
        total = np.zeros((len(terms), len(terms)))
        for j, each in self.effects.items():
            sums = level_sums(self.working, terms, j, None)
            given, free = (Cholesky(x[:-1, :-1]) for x in (sums.gram, sums.absorbed(each.ridge)))
            # An unseen level has the prior's variance, which is the noise's over the ridge.
            total += each.ridge * each.errors.variances[-2] * (free.inverse() - given.inverse())
        return total

    def with_offset(self, rows: Partitioned) -> Partitioned:
        total = sum_of_effects(list(self.effects.values()), self.working.grid.rules)
        return rows.map(partial(_with_offset, total))


def pooled(path: Backward) -> Pooled | None:
    """Pool each category that the criterion prefers so. Return None if there is none."""
    plain, forced = path.working, path.forced
    if not _may_pool(plain):
        return None
    first = best = Pooled.of(path, {})
    for j in _suspects(first, path.basis.first(path.size), forced):
        terms = *best.terms, *_rivals(best, j)
        sums, options = level_sums(best.working, terms, j, None), [best]
        degrees = [t.degree * (j in t.columns) * (m >= forced) for m, t in enumerate(best.terms)]
        # Its subsets may leave every term, or only the main effect.
        for gone in [degrees, [1]] if max(degrees) > 1 else [[1]]:
            kept = [m for m, degree in enumerate(degrees) if not degree or degree not in gone]
            options.append(_with_rivals(best, j, sums, terms, kept))
        scores = [best.working.score(o.loss, o.edf) if o.room >= 0 else inf for o in options]
        if choice := int(np.argmin(scores)):
            best = _settled(plain, options[choice], j)
    if not best.effects:
        return None
    best = _backfitted(plain, best)
    best = _backfitted(plain, Pooled.of(prune(best.working, best.basis, forced), best.effects))
    loss = best.loss if plain.family.least_squares else best.working.deviance_like(plain)
    is_better = plain.score(loss, best.edf) < plain.score(first.loss, first.edf)
    return best if is_better and best.room >= 0 else None


def _may_pool(working: Working) -> bool:
    settings, family = working.settings, working.family
    if not settings.prior or settings.pruning != "gcv" or working.complexity.penalty is not None:
        return False
    if len(working.scale) > 1 or settings.noise_groups > 1 or working.separated:
        return False
    is_plain = family.least_squares or (family.link.is_unit_free and not family.weighs_by_residual)
    return is_plain and bool((working.grid.pivots < 0).any())


def _suspects(state: Pooled, basis: Factored, forced: int) -> list[int]:
    """Return the categories that are in use or that the residuals follow, the largest first."""
    working, grid = state.working, state.working.grid
    slots = zip(grid.variables.tolist(), grid.sizes.tolist(), grid.pivots.tolist(), strict=True)
    given = used_columns(term for term in state.terms[:forced] if term.size > 1)
    sizes = {
        j: n for j, n, pivot in slots if pivot < 0 and n - 2 >= _LEAST_LEVELS and j not in given
    }
    if not sizes or is_exact(working, state.loss):
        return []

    def sums(part: Rows) -> tuple:
        values = np.column_stack([np.ones(len(part.y)), part.y])
        return tuple(by_level(part.matrix[:, j], n, values, part.weight) for j, n in sizes.items())

    found, noise, used = [], working.noise(state.loss, state.edf), used_columns(state.terms)
    for j, each in zip(sizes, working.residuals(basis).total(sums), strict=True):
        weights, totals = each[each[:, 0] > 0].T
        excess = (totals**2 / weights).sum() / (noise * _inflation(working, j)) - len(weights)
        if j in used or excess > _SUSPECT * np.sqrt(2 * len(weights)):
            found.append((-len(weights), -excess, j))
    return [j for *_, j in sorted(found)]


def _rivals(state: Pooled, column: int) -> list[Term]:
    """Return lines and levels of other columns, which this one's subsets may have kept out.

    A district or a school's funding says something of a new school, and the school's name does not.
    """
    grid, found = state.working.grid, list[Term]()
    size = len(grid.schema.columns[column].levels)
    for variable in np.argsort(grid.sizes * (grid.pivots < 0), kind="stable").tolist():
        j, slots = int(grid.columns[variable]), [0]
        if grid.pivots[variable] < 0:
            slots = np.flatnonzero(level_counts(grid.summary, j)).tolist()
        is_coarser = 2 * len(slots) < size and j not in state.effects and not grid.rules.period[j]
        if j != column and is_coarser and len(found) + len(slots) <= _MOST_RIVALS:
            found += [Term((grid.factor(variable, slot),)) for slot in slots]
    return found


def _with_rivals(
    state: Pooled, column: int, sums: LevelSums, terms: Sequence[Term], kept: list[int]
) -> Pooled:
    """Fit an effect beside the kept terms, and any rival that pays given that effect."""
    used = used_columns(state.terms)
    # The search has seen all that a column does within the levels, unless it is in a product.
    may_enter = (sums.between() > 0.5) | [used.issuperset(term.columns) for term in terms]
    may_enter[: len(state.terms)] = False
    while True:
        rest = state._replace(terms=tuple(terms[m] for m in kept))
        found, fit = _fitted(rest, column, sums.with_columns(kept))
        gains = gains_beside(sums, kept, fit.ridge) * may_enter
        gains[kept] = 0
        if found.room < 1 or not gains[rival := int(gains.argmax())] > 0:
            return found
        price = 2 * (found._replace(terms=(*found.terms, terms[rival])).edf - found.edf)
        if gains[rival] <= price * state.working.noise(found.loss, found.edf):
            return found
        kept = [*kept, rival]


def _inflation(working: Working, column: int) -> float:
    return float(working.charges.effects[column]) if working.charges.dependences else 1.0


def _fitted(state: Pooled, column: int, sums: LevelSums) -> tuple[Pooled, LevelFit]:
    """Fit an effect beside the terms, by the least squares that `state.working` stands for."""
    working, inflation = state.working, _inflation(state.working, column)
    others = {j: each for j, each in state.effects.items() if j != column}
    rest = state._replace(effects=others)
    beyond, edf = working.empty_loss - working.squares.sum(), rest.edf

    def noise(fit: LevelFit) -> float:
        loss = max(fit.rss + beyond, 1e-12 * sums.gram[-1, -1])
        return inflation * working.noise(loss, edf + fit.edf)

    exact = fit = fit_levels(sums, noise)
    if not working.family.least_squares:
        old = np.array(state.effects[column].effect.values if column in state.effects else 0.0)
        fit = fit._replace(values=fit.values.clip(old - _LONGEST_STEP, old + _LONGEST_STEP))
    effect = rounded(column, fit, sums.weights, rest.room)
    misses = (effect.values - fit.values) ** 2
    cost = working.level * inflation * (fit.edf + _SEARCH_EDF) + _VALUE_EDF * effect.size
    errors = LevelErrors(column, fit.variances + misses)
    effects = others | {
        column: Levels(effect, errors, cost, fit.log_occam(sums.weights), fit.ridge)
    }
    return rest._replace(loss=fit.rss + beyond + sums.weights @ misses, effects=effects), exact


def _settled(plain: Working, state: Pooled, column: int) -> Pooled:
    """Expand the likelihood about a new effect, and fit that again until its steps are short."""
    for _ in range(_MOST_STEPS):
        state = _expanded(plain, state)
        if plain.family.least_squares:
            return state
        before = np.array(state.effects[column].effect.values)
        state = _refitted(state, column)
        if np.abs(state.effects[column].effect.values - before).max() < _LONGEST_STEP / 2:
            break
    return _expanded(plain, state)


def _refitted(state: Pooled, column: int) -> Pooled:
    sums = level_sums(state.working, state.terms, column, state.effects[column])
    return _fitted(state, column, sums)[0]


def _backfitted(plain: Working, state: Pooled) -> Pooled:
    """Fit each effect again, given the others."""
    for column in list(state.effects):
        state = _expanded(plain, _refitted(state, column))
    return state


def _expanded(plain: Working, state: Pooled) -> Pooled:
    """Put the effects into the offset of the `plain` rows, and fit the terms there."""
    working = replace(plain.restarted(state.with_offset(plain.source)), complexity=plain.complexity)
    if not working.family.least_squares:
        working = working.refit(state.terms, None)
    basis = working.factorise(state.terms)
    return state._replace(working=working, terms=basis.terms, loss=_loss(working, basis))


def _loss(working: Working, basis: Factored) -> float:
    return working.loss(basis) if working.family.least_squares else working.deviance


def _with_offset(equation: SplineEquation, part: Rows) -> Rows:
    return part._replace(offset=part.with_offset(equation.evaluate(part.matrix))[:, 0])
