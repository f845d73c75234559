"""Roughly how much more chance gives a term when rows err together, before it can be measured."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.splines.knots.grid import KnotGrid
from mars.stats.dependence import Dependence, column_effects
from mars.terms import Term

# Effects wander with time in ways that the residuals do not show, and a forecast carries such a
# change on. So an effect may change only in a straight line, and on this many times the evidence.
_CHANGING = 3.0


class Charges(NamedTuple):
    dependences: tuple[Dependence, ...] = ()
    effects: Floats = np.ones(0)  # for each column, its score's variance over that of independence
    order: int | None = None  # the column along which errors run

    @classmethod
    def of(cls, dependences: Sequence[Dependence], rows: Partitioned, grid: KnotGrid) -> "Charges":
        if not dependences:
            return INDEPENDENT
        quantiles = grid.summary.quantiles
        tail = quantiles.shape[1] // 200  # so that a wild value does not stand for its column
        low, high = quantiles[:, tail], quantiles[:, -1 - tail]
        effects = 1 + np.sum([column_effects(d, rows, low, high) for d in dependences], axis=0)
        order = next((d.columns[0] for d in dependences if d.kind == "order"), None)
        return cls(tuple(dependences), effects, order)

    def is_changing(self, term: Term) -> bool:
        """Say whether the term is an effect that changes along the order."""
        return len(term.columns) > 1 and self.order in term.columns

    def inflation(self, term: Term) -> float:
        """Return the geometric mean of the term's columns' effects."""
        if not self.dependences or not term.factors:
            return 1.0
        if self.is_changing(term):
            return _CHANGING * float(self.effects[self.order])
        return float(self.effects[list(term.columns)].prod() ** (1 / len(term.columns)))

    def least_inflations(self, terms: Sequence[Term]) -> Floats:
        """Return what each term is charged even if its scores say less, as an overfit's do."""
        least = np.ones(len(terms))
        for m, term in enumerate(terms if self.dependences else ()):
            if self.is_changing(term):
                least[m] = self.inflation(term)
            elif self.order is None and term.factors:
                least[m] = self.effects[list(term.columns)].min()
        return least

    def slot_inflations(self, parent: Term, grid: KnotGrid) -> Floats:
        """Return `inflation` for the product of the parent with each slot's factor."""
        own = self.effects[list(parent.columns)]
        found = (own.prod() * self.effects[grid.slot_columns]) ** (1 / (1 + len(own)))
        if self.order is not None and parent.factors:
            changing = _CHANGING * self.effects[self.order]
            if timed := [factor for factor in parent.factors if self.order in factor.columns]:
                found[:] = changing if timed[0].is_line else inf
            else:
                found[grid.slot_columns == self.order] = inf
                found[grid.starts[:-1][grid.columns == self.order]] = changing
        return found


INDEPENDENT = Charges()
