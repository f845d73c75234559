"""Fitting and scoring the models of a comparison."""

from collections.abc import Sequence
from copy import deepcopy
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils.parallel import Parallel, delayed

from mars.arrays import Floats, Ints
from mars.comparison import checks, scoring
from mars.comparison.average import AveragedModel
from mars.comparison.members import Member
from mars.comparison.result import Comparison, check_criteria
from mars.comparison.scoring import Fold, checked_rows, fit_clone, take
from mars.partitioned import Partitioned
from mars.reading import with_unit_weights
from mars.rows import Rows
from mars.stats.criteria import Criteria, criteria_of_predictions, deal
from mars.stats.evidence import probabilities
from mars.tables import encode_labels

Split = tuple[Ints | None, Ints]  # rows to fit to, or None for the model as it is; rows to score


def compare(
    models: Any,
    X: Any,
    y: Any,
    cv: Any = 5,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    criteria: Sequence[str] | None = None,
    tolerance: float = 0.07,
    random_state: Any = 0,
    n_jobs: int | None = None,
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
        A number gives shuffled folds, stratified for classes. With "prefit", nothing is fitted:
        X and y are rows that the models have not seen.
    sample_weight, offset : array of shape (rows,), optional
        Passed to every fit. The weights also apply to the scores and the divergence.
    groups : array of shape (rows,), optional
        For a splitter such as `GroupKFold`.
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
    rows = checked_rows(X, y, sample_weight, offset, labels)
    splits = _splits(cv, rows, groups, labels, random_state)
    entries = Parallel(n_jobs)(
        delayed(_evaluate_by_name)(name, estimator, rows, splits)
        for name, estimator in estimators.items()
    )
    members, folds, on_rows, external = zip(*entries, strict=True)
    families = [m.family for m in members] + [fold.family for own in folds for fold in own]
    resolution = 0.0 if labels else scoring.cell_width(families, rows)
    scores, mix = scoring.held_out_scores(folds, rows, resolution, labels)
    pairs = zip(members, on_rows, strict=True)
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
    return Comparison(table, AveragedModel(by_name, mix), rows, chosen, float(tolerance))


def _splits(cv: Any, rows: Rows, groups: Any, labels: bool, random_state: Any) -> list[Split]:
    if isinstance(cv, str):
        if cv != "prefit":
            raise ValueError(f"cv must be a number, a splitter, splits or 'prefit'; got {cv!r}.")
        return [(None, np.arange(len(rows.y)))]
    if isinstance(cv, Integral):
        if groups is not None:
            raise ValueError("groups needs a splitter that uses them: pass cv=GroupKFold().")
        cv = (StratifiedKFold if labels else KFold)(cv, shuffle=True, random_state=random_state)
    every = np.arange(len(rows.y))
    target = encode_labels(rows.y, len(every))[1] if labels else rows.y
    return [(every[a], every[b]) for a, b in check_cv(cv).split(every, target, groups)]


def _evaluate_by_name(name: Any, *arguments: Any) -> Any:
    try:
        return _evaluate(name, *arguments)
    except Exception as error:
        error.add_note(f"This arose in model {name!r} of the comparison.")
        raise


def _evaluate(
    name: Any, estimator: Any, rows: Rows, splits: list[Split]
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
    external = _external(on_rows, rows) if member.model.family.squared_loss else unknown
    return member, folds, on_rows, external


def _has_seen(member: Member, rows: Rows) -> bool:
    """Whether a regressor's training error is its error on these rows."""
    if is_classifier(member.estimator):
        return False
    squares = (rows.y - member.predict(rows.matrix, rows.offset)) ** 2
    weight = _own_weights(member, rows)
    rss = squares.sum() if weight is None else weight @ squares
    return bool(np.isclose(rss, member.estimator.rss_, rtol=1e-7, atol=1e-20 * rows.y @ rows.y))


def _own_weights(member: Member, rows: Rows) -> Floats | None:
    if rows.weight is None or member.estimator.weight_type == "frequency":
        return rows.weight
    return with_unit_weights(Partitioned([rows]))[0].parts[0].weight


def _external(member: Member, rows: Rows) -> Criteria:
    """Return GMDH's criteria, on one split for all models."""
    rows = rows if rows.weight is None else take(rows, np.flatnonzero(rows.weight))
    in_a = deal(np.argsort(rows.y, kind="stable"))
    halves = [fit_clone(member.estimator, rows, np.flatnonzero(m)) for m in (in_a, ~in_a)]
    from_a, from_b, from_all = (fit.predict(rows.matrix, rows.offset) for fit in (*halves, member))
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
