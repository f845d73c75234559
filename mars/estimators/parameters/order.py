"""The classifier's `ordered` parameter."""

from typing import Any

import numpy as np

from mars.distributed import is_dask
from mars.tables.order import declared_ranks
from mars.tables.table import listed
lazy from mars.distributed.layout import gather_blocks


def read_order(ordered: Any, y: Any, classes: np.ndarray) -> tuple[int, ...] | None:
    """Return the positions in `classes` from the lowest to the highest, or None for no order."""
    labels = classes.tolist()
    if _takes_declared(ordered):
        order = declared_order(y)
        if order is None and not isinstance(ordered, str):
            order = labels
    elif isinstance(ordered, bool | np.bool_):
        order = None
    elif np.iterable(ordered) and not isinstance(ordered, str | set | frozenset):
        order = list(ordered)
    else:
        raise ValueError(
            "ordered must be 'auto', True, False, or the labels from the lowest to the highest; "
            f"got {ordered!r}."
        )
    if order is None:
        return None
    if faults := [label for label in labels if order.count(label) != 1]:
        raise ValueError(f"ordered must name each class of y once, but not so: {listed(faults)}.")
    return tuple(labels.index(label) for label in order if label in labels)


def pinned_order(ordered: Any, y: Any) -> Any:
    """Return the value of `ordered` that does on plain labels what this one does on y."""
    return (_takes_declared(ordered) and declared_order(y)) or ordered


def declared_order(y: Any) -> list[Any] | None:
    """Return the labels of an ordered category from the lowest up, or None for any other y."""
    if not is_dask(y):
        parts = [declared_ranks(y)]
    elif declared_ranks(y._meta) is None:
        return None
    else:  # Dask may not know the categories
        parts = gather_blocks(declared_ranks, y)
    if None in parts:
        return None
    pairs = {pair for part in parts for pair in (part or {}).items()}
    ranks = dict(pairs)
    if not len(pairs) == len(ranks) == len(set(ranks.values())):
        raise ValueError("The parts of y declare different orders. Give the order as `ordered`.")
    return sorted(ranks, key=ranks.__getitem__)


def _takes_declared(ordered: Any) -> bool:
    if isinstance(ordered, str):
        return ordered == "auto"
    return isinstance(ordered, bool | np.bool_) and bool(ordered)
