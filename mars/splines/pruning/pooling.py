"""A category as one effect, with a shrunk value for each level, in place of subsets of levels.

The effects are an offset to the other terms. As a column of the basis, least squares would undo
their shrinkage.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from mars._core import add_by_cell
from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.knots.grid import level_counts
from mars.splines.pruning.backward import Backward, prune
from mars.splines.pruning.uneven_noise import is_exact
from mars.splines.selection import Selection
from mars.splines.working import Factored, Working, spline_design, unbounded
from mars.stats.design import weighted_gram
from mars.stats.errors import LevelErrors
from mars.stats.mixed import LevelFit, LevelSums, fit_levels
from mars.terms import CONSTANT, Effect, Term

_LEAST_LEVELS = 4  # with fewer, two subsets say everything
_SEARCH_EDF = 2.0  # for the choice of a category, and the size of its effect
_VALUE_EDF = 0.25  # for each distinct value that the reader sees, so that near ties go to fewer
_STEP = 0.5  # of a value's standard error: rounding to it adds 2% to its variance
_SUSPECT = 2.0  # standard errors of the residuals' chi-squared, for a category in no term


class Levels(NamedTuple):
    effect: Effect
    errors: LevelErrors
    cost: float  # what it adds to C of GCV


class Pooled(NamedTuple):
    working: Working  # with the effects in its offset
    basis: Factored  # the other terms
    costs: Floats  # what each adds to C of GCV
    effects: dict[int, Levels]  # by column

    @classmethod
    def of(cls, path: Backward, effects: dict[int, Levels]) -> Pooled:
        costs = np.diff(path.edf[: path.size], prepend=0)
        return cls(path.working, path.basis.first(path.size), costs, effects)

    @property
    def edf(self) -> float:
        first = self.working.complexity.first * (len(self.costs) == 1 and bool(self.effects))
        return first + float(self.costs.sum()) + sum(each.cost for each in self.effects.values())

    @property
    def size(self) -> int:
        return len(self.basis.terms) + sum(each.effect.size for each in self.effects.values())

    @property
    def loss(self) -> float:
        working = self.working
        return working.loss(self.basis) if working.family.least_squares else working.deviance

    def with_offset(self, rows: Partitioned) -> Partitioned:
        total = _sum_of(self.working, [each.effect for each in self.effects.values()])
        return rows.map(partial(_with_offset, total))


def pooled(found: Selection) -> Pooled | None:
    """Pool each category that the criterion prefers so. Return None if there is none."""
    working, forced, settings = found.working, found.backward.forced, found.working.settings
    if not _may_pool(working):
        return None
    first = best = Pooled.of(found.backward, {})
    most = min(settings.max_final_terms or inf, settings.max_terms or inf)
    for j in _suspects(first):
        sums, options = _level_sums(best, j), [(best, best.loss)]
        degrees = [t.degree * (j in t.columns) for t in best.basis.terms]
        degrees[:forced] = [0] * forced
        # Its subsets may leave every term, or only the main effect.
        for gone in [degrees, [1]] if max(degrees) > 1 else [[1]]:
            kept = [m for m, degree in enumerate(degrees) if not degree or degree not in gone]
            options.append(_fitted(best, j, sums, kept))
        scores = [best.working.score(loss, own.edf) for own, loss in options]
        choice = int(np.where([own.size <= most for own, _ in options], scores, inf).argmin())
        best = _expanded(working, options[choice][0]) if choice else best
    if not best.effects:
        return None
    best = _backfitted(working, best)
    best = _backfitted(working, Pooled.of(prune(best.working, best.basis, forced), best.effects))
    loss = best.loss if working.family.least_squares else best.working.deviance_like(working)
    is_better = working.score(loss, best.edf) < working.score(first.loss, first.edf)
    return best if is_better and best.size <= most else None


def _backfitted(plain: Working, state: Pooled) -> Pooled:
    """Fit each effect again, given the others."""
    for j in state.effects:
        every = list(range(len(state.basis.terms)))
        state = _expanded(plain, _fitted(state, j, _level_sums(state, j), every)[0])
    return state


def _may_pool(working: Working) -> bool:
    settings, family = working.settings, working.family
    by_default = settings.pruning == "gcv" and settings.prior and working.complexity.penalty is None
    is_plain = len(working.scale) == 1 and not family.weighs_by_residual and not working.separated
    is_plain &= settings.noise_groups == 1
    return bool(by_default) and is_plain and bool((working.grid.pivots < 0).any())


def _suspects(state: Pooled) -> list[int]:
    """Return the categories that are in use or that the residuals follow, the largest first."""
    working, grid = state.working, state.working.grid
    slots = zip(grid.variables.tolist(), grid.sizes.tolist(), grid.pivots.tolist(), strict=True)
    sizes = {j: size for j, size, pivot in slots if pivot < 0 and size - 2 >= _LEAST_LEVELS}
    if not sizes or is_exact(working, state.loss):
        return []

    def sums(part: Rows) -> tuple:
        values = np.column_stack([np.ones(len(part.y)), part.y])
        return tuple(
            _by_level(part.matrix[:, j], size, values, part.weight) for j, size in sizes.items()
        )

    found, noise = [], working.noise(state.loss, state.edf)
    for j, each in zip(sizes, working.residuals(state.basis).total(sums), strict=True):
        weights, totals = each[each[:, 0] > 0].T
        excess = (totals**2 / weights).sum() / (noise * _inflation(working, j)) - len(weights)
        is_used = any(j in term.columns for term in state.basis.terms)
        if is_used or excess > _SUSPECT * np.sqrt(2 * len(weights)):
            found.append((-len(weights), -excess, j))
    return [j for *_, j in sorted(found)]


def _inflation(working: Working, column: int) -> float:
    return float(working.charges.effects[column]) if working.charges.dependences else 1.0


def _by_level(codes: Floats, size: int, values: Floats, weight: Floats | None) -> Floats:
    cells = np.fmin(codes, size - 1).astype(np.intp)  # the last is for missing values
    sums = np.zeros((size, values.shape[1]))
    add_by_cell(sums, cells, values, np.ones(len(cells)) if weight is None else weight)
    return sums


def _level_sums(state: Pooled, column: int) -> LevelSums:
    """Sum the terms and the working response, with this column's own effect put back."""
    working, terms = state.working, state.basis.terms
    size = len(working.grid.schema.columns[column].levels) + 2
    own = _sum_of(working, [state.effects[column].effect] if column in state.effects else [])

    def restored(part: Rows) -> Rows:
        return part._replace(y=part.y + own.evaluate(part.matrix), group=part.matrix[:, column])

    def sums(block: Rows) -> tuple:
        values = np.column_stack([block.matrix, block.y])
        cross = _by_level(block.group, size, values, block.weight)
        return weighted_gram(values, block.weight), cross

    gram, cross = spline_design(working.rows.map(restored), terms, working.grid.rules).total(sums)
    return LevelSums(gram, cross[:, 0], cross)


