"""Rows of a linear model, reached only through sums."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from mars.arrays import Floats, Ints

_BLOCK_VALUES = 1 << 17  # a block and its weighted copy stay in the cache


class Block(NamedTuple):
    """Some rows. Any object with these attributes will do."""

    basis: Floats  # (rows, k), the intercept first
    y: Floats  # (rows, outputs)
    weight: Floats | None = None  # (rows,): how many times each row counts
    offset: Floats | None = None  # (rows,)
    group: Ints | None = None  # (rows,): noise groups 0, 1, ...; read only when a fit has them


class Design(Protocol):
    def total(self, function: Callable[[Block], tuple]) -> tuple:
        """Sum `function(block)`, a tuple of arrays, over all blocks. It may run elsewhere."""


def add_up(results: Iterable[tuple]) -> tuple:
    """Sum tuples of arrays, item by item and in order."""
    rest = iter(results)
    sums = next(rest)
    for result in rest:
        sums = tuple(a + b for a, b in zip(sums, result, strict=True))
    return sums


class DenseDesign:
    """A design held in memory."""

    def __init__(
        self,
        basis: Floats,
        y: Floats,
        weight: Floats | None = None,
        offset: Floats | None = None,
        group: Ints | None = None,
    ) -> None:
        y = np.asarray(y, dtype=float)
        whole = Block(basis, y[:, None] if y.ndim == 1 else y, weight, offset, group)
        rows = max(_BLOCK_VALUES // basis.shape[1], 2048)
        self.blocks = [take(whole, slice(start, start + rows)) for start in range(0, len(y), rows)]

    def total(self, function: Callable[[Block], tuple]) -> tuple:
        return add_up(map(function, self.blocks))


class MappedDesign(NamedTuple):
    """A design whose blocks pass through a function first."""

    source: Design
    change: Callable[[Block], Block]

    def total(self, function: Callable[[Block], tuple]) -> tuple:
        change = self.change  # what travels to the rows must not hold the design itself
        return self.source.total(lambda block: function(change(block)))


def edited(block: Block, **changes: Any) -> Block:
    """Copy any kind of block, with changes."""
    group = getattr(block, "group", None)
    return Block(block.basis, block.y, block.weight, block.offset, group)._replace(**changes)


def take(block: Block, rows: Any) -> Block:
    return Block._make(array if array is None else array[rows] for array in block)


def one_output(design: Design, index: int) -> Design:
    return MappedDesign(design, lambda block: edited(block, y=block.y[:, index : index + 1]))


def predictor(block: Block, coefs: Floats) -> Floats:
    """Return eta, for coefficients of shape (k,) or (k, outputs)."""
    eta = (coefs.T @ block.basis.T).T  # column-major, so that sums over outputs are quick
    if block.offset is not None:
        eta += block.offset if eta.ndim == block.offset.ndim else block.offset.reshape(-1, 1)
    return eta


def weighted_gram(basis: Floats, weight: Floats | None) -> Floats:
    if weight is not None:
        basis = basis * np.sqrt(weight)[:, None]
    return basis.T @ basis
