"""The Jensen–Shannon integral and sum, adaptive and vectorised over two batches."""

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

from mars.arrays import Floats, Ints
from mars.stats.batches import Batch

LN2 = float(np.log(2))
_TOLERANCE = 1e-7  # for one panel, by an estimate that is far too high where the density is smooth
_LONGEST_PANEL = 3.0
_CHUNK = 256  # members at a time, so that their nodes stay in the cache

_NODES, _WEIGHTS = leggauss(16)
# On [0, 1]: the integral, then the last two Legendre coefficients, whose size bounds its error.
_RULES = legvander(_NODES, 15)[:, [0, 14, 15]] * _WEIGHTS[:, None] * [0.5, 2.5, 2.5]
_NODES = (_NODES + 1) / 2
_CELLS = 27


def share(log_p: Floats, log_q: Floats) -> tuple[Floats, Floats]:
    """Return what a point adds to the divergence, and the mean of its two densities."""
    high = np.fmax(np.fmax(log_p, log_q), -800)
    gap = np.fmin(np.abs(log_p - log_q), 700)
    less = np.expm1(-gap)
    larger = 0.5 * np.exp(np.minimum(high, 700))
    both = 2 + less
    return -larger * (both * np.log1p(less / 2) + (1 + less) * gap), larger * both


def _chunks(p: Batch, q: Batch, rows: Ints) -> list[Ints]:
    size = _CHUNK if p.separable and q.separable else max(len(rows), 1)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def integrate(p: Batch, q: Batch) -> Floats:
    """Return the divergence of each pair of continuous members.

    The line is cut halfway between landmarks, and each piece is integrated over
    asinh(distance from its landmark / width). In that variable, peaks of any width, poles at the
    ends of a support and heavy tails are all smooth bumps of about unit size.
    """
    points, widths, bounds = map(np.hstack, zip(p.landmarks, q.landmarks, strict=True))
    result, mass = share(np.log(p.atom), np.log(q.atom))
    atoms = np.array([result, mass])
    for rows in _chunks(p, q, np.arange(p.size)):
        found = _integrate_rows(p, q, rows, points[rows], widths[rows], bounds[rows])
        result[rows], mass[rows] = atoms[:, rows] + found
    lost = np.flatnonzero(np.abs(mass - 1) > 1e-6)
    if len(lost):
        # A density with several separate peaks needs a landmark on each.
        levels = np.r_[1e-6, 1e-5, 1e-4, 1e-3, np.arange(1, 64, 2) / 128]
        more = np.stack([b.quantile(u) for b in (p, q) for u in np.r_[levels, 1 - levels]], axis=1)
        points, widths = np.hstack([points, more]), np.hstack([widths, np.full_like(more, np.inf)])
        for rows in _chunks(p, q, lost):
            arguments = points[rows], widths[rows] / 1e4, np.hstack([bounds[rows], more[rows]])
            result[rows] = atoms[0, rows] + _integrate_rows(p, q, rows, *arguments)[0]
    return result


def _pieces(points: Floats, widths: Floats, bounds: Floats) -> tuple[Ints, Floats, Floats, Floats]:
    """Return each piece's member, landmark, signed width and length."""
    anchors = np.sort(points, axis=1)
    apart = np.abs(anchors[:, :, None] - points[:, None, :])
    narrowest = np.where(np.isfinite(widths), widths, widths.min(axis=1, keepdims=True))
    widths = (apart + narrowest[:, None, :]).min(axis=2)
    halves = np.diff(anchors, axis=1) / 2
    left = anchors[:, :1] - bounds.min(axis=1, keepdims=True)
    right = bounds.max(axis=1, keepdims=True) - anchors[:, -1:]
    lengths = np.hstack([left, halves, halves, right])
    used = lengths > 0
    anchors, widths = np.hstack([anchors, anchors]), np.hstack([-widths, widths])
    return np.nonzero(used)[0], anchors[used], widths[used], lengths[used]


