"""The errors of a formula or a polynomial, whose rows are in memory and have one response."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import expit

from mars.arrays import Bools, Floats
from mars.model import Model
from mars.partitioned import Partitioned
from mars.reading import Description
from mars.residuals import residual_rows, weighting_of, with_errors
from mars.rows import Rows
from mars.stats.copies import first_copies
from mars.stats.correlation import measured
from mars.stats.dependence import Dependence, blocks_of, standardised, with_clusters
from mars.stats.design import TINY, Design
from mars.stats.errors import Errors
from mars.stats.recognition import NEARLY_EXACT, declared, recognised, sample_of
from mars.stats.sandwich import (
    SEARCH_TRUST,
    ScoreMoments,
    score_covariance,
    score_moments,
    with_selection,
)
from mars.stats.subjects import repeat_enough, subjects_differ

Columns = Callable[[Floats], Floats]  # of the table

_STRETCHES = 10  # of an order, dealt to two halves in turn, so that each half spans its range
_LEAST_FREE = 0.01  # of a row's variance: a residual that keeps less says nothing of the error
_COLLINEAR = 1e-9  # a smaller share of a covariance is too inexact to divide by
_BLOCK_ROWS = 4096
_WILD = 3.0  # mean absolute errors, near which they level off: one wild row is no shared error
_CHOICE_DOF = 2  # the best of many elements errs about as much as two fitted parameters


@dataclass(frozen=True, eq=False)
class ErrorStudy:
    """The rows of a fit, and what is known of how they err together."""

    rows: Partitioned  # one part, with the cells of the dependences
    sample: Rows
    about: Description
    dependences: tuple[Dependence, ...]
    automatic: bool
    frequencies: bool

    @classmethod
    def of(
        cls, whole: Rows, about: Description, dependence: int | str | None, frequencies: bool
    ) -> Self:
        """Take rows of positive weight, with a flat y."""
        rows = Partitioned([whole._replace(y=whole.y[:, None])])
        sample = sample_of(rows)
        rows, known = declared(rows, sample, dependence, frequencies)
        return cls(rows, sample, about, known, dependence == "auto", frequencies)

    def recognising(self, model: Model, rsq: float, spent: Floats | None = None) -> Self:
        """Add the dependences that the model's residuals show. `spent` is as in `recognised`."""
        if not self.automatic:
            return self
        residuals, exact = _residuals(model, self.sample), 1 - rsq < NEARLY_EXACT
        rows, found = recognised(self.rows, residuals, model.schema, self.dependences, spent, exact)
        if not found and not exact and (columns := _levels_that_differ(residuals)):
            rows, levels = with_clusters(rows, "subjects", columns)
            found = (levels,)
        return self if found == self.dependences else replace(self, rows=rows, dependences=found)

    def measuring(self, model: Model) -> Self:
        """Take the strength of the dependences from the model's residuals."""
        if not self.dependences:
            return self
        residuals = self.rows.map(partial(_residuals, model))
        lost = float(np.clip(1 - model.residual_dof / self.rows.parts[0].total_count, 0, 0.5))
        found = measured(self.dependences, residuals, lost)
        return replace(self, dependences=found)

    def halves(self) -> Bools | None:
        return halves(self.rows.parts[0], self.dependences)

    def with_errors(self, model: Model, searched: Bools, search_factor: float = 1.0) -> Model:
        """Return the model with its `errors`, as `residuals.with_errors` does."""
        unit = self.about.weight_unit
        weighting = weighting_of(self.sample, model.equation, model.family, unit, self.frequencies)
        design_of = partial(_design, model.equation.jacobian)
        found = with_errors(model, self.rows, design_of, self.dependences, weighting, searched, 1.0)
        if found.errors and found.errors.dependences and model.family.has_dispersion:
            # A parameter that follows errors which rows share takes more than one row's worth.
            taken = _trace_of_ratio(found.covariance[0], model.covariance[0]) - len(searched)
            found = with_fewer_dof(found, min(max(taken, 0), model.residual_dof / 2))
        if search_factor == 1:
            return found
        return replace(found, covariance=with_selection(found.covariance, searched, search_factor))

    def is_plain(self, model: Model) -> bool:
        """Say whether chance gives every term what the model's family expects."""
        if self.dependences:
            return False
        residuals = _residuals(model, self.rows.parts[0])
        moments = ScoreMoments(*score_moments(residuals))
        return model.family.are_labels(self.rows.parts[0]) or moments.is_even(1.0)

    def score_covariance(
        self, model: Model, columns: Columns, trust: float | None = None
    ) -> tuple[Floats, Floats]:
        """Return the covariance of the columns' scores in units of the noise, and their Gram."""
        rows = _studentised(model, _residuals(model, self.rows.parts[0]))
        design = _design(columns, Partitioned([rows]))
        gram, variance = design.gram(), ScoreMoments(*score_moments(rows)).variance
        return score_covariance(design, gram, self.dependences, variance, trust), gram

    def inflations(self, model: Model, directions: Columns, prices: Floats | float) -> Floats:
        """Return the factor on the price, in nats, of a step in each direction.

        It is the variance of the step's score over the family's. But a step that is left out also
        raises the dispersion, and so gains only n/2 · log(1 + z²/n) for its z-score. The price
        bends likewise, with n the independent observations.
        """
        covariance, gram = self.score_covariance(model, directions, SEARCH_TRUST)
        ratios = covariance.diagonal() / np.maximum(gram.diagonal(), TINY)
        ratios = np.where(np.isfinite(ratios), np.maximum(ratios, 1), 1)
        if not model.family.has_dispersion:
            return ratios
        shared = np.minimum(ratios, Errors(self.dependences).effect)
        rise = 2 * shared * np.maximum(np.abs(prices), 1) / self.rows.parts[0].total_count
        return shared * (1 + np.log1p((1 - ratios / shared) * np.expm1(-rise)) / rise)


