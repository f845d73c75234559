"""Designs of linear models, for the tests of the solvers."""

import numpy as np

from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.design import Design


def dense_design(basis, y, weight=None, offset=None, group=None):
    y = np.asarray(y, float).reshape(len(y), -1)
    return Design(
        Partitioned([Rows(basis, y, weight, offset=offset, group=group)]), lambda part: [part]
    )
