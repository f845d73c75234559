"""Bringing a formula's parameters near their best values, by least squares on the kernel."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from mars._evaluate import Program
from mars.arrays import Floats
from mars.expressions.equation import compile_tree, postfix
from mars.expressions.node import Node, leaf_indices, walk
from mars.rows import Rows
from mars.stats.families import Family

_ROWS = 384
_APPROACH_ROWS = 5000
_TRIAL_POINTS = 12  # points tried, with the linear parameters solved, for each local fit


def approach(tree: Node, start: Floats, sample: Rows, family: Family) -> Floats:
    """Return the least-squares fit that a start leads to.

    Solving the linear parameters exactly gets much further from a poor start, but ignores their
    given values, and so may swap the roles of like terms. Plain steps go first, and win a tie.
    """
    problem = (sample.matrix, *family.working_response(sample))
    stride = len(sample.y) // _APPROACH_ROWS + 1
    matrix, y, roots = (np.asfortranarray(array[::stride]) for array in problem)
    small = matrix, y, roots
    program = compile_tree(tree, len(start))
    plain, projected = start.copy(), start.copy()
    Program(postfix(tree), len(start), project=False).fit(*small, plain, 500, 1e-6)
    rss, projected_rss = (program.fit(*small, params, 2000, 1e-10) for params in (plain, projected))
    rounding = 1e-24 * np.sum((y * roots) ** 2)
    best = plain if rss <= projected_rss * (1 + 1e-6) + rounding else projected
    if stride > 1:
        program.fit(*problem, best, 100, 1e-10)
    return best


def explore(
    tree: Node, n_params: int, sample: Rows, family: Family, rng: np.random.Generator
) -> Floats:
    """Return the best of many local fits, from fresh starts and from changes to the best yet."""
    program, small = compile_tree(tree, n_params), sample.shuffled(_ROWS, rng)
    matrix, y, roots = problem = (np.asfortranarray(small.matrix), *family.working_response(small))
    curved = np.flatnonzero(~np.array(program.linear, bool))
    best = np.ones(program.n_params)
    least = program.fit(*problem, best, 100, 1e-6)
    ops = {node.op for node in walk(tree)}
    periodic = bool(ops & {"sin", "cos", "tan"})
    columns = sorted(leaf_indices("column", tree))
    guesses = _guesses([*small.matrix.T[columns]], y, periodic, rng)
    rounding = 1e-20 * np.sum((y * roots) ** 2)
    attempts = min(len(curved), 8) * (150 if periodic else 50)
    for attempt in range(attempts):
        few = attempt > attempts / 4 and attempt % 3 and least < math.inf
        changed = rng.permutation(curved)[: rng.integers(1, 4)] if few else curved
        points = np.where(program.linear, 1.0, best)[None].repeat(rng.choice((1, _TRIAL_POINTS)), 0)
        points[:, changed] = rng.choice(guesses, (len(points), len(changed)))
        params = min(points, key=lambda point: program.fit(*problem, point, 0, 0)).copy()
        rss = program.fit(*problem, params, 40, 1e-4)
        # Among equals the smaller numbers win: on a grid, higher frequencies are aliases.
        smaller = np.abs(params[curved]).max() < 0.9 * np.abs(best[curved]).max()
        margin = 2e-4 * rss + rounding
        better = rss - margin < least if smaller and periodic else rss + margin < least
        if better and not (least < 2 * rss and program.has_pole(matrix, params)):
            best, least = params, program.fit(*problem, params, 300, 1e-7)
    return _preferring_positive(program, matrix, best)


def _preferring_positive(program: Program, matrix: Floats, params: Floats) -> Floats:
    """Turn round the signs that make no difference, such as that of a width."""
    values = program.evaluate(matrix, params)
    negative = np.flatnonzero(params < 0)[:20].tolist()
    for flipped in (*combinations(negative, 1), *combinations(negative, 2)):
        trial = params.copy()
        trial[list(flipped)] = np.abs(trial[list(flipped)])
        if (program.evaluate(matrix, trial) == values).all():
            params = trial
    return params


def _guesses(
    columns: Sequence[Floats], y: Floats, periodic: bool, rng: np.random.Generator
) -> Floats:
    """Return values that a parameter may well take: near 1, or a place, width or rate in x."""
    count = 2000

    def spread(deviation: float) -> Floats:
        return np.exp(rng.normal(0, deviation, count)) * rng.choice((1, -1), count, p=(0.75, 0.25))

    kinds = [spread(1), spread(1), spread(5), np.abs(y).mean() * spread(1)]
    for x in columns:
        span = np.ptp(x) or 1.0
        width = span * 0.3 * spread(1.2)
        own = [rng.choice(x, count), width, 1 / width, rng.choice([width**2, width**-2]).ravel()]
        if periodic:
            cycles = _peaks(x, y, rng, count)
            own += [2 * np.pi * cycles / span, span / cycles, cycles / span]
        kinds += [kind[: count // len(columns)] for kind in own]
    return np.concatenate(kinds)


def _peaks(x: Floats, y: Floats, rng: np.random.Generator, count: int) -> Floats:
    """Draw numbers of cycles over the range of x, in proportion to a periodogram's height."""
    cycles = np.arange(0.25, len(np.unique(x)) / 2 + 0.5, 0.25)
    phases = 2 * np.pi * (x - x.min()) / (np.ptp(x) or 1.0)
    height = np.abs(np.exp(1j * cycles[:, None] * phases) @ (y - y.mean())) ** 2 + 1e-300
    return rng.choice(cycles, count, p=height / height.sum()) + rng.normal(0, 0.1, count)
