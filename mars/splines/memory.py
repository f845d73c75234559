"""How large a search may grow."""

import os
from math import inf

from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings

_MOST_AUTOMATIC_TERMS = 1000
_AUTOMATIC_BYTES = 1 << 30
_SMALL_MODEL = 21


def physical_memory() -> float:
    """Windows has no sysconf, but there an allocation that cannot be met raises MemoryError."""
    if not hasattr(os, "sysconf"):
        return inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def search_limits(grid: KnotGrid, settings: Settings, outputs: int) -> tuple[int, float]:
    """Return the most terms, and the bytes at which to stop. Refuse what could not fit."""
    slots, available = len(grid.knots), physical_memory()
    most = min(settings.max_terms or _MOST_AUTOMATIC_TERMS, max(int(grid.summary.rows), 2))
    if settings.max_degree == 1:
        most = min(most, 1 + slots + len(settings.constraints.forced))
    terms = most if settings.max_terms else min(most, _SMALL_MODEL)
    parents = 1 if settings.max_degree == 1 else terms
    needed = 8 * (slots * (terms + outputs + 8) * (parents + 3) + 6 * terms**2)
    if needed > available:
        raise ValueError(
            f"A search for {terms} terms among {slots} knots could need {needed / 2**30:.0f} GiB "
            f"of memory, and this machine has {available / 2**30:.0f}. Lower max_terms, max_knots "
            "or max_degree."
        )
    if settings.max_terms:
        return most, inf
    return most, _AUTOMATIC_BYTES if settings.max_knots is None else max(needed, available / 2)
