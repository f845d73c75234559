import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import mars
from mars import GMDHRegressor
from mars.gmdh.factors import Factors
from mars.gmdh.inputs import all_monomials
from mars.gmdh.search import score_all_subsets, subset_at
from mars.rows import Rows
from mars.stats.criteria import linear_criteria

TRUE_TERMS = {"x0", "x1", "x2*x3", "x4**2"}
CRITERIA = ["regularity", "consistency", "noise_immunity"]


def quadratic(seed=0, rows=1000, columns=10, noise=0.01, low=-1):
    rng = np.random.default_rng(seed)
    X = rng.uniform(low, low + 2, (rows, columns))
    f = 1 + 2 * X[:, 0] - 3 * X[:, 1] + 1.5 * X[:, 2] * X[:, 3] + 2 * X[:, 4] ** 2
    return X, f + noise * f.std() * rng.normal(size=rows)


def design_of(model, X):
    return model.model_.equation.jacobian(X)


@parametrize_with_checks([GMDHRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("criterion", [*CRITERIA, {"regularity": 1, "consistency": 2}, (1, 1, 1)])
@pytest.mark.parametrize("low", [-1, 1])
def test_keeps_the_true_terms_and_few_more(criterion, low):
    for seed in range(8):
        model = GMDHRegressor(criterion=criterion).fit(*quadratic(seed, low=low))
        assert set(model.terms_) >= TRUE_TERMS and model.n_terms_ <= 7


@pytest.mark.parametrize("columns", [5, 10, 60])
def test_exact_data_give_exactly_the_law(columns):
    model = GMDHRegressor().fit(*quadratic(columns=columns, noise=0))
    assert set(model.terms_) == TRUE_TERMS
    assert [model.intercept_, *model.term_coefs_] == pytest.approx([1, 2, -3, 1.5, 2], rel=1e-12)


def test_more_candidates_than_rows():
    model = GMDHRegressor().fit(*quadratic(rows=150, columns=100))
    assert set(model.terms_) >= TRUE_TERMS and model.n_terms_ <= 7


@pytest.mark.parametrize("columns", [3, 10, 30])
def test_finds_next_to_nothing_in_noise(columns):
    rng = np.random.default_rng(0)
    fits = [
        GMDHRegressor().fit(rng.normal(size=(100, columns)), rng.normal(size=100))
        for _ in range(10)
    ]
    assert np.mean([fit.n_terms_ for fit in fits]) < 1.5


def test_every_subset_scores_as_the_public_criteria_say():
    X, y = quadratic(rows=60, noise=0.3)
    weights = np.random.default_rng(0).uniform(0.5, 2, 60)
    inputs = np.column_stack([X[:, :4], np.ones(60)])
    rows, in_a = Rows(inputs, y, weights), np.arange(60) % 2 == 0
    terms = all_monomials(range(4), 2)
    factors = Factors(rows, in_a, terms, 0.0)
    scores = score_all_subsets(factors)
    assert len(scores) == 2**14
    for index in range(0, 2**14, 331):
        subset = subset_at(index)
        design = np.column_stack([X[:, list(terms[j])].prod(axis=1) for j in subset])
        expected = linear_criteria(design, y, in_a, sample_weight=weights)
        assert scores[index, 1:] == pytest.approx(expected)
        assert factors.score_subsets([subset])[0] == pytest.approx(scores[index])


@pytest.mark.parametrize("criterion", CRITERIA)
def test_searches_agree_on_a_clear_law(criterion):
    X, _ = quadratic(rows=300)
    y = 1 + X[:, 0] - X[:, 1] * X[:, 2] + 1e-3 * X[:, 8]
    for search in "combinatorial", "stepwise":
        model = GMDHRegressor(criterion=criterion, search=search).fit(X[:, :3], y)
        assert model.terms_ == ["x0", "x1*x2"]


@pytest.mark.parametrize("flips", [0, 0.2])
def test_data_with_few_distinct_rows(flips):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(1000, 2))
    y = X.prod(axis=1) ^ (rng.random(1000) < flips)
    model = GMDHRegressor().fit(X, y)
    assert model.terms_ == ["x0*x1"]
    rows, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    counted = GMDHRegressor(weight_type="frequency").fit(rows[:, :2], rows[:, 2], counts)
    np.testing.assert_allclose(counted.predict(X), model.predict(X), atol=1e-12)


def test_the_given_split_decides():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (400, 1))
    in_a = np.arange(400) < 300
    y = x[:, 0] + in_a * (x[:, 0] ** 2 - 1 / 3) + 0.01 * rng.normal(size=400)
    assert GMDHRegressor().fit(x, y).terms_ == ["x0", "x0**2"]
    model = GMDHRegressor(split=in_a).fit(x, y)
    assert model.terms_ == ["x0"]
    for name, value in model.criteria_.items():
        assert value == pytest.approx(getattr(mars, name)(design_of(model, x), y, in_a))


