"""Applying a function of rows to a Dask table, lazily."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from mars.distributed import is_dask
from mars.distributed.partitions import Layout, assembly


def map_rows(
    function: Callable[..., np.ndarray], example: np.ndarray, X: Any, companions: dict[str, Any]
) -> da.Array:
    """Return `function(X, *companions)`, with a chunk for each partition of X.

    `example` is a result, which gives the dtype and the shape of a row.
    """
    layout, empty = Layout(X, companions), example[:0]
    lengths: Any = layout.known_lengths
    if any(is_dask(data) or np.ndim(data) for data in companions.values()):
        if np.isnan(lengths).any():  # rows can be paired only once they are counted
            lengths = dask.compute(*map(dask.delayed(len), layout.blocks))
        cuts = layout.cuts(lengths)
    else:
        cuts = {k: list(companions.values()) for k in layout.numbers["X"]}
    shared = dask.delayed(partial(_apply, function, empty), traverse=False)
    chunks = []
    for k in layout.numbers["X"]:
        if k not in cuts:
            chunks.append(da.from_array(empty, chunks=-1))
            continue
        build, needed = assembly({k: cuts[k]})
        result = dask.delayed(_call)(shared, build, *(layout.blocks[n] for n in needed))
        chunks.append(da.from_delayed(result, (lengths[k], *empty.shape[1:]), meta=empty))
    return da.concatenate(chunks)


def _call(apply: Callable[..., np.ndarray], build: Callable[..., Any], *blocks: Any) -> np.ndarray:
    return apply(*build(*blocks)[0])


def _apply(
    function: Callable[..., np.ndarray], empty: np.ndarray, X: Any, *rest: Any
) -> np.ndarray:
    return function(X, *rest) if len(X) else empty
