"""The rows that a formula is fitted to, and the least-squares problem that stands in for them."""

from typing import NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.stats.families import Family


class Sample(NamedTuple):
    matrix: Floats
    y: Floats
    weight: Floats  # all positive
    offset: Floats

    @classmethod
    def of(
        cls, matrix: Floats, y: Floats, weight: Floats | None, offset: Floats | None
    ) -> "Sample":
        """Fill in the defaults. Rows of zero weight go, since a formula need not hold there."""
        weight = np.ones(len(y)) if weight is None else weight
        offset = np.zeros(len(y)) if offset is None else offset
        sample = cls(np.asarray(matrix, float), np.ascontiguousarray(y), weight, offset)
        return sample if weight.all() else sample.take(weight.nonzero()[0])

    @property
    def total_weight(self) -> float:
        return float(self.weight.sum())

    def take(self, rows: Ints | slice) -> "Sample":
        return Sample(*(array[rows] for array in self))

    def shuffled(self, most: int, rng: np.random.Generator) -> "Sample":
        """Return up to `most` rows in random order."""
        return self.take(rng.choice(len(self.y), min(most, len(self.y)), replace=False))

    def working(self, family: Family, output: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the target and root weights of least squares that mimics the family.

        It does so near a formula's `output`, or without one, near the response itself.
        """
        if family.least_squares or (output is None and family.link.name == "identity"):
            return self.y - self.offset, np.sqrt(self.weight)
        if output is None:
            centre = np.average(np.abs(self.y), weights=self.weight)
            eta = family.link(0.8 * np.maximum(self.y, 0) + 0.2 * centre)
        else:
            eta = output + self.offset
        quadratic = family.quadratic(eta, self.y)
        # Rows that this one formula happens to hit, or to put near zero, must not rule the rest.
        weights = np.minimum(
            quadratic.weight, np.quantile(quadratic.weight, 0.5 if family.robust else 0.95)
        )
        target = eta + quadratic.residual - self.offset
        return target, np.sqrt(weights / weights.mean() * self.weight)
