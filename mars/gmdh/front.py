"""What a search leaves behind: enough to build each model on its front without the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from mars.arrays import Floats
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node, apply, param
from mars.gmdh.factors import Subset, triangular, with_ridge
from mars.gmdh.inputs import product_tree
from mars.gmdh.sample import Sample
from mars.gmdh.search import Outcome
from mars.model import Model
from mars.stats.evidence import Expansion, posterior
from mars.stats.families import Gaussian
from mars.tables import Schema

_GAUSSIAN = Gaussian()


class Polynomial(NamedTuple):
    model: Model
    terms: list[Node]
    coefs: Floats  # the intercept first
    rss: float
    rsq: float
    log_evidence: float


@dataclass(frozen=True, eq=False)
class Front:
    terms: tuple[Node, ...]  # all that any member uses, without the intercept
    factor: Floats  # of [1, terms, y - level] on all rows
    level: float
    n_rows: float
    ridge: float
    subsets: tuple[Subset, ...]
    criteria: Floats  # (members, 3)

    @classmethod
    def of(cls, outcome: Outcome, inputs: Sequence[Node], sample: Sample, ridge: float) -> "Front":
        factors, used = outcome.factors, sorted(set().union(*outcome.front))
        factor = triangular(factors.plain[2][:, [*used, -1]]) * [*factors.norms[used], 1]
        terms = tuple(product_tree(factors.terms[j], inputs) for j in used[1:])
        place = {j: i for i, j in enumerate(used)}
        subsets = tuple(tuple(place[j] for j in subset) for subset in outcome.front)
        n_rows = float(sample.weights.sum())
        return cls(terms, factor, sample.level, n_rows, ridge, subsets, outcome.scores[:, 1:])

    def only(self, member: int) -> "Front":
        return replace(self, subsets=(self.subsets[member],), criteria=self.criteria[[member]])

    def polynomial(self, member: int, schema: Schema) -> Polynomial:
        subset, rows = self.subsets[member], self.n_rows
        plain = triangular(self.factor[:, [*subset, -1]])
        design, y = plain[:, :-1], plain[:, -1]
        penalized = with_ridge(plain, np.full(len(subset) - 1, self.ridge))
        coefs = lapack.dtrtrs(penalized[:-1, :-1], penalized[:-1, -1])[0]
        inverse = lapack.dtrtri(penalized[:-1, :-1])[0]
        residual = y - design @ coefs
        rss, total = float(residual @ residual), float(y[1:] @ y[1:])
        dof = max(rows - float(((design @ inverse) ** 2).sum()), 1.0)
        dispersion = _GAUSSIAN.dispersion(np.array([rss]), dof)

        deviance = max(rss, 1e-30 * total, 1e-200)  # exact data have no finite likelihood
        likelihood = -rows / 2 * (np.log(2 * np.pi * deviance / rows) + 1)
        expansion = Expansion(design.T @ design, residual @ design, deviance, rows)
        evidence = posterior(_GAUSSIAN, expansion, coefs, likelihood).log_evidence

        coefs[0] += self.level
        terms = [self.terms[j - 1] for j in subset[1:]]
        names = tuple(f"w{i}" for i in range(len(coefs)))
        equation = FormulaEquation(_weighted_sum(terms), coefs, names)
        covariance = dispersion * (inverse @ inverse.T)[None]
        model = Model(schema, equation, _GAUSSIAN, dispersion, covariance, dof)
        return Polynomial(model, terms, coefs, rss, 1 - rss / total if total else 1.0, evidence)


def _weighted_sum(terms: Sequence[Node]) -> Node:
    parts = [
        apply("mul", param(i), *(term.args if term.op == "mul" else [term]))
        for i, term in enumerate(terms, 1)
    ]
    return apply("add", param(0), *parts) if parts else param(0)
