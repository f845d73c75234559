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
from mars.stats.dependence import Dependence, blocks_of, measured
from mars.stats.design import TINY, Design
from mars.stats.recognition import declared, recognised, sample_of
from mars.stats.sandwich import ScoreMoments, score_covariance, score_moments

Columns = Callable[[Floats], Floats]  # of the table

_NEARLY_EXACT = 1e-3  # of the constant's loss
_BLOCK_ROWS = 4096
_STRETCHES = 10  # of an order, dealt to two halves in turn, so that each half spans its range
_TRUST = 0.5  # in the rows' own scores: a search favours the terms for which they are least typical
_LEAST_FREE = 1e-3  # of a row's variance that a fit leaves in its residual, against rounding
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
        residuals, exact = _residuals(model, self.sample), 1 - rsq < _NEARLY_EXACT
        rows, found = recognised(self.rows, residuals, model.schema, self.dependences, spent, exact)
        return self if found == self.dependences else replace(self, rows=rows, dependences=found)

    def measuring(self, model: Model) -> Self:
        """Take the strength of the dependences from the model's residuals."""
        if not self.dependences:
            return self
        residuals = self.rows.map(partial(_residuals, model))
        lost = float(np.clip(1 - model.residual_dof / self.rows.parts[0].total_count, 0, 0.5))
        found = tuple(measured(each, residuals, lost) for each in self.dependences)
        return replace(self, dependences=found)

    def halves(self) -> Bools | None:
        return halves(self.rows.parts[0], self.dependences)

    def with_errors(self, model: Model, searched: Bools, search_factor: float = 1.0) -> Model:
        if self.dependences and len(searched):
            model = self._with_shared_dof(model)
        unit = self.about.weight_unit
        weighting = weighting_of(self.sample, model.equation, model.family, unit, self.frequencies)
        return with_errors(model, self.rows, self.dependences, weighting, searched, search_factor)

    def _with_shared_dof(self, model: Model) -> Model:
        """A parameter that follows errors which rows share takes more than one row's worth."""
        study, dof = self.measuring(model), model.residual_dof
        scores, gram = study.score_covariance(model, model.equation.jacobian, trust=0)
        taken = np.vdot(model.covariance[0], scores - gram) / _noise(model)[0]
        return with_fewer_dof(model, float(np.clip(np.nan_to_num(taken), 0, dof / 2)))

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
        rows = _residuals(model, self.rows.parts[0])
        # A model that was bent to pass through a row hides that row's error.
        leverage = model.eta_variance(rows.matrix) / _noise(model)
        if rows.weight is not None:
            leverage *= rows.per_observation(rows.weight)[:, None]
        rows = rows._replace(y=rows.y / np.sqrt(np.maximum(1 - leverage, _LEAST_FREE)))
        design = Design(Partitioned([rows]), partial(_blocks, columns))
        variance = ScoreMoments(*score_moments(rows)).variance
        return score_covariance(design, self.dependences, variance, trust)

    def inflations(self, model: Model, directions: Columns) -> Floats:
        """Return what chance gives a step in each direction, over what the family expects."""
        covariance, gram = self.score_covariance(model, directions, _TRUST)
        ratios = covariance.diagonal() / np.maximum(gram.diagonal(), TINY)
        return np.where(np.isfinite(ratios), np.maximum(ratios, 1), 1)


def halves(cells: Rows, dependences: Sequence[Dependence]) -> Bools | None:
    """Return a mask of half the rows that keeps those which err together, if any do."""
    blocks = blocks_of(cells, dependences, _STRETCHES)
    return None if blocks is None else blocks % 2 == 0


def _noise(model: Model) -> Floats:
    return np.maximum(model.family.score_variance(model.dispersion), TINY)


def _residuals(model: Model, rows: Rows) -> Rows:
    return residual_rows(model.equation, model.family, _noise(model), rows)


def _blocks(columns: Columns, part: Rows) -> Iterator[Rows]:
    for start in range(0, len(part.y), _BLOCK_ROWS):
        block = part.take(slice(start, start + _BLOCK_ROWS))
        yield block._replace(matrix=columns(block.matrix))


def with_fewer_dof(model: Model, taken: float) -> Model:
    """Return the model with its dispersion estimated on fewer degrees of freedom."""
    dof = max(model.residual_dof - taken, 1.0)
    growth = model.residual_dof / dof if model.family.has_dispersion else 1.0
    fewer = replace(model, dispersion=model.dispersion * growth, residual_dof=dof)
    return replace(fewer, covariance=model.covariance * (_noise(fewer) / _noise(model)))


def search_dof(choices: float, size: float, count: float) -> float:
    """Return what a search's `choices` add to the `size` parameters of a fit to `count` rows."""
    return max(min(_CHOICE_DOF * choices, count / 2 - size), 0.0)


def optimism(log_likelihoods: Floats, log_posteriors: Floats) -> Floats:
    """Return the nats by which cross-validation on the same rows flatters each model of a front.

    The smallest comes first. A step that gained g nats by chance loses about g on new rows, so it
    counts 2g, times the posterior probability that the smaller model was right.
    """
    steps = 2 * np.maximum(np.diff(log_likelihoods), 0) * expit(-np.diff(log_posteriors))
    return np.append(0, np.nan_to_num(steps).cumsum())
