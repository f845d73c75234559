"""The three searches: combinatorial, stepwise and multilayer."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.gmdh.combinatorial import score_all_subsets, subset_at
from mars.gmdh.factors import DEPENDENT, Factors, Subset, triangular
from mars.gmdh.monomials import Monomial, all_monomials, factor_table, multiply, simplest_first
from mars.gmdh.sample import Sample
from mars.gmdh.screening import promising
from mars.gmdh.selection import Judge
from mars.gmdh.stepwise import nested, propose

SMALL = 14  # candidates beside the intercept, up to which "auto" tries every subset
MAX_COMBINATORIAL = 20
_UNSCREENED = 160  # candidates that are factorised all at once


class Outcome(NamedTuple):
    factors: Factors
    front: list[Subset]
    scores: Floats  # of the front, as from `Factors.score`
    best: int  # its position in the front


def count_candidates(n_inputs: int, degree: int) -> int:
    return comb(n_inputs + degree, degree) - 1


def search_combinatorial(
    sample: Sample, degree: int, alpha: Floats, ridge: float, max_terms: int
) -> Outcome:
    n_inputs = len(sample.values) - 1
    count = count_candidates(n_inputs, degree)
    if count > MAX_COMBINATORIAL:
        raise ValueError(
            f"search='combinatorial' takes at most {MAX_COMBINATORIAL} candidate terms, but "
            f"{n_inputs} inputs at max_degree={degree} give {count}. Use search='stepwise'."
        )
    factors = Factors(sample, all_monomials(range(n_inputs), degree), ridge)
    scores = score_all_subsets(factors)
    sizes = np.bitwise_count(np.arange(len(scores))).astype(int) + 1
    linear = np.arange(len(scores)) < 2**n_inputs
    best, front = Judge(sample, count + 1, max_terms).choose(sizes, linear, scores, alpha)
    rows = front.tolist()
    return Outcome(factors, [subset_at(row) for row in rows], scores[front], rows.index(best))


def fit_given(sample: Sample, ridge: float) -> Outcome:
    """Score the one structure whose terms are the inputs, less any that earlier ones span."""
    factors = Factors(sample, all_monomials(range(len(sample.values) - 1), 1), ridge)
    subset = list(range(len(factors.terms)))
    while True:
        lengths = np.abs(triangular(factors.penalized[2][:, subset]).diagonal())
        if lengths.min() > DEPENDENT:
            break
        del subset[(lengths <= DEPENDENT).argmax()]
    return Outcome(factors, [tuple(subset)], factors.score(factors.solve([tuple(subset)])), 0)


def search_stepwise(
    sample: Sample, degrees: Sequence[int], alpha: Floats, ridge: float, max_terms: int
) -> Outcome:
    """Search one layer per degree, each from the terms of the last, while the fit improves."""
    n_inputs = len(sample.values) - 1
    layers: list[_Layer] = []
    for degree in degrees:
        judge = Judge(sample, count_candidates(n_inputs, degree) + 1, max_terms)
        last = layers[-1] if layers else None
        layer = _search_layer(sample, degree, last, judge, ridge)
        if last and not layer.improves_on(last, judge):
            break
        layers.append(layer)
    factors, structures = layers[-1].factors, layers[-1].subsets
    if len(layers) > 1:  # the criteria have the last word on the depth, too
        found = {tuple(layer.terms(subset)) for layer in layers for subset in layer.subsets}
        factors = Factors(sample, simplest_first(set().union(*found)), ridge)
        column = {term: j for j, term in enumerate(factors.terms)}
        structures = sorted(tuple(column[term] for term in terms) for terms in found)
    scores = factors.score(factors.solve(structures))
    sizes = np.array([len(subset) for subset in structures])
    linear = np.array([len(factors.terms[subset[-1]]) <= 1 for subset in structures])
    best, front = layers[-1].judge.choose(sizes, linear, scores, alpha)
    rows = front.tolist()
    return Outcome(factors, [structures[row] for row in rows], scores[front], rows.index(best))


class _Layer:
    """A pool of terms, and the subsets of it that the stepwise search proposes."""

    def __init__(self, sample: Sample, pool: list[Monomial], judge: Judge, ridge: float) -> None:
        self.judge = judge
        self.factors = Factors(sample, pool, ridge)
        self.best, self.subsets = propose(self.factors.penalized[2], judge)
        if judge.few_rows:
            count = sum(len(term) <= 1 for term in pool)
            linear = nested(triangular(self.factors.penalized[2][:, [*range(count), -1]]), judge)
            self.subsets = sorted({*self.subsets, *linear})

    def terms(self, subset: Subset) -> list[Monomial]:
        return [self.factors.terms[j] for j in subset]

    def residual(self, sample: Sample) -> Floats:
        coefs = (self.factors.solve([self.best])[2, 0] / self.factors.norms)[list(self.best)]
        residual = sample.y.copy()
        for coef, term in zip(coefs, self.terms(self.best), strict=True):
            residual -= coef * multiply(sample.values, factor_table([term]))[0]
        return residual

    def improves_on(self, other: "_Layer", judge: Judge) -> bool:
        return self._misfit(judge) < other._misfit(judge) - 1e-6

    def _misfit(self, judge: Judge) -> float:
        rss = self.factors.score(self.factors.solve([self.best]))[0, 0]
        return judge.misfit(rss, len(self.best))


def _search_layer(
    sample: Sample, degree: int, last: _Layer | None, judge: Judge, ridge: float
) -> _Layer:
    n_inputs = len(sample.values) - 1
    if count_candidates(n_inputs, degree) <= _UNSCREENED:
        return _Layer(sample, all_monomials(range(n_inputs), degree), judge, ridge)
    layer = last or _Layer(sample, [()], judge, ridge)
    while True:
        pool = promising(sample, layer.residual(sample), layer.terms(layer.best), degree)
        wider = _Layer(sample, simplest_first(pool), judge, ridge)
        if not wider.improves_on(layer, judge):
            return layer if layer.improves_on(wider, judge) else wider
        layer = wider
