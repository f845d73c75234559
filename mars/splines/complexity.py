"""The degrees of freedom that a model has spent, and the criterion that weighs them against loss."""

from collections import Counter
from collections.abc import Hashable, Iterable
from math import inf, lgamma, log

import numpy as np

from mars.arrays import Floats
from mars.splines.grid import KnotGrid
from mars.splines.settings import Settings
from mars.terms import Hinge, Subset, Tent, Term

TUNE = dict(k=1.0, eff=6.0, base=2.0, inter=1.0, line=0.3, sub=1.0, fwd=1.5, iline=1.0, pw=1.0, pl=0.0)


class Complexity:
    """Counts C of GCV as terms are added: 1 for each, and a charge for the search behind it.

    With a `penalty`, the charge is that much for each distinct knot. Otherwise it follows the
    size of the search: the best of T useless candidates gains about 2 log T noise variances,
    which is log T degrees of freedom, and the k-th best gains about 2 log(T / k). So the first
    term of a kind needs strong evidence, and a signal that has proved rich gets more for less.
    """

    def __init__(self, grid: KnotGrid, settings: Settings, classes: int = 2) -> None:
        self.grid, self.settings, self.classes = grid, settings, classes
        self.penalty = settings.penalty
        if self.penalty is None and settings.classic:
            self.penalty = 2.0 if settings.max_degree == 1 else 3.0
        self.lines = max(len(grid.variables), 1)
        # Neighbouring hinges are nearly the same candidate.
        knots = np.where(grid.pivots < 0, 0, grid.sizes - 1)
        self.hinges = max(float(np.minimum(knots, TUNE["eff"]).sum()), 1.0)
        # A term has a coefficient for each class but one, and their noise averages out.
        self.weight = TUNE["k"] / (classes - 1) ** 0.5
        self.total = 0.0
        self._parents = 0
        self._seen: set[Hashable] = set()
        self._found = Counter[tuple[bool, bool]]()
        self._columns: set[int] = set()

    def fresh(self) -> "Complexity":
        """Return a count of no terms, for the same search."""
        other = object.__new__(Complexity)
        vars(other).update(vars(self), total=0.0, _seen=set(), _found=Counter(), _columns=set())
        return other

    def charge(self, hinge: bool, product: bool) -> float:
        """Return what the next term of this kind pays for its search."""
        candidates = self.hinges if hinge else self.lines * TUNE["line"]
        if product:
            candidates *= TUNE["inter"] * self.lines ** TUNE["pw"] * (1 if hinge else TUNE["iline"])
        return self.weight * log(1 + candidates / (1 + self._found[hinge, product])) + TUNE["base"] * hinge

    def prices(self) -> Floats:
        """Return the next move's price in noise variances, as `Candidates.best` takes them."""
        rows = []
        for product in (False, True):
            line, hinge = self.charge(False, product), self.charge(True, product)
            rows.append([1 + line, 1 + hinge, 2 + hinge + TUNE["pl"] * line, self.weight * TUNE["sub"]])
        return TUNE["fwd"] * np.array(rows)

    def add(self, term: Term) -> float:
        """Count a term, and return the total."""
        self.total += 1
        if not term.factors:
            return self.total
        if self.settings.new_variable_penalty:
            new = set(term.columns) - self._columns
            self.total += self.settings.new_variable_penalty * len(new)
            self._columns |= new
        last = term.factors[-1]
        self.total += self._subset_charge(term)
        hinge, product = _kind(term)
        if self.penalty is not None:
            knots = {(f.column, f.knot) for f in term.factors if isinstance(f, Hinge | Tent)}
            self.total += self.penalty * len(knots - self._seen)
            self._seen |= knots
            return self.total
        if isinstance(last, Hinge):  # a reflected pair is one find
            find = term.factors[:-1], last.column, last.knot
            if find in self._seen:
                return self.total
            self._seen.add(find)
        self.total += self.charge(hinge, product)
        self._found[hinge, product] += 1
        return self.total

    def typical_costs(self, terms: Iterable[Term]) -> Floats:
        """Return what each term costs in a model that holds them all."""
        count, kinds = self.fresh(), [_kind(term) for term in terms]
        count._found.update(kinds[1:])
        charges = {kind: 1 + count.charge(*kind) for kind in set(kinds)}
        return np.array([charges[kind] + self._subset_charge(t) for kind, t in zip(kinds, terms, strict=True)])

    def _subset_charge(self, term: Term) -> float:
        if term.factors and isinstance(term.factors[-1], Subset):
            return self.weight * TUNE["sub"] * _log_subsets(term.factors[-1])
        return 0.0

    def costs(self, terms: Iterable[Term]) -> Floats:
        """Return what each term adds to C."""
        totals = self.along(terms)
        totals[1:] -= totals[:-1].copy()
        return totals

    def along(self, terms: Iterable[Term]) -> Floats:
        """Return C for the first 1, 2, ... of the terms."""
        count = self.fresh()
        return np.array([count.add(term) for term in terms])


def _kind(term: Term) -> tuple[bool, bool]:
    """Say whether the search that found the term was for a knot, and whether under a parent."""
    factors = term.factors
    return bool(factors) and isinstance(factors[-1], Hinge | Tent), len(factors) > 1


def _log_subsets(subset: Subset) -> float:
    inside = subset.values.count(1.0)
    outside = subset.values.count(0.0)
    return max(lgamma(inside + outside + 1) - lgamma(inside + 1) - lgamma(outside + 1) - log(2), 0)


def gcv(loss: Floats, spent: Floats, rows: float) -> Floats:
    """Return (loss / N) / (1 - C / N)², which is infinite from C = N on."""
    left = rows - spent
    return np.divide(loss * rows, left * left, out=np.full(len(left), inf), where=left > 0)


def criterion(loss: Floats, spent: Floats, rows: float, variance: float | None) -> Floats:
    """Return what pruning minimises: GCV, or its counterpart for a known noise variance."""
    if variance is None:
        return gcv(loss, spent, rows)
    return np.where(spent < rows, loss + 2 * variance * spent, inf) / rows


def merit(gain: float, loss: float, spent: float, cost: float, rows: float, variance: float | None) -> float:
    """Return by how many noise variances a step improves the criterion, from the state after it."""
    if spent >= rows:
        return -inf
    if variance is not None:
        return gain / variance - 2 * cost
    return rows * (log(1 + gain / loss) - 2 * log(1 + cost / (rows - spent)))
