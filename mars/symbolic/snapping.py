"""Fixing parameters at round values, zero included, where the evidence prefers that."""

import math
from bisect import bisect
from collections.abc import Mapping

import numpy as np

from mars.symbolic.form import Exact, Form
from mars.symbolic.grammar import COEFFICIENT_COSTS, PARAMETER_COST, TERM_COST
from mars.symbolic.paths import Slot, sum_at
from mars.symbolic.problem import Fit, Posterior, Problem

_COEFFICIENTS = {sign * c: cost for c, cost in COEFFICIENT_COSTS.items() for sign in (1, -1)}


def snap(problem: Problem, fit: Fit, posterior: Posterior, temperature: float, most: int) -> Form:
    """Fix up to `most` parameters, greedily by the gain in log posterior, conditioning the rest.

    The posterior is taken as normal, so the result must be refitted and scored. The loss of log
    likelihood is divided by `temperature`, since a wrong structure biases its own parameters.
    """
    if not posterior.slots:
        return fit.form
    params, covariance = fit.params.copy(), posterior.covariance()
    widths = posterior.widths.tolist()
    waiting = {
        index: _choices(problem, fit.form, slot, float(params[index]))
        for index, slot in enumerate(posterior.slots)
    }
    fixed: dict[int, float] = {}
    while waiting and len(fixed) < most:
        values, variances = params.tolist(), covariance.diagonal().tolist()
        best, chosen, target = 0.0, -1, 0.0
        for index, choices in waiting.items():
            variance, value = variances[index], values[index]
            if not (variance > 0 and widths[index] > 0):
                continue
            saved = PARAMETER_COST + max(math.log(widths[index]) - 0.5 * math.log(variance), 1)
            for option, cost in choices:
                shift = value - option
                gain = saved - cost - shift * shift / (2 * variance * temperature)
                if gain > best:
                    best, chosen, target = gain, index, option
        if chosen < 0:
            break
        direction = covariance[chosen] / variances[chosen]
        params += direction * (target - values[chosen])
        covariance -= direction[:, None] * covariance[chosen]
        fixed[chosen] = Exact(target)
        del waiting[chosen]
        if not target and posterior.slots[chosen].factor is None:
            break  # the parameters inside a dropped term mean nothing now
    values = [fixed.get(index, value) for index, value in enumerate(params.tolist())]
    try:
        return problem.coder.decode(fit.form, iter(values)) if fixed else fit.form
    except OverflowError:
        return fit.form


def _choices(problem: Problem, form: Form, slot: Slot, value: float) -> list[tuple[float, float]]:
    """Return round values with their costs. Zero's is negative: it removes structure too."""
    grammar = problem.grammar
    terms = sum_at(form, slot.path)
    factors = terms[slot.term][1]
    if slot.factor is not None:
        return [(0.0, -grammar.column_cost), *_nearest(grammar.exponents, value)]
    zero = [(0.0, -TERM_COST - grammar.column_cost * len(factors))] if len(terms) > 1 else []
    return zero if problem.coder.is_centred(factors) else zero + _nearest(_COEFFICIENTS, value)


def _nearest(costs: Mapping[float, float], value: float) -> list[tuple[float, float]]:
    """Return the two neighbours of a value and the nearest whole number, where offered."""
    options = sorted(costs)
    place = bisect(options, value)
    near = {*options[max(place - 1, 0) : place + 1], float(np.rint(value)), math.copysign(1, value)}
    return [(option, costs[option]) for option in near if option in costs]
