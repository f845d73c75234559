"""How the variance of a prediction divides among features: Sobol indices and the ANOVA table."""

from collections.abc import Collection
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.paths import feature_scores, path_scores
from mars.explain.report import Report, group_name, stacked
from mars.explain.sums import groups_of
from mars.model import Model
from mars.splines.result import SplineFit
from mars.terms import used_columns


def _shares(parts: Decomposition) -> dict[tuple[int, ...], Floats]:
    variances = parts.variances()
    total = np.sum(list(variances.values()), axis=0)
    return {key: variance / np.where(total > 0, total, 1) for key, variance in variances.items()}


def _feature_indices(parts: Decomposition) -> tuple[Floats, Floats]:
    """Return the first-order and total indices, shape (features, outputs)."""
    schema = parts.model.schema
    first, total = np.zeros((2, len(schema.given.columns), parts.equation.coefs.shape[1]))
    if parts.sampler:
        for j, indices in enumerate(zip(*parts.sampler.indices(), strict=True)):
            first[schema.sources([j])] += indices[0]
            total[schema.sources([j])] += indices[1]
        return first, total
    for columns, share in _shares(parts).items():
        total[features := schema.sources(columns)] += share
        if len(features) == 1:
            first[features] += share
    return first, total


def variance_importances(fit: SplineFit) -> Floats:
    total = _feature_indices(Decomposition(fit))[1].sum(axis=1)
    return total / (total.sum() or 1)


def column_importances(fit: SplineFit) -> Floats:
    """Return the total index of each column, with the seasons apart from their dates."""
    total, parts = np.zeros(len(fit.model.schema.columns)), Decomposition(fit)
    for columns, share in _shares(parts).items():
        total[list(columns)] += share.sum()
    if parts.sampler:  # a score keeps its own, since its curve shows in no one column
        is_score = [column.is_score for column in fit.model.schema.columns]
        total = np.where(is_score, total, parts.sampler.indices()[1].sum(axis=1))
    return total


def importances(fit: SplineFit) -> Report:
    variance, (subsets, *falls) = variance_importances(fit), feature_scores(fit)
    roots = np.sign(falls) * np.sqrt(np.abs(falls))
    gcv, rss = (100 * root / (np.abs(root).max() or 1) for root in roots)
    names, order = np.array(fit.model.schema.given.names), np.argsort(-variance, kind="stable")
    table = {"feature": names, "variance": variance, "gcv": gcv, "rss": rss}
    return Report({k: v[order] for k, v in (table | {"n_subsets": subsets.astype(int)}).items()})


def sobol_indices(parts: Decomposition, by: str) -> Report:
    if by == "feature":
        names, (first, total) = parts.model.schema.given.names, _feature_indices(parts)
        return stacked(parts.model, feature=names, first_order=first, total=total)
    if by != "component":
        raise ValueError(f"by must be 'feature' or 'component'; got {by!r}.")
    shares = parts.sampler.shares() if parts.sampler else _shares(parts)
    keys = sorted(shares, key=lambda key: (len(key) or 3, key))
    return _by_component(parts.model, keys, share=[shares[key] for key in keys])


def anova(fit: SplineFit) -> Report:
    parts, groups, scores = Decomposition(fit), groups_of(fit.equation), path_scores(fit)
    sizes = {key: sum(fit.equation.terms[m - 1].size for m in each) for key, each in groups.items()}
    for j in used_columns(fit.equation.terms):  # a score's weights go with its first component
        sizes[next(key for key in groups if j in key)] += fit.model.schema.columns[j].weights
    return _by_component(
        fit.model,
        groups,
        n_terms=list(sizes.values()),
        std=[np.sqrt(parts.group_variance(*group)) for group in groups.items()],
        gcv_without=[scores.gcv_without[scores.components.index(key)] for key in groups],
    )


def _by_component(model: Model, keys: Collection[tuple[int, ...]], **columns: Any) -> Report:
    names = [group_name(model.schema, key) or "(higher orders)" for key in keys]
    return stacked(model, component=names, degree=[len(key) or 3 for key in keys], **columns)
