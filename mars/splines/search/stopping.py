"""When max_terms="auto" has seen enough."""

from math import inf, log

from mars.splines.pruning.backward import backward_pass
from mars.splines.search.candidates import GrowingBasis
from mars.splines.working import Working

_PATIENCE = 4  # steps past the best model, and a quarter of its size: some terms pay only together
_FIRST_CHECK = 48  # terms; a smaller model is cheaper to finish than to prune on the way
_LEAST_FALL = 0.002  # of the pruned criterion, for each term that a long model has added


class Progress:
    """Follows the criterion along the forward pass."""

    def __init__(self) -> None:
        self.idle_steps = 0  # since the criterion was at its best
        self._excess = 0.0  # over that best, in noise variances
        self._failures = 0  # refits in a row whose fall in deviance was below the terms' cost
        self._checked = (_FIRST_CHECK * 2 // 3, inf)  # a size, and its best score after pruning

    def record(self, working: Working, gain: float, loss: float, cost: float, edf: float) -> None:
        """Note a step's fall in loss and its degrees of freedom, and the totals after it."""
        rows = working.count
        if edf >= rows:
            fall = -inf
        elif working.variance is None:
            fall = rows * (log(1 + gain / loss) - 2 * log(1 + cost / (rows - edf)))
        else:
            fall = gain / working.variance - 2 * cost
        self._excess -= fall
        self.idle_steps += 1
        if self._excess < 0:
            self._excess, self.idle_steps = 0.0, 0

    def record_refit(self, improved: bool) -> None:
        """Note a refit: the quadratic approximation overstates gains in a loss with a corner."""
        self._failures = 0 if improved else self._failures + 1

    def is_exhausted(self, size: int) -> bool:
        patience = _PATIENCE + (size - self.idle_steps) / 4
        return self.idle_steps >= patience or self._failures > _PATIENCE

    def has_levelled_off(self, working: Working, basis: GrowingBasis, forced: int) -> bool:
        """Prune a long model now and then: uneven noise can feed the search without end."""
        (before, best), size = self._checked, len(basis.terms)
        if size < 1.5 * before:
            return False
        score = float(backward_pass(working, basis.factored, forced).scores().min())
        self._checked = size, score
        return score > best * (1 - _LEAST_FALL) ** (size - before)
