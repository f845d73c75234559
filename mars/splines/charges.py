"""Roughly how much more chance gives a term when rows err together, before it can be measured."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.knots.grid import KnotGrid
from mars.stats.correlation import SLIGHT, column_effects
from mars.stats.dependence import Dependence
from mars.stats.subjects import names_groups, turns
from mars.terms import Term

# Effects wander with time in ways that the residuals do not show, and a forecast carries such a
# change on. So a changing effect needs this many times the evidence, and bends only mid-way.
_CHANGING = 3.0
_EDGE = 0.3  # of the rows at each end, where it may not
_EDGE_ROWS = 100  # will do instead, if the errors prove independent
_TIMELIKE = 0.99  # the correlation with the order of a column that can stand in for it
# A column that turns back no more often, as the day of the year does, picks out one stretch when
# multiplied by a knot in time. That fits a shift or a dip, and goes wild at the next turn.
_FEW_TURNS = 8
_USELESS = 1e6  # the effect of a column that names the groups, and so says nothing of new ones
_WILD = 0.005  # of a column's values at each end, which must not stand for it


class Charges(NamedTuple):
    dependences: tuple[Dependence, ...] = ()
    effects: Floats = np.ones(0)  # for each column, its score's variance over that of independence
    times: frozenset[int] = frozenset()  # the order, and the columns that can stand in for it
    middles: Floats = np.ones((0, 2))  # for each column, where a changing effect may bend
    slow: frozenset[int] = frozenset()  # the columns that seldom turn back along the order

    @classmethod
    def of(
        cls, dependences: Sequence[Dependence], rows: Partitioned, grid: KnotGrid, sample: Rows
    ) -> Charges:
        if not dependences:
            return INDEPENDENT
        quantiles, times, slow = grid.summary.quantiles, set[int](), set[int]()
        runs = max(each.effect for each in dependences) > SLIGHT
        shares = _WILD, _EDGE if runs else min(_EDGE_ROWS / grid.summary.rows, _EDGE)
        wild, edge = (int(share * quantiles.shape[1]) for share in shares)
        low, high = quantiles[:, wild], quantiles[:, -1 - wild]
        effects = 1 + np.sum([column_effects(d, rows, low, high) for d in dependences], axis=0)
        if sample.cluster is not None:
            for j, counts in enumerate(grid.summary.level_counts):
                if counts is not None and names_groups(sample.matrix[:, j], sample.cluster):
                    effects[j] = _USELESS
        for order in (each.columns[0] for each in dependences if each.kind == "order"):
            values = np.nan_to_num(sample.matrix.clip(low, high) - grid.summary.median)
            values -= values.mean(axis=0)
            values /= np.linalg.norm(values, axis=0) + 1e-300
            times = {order, *np.flatnonzero(np.abs(values[:, order] @ values) > _TIMELIKE).tolist()}
            in_order = values[np.argsort(sample.matrix[:, order], kind="stable")]
            slow = {j for j, each in enumerate(in_order.T) if turns(each) <= _FEW_TURNS} - times
        middles = quantiles[:, [edge, -1 - edge]]
        return cls(tuple(dependences), effects, frozenset(times), middles, frozenset(slow))

    def is_changing(self, term: Term) -> bool:
        """Say whether the term is an effect that changes along the order."""
        return len(term.columns) > 1 and not self.times.isdisjoint(term.columns)

    def inflation(self, term: Term) -> float:
        """Return the geometric mean of the term's columns' effects, or that of a changing one."""
        if not self.dependences or not term.factors:
            return 1.0
        if self.is_changing(term):
            return self._changing
        return float(self.effects[list(term.columns)].prod() ** (1 / len(term.columns)))

    def least_inflations(self, terms: Sequence[Term]) -> Floats:
        """Return what each term is charged even if its scores say less, as an overfit's do."""
        least = np.ones(len(terms))
        for m, term in enumerate(terms if self.dependences else ()):
            if self.is_changing(term):
                least[m] = self._changing
            elif term.factors and self.times.isdisjoint(term.columns):
                least[m] = self.effects[list(term.columns)].min()
        return least

    def slot_inflations(self, parent: Term, grid: KnotGrid) -> Floats:
        """Return `inflation` for the product of the parent with each slot's factor."""
        own = self.effects[list(parent.columns)]
        found = (own.prod() * self.effects[grid.slot_columns]) ** (1 / (1 + len(own)))
        if not self.times or not parent.factors:
            return found
        knots = [knot for f in parent.factors for knot in f.knots if knot[0] in self.times]
        if not all(self.middles[j, 0] <= x <= self.middles[j, 1] for j, x in knots):
            return found + inf
        along = np.isin(grid.slot_columns, list(self.times))
        found[along | (not self.times.isdisjoint(parent.columns))] = self._changing
        low, high = self.middles[grid.slot_columns].T
        outer = (grid.knots < low) | (grid.knots > high)
        outer = along & (outer | (not self.slow.isdisjoint(parent.columns)))
        outer[grid.starts[:-1]] = False  # the lines
        if knots:
            outer |= np.isin(grid.slot_columns, list(self.slow))
        return np.where(outer, inf, found)

    @property
    def _changing(self) -> float:
        return _CHANGING * float(self.effects[list(self.times)].max())


INDEPENDENT = Charges()
