"""Factors and their products, the terms of a spline model.

A factor knows three forms of itself: its records for the kernel, its expression tree, and its
text. A numeric factor sees its column after `ColumnRules` has filled, wrapped and bounded it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import inf
from struct import pack
from typing import Any

from mars import _core
from mars.expressions.node import Node, apply, column

_HINGE, _PIECES, _TABLE = map(int, _core.FactorKind)

# Writes a value of the factor's column: a number, a date or a level.
Writer = Callable[[float], str]
# A cubic in (x - origin): origin, then the coefficients from the constant up.
Cubic = tuple[float, float, float, float, float]
# A factor as the kernel reads it: its kind, then its numbers.
Record = tuple[float, ...]


def _minus(name: str, value: str) -> str:
    return f"{name} + {value[1:]}" if value.startswith("-") else f"{name} - {value}"


def _shifted(x: Node, origin: float) -> Node:
    return apply("sub", x, origin) if origin else x


@dataclass(frozen=True)
class Linear:
    """x - origin."""

    column: int
    origin: float = 0.0

    def records(self) -> list[Record]:
        return [(_HINGE, self.origin, 1.0, -inf)]

    def expression(self, x: Node) -> Node:
        return _shifted(x, self.origin)

    def text(self, name: str, write: Writer) -> str:
        return f"({_minus(name, write(self.origin))})" if self.origin else name


@dataclass(frozen=True)
class Hinge:
    """max(0, x - knot) for side 1, and max(0, knot - x) for side -1."""

    column: int
    knot: float
    side: int

    def records(self) -> list[Record]:
        return [(_HINGE, self.knot, self.side, 0.0)]

    def expression(self, x: Node) -> Node:
        distance = _shifted(x, self.knot) if self.side > 0 else apply("sub", self.knot, x)
        return apply("max", distance, 0)

    def text(self, name: str, write: Writer) -> str:
        knot = write(self.knot)
        return f"h({_minus(name, knot)})" if self.side > 0 else f"h({knot} - {name})"

    def by_knot(self, knot: float) -> "Step":
        """Return the derivative by the knot, when it lies there."""
        return Step(self.column, knot, self.side)


class Piecewise:
    """A factor of three or more cubic pieces."""

    def pieces(self) -> tuple[Any, ...]:
        """Return the breaks, then the cubics: one below each break, and one from the last on."""
        raise NotImplementedError

    def breaks_and_cubics(self) -> tuple[tuple[float, ...], tuple[Cubic, ...]]:
        pieces = self.pieces()
        return pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]

    def records(self) -> list[Record]:
        """The kernel takes three pieces at once, so more are a product, padded with ones."""
        breaks, (first, *inner, last) = self.breaks_and_cubics()
        ones = [_ONE] * (len(inner) - 1)
        triples = zip(pairwise(breaks), [first, *ones], inner, [*ones, last], strict=True)
        return [(_PIECES, *ends, *below, *own, *above) for ends, below, own, above in triples]

    def expression(self, x: Node) -> Node:
        breaks, cubics = self.breaks_and_cubics()
        tree = _horner(cubics[-1], x)
        for k in reversed(range(len(breaks))):
            if not k or breaks[k] > breaks[k - 1]:
                tree = apply("below", x, breaks[k], _horner(cubics[k], x), tree)
        return tree


def _horner(cubic: Cubic, x: Node) -> Node:
    origin, *coefs = cubic
    while len(coefs) > 1 and not coefs[-1]:
        coefs.pop()
    tree = Node("const", value=float(coefs.pop()))
    for coef in reversed(coefs):
        tree = apply("mul", tree, _shifted(x, origin))
        tree = apply("add", tree, coef) if coef else tree
    return tree


_ZERO: Cubic = (0.0, 0.0, 0.0, 0.0, 0.0)
_ONE: Cubic = (0.0, 1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Step(Piecewise):
    """-side where a hinge is active: its derivative by the knot. No fitted model holds one."""

    column: int
    knot: float
    side: int

    def pieces(self) -> tuple[float, float, Cubic, Cubic, Cubic]:
        level: Cubic = (0.0, -self.side, 0.0, 0.0, 0.0)
        below, above = (_ZERO, level) if self.side > 0 else (level, _ZERO)
        return self.knot, self.knot, below, _ZERO, above

    def text(self, name: str, write: Writer) -> str:
        return f"step({_minus(name, write(self.knot))})"


@dataclass(frozen=True)
class Tent(Piecewise):
    """The hinge of a cyclic column: 0 at both ends of the period, and 1 at the knot."""

    column: int
    knot: float
    period: float

    def pieces(self) -> tuple[float, float, Cubic, Cubic, Cubic]:
        rising = (0.0, 0.0, 1 / self.knot, 0.0, 0.0)
        falling = (self.period, 0.0, 1 / (self.knot - self.period), 0.0, 0.0)
        return self.knot, self.knot, rising, _ZERO, falling

    def text(self, name: str, write: Writer) -> str:
        return f"tent({name}, {write(self.knot)})"


@dataclass(frozen=True)
class SmoothHinge(Piecewise):
    """Friedman's cubic hinge: a hinge outside (low, high), with a continuous slope."""

    column: int
    knot: float
    side: int
    low: float
    high: float

    def pieces(self) -> tuple[float, float, Cubic, Cubic, Cubic]:
        flat, steep = (self.low, self.high) if self.side > 0 else (self.high, self.low)
        width, height = steep - flat, self.side * (steep - self.knot)
        square = (3 * height - self.side * width) / width**2
        cube = (self.side * width - 2 * height) / width**3
        bend = (flat, 0.0, 0.0, square, cube)
        line = (self.knot, 0.0, float(self.side), 0.0, 0.0)
        below, above = (_ZERO, line) if self.side > 0 else (line, _ZERO)
        return self.low, self.high, below, bend, above

    def text(self, name: str, write: Writer) -> str:
        return "s" + Hinge(self.column, self.knot, self.side).text(name, write)[1:]


