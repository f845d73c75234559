"""The Pareto front of (model, hypothesis) pairs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from mars.arrays import Bools
from mars.error_study import ErrorStudy, optimism
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node
from mars.model import Model
from mars.rows import Rows
from mars.stats.criteria import Criteria, criteria_of_predictions, pareto_front, split_rows
from mars.stats.divergence import jensen_shannon
from mars.symbolic.fitting import UndefinedError, estimate
from mars.symbolic.hypothesis import FittedFormula
from mars.symbolic.result import FormulaFit

CRITERIA = ("size", "n_params", "posterior", "evidence", "rss", *Criteria._fields)
_DISTANCE_ROWS = 48


def pareto_members(
    formulas: Sequence[FittedFormula], sample: Rows, study: ErrorStudy, criteria: Sequence[str]
) -> list[FormulaFit]:
    """Return the formulas that no other beats on all the criteria, in their given order."""
    in_a = None
    if set(criteria) & set(Criteria._fields) and (in_a := study.halves()) is None:
        in_a = split_rows(None, sample.matrix, sample.y)
    scores = [_criteria(formula, sample, in_a) for formula in formulas]
    front = pareto_front([[own[name] for name in criteria] for own in scores]).tolist()
    by_size = sorted(front, key=lambda index: formulas[index].size)
    fits = np.array([formulas[i].estimate.log_likelihood for i in by_size])
    # The Occam factor and poles count against a formula, but do not say that its gain was luck.
    prices = [formulas[i].price + formulas[i].charge for i in by_size]
    flattered = dict(zip(by_size, optimism(fits, fits - prices).tolist(), strict=True))
    members = []
    for index in front:
        formula = formulas[index]
        equation = numbered(formula.tree, formula.estimate.params, study.about.schema.names)
        member = FormulaFit.of(equation, formula.estimate, sample, study, formula.choices)
        members.append(replace(member, criteria=scores[index], optimism=flattered[index]))
    return members


def numbered(tree: Node, values: ArrayLike, columns: Sequence[str]) -> FormulaEquation:
    """Name the parameters b1, b2, ..., or b_1, b_2, ... if a column has such a name."""
    params, prefix = np.array(values), "b"
    while set(columns) & set(names := tuple(f"{prefix}{i + 1}" for i in range(len(params)))):
        prefix += "_"
    return FormulaEquation(tree, params, names)


def _criteria(formula: FittedFormula, sample: Rows, in_a: Bools | None) -> dict[str, float]:
    """Return scores of which the lower is the better. Given the half A, add the external ones."""
    found = formula.estimate
    scores = {
        "size": formula.size,
        "n_params": len(found.params),
        "posterior": -formula.log_posterior,
        "evidence": -found.log_evidence,
        "rss": found.rss,
    }
    return scores if in_a is None else scores | _external(formula, sample, in_a)._asdict()


def _external(formula: FittedFormula, sample: Rows, in_a: Bools) -> Criteria:
    program, family, params = formula.program, formula.estimate.family, formula.estimate.params
    halves = [sample.take(rows.nonzero()[0]) for rows in (in_a, ~in_a)]
    try:
        fits = [estimate(program, params, half, family, tolerance=1e-5).params for half in halves]
    except UndefinedError:
        return Criteria(np.inf, np.inf, np.inf)
    from_a, from_b, from_all = (
        family.mean(program.evaluate(sample.matrix, own) + sample.offset) for own in (*fits, params)
    )
    return criteria_of_predictions(sample.y, from_a, from_b, from_all, in_a, sample.weight)


def distinct(models: Sequence[Model], sample: Rows, min_distance: float) -> list[int]:
    """Keep each model unless it predicts nearly the same distributions as an earlier kept one."""
    rows = sample.take(np.linspace(0, len(sample.y) - 1, _DISTANCE_ROWS).astype(int))
    distributions = [model.distribution(rows.matrix, rows.offset) for model in models]
    means = [model.mean(rows.matrix, rows.offset) for model in models]
    deviations = [each.std() for each in distributions]

    def is_duplicate(a: int, b: int) -> bool:
        # A shift of δ standard deviations is a distance of about δ/√8, which settles most pairs.
        shifts = np.abs(means[a] - means[b]) / np.maximum(deviations[a], deviations[b])
        if not np.mean(np.minimum(shifts, 2) ** 2) < 32 * min_distance**2:
            return False
        return bool(np.mean(jensen_shannon(distributions[a], distributions[b])) < min_distance**2)

    kept: list[int] = []
    for index in range(len(models)):
        if not any(is_duplicate(index, other) for other in kept):
            kept.append(index)
    return kept
