"""The two levels of Bayesian inference, from a quadratic expansion of the deviance.

The priors make evidence comparable between families, links and kinds of model:

- A parameter is normal about zero. Its precision is α times the variance of its column, so α does
  not depend on the columns' units. Each α is estimated, and pays for that.
- The intercept, the dispersion and each shape parameter have a prior about the estimate that is
  worth one row, which costs log(rows) / 2 in any units and under any link.

Multiplying y by c therefore lowers the log evidence of every density by rows * log(c).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.stats.design import LEAST_DISPERSION, Expansion
from mars.stats.likelihood import Family
from mars.stats.linalg import Cholesky, whiten_in_order

_STRONGEST = 1e8  # the largest prior precision, as a multiple of what the data give
_ALPHA_RANGE = 10.0  # e-folds over which an α is plausible beforehand


class Posterior(NamedTuple):
    coefs: Floats  # the mode
    covariance: Floats
    alpha: Floats  # each parameter's prior precision, in its own units; 0 for an intercept
    beta: Floats  # 1 / dispersion, for each noise group
    gamma: Floats  # how far the data determine each parameter, from 0 to 1
    log_evidence: float  # after paying for the estimates of α, β and the shapes


def log_evidence(log_likelihood: float, hessian: Floats, coefs: Floats, alpha: Floats) -> float:
    """Return Laplace's approximation at the posterior mode, for given prior precisions.

    `hessian` is that of minus the log-likelihood.
    """
    return log_likelihood + _occam(hessian, Cholesky(hessian + np.diag(alpha)), coefs, alpha, 1.0)


def _occam(hessian: Floats, both: Cholesky, coefs: Floats, alpha: Floats, rows: float) -> float:
    """Return the log Occam factor. An `alpha` of 0 gives the prior worth one of the `rows`."""
    vague = alpha == 0
    log_prior = np.log(alpha[~vague]).sum() - alpha @ coefs**2
    if vague.any():
        known = Cholesky(hessian[vague][:, vague])
        log_prior += known.log_determinant - known.rank * np.log(max(rows, 1.0))
    return float(log_prior - both.log_determinant) / 2


def column_variances(gram: Floats, intercept: int | None = 0) -> Floats:
    """Return each column's weighted variance; without an intercept, its sum of squares."""
    squares = gram.diagonal()
    if intercept is not None and squares[intercept] > 0:
        squares = squares / squares[intercept]
        means = gram[intercept] / gram[intercept, intercept]
        squares = np.maximum(squares - means**2, 1e-14 * squares)
    return np.where(squares > 0, squares, 1.0)


def alpha_groups(alpha: Any, size: int, intercept: int | None = 0) -> Ints:
    """Number the parameters that share an α. The intercept and those labelled -1 have none."""
    if isinstance(alpha, str):
        groups = np.zeros(size, dtype=int) if alpha == "shared" else np.arange(size)
    else:
        labels, groups = np.unique(alpha, return_inverse=True)
        groups -= labels.tolist()[:1] == [-1]
    if intercept is not None:
        groups[intercept] = -1
    return groups


def posterior(
    family: Family,
    expansion: Expansion,
    coefs: Floats,
    log_likelihood: float,
    alpha: Any = "shared",
    intercept: int | None = 0,
) -> Posterior:
    """Estimate α and β for one output, and return the posterior and the evidence.

    Parameters
    ----------
    family : Family
    expansion : Expansion
        Taken at `coefs`, which should be near the mode. For least squares they may be anywhere.
    coefs : array of shape (k,)
    log_likelihood : float
        At `coefs`, with the dispersion at `family.dispersion(deviance, rows)`.
    alpha : "shared", "parameter", or a label for each parameter
    intercept : int or None
        The parameter that only adds a constant to eta, if there is one.
    """
    variances = column_variances(expansion.gram, intercept)
    groups = alpha_groups(alpha, len(coefs), intercept)
    return maximise(family, [expansion], coefs, log_likelihood, groups, variances)


