"""The Tweedie distribution with a power between 1 and 2: a Poisson number of gamma amounts."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln, xlogy

from mars.arrays import Floats
from mars.stats.design import TINY

_GRID = np.r_[np.arange(-30, -3, 0.1), np.arange(-3, 4, 0.01), np.arange(4, 14, 0.1)]
_REACH = 8.5  # standard deviations on each side of the largest term
_MANY_AMOUNTS = 1e8  # past this the series loses its digits, and the sum is as good as gamma


def compound(mean: Any, dispersion: Any, power: Any) -> tuple[Floats, Floats, Floats]:
    """Return the Poisson rate, and the shape and scale of one amount."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    return rate, (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)


def _counts(peak: Floats, width: Floats, detail: int = 1) -> Iterator[tuple[Floats, Floats]]:
    """Yield the counts around a peak, and their spacing: a smooth bell needs only every few."""
    terms = int(min(12 + 2.3 * _REACH * np.max(width, initial=0), 40 * detail))
    stride = np.maximum(np.ceil(2 * _REACH * width / terms), 1)
    first = np.maximum(np.rint(peak - 0.45 * terms * stride), 1)
    for index in range(terms):
        yield first + index * stride, stride


def _log_series(log_peak: Floats, shape: Any) -> Floats:
    """Return log(sum(z**j / (j! gamma(j * shape)))), less (1 + shape) * peak, its leading part."""
    peak = np.exp(np.minimum(log_peak, np.log(1e6)))
    log_z = (1 + shape) * np.log(peak) + shape * np.log(shape)
    total = np.full(np.shape(log_z), -np.inf)
    for count, stride in _counts(peak, np.sqrt(peak / (1 + shape))):
        term = count * log_z - gammaln(count + 1) - gammaln(count * shape) + np.log(stride)
        total = np.logaddexp(total, term)
    return total - (1 + shape) * peak + 0.5 * (log_peak - np.log(peak))


@lru_cache(maxsize=32)
def _series_table(shape: float) -> CubicSpline:
    return CubicSpline(_GRID, _log_series(_GRID, shape))


def _quick_log_series(log_peak: Floats, shape: Any) -> Floats:
    """At one power, the series is a smooth function of one variable, so many rows share a table."""
    if np.size(log_peak) < len(_GRID) or np.ptp(shape) > 0 or np.max(shape) > 10:
        return _log_series(log_peak, shape)
    inside = np.clip(log_peak, _GRID[0], _GRID[-1])
    beyond = (log_peak - inside) * np.where(log_peak < 0, 1 + shape, 0.5)
    return _series_table(float(np.max(shape)))(inside) + beyond


def tweedie_log_density(y: Floats, mean: Floats, dispersion: Any, power: Any) -> Floats:
    """Return the log of the mass at zero, or of the density above it."""
    mean = np.maximum(mean, TINY)
    rate, shape, scale = compound(mean, dispersion, power)
    amount = np.where(y > 0, y, mean)
    log_amount = np.log(amount)
    log_peak = (2 - power) * log_amount - np.log(dispersion * (2 - power))
    exponent = (1 + shape) * np.exp(log_peak) - amount / scale - rate
    density = _quick_log_series(log_peak, shape) + exponent - log_amount
    return np.where(y > 0, density, np.where(y == 0, -rate, -np.inf))


def _tail(function: Any, y: Floats, rate: Floats, shape: Floats, scale: Floats) -> Floats:
    total = np.zeros(np.broadcast(y, rate, shape, scale).shape)
    mass = np.exp(-rate)
    # Given y, the count is narrower than its Poisson distribution, and the spacing must follow.
    for count, stride in _counts(rate, np.sqrt(rate), int(2 + np.sqrt(np.max(shape, initial=0)))):
        chance = stride * np.exp(xlogy(count, rate) - rate - gammaln(count + 1))
        total += chance * function(count * shape, y / scale)
        mass = mass + chance
    return total / mass


class _Tweedie(stats.rv_continuous):
    """`pdf` at zero is the probability of zero."""

    def _argcheck(self, mean: Floats, dispersion: Floats, power: Floats) -> Floats:
        return (mean > 0) & (dispersion > 0) & (power > 1) & (power < 2)

    def _logpdf(self, x: Floats, *parameters: Floats) -> Floats:
        return tweedie_log_density(x, *parameters)

    def _pdf(self, x: Floats, *parameters: Floats) -> Floats:
        return np.exp(tweedie_log_density(x, *parameters))

    def _cdf(self, x: Floats, *parameters: Floats) -> Floats:
        rate, shape, scale = compound(*parameters)
        below = np.exp(-rate) + _tail(gammainc, np.maximum(x, 0), rate, shape, scale)
        return np.minimum(below, 1) * (x >= 0)

    def _sf(self, x: Floats, *parameters: Floats) -> Floats:
        return np.where(x < 0, 1, _tail(gammaincc, np.maximum(x, 0), *compound(*parameters)))

    @np.errstate(over="ignore")
    def _ppf(self, q: Floats, *parameters: Floats) -> Floats:
        q, mean, dispersion, power = np.broadcast_arrays(q, *parameters)
        # In units of the mean, so that nothing overflows however far that lies from 1.
        relative = np.clip(dispersion * mean ** (power - 2), 1e-100, 1e100)
        rate = compound(1.0, relative, power)[0]
        many, result = rate > _MANY_AMOUNTS, np.zeros(q.shape)
        result[many] = gammaincinv(1 / relative[many], q[many]) * relative[many]
        few = ~many & (q > np.exp(-rate))
        result[few] = self._solve(q[few], relative[few], power[few])
        return result * mean

    def _solve(self, q: Floats, dispersion: Floats, power: Floats) -> Floats:
        """Find quantiles at a mean of 1 by Newton's method on log(x), inside a bracket."""
        low, high = np.full(len(q), -200.0), -np.log1p(-q)  # Markov's inequality
        mean, point, rows = np.ones(len(q)), np.zeros(len(q)), np.arange(len(q))
        for _ in range(100):
            at, parameters = point[rows], (mean[rows], dispersion[rows], power[rows])
            error = self._cdf(np.exp(at), *parameters) - q[rows]
            low[rows] = np.where(error < 0, at, low[rows])
            high[rows] = np.where(error < 0, high[rows], at)
            with np.errstate(all="ignore"):
                guess = at - error / np.exp(at + self._logpdf(np.exp(at), *parameters))
            inside = (guess >= low[rows]) & (guess <= high[rows])
            point[rows] = np.where(inside, guess, (low[rows] + high[rows]) / 2)
            rows = rows[np.abs(point[rows] - at) > 1e-7]
            if not len(rows):
                break
        return np.exp(point)

    def _stats(self, mean: Floats, dispersion: Floats, power: Floats) -> tuple:
        relative = dispersion * mean ** (power - 2)
        skew, kurtosis = power * np.sqrt(relative), power * (2 * power - 1) * relative
        return mean, relative * mean**2, skew, kurtosis

    def _rvs(self, *parameters: Floats, size: Any = None, random_state: Any = None) -> Floats:
        rate, shape, scale = compound(*parameters)
        return random_state.gamma(random_state.poisson(rate, size) * shape, scale)


# SciPy sets the cdf to 0 at the lower end of the support, so that end lies just below the atom.
tweedie = _Tweedie(a=-np.finfo(float).tiny, name="tweedie", shapes="mean, dispersion, power")
