"""Growing a formula by the features that best explain its residuals.

Adding c·feature at any site in a formula changes the output, to first order, by c·feature times
the derivative of the output by that site. So one matrix product ranks every feature of a
library at every site, with all present parameters refitted, and only the best are tried.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.symbolic.algebra import call, is_free, raised, without
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, UNIT, Exact, Factors, Form, Term
from mars.symbolic.library import Library
from mars.symbolic.paths import Path, Slot, replace, slots, sum_at, sums, with_free_coefficients
from mars.symbolic.shapes import random_shape, typical_size
from mars.symbolic.variation import FREE_EXPONENTS, Variation

_SITES = 6  # screened at once; two are reserved for those with an `extra` factor
_RUNNERS_UP = 12  # at a site; one is tried at random, since the ranking is only first-order
_COST_MULTIPLIERS = (1, 3, 8)  # one is drawn, so that cheap features sometimes beat close fits

# Probabilities
_FREE_COEFFICIENTS = 0.4  # inside a new feature: the library's come from a coarse grid
_DIVIDE_BY_FACTOR = 0.5  # a site divides by a function, else multiplies: f + c, or 1/f + c
_INVERT_FEATURE = 0.5  # the screen does not tell a function of u from one of 1/u


class Site(NamedTuple):
    """A sum, seen as `rest` + `term`, that may gain the term c · term · extra · feature."""

    path: Path
    rest: Form
    term: Term | None  # None for a term that stands by itself
    extra: Factors
    slope: Floats  # of the weighted output by c, for a feature equal to 1


class Insertion(NamedTuple):
    """A feature at a site, with its least-squares coefficient c in the linearised model."""

    site: Site
    c: float
    factors: Factors
    values: Floats

    @property
    def multiplicand(self) -> Term | None:
        """The site's term, if the insertion multiplies it by 1 + c·feature."""
        return self.site.term if self.factors and not self.site.extra else None


def insertions(variation: Variation, form: Form, library: Library) -> Iterator[Insertion]:
    """Yield the features that lower the RSS most for their prior cost, at a few sites."""
    residuals, basis, sites = _linearised(variation, form)
    if not sites or not np.isfinite(residuals).all():
        return
    slopes = np.array([site.slope for site in sites])
    losses = _screen(library, slopes, basis, residuals)
    losses += library.costs * (2 * variation.random.choice(_COST_MULTIPLIERS) / len(residuals))
    count = min(_RUNNERS_UP, len(library.costs) - 1)
    for rank, row in enumerate(losses.min(axis=1).argsort()):
        site = sites[row]
        top = np.argpartition(losses[row], count)[: count + 1]
        top = top[losses[row, top].argsort()].tolist()
        picks = [*top[: 2 if rank < 2 else 1], variation.random.choice(top)]
        picks.append(int(np.where(library.is_monomial, losses[row], np.inf).argmin()))
        for index in dict.fromkeys(picks):
            factors, values = library.feature(index)
            change = site.slope * values
            change -= basis @ (change @ basis)
            c = float(change @ residuals / (change @ change))
            if c and math.isfinite(c):
                if variation.chance(FREE_EXPONENTS):
                    factors = variation.grammar.with_free_exponents(factors)
                if variation.chance(_FREE_COEFFICIENTS):
                    factors = with_free_coefficients(((ONE, factors),))[0][1]
                yield Insertion(site, c, factors, values)


def _linearised(variation: Variation, form: Form) -> tuple[Floats, Floats, list[Site]]:
    """Return the residuals, an orthonormal basis of the Jacobian, and a sample of sites."""
    problem, random, rows = variation.problem, variation.random, variation.problem.screen
    padded = with_free_coefficients(form)
    for path, _ in sums(form):  # a last term of zero gives the derivative by the sum itself
        padded = replace(padded, path, (*sum_at(padded, path), (0.0, ())))
    program, params = problem.coder.encode(padded)
    values, jacobian = program.linearise(rows.matrix, params)
    jacobian = jacobian * rows.roots[:, None]
    index = {slot: position for position, slot in enumerate(slots(padded))}
    present = jacobian[:, [index[slot] for slot in slots(form)]]
    basis = np.linalg.qr(np.nan_to_num(present / np.abs(present).max(axis=0)))[0]
    residuals = (rows.y - values) * rows.roots
    sites, options = [], []
    for path, terms in sums(form):
        own = [index[Slot(path, t, None)] for t in range(len(terms) + 1)]
        effects = jacobian[:, own] * params[own]
        sites.append(Site(path, terms, None, (), jacobian[:, own[-1]]))
        if len(terms) > 1 and not path:
            sites.append(Site(path, (), (ONE, call(GROUP, *terms)), (), effects.sum(axis=1)))
        for t, term in enumerate(terms):
            if term[1] or path:
                sites.append(Site(path, without(terms, t), term, (), effects[:, t]))
                options += [(sites[-1], base) for base, _ in term[1]]
    sites = random.sample(sites, min(len(sites), _SITES - 2))
    for site, base in random.sample(options, min(len(options), _SITES - len(sites))):
        divides = type(base) is int or variation.chance(_DIVIDE_BY_FACTOR)
        extra = ((base, MINUS_ONE if divides else ONE),)
        sites.append(site._replace(extra=extra, slope=site.slope * problem.product(extra)))
    sites = [site for site in sites if 0 < np.abs(site.slope).max() < np.inf]
    return residuals - basis @ (residuals @ basis), basis, sites


