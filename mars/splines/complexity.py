"""A model's effective degrees of freedom, C, and GCV."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from math import expm1, inf, log

import numpy as np

from mars.arrays import Floats
from mars.factors import Factor
from mars.splines.knots.grid import KnotGrid, level_counts
from mars.splines.settings import Settings
from mars.stats.likelihood import Family
from mars.tables import Schema
from mars.terms import Term

LINE, HINGE, LINE_PRODUCT, HINGE_PRODUCT = range(4)  # the search that found a term's last factor

_LINE_SHARE = 0.3  # of a candidate for each line: a column is measured because it might matter
_KNOT_EDF = 1.5  # degrees of freedom in a knot's position
_FUNCTION_EDF, _RATIO_EDF = 0.5, 2.0  # for having been picked from among the others
_FIRST_TERM_EDF = 3.0  # extra for the first term, so that pure noise seldom gets one
_FEW_LEFT = 24.0  # N - C under which C tapers; tapering sooner overfits long models
_SHARE_LEFT = 0.75  # of a small table's free rows, if that is less
_LEAST_FLOOR = 2.0  # with fewer rows to spare, the RSS says nothing of the noise
PRICE = 1.5  # noise variances for a degree of freedom: a little under pruning's 2, which follows


class Complexity:
    """Counts C of GCV as terms are added: 1 for each, and a charge for the search behind it.

    With a `penalty`, the charge is that much for each distinct knot. Otherwise it follows the
    size of the search: the best of T useless candidates gains about 2 log T noise variances,
    which is log T degrees of freedom, and the k-th best gains about 2 log(T / k). So the first
    term of a kind needs strong evidence, and each later one needs less. A forced term was not
    searched for, and counts 1.
    """

    def __init__(
        self, grid: KnotGrid, settings: Settings, classes: int, tapers: bool = True
    ) -> None:
        self.penalty, self.per_column = settings.penalty, settings.new_variable_penalty
        if self.penalty is None and settings.classic:
            self.penalty = 2.0 if settings.max_degree == 1 else 3.0
        variables = max(len(grid.variables), 1)
        # Neighbouring knots are nearly the same candidate.
        knots = np.minimum(grid.sizes - 1, 2 + np.sqrt(grid.sizes)) @ (grid.pivots >= 0)
        lines, hinges = _LINE_SHARE * variables, max(float(knots), 1.0)
        self._candidates = lines, hinges, lines * variables, hinges * variables
        # A term has a coefficient for each class but one, and their noise averages out.
        self._weight = (classes - 1) ** -0.5
        self.first = min(_FIRST_TERM_EDF, grid.summary.rows / 8)
        self._rows = grid.summary.rows if tapers else inf
        self._forced = frozenset(() if settings.classic else completed_forced(grid, settings))
        self.entry_costs = {j: entry_cost(grid.schema, j) for j in grid.schema.generated}
        self.curves, self._classic = frozenset[int](), settings.classic
        self.edf: list[float] = []  # C after each term
        self._found = [0, 0, 0, 0]
        self._seen: set[Hashable] = set()

    def counting(self, terms: Iterable[Term]) -> Complexity:
        """Return a new count of these terms, for the same search."""
        other = object.__new__(Complexity)
        vars(other).update(vars(self), edf=[], _found=[0, 0, 0, 0], _seen=set())
        other.add(terms)
        return other

    def with_curve(self, column: int) -> Complexity:
        """Return an empty count in which a test has shown that this column's effect is curved.

        The test paid for the search, so the effect's terms pay only for their knots.
        """
        other = self.counting(())
        other.curves = self.curves | {column}
        return other

    def charge(self, kind: int, found: int) -> float:
        """Return the degrees of freedom of a term's search, after `found` others of its kind."""
        choice = self._weight * log(1 + self._candidates[kind] / (1 + found))
        return choice + _KNOT_EDF * (kind & HINGE)

    def prices(self) -> Floats:
        """Return the next move's price in noise variances, as `Candidates.best` takes them."""
        charges = map(self.charge, range(4), self._found, strict=True)
        line, hinge, line_product, hinge_product = charges
        return PRICE * np.array(
            [
                (1 + line, 1 + hinge, 2 + hinge, self._weight),
                (1 + line_product, 1 + hinge_product, 2 + hinge_product, self._weight),
            ]
        )

    def add(self, terms: Iterable[Term]) -> None:
        """Count more terms. The first of all is the constant."""
        for term in terms:
            self.edf.append(self.edf[-1] + self._count(term) if term.factors else 1.0)

    def _count(self, term: Term) -> float:
        if self._is_forced(term):
            self._seen.update(("entry", j) for j in term.columns)
            self._seen.update(term.columns, _chosen(term), *(f.knots for f in term.factors))
            return 1.0
        kind = _kind(term)
        # Whichever term first holds a subset pays for it: the one that found it may be pruned.
        cost = 0.0
        for factor in term.factors[-1:] if self._classic else term.factors:
            if factor.log_choices and (self._classic or self._count_new([factor])):
                cost += self._weight * factor.log_choices
        if self.per_column:
            cost += self.per_column * self._count_new(term.columns)
        for j in term.columns if self.entry_costs else ():
            cost += self.entry_costs.get(j, 0) * self._count_new([("entry", j)])
        search = self.charge(kind, self._found[kind]) + (0 if any(self._found) else self.first)
        self._found[kind] += 1
        if self.penalty is not None:
            knots = self._count_new(k for f in term.factors for k in f.knots)
            return 1 + (cost + self.penalty * knots)
        cost += _KNOT_EDF * (kind & HINGE) if self._is_on_curve(term) else search
        return self._tapered(1 + cost)

    def _tapered(self, cost: float) -> float:
        """Return what a cost adds to C, which is less once few degrees of freedom are left.

        A search is a charge on the log of the RSS, and uses up no rows. But GCV has a pole at
        C = N, which would deny a dozen rows two knots however well those fit. So below a floor,
        N - C decays exponentially, and log GCV rises by 2 / floor for a degree of freedom.
        """
        left = self._rows - self.edf[-1]
        if left - cost >= _FEW_LEFT:
            return cost
        # A wide search can fit about log T rows of noise exactly, so those are not free.
        free = self._rows - len(self.edf) - log(self._candidates[HINGE])
        floor = min(_FEW_LEFT, _SHARE_LEFT * free)
        if left - cost >= floor or floor < _LEAST_FLOOR or left <= 0:
            return cost
        plain = max(left - floor, 0)
        return plain - (left - plain) * expm1((plain - cost) / floor)

    def along(self, terms: Iterable[Term]) -> Floats:
        """Return C for the first 1, 2, ... of the terms."""
        return np.array(self.counting(terms).edf)

    def typical_costs(self, terms: Sequence[Term]) -> Floats:
        """Return each term's share of C in a model that holds them all; the constant is first."""
        searched = [m for m in range(1, len(terms)) if not self._is_forced(terms[m])]
        kinds = [_kind(terms[m]) for m in searched]
        charges = [1 + self.charge(kind, kinds.count(kind)) for kind in range(4)]
        costs = np.ones(len(terms))
        costs[searched] = [charges[kind] for kind in kinds]
        users = Counter(f for m in searched for f in _chosen(terms[m]))
        for m in searched if users else ():
            costs[m] += self._weight * sum(f.log_choices / users[f] for f in _chosen(terms[m]))
        if self.entry_costs:
            readers = Counter(j for m in searched for j in terms[m].columns)
            for m in searched:
                costs[m] += sum(self.entry_costs.get(j, 0) / readers[j] for j in terms[m].columns)
        for m, kind in zip(searched, kinds, strict=True) if self.curves else ():
            if self._is_on_curve(terms[m]):
                costs[m] = 1 + _KNOT_EDF * (kind & HINGE)
        return costs

    def _is_on_curve(self, term: Term) -> bool:
        return bool(self.curves) and term.degree == 1 and term.columns[0] in self.curves

    def _is_forced(self, term: Term) -> bool:
        return bool(self._forced) and term in self._forced  # hashing a term is slow

    def _count_new(self, items: Iterable[Hashable]) -> int:
        before = len(self._seen)
        self._seen.update(items)
        return len(self._seen) - before


