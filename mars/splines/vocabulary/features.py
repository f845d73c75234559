"""The columns of X, their logs and their ratios, and sums of their products over the rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from math import inf
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.expressions.functions import FUNCTIONS
from mars.expressions.node import Node, apply
from mars.partitioned import add_up
from mars.rows import Rows
from mars.spline_equation import ColumnRules
from mars.splines.knots.grid import KnotGrid
from mars.splines.working import Working
from mars.stats.design import row_sum, weighted_gram

_BLOCK_VALUES = 1 << 16
_MOST_SOURCES, _RATIO_SOURCES = 64, 6
# Greatest over least value. A log is all but straight over less, and a ratio is wild over more.
_LEAST_SPREAD, _MOST_SPREAD = 1.5, 1e4
_LEAST_VALUES = 6  # with fewer, hinges say as much as a log
_FAR = 1e6  # ranges from zero, where a weighted sum would lose the column's digits
# Times the least value: in a log or a divisor, a new one is held this far from zero.
_NEAREST, _NEAREST_UNBOUNDED = 0.5, 1e-9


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
            nearest = _NEAREST if rules.upper[j] < inf else _NEAREST_UNBOUNDED
            return rules.within(j, nearest * low[j], inf).expression(j)

        if k < len(self.lines):
            return names[self.lines[k]], rules.expression(int(self.lines[k]))
        if k < self.unary:
            j = int(self.lines[self.logs[k - len(self.lines)]])
            return f"log({names[j]})", FUNCTIONS["log"](positive(j))
        pair = self.lines[self.ratios[k - self.unary]].tolist()
        return "/".join(names[j] for j in pair), apply(
            "div", rules.expression(pair[0]), positive(pair[1])
        )


def features_of(start: Working, used: Sequence[int]) -> Features:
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


def gram_of(
    start: Working, features: Features, design: Callable[[Floats, Floats], Sequence[Floats]]
) -> Floats:
    """Return the mean products of the columns that `design(values, y)` makes of each block.

    The values are the features', less what they are at the medians.
    """
    middle = start.grid.summary.median[features.lines]
    origin = features.values(middle[None])

    def sums(block: Rows) -> tuple:
        columns = design(features.values(block.matrix) - origin, block.y[:, 0])
        return (weighted_gram(np.column_stack(columns), block.weight),)

    (gram,) = start.rows.total(lambda p: add_up(map(sums, _filled(p, features.lines, middle))))
    return gram / start.weight


def correlations_of(gram: Floats) -> tuple[Floats, Floats]:
    """Return those of the columns, once the first is projected out, and their deviations."""
    covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / (gram[0, 0] + 1e-300)
    # What is constant but for rounding has no correlations.
    varies = covariance.diagonal() > 1e-12 * gram.diagonal()[1:]
    deviations = np.sqrt(np.where(varies, covariance.diagonal(), inf))
    return covariance / deviations / deviations[:, None], deviations
