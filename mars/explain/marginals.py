"""The distribution of one column, and exact integrals of factors over it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.special import ndtr

from mars.arrays import Floats
from mars.factors import Factor
from mars.spline_equation import ColumnRules, SplineEquation, evaluate_terms
from mars.splines.summary import ColumnSummary, even_ranks
from mars.tables import Column
from mars.terms import Term

# Four points integrate the product of two cubics exactly.
_NODES, _WEIGHTS = leggauss(4)
# Probabilities at which a distribution is cut into uniform pieces, ever finer towards the tails.
_CUTS = ndtr(np.linspace(-7, 7, 4097))
BLOCK_ROWS = 16_384
_STRATUM_ROWS, _MOST_STRATA = 4, 128
# A wild value lies several times the others' range beyond them. More rows out there are a group.
_WILD_GAP, _WILD_ROWS, _WILD_SHARE = 3, 5, 0.01


class Marginal(NamedTuple):
    """A mixture of uniform distributions on encoded values. Equal or NaN ends make a point."""

    lows: Floats
    highs: Floats
    masses: Floats

    @classmethod
    def of_points(cls, values: Floats, masses: Floats) -> Marginal:
        return cls(values, values, masses / masses.sum())

    @property
    def span(self) -> tuple[float, float]:
        seen = ~np.isnan(self.lows)
        return (self.lows[seen].min(), self.highs[seen].max()) if seen.any() else (0.0, 0.0)

    @property
    def missing(self) -> float:
        return float(self.masses[np.isnan(self.lows)].sum())

    def quantiles(self, shares: Floats) -> Floats:
        """Return the values that these shares of the mass lie below. Missing ones come last."""
        order = np.argsort(self.lows, kind="stable")
        order = order[self.masses[order] > 0]
        lows, highs, masses = (field[order] for field in self)
        ends = masses.cumsum()
        at = ends.searchsorted(shares * ends[-1]).clip(max=len(ends) - 1)
        return highs[at] - (highs - lows)[at] * (ends[at] - shares * ends[-1]) / masses[at]

    def quadrature(self, breaks: Floats, period: float) -> tuple[Floats, Floats]:
        """Return points and weights that are exact for polynomial pieces between `breaks`."""
        wide = self.highs > self.lows
        if not wide.any():
            return self.lows, self.masses
        lows, highs, masses = (field[wide] for field in self)
        if period:
            lows, highs, masses = _folded(lows, highs, masses, period)
            breaks = np.concatenate([breaks, breaks + period])
        edges = np.unique(np.concatenate([lows, highs, breaks]))
        first, last = np.searchsorted(edges, [lows, highs])
        owner = np.repeat(np.arange(len(lows)), last - first)
        piece = np.arange(len(owner)) + (last - np.cumsum(last - first))[owner]
        widths = np.diff(edges)[piece]
        points = edges[piece, None] + np.outer(widths, (1 + _NODES) / 2)
        weights = np.outer(masses[owner] * widths / (highs - lows)[owner], _WEIGHTS / 2)
        return np.append(points, self.lows[~wide]), np.append(weights, self.masses[~wide])


def _folded(
    lows: Floats, highs: Floats, masses: Floats, period: float
) -> tuple[Floats, Floats, Floats]:
    """Replace each interval by its whole turns, and a remainder within the first two periods."""
    starts, rests = lows % period, (highs - lows) % period
    partial = masses * rests / (highs - lows)
    turns = (masses - partial).sum()
    return np.append(starts, 0), np.append(starts + rests, period), np.append(partial, turns)


def breaks_of(factors: Iterable[Factor], rules: ColumnRules, column: int) -> Floats:
    """Return, in order, the values of a column at which a product of these factors can bend."""
    _, _, period, lower, upper = rules.table[column]
    found = [lower, upper, *((0.0, period) if period else ())]
    found += [x for f in factors for x in f.univariate("The functional ANOVA").breakpoints]
    breaks = np.unique(found)
    return breaks[np.isfinite(breaks) & (lower <= breaks) & (breaks <= upper)]


def as_matrix(values: Floats, rules: ColumnRules) -> Floats:
    """Return, without copying, a table that has these values in every column."""
    return np.broadcast_to(np.asarray(values, float)[:, None], (len(values), len(rules.fill)))


def moments(
    parts: Sequence[Term], column: int, marginal: Marginal, rules: ColumnRules
) -> tuple[Floats, Floats]:
    """Return the means and the covariance of terms that all read one column."""
    breaks = breaks_of((factor for part in parts for factor in part.factors), rules, column)
    points, weights = marginal.quadrature(breaks, rules.period[column])
    means, products = np.zeros(len(parts)), np.zeros((len(parts), len(parts)))
    origin = evaluate_terms(parts, rules, as_matrix(points[[weights.argmax()]], rules))[0]
    for start in range(0, len(points), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        values = evaluate_terms(parts, rules, as_matrix(points[rows], rules)) - origin
        means += weights[rows] @ values
        products += (values.T * weights[rows]) @ values
    return origin + means, products - np.outer(means, means)


def given_marginal(given: Any, column: Column) -> Marginal:
    """Read a range `(low, high)` or a frozen SciPy distribution."""
    if column.has_levels:
        raise ValueError(f"{column.name!r} is a category: give its distribution through X.")
    if hasattr(given, "pmf"):
        values = np.arange(given.ppf(_CUTS[0]), given.ppf(_CUTS[-1]) + 1)
        return Marginal.of_points(values, given.pmf(values))
    if hasattr(given, "ppf"):
        cuts = given.ppf(_CUTS)
        return Marginal(cuts[:-1], cuts[1:], np.diff(_CUTS) / np.ptp(_CUTS))
    ends = np.asarray(given, dtype=float)
    if ends.shape != (2,) or not -np.inf < ends[0] <= ends[1] < np.inf:
        raise ValueError(
            f"The distribution of {column.name!r} must be a finite range (low, high) or a frozen "
            f"SciPy distribution; got {given!r}."
        )
    return Marginal(ends[:1], ends[1:], np.ones(1))


def training_marginal(summary: ColumnSummary, column: int) -> Marginal:
    counts, missing = summary.level_counts[column], summary.missing[column]
    if column in summary.quadrature:
        points, weights = summary.quadrature[column]
        return Marginal(points, points, weights)
    if counts is not None:
        codes = np.append(np.arange(len(counts)), np.nan)
        return Marginal.of_points(codes, np.append(counts, missing))
    quantiles, present = summary.quantiles[column], summary.rows - missing
    if present > len(quantiles):
        return _between(_tamed(quantiles, present), present, missing / summary.rows)
    values = quantiles[np.unique(even_ranks(max(present, 1), len(quantiles)), return_index=True)[1]]
    values = _tamed(values, present)
    masses = np.append(np.full(len(values), present / len(values)), missing)
    return Marginal.of_points(np.append(values, np.nan), masses)


def strata(summary: ColumnSummary, column: int) -> Floats:
    """Return the means of equal slices of a column, each of too many rows to give one away."""
    if column in summary.strata:
        return summary.strata[column]
    marginal = training_marginal(summary, column)
    count = int(np.clip((summary.rows - summary.missing[column]) / _STRATUM_ROWS, 2, _MOST_STRATA))
    shares = (np.arange(16 * count) + 0.5) / (16 * count) * (1 - marginal.missing)
    return marginal.quantiles(shares).reshape(count, -1).mean(axis=1)


def stratified_marginal(summary: ColumnSummary, column: int) -> Marginal:
    """Return a distribution to draw from, which is the same after saving."""
    if summary.level_counts[column] is not None:
        return training_marginal(summary, column)
    means, missing = strata(summary, column), summary.missing[column]
    masses = np.full(len(means), (summary.rows - missing) / len(means))
    return Marginal.of_points(np.append(means, np.nan), np.append(masses, missing))


def sample_marginal(values: Floats) -> Marginal:
    """Return the distribution of some rows' values in a numeric column."""
    present = np.sort(values[~np.isnan(values)])
    if len(present):
        values = values.clip(*_tamed(present, len(present))[[0, -1]])
    return Marginal.of_points(values, np.ones(len(values)))


