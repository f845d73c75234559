"""Reading tables."""

import numpy as np
import pandas as pd
import polars as pl

from mars.tables import check_target, check_weights, encode_labels, learn_schema


def mixed_columns(rows):
    rng = np.random.default_rng(0)
    shops = np.array([f"shop {i}" for i in range(5000)], dtype=object)
    return {
        "price": rng.lognormal(size=rows),
        "count": rng.poisson(3, rows),
        "shop": shops[rng.integers(0, len(shops), rows)],
        "sale": rng.random(rows) < 0.1,
        "time": rng.integers(0, 10**15, rows).astype("M8[us]"),
    }


TABLES = {
    "array row": lambda: np.ones((1, 10)),
    "array small": lambda: np.ones((1000, 10)),
    "array large": lambda: np.ones((1_000_000, 10)),
    "pandas wide": lambda: pd.DataFrame(np.ones((100, 10_000))).add_prefix("c"),
    "pandas row": lambda: pd.DataFrame(mixed_columns(1)),
    "pandas large": lambda: pd.DataFrame(mixed_columns(1_000_000)),
    "polars large": lambda: pl.DataFrame(mixed_columns(1_000_000)),
}


class Tables:
    params = (list(TABLES),)
    param_names = ("table",)

    def setup(self, table):
        self.X = TABLES[table]()
        self.schema, _ = learn_schema(self.X)

    def time_learn(self, table):
        learn_schema(self.X)

    def time_encode(self, table):
        self.schema.encode(self.X)


class TableMemory:
    params = (["array large", "pandas large"],)
    param_names = ("table",)

    def setup(self, table):
        self.X = TABLES[table]()

    def peakmem_learn(self, table):
        learn_schema(self.X)


class Vectors:
    def setup(self):
        self.values = np.linspace(1, 2, 1_000_000)
        self.labels = np.array(["no", "yes"], dtype=object)[np.arange(1_000_000) % 2]

    def time_target_weights_and_labels(self):
        check_target(self.values, len(self.values))
        check_weights(self.values, len(self.values))
        encode_labels(self.labels, len(self.labels))
