"""The joint covariance of a spline equation's knots, weights and coefficients."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from mars import _core
from mars.arrays import Bools, Floats
from mars.factors import Knot
from mars.model import Model
from mars.partitioned import Partitioned, add_up
from mars.residuals import residual_rows
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.shapes import Shapes
from mars.splines.summary import ColumnSummary
from mars.stats.design import TINY
from mars.stats.linalg import Cholesky
from mars.stats.sandwich import with_narrow_selection, with_selection
from mars.terms import CONSTANT, Term, compile_terms

_BLOCK_ROWS = 1024
_GRAM_ROWS = 4096  # of each part
_HIDDEN = 2.5  # times a rounding: the search placed the knots where they best hide a curve
_IN_SPAN = 1e-7  # of a knot's information, where the rows cannot tell its move from a coefficient's


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The parameters are those of `Shapes` for these `knots`, and then the coefficients.

    `Model.covariance` holds the shapes still, and is widened so that a band covers on average.
    That is too wide for a clear slope and too narrow near a knot, so single answers use this one.
    """

    knots: tuple[Knot, ...]
    covariance: Floats
    # Errors of form, a column each, which a contrast bears but the coefficients as written do not.
    # First comes the Gauss-Newton step to the knots' best places, then roundings and bends.
    misses: Floats
    # By column: the variance of a line's slope, per standard deviation. 0 without a search.
    line_variances: Floats
    knot_errors: Floats  # a row for each knot that was free: column, value, step, standard error

    def __post_init__(self) -> None:
        # Exactly symmetric, so that the triangle which is saved gives the same intervals.
        object.__setattr__(self, "covariance", np.add(self.covariance, self.covariance.T) / 2)

    def after_selection(
        self, coefs: Floats, searched: Bools, factor: float, by_band: bool
    ) -> Uncertainty:
        """Allow for the search, which gave each `searched` term `factor` degrees of freedom.

        `by_band` holds the knots still, and widens the rest as `Model.covariance` is widened.
        """
        covariance = with_narrow_selection(self.covariance, coefs, (factor - 1) * searched)
        count = len(self.knots)
        errors = np.sqrt(covariance.diagonal()[:count])
        table = np.column_stack([np.reshape(self.knots, (-1, 2)), self.misses[:count, 0], errors])
        if not by_band:
            return replace(self, covariance=covariance, knot_errors=table[errors > 0])
        count += len({j for j, _ in self.knots})  # their columns' roundness
        cross, rest = self.covariance[:count, count:], self.covariance[count:, count:]
        if count:
            rest = rest - cross.T @ Cholesky(self.covariance[:count, :count]).solve(cross)
        searched = np.append(np.ones(len(rest) - len(searched), bool), searched) & (
            rest.diagonal() > 0
        )
        (rest,) = with_selection(rest[None], searched, factor)
        return Uncertainty(
            (), rest, np.zeros((len(rest), 1)), self.line_variances, table[errors > 0]
        )

    def with_coefs(self, change: Floats) -> Uncertainty:
        """Return that of new coefficients, which are `change` times the old."""
        whole = block_diag(np.eye(len(self.misses) - change.shape[1]), change)
        return replace(
            self, covariance=whole @ self.covariance @ whole.T, misses=whole @ self.misses
        )


