"""The design matrix of a linear model, reached a block of rows at a time and only through sums."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned, add_up
from mars.rows import Rows

# Sums function(eta, rows), a tuple of arrays, over all blocks of rows of one output.
RowTotal = Callable[[Callable[[Floats, Rows], tuple]], tuple]


class Design(NamedTuple):
    """A block's matrix has a column for each coefficient, the intercept first."""

    rows: Partitioned
    blocks: Callable[[Rows], Iterable[Rows]]  # made from each part when they are needed

    def total(self, function: Callable[[Rows], tuple]) -> tuple:
        """Sum `function(block)`, a tuple of arrays, over all blocks."""
        blocks = self.blocks  # what travels to the rows must not hold the design itself
        return self.rows.total(lambda part: add_up(map(function, blocks(part))))

    def map(self, change: Callable[[Rows], Rows]) -> "Design":
        blocks = self.blocks
        return Design(self.rows, lambda part: map(change, blocks(part)))

    def output(self, index: int) -> "Design":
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
