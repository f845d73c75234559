"""What every family provides, and the parts that they share.

Throughout, eta and y have shape (rows,) or (rows, outputs), eta includes the offset, and a weight
is the number of times that its row counts. Up to a term that is free of eta, the log-likelihood is
-deviance / (2 * dispersion).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mars.arrays import Floats
from mars.stats.links import Link
from mars.stats.support import Support

Shape = Any  # None until it is estimated, then a float, or a tuple with one for each output
Law = tuple[Any, tuple[Any, ...]]  # a SciPy distribution, not yet frozen, and its arguments
# Sums function(eta, y, weight), a tuple of arrays, over all blocks of rows of one output.
RowTotal = Callable[[Callable[[Floats, Floats, Floats | None], tuple]], tuple]

TINY = 1e-300
LEAST_DISPERSION = 1e-150  # stands for an exact fit, and its reciprocal overflows nothing


class Quadratic(NamedTuple):
    """The deviance near eta: deviance - 2 * sum(score * step) + sum(weight * step**2)."""

    weight: Floats  # the working weight, shaped like eta, times the row's own weight
    score: Floats  # weight * residual
    deviance: Floats  # summed over rows; not finite where eta is out of bounds

    @property
    def residual(self) -> Floats:
        """The working residual."""
        return self.score / np.maximum(self.weight, TINY)


def row_sum(values: Floats, weight: Floats | None) -> Floats:
    """Return the weighted sum over the first axis."""
    return values.sum(axis=0) if weight is None else weight @ values


def row_count(y: Floats, weight: Floats | None) -> float:
    return float(len(y) if weight is None else weight.sum())


def weighted(information: Floats, score: Floats, unit: Floats, weight: Floats | None) -> Quadratic:
    """Apply the rows' weights to their information, score and deviance."""
    if weight is None:
        return Quadratic(information, score, unit.sum(axis=0))
    column = weight if score.ndim == 1 else weight[:, None]
    return Quadratic(information * column, score * column, weight @ unit)


