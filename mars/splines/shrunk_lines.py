"""A rival to the searched model where events are few: a shrunk line in every column.

Several effects may each be too weak to pay for a search, and still be clear together. A linear
model under one shared prior needs no search, and the evidence says when it is the better account.
"""

from dataclasses import replace

import numpy as np

from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.fit import fit_splines
from mars.splines.result import SplineFit
from mars.splines.settings import Settings
from mars.tables import Column, Schema
from mars.terms import LEAST, Linear, Subset, Term

_MOST_LINES, _MOST_LEVELS = 50, 10  # so that the equation can still be read
_MOST_EVENTS_A_LINE = 1000  # with more, what the search misses is too small to matter
_MOST_DESIGN_EFFECT = 1.25  # of the weights, which the evidence takes for counts
# Nats for each degree of freedom of the search. At 1, lines displace knots that predict better.
_SEARCH_SHARE = 0.5
_REASON = "a shrunk line in each column is more probable than the terms that a search found"


def or_shrunk_lines(
    found: SplineFit, rows: Partitioned, schema: Schema, settings: Settings
) -> SplineFit:
    """Return the searched fit, or the linear one if that is more probable."""
    family, errors = found.model.family, found.model.errors
    if not (family.takes_censored and _is_free(settings)) or len(found.model.dispersion) > 1:
        return found
    lines = tuple(term for item in enumerate(schema.columns) for term in _lines(*item))
    events, count, squares = rows.total(_sizes)
    is_independent = errors is not None and not (errors.dependences or errors.levels)
    if not is_independent or squares > _MOST_DESIGN_EFFECT * count:
        return found
    if not events / _MOST_EVENTS_A_LINE <= len(lines) <= min(_MOST_LINES, events / 2):
        return found
    given = replace(settings.constraints, forced=lines)
    own = replace(
        settings, constraints=given, max_terms=len(lines) + 1, prior="shared", dependence=None
    )
    rival = fit_splines(rows, schema, [family], replace(own, verbose=False))
    search = found.backward_path.complexity[found.chosen_size - 1] - found.size
    if not rival.log_evidence > found.log_evidence - _SEARCH_SHARE * max(search, 0):
        return found
    return replace(rival, stop_reason=_REASON, family_probabilities=found.family_probabilities)


def _is_free(settings: Settings) -> bool:
    """Say whether the user has left the size and the shape of the equation to the fit."""
    given = settings.constraints
    limits = settings.max_terms, settings.max_final_terms, settings.new_variable_penalty
    is_automatic = (settings.pruning, settings.prior, settings.penalty) == ("gcv", "auto", None)
    return (
        is_automatic and settings.n_bags == 1 and not (any(limits) or given.forced or given.shaped)
    )


def _lines(j: int, column: Column) -> list[Term]:
    """A date is left out, since its line would be a forecast."""
    if column.kind != "category":
        return [] if column.kind == "datetime" else [Term((Linear(j, LEAST),))]
    count = len(column.levels)
    indicators = np.eye(count + 2)[1:count].tolist() if count <= _MOST_LEVELS else []
    return [Term((Subset(j, tuple(values)),)) for values in indicators]


def _sizes(part: Rows) -> tuple:
    """Return the weight of the exact rows, the total weight, and the sum of squared weights."""
    weight = np.ones(len(part.y)) if part.weight is None else part.weight
    events = weight.sum() if part.censored is None else weight @ (part.censored == 0)
    return events, weight.sum(), weight @ part.per_observation(weight)