def test_ridge_matches_its_closed_form():
    X, y = quadratic(rows=200)
    model = GMDHRegressor(ridge=1.5).fit(X, y)
    design = design_of(model, X)
    penalty = np.diag([0] + [1.5**2] * (model.n_terms_ - 1))
    expected = np.linalg.solve(design.T @ design + penalty, design.T @ y)
    assert [model.intercept_, *model.term_coefs_] == pytest.approx(expected)


def test_weights():
    X, y = quadratic(rows=200, noise=0.2)
    counts = np.arange(200) % 4
    repeated, counted = (GMDHRegressor(weight_type="frequency") for _ in range(2))
    repeated.fit(X.repeat(counts, axis=0), y.repeat(counts))
    counted.fit(X, y, counts)
    np.testing.assert_allclose(counted.predict_interval(X), repeated.predict_interval(X))
    assert counted.log_evidence_ == pytest.approx(repeated.log_evidence_)
    small, large = (GMDHRegressor().fit(X, y, counts * scale) for scale in (1e-9, 1e9))
    np.testing.assert_allclose(small.predict_interval(X), large.predict_interval(X))


def test_units_and_order_change_nothing():
    X, y = quadratic(noise=0.1)
    expected = GMDHRegressor().fit(X, y).predict(X)
    scaled = (X * 10.0 ** np.array([-9, 9, 120, -120, 50, 0, 3, -3, 200, -200]))[::-1, ::-1]
    model = GMDHRegressor().fit(scaled, 1e6 + 1e-3 * y[::-1])
    np.testing.assert_allclose((model.predict(scaled)[::-1] - 1e6) * 1e3, expected, atol=1e-5)


@pytest.mark.parametrize("y_unit", [1e-99, 1e-69, 1e68, 1e98])
@pytest.mark.parametrize("x_unit", [1e-29, 1e-15, 1, 1e15, 1e29])
@pytest.mark.parametrize("columns", [5, 30])  # all candidates at once, and screened
def test_y_may_have_any_size_that_the_reader_takes(columns, x_unit, y_unit):
    X, y = quadratic(rows=200, columns=columns, noise=0.1)
    plain, scaled = GMDHRegressor().fit(X, y), GMDHRegressor().fit(X * x_unit, y * y_unit)
    for kind in "observation", "mean":
        found = scaled.predict_interval(X * x_unit, kind=kind) / y_unit
        np.testing.assert_allclose(found, plain.predict_interval(X, kind=kind), atol=1e-9)
    assert scaled.log_evidence_ + 200 * np.log(y_unit) == pytest.approx(plain.log_evidence_)
    assert [scaled.rss_ / y_unit**2, scaled.rsq_] == pytest.approx([plain.rss_, plain.rsq_])


@pytest.mark.parametrize("y_unit", [1e-99, 1e98])
def test_exact_and_constant_responses_of_extreme_size(y_unit):
    X, y = quadratic(rows=200, noise=0)
    for response, terms in (y, TRUE_TERMS), (np.ones(200), set()):
        model = GMDHRegressor().fit(X, response * y_unit)
        assert set(model.terms_) == terms and np.isfinite(model.log_evidence_)
        np.testing.assert_allclose(model.predict_interval(X).T / y_unit, [response] * 2, atol=1e-9)


@pytest.mark.parametrize("y_unit", [1e-102, 1e101])
def test_a_y_beyond_the_readers_limit_is_refused(y_unit):
    X, y = quadratic(rows=30)
    with pytest.raises(ValueError, match="rescale y"):
        GMDHRegressor().fit(X, y * y_unit)
    with pytest.raises(ValueError, match="rescale y"):
        GMDHRegressor().fit(X, np.append(1, y[1:] * y_unit), np.arange(30) > 0)


@pytest.mark.parametrize("columns", [10, 30])
@pytest.mark.parametrize("offset", [3, 40, 2000, -1.7e9])
def test_offset_columns_fit_as_well(offset, columns):
    X, y = quadratic(columns=columns)
    model = GMDHRegressor().fit(X + offset, y)
    assert model.score(X + offset, y) > 0.99985 and model.n_terms_ <= 10
    again = GMDHRegressor(terms=model.terms_).fit(X + offset, y)
    np.testing.assert_allclose(again.predict(X + offset), model.predict(X + offset), atol=1e-8)


def test_redundant_columns_are_left_out():
    X, y = quadratic(columns=5)
    X = np.column_stack([X, X[:, 0], np.full(1000, 7.0), X[:, 1] > 0])
    assert set(GMDHRegressor().fit(X, y + X[:, 7]).terms_) == TRUE_TERMS | {"x7"}


