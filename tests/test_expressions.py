import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.special import erf

from mars._evaluate import OPERATIONS, Program
from mars.expressions.custom import resolve_functions
from mars.expressions.equation import compile_tree, evaluate
from mars.expressions.functions import FUNCTIONS
from mars.expressions.node import apply, column, const, param, walk
from mars.expressions.parser import MAX_LENGTH, FormulaError, parse
from mars.expressions.printer import to_text

NUMPY = {
    **{name: getattr(np, name) for name in ("add", "abs", "sqrt", "exp", "log")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "arctan")},
    **dict(sub=np.subtract, mul=np.multiply, div=np.divide, pow=np.power, neg=np.negative),
    **dict(max=np.maximum, min=np.minimum),
}
COLUMNS, PARAMS = ["x", "flow `rate`", "скорость"], ["a", "b"]
X = np.random.default_rng(0).uniform(0.2, 2, (301, 3))
VALUES = np.array([0.7, 1.3])


def slow(tree, matrix, params=VALUES):
    if tree.op == "column":
        return matrix[:, tree.value]
    if not tree.args:
        return np.full(len(matrix), tree.value if tree.op == "const" else params[tree.value])
    value, *rest = (slow(arg, matrix, params) for arg in tree.args)
    with np.errstate(all="ignore"):
        for other in rest:
            value = NUMPY[tree.op](value, other)
        return value if rest else NUMPY[tree.op](value)


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.1:
        number = rng.choice([-2, 0.5, 3, -1.5, rng.gauss(0, 1)])
        return rng.choice([column(rng.randrange(3)), param(rng.randrange(2)), const(number)])
    op = rng.choice([*NUMPY, "add", "sub", "mul", "div", "neg"])
    arity = rng.choice([2, 3]) if op in ("add", "mul") else NUMPY[op].nin
    return apply(op, *(random_tree(rng, depth - 1) for _ in range(arity)))


@pytest.mark.parametrize("op", NUMPY)
def test_each_operation_matches_numpy_over_all_floats(op):
    rng = np.random.default_rng(1)
    special = [0, 1, -1, 2, -3, 0.5, 709.5, -740, 5e-324, 1e308, np.inf, -np.inf, np.nan]
    wide = rng.normal(size=(3000, 2)) * 10 ** rng.uniform(-6, 8, (3000, 2))
    matrix = np.vstack([wide, [(a, b) for a in special for b in special]])
    tree = apply(op, *map(column, range(NUMPY[op].nin)))
    # A power is exp(b·log(a)), which multiplies the logarithm's rounding by up to 700.
    rtol = 3e-13 if op == "pow" else 4e-15
    assert_allclose(evaluate(tree, matrix), slow(tree, matrix), rtol=rtol, atol=1e-320)


def test_derivatives_match_differences():
    rng, checked = random.Random(0), 0
    for _ in range(400):
        tree = random_tree(rng, 3)
        values, jacobian = compile_tree(tree, 2).linearise(X, VALUES)
        assert_allclose(values, slow(tree, X), rtol=1e-6, atol=1e-9)
        with np.errstate(all="ignore"):
            coarse, fine = (
                np.array(
                    [slow(tree, X, VALUES + d) - slow(tree, X, VALUES - d) for d in h * np.eye(2)]
                ).T
                / (2 * h)
                for h in (1e-4, 1e-6)
            )
            smooth = (np.abs(coarse - fine) < 1e-5) & (np.abs(values) < 1e3)[:, None]
        assert_allclose(jacobian[smooth], fine[smooth], rtol=1e-4, atol=1e-4)
        checked += np.count_nonzero(fine[smooth])
    assert checked > 30_000


def test_any_layout_of_the_matrix_gives_the_same_values():
    tree = parse("x0*exp(x2) - x1", ["x0", "x1", "x2"])[0]
    for matrix in np.asfortranarray(X), X[::-2], X[:, ::-1], X[:0], np.broadcast_to(X[0], (9, 3)):
        assert_allclose(evaluate(tree, matrix), slow(tree, matrix), rtol=1e-12, atol=1e-14)


def test_the_fit_matches_scipy_and_finds_the_linear_parameters():
    program = compile_tree(parse("a*x0**p/(1 + k*x1) + c", ["x0", "x1"])[0], 4)
    assert program.linear == [True, False, False, True]
    rng = np.random.default_rng(0)
    y = program.evaluate(X, np.array([3, 1.5, 0.8, -1])) + rng.normal(0, 0.05, len(X))
    roots, params, gram = rng.uniform(0.5, 2, len(X)), np.ones(4), np.empty((4, 4))
    rss = program.fit(X, y, roots, params, 100, 1e-14, gram)
    peer = least_squares(lambda p: (program.evaluate(X, p) - y) * roots, np.ones(4), method="lm")
    assert_allclose(rss, 2 * peer.cost, rtol=1e-8)
    assert_allclose(params, peer.x, rtol=1e-5)
    assert_allclose(gram, peer.jac.T @ peer.jac, rtol=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/(x-1)", True),
        ("(x-1)**-2", True),
        ("tan(x)", True),
        ("log(x-1)", True),
        ("1/(x+1)", False),
    ],
)
def test_poles_are_found_between_rows(text, expected):
    assert compile_tree(parse(text, ["x"])[0]).has_pole(X, np.empty(0)) == expected


