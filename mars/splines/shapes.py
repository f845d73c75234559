"""What a spline equation has fitted beside its coefficients: knots, corners and weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.expressions.equation import compile_tree
from mars.expressions.node import Node, apply, param
from mars.factors import Knot
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.splines.summary import ColumnSummary
from mars.tables import Schema
from mars.terms import Term, used_columns


class Weights(NamedTuple):
    """A generated column's formula, with its free numbers as parameters."""

    column: int
    tree: Node
    values: list[float]


def free_weights(schema: Schema, equation: SplineEquation) -> list[Weights]:
    used = sorted(used_columns(equation.terms))
    return [
        Weights(j, *_with_parameters(schema.formulas[j])) for j in used if schema.columns[j].weights
    ]


def _with_parameters(formula: Node) -> tuple[Node, list[float]]:
    """Free a sine's frequency and phase, or a score's weights. The first sets its scale."""
    if formula.op == "sin":
        (angle,) = formula.args
        product, phase = (angle.args[0], angle.args[1].value) if angle.op == "add" else (angle, 0.0)
        angle = apply("add", apply("mul", param(0), product.args[1]), param(1))
        return apply("sin", angle), [product.args[0].value, phase]
    first, *rest = formula.args
    addends = (apply("mul", param(k), each.args[1]) for k, each in enumerate(rest))
    return apply("add", first, *addends), [each.args[0].value for each in rest]


def free_knots(terms: Sequence[Term]) -> list[Knot]:
    """Return the knots of hinges, rounded or not, once each."""
    knots = (
        f.sharpened().free_knot
        for term in terms
        for each in term.factors
        for f, _ in each.addends()
    )
    return sorted({knot for knot in knots if knot})


class Shapes:
    """The derivatives of a one-output equation by its shape parameters.

    These are the `knots`, then how round the corners are in each of their columns, and then the
    free weights. A roundness of 1 is Friedman's cubic: it stands for the error of tracing a curve
    by straight segments.
    """

    def __init__(
        self,
        schema: Schema,
        equation: SplineEquation,
        summary: ColumnSummary,
        knots: Sequence[Knot],
    ) -> None:
        self._weights, self._rules = free_weights(schema, equation), equation.rules
        corners = [(j, "round") for j in dict.fromkeys(j for j, _ in knots)]
        keys = [*knots, *corners, *(each.column for each in self._weights)]
        places: dict[Hashable, int] = {key: k for k, key in enumerate(keys)}
        sums = defaultdict[Term, Floats](lambda: np.zeros(len(keys)))
        owners = np.zeros((len(keys), len(equation.coefs)), bool)
        for m, key, term, sign in _derivatives(equation, summary, places):
            sums[term][places[key]] += sign * equation.coefs[m, 0]
            owners[places[key], m] = True
        self._terms, self._sums = list(sums), np.reshape([*sums.values()], (len(sums), len(keys)))
        counts = [len(each.values) for each in self._weights]
        self.owners = owners.repeat([1] * (len(knots) + len(corners)) + counts, axis=0)
        self.is_roundness = np.repeat([False, True, False], [len(knots), len(corners), sum(counts)])
        # A knot is known at least to lie within its column's range.
        prior = [12 / (summary.high[j] - summary.low[j]) ** 2 for j, _ in knots]
        self.precisions = np.pad(np.array(prior, float), (0, len(corners) + sum(counts)))

    def jacobian(self, matrix: Floats) -> Floats:
        if not self._terms:
            return np.zeros((len(matrix), len(self.owners)))
        slopes = evaluate_terms(self._terms, self._rules, matrix) @ self._sums
        first = slopes.shape[1] - len(self._weights)
        by_weight = [
            slopes[:, [k]] * compile_tree(tree, len(values)).linearise(matrix, np.array(values))[1]
            for k, (_, tree, values) in enumerate(self._weights, first)
        ]
        return np.hstack([slopes[:, :first], *by_weight]) if by_weight else slopes


def _derivatives(
    equation: SplineEquation, summary: ColumnSummary, wanted: dict[Hashable, int]
) -> Iterator[tuple[int, Hashable, Term, int]]:
    """Yield a term's number, a parameter, and a signed addend of its derivative by that."""
    addends = [(m, *each) for m, term in enumerate(equation.terms, 1) for each in term.addends()]
    neighbours = defaultdict[Hashable, dict[int, set[float]]](lambda: defaultdict(set))
    for term in equation.terms:
        for j, place in (knot for factor in term.factors for knot in factor.knots):
            neighbours[frozenset(term.columns)][j].add(place)
    for m, term, sign in addends:
        for position, factor in enumerate(term.factors):
            j, knot = factor.columns[0], factor.sharpened().free_knot
            if j in wanted and (slope := factor.slope(j)):
                yield m, j, term.with_factor(position, slope), sign
            if knot in wanted and (slope := factor.slope(j)):
                # A function of x - knot has minus its slope as its derivative by the knot.
                yield m, knot, term.with_factor(position, slope), -sign
                own = neighbours[frozenset(term.columns)]
                # Rounding goes halfway to the next knot, and so now right to the column's ends.
                low, high = 2 * summary.low - min(own[j]), 2 * summary.high - max(own[j])
                yield (
                    m,
                    (j, "round"),
                    term.with_factor(position, factor.rounded(own, low, high)),
                    sign,
                )
                yield m, (j, "round"), term, -sign