def _fitted(state: Pooled, column: int, sums: LevelSums, kept: list[int]) -> tuple[Pooled, float]:
    """Return the state with an effect beside the kept terms, not yet expanded, and its loss."""
    working, inflation = state.working, _inflation(state.working, column)
    others = {j: each for j, each in state.effects.items() if j != column}
    rest = Pooled(working, state.basis.take(np.array(kept)), state.costs[kept], others)
    beyond = working.empty_loss - working.squares.sum()  # the deviance less the working squares

    def noise(found: LevelFit) -> float:
        loss = max(found.rss + beyond, 1e-12 * sums.gram[-1, -1])
        return inflation * working.noise(loss, rest.edf + found.edf)

    found = fit_levels(sums.with_columns(kept), noise)
    effect = Effect(column, tuple(_rounded(found, sums.weights).tolist()))
    counts = level_counts(working.grid.summary, column)
    errors = LevelErrors(column, found.variances, float(counts.sum() / np.count_nonzero(counts)))
    cost = working.level * inflation * (found.edf + _SEARCH_EDF) + _VALUE_EDF * effect.size
    effects = others | {column: Levels(effect, errors, cost)}
    return rest._replace(effects=effects), found.rss + beyond


def _rounded(found: LevelFit, weights: Floats) -> Floats:
    """Let levels that the data cannot tell apart share a value. A large level gets finer steps."""
    usual = np.average(found.variances, weights=weights)
    halvings = np.maximum(np.log2(usual / found.variances) // 2, 0)
    steps = _STEP * np.sqrt(usual) / 2**halvings
    return np.round(found.values / steps) * steps + 0.0


def _sum_of(working: Working, effects: Sequence[Effect]) -> SplineEquation:
    terms = CONSTANT, *(Term((effect,)) for effect in effects)
    coefs = np.append(0.0, np.ones(len(effects)))[:, None]
    return unbounded(terms, coefs, working.grid.rules)


def _expanded(plain: Working, state: Pooled) -> Pooled:
    """Put the effects into the offset of the `plain` rows, and fit the terms there."""
    rows, terms = state.with_offset(plain.source), state.basis.terms
    working = replace(plain.restarted(rows), complexity=plain.complexity)
    if not working.family.least_squares:
        working = working.refit(terms, None)
    basis = working.factorise(terms)
    costs = state.costs[[terms.index(term) for term in basis.terms]]
    return Pooled(working, basis, costs, state.effects)


def _with_offset(equation: SplineEquation, part: Rows) -> Rows:
    return part._replace(offset=part.with_offset(equation.evaluate(part.matrix))[:, 0])
