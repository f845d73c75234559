"""The rows that a formula is fitted to, and the least-squares problem that stands in for them."""

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.families import Family


def working_problem(
    rows: Rows, family: Family, output: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the target and root weights of least squares that mimics the family.

    It does so near a formula's `output`, or without one, near the response itrows.
    """
    if family.least_squares or (output is None and family.link.name == "identity"):
        return rows.y - rows.offset, np.sqrt(rows.weight)
    if output is None:
        centre = np.average(np.abs(rows.y), weights=rows.weight)
        eta = family.link(0.8 * np.maximum(rows.y, 0) + 0.2 * centre)
    else:
        eta = output + rows.offset
    quadratic = family.quadratic(eta, rows.y)
    # Rows that this one formula happens to hit, or to put near zero, must not rule the rest.
    weights = np.minimum(
        quadratic.weight, np.quantile(quadratic.weight, 0.5 if family.robust else 0.95)
    )
    target = eta + quadratic.residual - rows.offset
    return target, np.sqrt(weights / weights.mean() * rows.weight)
