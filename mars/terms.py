"""The terms of a spline model, and the factors of which the search builds them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import inf, lgamma, log, prod
from struct import pack

import numpy as np

from mars import _core
from mars.arrays import Floats
from mars.expressions.node import Node, apply, column
from mars.factors import (
    SUBSETS_ONLY,
    ZERO,
    Cubic,
    Factor,
    Inputs,
    Knot,
    Label,
    Pieces,
    Piecewise,
    Record,
    Univariate,
    shifted,
)
from mars.tables import Column

_HINGE, _, _TABLE = map(int, _core.FactorKind)
_MOST_LEVELS_SHOWN = 12
_MOST_LOPSIDED = 2.0  # past this ratio of its two sides, a cubic corner overshoots one of its lines
LEAST = -inf  # as a forced line's origin: the column's least value, for a column with no zero


def _minus(name: str, value: str) -> str:
    return f"{name} + {value[1:]}" if value.startswith("-") else f"{name} - {value}"


@dataclass(frozen=True)
class Linear(Piecewise):
    """x - origin."""

    column: int
    origin: float = 0.0

    is_line = is_polyline = True
    knots = breakpoints = ()
    trend = 1

    def breaks_and_cubics(self) -> Pieces:
        return (), ((self.origin, 0.0, 1.0, 0.0, 0.0),)

    def records(self) -> list[Record]:
        return [(self.column, _HINGE, self.origin, 1.0, -inf)]

    def expression(self, inputs: Inputs) -> Node:
        return shifted(inputs(self.column), self.origin)

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        return f"({_minus(name, write(self.origin))})" if self.origin else name

    def completed(self, low: Floats, counts: Callable[[int], Floats], alone: bool) -> Factor:
        # The intercept absorbs a lone line's origin, and one far from the rows would cost digits.
        if alone or self.origin == LEAST:
            return Linear(self.column, float(low[self.column]))
        return self


@dataclass(frozen=True)
class Hinge(Piecewise):
    """max(0, x - knot) for side 1, and max(0, knot - x) for side -1."""

    column: int
    knot: float
    side: int

    notation = "h(u) = max(u, 0)"
    is_polyline = True

    def breaks_and_cubics(self) -> Pieces:
        line = (self.knot, 0.0, float(self.side), 0.0, 0.0)
        return (self.knot,), (ZERO, line) if self.side > 0 else (line, ZERO)

    def records(self) -> list[Record]:
        return [(self.column, _HINGE, self.knot, self.side, 0.0)]

    def expression(self, inputs: Inputs) -> Node:
        x = inputs(self.column)
        distance = shifted(x, self.knot) if self.side > 0 else apply("sub", self.knot, x)
        return apply("max", distance, 0)

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        knot = write(self.knot)
        return f"h({_minus(name, knot)})" if self.side > 0 else f"h({knot} - {name})"

    @property
    def knots(self) -> tuple[Knot, ...]:  # type: ignore[override]
        return ((self.column, self.knot),)

    @property
    def free_knot(self) -> Knot:  # type: ignore[override]
        return self.column, self.knot

    @property
    def trend(self) -> int:  # type: ignore[override]
        return self.side

    def with_knot(self, knot: float) -> Factor:
        return Hinge(self.column, knot, self.side)

    def rounded(self, knots: Mapping[int, set[float]], low: Floats, high: Floats) -> Factor:
        ends = float(low[self.column]), float(high[self.column])
        if not ends[0] < self.knot < ends[1]:
            return self
        left, right = _side_knots(self.knot, {*ends, *knots[self.column]})
        return SmoothHinge(self.column, self.knot, self.side, left, right) if left < right else self


@dataclass(frozen=True)
class Ramp(Piecewise):
    """0 up to `start`, 1 from `end` on, and straight between. `end` may lie below `start`."""

    column: int
    start: float
    end: float

    notation = "ramp(x, a, b) goes from 0 at x = a to 1 at x = b, and is flat beyond both"
    is_polyline = True

    @property
    def trend(self) -> int:  # type: ignore[override]
        return 1 if self.end > self.start else -1

    def addends(self) -> list[tuple[Factor, float]]:
        hinge, slope = Hinge(self.column, self.start, self.trend), 1 / abs(self.end - self.start)
        return [(hinge, slope), (hinge.with_knot(self.end), -slope)]

    def breaks_and_cubics(self) -> Pieces:
        line = self.start, 0.0, 1 / (self.end - self.start), 0.0, 0.0
        cubics = ZERO, line, (self.end, 1.0, 0.0, 0.0, 0.0)
        return (self.start, self.end)[:: self.trend], cubics[:: self.trend]

    def expression(self, inputs: Inputs) -> Node:
        distance = self.addends()[0][0].expression(inputs)
        return apply("min", apply("div", distance, abs(self.end - self.start)), 1)

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        return f"ramp({name}, {write(self.start)}, {write(self.end)})"


@dataclass(frozen=True)
class Tent(Piecewise):
    """The hinge of a cyclic column: 0 at both ends of the period, and 1 at the knot."""

    column: int
    knot: float
    period: float

    notation = "tent(x, t) rises from 0 at the start of the period to 1 at t, and falls back to 0"
    is_polyline = True

    def breaks_and_cubics(self) -> Pieces:
        rising = (0.0, 0.0, 1 / self.knot, 0.0, 0.0)
        falling = (self.period, 0.0, 1 / (self.knot - self.period), 0.0, 0.0)
        return (self.knot,), (rising, falling)

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        return f"tent({name}, {write(self.knot)})"

    def rounded(self, knots: Mapping[int, set[float]], low: Floats, high: Floats) -> Factor:
        period = self.period
        peaks = {knot for knot in knots[self.column] if 0 < knot < period}
        left, right = _side_knots(self.knot, {0.0, period, *peaks})
        before, start = _side_knots(0.0, {max(peaks) - period, min(peaks)})
        close = max(period + before, right)
        return SmoothTent(self.column, self.knot, period, start, max(left, start), right, close)

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        if column.kind == "category":
            return SUBSETS_ONLY
        if self.period != period:
            return "a peak needs the column in cyclic_features, with the same period"
        if not 0 < self.knot < self.period:
            return "a peak cannot lie at the very start of the period"
        return None


def _side_knots(knot: float, others: set[float]) -> tuple[float, float]:
    """Return Friedman's side knots: up to halfway to the nearest other knot on each side."""
    left = (knot - max(other for other in others if other < knot)) / 2
    right = (min(other for other in others if other > knot) - knot) / 2
    return knot - min(left, _MOST_LOPSIDED * right), knot + min(right, _MOST_LOPSIDED * left)


