"""Wild values, likelihoods whose maximum lies at infinity, and intervals at extreme means."""

import numpy as np
import pytest
from scipy import stats

import mars
from mars.stats.families import Gamma, InverseGaussian, Poisson, Tweedie

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def saddle(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 5 * X[:, 2]


def draw(seed, rows):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 3))
    return X, saddle(X) + rng.normal(size=rows)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.mark.parametrize(
    ("options", "wild"),
    [({"family": "laplace"}, 1e7), ({"quantile": 0.8}, 1e30), ({"family": "student_t"}, -1e37)],
)
def test_one_wild_response_moves_neither_the_fit_nor_its_intervals(options, wild):
    (X, y), (new, _) = draw(0, 500), draw(1, 500)
    y[3] = wild
    model = mars.MARSRegressor(**options).fit(X, y)
    assert (
        rmse(model.predict(new), saddle(new) + stats.norm.ppf(options.get("quantile", 0.5))) < 0.7
    )
    assert np.median(np.diff(model.predict_interval(new, 0.9))) < 7


def test_wild_cells_spoil_neither_explanations_nor_bags(tmp_path):
    (X, y), (new, _) = draw(0, 1000), draw(1, 500)
    clean = mars.MARSRegressor().fit(X, y).feature_importances_
    X[5, 0], X[9, 2] = 1e4, -1e9
    model = mars.MARSRegressor().fit(X, y)
    model.save(tmp_path / "model.json")
    for each in model, mars.load(tmp_path / "model.json"):
        assert each.feature_importances_ == pytest.approx(clean, abs=0.04)
        assert each.contributions(X[:1])["(baseline)"][0] == pytest.approx(y.mean(), abs=0.3)
    assert min(model.sobol_indices(X)["total"]) > 0.1
    assert rmse(mars.MARSRegressor(n_bags=6).fit(X, y).predict(new), saddle(new)) < 0.4


def test_a_rare_flag_and_a_long_tail_are_not_wild():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(1000) < 5, rng.lognormal(0, 1, 1000)]
    y = X @ [30, 1] + rng.normal(0, 0.1, 1000)
    shares = np.var(X * [30, 1], axis=0) / y.var()
    model = mars.MARSRegressor().fit(X, y)
    assert model.sobol_indices(X)["total"] == pytest.approx(shares, abs=0.02)


@pytest.mark.parametrize(
    ("label", "seed"),
    [
        (lambda X: (3 * X[:, 0]).astype(int), 9),
        (lambda X: np.abs(X[:, 0] - 0.5) < 0.2, 0),
        (lambda X: (X[:, 0] > 0.5) ^ (X[:, 1] > 0.5), 1),
    ],
    ids=["bands", "middle", "xor"],
)
def test_separable_classes_are_separated(label, seed):
    X = np.random.default_rng(seed).random((300, 5))
    assert mars.MARSClassifier().fit(X, label(X)).score(X, label(X)) > 0.98


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", Tweedie(power=1.2, scale=1)])
def test_a_region_of_zeros_gives_sane_predictions_and_intervals(family):
    rng = np.random.default_rng(3)
    X, new = rng.random((100, 3)), rng.random((1000, 3))
    y = rng.poisson(5 * (X[:, 0] > 0.5) * (1 + X[:, 1]) * (X[:, 2] > 0.3))
    model = mars.MARSRegressor(family=family).fit(X, y)
    assert model.predict(new).max() < 10 * y.max()
    assert np.isfinite(model.predict_interval(new[:100], 0.9)).all()


@pytest.mark.parametrize("quantile", [0.01, 0.99])
def test_an_outer_quantile_holds_on_few_rows(quantile):
    new, fresh = draw(10, 5000)
    models = [mars.MARSRegressor(quantile=quantile).fit(*draw(seed, 80)) for seed in range(4)]
    below = np.mean([fresh < model.predict(new) for model in models])
    assert below == pytest.approx(quantile, abs=0.03)


def test_a_quantile_of_zero_under_the_log_link():
    rng = np.random.default_rng(0)
    X, y = rng.random((100, 2)), 1.0 * (np.arange(100) < 5)
    assert mars.MARSRegressor(quantile=0.01, link="log").fit(X, y).predict(X).max() < 1e-3
    assert 1 < mars.MARSRegressor(quantile=0.99, link="log").fit(X, y).predict(X).mean() < 3


@pytest.mark.parametrize("family", [Gamma(), InverseGaussian(), Poisson(), Tweedie(power=1.5)])
def test_intervals_exist_at_every_finite_mean(family):
    x = np.linspace(0, 1, 60)
    y = 1 + np.random.default_rng(0).poisson(np.exp(1 + 2 * x))
    model = mars.FormulaRegressor("a + b*x", family=family).fit({"x": x}, y)
    far = {"x": np.array([-1e6, -300, -100, 10, 20, 100, 300])}
    assert np.isfinite(model.predict(far)).all()
    for kind in "observation", "mean":
        low, high = model.predict_interval(far, 0.9, kind=kind).T
        assert (low <= high).all()
    assert np.isfinite(model.predict_distribution(far).interval(0.9)).all()
