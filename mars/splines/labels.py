"""Forgetting the labels that a model does not need, which may be names or e-mail addresses."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from mars.splines.fit import SplineFit
from mars.splines.paths import TermPath
from mars.terms import Factor, Subset, Term

_MOST_PLAIN_LEVELS = 60


def without_needless_labels(fit: SplineFit, needed: Collection[int]) -> SplineFit:
    """Empty each unused column that has many levels, or more than half as many as rows.

    An ordinary category keeps its levels, so that an unseen one can still be pointed out.
    """
    model: Any = fit.model
    terms = *model.equation.terms, *(model.spread.root.terms if model.spread else ())
    used = {*needed, *(column for term in terms for column in term.columns)}
    summary, columns = fit.summary, list(model.schema.columns)
    most = ((summary.rows - summary.missing) / 2).clip(max=_MOST_PLAIN_LEVELS)
    gone = {j for j, column in enumerate(columns) if len(column.levels) > most[j]} - used
    if not gone:
        return fit
    counts, quantiles = list(summary.level_counts), summary.quantiles.copy()
    for j in gone:
        columns[j], counts[j], quantiles[j] = replace(columns[j], levels=(), ranks=()), None, 0
    return replace(
        fit,
        model=replace(model, schema=replace(model.schema, columns=tuple(columns))),
        summary=replace(summary, quantiles=quantiles, level_counts=tuple(counts)),
        forward_path=_blind_to(gone, fit.forward_path),
        backward_path=_blind_to(gone, fit.backward_path),
    )


def _blind_to(columns: Collection[int], path: TermPath) -> TermPath:
    """Leave the subsets of these columns only their values for unseen and missing levels."""

    def blind(factor: Factor) -> Factor:
        forgotten = isinstance(factor, Subset) and factor.column in columns
        return Subset(factor.column, factor.values[-2:]) if forgotten else factor  # type: ignore[union-attr]

    return replace(path, terms=tuple(Term(tuple(map(blind, term.factors))) for term in path.terms))
