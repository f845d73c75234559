"""Choosing each class's terms: the searches' proposals, one fit of them all, and pruning."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from mars.arrays import Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.classes.joint import Joint
from mars.splines.classes.lines import telling_lines
from mars.splines.classes.proposals import Proposal, propose
from mars.splines.classes.pruning import limited, pruned
from mars.splines.search.forward import forced_terms
from mars.splines.working import Working, unbounded
from mars.stats.design import row_sum
from mars.stats.softmax import confusion
from mars.terms import CONSTANT, Term

_MOST_SHARED = 1000  # coefficients: a Newton step takes the square of their number for each row


class Choice(NamedTuple):
    chosen: Joint
    pool: Joint  # before pruning
    proposals: list[Proposal]

    @property
    def stop_reason(self) -> str:
        """A limit that bound any search, or else why most of them stopped."""
        if len(self.pool.terms) >= (self.pool.start.settings.max_terms or np.inf):
            return "reached max_terms"
        reasons = Counter(each.stop_reason for each in self.proposals)
        return max(reasons, key=lambda reason: (reason.startswith("reached"), reasons[reason]))


def choose_terms(start: Working) -> Choice:
    settings, (order, present) = start.settings, _class_order(start.source)
    forced = start.factorise([CONSTANT, *forced_terms(start)]).terms[1:]
    every = tuple(order.tolist())
    joint = Joint.blank(start, order.argsort(), 1 + len(forced))
    joint = joint.extended([Proposal(every, [*forced, *telling_lines(start)])]).tuned()
    known = unbounded(joint.terms, joint.coefs, start.grid.rules)
    proposals = propose(start, known, confusion(joint.design, joint.fit.coefs), present)
    joint = joint.extended([*proposals, Proposal(every, _shared(joint, proposals))])
    pool = limited(joint, settings.max_terms).tuned()
    joint = limited(pool, settings.max_final_terms).tuned()
    return Choice(joint if settings.pruning == "none" else pruned(joint), pool, proposals)


def _class_order(rows: Partitioned) -> tuple[Ints, list[int]]:
    """Order the classes by what their rows hold, so that no tie is broken by their names.

    Return them all, and those that have any weight.
    """

    def sums(part: Rows) -> tuple:
        members = part.y.T * (1.0 if part.counts is None else part.counts)
        totals = members @ np.nan_to_num(part.matrix)
        return members.sum(axis=1), totals, row_sum(part.y, part.weight)

    counts, totals, weights = rows.total(sums)
    order = np.lexsort((*totals.T, -counts))
    return order, order[weights[order] > 0].tolist()


def _shared(joint: Joint, proposals: list[Proposal]) -> list[Term]:
    """Return the main effects that every class may try: those proposed most, while they fit."""
    own = {(term, k) for each in proposals for term in each.terms for k in each.classes}
    room = max(_MOST_SHARED - len(own) - int(joint.fit.free.sum()), 0) // len(joint.ranks)
    votes = Counter(t for p in proposals for t in dict.fromkeys(p.terms) if t.degree == 1)
    return [term for term, _ in votes.most_common() if term not in joint.terms][:room]
