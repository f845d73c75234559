"""Algebraic rewritings of a form, exact or nearly so: for the search, and for printing."""

import math
from collections.abc import Iterator

from mars.symbolic.algebra import call, is_free, raised, scaled, times, without
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, UNIT, Exact, Factor, Factors, Form, Term
from mars.symbolic.paths import map_terms, replace, sums


def rewritings(form: Form) -> Iterator[Form]:
    for path, terms in sums(form):
        for new in (*_factored(terms), *_tied(terms)):
            yield replace(form, path, new)
        for t, term in enumerate(terms):
            for new in (*_regrouped(term), *_tied_exponents(term), *_as_exponentials(term)):
                yield replace(form, path, without(terms, t) + new)


def _calls(factors: Factors, *names: str) -> Iterator[tuple[Factors, str, Form, float]]:
    """Yield, for each call of a named function, the other factors, its name, argument and power."""
    for f, (base, power) in enumerate(factors):
        if type(base) is tuple and base[0] in names:
            yield without(factors, f), base[0], base[1], power


def _factored(terms: Form) -> Iterator[Form]:
    """Take a common factor out of all the terms that have it."""
    for base in dict.fromkeys(base for _, factors in terms for base, _ in factors):
        inside = tuple(term for term in terms if base in dict(term[1]))
        if len(inside) > 1:
            common = tuple(f for f in inside[0][1] if all(f in term[1] for term in inside))
            common = common or ((base, min((dict(term[1])[base] for term in inside), key=abs)),)
            bracket = call(GROUP, *scaled(inside, ONE, raised(common, MINUS_ONE)))
            yield (*(term for term in terms if term not in inside), (ONE, common + bracket))


def _is_near(a: float, b: float) -> bool:
    return is_free(a) and abs(abs(a) - abs(b)) < 0.1 * abs(b)


def _sign(number: float) -> Exact:
    return Exact(math.copysign(1, number))


def _tied(terms: Form) -> Iterator[Form]:
    """Let terms whose coefficients are nearly equal in size share one."""
    for c, _ in terms:
        near = [term for term in terms if _is_near(term[0], c)]
        if len(near) > 1 and near[0][0] == c:
            inner = [(_sign(own * c), factors) for own, factors in near]
            yield (*(term for term in terms if term not in near), (c, call(GROUP, *inner)))


def _tied_exponents(term: Term) -> Iterator[Form]:
    coefficient, factors = term
    for _, p in factors:
        near = [factor for factor in factors if _is_near(factor[1], p)]
        if len(near) > 1 and near[0][1] == p:
            inner = (ONE, tuple((base, _sign(own)) for base, own in near))
            rest = tuple(factor for factor in factors if factor not in near)
            yield ((coefficient, rest + call(GROUP, inner, power=abs(p))),)


def _regrouped(term: Term) -> Iterator[Form]:
    """Multiply out a bracket, or divide it through by one of its terms or by a factor."""
    coefficient, factors = term
    for rest, _, inner, power in _calls(factors, GROUP):
        if power == 1:
            yield scaled(inner, coefficient, rest)
        pivots = [(abs(c), own) for c, own in inner]
        if not is_free(power):
            absorbed = tuple((b, Exact(-p / power)) for b, p in rest if not is_free(p))
            pivots += [(1.0, own) for own in (absorbed, *((factor,) for factor in absorbed))]
        for c, own in pivots:
            divided = tuple((k / c, fs + raised(own, MINUS_ONE)) for k, fs in inner)
            bracket = call(GROUP, *divided, power=power)
            if abs(power * math.log(c)) < 500:
                yield ((coefficient * c**power, rest + raised(own, power) + bracket),)


def _as_exponentials(term: Term) -> Iterator[Form]:
    for rest, name, inner, power in _calls(term[1], "gaussian", "sigmoid"):
        if name == "gaussian":
            new = call("exp", (-float(power), call(GROUP, *inner, power=Exact(2))))
        else:
            new = (_without_sigmoid(((name, inner), power)),)
        yield ((term[0], rest + new),)


def _without_sigmoid(factor: Factor) -> Factor:
    base, power = factor
    if type(base) is int or base[0] != "sigmoid":
        return factor
    decay = (ONE, call("exp", *scaled(base[1], MINUS_ONE)))
    return (GROUP, (UNIT, decay)), times(power, MINUS_ONE)


def readable(form: Form, positive: list[bool]) -> Form:
    """Return the same function, with as many parameters, as people would write it."""

    def conventional(term: Term) -> Term:
        term = term[0], tuple(map(_without_sigmoid, term[1]))
        return _under_one_root(_with_plain_signs(_as_saturation(term)), positive)

    return map_terms(form, conventional)


def _as_saturation(term: Term) -> Term:
    """Write a/(1/x + b) and a·x/(1 + b·x) as v·x/(x + k)."""
    coefficient, factors = term
    for rest, _, terms, power in _calls(factors, GROUP):
        inner = sorted(terms, key=lambda own: len(own[1]))
        if is_free(power) or power != -1 or [len(own) for _, own in inner] != [0, 1]:
            continue
        (a, _), (b, ((column, p),)) = inner
        if type(column) is not int or is_free(p) or not is_free(coefficient) or not a * b > 0:
            continue
        x = ((column, Exact(abs(p))),)
        if p < 0 and column in dict(rest):
            continue
        if p < 0:
            a, b, rest = b, a, tuple(sorted(rest + x, key=lambda own: type(own[0]) is tuple))
        if is_free(a) or is_free(b):
            return coefficient / b, rest + call(GROUP, (ONE, x), (a / b, ()), power=MINUS_ONE)
    return term


def _with_plain_signs(term: Term) -> Term:
    """Write -(a - b) as b - a, and -log(a/b) as log(b/a)."""
    coefficient, factors = term
    for rest, name, inner, power in _calls(factors, GROUP, "log"):
        if coefficient > 0 or is_free(power) or power % 2 != 1:
            continue
        if name == GROUP and any(c < 0 for c, _ in inner):
            inner = scaled(inner, MINUS_ONE)
        elif name == "log" and len(inner) == 1 and any(p < 0 for _, p in inner[0][1]):
            inner = ((type(inner[0][0])(1 / inner[0][0]), raised(inner[0][1], MINUS_ONE)),)
        else:
            continue
        return times(coefficient, MINUS_ONE), rest + call(name, *inner, power=power)
    return term


def _under_one_root(term: Term, positive: list[bool]) -> Term:
    coefficient, factors = term
    roots = tuple(
        (base, p)
        for base, p in factors
        if type(base) is int and positive[base] and not is_free(p) and abs(p) == 0.5
    )
    if len(roots) < 2:
        return term
    sign = _sign(max(p for _, p in roots))
    root = call(GROUP, (ONE, raised(roots, Exact(2 * sign))), power=Exact(sign / 2))
    return coefficient, tuple(factor for factor in factors if factor not in roots) + root
