"""Charging formulas for what chance gives their structure under uneven or dependent noise."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from mars.arrays import Floats
from mars.error_study import ErrorStudy
from mars.expressions.node import leaf_indices
from mars.rows import Rows
from mars.symbolic.hypothesis import FittedFormula
from mars.symbolic.result import plain_model

_POSTERIOR = attrgetter("log_posterior")


def charged(
    formulas: Sequence[FittedFormula], study: ErrorStudy, sample: Rows
) -> tuple[list[FittedFormula], ErrorStudy]:
    """Rank the formulas, the best first, and find how the rows err together.

    An overfitted formula's residuals hide some of that. So each winner's residuals set the charges
    anew, until it wins again.
    """
    ranked, seen = sorted(formulas, key=_POSTERIOR, reverse=True), set()
    while id((best := ranked[0]).estimate) not in seen:
        seen.add(id(best.estimate))
        model = plain_model(best.equation, best.estimate, study.about)
        spent = _spent(best, len(model.schema.names))
        study = study.recognising(model, best.estimate.rsq(sample), spent)
        if len(seen) == 1 and study.is_plain(model):
            break
        study = study.measuring(model)
        prices = np.array([each.price - best.price for each in formulas])
        extras = prices * (
            study.inflations(model, partial(_differences, formulas, best), prices) - 1
        )
        repriced = (f._replace(charge=c) for f, c in zip(formulas, extras.tolist(), strict=True))
        ranked = sorted(repriced, key=_POSTERIOR, reverse=True)
    return ranked, study


def _spent(formula: FittedFormula, count: int) -> Floats:
    spent, used = np.zeros(count), sorted(leaf_indices("column", formula.tree))
    spent[used] = len(formula.estimate.params) / max(len(used), 1)
    return spent


def _differences(formulas: Sequence[FittedFormula], best: FittedFormula, matrix: Floats) -> Floats:
    """Return each formula's output less the best one's, on the scale of the latter's link."""
    link = best.estimate.family.link

    def output(formula: FittedFormula) -> Floats:
        eta = formula.program.evaluate(matrix, formula.estimate.params)
        family = formula.estimate.family
        return eta if family.link.name == link.name else link(family.mean(eta))

    return np.column_stack([output(each) for each in formulas]) - output(best)[:, None]
