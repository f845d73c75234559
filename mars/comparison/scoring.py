"""Fitting models to some rows, and scoring their predictions of the others."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from mars.arrays import Floats, Ints
from mars.comparison.folds import Clusters
from mars.comparison.members import Member
from mars.reading import check_companions
from mars.rows import Rows
from mars.stats.batches import is_discrete
from mars.stats.concordance import concordance
from mars.stats.distributions import Categorical, log_cell
from mars.stats.families import Family, Support, common_resolution, weights_are_trials
from mars.tables.table import open_table

_LEAST_CHANCE = np.log(1e-15)  # of a class, as trees give exact zeros


def checked_rows(given: Rows, labels: bool) -> Rows:
    """X stays as it was given, and so do the weights: each model has its own `weight_type`."""
    count = open_table(given.matrix).shape[0]
    rows, classes, _ = check_companions(given, count, "labels" if labels else "several")
    if not labels and rows.y.shape[1] > 1:
        raise ValueError(f"compare takes one response, but y has {rows.y.shape[1]} columns.")
    if rows.censored is not None and not rows.censored.any():
        rows = rows._replace(censored=None)
    return rows._replace(y=classes[rows.y] if labels else rows.y[:, 0])


def take(rows: Rows, index: Ints) -> Rows:
    """Like `Rows.take`, for any table that a user may give."""
    if isinstance(rows.matrix, Mapping):
        X = {name: _safe_indexing(values, index) for name, values in rows.matrix.items()}
    else:
        X = _safe_indexing(rows.matrix, index)
    return rows._replace(matrix=None).take(index)._replace(matrix=X)


def fit_clone(estimator: Any, rows: Rows, index: Ints | None = None) -> Member:
    """Return a clone of the estimator, fitted to the rows or to some of them."""
    fresh = clone(estimator)
    if index is not None:
        rows = take(rows, index)
        if "split" in fresh.get_params(deep=False):
            fresh.set_params(split=None)  # GMDH's split numbers the rows of the whole table
    given = {"sample_weight": rows.weight, "offset": rows.offset, "censored": rows.censored}
    options = {name: value for name, value in given.items() if value is not None}
    for name in options:
        if not has_fit_parameter(estimator, name):
            raise ValueError(f"{type(estimator).__name__}.fit takes no {name}.")
    if rows.cluster is not None and has_fit_parameter(estimator, "groups"):
        options["groups"] = rows.cluster
    return Member(fresh.fit(rows.matrix, rows.y, **options))


class Fold(NamedTuple):
    """What a model predicted for rows that it was not fitted to."""

    places: Ints
    prediction: Floats
    distribution: Any  # None until a regressor from outside the package has its noise model
    family: Family | None


def predict_fold(member: Member, rows: Rows, index: Ints) -> Fold:
    test, distribution = take(rows, index), None
    if member.model or hasattr(member.estimator, "predict_proba"):
        trials = None
        if has_trials(member.family, rows):
            if test.weight is None:
                raise ValueError("Proportions need their numbers of trials, as sample_weight.")
            trials = np.maximum(test.weight, 1)
        distribution = member.distribution(test.matrix, test.offset, trials, test.weight)
    return Fold(index, member.predict(test.matrix, test.offset), distribution, member.family)


def has_trials(family: Family | None, rows: Rows) -> bool:
    return weights_are_trials(family) and rows.y.dtype == float and bool((rows.y % 1).any())


def cell_width(families: Sequence[Family | None], rows: Rows) -> float:
    """Return the width of the cells that make densities comparable with masses; 0 for none."""
    known = [family for family in families if family]
    if any(has_trials(f, rows) for f in known) and not all(has_trials(f, rows) for f in known):
        raise ValueError("A binomial model of proportions can be compared only with other such.")
    return common_resolution(known, Support.of(rows.y))


def held_out_scores(
    folds: Sequence[list[Fold]],
    rows: Rows,
    resolution: float,
    labels: bool,
    clusters: Clusters,
    optimism: Floats,
) -> tuple[dict[str, Floats], Floats]:
    """Return the table's held-out columns, and the models' weights in their average.

    Each model's `optimism`, in nats an observation, counts against it.
    """
    count = len(rows.y)
    weight = np.ones(count) if rows.weight is None else rows.weight
    used = (weight > 0) & np.isin(np.arange(count), np.concatenate([f.places for f in folds[0]]))

    def collect(score: Callable[[Fold], Floats]) -> Floats:
        return np.array([by_row(own, list(map(score, own)), count)[used] for own in folds])

    def loss(fold: Fold) -> Floats:
        y = rows.y[fold.places]
        return (fold.prediction != y).astype(float) if labels else (fold.prediction - y) ** 2

    effect = partial(clusters.effect, used=np.flatnonzero(used))
    charges = optimism[:, None]
    if rows.censored is not None:
        errors = np.array([_discordance(own, rows) for own in folds])
        columns = {"error": errors, "error_se": np.full(len(folds), np.nan)}
    else:
        columns = _means("error", collect(loss) * np.exp(2 * charges), weight[used], effect)
    if not labels and rows.censored is None:
        columns["error"] = np.sqrt(columns["error"])
        columns["error_se"] /= 2 * np.maximum(columns["error"], 1e-300)
    if has_trials(folds[0][0].family, rows):
        weight = np.ones(count)  # the density of the successes already counts the trials
    densities = collect(lambda fold: _log_density(fold, rows, resolution)) - charges
    columns |= _means("log_density", densities, weight[used], effect)
    with np.errstate(invalid="ignore"):
        gaps = densities[np.argmax(columns["log_density"])] - densities
    columns |= _means("gap", gaps, weight[used], effect)
    return columns, _stacking_weights(densities, weight[used])


def _discordance(folds: list[Fold], rows: Rows) -> float:
    """Average over the folds, since the levels of different fits should not be ranked together."""
    parts = (rows._replace(matrix=None).take(fold.places) for fold in folds)
    found = [
        concordance(part.y, fold.prediction, part.censored, part.weight)
        for fold, part in zip(folds, parts, strict=True)
    ]
    known = [value for value in found if not np.isnan(value)]
    return 1 - float(np.mean(known)) if known else np.nan


def _log_density(fold: Fold, rows: Rows, resolution: float) -> Floats:
    y, distribution = rows.y[fold.places], fold.distribution
    if isinstance(distribution, Categorical):
        return np.maximum(distribution.logpmf(y), _LEAST_CHANCE)
    if rows.weight is not None and has_trials(fold.family, rows):
        y = np.rint(y * rows.weight[fold.places])
    with np.errstate(all="ignore"):
        values = distribution.logpmf(y) if is_discrete(distribution) else distribution.logpdf(y)
        if resolution and not is_discrete(distribution):
            values = log_cell(distribution.cdf, values, y, resolution)
        if rows.censored is not None:
            below = distribution.logcdf(np.ceil(y) - 1 if is_discrete(distribution) else y)
            values = np.choose(
                rows.censored[fold.places] + 1, [below, values, distribution.logsf(y)]
            )
    return np.where(np.isnan(values), -np.inf, values)


def by_row(folds: Sequence[Fold], values: Sequence[Floats], count: int) -> Floats:
    """Average each row's values over the folds that held it out; NaN if none did."""
    index = np.concatenate([fold.places for fold in folds])
    with np.errstate(invalid="ignore"):
        return np.bincount(index, np.concatenate(values), count) / np.bincount(index, None, count)


def _means(
    name: str, values: Floats, weight: Floats, effect: Callable[[Floats], float]
) -> dict[str, Floats]:
    """Return two columns of the table: each model's weighted mean, and its standard error."""
    share = weight / weight.sum()
    with np.errstate(all="ignore"):
        mean = np.array([share @ own for own in values])  # singly, so that equal models tie
        deviations = (values - mean[:, None]) * share
        variance = np.vecdot(deviations, deviations) / (1 - share @ share)
        variance *= list(map(effect, deviations))
        return {name: mean, f"{name}_se": np.sqrt(variance)}


def _stacking_weights(log_densities: Floats, weight: Floats) -> Floats:
    """Return the mixture of models (rows of `log_densities`) with the best held-out density."""
    with np.errstate(invalid="ignore"):
        density = np.nan_to_num(np.exp(log_densities - log_densities.max(axis=0)), nan=1.0)
    share, mix = weight / weight.sum(), np.full(len(density), 1 / len(density))
    for _ in range(1000):
        gain = density @ (share / (mix @ density))
        mix = mix * gain
        if gain.max() < 1 + 1e-4:  # a bound on what is left to win, in nats a row
            break
    mix[mix < 1e-3 * mix.max()] = 0
    return mix / mix.sum()
