from dataclasses import dataclass, replace

import numpy as np
import pytest
import statsmodels.api as sm
from designs import dense_design
from scipy import stats

from mars.model import Model
from mars.stats import families as f
from mars.stats.glm import fit_linear
from mars.stats.mixtures import Mixture
from mars.stats.tweedie import tweedie


@dataclass
class Line:
    coefs: np.ndarray

    def jacobian(self, matrix):
        return np.c_[np.ones(len(matrix)), matrix]

    def evaluate(self, matrix):
        return self.jacobian(matrix) @ self.coefs


def fitted(family, X, y, weight=None, **fields):
    fit = fit_linear(dense_design(sm.add_constant(X), y, weight), family)
    parts = fit.family, fit.dispersion, fit.covariance, fit.residual_dof
    return Model(None, Line(fit.coefs), *parts, **fields)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_gaussian_intervals_match_statsmodels(rng):
    X, new = rng.normal(size=(20, 2)), 3 * rng.normal(size=(5000, 2))
    y = X[:, 0] + rng.normal(size=20)
    model = fitted(f.Gaussian(), X, y)
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(new))
    np.testing.assert_allclose(model.interval(new, 0.9), expected.conf_int(True, 0.1))
    np.testing.assert_allclose(model.interval(new, 0.9, kind="mean"), expected.conf_int(False, 0.1))


def test_a_mean_interval_with_an_offset_matches_statsmodels(rng):
    X, offset = rng.normal(size=(80, 1)), rng.normal(size=80)
    y = rng.poisson(np.exp(X[:, 0]))
    model = fitted(f.Poisson(), X, y, has_offset=True)
    reference = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-12)
    expected = reference.get_prediction(sm.add_constant(X), offset=offset).conf_int()
    np.testing.assert_allclose(model.interval(X, 0.95, offset, "mean"), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.mean(X)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (f.Gamma(), lambda m: stats.gamma(3, scale=m / 3)),
        (f.Exponential(), lambda m: stats.expon(scale=m)),
        (f.InverseGaussian(), lambda m: stats.invgauss(m / 50, scale=50)),
        (f.Poisson(), lambda m: stats.poisson(40 * m)),
        (f.NegativeBinomial(), lambda m: stats.nbinom(3, 3 / (3 + 9 * m))),
        (f.Tweedie(), lambda m: tweedie(m, 0.6, 1.5)),
        (f.Laplace("log"), stats.laplace),
        (f.Quantile("log", 0.8), lambda m: stats.laplace_asymmetric(2, m)),
        (f.StudentT("log"), lambda m: stats.t(4, m)),
    ],
)
def test_intervals_cover_new_rows(rng, family, law):
    X = rng.random((4000, 1))
    y = law(np.exp(2 + X[:, 0])).rvs(random_state=rng)
    model = fitted(family, X[:2000], y[:2000])
    low, high = model.interval(X[2000:], 0.9).T
    assert np.mean((low <= y[2000:]) & (y[2000:] <= high)) == pytest.approx(0.9, abs=0.025)
    if family.name != "quantile":
        np.testing.assert_allclose(model.distribution(X).mean(), model.mean(X))


@pytest.mark.parametrize("family", [f.Gaussian(), f.Laplace(), f.StudentT()])
def test_spread_multiplies_the_width(rng, family):
    X = rng.random((100, 1))
    model = fitted(family, X, rng.normal(size=100))
    wider = replace(model, spread=Line(np.array([[0.0], [2.0]])))
    np.testing.assert_allclose(
        np.diff(wider.interval(X)), np.diff(model.interval(X)) * np.exp(2 * X)
    )


def test_several_responses(rng):
    X, y = rng.random((50, 1)), rng.standard_t(3, (50, 2)) * [1, 100]
    both, second = fitted(f.StudentT(), X, y, flat=False), fitted(f.StudentT(), X, y[:, 1])
    assert both.interval(X).shape == (50, 2, 2)
    np.testing.assert_allclose(both.interval(X)[:, 1], second.interval(X), rtol=1e-4)


def test_trials_give_a_distribution_of_successes(rng):
    X, trials = rng.normal(size=(30, 1)), rng.integers(1, 400, 30)
    model = fitted(f.Binomial(), X, rng.binomial(trials, 0.3) / trials, trials.astype(float))
    law = model.distribution(X, trials=trials)
    np.testing.assert_allclose(law.mean(), trials * model.mean(X))
    assert (law.var() > stats.binom.var(trials, model.mean(X)) - 1e-9).all()
    expected = np.transpose(stats.betabinom(*law.args).interval(0.9) / trials)
    np.testing.assert_allclose(model.interval(X, 0.9, trials=trials), expected)
    assert law.ppf([[0.1], [0.9]]).shape == (2, 30)
    with pytest.raises(ValueError, match="positive integers"):
        model.distribution(X, trials=2.5)


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b", "c")])
def test_a_classifiers_distribution_is_over_its_labels(rng, classes):
    X, codes = rng.normal(size=(90, 1)), rng.integers(len(classes), size=90)
    family, y = (f.Binomial(), codes) if len(classes) == 2 else (f.Multinomial(), np.eye(3)[codes])
    model = fitted(family, X, y, classes=classes)
    law, chances = model.distribution(X), model.probabilities(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    np.testing.assert_allclose(law.pmf(np.array(classes)[codes]), chances[np.arange(90), codes])
    assert np.mean(law.rvs((100, 90), 0) == classes[1]) == pytest.approx(chances[:, 1].mean(), 0.05)
    bounds = model.interval(X)
    assert ((bounds[..., 0] < model.mean(X)) & (model.mean(X) < bounds[..., 1])).all()


@pytest.mark.parametrize("first", [stats.laplace([1, 9]), stats.poisson([1, 9])])
def test_a_mixture_agrees_with_its_own_draws(first):
    mixture = Mixture.of([first, stats.norm([5, 6], 2)], np.array([0.3, 0.7]))
    draws, levels = mixture.rvs((40_000, 2), 0), np.array([[0.05], [0.5], [0.9]])
    np.testing.assert_allclose(mixture.mean(), draws.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(mixture.var(), draws.var(axis=0), rtol=0.03)
    np.testing.assert_allclose(mixture.ppf(levels), np.quantile(draws, levels[:, 0], 0), atol=0.1)
    grid = np.arange(-30, 60, 1 if mixture.discrete else 0.01)[:, None]
    total = mixture.pmf(grid) if mixture.discrete else mixture.pdf(grid) * 0.01
    np.testing.assert_allclose(total.sum(axis=0), 1, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"level": 95}, {"level": "high"}, {"kind": "x"}, {"trials": 3}]
)
def test_bad_options_are_named(rng, options):
    X = rng.random((9, 1))
    with pytest.raises(ValueError, match=next(iter(options))):
        fitted(f.Gaussian(), X, rng.random(9)).interval(X, **options)
