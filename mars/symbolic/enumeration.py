"""Enumerating the features of a library, at the scales of the columns."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, islice, product
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import compile_tree
from mars.symbolic.algebra import call, scaled
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, TWO, UNIT, Exact, Form
from mars.symbolic.grammar import PARAMETER_COST, TERM_COST
from mars.symbolic.library import Library, Part, building_blocks, nonlinear_factors
from mars.symbolic.problem import Problem

_REUSED = 16  # building blocks, and nonlinear factors, taken from the pool's models
_REUSE_COST, _REUSE_SHARE = 4.0, 0.3  # their cost is low: they have fitted once already
_PAIRED_OTHERS = 25  # inactive columns that enter products and functions: pairs grow as its square
_MOST_CYCLES = 250  # of the periodogram, shared by the active columns, so that it fits in a library
_CYCLE_STEP = 0.3  # a peak of the periodogram is about one cycle wide, so none is missed
_SINUSOIDS = ("sin", "cos")
_STEPS_AND_BUMPS = ("gaussian", "sigmoid", "hinge")  # of little use without a centre
_compiled = lru_cache(maxsize=64)(compile_tree)


class Argument(NamedTuple):
    form: Form
    cost: float
    values: Floats
    n_columns: int

    @property
    def is_column(self) -> bool:
        return self.n_columns == 1 and self.form[0][1][0][1] == 1


class LibraryBuilder:
    """Makes libraries with all features of the `active` columns, and the simplest of `others`."""

    def __init__(
        self, problem: Problem, active: list[int], others: list[int], rng: np.random.Generator
    ) -> None:
        self.grammar, self.matrix, self.rng = problem.grammar, problem.screen.matrix, rng
        self.problem, self.active, self.others = problem, active, others
        self.monomials = [Part((), 0, np.ones(len(self.matrix))), *self._monomials()]
        self.arguments = list(self._arguments())

    def general(self, models: Sequence[Form]) -> Library:
        """Return the common shapes, with the nonlinear factors and building blocks of `models`."""
        found = dict.fromkeys(block for model in models for block in building_blocks(model))
        self.arguments += [
            Argument(block, _REUSE_COST, self.problem.values(block), 2)
            for block in islice(found, _REUSED)
        ]
        parts = [part for arg in self.arguments for part in self._shapes(arg)]
        self.problem.budget.check_time()
        nonlinear = dict.fromkeys(own for model in models for own in nonlinear_factors(model))
        for factors in islice(nonlinear, _REUSED):
            cost = _REUSE_SHARE * self.grammar.measure(((ONE, factors),)).cost
            parts.append(Part(factors, cost, self.problem.product(factors)))
        return Library(self.monomials, parts, self.rng)

    def sinusoids(self) -> Library | None:
        """Return sines on a grid of frequencies: screening them is a periodogram."""
        names = [name for name in _SINUSOIDS if name in self.grammar.offered]
        if not names:
            return None
        parts = [part for arg in self.arguments for part in self._frequency_grid(names[0], arg)]
        return Library(self.monomials[:1], parts, self.rng)

    def sums_of_columns(self) -> list[Form]:
        """Return the sums and differences of columns that keep one sign, and so can divide."""
        return [
            form
            for form, _, values, _ in self.arguments
            if len(form) > 1 and (values.min() > 0 or values.max() < 0)
        ]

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

        yield from chain(*powers(self.active, (1, -1, 2, -2, 0.5, -0.5, 3, -3, 4)))
        yield from chain(*powers(self.others, (1, -1, 2)))
        rich, plain = powers(self.active, (1, -1, 2, -2)), powers(self.active, (1, -1))
        few = len(self.active) <= 6  # each triple of `rich` makes 64 products, and of `plain`, 8
        every = powers([*self.active, *self.others[:_PAIRED_OTHERS]], (1,))
        groups = [*combinations(rich, 2), *combinations(rich if few else plain, 3)]
        groups += islice(combinations(plain, 4), 35)  # all those of seven columns
        groups += [(every[i], every[j]) for j in range(len(rich), len(every)) for i in range(j)]
        for group in groups:
            for parts in product(*group):
                factors, cost, values = parts[0]
                for part in parts[1:]:
                    factors, cost, values = factors + part[0], cost + part[1], values * part[2]
                yield Part(factors, cost, values)

    def _arguments(self) -> Iterator[Argument]:
        """Yield columns, their products and ratios in pairs, and their sums and differences."""
        for factors, cost, values in self.monomials[1:]:
            powers = [p for _, p in factors]
            active = all(j in self.active for j, _ in factors)
            paired = powers == [1] and factors[0][0] in self.others[:_PAIRED_OTHERS]
            if paired or (active and powers in ([1], [-1], [2], [1, 1], [1, -1], [-1, 1])):
                yield Argument(((ONE, factors),), cost, values, len(factors))
        for (i, j), sign in product(combinations(self.active, 2), (ONE, MINUS_ONE)):
            a, b = self.matrix[:, i], self.matrix[:, j]
            if 0.03 < np.abs(a).mean() / np.abs(b).mean() < 30:  # they may share a unit
                form = ((ONE, ((i, ONE),)), (sign, ((j, ONE),)))
                yield Argument(form, 2 * self.grammar.column_cost + 0.5, a + sign * b, 2)

    def _shapes(self, argument: Argument) -> Iterator[Part]:
        form, cost, u, _ = argument
        low, high = float(u.min()), float(u.max())
        typical = float(np.abs(u).mean()) * math.exp(self.rng.normal(0, 0.3))  # varies the starts
        if not (low < high and typical < math.inf):
            return
        one_signed = self.grammar.divides and (low > 0 or high < 0)
        if len(form) > 1:
            for power in (ONE, TWO, MINUS_ONE) if one_signed else (ONE, TWO):
                yield Part(call(GROUP, *form, power=power), cost + 0.5 * (power != 1), u**power)
        elif self.grammar.divides and low >= 0 and form[0][1][0][1] > 0:
            for c in (1 / typical, -0.7 / high):  # a saturation, and a pole just past the data
                factors = call(GROUP, UNIT, *scaled(form, c), power=MINUS_ONE)
                yield Part(factors, cost + PARAMETER_COST, 1 / (1 + c * u))
        for name in self.grammar.offered:
            for slope, shift in self._starts(name, argument, typical):
                yield self._call(name, argument, slope, shift)

    def _starts(self, name: str, argument: Argument, typical: float) -> list[tuple[float, float]]:
        """Return the slopes and shifts at which to offer a function of an argument."""
        u = argument.values
        if name in _SINUSOIDS:  # in radians: over a shorter span it is a line, over a longer, noise
            return [(c, 0) for c in (ONE, TWO) if 0.5 < c * np.ptp(u) < 60]
        if name == "log":
            return [(ONE, 0)] if u.min() > 0 else []
        if name == "exp":
            rates = (-1, -4, -0.3, 1) if argument.n_columns == 1 else (-1,)  # decays are commoner
            return [(rate / typical, 0) for rate in rates]
        if not argument.is_column:
            return [] if name in _STEPS_AND_BUMPS else [(1 / typical, 0)]
        slopes = self.rng.choice([-1, 1], 4) / (u.std() * self.rng.uniform(0.2, 1))
        centres = np.sort(u)[(len(u) * (np.arange(4) + self.rng.random()) / 4).astype(int)]
        if name == "hinge":
            slopes, centres = np.append(slopes, -slopes), np.tile(centres, 2)
        return [*zip(slopes, -slopes * centres, strict=True), (1 / typical, 0)]

    def _frequency_grid(self, name: str, argument: Argument) -> Iterator[Part]:
        """Yield two phases at each frequency: up to Nyquist's for a column, else to 4 cycles."""
        u, plain = argument.values, argument.is_column
        span = float(np.ptp(u))
        most = min(len(np.unique(u)) / 2, _MOST_CYCLES / len(self.active)) if plain else 4
        crowded = len(self.active) > 5  # the grids of all pairs would fill the library
        if not 0 < span < math.inf or (crowded and not plain and argument.cost > _REUSE_COST):
            return
        self.problem.budget.check_time()
        for cycles in np.arange(self.rng.uniform(0.3, 0.6), most, _CYCLE_STEP).tolist():
            slope = 2 * math.pi * cycles / span
            for phase in (0.1, 0.1 + math.pi / 2):  # a phase of 0 would not be fitted
                yield self._call(name, argument, slope, phase)

    def _call(self, name: str, argument: Argument, slope: float, shift: float) -> Part:
        function = self.grammar.functions[name]
        slope = slope if type(slope) is Exact else float(slope)
        form = scaled(argument.form, slope) + (((float(shift), ()),) if shift else ())
        # Two nats each for the function, a fitted slope and a shift, and one for a doubled angle.
        cost = argument.cost + 2 + (type(slope) is not Exact) * 2 + (slope == 2) + 2 * bool(shift)
        inputs = np.ones((len(self.matrix), function.arity), order="F")
        inputs[:, 0] = slope * argument.values + shift
        rest: list[Form] = [((1.0, ()),)] * (function.arity - 1)
        if function.n_inputs > 1:
            other = self.arguments[self.rng.integers(len(self.arguments))]
            rest[0], inputs[:, 1], cost = other.form, other.values, cost + other.cost + TERM_COST
        values = _compiled(function.template).evaluate(inputs, np.empty(0))
        return Part((((name, form, *rest), ONE),), cost, values)
