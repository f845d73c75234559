"""What chance gives a term: the variance of its score, Σ_g (Σ_{i∈g} qᵢ sᵢ)².

q is the term's unit direction, s the rows' scores, and g a cluster of rows that err together. With
a row a cluster, this covers uneven noise, weights, overdispersion and skew. The same matrix gives
the charges of a search and the standard errors. The rows are residual rows, as in `dependence`.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dtrtri

from mars._core import add_by_cell
from mars.arrays import Bools, Floats
from mars.partitioned import add_up
from mars.rows import Rows
from mars.stats.dependence import Dependence, cells_of
from mars.stats.design import Design

# The trust in the rows' own scores during a search, which favours the terms for which they are
# least typical.
SEARCH_TRUST = 0.5
_EVEN_KURTOSIS = 4.0  # normal noise has 3
_PLAIN_EFFECT = 1.25  # of weights on chance gains, up to which they need no correction
_CLUSTERS_A_TERM = 5  # at which their own sums and the even errors deserve equal weight
_BLOCK_REACHES = 8  # the length of a block of an order whose errors are summed
_NARROW = 4.0  # standard errors, up to which a term only narrowly got in


class ScoreMoments(NamedTuple):
    """Sums over the observations, and over the outputs."""

    squares: float  # of the scores
    information: float
    pearson: float  # the squared scores over their information
    fourth: float  # the squares of those
    observations: float

    @property
    def variance(self) -> float:
        """The variance of a typical term's score."""
        return self.squares / max(self.information, 1e-300)

    def is_even(self, nominal: float) -> bool:
        """Say whether every term's score has about the `nominal` variance."""
        kurtosis_is_low = self.fourth * self.observations <= _EVEN_KURTOSIS * self.pearson**2
        return kurtosis_is_low and self.variance <= _PLAIN_EFFECT * nominal


@np.errstate(over="ignore")  # where a mean has all but vanished, an infinite kurtosis is right
def score_moments(residuals: Rows) -> tuple:
    """Return the fields of `ScoreMoments`."""
    weight, pearson = residuals.weight, np.einsum("ij,ij->i", residuals.y, residuals.y)
    if weight is None:
        total = pearson.sum()
        return total, len(pearson), total, pearson @ pearson, len(pearson)
    pearson *= weight
    each = residuals.per_observation(pearson)
    return each @ weight, weight.sum(), pearson.sum(), each @ pearson, residuals.total_count


def score_covariance(
    design: Design,
    gram: Floats,
    dependences: Sequence[Dependence],
    variance: float,
    trust: float | None = None,
) -> Floats:
    """Return the covariance of the scores of the columns, whose Gram matrix is `gram`.

    The clusters' own sums are a rough guide for a term that rests on few of them, and are zero
    where a term fits one alone. So they get the weight `trust`. The rest goes to errors of one
    `variance`, with the correlations of the `dependences`.
    """
    own = design._replace(rows=design.rows.map(_weighted_by_scores)).gram()
    job = partial(_cell_sums, design.blocks, dependences)
    cells = design.rows.reduce(job, add_up) if dependences else ()
    (units,) = design.rows.total(lambda part: (part.total_count,))
    size, expected, observed = len(gram), gram.copy(), own.copy()
    for dependence, roots, scores in zip(dependences, cells[::2], cells[1::2], strict=True):
        half = roots[:-1].T @ dependence.spread(roots[:-1])
        expected += half + half.T - dependence.share * gram
        if dependence.kind == "subjects" and dependences[0].kind == "groups":
            continue  # the groups' sums hold theirs
        scores = scores[:, :-1]
        units = min(units, np.count_nonzero(scores.any(axis=(0, 2))))
        scores = scores.reshape(-1, size)  # the outputs one after another
        observed += scores.T @ scores - own
    if trust is None:
        trust = units / (units + _CLUSTERS_A_TERM * size)
    return trust * observed + (1 - trust) * variance * expected


def _scores(rows: Rows) -> Floats:
    return rows.y if rows.weight is None else rows.y * rows.weight[:, None]


