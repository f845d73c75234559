"""The lines of a summary about the columns that were left out, and one that says it all."""

from collections import defaultdict
from collections.abc import Collection

from mars.model import FitResult
from mars.splines.columns import NEARLY_ALL, ColumnNotes

_MOST_NAMED = 12
_REASONS = {
    "empty": " as wholly missing",
    "constant": " as constant",
    "identifier": " as an ID, whose labels hardly repeat",
    "copy": " as all but a copy of a column in use",
    "weak": " as adding too little",
    "limit": " under the limit on terms",
    "unknown": "",
}


def plain_notes(fit: FitResult, used: Collection[int]) -> ColumnNotes:
    """Return what the equation alone shows, for a fit that has kept no notes."""
    reasons = tuple(
        "" if j in used else "unknown" for j in range(len(fit.model.schema.given.names))
    )
    is_alone = len(used) == 1 < len(reasons) and fit.rsq >= NEARLY_ALL
    return ColumnNotes(reasons, (), min(used) if is_alone else None, fit.rsq)


def column_lines(fit: FitResult, notes: ColumnNotes, details: bool = False) -> list[str]:
    names, originals, groups = fit.model.schema.names, iter(notes.originals), defaultdict(list)
    for name, reason in zip(names, notes.reasons, strict=False):
        groups[reason].append(f"{name} (of {names[next(originals)]})" if reason == "copy" else name)
    lines = []
    for reason, text in _REASONS.items():
        if own := groups.get(reason):
            shown = own if details else own[:_MOST_NAMED]
            rest = f" and {len(own) - len(shown)} more" * (len(own) > len(shown))
            lines.append(f"Left out{text}: {', '.join(shown)}{rest}.")
    if notes.dominant is not None:
        loss = "variance" if fit.model.family.least_squares else "deviance"
        lines.append(
            f"{names[notes.dominant]} alone explains {notes.share:.1%} of the {loss}. Check that "
            "it is not a row number, and is known before the outcome."
        )
    return lines
