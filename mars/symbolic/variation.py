"""New forms from old ones: mutation, crossover, and rewriting that keeps the value."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

import numpy as np

from mars.arrays import Floats
from mars.symbolic.form import (
    GROUP,
    MINUS_ONE,
    ONE,
    TWO,
    UNIT,
    Exact,
    Factors,
    Form,
    Slot,
    Term,
    call,
    is_free,
    map_terms,
    plus,
    raised,
    replace,
    scaled,
    sum_at,
    sums,
    with_item,
    without,
)
from mars.symbolic.grammar import COEFFICIENT_COSTS, EXPONENT_COSTS, Grammar
from mars.symbolic.problem import Problem


def loosened(factors: Factors, grammar: Grammar) -> Factors:
    """Let the exponents of the columns be fitted."""
    return tuple(
        [(b, float(p) if type(b) is int and grammar.nonnegative[b] else p) for b, p in factors]
    )


def relaxed(form: Form, grammar: Grammar, columns: Sequence[int], random: Random) -> Form:
    """Fit every column's exponent, and offer one term all of `columns`."""
    form = map_terms(form, lambda t: (float(t[0]) if t[1] else t[0], loosened(t[1], grammar)))
    path, terms = random.choice([((), form), *sums(form)])
    if not terms:
        return form
    t = random.randrange(len(terms))
    offered = tuple((j, 1e-4) for j in columns if grammar.positive[j])
    return replace(form, path, with_item(terms, t, (float(terms[t][0]), terms[t][1] + offered)))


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


def typical_size(values: Floats) -> float:
    size = float(np.abs(values).sum()) / len(values)
    return size if 0 < size < math.inf else 1.0


def random_shape(
    problem: Problem, factors: Factors, values: Floats, random: Random
) -> tuple[Factors, float]:
    """Return a random curved function of a product, and the typical size of that function."""
    c = math.exp(random.gauss(0, 1)) / typical_size(values)
    name = random.choice([GROUP, GROUP, *problem.grammar.offered])
    if "exp" in problem.grammar.offered and random.random() < 0.3:
        name = "exp"
    if name == GROUP:
        if random.random() < 0.3:
            c = -random.uniform(0.3, 0.9) / float(np.abs(values).max())
        power = random.choice((MINUS_ONE, MINUS_ONE, -1.0, Exact(-0.5), Exact(0.5), Exact(-2)))
        shape = call(GROUP, UNIT, (c, factors), power=power)
    else:
        argument: Form = ((random.choice((c, -c)) if name == "exp" else c, factors),)
        if name == "log":
            argument += (UNIT,) if random.random() < 0.5 else ()
        elif name != "exp" and random.random() < 0.5:
            c = math.exp(random.gauss(0.3, 0.7)) / (float(values.std()) or 1)
            argument = ((c, factors), (-c * float(values[random.randrange(len(values))]), ()))
        shape = applied(problem, name, argument, random)
        if random.random() < (0.9 if name == "exp" else 0.3):
            weight = random.choice((ONE, MINUS_ONE, 1.0))
            shape = call(GROUP, UNIT, (weight, shape), power=random.choice((ONE, MINUS_ONE)))
    return shape, typical_size(problem.values(((ONE, shape),)))


def applied(problem: Problem, name: str, argument: Form, random: Random) -> Factors:
    """Call a function, with random columns as its other inputs and parameters near 1."""
    function, columns = problem.grammar.functions[name], problem.grammar.columns
    inputs = [((1.0, ((random.choice(columns), ONE),)),) for _ in range(function.n_inputs - 1)]
    params = [((math.exp(random.gauss(0, 0.5)), ()),) for _ in range(function.n_params)]
    return (((name, argument, *inputs, *params), ONE),)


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

    def mutate(self, form: Form) -> Form:
        path, terms = self.random.choice(list(sums(form)))
        if not terms:
            return ((1.0, ()),)
        if self.random.random() < 0.1:
            return replace(form, path, self.bend_sum(terms))
        t = self.random.randrange(len(terms))
        change = self.random.choice(
            self.changes
            if terms[t][1]
            else self.changes[:1] * 2 + [self.multiply, self.free_numbers]
        )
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
        return random_shape(self.problem, inner, values, self.random)[0]

    def free_numbers(self, term: Term) -> Form:
        return ((float(term[0]), loosened(term[1], self.grammar)),)

    def add_twin(self, term: Term) -> Form:
        """Add the same term at other parameters: a second decay, peak or harmonic."""
        return (term, *scaled(self.shake(term), self.random.choice((0.3, -0.3))))

    def shake(self, term: Term) -> Form:
        def shaken(old: Term) -> Term:
            return (
                old[0] * math.exp(self.random.gauss(0, 1)) if is_free(old[0]) else old[0],
                old[1],
            )

        return self._resized(term, map_terms((term,), shaken)[0][1])

    def bend_sum(self, terms: Form) -> Form:
        whole = call(GROUP, *terms)
        if self.random.random() < 0.4:
            return self._resized((1.0, whole), raised(whole, self.random.choice((1.01, TWO))))
        return self._resized((1.0, whole), self._shape(whole))


def rewritings(form: Form) -> Iterator[Form]:
    """Yield forms of about the same value that may be shorter, or open to other changes."""
    for path, terms in sums(form):
        for new in (*_factored(terms), *_tied(terms)):
            yield replace(form, path, new)
        for t, term in enumerate(terms):
            for new in _regrouped(term):
                yield replace(form, path, without(terms, t) + new)


def _factored(terms: Form) -> Iterator[Form]:
    """Take a common factor out of all the terms that have it."""
    for base in dict.fromkeys(base for _, factors in terms for base, _ in factors):
        inside = tuple(term for term in terms if base in dict(term[1]))
        if len(inside) > 1:
            common = tuple(f for f in inside[0][1] if all(f in term[1] for term in inside))
            common = common or ((base, min((dict(term[1])[base] for term in inside), key=abs)),)
            rest = tuple(term for term in terms if term not in inside)
            yield (
                *rest,
                (ONE, common + call(GROUP, *scaled(inside, ONE, raised(common, MINUS_ONE)))),
            )


def _tied(terms: Form) -> Iterator[Form]:
    """Let terms whose coefficients are nearly equal in size share one."""
    for c, _ in terms:
        near = [t for t in terms if is_free(t[0]) and abs(abs(t[0]) - abs(c)) < 0.1 * abs(c)]
        if len(near) > 1 and near[0][0] == c:
            inner = [(Exact(math.copysign(1, own * c)), factors) for own, factors in near]
            yield (*(term for term in terms if term not in near), (c, call(GROUP, *inner)))


def _regrouped(term: Term) -> Iterator[Form]:
    """Multiply out a bracket, or divide it through by one of its terms or by a column."""
    coefficient, factors = term
    for f, (base, power) in enumerate(factors):
        if type(base) is int or base[0] != GROUP:
            continue
        rest, inner = without(factors, f), base[1]
        if power == 1:
            yield scaled(inner, coefficient, rest)
        pivots = [(abs(c), own) for c, own in inner]
        pivots += [(1.0, ((b, Exact(-p / power)),)) for b, p in rest if not is_free(plus(p, power))]
        for c, own in pivots:
            divided = tuple((k / c, fs + raised(own, MINUS_ONE)) for k, fs in inner)
            yield (
                (
                    coefficient * c**power,
                    rest + raised(own, power) + call(GROUP, *divided, power=power),
                ),
            )
