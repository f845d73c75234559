"""A second search with a richer vocabulary, which is kept if it beats the first.

The first search sees only the user's columns, so a table that they describe well keeps them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf, log
from typing import NamedTuple

import numpy as np

from mars.rows import Rows
from mars.splines.problem import Problem
from mars.splines.pruning.uneven_noise import capped_loss, residual_cap
from mars.splines.selection import Selection, select_terms
from mars.splines.summary import ExtremeRangeError
from mars.splines.vocabulary.proposals import proposals
from mars.splines.vocabulary.screens import (
    columns_promise,
    degree_gain,
    multiplicative_loss,
)
from mars.splines.working import Working
from mars.stats.dependence import Dependence
from mars.stats.families import Family, resolve
from mars.tables import Column

_MOST_CELLS = 1 << 23  # of X, for new columns: they come with a copy of it
_MULTIPLICATIVE = 0.7  # of the loss when effects add, for a log link to be worth a search
_MOSTLY_TRIPLES = 0.25  # of the criterion, where new columns may only lead the search astray
_CLEARLY = 0.97  # of the first search's criterion: the best of two searches flatters itself


class Vocabulary(NamedTuple):
    family: Family
    columns: list[Column]
    triples: bool = False


def second_search(
    problem: Problem, first: Selection, dependences: tuple[Dependence, ...]
) -> tuple[Problem, Selection, str]:
    """Return the best search and its problem, and why it stopped."""
    if not _may_search_again(first, dependences):
        return problem, first, _stop_reason(first, False)
    settings, gain = problem.settings, degree_gain(first.backward)
    rivals = []
    for each in _vocabularies(first, gain * settings.free_degree):
        with suppress(ExtremeRangeError):  # the first search's columns were within the limits
            wide = _widened(problem, each)
            start = wide.start(each.family, dependences)
            rivals.append((each, wide, select_terms(start, first.chosen)))
    if rivals:
        own, *scores = _log_scores(first, [found for *_, found in rivals])
        each, wide, found = rivals[np.argmin(scores)]
        # Bags each take their own share of the columns, so for them any variety will do.
        is_for_bags = settings.n_bags > 1 and each.family is first.start.family
        if is_for_bags or min(scores) < own + log(_CLEARLY):
            is_limit = each.triples or not settings.free_degree
            return wide, found, _stop_reason(found, is_limit and degree_gain(found.backward) > 0)
    return problem, first, _stop_reason(first, gain > 0 and not settings.free_degree)


def _may_search_again(first: Selection, dependences: tuple[Dependence, ...]) -> bool:
    """The criterion alone must set the size and charge for weights, and the task be no forecast."""
    start, settings = first.start, first.start.settings
    is_charged = settings.pruning == "gcv" and start.complexity.penalty is None
    is_charged &= settings.max_terms is None
    is_plain = (
        len(start.scale) == settings.noise_groups == 1 and not start.family.weighs_by_residual
    )
    is_series = any(each.kind == "order" for each in dependences)
    return is_charged and is_plain and not is_series and first.backward.size > first.backward.forced


def _vocabularies(first: Selection, gain: float) -> Iterator[Vocabulary]:
    """Yield those that a screen finds worth a search, given the `gain` from triples."""
    start, path, settings = first.start, first.backward, first.start.settings
    chosen, is_log = path.basis.terms[: path.size], start.family.link.is_log
    room = (settings.max_final_terms or inf) - settings.constraints.forced_size - 2

    def columns_for(target: Working) -> list[Column]:
        cells = start.grid.summary.rows * len(start.grid.schema.columns)
        columns = proposals(target, first) if cells <= _MOST_CELLS else []
        return (
            columns
            if sum(c.weights for c in columns) <= room
            else [c for c in columns if not c.weights]
        )

    may_log = settings.free_link and start.family.least_squares
    logged = _logged(start) if may_log or is_log else None
    if logged and not is_log and multiplicative_loss(start, logged, chosen) < _MULTIPLICATIVE:
        yield Vocabulary(resolve("gaussian", "log")[0], columns_for(logged))
    columns, triples = columns_for(logged if logged and is_log else start), gain > 0
    if columns and gain > _MOSTLY_TRIPLES:
        yield Vocabulary(start.family, [], triples)
    if triples or (columns and (settings.n_bags > 1 or columns_promise(path, columns) < _CLEARLY)):
        yield Vocabulary(start.family, columns, triples)
    functions = [each for each in columns if not each.is_score]
    if settings.max_final_terms and settings.n_bags == 1 and 0 < len(functions) < len(columns):
        yield Vocabulary(start.family, functions, triples)  # a score's weights take up much room


def _logged(start: Working) -> Working | None:
    """Return least squares on log y, if every y is positive."""

    def is_positive(part: Rows) -> bool:
        return part.offset is None and bool(part.y.min() > 0)

    if not all(start.source.gather(is_positive)):
        return None
    rows = start.source.map(lambda part: part._replace(y=np.log(part.y)))
    return start.restarted(rows, resolve("gaussian")[0])


def _widened(problem: Problem, vocabulary: Vocabulary) -> Problem:
    settings, weights = problem.settings, sum(each.weights for each in vocabulary.columns)
    settings = replace(
        settings,
        max_degree=settings.max_degree + vocabulary.triples,
        max_final_terms=settings.max_final_terms and settings.max_final_terms - weights,
    )
    return problem._replace(settings=settings).widened(vocabulary.columns)


def _log_scores(first: Selection, others: list[Selection]) -> list[float]:
    """Under squared error, half the judgement goes by capped squares: one wild y must not rule."""
    judge = first.working
    cap = residual_cap(judge, first.chosen) if judge.family.least_squares else None

    def log_score(found: Selection) -> float:
        own, basis, path = found.working, found.chosen, found.backward
        losses = [own.loss(basis) if own.family.squared_loss else own.deviance_like(judge)]
        losses += [capped_loss(own, basis, cap)] if cap else []
        floored = np.maximum(losses, 1e-15 * judge.squares.sum())
        return float(np.log(judge.score(floored, path.edf[path.size - 1])).mean())

    return [log_score(each) for each in (first, *others)]


def _stop_reason(found: Selection, wants_more_factors: bool) -> str:
    """Name each limit that kept the model from what the data support."""
    reason, settings = found.forward.stop_reason, found.start.settings
    if wants_more_factors and not reason.startswith("reached"):
        reason += f" within max_degree={settings.max_degree}"
    if settings.max_final_terms and found.backward.scores().argmin() >= settings.max_final_terms:
        reason += ", and pruning was held to max_final_terms"
    return reason
