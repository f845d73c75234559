"""The total of the response over new rows, with its interval."""

from collections.abc import Mapping

import numpy as np
from scipy import stats
from scipy.sparse import csr_array

from mars.arrays import Floats, Ints
from mars.model import Model
from mars.rows import Rows
from mars.stats.dependence import Dependence
from mars.stats.errors import Errors, Horizon
from mars.stats.likelihood import ClassFamily, Family

_BLOCK_ROWS = 4096
_LEAST_TAIL = 1e-12  # of a Tweedie total: a smaller one is lost beside 1
_APART = 50.0  # scales, beyond which the correlation is nothing


def totals(
    model: Model, rows: Rows, by: Ints, level: float, labels: Mapping[int, Ints]
) -> tuple[Floats, Floats, Floats]:
    """Return Σ weight · y for each value of `by`, and its bounds, of shape (values, outputs).

    `by` counts from 0, and `rows.cluster` holds the keys of the groups, if they are known. `labels`
    numbers each row's label, seen or not, in each column that has a pooled effect.
    """
    family, errors, matrix = model.family, model.errors or Errors(), rows.matrix
    if not family.predicts_centre:
        raise ValueError("Quantiles do not add up to a total. Fit the mean, without `quantile`.")
    if not len(matrix):
        raise ValueError("X has no rows, so there is nothing to total.")
    weight = np.ones(len(matrix)) if rows.weight is None else rows.weight
    members = csr_array((np.ones(len(by)), (by, np.arange(len(by)))))
    eta = model.linear_predictor(matrix, rows.offset).reshape(len(matrix), -1)
    mean = family.mean(eta)
    total, slope = members @ (mean * weight[:, None]), family.mean_slope(mean) * weight[:, None]
    noise = _noise_variance(model, rows, mean) * errors.pearson * weight[:, None] ** 2
    of_eta, of_mean = (members @ (slope * each) for each in family.shape_shifts(eta))
    shared = _of_the_mean(model, matrix, members, slope, eta, weight)
    variance = members @ noise + np.maximum(shared - of_eta**2, 0) + of_mean**2
    # The errors of a row's copies are independent, but all follow what their neighbours share.
    copies = np.sqrt(weight)[:, None] if errors.weighting.frequencies else 1.0
    for place, dependence in enumerate(errors.dependences):
        rows = rows._replace(cluster=None) if place else rows  # subjects within groups are unknown
        for output, roots in enumerate((np.sqrt(noise) * copies).T):
            own = members @ noise[:, output]
            variance[:, output] += (
                _shared(dependence, rows, by, roots, own) - dependence.share * own
            )
    if errors.horizon:
        variance += _of_the_drift(errors.horizon, matrix, by, slope)
    for each in errors.levels:
        own = each.variances[each.codes(matrix)]
        variance += np.transpose([_of_the_levels(own, labels[each.column], by, s) for s in slope.T])
    if model.selection_variance:
        variance += (members @ (slope * np.sqrt(model.structure_variance(matrix, eta)))) ** 2
    low, high = _bounds(total, np.maximum(variance, 0), level, model.mean_dof, family)
    if family.discrete and not (weight % 1).any():  # the total is a count
        low, high = np.floor(low + 0.5), np.ceil(high - 0.5)
    if isinstance(family, ClassFamily):
        high = np.minimum(high, (members @ weight)[:, None])
    return total, low, high


def _noise_variance(model: Model, rows: Rows, mean: Floats) -> Floats:
    """Return the variance of each row's y about its true mean."""
    family, errors = model.family, model.errors or Errors()
    factor = errors.weighting.factor(rows.weight)
    excess = errors.overdispersion * family.excess_variance(mean)
    if rows.weight is not None and (errors.weighting.frequencies or family.weights_are_trials):
        factor = 1 / np.maximum(rows.weight, 1e-300)[:, None]
    plain = family.noise_variance(mean, model.row_dispersion(rows.matrix))
    return plain * factor + excess * (
        np.maximum(1 - factor, 0) if family.weights_are_trials else factor
    )


