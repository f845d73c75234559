"""Refusing models that do not describe the same data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from mars.arrays import Floats
from mars.comparison.members import Member
from mars.rows import Rows
from mars.tables.table import listed


def named(models: Any) -> dict[Any, Any]:
    """Give every estimator a name. Members of a list, such as a front, get their positions."""
    if isinstance(models, list | tuple):
        models = {str(index): model for index, model in enumerate(models)}
    if not isinstance(models, Mapping):
        raise TypeError(
            "models must be a dict from names to estimators, or a list such as a search's front_; "
            f"got {type(models).__name__}."
        )
    pairs: list[tuple[Any, Any]] = []
    for name, value in models.items():
        if isinstance(value, list | tuple):
            pairs += [(f"{name}[{index}]", model) for index, model in enumerate(value)]
        else:
            pairs.append((name, value))
    if not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError("models must hold at least one estimator, and no name twice.")
    for name, model in pairs:
        if isinstance(model, type) or not (hasattr(model, "predict") and hasattr(model, "fit")):
            raise TypeError(f"Model {name!r} must be an estimator, not {type(model).__name__}.")
        if is_classifier(model) and not hasattr(model, "predict_proba"):
            raise TypeError(f"Model {name!r} is a classifier without predict_proba.")
    return dict(pairs)


def is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def check_alike(models: dict[Any, Any]) -> None:
    """Refuse a mix of tasks, and fitted models with different columns or kinds of response."""
    tasks = {name: "classes" if is_classifier(m) else "numbers" for name, m in models.items()}
    _same("predict different kinds of response", tasks)
    fitted = {name: model for name, model in models.items() if is_fitted(model)}
    _same("were fitted to different responses", {n: _response(m) for n, m in fitted.items()})
    columns = {n: sorted(getattr(m, "feature_names_in_", ())) for n, m in fitted.items()}
    _same("were fitted on different columns", columns)
    counts = {n: getattr(m, "n_features_in_", None) for n, m in fitted.items()}
    _same("were fitted on different numbers of columns", counts)


def _same(fault: str, facts: dict[Any, Any]) -> None:
    """Refuse a difference between the models of which the fact is known."""
    known = [(name, fact) for name, fact in facts.items() if fact]
    for name, fact in known[1:]:
        if fact != known[0][1]:
            first, other = (listed(f) if isinstance(f, list) else f for f in (known[0][1], fact))
            raise ValueError(f"Models {known[0][0]!r} and {name!r} {fault}: {first}, and {other}.")


def _response(estimator: Any) -> Any:
    if is_classifier(estimator):
        return estimator.classes_.tolist()
    model = Member(estimator).model
    return model and f"{len(model.dispersion)} column(s) of y"


def check_response(name: Any, member: Member, rows: Rows, held_out: Floats | None) -> None:
    """Refuse a fitted model that was evidently fitted to some other response than y.

    Models keep no rows, so the sign is that it misses y by far more than it expects to, and by far
    more than its clones do on rows that they have not seen.
    """
    if is_classifier(member.estimator):
        if not set(member.estimator.classes_.tolist()) & set(rows.y.tolist()):
            raise ValueError(
                f"Model {name!r} was fitted to a different response: no class is in y."
            )
        return
    prediction = member.predict(rows.matrix, rows.offset)
    if prediction.shape != rows.y.shape:
        raise ValueError(f"Model {name!r} was fitted to several responses, but y is one.")
    if rows.censored is not None:  # a good model may be far from both bounds and early events
        return
    constant = np.abs(rows.y - np.median(rows.y))
    rival = constant if held_out is None else np.abs(rows.y - held_out)
    known = np.isfinite(rival) & np.isfinite(prediction)
    error, rival = np.abs(rows.y - prediction)[known], rival[known]
    if (error > rival).sum() < len(error) / 2 + 1.5 * np.sqrt(len(error)) + 1:
        return
    spread = member.distribution(rows.matrix, rows.offset).std() if member.model else 0.0
    expected = np.nanmedian(spread)
    expected = expected if expected < 10 * rows.y.std() else 0.0
    typical, allowed = np.median(error), max(np.median(rival), 0.7 * expected, 1e-6 * rows.y.std())
    useless = held_out is not None and typical > np.median(constant)
    factor = 1.5 if useless else 4
    # Medians alone would condemn any mean of a y that is mostly zero; means alone, one wild row.
    if typical > factor * allowed and error.mean() > factor * rival.mean():
        raise ValueError(
            f"Model {name!r} seems to have been fitted to a different response: it typically "
            f"misses y by {typical:.3g}, where {allowed:.3g} was to be expected. Fit all models to "
            "the same y, or pass them unfitted."
        )
