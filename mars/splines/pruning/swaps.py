"""The best model of a given size: terms are added, dropped and moved until none of that helps.

The backward path was ordered for a larger model, whose knots share out the work differently.
"""

from collections.abc import Callable, Sequence

from mars.arrays import Floats
from mars.splines.pruning.backward import Backward
from mars.splines.pruning.knot_moves import move_knots
from mars.splines.search.forward import grown
from mars.splines.working import Factored, Working
from mars.stats.linalg import eliminate
from mars.terms import Term

_REACHES = 2, 5, 12  # terms that a round adds; each is tried when the one before has failed
_MOST_ROUNDS = 24
_LEAST_GAIN = 1e-3  # of the criterion


def swapped(path: Backward) -> Backward:
    """Improve the kept terms, if the criterion wants more than `max_final_terms` allows."""
    working, forced, size = path.working, path.forced, path.working.settings.max_final_terms or 0
    if not forced < size <= int(path.scores().argmin()):
        return path

    def score(own: Working, basis: Factored) -> float:
        loss = own.loss(basis) if own.family.least_squares else own.deviance_like(path.working)
        edf = Backward(own, basis, forced, size, path.inflations(basis.terms)).edf[-1]
        return float(path.working.score(loss, edf))

    kept, failures = path.basis.first(size), 0
    best = score(working, kept)
    for _ in range(_MOST_ROUNDS):
        trial, found = _exchanged(working, kept, forced, _REACHES[failures], path.inflations)
        if (new := score(trial, found)) < (1 - _LEAST_GAIN) * best:
            working, kept, best, failures = trial, found, new, 0
        elif (failures := failures + 1) == len(_REACHES):
            break
    if not best < score(path.working, path.basis.first(path.size)):
        return path
    return path.keeping(working, kept.terms)


def _exchanged(
    working: Working,
    kept: Factored,
    forced: int,
    reach: int,
    inflations: Callable[[Sequence[Term]], Floats],
) -> tuple[Working, Factored]:
    """Add so many terms, drop as many, and move the knots."""
    parents = [Term((f,)) for term in kept.terms if term.degree > 1 for f in term.factors]
    larger = grown(working, working.factorise([*dict.fromkeys([*kept.terms, *parents])]), reach)
    order = eliminate(larger.factor, larger.projections, forced, inflations(larger.terms)).order
    found = larger.take(order[: len(kept.terms)])
    if moved := move_knots(working, found.terms, least_gain=0):
        found = moved.basis
    if working.family.least_squares:
        return working, found
    working = working.refit(found.terms, working.coefs(found))
    return working, working.factorise(found.terms)
