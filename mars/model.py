"""The immutable description of a fitted model, behind prediction, printing, export and saving."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Protocol, cast

import numpy as np
from scipy.special import stdtrit

from mars.arrays import Floats, Ints
from mars.expressions.node import Node
from mars.rows import Rows
from mars.spline_equation import Spread
from mars.stats.distributions import successes
from mars.stats.errors import Errors
from mars.stats.likelihood import ClassFamily, Family
from mars.stats.ordinal import Ordinal
from mars.stats.thresholds import ThresholdErrors
from mars.tables import Schema, check_weights

_BLOCK_ROWS = 4096
_LEAST_DOF = 3.0


class Equation(Protocol):
    """A function of the encoded table, on the link scale, with one output per response."""

    def evaluate(self, matrix: Floats) -> Floats:
        """Return shape (rows, outputs)."""

    def jacobian(self, matrix: Floats) -> Floats:
        """Return the derivatives of an output by its parameters, shape (rows, parameters)."""

    def expressions(self) -> tuple[Node, ...]:
        """Return one tree per output that equals `evaluate`, bounds and missing values included."""


def check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie strictly between 0 and 1; got {level!r}.")


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted model. Its methods take the encoded table, and an offset of shape (rows,)."""

    schema: Schema
    equation: Equation
    family: Family
    dispersion: Floats  # (outputs,), for a row of average weight
    covariance: Floats  # (outputs, parameters, parameters), of the posterior
    residual_dof: float
    spread: Spread | None = None  # the log of each row's factor on the noise's standard deviation
    classes: tuple[Any, ...] | None = None  # sorted; each has an output, unless two or ordered
    has_offset: bool = False
    flat: bool = True  # the response was one-dimensional, so predictions are
    floors_mean: bool = True  # or else, with the identity link, the equation is the prediction
    selection_variance: float = 0.0  # of eta, from choosing the structure, over that of one row
    errors: Errors | None = None  # None if 0.1.0 saved it; its intervals stay as they were
    threshold_errors: ThresholdErrors | None = None  # for ordered classes

    def __post_init__(self) -> None:
        # Exactly symmetric, so that the triangle which is saved gives the same intervals.
        symmetric = np.add(self.covariance, self.covariance.swapaxes(1, 2), order="C") / 2
        object.__setattr__(self, "covariance", symmetric)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "selection_variance" not in state:  # every pickled fit of that version holds a Model
            raise ValueError(
                "This pickle is from mars-splines 0.1.0, and later versions cannot load it. Under "
                "0.1.0, unpickle the estimator and call its save method; mars.load reads that file."
            )
        vars(self).update(state)

    def linear_predictor(self, matrix: Floats, offset: Floats | None = None) -> Floats:
        """Return eta: shape (rows,) if the model is flat with one output, else (rows, outputs)."""
        return self._shaped(self._eta(matrix, offset))

    def mean(self, matrix: Floats, offset: Floats | None = None) -> Floats:
        """Return the prediction, shaped like eta. With two classes, it is the second's chance."""
        eta = self._eta(matrix, offset)
        return self._shaped(eta if self._eta_is_mean else self.family.mean(eta))

    def mean_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        """Return `mean` as an expression for each output."""
        return tuple(etas) if self._eta_is_mean else self.family.mean_nodes(etas)

    def probabilities(self, matrix: Floats, offset: Floats | None = None) -> Floats:
        """Return a classifier's probabilities, shape (rows, classes)."""
        return self.class_family.probabilities(self._eta(matrix, offset))

    def likeliest(self, matrix: Floats, offset: Floats | None = None) -> Ints:
        """Return the position in `classes` of each row's most probable class."""
        return self.class_family.likeliest(self._eta(matrix, offset))

    @property
    def class_family(self) -> ClassFamily:
        """The family of a model that has `classes`."""
        return cast(ClassFamily, self.family)

    @property
    def ordinal_family(self) -> Ordinal:
        """The family of a model that has thresholds."""
        return cast(Ordinal, self.family)

    @property
    def class_order(self) -> tuple[Any, ...]:
        """The classes from the lowest to the highest, or nothing if they have no order."""
        if self.classes is None or not self.family.thresholds:
            return ()
        return tuple(self.classes[k] for k in self.ordinal_family.order)

    @property
    def threshold_covariance(self) -> Floats:
        """The covariance of `family.thresholds`, which has no rows unless classes are ordered."""
        errors = self.threshold_errors
        return errors.covariance(self.covariance[0]) if errors else np.zeros((0, 0))

    @np.errstate(over="ignore", invalid="ignore")
    def eta_variance(self, matrix: Floats) -> Floats:
        """Return the posterior variance of eta, shape (rows, outputs)."""
        variance = np.zeros((len(matrix), len(self.covariance)))
        for start in range(0, len(matrix), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            jacobian = self.equation.jacobian(matrix[rows])
            for output, covariance in enumerate(self.covariance):
                variance[rows, output] = np.einsum("ij,ij->i", jacobian @ covariance, jacobian)
        return np.where(np.isnan(variance), np.inf, np.maximum(variance, 0))  # from inf - inf

    @np.errstate(over="ignore")  # far from the data, a variance may be infinite
    def distribution(
        self,
        matrix: Floats,
        offset: Floats | None = None,
        trials: Any = None,
        weight: Any = None,
    ) -> Any:
        """Return each row's predictive distribution, as a frozen SciPy distribution.

        The family's distribution is widened by the variance of the estimated mean, about the same
        prediction: Gaussian noise gives Student's t, and Poisson counts a negative binomial. For
        the binomial family it is that of the successes in `trials`, by default one. A classifier
        gives a `Categorical`.
        """
        weight = check_weights(weight, len(matrix), all_zero=True)
        if trials is not None and not self.family.weights_are_trials:
            raise ValueError(f"trials apply to the binomial family, not to {self.family.name}.")
        if self.classes is not None:
            return self.class_family.class_distribution(self._eta(matrix, offset), self.classes)
        eta, errors = self._eta(matrix, offset), self.errors or Errors()
        trials = self._trials(trials, weight)
        mean = self.family.mean(eta)
        variance = self.family.link.mean_variance(mean, self._total_variance(matrix, eta))
        factor = 1.0 if self.family.weights_are_trials else errors.weighting.factor(weight)
        if errors.overdispersion:
            variance += errors.overdispersion * factor * self.family.excess_variance(mean)
        dispersion = self.row_dispersion(matrix) * factor ** (self.family.dispersion_power / 2)
        mean, dispersion, variance = map(self._shaped, (mean, dispersion, variance))
        if trials is not None:
            return successes(trials, mean, variance)
        return self.family.predictive(mean, dispersion, variance, self._dof)

    def interval(
        self,
        matrix: Floats,
        level: float = 0.95,
        offset: Floats | None = None,
        kind: str = "observation",
        trials: Any = None,
        weight: Any = None,
    ) -> Floats:
        """Return central intervals for a new observation or for the mean, on the scale of y.

        The shape is (rows, 2), or (rows, outputs, 2) for several outputs. A classifier's are
        always for the mean, which is a probability.
        """
        check_level(level)
        if kind not in ("observation", "mean"):
            raise ValueError(f"kind must be 'observation' or 'mean'; got {kind!r}.")
        if kind == "mean" or self.classes is not None:
            return self._mean_interval(matrix, level, offset)
        trials = self._trials(trials, weight)
        bounds = np.stack(
            self.distribution(matrix, offset, trials, weight).interval(level), axis=-1
        )
        return bounds if trials is None else (bounds.T / np.asarray(trials)).T

    def row_dispersion(self, matrix: Floats) -> Floats:
        """Return each row's dispersion at an average weight, shape (rows, outputs)."""
        if self.spread is None:
            return self.dispersion * np.ones((len(matrix), 1))
        return (
            self.dispersion * np.exp(self.spread.evaluate(matrix)) ** self.family.dispersion_power
        )

    def half_width(self, error: Floats, level: float) -> Floats:
        """Return how far a central interval for eta spans on each side, given its standard error.

        For counts, claims and classes this is Wilson's score interval. It agrees with Wald's while
        the error is small, and stays finite where a class is separated or a region has no events.
        """
        width = error * stdtrit(min(self.mean_dof, 1e12), (1 + level) / 2)
        if self.errors is None or not self.family.has_events or not self.family.link.is_unit_free:
            return width
        return 2 * np.arcsinh(self.family.event_power * width / 2) / self.family.event_power

    def row_variance(self, matrix: Floats, eta: Floats) -> Floats:
        """Return the variance with which one row alone would estimate its eta."""
        with np.errstate(all="ignore"):
            information = self.family.expected(eta, Rows(matrix, self.family.mean(eta))).weight
            return np.nan_to_num(
                self.family.score_variance(self.dispersion) / information, posinf=0
            )

    def structure_variance(self, matrix: Floats, eta: Floats) -> Floats:
        """Return the variance of eta from a choice of structure that no parameter carries."""
        return self.selection_variance * self.row_variance(matrix, eta)

    def _total_variance(self, matrix: Floats, eta: Floats) -> Floats:
        """Return the variance of eta from the parameters, the structure and the `errors`."""
        variance = self.eta_variance(matrix)
        if self.selection_variance:
            variance += self.structure_variance(matrix, eta)
        if self.errors is None and self.spread is not None:  # its covariance is for even noise
            variance *= np.exp(2 * self.spread.evaluate(matrix))
        return variance + (self.errors.eta_variance(matrix) if self.errors else 0.0)

    def _variance_to_bound(self, matrix: Floats, eta: Floats) -> Floats:
        """Return the variance of eta, or with thresholds, of each class's log odds."""
        variance, covariance = self._total_variance(matrix, eta), self.covariance[0]
        if not (errors := self.threshold_errors):
            return variance
        blocks = np.split(matrix, range(_BLOCK_ROWS, len(matrix), _BLOCK_ROWS))
        shared = covariance @ errors.slopes.T
        cross = np.vstack([self.equation.jacobian(block) @ shared for block in blocks])
        return errors.log_odds_variance(self.ordinal_family, covariance, eta, variance, cross)

    def _trials(self, trials: Any, weight: Floats | None) -> Any:
        return weight if trials is None and self.family.weights_are_trials else trials

    def _mean_interval(self, matrix: Floats, level: float, offset: Floats | None) -> Floats:
        eta = self._eta(matrix, offset)
        of_eta, of_mean = self.family.shape_shifts(eta)
        variance = np.maximum(self._variance_to_bound(matrix, eta) - of_eta**2, 0)
        error = np.sqrt(variance + of_mean**2)
        with np.errstate(over="ignore"):
            ends = list(
                map(self._shaped, self.family.mean_bounds(eta, self.half_width(error, level)))
            )
        return np.stack([np.minimum(*ends), np.maximum(*ends)], axis=-1)

    @property
    def score_variance(self) -> Floats:
        """For each output, the variance of an average row's score, if the family is right."""
        return np.maximum(self.family.score_variance(self.dispersion), 1e-300)

    @property
    def mean_dof(self) -> float:
        """The degrees of freedom of the variance of a mean or a total: few, under dependence."""
        if self.errors is None or not self.errors.dependences:
            return self._dof
        return max(self.residual_dof / (2 * self.errors.effect - 1), _LEAST_DOF)

    @property
    def _eta_is_mean(self) -> bool:
        return not self.floors_mean and self.family.link.is_identity

    @property
    def _dof(self) -> float:
        return max(self.residual_dof, 1.0) if self.family.has_dispersion else np.inf

    def _eta(self, matrix: Floats, offset: Floats | None) -> Floats:
        eta = self.equation.evaluate(matrix)
        if offset is not None:
            return eta + offset.reshape(len(eta), -1)
        if self.has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one to predict: pass offset=..., "
                "with zeros for a unit of exposure."
            )
        return eta

    def _shaped(self, values: Floats) -> Floats:
        return values[:, 0] if self.flat and values.shape[1] == 1 else values


@dataclass(frozen=True, eq=False)
class FitResult:
    """What every fit leaves. The estimators document each field, as the attribute of its name."""

    model: Model
    response_names: tuple[str, ...] | None
    rss: float
    rsq: float
    log_evidence: float

    @property
    def covariance(self) -> Floats:
        """That of each output's parameters, for a single answer and not for a band."""
        return self.model.covariance
