"""What a factor of a spline term provides: its value, slope, breakpoints and text.

Other code asks the factor, and never tests its class. The package's own are in terms.py.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import isclose
from typing import ClassVar, NamedTuple

from mars import _core
from mars.arrays import Floats
from mars.expressions.node import Node, apply
from mars.tables import Column

SUBSETS_ONLY = "an unordered category takes subsets of levels, and no other column does"

Knot = tuple[int, float]  # column and value
Cubic = tuple[float, float, float, float, float]  # origin, coefficients of (x - origin)⁰ to ³
Pieces = tuple[tuple[float, ...], tuple[Cubic, ...]]
Record = tuple[float, ...]  # a factor for the kernel: its variable, its kind, then its numbers
Inputs = Callable[[int], Node]  # the tree of a column after `ColumnRules`

ZERO: Cubic = (0.0, 0.0, 0.0, 0.0, 0.0)
_ONE: Cubic = (0.0, 1.0, 0.0, 0.0, 0.0)


class Label(NamedTuple):
    """A column's name, and the writer of its values as numbers, dates or levels."""

    name: str
    write: Callable[[float], str]


class Factor(ABC):
    """A function of some columns. Subclasses are frozen dataclasses; most extend `Piecewise`.

    Each default is safe for any factor. An override lets the fit make more of it.
    """

    notation: ClassVar[str] = ""  # the legend's definition of what `text` writes
    is_numeric: ClassVar[bool] = True  # it reads values after `ColumnRules`, not levels or gaps
    is_line: ClassVar[bool] = False  # it is x - origin

    # A subclass overrides those that depend on its fields by a property.
    knots: tuple[Knot, ...] = ()  # chosen positions, which GCV charges for and plots mark
    is_polyline: bool = False  # continuous, and straight between its knots
    free_knot: Knot | None = None  # one that the fit may move, for a function of x - knot
    log_choices: float = 0.0  # log of the number of candidates that it beat, apart from knots
    trend: int = 0  # 1 if it is known never to fall, -1 if never to rise
    origin: float = 0.0  # of a line
    size: int = 1  # its distinct fitted values, which count as coefficients

    @property
    @abstractmethod
    def columns(self) -> tuple[int, ...]: ...

    @abstractmethod
    def records(self) -> list[Record]:
        """Return the kernel's factors whose product this is; see kernel/splines/basis.pxi."""

    @abstractmethod
    def expression(self, inputs: Inputs) -> Node:
        """Return the tree that the exports write."""

    @abstractmethod
    def text(self, labels: Mapping[int, Label]) -> str:
        """Write the factor for an equation, given the label of each column."""

    @abstractmethod
    def slope(self, column: int) -> Factor | None:
        """Return the derivative by one of its columns, from the right; None if it has none."""

    def univariate(self, purpose: str) -> Univariate:
        """Return the factor for an algorithm that works one column at a time, or refuse."""
        raise ValueError(
            f"{purpose} needs factors that are piecewise cubic in one column; got {self!r}."
        )

    @cached_property
    def variables(self) -> tuple[int, ...]:
        """What it reads, as the kernel counts: a column, or ~column for "that one is missing"."""
        return tuple({int(record[0]) for record in self.records()})

    def addends(self) -> list[tuple[Factor, float]]:
        """Return it as a weighted sum of hinges, if it has several knots that may move."""
        return [(self, 1)]

    def with_knot(self, knot: float) -> Factor:
        """Return the factor with its `free_knot` moved."""
        raise TypeError(f"{self!r} has no knot to move.")

    def rounded(self, knots: Mapping[int, set[float]], low: Floats, high: Floats) -> Factor:
        """Round its corners, given each column's neighbouring knots and range."""
        return self

    def sharpened(self) -> Factor:
        """Undo `rounded`."""
        return self

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        """Say why it cannot be forced on one of its columns, which may be cyclic or linear."""
        if column.kind == "category":
            return SUBSETS_ONLY
        if self.is_numeric and period:
            return "it is in cyclic_features, so it takes only (column, 'peak', value)"
        if self.is_numeric and linear and not self.is_line:
            return "it is in linear_features, so it takes no hinge"
        return None

    def completed(self, low: Floats, counts: Callable[[int], Floats], alone: bool) -> Factor:
        """Fill in what a forced factor takes from the columns' least values and level counts."""
        return self


