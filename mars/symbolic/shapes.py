"""Random nonlinear functions of a product, at its own scale, as starts for a fit."""

import math
from random import Random

import numpy as np

from mars.arrays import Floats
from mars.symbolic import odds
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, TWO, UNIT, Exact, Factors, Form, call, raised
from mars.symbolic.grammar import Grammar

# Repeats weight the draw. A plain float is the start of a fitted exponent.
_BRACKET_POWERS = (MINUS_ONE, MINUS_ONE, -1.0, Exact(-0.5), Exact(0.5), Exact(-2))
_OUTER_POWERS = (ONE, ONE, MINUS_ONE, MINUS_ONE, 1.01, -1.01)


def typical_size(values: Floats) -> float:
    size = float(np.abs(values).sum()) / len(values)
    return size if 0 < size < math.inf else 1.0


def random_shape(grammar: Grammar, factors: Factors, values: Floats, random: Random) -> Factors:
    """Return a nonlinear function of the product `factors`, whose values are given."""
    c = math.exp(random.gauss(0, 1)) / typical_size(values)
    name = random.choice([GROUP, GROUP, *grammar.offered])
    if name == "exp" or ("exp" in grammar.offered and random.random() < odds.EXPONENTIAL):
        return _exponential(call("exp", (random.choice((c, -c)), factors)), random)
    if name == GROUP:
        if random.random() < odds.NEAR_POLE:
            c = -random.uniform(0.3, 0.9) / float(np.abs(values).max())
        return call(GROUP, UNIT, (c, factors), power=random.choice(_BRACKET_POWERS))
    argument: Form = ((c, factors),)
    if random.random() < odds.SHIFT_ARGUMENT:
        argument = (*argument, UNIT) if name == "log" else _centred(factors, values, random)
    shape, draw = random_call(grammar, name, argument, random), random.random()
    if draw < odds.ONE_PLUS_FUNCTION:
        return _one_plus(shape, random)
    if draw < odds.ONE_PLUS_FUNCTION + odds.POWER_OF_FUNCTION:
        return raised(shape, random.choice((MINUS_ONE, TWO, 1.01)))
    return shape


def _exponential(shape: Factors, random: Random) -> Factors:
    draw = random.random()
    if draw < odds.TWO_EXPONENTIALS:
        second = random.choice((ONE, MINUS_ONE)), raised(shape, random.choice((-1.0, 4.0)))
        return call(GROUP, (ONE, shape), second, power=random.choice((ONE, MINUS_ONE)))
    bare = draw >= odds.TWO_EXPONENTIALS + odds.ONE_PLUS_EXPONENTIAL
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
