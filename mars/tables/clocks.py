"""A time zone's clock as arithmetic, which every export can do."""

import datetime as dt
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.node import Node, apply
from mars.tables.times import DAY

YEAR = 365.25  # days, from 1901 to 2099
_WEEKS = 1461  # 28 years, after which the weekdays fall on the same dates again
_FIRST_CHANGE = 3 * DAY + 5400  # clocks change on a Sunday, at 1 or 2 by the winter's


class Clock(NamedTuple):
    """The rule that a zone had at the end of some dates."""

    since: int = 0  # the week from which the rule was read
    offset: float = 0.0  # the seconds by which it is ahead of UTC in winter
    saving: float = 0.0  # and further in summer: the weeks that start
    start: float = 0.0  # from this day of a year that begins on Sunday, 4 January 1970,
    length: float = 0.0  # and within so many days of it

    def local(self, utc: Node) -> Node:
        winter = apply("add", utc, self.offset) if self.offset else utc
        if not self.saving:
            return winter
        week = apply("floor", apply("div", apply("sub", winter, _FIRST_CHANGE), 7 * DAY))
        day = apply("mod", apply("sub", apply("mul", 7, week), self.start), YEAR)
        summer = apply("max", apply("sub", 1, apply("floor", apply("div", day, self.length))), 0)
        return apply("add", winter, apply("mul", self.saving, summer))


def clock_of(zone: dt.tzinfo | None, seconds: Floats) -> Clock:
    if zone is None or np.isnan(seconds).all():
        return Clock()
    last = np.clip(np.nanmax(seconds) // (7 * DAY), 54, 10_000)  # which datetime can hold
    weeks = int(last) - 53 + np.arange(_WEEKS)
    middles = (_FIRST_CHANGE + 7 * DAY * (weeks + 0.5)).tolist()
    ahead = (dt.datetime.fromtimestamp(x, zone).utcoffset() for x in middles)
    offsets = np.array([(each or dt.timedelta()).total_seconds() for each in ahead])
    winter, summer = float(offsets[:53].min()), float(offsets[:53].max())
    days = np.unique(7 * weeks[offsets == summer] % YEAR)
    gaps = np.diff(days, append=days[0] + YEAR)
    start = days[(gaps.argmax() + 1) % len(days)]
    return Clock(
        int(weeks[0]), winter, summer - winter, float(start), float(YEAR - gaps.max() + 0.25)
    )
