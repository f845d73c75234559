"""Censored responses, against R's survreg and against slow, obvious versions."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

import mars
from mars import FormulaRegressor, MARSRegressor, SymbolicRegressor
from mars.rows import Rows
from mars.stats.concordance import concordance
from mars.stats.families import Gaussian, LogNormal, Tobit, Weibull

FAMILIES = "weibull", "lognormal", "gaussian"
FORCED = {"forced_terms": [(0, "above", 0.5), 1], "max_terms": 3, "prior": None}

# survreg(Surv(low, high, type = "interval2") ~ pmax(x0 - 0.5, 0) + x1, dist = family) on `sample`:
# the coefficients, their covariance's upper triangle, the scale and the log-likelihood.
NORMAL = (
    [0.990132829, 2.78445181, -0.996792701],
    [0.00904610957, -0.00860347467, -0.0117119784, 0.0798407038, 0.00109731584, 0.0210126214],
    0.600071299,
)
SURVREG = {
    "weibull": (
        [0.89508983, 3.09603318, -0.864778493],
        [0.0122792232, -0.0114937788, -0.0159202633, 0.135873782, -0.000983377929, 0.0287077653],
        0.673415972,
        -329.630565,
    ),
    "lognormal": (*NORMAL, -303.337808),
    "gaussian": (*NORMAL, -216.715702),
}


def location(X):
    return 1 + 3 * np.maximum(X[:, 0] - 0.5, 0) - X[:, 1]


def sample(family, rows=300, seed=0, shift=0.0, scale=0.7):
    """Return X, y and flags, with a fixed limit below and a random one above."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 1, (rows, 2))
    noise = np.log(rng.exponential(size=rows)) if family == "weibull" else rng.normal(size=rows)
    true = location(X) + shift + scale * noise
    low, high = -0.3, rng.uniform(0, 2, rows)
    y, censored = true.clip(low, high), 1 * (true > high) - (true < low)
    return X, y if family == "gaussian" else np.exp(y), censored


def fitted(family, rows=300, **options):
    X, y, censored = sample(family, rows)
    return MARSRegressor(family=family, **options).fit(X, y, censored=censored)


def location_error(model, X):
    eta = model.model_.linear_predictor(model.model_.schema.encode(X))
    return np.sqrt(np.mean((eta - location(X)) ** 2))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("is_formula", [False, True])
def test_given_terms_match_survreg(family, is_formula):
    X, y, censored = sample(family)
    if is_formula:
        link = None if family == "gaussian" else "log"
        start = {"a": 0, "b": 0, "c": 0}
        fit = FormulaRegressor("a + b*max(x0 - 0.5, 0) + c*x1", start, family, link=link)
        coefs = list(fit.fit(X, y, censored=censored).params_.values())
    else:
        fit = fitted(family, **FORCED)
        coefs = [fit.intercept_, *fit.term_coefs_]
    model, rows = fit.model_, Rows(X, y, censored=censored)
    height = model.family.log_likelihood(model.linear_predictor(X), rows)
    found = coefs, model.covariance[0][np.triu_indices(3)], model.family.scale, height
    for own, expected in zip(found, SURVREG[family], strict=True):
        assert_allclose(own, expected, rtol=1e-4 if is_formula else 1e-5)  # it stops at 1e-8 nats


