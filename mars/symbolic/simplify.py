"""Bringing a form to normal form, without algebraically redundant parameters."""

import math
from typing import Any

import numpy as np

from mars.expressions.equation import evaluate
from mars.expressions.node import const
from mars.symbolic.algebra import plus, raised, scaled, times
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, Exact, Factors, Form, Term
from mars.symbolic.grammar import Grammar

_ODD = ("sin", "tan", "tanh", "arctan")
_EVEN = ("cos", "gaussian", "abs")
_HOMOGENEOUS = (GROUP, "hinge", "abs")


def simplify(form: Form, grammar: Grammar) -> Form:
    """Return an equal form. Raises ArithmeticError if the form is undefined everywhere."""
    merged: dict[Factors, Term] = {}
    for coefficient, factors in form:
        if not coefficient:
            continue
        for term in _opened(_product(coefficient, factors, grammar)):
            if (like := merged.get(term[1])) is not None:
                term = (plus(like[0], term[0]), term[1])
            merged[term[1]] = term
    return tuple([term for term in merged.values() if term[0]])


def _opened(term: Term) -> Form:
    """Drop brackets that stand alone, unless they let several terms share a parameter."""
    coefficient, factors = term
    if len(factors) == 1:
        base, exponent = factors[0]
        if type(base) is tuple and base[0] == GROUP and exponent == 1 and type(exponent) is Exact:
            shared = sum([type(c) is Exact for c, _ in base[1]]) > 1
            if not shared or (type(coefficient) is Exact and abs(coefficient) == 1):
                return scaled(base[1], coefficient)
    return (term,)


def _product(coefficient: float, factors: Factors, grammar: Grammar) -> Term:
    columns: dict[int, float] = {}
    calls: dict[Any, float] = {}
    in_exp: Form = ()
    waiting = list(factors[::-1])
    while waiting or in_exp:
        if not waiting:
            number, powers, in_exp = _exponential(simplify(in_exp, grammar), grammar)
            coefficient = times(coefficient, number)
            if in_exp:
                calls["exp", in_exp] = ONE
            waiting, in_exp = list(powers), ()
            continue
        base, exponent = waiting.pop()
        if type(base) is int:
            columns[base] = plus(columns[base], exponent) if base in columns else exponent
        elif not exponent:
            continue
        elif base[0] == "exp":
            in_exp += scaled(base[1], exponent)
        else:
            number, base, released = _call(base, exponent, grammar)
            if number is not ONE:
                coefficient = times(coefficient, _power(number, exponent))
            if base is not None:
                calls[base] = plus(calls[base], exponent) if base in calls else exponent
            waiting += released
    ordered = sorted(columns.items())
    if calls:
        ordered += sorted(calls.items(), key=lambda factor: factor[0][0])  # by function name
    return coefficient, tuple([factor for factor in ordered if factor[1]])


def _power(number: float, exponent: float) -> float:
    value = number**exponent
    if isinstance(value, complex):
        raise ArithmeticError("A fractional power of a negative number.")
    exact = type(number) is Exact and (type(exponent) is Exact or number == 1)
    return Exact(value) if exact else value


def _exponential(argument: Form, grammar: Grammar) -> tuple[float, Factors, Form]:
    """Split exp(argument) into a number, powers, and what stays in the exponential."""
    number: float = ONE
    powers: Factors = ()
    rest = []
    for c, factors in argument:
        base, exponent = factors[0] if len(factors) == 1 else (0, 0)
        if not factors and abs(c) < 200:
            number = Exact(math.exp(c)) if type(c) is Exact else math.exp(c)
        elif type(base) is tuple and base[0] == "log" and exponent == 1:
            powers += (((GROUP, base[1]), c),)
        else:
            rest.append((c, factors))
    return number, powers, tuple(rest)


def _call(base: Any, exponent: float, grammar: Grammar) -> tuple[float, Any, Factors]:
    """Write a base as a number times a simpler base, or else times a product of factors."""
    name, args = base[0], [simplify(arg, grammar) for arg in base[1:]]
    form = args[0]
    whole = type(exponent) is Exact and exponent % 1 == 0
    if (len(form) < 2 or len(args) > 1) and not any([fs for arg in args for _, fs in arg]):
        return _folded(name, args, grammar), None, ()
    if name == GROUP and len(form) == 1:
        number, factors = form[0]
        shared = type(exponent) is not Exact and sum([type(p) is Exact for _, p in factors]) > 1
        if shared and number > 0:
            return number, (GROUP, ((ONE, factors),)), ()
        if whole or (number > 0 and grammar.is_positive(factors)):
            return number, None, raised(factors, exponent)
    number = ONE
    if name in _HOMOGENEOUS:
        number, form = _without_scale(form, signed=name == GROUP and whole)
    if name in _ODD or name in _EVEN:
        if next(c for c, factors in form if factors) < 0:
            form = scaled(form, MINUS_ONE)
            number = MINUS_ONE if name in _ODD else number
        if name in ("sin", "cos"):
            sign, name, form = _smallest_phase(name, form, grammar)
            number = ONE if number == sign else MINUS_ONE
        if number < 0 and not whole:
            return ONE, (base[0], *args), ()
    return number, (name, form, *args[1:]), ()


def _folded(name: str, args: list[Form], grammar: Grammar) -> float:
    numbers = [arg[0][0] if arg else Exact(0) for arg in args]
    if name == GROUP:
        return numbers[0]
    value = float(evaluate(grammar.functions[name](*map(const, numbers)), np.empty((1, 0)))[0])
    if not math.isfinite(value):
        raise ArithmeticError(f"{name} is undefined there.")
    return Exact(value) if all(type(number) is Exact for number in numbers) else value


def _without_scale(form: Form, signed: bool) -> tuple[float, Form]:
    """Fix one coefficient at ±1, since a common scale belongs to the enclosing term."""
    for coefficient, _ in form:
        if type(coefficient) is Exact:
            return ONE, form
    pivot = next((t for t, (_, factors) in enumerate(form) if factors), 0)
    scale = form[pivot][0] if signed else abs(form[pivot][0])
    return scale, tuple(
        [(Exact(c / scale) if t == pivot else c / scale, fs) for t, (c, fs) in enumerate(form)]
    )


def _smallest_phase(name: str, form: Form, grammar: Grammar) -> tuple[float, str, Form]:
    """Take quarter turns out of a fitted phase, so that it can then be snapped to zero."""
    phase = sum([c for c, factors in form if not factors and type(c) is not Exact])
    both = "sin" in grammar.offered and "cos" in grammar.offered
    quarters = round(phase / (math.pi / 2)) if both else 2 * round(phase / math.pi)
    if not quarters:
        return ONE, name, form
    phase -= quarters * math.pi / 2
    turn = (quarters + (name == "cos")) % 4
    form = tuple([(c if fs else phase, fs) for c, fs in form if fs or phase])
    return ONE if turn < 2 else MINUS_ONE, "cos" if turn % 2 else "sin", form
