"""Limits of an axis that a far tail or a wide band cannot stretch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats

_SIDES = np.array([-1, 1])


class Extent(NamedTuple):
    """The range that an axis must show, and the wider range of all that is drawn.

    Both are in the axis's own measure, which for a logarithmic one is the logarithm.
    """

    core: Floats
    whole: Floats
    reach: float  # how far the rest may lie beyond the core, in units of its length

    @classmethod
    def of(cls, axis: Any, core: Floats, *rest: Floats, reach: float = 0.5) -> Extent:
        measure = axis.get_transform().transform
        return cls(span(measure(core)), span(measure(np.concatenate([core, *rest]))), reach)

    @classmethod
    def joined(cls, parts: Sequence[Extent]) -> Extent:
        cores, wholes, reaches = zip(*parts, strict=True)
        return cls(span(np.concatenate(cores)), span(np.concatenate(wholes)), reaches[0])

    @property
    def is_cut(self) -> Any:
        """Whether each end lies out of reach. A flat core has nothing to lose."""
        if not len(self.core) or np.ptp(self.core) <= 1e-9 * np.abs(self.whole).max():
            return np.zeros(2, bool)
        return np.abs(self.whole - self.core) > self.reach * np.ptp(self.core)

    def limits(self, axis: Any, margin: float = 0.05) -> Floats:
        """Return the ends in the data's units. One that is out of reach is drawn in by half."""
        ends = self.whole
        if self.is_cut.any():
            near = self.core + _SIDES * self.reach / 2 * np.ptp(self.core)
            ends = np.where(self.is_cut, near, ends)
        return axis.get_transform().inverted().transform(ends + _SIDES * margin * np.ptp(ends))

    def cut(self, ax: Any, x: Floats | None = None, y: Floats | None = None) -> None:
        """Cut the vertical axis if need be, and point to those of some marks that fall off it."""
        if not self.is_cut.any():
            return
        low, high = ax.set_ylim(self.limits(ax.yaxis))
        if x is None or y is None:
            return
        style = {"color": "C0", "mfc": "white", "zorder": 5, "transform": ax.get_xaxis_transform()}
        for beyond, edge, marker in (y < low, 0.02, "v"), (y > high, 0.98, "^"):
            if beyond.any():
                ax.plot(x[beyond], np.full(beyond.sum(), edge), marker, **style)


def central(values: Floats, share: float) -> Floats:
    """Return the ends of the middle `share` of some values."""
    finite = values[np.isfinite(values)]
    return np.quantile(finite, (1 + _SIDES * share) / 2) if len(finite) else finite


def span(values: Floats) -> Floats:
    finite = values[np.isfinite(values)]
    return np.array([finite.min(), finite.max()]) if len(finite) else finite