def _of_the_mean(
    model: Model, matrix: Floats, members: csr_array, slope: Floats, eta: Floats, weight: Floats
) -> Floats:
    """Return the variance from the coefficients and any thresholds, which all rows share."""
    gradients = np.zeros((slope.shape[1], members.shape[0], model.covariance.shape[1]))
    columns = members.tocsc()
    for start in range(0, len(matrix), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        jacobian = model.equation.jacobian(matrix[block])
        for output, own in enumerate(gradients):
            own += columns[:, block] @ (jacobian * slope[block, output, None])
    rest: Floats | float = 0.0
    if errors := model.threshold_errors:
        densities = members @ (model.ordinal_family.densities(eta) * weight[:, None])
        shared, rest = errors.of_totals(model.ordinal_family, densities)
        gradients += shared
    return np.einsum("ogi,ogi->go", gradients @ model.covariance, gradients) + rest


def _shared(dependence: Dependence, rows: Rows, by: Ints, roots: Floats, squares: Floats) -> Floats:
    """Return Σ roots[i] · roots[j] · the shared correlation, over all i and j of each total.

    `squares` is each total's variance if its observations were independent.
    """
    if dependence.kind == "order":
        return _along(dependence, rows.matrix[:, dependence.columns[0]], by, roots)
    if dependence.kind == "copies":  # an accident of the training table
        return dependence.share * squares
    if rows.cluster is not None:
        pairs, cell = np.unique(np.column_stack([by, rows.cluster]), axis=0, return_inverse=True)
        return dependence.share * np.bincount(pairs[:, 0], np.bincount(cell.ravel(), roots) ** 2)
    # Unknown groups are taken to be whole, and as large as those of the training rows.
    whole = dependence.share * np.bincount(by, roots) ** 2
    return np.minimum(whole, (dependence.effect - 1 + dependence.share) * squares)


def _along(dependence: Dependence, time: Floats, by: Ints, roots: Floats) -> Floats:
    order = np.lexsort((time, by))
    time, by, roots = time[order], by[order], roots[order]
    gaps = np.where(np.diff(by) == 0, np.nan_to_num(np.diff(time), nan=np.inf), np.inf)
    result = dependence.share * np.bincount(by, roots * roots)
    for share, scale in zip(dependence.shares, dependence.scales, strict=True):
        steps = np.minimum(gaps / scale, _APART) if scale else _APART * (gaps > 0)
        clock = np.append(0, steps.cumsum())
        with np.errstate(divide="ignore"):
            earlier = np.exp(np.logaddexp.accumulate(np.log(roots) + clock)[:-1] - clock[1:])
        result += 2 * share * np.bincount(by, roots * np.append(0, earlier))
    return result


def _of_the_drift(horizon: Horizon, matrix: Floats, by: Ints, slope: Floats) -> Floats:
    """Two rows beyond the data share the drift up to the nearer one, as in a random walk."""
    distance, count = np.abs(horizon.beyond(matrix)), by.max() + 1
    order = np.lexsort((distance, by))
    distance, by, slope = distance[order], by[order], slope[order]
    drift, lasts = horizon.drift(distance), np.bincount(by).cumsum()[by] - 1
    later = slope.cumsum(axis=0)[lasts] - slope.cumsum(axis=0)
    walk = [np.bincount(by, each, count) for each in (drift * slope * (slope + 2 * later)).T]
    trend = [np.bincount(by, each * distance, count) ** 2 for each in slope.T]
    missed = [np.bincount(by, each, count) ** 2 for each in (slope * horizon.shortfall(distance)).T]
    return np.transpose(walk) + np.transpose(trend) * horizon.slope_variance + np.transpose(missed)


def _of_the_levels(variances: Floats, labels: Ints, by: Ints, slope: Floats) -> Floats:
    """The rows of a label share the error of its value, whether or not the model has seen it."""
    cells, cell = np.unique(np.column_stack([by, labels]), axis=0, return_inverse=True)
    return np.bincount(cells[:, 0], np.bincount(cell.ravel(), slope * np.sqrt(variances)) ** 2)


def _bounds(
    total: Floats, variance: Floats, level: float, dof: float, family: Family
) -> tuple[Floats, Floats]:
    reach = stats.t.ppf((1 + level) / 2, min(dof, 1e12))
    if not family.positive:
        return total - reach * np.sqrt(variance), total + reach * np.sqrt(variance)
    # A sum of amounts or counts is skewed, as is the gamma distribution of the same two moments.
    size, tail = np.maximum(total, 1e-150), max(stats.norm.sf(reach), 1e-300)
    shape = np.clip(size**2 / np.maximum(variance, 1e-300), 1e-6, 1e15)
    if family.atom_at_zero:  # but a few policies may well have no claim at all
        law = family.predictive(size, size**family.event_power / shape, 0.0, np.inf)
        tail = max(tail, _LEAST_TAIL)
    else:
        law = stats.gamma(shape := np.maximum(shape, 0.05), scale=size / shape)
    return np.minimum(law.ppf(tail), total), law.isf(tail)
