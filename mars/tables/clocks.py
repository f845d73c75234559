"""A time zone's clock as arithmetic, which every export can do."""

import datetime as dt
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.expressions.node import Node, apply
from mars.tables.times import DAY, YEAR

_WEEKS = 1461  # 28 years, after which the weekdays fall on the same dates again
_FIRST_CHANGE = 3 * DAY + 5400  # clocks change on a Sunday, at 1 or 2 by the winter's


class Clock(NamedTuple):
    """The rule that a zone has at the end of some dates. Of several, the greatest serves all."""

    has_hours: bool = False  # or else the dates were all midnights, and are read at noon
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
    if zone is None or not len(seconds := seconds[~np.isnan(seconds)]):
        return Clock()
    seconds = seconds.clip(54 * 7 * DAY, 1e10)  # which datetime can hold on any system
    last = seconds.max() // (7 * DAY)
    weeks = int(last) - 53 + np.arange(_WEEKS)
    offsets = _offsets(zone, weeks[:159])
    year, next_year = offsets[53:106], offsets[106:]  # after the dates
    winter, summer = float(year.min()), float(year.max())
    some = np.random.default_rng(0).choice(seconds, 32).tolist()
    if all(dt.datetime.fromtimestamp(x, zone).time() == dt.time() for x in some):
        return Clock(False, int(weeks[0]), winter + DAY / 2)  # right under any past rule
    if winter == summer or not np.ptp(next_year):  # a change for good is no summer
        return Clock(True, int(weeks[0]), float(offsets[52]))
    offsets = np.append(offsets, _offsets(zone, weeks[len(offsets) :]))
    days = np.unique(7 * weeks[offsets == summer] % YEAR)
    gaps = np.diff(days, append=days[0] + YEAR)
    start = days[(gaps.argmax() + 1) % len(days)]
    length = float(YEAR - gaps.max() + 0.25)
    return Clock(True, int(weeks[0]), winter, summer - winter, float(start), length)


def _offsets(zone: dt.tzinfo, weeks: Ints) -> Floats:
    """Return the seconds by which the zone is ahead of UTC in the middle of each week."""
    middles = (_FIRST_CHANGE + 7 * DAY * (weeks + 0.5)).tolist()
    ahead = (dt.datetime.fromtimestamp(x, zone).utcoffset() for x in middles)
    return np.array([(each or dt.timedelta()).total_seconds() for each in ahead])
