"""The three searches: combinatorial, stepwise and multilayer."""

from collections.abc import Sequence
from math import comb
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.gmdh.factors import DEPENDENT, Factors, Subset, triangular
from mars.gmdh.inputs import Monomial, all_monomials, input_table, multiply, simplest_first
from mars.gmdh.screening import screen_products
from mars.gmdh.selection import TOLERANCE, Selector
from mars.gmdh.split import Split
from mars.gmdh.stepwise import nested, propose
from mars.rows import Rows

MAX_DEGREE = 32
# Limits on the candidate terms, beside the intercept.
_SMALL = 14  # up to which "auto" tries every subset
_MAX_COMBINATORIAL = 20
_UNSCREENED = 160  # up to which all are factorised at once
_AT_ONCE = 11  # terms whose subsets are fitted in one batch, which stays in the cache


class Settings(NamedTuple):
    """The parameters of `GMDHRegressor`, with the criterion as from `criterion_weights`."""

    max_degree: int
    criterion: Floats
    functions: Any
    ridge: float
    search: str
    max_layers: int
    max_terms: int
    split: Any
    terms: Sequence[str] | None
    weight_type: str

    @property
    def degrees(self) -> list[int]:
        """The degree that each layer reaches. By the fifth, any but 1 is at the limit."""
        layers = min(self.max_layers, 5) if self.search == "multilayer" else 1
        return sorted({min(self.max_degree ** (k + 1), MAX_DEGREE) for k in range(layers)})


class Result(NamedTuple):
    factors: Factors
    front: list[Subset]
    scores: Floats  # of the front, as from `Factors.score`
    best: int  # its position in the front


class Search:
    """`rows` has weights, a centred y, and a column for each input before a last one of ones."""

    def __init__(self, rows: Rows, split: Split, settings: Settings) -> None:
        self.rows, self.split, self.settings = rows, split, settings
        self.n_inputs = rows.matrix.shape[1] - 1

    def run(self) -> Result:
        if self.settings.terms is not None:
            return self._fit_given()
        small = self._count_candidates(self.settings.max_degree) <= _SMALL
        if self.settings.search == "combinatorial" or (self.settings.search == "auto" and small):
            return self._combinatorial(self.settings.max_degree)
        return self._stepwise()

    def _count_candidates(self, degree: int) -> int:
        return comb(self.n_inputs + degree, degree) - 1

    def _factors(self, terms: Sequence[Monomial]) -> Factors:
        return Factors(self.rows, self.split, terms, self.settings.ridge)

    def _selector(self, degree: int) -> Selector:
        count = self._count_candidates(degree) + 1
        return Selector(self.rows, self.split, count, self.settings.max_terms)

    def _fit_given(self) -> Result:
        """Score the one structure whose terms are the inputs, less any that earlier ones span."""
        factors = self._factors(all_monomials(range(self.n_inputs), 1))
        subset = list(range(len(factors.terms)))
        while True:
            lengths = np.abs(triangular(factors.penalized[2][:, subset]).diagonal())
            if lengths.min() > DEPENDENT:
                return Result(factors, [tuple(subset)], factors.score_subsets([tuple(subset)]), 0)
            del subset[(lengths <= DEPENDENT).argmax()]

    def _combinatorial(self, degree: int) -> Result:
        if (count := self._count_candidates(degree)) > _MAX_COMBINATORIAL:
            raise ValueError(
                f"search='combinatorial' takes at most {_MAX_COMBINATORIAL} candidate terms, but "
                f"{self.n_inputs} inputs at max_degree={degree} give {count}. "
                "Use search='stepwise'."
            )
        factors = self._factors(all_monomials(range(self.n_inputs), degree))
        scores = score_all_subsets(factors)
        sizes = np.bitwise_count(np.arange(len(scores))).astype(int) + 1
        linear = np.arange(len(scores)) < 2**self.n_inputs
        front, best = self._selector(degree).choose(sizes, linear, scores, self.settings.criterion)
        return Result(factors, [subset_at(row) for row in front], scores[front], best)

    def _stepwise(self) -> Result:
        """Search one layer per degree, each from the terms of the last, while the fit improves."""
        layers: list[_Layer] = []
        for degree in self.settings.degrees:
            last = layers[-1] if layers else None
            layer = self._layer(degree, last)
            if last and not layer.improves_on(last, layer.selector):
                break
            layers.append(layer)
        factors, subsets = layers[-1].factors, layers[-1].subsets
        if len(layers) > 1:  # the external criteria choose the number of layers, too
            found = {tuple(layer.terms(subset)) for layer in layers for subset in layer.subsets}
            factors = self._factors(simplest_first(set().union(*found)))
            column = {term: j for j, term in enumerate(factors.terms)}
            subsets = sorted(tuple(column[term] for term in terms) for terms in found)
        scores = factors.score_subsets(subsets)
        sizes = np.array([len(subset) for subset in subsets])
        linear = np.array([len(factors.terms[subset[-1]]) <= 1 for subset in subsets])
        front, best = layers[-1].selector.choose(sizes, linear, scores, self.settings.criterion)
        return Result(factors, [subsets[row] for row in front], scores[front], best)

    def _layer(self, degree: int, last: "_Layer | None") -> "_Layer":
        selector = self._selector(degree)
        if self._count_candidates(degree) <= _UNSCREENED:
            return _Layer(self._factors(all_monomials(range(self.n_inputs), degree)), selector)
        layer = last or _Layer(self._factors([()]), selector)
        while True:
            residual = layer.residual(self.rows)
            terms = screen_products(self.rows, residual, layer.terms(layer.best), degree)
            wider = _Layer(self._factors(simplest_first(terms)), selector)
            if not wider.improves_on(layer, selector):
                return layer if layer.improves_on(wider, selector) else wider
            layer = wider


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

    def improves_on(self, other: "_Layer", selector: Selector) -> bool:
        return self._criterion(selector) < other._criterion(selector) - TOLERANCE

    def _criterion(self, selector: Selector) -> float:
        rss = self.factors.score_subsets([self.best])[0, 0]
        return selector.internal_criterion(rss, len(self.best))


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
