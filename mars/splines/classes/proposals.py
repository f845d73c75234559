"""Two-class searches, which propose terms: for each class against the rest, and against rivals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.knots.binning import binned
from mars.splines.selection import Selection, rough_selection
from mars.splines.working import Working, start_working
from mars.stats.discrete import Binomial
from mars.terms import Term

RIVALS = 3  # for each class; searching every pair gains nothing
_FAR = 6.0  # log odds against a class, beyond which another's row is no threat to it
_TRIAL_TERMS = 7  # enough to show whether there is anything to find


class Proposal(NamedTuple):
    classes: tuple[int, ...]
    terms: Sequence[Term]
    pruned: Sequence[Term] = ()  # what the search found too, and dropped
    stop_reason: str = ""


def propose(
    start: Working, known: SplineEquation, confusion: Floats, classes: Sequence[int]
) -> list[Proposal]:
    """Search wherever the `known` scores of these classes leave something to find."""
    groups = [*((k,) for k in classes), *_rival_pairs(confusion, classes)]
    rows = start.source.map(lambda part: part._replace(offset=_log_chances(known, part)))
    shown = tqdm(groups, desc="multinomial", unit=" searches") if start.settings.verbose else groups
    return [_proposal(start, rows, known.terms, group) for group in shown]


def _rival_pairs(confusion: Floats, classes: Sequence[int]) -> list[tuple[int, ...]]:
    """Pair each class with those that it is most often taken for."""
    pairs: dict[frozenset[int], tuple[int, ...]] = {}
    for own in classes:
        rivals = sorted((k for k in classes if k != own), key=lambda k: -confusion[own, k])
        for rival in rivals[:RIVALS]:
            pairs.setdefault(frozenset((own, rival)), (own, rival))
    return list(pairs.values())


def _proposal(
    start: Working, rows: Partitioned, known: Sequence[Term], classes: tuple[int, ...]
) -> Proposal:
    settings = replace(start.settings, max_final_terms=None, verbose=False)
    rows = rows.map(partial(_two_classes, classes))
    rows = binned(rows, start.grid) if len(start.grid.variables) else rows

    def search(rows: Partitioned, most: int | None) -> Selection:
        own = replace(settings, max_terms=most)
        return rough_selection(start_working(rows, start.grid, Binomial(), own, start.charges))

    found = search(rows, _TRIAL_TERMS + len(settings.constraints.forced))
    kept, reason = found.chosen.terms, found.forward.stop_reason
    if reason == "reached max_terms":  # the trial's limit, which is not the user's
        reason = "the data support no more terms"
    if not set(kept[1:]) <= set(known):
        # The known terms are no parents in that search, so one without them finds better terms.
        found = search(rows.map(lambda part: part._replace(offset=None)), settings.max_terms)
        kept, reason = found.chosen.terms, found.forward.stop_reason
    pruned = [term for term in found.forward.basis.terms if term not in kept]
    return Proposal(classes, kept, pruned, reason)


def _log_chances(equation: SplineEquation, part: Rows) -> Floats:
    eta = equation.evaluate(part.matrix)
    eta -= eta.max(axis=1, keepdims=True)
    return np.asfortranarray(eta - np.log(np.exp(eta).sum(axis=1, keepdims=True)))


def _two_classes(classes: tuple[int, ...], part: Rows) -> Rows:
    """Return the rows that bear on a class or a pair, with the known log odds as their offset."""
    y, own = part.y[:, classes[0]], part.offset[:, classes[0]]
    if len(classes) == 1:
        odds = own - np.log(1e-12 - np.expm1(own))
        held = (y > 0) | (odds > -_FAR)
    else:
        odds, held = own - part.offset[:, classes[1]], y + part.y[:, classes[1]] > 0
    part = part._replace(y=y[:, None], offset=odds.clip(-30, 30))
    if not held.any():  # no part may be empty
        return part.take(np.arange(1))._replace(weight=np.zeros(1), counts=np.zeros(1))
    return part.take(np.flatnonzero(held))
