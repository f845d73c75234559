"""The joint covariance of a spline equation's knots, weights and coefficients."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from mars.arrays import Bools, Floats
from mars.factors import Knot
from mars.model import Model
from mars.partitioned import Partitioned, add_up
from mars.residuals import residual_rows
from mars.rows import Rows
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.splines.shapes import Shapes
from mars.splines.summary import ColumnSummary
from mars.stats.design import TINY, weighted_gram
from mars.stats.linalg import Cholesky
from mars.terms import CONSTANT, Term

_BLOCK_ROWS = 2048
_IN_SPAN = 1e-7  # of a knot's information, where the rows cannot tell its move from a coefficient's


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """The parameters are those of `Shapes` for these `knots`, and then the coefficients.

    `Model.covariance` holds the shapes still, and is widened so that a band covers on average.
    That is too wide for a clear slope and too narrow near a knot, so single answers use this one.
    """

    knots: tuple[Knot, ...]
    covariance: Floats
    step: Floats  # Gauss-Newton's: the search leaves knots short of their best places
    least_variance: float  # of the mean eta, if a search could have dropped a column; or 0

    def __post_init__(self) -> None:
        # Exactly symmetric, so that the triangle which is saved gives the same intervals.
        object.__setattr__(self, "covariance", np.add(self.covariance, self.covariance.T) / 2)

    def with_coefs(self, change: Floats) -> Uncertainty:
        """Return that of new coefficients, which are `change` times the old."""
        whole = block_diag(np.eye(len(self.step) - change.shape[1]), change)
        return replace(self, covariance=whole @ self.covariance @ whole.T, step=whole @ self.step)


def uncertainty_of(
    model: Model,
    rows: Partitioned,
    summary: ColumnSummary,
    knots: list[Knot],
    inflation: Floats,
    is_searched: bool,
) -> Uncertainty:
    """Free the shapes, by variable projection: the coefficients follow them.

    `model.covariance` is that of the coefficients given the shapes. `inflation` is each fitted
    one's variance over that for even, independent noise, and passes to the shapes of its term.
    """
    equation, noise = cast(SplineEquation, model.equation), model.score_variance
    size, shapes = len(inflation), Shapes(model.schema, equation, summary, knots)
    residuals = rows.map(partial(residual_rows, equation, model.family, noise))
    terms, count = (CONSTANT, *equation.terms[: size - 1]), len(shapes.precisions)
    gram = residuals.total(partial(_gram, terms, equation, shapes))[0] / noise
    following = Cholesky(gram[:size, :size]).solve(gram[:size, size:-1])
    left = gram[size:, size:-1] - gram[size:, :size] @ following
    is_seen = left.diagonal() > _IN_SPAN * gram.diagonal()[size:-1]
    scales = np.sqrt(shapes.owners[:, :size] @ inflation / shapes.owners.sum(axis=1).clip(1))
    own, step = _of_shapes(shapes, is_seen, left[:-1], left[-1] * np.sqrt(noise), scales)
    moves = np.zeros((count + len(equation.coefs), count))
    moves[: count + size] = np.vstack([np.eye(count), -following])
    covariance = moves @ own @ moves.T
    covariance[count:, count:] += model.covariance[0]
    return Uncertainty(tuple(knots), covariance, moves @ step, is_searched / max(gram[0, 0], TINY))


def _of_shapes(
    shapes: Shapes, is_seen: Bools, information: Floats, scores: Floats, scales: Floats
) -> tuple[Floats, Floats]:
    """Return the covariance of the shapes, and their step. What the rows cannot see stays put."""
    free, inverse = np.flatnonzero(is_seen & ~shapes.is_roundness), np.zeros(information.shape)
    if len(free):
        block = np.ix_(free, free)
        inverse[block] = Cholesky((information + np.diag(shapes.precisions))[block]).inverse()
    # The corners of a column are either sharp or round, at even odds before the rows are seen.
    corners = is_seen & shapes.is_roundness
    rounding = (np.eye(len(scores)) - inverse @ information)[:, corners]
    gains = scores @ rounding - np.vecdot(rounding, information @ rounding, axis=0) / 2
    chances = expit(gains / np.maximum(scales[corners] ** 2, TINY))
    return inverse * scales * scales[:, None] + rounding * chances @ rounding.T, inverse @ scores


def _gram(terms: tuple[Term, ...], equation: SplineEquation, shapes: Shapes, part: Rows) -> tuple:
    def sums(first: int) -> tuple:
        block = part.take(slice(first, first + _BLOCK_ROWS))
        basis = evaluate_terms(terms, equation.rules, block.matrix)
        return (
            weighted_gram(np.hstack([basis, shapes.jacobian(block.matrix), block.y]), block.weight),
        )

    return add_up(map(sums, range(0, len(part.y), _BLOCK_ROWS)))
