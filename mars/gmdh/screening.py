"""Finding, among more products than can be stored, those that correlate with the residual."""

from collections.abc import Iterable, Iterator, Sequence
from math import comb

import numpy as np

from mars.gmdh.factors import BLOCK_ROWS
from mars.gmdh.inputs import Monomial, all_monomials, input_table, multiply, simplest_first
from mars.rows import Rows

_NEW_TERMS = 40  # in each round, from each of the two screens
_MAX_SIDE = 1200  # products on one side of the table of scores
_MAX_WORK = 4e9  # rows × scores; past it the screen sees evenly spaced rows


def screen_products(rows: Rows, kept: Sequence[Monomial], degree: int) -> set[Monomial]:
    """Return new candidates of up to `degree`, beside the terms `kept`, whose residual is y.

    Each is the product of a left and a right part, so one matrix product scores them all.
    """
    values, weights = rows.matrix.T, rows.weight / rows.total_weight
    rows = rows._replace(weight=weights)
    centred = values - (values @ weights)[:, None]
    centred[-1] = 1
    linear = np.abs(centred[:-1] @ (weights * rows.y)) / np.sqrt(centred[:-1] ** 2 @ weights)
    ranked = np.argsort(-linear, kind="stable").tolist()
    parts = _divisors(kept)
    left, right = (_side(ranked, half, parts) for half in (degree - degree // 2, degree // 2))
    found: set[Monomial] = set(kept)
    # A product of centred inputs is a sum of the divisors of the plain product, so they all enter.
    for term in _by_score(rows._replace(matrix=centred.T), left, right, degree):
        found |= _divisors([term])
        if len(found - parts) >= _NEW_TERMS:
            break
    found.update(simplest_first(parts)[: 2 * _NEW_TERMS + len(kept)])
    limit = len(found) + _NEW_TERMS
    # Multiples of the kept terms, and of their parts, can replace several terms by one.
    inputs = _side(ranked, 1, set())
    for term in _by_score(rows, simplest_first(parts), inputs, degree):
        found.add(term)
        if len(found) >= limit:
            break
    return found


def _divisors(terms: Iterable[Monomial]) -> set[Monomial]:
    """Return the terms and all that divide them, whose span no shift of an input changes."""
    found: set[Monomial] = {()}
    for term in terms:
        parts: set[Monomial] = {()}
        for index in term:
            parts |= {(*part, index) for part in parts}
        found |= parts
    return found


def _side(ranked: list[int], degree: int, parts: set[Monomial]) -> list[Monomial]:
    """Return the products of as many of the leading inputs as fit, and the model's own parts."""
    side = set(parts)
    for d in range(min(degree, 1), degree + 1):
        room = _MAX_SIDE if d <= 1 else _MAX_SIDE // 4
        count = next(k for k in range(len(ranked), -1, -1) if comb(k + d, d) <= room)
        side.update(all_monomials(sorted(ranked[:count]), d))
    return simplest_first(side)


def _by_score(
    rows: Rows, left: list[Monomial], right: list[Monomial], degree: int
) -> Iterator[Monomial]:
    """Yield the products of `left` and `right` that correlate best with the residual."""
    values, residual, weights = rows.matrix.T, rows.y, rows.weight
    step = int(len(residual) * len(left) * len(right) / _MAX_WORK) + 1
    tables = input_table(left), input_table(right)
    dots, sums, squares = np.zeros((3, len(left), len(right)))
    for start in range(0, len(residual), BLOCK_ROWS * step):
        block = slice(start, start + BLOCK_ROWS * step, step)
        a, b = (multiply(values[:, block], table) for table in tables)
        weighted = a * weights[block]
        dots += (weighted * residual[block]) @ b.T
        sums += weighted @ b.T
        squares += (weighted * a) @ (b * b).T
    total = weights[::step].sum()
    dots -= sums * (weights[::step] @ residual[::step]) / total
    variances = squares - sums**2 / total
    allowed = np.add.outer([len(term) for term in left], [len(term) for term in right]) <= degree
    allowed &= variances > 1e-12 * squares
    pairs = np.flatnonzero(allowed)
    scores = np.abs(dots.flat[pairs]) / np.sqrt(variances.flat[pairs])
    top = np.argpartition(-scores, min(50 * _NEW_TERMS, len(pairs) - 1))[: 50 * _NEW_TERMS]
    for pair in pairs[top[np.argsort(-scores[top], kind="stable")]]:
        i, j = divmod(pair, len(right))
        yield tuple(sorted(left[i] + right[j]))
