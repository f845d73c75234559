"""Fitting and scoring the models of a comparison."""

from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed

from mars.arrays import Bools, Floats
from mars.comparison import checks, scoring
from mars.comparison.average import AveragedModel
from mars.comparison.folds import Split, find_clusters, make_splits
from mars.comparison.members import Member
from mars.comparison.result import Comparison, check_criteria
from mars.comparison.scoring import Fold, checked_rows, fit_clone, take
from mars.error_study import halves
from mars.partitioned import Partitioned
from mars.reading import with_unit_weights
from mars.rows import Rows
from mars.stats.criteria import Criteria, criteria_of_predictions, deal
from mars.stats.evidence import probabilities
from mars.tables.order import declared_ranks


def compare(
    models: Any,
    X: Any,
    y: Any,
    cv: Any = 5,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    dependence: str | int | None = "auto",
    criteria: Sequence[str] | None = None,
    tolerance: float = 0.07,
    random_state: Any = 0,
    n_jobs: int | None = None,
    censored: Any = None,
) -> Comparison:
    """Rank models by held-out density, and measure how far apart their predictions are.

    Parameters
    ----------
    models : dict or list of estimators
        The package's estimators, other scikit-learn regressors, or classifiers with
        `predict_proba`. A list, such as a search's `front_`, may also be a value of the dict.
        None is changed. Clones are fitted for the held-out scores; everything else describes a
        fitted model as it is, and an unfitted one after a fit to all rows.
    X : array or data frame of shape (rows, features)
    y : array of shape (rows,)
    cv : int, splitter, iterable of splits or "prefit", default=5
        A number gives folds that keep rows which err together, or else shuffled ones, stratified
        for classes. With "prefit", nothing is fitted: X and y are rows that the models have not
        seen.
    sample_weight, offset : array of shape (rows,), optional
        Passed to every fit. The weights also apply to the scores and the divergence.
    groups : array of shape (rows,), optional
        A label for each row's subject or cluster. A number of folds then holds out whole groups.
        They also go to a splitter, and to each fit that takes them.
    dependence : "auto", None, str or int, default="auto"
        Without `groups`, "auto" looks for rows that err together, as the estimators do. A column's
        name or index gives the order along which they do. None takes them to be independent. This
        sets the folds and the standard errors; each model keeps its own `dependence`.
    criteria : sequence of str, optional
        The columns of the table on which `front` is the Pareto front. By default "log_density",
        with "nodes" if all models are formulas and "size" otherwise.
    tolerance : float, default=0.07
        Models within this Jensen–Shannon distance are practically the same. The default is that
        between two normals a fifth of a standard deviation apart.
    random_state : int, default=0
        Seeds the shuffle.
    n_jobs : int, optional
        How many models are fitted at once.
    censored : array of shape (rows,), optional
        As in `MARSRegressor.fit`, and passed to every fit. A censored row is scored by the
        probability beyond its bound, and `error` is 1 less Harrell's concordance.

    Returns
    -------
    Comparison

    Raises
    ------
    ValueError
        If the models have different responses or columns.
    """
    estimators = checks.named(models)
    checks.check_alike(estimators)
    chosen = None if criteria is None else check_criteria(criteria)
    if not isinstance(tolerance, Real) or not float(tolerance) >= 0:
        raise ValueError(f"tolerance must be a number, 0 or more; got {tolerance!r}.")
    labels = is_classifier(next(iter(estimators.values())))
    given = Rows(X, y, sample_weight, offset=offset, cluster=groups, censored=censored)
    rows = checked_rows(given, labels)
    if declared_ranks(y):  # which the rows' plain labels have lost
        estimators = {name: _keeping_order(each, y) for name, each in estimators.items()}
    clusters = find_clusters(rows, dependence, labels)
    splits = make_splits(cv, rows, groups, clusters, labels, random_state)
    in_a = halves(clusters.cells, clusters.dependences)
    entries = Parallel(n_jobs)(
        delayed(_evaluate_by_name)(name, estimator, rows, splits, in_a)
        for name, estimator in estimators.items()
    )
    members, folds, on_rows, external = zip(*entries, strict=True)
    families = [m.family for m in members] + [fold.family for own in folds for fold in own]
    resolution = 0.0 if labels else scoring.cell_width(families, rows)
    pairs = list(zip(members, on_rows, strict=True))
    # A front's member had its structure chosen on these rows, the held-out ones included.
    optimism = np.array([_optimism(member, rows) if fit is member else 0 for member, fit in pairs])
    scores, mix = scoring.held_out_scores(folds, rows, resolution, labels, clusters, optimism)
    evidence = np.array([_log_evidence(member, fit, rows, resolution) for member, fit in pairs])
    table = {
        "model": list(estimators),
        "size": np.array([member.size for member in members]),
        "nodes": np.array([member.nodes for member in members]),
        "hypothesis": [member.hypothesis for member in members],
        **scores,
        "log_evidence": evidence,
        "probability": probabilities(evidence),
        "weight": mix,
        **dict(zip(Criteria._fields, np.transpose(external), strict=True)),
    }
    chosen = chosen or ("size" if np.isnan(table["nodes"]).any() else "nodes", "log_density")
    by_name = dict(zip(estimators, members, strict=True))
    found = clusters.describe(len(splits) if isinstance(cv, Integral) else None)
    return Comparison(table, AveragedModel(by_name, mix), rows, chosen, float(tolerance), found)