@pytest.mark.parametrize("kind", [Weibull, LogNormal, Tobit])
@pytest.mark.parametrize("link", ["log", "identity"])
def test_the_likelihood_is_that_of_the_distribution_and_has_these_derivatives(kind, link):
    family, eta = kind(link, 0.6), np.linspace(0.5, 1.5, 9)
    rows = Rows(None, np.linspace(4, 0.3, 9), censored=np.arange(9) % 3 - 1)
    own = family.predictive(family.mean(eta), 0.36, 0.0, np.inf)
    assert_allclose(own.mean(), family.mean(eta))
    assert_allclose(own.var(), family.noise_variance(family.mean(eta), 0.36))

    def heights(eta):
        return family.log_density(family.mean(eta), rows, 0.36)

    methods = own.logcdf, own.logpdf, own.logsf
    expected = np.choose(rows.censored + 1, [method(rows.y) for method in methods])
    assert_allclose(heights(eta), expected, atol=1e-12)
    slopes = (heights(eta + 1e-6) - heights(eta - 1e-6)) / 2e-6
    assert_allclose(family.expected(eta, rows).score / 0.36, slopes, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_knot_is_found_where_most_rows_are_censored(family):
    X, y, censored = sample(family, 3000, scale=0.4)
    model = MARSRegressor(family="auto").fit(X, y, censored=censored)
    assert model.family_ == family
    assert np.mean(censored[X[:, 0] > 0.5] == 1) > 0.5
    assert location_error(model, X) < 0.06
    assert f"is {model.model_.family.scale:.4g}" in model.summary()


@pytest.mark.parametrize(
    "options",
    [{"pruning": "cv"}, {"n_bags": 3}, {"monotonic_cst": {0: 1}}, {"search": "classic"}],
    ids=str,
)
def test_every_kind_of_search_reads_the_flags(options):
    X = sample("weibull", 1000)[0]
    assert location_error(fitted("weibull", 1000, **options), X) < 0.2


def test_censoring_that_follows_a_column_is_no_effect():
    rng = np.random.default_rng(0)
    X, times = rng.uniform(size=(1000, 3)), rng.exponential(size=1000)
    ends = 0.1 + 2 * X[:, 0]
    model = MARSRegressor(family="weibull").fit(X, np.minimum(times, ends), censored=times > ends)
    assert (model.n_terms_, model.dependence_, model.model_.spread) == (1, None, None)
    assert_allclose(model.predict_distribution(X[:1]).sf(0.5), np.exp(-0.5), atol=0.03)


def test_many_weak_effects_get_shrunk_lines():
    rng = np.random.default_rng(0)
    X, slopes = rng.normal(size=(400, 12)), np.tile([0.1, -0.1], 6)
    times = np.exp(X @ slopes) * rng.exponential(size=400)

    def fit(**options):
        model = MARSRegressor(family="weibull", **options)
        model.fit(X, np.minimum(times, 1), censored=times > 1)
        return model, np.std(np.log(model.predict(X)) - X @ slopes)

    (lines, error), (searched, searched_error) = fit(), fit(max_final_terms=12)
    assert lines.n_terms_ == 13
    assert "a shrunk line in each column" in lines.summary()
    assert "shrunk" not in searched.stop_reason_
    assert error < 0.8 * searched_error


def test_predictions_go_beyond_a_limit_of_detection():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (500, 1))
    true = 2 * X[:, 0] + rng.normal(0, 0.5, 500)
    for side in 1, -1:
        model = MARSRegressor().fit(X, side * np.maximum(true, 0), censored=-side * (true < 0))
        assert_allclose(model.predict([[-0.8]]), -1.6 * side, atol=0.25)


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_intervals_hold(family):
    """At this scale, a mean is as uncertain from the scale as from the coefficients."""
    new, _, _ = sample(family, 200, seed=99)
    scale, held = 1.5, []
    true = {
        "weibull": stats.weibull_min(1 / scale, scale=np.exp(location(new))),
        "lognormal": stats.lognorm(scale, scale=np.exp(location(new))),
    }[family]
    for seed in range(50):
        X, y, censored = sample(family, seed=seed, scale=scale)
        model = MARSRegressor(family=family, **FORCED).fit(X, y, censored=censored)
        low, high = model.predict_interval(new, 0.9).T
        least, most = model.predict_interval(new, 0.9, kind="mean").T
        total, drawn = model.predict_total(new, 0.9), true.rvs(random_state=seed).sum()
        held.append(
            [
                np.mean(true.cdf(high) - true.cdf(low)),
                np.mean((least < true.mean()) & (true.mean() < most)),
                total["low"][0] < drawn < total["high"][0],
            ]
        )
    assert (np.abs(np.mean(held, axis=0) - 0.9) < [0.02, 0.05, 0.09]).all()


def test_frequencies_repeat_rows_and_an_offset_multiplies_time():
    X, y, censored = sample("weibull")
    counts, offset = np.arange(300) % 3, np.linspace(0, 1, 300)
    model = MARSRegressor(family="weibull", weight_type="frequency", dependence=None, **FORCED)
    rows = np.repeat(np.arange(300), counts)
    expected = sklearn.clone(model).fit(X[rows], y[rows], censored=censored[rows])
    model.fit(X, y * np.exp(offset), counts, offset, censored=censored)
    assert_allclose(model.predict_interval(X, offset=0), expected.predict_interval(X), rtol=1e-5)


def test_uneven_weights_and_groups_widen_the_covariance():
    X, y, censored = sample("lognormal")
    model = MARSRegressor(family="lognormal", **FORCED)
    plain = model.fit(X, y, censored=censored).covariance_.trace()
    model.fit(X, y, np.where(np.arange(300) % 3, 1e-6, 1), censored=censored)
    assert 2 < model.covariance_.trace() / plain < 4.5  # a third of the rows count
    rows = np.repeat(np.arange(300), 4)
    model.fit(X[rows], y[rows], groups=rows, censored=censored[rows])
    assert 0.8 < model.covariance_.trace() / plain < 1.25


