"""What the nested models of a pass say: which features matter, and how each size does on new rows."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from mars.arrays import Floats
from mars.explain.marginals import BLOCK_ROWS
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.stats.families import Family
from mars.terms import Term


class Path(Protocol):
    """The model of size k has `terms[:k]`, and entry k - 1 of each array."""

    @property
    def terms(self) -> Sequence[Term]: ...
    @property
    def rss(self) -> Floats: ...
    @property
    def gcv(self) -> Floats: ...
    def coefs(self, size: int) -> Floats: ...


def path_importances(path: Path, size: int, n_columns: int) -> Floats:
    """Return each column's number of subsets, and its fall in GCV and in RSS, shape (3, columns).

    The subsets are the path's models of up to `size` terms. Each credits all of its columns with
    its gain over the next smaller one, so a column gets the whole fall from its first entry on.
    """
    scores = np.zeros((3, n_columns))
    gcv = np.where(np.isfinite(path.gcv), path.gcv, path.gcv[np.isfinite(path.gcv)].max(initial=0))
    for k in range(size - 1, 0, -1):
        falls = gcv[k - 1] - gcv[size - 1], path.rss[k - 1] - path.rss[size - 1]
        scores[:, list(path.terms[k].columns)] = np.array([size - k, *falls])[:, None]
    return scores


def held_out_errors(
    path: Path,
    equation: SplineEquation,
    family: Family,
    matrix: Floats,
    y: Floats,
    offset: Floats | None,
) -> Floats:
    """Return the mean deviance of a row at each size, under the equation's rules and bounds."""
    count = len(path.terms)
    coefs = np.zeros((count, y.shape[1], count))
    for size in range(1, count + 1):
        coefs[size - 1, :, :size] = path.coefs(size).T
    errors = np.zeros(count)
    for start in range(0, len(matrix), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        basis = evaluate_terms(path.terms, equation.rules, matrix[rows])
        etas = (coefs.reshape(-1, count) @ basis.T).reshape(count, y.shape[1], -1)
        np.clip(etas, equation.floor[:, None], equation.ceiling[:, None], out=etas)
        if offset is not None:
            etas += offset[rows]
        errors += [family.deviance(eta.T, y[rows]).sum() for eta in etas]
    return errors / len(matrix)
