"""When max_terms="auto" has seen enough."""

from math import inf, log

from mars.arrays import Floats
from mars.splines.pruning.backward import backward_pass
from mars.splines.search.candidates import GrowingBasis
from mars.splines.working import Factored, Working

_PATIENCE = 4  # steps past the best model, and a quarter of its size: some terms pay only together
_FIRST_CHECK = 48  # terms; a smaller model is cheaper to finish than to prune on the way
_LEAST_FALL = 0.003  # of the pruned criterion, for each term that a long model has added


class Progress:
    """Follows the criterion along the forward pass."""

    def __init__(self, size: int) -> None:
        self.idle_steps = 0  # since the criterion was at its best
        self.best_size = size  # the terms that there were then
        self._excess = 0.0  # over that best, in noise variances
        self._failures = 0  # refits in a row whose fall in deviance was below the terms' cost
        self._checked = (_FIRST_CHECK * 2 // 3, inf)  # a size, and its best score after pruning

    def record(
        self, working: Working, gain: float, loss: float, cost: float, edf: float, size: int
    ) -> None:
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
            self._excess, self.idle_steps, self.best_size = 0.0, 0, size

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

    def size_to_prune(self, working: Working, basis: Factored, forced: int, edf: Floats) -> int:
        """Return the basis's size, or its best size if pruning would not get back to as good.

        Once the terms all but interpolate the rows, they stand in for each other, and the
        backward pass may drop the true ones first.
        """
        size, best = len(basis.terms), self.best_size
        if not forced < best < size or edf[-1] < working.count / 2:
            return size
        reached = working.score(working.loss(basis.first(best)), edf[best - 1])
        pruned = backward_pass(working, basis, forced).scores()[forced - 1 :].min()
        return best if reached < (1 - 1e-9) * pruned else size