def _keeping_order(estimator: Any, y: Any) -> Any:
    """Return a copy in which each classifier of this package knows the order of y's classes."""
    estimator = deepcopy(estimator)
    for part in estimator, *estimator.get_params().values():
        if hasattr(part, "_pin_order"):
            part._pin_order(y)
    return estimator


def _evaluate_by_name(name: Any, *arguments: Any) -> Any:
    try:
        return _evaluate(name, *arguments)
    except Exception as error:
        error.add_note(f"This arose in model {name!r} of the comparison.")
        raise


def _evaluate(
    name: Any, estimator: Any, rows: Rows, splits: list[Split], in_a: Bools | None
) -> tuple[Member, list[Fold], Member | None, Criteria]:
    """Return the member, its folds, its fit to all rows if there is one, and its criteria."""
    fitted, prefit = checks.is_fitted(estimator), splits[0][0] is None
    if prefit and not fitted:
        raise ValueError(f"cv='prefit' needs fitted models, but {name!r} is not fitted.")
    member = Member(deepcopy(estimator)) if fitted else fit_clone(estimator, rows)
    if fitted:
        checks.check_response(name, member, rows, None)
    folds = []
    for train, test in splits:
        fit = member if train is None else fit_clone(estimator, rows, train)
        folds.append(scoring.predict_fold(fit, rows, test))
    if not is_classifier(estimator):
        if fitted and not prefit:
            held_out = scoring.by_row(folds, [fold.prediction for fold in folds], len(rows.y))
            checks.check_response(name, member, rows, held_out)
        if member.model is None:
            places = np.concatenate([fold.places for fold in folds])
            prediction = np.concatenate([fold.prediction for fold in folds]).astype(float)
            member = member.with_noise(prediction, rows._replace(matrix=None).take(places))
            folds = [Fold(i, p, member.around(p), member.noise) for i, p, *_ in folds]
    unknown = Criteria(np.nan, np.nan, np.nan)
    if prefit or member.model is None:
        return member, folds, None, unknown
    on_rows = member if not fitted or _has_seen(member, rows) else fit_clone(estimator, rows)
    external = _external(on_rows, rows, in_a) if member.model.family.squared_loss else unknown
    return member, folds, on_rows, external


def _has_seen(member: Member, rows: Rows) -> bool:
    """Whether a regressor's training error is its error on these rows."""
    if is_classifier(member.estimator) or rows.censored is not None:
        return False
    squares = (rows.y - member.predict(rows.matrix, rows.offset)) ** 2
    weight = _own_weights(member, rows)
    rss = squares.sum() if weight is None else weight @ squares
    return bool(np.isclose(rss, member.estimator.rss_, rtol=1e-7, atol=1e-20 * rows.y @ rows.y))


def _optimism(member: Member, rows: Rows) -> float:
    weight = _own_weights(member, rows)
    return member.optimism / (len(rows.y) if weight is None else weight.sum())


def _own_weights(member: Member, rows: Rows) -> Floats | None:
    if rows.weight is None or member.estimator.weight_type == "frequency":
        return rows.weight
    return with_unit_weights(Partitioned([rows]))[0].parts[0].weight


def _external(member: Member, rows: Rows, in_a: Bools | None) -> Criteria:
    """Return GMDH's criteria, on one split for all models."""
    if rows.weight is not None:
        kept = np.flatnonzero(rows.weight)
        rows, in_a = take(rows, kept), None if in_a is None else in_a[kept]
    if in_a is None or in_a.all() or not in_a.any():
        in_a = deal(np.argsort(rows.y, kind="stable"))
    fits = [fit_clone(member.estimator, rows, np.flatnonzero(m)) for m in (in_a, ~in_a)]
    from_a, from_b, from_all = (fit.predict(rows.matrix, rows.offset) for fit in (*fits, member))
    return criteria_of_predictions(rows.y, from_a, from_b, from_all, in_a, rows.weight)


def _log_evidence(member: Member, on_rows: Member | None, rows: Rows, resolution: float) -> float:
    """Return the model's evidence. For a fit to the rows, it counts in the comparison's cells."""
    value = float(getattr((on_rows or member).estimator, "log_evidence_", np.nan))
    if on_rows is None or (model := on_rows.model) is None:
        return value
    if (family := model.family.with_resolution(resolution)) is model.family:
        return value
    eta = np.ravel(model.linear_predictor(model.schema.encode(rows.matrix), rows.offset))
    rows = rows._replace(weight=_own_weights(on_rows, rows))
    return value + float(family.log_likelihood(eta, rows) - model.family.log_likelihood(eta, rows))
