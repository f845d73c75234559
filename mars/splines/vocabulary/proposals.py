"""Proposing logs, a ratio and a score, from one linear regression on all of them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, permutations
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats, Ints
from mars.expressions.functions import FUNCTIONS
from mars.expressions.node import Node, apply
from mars.partitioned import add_up
from mars.rows import Rows
from mars.spline_equation import ColumnRules
from mars.splines.complexity import gcv
from mars.splines.estimation.bounds import bounded_rules
from mars.splines.knots.grid import KnotGrid
from mars.splines.selection import Selection
from mars.splines.vocabulary.sines import sines
from mars.splines.working import Working
from mars.stats.design import row_sum, weighted_gram
from mars.stats.linalg import eliminate
from mars.tables import Column

_BLOCK_VALUES = 1 << 17
_MOST_SOURCES, _RATIO_SOURCES = 64, 6
_MOST_LOGS, _MOST_RATIOS = 2, 1
_LEAST_GAIN = 12.0  # noise variances
# Greatest over least value. A log is all but straight over less, and a ratio is wild over more.
_LEAST_SPREAD, _MOST_SPREAD = 1.5, 1e4
_LEAST_VALUES = 6  # with fewer, hinges say as much as a log
_FAR = 1e6  # ranges from zero, where a weighted sum would lose the column's digits
_NEAREST = 0.5  # times the least value: a new one is held this far from zero
_RIDGES = np.logspace(-7, 1, 33)[:, None]  # on correlations


class Features(NamedTuple):
    """Columns of X as they are, then logs of some, then ratios."""

    lines: Ints
    logs: Ints  # places in `lines`
    ratios: Ints  # pairs of places

    @property
    def unary(self) -> int:
        """How many read one column."""
        return len(self.lines) + len(self.logs)

    def values(self, table: Floats) -> Floats:
        """Return them all, given the columns in `lines`."""
        above, below = self.ratios.T
        return np.hstack([table, np.log(table[:, self.logs]), table[:, above] / table[:, below]])

    def described(self, k: int, grid: KnotGrid, rules: ColumnRules) -> tuple[str, Node]:
        """Return a feature's name and formula. Its inputs follow the rules of their columns."""
        names, low = grid.schema.names, grid.summary.low

        def positive(j: int) -> Node:
            return rules.within(j, _NEAREST * low[j], inf).expression(j)

        if k < len(self.lines):
            return names[self.lines[k]], rules.expression(int(self.lines[k]))
        if k < self.unary:
            j = int(self.lines[self.logs[k - len(self.lines)]])
            return f"log({names[j]})", FUNCTIONS["log"](positive(j))
        pair = self.lines[self.ratios[k - self.unary]].tolist()
        return "/".join(names[j] for j in pair), apply("div", *map(positive, pair))


def proposals(start: Working, first: Selection) -> list[Column]:
    """Return the new columns, given the problem at its constant and the first search."""
    grid, path = start.grid, first.backward
    basis, rules = path.basis.first(path.size), bounded_rules(grid, start.settings.extrapolation)
    features = _features(start, [*dict.fromkeys(j for term in basis.terms for j in term.columns)])
    columns = sines(path.working, basis, features.lines.tolist(), rules)
    if len(features.logs) or (len(features.lines) > 1 and start.settings.may_combine):
        columns += _by_regression(start, features, rules)
    return [each for each in columns if each.name not in grid.schema.names]


def _by_regression(start: Working, features: Features, rules: ColumnRules) -> list[Column]:
    grid, settings = start.grid, start.settings
    correlations, deviations = _correlations(start, features)
    described = partial(features.described, grid=grid, rules=rules)
    best = partial(_best_additions, correlations, start.count)
    logs = best(len(features.lines), features.unary)[:_MOST_LOGS]
    ratios = best(features.unary, len(correlations) - 1)[:_MOST_RATIOS]
    columns = [Column(name, formula=formula) for name, formula in map(described, logs + ratios)]
    room = settings.max_final_terms or inf
    most = min((room - len(settings.constraints.forced)) / 2, features.unary)
    if settings.may_combine and most >= 2:
        kept, weights = sparse_weights(correlations, features.unary, start.count, int(most))
        if len(kept) > 1:
            # Without their last bits, they are the same however the rows were summed.
            digits, powers = np.frexp(weights * deviations[-1] / deviations[kept])
            weights = np.ldexp(digits.astype(np.float32).astype(float), powers)
            addends = map(
                apply, ["mul"] * len(kept), weights, (described(k)[1] for k in kept), strict=True
            )
            name = next(f"s{k}" for k in count(1) if f"s{k}" not in grid.schema.names)
            columns.append(Column(name, formula=apply("add", *addends)))
    return columns


