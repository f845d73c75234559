"""What a factor of a spline term provides: its value, slope, breakpoints and text.

Other code asks the factor, and never tests its class. The package's own are in terms.py.
"""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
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
    is_line: ClassVar[bool] = False
    is_polyline: ClassVar[bool] = False  # continuous, and straight between its breakpoints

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
    def slope(self, column: int) -> "Factor | None":
        """Return the derivative by one of its columns, from the right; None if it has none."""

    def univariate(self, purpose: str) -> "Univariate":
        """Return the factor for an algorithm that works one column at a time, or refuse."""
        raise ValueError(
            f"{purpose} needs factors that are piecewise cubic in one column; got {self!r}."
        )

    @property
    def breakpoints(self) -> tuple[float, ...]:
        """The values of its one column at which its formula changes, in ascending order."""
        return self.univariate("Listing breakpoints").breakpoints

    @property
    def variables(self) -> tuple[int, ...]:
        """What it reads, as the kernel counts: a column, or ~column for "that one is missing"."""
        return self.columns

    @property
    def knots(self) -> tuple[Knot, ...]:
        """The positions that were chosen for it, which GCV charges for and plots mark."""
        return ()

    @property
    def log_choices(self) -> float:
        """The log of the number of candidates that it was the best of, apart from its knots."""
        return 0.0

    @property
    def trend(self) -> int:
        """1 if it is known never to fall, -1 if never to rise, and otherwise 0."""
        return 0

    @property
    def free_knot(self) -> Knot | None:
        """A knot that the fit may move, for a function of x - knot that has `with_knot`."""
        return None

    def with_knot(self, knot: float) -> "Factor":
        raise TypeError(f"{self!r} has no knot to move.")

    def rounded(self, knots: Mapping[int, set[float]], low: Floats, high: Floats) -> "Factor":
        """Round its corners, given each column's neighbouring knots and range."""
        return self

    def sharpened(self) -> "Factor":
        """Undo `rounded`."""
        return self

    def uncentred(self) -> tuple["Factor", float]:
        """Return a factor and an origin, such that this one is their difference."""
        return self, 0.0

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        """Say why it cannot be forced on one of its columns, which may be cyclic or linear."""
        if column.kind == "category":
            return SUBSETS_ONLY
        if self.is_numeric and period:
            return "it is in cyclic_features, so it takes only (column, 'peak', value)"
        if self.is_numeric and linear and not self.is_line:
            return "it is in linear_features, so it takes no hinge"
        return None

    def completed(self, low: Floats, counts: Callable[[int], Floats], alone: bool) -> "Factor":
        """Fill in what a forced factor takes from the columns' least values and level counts."""
        return self


class Univariate(Factor):
    """A factor on one column that is at most cubic between its breakpoints.

    That is what makes integrals over the column exact, and monotone constraints finite.
    """

    column: int

    @abstractmethod
    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        """Evaluate at values after `ColumnRules`, which stand in for `missing` ones or not."""

    @abstractmethod
    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        """Return the slope just above each point."""

    def univariate(self, purpose: str) -> "Univariate":
        return self

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)

    @property
    def breakpoints(self) -> tuple[float, ...]:
        return ()

    @property
    def codes(self) -> range:
        """The codes that it tells apart, if its column is an unordered category."""
        return range(0)


class Piecewise(Univariate):
    """A factor of cubic pieces. A subclass needs a field `column`, its pieces and its text."""

    @abstractmethod
    def breaks_and_cubics(self) -> Pieces:
        """Return ascending breaks, and cubics: one below each break, and one from the last on."""

    @property
    def breakpoints(self) -> tuple[float, ...]:
        return self.breaks_and_cubics()[0]

    @property
    def knots(self) -> tuple[Knot, ...]:
        return tuple((self.column, x) for x in self.breakpoints)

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

    def slope(self, column: int) -> "Piecewise":
        breaks, cubics = self.breaks_and_cubics()
        slopes = [(origin, b, 2 * c, 3 * d, 0.0) for origin, _, b, c, d in cubics]
        return _Derivative(self.column, (breaks, tuple(slopes)))

    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        (breaks, cubics), values = self.breaks_and_cubics(), []
        for x in points:
            origin, a, b, c, d = cubics[bisect_right(breaks, x)]
            u = x - origin
            values.append(a + u * (b + u * (c + u * d)))
        return values

    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        return self.slope(self.column).values_at(points)

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        breaks, cubics = self.breaks_and_cubics()
        if list(breaks) != sorted(breaks) or len(cubics) != len(breaks) + 1:
            return "its breaks must ascend, and be one fewer than its cubics"
        return super().unsuitability(column, period, linear)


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
