"""The held-out error of each size, with the whole search repeated in every fold."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from mars.arrays import Floats
from mars.splines.bounds import bounded_rules
from mars.splines.rows import Rows, SplineDesign
from mars.splines.selection import Selection, prepare, select_terms
from mars.splines.settings import Settings
from mars.stats.design import Block
from mars.stats.likelihood import row_count
from mars.tables import Schema


def choose_size_by_cv(rows: Rows, schema: Schema, chosen: Selection, settings: Settings) -> Selection:
    family, scale = chosen.working.family, chosen.working.scale
    sizes = len(chosen.basis.terms)
    losses, count = np.zeros(sizes), 0.0
    for training, held_out in settings.folds:
        binned, grid = prepare(rows.take(training), schema, settings)
        path = select_terms(binned, grid, family, replace(settings, verbose=False)).backward_path
        duals = solve_triangular(path.factor, np.eye(len(path.terms)), lower=True).T

        def sums(block: Block, duals: Floats = duals, z: Floats = path.projections) -> tuple:
            eta = np.zeros(block.y.shape) + (0 if block.offset is None else block.offset[:, None])
            found = []
            for direction, projection in zip((block.basis @ duals).T, z, strict=True):
                eta += direction[:, None] * projection
                found.append(family.deviance(eta, block.y, block.weight) @ scale**2)
            return np.array(found), row_count(block.y, block.weight)

        rules = bounded_rules(schema, grid, settings.extrapolation)
        fold, weight = SplineDesign(rows.take(held_out), path.terms, rules).total(sums)
        losses += fold[np.minimum(np.arange(sizes), len(fold) - 1)]
        count += weight
    errors = np.where(np.isnan(losses), np.inf, losses) / count
    most = max(settings.max_final_terms or sizes, chosen.forced)
    size = chosen.forced + int(errors[chosen.forced - 1 : most].argmin())
    return chosen._replace(size=size, backward_path=replace(chosen.backward_path, cv_error=errors))