def maximise(
    family: Family,
    parts: Sequence[Expansion],
    coefs: Floats,
    log_likelihood: float,
    groups: Ints,
    variances: Floats,
    tol: float = 1e-3,
    prior_multiplier: float = 1.0,
    updates: int = 199,
) -> Posterior:
    """Iterate MacKay's updates, with a prior precision of α[group] * variance on each parameter.

    There is a part for each noise group. `prior_multiplier` scales each update of α, for columns
    that were picked because they fit.
    """
    grams, gradients, deviances, rows = (np.array(field) for field in zip(*parts, strict=True))
    first_beta = beta = 1 / family.score_variance(family.dispersion(deviances, rows))
    shrunk, fit_noise = groups >= 0, family.squared_loss
    members = (groups == np.array(sorted(set(groups[shrunk].tolist())))[:, None]).astype(float)
    sizes = members.sum(axis=1)
    information = members @ (beta @ grams.diagonal(axis1=1, axis2=2) / variances)
    information = np.where(information > 0, information, 1.0) / sizes
    effects = members @ (variances * coefs**2) + sizes / information
    strength, before = prior_multiplier * sizes / effects, np.array(np.inf)
    if fit_noise:  # where the updates end if the data determine every parameter
        beta = beta * max(1 - len(coefs) / rows.sum(), 0.5)
    for iteration in range(updates + 1):
        alpha = strength @ members * variances
        hessian = (beta @ grams.reshape(len(parts), -1)).reshape(grams.shape[1:])
        factor = Cholesky(hessian + np.diag(alpha))
        covariance, step = factor.inverse(), factor.solve(beta @ gradients - alpha * coefs)
        mode, gamma = coefs + step, np.maximum(1 - alpha * covariance.diagonal(), 0)
        after = np.array([part.deviance_after(step) for part in parts])
        state = np.concatenate([gamma, np.log(beta), np.log(np.minimum(strength, information))])
        if np.abs(state - before).max() < tol or iteration == updates:
            break
        before = state
        supported = np.maximum(members @ gamma, 1 / _STRONGEST)
        effects = np.maximum(members @ (variances * mode**2), supported / information / _STRONGEST)
        strength = np.minimum(prior_multiplier * supported / effects, _STRONGEST * information)
        if fit_noise:
            edf = beta * (grams * covariance).sum(axis=(1, 2))
            beta = np.maximum(rows - edf, np.minimum(rows / 2, 1)) / after
    if not family.differentiable:  # at a corner the score need not vanish, yet no step gains
        after = np.maximum(after, deviances)
    log_likelihood += (first_beta @ deviances - beta @ after + rows @ np.log(beta / first_beta)) / 2
    marginal = log_likelihood + _occam(hessian, factor, mode, alpha, rows.sum())
    cost = _alpha_cost(members @ gamma).sum() + noise_cost(family, rows)
    return Posterior(mode, covariance, alpha, beta, gamma, float(marginal - cost))


def _alpha_cost(determined: Floats) -> Floats:
    """The posterior variance of log(α) is 2 / γ."""
    return 0.5 * np.log(_ALPHA_RANGE**2 / (4 * np.pi) * np.maximum(determined, 1))


def noise_cost(family: Family, rows: Any) -> float:
    """Return what the evidence pays for the dispersions and shapes, given each group's rows."""
    return float(0.5 * family.noise_parameters * np.log(np.maximum(rows, 1)).sum())


def path_evidence(
    gram: Floats, moments: Floats, squares: Floats, rows: float, dispersion: Any = None
) -> Floats:
    """Return the log evidence of the first 1, 2, ..., k columns, each with its best shared α.

    The arguments are those of `glm.fit_gram`, with the intercept first; outputs are summed. Without
    a dispersion the noise is Gaussian, and its variance is estimated for each size. With one, they
    describe a GLM's working response, and the result lacks a term that is the same at every size.
    """
    moments = moments.reshape(len(gram), -1)
    total = np.maximum(squares - moments[0] ** 2 / gram[0, 0], LEAST_DISPERSION)
    scale = 1 / np.sqrt(column_variances(gram)[1:] * gram[0, 0])
    means = gram[0, 1:] / gram[0, 0]
    unit = (gram[1:, 1:] - np.outer(means, gram[0, 1:])) * scale * scale[:, None]
    moments = (moments[1:] - np.outer(means, moments[0])) * scale[:, None]
    ridges = np.exp(np.arange(-24.0, 4.0))
    explained, volume = np.zeros((2, len(ridges), len(gram), moments.shape[1]))
    for index, ridge in enumerate(ridges if len(unit) else ()):
        whitened, pivots = whiten_in_order(unit + ridge * np.eye(len(unit)), moments)
        explained[index, 1:] = np.cumsum(whitened**2, axis=0)
        volume[index, 1:] = np.cumsum(np.log(pivots / ridge))[:, None]
    left = np.maximum(total - explained, 1e-15 * total)
    if dispersion is None:
        dof = max(rows - 1, 1)
        misfit = rows * np.log(2 * np.pi * left / dof) + dof + np.log(rows)
    else:
        misfit = left / dispersion
    cost = _alpha_cost(np.arange(len(gram))) * (np.arange(len(gram)) > 0)
    best = -0.5 * (misfit + volume + np.log(rows)).min(axis=0)
    return (best - cost[:, None]).sum(axis=1)


def probabilities(log_evidences: Any) -> Floats:
    """Return the models' posterior probabilities, from equal priors. NaN stays NaN."""
    values = np.asarray(log_evidences, dtype=float)
    if not np.isfinite(values).any():
        return np.full(values.shape, np.nan)
    odds = np.exp(values - np.nanmax(values))
    return odds / np.nansum(odds)
