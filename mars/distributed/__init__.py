"""Fits and predictions on Dask collections. Dask is imported only if the data are its."""

from typing import Any


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")
