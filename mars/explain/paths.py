"""The nested models of a pass: which features they use, and how each does on new rows."""

import numpy as np
from scipy.linalg import qr

from mars.arrays import Floats
from mars.explain.marginals import BLOCK_ROWS
from mars.explain.sums import columns_of
from mars.rows import Rows
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.splines.complexity import gcv
from mars.splines.paths import TermPath
from mars.stats.families import Family


def path_importances(path: TermPath, size: int, n_columns: int) -> Floats:
    """Return each column's number of subsets, and its fall in GCV and in RSS, shape (3, columns).

    The subsets are the path's models of up to `size` terms. Each credits all of its columns with
    its gain over the next smaller one, so a column gets the whole fall from its first entry on.
    """
    scores = np.zeros((3, n_columns))
    finite = np.minimum(path.gcv, path.gcv[np.isfinite(path.gcv)].max(initial=0))
    for k in range(size - 1, 0, -1):
        falls = finite[k - 1] - finite[size - 1], path.rss[k - 1] - path.rss[size - 1]
        scores[:, list(path.terms[k].columns)] = np.array([size - k, *falls])[:, None]
    return scores


def gcv_without(path: TermPath, size: int, columns: tuple[int, ...], rows: float) -> float:
    """Return the GCV of this size, refitted without the terms on exactly these columns."""
    gone = np.array([columns_of(term) == columns for term in path.terms[:size]])
    design, y = path.factor[:size, :size][~gone].T, path.projections[:size]
    lost = qr(design)[0][:, design.shape[1] :].T @ y
    rss = path.rss[size - 1] + (lost**2).sum(axis=0) @ path.shares
    edf = np.diff(path.complexity[:size], prepend=0)[~gone].sum()
    return float(gcv(np.array([rss]), np.array([edf]), rows)[0])


def held_out_errors(
    path: TermPath,
    equation: SplineEquation,
    family: Family,
    held_out: Rows,
) -> Floats:
    """Return the mean deviance of a row at each size, under the equation's rules and bounds."""
    count, matrix, y, offset = len(path.terms), held_out.matrix, held_out.y, held_out.offset
    coefs = np.zeros((count, y.shape[1], count))
    for size in range(1, count + 1):
        coefs[size - 1, :, :size] = path.coefs(size).T
    errors, shares = np.zeros(count), path.shares
    for start in range(0, len(matrix), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        basis = evaluate_terms(path.terms, equation.rules, matrix[rows])
        etas = (coefs.reshape(-1, count) @ basis.T).reshape(count, y.shape[1], -1)
        np.clip(etas, equation.floor[:, None], equation.ceiling[:, None], out=etas)
        if offset is not None:
            etas += offset[rows]
        errors += [family.deviance(eta.T, y[rows]) @ shares for eta in etas]
    return errors / len(matrix)
