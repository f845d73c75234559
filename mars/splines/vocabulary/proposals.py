"""Proposing logs, a ratio and a score, from one linear regression on all of them."""

from functools import partial
from itertools import count
from math import inf

import numpy as np
from scipy.linalg.lapack import dtrtrs

from mars.arrays import Floats
from mars.expressions.node import apply, leaf_indices
from mars.rows import Rows
from mars.spline_equation import ColumnRules
from mars.splines.estimation.bounds import bounded_rules
from mars.splines.pruning.backward import Backward
from mars.splines.selection import Selection
from mars.splines.vocabulary.features import Features, correlations_of, features_of, gram_of
from mars.splines.vocabulary.scores import score_weights
from mars.splines.vocabulary.sines import sines
from mars.splines.working import Working
from mars.tables import Column, Schema

_MOST_LOGS, _MOST_RATIOS = 2, 1
_LEAST_GAIN = 12.0  # noise variances
_RIDGE = 1e-7  # on correlations


def proposals(start: Working, first: Selection) -> list[Column]:
    """Return the new columns, given the problem at its constant and the first search."""
    grid, path = start.grid, first.backward
    basis = path.basis.first(path.wanted_size)
    rules = bounded_rules(grid, start.settings.extrapolation)
    features = features_of(start, [*dict.fromkeys(j for term in basis.terms for j in term.columns)])
    columns = sines(path.working, basis, features.lines.tolist(), rules)
    if len(features.logs) or (len(features.lines) > 1 and start.settings.may_combine):
        columns += _by_regression(start, features, rules, _effective_rows(start, path))
    return [each for each in columns if each.name not in grid.schema.names]


def without_score(columns: list[Column], schema: Schema) -> list[Column]:
    """Return the columns, with the logs that a score holds in its place."""
    found = [each for each in columns if not each.is_score]
    for score in (each.formula for each in columns if each.formula and each.is_score):
        for log in (each.args[1] for each in score.args if each.args[1].op == "log"):
            (j,) = leaf_indices("column", log)
            found.append(Column(f"log({schema.names[j]})", formula=log))
    return [each for each in dict.fromkeys(found) if each.name not in schema.names]


def _effective_rows(start: Working, path: Backward) -> float:
    """Return Kish's count under uneven weights, or less where pruning found chance to give more."""

    def squares(part: Rows) -> tuple:
        return (len(part.y) if part.weight is None else part.per_observation(part.weight**2).sum(),)

    kish = start.weight**2 / start.rows.total(squares)[0]
    return min(kish, start.count / float(np.median(path.inflation[: path.size])))


def _by_regression(
    start: Working, features: Features, rules: ColumnRules, rows: float
) -> list[Column]:
    grid, settings = start.grid, start.settings
    gram = gram_of(start, features, lambda values, y: (np.ones(len(y)), values, y))
    correlations = correlations_of(gram)[0]
    described = partial(features.described, grid=grid, rules=rules)
    best = partial(_best_additions, correlations, rows)
    logs = best(len(features.lines), features.unary)[:_MOST_LOGS]
    ratios = best(features.unary, len(correlations) - 1)[:_MOST_RATIOS]
    columns = [Column(name, formula=formula) for name, formula in map(described, logs + ratios)]
    room = (settings.max_final_terms or inf) - len(settings.constraints.forced)
    if settings.may_combine and (most := int(min(room / 2, features.unary))) > 1:
        weights = score_weights(start, features, gram, rows, most)
        if len(weights) > 1:
            addends = (apply("mul", weight, described(k)[1]) for k, weight in weights.items())
            name = next(f"s{k}" for k in count(1) if f"s{k}" not in grid.schema.names)
            columns.append(Column(name, formula=apply("add", *addends)))
    return columns


def _best_additions(correlations: Floats, rows: float, known: int, end: int) -> list[int]:
    """Return the features up to `end` that clearly add to the first `known`, the best first."""
    factor = np.linalg.cholesky(correlations[:known, :known] + _RIDGE * np.eye(known))
    explained = dtrtrs(factor, correlations[:known, known:], lower=1)[0]
    products = correlations[-1, known:] - explained[:, -1] @ explained
    squares = correlations.diagonal()[known:] - np.vecdot(explained, explained, axis=0) + _RIDGE
    gains = (products**2 / squares / squares[-1] * max(rows - known, 0))[: end - known]
    return [known + k for k in np.argsort(-gains).tolist() if gains[k] > _LEAST_GAIN]
