"""Parts of a spline equation, each a sum of terms that the kernel evaluates."""

from collections.abc import Iterable

import numpy as np

from mars.arrays import Floats
from mars.explain.marginals import BLOCK_ROWS
from mars.factors import Factor
from mars.spline_equation import SplineEquation
from mars.terms import CONSTANT, Term


def sum_of(equation: SplineEquation, addends: Iterable[tuple[Term, Floats]]) -> SplineEquation:
    """Return the unbounded sum of terms times coefficients, under the equation's column rules."""
    totals = {CONSTANT: np.zeros(equation.coefs.shape[1])}
    for term, coefs in addends:
        totals[term] = totals.get(term, 0) + coefs
    infinite = np.full(equation.coefs.shape[1], np.inf)
    coefs = np.array(list(totals.values()))
    return SplineEquation(tuple(totals)[1:], coefs, equation.rules, -infinite, infinite)


def addends_of(equation: SplineEquation) -> list[tuple[Term, Floats]]:
    return list(zip((CONSTANT, *equation.terms), equation.coefs, strict=True))


def is_bounded(equation: SplineEquation) -> bool:
    return bool(np.isfinite(equation.floor).any() or np.isfinite(equation.ceiling).any())


def by_column(term: Term) -> list[Factor]:
    return sorted(term.factors, key=lambda factor: factor.columns)


def columns_of(term: Term) -> tuple[int, ...]:
    return tuple(sorted(set(term.columns)))


def groups_of(equation: SplineEquation) -> dict[tuple[int, ...], list[int]]:
    """Return Friedman's ANOVA functions: the rows of `coefs` that share each set of columns."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, term in enumerate(equation.terms, 1):
        groups.setdefault(columns_of(term), []).append(index)
    return {key: groups[key] for key in sorted(groups, key=lambda key: (len(key), key))}


def evaluate_into(out: Floats, sums: dict[int, SplineEquation], matrix: Floats) -> None:
    """Set out[:, index] to each sum, in blocks of rows that all of them read from the cache."""
    for start in range(0, len(matrix), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        for index, equation in sums.items():
            out[:, index, rows] = equation.evaluate(matrix[rows]).T
