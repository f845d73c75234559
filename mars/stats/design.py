"""A linear model's rows, reached a block at a time, and the quadratic approximation to its loss."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned, add_up
from mars.rows import Rows

# Sums function(eta, rows), a tuple of arrays, over all blocks of rows of one output.
RowTotal = Callable[[Callable[[Floats, Rows], tuple]], tuple]
TINY = 1e-300
LEAST_DISPERSION = 1e-150  # stands for an exact fit, and its reciprocal overflows nothing


class Design(NamedTuple):
    """A block's matrix has a column for each coefficient, the intercept first."""

    rows: Partitioned
    blocks: Callable[[Rows], Iterable[Rows]]  # made from each part when they are needed
    fused_gram: Callable[[Rows], Floats] | None = None  # a part's, faster than through its blocks

    def gram(self) -> Floats:
        """Return the weighted Gram matrix of the columns."""
        if fused := self.fused_gram:
            return self.rows.total(lambda part: (fused(part),))[0]
        return self.total(lambda block: (weighted_gram(block.matrix, block.weight),))[0]

    def total(self, function: Callable[[Rows], tuple]) -> tuple:
        """Sum `function(block)`, a tuple of arrays, over all blocks."""
        blocks = self.blocks  # what travels to the rows must not hold the design itself
        return self.rows.total(lambda part: add_up(map(function, blocks(part))))

    def map(self, change: Callable[[Rows], Rows]) -> Design:
        blocks = self.blocks
        return Design(self.rows, lambda part: map(change, blocks(part)))

    def output(self, index: int) -> Design:
        """Return the design of one of several responses."""
        return self.map(lambda block: block._replace(y=block.y[:, index : index + 1]))

    def at(self, coefs: Floats) -> RowTotal:
        """Return the sum over the rows of one output, with eta at these coefficients."""
        return lambda function: self.total(lambda b: function(predictor(b, coefs), flat(b)))


def flat(block: Rows) -> Rows:
    """Return the rows of one output, with y of shape (rows,)."""
    return Rows(block.matrix, block.y[:, 0], *block[2:])


def reweighted(factors: Floats, rows: Rows) -> Rows:
    """Multiply each row's weight by the factor of its noise group."""
    weight = factors[rows.group]
    return rows._replace(weight=weight if rows.weight is None else weight * rows.weight)


def predictor(block: Rows, coefs: Floats) -> Floats:
    """Return eta, for coefficients of shape (k,) or (k, outputs)."""
    return block.with_offset((coefs.T @ block.matrix.T).T)  # column-major, for sums over outputs


def weighted_gram(basis: Floats, weight: Floats | None) -> Floats:
    if weight is not None:
        basis = basis * np.sqrt(weight)[:, None]
    return basis.T @ basis


class Quadratic(NamedTuple):
    """The deviance near eta: deviance - 2 * sum(score * step) + sum(weight * step**2)."""

    weight: Floats  # the working weight, shaped like eta, times the row's own weight
    score: Floats  # weight * residual
    deviance: Floats  # summed over rows; not finite where eta is out of bounds

    @property
    def residual(self) -> Floats:
        """The working residual."""
        return self.score / np.maximum(self.weight, TINY)


class Expansion(NamedTuple):
    """The deviance of some rows near given parameters, with J the Jacobian of eta."""

    gram: Floats  # J' diag(weight) J
    gradient: Floats  # J' score
    deviance: float
    rows: float  # the sum of their weights

    def deviance_after(self, step: Floats) -> float:
        change = step @ (self.gram @ step - 2 * self.gradient)
        return max(self.deviance + float(change), 1e-16 * self.deviance, LEAST_DISPERSION)

    def after(self, step: Floats) -> Expansion:
        """Return what the approximation predicts a short step away."""
        gradient = self.gradient - self.gram @ step
        deviance = max(self.deviance - float(step @ (self.gradient + gradient)), 0.0)
        return Expansion(self.gram, gradient, deviance, self.rows)


def row_sum(values: Floats, weight: Floats | None) -> Floats:
    """Return the weighted sum over the first axis."""
    return values.sum(axis=0) if weight is None else weight @ values


def weighted(information: Floats, score: Floats, unit: Floats, weight: Floats | None) -> Quadratic:
    """Apply the rows' weights to their information, score and deviance."""
    if weight is None:
        return Quadratic(information, score, unit.sum(axis=0))
    column = weight if score.ndim == 1 else weight[:, None]
    return Quadratic(information * column, score * column, weight @ unit)
