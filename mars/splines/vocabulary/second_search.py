"""Further searches with a richer vocabulary, the best of which is kept if it beats the first.

The first search sees only the user's columns, so a table that they describe well keeps them.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from mars.splines.problem import Problem
from mars.splines.selection import Selection, select_terms
from mars.splines.summary import ExtremeRangeError
from mars.splines.vocabulary.judge import criterion
from mars.splines.vocabulary.proposals import proposals, without_score
from mars.splines.vocabulary.screens import (
    columns_promise,
    degree_gain,
    logged,
    multiplicative_family,
)
from mars.splines.working import Working
from mars.stats.dependence import Dependence
from mars.stats.families import Family
from mars.tables import Column

_MOST_CELLS = 1 << 23  # of X, for new columns: they come with a copy of it
_AS_GOOD = 1.01  # for plain terms to take the place of a score
_MOSTLY_TRIPLES = 0.25  # of the criterion, where new columns may only lead the search astray
_FOR_BAGS, _FEW_ROWS = 0.998, 2000  # on fewer rows, bags gain from any variety
_CLEARLY = 0.97  # of the first search's criterion: the best of two searches flatters itself


class Vocabulary(NamedTuple):
    family: Family
    columns: list[Column]
    triples: bool = False


class _Rival(NamedTuple):
    vocabulary: Vocabulary
    problem: Problem
    selection: Selection


def second_search(
    problem: Problem, first: Selection, dependences: tuple[Dependence, ...]
) -> tuple[Problem, Selection, str]:
    """Return the best search and its problem, and why it stopped."""
    if not _may_search_again(first):
        return problem, first, _stop_reason(first, _degree_binds(first))
    settings = problem.settings
    is_series = any(each.kind == "order" for each in dependences)
    gain = 0.0 if is_series else degree_gain(first.backward)

    def searched(vocabularies: Iterable[Vocabulary]) -> Iterator[_Rival]:
        for each in vocabularies:
            with suppress(ExtremeRangeError):  # the first search's columns were within the limits
                wide = _widened(problem, each, first.start.family)
                start = wide.start(each.family, dependences)
                yield _Rival(each, wide, select_terms(start, first.chosen))

    if rivals := list(searched(_vocabularies(first, gain * settings.free_degree, is_series))):
        is_relative = not all(each.vocabulary.family.squared_loss for each in rivals)
        score = partial(criterion, first=first, is_relative=is_relative)
        least, best = min(((score(x.selection), x) for x in rivals), key=lambda pair: pair[0])
        is_for_bags = settings.n_bags > 1 and not best.problem.settings.chose_link
        if is_for_bags or least < _CLEARLY * score(first):  # each bag will choose for itself
            if settings.n_bags == 1 and _is_only_a_sum(best.selection):
                columns = without_score(best.vocabulary.columns, problem.grid.schema)
                plain = searched([best.vocabulary._replace(columns=columns)])
                best = next((x for x in plain if score(x.selection) < _AS_GOOD * least), best)
            is_limit = not is_series and (best.vocabulary.triples or not settings.free_degree)
            binds = is_limit and degree_gain(best.selection.backward) > 0
            return best.problem, best.selection, _stop_reason(best.selection, binds)
    return problem, first, _stop_reason(first, gain > 0 and not settings.free_degree)


def _degree_binds(found: Selection) -> bool:
    settings, path = found.start.settings, found.backward
    is_open = not (settings.classic or found.forward.stop_reason.startswith("reached"))
    return is_open and path.size > path.forced and degree_gain(path) > 0


def _is_too_large(start: Working) -> bool:
    return start.grid.summary.rows * len(start.grid.schema.given.columns) > _MOST_CELLS


def _may_search_again(first: Selection) -> bool:
    """The criterion alone must set the size, and be one that can charge for weights."""
    start, settings, path = first.start, first.start.settings, first.backward
    is_free = settings.pruning == "gcv" and settings.max_terms is None
    is_mean = len(start.scale) == settings.noise_groups == 1 and not start.family.weighs_by_residual
    return is_free and is_mean and start.complexity.penalty is None and path.size > path.forced


def _vocabularies(first: Selection, gain: float, is_series: bool) -> Iterator[Vocabulary]:
    """Yield those that a screen finds worth a search, given the `gain` from triples.

    A series may only change its link: columns that drift together would be told apart by chance.
    """
    start, path, settings = first.start, first.backward, first.start.settings
    room = max((settings.max_final_terms or inf) - len(settings.constraints.forced) - 2, 0)

    def columns_for(family: Family) -> list[Column]:
        if is_series or _is_too_large(start):
            return []
        columns = proposals((logged(start) if family.link.is_log else None) or start, first)
        while sum(each.weights for each in columns) > room:
            columns.remove(max(columns, key=lambda each: (each.is_score, each.weights)))
        return columns

    may_log = settings.free_link and start.family.least_squares
    if may_log and (family := multiplicative_family(start, path.basis.terms[: path.size])):
        yield Vocabulary(family, columns_for(family))
    columns, triples = columns_for(start.family), gain > 0
    if columns and gain > _MOSTLY_TRIPLES:
        yield Vocabulary(start.family, [], triples)
    most = _CLEARLY if settings.n_bags == 1 else _FOR_BAGS if start.count > _FEW_ROWS else inf
    if triples or (columns and columns_promise(path, columns) < most):
        yield Vocabulary(start.family, columns, triples)
    functions = [each for each in columns if not each.is_score]
    if settings.max_final_terms and settings.n_bags == 1 and 0 < len(functions) < len(columns):
        yield Vocabulary(start.family, functions, triples)  # a score's weights take up much room


def _widened(problem: Problem, vocabulary: Vocabulary, given: Family) -> Problem:
    settings, weights = problem.settings, sum(each.weights for each in vocabulary.columns)
    settings = replace(
        settings,
        max_degree=settings.max_degree + vocabulary.triples,
        max_final_terms=settings.max_final_terms and settings.max_final_terms - weights,
        chose_link=vocabulary.family is not given,
    )
    return problem._replace(settings=settings).widened(vocabulary.columns)


def _is_only_a_sum(found: Selection) -> bool:
    """Say whether a score is used just once, as a line, so that plain terms could say the same."""
    columns = found.working.grid.schema.columns
    terms = [t for t in found.chosen.terms if any(columns[j].is_score for j in t.columns)]
    return len(terms) == 1 and terms[0].degree == 1 and terms[0].factors[0].is_line


def _stop_reason(found: Selection, wants_more_factors: bool) -> str:
    """Name each limit that kept the model from what the data support."""
    reason, settings = found.forward.stop_reason, found.start.settings
    if wants_more_factors and not reason.startswith("reached"):
        reason += f" within max_degree={settings.max_degree}"
    if found.backward.wanted_size > found.backward.size:
        reason += ", and pruning was held to max_final_terms"
    if _may_search_again(found) and _is_too_large(found.start):
        reason += ", and X has too many cells to try logs, ratios or a score"
    return reason
