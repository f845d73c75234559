"""Turning a form's constants into parameters, and finding its reusable parts."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from mars.symbolic.form import GROUP, ONE, Exact, Factors, Form, Term, map_terms, sums
from mars.symbolic.grammar import COEFFICIENT_COSTS, EXPONENT_COSTS, Grammar


def with_free_exponents(factors: Factors, grammar: Grammar) -> Factors:
    """Let the exponents of the columns be fitted."""
    return tuple(
        [(b, float(p) if type(b) is int and grammar.nonnegative[b] else p) for b, p in factors]
    )


def with_free_coefficients(form: Form) -> Form:
    """Let every coefficient be fitted: those snapped in a poorer model may be wrong now."""
    return map_terms(form, lambda term: (float(term[0]), term[1]))


def with_odd_numbers_freed(form: Form) -> Form:
    """Turn the constants that are not round into parameters that start there."""

    def freed(term: Term) -> Term:
        c, factors = term
        factors = tuple((b, p if p in EXPONENT_COSTS else float(p)) for b, p in factors)
        return c if abs(c) in COEFFICIENT_COSTS else float(c), factors

    return map_terms(form, freed)


def building_blocks(form: Form) -> Iterator[Form]:
    """Yield the sums and products of columns inside the form, and ratios of its terms."""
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


def nonlinear_factors(form: Form) -> Iterator[Factors]:
    """Yield each function and bracket of a form, as a product of its own."""
    for _, terms in sums(form):
        for _, factors in terms:
            for base, p in factors:
                if type(base) is tuple:
                    yield ((base, ONE if p > 0 and base[0] != GROUP else p),)
