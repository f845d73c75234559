"""The table of genetic operators, and the draws from it.

To add an operator, write it with the signature of its group and give it a weight in `OPERATORS`.
To measure one, set its weight to zero. Any change of weights or order changes seeded searches.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mars.symbolic import growth
from mars.symbolic.algebra import without
from mars.symbolic.form import Form
from mars.symbolic.library import Library
from mars.symbolic.paths import replace, sums
from mars.symbolic.pool import Candidate
from mars.symbolic.variation import Base, Variation


def mutate(variation: Variation, form: Form) -> Form:
    """Apply a "sum" operator to one of the form's sums, at any depth."""
    path, terms = variation.random.choice(list(sums(form)))
    if not terms:
        return ((1.0, ()),)
    new = _draw("sum", partial(variation.random.uniform, 0), variation, terms)
    return replace(form, path, new)


def mutate_term(variation: Variation, terms: Form) -> Form:
    """Apply a "term" or "constant" operator to one term of a sum."""
    t = variation.random.randrange(len(terms))
    group = "term" if terms[t][1] else "constant"
    new = _draw(group, variation.random.randrange, variation, terms[t])
    return terms if new is None else without(terms, t) + new


OPERATORS: dict[str, dict[Callable[..., Any], int]] = {
    # Candidate -> Base. One is drawn, to prepare a parent for growth.
    "base": {
        Variation.relax_exponents: 30,
        Variation.drop_weak_parameter: 25,
        Variation.drop_column: 10,
        Variation.free_coefficients: 20,
        Variation.keep_parent: 15,
    },
    # Insertion -> sums. Each is applied to every screened feature as many times as its weight.
    "growth": {
        growth.add_term: 1,
        growth.add_to_factor: 1,
        growth.multiply_near_one: 1,
        growth.multiply_by_feature: 1,
        growth.multiply_by_shapes: 1,
    },
    # Form -> Form. Each gives a parent as many children as its weight.
    "offspring": {mutate: 8, Variation.reshape: 6, Variation.crossover: 3},
    # Sum -> sum. One is drawn by `mutate`.
    "sum": {Variation.wrap_sum: 1, mutate_term: 9},
    # Term -> the terms that replace it. One is drawn by `mutate_term`.
    "term": {
        Variation.drop_term: 1,
        Variation.drop_factor: 1,
        Variation.change_exponent: 1,
        Variation.change_column: 1,
        Variation.shift_factor: 1,
        Variation.change_function: 1,
        Variation.wrap_factor: 1,
        Variation.multiply: 1,
        Variation.free_numbers: 1,
        Variation.duplicate_term: 1,
        Variation.perturb: 1,
    },
    # The same, for a term without factors.
    "constant": {Variation.drop_term: 2, Variation.multiply: 1, Variation.free_numbers: 1},
}


def growth_base(variation: Variation, parent: Candidate) -> Base | None:
    """Return the form to grow in place of the parent, if any."""
    return _draw("base", partial(variation.random.uniform, 0), variation, parent)


def grow(variation: Variation, form: Form, library: Library) -> Iterator[Form]:
    """Yield larger forms, with the features that best explain the form's residuals."""
    operators = list(Counter(OPERATORS["growth"]).elements())
    for insertion in growth.insertions(variation, form, library):
        site = insertion.site
        for operator in operators:
            for new in operator(variation, insertion):
                yield replace(form, site.path, site.rest + new)


def offspring(variation: Variation, form: Form) -> list[Form]:
    """Return a parent's children. A mutation takes the place of an operator that does not apply."""
    children = []
    for operator in Counter(OPERATORS["offspring"]).elements():
        if (child := operator(variation, form)) is not None:
            children.append(child)
        elif OPERATORS["offspring"].get(mutate):
            children.append(mutate(variation, form))
    return children


def _draw(group: str, below: Callable[[int], float], *args: Any) -> Any:
    """Apply one operator of a group, with a probability in proportion to its weight.

    `below` draws uniformly from [0, total weight). An operator that does not apply returns None,
    and the next one with a positive weight takes its place.
    """
    point = below(sum(OPERATORS[group].values()))
    for operator, weight in OPERATORS[group].items():
        point -= weight
        if weight and point < 0 and (result := operator(*args)) is not None:
            return result
    return None
