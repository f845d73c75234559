"""The Pareto front of a search, with enough to build each of its models without the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import frexp, log
from typing import cast

import numpy as np
from scipy.linalg import lapack

from mars.arrays import Bools, Floats
from mars.error_study import search_dof
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node, apply, param
from mars.expressions.printer import to_text
from mars.gmdh.factors import Subset, triangular, with_ridge
from mars.model import FitResult, Model
from mars.splines.summary import ColumnSummary
from mars.stats.criteria import Criteria
from mars.stats.evidence import Expansion, posterior
from mars.stats.families import Gaussian
from mars.stats.sandwich import with_narrow_selection, with_score_covariance, with_selection
from mars.tables import Schema

_GAUSSIAN = Gaussian()

_SAFE_EXPONENT = 232  # of y, in base 2; within it, σ² stays above the families' least dispersion


@dataclass(frozen=True, eq=False)
class Front:
    terms: tuple[Node, ...]  # all that any member uses, without the intercept
    factor: Floats  # of [1, terms, y - level] on all rows
    level: float  # the mean of y
    n_rows: float
    ridge: float
    subsets: tuple[Subset, ...]
    criteria: Floats  # (members, 3)
    candidates: int = 0  # the terms that a search chose among, with the intercept
    optimism: Floats | None = None  # of each member, in nats
    score_covariance: Floats | None = None  # of [1, terms], unless it is their Gram matrix

    def criteria_of(self, member: int) -> dict[str, float]:
        return dict(zip(Criteria._fields, self.criteria[member].tolist(), strict=True))

    def search_dof(self, size: int) -> float:
        """Return what the search adds to the degrees of freedom of a member with `size` terms."""
        return min(search_dof(size - 1, size, self.n_rows), max(self.candidates - size, 0))

    def search_factor(self, size: int) -> tuple[Bools, float]:
        """Return which terms were searched for, and their degrees of freedom over their number."""
        return np.arange(size) > 0, 1 + self.search_dof(size) / max(size - 1, 1)


@dataclass(frozen=True, eq=False)
class PolynomialFit(FitResult):
    terms: tuple[str, ...]
    criteria: dict[str, float]
    front: Front
    optimism: float = 0.0  # of a front's member, in nats
    column_summary: ColumnSummary | None = None

    @property
    def covariance(self) -> Floats:
        searched, factor = self.front.search_factor(len(self.terms) + 1)
        (plain,) = with_selection(self.model.covariance, searched, 1 / factor)
        coefs = cast(FormulaEquation, self.model.equation).params
        return with_narrow_selection(plain, coefs, (factor - 1) * searched)[None]

    @classmethod
    def of(
        cls, front: Front, member: int, schema: Schema, response_names: tuple[str, ...] | None
    ) -> PolynomialFit:
        """Return a member's fit, with a covariance for independent rows and given terms."""
        subset, rows = front.subsets[member], front.n_rows
        plain = triangular(front.factor[:, [*subset, -1]])
        # The evidence works with 1 / σ², so an extreme y is brought nearer to 1 by a power of two.
        exponent = frexp(max(abs(front.level), np.abs(plain[:, -1]).max()))[1]
        unit = 2.0 ** (exponent // 2) if abs(exponent) > _SAFE_EXPONENT else 1.0
        plain[:, -1] /= unit
        design, y = plain[:, :-1], plain[:, -1]
        penalized = with_ridge(plain, np.full(len(subset) - 1, front.ridge))
        coefs = lapack.dtrtrs(penalized[:-1, :-1], penalized[:-1, -1])[0]
        inverse = lapack.dtrtri(penalized[:-1, :-1])[0]
        residual = y - design @ coefs
        rss, total = float(residual @ residual), float(y[1:] @ y[1:])
        edf = float(((design @ inverse) ** 2).sum()) + front.search_dof(len(subset))
        dof = max(rows - edf, 1.0)
        dispersion = _GAUSSIAN.dispersion(np.array([rss]), dof)

        deviance = max(rss, 1e-30 * total, 1e-200)  # exact data have no finite likelihood
        likelihood = -rows / 2 * (np.log(2 * np.pi * deviance / rows) + 1)
        expansion = Expansion(design.T @ design, residual @ design, deviance, rows)
        evidence = posterior(_GAUSSIAN, expansion, coefs, likelihood).log_evidence

        rsq, evidence = 1 - rss / total if total else 1.0, evidence - rows * log(unit)
        coefs, dispersion, rss = coefs * unit, dispersion * unit**2, rss * unit**2
        coefs[0] += front.level
        terms = [front.terms[j - 1] for j in subset[1:]]
        names = tuple(f"w{i}" for i in range(len(coefs)))
        equation = FormulaEquation(_weighted_sum(terms), coefs, names)
        covariance = dispersion * (inverse @ inverse.T)[None]
        model = Model(schema, equation, _GAUSSIAN, dispersion, covariance, dof)
        texts = tuple(to_text(term, schema.names) for term in terms)
        criteria = front.criteria_of(member)
        return cls(model, response_names, rss, rsq, evidence, texts, criteria, front)

    def moved_to(self, front: Front, member: int) -> PolynomialFit:
        """Like `of` on the same rows, but without fitting again if the terms are the same."""
        terms = [front.terms[j - 1] for j in front.subsets[member][1:]]
        if _weighted_sum(terms) != cast(FormulaEquation, self.model.equation).tree:
            return self.of(front, member, self.model.schema, self.response_names)
        return replace(self, front=front, criteria=front.criteria_of(member))

    def member(self, index: int) -> PolynomialFit:
        """Return one model of the front as a fit of its own, without the others' terms."""
        front, subset = self.front, self.front.subsets[index]
        alone = replace(
            front,
            terms=tuple(front.terms[j - 1] for j in subset[1:]),
            factor=triangular(front.factor[:, [*subset, -1]]),
            subsets=(tuple(range(len(subset))),),
            criteria=front.criteria[[index]],
            optimism=None if front.optimism is None else front.optimism[[index]],
        )
        if (scores := front.score_covariance) is not None:
            alone = replace(alone, score_covariance=(scores := scores[np.ix_(subset, subset)]))
        fit = self.of(alone, 0, self.model.schema, self.response_names)
        covariance, design = fit.model.covariance, alone.factor[:, :-1]
        if scores is not None:
            covariance = with_score_covariance(covariance, scores, design.T @ design)
        covariance = with_selection(covariance, *front.search_factor(len(subset)))
        model = replace(fit.model, covariance=covariance, errors=self.model.errors)
        flattered = 0.0 if alone.optimism is None else float(alone.optimism[0])
        return replace(fit, model=model, optimism=flattered)


def _weighted_sum(terms: Sequence[Node]) -> Node:
    parts = [
        apply("mul", param(i), *(term.args if term.op == "mul" else [term]))
        for i, term in enumerate(terms, 1)
    ]
    return apply("add", param(0), *parts) if parts else param(0)
