"""How strongly rows err together, from the sums of their residuals over cells.

Functions here take residual rows, as in `dependence`, with their cells.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.optimize import nnls

from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats import dependence as cells
from mars.stats.dependence import Dependence, cell_sums, standardised

SLIGHT = 1.1  # an effect on the variance of a mean that is not worth allowing for
_CLIP = 5.0  # mean absolute residuals, so that one spike does not hide what the other rows share
_ROUNDS = 2  # of estimating the correlations: the second allows for what the fit took from them
_NEGLIGIBLE = 0.01  # of a correlation
_LONGEST_SCALE = 0.125  # of the span: a longer one cannot be told from the mean, which is fitted
_FEW_PAIRS = 0.05  # of those at the commonest lag: so few, as from one repeated date, say nothing
_LEAST_CYCLES = 2  # fewer can be traced by a few knots
_PADDING = 4  # of the spectrum, for a cycle that does not fit the span
_LINE_GAIN = 40.0  # in −2 log-likelihood; a random walk under white noise can reach 25
_LINE_HEIGHT, _LINE_SHARE = 20.0, 0.1  # times the power nearby, and of all the power


class CellErrors(NamedTuple):
    sizes: Floats  # the observations in each cell
    sums: Floats  # (cells, outputs), of their clipped and centred errors
    observations: float
    squares: float
    unit: float  # of the errors

    @classmethod
    def of(cls, dependence: Dependence, residuals: Partitioned) -> CellErrors:
        def sizes(part: Rows) -> tuple:
            errors, counts = standardised(part)
            return counts.sum(), counts @ np.abs(errors)

        count, total = residuals.total(sizes)
        limit = _CLIP * total / count
        unit = float(limit.max()) + 1e-300  # in which no product leaves the range of float64

        def sums(part: Rows) -> tuple:
            errors, counts = standardised(part)
            errors = errors.clip(-limit, limit) / unit
            counts = counts * (part.place < dependence.cells) if dependence.step else counts
            # A frequency below 1 is part of one observation, and has no pairs.
            selves = counts * np.minimum(counts, 1)
            values = np.column_stack([counts, errors * counts[:, None]])
            own = selves.sum(), selves @ errors, selves @ np.vecdot(errors, errors)
            return cell_sums(dependence, part, values), *own

        found, count, total, squares = residuals.total(sums)
        mean = total / max(count, 1e-300)
        centred = found[:, 1:] - np.outer(found[:, 0], mean)
        return cls(found[:, 0], centred, count, squares - count * mean @ mean, unit)

    def whitened_loss(self) -> float:
        """Return −2 log-likelihood, up to a constant, if the cells' mean errors are AR(1).

        Unlike the RSS, it gives a term no credit for following errors that run on anyway.
        """
        filled = self.sizes > 0
        series = self.sums[filled] / np.sqrt(self.sizes[filled, None])
        between, lagged = np.vdot(series, series) + 1e-300, np.vdot(series[1:], series[:-1])
        within = max(self.squares - between, 1e-12 * max(self.squares, between))
        losses = np.log(np.array([between - lagged**2 / between, within]) + 1e-300)
        return float(
            (losses + 2 * np.log(self.unit)) @ [len(series), max(self.sizes.sum() - len(series), 0)]
        )

    def cycles(self) -> float:
        """Return how often a sine that holds much of the errors repeats; 0 if they only run.

        With many cycles, it stands out from the spectrum nearby. With few, that is too short to
        tell, so it must do much better than an autoregression alone.
        """
        count = len(self.sizes)
        size = _PADDING * next_fast_len(count)
        power = (np.abs(rfft(self.sums, size, axis=0)) ** 2).sum(axis=1)
        if (least := _LEAST_CYCLES * size // count) >= len(power):
            return 0.0
        peak = least + int(power[least:].argmax())
        phases = 2 * np.pi * peak / size * np.arange(count)
        waves = np.column_stack([np.cos(phases), np.sin(phases)])
        counted, moments = waves * self.sizes[:, None], waves.T @ self.sums
        coefs = np.linalg.lstsq(waves.T @ counted, moments)[0]
        gain = np.vdot(coefs, moments)
        if not gain > _LINE_SHARE * np.sum(self.sums**2 / np.maximum(self.sizes, 1)[:, None]):
            return 0.0
        rest = self._replace(sums=self.sums - counted @ coefs, squares=self.squares - gain)
        nearby = np.median(power[peak // 2 : 2 * peak])
        stands_out = peak > 2 * least and power[peak] > _LINE_HEIGHT * nearby
        is_clear = stands_out or self.whitened_loss() - rest.whitened_loss() > _LINE_GAIN
        return peak * count / size if is_clear else 0.0


def measured(
    dependences: Sequence[Dependence], residuals: Partitioned, lost: float = 0.0
) -> tuple[Dependence, ...]:
    """Estimate the correlations from the products of the residuals of pairs of rows.

    `lost` is the share of the errors' variance that the fit took, which was of the shared part.
    """
    errors = [CellErrors.of(each, residuals) for each in dependences]
    found = [_correlated(*pair, lost) for pair in zip(dependences, errors, strict=True)]
    if (total := sum(each.share for each in found)) <= 1:
        return tuple(found)
    # Groups that are stretches of time show the same correlation twice.
    shares = (np.divide(each.shares, total) for each in found)
    return tuple(map(_with_shares, found, errors, shares, strict=True))


def _with_shares(dependence: Dependence, errors: CellErrors, shares: Floats) -> Dependence:
    found = replace(dependence, shares=tuple(shares.tolist()))
    shared = (
        2 * np.vdot(errors.sizes, found.spread(errors.sizes[:, None])) / max(errors.observations, 1)
    )
    return replace(found, effect=1 + max(float(shared) - found.share, 0))


def _correlated(dependence: Dependence, errors: CellErrors, lost: float) -> Dependence:
    found = replace(dependence, shares=(0.0,), scales=dependence.scales[:1], effect=1.0)
    count = errors.observations
    if not errors.squares > 0:  # an exact fit
        return found
    sums = np.column_stack([errors.sizes, errors.sums])
    if (lags := max(int(2 * _LONGEST_SCALE * dependence.cells), 1) if dependence.step else 1) > 1:
        size = next_fast_len(dependence.cells + lags)
        lagged = irfft(np.abs(rfft(sums, size, axis=0)) ** 2, size, axis=0)[:lags]
    else:
        lagged = (sums * sums).sum(axis=0, keepdims=True)
    pairs, products = lagged[:, 0].copy(), lagged[:, 1:].sum(axis=1)
    pairs[0], products[0] = (pairs[0] - count) / 2, (products[0] - errors.squares) / 2
    if not dependence.step and dependence.cells == cells.MOST_CELLS:
        # Clusters that share a cell make about this many pairs by chance.
        pairs *= pairs > 4 * (pairs[0] * 2 + count) / np.sqrt(2 * dependence.cells)
    enough = pairs > max(_FEW_PAIRS * pairs.max(), 1e-3)
    pairs, products = pairs * enough, products * enough * (count / errors.squares)
    taken = 0.0
    for _ in range(_ROUNDS if lags > 1 else 1):
        scales, shares = _mixture(pairs, (1 - taken) * products + taken * pairs)
        if (total := shares.sum()) > 0:
            shares *= min(total * (1 - lost) + lost * min(4 * total, 1), 1) / total
        scales = np.maximum(scales * dependence.step, dependence.scales[0])
        kept = (shares > 0) | (np.arange(len(shares)) == 0)
        found = _with_shares(
            replace(found, scales=tuple(scales[kept].tolist())), errors, shares[kept]
        )
        # Fitting a level and a trend lowers the correlation at every lag by this much.
        if (taken := min(2 * (found.effect - 1) / count, 0.25)) < _NEGLIGIBLE:
            break
    return found


def _mixture(pairs: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Fit decaying exponentials to the correlations at lags 0, 1, 2–3, 4–7, ...

    Return their scales, in cells, and their shares. Beyond the first octave that shows no
    correlation, there is only noise and the echo of the fit.
    """
    starts = np.append(0, 2 ** np.arange(int(len(pairs) - 1).bit_length()))
    scales = np.append(0.0, 2.0 ** np.arange(max(len(starts) - 2, 0)))
    lags = np.arange(len(pairs))
    shapes = np.exp(-lags[:, None] / np.maximum(scales, 1e-9)) * pairs[:, None]
    counts, found, shapes = (np.add.reduceat(each, starts) for each in (pairs, products, shapes))
    seen = counts > 0
    if not seen.any():
        return scales[:1], np.zeros(1)
    found, shapes = found[seen] / counts[seen], shapes[seen] / counts[seen, None]
    ended = np.logical_or.accumulate(found <= 0)
    found[ended] = 0
    weights = np.sqrt(np.maximum(starts[seen], 1))  # each octave adds its length to a long sum
    shares = nnls(shapes * weights[:, None], found * weights, maxiter=1000)[0]
    return scales, shares


def column_effects(dependence: Dependence, rows: Partitioned, low: Floats, high: Floats) -> Floats:
    """Return the variance that the dependence adds to each column's score, relative to none.

    Values count as lying between `low` and `high`.
    """
    middle = (low + high) / 2

    def moments(part: Rows) -> tuple:
        found = np.ones((len(part.y), len(low) + 1))
        np.subtract(part.matrix.clip(low, high), middle, out=found[:, :-1])
        found = np.nan_to_num(found, copy=False)
        counted = found if part.counts is None else found * part.counts[:, None]
        return (
            cell_sums(dependence, part, counted),
            counted.sum(axis=0),
            np.einsum("ij,ij->j", counted, found),
        )

    sums, totals, squares = rows.total(moments)
    means = totals / totals[-1]
    sums, squares = sums - np.outer(sums[:, -1], means), squares - totals * means
    shared = 2 * np.einsum("ij,ij->j", sums, dependence.spread(sums))[:-1]
    return np.maximum(
        shared / np.where(squares[:-1] > 0, squares[:-1], np.inf) - dependence.share, 0
    )
