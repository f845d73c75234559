"""The held-out error of each size, with the whole search repeated in every fold."""

from dataclasses import replace
from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.splines.bounds import bounded_rules
from mars.splines.rows import Rows, SplineDesign
from mars.splines.selection import Selection, prepare, select_terms, trace_paths
from mars.splines.settings import Settings
from mars.stats.design import Block, predictor
from mars.stats.families import Family
from mars.stats.likelihood import row_count
from mars.tables import Schema


def choose_size_by_cv(
    rows: Rows, schema: Schema, selection: Selection, settings: Settings
) -> tuple[Selection, Floats]:
    """Return the selection at its best size, and each size's mean held-out deviance."""
    family, shares = selection.working.family, selection.working.scale**2
    sizes, forced = len(selection.backward.spent), selection.forward.forced
    losses, count = np.zeros(sizes), 0.0
    for training, held_out in settings.folds:
        binned, grid = prepare(rows.take(training), schema, settings)
        _, path = trace_paths(select_terms(binned, grid, family, replace(settings, verbose=False)))
        coefs = [path.coefs(size) for size in range(1, min(len(path.terms), sizes) + 1)]
        rules = bounded_rules(schema, grid, settings.extrapolation)
        design = SplineDesign(rows.take(held_out), path.terms[: len(coefs)], rules)
        fold, weight = design.total(partial(_deviances, family, coefs))
        losses += (fold @ shares)[np.minimum(np.arange(sizes), len(fold) - 1)]
        count += weight
    errors = np.where(np.isnan(losses), np.inf, losses) / count
    allowed = errors[forced - 1 : max(settings.max_final_terms or sizes, forced)]
    return selection._replace(size=forced + int(allowed.argmin())), errors


def _deviances(family: Family, models: list[Floats], block: Block) -> tuple:
    found = []
    for coefs in models:
        eta = predictor(block._replace(basis=block.basis[:, : len(coefs)]), coefs)
        found.append(family.deviance(eta, block.y, block.weight))
    return np.array(found), row_count(block.y, block.weight)
