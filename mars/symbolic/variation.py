"""Mutation and crossover."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

from mars.symbolic.edits import loosened, motifs
from mars.symbolic.form import (
    GROUP,
    MINUS_ONE,
    ONE,
    TWO,
    UNIT,
    Exact,
    Factors,
    Form,
    Term,
    call,
    columns_of,
    is_free,
    map_terms,
    raised,
    replace,
    scaled,
    sums,
    without,
)
from mars.symbolic.problem import Problem
from mars.symbolic.shapes import applied, random_shape, typical_size
from mars.symbolic.simplify import simplify


class Mutator:
    """Each change takes one term, and returns the terms that replace it."""

    def __init__(self, problem: Problem, columns: Sequence[int], random: Random) -> None:
        self.problem, self.grammar, self.random = problem, problem.grammar, random
        self.columns = columns
        self.changes: list[Callable[[Term], Form]] = [
            *(self.drop_term, self.drop_factor, self.change_exponent, self.change_column),
            *(self.shift_column, self.change_function, self.bend_factor, self.multiply),
            *(self.free_numbers, self.add_twin, self.shake),
        ]
        self.constant_changes = [self.drop_term, self.drop_term, self.multiply, self.free_numbers]

    def mutate(self, form: Form) -> Form:
        path, terms = self.random.choice(list(sums(form)))
        if not terms:
            return ((1.0, ()),)
        if self.random.random() < 0.1:
            return replace(form, path, self.bend_sum(terms))
        t = self.random.randrange(len(terms))
        change = self.random.choice(self.changes if terms[t][1] else self.constant_changes)
        return replace(form, path, without(terms, t) + change(terms[t]))

    def cross(self, form: Form, donor: Form) -> Form:
        """Give a form a sum, a term or a factor of another, in place of its own or beside it."""
        random = self.random
        path, terms = random.choice(list(sums(form)))
        gift = random.choice(list(sums(donor)))[1]
        if not terms or not gift or (path and random.random() < 0.2):
            return replace(form, path, gift)
        t, given = random.randrange(len(terms)), random.choice(gift)
        if not given[1] or random.random() < 0.4:
            kept = without(terms, t) if random.random() < 0.5 else terms
            return replace(form, path, (*kept, (float(given[0]), given[1])))
        factors = terms[t][1]
        if factors and random.random() < 0.6:
            factors = without(factors, random.randrange(len(factors)))
        new = self._resized(terms[t], (*factors, random.choice(given[1])))
        return replace(form, path, without(terms, t) + new)

    def reshape(self, form: Form) -> Form:
        """Keep a term's plain columns, and try another curve of one of the form's motifs."""
        random, found = self.random, list(motifs(form))
        if not found or not form:
            return self.mutate(form)
        inner = call(GROUP, *random.choice(found), power=random.choice((ONE, ONE, MINUS_ONE)))
        inner = (simplify(((ONE, inner),), self.grammar) or (UNIT,))[0][1]
        involved, chance = columns_of(((ONE, inner),)), random.random()
        related = [t for t, term in enumerate(form) if columns_of((term,)) & involved]
        t = random.choice(related or [0])
        plain = tuple(factor for factor in form[t][1] if type(factor[0]) is int)
        if chance < 0.25:
            plain = tuple(factor for factor in plain if factor[0] not in involved)
        elif chance < 0.8:
            offered = tuple((j, 1e-3) for j in sorted(involved) if self.grammar.positive[j])
            plain = loosened(plain, self.grammar) + offered
        others = without(form, t)
        unrelated = tuple(term for term in others if not columns_of((term,)) & involved)
        return self._resized(form[t], plain + self._shape(inner)) + random.choice(
            ((), others, unrelated)
        )

    def prunings(self, form: Form) -> Iterator[Form]:
        """Yield the form without each term, each factor and each function."""
        for path, terms in sums(form):
            for t, term in enumerate(terms):
                options: list[Form] = [()] if len(terms) > 1 else []
                for f, (base, p) in enumerate(term[1]):
                    rest = without(term[1], f)
                    options.append(self._resized(term, rest))
                    if type(base) is tuple and base[0] != GROUP:
                        options.append(self._resized(term, rest + call(GROUP, *base[1], power=p)))
                yield from (replace(form, path, without(terms, t) + new) for new in options)

    def _resized(self, term: Term, factors: Factors) -> Form:
        """Return other factors, with a coefficient that keeps the term's typical size."""
        before, after = (typical_size(self.problem.values(((ONE, f),))) for f in (term[1], factors))
        return ((term[0] * before / after, factors),)

    def _pick(self, term: Term) -> tuple[Factors, int | tuple, float]:
        f = self.random.randrange(len(term[1]))
        return without(term[1], f), *term[1][f]

    def _column(self) -> Factors:
        pool = self.columns if self.random.random() < 0.8 else self.grammar.columns
        return ((self.random.choice(pool), ONE),)

    def drop_term(self, term: Term) -> Form:
        return ()

    def drop_factor(self, term: Term) -> Form:
        return self._resized(term, self._pick(term)[0])

    def change_exponent(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        options = (float(p), *map(Exact, (round(p) + 1, round(p) - 1, round(2 * p) / 2, -round(p))))
        return self._resized(term, (*rest, (base, self.random.choice(options))))

    def change_column(self, term: Term) -> Form:
        rest, _, p = self._pick(term)
        return self._resized(term, rest + raised(self._column(), p))

    def shift_column(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        inner, outer = (p, ONE) if self.random.random() < 0.3 and p > 0 else (ONE, p)
        if p < 0 and self.random.random() < 0.5:
            inner, outer = -float(p), MINUS_ONE
        own: Factors = ((base, inner),)
        other = raised(self._column(), inner) if self.random.random() < 0.4 else ()
        c = self._resized((self.random.gauss(0, 0.5), own), other)
        return self._resized(term, rest + call(GROUP, (ONE, own), *c, power=outer))

    def change_function(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        if isinstance(base, int):
            return self.bend_factor(term)
        name = self.random.choice([GROUP, *self.grammar.offered])
        if name == GROUP:
            new = call(GROUP, *base[1], (1.0, ()), power=self.random.choice((ONE, MINUS_ONE, TWO)))
        else:
            varying = tuple((float(c), fs) for c, fs in base[1] if fs or self.random.random() < 0.5)
            new = applied(self.problem, name, varying, self.random)
        return self._resized(term, rest + (raised(new, p) if self.random.random() < 0.5 else new))

    def bend_factor(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        inner: Factors = ((base, p),)
        if isinstance(base, tuple) and self.random.random() < 0.7:
            inner = self.random.choice(base[1] or (UNIT,))[1] or inner
        return self._resized(term, rest + self._shape(inner))

    def multiply(self, term: Term) -> Form:
        new = raised(self._column(), self.random.choice((ONE, ONE, MINUS_ONE)))
        if self.random.random() < 0.3:
            new += raised(self._column(), self.random.choice((ONE, MINUS_ONE)))
        return self._resized(
            term, term[1] + (self._shape(new) if self.random.random() < 0.7 else new)
        )

    def _shape(self, inner: Factors) -> Factors:
        values = self.problem.values(((ONE, inner),))
        if self.random.random() < 0.3:
            inner = loosened(inner, self.grammar)
        return random_shape(self.problem, inner, values, self.random)

    def free_numbers(self, term: Term) -> Form:
        return ((float(term[0]), loosened(term[1], self.grammar)),)

    def add_twin(self, term: Term) -> Form:
        """Add the same term at other parameters: a second decay, peak or harmonic."""
        return (term, *scaled(self.shake(term), self.random.choice((0.3, -0.3))))

    def shake(self, term: Term) -> Form:
        def shaken(old: Term) -> Term:
            c, factors = old
            return c * math.exp(self.random.gauss(0, 1)) if is_free(c) else c, factors

        return self._resized(term, map_terms((term,), shaken)[0][1])

    def bend_sum(self, terms: Form) -> Form:
        whole = call(GROUP, *terms)
        if self.random.random() < 0.4:
            return self._resized((1.0, whole), raised(whole, self.random.choice((1.01, TWO))))
        return self._resized((1.0, whole), self._shape(whole))