def entry_cost(schema: Schema, column: int) -> float:
    """Return the degrees of freedom that went into a generated column, paid by its first term."""
    own = schema.columns[column]
    if own.is_score:
        return own.weights - 1  # the term's own coefficient sets the scale
    return own.weights + (_RATIO_EDF if len(schema.sources([column])) > 1 else _FUNCTION_EDF)


def _kind(term: Term) -> int:
    return LINE_PRODUCT * (len(term.factors) > 1) + HINGE * bool(term.factors[-1].knots)


def _chosen(term: Term) -> list[Factor]:
    """Return the factors that were chosen among others of their column, apart from knots."""
    return [factor for factor in term.factors if factor.log_choices]


def completed_forced(grid: KnotGrid, settings: Settings) -> list[Term]:
    """Write the forced terms as the search would have."""
    low, counts = grid.summary.low, partial(level_counts, grid.summary)
    terms = settings.constraints.forced
    return [Term(tuple(f.completed(low, counts, t.degree == 1) for f in t.factors)) for t in terms]


def family_gcv(family: Family, loss: Floats | float, edf: Floats | float, rows: float) -> Floats:
    """Return GCV, or AIC over N where the deviance would overstate the noise."""
    if family.deviance_is_noise:
        return gcv(loss, edf, rows)
    return np.where(edf < rows, (loss + 2 * edf) / rows, inf)


def gcv(loss: Floats | float, edf: Floats | float, rows: float) -> Floats:
    """Return (loss / N) / (1 - C / N)², which is infinite from C = N on."""
    left = rows - edf
    return np.where(left > 0, loss / np.maximum(left * left, 1e-100) * rows, inf)
