"""Dates, durations and times of day as float seconds, and back as text."""

import datetime as dt
from typing import Any

import numpy as np

from mars.arrays import Floats

DAY = 86_400
YEAR = 365.25  # days, from 1901 to 2099
SECONDS = {"year": YEAR * DAY, "day": DAY, "hour": 3600, "minute": 60, "second": 1}
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def array_seconds(times: np.ndarray) -> Floats:
    """Convert datetime64 or timedelta64, with the same rounding in every unit."""
    unit, step = np.datetime_data(times.dtype)
    if unit not in ("s", "ms", "us", "ns") or step != 1:
        unit = "ns" if unit in ("ms", "us", "ns", "ps", "fs", "as") else "s"
        times = times.astype(f"{times.dtype.kind}8[{unit}]")
    ticks = times.astype(np.int64)
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    whole = ticks // per_second
    seconds = (ticks - whole * per_second) / per_second
    seconds += whole
    seconds[np.isnat(times)] = np.nan
    return seconds


def time_kind(cls: type) -> str | None:
    """Name the kind of column that objects of this class make, if they are times."""
    if issubclass(cls, dt.date | np.datetime64):
        return "datetime"
    if issubclass(cls, dt.timedelta | np.timedelta64):
        return "duration"
    return "time" if issubclass(cls, dt.time) else None


def object_seconds(value: Any) -> float:
    """Convert one date, duration or time of day, rounding as `array_seconds` does."""
    if isinstance(value, np.generic):
        return array_seconds(np.array([value]))[0]
    if isinstance(value, dt.time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, dt.datetime):
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - _EPOCH
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    return value.days * DAY + value.seconds + nanoseconds / 1e9


def is_zoned(zone: object) -> bool:
    """Whether a time zone is given and is not UTC."""
    return zone is not None and str(zone) not in ("UTC", "Etc/UTC", "+00:00", "tzutc()")


def format_time(seconds: float, kind: str) -> str:
    """Write seconds as a date, a duration or a time of day, to the microsecond."""
    if kind == "datetime":
        whole, fraction = divmod(seconds, 1)
        moment = np.datetime64(int(whole) * 10**6 + round(fraction * 1e6), "us")
        return str(np.datetime_as_string(moment, unit="auto")).replace("T", " ")
    text = "-" * (seconds < 0) + str(dt.timedelta(seconds=abs(seconds)))
    return text.removesuffix(", 0:00:00")
