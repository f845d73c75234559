from enum import IntEnum
from typing import Any, NamedTuple

from mars.arrays import Floats, Ints

class FactorKind(IntEnum):
    HINGE = 0
    PIECES = 1
    TABLE = 2

class Move(NamedTuple):
    score: float  # the gain, less the noise variance times the price
    gain: float  # the fall in RSS
    parent: int  # counted among the parents
    variable: int
    factors: list[tuple[int, bool]]  # for each term: its slot, and whether it is mirrored
    levels: list[int]  # of a subset, which has these in place of a slot

class Table:
    def __init__(self, matrix: Floats, rules: Floats) -> None: ...

class Basis:
    def __init__(self, program: bytes) -> None: ...
    def evaluate(self, table: Table, start: int, count: int) -> Floats: ...
    def gram(self, table: Table, weights: Floats | None, responses: Floats) -> Floats: ...
    def combine(self, table: Table, coefs: Floats, lowest: Floats, highest: Floats) -> Floats: ...

class Grid:
    def __init__(self, variables: Ints, starts: Ints, pivots: Ints, knots: Floats) -> None: ...

class BinnedRows:
    def __init__(self, table: Table, grid: Grid, codes: Ints) -> None: ...
    def locate(self, workers: Any) -> None: ...
    def scan(
        self,
        term: Basis,
        partners: Basis,
        weights: Floats | None,
        counts: Floats | None,
        responses: Floats | None,
        workers: Any,
    ) -> Floats: ...

class Candidates:
    absorbed: int
    bytes_used: int
    factor: Floats
    def __init__(
        self, grid: Grid, factor: Floats, in_span: float, max_terms: int, workers: Any
    ) -> None: ...
    def add_parent(self, term: int, sums: Floats, prices: Floats) -> None: ...
    def set_prices(self, parent: int, prices: Floats) -> None: ...
    def absorb(self, sums: Floats, full: bool) -> None: ...
    def best(
        self, prices: Floats, variance: float, least_gain: float, least_rows: float, reflected: bool
    ) -> Move | None: ...
    def main_effect(self, variable: int, level: int) -> Move: ...
    def append(self, move: Move, slot: int, mirrored: bool) -> float | None: ...

def neighbour_products(columns: Floats, orders: Ints, errors: Floats) -> Floats: ...
def sums_by_bin(
    columns: Floats, low: Floats, high: Floats, bins: int, values: Floats
) -> Floats: ...
def drop_columns(stack: Floats, second: int, kept: int, weights: Floats) -> tuple[Ints, Floats]: ...
