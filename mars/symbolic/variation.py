"""The operators of mutation and crossover. `operators.py` has their weights."""

import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import NamedTuple

from mars.symbolic.algebra import call, is_free, raised, scaled, with_item, without
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, TWO, UNIT, Exact, Factor, Factors, Form, Term
from mars.symbolic.library import building_blocks
from mars.symbolic.paths import columns_of, map_terms, replace, sum_at, sums, with_free_coefficients
from mars.symbolic.pool import Candidate
from mars.symbolic.problem import Problem
from mars.symbolic.shapes import random_call, random_shape, typical_size
from mars.symbolic.simplify import simplify

_POWERS = (ONE, ONE, MINUS_ONE)  # products are commoner than ratios

# Probabilities of the choices inside the operators
FREE_EXPONENTS = 0.3  # of a new factor's columns: the law's may not be round
_FREE_FUNCTION_EXPONENT = 0.3  # in `relax_exponents`: rarely needed, and each slows the fit
_WEAKEST_RATE = 0.7  # exponential in the rank: the weakest parameter goes about half the time
_ACTIVE_COLUMN = 0.8  # otherwise any column, so that none is shut out
_SHIFT_AFTER_POWER = 0.3  # x^p + c in place of (x + c)^p
_SHIFT_DIVISOR = 0.5  # x^-p becomes 1/(x^p + c), as in Hill's equation
_SHIFT_BY_COLUMN = 0.4  # x + c·z in place of x + c
_KEEP_SHIFT = 0.5  # in a changed function: the old centre may not suit the new one
_KEEP_EXPONENT = 0.5  # of a changed function, likewise
_UNWRAP = 0.7  # wrap a function's argument, not the function: nesting is rare in laws
_SECOND_COLUMN = 0.3  # multiply by a product or ratio, which may be dimensionless
_MULTIPLY_BY_SHAPE = 0.7  # not by bare columns, which growth finds better
_POWER_OF_SUM = 0.4  # `wrap_sum` takes a power, the cheapest nonlinearity
_RESHAPE_DROPS_COLUMNS = 0.25  # their powers may have stood in for the new shape
_RESHAPE_FREES_COLUMNS = 0.55  # or they may be needed, with other exponents
_CROSS_SUM = 0.2  # replace a whole inner sum: the largest change
_CROSS_TERM = 0.4  # otherwise take a term; or else a factor, the smallest change
_REPLACE_TERM = 0.5  # replacing keeps the size, and adding keeps what already fits
_REPLACE_FACTOR = 0.6  # likewise


class Base(NamedTuple):
    """A form to be fitted and then grown."""

    form: Form
    relaxed: bool = False  # it has new parameters, most of which snapping will remove


