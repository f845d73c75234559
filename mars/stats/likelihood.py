"""What every family provides, and the defaults that suit an exponential family.

Throughout, eta and `rows.y` have shape (rows,) or (rows, outputs), eta includes the offset, and a
weight is the number of times that its row counts. Up to a term that is free of eta, the
log-likelihood is -deviance / (2 * dispersion).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from mars.arrays import Floats, Ints
from mars.expressions.node import Node
from mars.rows import Rows
from mars.stats.design import LEAST_DISPERSION, TINY, Quadratic, RowTotal, row_sum, weighted
from mars.stats.distributions import Categorical, log_cell
from mars.stats.links import Link
from mars.stats.solvers import LinearFit, Problem, Solution, newton, stack_outputs
from mars.stats.support import Support

Shape = Any  # None until it is estimated, then a float, or a tuple with one for each output
Distribution = tuple[Any, tuple[Any, ...]]  # one of SciPy's, not yet frozen, and its arguments

_LONGEST_STEP = 8.0  # of a count's or a class's working residual, so that no one row dominates


@dataclass(frozen=True)
class Family(ABC):
    """The distribution of the response around a model's output.

    A subclass gives its `name` and the abstract methods, and `fit_shapes` if it has `shapes`.

    Parameters
    ----------
    link : str or Link, optional
        By default, one under which every output gives a valid mean.
    resolution : float
        If positive, a value of y stands for a cell this wide, and its likelihood is the cell's
        probability over its width. At 1, that puts a density on the footing of a probability mass.
    estimated : tuple of str
        The shape parameters whose values came from data, and which a new fit estimates afresh.
    """

    link: Link = None  # type: ignore[assignment]
    resolution: float = field(default=0.0, kw_only=True, repr=False)
    estimated: tuple[str, ...] = field(default=(), kw_only=True, repr=False)

    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "inverse", "inverse_squared")
    shapes: ClassVar[tuple[str, ...]] = ()  # fields; one called "scale" sets the dispersion
    positive: ClassVar[bool] = True  # the mean must be
    discrete: ClassVar[bool] = False  # `log_density` is of a probability mass
    atom_at_zero: ClassVar[bool] = False  # it is so at y = 0 alone
    has_dispersion: ClassVar[bool] = True  # otherwise it is 1
    dispersion_power: ClassVar[int] = 2  # the dispersion is the noise's scale to this power
    differentiable: ClassVar[bool] = True  # or else the deviance has a corner at y = mean
    squared_loss: ClassVar[bool] = False  # the unit deviance is (y - mean)**2
    deviance_is_noise: ClassVar[bool] = True  # its mean is about the scores' variance, as in GCV
    weights_are_trials: ClassVar[bool] = False
    weighs_by_residual: ClassVar[bool] = False  # `quadratic` bounds the deviance, as in robust IRLS
    takes_censored: ClassVar[bool] = False  # y may be a bound, so y - mean measures no noise
    shape_rounds: ClassVar[int] = 10  # the most times that a formula's fit updates the shapes
    least_tolerance: ClassVar[float] = 0.0  # nats: a smaller gain is not worth a step
    prior_refits: ClassVar[int] = 5  # the most refits while a prior's precision is estimated
    _redundant_outputs: ClassVar[int] = 0  # linear predictors that the others determine
    _weight_cap: ClassVar[float] = 0.95  # the quantile at which a formula's working weights stop

    def __post_init__(self) -> None:
        if not hasattr(self, "name"):
            raise TypeError(f"The family {type(self).__name__} needs a name.")
        if self.shapes and type(self).fit_shapes is Family.fit_shapes:
            raise TypeError(f"The {self.name} family has shapes, so it needs fit_shapes.")
        link = Link.of(self.links[0] if self.link is None else self.link, self.positive)
        if link.name not in self.links:
            raise ValueError(
                f"The {self.name} family takes link {' or '.join(map(repr, self.links))}, "
                f"not {link.name!r}."
            )
        object.__setattr__(self, "link", link)
        for shape in self.shapes:
            value = getattr(self, shape)
            if value is not None and not all(0 < v < np.inf for v in np.atleast_1d(value)):
                raise ValueError(f"{shape} must be positive and finite; got {value!r}.")

    # What each family must say

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """Return the variance function V(mean), to which the variance of y is proportional."""

    @abstractmethod
    def unit_deviance(self, mean: Floats, rows: Rows) -> Floats:
        """Return each row's deviance, at a weight of 1."""

    @abstractmethod
    def log_density(self, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        """Return each row's log density or mass, with every normalising constant."""

    @abstractmethod
    def distribution(self, mean: Floats, dispersion: Any, mean_variance: Any) -> Distribution:
        """Return the distribution of y, widened by the variance of the estimated mean."""

    @abstractmethod
    def support_error(self, support: Support) -> str | None:
        """Say why this family cannot have produced the response, if it cannot: "needs ..."."""

    # Prediction

    def mean(self, eta: Floats) -> Floats:
        """Return the prediction: the mean, or the location of a robust family."""
        return self.link.inverse(eta)

    def observed(self, y: Floats) -> Floats:
        """Return y as that of which `mean` is the mean."""
        return y

    def mean_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        """Return `mean` as an expression for each output."""
        return tuple(map(self.link.inverse_node, etas))

    def mean_gradients(self, eta: Floats, gradients: Floats) -> Floats:
        """Turn gradients of eta, shape (outputs, columns, rows), into the mean's, in place."""
        slope = np.where(self.link.positive & (eta <= 0), 0, self.link.slope(self.mean(eta)))
        gradients *= slope.T[:, None]
        return gradients

    def mean_slope(self, mean: Floats) -> Floats:
        """Return the derivative of each output's mean by its eta."""
        return self.link.slope(mean)

    @property
    def has_events(self) -> bool:
        """Whether y comes of events, of which a region may have none."""
        return self.discrete or self.atom_at_zero

    @property
    def event_power(self) -> Any:
        """The power of a small mean to which the rate of events is proportional."""
        return 1.0

    @property
    def predicts_centre(self) -> bool:
        """Whether predictions add up to a total, as an outer quantile's do not."""
        return True

    @property
    def predicted_quantile(self) -> float | None:
        """The level of the quantile that the prediction is, if it is one."""
        return None

    def mean_bounds(self, eta: Floats, reach: Floats) -> list[Floats]:
        """Return the mean at both ends of eta ± reach."""
        return [self.mean(eta - reach), self.mean(eta + reach)]

    def shape_shifts(self, eta: Floats) -> tuple[Any, Any]:
        """Return how far a standard error of the shapes moves eta, and the link of the mean."""
        return 0.0, 0.0

    def notes(self) -> list[str]:
        """Return what a summary must add to the equation."""
        return []

    def predictive(self, mean: Floats, dispersion: Any, mean_variance: Any, dof: float) -> Any:
        """Return `distribution`, frozen. The dispersion has `dof` degrees of freedom."""
        distribution, arguments = self.distribution(mean, dispersion, mean_variance)
        return distribution(*arguments)

    # The likelihood and its derivatives

    @property
    def least_squares(self) -> bool:
        """Whether the deviance is the residual sum of squares of eta."""
        return self.squared_loss and self.link.is_identity

    def quadratic(self, eta: Floats, rows: Rows) -> Quadratic:
        """Return the approximation to the deviance at eta that a fit should step on."""
        if not self.ready:
            return self.refit(eta, rows).quadratic(eta, rows)
        with np.errstate(all="ignore"):
            information, score, unit = self._derivatives(eta, self.mean(eta), rows)
            if self.link.positive:
                unit = np.where(eta > 0, unit, np.inf)
            return weighted(information, score, unit, rows.weight)

    def _derivatives(self, eta: Floats, mean: Floats, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Return each row's working weight, score and deviance."""
        slope = self.link.slope(mean)
        ratio = slope / np.maximum(self.variance(mean), TINY)
        return ratio * slope, ratio * (rows.y - mean), self.unit_deviance(mean, rows)

    def expected(self, eta: Floats, rows: Rows) -> Quadratic:
        """Like `quadratic`, with the expected information as the weight, which y does not enter.

        For a useless column c, (c @ score)**2 / (c**2 @ weight) averages `score_variance`.
        """
        return self.quadratic(eta, rows)

    def deviance(self, eta: Floats, rows: Rows) -> Floats:
        if self.least_squares:  # with no derivatives, which take most of the time
            return row_sum(np.square(rows.y - eta), rows.weight)
        return self.quadratic(eta, rows).deviance

    def log_likelihood(self, eta: Floats, rows: Rows, dispersion: Any = None) -> Floats:
        """Sum the log-likelihood over rows, by default at the dispersion that maximises it."""
        if dispersion is None:
            dispersion = self.dispersion(self.deviance(eta, rows), rows.total_weight)
        with np.errstate(all="ignore"):
            mean = self.mean(eta)
            each = self.log_density(mean, rows, dispersion)
            if self.resolution and not self.discrete:
                each = self._log_cell(each, mean, rows, dispersion)
            return row_sum(each, rows.weight)

    def with_resolution(self, resolution: float) -> Self:
        """Return the family that counts y in cells this wide: itself, if that changes nothing."""
        same = self.discrete or self.resolution == resolution
        return self if same else replace(self, resolution=resolution)

    def _log_cell(self, log_density: Floats, mean: Floats, rows: Rows, dispersion: Any) -> Floats:
        distribution, arguments = self.distribution(mean, dispersion, 0.0)
        # Over a narrow cell the density is as good as constant, except at the edge of a support.
        width = (dispersion * self.variance(mean)) ** (1 / self.dispersion_power)
        coarse = (self.resolution > 1e-2 * width) | (np.abs(rows.y) <= 20 * self.resolution)
        coarse = np.broadcast_to(coarse, log_density.shape)
        if coarse.any():
            y, *rest = (np.broadcast_to(v, coarse.shape)[coarse] for v in (rows.y, *arguments))
            log_density[coarse] = log_cell(
                lambda x: distribution.cdf(x, *rest), log_density[coarse], y, self.resolution
            )
        return log_density

    # Noise

    @property
    def noise_parameters(self) -> int:
        """How many numbers a fit estimates for each output, beside the model's own."""
        return len(self.free_shapes) + (self.has_dispersion and "scale" not in self.shapes)

    def dispersion(self, deviance: Any, count: Any) -> Any:
        """Estimate the dispersion from the deviance of `count` rows, or degrees of freedom."""
        if not self.has_dispersion:
            return np.ones_like(deviance)
        return np.maximum(deviance / count, LEAST_DISPERSION)

    def residual(self, eta: Floats, rows: Rows) -> Floats:
        """Return a measure of each row's error that averages zero, and is not weighted."""
        return rows.y - self.mean(eta)

    def pearson_residual(self, mean: Floats, rows: Rows) -> Floats:
        return (rows.y - mean) / np.sqrt(np.maximum(self.variance(mean), TINY))

    def score_variance(self, dispersion: Any) -> Any:
        """Return the noise variance in the units of `expected`."""
        return dispersion

    def noise_variance(self, mean: Floats, dispersion: Any) -> Floats:
        """Return the variance of y."""
        return dispersion * self.variance(mean)

    def excess_variance(self, mean: Floats) -> Floats:
        """Return the variance that a row's own mean has under a unit of overdispersion."""
        return mean * mean

    def are_labels(self, rows: Rows) -> bool:
        """Say whether each y names a class. Those can be separated, but not overdispersed."""
        return False

    # The working response

    def working_residuals(self, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Return one working weight a row, and the residuals of a Fisher scoring step from eta."""
        weight, score, _ = self.expected(eta, rows)
        # With a mass at zero, a working weight can vanish while the score does not.
        if self.discrete or (self.atom_at_zero and self.link.is_log):
            weight = np.maximum(weight, np.abs(score) / _LONGEST_STEP)
        # The spline kernel takes one weight a row, so several outputs share their mean.
        shared = weight.sum(axis=1) / self.free_outputs(weight.shape[1])
        return shared, score / np.maximum(shared, TINY)[:, None]

    def working_response(self, rows: Rows, output: Floats | None = None) -> tuple[Floats, Floats]:
        """Return the working response less the offset, and the roots of its weights.

        They are taken at a formula's `output`, or without one, near the response itself. The rows
        must have weights and an offset.
        """
        if self.least_squares or (output is None and self.link.is_identity):
            return rows.y - rows.offset, np.sqrt(rows.weight)
        if output is None:
            centre = np.average(np.abs(rows.y), weights=rows.weight)
            eta = self.link(0.8 * np.maximum(rows.y, 0) + 0.2 * centre)
        else:
            eta = output + rows.offset
        quadratic = self.quadratic(eta, rows._replace(weight=None))
        # Rows that this one formula happens to hit, or to put near zero, must not rule the rest.
        weights = np.minimum(quadratic.weight, np.quantile(quadratic.weight, self._weight_cap))
        target = eta + quadratic.residual - rows.offset
        return target, np.sqrt(weights / weights.mean() * rows.weight)

    def free_outputs(self, outputs: int) -> int:
        """Return how many of the linear predictors the others do not determine."""
        return outputs - self._redundant_outputs

    def joint_outputs(self, outputs: int) -> int:
        """Return how many free linear predictors make up one response."""
        return 1

    def is_stale(
        self, gain: float, growth: float, deviance: float, weight: float, noise: float
    ) -> bool:
        """Say whether a search has moved eta so far that it needs a new working response.

        Since the last one, the loss has fallen by `gain` from `deviance`, and the basis has grown
        by the factor `growth`. `weight` is the sum of the working weights, and `noise` that of the
        rows' own weights times the scores' variance.
        """
        moved = gain / (weight if self.link.is_unit_free else max(deviance, TINY))
        return moved > 0.05 and growth >= 1.6

    def pilot(self) -> Family | None:
        """Return the family under which a search should find its first terms, if another."""
        return None

    def stand_in(self, count: float) -> Family | None:
        """Return the family that chooses the terms, if `count` rows are too few for this one."""
        return None

    # Solving

    def fit(self, problem: Problem) -> LinearFit:
        """Fit the coefficients and free shapes, an output at a time."""
        outputs = range(problem.start.shape[1])
        solutions = (self.output(j)._solve(problem.output(j)) for j in outputs)
        return stack_outputs([solution.linear_fit() for solution in solutions])

    def _solve(self, problem: Problem) -> Solution:
        """Fit one output. The solution's sums are those of `expected`."""
        return newton(problem, self)

    def direction(self) -> int:
        """Return 1 if the prediction rises with eta and -1 if it falls; refuse if neither."""
        if self.link.has_pole and not self.link.positive:
            raise ValueError(
                f"monotonic_cst cannot hold under the inverse link of the {self.name} family, whose"
                " prediction jumps where the sum passes zero. Use link='log', or family='gamma'."
            )
        return -1 if self.link.has_pole else 1

    # Shape parameters

    @property
    def free_shapes(self) -> tuple[str, ...]:
        """The shape parameters that were not given."""
        return tuple(s for s in self.shapes if s in self.estimated or getattr(self, s) is None)

    @property
    def ready(self) -> bool:
        """Whether every shape parameter has a value."""
        return all(getattr(self, shape) is not None for shape in self.shapes)

    def refit(self, eta: Floats, rows: Rows) -> Self:
        """Return the family of one output, with its free shape parameters estimated at eta."""
        return self.fit_shapes(lambda function: function(eta, rows)) if self.free_shapes else self

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        """Like `refit`, for rows that are reached through sums."""
        return self

    def with_shapes(self, **values: float) -> Self:
        """Set free shape parameters, which stay free."""
        free = self.free_shapes
        changes: dict[str, Any] = {s: float(v) for s, v in values.items() if s in free}
        return replace(self, estimated=free, **changes)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The cut points on eta between ordered classes, which belong to one fit's coefficients."""
        return ()

    def with_thresholds(self, thresholds: Floats) -> Self:
        return self

    def output(self, index: int) -> Self:
        """Return the family of one output."""
        values = {shape: getattr(self, shape) for shape in self.shapes}
        own = {shape: v[index] for shape, v in values.items() if isinstance(v, tuple)}
        return replace(self, **own) if own else self

    def stack(self, outputs: Sequence[Self]) -> Self:
        """Undo `output`."""
        if len(outputs) == 1 or not self.shapes:
            return outputs[0]
        values: dict[str, Any] = {s: tuple(getattr(f, s) for f in outputs) for s in self.shapes}
        return replace(outputs[0], **values)


class ClassFamily(Family):
    """A family that a classifier can use."""

    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    @abstractmethod
    def encode(self, codes: Ints, classes: Ints) -> Floats:
        """Return y, given each row's code and the codes of the model's classes in their order."""

    @abstractmethod
    def probabilities(self, eta: Floats) -> Floats:
        """Return the probability of each class, shape (rows, classes)."""

    @abstractmethod
    def likeliest(self, eta: Floats) -> Ints:
        """Return the position of each row's most probable class."""

    @abstractmethod
    def score_nodes(self, etas: Sequence[Node]) -> tuple[Node, ...]:
        """Return an expression for each class, of which the likeliest's is the greatest."""

    def scores(self, eta: Floats) -> Floats:
        """Return scikit-learn's decision function."""
        return eta

    def class_distribution(self, eta: Floats, classes: Sequence[Any]) -> Categorical:
        """Return the distribution of each row's label."""
        return Categorical(self.probabilities(eta), tuple(classes))
