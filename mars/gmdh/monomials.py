"""Products of inputs, each written as the sorted numbers of its inputs; () is the constant."""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement

import numpy as np

from mars.arrays import Floats, Ints

Monomial = tuple[int, ...]


def all_monomials(inputs: Sequence[int], degree: int) -> list[Monomial]:
    """Return every product of up to `degree` of the sorted `inputs`, the simplest first."""
    return [term for d in range(degree + 1) for term in combinations_with_replacement(inputs, d)]


def simplest_first(terms: Iterable[Monomial]) -> list[Monomial]:
    return sorted(terms, key=lambda term: (len(term), term))


def divisors(terms: Iterable[Monomial]) -> set[Monomial]:
    """Return the terms and all that divide them, whose span no shift of an input changes."""
    found: set[Monomial] = {()}
    for term in terms:
        parts: set[Monomial] = {()}
        for index in term:
            parts |= {(*part, index) for part in parts}
        found |= parts
    return found


def input_table(terms: Sequence[Monomial]) -> Ints:
    """Return shape (degree, terms), padded with -1, which `multiply` reads as the constant."""
    degree = max(1, *map(len, terms))
    return np.array([term + (-1,) * (degree - len(term)) for term in terms]).T


def multiply(values: Floats, table: Ints) -> Floats:
    """Return shape (terms, rows) from `values` of shape (inputs + 1, rows), whose last is 1."""
    products = values[table[0]]
    for inputs in table[1:]:
        products *= values[inputs]
    return products