class Variation:
    """The operators, with what they draw on."""

    def __init__(self, problem: Problem, columns: Sequence[int], random: Random) -> None:
        self.problem, self.grammar, self.random = problem, problem.grammar, random
        self.columns = columns  # the active ones
        self.donors: Sequence[Form] = ()  # second parents for crossover

    def relax_exponents(self, parent: Candidate) -> Base:
        """Free the exponents, and multiply one term by every active column to a power near 0."""

        def relax(term: Term) -> Term:
            factors: Factors = ()
            for base, p in self.grammar.with_free_exponents(term[1]):
                frees = self.chance(_FREE_FUNCTION_EXPONENT) and type(base) is tuple
                factors += ((base, float(p) if frees else p),)
            return float(term[0]) if factors else term[0], factors

        form = map_terms(parent.fit.form, relax)
        path, terms = self.random.choice([((), form), *sums(form)])
        if terms:
            t = self.random.randrange(len(terms))
            new = tuple((j, 1e-4) for j in self.columns if self.grammar.positive[j])
            form = replace(form, path, with_item(terms, t, (float(terms[t][0]), terms[t][1] + new)))
        return Base(form, relaxed=True)

    def drop_weak_parameter(self, parent: Candidate) -> Base | None:
        """Remove the term or the factor of a parameter with a small t statistic."""
        fit, posterior = parent.fit, parent.posterior
        if not posterior.slots:
            return None
        t_squared = fit.params**2 / (posterior.covariance().diagonal() + 1e-300)
        rank = min(int(self.random.expovariate(_WEAKEST_RATE)), len(t_squared) - 1)
        path, t, f = posterior.slots[t_squared.argsort()[rank]]
        terms = sum_at(fit.form, path)
        if f is None:
            return Base(replace(fit.form, path, without(terms, t)))
        term = (float(terms[t][0]), without(terms[t][1], f))
        return Base(replace(fit.form, path, with_item(terms, t, term)))

    def drop_column(self, parent: Candidate) -> Base:
        """Remove a column's terms if others remain, or else its functions and brackets."""
        form, column = parent.fit.form, self.random.choice(self.columns)
        others = tuple(term for term in form if column not in columns_of((term,)))
        if len(others) > 1:
            return Base(others)

        def stays(factor: Factor) -> bool:
            return type(factor[0]) is int or column not in columns_of(((ONE, (factor,)),))

        return Base(tuple((float(c), tuple(filter(stays, factors))) for c, factors in form))

    def free_coefficients(self, parent: Candidate) -> Base:
        return Base(with_free_coefficients(parent.fit.form))

    def keep_parent(self, parent: Candidate) -> None:
        """Give no base, so that the parent itself is grown."""

    def crossover(self, form: Form) -> Form:
        """Give a form a sum, a term or a factor of a donor, in place of its own or beside it."""
        random, donor = self.random, self.random.choice(self.donors)
        path, terms = random.choice(list(sums(form)))
        donated = random.choice(list(sums(donor)))[1]
        if not terms or not donated or (path and self.chance(_CROSS_SUM)):
            return replace(form, path, donated)
        t, (coefficient, new) = random.randrange(len(terms)), random.choice(donated)
        if not new or self.chance(_CROSS_TERM):
            kept = without(terms, t) if self.chance(_REPLACE_TERM) else terms
            return replace(form, path, (*kept, (float(coefficient), new)))
        factors = terms[t][1]
        if factors and self.chance(_REPLACE_FACTOR):
            factors = self._pick(terms[t])[0]
        crossed = self._rescaled(terms[t], (*factors, random.choice(new)))
        return replace(form, path, without(terms, t) + crossed)

    def reshape(self, form: Form) -> Form | None:
        """Replace a term's functions by a random shape of one of the form's building blocks."""
        random, blocks = self.random, list(building_blocks(form))
        if not blocks:
            return None
        inner = call(GROUP, *random.choice(blocks), power=random.choice(_POWERS))
        inner = (simplify(((ONE, inner),), self.grammar) or (UNIT,))[0][1]
        involved, draw = columns_of(((ONE, inner),)), random.random()
        related = [t for t, term in enumerate(form) if columns_of((term,)) & involved]
        t = random.choice(related or [0])
        plain = tuple(factor for factor in form[t][1] if type(factor[0]) is int)
        if draw < _RESHAPE_DROPS_COLUMNS:
            plain = tuple(factor for factor in plain if factor[0] not in involved)
        elif draw < _RESHAPE_DROPS_COLUMNS + _RESHAPE_FREES_COLUMNS:
            new = tuple((j, 1e-3) for j in sorted(involved) if self.grammar.positive[j])
            plain = self.grammar.with_free_exponents(plain) + new
        others = without(form, t)
        unrelated = tuple(term for term in others if not columns_of((term,)) & involved)
        reshaped = self._rescaled(form[t], plain + self._shape(inner))
        return reshaped + random.choice(((), others, unrelated))

    def wrap_sum(self, terms: Form) -> Form:
        whole = call(GROUP, *terms)
        if self.chance(_POWER_OF_SUM):
            return self._rescaled((1.0, whole), raised(whole, self.random.choice((1.01, TWO))))
        return self._rescaled((1.0, whole), self._shape(whole))

    def drop_term(self, term: Term) -> Form:
        return ()

    def drop_factor(self, term: Term) -> Form:
        return self._rescaled(term, self._pick(term)[0])

    def change_exponent(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        options = (float(p), *map(Exact, (round(p) + 1, round(p) - 1, round(2 * p) / 2, -round(p))))
        return self._rescaled(term, (*rest, (base, self.random.choice(options))))

    def change_column(self, term: Term) -> Form:
        rest, _, p = self._pick(term)
        return self._rescaled(term, rest + self._column(p))

    def shift_factor(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        inner, outer = (p, ONE) if self.chance(_SHIFT_AFTER_POWER) and p > 0 else (ONE, p)
        if p < 0 and self.chance(_SHIFT_DIVISOR):
            inner, outer = -float(p), MINUS_ONE
        own: Factors = ((base, inner),)
        other = self._column(inner) if self.chance(_SHIFT_BY_COLUMN) else ()
        shift = self._rescaled((self.random.gauss(0, 0.5), own), other)
        return self._rescaled(term, rest + call(GROUP, (ONE, own), *shift, power=outer))

    def change_function(self, term: Term) -> Form | None:
        rest, base, p = self._pick(term)
        if isinstance(base, int):
            return None
        name = self.random.choice([GROUP, *self.grammar.offered])
        if name == GROUP:
            new = call(GROUP, *base[1], (1.0, ()), power=self.random.choice((ONE, MINUS_ONE, TWO)))
        else:
            kept = tuple((float(c), fs) for c, fs in base[1] if fs or self.chance(_KEEP_SHIFT))
            new = random_call(self.grammar, name, kept, self.random)
        new = raised(new, p) if self.chance(_KEEP_EXPONENT) else new
        return self._rescaled(term, rest + new)

    def wrap_factor(self, term: Term) -> Form:
        rest, base, p = self._pick(term)
        inner: Factors = ((base, p),)
        if isinstance(base, tuple) and self.chance(_UNWRAP):
            inner = self.random.choice(base[1] or (UNIT,))[1] or inner
        return self._rescaled(term, rest + self._shape(inner))

    def multiply(self, term: Term) -> Form:
        new = raised(self._column(), self.random.choice(_POWERS))
        if self.chance(_SECOND_COLUMN):
            new += raised(self._column(), self.random.choice((ONE, MINUS_ONE)))
        new = self._shape(new) if self.chance(_MULTIPLY_BY_SHAPE) else new
        return self._rescaled(term, term[1] + new)

    def free_numbers(self, term: Term) -> Form:
        return ((float(term[0]), self.grammar.with_free_exponents(term[1])),)

    def duplicate_term(self, term: Term) -> Form:
        """Add the same term at other parameters: a second decay, peak or harmonic."""
        return (term, *scaled(self.perturb(term), self.random.choice((0.3, -0.3))))

    def perturb(self, term: Term) -> Form:
        """Multiply each fitted coefficient by lognormal noise, to leave a local optimum."""

        def perturbed(old: Term) -> Term:
            c, factors = old
            return c * math.exp(self.random.gauss(0, 1)) if is_free(c) else c, factors

        return self._rescaled(term, map_terms((term,), perturbed)[0][1])

    def prunings(self, form: Form) -> Iterator[Form]:
        """Yield the form without each term, each factor and each function."""
        for path, terms in sums(form):
            for t, term in enumerate(terms):
                options: list[Form] = [()] if len(terms) > 1 else []
                for f, (base, p) in enumerate(term[1]):
                    rest = without(term[1], f)
                    options.append(self._rescaled(term, rest))
                    if type(base) is tuple and base[0] != GROUP:
                        options.append(self._rescaled(term, rest + call(GROUP, *base[1], power=p)))
                yield from (replace(form, path, without(terms, t) + new) for new in options)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _rescaled(self, term: Term, factors: Factors) -> Form:
        """Return other factors, with a coefficient that keeps the term's typical size."""
        before, after = (typical_size(self.problem.product(own)) for own in (term[1], factors))
        return ((term[0] * before / after, factors),)

    def _pick(self, term: Term) -> tuple[Factors, int | tuple, float]:
        """Choose a factor. Return the others, its base and its exponent."""
        f = self.random.randrange(len(term[1]))
        return without(term[1], f), *term[1][f]

    def _column(self, power: float = ONE) -> Factors:
        columns = self.columns if self.chance(_ACTIVE_COLUMN) else self.grammar.columns
        return ((self.random.choice(columns), power),)

    def _shape(self, inner: Factors) -> Factors:
        values = self.problem.product(inner)
        if self.chance(FREE_EXPONENTS):
            inner = self.grammar.with_free_exponents(inner)
        return random_shape(self.grammar, inner, values, self.random)
