"""Coefficients, contrasts and knots, against statsmodels, least squares and seeded simulations."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import curve_fit
from scipy.special import expit

from mars import FormulaRegressor, GMDHRegressor, MARSClassifier, MARSRegressor
from mars.splines.estimation import constrained
from mars.terms import Ramp

FORCED = {"forced_terms": ["bmi", "treated", ("age", "above", 60)], "max_terms": 4}


def patients(seed, rows=800):
    rng = np.random.default_rng(seed)
    columns = rng.uniform(30, 90, rows), rng.normal(27, 4, rows), rng.integers(0, 2, rows)
    X = pd.DataFrame(dict(zip(["age", "bmi", "treated"], columns, strict=True)))
    return X.assign(other=rng.normal(size=rows)), rng


def risk(X):
    return np.asarray(0.1 * np.maximum(X.age - 60, 0) + 0.1 * X.bmi + 0.6 * X.treated - 3.5)


def patient(**changes):
    return pd.DataFrame({"age": [60.0], "bmi": 27.0, "treated": 0, "other": 0.0}).assign(**changes)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "binary"])
def test_forced_terms_have_the_coefficients_and_contrasts_of_statsmodels(kind):
    X, rng = patients(0)
    design = sm.add_constant(np.c_[X.bmi, X.treated, np.maximum(X.age - 60, 0)])
    if kind == "gaussian":
        y = risk(X) + rng.normal(size=len(X))
        model, peer = MARSRegressor(**FORCED), sm.OLS(y, design).fit()
    elif kind == "poisson":
        y = rng.poisson(np.exp(risk(X) / 2))
        model, peer = MARSRegressor(family=kind, **FORCED), sm.Poisson(y, design).fit(disp=0)
    else:
        y = rng.random(len(X)) < expit(risk(X))
        model, peer = MARSClassifier(**FORCED), sm.Logit(y, design).fit(disp=0)
    table = model.fit(X, y).coefficients(0.9)
    assert table["term"].tolist() == ["(intercept)", "bmi", "treated", "h(age - 60)"]
    assert_allclose([table["estimate"], table["std_error"]], [peer.params, peer.bse], rtol=1e-6)
    assert_allclose(np.c_[table["low"], table["high"]], peer.conf_int(0.1), rtol=1e-6)
    contrast = model.contrast(patient(age=70.0, treated=1), patient(), 0.9)
    ends = peer.t_test([0, 0, 1, 10]).conf_int(0.1)
    assert_allclose(np.c_[contrast["low"], contrast["high"]], ends, rtol=1e-6)
    assert ("ratio" in table) == ("ratio" in contrast) == (kind != "gaussian")
    if kind != "gaussian":
        assert_allclose(np.c_[contrast["ratio_low"], contrast["ratio_high"]], np.exp(ends), 1e-6)


@pytest.mark.parametrize("rows", [3000, 30_000])
def test_a_knot_has_the_interval_of_nonlinear_least_squares(rows):
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, rows)
    y = 2 * np.maximum(x - 6, 0) + rng.normal(size=rows)
    table = MARSRegressor(max_final_terms=2).fit(x[:, None], y).knot_intervals(0.95)
    best, covariance = curve_fit(lambda x, a, b, k: a + b * np.maximum(x - k, 0), x, y, [0, 2, 6])
    error = np.sqrt(covariance[2, 2])
    ends = best[2] + np.array([-1.96, 1.96]) * error
    assert_allclose([*table["low"], *table["high"]], ends, atol=0.4 * error)


@pytest.mark.parametrize("kind", ["even", "groups"])
def test_intervals_hold_after_a_search(kind):
    rows = pd.concat([patient(age=70.0), patient(age=80.0), patient(bmi=31.0), patient(treated=1)])
    truth, held, knots = risk(rows) - risk(patient()), [], []
    for seed in range(60):
        X, rng = patients(seed)
        groups, noise = None, rng.normal(size=len(X))
        if kind == "groups":
            groups = np.arange(len(X)) // 4
            X["age"], noise = (
                X.age.to_numpy()[4 * groups],
                0.7 * (noise + rng.normal(size=200)[groups]),
            )
        model = MARSRegressor(n_jobs=1).fit(X, risk(X) + noise, groups=groups)
        found, table = model.contrast(rows, patient(), 0.9), model.knot_intervals(0.9)
        held += list((found["low"] <= truth) & (truth <= found["high"]))
        assert ((table["low"] <= table["knot"]) & (table["knot"] <= table["high"])).all()
        knots.append(
            ((table["feature"] == "age") & (table["low"] < 60) & (table["high"] > 60)).any()
        )
    assert 0.85 < np.mean(held) < 0.96 and 0.8 < np.mean(knots) < 0.98


def test_a_column_that_is_constant_within_levels_is_known_only_from_the_levels():
    rng = np.random.default_rng(0)
    school, funding = rng.integers(0, 30, 3000), rng.normal(size=30)
    X = pd.DataFrame({"school": school.astype(str), "funding": funding[school]})
    y = X.funding + rng.normal(0, 0.7, 30)[school] + rng.normal(size=3000)
    model = MARSRegressor(forced_terms=["funding"], linear_features=["funding"]).fit(X, y)
    table = pd.DataFrame(model.coefficients()).set_index("term")
    peer = sm.MixedLM(y, sm.add_constant(X[["funding"]]), school).fit()
    assert table.std_error["funding"] == pytest.approx(peer.bse["funding"], rel=0.1)
    assert model.covariance_[1, 1] == pytest.approx(table.std_error["funding"] ** 2)
    assert table.index.str.startswith("effect(school)[").sum() == 30


def test_a_dropped_column_is_not_known_to_have_no_effect():
    X, rng = patients(3)
    model = MARSRegressor(max_final_terms=4).fit(X, risk(X) + rng.normal(size=len(X)))
    found = model.contrast(pd.concat([patient(other=1.0), patient()]), patient())
    assert found["estimate"].tolist() == [0, 0] and found["high"][1] == 0
    assert found["high"][0] == pytest.approx(1.96 * np.sqrt(20 / len(X)), rel=0.1)
    assert "differ in 'other', which" in repr(found)
    loaded = pickle.loads(pickle.dumps(model))  # which has forgotten the column
    assert loaded.contrast(patient(other=1.0), patient())["high"] == found["high"][0]


def test_the_weights_of_a_score_have_errors_and_survive_saving():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4))
    model = MARSRegressor().fit(X, 3 * np.tanh(X @ [1, 0.7, -0.5, 0.3]) + rng.normal(size=1500))
    table = pd.DataFrame(model.coefficients(0.999)).set_index("term")
    weights = table.loc[[f"s1: x{j}" for j in range(4)]]
    truth = weights.estimate.iloc[0] * np.array([0.7, -0.5, 0.3])
    assert len(table) == model.n_terms_ and (weights.std_error[1:] < 0.1).all()
    assert ((weights.low[1:] < truth) & (truth < weights.high[1:])).all()
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(loaded.contrast(X[:9], X[9:18]), model.contrast(X[:9], X[9:18]))
    assert_allclose(loaded.knot_intervals()["low"], model.knot_intervals()["low"])


def test_a_long_model_has_the_errors_of_its_band_and_still_bounds_its_knots():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, (3000, 1))
    y = np.abs(x[:, 0] % 4 - 2) + rng.normal(0, 0.05, 3000)
    model = pickle.loads(pickle.dumps(MARSRegressor().fit(x, y)))
    assert model.n_terms_ > 40
    assert_allclose(model.covariance_[1:, 1:], model.model_.covariance[0, 1:, 1:], 1e-3, 1e-6)
    assert np.nanmedian(np.subtract(*map(model.knot_intervals().get, ["high", "low"]))) < 0.1


def test_each_class_lists_only_its_own_terms():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    model = MARSClassifier().fit(X, (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1))
    table = model.coefficients()
    assert "ratio" not in table and table.shape[0] == 3 + np.count_nonzero(model.term_coefs_)
    with pytest.raises(ValueError, match="needs one equation"):
        model.knot_intervals()


def test_thresholds_take_the_place_of_the_intercept():
    X, rng = patients(0)
    grade = pd.cut(risk(X) + rng.logistic(size=len(X)), [-99, 0, 1, 99], labels=["c", "b", "a"])
    model = MARSClassifier(**FORCED).fit(X, pd.Series(grade))
    table = model.coefficients()
    assert table["term"].tolist() == ["bmi", "treated", "h(age - 60)", "c | b", "b | a"]
    assert_allclose(table["estimate"][3:], model.thresholds_)


def test_formulas_and_polynomials_have_coefficients_contrasts_and_gradients():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    y = 1 + X[:, 0] + X[:, 0] * X[:, 1] + rng.normal(size=400)
    peer = sm.OLS(y, sm.add_constant(np.c_[X[:, 0], X[:, 0] * X[:, 1]])).fit()
    formula, polynomial = (
        FormulaRegressor("a + b*x0 + c*x0*x1").fit(X, y),
        GMDHRegressor().fit(X, y),
    )
    assert polynomial.coefficients()["term"].tolist() == ["(intercept)", "x0", "x0*x1"]
    for model, tolerance in (formula, 1e-6), (polynomial, 0.1):  # the search costs a little
        assert_allclose(model.coefficients()["std_error"], peer.bse, tolerance)
        found = model.contrast([[2, 1, 0]], [[0, 0, 0]])
        assert_allclose(
            found["high"] - found["low"], np.ptp(peer.t_test([0, 2, 2]).conf_int()), tolerance
        )
        _, b, c = peer.params
        assert_allclose(model.gradients(X), np.c_[b + c * X[:, 1], c * X[:, 0], 0 * y], atol=1e-6)


def test_only_a_parameter_that_adds_to_the_equation_has_a_ratio():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 3, (500, 1))
    model = FormulaRegressor("a + b*x + exp(-k*x)", family="poisson", link="log")
    table = model.fit(x, rng.poisson(np.exp(1 + x[:, 0] / 2 + np.exp(-x[:, 0])))).coefficients()
    assert_allclose(table["ratio"], [*np.exp(table["estimate"][:2]), np.nan])


def test_bad_pairs_and_levels_are_refused():
    X, _ = patients(0, 100)
    model = MARSRegressor().fit(X, risk(X))
    with pytest.raises(ValueError, match="one row, or one for each of the 5"):
        model.contrast(X[:5], X[:2])
    for method in model.coefficients, model.knot_intervals:
        with pytest.raises(ValueError, match="level must lie"):
            method(95)


@pytest.mark.parametrize("shape", ["step", "product"])
def test_terms_that_would_cancel_are_rewritten_without_changing_a_prediction(shape, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    truth = 5.0 * (X[:, 0] > 0.3) + X[:, 1] if shape == "step" else 3 * X[:, 0] * X[:, 1]
    y = truth + rng.normal(0, 0.3, 2000)

    def overshoot(model):
        parts = model.transform(X) * model.term_coefs_
        return parts.std(axis=0).max() / parts.sum(axis=1).std()

    model = MARSRegressor(max_degree=1 + (shape == "product"), prior=None).fit(X, y)
    monkeypatch.setattr(constrained, "without_cancelling", lambda working, basis: basis)
    plain = MARSRegressor(max_degree=1 + (shape == "product"), prior=None).fit(X, y)
    assert overshoot(model) < 1.1 and overshoot(plain) > 2
    assert_allclose(model.predict(2 * X), plain.predict(2 * X), 1e-5, 1e-6)
    assert (shape == "step") == any(type(f) is Ramp for t in model.terms_ for f in t.factors)
    namespace = {}
    exec(pickle.loads(pickle.dumps(model)).to_python(), namespace)
    assert_allclose(namespace["predict"](2 * X), model.predict(2 * X), atol=1e-9)


def test_a_contrast_along_a_line_allows_for_a_bend_that_was_not_fitted():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (500, 1)), rng.normal(size=500)
    models = (
        MARSRegressor(linear_features=[0]).fit(x, 3 * x[:, 0] + c * x[:, 0] ** 2 + noise)
        for c in (0, 1)
    )
    straight, bent = (each.contrast([[1.0]], [[0.0]]) for each in models)
    assert straight["low"] < 3 < straight["high"] < 3.5 and bent["low"] < 4 < bent["high"]
