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
from mars.splines.pruning.backward import prune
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
_SWEEPS = 2


class Levels(NamedTuple):
    effect: Effect
    errors: LevelErrors
    cost: float  # what it adds to C of GCV


class Pooled(NamedTuple):
    working: Working  # with the effects in its offset
    basis: Factored  # the other terms
    costs: Floats  # what each adds to C of GCV
    effects: dict[int, Levels]  # by column

    @property
    def edf(self) -> float:
        return float(self.costs.sum()) + sum(each.cost for each in self.effects.values())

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
    working, path, settings = found.working, found.backward, found.working.settings
    if not _may_pool(working):
        return None
    basis, costs = path.basis.first(path.size), np.diff(path.edf[: path.size], prepend=0)
    first = best = Pooled(working, basis, costs, {})
    if is_exact(working, first.loss):
        return None
    most = min(settings.max_final_terms or inf, settings.max_terms or inf)
    for j in _suspects(first):
        sums, terms = _level_sums(best, j), best.basis.terms
        # Its subsets may go from the main effect only, or from the products too.
        rests = [
            [
                m
                for m, t in enumerate(terms)
                if m < path.forced or j not in t.columns or t.degree > d
            ]
            for d in (inf, 1)
        ]
        options = [(best, best.loss)]
        options += [_fitted(best, j, sums, kept) for kept in rests[: 1 + (rests[0] != rests[1])]]
        allowed = [each for each in options if each[0].size <= most]
        choice, _ = min(allowed, key=lambda each: float(working.score(each[1], each[0].edf)))
        best = best if choice is best else _expanded(working, choice)
    if not best.effects:
        return None
    for sweep in range(_SWEEPS):
        if sweep:
            path = prune(best.working, best.basis, path.forced)
            basis, costs = path.basis.first(path.size), np.diff(path.edf[: path.size], prepend=0)
            best = Pooled(path.working, basis, costs, best.effects)
        for j in best.effects:
            every = list(range(len(best.basis.terms)))
            best = _expanded(working, _fitted(best, j, _level_sums(best, j), every)[0])
    before, after = working.score(
        np.array([first.loss, best.loss]), np.array([first.edf, best.edf])
    )
    return best if after < before and best.size <= most else None


def _may_pool(working: Working) -> bool:
    settings, family = working.settings, working.family
    by_default = settings.pruning == "gcv" and settings.prior and working.complexity.penalty is None
    is_plain = len(working.scale) == 1 and not family.weighs_by_residual and not working.separated
    is_plain &= settings.noise_groups == 1
    return bool(by_default) and is_plain and bool((working.grid.pivots < 0).any())


def _suspects(state: Pooled) -> list[int]:
    """Return the categories that are in use or that the residuals follow, the largest first."""
    working, grid = state.working, state.working.grid
    sizes = {
        int(j): int(size)
        for j, size in zip(
            grid.variables[grid.pivots < 0], grid.sizes[grid.pivots < 0], strict=True
        )
        if size - 2 >= _LEAST_LEVELS
    }
    if not sizes:
        return []

    def sums(part: Rows) -> tuple:
        values = np.column_stack([np.ones(len(part.y)), part.y])
        return tuple(_by_level(part, j, size, values) for j, size in sizes.items())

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


def _by_level(part: Rows, column: int, size: int, values: Floats) -> Floats:
    codes = np.fmin(part.matrix[:, column], size - 1).astype(np.intp)  # the last is for missing
    sums = np.zeros((size, values.shape[1]))
    add_by_cell(sums, codes, values, np.ones(len(codes)) if part.weight is None else part.weight)
    return sums


def _level_sums(state: Pooled, column: int) -> LevelSums:
    """Sum the terms and the working response, with this column's own effect put back."""
    working, terms = state.working, state.basis.terms
    size = len(working.grid.schema.columns[column].levels) + 2
    own = _sum_of(working, [state.effects[column].effect] if column in state.effects else [])

    def sums(part: Rows) -> tuple:
        part, start = part._replace(y=part.y + own.evaluate(part.matrix)), 0
        cross, gram = np.zeros((size, len(terms) + 1)), np.zeros((len(terms) + 1,) * 2)
        for block in design.blocks(part):
            values = np.column_stack([block.matrix, block.y])
            cross += _by_level(
                part.take(slice(start, start := start + len(values))), column, size, values
            )
            gram += weighted_gram(values, block.weight)
        return gram, cross

    design = spline_design(working.rows, terms, working.grid.rules)
    gram, cross = working.rows.total(sums)
    return LevelSums(gram, cross[:, 0], cross)


def _fitted(state: Pooled, column: int, sums: LevelSums, kept: list[int]) -> tuple[Pooled, float]:
    """Return the state with an effect beside the kept terms, not yet expanded, and its loss."""
    working, inflation = state.working, _inflation(state.working, column)
    others = {j: each for j, each in state.effects.items() if j != column}
    rest = Pooled(working, state.basis.take(np.array(kept)), state.costs[kept], others)
    beyond = working.empty_loss - working.squares.sum()  # the deviance less the working squares

    def noise(found: LevelFit) -> float:
        return inflation * working.noise(
            max(found.rss + beyond, 1e-12 * sums.gram[-1, -1]), rest.edf + found.edf
        )

    found = fit_levels(sums.with_columns(kept), noise)
    step = _STEP * np.sqrt(np.average(found.variances, weights=sums.weights))
    values = np.round(found.values / step) * step + 0.0
    effect, counts = (
        Effect(column, tuple(values.tolist())),
        level_counts(working.grid.summary, column),
    )
    errors = LevelErrors(column, found.variances, float(counts.sum() / np.count_nonzero(counts)))
    cost = working.level * inflation * (found.edf + _SEARCH_EDF) + _VALUE_EDF * effect.size
    return rest._replace(
        effects=others | {column: Levels(effect, errors, cost)}
    ), found.rss + beyond


def _sum_of(working: Working, effects: Sequence[Effect]) -> SplineEquation:
    terms = CONSTANT, *(Term((effect,)) for effect in effects)
    return unbounded(
        terms, np.sign(np.arange(len(terms), dtype=float))[:, None], working.grid.rules
    )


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
