"""Cutting a Dask table and its other arguments into the same partitions, to fit or to map over."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph

from mars.distributed import is_dask
from mars.partitioned import Partitioned
from mars.tables.table import as_array
from mars.tables.vectors import check_length
from mars.threads import Workers
lazy from mars.distributed.cluster import OnCluster, fetch, make_shard, share_out


class Cut(NamedTuple):
    """Rows that lie in consecutive blocks: each block's number, and its share of them."""

    spans: list[tuple[int, slice]]

    def take(self, blocks: Any) -> np.ndarray:
        found = [as_array(blocks[number], "a partition")[rows] for number, rows in self.spans]
        return found[0] if len(found) == 1 else np.concatenate(found)


class Layout:
    """The blocks of rows of a table X, then those of its Dask companions, in one list."""

    def __init__(self, X: Any, companions: dict[str, Any]) -> None:
        if getattr(X, "ndim", None) != 2:
            raise ValueError(
                "X must be a Dask array with 2 dimensions or a Dask DataFrame; got a "
                f"{type(X).__name__} with {getattr(X, 'ndim', 'no')}."
            )
        self.companions = companions
        self.blocks: list[Any] = []
        self.known_lengths: list[float] = []  # NaN where Dask does not know
        self.numbers: dict[str, range] = {}
        for name, data in {"X": X, **companions}.items():
            if is_dask(data):
                self._add(name, data)

    def _add(self, name: str, data: Any) -> None:
        if not getattr(data, "ndim", 0):
            raise TypeError(f"{name} must be a Dask array or frame with rows: compute it first.")
        # Optimised apart, X and y of one frame would each get a shuffle, and an order, of its own.
        if hasattr(data, "numblocks"):
            if max(data.numblocks[1:], default=1) > 1:
                data = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            blocks, lengths = list(data.to_delayed(optimize_graph=False).flat), data.chunks[0]
        else:
            blocks = data.to_delayed(optimize_graph=False)
            lengths = [np.nan] * len(blocks)
        self.numbers[name] = range(len(self.blocks), len(self.blocks) + len(blocks))
        self.blocks += blocks
        self.known_lengths += lengths

    def cuts(self, lengths: Sequence[int]) -> dict[int, list[Any]]:
        """For each block of X that has rows, return each companion's `Cut`, or its values."""
        edges = {
            name: np.cumsum([0, *(lengths[k] for k in numbers)])
            for name, numbers in self.numbers.items()
        }
        spans = {k: slice(*edges["X"][k : k + 2]) for k in self.numbers["X"] if lengths[k]}
        columns: list[list[Any]] = []
        for name, data in self.companions.items():
            if name in self.numbers:
                check_length(edges[name][-1], edges["X"][-1], name)
                first = self.numbers[name].start
                columns.append([_cut(first, edges[name], rows) for rows in spans.values()])
            elif data is not None and (values := as_array(data, name)).ndim:
                check_length(len(values), edges["X"][-1], name)
                columns.append([values[rows] for rows in spans.values()])
            else:
                columns.append([data] * len(spans))
        return {k: each for k, *each in zip(spans, *columns, strict=True)}


def _cut(first: int, edges: np.ndarray, rows: slice) -> Cut:
    blocks = range(edges.searchsorted(rows.start, "right") - 1, edges.searchsorted(rows.stop))
    return Cut(
        [
            (first + k, slice(max(rows.start - edges[k], 0), rows.stop - edges[k]))
            for k in blocks
            if edges[k] < edges[k + 1]
        ]
    )


def assembly(cuts: dict[int, list[Any]]) -> tuple[Callable[..., list[tuple]], list[int]]:
    """Return a function that makes (X, *companions) for each cut, and the blocks that it takes."""
    spans = (span for each in cuts.values() for c in each if isinstance(c, Cut) for span in c.spans)
    needed = sorted({*cuts, *(number for number, _ in spans)})
    return partial(_assemble, cuts, needed), needed


def _assemble(cuts: dict[int, list[Any]], needed: list[int], *values: Any) -> list[tuple]:
    blocks = dict(zip(needed, values, strict=True))
    return [
        (blocks[k], *(cut.take(blocks) if isinstance(cut, Cut) else cut for cut in each))
        for k, each in cuts.items()
    ]


def load_partitions(X: Any, companions: dict[str, Any], workers: Workers) -> Partitioned:
    """Compute the partitions, as tuples (X, *companions). Empty ones are left out."""
    layout, client = Layout(X, companions), getattr(get_scheduler(), "__self__", None)
    if client is None:
        blocks = dask.compute(*layout.blocks)
        build, needed = assembly(_nonempty(layout.cuts(list(map(len, blocks)))))
        return Partitioned(build(*(blocks[k] for k in needed)), workers)

    blocks = client.compute(layout.blocks, optimize_graph=False)
    lengths = fetch(client, client.map(len, blocks, pure=False))
    cuts = list(_nonempty(layout.cuts(lengths)).items())
    shares = share_out(client, [blocks[k] for k, _ in cuts], [lengths[k] for k, _ in cuts])
    shards = []
    for worker, share in sorted(shares.items(), key=lambda item: item[1]):
        build, needed = assembly(dict(cuts[k] for k in share))
        shards.append(make_shard(client, worker, build, *(blocks[k] for k in needed)))
    return OnCluster(client, shards, workers)


def _nonempty(cuts: dict[int, list[Any]]) -> dict[int, list[Any]]:
    if not cuts:
        raise ValueError("X is empty: it has 0 sample(s) while a minimum of 1 is required.")
    return cuts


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


def gather_blocks(function: Callable[[Any], Any], column: Any) -> list[Any]:
    """Return `function(block)` for each partition of a series or a frame."""
    return list(dask.compute(*map(dask.delayed(function), column.to_delayed())))


def _as_graph(column: Any) -> Any:
    """Dask would optimise a frame apart from the arrays that are computed with it."""
    if not is_dask(column) or isinstance(column, da.Array):
        return column
    return dask.delayed(np.concatenate)(column.to_delayed(optimize_graph=False))


def _apply(function: Callable, empty: np.ndarray, build: Callable, *blocks: Any) -> np.ndarray:
    X, *companions = build(*blocks)[0]
    return function(X, *companions) if len(X) else empty
