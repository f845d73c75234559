"""First models, by sparse linear regression of transforms of the response.

A template is y = multiplier · g(Σ c·feature), with g a power or the exponential. Inverting g
and weighting by its slope makes that linear, and one matrix product serves all templates.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.symbolic.algebra import call
from mars.symbolic.enumeration import LibraryBuilder
from mars.symbolic.form import GROUP, MINUS_ONE, UNIT, Exact, Factors, Form
from mars.symbolic.library import MONOMIAL, Library
from mars.symbolic.problem import Problem

_STEPS = 8  # of forward selection: more terms would pass the usual size limit
_RATIOS, _MULTIPLIERS = 16, 32  # the most in a round, which bounds the time of the product

# Probabilities
_INTERCEPT = 0.3  # forced on a template: selection can also choose it
_RATIO_INTERCEPT = 0.7  # a denominator usually has a constant term
_TRANSFORM = 0.5  # of a template with a multiplier, which otherwise stays linear
_KEEP_FACTOR = 0.7  # of a model's term, as a multiplier: most of it is likely right


class Template(NamedTuple):
    multiplier: Factors
    power: float  # the transform is (y / multiplier) ** power; 0 means the logarithm
    cost_multiplier: float  # multiplies the features' prior costs in forward selection
    intercept: bool
    kind: str | None = None  # of features to keep to, as in a sum of decays or of peaks


def power_laws(problem: Problem, columns: Sequence[int]) -> Iterator[Form]:
    """Yield the product of powers of the columns, and the plane, as starts to be pruned."""
    rows, positive = problem.screen, problem.grammar.positive
    yield ((1.0, ()), *((1.0, ((j, Exact(1)),)) for j in columns))
    sign, target, roots = _transformed(rows.y, rows.roots, 0)
    design = np.ones((len(target), len(columns) + 1))
    design[:, 1:] = rows.matrix[:, [j + problem.coder.width * positive[j] for j in columns]]
    slopes = _least_squares(design, target, roots)[1:].tolist()
    powers = tuple((j, p) for j, p in zip(columns, slopes, strict=True) if positive[j])
    yield ((sign, powers),)
    yield ((sign, powers), (1.0, ()))
    yield ((sign, tuple((j, 0.01) for j, _ in powers)),)
    rates = [(p, ((j, Exact(1)),)) for j, p in zip(columns, slopes, strict=True) if not positive[j]]
    if rates and "exp" in problem.grammar.offered:
        yield ((sign, powers + call("exp", *rates)),)


def choose_templates(
    builder: LibraryBuilder, library: Library, models: list[Form], thorough: bool, random: Random
) -> list[Template]:
    """Return the plain transforms, all if `thorough`, and a random choice with multipliers."""
    grammar = builder.grammar
    powers = [p for p in (1, -1, 2, -2) if 1 / p in grammar.exponents]
    powers += [0] * ("exp" in grammar.offered)
    plain = [
        Template((), p, cost_multiplier, p == 0 or random.random() < _INTERCEPT)
        for p in powers
        for cost_multiplier in (1, 8)
    ]
    plain += [
        Template((), 1, random.choice((1, 8)), random.random() < _INTERCEPT, kind)
        for kind in (GROUP, *grammar.offered, MONOMIAL)
    ]
    templates = plain if thorough else random.sample(plain, 4)
    sums = builder.sums_of_columns() if thorough and grammar.divides else []
    for terms in random.sample(sums, min(len(sums), _RATIOS)):
        templates.append(Template(call(GROUP, *terms), -1, 2, random.random() < _RATIO_INTERCEPT))
        templates.append(Template(call(GROUP, *terms, power=MINUS_ONE), 1, 2, False))
    for multiplier in islice(_multipliers(library, models, builder.rng), _MULTIPLIERS):
        p = random.choice(powers) if random.random() < _TRANSFORM else 1
        templates.append(Template(multiplier, p, random.choice((1, 4, 12)), p == 0))
    return templates


def _multipliers(
    library: Library, models: Sequence[Form], rng: np.random.Generator
) -> Iterator[Factors]:
    """Yield parts of the models' terms, then cheap powers of columns and brackets."""
    for model in models:
        terms = model or (UNIT,)
        factors = terms[rng.integers(len(terms))][1]
        yield tuple(factor for factor in factors if rng.random() < _KEEP_FACTOR)
    for index in np.argsort(library.costs + 2 * rng.gumbel(size=len(library.costs)))[:200]:
        factors = library.feature(index)[0]
        if len(factors) == 1 and library.kinds[index] in (MONOMIAL, GROUP):
            yield factors


