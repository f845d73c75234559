"""The Jensen–Shannon divergence between distributions."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from mars.arrays import Floats
from mars.stats.batches import Batch, FrozenBatch, is_discrete, is_frozen
from mars.stats.distributions import Categorical
from mars.stats.quadrature import LN2, add_over_integers, integrate, share


def jensen_shannon(p: Any, q: Any) -> Any:
    """Return the Jensen–Shannon divergence in nats, between 0 and ln 2.

    Every result is deterministic, and good to about 1e-7.

    Parameters
    ----------
    p, q : distribution or array-like
        Both of one of these kinds:

        - Univariate SciPy distributions, or results of `predict_distribution`. Array parameters
          broadcast. Against a discrete distribution, a continuous one is rounded to the nearest
          integer; taken literally, the two would always be ln 2 apart.
        - Frozen `scipy.stats.multivariate_normal` distributions.
        - Probability vectors along the last axis. They are scaled to sum to 1.

    Returns
    -------
    float, or an array of the parameters' shape

    Examples
    --------
    >>> from scipy import stats
    >>> round(jensen_shannon(stats.norm(0, 1), stats.norm(1, 1)), 6)
    0.111421
    """
    result = pairwise([p, q])[0]
    return float(result) if result.ndim == 0 else result


def jensen_shannon_distance(p: Any, q: Any) -> Any:
    """Return the square root of `jensen_shannon`, which is a metric."""
    return jensen_shannon(p, q) ** 0.5


def pairwise(distributions: Sequence[Any]) -> Floats:
    """Return the divergence of every pair, in the order of `itertools.combinations`."""
    kinds = {_kind(distribution) for distribution in distributions}
    if len(kinds) > 1:
        raise TypeError(f"Cannot compare {' with '.join(sorted(kinds))}.")
    with np.errstate(all="ignore"):
        if kinds == {"a univariate distribution"}:
            values = _univariate(distributions)
        else:
            function: Any = _vectors if kinds == {"a probability vector"} else _normals
            values = [function(p, q) for p, q in combinations(distributions, 2)]
    return np.clip(values, 0, LN2) + 0.0


def _kind(distribution: Any) -> str:
    if hasattr(distribution, "cov_object"):
        return "a multivariate normal"
    if isinstance(distribution, Categorical) or not hasattr(distribution, "cdf"):
        return "a probability vector"
    if callable(distribution) and getattr(distribution, "shapes", None):
        raise TypeError(f"Give the distribution {distribution.name} its parameters first.")
    if not hasattr(distribution, "support"):
        raise TypeError("Of multivariate distributions, only the frozen normal can be compared.")
    return "a univariate distribution"


def _univariate(distributions: Sequence[Any]) -> list[Floats]:
    distributions = [d() if callable(d) else d for d in distributions]
    shapes = [np.shape(distribution.cdf(0.0)) for distribution in distributions]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"The distributions' parameters have unequal shapes: {shapes}.") from None
    batches = [(FrozenBatch if is_frozen(d) else Batch)(d, shape) for d in distributions]
    values = []
    for p, q in combinations(batches, 2):
        if _listed_values(p.source) is not None or _listed_values(q.source) is not None:
            values.append(_over_listed_values(p.source, q.source, shape))
        else:
            method = add_over_integers if p.discrete or q.discrete else integrate
            values.append(method(p, q).reshape(shape))
    return values


def _listed_values(distribution: Any) -> Floats | None:
    """Return the values of `rv_discrete(values=...)`, which need not be integers."""
    values = getattr(getattr(distribution, "dist", None), "xk", None)
    return None if values is None else values + (distribution.support()[0] - values.min())


def _over_listed_values(p: Any, q: Any, shape: tuple[int, ...]) -> Floats:
    values = _listed_values(p)
    if values is None:
        return _over_listed_values(q, p, shape)
    x = values.reshape(-1, *[1] * len(shape))
    if is_discrete(q):
        other = q.pmf(x)
    elif (values == np.rint(values)).all():
        other = q.cdf(x + 0.5) - q.cdf(x - 0.5)
    else:
        return np.full(shape, LN2)
    return share(p.logpmf(x), np.log(other))[0].sum(axis=0) + LN2 / 2 * (1 - other.sum(axis=0))


def _vectors(p: Any, q: Any) -> Floats:
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        classes = dict.fromkeys(p.classes + q.classes)
        p, q = (np.stack([d.pmf(label) for label in classes], axis=-1) for d in (p, q))
    p, q = _probabilities(p), _probabilities(q)
    if p.shape[-1] != q.shape[-1]:
        raise ValueError(f"The vectors have unequal lengths: {p.shape[-1]} and {q.shape[-1]}.")
    return share(np.log(p), np.log(q))[0].sum(axis=-1)


def _probabilities(vector: Any) -> Floats:
    values = np.asarray(vector.probabilities if isinstance(vector, Categorical) else vector)
    if values.ndim == 0 or values.dtype.kind not in "biufO":
        raise TypeError(
            f"Expected a distribution or a probability vector, not {type(vector).__name__}."
        )
    values = values.astype(float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError("Probabilities must be finite and not negative.")
    largest = values.max(axis=-1, keepdims=True, initial=0)
    if not largest.all():
        raise ValueError("A probability vector must have a positive sum.")
    values /= largest
    return values / values.sum(axis=-1, keepdims=True)


def _normals(p: Any, q: Any) -> float:
    if len(p.mean) != len(q.mean):
        raise ValueError(f"The normals have unequal dimensions: {len(p.mean)} and {len(q.mean)}.")
    return between_normals(p.mean, p.cov, q.mean, q.cov)


def between_normals(mean_p: Floats, cov_p: Floats, mean_q: Floats, cov_q: Floats) -> float:
    """Return the divergence of two multivariate normals, in any dimension, without sampling.

    The Mellin transform of log(1 + q/p) turns it into one integral along s = 1/2 + it of
    M(s), the integral of p**(1 - s) * q**s, which has a closed form:

        JSD = 1/4 ∫ (1 - Re M) / ((1/4 + t²) cosh(πt)) dt
    """
    variances = np.diagonal(cov_p + cov_q)
    scale = 1 / np.sqrt(np.where(variances > 0, variances, 1))
    sizes, axes = np.linalg.eigh((cov_p + cov_q) * scale * scale[:, None])
    shift, kept = scale * (mean_q - mean_p), sizes > 1e-14 * sizes[-1]
    if (np.abs(shift @ axes[:, ~kept]) > 1e-6).any():
        return LN2
    # In these coordinates both covariances are diagonal, and add up to the identity.
    whiten = axes[:, kept] / np.sqrt(sizes[kept])
    difference, turn = np.linalg.eigh(
        whiten.T @ ((cov_p - cov_q) * scale * scale[:, None]) @ whiten
    )
    shift = shift @ whiten @ turn
    own_p, own_q = (np.maximum(1 + sign * difference, 1e-300) / 2 for sign in (1, -1))
    step = 0.08  # the trapezoid rule's error is exp(-π / step)
    t = np.arange(step / 2, 10, step)
    s = (0.5 + 1j * t)[:, None]
    blend = s * own_p + (1 - s) * own_q
    log_m = s * np.log(own_p / blend) + (1 - s) * np.log(own_q / blend)
    log_m = (log_m - s * (1 - s) * shift**2 / blend).sum(axis=1) / 2
    integrand = -np.expm1(log_m).real / ((0.25 + t * t) * np.cosh(np.pi * t))
    return float(np.clip(step / 2 * integrand.sum(), 0, LN2))
