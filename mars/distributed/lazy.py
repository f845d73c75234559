"""Applying a function of rows to a Dask table, lazily."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from mars.distributed import is_dask
from mars.distributed.layout import Layout, assembly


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
    shared, results = dask.delayed(partial(_apply, function, empty), traverse=False), []
    for k in layout.numbers["X"]:
        if k in cuts:
            build, needed = assembly({k: cuts[k]})
            results.append(dask.delayed(call)(shared, build, *(layout.blocks[n] for n in needed)))
        else:
            results.append(dask.delayed(empty))
    # Not by concatenation, which drops empty chunks and so would not line up with X.
    name, corner = f"mars-{uuid4().hex}", (0,) * (empty.ndim - 1)
    layer: Any = {(name, k, *corner): result.key for k, result in enumerate(results)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=results)
    chunks = tuple(lengths[: len(results)]), *((width,) for width in empty.shape[1:])
    return da.Array(graph, name, chunks, meta=empty)


def compute_together(*columns: Any) -> tuple[Any, ...]:
    """Bring columns into memory, all in one run, so that their rows stay paired."""
    return dask.compute(*map(_as_graph, columns), traverse=False, optimize_graph=False)


def _as_graph(column: Any) -> Any:
    """Dask would optimise a frame apart from the arrays that are computed with it."""
    if not is_dask(column) or isinstance(column, da.Array):
        return column
    return dask.delayed(np.concatenate)(column.to_delayed(optimize_graph=False))


def _apply(function: Callable, empty: np.ndarray, build: Callable, *blocks: Any) -> np.ndarray:
    X, *companions = build(*blocks)[0]
    return function(X, *companions) if len(X) else empty
