"""What it costs a model of a location and a scale that the scale is estimated."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.design import TINY, Design
from mars.stats.survival import LocationScale

_MOST_WIDENING = 2.0  # of the dispersion, as when half the rows' degrees of freedom are used


class _Shares(NamedTuple):
    """Each row's weighted share of the information. Arrays have shape (rows, outputs)."""

    rows: Rows
    eta: Floats
    exact: Floats
    on_scale: Floats  # on log(scale), beside what `exact` gives
    on_eta: Floats  # times the dispersion
    cross: Floats  # minus that between the two, times the dispersion

    def sums(self) -> tuple:
        return tuple(each.sum(axis=0) for each in (*self[2:], self.on_eta * self.eta))

    def line_sums(self, centre: Floats) -> tuple:
        distance = self.eta - centre
        return (self.on_eta * distance**2).sum(axis=0), (self.cross * distance).sum(axis=0)


def with_estimated_scale(
    family: LocationScale,
    covariance: Floats,
    rows: Partitioned,
    equation: Callable[[Floats], Floats],
    design_of: Callable[[Partitioned], Design],
    edf: float,
) -> tuple[LocationScale, Floats, Floats | float]:
    """Return the family with its `scale_errors`, a wider covariance, and the dispersion's bias.

    `covariance` takes the scale as known. The new one is its block of the inverse of the joint
    information. The bias is a factor: n / (n - edf) for exact normal rows, and more if fewer of
    them inform the scale.
    """
    if not family.free_shapes:
        return replace(family, scale_errors=()), covariance, 1.0
    scale, found = np.atleast_1d(family.scale), rows.map(partial(_shares, family, equation))
    exact, information, total, pull, eta = found.total(_Shares.sums)
    centre = eta / np.maximum(total, TINY)
    squares, products = found.total(lambda part: part.line_sums(centre))
    design = design_of(found.map(lambda part: part.rows._replace(y=part.cross)))
    (cross,) = design.total(lambda block: (block.y.T @ block.matrix,))
    cross /= scale[:, None] ** 2
    along = np.einsum("oij,oj->oi", covariance, cross)
    error = (exact + np.maximum(information - np.vecdot(along, cross), 0)) ** -0.5
    shift = along * error[:, None]
    # Eta's share of that shift is nearly a line in eta, since censoring follows the location.
    slope = error * products / np.where(squares > 1e-20 * total * centre**2, squares, np.inf)
    intercept = error * pull / np.maximum(total, TINY) - slope * centre
    errors = tuple(map(tuple, np.column_stack([error, intercept, slope]).tolist()))
    return (
        replace(family, scale_errors=errors),
        covariance + shift[:, :, None] * shift[:, None],
        1 / np.maximum(1 - 2 * edf * error**2, 1 / _MOST_WIDENING),
    )


def _shares(family: LocationScale, equation: Callable[[Floats], Floats], part: Rows) -> _Shares:
    scale, eta = np.asarray(family.scale), part.with_offset(equation(part.matrix))
    each = family.standardised(scale, eta, part)
    weight = 1.0 if part.weight is None else part.weight[:, None]
    information, z, slope = each.information * weight, each.by_scale, each.by_eta
    shares = information * z * z, information * slope**2, -scale * information * slope * z
    return _Shares(part, eta, each.is_exact * weight, *shares)
