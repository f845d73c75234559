"""GMDH's external criteria, and the Pareto front of any table of scores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mars.arrays import Bools, Floats, Ints
from mars.tables import check_target, check_weights, learn_schema


class Criteria(NamedTuple):
    """The external criteria of one model. Lower is better."""

    regularity: float
    consistency: float
    noise_immunity: float


def regularity(
    X: ArrayLike,
    y: ArrayLike,
    split: Any = None,
    *,
    ridge: float = 0.0,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the squared error on the rows B of the fit to the rows A, ‖y_B − X_B w_A‖².

    Parameters
    ----------
    X : array-like of shape (n_rows, n_terms)
        The design matrix, one column a term. Include a column of ones for an intercept.
    y : array-like of shape (n_rows,)
        The response.
    split : boolean mask, row numbers or a pair of either, optional
        The rows A, or the rows A and B, which together must hold each row once.
        By default the rows are sorted by `y` and dealt to A and B in turn.
    ridge : float, default=0.0
        γ in the fit w = (XᵀX + γ²I)⁻¹Xᵀy.
    sample_weight : array-like of shape (n_rows,), optional
        Factors on each row's square, in the fits and in the criterion.
    """
    return linear_criteria(X, y, split, ridge, sample_weight).regularity


def consistency(
    X: ArrayLike,
    y: ArrayLike,
    split: Any = None,
    *,
    ridge: float = 0.0,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return how far the fits to the rows A and B differ over all rows, ‖X w_A − X w_B‖².

    Alone it favours the empty model. The parameters are those of `regularity`.
    """
    return linear_criteria(X, y, split, ridge, sample_weight).consistency


def noise_immunity(
    X: ArrayLike,
    y: ArrayLike,
    split: Any = None,
    *,
    ridge: float = 0.0,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return (X w_A − X w)ᵀ(X w − X w_B), where w is the fit to all rows.

    Alone it favours the empty model. The parameters are those of `regularity`.
    """
    return linear_criteria(X, y, split, ridge, sample_weight).noise_immunity


def pareto_front(scores: ArrayLike) -> Ints:
    """Return the indices of the rows that no other row dominates, in increasing order.

    A row dominates another when it is at least as low in every column and lower in one,
    so equal rows are kept or dropped together.

    Parameters
    ----------
    scores : array-like of shape (n_models, n_criteria)
        Lower is better. NaN counts as the worst score.

    Examples
    --------
    >>> pareto_front([[1, 3], [2, 2], [2, 3]]).tolist()
    [0, 1]
    """
    table = np.asarray(scores, dtype=float)
    if table.shape[:1] == (0,):
        return np.empty(0, dtype=np.intp)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"scores must have shape (n_models, n_criteria), not {table.shape}.")
    table = np.where(np.isnan(table), np.inf, table)
    order = np.lexsort(table.T[::-1])
    table = table[order]
    # In this order a row can only be dominated by a distinct row above it.
    distinct = _starts_of_runs(table)
    return np.sort(order[_undominated(table[distinct])[np.cumsum(distinct) - 1]])


def _undominated(table: Floats) -> Bools:
    if table.shape[1] == 2:
        return np.append(True, table[1:, 1] < np.minimum.accumulate(table[:-1, 1]))
    kept = np.zeros(len(table), dtype=bool)
    waiting, columns = np.arange(len(table)), table.T[1:]
    while len(waiting):
        kept[waiting[0]] = True
        better_somewhere = (columns < columns[:, :1]).any(axis=0)
        waiting, columns = waiting[better_somewhere], columns.compress(better_somewhere, axis=1)
    return kept


def _starts_of_runs(rows: Floats) -> Bools:
    return np.append(True, (rows[1:] != rows[:-1]).any(axis=1))


def split_rows(split: Any, X: Floats, y: Floats) -> Bools:
    """Return a mask of the rows A, from any form of `split` that `regularity` takes."""
    if split is None:
        return deal(sort_rows(X, y)[0])
    is_pair = isinstance(split, tuple | list) and len(split) == 2 and np.ndim(split[0]) == 1
    in_a = _as_mask(split[0] if is_pair else split, len(y))
    if is_pair and (in_a == _as_mask(split[1], len(y))).any():
        raise ValueError("split must put each row in exactly one of A and B.")
    return in_a


