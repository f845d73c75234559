"""Maximum likelihood for one or two shape parameters, with one sum over rows a step."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import RowTotal, row_sum

Shapes = dict[str, float]

_STEP = 1e-3  # of the finite differences
_STENCILS = {
    1: _STEP * np.array([[0], [1], [-1]]),
    2: _STEP * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1]]),
}
_NEGLIGIBLE_GAIN = 1e-4  # nats


def maximise(
    log_density: Callable[[Shapes, Floats, Rows], Floats],
    total: RowTotal,
    start: Shapes,
    free: tuple[str, ...],
    bounds: dict[str, tuple[float, float]],
    max_iter: int,
) -> Shapes:
    """Maximise the sum of `log_density(shapes, eta, rows)` by Newton's method on log(shapes).

    Those that are not `free` stay at their start.
    """
    low, high = np.log([bounds[name] for name in free]).T

    def heights(centre: Floats, eta: Floats, rows: Rows) -> tuple:
        stencil = np.exp(centre + _STENCILS[len(free)])
        points = [start | dict(zip(free, values, strict=True)) for values in stencil]
        with np.errstate(all="ignore"):
            return (np.array([row_sum(log_density(p, eta, rows), rows.weight) for p in points]),)

    point = best = np.clip(np.log([start[name] for name in free]), low, high)
    best_height = -np.inf
    for _ in range(max_iter):
        (values,) = total(partial(heights, point))
        if not (np.isfinite(values).all() and values[0] >= best_height - _NEGLIGIBLE_GAIN):
            point = (point + best) / 2
            continue
        best, best_height = point, values[0]
        step, gain = _newton_step(values, point <= low, point >= high)
        point = np.clip(point + step, low, high)
        if gain < _NEGLIGIBLE_GAIN:
            break
    return start | dict(zip(free, np.exp(point), strict=True))


def _newton_step(values: Floats, at_low: Floats, at_high: Floats) -> tuple[Floats, float]:
    size = len(at_low)
    centre, up, down = values[0], values[1 : size + 1], values[size + 1 : 2 * size + 1]
    gradient = (up - down) / (2 * _STEP)
    curvature = np.diag(2 * centre - up - down) / _STEP**2
    if size == 2:
        curvature[0, 1] = curvature[1, 0] = (up.sum() - centre - values[5]) / _STEP**2
    free = ~np.where(gradient < 0, at_low, at_high)
    gradient = gradient * free
    sizes, axes = np.linalg.eigh(curvature * np.outer(free, free))
    along = axes.T @ gradient
    step = axes @ np.clip(along / np.maximum(np.abs(sizes), 1e-9), -1.5, 1.5)
    return step, float(step @ gradient) / 2