@dataclass(frozen=True)
class Family:
    """A hypothesis of how the response arose around a model's output.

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
    positive: ClassVar[bool] = True  # the mean must be
    discrete: ClassVar[bool] = False
    has_dispersion: ClassVar[bool] = True  # otherwise it is 1
    robust: ClassVar[bool] = False  # `quadratic` gives outlying rows less weight
    shapes: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        given: Any = self.links[0] if self.link is None else self.link
        name = Link(getattr(given, "name", given)).name
        if name not in self.links:
            raise ValueError(
                f"The {self.name} family takes link {' or '.join(map(repr, self.links))}, "
                f"not {name!r}."
            )
        bounded = name == "inverse_squared" or (self.positive and name in ("identity", "inverse"))
        object.__setattr__(self, "link", Link(name, bounded))
        for shape in self.shapes:
            value = getattr(self, shape)
            if value is not None and not all(0 < v < np.inf for v in np.atleast_1d(value)):
                raise ValueError(f"{shape} must be positive and finite; got {value!r}.")

    @property
    def least_squares(self) -> bool:
        """Whether the deviance is the residual sum of squares of eta."""
        return False

    @property
    def free_shapes(self) -> tuple[str, ...]:
        """The shape parameters that were not given."""
        return tuple(s for s in self.shapes if s in self.estimated or getattr(self, s) is None)

    @property
    def ready(self) -> bool:
        """Whether every shape parameter has a value."""
        return all(getattr(self, shape) is not None for shape in self.shapes)

    @property
    def noise_parameters(self) -> int:
        """How many numbers a fit estimates for each output, beside the model's own."""
        return len(self.free_shapes) + self.has_dispersion

    def objection(self, support: Support) -> str | None:
        """Say why this family cannot have produced the response, if it cannot."""
        if self.link.name in ("log", "inverse_squared") and support.high <= 0:
            return f"needs some positive y under the {self.link.name} link"
        return None

    def check(self, y: Floats | Support) -> None:
        """Refuse a response outside the family's support, with the reason."""
        if self.least_squares:
            return
        if reason := self.objection(y if isinstance(y, Support) else Support.of(y)):
            raise ValueError(f"y is outside the support: the {self.name} family {reason}.")

    def mean(self, eta: Floats) -> Floats:
        """Return the prediction: the mean, or the location of a robust family."""
        return self.link.inverse(eta)

    def variance(self, mean: Floats) -> Floats:
        """Return the variance of y at a dispersion of 1."""
        raise NotImplementedError

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        raise NotImplementedError

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        """Return each row's log density or mass, with every normalising constant."""
        raise NotImplementedError

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        """Return the distribution of y, widened by `doubt`, the variance of the estimated mean.

        `dof` is the degrees of freedom behind the dispersion.
        """
        raise NotImplementedError

    def quadratic(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        """Return the approximation to the deviance at eta that a fit should step on."""
        if not self.ready:
            return self.refit(eta, y, weight).quadratic(eta, y, weight)
        with np.errstate(all="ignore"):
            mean = self.link.inverse(eta)
            information, score, unit = self._derivatives(eta, mean, y)
            if self.link.positive:
                unit = np.where(eta > 0, unit, np.inf)
            return weighted(information, score, unit, weight)

    def _derivatives(self, eta: Floats, mean: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's working weight, score and deviance."""
        slope = self.link.slope(mean)
        ratio = slope / np.maximum(self.variance(mean), TINY)
        return ratio * slope, ratio * (y - mean), self.unit_deviance(mean, y)

    def expected(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        """Like `quadratic`, with the expected information as the weight, which y does not enter.

        For a useless column c, (c @ score)**2 / (c**2 @ weight) averages `score_variance`.
        """
        return self.quadratic(eta, y, weight)

    def score_variance(self, dispersion: Any) -> Any:
        """Return the noise variance in the units of `expected`."""
        return dispersion

    def deviance(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Floats:
        return self.quadratic(eta, y, weight).deviance

    def dispersion(self, deviance: Any, count: Any) -> Any:
        """Estimate the dispersion from the deviance of `count` rows, or degrees of freedom."""
        if not self.has_dispersion:
            return np.ones_like(deviance)
        return np.maximum(deviance / count, LEAST_DISPERSION)

    def log_likelihood(
        self, eta: Floats, y: Floats, weight: Floats | None = None, dispersion: Any = None
    ) -> Floats:
        """Sum the log-likelihood over rows, by default at the dispersion that maximises it."""
        if not self.ready:
            return self.refit(eta, y, weight).log_likelihood(eta, y, weight, dispersion)
        if dispersion is None:
            dispersion = self.dispersion(self.deviance(eta, y, weight), row_count(y, weight))
        with np.errstate(all="ignore"):
            mean = self.mean(eta)
            rows = self.log_density(mean, y, dispersion)
            if self.resolution and not self.discrete:
                rows = self._log_cell(rows, mean, y, dispersion)
            return row_sum(rows, weight)

    def _log_cell(self, log_density: Floats, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        law, arguments = self.law(mean, dispersion)
        # Over a narrow cell the density is as good as constant, except at the edge of a support.
        coarse = self.resolution > 1e-2 * self._width(mean, dispersion)
        coarse = np.broadcast_to(coarse | (np.abs(y) <= 20 * self.resolution), log_density.shape)
        if coarse.any():
            y, *rest = (np.broadcast_to(v, coarse.shape)[coarse] for v in (y, *arguments))
            log_density[coarse] = log_cell(
                lambda x: law.cdf(x, *rest), log_density[coarse], y, self.resolution
            )
        return log_density

    def _width(self, mean: Floats, dispersion: Any) -> Any:
        """Return the scale on which the density changes."""
        return np.sqrt(dispersion * self.variance(mean))

    def refit(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Self:
        """Return the family with its free shape parameters estimated at eta."""
        if not self.free_shapes:
            return self
        if y.ndim == 1:
            return self.fit_shapes(lambda function: function(eta, y, weight))
        eta = np.broadcast_to(eta, y.shape)
        return self.stack(
            [self.output(j).refit(eta[:, j], y[:, j], weight) for j in range(y.shape[1])]
        )

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        """Like `refit`, for one output whose rows are reached through sums."""
        return self

    def with_shapes(self, **values: float) -> Self:
        """Set free shape parameters, which stay free."""
        free = self.free_shapes
        changes: dict[str, Any] = {s: float(v) for s, v in values.items() if s in free}
        return replace(self, estimated=free, **changes)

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


def log_cell(
    cdf: Callable[[Floats], Floats], log_density: Floats, y: Floats, width: float
) -> Floats:
    """Return the log of the probability that a variable rounds to y, over the cell's width."""
    mass = cdf(y + width / 2) - cdf(y - width / 2)
    # A smaller difference has lost its digits: the cell is narrow, or far out in a tail.
    return np.where(mass > 1e-9, np.log(np.maximum(mass, TINY) / width), log_density)
