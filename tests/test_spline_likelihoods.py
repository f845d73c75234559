"""Families, evidence and intervals, through the spline estimators."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold

from mars import MARSClassifier, MARSRegressor


def signal(X):
    return 0.5 + 2 * np.maximum(X[:, 0] - 0.4, 0) + np.abs(X[:, 1] - 0.5)


def draw(seed, rows=1000):
    rng = np.random.default_rng(seed)
    return rng.random((rows, 4)), rng.random((2000, 4)), rng


NOISE = {
    "gaussian": lambda rng, eta: rng.normal(4 + eta, 0.5),
    "laplace": lambda rng, eta: rng.laplace(4 + eta, 0.3),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 6),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "binomial": lambda rng, eta: rng.binomial(1, expit(3 * eta - 3)),
}
LOG = sm.families.links.Log()
PEERS = {
    "gaussian": sm.families.Gaussian(),
    "gamma": sm.families.Gamma(LOG),
    "inverse_gaussian": sm.families.InverseGaussian(LOG),
    "poisson": sm.families.Poisson(),
    "binomial": sm.families.Binomial(),
}


@pytest.mark.parametrize("family", PEERS)
def test_unshrunk_coefficients_and_deviance_match_statsmodels(family):
    X, _, rng = draw(0)
    offset = 0.2 * rng.normal(size=len(X))
    y = NOISE[family](rng, signal(X) + offset)
    model = MARSRegressor(family=family, prior=None).fit(X, y, offset=offset)
    basis = sm.add_constant(model.transform(X))
    peer = sm.GLM(y, basis, PEERS[family], offset=offset).fit(tol=1e-13)
    assert_allclose(np.r_[model.intercept_, model.term_coefs_], peer.params, rtol=1e-6, atol=1e-7)
    assert model.rss_ == pytest.approx(peer.deviance, rel=1e-6)
    assert model.rsq_ == pytest.approx(1 - peer.deviance / peer.null_deviance, rel=1e-4)


def test_gaussian_evidence_is_the_closed_form_less_the_cost_of_alpha_and_beta():
    X, _, rng = draw(1, 200)
    y = NOISE["gaussian"](rng, signal(X))
    model = MARSRegressor(prior="shared").fit(X, y)
    basis, n = model.transform(X), len(y)
    basis, alpha, beta = basis - basis.mean(axis=0), model.alpha_[1:, 0], model.beta_[0, 0]
    covariance = (np.eye(n) + 1) / beta + basis / alpha @ basis.T
    closed = stats.multivariate_normal(np.full(n, y.mean()), covariance).logpdf(y)
    assert 0 < closed - 0.5 * np.log(n) - model.log_evidence_ < 2.5


def test_a_constant_rate_under_uneven_exposure_keeps_only_the_intercept():
    sizes = []
    for seed in range(30):
        X, _, rng = draw(seed, 600)
        exposure = rng.lognormal(0, 2, len(X))
        counts = rng.poisson(0.5 * exposure)
        sizes.append(
            MARSRegressor(family="poisson").fit(X, counts, offset=np.log(exposure)).n_terms_
        )
    assert sizes.count(1) >= 27


def test_overdispersion_does_not_pass_for_signal():
    X, _, rng = draw(2)
    assert (
        MARSRegressor(family="poisson").fit(X, rng.poisson(rng.gamma(2, 20, len(X)))).n_terms_ <= 2
    )


def test_student_t_shrugs_off_gross_outliers():
    clean, spoiled = [], []
    for seed in range(12):
        X, new, rng = draw(seed, 2000)
        y = rng.normal(signal(X), 0.1)
        wild = y + (rng.random(len(y)) < 0.05) * rng.normal(5, 10, len(y))
        clean.append(MARSRegressor().fit(X, y).predict(new) - signal(new))
        spoiled.append(MARSRegressor(family="student_t").fit(X, wild).predict(new) - signal(new))
    assert np.mean(np.square(spoiled)) < 1.5 * np.mean(np.square(clean))


@pytest.mark.parametrize("family", ["gaussian", "laplace", "gamma", "inverse_gaussian", "poisson"])
def test_auto_names_the_family(family):
    names = []
    for seed in range(3):
        X, _, rng = draw(seed)
        model = MARSRegressor(family="auto").fit(X, NOISE[family](rng, signal(X)))
        names.append(model.family_)
        assert sum(model.family_probabilities_.values()) == pytest.approx(1)
    assert names == [family] * 3


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_a_quantile_follows_the_spread(level):
    X, new, rng = draw(3, 4000)
    model = MARSRegressor(quantile=level).fit(X, rng.normal(signal(X), 0.1 + 0.5 * X[:, 2]))
    expected = stats.norm.ppf(level, signal(new), 0.1 + 0.5 * new[:, 2])
    assert np.abs(model.predict(new) - expected).mean() < 0.04


def test_proportions_use_their_trials():
    X, new, rng = draw(4, 150)
    trials = rng.integers(20, 200, len(X))
    shares = rng.binomial(trials, expit(2 * signal(X) - 2)) / trials
    model = MARSRegressor(family="binomial").fit(X, shares, sample_weight=trials)
    assert np.abs(model.predict(new) - expit(2 * signal(new) - 2)).mean() < 0.015


@pytest.mark.parametrize("family", ["gaussian", "gamma", "poisson"])
def test_evidence_prunes_to_about_the_true_model(family):
    X, _, rng = draw(5, 3000)
    model = MARSRegressor(family=family, pruning="evidence").fit(X, NOISE[family](rng, signal(X)))
    assert {j for term in model.terms_ for j in term.columns} == {0, 1} and model.n_terms_ <= 6


def test_noise_groups_get_their_own_precision():
    X, new, rng = draw(6)
    lab = np.where(rng.random(len(X)) < 0.3, "good", "rough")
    y = rng.normal(signal(X), np.where(lab == "good", 0.02, 1))
    model = MARSRegressor().fit(X, y, noise_groups=lab)
    assert list(model.noise_groups_) == ["good", "rough"]
    assert_allclose(model.beta_[:, 0] ** -0.5, [0.02, 1], rtol=0.25)
    assert np.abs(model.predict(new) - signal(new)).mean() < 0.01


def covered(model, X, y, level=0.9):
    low, high = model.predict_interval(X, level).T
    return (low <= y) & (y <= high)


@pytest.mark.parametrize("column", [0, 3])
def test_intervals_hold_in_each_third_of_growing_noise(column):
    shares = []
    for seed in range(5):
        X, new, rng = draw(seed)
        y, fresh = (rng.normal(signal(A), 0.1 + 0.4 * A[:, column]) for A in (X, new))
        inside = covered(MARSRegressor().fit(X, y), new, fresh)
        shares.append([inside[new[:, column] // (1 / 3) == k].mean() for k in range(3)])
    assert_allclose(np.mean(shares, axis=0), 0.9, atol=0.025)


def test_intervals_allow_for_the_search_on_few_rows():
    observations, means = [], []
    for seed in range(25):
        X, new, rng = draw(seed, 80)
        model = MARSRegressor().fit(X, rng.normal(signal(X), 0.15))
        observations.append(covered(model, new, rng.normal(signal(new), 0.15)).mean())
        low, high = model.predict_interval(new, 0.9, kind="mean").T
        means.append(np.mean((low <= signal(new)) & (signal(new) <= high)))
    assert 0.87 < np.mean(observations) < 0.95 and np.mean(means) > 0.85


def test_grouped_folds_widen_intervals_where_rows_come_in_runs():
    def runs(rng):
        group = np.arange(100).repeat(15)
        X = rng.random((100, 4))[group]
        return X, signal(X) + rng.normal(0, 0.2, 100)[group] + rng.normal(0, 0.02, 1500), group

    rng = np.random.default_rng(7)
    (X, y, group), (new, fresh, _) = runs(rng), runs(rng)
    model = MARSRegressor(pruning="cv", cv=GroupKFold(5)).fit(X, y, groups=group)
    independent = MARSRegressor(dependence=None).fit(X, y)
    assert covered(model, new, fresh).mean() > 0.82 > covered(independent, new, fresh).mean()


def test_each_size_of_a_classifier_is_near_its_own_best_fit():
    X, _, rng = draw(8, 4000)
    y = rng.binomial(1, expit(6 * signal(X) + 3 * np.sin(7 * X[:, 2]) - 7))
    model = MARSClassifier().fit(X, y)
    for path in ("backward", "forward"):
        for size in range(1, model.n_terms_ + 1):
            part = model.with_size(size, path)
            basis = np.c_[np.ones(len(X)), part.transform(X)]
            best = sm.GLM(y, basis, sm.families.Binomial()).fit().deviance
            assert 2 * log_loss(y, part.predict_proba(X), normalize=False) < 1.1 * best
            assert part.rss_ == pytest.approx(best, rel=0.2)


@pytest.mark.parametrize("classes", [2, 3])
def test_separated_classes_give_finite_confident_coefficients(classes):
    def label(X):
        return np.digitize(X[:, 0] + X[:, 1], [1] if classes == 2 else [0.8, 1.2])

    X, new, _ = draw(9, 400)
    model = MARSClassifier().fit(X, label(X))
    assert np.abs(model.term_coefs_).max() < 1e4
    assert model.score(new, label(new)) > 0.95
    assert log_loss(label(new), model.predict_proba(new)) < 0.15


def test_several_classes_recover_their_probabilities():
    def chances(X):
        return softmax(
            np.c_[4 * signal(X) - 4, 3 * X[:, 2] - 1.5, 0 * X[:, 0], 2 - 8 * abs(X[:, 3] - 0.5)], 1
        )

    X, new, rng = draw(10, 5000)
    labels = np.array(list("abcd"))[(rng.random((len(X), 1)) > chances(X).cumsum(1)).sum(1)]
    assert np.abs(MARSClassifier().fit(X, labels).predict_proba(new) - chances(new)).mean() < 0.02
