"""Turns the spline estimators' parameters into `Settings`, refusing what makes no sense."""

from collections.abc import Mapping
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from mars.estimators.parameters.constraints import read_constraints
from mars.reading import read_dependence
from mars.rows import Rows
from mars.splines.estimation.bounds import MARGINS
from mars.splines.settings import Settings
from mars.tables import Schema


def read_settings(estimator: Any, schema: Schema, **from_fit: Any) -> Settings:
    """`from_fit` holds the settings that depend on the arguments of `fit`."""
    classic = _choice(estimator, "search", "penalized", "classic") == "classic"
    prior = _choice(estimator, "prior", "auto", "shared", "degree", "parameter", None)
    max_knots = inf if estimator.max_knots is None else _integer(estimator, "max_knots", "auto")
    n_bags = _integer(estimator, "n_bags") or 1
    _integer(estimator, "verbose", least=0)
    degree, most = (_integer(estimator, name, "auto") for name in ("max_degree", "max_terms"))
    most_final = _integer(estimator, "max_final_terms", None)
    constraints = read_constraints(estimator, schema)
    values = constraints.forced_size - len(constraints.forced)  # the search counts only terms
    free_degree = degree is None and not classic
    is_free = free_degree and constraints.allowed is None and not constraints.forbidden
    modes = _extrapolation(estimator.extrapolation, schema)
    per_column = _nonnegative(estimator, "new_variable_penalty") or 0.0
    may_log = getattr(estimator, "link", "") is None and isinstance(estimator.family, str)
    may_log &= "linear" not in modes
    return Settings(
        max_degree=degree or max([2, *(term.degree for term in constraints.forced)]),
        free_degree=free_degree,
        may_combine=is_free and not constraints.hierarchy and not per_column,
        free_link=may_log and is_free and not constraints.need_the_identity,
        max_terms=most and most - values,
        max_final_terms=most_final and most_final - values,
        classic=classic,
        penalty=_nonnegative(estimator, "penalty", "auto"),
        new_variable_penalty=per_column,
        max_knots=max_knots,
        minspan=_integer(estimator, "minspan", "auto"),
        endspan=_integer(estimator, "endspan", "auto"),
        pruning=_choice(estimator, "pruning", "gcv", "evidence", "cv", "none"),
        prior=None if classic and prior == "auto" else prior,
        extrapolation=modes,
        smooth=_choice(estimator, "smooth", False, True),
        n_bags=n_bags,
        n_folds=_fold_count(estimator.cv),
        dependence=read_dependence(estimator.dependence, schema),
        frequencies=estimator.weight_type == "frequency",
        seed=int(check_random_state(estimator.random_state).randint(2**31)) if n_bags > 1 else 0,
        verbose=bool(estimator.verbose),
        constraints=constraints,
        **from_fit,
    )


def _fold_count(cv: Any) -> int:
    """Return the number of folds, unless `cv` gives the folds themselves."""
    return 5 if cv is None else int(cv) if isinstance(cv, Integral) else 0


def read_folds(cv: Any, rows: Rows, groups: Any, classify: bool) -> tuple[Any, ...]:
    """Return the folds, with the rows numbered among those that have weight."""
    y = rows.y[:, 0] if rows.y.shape[1] == 1 or not classify else rows.y.argmax(axis=1)
    groups = None if _fold_count(cv) else groups  # the fit then splits by them itself
    folds = tuple(check_cv(cv, y, classifier=classify).split(rows.matrix, y, groups))
    if rows.weight is None or rows.weight.all():
        return folds
    kept = rows.weight > 0
    positions = kept.cumsum() - 1
    renumbered = [tuple(positions[side][kept[side]] for side in fold) for fold in folds]
    return tuple(fold for fold in renumbered if all(map(len, fold)))


def _refusal(name: str, value: Any, wanted: str, others: tuple[Any, ...]) -> ValueError:
    options = " or ".join(filter(None, [wanted, *map(repr, others)]))
    return ValueError(f"{name} must be {options}; got {value!r}.")


def _is_among(value: Any, options: tuple[Any, ...]) -> bool:
    return (value is None or isinstance(value, str | bool | np.bool_)) and value in options


def _choice(estimator: Any, name: str, *options: Any) -> Any:
    if not _is_among(value := getattr(estimator, name), options):
        raise _refusal(name, value, "", options)
    return value


def _integer(estimator: Any, name: str, *others: Any, least: int = 1) -> int | None:
    """Return a whole number, or None for one of the other values allowed."""
    value = getattr(estimator, name)
    if isinstance(value, int | Integral) and int(value) >= least and not (least and value is True):
        return int(value)
    if _is_among(value, others):
        return None
    raise _refusal(name, value, f"an integer of at least {least}", others)


def _nonnegative(estimator: Any, name: str, *others: Any) -> float | None:
    if _is_among(value := getattr(estimator, name), others):
        return None
    if isinstance(value, float | Real) and isfinite(value) and float(value) >= 0:
        return float(value)
    raise _refusal(name, value, "a finite number of at least 0", others)


def _extrapolation(value: Any, schema: Schema) -> tuple[str, ...]:
    for mode in value.values() if isinstance(value, Mapping) else [value]:
        if not _is_among(mode, tuple(MARGINS)):
            raise _refusal("extrapolation", mode, "a dict of columns and modes", tuple(MARGINS))
    if not isinstance(value, Mapping):
        return (value,) * len(schema.columns)
    modes = {schema.column_index(key, "extrapolation"): mode for key, mode in value.items()}
    return tuple(modes.get(j, "bounded") for j in range(len(schema.columns)))
