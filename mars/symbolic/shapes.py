"""Random nonlinear functions of a product, at its own scale, as starts for a fit."""

import math
from random import Random

import numpy as np

from mars.arrays import Floats
from mars.symbolic.algebra import call, raised
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, TWO, UNIT, Exact, Factors, Form
from mars.symbolic.grammar import Grammar

# Repeats weight the draw. A plain float is the start of a fitted exponent.
_BRACKET_POWERS = (MINUS_ONE, MINUS_ONE, -1.0, Exact(-0.5), Exact(0.5), Exact(-2))
_OUTER_POWERS = (ONE, ONE, MINUS_ONE, MINUS_ONE, 1.01, -1.01)

# Probabilities
_EXPONENTIAL = 0.3  # beyond its share of the functions: the commonest in laws
_TWO_EXPONENTIALS = 0.15  # sinh, cosh, or a rise and a decay
_ONE_PLUS_EXPONENTIAL = 0.75  # saturations and sigmoids; growth finds a bare exponential
_NEAR_POLE = 0.3  # 1 - c·u with its zero just past the data, where a fit would not wander
_SHIFT_ARGUMENT = 0.5  # steps and peaks need a centre among the data
_ONE_PLUS_FUNCTION = 0.3  # a modulation, such as 1 + k·cos(u)
_POWER_OF_FUNCTION = 0.2  # such as sin(u)²


def typical_size(values: Floats) -> float:
    size = float(np.abs(values).sum()) / len(values)
    return size if 0 < size < math.inf else 1.0


def random_shape(grammar: Grammar, factors: Factors, values: Floats, random: Random) -> Factors:
    """Return a nonlinear function of the product `factors`, whose values are given."""
    c = math.exp(random.gauss(0, 1)) / typical_size(values)
    name = random.choice([GROUP, GROUP, *grammar.offered])
    if name == "exp" or ("exp" in grammar.offered and random.random() < _EXPONENTIAL):
        return _exponential(call("exp", (random.choice((c, -c)), factors)), random)
    if name == GROUP:
        if random.random() < _NEAR_POLE:
            c = -random.uniform(0.3, 0.9) / float(np.abs(values).max())
        return call(GROUP, UNIT, (c, factors), power=random.choice(_BRACKET_POWERS))
    argument: Form = ((c, factors),)
    if random.random() < _SHIFT_ARGUMENT:
        argument = (*argument, UNIT) if name == "log" else _centred(factors, values, random)
    shape, draw = random_call(grammar, name, argument, random), random.random()
    if draw < _ONE_PLUS_FUNCTION:
        return _one_plus(shape, random)
    if draw < _ONE_PLUS_FUNCTION + _POWER_OF_FUNCTION:
        return raised(shape, random.choice((MINUS_ONE, TWO, 1.01)))
    return shape


def _exponential(shape: Factors, random: Random) -> Factors:
    draw = random.random()
    if draw < _TWO_EXPONENTIALS:
        second = random.choice((ONE, MINUS_ONE)), raised(shape, random.choice((-1.0, 4.0)))
        return call(GROUP, (ONE, shape), second, power=random.choice((ONE, MINUS_ONE)))
    bare = draw >= _TWO_EXPONENTIALS + _ONE_PLUS_EXPONENTIAL
    return shape if bare else _one_plus(shape, random)


def _one_plus(shape: Factors, random: Random) -> Factors:
    weight = random.choice((ONE, MINUS_ONE, 1.0))
    return call(GROUP, UNIT, (weight, shape), power=random.choice(_OUTER_POWERS))


def _centred(factors: Factors, values: Floats, random: Random) -> Form:
    slope = math.exp(random.gauss(0.3, 0.7)) / (float(values.std()) or 1)
    return (slope, factors), (-slope * float(values[random.randrange(len(values))]), ())


def random_call(grammar: Grammar, name: str, argument: Form, random: Random) -> Factors:
    """Call a function, with random columns as its other inputs and parameters near 1."""
    function, columns = grammar.functions[name], grammar.columns
    inputs = [((1.0, ((random.choice(columns), ONE),)),) for _ in range(function.n_inputs - 1)]
    params = [((math.exp(random.gauss(0, 0.5)), ()),) for _ in range(function.n_params)]
    return (((name, argument, *inputs, *params), ONE),)
