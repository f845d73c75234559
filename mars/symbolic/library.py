"""Small structures, enumerated with their values, so that thousands are screened at once."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.program import compile_tree, values_of
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, TWO, UNIT, Exact, Factors, Form, call, scaled
from mars.symbolic.grammar import PARAMETER_COST, TERM_COST
from mars.symbolic.problem import Problem

_SIZE = 3000
_WAVES = ("sin", "cos")


class Part(NamedTuple):
    factors: Factors
    cost: float
    values: Floats


class Argument(NamedTuple):
    form: Form
    cost: float
    values: Floats
    n_columns: int


class Library:
    """Features, each a monomial times at most one other factor, on the screening rows."""

    def __init__(
        self, monomials: Sequence[Part], others: Sequence[Part], rng: np.random.Generator
    ) -> None:
        self._monomials = sorted(monomials, key=lambda part: part.cost)
        self._others = [self._monomials[0], *others]
        left, right = (np.array([p.cost for p in parts]) for parts in (self._monomials, others))
        partners = min(len(left), 60)
        first = np.append(np.arange(len(left)), np.tile(np.arange(partners), len(right)))
        second = np.append(np.zeros(len(left), int), np.arange(len(right)).repeat(partners) + 1)
        costs = left[first] + np.append(0, right)[second]
        # Chance lets dearer features in by turns. Monomials serve most often, so they go first.
        kept = np.argsort(costs + rng.gumbel(size=len(costs)) - 4 * (second == 0))[:_SIZE]
        values = _unit_rows(self._monomials)[first[kept]] * _unit_rows(self._others)[second[kept]]
        usable = np.abs(values).max(axis=1) > 1e-6
        kept = kept[usable]
        self._first, self._second = first[kept], second[kept]
        self.costs = costs[kept].astype(np.float32)
        self.values = values[usable]  # (features, rows), each of arbitrary scale
        self.values[np.abs(self.values) < 1e-9] = 0  # subnormal squares are slow
        self.squares = self.values**2
        self.is_monomial = self._second == 0

    def feature(self, index: int) -> tuple[Factors, Floats]:
        """Return a feature's factors and its true values."""
        monomial, other = self._monomials[self._first[index]], self._others[self._second[index]]
        return monomial.factors + other.factors, monomial.values * other.values


def _unit_rows(parts: Sequence[Part]) -> Floats:
    values = np.array([part.values for part in parts])
    values /= np.abs(values).max(axis=1, keepdims=True)
    values[~np.isfinite(values).all(axis=1)] = 0
    return values.astype(np.float32)


