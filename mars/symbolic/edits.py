"""Small changes to a form, and the parts worth taking from one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from random import Random

from mars.symbolic.form import (
    GROUP,
    ONE,
    Exact,
    Factor,
    Factors,
    Form,
    Slot,
    Term,
    columns_of,
    map_terms,
    replace,
    sum_at,
    sums,
    with_item,
    without,
)
from mars.symbolic.grammar import COEFFICIENT_COSTS, EXPONENT_COSTS, Grammar


def loosened(factors: Factors, grammar: Grammar) -> Factors:
    """Let the exponents of the columns be fitted."""
    return tuple(
        [(b, float(p) if type(b) is int and grammar.nonnegative[b] else p) for b, p in factors]
    )


def relaxed(form: Form, grammar: Grammar, columns: Sequence[int], random: Random) -> Form:
    """Fit the exponents of all columns and some functions, and offer one term all of `columns`."""

    def relax(term: Term) -> Term:
        c, factors = term[0], loosened(term[1], grammar)
        factors = tuple(
            (b, float(p) if random.random() < 0.3 and type(b) is tuple else p) for b, p in factors
        )
        return float(c) if factors else c, factors

    form = map_terms(form, relax)
    path, terms = random.choice([((), form), *sums(form)])
    if not terms:
        return form
    t = random.randrange(len(terms))
    offered = tuple((j, 1e-4) for j in columns if grammar.positive[j])
    return replace(form, path, with_item(terms, t, (float(terms[t][0]), terms[t][1] + offered)))


def untied(form: Form) -> Form:
    """Fit every coefficient again: those that suited a poorer model may be wrong now."""
    return map_terms(form, lambda term: (float(term[0]), term[1]))


def with_odd_numbers_freed(form: Form) -> Form:
    """Take the constants that are not round as first guesses."""

    def freed(term: Term) -> Term:
        c, factors = term
        factors = tuple((b, p if p in EXPONENT_COSTS else float(p)) for b, p in factors)
        return c if abs(c) in COEFFICIENT_COSTS else float(c), factors

    return map_terms(form, freed)


def removed(form: Form, slot: Slot) -> Form:
    """Take out the term or the factor that a parameter belongs to."""
    terms = sum_at(form, slot.path)
    coefficient, factors = terms[slot.term]
    if slot.factor is None:
        return replace(form, slot.path, without(terms, slot.term))
    term = (float(coefficient), without(factors, slot.factor))
    return replace(form, slot.path, with_item(terms, slot.term, term))


def without_curves(form: Form, column: int) -> Form:
    """Take out a column's terms if others remain, or else the functions and brackets it is in."""
    others = tuple(term for term in form if column not in columns_of((term,)))
    if len(others) > 1:
        return others

    def stays(factor: Factor) -> bool:
        return type(factor[0]) is int or column not in columns_of(((ONE, (factor,)),))

    return tuple((float(c), tuple(filter(stays, factors))) for c, factors in form)


def motifs(form: Form) -> Iterator[Form]:
    """Yield the combinations of columns on which the form's curved parts depend."""
    for path, terms in sums(form):
        if path and len(terms) > 1 and all(type(b) is int for _, fs in terms for b, _ in fs):
            yield terms
        for _, factors in terms:
            plain = tuple(f for f in factors if type(f[0]) is int or (f[0][0] == GROUP and path))
            if plain and (path or len(terms) > 2):
                yield ((ONE, plain),)
        for (_, a), (_, b) in combinations(terms[:3], 2):
            ratio = Counter({j: p for j, p in a if type(j) is int})
            ratio.subtract({j: p for j, p in b if type(j) is int})
            if factors := tuple((j, Exact(p) if p % 1 == 0 else p) for j, p in ratio.items() if p):
                yield ((ONE, factors),)


def curved_factors(form: Form) -> Iterator[Factors]:
    """Yield each function and bracket of a form, as a product of its own."""
    for _, terms in sums(form):
        for _, factors in terms:
            for base, p in factors:
                if type(base) is tuple:
                    yield ((base, ONE if p > 0 and base[0] != GROUP else p),)
