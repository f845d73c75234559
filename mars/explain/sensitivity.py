"""How the variance of a prediction divides among features: Sobol indices and the ANOVA table."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.labels import group_name, stacked
from mars.explain.marginals import Marginal
from mars.explain.paths import gcv_without
from mars.explain.report import Report
from mars.explain.sums import groups_of
from mars.model import Model
from mars.splines.paths import TermPath
from mars.tables import Column

# Probabilities at which a distribution is cut into uniform pieces, ever finer towards the tails.
_CUTS = ndtr(np.linspace(-7, 7, 4097))


def marginal_from(given: Any, column: Column) -> Marginal:
    """Read a range `(low, high)` or a frozen SciPy distribution."""
    if column.has_levels:
        raise ValueError(f"{column.name!r} is a category: give its distribution through X.")
    if hasattr(given, "pmf"):
        values = np.arange(given.ppf(_CUTS[0]), given.ppf(_CUTS[-1]) + 1)
        return Marginal.of_points(values, given.pmf(values))
    if hasattr(given, "ppf"):
        cuts = given.ppf(_CUTS)
        return Marginal(cuts[:-1], cuts[1:], np.diff(_CUTS) / np.ptp(_CUTS))
    ends = np.asarray(given, dtype=float)
    if ends.shape != (2,) or not -np.inf < ends[0] <= ends[1] < np.inf:
        raise ValueError(
            f"The distribution of {column.name!r} must be a finite range (low, high) or a frozen "
            f"SciPy distribution; got {given!r}."
        )
    return Marginal.of_quantiles(ends)


def _shares(parts: Decomposition) -> dict[tuple[int, ...], Floats]:
    variances = parts.variances()
    total = np.sum(list(variances.values()), axis=0)
    return {key: variance / np.where(total > 0, total, 1) for key, variance in variances.items()}


def feature_indices(parts: Decomposition) -> tuple[Floats, Floats]:
    """Return the first-order and total indices, shape (columns, outputs)."""
    shape = len(parts.equation.rules.fill), parts.equation.coefs.shape[1]
    first, total = np.zeros(shape), np.zeros(shape)
    for columns, share in _shares(parts).items():
        total[list(columns)] += share
        if len(columns) == 1:
            first[columns] = share
    return first, total


def sobol_indices(model: Model, parts: Decomposition, by: str) -> Report:
    if by == "feature":
        names, (first, total) = np.array(model.schema.names), feature_indices(parts)
        return stacked(
            model, lambda k: Report(feature=names, first_order=first[:, k], total=total[:, k])
        )
    if by != "component":
        raise ValueError(f"by must be 'feature' or 'component'; got {by!r}.")
    shares = sorted(_shares(parts).items(), key=lambda item: (len(item[0]), item[0]))

    def report_of(output: int) -> Report:
        rows = [(group_name(model.schema, key), len(key), share[output]) for key, share in shares]
        return Report.from_rows(("component", "degree", "share"), rows)

    return stacked(model, report_of)


def anova(model: Model, parts: Decomposition, path: TermPath, size: int, rows: float) -> Report:
    groups = groups_of(parts.equation)
    stds = {key: np.sqrt(parts.group_variance(key, terms)) for key, terms in groups.items()}
    without = {key: gcv_without(path, size, key, rows) for key in groups}

    def report_of(output: int) -> Report:
        table = [
            (group_name(model.schema, key), len(key), len(terms), stds[key][output], without[key])
            for key, terms in groups.items()
        ]
        return Report.from_rows(("component", "degree", "n_terms", "std", "gcv_without"), table)

    return stacked(model, report_of)
