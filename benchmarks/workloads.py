"""Synthetic regression problems, in several shapes and kinds of column."""

import numpy as np
from scipy.special import ndtr, ndtri

SHAPES = {  # rows, columns, degree, the most forward terms
    "small": (1_000, 10, 2, 21),
    "additive": (10_000, 10, 1, 21),
    "pairs": (10_000, 10, 2, 61),
    "wide": (2_000, 300, 1, 61),
    "additive_large": (200_000, 20, 1, 41),
    "pairs_large": (50_000, 20, 2, 61),
}
KINDS = ("uniform", "correlated", "skewed", "tied", "mostly zero")


def draw(rows, columns, kind="uniform", seed=0):
    """Return X, a noisy response and the true one, which depends on ten columns."""
    rng = np.random.default_rng(seed)
    u = rng.random((rows, columns))
    if kind == "correlated":
        u = ndtr(0.7 * ndtri(u) + 0.71 * rng.normal(size=(rows, 1)))
    elif kind == "tied":
        u = np.round(u * 7) / 7
    elif kind == "mostly zero":
        u = u * (rng.random(u.shape) < 0.15)
    a, b, c, d, e, f, g, h, i, j = u.T[:10]
    truth = (
        8 * np.tanh(3 * a) * b
        + 12 * np.abs(c - 0.4)
        + 6 * d**2
        + 4 * e
        + 3 * np.cos(5 * f) * g
        + 5 * np.maximum(h - 0.5, 0) * (1 + i)
        + 2 * np.sin(8 * j)
    )
    X = np.exp(0.8 * ndtri(u)) if kind == "skewed" else u
    return X, truth + rng.normal(size=rows), truth
