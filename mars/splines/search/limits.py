"""How large a search may grow."""

import os
from math import inf
from typing import NamedTuple

from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Settings

_MOST_AUTOMATIC_TERMS = 1000
_AUTOMATIC_BYTES = 1 << 30
_AUTOMATIC_PARENTS = 48  # for each degree past the first; each slows every later step
_SMALL_MODEL = 21  # terms that must fit in memory for an automatic search to start


class Limits(NamedTuple):
    terms: int
    parents: float
    memory: float  # in bytes


def physical_memory() -> float:
    """Windows has no sysconf, but there an allocation that cannot be met raises MemoryError."""
    if not hasattr(os, "sysconf"):
        return inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def search_limits(grid: KnotGrid, settings: Settings, outputs: int) -> Limits:
    """Return where the search must stop growing. Refuse one that could not fit in memory."""
    slots, available = len(grid.knots), physical_memory()
    # The rows, and the slots of an additive model, run out before these bounds are met.
    most = min(settings.max_terms or _MOST_AUTOMATIC_TERMS, int(grid.summary.rows) + 2)
    if settings.max_degree == 1:
        most = min(most, 2 + slots + len(settings.constraints.forced))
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
        return Limits(most, inf, inf)
    memory = _AUTOMATIC_BYTES if settings.max_knots is None else max(needed, available / 2)
    degrees = 1 if settings.free_degree else settings.max_degree - 1
    most_parents = inf if settings.classic else _AUTOMATIC_PARENTS * degrees
    return Limits(most, most_parents, memory)