def _integrate_rows(
    p: Batch, q: Batch, rows: Ints, points: Floats, widths: Floats, bounds: Floats
) -> Floats:
    """Return the divergence, and the mean of the two total probabilities as a check."""
    member, anchor, width, length = _pieces(points, widths, bounds)
    sums = np.zeros((2, len(rows)))
    first = np.zeros(len(member))
    # Closer to a pole than floats can go, take the probability from the cdf, as one cell.
    pole = np.flatnonzero(np.abs(width) <= np.maximum(2e-13 * np.abs(anchor), 2e-280))
    pole = pole[np.abs(width[pole]) < 1e-9 * length[pole]]
    if len(pole):
        cell = rows[member[pole]], anchor[pole], width[pole, None] * [0, 1]
        masses = (np.log(np.abs(np.diff(b.call("cdf", *cell))[:, 0])) for b in (p, q))
        sums += [np.bincount(member[pole], values, len(rows)) for values in share(*masses)]
        first[pole] = np.arcsinh(1)
    span = np.arcsinh(np.minimum(length / np.abs(width), 1e300)) - first
    counts = np.ceil(span / _LONGEST_PANEL).astype(int)
    piece = np.repeat(np.arange(len(member)), counts)
    size = (span / counts)[piece]
    start = first[piece] + size * (np.arange(len(piece)) - (np.cumsum(counts) - counts)[piece])
    for depth in range(40, -1, -1):
        t = start[:, None] + size[:, None] * _NODES
        nodes = rows[member[piece]], anchor[piece], width[piece, None] * np.sinh(t)
        stretch = np.cosh(t) * (np.abs(width[piece]) * size)[:, None]
        shares = share(p.log_density(*nodes), q.log_density(*nodes))
        value, mass = ((values * stretch) @ _RULES for values in shares)
        error = np.abs(value[:, 1:]).sum(axis=1) + 1e-2 * np.abs(mass[:, 1:]).sum(axis=1)
        split = (error > _TOLERANCE) & (depth > 0)
        sums += [np.bincount(member[piece], v[:, 0] * ~split, len(rows)) for v in (value, mass)]
        if not split.any():
            break
        piece, start, size = np.tile(piece[split], 2), start[split], size[split] / 2
        start, size = np.concatenate([start, start + size]), np.tile(size, 2)
    return sums


def add_over_integers(p: Batch, q: Batch) -> Floats:
    """Return the divergence of each pair of members, on the whole numbers.

    Near a landmark every number is visited. Farther out, every third, ninth, ... stands for its
    neighbours for as long as that changes nothing, so any range takes little time.
    """
    points, _, bounds = map(np.hstack, zip(p.landmarks, q.landmarks, strict=True))
    lattice = (p if p.discrete else q).origin % 1
    low = np.floor(np.maximum(bounds.min(axis=1), -1e15) - lattice) + lattice
    count = np.minimum(bounds.max(axis=1), 1e15) - low + 2
    stride = 3 ** np.ceil(np.log(np.maximum(count / _CELLS, 1)) / np.log(3))
    result = np.zeros(p.size)
    for rows in _chunks(p, q, np.arange(p.size)):
        ends = low[rows], stride[rows], low[rows] + count[rows]
        result[rows] = _add_rows(p, q, rows, points[rows], *ends)
    if p.discrete and q.discrete:
        result[p.origin % 1 != q.origin % 1] = LN2
    return result


def _add_rows(
    p: Batch, q: Batch, rows: Ints, points: Floats, low: Floats, stride: Floats, high: Floats
) -> Floats:
    member, total = np.arange(len(rows)), np.zeros(len(rows))
    # Panels are counted from a landmark, where the sums of floats are exact.
    origin = np.rint(points[:, 0] - low % 1) + low % 1
    low, high, points = low - origin, high - origin, points - origin[:, None]
    while len(member):
        length = _CELLS * stride
        distance = np.abs(points[member] - (low + length / 2)[:, None]).min(axis=1)
        split = (stride > 1) & (distance < length)
        now = np.flatnonzero(~split)
        steps = low[now, None] + stride[now, None] * (np.arange(_CELLS) + 0.5) - 0.5
        nodes = rows[member[now]], origin[member[now]], steps
        values = share(p.log_mass(*nodes), q.log_mass(*nodes))[0] * stride[now, None]
        fine, coarse = values.sum(axis=1), 3 * values[:, 1::3].sum(axis=1)
        correction = (fine - coarse) * (1 - stride[now] ** -2) / 8  # the error goes as stride²
        split[now] = np.abs(correction) > _TOLERANCE
        total += np.bincount(member[now], (fine + correction) * ~split[now], len(rows))
        member, stride = np.repeat(member[split], 3), np.repeat(stride[split] / 3, 3)
        low = (low[split, None] + length[split, None] / 3 * np.arange(3)).ravel()
        inside = low < high[member]
        member, stride, low = member[inside], stride[inside], low[inside]
    return total