class Univariate(Factor):
    """A factor on one column, at most cubic between its breakpoints, so integrals are exact."""

    column: int
    breakpoints: tuple[float, ...] = ()  # where its formula changes, in ascending order
    codes: range = range(0)  # those that it tells apart, if its column is an unordered category

    @abstractmethod
    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        """Evaluate a polyline after `ColumnRules`, at points that stand in for `missing` or not."""

    @abstractmethod
    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        """Return a polyline's slope just above each point."""

    def univariate(self, purpose: str) -> Univariate:
        return self

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)


class Piecewise(Univariate):
    """A factor of cubic pieces. A subclass needs a field `column`, its pieces and its text."""

    @abstractmethod
    def breaks_and_cubics(self) -> Pieces:
        """Return ascending breaks, and cubics: one below each break, and one from the last on."""

    @cached_property
    def breakpoints(self) -> tuple[float, ...]:  # type: ignore[override]
        return self.breaks_and_cubics()[0]

    @cached_property
    def knots(self) -> tuple[Knot, ...]:  # type: ignore[override]
        sharp = self.sharpened()
        return tuple((self.column, x) for x in self.breakpoints) if sharp is self else sharp.knots

    @cached_property
    def is_polyline(self) -> bool:  # type: ignore[override]
        breaks, cubics = self.breaks_and_cubics()
        joints = zip(breaks, pairwise(cubics), strict=True)
        is_continuous = all(isclose(_line_at(a, x), _line_at(b, x)) for x, (a, b) in joints)
        return is_continuous and not any(square or cube for *_, square, cube in cubics)

    def records(self) -> list[Record]:
        """The kernel takes three pieces at once, so more are a product, padded with ones."""
        breaks, cubics = self.breaks_and_cubics()
        if len(breaks) < 2:
            x = breaks[0] if breaks else 0.0
            return [(self.column, _core.FactorKind.PIECES, x, x, *cubics[0], *ZERO, *cubics[-1])]
        first, *inner, last = cubics
        ones = [_ONE] * (len(inner) - 1)
        triples = zip(pairwise(breaks), [first, *ones], inner, [*ones, last], strict=True)
        return [
            (self.column, _core.FactorKind.PIECES, *ends, *a, *b, *c) for ends, a, b, c in triples
        ]

    def expression(self, inputs: Inputs) -> Node:
        (breaks, cubics), x = self.breaks_and_cubics(), inputs(self.column)
        tree = _horner(cubics[-1], x)
        for k in reversed(range(len(breaks))):
            if not k or breaks[k] > breaks[k - 1]:
                tree = apply("below", x, breaks[k], _horner(cubics[k], x), tree)
        return tree

    def slope(self, column: int) -> Piecewise:
        breaks, cubics = self.breaks_and_cubics()
        slopes = [(origin, b, 2 * c, 3 * d, 0.0) for origin, _, b, c, d in cubics]
        return _Derivative(self.column, (breaks, tuple(slopes)))

    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        breaks, cubics = self.breaks_and_cubics()
        return [_line_at(cubics[bisect_right(breaks, x)], x) for x in points]

    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        breaks, cubics = self.breaks_and_cubics()
        return [cubics[bisect_right(breaks, x)][2] for x in points]

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        breaks, cubics = self.breaks_and_cubics()
        if list(breaks) != sorted(breaks) or len(cubics) != len(breaks) + 1:
            return "its breaks must ascend, and be one fewer than its cubics"
        return super().unsuitability(column, period, linear)


def _line_at(piece: Cubic, x: float) -> float:
    return piece[1] + piece[2] * (x - piece[0])


def _horner(cubic: Cubic, x: Node) -> Node:
    origin, *coefs = cubic
    while len(coefs) > 1 and not coefs[-1]:
        coefs.pop()
    tree = Node("const", value=float(coefs.pop()))
    for coef in reversed(coefs):
        tree = apply("mul", tree, shifted(x, origin))
        tree = apply("add", tree, coef) if coef else tree
    return tree


def shifted(x: Node, origin: float) -> Node:
    return apply("sub", x, origin) if origin else x


@dataclass(frozen=True)
class _Derivative(Piecewise):
    column: int
    pieces: Pieces

    def breaks_and_cubics(self) -> Pieces:
        return self.pieces

    def text(self, labels: Mapping[int, Label]) -> str:
        return f"slope({labels[self.column].name})"
