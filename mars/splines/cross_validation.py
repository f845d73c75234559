"""The held-out error of each size, with the whole search repeated in every fold."""

from dataclasses import replace
from functools import partial

import numpy as np

from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.design import spline_design
from mars.splines.estimation.bounds import bounded_rules
from mars.splines.selection import Selection, prepare, select_terms, trace_paths
from mars.splines.working import start_working
from mars.stats.design import predictor
from mars.stats.families import Family


def choose_size_by_cv(rows: Partitioned, selection: Selection) -> Selection:
    """Return the selection at its best size, with each size's mean held-out deviance."""
    working, backward = selection.working, selection.backward
    sizes, forced = len(backward.edf), backward.forced
    family, settings = working.family, replace(working.settings, verbose=False)
    losses, count = np.zeros(sizes), 0.0
    for training, held_out in settings.folds:
        training, grid = prepare(_taken(rows, training), working.grid.schema, settings)
        _, path = trace_paths(select_terms(start_working(training, grid, family, settings)))
        coefs = [path.coefs(size) for size in range(1, min(len(path.terms), sizes) + 1)]
        rules = bounded_rules(grid, settings.extrapolation)
        design = spline_design(_taken(rows, held_out), path.terms[: len(coefs)], rules)
        fold, weight = design.total(partial(_deviances, family, coefs))
        losses += (fold @ working.scale**2)[np.minimum(np.arange(sizes), len(fold) - 1)]
        count += weight
    errors = np.where(np.isnan(losses), np.inf, losses) / count
    allowed = errors[forced - 1 : max(settings.max_final_terms or sizes, forced)]
    backward = replace(backward, size=forced + int(allowed.argmin()))
    return selection._replace(backward=backward, cv_error=errors)


def _taken(rows: Partitioned, index: Ints) -> Partitioned:
    return Partitioned([rows.whole.take(index)], rows.workers).split()  # type: ignore[union-attr]


def _deviances(family: Family, models: list[Floats], block: Rows) -> tuple:
    found = []
    for coefs in models:
        eta = predictor(block._replace(matrix=block.matrix[:, : len(coefs)]), coefs)
        found.append(family.deviance(eta, block))
    return np.array(found), block.total_weight