@dataclass(frozen=True)
class SmoothTent(Piecewise):
    """A tent whose corners are rounded by cubics.

    The peak is rounded over (low, high), and the foot from `close` round the period to `start`.
    """

    column: int
    knot: float
    period: float
    start: float
    low: float
    high: float
    close: float

    def pieces(self) -> tuple[Any, ...]:
        up, down = 1 / self.knot, 1 / (self.knot - self.period)
        rising, falling = (0.0, 0.0, up, 0.0, 0.0), (self.period, 0.0, down, 0.0, 0.0)
        before = self.close - self.period
        foot = _corner(0.0, 0.0, down, up, before, self.start)
        peak = _corner(self.knot, 1.0, up, down, self.low, self.high)
        breaks = self.start, self.low, self.high, self.close
        return *breaks, foot, rising, peak, falling, (self.close, *foot[1:])

    def text(self, name: str, write: Writer) -> str:
        return f"bump({name}, {write(self.knot)})"


def _corner(x: float, y: float, left: float, right: float, low: float, high: float) -> Cubic:
    """Join, over (low, high), the lines of slope `left` and `right` that meet at (x, y)."""
    width, turn = high - low, right - left
    share = (high - x) / width
    square, cube = turn * (3 * share - 1) / width, turn * (1 - 2 * share) / width**2
    return low, y + left * (low - x), left, square, cube


@dataclass(frozen=True)
class Missing:
    """1 where the column is missing, otherwise 0."""

    column: int

    def records(self) -> list[Record]:
        return [(_HINGE, 0.0, 1.0, 0.0)]

    def expression(self, x: Node) -> Node:
        return apply("missing", column(self.column))

    def text(self, name: str, write: Writer) -> str:
        return f"[{name} is missing]"


@dataclass(frozen=True)
class Subset:
    """1 for some levels of a category, and 0 for the others.

    `values` has an entry for each level, one for unseen levels, and one for missing values.
    What the training rows never showed gets the share of them that lay in the subset.
    """

    column: int
    values: tuple[float, ...]

    @property
    def levels(self) -> list[int]:
        """The codes of the levels in the subset."""
        return [code for code, value in enumerate(self.values[:-2]) if value == 1]

    def records(self) -> list[Record]:
        return [(_TABLE, *self.values)]

    def expression(self, x: Node) -> Node:
        raw = column(self.column)
        present = Node("lookup", (raw,), self.values[:-1])
        return apply("below", apply("missing", raw), 0.5, present, self.values[-1])

    def text(self, name: str, write: Writer) -> str:
        members = [write(code) for code in self.levels]
        if len(members) > _MOST_LEVELS_SHOWN:
            members[_MOST_LEVELS_SHOWN:] = [f"... {len(members) - _MOST_LEVELS_SHOWN} more"]
        members += ["missing"] * (self.values[-1] == 1)
        if len(members) == 1:
            return f"[{name} = {members[0]}]"
        return f"[{name} in {{{', '.join(members)}}}]"


_MOST_LEVELS_SHOWN = 12

Factor = Linear | Hinge | Tent | SmoothHinge | SmoothTent | Missing | Subset | Step


@dataclass(frozen=True)
class Term:
    """A product of factors on distinct columns. With no factors it is the constant 1."""

    factors: tuple[Factor, ...] = ()

    @property
    def degree(self) -> int:
        return len(self.factors)

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple([factor.column for factor in self.factors])

    def times(self, factor: Factor) -> "Term":
        return Term((*self.factors, factor))

    def with_factor(self, position: int, factor: Factor) -> "Term":
        factors = self.factors
        return Term((*factors[:position], factor, *factors[position + 1 :]))

    @cached_property
    def program(self) -> bytes:
        """The term as the kernel reads it; see `_core.Basis`."""
        numbers: list[float] = [0]
        for factor in self.factors:
            variable = ~factor.column if isinstance(factor, Missing) else factor.column
            for kind, *data in factor.records():
                numbers[0] += 1
                numbers += (variable, kind, len(data), *data)
        return pack(f"{len(numbers)}d", *numbers)


CONSTANT = Term()


def compile_terms(terms: Iterable[Term]) -> _core.Basis:
    return _core.Basis(b"".join([term.program for term in terms]))
