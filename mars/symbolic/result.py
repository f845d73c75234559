"""All that fitting a formula, or searching for one, leaves behind."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node
from mars.model import Model
from mars.reading import Description
from mars.rows import Rows
from mars.symbolic.fitting import Estimate

_CHOICE_COST = 2  # the best of many elements errs about as much as two fitted parameters


@dataclass(frozen=True, eq=False)
class FormulaFit:
    """The estimators document each field, as the attribute of the same name."""

    model: Model
    response_names: tuple[str, ...] | None
    rss: float
    rsq: float
    log_evidence: float
    standard_errors: Floats
    alpha: Floats
    family_probabilities: dict[str, float]
    criteria: dict[str, float] | None  # on a search's front

    @classmethod
    def of(
        cls,
        tree: Node,
        names: tuple[str, ...],
        found: Estimate,
        rows: Rows,
        about: Description,
        family_probabilities: dict[str, float],
        criteria: dict[str, float] | None = None,
        choices: int = 0,
    ) -> "FormulaFit":
        """`choices` is the degrees of freedom of the structure, beside those of its parameters."""
        share = choices / max(found.residual_dof - choices, 1)
        model = Model(
            about.schema,
            FormulaEquation(tree, found.params, names),
            found.family,
            np.array([found.dispersion * (1 + share * found.family.has_dispersion)]),
            found.covariance[None],
            found.residual_dof,
            has_offset=about.has_offset,
            floors_mean=False,
            selection_variance=_CHOICE_COST * choices / (found.residual_dof + len(names)),
        )
        total = float(rows.weight @ (rows.y - np.average(rows.y, weights=rows.weight)) ** 2)
        return cls(
            model,
            about.response_names,
            found.rss,
            1 - found.rss / total if total else 1.0,
            found.log_evidence,
            np.where(found.undetermined, np.inf, np.sqrt(found.covariance.diagonal())),
            found.alpha,
            family_probabilities,
            criteria,
        )

    @property
    def equation(self) -> FormulaEquation:
        return cast(FormulaEquation, self.model.equation)


@dataclass(frozen=True, eq=False)
class SearchFit(FormulaFit):
    front: tuple[FormulaFit, ...]
    n_evaluations: int
    population: tuple[FormulaEquation, ...]