def test_random_code_is_refused_or_runs():
    rng, outcomes = random.Random(0), set()
    operands = [0, 1, 2, 3, -1, 0.5, 1e18, np.nan]
    for _ in range(20_000):
        ops = rng.choices([*range(-1, len(OPERATIONS) + 1), *[1, 2] * 6], k=rng.randrange(6))
        try:
            program = Program([item for op in ops for item in (op, rng.choice(operands))], 2)
            program.linearise(X, VALUES)
            program.fit(X, X[:, 0].copy(), X[:, 1].copy(), VALUES.copy(), 3, 0)
            outcomes.add("ran")
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


def test_arrays_of_the_wrong_shape_are_refused():
    program, y = compile_tree(apply("mul", param(1), column(2)), 2), np.ones(len(X))
    for call in (
        lambda: program.evaluate(X[:, :2], VALUES),
        lambda: program.linearise(X, VALUES[:1]),
        lambda: program.fit(X, y[1:], y, VALUES.copy(), 1, 0),
        lambda: program.fit(X, y, y, VALUES.copy(), 1, 0, np.empty((2, 1))),
    ):
        with pytest.raises(ValueError, match=r"shape|needs"):
            call()


def test_printed_trees_parse_back_to_the_same_values():
    rng = random.Random(1)
    for _ in range(500):
        tree = random_tree(rng, 4)
        again = parse(to_text(tree, COLUMNS, PARAMS), COLUMNS, PARAMS)[0]
        assert_allclose(slow(again, X[:5]), slow(tree, X[:5]), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(
    "text", ["-2*x - a/x - (x - 1)", "x/(a*b)*(-x)", "(-x)**(a**2) + (x**a)**(-2)", "-(x + pi)"]
)
def test_the_printer_writes_brackets_and_signs_as_a_person_would(text):
    assert to_text(parse(text, COLUMNS, PARAMS)[0], COLUMNS, PARAMS) == text


@pytest.mark.parametrize(
    ("text", "value"),
    [("-2**2", -4), ("2^3^2", 512), ("2**-1", 0.5), ("8/4/2", 1), ("1-2-3-4", -8), (".5e1*+2", 10)],
)
def test_precedence_is_pythons(text, value):
    assert evaluate(parse(text, [])[0], X[:1])[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a*(x + ", "Expected a number.*character 8"),
        ("a x", "Expected an operator.*character 3"),
        ("a*epx(x)", "Unknown function 'epx'.*'exp'.*character 3"),
        ("a*скорост", "neither a column.*'скорость'"),
        ("max(x)", "takes 2"),
        ("`flow", "never closed"),
        ("1e999", "too large"),
        ("x.real", "character 2"),
        ("(" * 200 + "x" + ")" * 200, "nested"),
        ("x" + "/x" * 200, "nested"),
        ("x" + "+x" * MAX_LENGTH, "limit"),
        ("twice(" * 30 + "x" + ")" * 30, "expands"),
    ],
    ids=lambda value: value[:12],
)
def test_errors_name_the_cause_and_place(text, message):
    with pytest.raises(FormulaError, match=message):
        parse(text, COLUMNS, PARAMS, FUNCTIONS | resolve_functions({"twice": "u + u"}))


def test_long_sums_are_not_deep():
    tree = parse("x" + " - x + 2*x" * 900, ["x"])[0]
    assert_allclose(evaluate(tree, X), 901 * X[:, 0])


def test_damaged_formulas_parse_or_get_a_formula_error():
    rng, parsed = random.Random(2), 0
    debris = [*"()*^`,.-+e1 \n\0'\"[;²٣é\ud800", "**", "exp(", "1e", "(" * 120, "-" * 120, "``"]
    for _ in range(4000):
        text = to_text(random_tree(rng, 3), COLUMNS, PARAMS)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice([*debris, *[""] * 9]) + text[at + rng.randrange(3) :]
        try:
            tree, names = parse(text, COLUMNS)
        except FormulaError as error:
            assert str(error).endswith("^")
            continue
        parsed += 1
        assert compile_tree(tree, len(names)).evaluate(X[:2], np.ones(len(names))).shape == (2,)
        assert set(parse(to_text(tree, COLUMNS, names), COLUMNS)[1]) == set(names)
    assert 200 < parsed < 3800


def test_own_functions_expand_into_plain_operations():
    def softplus(u):
        return np.log1p(np.exp(u))

    own = resolve_functions([softplus, np.hypot, {"hill": "u**n/(1 + u**n)"}])
    tree = parse("softplus(x) + hypot(x, 2)*hill(x, 3) + sigmoid(x)", ["x"], (), FUNCTIONS | own)[0]
    x = X[:, 0]
    expected = softplus(x) + np.hypot(x, 2) * x**3 / (1 + x**3) + 1 / (1 + np.exp(-x))
    assert_allclose(evaluate(tree, X), expected)
    assert {node.op for node in walk(tree)} <= set(OPERATIONS)


@pytest.mark.parametrize(
    "function", [erf, lambda u: u if u > 0 else 0, lambda u: np.where(u, 1, 0)]
)
def test_functions_that_cannot_be_written_out_are_refused(function):
    with pytest.raises(ValueError, match="elementary"):
        resolve_functions({"mine": function})
