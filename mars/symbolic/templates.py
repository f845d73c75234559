"""Choosing the transforms of the response from which a round takes its seeds."""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random

import numpy as np

from mars.symbolic import odds
from mars.symbolic.enumeration import Builder
from mars.symbolic.form import GROUP, MINUS_ONE, UNIT, Factors, Form, call
from mars.symbolic.library import MONOMIAL, Library
from mars.symbolic.seeds import Template

_RATIOS, _MULTIPLIERS = 16, 32


def choose_templates(
    builder: Builder, library: Library, models: Sequence[Form], thorough: bool, random: Random
) -> list[Template]:
    """Return the plain transforms, all if `thorough`, and a random choice with multipliers."""
    grammar = builder.grammar
    powers = [p for p in (1, -1, 2, -2) if 1 / p in grammar.exponents]
    powers += [0] * ("exp" in grammar.offered)
    plain = [
        Template((), p, thrift, p == 0 or random.random() < odds.INTERCEPT)
        for p in powers
        for thrift in (1, 8)
    ]
    plain += [
        Template((), 1, random.choice((1, 8)), random.random() < odds.INTERCEPT, kind)
        for kind in (GROUP, *grammar.offered, MONOMIAL)
    ]
    templates = plain if thorough else random.sample(plain, 4)
    sums = builder.sums_of_columns() if thorough and grammar.divides else []
    for terms in random.sample(sums, min(len(sums), _RATIOS)):
        templates.append(
            Template(call(GROUP, *terms), -1, 2, random.random() < odds.RATIO_INTERCEPT)
        )
        templates.append(Template(call(GROUP, *terms, power=MINUS_ONE), 1, 2, False))
    for multiplier in islice(_multipliers(library, models, builder.rng), _MULTIPLIERS):
        p = random.choice(powers) if random.random() < odds.TRANSFORM else 1
        templates.append(Template(multiplier, p, random.choice((1, 4, 12)), p == 0))
    return templates


def _multipliers(
    library: Library, models: Sequence[Form], rng: np.random.Generator
) -> Iterator[Factors]:
    """Yield parts of the models' terms, then cheap powers of columns and brackets."""
    for model in models:
        terms = model or (UNIT,)
        factors = terms[rng.integers(len(terms))][1]
        yield tuple(factor for factor in factors if rng.random() < odds.KEEP_FACTOR)
    for index in np.argsort(library.costs + 2 * rng.gumbel(size=len(library.costs)))[:200]:
        factors = library.feature(index)[0]
        if len(factors) == 1 and library.kinds[index] in (MONOMIAL, GROUP):
            yield factors
