"""All that fitting a formula, or searching for one, leaves behind."""

from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from mars.arrays import Floats
from mars.error_study import ErrorStudy, search_dof, with_fewer_dof
from mars.expressions.equation import FormulaEquation
from mars.model import FitResult, Model
from mars.reading import Description
from mars.rows import Rows
from mars.splines.summary import ColumnSummary
from mars.stats.errors import Errors
from mars.stats.sandwich import with_narrow_selection, with_selection
from mars.symbolic.fitting import Estimate


def plain_model(equation: FormulaEquation, fit: Estimate, about: Description) -> Model:
    """Return the model for independent rows, with the formula taken as given."""
    noise = np.array([fit.dispersion]), fit.covariance[None], fit.residual_dof
    return Model(about.schema, equation, fit.family, *noise, has_offset=about.has_offset)


@dataclass(frozen=True, eq=False)
class FormulaFit(FitResult):
    standard_errors: Floats
    alpha: Floats
    family_probabilities: dict[str, float]
    criteria: dict[str, float] | None  # on a search's front
    optimism: float = field(default=0.0, kw_only=True)  # of a front's member, in nats
    column_summary: ColumnSummary | None = field(default=None, kw_only=True)

    @classmethod
    def of(
        cls, equation: FormulaEquation, fit: Estimate, sample: Rows, study: ErrorStudy, choices: int
    ) -> FormulaFit:
        """Describe a fit to the `sample`, for which a search picked `choices` elements."""
        size = len(fit.params)
        count, every = fit.residual_dof + size, np.ones(size, bool)
        extra = search_dof(choices, size, count)
        model = study.with_errors(plain_model(equation, fit, study.about), every)
        variances = model.covariance[0].diagonal()  # standard errors take the formula as given
        if extra:
            model = with_fewer_dof(model, extra)
            covariance = with_selection(model.covariance, every, 1 + extra / max(size, 1))
            unborne = 0.0 if size else extra * cast(Errors, model.errors).effect / count
            model = replace(model, covariance=covariance, selection_variance=unborne)
        return cls(
            model,
            study.about.response_names,
            fit.rss,
            fit.rsq(sample),
            fit.log_evidence,
            np.where(fit.undetermined, np.inf, np.sqrt(variances)),
            fit.alpha,
            family_probabilities={fit.family.name: 1.0},
            criteria=None,
        )

    @property
    def covariance(self) -> Floats:
        """The model's covariance is the plain one times a factor for the search."""
        (whole,), errors = self.model.covariance, self.standard_errors
        is_known = (errors > 0) & np.isfinite(errors)
        factor = np.max(whole.diagonal()[is_known] / errors[is_known] ** 2, initial=1.0)
        return with_narrow_selection(whole / factor, self.equation.params, factor - 1)[None]

    @property
    def equation(self) -> FormulaEquation:
        return cast(FormulaEquation, self.model.equation)


@dataclass(frozen=True, eq=False)
class SearchFit(FormulaFit):
    front: tuple[FormulaFit, ...]
    n_evaluations: int
    population: tuple[FormulaEquation, ...]
