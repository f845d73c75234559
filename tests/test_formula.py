import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import curve_fit, least_squares
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import mars
from mars import FormulaRegressor


def saturating(n=200, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(10, 900, n)
    return x[:, None], 240 * (1 - np.exp(-0.004 * x)) + rng.normal(0, 2, n)


# The kinds of problem on which least squares solvers fail, as in NIST's reference sets:
# a formula, the range of x, the noise over y's spread, the true parameters, and a distant start.
HARD = {
    "plateau": ("a*(1 - exp(-b*x))", (1, 10), 0.1, [200, 0.5], [1, 1]),
    "unequal scales": ("a*(1 - (1 + b*x/2)**-2)", (80, 800), 3e-3, [340, 4e-4], [500, 1e-4]),
    "narrow valley": ("a*exp(b/(x + c))", (50, 125), 3e-4, [6e-3, 6e3, 340], [2, 4e5, 2.5e4]),
    "flat power": ("a*(b + x)**(-1/c)", (7, 12), 3e-3, [-2500, 47, 0.9], [-2000, 50, 0.8]),
    "narrow peak": ("a/b*exp(-((x - c)/b)**2/2)", (400, 500), 0.01, [1.5, 4, 450], [1, 10, 500]),
    "sigmoid": ("a/(1 + exp(b - c*x))**(1/d)", (1, 15), 0.03, [700, 5, 0.8, 1.3], [100, 10, 1, 1]),
    "rational": (
        "(a + b*x + c*x**2)/(1 + d*x + f*x**2)",
        (10, 370),
        5e-3,
        [1.7, -0.14, 2.6e-3, -1.7e-3, 2.2e-5],
        [2, -0.1, 3e-3, -1e-3, 1e-5],
    ),
    "close decays": (
        "a*exp(-b*x) + c*exp(-d*x) + f*exp(-g*x)",
        (0, 1.2),
        1e-5,
        [0.1, 1, 0.9, 3, 1.5, 5],
        [1.2, 0.3, 5.6, 5.5, 6.5, 7.6],
    ),
    "blended peaks": (
        "a*exp(-b*x) + c*exp(-((x - d)/f)**2) + g*exp(-((x - h)/k)**2)",
        (1, 250),
        0.05,
        [100, 0.011, 100, 110, 23, 74, 148, 20],
        [95, 0.009, 90, 113, 20, 70, 140, 20],
    ),
    "cycles": (
        "a + b*cos(2*pi*x/c) + d*sin(2*pi*x/c) + f*sin(2*pi*x/g)",
        (1, 168),
        0.5,
        [10, -1.6, 44, 0.5, 1.5, 27],
        [11, -0.7, 42, -1.3, 1.4, 26],
    ),
}


def hard_problem(name):
    """Return the formula, the data, the start, and SciPy's solution from the true parameters."""
    formula, ends, noise, truth, start = HARD[name]
    x, names = np.linspace(*ends, 60), "abcdfghk"[: len(truth)]

    def curve(params):
        return eval(formula, vars(np) | {"x": x} | dict(zip(names, params, strict=True)))

    y = curve(truth) + noise * curve(truth).std() * np.random.default_rng(0).normal(size=60)
    tight = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
    peer = least_squares(lambda params: curve(params) - y, truth, "cs", x_scale="jac", **tight)
    return formula, x[:, None], y, dict(zip(names, start, strict=True)), peer


@pytest.mark.parametrize("name", HARD)
def test_hard_problems_are_solved_from_a_distant_start(name):
    formula, X, y, start, peer = hard_problem(name)
    model = FormulaRegressor(formula, start).fit(X, y)
    assert model.rss_ == pytest.approx(2 * peer.cost, rel=1e-8)
    found = [model.params_[key] for key in start]
    assert_allclose(np.abs(found), np.abs(peer.x), rtol=1e-6)  # a width may take either sign


@pytest.mark.parametrize("name", HARD)
def test_hard_minima_are_found_without_a_start(name):
    formula, X, y, _, peer = hard_problem(name)
    assert FormulaRegressor(formula).fit(X, y).rss_ == pytest.approx(2 * peer.cost, rel=1e-6)


@pytest.mark.parametrize(("kind", "rtol"), [("polynomial", 1e-5), ("trends", 1e-9)])
def test_collinear_linear_problems_match_exact_arithmetic(kind, rtol):
    """The normal equations in float64 get no digit of the polynomial right."""
    rng = np.random.default_rng(0)
    if kind == "polynomial":
        X, terms = rng.uniform(-9, -3, (80, 1)), [f"x0**{k}" for k in range(11)]
        y = np.tanh(X[:, 0] + 6) + rng.normal(0, 0.01, 80)
    else:
        growth = np.arange(16)[:, None] + rng.normal(0, [0.3, 0.2, 3, 0.1, 0], (16, 5))
        X = [80, 2e5, 2e3, 1e5, 1947] + growth * [2, 2e4, 100, 1e3, 1]
        terms, y = ["1", "x0", "x1", "x2", "x3", "x4"], 6e4 + 700 * rng.normal(growth[:, 0], 0.3)
    with mpmath.workdps(60):
        rows = ({f"x{j}": mpmath.mpf(value) for j, value in enumerate(row)} for row in X)
        design = mpmath.matrix([[eval(term, row) for term in terms] for row in rows])
        exact = mpmath.lu_solve(design.T * design, design.T * mpmath.matrix(y))
    formula = " + ".join(f"b{k}*{term}" for k, term in enumerate(terms))
    found = FormulaRegressor(formula).fit(X, y).params_
    assert_allclose(list(found.values()), list(map(float, exact)), rtol=rtol)


@parametrize_with_checks([FormulaRegressor("a + b*x0")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_values_and_errors_match_curve_fit():
    X, y = saturating()
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    mean = 240 * (1 - np.exp(-0.004 * X[:, 0]))
    y = mean + (y - mean) / np.sqrt(weights)  # so that the weights are precisions
    model = FormulaRegressor("b1*(1-exp(-b2*x))", {"b1": 500, "b2": 1e-4}).fit(X, y, weights)
    values, covariance = curve_fit(
        lambda x, a, k: a * (1 - np.exp(-k * x)), X[:, 0], y, (240, 0.004), weights**-0.5
    )
    assert_allclose(list(model.params_.values()), values, rtol=1e-6)
    assert_allclose(list(model.params_std_.values()), np.sqrt(covariance.diagonal()), rtol=1e-4)
    printed = eval(model.expression_, {"exp": np.exp, "x0": X[:, 0]})
    assert_allclose(model.predict(X), printed, rtol=1e-13)


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize(
    ("family", "link", "peer"),
    [
        ("poisson", None, sm.families.Poisson(sm.families.links.Identity())),
        ("poisson", "log", sm.families.Poisson()),
        ("gamma", "inverse", sm.families.Gamma()),
        ("binomial", None, sm.families.Binomial()),
    ],
)
def test_linear_formulas_match_statsmodels(family, link, peer):
    rng = np.random.default_rng(0)
    x, offset = rng.uniform(0, 2, 300), rng.uniform(0, 1, 300) if link == "log" else None
    y = rng.random(300) < 0.2 + 0.3 * x if family == "binomial" else 1 + rng.poisson(2 + 3 * x)
    model = FormulaRegressor("a + b*x", family=family, link=link).fit(x[:, None], y, offset=offset)
    expected = sm.GLM(y * 1.0, sm.add_constant(x), peer, offset=offset).fit(tol=1e-13)
    assert_allclose(list(model.params_.values()), expected.params, rtol=1e-6)
    assert_allclose(model.predict(x[:, None], offset), expected.fittedvalues, rtol=1e-6)


def test_a_quantile_is_the_linear_programmes():
    X, y = saturating()
    model = FormulaRegressor("a + b*x", family="laplace").fit(X, y)
    peer = sm.QuantReg(y, sm.add_constant(X)).fit(0.5, p_tol=1e-10)
    assert np.abs(y - model.predict(X)).sum() < np.abs(peer.resid).sum() * (1 + 1e-5)


def test_a_positive_mean_is_found_when_least_squares_goes_negative():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 3, (300, 1))
    y = rng.gamma(5, (0.05 + X[:, 0] ** 3) / 5)
    assert FormulaRegressor("a + b*x").fit(X, y).predict(X).min() < 0
    assert FormulaRegressor("a + b*x", family="gamma").fit(X, y).predict(X).min() > 1e-3


def test_many_starts_find_the_frequencies_of_a_sum_of_sines():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 2000, 300)
    y = 2 * np.sin(0.013 * t) + np.sin(0.171 * t + 1) + rng.normal(0, 0.2, 300)
    params = FormulaRegressor("a*sin(v*x + p) + b*sin(w*x + q)").fit(t[:, None], y).params_
    assert_allclose(sorted(np.abs([params["v"], params["w"]])), [0.013, 0.171], rtol=1e-2)


def test_frequency_weights_equal_repeated_rows_and_zero_drops_a_row():
    X, y = saturating(60)
    counts = np.arange(60) % 3
    X[counts == 0] = -1
    model = FormulaRegressor("a*x**p", {"a": 1, "p": 1}, weight_type="frequency")
    weighted = model.fit(X, y, counts).params_std_, model.log_evidence_
    model.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted == (pytest.approx(model.params_std_), pytest.approx(model.log_evidence_))


def test_evidence_matches_the_linear_models_and_prefers_the_true_formula():
    X, y = saturating()
    line = FormulaRegressor("a + b*x").fit(X, y)
    assert line.log_evidence_ == pytest.approx(
        mars.GMDHRegressor(terms=["x0"]).fit(X, y).log_evidence_, abs=0.1
    )
    true, padded = (
        FormulaRegressor("a*(1 - exp(-k*x))" + extra).fit(X, y) for extra in ("", " + c*sin(x)")
    )
    assert line.log_evidence_ < padded.log_evidence_ < true.log_evidence_


@pytest.mark.parametrize("prior", ["parameter", {"a": 0, "k": 1, "c": "idle"}])
def test_priors_switch_off_an_idle_parameter(prior):
    X, y = saturating(seed=1)
    plain, shrunk = (
        FormulaRegressor("a*(1 - exp(-k*x)) + c*cos(x)", prior=a).fit(X, y) for a in (None, prior)
    )
    assert abs(shrunk.params_["c"]) < 0.7 * abs(plain.params_["c"])
    assert shrunk.params_["a"] == pytest.approx(plain.params_["a"], rel=1e-3)


def test_a_fixed_prior_gives_ridge_regression_and_its_evidence():
    X, y = saturating(50)
    model = FormulaRegressor("a + b*x", prior=0.01).fit(X, y)
    design, variance = sm.add_constant(X), model.rss_ / 50
    ridge = np.linalg.solve(design.T @ design + 0.01 * variance * np.eye(2), design.T @ y)
    assert_allclose(list(model.params_.values()), ridge, rtol=1e-3)
    marginal = stats.multivariate_normal(cov=variance * np.eye(50) + design @ design.T / 0.01)
    assert model.log_evidence_ == pytest.approx(marginal.logpdf(y) - np.log(50) / 2, abs=0.01)


def test_auto_names_the_noise_and_intervals_cover():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 9, (3000, 1))
    y = stats.gamma.rvs(8, scale=5 * X[:, 0] / (2 + X[:, 0]) / 8, random_state=rng)
    model = FormulaRegressor("a*x/(k + x)", family="auto").fit(X[:1000], y[:1000])
    low, high = model.predict_interval(X[1000:], 0.9).T
    assert model.family_ == "gamma" and model.family_probabilities_["gamma"] > 0.9
    assert np.mean((low < y[1000:]) & (y[1000:] < high)) == pytest.approx(0.9, abs=0.025)