def refuse_empty_half(in_a: Bools) -> None:
    """`in_a` marks A among the rows of positive weight."""
    if in_a.all() or not in_a.any():
        raise ValueError(
            "The split needs a row of positive weight in each of A and B, "
            f"but one half has all {len(in_a)} sample(s)."
        )


def _as_mask(rows: ArrayLike, n_rows: int) -> Bools:
    given = np.asarray(rows)
    if given.dtype == bool and given.shape == (n_rows,):
        return given
    if given.dtype.kind not in "iu" or given.ndim != 1 or ((given < 0) | (given >= n_rows)).any():
        raise ValueError(f"split must be a mask of {n_rows} booleans or row numbers below that.")
    mask = np.zeros(n_rows, dtype=bool)
    mask[given] = True
    if mask.sum() < len(given):
        raise ValueError("split repeats row numbers. If it is a mask, pass it as booleans.")
    return mask


def sort_rows(X: Floats, y: Floats) -> tuple[Ints, Bools]:
    """Order the rows by y, then by X. Also say which, in that order, differ from the one before."""
    order = np.argsort(y)
    distinct = _starts_of_runs(y[order, None])
    tied = np.flatnonzero(~distinct | np.append(~distinct[1:], False))
    if len(tied):
        rows = np.nan_to_num(np.column_stack([y[order[tied]], X[order[tied]]]), nan=np.inf)
        among_tied = np.lexsort(rows.T[::-1])
        order[tied] = order[tied][among_tied]
        distinct[tied] = _starts_of_runs(rows[among_tied])
    return order, distinct


def deal(order: Ints) -> Bools:
    """Give the rows to A and B in turn, and return the mask of A."""
    in_a = np.zeros(len(order), dtype=bool)
    in_a[order[::2]] = True
    return in_a


def criteria_of_predictions(
    y: Floats, from_a: Floats, from_b: Floats, from_all: Floats, in_a: Bools, weights: Floats | None
) -> Criteria:
    """Score any kind of model by what its fits to A, to B and to all rows predict for all rows."""
    weights = np.ones(len(y)) if weights is None else weights
    return Criteria(
        regularity=float(weights[~in_a] @ (y - from_a)[~in_a] ** 2),
        consistency=float(weights @ (from_a - from_b) ** 2),
        noise_immunity=float(weights @ ((from_a - from_all) * (from_all - from_b))),
    )


def linear_criteria(
    X: ArrayLike, y: ArrayLike, split: Any, ridge: float = 0.0, sample_weight: Any = None
) -> Criteria:
    """Return all three criteria of the design `X`. The parameters are those of `regularity`."""
    design = np.asarray(X, dtype=float)
    if design.shape[1:] != (0,):  # the empty model has no columns to check
        learn_schema(design, allow_missing=False)
    target = check_target(y, len(design))[0][:, 0]
    weights = check_weights(sample_weight, len(design))
    weights = np.ones(len(design)) if weights is None else weights
    if not 0 <= ridge < np.inf:
        raise ValueError(f"ridge must be a finite number, 0 or more, not {ridge!r}.")
    in_a = split_rows(split, design, target)
    refuse_empty_half(in_a[weights > 0])
    from_a, from_b, from_all = (
        design @ _ridge_fit(design[rows], target[rows], weights[rows], ridge)
        for rows in (in_a, ~in_a, slice(None))
    )
    return criteria_of_predictions(target, from_a, from_b, from_all, in_a, weights)


def _ridge_fit(design: Floats, y: Floats, weights: Floats, ridge: float) -> Floats:
    roots, width = np.sqrt(weights), design.shape[1]
    stacked = np.vstack([design * roots[:, None], ridge * np.eye(width)])
    # Unit columns keep the solver's rank test independent of their units.
    norms = np.linalg.norm(stacked, axis=0)
    norms[norms == 0] = 1
    return np.linalg.lstsq(stacked / norms, np.append(y * roots, np.zeros(width)))[0] / norms
