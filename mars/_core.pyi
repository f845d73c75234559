from enum import IntEnum

from mars.arrays import Floats, Ints

class FactorKind(IntEnum):
    HINGE = 0
    PIECES = 1
    TABLE = 2

class Moment(IntEnum):
    SQUARE = 0
    CROSS = 1
    BELOW = 2
    ABOVE = 3
    MOMENT_COUNT = 4

class State(IntEnum):
    NOISE = 0
    PRICE = 1
    CC = 2
    CL = 3
    CR = 4

class Move(IntEnum):
    LINE = 0
    SINGLE = 1
    PAIR = 2
    SUBSET = 3
    MIRROR = 4

class Table:
    def __init__(self, matrix: Floats, rules: Floats) -> None: ...

class Basis:
    def __init__(self, program: bytes) -> None: ...
    def evaluate(self, table: Table, start: int, out: Floats) -> None: ...
    def gram(
        self, table: Table, weights: Floats | None, responses: Floats, out: Floats
    ) -> None: ...
    def combine(
        self, table: Table, coefs: Floats, lowest: Floats, highest: Floats, out: Floats
    ) -> None: ...

class Grid:
    def __init__(self, variables: Ints, starts: Ints, pivots: Ints, knots: Floats) -> None: ...

class BinnedRows:
    def __init__(self, table: Table, grid: Grid, codes: Ints | None) -> None: ...
    def locate(self, first: int, last: int) -> None: ...
    def scan(
        self,
        term: Basis,
        partners: Basis,
        weights: Floats | None,
        counts: Floats | None,
        responses: Floats | None,
        first: int,
        last: int,
        out: Floats,
    ) -> None: ...

class Candidates:
    def __init__(self, grid: Grid, factor: Floats, projections: Floats) -> None: ...
    def add_parent(self, state: Floats) -> None: ...
    def absorb_direction(
        self, m: int, products: Floats, rows: list[int], first: int, last: int
    ) -> None: ...
    def absorb_basis(self, size: int, products: Floats, first: int, last: int) -> None: ...
    def best(
        self,
        size: int,
        prices: Floats,
        variance: float,
        least_gain: float,
        least_rows: float,
        first: int,
        last: int,
    ) -> tuple[float, float, int, int, int, int, int]: ...
    def ordered_levels(self, parent: int, variable: int, response: int) -> list[int]: ...