class Builder:
    """Makes libraries: rich in the `active` columns, with the plainest features of `others`."""

    def __init__(
        self,
        problem: Problem,
        active: Sequence[int],
        others: Sequence[int],
        rng: np.random.Generator,
    ) -> None:
        self.grammar, self.matrix, self.rng = problem.grammar, problem.screen.matrix, rng
        self.active, self.others = active, others
        self.monomials = [Part((), 0, np.ones(len(self.matrix))), *self._monomials()]
        self.arguments = list(self._arguments())

    def general(self) -> Library:
        parts = [part for argument in self.arguments for part in self._shapes(argument)]
        return Library(self.monomials, parts, self.rng)

    def waves(self) -> Library | None:
        """Return sines on a grid of frequencies: screening them is a periodogram."""
        names = [name for name in _WAVES if name in self.grammar.offered]
        if not names or not self.arguments:
            return None
        parts = [part for arg in self.arguments for part in self._waves(names[0], arg)]
        return Library(self.monomials[:1], parts, self.rng)

    def _monomials(self) -> Iterator[Part]:
        grammar = self.grammar

        def powers(columns: Sequence[int], exponents: Sequence[float]) -> list[list[Part]]:
            return [
                [
                    Part(((j, Exact(p)),), grammar.column_cost + cost, self.matrix[:, j] ** p)
                    for p, cost in grammar.exponents.items()
                    if p in exponents
                    and (p > 0 or grammar.positive[j] or (self.matrix[:, j] < 0).all())
                    and (p % 1 == 0 or grammar.nonnegative[j])
                ]
                for j in columns
            ]

        for singles in powers(self.active, (1, -1, 2, -2, 0.5, -0.5, 3, -3, 4)):
            yield from singles
        for singles in powers(self.others, (1, -1, 2)):
            yield from singles
        rich, plain = powers(self.active, (1, -1, 2, -2)), powers(self.active, (1, -1))
        few = len(self.active) <= 6
        every = powers([*self.active, *self.others[:25]], (1,))
        groups = [*combinations(rich, 2), *combinations(rich if few else plain, 3)]
        groups += islice(combinations(plain, 4), 35)
        groups += [(every[i], every[j]) for j in range(len(rich), len(every)) for i in range(j)]
        for group in groups:
            for parts in product(*group):
                factors, cost, values = parts[0]
                for part in parts[1:]:
                    factors, cost, values = factors + part[0], cost + part[1], values * part[2]
                yield Part(factors, cost, values)

    def _arguments(self) -> Iterator[Argument]:
        """Yield columns, their products and ratios in pairs, and their sums and differences."""
        active = set(self.active)
        for factors, cost, values in self.monomials[1:]:
            powers = [p for _, p in factors]
            inside = all(j in active for j, _ in factors)
            if (inside and powers in ([1], [-1], [2], [1, 1], [1, -1], [-1, 1])) or (
                powers == [1] and factors[0][0] in self.others[:25]
            ):
                yield Argument(((ONE, factors),), cost, values, len(factors))
        for (i, j), sign in product(combinations(self.active, 2), (ONE, MINUS_ONE)):
            a, b = self.matrix[:, i], self.matrix[:, j]
            if 0.03 < np.abs(a).mean() / np.abs(b).mean() < 30:  # they may share a unit
                form = ((ONE, ((i, ONE),)), (sign, ((j, ONE),)))
                yield Argument(form, 2 * self.grammar.column_cost + 0.5, a + sign * b, 2)

    def _shapes(self, argument: Argument) -> Iterator[Part]:
        form, cost, u, n_columns = argument
        low, high = float(u.min()), float(u.max())
        typical = float(np.abs(u).mean()) * math.exp(self.rng.normal(0, 0.3))
        if not (low < high and typical < math.inf):
            return
        one_signed = self.grammar.divides and (low > 0 or high < 0)
        if len(form) > 1:
            for power in (ONE, TWO, MINUS_ONE) if one_signed else (ONE, TWO):
                yield Part(call(GROUP, *form, power=power), cost + 0.5 * (power != 1), u**power)
        elif self.grammar.divides and low >= 0 and form[0][1][0][1] > 0:
            for c in (1 / typical, -0.7 / high):
                factors = call(GROUP, UNIT, *scaled(form, c), power=MINUS_ONE)
                yield Part(factors, cost + PARAMETER_COST, 1 / (1 + c * u))
        plain = n_columns == 1 and form[0][1][0][1] == 1
        for name in self.grammar.offered:
            if name in _WAVES:
                settings = [(c, 0.0) for c in (ONE, TWO) if 0.5 < c * (high - low) < 60]
            elif name == "log":
                settings = [(ONE, 0.0)] if low > 0 else []
            elif name == "exp":
                settings = [(c / typical, 0.0) for c in ((-1, -4, 1) if n_columns == 1 else (-1,))]
            elif plain:
                width = float(u.std()) * self.rng.uniform(0.2, 1)
                centres = np.sort(u)[(len(u) * (np.arange(4) + self.rng.random()) / 4).astype(int)]
                signs = self.rng.choice([-1, 1], 4)
                settings = [(s / width, -s * at / width) for s, at in zip(signs, centres)]
                settings.append((1 / typical, 0.0))
            else:
                continue
            for slope, shift in settings:
                yield self._applied(name, argument, slope, shift)

    def _waves(self, name: str, argument: Argument) -> Iterator[Part]:
        span = float(np.ptp(argument.values))
        plain = argument.n_columns == 1 and argument.form[0][1][0][1] == 1
        most = min(len(self.matrix) / 2, 250 / len(self.active)) if plain else 4
        if not 0 < span < math.inf or not plain and len(self.active) > 5:
            return
        for cycles in np.arange(self.rng.uniform(0.3, 0.6), most, 0.3).tolist():
            slope = 2 * math.pi * cycles / span
            for phase in (0.1, 0.1 + math.pi / 2):
                yield self._applied(name, argument, slope, phase)

    def _applied(self, name: str, argument: Argument, slope: float, shift: float) -> Part:
        function = self.grammar.functions[name]
        slope = slope if type(slope) is Exact else float(slope)
        form = scaled(argument.form, slope) + (((float(shift), ()),) if shift else ())
        cost = argument.cost + 2 + (type(slope) is not Exact) * 2 + (slope == 2) + 2 * bool(shift)
        inputs = np.ones((len(self.matrix), function.arity), order="F")
        inputs[:, 0] = slope * argument.values + shift
        rest = [((1.0, ()),)] * (function.arity - 1)
        if function.n_inputs > 1:
            other = self.arguments[self.rng.integers(len(self.arguments))]
            rest[0], inputs[:, 1], cost = other.form, other.values, cost + other.cost + TERM_COST
        values = values_of(_compiled(function.template), inputs, np.empty(0))
        return Part((((name, form, *rest), ONE),), cost, values)


_compiled = lru_cache(maxsize=64)(compile_tree)