def test_functions_apply_where_they_are_defined():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flow rate": rng.uniform(1, 9, 300), "t": rng.uniform(-2, 2, 300)})
    y = np.log(X["flow rate"]) * X["t"] + np.exp(-X["t"])
    model = GMDHRegressor(functions=["log", "reciprocal", {"decay": "exp(-u)"}]).fit(X, y)
    assert set(model.terms_) == {"t*log(`flow rate`)", "exp(-t)"}
    assert "t*log(`flow rate`)" in model.summary()
    assert "1/t" not in GMDHRegressor(functions=["reciprocal"]).fit(X, 1 / X["t"]).expression_


@pytest.mark.parametrize("low", [-1, 1])
def test_layers_reach_higher_degrees_and_stop(low):
    X, y = quadratic(low=low)
    assert set(GMDHRegressor(search="multilayer").fit(X, y).terms_) >= TRUE_TERMS
    y = (X[:, 0] * X[:, 1] + X[:, 2]) ** 2
    model = GMDHRegressor(search="multilayer").fit(X, y)
    assert set(model.terms_) == {"x0**2*x1**2", "x0*x1*x2", "x2**2"}


def test_front_members_predict_and_refit_their_own_terms():
    X, y = quadratic(rows=300, noise=0.1)
    model = GMDHRegressor(split=np.arange(200)).fit(X, y)
    scores = [[member.n_terms_, *member.criteria_.values()] for member in model.front_]
    assert len(mars.pareto_front(scores)) == len(scores) > 4
    assert model.expression_ in [member.expression_ for member in model.front_]
    assert all(a.terms_ != b.terms_ for a, b in combinations(model.front_, 2))
    for member in model.front_:
        assert member.rss_ == pytest.approx(np.sum((y - member.predict(X)) ** 2))
        refit = clone(member).fit(X[:100], y[:100])
        assert refit.terms_ == member.terms_
        design = design_of(member, X)
        expected = design @ np.linalg.lstsq(design[:100], y[:100])[0]
        np.testing.assert_allclose(refit.predict(X), expected, atol=1e-9)
    assert model.fit(X, X[:, 7]).front_[-1].terms_ == ["x7"]


def test_intervals_of_given_terms_match_ordinary_least_squares():
    sm = pytest.importorskip("statsmodels.api")
    X, y = quadratic(rows=80, noise=0.1)
    searched = GMDHRegressor().fit(X, y)
    model = pickle.loads(pickle.dumps(GMDHRegressor(terms=searched.terms_).fit(X, y)))
    expected = sm.OLS(y, design_of(model, X)).fit().get_prediction().conf_int(obs=True)
    np.testing.assert_allclose(model.predict_interval(X), expected, atol=1e-9)
    assert (np.diff(searched.predict_interval(X)) > np.diff(expected)).all()


def test_constant_data():
    X, y = quadratic(rows=30)
    assert GMDHRegressor().fit(X, np.full(30, 0.1)).predict(X) == pytest.approx(0.1)
    assert GMDHRegressor().fit(X * 0, y).predict(X) == pytest.approx(y.mean())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_degree": 0}, "max_degree"),
        ({"max_degree": 99}, "max_degree"),
        ({"criterion": "aic"}, "criterion"),
        ({"criterion": (1, -1, 0)}, "criterion"),
        ({"ridge": np.nan}, "ridge"),
        ({"search": "all"}, "search"),
        ({"search": "combinatorial"}, "at most 20"),
        ({"functions": ["max"]}, "one input"),
        ({"split": [True, False]}, "split"),
        ({"terms": ["log(x0)"]}, "undefined"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        GMDHRegressor(**settings).fit(*quadratic(rows=30))


@pytest.mark.parametrize("columns", [4, 6])  # a combinatorial search, and a stepwise one
def test_few_rows_of_a_linear_law_cost_little_against_least_squares(columns):
    ratios = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.normal(3, 1, (330, columns))
        y = X.sum(axis=1) + rng.normal(0, 1, 330)
        design = np.column_stack([np.ones(330), X])
        plain = design[30:] @ np.linalg.lstsq(design[:30], y[:30])[0]
        ours = GMDHRegressor().fit(X[:30], y[:30]).predict(X[30:])
        ratios.append(np.mean((ours - y[30:]) ** 2) / np.mean((plain - y[30:]) ** 2))
    assert np.mean(ratios) < 1.35  # at the full price of terms, 1.7


def test_more_inputs_than_rows_get_no_discount_on_linear_terms():
    rng = np.random.default_rng(0)
    fits = (GMDHRegressor(1).fit(rng.normal(size=(20, 100)), rng.normal(size=20)) for _ in range(9))
    assert np.median([fit.n_terms_ for fit in fits]) == 1
