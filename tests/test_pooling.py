"""A category as one shrunk effect, and the best model of a given size."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.linear_model import RidgeCV

from mars import MARSClassifier, MARSRegressor
from mars.stats.mixed import LevelSums, at_ridge, fit_levels


def shops(seed=0, levels=200, rows=1600, family="gaussian"):
    """Return X, y and eta. The shops' effects do not depend on the seed."""
    effects, rng = 0.7 * np.random.default_rng(99).normal(size=levels), np.random.default_rng(seed)
    shop, x = rng.integers(levels, size=rows), rng.normal(size=rows)
    eta = effects[shop] + np.abs(x) - 0.8
    y = {
        "gaussian": eta + rng.normal(size=rows),
        "poisson": rng.poisson(np.exp(eta)),
        "binomial": 1.0 * (rng.random(rows) < expit(eta)),
    }[family]
    return pd.DataFrame({"shop": [f"s{k}" for k in shop], "x": x}), y, eta


@pytest.fixture(scope="module")
def model():
    return MARSRegressor().fit(*shops()[:2])


def test_the_mixed_model_is_that_of_statsmodels():
    X, y, _ = shops(levels=30, rows=240)
    codes, fixed = pd.factorize(X["shop"])[0], sm.add_constant(X["x"].abs().to_numpy())
    table, members = np.c_[fixed, y], np.eye(30)[codes]
    sums = LevelSums(table.T @ table, members.sum(axis=0), members.T @ table)
    peer = sm.MixedLM(y, fixed, codes).fit()
    expected = [peer.random_effects[k].item() for k in range(30)]
    exact = at_ridge(sums, peer.scale / peer.cov_re[0, 0], peer.scale)
    assert_allclose(exact.values, expected, atol=1e-6)
    assert_allclose(exact.rss, np.sum((y - peer.fittedvalues) ** 2))
    assert_allclose(fit_levels(sums, lambda f: f.rss / (238 - f.edf)).values, expected, atol=0.01)


def test_thin_levels_are_fitted_as_well_as_by_a_ridge(model):
    (X, y, _), (new, _, eta) = shops(), shops(1)
    coded = pd.get_dummies(pd.concat([X, new]).assign(x=lambda t: 100 * t["x"].abs()), dtype=float)
    ridge = RidgeCV(np.geomspace(0.3, 10, 9)).fit(coded[:1600], y).predict(coded[1600:])
    assert np.mean((model.predict(new) - eta) ** 2) < 1.1 * np.mean((ridge - eta) ** 2)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_intervals_for_the_mean_of_a_thin_level_hold(family):
    model, (new, _, eta) = MARSRegressor(family=family).fit(*shops(family=family)[:2]), shops(1)
    low, high = model.predict_interval(new, 0.9, kind="mean").T
    mean = {"gaussian": eta, "poisson": np.exp(eta), "binomial": expit(eta)}[family]
    assert "effect(shop)" in model.get_feature_names_out()
    assert 0.83 < np.mean((low <= mean) & (mean <= high)) < 0.97


def test_the_totals_of_a_level_share_its_error(model):
    new, y, _ = shops(1, rows=20_000)
    totals, truth = model.predict_total(new, by="shop"), pd.Series(y).groupby(new["shop"]).sum()
    assert 0.83 < np.mean((totals["low"] <= truth) & (truth <= totals["high"])) < 0.97


def test_an_unseen_level_is_average_and_uncertain(model):
    X = shops()[0].assign(x=0.0)
    new = pd.DataFrame({"shop": ["new", None], "x": 0.0})
    assert_allclose(model.predict(new), model.predict(X).mean(), atol=0.1)
    assert_allclose(np.diff(model.predict_interval(new, 0.68, kind="mean")), 2 * 0.7, rtol=0.2)


def test_the_rows_of_an_unseen_level_share_its_error(model):
    one, many = (
        pd.DataFrame({"shop": s, "x": np.zeros(400)}) for s in ("new", np.arange(400).astype(str))
    )
    reach = [
        np.diff([*model.predict_total(X, 0.68).values()], axis=0)[-1, 0] / 800 for X in (one, many)
    ]
    assert_allclose(reach[0], 0.7, rtol=0.2)
    assert reach[1] < 0.2


def test_what_the_levels_have_in_common_is_kept_for_new_ones():
    errors = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        district, funds = np.arange(240) % 12, rng.normal(size=240)
        known = 5 * rng.normal(size=12)[district] + 4 * funds
        table = pd.DataFrame({"school": np.arange(240), "district": district, "funds": funds})
        school = rng.integers(120, size=3000)
        y = (known + 3 * rng.normal(size=240))[school] + 8 * rng.normal(size=3000)
        model = MARSRegressor(categorical_features=[0, 1]).fit(table.iloc[school], y)
        errors.append(np.mean((model.predict(table[120:]) - known[120:]) ** 2))
    assert np.mean(errors) < 5  # of about 40


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian"])
def test_levels_that_span_decades_do_not_derail_a_log_link(family):
    for seed in range(4):
        X, _, eta = shops(seed, 100, 1000)
        rng, eta = np.random.default_rng(seed), 3 * (eta - np.abs(X["x"]) + 0.8)
        y = rng.gamma(20, np.exp(eta) / 20) if family == "gamma" else rng.wald(np.exp(eta), 2000)
        model = MARSRegressor(family=family, link="log").fit(X, y)
        assert np.median(np.abs(np.log(model.predict(X)) - eta)) < 0.1


