"""The nested models of a pass: which features they use, and how each does on new rows."""

import numpy as np
from scipy.linalg import qr

from mars.arrays import Floats
from mars.explain.marginals import BLOCK_ROWS
from mars.explain.sums import columns_of, groups_of
from mars.rows import Rows
from mars.spline_equation import evaluate_terms
from mars.splines.complexity import family_gcv
from mars.splines.paths import PathScores, TermPath
from mars.splines.result import SplineFit


def path_scores(fit: SplineFit) -> PathScores:
    if fit.path_scores is not None:
        return fit.path_scores
    path, components = fit.backward_path, tuple(groups_of(fit.equation))
    size = min(fit.chosen_size, len(path.terms))
    return PathScores(
        feature_scores(fit),
        components,
        np.array([_gcv_without(fit, size, columns) for columns in components]),
    )


def feature_scores(fit: SplineFit) -> Floats:
    """Return each column's number of subsets, and its fall in GCV and in RSS, shape (3, columns).

    The subsets are the path's models up to the chosen one. Each credits all of its columns with
    its gain over the next smaller one, so a column gets the whole fall from its first entry on.
    """
    if fit.path_scores is not None:
        return fit.path_scores.features
    path, schema = fit.backward_path, fit.model.schema
    scores = np.zeros((3, len(schema.given.columns)))
    size = min(fit.chosen_size, len(path.terms))
    finite = np.minimum(path.gcv, path.gcv[np.isfinite(path.gcv)].max(initial=0))
    for k in range(size - 1, 0, -1):
        falls = finite[k - 1] - finite[size - 1], path.rss[k - 1] - path.rss[size - 1]
        scores[:, schema.sources(path.terms[k].columns)] = np.array([size - k, *falls])[:, None]
    return scores


def _gcv_without(fit: SplineFit, size: int, columns: tuple[int, ...]) -> float:
    """Return the GCV of this size, refitted without the terms on exactly these columns."""
    path = fit.backward_path
    gone = np.array([columns_of(term) == columns for term in path.terms[:size]])
    design, y = path.factor[:size, :size][~gone].T, path.projections[:size]
    lost = qr(design)[0][:, design.shape[1] :].T @ y
    rss = path.rss[size - 1] + (lost**2).sum(axis=0) @ path.shares
    edf = np.diff(path.complexity[:size], prepend=0)[~gone].sum()
    return float(family_gcv(fit.model.family, rss, edf, fit.n_rows))


def error_curves(fit: SplineFit, held_out: Rows | None) -> dict[tuple[str, str], Floats]:
    """Return the errors at each size, by the pass and the kind of error."""
    family, curves = fit.model.family, {}
    note = "" if family.least_squares else " (approximate)"  # see `TermPath`
    for stage, path in ("forward", fit.forward_path), ("backward", fit.backward_path):
        curves[stage, f"training{note}"] = path.rss / fit.n_rows
        curves[stage, f"GCV{note}"] = path.gcv
        if path.cv_error is not None:
            curves[stage, "cross-validated"] = path.cv_error
        if held_out is not None:
            curves[stage, "held out"] = _held_out_errors(path, fit, held_out)
    return curves


def _held_out_errors(path: TermPath, fit: SplineFit, held_out: Rows) -> Floats:
    """Return the mean deviance of a row at each size, under the equation's rules and bounds."""
    equation, count, outputs = fit.equation, len(path.terms), held_out.y.shape[1]
    coefs = np.zeros((count, outputs, count))
    for size in range(1, count + 1):
        coefs[size - 1, :, :size] = path.coefs(size).T
    errors, shares = np.zeros(count), path.shares
    families = [path.family(fit.model.family, size) for size in range(1, count + 1)]
    for start in range(0, len(held_out.y), BLOCK_ROWS):
        block = held_out.take(slice(start, start + BLOCK_ROWS))
        basis = evaluate_terms(path.terms, equation.rules, block.matrix)
        etas = (coefs.reshape(-1, count) @ basis.T).reshape(count, outputs, -1)
        np.clip(etas, equation.floor[:, None], equation.ceiling[:, None], out=etas)
        pairs = zip(families, etas, strict=True)
        errors += [each.deviance(block.with_offset(e.T), block) @ shares for each, e in pairs]
    return errors / len(held_out.y)
