"""A family defined outside the package works throughout, and no other code asks which it has."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import xlogy

import mars
from mars import FormulaRegressor, MARSRegressor, SymbolicRegressor
from mars.stats.families import FAMILIES, Family, Multinomial
from mars.stats.links import LINKS


@dataclass(frozen=True)
class Geometric(Family):
    """The number of failures before the first success."""

    name: ClassVar[str] = "geometric"
    discrete: ClassVar[bool] = True
    has_dispersion: ClassVar[bool] = False

    def variance(self, mean):
        return mean * (1 + mean)

    def unit_deviance(self, mean, rows):
        return 2 * (self.log_density(rows.y, rows, 1) - self.log_density(mean, rows, 1))

    def log_density(self, mean, rows, dispersion):
        return xlogy(rows.y, mean) - (1 + rows.y) * np.log1p(mean)

    def distribution(self, mean, dispersion, mean_variance):
        return stats.nbinom, (1, 1 / (1 + mean))

    def support_error(self, support):
        return None if support.whole and support.low >= 0 else "needs counts"


def geometric(eta):
    return stats.geom(1 / (1 + np.exp(eta)), loc=-1)


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    eta: np.ndarray


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 2, (1500, 2))
    eta = 0.5 + 2 * np.abs(X[:, 0] - 1)
    return Data(X, geometric(eta).rvs(random_state=rng), eta)


@pytest.fixture(scope="module")
def splines(data):
    return MARSRegressor(family=Geometric(), prior=None).fit(data.X, data.y)


def maximum_likelihood(basis, y):
    """Return the coefficients and their covariance, from SciPy's distribution and optimiser."""
    start = np.zeros(basis.shape[1])
    coefs = optimize.minimize(lambda b: -geometric(basis @ b).logpmf(y).mean(), start, tol=1e-8).x
    mean = np.exp(basis @ coefs)
    return coefs, np.linalg.inv(basis.T * (mean / (1 + mean)) @ basis)


def test_splines_find_the_signal_and_maximise_the_likelihood(data, splines):
    basis = splines.model_.equation.jacobian(data.X)
    coefs, _ = maximum_likelihood(basis, data.y)
    eta = np.log(splines.predict(data.X))
    np.testing.assert_allclose(eta, basis @ coefs, atol=1e-4)
    assert np.std(eta - data.eta) < 0.1
    assert splines.family_ == "geometric"


def test_intervals_are_the_distribution_s(data, splines):
    expected = geometric(np.log(splines.predict(data.X))).interval(0.9)
    np.testing.assert_array_equal(splines.predict_interval(data.X, 0.9).T, expected)


def test_a_formula_has_the_likelihood_s_estimates_and_errors(data):
    formula = FormulaRegressor("a + b*abs(x0 - 1)", family=Geometric(), link="log")
    formula.fit(data.X, data.y)
    basis = np.c_[np.ones(len(data.y)), np.abs(data.X[:, 0] - 1)]
    coefs, covariance = maximum_likelihood(basis, data.y)
    np.testing.assert_allclose(list(formula.params_.values()), coefs, atol=1e-4)
    np.testing.assert_allclose(formula.model_.covariance[0], covariance, rtol=1e-3)


def test_a_search_s_front_can_be_fitted_again(data):
    search = SymbolicRegressor(family=Geometric(), max_evaluations=200, random_state=0)
    member = search.fit(data.X, data.y).front_[-1]
    before = member.predict(data.X)
    np.testing.assert_allclose(member.fit(data.X, data.y).predict(data.X), before, rtol=1e-2)


def test_it_explains(data, splines):
    X, step = data.X[:20], np.array([1e-6, 0])
    slopes = (splines.predict(X + step) - splines.predict(X - step)) / 2e-6
    np.testing.assert_allclose(splines.gradients(X)["x0"], slopes, rtol=1e-5)
    parts = np.sum(list(splines.contributions(X).values()), axis=0)
    np.testing.assert_allclose(np.exp(parts), splines.predict(X))


def test_it_exports(data, splines):
    module = {}
    exec(splines.to_python(), module)
    np.testing.assert_allclose(module["predict"](data.X), splines.predict(data.X), rtol=1e-9)


def test_it_competes_with_the_package_s_families(data):
    model = MARSRegressor(family=["poisson", "gaussian", Geometric()], max_terms=5)
    assert model.fit(data.X, data.y).family_ == "geometric"
    with pytest.raises(ValueError, match="geometric family needs counts"):
        MARSRegressor(family=Geometric()).fit(data.X, data.y + 0.5)


REQUIRED = ["name", "variance", "unit_deviance", "log_density", "distribution", "support_error"]


@pytest.mark.parametrize("missing", REQUIRED)
def test_an_incomplete_family_is_an_error(missing):
    members = {name: vars(Geometric)[name] for name in REQUIRED if name != missing}
    with pytest.raises(TypeError, match=missing):
        type("Incomplete", (Family,), members)()


def test_shapes_need_their_estimator():
    with pytest.raises(TypeError, match="fit_shapes"):
        type("Shaped", (Geometric,), {"shapes": ("size",), "size": None})()


def asks_which(node):
    """Say whether this syntax tests the class of a family, or the name of a family or a link."""
    kinds = [*FAMILIES.values(), Multinomial]
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        named = {ast.unparse(part).rpartition(".")[2] for part in ast.walk(node.args[1])}
        return any(kind.__name__ in named for kind in kinds)
    if not isinstance(node, ast.Compare):
        return False
    values = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
    if "link.name" in ast.unparse(node) and values & set(LINKS):
        return True
    about_family = "family" in ast.unparse(node) or ".name" in ast.unparse(node)
    return about_family and any(kind.name in values for kind in kinds)


def test_no_code_outside_the_families_asks_which_it_has():
    package = Path(mars.__file__).parent
    found = [
        f"{path.relative_to(package)}: {ast.unparse(node)}"
        for path in package.rglob("*.py")
        if path != package / "stats" / "families.py"  # it reads the names that users give
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if asks_which(node)
    ]
    assert found == []


@pytest.mark.parametrize(
    "code", ["isinstance(x, f.Gamma | int)", "x.name in ('gamma',)", "x.link.name == 'log'"]
)
def test_the_scan_sees_such_questions(code):
    assert asks_which(ast.parse(code, mode="eval").body)