def _tamed(quantiles: Floats, rows: float) -> Floats:
    """Move wild values at the ends of these rows' evenly spaced quantiles to the nearest other.

    The terms cancel at the one row that holds such a value. Paired with every value of the other
    columns, it would outweigh all the rest.
    """
    each = rows / len(quantiles)
    outer = int(
        min(max(_WILD_ROWS / each, _WILD_SHARE * (len(quantiles) - 1)), len(quantiles) / 20)
    )

    def highest(ordered: Floats) -> float:
        for last in range(-1 - outer, -1):
            before, gap = np.diff(ordered[[last - 1, last, last + 1]])
            span = ordered[last] - ordered[outer]
            # Even a tail too heavy to have a mean reaches only 2 * each times the gap before.
            if span > 0 and gap > _WILD_GAP * max(span, 2 * each * before):
                return float(ordered[last])
        return float(ordered[-1])

    return quantiles.clip(-highest(-quantiles[::-1]), highest(quantiles))


def piecewise_quadrature(summary: ColumnSummary, equation: SplineEquation, column: int) -> Floats:
    """Return points and weights that give the column's factors their training means and products.

    Between two breakpoints a product of two factors is a polynomial, so it is enough that Gauss's
    nodes get weights, which may be negative, with the same Legendre moments as the rows. As many
    moments as rows would give those rows away, so a piece with so few keeps fewer.
    """
    if column in summary.quadrature:
        return summary.quadrature[column]
    factors = [f for term in equation.terms for f in term.factors if column in f.columns]
    marginal, rules = training_marginal(summary, column), equation.rules
    breaks, ends = breaks_of(factors, rules, column), marginal.span
    edges = np.unique(np.append(breaks.clip(*ends), ends))
    x, masses = marginal.quadrature(breaks, rules.period[column])
    x, masses = x[~np.isnan(x)], masses[~np.isnan(x)]
    if len(edges) == 1:
        return np.array([[edges[0], np.nan], [masses.sum(), marginal.missing]])
    degree = 2 if all(factor.is_polyline for factor in factors) else 6
    (nodes, gauss), widths, orders = leggauss(degree + 1), np.diff(edges), np.arange(degree + 1)
    piece = (edges.searchsorted(x, "right") - 1).clip(0, len(widths) - 1)
    moments = legvander(2 * (x - edges[piece]) / widths[piece] - 1, degree) * masses[:, None]
    if summary.rows - summary.missing[column] <= summary.quantiles.shape[1]:  # x is the rows' own
        private = ~np.isin(x, edges)
        rows = np.bincount(piece, masses * private).take(piece) * summary.rows
        moments[private] *= orders < np.maximum(rows[private, None].round(), 1)
    totals = np.zeros((len(widths), len(nodes)))
    np.add.at(totals, piece, moments)
    weights = totals * (orders + 0.5) @ legvander(nodes, degree).T * gauss
    points = edges[:-1, None] + np.outer(widths, (1 + nodes) / 2)
    return np.array([[*points.flat, *ends, np.nan], [*weights.flat, 0, 0, marginal.missing]])