def _screen(library: Library, slopes: Floats, basis: Floats, residuals: Floats) -> Floats:
    """Return the log of the share of the RSS that each feature leaves, at each site."""
    slopes = (slopes / np.abs(slopes).max(axis=1, keepdims=True)).astype(np.float32)
    slopes[np.abs(slopes) < 1e-7] = 0
    unit = residuals / (np.linalg.norm(residuals) + 1e-300)
    directions = np.vstack([unit, basis.T]).astype(np.float32)
    stacked = (slopes[:, None] * directions).reshape(-1, len(unit))
    overlaps = (stacked @ library.values.T).reshape(len(slopes), len(directions), -1)
    norms = slopes**2 @ library.squares.T
    novel = norms - np.einsum("pkf,pkf->pf", overlaps[:, 1:], overlaps[:, 1:])
    shares = overlaps[:, 0] ** 2 / np.maximum(novel, 1e-5 * norms + np.float32(1e-30))
    return np.log(np.maximum(1 - shares, 1e-4))


def add_term(variation: Variation, insertion: Insertion) -> Iterator[Form]:
    site, c, factors, _ = insertion
    if site.term is None:
        yield ((c, factors),)
    else:
        yield (site.term, (c * site.term[0], site.term[1] + site.extra + factors))


def add_to_factor(variation: Variation, insertion: Insertion) -> Iterator[Form]:
    """Turn u^p into (u + c·feature/p)^p, which agrees with `add_term` to first order."""
    site, c, factors, _ = insertion
    if site.term and site.extra:
        (coefficient, own), (base, direction) = site.term, site.extra[0]
        f, power = next((f, p) for f, (b, p) in enumerate(own) if b == base)
        if direction < 0 and (power != 1 or is_free(power)):
            inner = call(GROUP, (ONE, ((base, ONE),)), (c / power, factors), power=power)
            yield ((coefficient, without(own, f) + inner),)


def multiply_near_one(variation: Variation, insertion: Insertion) -> Iterator[Form]:
    """Multiply by (1 + c·feature/p)^p or exp(c·feature), with c shrunk to avoid a pole."""
    if term := insertion.multiplicand:
        _, c, factors, values = insertion
        reach = abs(c) * float(np.abs(values).max())
        for power in (MINUS_ONE, Exact(variation.random.choice((1, 0.5, -0.5, 2, -2)))):
            small = c / power * min(1, 0.8 * abs(power) / reach)
            yield ((float(term[0]), term[1] + call(GROUP, UNIT, (small, factors), power=power)),)
        if "exp" in variation.grammar.offered:
            yield ((float(term[0]), term[1] + call("exp", (c * min(1, 3 / reach), factors))),)


def multiply_by_feature(variation: Variation, insertion: Insertion) -> Iterator[Form]:
    if term := insertion.multiplicand:
        yield ((term[0] / typical_size(insertion.values), term[1] + insertion.factors),)


def multiply_by_shapes(variation: Variation, insertion: Insertion) -> Iterator[Form]:
    """Multiply by each of two random shapes of the feature or its reciprocal."""
    if term := insertion.multiplicand:
        grammar, random, (_, _, factors, values) = variation.grammar, variation.random, insertion
        for _ in range(2):
            if variation.chance(_INVERT_FEATURE):
                factors, values = raised(factors, MINUS_ONE), 1 / values
            shape = random_shape(grammar, grammar.with_free_exponents(factors), values, random)
            size = typical_size(variation.problem.product(shape))
            yield ((term[0] / size, grammar.with_free_exponents(term[1]) + shape),)
