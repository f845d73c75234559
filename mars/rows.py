"""The container in which rows reach every fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats, Ints


class Rows(NamedTuple):
    """Some rows of a regression problem. Each field but the last has one entry a row, or is None.

    A new field for each row goes before `bins`: it is then split, sampled and sent to workers
    with the others.
    """

    matrix: Any  # the encoded table or the values of a basis; before reading, X as it was given
    y: Any  # the response, shaped like the linear predictor
    weight: Any = None  # how much each row counts in the loss
    counts: Floats | None = None  # how many observations each row stands for, if not one
    offset: Any = None
    group: Any = None  # its noise group: 0, 1, ...
    cluster: Any = None  # the key of the user's group; in a fit, the cell of its group or copies
    subject: Any = None  # the cell of the subject that was recognised
    place: Any = None  # its cell along the order in which errors run
    censored: Any = None  # int8: 1 if the true value is larger than y, -1 if smaller, else 0
    bins: Any = None  # the rows' places on a grid of knots, which a selection does not keep

    @property
    def total_weight(self) -> float:
        return float(len(self.y) if self.weight is None else self.weight.sum())

    @property
    def total_count(self) -> float:
        return float(len(self.y) if self.counts is None else self.counts.sum())

    def take(self, index: Ints | slice) -> Rows:
        return Rows(*[field if field is None else field[index] for field in self[:-1]])

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        fields = list(zip(*parts, strict=True))[:-1]
        return cls(*[None if each[0] is None else np.concatenate(each) for each in fields])

    def shuffled(self, most: int, rng: np.random.Generator) -> Rows:
        """Return up to `most` rows in random order."""
        return self.take(rng.choice(len(self.y), min(most, len(self.y)), replace=False))

    def with_offset(self, eta: Floats) -> Floats:
        if self.offset is None:
            return eta
        return eta + (self.offset if eta.ndim == 1 else self.offset[:, None])

    def per_observation(self, values: Floats) -> Floats:
        """Divide each row's value among the observations that the row stands for."""
        return values if self.counts is None else values / (self.counts + 1e-300)