def halves(cells: Rows, dependences: Sequence[Dependence]) -> Bools | None:
    """Return a mask of half the rows that keeps those which err together, if any do."""
    blocks = blocks_of(cells, dependences, _STRETCHES)
    return None if blocks is None else blocks % 2 == 0


def _levels_that_differ(residuals: Rows) -> tuple[int, ...]:
    """Return a column, such as a day, whose rows of one value share an error; or nothing.

    Splines would learn such levels one by one, but a formula cannot.
    """
    ordered = np.sort(residuals.matrix.T)
    distinct = 1 + (ordered[:, 1:] > ordered[:, :-1]).sum(axis=1)
    repeat = repeat_enough(len(residuals.y), distinct, 1.0)
    if len(repeat) < 2 or not repeat.any():
        return ()
    table, errors = first_copies(np.asarray(residuals.matrix, float), standardised(residuals)[0])
    errors = np.tanh(errors / (_WILD * np.abs(errors).mean() + TINY))
    errors, none = errors - errors.mean(), np.zeros(len(repeat), bool)
    columns = ((j,) for j in np.flatnonzero(repeat).tolist())
    return next((j for j in columns if subjects_differ(table, errors, j, none, 0.0 * none)), ())


def _design(columns: Columns, rows: Partitioned) -> Design:
    def blocks(part: Rows) -> Iterator[Rows]:
        for start in range(0, len(part.y), _BLOCK_ROWS):
            block = part.take(slice(start, start + _BLOCK_ROWS))
            yield block._replace(matrix=columns(block.matrix))

    return Design(rows, blocks)


def _residuals(model: Model, rows: Rows) -> Rows:
    return residual_rows(model.equation, model.family, model.score_variance, rows)


def _studentised(model: Model, residuals: Rows) -> Rows:
    """Give back to each residual the share that the fit took, by the row's leverage.

    A row that the model passes through hides its error, which may be as large as any other.
    """
    weight = (
        1.0 if residuals.weight is None else residuals.per_observation(residuals.weight)[:, None]
    )
    free = 1 - weight * model.eta_variance(residuals.matrix) / model.score_variance
    errors = residuals.y / np.sqrt(np.maximum(free, _LEAST_FREE))
    if (hidden := free < _LEAST_FREE).any():
        largest = (weight * errors**2).max(where=~hidden, initial=0)
        errors = np.where(hidden, np.sqrt(largest / np.maximum(weight, TINY)), errors)
    return residuals._replace(y=errors)


def _trace_of_ratio(above: Floats, below: Floats) -> float:
    scale = np.sqrt(np.maximum(below.diagonal(), TINY))
    above, below = (each / scale / scale[:, None] for each in (above, below))
    if not (np.isfinite(above).all() and np.isfinite(below).all()):
        return 0.0
    return float(np.vdot(np.linalg.pinv(below, _COLLINEAR, hermitian=True), above))


def with_fewer_dof(model: Model, taken: float) -> Model:
    """Return the model with its dispersion estimated on fewer degrees of freedom."""
    dof = max(model.residual_dof - taken, 1.0)
    growth = model.residual_dof / dof if model.family.has_dispersion else 1.0
    fewer = replace(model, dispersion=model.dispersion * growth, residual_dof=dof)
    return replace(
        fewer, covariance=model.covariance * (fewer.score_variance / model.score_variance)
    )


def search_dof(choices: float, size: float, count: float) -> float:
    """Return what a search's `choices` add to the `size` parameters of a fit to `count` rows."""
    return max(min(_CHOICE_DOF * choices, count / 2 - size), 0.0)


def optimism(log_likelihoods: Floats, log_posteriors: Floats) -> Floats:
    """Return the nats by which cross-validation on the same rows flatters each model of a front.

    The smallest comes first, and each is a step from the most probable of those before it. A step
    that gained g nats by chance loses about g on new rows. So it counts 2g, times the posterior
    probability that the smaller model was right.
    """
    found, start = np.zeros(len(log_posteriors)), 0
    for k in range(1, len(found)):
        gain = max(log_likelihoods[k] - log_likelihoods[start], 0)
        found[k] = found[start] + 2 * gain * expit(log_posteriors[start] - log_posteriors[k])
        start = k if log_posteriors[k] > log_posteriors[start] else start
    return found
