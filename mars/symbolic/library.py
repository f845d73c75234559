"""Candidate features, to be screened in one matrix product, and those that a form offers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.symbolic.form import GROUP, ONE, Exact, Factors, Form
from mars.symbolic.paths import sums

MONOMIAL = "*"  # the kind of a feature without a function
_SIZE = 3000  # features: the time of a screen is in proportion
_PARTNERS = 60  # the cheapest monomials, by which each other factor is multiplied


class Part(NamedTuple):
    factors: Factors
    cost: float
    values: Floats


class Library:
    """Features, each a monomial times at most one other factor, on the screening rows."""

    def __init__(
        self, monomials: Sequence[Part], others: Sequence[Part], rng: np.random.Generator
    ) -> None:
        self._monomials = sorted(monomials, key=lambda part: part.cost)
        self._others = [self._monomials[0], *others]
        left, right = (np.array([p.cost for p in parts]) for parts in (self._monomials, others))
        partners = min(len(left), _PARTNERS)
        first = np.append(np.arange(len(left)), np.tile(np.arange(partners), len(right)))
        second = np.append(np.zeros(len(left), int), np.arange(len(right)).repeat(partners) + 1)
        costs = left[first] + np.append(0, right)[second]
        # Gumbel top-k sampling from the prior, with a bonus for features of a single part.
        kept = np.argsort(costs + rng.gumbel(size=len(costs)) - 3.5 * (first * second == 0))[:_SIZE]
        values = _unit_rows(self._monomials)[first[kept]] * _unit_rows(self._others)[second[kept]]
        usable = np.abs(values).max(axis=1) > 1e-6
        kept = kept[usable]
        self._first, self._second = first[kept], second[kept]
        self.costs = costs[kept].astype(np.float32)
        self.values = values[usable]  # (features, rows), each of arbitrary scale
        self.values[np.abs(self.values) < 1e-9] = 0  # subnormal squares are slow
        self.squares = self.values**2
        names = [MONOMIAL, *(part.factors[0][0][0] for part in others)]
        self.kinds = np.array(names)[self._second]  # the name of each feature's function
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