def _weighted_by_scores(part: Rows) -> Rows:
    scores = _scores(part)
    return part._replace(weight=part.per_observation(np.einsum("ij,ij->i", scores, scores)))


def _cell_sums(
    blocks: Callable[[Rows], Iterable[Rows]],
    dependences: Sequence[Dependence],
    parts: list[Any],
    workers: Any,
) -> tuple:
    """Return for each dependence the columns' sums by cell, and each output's scores by cluster.

    The clusters of an order are blocks of its cells. The last cell or cluster is for rows without
    a place. The sums are large, so all parts add to the same arrays, and take their turns.
    """
    lengths = [1 + int(_BLOCK_REACHES * d.reach / d.step) if d.step else 1 for d in dependences]
    sums: list[Floats] = []
    for block in (block for part in parts for block in blocks(part)):
        roots = np.ones(len(block.y)) if block.weight is None else np.sqrt(block.weight)
        roots = roots if block.counts is None else roots * np.sqrt(block.counts)
        scores, size = _scores(block).T, block.matrix.shape[1]
        for k, (dependence, length) in enumerate(zip(dependences, lengths, strict=True)):
            cells, count = cells_of(dependence, block), -(-dependence.cells // length)
            if len(sums) == 2 * k:
                sums += (
                    np.zeros((dependence.cells + 1, size)),
                    np.zeros((len(scores), count + 1, size)),
                )
            add_by_cell(sums[2 * k], cells, block.matrix, roots)
            clusters = np.where(cells < dependence.cells, cells // length, count)
            for totals, own in zip(sums[2 * k + 1], scores, strict=True):
                add_by_cell(totals, clusters, block.matrix, own)
    return tuple(sums)


def with_score_covariance(
    covariance: Floats, relative: Floats, gram: Floats, least: float = 0.0
) -> Floats:
    """Turn covariances that take the scores' to be `gram` into those for `relative`.

    For the inverse of `gram` this is the sandwich. It also serves a shrunk or constrained fit.
    In no direction is the variance multiplied by less than `least`.
    """
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    unit = np.outer(scale, scale)
    factor, failed = dpotrf(gram * unit + 1e-11 * np.eye(len(gram)), lower=1, clean=1)
    if failed or not np.isfinite(relative).all():
        return covariance
    whiten = dtrtri(factor, lower=1)[0]
    excess, axes = np.linalg.eigh(whiten @ ((relative - gram) * unit) @ whiten.T)
    root = (axes * np.sqrt(np.maximum(1 + excess, least))) @ axes.T
    change = scale[:, None] * (whiten.T @ root @ factor.T) / scale
    return change @ covariance @ change.T


def with_selection(covariance: Floats, searched: Bools, factor: float) -> Floats:
    """Multiply the variance along the directions that only the `searched` columns span.

    `factor` is their degrees of freedom, the search's included, over their number. A column that
    was given keeps its standard error, but for what it shares with those. 1 / `factor` undoes it.
    """
    if factor == 1 or not searched.any():
        return covariance
    if searched.all():
        return factor * covariance
    result, given = covariance * factor, np.flatnonzero(~searched)
    for own, whole in zip(result, covariance, strict=True):
        # What the given columns would have alone is the Schur complement of the others.
        rows = whole[searched]
        cross = rows[:, given]
        _, solved, failed = dposv(rows[:, searched], cross)
        if not failed:
            own[given[:, None], given] -= (factor - 1) * (whole[given][:, given] - cross.T @ solved)
    return result


def with_narrow_selection(covariance: Floats, coefs: Floats, excess: Any) -> Floats:
    """Widen along each term that only narrowly got in: another sample might have lacked it.

    The `coefs` are the last parameters, and `excess` is the degrees of freedom of each one's
    search. A clear term is in every sample, and keeps nearly its plain error.
    """
    own = slice(len(covariance) - len(coefs), None)
    squares = np.maximum(coefs**2 / _NARROW**2, covariance.diagonal()[own]).clip(1e-300)
    return covariance + (covariance[:, own] * (excess / squares)) @ covariance[own]
