"""What a model remembers about one column."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from mars.expressions.node import Node
from mars.tables.clocks import Clock
from mars.tables.times import format_time

TIME_KINDS = ("datetime", "duration", "time")
LEVEL_KINDS = ("category", "ordered")
KINDS = ("number", *TIME_KINDS, *LEVEL_KINDS)

Level = str | bool | int | float


@dataclass(frozen=True)
class Column:
    """The name of a column, and how its values become floats.

    Attributes
    ----------
    name : str
    kind : {"number", "datetime", "duration", "time", "ordered", "category"}
        Dates are seconds since 1970 in UTC, durations are seconds, and times of day are seconds
        since midnight. A level is its index in `levels`, and an unseen one is `len(levels)`.
    levels : tuple
        The levels that occurred: sorted for a category, as declared for an ordered column.
    ranks : tuple of int
        The place of each level of an ordered column among all the declared ones.
    zoned : bool
        Whether the dates were in a time zone other than UTC.
    source : {"", "boolean", "datetime", "duration", "time"}
        What the values were, if `kind` hides it: booleans taken as numbers, or times taken as
        categories, whose levels are then seconds.
    clock : Clock
        That of zoned dates. Only a fit needs it, so it is not saved.
    formula : Node or None
        For a column that is not in X, how it is derived from those that are.
    """

    name: str
    kind: str = "number"
    levels: tuple[Level, ...] = ()
    ranks: tuple[int, ...] = ()
    zoned: bool = False
    source: str = ""
    clock: Clock = field(default=Clock(), compare=False, repr=False)
    formula: Node | None = None

    @property
    def has_levels(self) -> bool:
        """Whether the matrix holds codes of levels."""
        return self.kind in LEVEL_KINDS

    @property
    def is_boolean(self) -> bool:
        return self.has_levels and all(isinstance(level, bool) for level in self.levels)

    @property
    def is_score(self) -> bool:
        """Whether it is a weighted sum of other columns, or of their logs."""
        formula = self.formula
        return bool(formula and formula.op == "add" and all(x.op == "mul" for x in formula.args))

    @property
    def weights(self) -> int:
        """How many fitted numbers its formula shows: a score's weights, or a sine's two."""
        if self.formula is None:
            return 0
        return len(self.formula.args) if self.is_score else 2 * (self.formula.op == "sin")

    @cached_property
    def codes(self) -> dict[Level, int]:
        """The code of each level."""
        return {level: code for code, level in enumerate(self.levels)}

    def format(self, value: float, digits: int = 6) -> str:
        """Write an encoded value as the user knows it. `digits` applies to numbers only."""
        if np.isnan(value):
            return "missing"
        if self.has_levels:
            if not 0 <= value < len(self.levels):
                return "unseen"
            if not self.source:
                return str(self.levels[int(value)])
            value = float(self.levels[int(value)])
        elif self.kind == "number" or abs(value) > 9e12:  # beyond NumPy's calendar
            return f"{value:.{digits}g}"
        return format_time(float(value), self.source or self.kind) + " UTC" * self.zoned


def as_level(label: Any) -> Level:
    """Reduce a label to a plain value, the same for every dtype that can hold it."""
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, bool | np.bool_):
        return bool(label)
    if isinstance(label, np.timedelta64) or not is_number_type(type(label)):
        return str(label)
    if isinstance(label, int | np.integer) or float(label).is_integer():
        return int(label)
    return float(str(label) if isinstance(label, np.floating) else label)


def is_number_type(cls: type) -> bool:
    return issubclass(cls, Real | Decimal) and not issubclass(cls, bool | np.timedelta64)


def sort_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Put distinct levels in their canonical order: numbers, then text."""
    distinct = set(levels)
    text = {level for level in distinct if isinstance(level, str)}
    return (*sorted(distinct - text), *sorted(text))
