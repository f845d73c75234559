"""Taking out of a fit what it knows of the training rows but does not need."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mars.explain.marginals import piecewise_quadrature, strata
from mars.explain.paths import path_scores
from mars.expressions.node import const, leaf_indices
from mars.spline_equation import ColumnRules, Spread
from mars.splines.result import SplineFit
from mars.storage.records import NO_RULE
from mars.symbolic.result import SearchFit
from mars.tables import Column
from mars.terms import Term, used_columns


def redacted(fit: Any) -> Any:
    """Return what is saved: a fit that predicts and explains the same, and knows little more."""
    if isinstance(fit, SplineFit):
        return _redacted_splines(fit)
    if summary := fit.column_summary:
        unused = set(range(len(summary.missing))) - leaf_indices("column", fit.model.equation.tree)
        fit = replace(fit, column_summary=summary.without(unused))
    if not isinstance(fit, SearchFit):
        return fit
    used = leaf_indices("column", *(one.equation.tree for one in (fit, *fit.front)))
    kept = tuple(one for one in fit.population if leaf_indices("column", one.tree) <= used)
    return replace(fit, population=kept)


def without_identifiers(fit: SplineFit) -> SplineFit:
    """Forget each unused column that has many levels, or more than half as many as rows.

    An ordinary category keeps its levels, so that an unseen one can still be pointed out.
    """
    gone = fit.column_summary.identifiers() - fit.used_columns
    return _without(fit, gone, lambda term: gone.isdisjoint(term.columns)) if gone else fit


def _redacted_splines(fit: SplineFit) -> SplineFit:
    summary, equation = fit.column_summary, fit.equation
    own = used_columns(equation.terms)
    knots = set().union(*map(_knots, equation.terms))
    quadrature = {}
    inputs = fit.model.schema.inputs(own) if own & fit.model.schema.generated else []
    for j in (j for j in own.union(inputs) if summary.level_counts[j] is None):
        with suppress(ValueError):  # from a factor that the explanations refuse too
            quadrature[j] = piecewise_quadrature(summary, equation, j)
    drawn = {j: strata(summary, j) for j in inputs if summary.level_counts[j] is None}
    summary = replace(summary.thinned(3), quadrature=quadrature, strata=drawn)
    return _without(
        replace(fit, column_summary=summary),
        set(range(len(summary.missing))) - fit.used_columns,
        lambda term: own.issuperset(term.columns) and _knots(term) <= knots,
        len(equation.coefs),
    )


def _knots(term: Term) -> set[tuple[int, float]]:
    return {knot for factor in term.factors for knot in factor.knots}


def _without(
    fit: SplineFit, gone: Collection[int], may_stay: Callable[[Term], bool], most: int | None = None
) -> SplineFit:
    """Forget some columns, and cut each path at `most` terms or at the first that may not stay."""
    model, summary = fit.model, fit.column_summary
    blank = np.isin(np.arange(len(summary.missing)), list(gone))
    paths = []
    for path in fit.forward_path, fit.backward_path:
        stays = [*map(may_stay, path.terms[:most]), False]
        paths.append(path.first(stays.index(False)))
    scores = path_scores(fit) if len(paths[1].terms) < fit.chosen_size else None
    columns = [
        replace(column, levels=(), ranks=()) if blank[j] else column
        for j, column in enumerate(model.schema.columns)
    ]
    for j in model.schema.generated.intersection(gone):  # its formula holds its sources' rules
        columns[j] = Column(f"(unused {j})", formula=const(0))
    rules = fit.equation.rules
    rules = ColumnRules(**{k: np.where(blank, x, getattr(rules, k)) for k, x in NO_RULE.items()})
    model = replace(
        model,
        schema=replace(model.schema, columns=tuple(columns)),
        equation=replace(fit.equation, rules=rules),
        spread=Spread(replace(fit.spread, rules=rules)) if fit.spread else None,
    )
    if scores:
        scores = scores._replace(
            features=np.where(blank[: len(scores.features.T)], 0, scores.features)
        )
    return replace(
        fit,
        model=model,
        column_summary=summary.without(gone),
        forward_path=paths[0],
        backward_path=paths[1],
        path_scores=scores,
    )
