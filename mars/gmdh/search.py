"""The three searches: combinatorial, stepwise and multilayer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import comb
from typing import cast

import numpy as np

from mars.arrays import Bools, Floats
from mars.error_study import ErrorStudy
from mars.expressions.node import Node, apply
from mars.gmdh.factors import DEPENDENT, Factors, Subset, triangular
from mars.gmdh.front import Front
from mars.gmdh.inputs import (
    Monomial,
    all_monomials,
    input_table,
    multiply,
    simplest_first,
    values_of,
)
from mars.gmdh.screening import screen_products
from mars.gmdh.selection import TOLERANCE, Selector
from mars.gmdh.stepwise import nested, propose, thinned
from mars.model import Model
from mars.rows import Rows

MAX_DEGREE = 32
# Limits on the candidate terms, beside the intercept.
_SMALL = 14  # up to which "auto" tries every subset
_MAX_COMBINATORIAL = 20
_UNSCREENED = 160  # up to which all are factorised at once
_AT_ONCE = 11  # terms whose subsets are fitted in one batch, which stays in the cache


def layer_degrees(max_degree: int, layers: int) -> list[int]:
    """Return the degree that each layer reaches. By the fifth, any but 1 is at the limit."""
    return sorted({min(max_degree ** (k + 1), MAX_DEGREE) for k in range(min(layers, 5))})


@dataclass
class Search:
    """A search returns the structures that it has scored."""

    rows: Rows  # with weights, and a column for each input before a last one of ones
    in_a: Bools
    inputs: Sequence[Node]
    ridge: float
    max_terms: int
    alpha: Floats  # as from `criterion_weights`

    def __post_init__(self) -> None:
        # Centred, a y far from zero costs no digits. The clip makes a constant y exactly zero.
        y, self.n_inputs = self.rows.y, len(self.inputs)
        self.mean = float(np.clip(self.rows.weight @ y / self.rows.total_weight, y.min(), y.max()))
        self.rows = self.rows._replace(y=y - self.mean)

    def run(self, method: str, degrees: list[int]) -> Proposals:
        small = self._count_candidates(degrees[0]) <= _SMALL
        if method == "combinatorial" or (method == "auto" and small):
            return self._combinatorial(degrees[0])
        return self._stepwise(degrees)

    def _count_candidates(self, degree: int) -> int:
        return comb(self.n_inputs + degree, degree) - 1

    def _factors(self, terms: Sequence[Monomial]) -> Factors:
        return Factors(self.rows, self.in_a, terms, self.ridge)

    def _selector(self, degree: int) -> Selector:
        return Selector(self.rows, self.in_a, self._count_candidates(degree) + 1, self.max_terms)

    def front(self, factors: Factors, subsets: list[Subset], scores: Floats) -> Front:
        used = sorted(set().union(*subsets))
        factor = triangular(factors.plain[2][:, [*used, -1]]) * [*factors.norms[used], 1]
        terms = tuple(_product_tree(factors.terms[j], self.inputs) for j in used[1:])
        members = tuple(tuple(map(used.index, subset)) for subset in subsets)
        n_rows = self.rows.total_weight
        return Front(terms, factor, self.mean, n_rows, self.ridge, members, scores[:, 1:])

    def given(self) -> Proposals:
        """Score the one structure whose terms are the inputs, less any that earlier ones span."""
        factors = self._factors(all_monomials(range(self.n_inputs), 1))
        subset = tuple(range(len(factors.terms)))
        while True:
            lengths = np.abs(triangular(factors.penalized[2][:, subset]).diagonal())
            if lengths.min() > DEPENDENT:
                return Proposals(self, factors, None, [subset], factors.score_subsets([subset]))
            first = (lengths <= DEPENDENT).argmax()
            subset = subset[:first] + subset[first + 1 :]

    def _combinatorial(self, degree: int) -> Proposals:
        if (count := self._count_candidates(degree)) > _MAX_COMBINATORIAL:
            raise ValueError(
                f"search='combinatorial' takes at most {_MAX_COMBINATORIAL} candidate terms, but "
                f"{self.n_inputs} inputs at max_degree={degree} give {count}. "
                "Use search='stepwise'."
            )
        factors = self._factors(all_monomials(range(self.n_inputs), degree))
        return Proposals(self, factors, self._selector(degree), None, score_all_subsets(factors))

    def _stepwise(self, degrees: list[int]) -> Proposals:
        """Search one layer per degree, each from the terms of the last, while the fit improves."""
        layers: list[_Layer] = []
        for degree in degrees:
            last = layers[-1] if layers else None
            layer = self._layer(degree, last)
            if last and not layer.improves_on(last, layer.selector):
                break
            layers.append(layer)
        last = layers[-1]
        if len(layers) > 1:  # the external criteria choose the number of layers, too
            found = {tuple(layer.terms(subset)) for layer in layers for subset in layer.subsets}
            return self._scored(found, last.selector)
        scores = last.factors.score_subsets(last.subsets)
        return Proposals(self, last.factors, last.selector, last.subsets, scores)

    def _scored(self, found: set[tuple[Monomial, ...]], selector: Selector) -> Proposals:
        factors = self._factors(simplest_first(set().union(*found)))
        column = {term: j for j, term in enumerate(factors.terms)}
        subsets = sorted(tuple(column[term] for term in terms) for terms in found)
        return Proposals(self, factors, selector, subsets, factors.score_subsets(subsets))

    def rescored(self, other: Proposals) -> Proposals:
        """Score on this split what a search found on another: it proposes from all the rows."""
        if other.selector is None:
            return self.given()
        if other.subsets is None:
            return self._combinatorial(len(other.factors.terms[-1]))
        found = {tuple(other.factors.terms[j] for j in subset) for subset in other.subsets}
        selector = Selector(self.rows, self.in_a, other.selector.n_candidates, self.max_terms)
        return self._scored(found, selector)

    def _layer(self, degree: int, last: _Layer | None) -> _Layer:
        selector = self._selector(degree)
        if self._count_candidates(degree) <= _UNSCREENED:
            return _Layer(self._factors(all_monomials(range(self.n_inputs), degree)), selector)
        layer = last or _Layer(self._factors([()]), selector)
        while True:
            residual = self.rows._replace(y=layer.residual(self.rows))
            terms = screen_products(residual, layer.terms(layer.best), degree)
            wider = _Layer(self._factors(simplest_first(terms)), selector)
            if not wider.improves_on(layer, selector):
                return layer if layer.improves_on(wider, selector) else wider
            layer = wider


@dataclass
class Proposals:
    """Scored structures, among which the choice can be made again at other charges."""

    search: Search
    factors: Factors
    selector: Selector | None  # None if the one structure was given
    subsets: list[Subset] | None  # None for all, in the order of `subset_at`
    scores: Floats
    chosen: Subset = (0,)  # by the last call to `choose`

    def choose(self, inflations: Floats | None = None) -> tuple[Front, int]:
        """Return the Pareto front and the chosen one's position, given each term's inflation."""
        search, factors, subsets, scores = self.search, self.factors, self.subsets, self.scores
        if self.selector is None:
            return search.front(factors, subsets or [], scores), 0
        if subsets is None:
            sizes = np.bitwise_count(np.arange(len(scores))).astype(int) + 1
            linear = np.arange(len(scores)) < 2**search.n_inputs
        else:
            sizes = np.array([len(subset) for subset in subsets])
            linear = np.array([len(factors.terms[subset[-1]]) <= 1 for subset in subsets])
        extra = None if inflations is None else self._extra_terms(inflations)
        rows, best, flattered = self.selector.choose(sizes, linear, scores, search.alpha, extra)
        chosen = [subsets[row] if subsets else subset_at(row) for row in rows]
        self.chosen = chosen[best]
        front = search.front(factors, chosen, scores[rows])
        return replace(front, candidates=self.selector.n_candidates, optimism=flattered), best

    def _extra_terms(self, inflations: Floats) -> Floats:
        """Return the terms that each structure is charged beside its own, less the chosen one's.

        One that swaps terms is let off nothing, since the new ones may stand in for the old.
        """
        inside = np.isin(np.arange(len(inflations)), self.chosen)
        values = np.array([(inflations - 1) * inside, (inflations - 1) * ~inside, ~inside])
        values[:, 0] = 0
        if self.subsets is None:
            sums = np.zeros((3, 1))
            for term in values.T[1:, :, None]:
                sums = np.hstack([sums, sums + term])
        else:
            sums = np.transpose([values[:, list(each)].sum(axis=1) for each in self.subsets])
        kept, added, swapped = sums
        return np.where(swapped, added, kept - values[0].sum())

    def inflations(self, study: ErrorStudy, model: Model) -> Floats:
        """Return what chance gives each term beside the chosen others, over the usual penalty.

        The structures that these charges favour join the proposals.
        """
        factors, chosen = self.factors, list(self.chosen)
        used = sorted(set().union(*self.subsets)) if self.subsets else range(len(factors.terms))
        factor, inside = factors.penalized[2][:, used], np.searchsorted(used, chosen)
        # A term that is out adds what the chosen ones do not span; one that is in, its dual.
        inverse = np.linalg.pinv(factor[:, inside], DEPENDENT)
        steps = np.eye(len(used))
        steps[inside] -= inverse @ factor
        duals = inverse @ inverse.T
        steps[np.ix_(inside, inside)] = duals / np.sqrt(duals.diagonal())
        steps /= factors.norms[used, None]
        table, inputs = input_table([factors.terms[j] for j in used]), self.search.inputs

        def directions(matrix: Floats) -> Floats:
            return multiply(values_of(inputs, matrix), table).T @ steps

        found, price = np.ones(len(factors.terms)), cast(Selector, self.selector).null_gain / 2
        found[used] = study.inflations(model, directions, price)
        # The selector already counts copies as one observation.
        counted = self.search.rows.total_count / study.rows.parts[0].total_count
        found = np.maximum(found * counted, 1)
        smaller = thinned(factors.penalized[2], self.chosen, found)
        if self.subsets and (new := sorted(set(smaller) - set(self.subsets))):
            self.subsets = self.subsets + new
            self.scores = np.vstack([self.scores, factors.score_subsets(new)])
        return found


class _Layer:
    """Candidate terms, and the subsets of them that the stepwise search proposes."""

    def __init__(self, factors: Factors, selector: Selector) -> None:
        self.factors, self.selector = factors, selector
        self.best, self.subsets = propose(factors.penalized[2], selector)
        if selector.few_rows:
            count = sum(len(term) <= 1 for term in factors.terms)
            linear = nested(triangular(factors.penalized[2][:, [*range(count), -1]]), selector)
            self.subsets = sorted({*self.subsets, *linear})

    def terms(self, subset: Subset) -> list[Monomial]:
        return [self.factors.terms[j] for j in subset]

    def residual(self, rows: Rows) -> Floats:
        coefs = (self.factors.solve([self.best])[2, 0] / self.factors.norms)[list(self.best)]
        residual = rows.y.copy()
        for coef, term in zip(coefs, self.terms(self.best), strict=True):
            residual -= coef * multiply(rows.matrix.T, input_table([term]))[0]
        return residual

    def improves_on(self, other: _Layer, selector: Selector) -> bool:
        return self._criterion(selector) < other._criterion(selector) - TOLERANCE

    def _criterion(self, selector: Selector) -> float:
        rss = self.factors.score_subsets([self.best])[0, 0]
        return selector.internal_criterion(rss, len(self.best))


def _product_tree(term: Monomial, inputs: Sequence[Node]) -> Node:
    powers = [(inputs[index], len(list(copies))) for index, copies in groupby(term)]
    factors = [tree if power == 1 else apply("pow", tree, power) for tree, power in powers]
    return factors[0] if len(factors) == 1 else apply("mul", *factors)


def score_all_subsets(factors: Factors) -> Floats:
    """Return `Factors.score` of each subset, in the order of `subset_at`."""
    count = len(factors.terms)
    # Under each column stand the coefficients that make it, so projecting solves as it goes.
    tracked = np.concatenate([factors.penalized, np.tile(np.eye(count, count + 1), (3, 1, 1))], 1)
    states = _gram_schmidt_step(tracked.transpose(0, 2, 1)[:, None], count)
    for _ in range(count - 1 - _AT_ONCE):
        states = _branch(states, count)
    scores = []
    for index in range(states.shape[1]):
        batch = states[:, index : index + 1]
        while batch.shape[2] > 1:
            batch = _branch(batch, count)
        scores.append(factors.score(-batch[:, :, 0, count + 1 :]))
    return np.stack(scores, axis=1).reshape(-1, 4)


def subset_at(index: int) -> Subset:
    """Bit j of the index says whether term j + 1 is in, so simpler terms come first."""
    return (0, *(j + 1 for j in range(index.bit_length()) if index >> j & 1))


def _branch(states: Floats, count: int) -> Floats:
    """Double the subsets, shape (3, subsets, columns left, entries), on the next column."""
    return np.concatenate([states[:, :, 1:], _gram_schmidt_step(states, count)], axis=1)


def _gram_schmidt_step(states: Floats, count: int) -> Floats:
    """Project the first column out of the others. A dependent column changes nothing."""
    dots = np.einsum("psce,pse->psc", states[..., : count + 1], states[:, :, 0, : count + 1])
    lengths = np.where(dots[..., :1] > DEPENDENT**2, dots[..., :1], np.inf)
    return states[:, :, 1:] - (dots[..., 1:] / lengths)[..., None] * states[:, :, :1]