@dataclass(frozen=True)
class SmoothHinge(Piecewise):
    """Friedman's cubic hinge: a hinge outside (low, high), with a continuous slope."""

    column: int
    knot: float
    side: int
    low: float
    high: float

    notation = "s(u) = max(u, 0), with the corner rounded by a cubic"

    def breaks_and_cubics(self) -> Pieces:
        flat, steep = (self.low, self.high) if self.side > 0 else (self.high, self.low)
        width, height = steep - flat, self.side * (steep - self.knot)
        square = (3 * height - self.side * width) / width**2
        cube = (self.side * width - 2 * height) / width**3
        below, above = self.sharpened().breaks_and_cubics()[1]
        return (self.low, self.high), (below, (flat, 0.0, 0.0, square, cube), above)

    def text(self, labels: Mapping[int, Label]) -> str:
        return "s" + self.sharpened().text(labels)[1:]

    def sharpened(self) -> Hinge:
        return Hinge(self.column, self.knot, self.side)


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

    notation = "bump(x, t) is tent(x, t) with rounded corners: 0 at the period's ends, 1 at t"

    def breaks_and_cubics(self) -> Pieces:
        rising, falling = self.sharpened().breaks_and_cubics()[1]
        up, down = rising[2], falling[2]
        foot = _corner(0.0, 0.0, down, up, self.close - self.period, self.start)
        peak = _corner(self.knot, 1.0, up, down, self.low, self.high)
        breaks = self.start, self.low, self.high, self.close
        return breaks, (foot, rising, peak, falling, (self.close, *foot[1:]))

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        return f"bump({name}, {write(self.knot)})"

    def sharpened(self) -> Tent:
        return Tent(self.column, self.knot, self.period)


