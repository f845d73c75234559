"""A factor defined outside the package is fitted, explained, constrained and exported."""

import ast
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import mars
from mars import MARSRegressor, terms
from mars.expressions.node import apply
from mars.factors import Factor, Piecewise
from mars.terms import Hinge, Linear, Term

ZERO, ONE = (0.0, 0.0, 0.0, 0.0, 0.0), (0.0, 1.0, 0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Bump(Piecewise):
    column: int
    centre: float

    notation = "arch(x, c) = max(1 - 16 (x - c)², 0)"

    def breaks_and_cubics(self):
        arch = self.centre, 1.0, 0.0, -16.0, 0.0
        return (self.centre - 0.25, self.centre + 0.25), (ZERO, arch, ZERO)

    def text(self, labels):
        name, write = labels[self.column]
        return f"arch({name}, {write(self.centre)})"


@dataclass(frozen=True)
class Jump(Piecewise):
    column: int

    def breaks_and_cubics(self):
        return (0.5,), (ZERO, ONE)

    def text(self, labels):
        return f"jump({labels[self.column].name})"


@dataclass(frozen=True)
class Peak(Piecewise):
    """0 up to 0.25 and from 0.75 on, and 1 at 0.5."""

    column: int

    def breaks_and_cubics(self):
        rising, falling = (0.25, 0.0, 4.0, 0.0, 0.0), (0.75, 0.0, -4.0, 0.0, 0.0)
        return (0.25, 0.5, 0.75), (ZERO, rising, falling, ZERO)

    def text(self, labels):
        return f"peak({labels[self.column].name})"


@dataclass(frozen=True)
class Area(Factor):
    """The product of columns 0 and 1, as one factor."""

    columns = 0, 1

    def records(self):
        return [*Linear(0).records(), *Linear(1).records()]

    def expression(self, inputs):
        return apply("mul", inputs(0), inputs(1))

    def text(self, labels):
        return f"area({labels[0].name}, {labels[1].name})"

    def slope(self, column):
        return Linear(1 - column)


def bump(x):
    return np.maximum(1 - 16 * (x - 0.5) ** 2, 0)


def peak(x):
    return np.maximum(1 - 4 * np.abs(x - 0.5), 0)


RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(size=(100, 3)), RNG.uniform(0.05, 0.95, (40, 3))
Y = 2 * bump(X[:, 0]) + X[:, 1] + 0.05 * RNG.normal(size=len(X))
BUMP = Term((Bump(0, 0.5),))


@pytest.fixture(scope="module")
def model():
    forced = [BUMP, Term((Linear(1),))]
    return MARSRegressor(forced_terms=forced, max_terms=3, prior=None).fit(X, Y)


def assert_gradients(model):
    for j, step in enumerate(1e-6 * np.eye(3)):
        numeric = (model.predict(NEW + step) - model.predict(NEW - step)) / 2e-6
        assert_allclose(model.gradients(NEW)[f"x{j}"], numeric, atol=1e-6)


def assert_exports(model):
    exported = {}
    exec(model.to_python(), exported)
    assert_allclose(exported["predict"](NEW), model.predict(NEW), atol=1e-12)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (x0 REAL, x1 REAL, x2 REAL)")
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", NEW.tolist())
        found = database.execute(f"SELECT {model.to_sql()} FROM t").fetchall()
    assert_allclose(np.ravel(found), model.predict(NEW), atol=1e-12)


def test_it_is_fitted_and_printed(model):
    basis = np.column_stack([np.ones(len(X)), bump(X[:, 0]), X[:, 1]])
    assert_allclose(model.predict(X), basis @ np.linalg.lstsq(basis, Y)[0], atol=1e-9)
    assert "* arch(x0, 0.5)" in model.summary() and Bump.notation in model.summary()


def test_it_is_explained(model):
    assert_gradients(model)
    height, slope = model.term_coefs_
    parts = np.array([height * bump(X[:, 0]), slope * X[:, 1], np.zeros(len(X))])
    assert_allclose(model.contributions(X)["x0"], parts[0] - parts[0].mean(), atol=1e-9)
    spreads = parts.var(axis=1)
    assert_allclose(model.feature_importances_, spreads / spreads.sum(), atol=1e-9)
    segments = model.segments("x0")
    assert_allclose(segments["start"][1:], [0.25, 0.75])
    assert_allclose(segments["slope"], [0, 8 * height, 0], atol=1e-9)
    assert_allclose(segments["end_slope"], [0, -8 * height, 0], atol=1e-9)


def test_it_is_plotted(model):
    curve, knots = model.plot_effect("x0", ax=Figure().subplots()).lines[:2]
    x, y = curve.get_data()
    assert_allclose(y - y[0], model.term_coefs_[0] * bump(x), atol=1e-9)
    assert_allclose(knots.get_xdata(), [0.25, 0.75])


def test_it_is_exported(model):
    assert_exports(model)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("forced", "signal"),
    [
        ((Peak(0),), lambda a, b: peak(a)),
        ((Linear(0), Peak(1)), lambda a, b: -3 * a * peak(b)),
        ((Peak(0), Linear(1)), lambda a, b: 2 * peak(a) * b),
    ],
    ids=["alone", "as a partner", "with a partner"],
)
def test_a_polyline_is_kept_monotone(forced, signal, smooth):
    rng = np.random.default_rng(1)
    X = rng.uniform(size=(400, 2))
    y = 2 * X[:, 0] + signal(*X.T) + 0.05 * rng.normal(size=len(X))
    grid = np.stack(np.meshgrid(np.linspace(-1, 2, 901), np.linspace(-1, 2, 61)), axis=-1)
    falls = []
    for directions in None, [1, 0]:
        options = {"monotonic_cst": directions, "smooth": smooth, "extrapolation": "linear"}
        model = MARSRegressor(forced_terms=[Term(forced)], **options).fit(X, y)
        assert Term(forced) in model.terms_ and model.score(X, y) > 0.15
        falls.append(-np.diff(model.predict(grid.reshape(-1, 2)).reshape(61, -1)).min())
    assert falls[1] < 1e-9 and falls[0] > 1e-3


