"""How the variance of a prediction divides among features: Sobol indices and the ANOVA table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.marginals import Marginal, training_marginal
from mars.explain.paths import path_scores
from mars.explain.report import Report, group_name, stacked
from mars.explain.sums import groups_of
from mars.model import Model
from mars.splines.result import SplineFit
from mars.tables import Column

# Probabilities at which a distribution is cut into uniform pieces, ever finer towards the tails.
_CUTS = ndtr(np.linspace(-7, 7, 4097))


def decompose(
    fit: SplineFit, matrix: Floats | None = None, given: Mapping[int, Any] | None = None
) -> Decomposition:
    """A column's distribution is the one given, else that in the matrix, else that in training."""
    columns = fit.model.schema.columns
    chosen = {j: _given_marginal(each, columns[j]) for j, each in (given or {}).items()}

    def marginal_of(j: int) -> Marginal:
        if j in chosen:
            return chosen[j]
        if matrix is not None:
            return Marginal.of_points(matrix[:, j])
        if not fit.column_summary.has(j):
            raise ValueError(
                f"The model does not use column {columns[j].name!r}, and has kept nothing about it."
            )
        return training_marginal(fit.column_summary, j)

    return Decomposition(fit.equation, marginal_of)


def _given_marginal(given: Any, column: Column) -> Marginal:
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


def variance_importances(fit: SplineFit) -> Floats:
    total = feature_indices(decompose(fit))[1].sum(axis=1)
    return total / (total.sum() or 1)


def importances(fit: SplineFit) -> Report:
    variance, (subsets, *falls) = variance_importances(fit), path_scores(fit).features
    roots = np.sign(falls) * np.sqrt(np.abs(falls))
    gcv, rss = (100 * root / (np.abs(root).max() or 1) for root in roots)
    names, order = np.array(fit.model.schema.names), np.argsort(-variance, kind="stable")
    table = {"feature": names, "variance": variance, "gcv": gcv, "rss": rss}
    return Report({k: v[order] for k, v in (table | {"n_subsets": subsets.astype(int)}).items()})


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


def anova(fit: SplineFit) -> Report:
    model, parts, groups, scores = (
        fit.model,
        decompose(fit),
        groups_of(fit.equation),
        path_scores(fit),
    )
    stds = {key: np.sqrt(parts.group_variance(key, terms)) for key, terms in groups.items()}
    without = dict(zip(scores.components, scores.gcv_without.tolist(), strict=True))

    def report_of(output: int) -> Report:
        table = [
            (group_name(model.schema, key), len(key), len(terms), stds[key][output], without[key])
            for key, terms in groups.items()
        ]
        return Report.from_rows(("component", "degree", "n_terms", "std", "gcv_without"), table)

    return stacked(model, report_of)
