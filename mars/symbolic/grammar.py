"""Which formulas the search may write, and the prior on them.

A cost is minus the log of a prior probability: a description length, in nats.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.custom import Functions, resolve_functions
from mars.expressions.functions import FUNCTIONS, GeneratingFunction
from mars.symbolic.form import GROUP, Exact, Factors, Form, Term
from mars.symbolic.paths import map_terms

DEFAULT_FUNCTIONS = (
    *("add", "sub", "mul", "div", "pow", "sqrt"),
    *("exp", "log", "sin", "cos", "tanh", "gaussian", "sigmoid", "hinge"),
)
_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "+", "-", "*", "/", "**", "^")
_POWERS = ("sqrt", "square", "cube", "reciprocal")  # these become exponents

COEFFICIENT_COSTS = {
    **{1.0: 0.0, 2.0: 2.8, 0.5: 2.8, math.pi: 5.0, 2 * math.pi: 5.5},
    **dict.fromkeys((3.0, 4.0, 1 / 3, 0.25, 1.5), 5.0),
    **dict.fromkeys((math.pi / 2, 4 * math.pi, 1 / math.pi, 0.5 / math.pi, 0.25 / math.pi), 6.5),
}
EXPONENT_COSTS = {
    **{1.0: 0.0, -1.0: 0.5, 2.0: 1.2, -2.0: 1.7, 0.5: 2.0, -0.5: 2.2, 3.0: 2.5, -3.0: 3.0},
    **dict.fromkeys((4.0, -4.0, 1.5, -1.5), 3.5),
    **dict.fromkeys((5.0, -5.0, 6.0, -6.0, 2.5, -2.5, 1 / 3, -1 / 3, 2 / 3, 0.25, 0.75), 4.5),
}
PARAMETER_COST = 3.0  # for its order of magnitude; the Occam factor covers its digits
TERM_COST = 1.5  # for each term of a sum after the first
_OTHER_CONSTANT_COST = 7.0  # above that of every listed constant
_NESTING_COST = 1.5  # for each level around a function: laws seldom nest them
_BRACKET, DIVIDES, _ROOT = 1, 2, 4  # bits of `Measure.kinds`


def magnitude_cost(form: Form) -> float:
    """Return the cost of coefficients beyond 2^±60 and exponents beyond ±4, which fit outliers."""
    cost = 0.0
    for coefficient, factors in form:
        cost += 0.05 * max(abs(math.frexp(coefficient)[1]) - 60, 0)
        for base, exponent in factors:
            cost += 0.5 * max(abs(exponent) - 4, 0)
            if type(base) is tuple:
                cost += sum(map(magnitude_cost, base[1:]))
    return cost


def with_unround_constants_freed(form: Form) -> Form:
    """Turn the constants that are not round into parameters that start there."""

    def freed(term: Term) -> Term:
        c, factors = term
        factors = tuple((b, p if p in EXPONENT_COSTS else float(p)) for b, p in factors)
        return c if abs(c) in COEFFICIENT_COSTS else float(c), factors

    return map_terms(form, freed)


class Measure(NamedTuple):
    size: int  # columns, numbers and functions
    cost: float
    shape: int  # a hash, equal for forms that differ only in their parameters and in order
    start: int  # the same, but nonlinear parameters count by their rough values
    kinds: int  # a bit for each function used, and for each kind of bracket


class Grammar:
    """The generating functions and the size limit, with what is known of the columns' signs."""

    def __init__(self, functions: Functions, matrix: Floats, max_size: int) -> None:
        items = [functions] if isinstance(functions, str | Mapping) else list(functions)
        chosen = resolve_functions([item for item in items if item not in _ARITHMETIC])
        self.functions: dict[str, GeneratingFunction] = {**FUNCTIONS, **chosen}
        self.offered = [name for name in chosen if name not in _POWERS]
        named = {item for item in items if item in _ARITHMETIC}
        self.divides = not named or bool(named & {"div", "/"}) or "reciprocal" in chosen
        self.free_powers = bool(named & {"pow", "**", "^"})
        self._finest_power = 0.5 if "sqrt" in chosen else 1
        self.exponents = {p: cost for p, cost in EXPONENT_COSTS.items() if self._has_power(p)}
        self.max_size = max_size
        self.box = lows, highs = np.array([matrix.min(axis=0), matrix.max(axis=0)])
        self.positive = (lows > 0).tolist()
        self.nonnegative = (lows >= 0).tolist()
        self.columns = (lows < highs).nonzero()[0].tolist()
        self.column_cost = 1 + math.log(max(len(self.columns), 1))
        self.function_cost = 1 + math.log(max(len(self.offered), 1))
        self._bits = {name: 8 << index for index, name in enumerate(self.functions)}
        self._bits["cos"] = self._bits["sin"]
        self._numbers = {name: index for index, name in enumerate([GROUP, *self.functions])}

    def _has_power(self, power: float) -> bool:
        return (power > 0 or self.divides) and (self.free_powers or power % self._finest_power == 0)

    def is_positive(self, factors: Factors) -> bool:
        return all([self.positive[b] if type(b) is int else b[0] == "exp" for b, _ in factors])

    def with_free_exponents(self, factors: Factors) -> Factors:
        """Let the exponents of the columns that are never negative be fitted."""
        return tuple(
            [(b, float(p) if type(b) is int and self.nonnegative[b] else p) for b, p in factors]
        )

    def allows(self, form: Form) -> bool:
        """Say whether every power is one that the user's functions can write."""
        if self.free_powers and self.divides:
            return True
        return all(
            self._has_power(exponent)
            and (self.free_powers or type(exponent) is Exact)
            and (type(base) is int or all(map(self.allows, base[1:])))
            for _, factors in form
            for base, exponent in factors
        )

    def measure(self, form: Form, depth: int = 0) -> Measure:
        size, shape, start, kinds = int(not form), 0, 0, 0
        cost = TERM_COST * max(len(form) - 1, 0)
        for coefficient, factors in form:
            # The offsets keep Python's equal hashes of -1 and -2 apart.
            if type(coefficient) is Exact:
                size += abs(coefficient) != 1 or not factors
                cost += COEFFICIENT_COSTS.get(abs(coefficient), _OTHER_CONSTANT_COST)
                term_shape = term_start = hash(coefficient + 0.1)
            else:
                size += 1
                cost += PARAMETER_COST
                term_shape = 0
                term_start = 2 * math.frexp(coefficient)[1] + (coefficient > 0) if depth else 0
            for base, exponent in factors:
                if type(base) is int:
                    size += 1
                    cost += self.column_cost
                    base_shape = base_start = base
                else:
                    name = base[0]
                    base_shape = base_start = ~self._numbers[name] - 2
                    if name == GROUP:
                        cost += 1
                        kinds |= (exponent < 0) * DIVIDES | (exponent % 1 != 0) * _ROOT or _BRACKET
                    else:
                        size += 1
                        cost += self.function_cost + _NESTING_COST * depth
                        kinds |= self._bits[name] | (exponent < 0) * DIVIDES
                    for arg in base[1:]:
                        inner = self.measure(arg, depth + 1)
                        size += inner[0]
                        cost += inner[1]
                        kinds |= inner[4]
                        base_shape = hash((base_shape, inner[2]))
                        base_start = hash((base_start, inner[3]))
                if type(exponent) is Exact:
                    size += abs(exponent) != 1
                    cost += EXPONENT_COSTS.get(exponent, _OTHER_CONSTANT_COST)
                    term_shape += hash((base_shape, exponent + 0.1))
                    term_start += hash((base_start, exponent + 0.1))
                else:
                    size += 1
                    cost += PARAMETER_COST
                    term_shape += hash((base_shape,))
                    term_start += hash((base_start, round(2 * exponent) + 0.2))
            shape += hash((term_shape, 1))
            start += hash((term_start, 1))
        return Measure(size, cost, shape, start, kinds)