def _corner(x: float, y: float, left: float, right: float, low: float, high: float) -> Cubic:
    """Join, over (low, high), the lines of slope `left` and `right` that meet at (x, y)."""
    width, turn = high - low, right - left
    share = (high - x) / width
    square, cube = turn * (3 * share - 1) / width, turn * (1 - 2 * share) / width**2
    return low, y + left * (low - x), left, square, cube


class _Indicator(Univariate):
    is_numeric, is_polyline = False, True

    def slope(self, column: int) -> None:
        return None


@dataclass(frozen=True)
class Missing(_Indicator):
    """1 where the column is missing, otherwise 0."""

    column: int

    def records(self) -> list[Record]:
        return [(~self.column, _HINGE, 0.0, 1.0, 0.0)]

    def expression(self, inputs: Inputs) -> Node:
        return apply("missing", column(self.column))

    def text(self, labels: Mapping[int, Label]) -> str:
        return f"[{labels[self.column].name} is missing]"

    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        return [float(missing)] * len(points)

    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        return [0.0] * len(points)


class _ByLevel(_Indicator):
    """A value for each level of a category, one for unseen levels, and one for missing values."""

    values: tuple[float, ...]

    @property
    def codes(self) -> range:  # type: ignore[override]
        return range(len(self.values))

    def records(self) -> list[Record]:
        return [(self.column, _TABLE, *self.values)]

    def expression(self, inputs: Inputs) -> Node:
        raw = column(self.column)
        present = Node("lookup", (raw,), self.values[:-1])
        return apply("below", apply("missing", raw), 0.5, present, self.values[-1])

    def values_at(self, points: Sequence[float], missing: bool = False) -> Sequence[float]:
        return [self.values[-1 if missing else int(code)] for code in points]

    def slopes_at(self, points: Sequence[float]) -> Sequence[float]:
        """Return the step from False to True: no other category has an order."""
        return [self.values[1] - self.values[0]] * len(points)

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        if column.kind != "category":
            return SUBSETS_ONLY
        return (
            None if len(self.values) == len(column.levels) + 2 else "it was made for other levels"
        )


@dataclass(frozen=True)
class Subset(_ByLevel):
    """1 for some levels of a category, and 0 for the others.

    What the training rows never showed gets the share of them that lay in the subset.
    """

    column: int
    values: tuple[float, ...]

    notation = "[condition] = 1 if it holds, otherwise 0"

    @classmethod
    def of(cls, column: int, members: Sequence[int], counts: Floats) -> Subset:
        """Return the subset of these codes, given the training rows at each code."""
        values = np.zeros(len(counts))
        values[members] = 1
        values[counts == 0] = counts @ values / counts.sum()
        return cls(column, tuple(values.tolist()))

    @property
    def levels(self) -> list[int]:
        """The codes of the levels in the subset."""
        return [code for code, value in enumerate(self.values[:-2]) if value == 1]

    @cached_property
    def log_choices(self) -> float:  # type: ignore[override]
        """Log of half the binomial coefficient, since a subset and its complement fit alike."""
        inside, outside = self.values.count(1.0), self.values.count(0.0)
        subsets = lgamma(inside + outside + 1) - lgamma(inside + 1) - lgamma(outside + 1)
        return max(subsets - log(2), 0)

    @property
    def trend(self) -> int:  # type: ignore[override]
        return int(np.sign(self.values[1] - self.values[0])) if len(self.values) == 4 else 0

    def text(self, labels: Mapping[int, Label]) -> str:
        name, write = labels[self.column]
        members = [write(code) for code in self.levels]
        if len(members) > _MOST_LEVELS_SHOWN:
            members[_MOST_LEVELS_SHOWN:] = [f"... {len(members) - _MOST_LEVELS_SHOWN} more"]
        members += ["missing"] * (self.values[-1] == 1)
        if len(members) == 1:
            return f"[{name} = {members[0]}]"
        return f"[{name} in {{{', '.join(members)}}}]"

    def unsuitability(self, column: Column, period: float | None, linear: bool) -> str | None:
        reason = super().unsuitability(column, period, linear)
        return reason or (None if 1 in self.values else "it has no levels")

    def completed(self, low: Floats, counts: Callable[[int], Floats], alone: bool) -> Factor:
        members = [code for code, value in enumerate(self.values) if value == 1]
        return Subset.of(self.column, members, counts(self.column))


