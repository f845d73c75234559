"""Fits and predictions on Dask collections. Only `partitions`, `cluster`, `lazy` import Dask."""

from typing import Any


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")
