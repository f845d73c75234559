"""The two-level Bayesian fit of a generalised linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats import evidence
from mars.stats.design import Design, Expansion, reweighted
from mars.stats.evidence import Posterior
from mars.stats.families import Family
from mars.stats.glm import fit_linear, log_likelihood
from mars.stats.solvers import LinearFit, output_sums, stack_outputs

_SETTLED = 0.1  # squared standard errors by which a new α may still move the coefficients


@dataclass(frozen=True, eq=False)
class BayesianFit:
    fit: LinearFit  # at the posterior mode; with noise groups, for a row of average precision
    alpha: Floats  # (k, outputs): prior precisions, 0 for the intercept
    beta: Floats  # (noise groups, outputs): 1 / dispersion
    log_evidence: float


def with_noise_groups(families: Sequence[Family]) -> list[Family]:
    """Return the families whose noise can differ between groups, or refuse if there are none."""
    if kept := [family for family in families if family.has_dispersion and not family.shapes]:
        return kept
    names = " or ".join(family.name for family in families)
    if all(family.takes_censored for family in families):
        raise ValueError(
            "noise_groups cannot be used with censored rows, or with the weibull or lognormal "
            "family: those fits have one scale."
        )
    raise ValueError(
        f"noise_groups needs the gaussian, gamma or inverse_gaussian family, not {names}."
    )


def fit_bayesian(
    design: Design,
    family: Family,
    alpha: Any = "shared",
    noise_groups: int = 1,
    start: LinearFit | None = None,
    tol: float = 1e-4,
    prior_multiplier: float = 1.0,
) -> BayesianFit:
    """Fit coefficients under normal priors whose precisions maximise the evidence.

    Parameters
    ----------
    design : Design
    family : Family
        With noise groups, one that `with_noise_groups` keeps.
    alpha : "shared", "parameter", or a label for each column
    noise_groups : int
        Above 1, each group in the blocks' `group` has its own dispersion.
    start : LinearFit, optional
        A fit of this family on this design. With one, least squares needs no pass over the rows.
    tol : float
        As in `fit_linear`.
    prior_multiplier : float
        As in `evidence.maximise`.
    """
    fit = start or fit_linear(design, family, tol=tol)
    size, outputs = fit.coefs.shape
    if outputs > 1 and fit.joint_gram is None:
        fits = [
            fit_bayesian(
                design.output(j), family, alpha, noise_groups, fit.output(j), tol, prior_multiplier
            )
            for j in range(outputs)
        ]
        return stack_posteriors(fits)
    groups = np.tile(evidence.alpha_groups(alpha, size), outputs)
    variances = np.tile(evidence.column_variances(fit.gram.sum(axis=0)), outputs)
    exact = family.least_squares and noise_groups == 1
    refits, unshrunk = 0 if exact else family.prior_refits, fit
    for refit in range(refits + 1):
        parts = [_expansion(fit)] if noise_groups == 1 else _by_group(design, fit, noise_groups)
        coefs = fit.coefs.T.ravel()
        found = evidence.maximise(
            fit.family, parts, coefs, 0.0, groups, variances, tol, prior_multiplier
        )
        step = found.coefs - coefs
        moved = found.beta @ [step @ part.gram @ step for part in parts]
        if refit == refits or (refit and (moved < _SETTLED or not fit.converged)):
            break
        fit = _refit(design, fit, parts, found, tol)
    rise = (fit.deviance - unshrunk.deviance).sum()
    if family.discrete and rise > len(coefs) * np.log(fit.count):
        # No prior repays more than BIC charges. Near separation the quadratic is flat, and the
        # updates can shrink every term away: take the α that the unshrunk coefficients give.
        parts, coefs = [_expansion(unshrunk)], unshrunk.coefs.T.ravel()
        found = evidence.maximise(fit.family, parts, coefs, 0.0, groups, variances, updates=0)
        fit = _refit(design, unshrunk, parts, found, tol)
    if noise_groups == 1:
        height = log_likelihood(design, fit).sum()
    else:
        height = _grouped_log_likelihood(design, fit, parts)
    if outputs > 1:
        height += 0.5 * np.log(fit.count)  # one of the classes' intercepts is redundant
    return BayesianFit(
        _moved_to_mode(fit, parts[0], found) if exact else fit,
        found.alpha.reshape(outputs, size).T,
        np.repeat(found.beta[:, None], outputs, axis=1),
        found.log_evidence + float(height),
    )


def stack_posteriors(outputs: Sequence[BayesianFit]) -> BayesianFit:
    """Join the fits of independent outputs."""
    if len(outputs) == 1:
        return outputs[0]
    return BayesianFit(
        stack_outputs([each.fit for each in outputs]),
        np.hstack([each.alpha for each in outputs]),
        np.hstack([each.beta for each in outputs]),
        sum(each.log_evidence for each in outputs),
    )


def _expansion(fit: LinearFit) -> Expansion:
    gram = fit.gram[0]
    if fit.joint_gram is not None:
        # Pin the sum of the classes' intercepts, which neither the data nor a prior determines.
        gram, size = fit.joint_gram.copy(), len(gram)
        gram[::size, ::size] += gram[0, 0]
    return Expansion(gram, fit.gradient.T.ravel(), float(fit.deviance.sum()), fit.count)


def _moved_to_mode(fit: LinearFit, part: Expansion, found: Posterior) -> LinearFit:
    step = found.coefs - fit.coefs[:, 0]
    return replace(
        fit,
        coefs=found.coefs[:, None],
        deviance=np.array([part.deviance_after(step)]),
        gradient=(part.gradient - part.gram @ step)[:, None],
        unscaled_covariance=found.covariance[None] * found.beta[0],
        known_parameters=float(found.gamma.sum()),
    )


def _refit(
    design: Design, fit: LinearFit, parts: list[Expansion], found: Posterior, tol: float
) -> LinearFit:
    precision = np.average(found.beta, weights=[part.rows for part in parts])
    if len(parts) > 1:
        design = design.map(partial(reweighted, found.beta / precision))
    prior = found.alpha.reshape(-1, len(fit.coefs)).T / precision
    return fit_linear(design, fit.family, prior, fit.coefs, tol)


def _by_group(design: Design, fit: LinearFit, count: int) -> list[Expansion]:
    family, coefs = fit.family, fit.coefs[:, 0]

    def sums(block: Rows) -> tuple:
        groups = (block.take(np.flatnonzero(block.group == group)) for group in range(count))
        found = [output_sums(family.expected, coefs, rows) for rows in groups]
        return tuple(np.array(field) for field in zip(*found, strict=True))

    parts = [Expansion(*fields) for fields in zip(*design.total(sums), strict=True)]
    if min(part.rows for part in parts) < 2:
        raise ValueError("Each noise group needs at least 2 rows, to estimate its noise.")
    return parts


def _grouped_log_likelihood(design: Design, fit: LinearFit, parts: list[Expansion]) -> float:
    family, coefs = fit.family, fit.coefs[:, 0]
    dispersions = np.array([family.dispersion(part.deviance, part.rows) for part in parts])
    total = design.at(coefs)
    return total(lambda eta, rows: (family.log_likelihood(eta, rows, dispersions[rows.group]),))[0]