def test_levels_are_pooled():
    rng = np.random.default_rng(1)
    site, effects = np.arange(1500) % 40, rng.normal(0, 0.5, 40)
    X, y, censored = sample("weibull", 1500, shift=effects[site], scale=0.4)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": site.astype(str)})
    model = MARSRegressor(family="weibull").fit(table, y, censored=censored)
    assert len(model.model_.errors.levels) == 1
    assert np.std(np.log(model.predict(table)) - location(X) - effects[site]) < 0.2


@pytest.mark.parametrize("family", FAMILIES)
def test_files_pickles_and_exports_agree(family, tmp_path):
    model, X, names = fitted(family), sample(family, 20, seed=1)[0], {}
    model.save(tmp_path / "model.json")
    for copy in mars.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        for kind in "mean", "observation":
            assert_allclose(*(m.predict_interval(X, kind=kind) for m in (copy, model)))
    exec(model.to_python(), names)
    assert_allclose(names["predict"](X), model.predict(X))
    assert_allclose(model.predict_distribution(X).mean(), model.predict(X))


def test_dask_agrees_with_memory():
    X, y, censored = sample("weibull")
    order = np.argsort(censored == 0, kind="stable")  # so one partition has no exact row
    X, y, censored = X[order], y[order], censored[order]
    parts = da.from_array(X, (100, 2)), da.from_array(y, 100), da.from_array(censored, 70)
    model = MARSRegressor(family="weibull", **FORCED).fit(*parts[:2], censored=parts[2])
    assert_allclose(model.term_coefs_, SURVREG["weibull"][0][1:], rtol=1e-5)
    assert model.score(*parts[:2], censored=parts[2]) == model.score(X, y, censored=censored)


def test_a_search_finds_a_formula_below_the_limit():
    rng = np.random.default_rng(2)
    X = rng.uniform(0, 2, (200, 2))
    true = 3 * X[:, 0] * X[:, 1] + rng.normal(0, 0.3, 200)
    search = SymbolicRegressor(max_evaluations=600, random_state=0, n_jobs=1)
    search.fit(X, np.maximum(true, 2), censored=-1 * (true < 2))
    assert_allclose(search.predict([[0.2, 0.5], [2, 2]]), [0.3, 12], atol=0.2)
    with pytest.raises(ValueError, match="'regularity', which is a squared error"):
        search.set_params(criteria=["size", "regularity"]).fit(X, true, censored=true > 5)