def _features(start: Working, used: Sequence[int]) -> Features:
    """Choose among the numbers whose effect the user has not shaped. `used` go by importance."""
    grid, given = start.grid, start.settings.constraints
    low, high = grid.summary.low, grid.summary.high
    free = {j for j, column in enumerate(grid.schema.given.columns) if column.kind == "number"}
    free.intersection_update(
        grid.variables.tolist(), np.flatnonzero(abs(low) < _FAR * (high - low))
    )
    free -= given.shaped | {j for term in given.forced for j in term.columns}
    lines = np.array([j for j in dict.fromkeys([*used, *sorted(free)]) if j in free], np.intp)
    if len(lines) > _MOST_SOURCES:
        lines = lines[np.sort(np.argsort(-_closeness(start, lines), kind="stable")[:_MOST_SOURCES])]
    values, low, high = grid.summary.quantiles[lines], low[lines], high[lines]
    distinct = 1 + (values[:, 1:] > values[:, :-1]).sum(axis=1)
    logs = np.flatnonzero((distinct >= _LEAST_VALUES) & (low > 0) & (high > _LEAST_SPREAD * low))
    paired = [k for k in logs if lines[k] in used and high[k] < _MOST_SPREAD * low[k]]
    ratios = permutations(paired[: _RATIO_SOURCES * start.settings.may_combine], 2)
    return Features(lines, logs, np.array([*ratios], np.intp).reshape(-1, 2))


def _filled(part: Rows, columns: Ints, fill: Floats) -> Iterator[Rows]:
    """Yield blocks of the rows, with just these columns and no missing values."""
    step = _BLOCK_VALUES // len(columns) + 1
    for first in range(0, len(part.y), step):
        block = part.take(slice(first, first + step))
        table = np.asarray(block.matrix.T[columns].T, float)
        np.copyto(table, fill, where=np.isnan(table))
        yield block._replace(matrix=table)


def _closeness(start: Working, columns: Ints) -> Floats:
    """Return what a line in each column explains of the response, which has a mean of zero."""
    middle = start.grid.summary.median[columns]

    def sums(block: Rows) -> tuple:
        x = block.matrix - middle
        return tuple(row_sum(each, block.weight) for each in (x, x * x, x * block.y))

    totals, squares, products = start.rows.total(
        lambda part: add_up(map(sums, _filled(part, columns, middle)))
    )
    return products**2 / (squares - totals**2 / start.weight + 1e-300)


def _correlations(start: Working, features: Features) -> tuple[Floats, Floats]:
    """Return those of the features and the response, and the standard deviation of each."""
    middle = start.grid.summary.median[features.lines]
    origin = features.values(middle[None])

    def sums(block: Rows) -> tuple:
        values = np.ones(len(block.y)), features.values(block.matrix) - origin, block.y
        return (weighted_gram(np.column_stack(values), block.weight),)

    (gram,) = start.rows.total(lambda p: add_up(map(sums, _filled(p, features.lines, middle))))
    gram = gram / gram[0, 0]
    covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])
    # What is constant but for rounding has no correlations.
    varies = covariance.diagonal() > 1e-12 * gram.diagonal()[1:]
    deviations = np.sqrt(np.where(varies, covariance.diagonal(), inf))
    return covariance / deviations / deviations[:, None], deviations


def _best_additions(correlations: Floats, rows: float, known: int, end: int) -> list[int]:
    """Return the features up to `end` that clearly add to the first `known`, the best first."""
    factor = np.linalg.cholesky(correlations[:known, :known] + _RIDGES[0] * np.eye(known))
    explained = dtrtrs(factor, correlations[:known, known:], lower=1)[0]
    products = correlations[-1, known:] - explained[:, -1] @ explained
    squares = correlations.diagonal()[known:] - np.vecdot(explained, explained, axis=0) + _RIDGES[0]
    gains = (products**2 / squares / squares[-1] * max(rows - known, 0))[: end - known]
    return [known + k for k in np.argsort(-gains).tolist() if gains[k] > _LEAST_GAIN]


def sparse_weights(correlations: Floats, size: int, rows: float, most: int) -> tuple[Ints, Floats]:
    """Return up to `most` of the first `size` features, and their weights, the largest first.

    The evidence sets a ridge, and backward elimination then drops the weights that GCV would.
    """
    gram, moments = correlations[:size, :size], correlations[:size, -1]
    spectrum, vectors = np.linalg.eigh(gram)
    spectrum = spectrum.clip(0)
    left = np.maximum(1 - ((moments @ vectors) ** 2 / (spectrum + _RIDGES)).sum(axis=1), 1e-12)
    costs = rows * np.log(left) + np.log1p(spectrum / _RIDGES).sum(axis=1)
    gram = gram + _RIDGES[costs.argmin()] * np.eye(size)
    factor = np.linalg.cholesky(gram)
    order, rises = eliminate(factor, dtrtrs(factor, moments[:, None], lower=1)[0], 0)
    scores = gcv(np.maximum(1 - rises.cumsum(), 1e-12), np.arange(1, size + 1), rows)
    kept = order[: 1 + int(scores[:most].argmin())]
    weights = np.linalg.solve(gram[np.ix_(kept, kept)], moments[kept])
    largest = np.argsort(-np.abs(weights))
    return kept[largest], weights[largest]