@dataclass(frozen=True)
class Effect(_ByLevel):
    """A value for each level, shrunk toward 0, which is the value of an unseen one."""

    column: int
    values: tuple[float, ...]

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return len({*self.values[:-2]} | {self.values[-1]} - {0.0})

    def text(self, labels: Mapping[int, Label]) -> str:
        return f"effect({labels[self.column].name})"


@dataclass(frozen=True)
class Term:
    """A product of factors on distinct columns. With no factors it is the constant 1."""

    factors: tuple[Factor, ...] = ()
    # In `terms_`: the derived columns that it reads and their sources, for another fit to force it.
    derived: tuple[tuple[int, Column], ...] = field(default=(), compare=False, repr=False)

    @property
    def degree(self) -> int:
        return len(self.factors)

    @property
    def size(self) -> int:
        """The coefficients that a reader sees in it."""
        return 1 + sum(factor.size - 1 for factor in self.factors)

    @cached_property
    def columns(self) -> tuple[int, ...]:
        return tuple([j for factor in self.factors for j in factor.columns])

    def addends(self) -> list[tuple[Term, float]]:
        """Return it as a weighted sum of terms whose factors each have at most one knot."""
        parts = [factor.addends() for factor in self.factors]
        if all(len(each) == 1 for each in parts):
            return [(self, 1)]  # which has its program already
        choices = product(*parts)
        return [(Term(tuple(f for f, _ in each)), prod(s for _, s in each)) for each in choices]

    def times(self, factor: Factor) -> Term:
        return Term((*self.factors, factor))

    def with_factor(self, position: int, factor: Factor) -> Term:
        factors = self.factors
        return Term((*factors[:position], factor, *factors[position + 1 :]))

    @cached_property
    def program(self) -> bytes:
        """The term as the kernel reads it; see `_core.Basis`."""
        numbers: list[float] = [0]
        for factor in self.factors:
            for variable, kind, *data in factor.records():
                numbers[0] += 1
                numbers += (variable, kind, len(data), *data)
        return pack(f"{len(numbers)}d", *numbers)


CONSTANT = Term()


class TermSet:
    """Distinct terms, in the order in which they came. a * b is the same as b * a."""

    def __init__(self, terms: Iterable[Term] = (CONSTANT,)) -> None:
        self._known: dict[frozenset[Factor], tuple[int, Term]] = {}
        self.add(terms)

    def add(self, terms: Iterable[Term]) -> list[int]:
        """Return each one's place."""
        known = self._known
        return [known.setdefault(frozenset(t.factors), (len(known), t))[0] for t in terms]

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for _, term in self._known.values())


def used_columns(terms: Iterable[Term]) -> set[int]:
    return {column for term in terms for column in term.columns}


def compile_terms(terms: Iterable[Term]) -> _core.Basis:
    return _core.Basis(b"".join([term.program for term in terms]))