def test_awkward_names_and_a_formula_without_parameters(tmp_path):
    X = pd.DataFrame({"pi": [1.0, 2, 3, 4], "mass `kg`": [2, 3, 5, 7]})
    model = FormulaRegressor("c*pi*`mass ``kg```").fit(X, 3 * X["pi"] * X["mass `kg`"])
    assert model.params_ == {"c": pytest.approx(3)}
    fixed = FormulaRegressor(model.expression_).fit(X, model.predict(X) + 1)
    assert fixed.params_ == {} and fixed.rss_ == pytest.approx(4)
    fixed.save(tmp_path / "model.json")
    assert mars.load(tmp_path / "model.json").summary() == fixed.summary()


def test_redundant_parameters_are_reported():
    X, y = saturating()
    with pytest.warns(ConvergenceWarning, match="do not determine a, b"):
        model = FormulaRegressor("a*b*x + c").fit(X, y)
    assert model.params_std_["a"] == np.inf and model.params_std_["c"] < np.inf
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a*x1",), "columns of X are x0"),
        (("a*x", {"a": 1, "b": 2}), "does not use"),
        (("a*x", {"a": np.nan}), "finite"),
        (("a*x + b", {"a": 1}), "'b' is neither"),
        (("a*log(-x)",), "undefined"),
        (("+".join(f"b{i}" for i in range(201)),), "limit"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FormulaRegressor(*arguments).fit(*saturating())


def test_an_offset_on_counts_needs_a_link():
    with pytest.raises(ValueError, match="needs `link`"):
        FormulaRegressor("a*x", family="poisson").fit([[1], [2]], [1, 2], offset=[0, 1])


def test_a_positive_family_predicts_and_exports_nothing_below_zero():
    x = np.linspace(1, 5, 200)[:, None]
    counts = np.random.default_rng(0).poisson(1 + 2 * x[:, 0])
    model = FormulaRegressor("a + b*x", family="poisson").fit(x, counts)
    new, exported = np.array([[-9.0], [2.0]]), {}
    exec(model.to_python(), exported)
    printed = eval(model.expression_, {"x0": new[:, 0]})
    assert printed[0] < 0
    for found in model.predict(new), exported["predict"](new):
        assert found.min() >= 0 and found == pytest.approx(printed.clip(0))
    assert model.predict_interval(new)[0].tolist() == [0, 0]


def test_score_takes_the_offset_and_summary_names_the_response():
    x, offset = np.linspace(1, 5, 50)[:, None], np.arange(50.0)
    y = pd.Series(2 * x[:, 0] + offset, name="yield")
    model = FormulaRegressor("a*x").fit(x, y, offset=offset)
    assert model.score(x, y, offset=offset) == pytest.approx(1)
    assert model.summary().startswith("yield = 2*x0 + offset")


@pytest.mark.parametrize("name", ["log10", "log2", "log1p", "expm1", "sinh", "cosh", "arcsin"])
def test_a_formula_may_call_numpys_usual_functions(name):
    x = np.linspace(0.1, 0.9, 20)
    model = FormulaRegressor(f"a*{name}(x)").fit(x[:, None], 3 * getattr(np, name)(x))
    assert model.params_["a"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "ridge"}, "prior must be"),
        ({"prior": -1}, "prior must be"),
        ({"start": {"a": "one"}}, "start must hold finite numbers"),
        ({"formula": "a*atan(x)"}, "did you mean 'arctan'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        FormulaRegressor(**{"formula": "a*x"} | options).fit([[1], [2], [3]], [1, 2, 4])


def test_a_function_named_like_a_built_in_one_is_never_replaced_by_another():
    def gaussian(u):
        return np.exp(-(u**2) / 2)

    x = np.linspace(0, 2, 9)[:, None]
    same = FormulaRegressor("a*cosh(x)", functions={"cosh": "exp(u)/2 + exp(-u)/2"})
    assert same.fit(x, 2 * np.cosh(x[:, 0])).params_["a"] == pytest.approx(2)
    with pytest.raises(ValueError, match="built in"):
        FormulaRegressor("a*gaussian(x)", functions=[gaussian]).fit(x, x[:, 0])


@pytest.mark.parametrize("seed", [2, 3, 15])
def test_a_gamma_mean_that_starts_far_too_low_finds_the_glm(seed):
    rng, subject = np.random.default_rng(seed), np.arange(12).repeat(8)
    X = np.c_[rng.normal(size=(12, 2))[subject], subject % 2]
    y, line = np.exp(1.5 * rng.normal(size=12)[subject] + 0.3 * rng.normal(size=96)), "a + b*x0"
    found = FormulaRegressor(f"exp({line} + c*x1 + d*x2)", family="gamma").fit(X, y)
    expected = FormulaRegressor(f"{line} + c*x1 + d*x2", family="gamma", link="log").fit(X, y)
    assert_allclose(found.predict(X), expected.predict(X), rtol=1e-4)