def test_an_effect_can_be_forced_and_pays_for_its_column(model):
    other = MARSRegressor(forced_terms=model.terms_, max_terms=model.n_terms_).fit(*shops(1)[:2])
    assert other.n_terms_ == model.n_terms_ and other.terms_[-1] == model.terms_[-1]
    with pytest.raises(ValueError, match=f"at least {model.n_terms_}"):
        MARSRegressor(forced_terms=model.terms_, max_final_terms=6).fit(*shops(1)[:2])
    assert MARSRegressor(new_variable_penalty=500).fit(*shops()[:2]).n_terms_ == 1


def test_a_size_limit_coarsens_an_effect():
    (X, y, _), (new, _, eta) = shops(), shops(1)
    fits = [MARSRegressor(max_final_terms=most).fit(X, y) for most in (6, 8, 14)]
    assert np.all(np.array([each.n_terms_ for each in fits]) <= (6, 8, 14))
    assert np.all(np.diff([np.mean((each.predict(new) - eta) ** 2) for each in fits]) < 0)


def test_the_size_counts_each_distinct_value(model):
    X, y, _ = shops()
    values = np.unique(model.transform(X)[:, -1])
    assert model.n_terms_ == len(model.terms_) + len(values) < 40
    assert model.anova()["n_terms"].sum() == model.n_terms_ - 1
    assert model.with_size(model.n_terms_).summary() == model.summary()
    assert model.with_size(3).n_terms_ == 3
    assert MARSRegressor(max_final_terms=8).fit(X, y).n_terms_ <= 8


def test_a_subset_that_says_it_all_stays_a_subset():
    for seed in range(10):
        X, y, eta = shops(seed, levels=12)
        for signal in 3.0 * X["shop"].isin(["s1", "s5"]), 0.0:
            assert (
                "effect(shop)"
                not in MARSRegressor().fit(X, y - eta + signal).get_feature_names_out()
            )


def test_a_subset_in_a_product_pays_for_its_search():
    X, y, _ = shops()
    path = MARSRegressor(prior=None).fit(X.assign(x=X["x"] + 9), y).backward_path_
    for size, complexity in enumerate(path.complexity[:8], 1):
        subsets = {f for term in path.terms[:size] for f in term.factors}
        assert complexity >= size + sum(f.log_choices for f in subsets) - 1e-9


def test_weights_offsets_units_and_labels_change_nothing_else(model):
    X, y, _ = shops()
    renamed, offset = X.assign(shop=X["shop"].str[::-1]), np.sin(np.arange(1600))
    other = MARSRegressor().fit(renamed, 7 * y + offset, np.full(1600, 3.0), offset)
    assert_allclose(other.predict(renamed, 0), 7 * model.predict(X), atol=1e-6)


def test_it_explains_saves_and_runs_on_dask(model):
    X, y, _ = shops()
    assert_allclose(np.sum(list(model.contributions(X).values()), axis=0), model.predict(X))
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.predict_interval(X), model.predict_interval(X))
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    lazy = MARSRegressor().fit(frame[["shop", "x"]], frame["y"])
    assert_allclose(lazy.predict(X), model.predict(X), atol=1e-8)


@pytest.mark.parametrize("options", [{"n_bags": 3}, {"monotonic_cst": {"x": 1}}, {"smooth": True}])
def test_it_combines_with_bags_and_shapes(options):
    X, _, eta = shops()
    y = np.random.default_rng(0).random(1600) < expit(2 * (eta - np.abs(X["x"]) + X["x"]))
    model = MARSClassifier(**options).fit(X, y)
    assert "effect(shop)" in model.get_feature_names_out()
    assert (np.diff(model.decision_function(pd.DataFrame({"shop": "s1", "x": [-1, 1]}))) > 0).all()


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_a_size_limit_finds_better_terms_than_the_path_has(family):
    ratios = []
    for seed in range(3):
        X, y = make_friedman1(3000, 5, noise=0.3, random_state=seed)
        short = MARSRegressor(family=family, max_final_terms=9).fit(X, y + 5)
        cut = MARSRegressor(2, family=family).fit(X, y + 5).with_size(9)
        assert short.n_terms_ <= 9
        ratios.append(np.var(short.predict(X) - y) / np.var(cut.predict(X) - y))
    assert np.mean(ratios) < 0.9