def test_a_formula_is_the_mean_by_default():
    X, y, censored = sample("lognormal")
    formula, start = "a*exp(b*max(x0 - 0.5, 0) + c*x1)", {"a": 1, "b": 1, "c": 0}
    fit = FormulaRegressor(formula, start, "lognormal").fit(X, y, censored=censored)
    splines = fitted("lognormal", **FORCED)
    assert_allclose(fit.predict(X), splines.predict(X), rtol=1e-3)
    assert_allclose([fit.rss_, fit.rsq_], [splines.rss_, splines.rsq_], rtol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_concordance_counts_every_pair(seed):
    rng = np.random.default_rng(seed)
    y, predicted = rng.integers(0, 12, (2, 80)) * 1.0
    censored, weight = rng.integers(-1, 2, 80), rng.integers(0, 4, 80) * 1.0
    highest, lowest = np.where(censored > 0, np.inf, y), np.where(censored < 0, -np.inf, y)
    known = (highest + 0.1 * censored)[:, None] < lowest + 0.1 * censored
    credit = (1 + np.sign(predicted - predicted[:, None])) / 2
    expected = np.average(credit, weights=known * np.outer(weight, weight))
    assert concordance(y, predicted, censored, weight) == pytest.approx(expected)


def test_flags_are_routed_to_fits_and_scores():
    X, y, censored = sample("weibull")
    model, folds = MARSRegressor(family="weibull"), list(KFold(2).split(X))
    expected = [
        model.fit(X[a], y[a], censored=censored[a]).score(X[b], y[b], censored=censored[b])
        for a, b in folds
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(censored=True).set_score_request(censored=True)
        found = cross_validate(model, X, y, cv=folds, params={"censored": censored})
        grid = GridSearchCV(model, {"max_degree": ["auto"]}, cv=folds).fit(X, y, censored=censored)
    assert_allclose(found["test_score"], expected)
    assert grid.best_score_ == pytest.approx(np.mean(expected))
    assert min(expected) > 0.6


def test_compare_scores_the_censored_likelihood():
    X, y, censored = sample("weibull", 400, seed=1)
    models = {family: MARSRegressor(family=family) for family in FAMILIES}
    assert mars.compare(models, X, y, cv=2, censored=censored).best == "weibull"
    model = fitted("weibull")
    models = {"weibull": model, "line": LinearRegression().fit(X, y)}
    table = mars.compare(models, X, y, cv="prefit", censored=censored).table
    own = model.predict_distribution(X)
    heights = np.select([censored > 0, censored < 0], [own.logsf(y), own.logcdf(y)], own.logpdf(y))
    assert table["log_density"][0] == pytest.approx(heights.mean())
    assert table["log_density"][1] < heights.mean()
    assert table["error"][0] == pytest.approx(1 - model.score(X, y, censored=censored))
    with pytest.raises(ValueError, match=r"LinearRegression\.fit takes no censored"):
        mars.compare(models, X, y, cv=2, censored=censored)


def test_any_kind_of_boolean_will_do():
    X, y, censored = sample("gaussian")
    flags, model = censored > 0, MARSRegressor(**FORCED)
    expected = model.fit(X, y, censored=flags).term_coefs_
    for given in pd.Series(flags, dtype="boolean"), pl.Series(flags), flags.tolist(), 1.0 * flags:
        assert_allclose(model.fit(X, y, censored=given).term_coefs_, expected)


def test_without_a_censored_row_nothing_changes():
    X, y, _ = sample("lognormal")
    plain = MARSRegressor(family="auto").fit(X, y)
    flagged = MARSRegressor(family="auto").fit(X, y, censored=np.zeros(300, bool))
    assert flagged.family_probabilities_ == plain.family_probabilities_
    assert "lognormal" not in plain.family_probabilities_


def test_a_family_object_keeps_its_link_and_scale():
    X, y, censored = sample("weibull")
    model = MARSRegressor(family=Weibull(scale=1.0)).fit(X, y, censored=censored)
    assert (model.model_.family.scale, model.model_.family.scale_errors) == (1, ())
    fit = FormulaRegressor("a + b*x0", family=Gaussian("log")).fit(X, y, censored=censored)
    assert fit.model_.family.link.is_log


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rows", [1, 2, 3, 8])
def test_a_few_rows_give_finite_intervals(family, rows):
    rng = np.random.default_rng(4)  # some of these likelihoods have no maximum
    X, y = rng.random((rows, 2)), rng.exponential(size=rows)
    model = MARSRegressor(family=family).fit(X, y, censored=np.arange(rows) % 2)
    assert np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("weibull", {"censored": [1, 1, -1, 1]}, "Every row is censored.*opposite of an event"),
        ("weibull", {"sample_weight": [0, 1, 0, 0]}, "Every row is censored"),
        ("weibull", {"censored": [0, 1, np.nan, 0]}, "censored contains NaN"),
        ("weibull", {"censored": pd.array([True, None, False, False])}, "censored contains NaN"),
        ("weibull", {"censored": pl.Series([True, None, False, False])}, "censored contains NaN"),
        ("weibull", {"censored": [0, 1, 2, 0]}, "censored holds 2"),
        ("weibull", {"censored": list("abab")}, "censored must hold numbers"),
        ("weibull", {"censored": [0, 1]}, "X and censored have inconsistent"),
        ("weibull", {"y": [0, 1, 2, 3]}, "smallest is 0. Give times of 0 a small value"),
        ("lognormal", {"y": [-1, 1, 2, 3]}, "needs positive values"),
        ("gaussian", {"y": np.ones((4, 2))}, "censored takes one response"),
        ("gaussian", {"noise_groups": [0, 0, 1, 1]}, "noise_groups cannot be used with censored"),
        ("gamma", {}, "censored needs the weibull, lognormal or gaussian family, not gamma"),
    ],
)
def test_bad_input_is_named(family, changes, message):
    given = {"X": np.arange(4.0)[:, None], "y": [1, 2, 3, 4], "censored": [0, 1, 0, 0]}
    with pytest.raises(ValueError, match=message):
        MARSRegressor(family=family).fit(**given | changes)


def test_a_score_needs_a_pair_in_known_order():
    X, y, _ = sample("weibull")
    with pytest.raises(ValueError, match="No two rows have a known order"):
        fitted("weibull").score(X, y, censored=np.ones(300))
