"""Families whose fit outliers cannot drag far: quantiles, Laplace and Student's t."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from scipy import stats
from scipy.special import betaln

from mars.arrays import Floats
from mars.stats import shapes
from mars.stats.continuous import REAL_LINKS
from mars.stats.likelihood import (
    LEAST_DISPERSION,
    Family,
    Law,
    Quadratic,
    RowTotal,
    Shape,
    row_count,
    row_sum,
    weighted,
)

_SMALLEST_SCALE = LEAST_DISPERSION**0.5
_RAMP = 0.2
_LEAST_SPARSITY = 1e-5  # of the spread of the fitted values


@dataclass(frozen=True)
class _Robust(Family):
    links: ClassVar[tuple[str, ...]] = REAL_LINKS
    positive: ClassVar[bool] = False
    robust: ClassVar[bool] = True

    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        """Return the weight of a quadratic that lies above the deviance, and the score."""
        raise NotImplementedError

    def _information(self) -> Any:
        raise NotImplementedError

    def _derivatives(self, eta: Floats, mean: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
        weight, score = self._location_derivatives(y - mean)
        if self.link.name != "identity":
            slope = self.link.slope(mean)
            weight, score = weight * slope**2, score * slope
        return weight, score, self.unit_deviance(mean, y)

    def expected(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        if not self.ready:
            return self.refit(eta, y, weight).expected(eta, y, weight)
        information = self._information() * self.link.slope(self.mean(eta)) ** 2
        if weight is not None:
            information *= weight if y.ndim == 1 else weight[:, None]
        return self.quadratic(eta, y, weight)._replace(weight=information)

    def typical_residual(self, total: RowTotal) -> tuple[float, float]:
        """Return a size of the residuals that neither outliers nor zeros sway, and the count."""
        link = self.link

        def sums(eta: Floats, y: Floats, weight: Floats | None) -> tuple:
            roots = np.sqrt(np.sqrt(np.sqrt(np.abs(y - link.inverse(eta)))))
            return row_sum(roots, weight), row_count(y, weight)

        roots, count = total(sums)
        return max((roots / count) ** 8, _SMALLEST_SCALE), count


@dataclass(frozen=True)
class Quantile(_Robust):
    """A given quantile of the response, through the asymmetric Laplace likelihood.

    The dispersion is the mean pinball loss. `sparsity` is the reciprocal of the residuals' density
    at zero: the precision of a quantile rests on it, whatever the true distribution.
    """

    quantile: float = 0.5
    sparsity: Shape = field(default=None, kw_only=True, repr=False)

    name: ClassVar[str] = "quantile"
    shapes: ClassVar[tuple[str, ...]] = ("sparsity",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.quantile < 1:
            raise ValueError(f"quantile must lie strictly between 0 and 1; got {self.quantile!r}.")

    @property
    def noise_parameters(self) -> int:
        return 1

    @property
    def _balance(self) -> float:
        return self.quantile * (1 - self.quantile)

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        residual = y - mean
        return np.abs(residual) + (2 * self.quantile - 1) * residual

    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        weight = 0.5 / np.maximum(np.abs(residual), 1e-6 * np.asarray(self.sparsity))
        return weight, weight * residual + (self.quantile - 0.5)

    def _information(self) -> Any:
        return 1 / np.asarray(self.sparsity)

    def _width(self, mean: Floats, dispersion: Any) -> Any:
        return dispersion

    def score_variance(self, dispersion: Any) -> Any:
        return self._balance * np.asarray(self.sparsity) * np.ones_like(dispersion)

    def dispersion(self, deviance: Any, count: Any) -> Any:
        return np.maximum(deviance / (2 * count), _SMALLEST_SCALE)

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return np.log(self._balance / dispersion) - self.unit_deviance(mean, y) / (2 * dispersion)

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        balance = self._balance
        scale = np.sqrt((dispersion**2 + doubt * balance**2 / (1 - 2 * balance)) / balance)
        return stats.laplace_asymmetric, (np.sqrt(self.quantile**2 / balance), mean, scale)

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        size, count = self._clipped_mean_residual(total)
        width, link = 0.65 * size * count**-0.2, self.link

        def kernel_sum(eta: Floats, y: Floats, weight: Floats | None) -> tuple:
            # The kernel vanishes at zero, where a fit has put as many rows as it has parameters.
            mean = link.inverse(eta)
            distance = np.minimum(np.abs(y - mean) / width, 30)
            kernel = distance * np.exp(-0.5 * distance**2)
            return row_sum(kernel, weight), row_sum(mean, weight), row_sum(mean * mean, weight)

        near, fitted, squares = total(kernel_sum)
        sparsity = 2 * width * count / max(near, 1.0)
        spread = np.sqrt(max(squares / count - (fitted / count) ** 2, 0))
        # Where y has ties or most rows are fitted exactly, the density at zero is infinite, and
        # any term would seem certain.
        return self.with_shapes(sparsity=max(sparsity, size, _LEAST_SPARSITY * spread))

    def _clipped_mean_residual(self, total: RowTotal) -> tuple[float, float]:
        """Return the s at which min(|residual|, 8 s) averages s, and the count.

        It withstands outliers in an eighth of the rows, and ties in all but an eighth.
        """
        link, octaves = self.link, np.arange(-250, 251)

        def histogram(eta: Floats, y: Floats, weight: Floats | None) -> tuple:
            size = np.clip(np.abs(y - link.inverse(eta)), 2.0**-251, 2.0**249)
            octave = np.frexp(size)[1] - octaves[0]
            both = weight, size if weight is None else size * weight
            return tuple(np.bincount(octave, values, len(octaves)) for values in both)

        counts, sums = total(histogram)
        count = float(counts.sum())
        below, share_above = np.cumsum(sums) / count, 1 - np.cumsum(counts) / count
        # Take the lowest clip that is high enough, so that outliers cannot set the size.
        enough = 8 * (below + share_above * 2.0**octaves) <= 2.0**octaves
        first = int(np.argmax(enough))
        return max(below[first] / (1 - 8 * share_above[first]), _SMALLEST_SCALE), count

    def expected(self, eta: Floats, y: Floats, weight: Floats | None = None) -> Quadratic:
        if not self.ready:
            return self.refit(eta, y, weight).expected(eta, y, weight)
        # The sign of a residual that a fit has all but removed is noise, so the step is a ramp.
        mean, reach = self.mean(eta), _RAMP * self._balance * np.asarray(self.sparsity)
        score = np.clip((y - mean) / reach, -0.5, 0.5) + (self.quantile - 0.5)
        slope = self.link.slope(mean)
        unit = self.unit_deviance(mean, y)
        return weighted(self._information() * slope**2, score * slope, unit, weight)


@dataclass(frozen=True)
class Laplace(Quantile):
    """Double exponential noise: the fit is the median. The dispersion is half of its scale."""

    name: ClassVar[str] = "laplace"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.quantile != 0.5:
            raise ValueError("The laplace family fits the median; use family='quantile'.")

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        return stats.laplace, (mean, np.sqrt(4 * dispersion**2 + doubt / 2))


@dataclass(frozen=True)
class StudentT(_Robust):
    """Heavy-tailed noise. The dispersion is `scale` squared.

    Parameters
    ----------
    df : float, optional
        The degrees of freedom. An estimate lies between 2.1, so that the variance exists, and 200.
    scale : float, optional
        Both are estimated unless given.
    """

    df: Shape = None
    scale: Shape = None

    name: ClassVar[str] = "student_t"
    shapes: ClassVar[tuple[str, ...]] = ("df", "scale")

    @property
    def noise_parameters(self) -> int:
        return len(self.free_shapes)

    def unit_deviance(self, mean: Floats, y: Floats) -> Floats:
        df, square = np.asarray(self.df), np.square(self.scale)
        return (df + 1) * square * np.log1p((y - mean) ** 2 / (df * square))

    def _location_derivatives(self, residual: Floats) -> tuple[Floats, Floats]:
        df = np.asarray(self.df)
        weight = (df + 1) / (df + (residual / np.asarray(self.scale)) ** 2)
        return weight, weight * residual

    def _information(self) -> Any:
        return (np.asarray(self.df) + 1) / (np.asarray(self.df) + 3)

    def _width(self, mean: Floats, dispersion: Any) -> Any:
        return np.sqrt(dispersion)

    def dispersion(self, deviance: Any, count: Any) -> Any:
        if self.scale is None:
            return super().dispersion(deviance, count)
        return np.square(self.scale) * np.ones_like(deviance)

    def log_density(self, mean: Floats, y: Floats, dispersion: Any) -> Floats:
        return _t_log_density(y - mean, np.asarray(self.df), np.sqrt(dispersion))

    def law(self, mean: Floats, dispersion: Any, doubt: Any = 0.0, dof: float = np.inf) -> Law:
        return stats.t, (np.asarray(self.df), mean, np.sqrt(dispersion + doubt))

    def fit_shapes(self, total: RowTotal, max_iter: int = 30) -> Self:
        now = {"df": self.df or 4.0, "scale": self.scale or 1.5 * self.typical_residual(total)[0]}
        link = self.link

        def log_density(free: dict[str, float], eta: Floats, y: Floats) -> Floats:
            return _t_log_density(y - link.inverse(eta), **(now | free))

        bounds = {"df": (2.1, 200.0), "scale": (_SMALLEST_SCALE, 1e150)}
        start = {name: now[name] for name in self.free_shapes}
        return self.with_shapes(**shapes.maximise(log_density, total, start, bounds, max_iter))


def _t_log_density(residual: Floats, df: Any, scale: Any) -> Floats:
    width = np.sqrt(df) * scale
    return -0.5 * (df + 1) * np.log1p((residual / width) ** 2) - (
        np.log(width) + betaln(df / 2, 0.5)
    )