@pytest.mark.parametrize("forced", [(Bump(0, 0.5),), (Jump(0),), (Linear(0), Bump(1, 0.5))])
def test_a_curve_or_a_jump_is_refused_only_in_a_term_on_a_monotone_column(forced):
    model = MARSRegressor(forced_terms=[Term(forced)], monotonic_cst=[1, 0, 0], max_terms=2)
    with pytest.raises(ValueError, match=r"monotonic_cst needs .* piecewise linear"):
        model.fit(X, Y)
    assert Term(forced) in model.set_params(monotonic_cst=[0, 0, 1]).fit(X, Y).terms_


def test_a_corner_that_only_some_factors_round_is_refused():
    forced = [Term((Peak(0),)), Term((Hinge(0, 0.5, 1),))]
    with pytest.raises(ValueError, match=r"corner at 0\.5 that cannot be rounded"):
        MARSRegressor(forced_terms=forced, monotonic_cst=[1, 0, 0], smooth=True).fit(X, Y)


def test_a_factor_on_two_columns_works_or_is_refused():
    y, forced = X[:, 0] * X[:, 1] + Y / 100, [Term((Area(),))]
    model = MARSRegressor(forced_terms=forced, smooth=True, hierarchy=True).fit(X, y)
    assert "area(x0, x1)" in model.summary()
    assert_gradients(model)
    assert_exports(model)
    with pytest.raises(ValueError, match=r"functional ANOVA needs .* one column"):
        model.segments()
    with pytest.raises(ValueError, match=r"monotonic_cst needs .* one column"):
        MARSRegressor(forced_terms=forced, monotonic_cst=[1, 0, 0]).fit(X, y)


def test_an_incomplete_or_unsuitable_factor_is_an_error():
    class Nameless(Piecewise):
        breaks_and_cubics = Jump.breaks_and_cubics

    class Disordered(Jump):
        def breaks_and_cubics(self):
            return (0.6, 0.4), (ZERO, ONE, ZERO)

    with pytest.raises(TypeError, match=r"abstract.*text"):
        Nameless()
    with pytest.raises(ValueError, match="breaks must ascend"):
        MARSRegressor(forced_terms=[Term((Disordered(0),))]).fit(X, Y)
    with pytest.raises(ValueError, match="linear_features"):
        MARSRegressor(forced_terms=[BUMP], linear_features=[0]).fit(X, Y)


def classes_tested(tree):
    """Yield the names of the classes in each `isinstance` and each pattern of a `match`."""
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Call) and ast.unparse(node.func) == "isinstance"
        if is_call or isinstance(node, ast.MatchClass):
            for part in ast.walk(node.args[1] if is_call else node.cls):
                yield getattr(part, "id", None) or getattr(part, "attr", None)


def test_only_the_factors_know_their_classes():
    kinds = {n for n, c in vars(terms).items() if isinstance(c, type) and issubclass(c, Factor)}
    package = Path(mars.__file__).parent
    found = {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if kinds.intersection(classes_tested(ast.parse(path.read_text(encoding="utf-8"))))
    }
    assert not found
