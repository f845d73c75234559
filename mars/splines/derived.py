"""Columns derived from those of X, which the search then treats as any others."""

from collections.abc import Sequence
from dataclasses import replace

from mars.partitioned import Partitioned
from mars.splines.settings import Constraints, Settings
from mars.tables import Column, Schema
from mars.terms import Term


def with_derived(
    rows: Partitioned, schema: Schema, settings: Settings, columns: Sequence[Column]
) -> tuple[Partitioned, Schema, Settings]:
    """Return the same problem with more columns."""
    if not columns:
        return rows, schema, settings
    wide = replace(schema, columns=(*schema.columns, *columns))
    modes, new = settings.extrapolation, range(len(schema.columns), len(wide.columns))
    settings = replace(
        settings,
        extrapolation=modes + tuple(_mode(wide, j, modes) for j in new),
        constraints=inherited(settings.constraints, wide, len(schema.columns)),
    )
    return rows.with_matrix(wide.completed), wide, settings


def _mode(schema: Schema, column: int, modes: tuple[str, ...]) -> str:
    """Go as far beyond the data as the sources may. A season has nowhere to go."""
    own = {modes[j] for j in schema.sources([column])} if column in schema.generated else set()
    return next((mode for mode in ("linear", "bounded") if mode in own), "clamp")


def inherited(constraints: Constraints, schema: Schema, first: int) -> Constraints:
    """Let each column from the `first` on interact with just those that its sources may."""
    allowed, forbidden = constraints.allowed, constraints.forbidden
    for j in range(first, len(schema.columns)):
        own = frozenset(schema.sources([j]))
        allowed = allowed and tuple(group | {j} if own <= group else group for group in allowed)
        forbidden += tuple(group - own | {j} for group in forbidden if own & group)
    return replace(constraints, allowed=allowed, forbidden=forbidden)


def portable(terms: tuple[Term, ...], schema: Schema) -> tuple[Term, ...]:
    """Return the terms with the derived columns that they read, and those columns' sources."""
    if schema.given is schema:
        return terms
    found = []
    for term in terms:
        own = {j: schema.columns[j] for j in term.columns if schema.columns[j].formula}
        own |= {j: Column(schema.names[j], schema.columns[j].kind) for j in schema.sources(own)}
        found.append(Term(term.factors, tuple(own.items())))
    return tuple(found)


def placed(term: Term, schema: Schema) -> Term:
    """Undo `portable`, for a schema that may hold the derived columns in other places."""
    places = {j: schema.columns.index(column) for j, column in term.derived if column.formula}
    return Term(
        tuple(
            replace(f, column=places[f.columns[0]]) if f.columns[0] in places else f  # type: ignore[type-var]
            for f in term.factors
        )
    )