def uncertainty_of(
    model: Model,
    rows: Partitioned,
    summary: ColumnSummary,
    knots: list[Knot],
    inflation: Floats,
    line_inflations: Floats,
) -> Uncertainty:
    """Free the shapes, by variable projection: the coefficients follow them.

    `model.covariance` is that of the coefficients given the shapes. `inflation` is each fitted
    one's variance over that for even, independent noise, and passes to the shapes of its term.
    `line_inflations` says the same of a line in each column.
    """
    equation, noise = cast(SplineEquation, model.equation), model.score_variance
    size, shapes = len(inflation), Shapes(model.schema, equation, summary, knots)
    residuals = rows.map(partial(residual_rows, equation, model.family, noise))
    terms, count = (CONSTANT, *equation.terms[: size - 1]), len(shapes.precisions)
    gram, scores = residuals.total(partial(_sums, terms, equation.rules, shapes))
    gram, scores = gram / noise, scores / np.sqrt(noise)
    following = Cholesky(gram[:size, :size]).solve(gram[:size, size:])
    left = gram[size:, size:] - gram[size:, :size] @ following
    is_seen = left.diagonal() > _IN_SPAN * gram.diagonal()[size:]
    is_seen &= (shapes.kinds != "bend") | line_inflations.any()  # without a search, lines are given
    scales = np.sqrt(shapes.owners[:, :size] @ inflation / shapes.owners.sum(axis=1).clip(1))
    own, misses = _of_shapes(
        shapes, is_seen, left, scores[size:] - scores[:size] @ following, scales
    )
    moves = np.zeros((count + len(equation.coefs), count))
    moves[: count + size] = np.vstack([np.eye(count), -following])
    covariance = moves @ own @ moves.T
    covariance[count:, count:] += model.covariance[0]
    return Uncertainty(
        tuple(knots),
        covariance,
        moves @ misses,
        line_inflations / max(gram[0, 0], TINY),
        np.empty((0, 4)),
    )


def _of_shapes(
    shapes: Shapes, is_seen: Bools, information: Floats, scores: Floats, scales: Floats
) -> tuple[Floats, Floats]:
    """Return the covariance of the shapes, and their misses. What the rows cannot see stays put."""
    free, inverse = (
        np.flatnonzero(is_seen & np.isin(shapes.kinds, ["knot", "weight"])),
        np.zeros(information.shape),
    )
    if len(free):
        block = np.ix_(free, free)
        inverse[block] = Cholesky((information + np.diag(shapes.precisions))[block]).inverse()
    is_form = is_seen & np.isin(shapes.kinds, ["roundness", "bend"])
    moves = (np.eye(len(scores)) - inverse @ information)[:, is_form]
    gains, sizes = scores @ moves, np.vecdot(moves, information @ moves, axis=0).clip(TINY)
    # The corners of a column are either sharp or round, at even odds before the rows are seen.
    inflations = np.maximum(scales[is_form] ** 2, TINY)
    rounding = _HIDDEN * np.sqrt(expit((gains - sizes / 2) / inflations))
    # A bend that was too slight for the search counts by what its square has beyond chance.
    bend = np.sqrt(np.maximum(gains**2 - sizes * inflations, 0)) / sizes
    amounts = np.where(shapes.kinds[is_form] == "bend", bend, rounding)
    misses = np.column_stack([inverse @ scores, moves * amounts])
    return inverse * scales * scales[:, None], misses


def _sums(terms: tuple[Term, ...], rules: ColumnRules, shapes: Shapes, part: Rows) -> tuple:
    """Return the Gram matrix of the terms and the shapes, and their scores.

    The scores need every row. For the Gram matrix, which costs far more, a sample will do.
    """
    count, basis = len(part.y), compile_terms(terms)
    weight = np.ones(count) if part.weight is None else part.weight
    share = min(_GRAM_ROWS / count, 1.0)
    is_drawn = np.random.default_rng(0).random(count) < share if share < 1 else None

    def of_block(first: int) -> tuple:
        rows = slice(first, first + _BLOCK_ROWS)
        matrix, own = part.matrix[rows], weight[rows]
        values = basis.evaluate(_core.Table(matrix, rules.table), 0, len(own))
        addends, scores = shapes.addends(matrix), own * part.y[rows, 0]
        totals = np.append(scores @ values, scores @ addends @ shapes.sums)
        if is_drawn is not None:
            drawn = np.flatnonzero(is_drawn[rows])
            values, addends, own = (x.T.take(drawn, axis=-1).T for x in (values, addends, own))
        columns = np.vstack([values.T, shapes.sums.T @ addends.T])  # each stays contiguous
        columns *= np.sqrt(own / share)
        return columns @ columns.T, totals

    return add_up(map(of_block, range(0, count, _BLOCK_ROWS)))