def regress(problem: Problem, library: Library, templates: Sequence[Template]) -> Iterator[Form]:
    """Yield, for each number of features, the forms of the templates that fit best."""
    rows = problem.screen
    multipliers = [problem.product(template.multiplier) for template in templates]
    transforms = [
        _transformed(rows.y / m, rows.roots * np.abs(m), template.power)
        for template, m in zip(templates, multipliers, strict=True)
    ]
    signs, targets, roots = zip(*transforms, strict=True)
    chosen, rss = _forward_selection(library, templates, np.array(targets), np.array(roots))
    for step in range(_STEPS):
        order = rss[:, step].argsort()
        best_of_kind = {(templates[k].power, templates[k].kind): k for k in order[::-1]}
        for k in dict.fromkeys([*order[:3], *best_of_kind.values()]):
            if not rss[k, step] < (0.97 * rss[k, step - 1] if step else np.inf):
                continue
            factors, values = zip(*map(library.feature, chosen[k, : step + 1]), strict=True)
            coefficients = _least_squares(np.array(values).T, targets[k], roots[k])
            form = tuple(zip(coefficients.tolist(), factors, strict=True))
            power = templates[k].power
            if abs(power) == 2:
                fitted = coefficients @ np.array(values)
                if fitted.min() < 0.01 * fitted.mean():  # keep the root defined on every row
                    form += ((float(0.01 * fitted.mean() - 2 * fitted.min()), ()),)
            inverse = call(GROUP, *form, power=Exact(1 / power)) if power else call("exp", *form)
            yield ((signs[k], templates[k].multiplier + inverse),)


def _transformed(y: Floats, roots: Floats, power: float) -> tuple[float, Floats, Floats]:
    """Return the sign of y, its transform, and weights that keep errors in the units of y."""
    if power == 1:
        sign, target, slope = 1.0, y, np.ones(len(y))
    else:
        sign = 1.0 if np.sum(y > 0) >= len(y) / 2 else -1.0
        size = sign * y
        target = size**power if power else np.log(size)
        slope = size / (power * target) if power else size
    roots = np.abs(roots * slope)
    usable = np.isfinite(target * roots)
    return sign, np.where(usable, target, 0), np.where(usable, roots, 0)


def _least_squares(design: Floats, target: Floats, roots: Floats) -> Floats:
    weighted = np.nan_to_num(design * roots[:, None])
    norms = np.abs(weighted).max(axis=0) + 1e-300
    return np.linalg.lstsq(weighted / norms, target * roots)[0] / norms


def _forward_selection(
    library: Library, templates: Sequence[Template], targets: Floats, roots: Floats
) -> tuple[Ints, Floats]:
    """Return the feature that each template takes at each step, and its RSS after it."""
    count, n = targets.shape
    each = np.arange(count)
    residuals = targets * roots
    scales = np.linalg.norm(residuals, axis=1)
    residuals = np.nan_to_num(residuals / scales[:, None]).astype(np.float32)
    roots = np.nan_to_num(roots / roots.max(axis=1, keepdims=True)).astype(np.float32)
    roots[roots < 1e-7] = 0
    norms = roots**2 @ library.squares.T
    floors = 1e-5 * norms + np.float32(1e-25)
    prices = np.array([[2 * t.cost_multiplier / n] for t in templates], np.float32) * library.costs
    for template, own in zip(templates, prices, strict=True):
        if template.kind is not None:
            own += np.where(library.is_monomial, 0.5, 20) * (library.kinds != template.kind)
    basis = np.zeros((count, _STEPS, n), np.float32)
    chosen, rss = np.zeros((count, _STEPS), int), np.zeros((count, _STEPS))
    products = (residuals * roots) @ library.values.T
    for step in range(_STEPS):
        left = np.einsum("kn,kn->k", residuals, residuals)[:, None] + np.float32(1e-20)
        shares = products**2 / (np.maximum(norms, floors) * left)
        chosen[:, step] = (np.log(np.maximum(1 - shares, 1e-5)) + prices).argmin(axis=1)
        if step == 0:
            chosen[[t.intercept for t in templates], 0] = library.costs.argmin()
        new = library.values[chosen[:, step]] * roots
        for _ in range(2):
            new -= (new[:, None] @ basis.transpose(0, 2, 1) @ basis)[:, 0]
        new /= np.linalg.norm(new, axis=1, keepdims=True) + np.float32(1e-30)
        basis[:, step] = new
        along = np.einsum("kn,kn->k", new, residuals)[:, None]
        residuals -= along * new
        overlaps = (new * roots) @ library.values.T
        norms -= overlaps**2
        norms[each, chosen[:, step]] = np.inf
        products -= along * overlaps
        rss[:, step] = np.einsum("kn,kn->k", residuals, residuals) * scales**2
    return chosen, np.where(rss > 0, rss, np.inf)
