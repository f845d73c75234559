"""What values a response takes, in figures that can be gathered block by block."""

from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints

_LARGEST_WHOLE = 2.0**53  # no larger float has a fraction


class Support(NamedTuple):
    """Enough about a response to say which families can have produced it."""

    low: float = np.inf
    high: float = -np.inf
    least_positive: float = np.inf
    whole: bool = True
    exact: bool = True  # some value is
    censored: bool = False  # some value is

    @classmethod
    def of(cls, y: Floats, censored: Ints | None = None) -> Support:
        """Describe one block of the response, which may be empty."""
        y = np.asarray(y, dtype=float)
        return cls(
            float(y.min(initial=np.inf)),
            float(y.max(initial=-np.inf)),
            float(np.where(y > 0, y, np.inf).min(initial=np.inf)),
            bool(((y == np.rint(y)) & (np.abs(y) < _LARGEST_WHOLE)).all()),
            censored is None or not censored.all(),
            censored is not None and bool(censored.any()),
        )

    def merge(self, other: Support) -> Support:
        """Describe two blocks together."""
        return Support(
            min(self.low, other.low),
            max(self.high, other.high),
            min(self.least_positive, other.least_positive),
            self.whole and other.whole,
            self.exact or other.exact,
            self.censored or other.censored,
        )

    @property
    def binary(self) -> bool:
        return self.whole and (self.low, self.high) == (0, 1)

    @property
    def resolution(self) -> float:
        """The width of the cell that a recorded value stands for."""
        return 1.0 if self.whole else self.least_positive
