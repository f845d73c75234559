"""Forced terms, completed from the training rows."""

from collections.abc import Iterable
from functools import partial

from mars.splines.knots.grid import KnotGrid, level_counts
from mars.terms import Term


def forced_terms(terms: Iterable[Term], grid: KnotGrid) -> list[Term]:
    """Write the terms as the search would have."""
    low, counts = grid.summary.low, partial(level_counts, grid.summary)
    return [Term(tuple(f.completed(low, counts, t.degree == 1) for f in t.factors)) for t in terms]
