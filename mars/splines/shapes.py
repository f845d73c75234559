"""What a spline equation has fitted beside its coefficients: knots, corners and weights."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mars import _core
from mars.arrays import Floats
from mars.expressions.equation import compile_tree
from mars.expressions.node import Node, apply, param
from mars.factors import Knot
from mars.spline_equation import SplineEquation
from mars.splines.summary import ColumnSummary
from mars.tables import Schema
from mars.terms import SmoothHinge, Term, used_columns


class Weights(NamedTuple):
    """A generated column's formula, with its free numbers as parameters."""

    column: int
    tree: Node
    values: list[float]

    def derivatives(self, matrix: Floats, typical: Floats) -> Floats:
        """A score stays put on the `typical` row, or its knots' errors would go by its origin."""
        program, values = compile_tree(self.tree, len(self.values)), np.array(self.values)
        origin = program.linearise(typical[None], values)[1] if self.tree.op == "add" else 0.0
        return program.linearise(matrix, values)[1] - origin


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

    These are the `knots`, how round the corners are in each of their columns, a bend in each
    line that has no knot, and the free weights. A roundness of 1 is Friedman's cubic: it stands
    for the error of tracing a curve by straight segments.
    """

    def __init__(
        self,
        schema: Schema,
        equation: SplineEquation,
        summary: ColumnSummary,
        knots: Sequence[Knot],
    ) -> None:
        weights, self._rules = free_weights(schema, equation), equation.rules
        corners = [(j, "round") for j in dict.fromkeys(j for j, _ in knots)]
        bends = {(j, "bend"): m for m, j in _plain_lines(equation, summary)}
        keys = [*knots, *corners, *bends, *(each.column for each in weights)]
        places: dict[Hashable, int] = {key: k for k, key in enumerate(keys)}
        programs: dict[bytes, int] = {}  # which are quicker to compare than terms
        entries = [
            (programs.setdefault(term.program, len(programs)), places[key], m, sign)
            for m, key, term, sign in _derivatives(equation, summary, places)
        ]
        for bend, m in bends.items():
            low, high = float(summary.low[bend[0]]), float(summary.high[bend[0]])
            parabola = Term((SmoothHinge(bend[0], (low + high) / 2, 1, low, high),))
            entries.append(
                (programs.setdefault(parabola.program, len(programs)), places[bend], m, 1)
            )
        *numbers, sign = np.reshape(entries, (-1, 4)).T
        addend, key, owner = np.array(numbers, np.intp)
        sums = np.zeros((len(programs), len(keys)))
        np.add.at(sums, (addend, key), sign * equation.coefs[owner, 0])
        owners = np.zeros((len(keys), len(equation.coefs)), bool)
        owners[key, owner] = True
        own, counts = len(keys) - len(weights), [len(each.values) for each in weights]
        self._program, self._weights = b"".join(programs), weights
        self._slopes = sums[:, own:]  # of the equation, along each column that has weights
        self.sums = np.zeros((len(sums) + sum(counts), own + sum(counts)))
        self.sums[: len(sums), :own], self.sums[len(sums) :, own:] = (
            sums[:, :own],
            np.eye(sum(counts)),
        )
        self.owners = owners.repeat([1] * own + counts, axis=0)  # the terms behind each shape
        sizes = len(knots), len(corners), len(bends), sum(counts)
        self.kinds = np.repeat(["knot", "roundness", "bend", "weight"], sizes)
        # A knot is known at least to lie within its column's range.
        prior = [12 / (summary.high[j] - summary.low[j]) ** 2 for j, _ in knots]
        self.precisions = np.array(prior + [0.0] * sum(sizes[1:]))

    def addends(self, matrix: Floats) -> Floats:
        """Return the columns that `sums` turns into the derivatives."""
        if not self._program:
            return np.zeros((len(matrix), len(self.sums)))
        table = _core.Table(matrix, self._rules.table)
        values = _core.Basis(self._program).evaluate(table, 0, len(matrix))
        by_weight = [
            (values @ slope)[:, None] * each.derivatives(matrix, self._rules.fill)
            for slope, each in zip(self._slopes.T, self._weights, strict=True)
        ]
        return np.hstack([values, *by_weight]) if by_weight else values

    def jacobian(self, matrix: Floats) -> Floats:
        return self.addends(matrix) @ self.sums


def _plain_lines(equation: SplineEquation, summary: ColumnSummary) -> Iterator[tuple[int, int]]:
    """Yield the number and the column of each lone line whose column has no knot anywhere."""
    bent = {j for term in equation.terms for factor in term.factors for j, _ in factor.knots}
    for m, term in enumerate(equation.terms, 1):
        j = term.columns[0]
        if (
            term.degree == 1
            and term.factors[0].is_line
            and j not in bent
            and summary.low[j] < summary.high[j]
        ):
            yield m, j


def _derivatives(
    equation: SplineEquation, summary: ColumnSummary, wanted: dict[Hashable, int]
) -> Iterator[tuple[int, Hashable, Term, float]]:
    """Yield a term's number, a parameter, and a weighted addend of its derivative by that."""
    addends = [(m, *each) for m, term in enumerate(equation.terms, 1) for each in term.addends()]
    neighbours = defaultdict[Hashable, dict[int, set[float]]](lambda: defaultdict(set))
    for term in equation.terms:
        for j, place in (knot for factor in term.factors for knot in factor.knots):
            neighbours[frozenset(term.columns)][j].add(place)
    for m, term in enumerate(equation.terms, 1):
        for ends in (parts for factor in term.factors if len(parts := factor.addends()) == 2):
            for hinge, rate in ends:  # a ramp keeps its height, so its slope goes with its width
                if hinge.free_knot in wanted:
                    yield m, hinge.free_knot, term, rate * hinge.trend
    lows, highs = 2 * summary.low, 2 * summary.high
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
                low, high = lows - min(own[j]), highs - max(own[j])
                sharp = factor.sharpened()  # a smooth model's other choice is a corner
                other = factor.rounded(own, low, high) if sharp is factor else sharp
                yield (
                    m,
                    (j, "round"),
                    term.with_factor(position, other),
                    sign,
                )
                yield m, (j, "round"), term, -sign