def _between(quantiles: Floats, rows: float, missing: float) -> Marginal:
    """Spread the mass evenly between equally spaced quantiles of this many rows.

    Were the outer gaps uniform too, one far-out row would stand for a whole gap's mass. There the
    mass halves from step to step, and the steps grow or shrink steadily from the gap before.
    """
    edges, gaps = quantiles, len(quantiles) - 1
    masses, halvings = np.full(gaps, (1 - missing) / gaps), int(np.log2(max(rows / gaps, 1)))
    if halvings >= 1 and gaps >= 4:
        shares = masses[0] * 0.5 ** np.minimum(np.arange(1, halvings + 2), halvings)
        left, right = _tail(edges[2::-1], len(shares)), _tail(edges[-3:], len(shares))
        edges = np.concatenate([left[::-1], edges[1:-1], right])
        masses = np.concatenate([shares[::-1], masses[1:-1], shares])
    lows, highs = np.append(edges[:-1], np.nan), np.append(edges[1:], np.nan)
    return Marginal(lows, highs, np.append(masses, missing))


def _tail(quantiles: Floats, count: int) -> Floats:
    """Cut the second gap of three quantiles into a geometric series. Return the pieces' ends."""
    (before, width), (_, start, end) = np.diff(quantiles), quantiles
    powers, ratios = np.arange(1, count + 1), np.geomspace(0.25, 16, 49)
    sums = (ratios[:, None] ** powers).sum(axis=1)
    steps = (np.interp(width / before, sums, ratios) if before else 1.0) ** powers
    return np.append(start + width * (np.cumsum(steps)[:-1] / steps.sum()).clip(max=1), end)
