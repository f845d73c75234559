"""What a reader should know of the columns of X: why some are left out, and if one says it all."""

from typing import NamedTuple

import numpy as np

from mars.splines.paths import TermPath
from mars.splines.search.copies import Copies
from mars.splines.working import Working
from mars.terms import Term, used_columns

NEARLY_ALL = 0.95  # of the variance or the deviance
_OF_LABELS = 0.8  # which a column explains that has 97 labels in 100 right


class ColumnNotes(NamedTuple):
    """A saved fit forgets its unused columns, so this is worked out with the rows at hand."""

    reasons: tuple[str, ...]  # by column: "" if it is used; explain/columns.py lists the others
    originals: tuple[int, ...]  # for each copy in turn, the used column that it repeats
    dominant: int | None  # the column that alone explains nearly everything
    share: float  # which that one explains


def column_notes(
    working: Working, terms: tuple[Term, ...], path: TermPath, stop_reason: str
) -> ColumnNotes:
    grid, summary, schema = working.grid, working.grid.summary, working.grid.schema
    used, count = set(schema.sources(used_columns(terms))), len(schema.given.columns)
    originals: dict[int, int] = {}
    if 0 < len(used) < count and len(grid.variables):
        copies = Copies(working.rows, grid)
        originals = {k: j for j in sorted(used) for k in copies.of(working.rows, [j])}
    searched = set(grid.columns.tolist())
    # The reason for stopping names a limit that binds.
    is_limited = "max_terms" in stop_reason or "max_final_terms" in stop_reason

    def reason(j: int) -> str:
        if j in used:
            return ""
        if j in searched:
            return "copy" if j in originals else "limit" if is_limited else "weak"
        if summary.missing[j] >= summary.rows * (1 - 1e-12):
            return "empty"
        if summary.low[j] == summary.high[j]:
            return "constant"
        return "identifier" if schema.columns[j].kind == "category" else "weak"

    reasons = tuple(map(reason, range(count)))
    repeated = tuple(originals[j] for j in range(count) if reasons[j] == "copy")
    sources = [schema.sources(term.columns) for term in path.terms[1:]]
    if count > 1 and sources and len(sources[0]) == 1 and path.null_loss > 0:
        size = 1 + int(np.argmin([*(each == sources[0] for each in sources), False]))
        (first,), share = sources[0], float(1 - path.rss[size - 1] / path.null_loss)
        if first in used and share >= (_OF_LABELS if working.labels else NEARLY_ALL):
            return ColumnNotes(reasons, repeated, first, share)
    return ColumnNotes(reasons, repeated, None, 0.0)
