"""All that fitting a formula, or searching for one, leaves behind."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import FormulaEquation
from mars.model import FitResult, Model
from mars.reading import Description
from mars.rows import Rows
from mars.symbolic.fitting import Estimate

_CHOICE_COST = 2  # the best of many elements errs about as much as two fitted parameters


@dataclass(frozen=True, eq=False)
class FormulaFit(FitResult):
    standard_errors: Floats
    alpha: Floats
    family_probabilities: dict[str, float]
    criteria: dict[str, float] | None  # on a search's front

    @classmethod
    def of(
        cls, equation: FormulaEquation, fit: Estimate, rows: Rows, about: Description, choices: int
    ) -> "FormulaFit":
        """`choices` is the degrees of freedom of the structure, beside those of its parameters."""
        share = choices / max(fit.residual_dof - choices, 1)
        model = Model(
            about.schema,
            equation,
            fit.family,
            np.array([fit.dispersion * (1 + share * fit.family.has_dispersion)]),
            fit.covariance[None],
            fit.residual_dof,
            has_offset=about.has_offset,
            floors_mean=False,
            selection_variance=_CHOICE_COST * choices / (fit.residual_dof + len(fit.params)),
        )
        total = float(rows.weight @ (rows.y - np.average(rows.y, weights=rows.weight)) ** 2)
        return cls(
            model,
            about.response_names,
            fit.rss,
            1 - fit.rss / total if total else 1.0,
            fit.log_evidence,
            np.where(fit.undetermined, np.inf, np.sqrt(fit.covariance.diagonal())),
            fit.alpha,
            family_probabilities={fit.family.name: 1.0},
            criteria=None,
        )

    @property
    def equation(self) -> FormulaEquation:
        return cast(FormulaEquation, self.model.equation)


@dataclass(frozen=True, eq=False)
class SearchFit(FormulaFit):
    front: tuple[FormulaFit, ...]
    n_evaluations: int
    population: tuple[FormulaEquation, ...]
