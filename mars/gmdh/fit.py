"""A whole polynomial fit: the choice of terms and the study of the errors, in turn."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from mars.arrays import Floats
from mars.error_study import ErrorStudy
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import leaf_indices
from mars.gmdh.front import PolynomialFit
from mars.gmdh.inputs import values_of
from mars.gmdh.search import Proposals, Search
from mars.stats.errors import Errors

_SMOOTH = 0.03  # of the span: what a polynomial of degree 8 misses is correlated over about this


def fit_polynomial(
    proposals: Proposals, split: Callable[[ErrorStudy], Search], study: ErrorStudy
) -> PolynomialFit:
    """Choose among the `proposals`. If a dependence is found, `split` halves the rows anew."""
    about, known = study.about, study
    fit = PolynomialFit.of(*proposals.choose(), about.schema, about.response_names)

    def chosen(inflations: Floats) -> PolynomialFit:
        return fit.moved_to(*proposals.choose(inflations))

    searched = proposals.selector is not None
    study = study.recognising(fit.model, fit.rsq, _spent(fit) if searched else None)
    if study is not known and _is_a_curve(study, fit):
        return _with_errors(fit, study)
    if study is not known:  # the split has changed
        proposals = split(study).rescored(proposals)
        fit = chosen(np.ones(len(proposals.factors.terms)))
    if searched and not study.is_plain(fit.model):
        seen = set()
        # An overfitted polynomial hides how the rows err. So clusters are first charged at a guess,
        # and each winner's residuals set the charges anew, until it wins again.
        if any(each.kind in ("groups", "subjects") for each in study.dependences):
            fit = chosen(proposals.inflations(study, fit.model))
        while fit.terms not in seen:
            seen.add(fit.terms)
            study = study.measuring(fit.model)
            fit = chosen(proposals.inflations(study, fit.model))
    return _with_errors(fit, study)


def _is_a_curve(study: ErrorStudy, fit: PolynomialFit) -> bool:
    """Say whether the residuals are the rest of a curve along a lone column that is no date."""
    first, *others = study.about.schema.columns
    if others or first.kind == "datetime":
        return False
    order = study.measuring(fit.model).dependences[-1]
    return order.reach > _SMOOTH * order.step * order.cells


def _spent(fit: PolynomialFit) -> Floats:
    """Return the coefficients that the polynomial gives to each column."""
    spent = np.zeros(len(fit.model.schema.names))
    for term in cast(FormulaEquation, fit.model.equation).tree.args[1:]:
        columns = sorted(leaf_indices("column", term))
        spent[columns] += 1 / max(len(columns), 1)
    return spent


def _with_errors(fit: PolynomialFit, study: ErrorStudy) -> PolynomialFit:
    """The front keeps what its members need to do the same without the rows."""
    front = fit.front
    model = study.with_errors(fit.model, *front.search_factor(len(fit.terms) + 1))
    errors = cast(Errors, model.errors)
    if errors.dependences or (errors.weighting.share < 1 and not study.frequencies):
        scores, _ = replace(study, dependences=errors.dependences).score_covariance(
            fit.model, lambda matrix: np.roll(values_of(front.terms, matrix), 1, axis=0).T
        )
        front = replace(front, score_covariance=scores)
    return replace(fit, model=model, front=front)
