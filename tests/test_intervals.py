"""What chance gives a term, and intervals and totals that hold as often as they say."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from test_dependence import held, panel, running, series

from mars import MARSClassifier, MARSRegressor


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
def test_skewed_amounts_hold_no_signal(family):
    rng, sizes = np.random.default_rng(0), []
    for _ in range(6 if family == "gamma" else 2):
        y = rng.lognormal(0, 1.5, 2000) * (family == "gamma" or rng.random(2000) < 0.3)
        sizes.append(MARSRegressor(family=family).fit(rng.random((2000, 4)), y).n_terms_)
    assert sum(size > 1 for size in sizes) <= 1


def test_the_chosen_model_is_never_worse_than_the_constant():
    rng = np.random.default_rng(0)
    for _ in range(20):
        X = rng.random((150, 3))
        assert MARSRegressor().fit(X, X[:, 0] + 0.4 * rng.standard_t(1.5, 150)).grsq_ > -1e-12


def test_intervals_hold_for_overdispersed_counts_and_proportions():
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    counts = rng.poisson(np.exp(2 + X[:, 0]) * rng.gamma(3, 1 / 3, (2, 1500)))
    assert 0.87 < held(MARSRegressor(family="poisson").fit(X, counts[0]), X, counts[1]) < 0.95
    trials, chance = rng.integers(20, 200, 1500), 0.2 + 0.5 * X[:, 0]
    shares = rng.binomial(trials, rng.beta(10 * chance, 10 * (1 - chance), (2, 1500))) / trials
    model = MARSRegressor(family="binomial").fit(X, shares[0], sample_weight=trials)
    assert 0.87 < held(model, X, shares[1], sample_weight=trials) < 0.95


@pytest.mark.parametrize("precisions", [True, False])
def test_intervals_follow_weights_only_if_they_are_precisions(precisions):
    rng = np.random.default_rng(0)
    X, weight = rng.random((3000, 2)), rng.choice([300.0, 9000.0], 3000)
    y = 3 * X[:, 0] + rng.normal(size=3000) * (10 / np.sqrt(weight) if precisions else 1)
    model = MARSRegressor().fit(X, y, sample_weight=weight)
    assert 0.85 < held(model, X, y) < 0.95
    for own in weight == 300, weight == 9000:
        assert 0.87 < held(model, X[own], y[own], sample_weight=weight[own]) < 0.93
    spread = model.predict_distribution(X[[0, 0]], sample_weight=[300, 9000]).std()
    assert spread[0] / spread[1] == pytest.approx(30**0.5 if precisions else 1, rel=0.1)


@pytest.mark.parametrize("noise", ["even", "uneven", "survey"])
def test_a_forced_term_has_its_true_standard_error(noise):
    rng, estimates, errors = np.random.default_rng(0), [], []
    for _ in range(60):
        X = np.c_[rng.random((300, 2)), rng.random(300) < 0.2]
        scale = 1 + 2 * X[:, 2] * (noise == "uneven")
        y = 5 * np.abs(X[:, 0] - 0.5) + 0.2 * X[:, 2] + 0.5 * scale * rng.normal(size=300)
        weight = rng.lognormal(0, 0.8, 300) if noise == "survey" else None
        model = MARSRegressor(max_degree=1, forced_terms=[2]).fit(X, y, sample_weight=weight)
        estimates.append(model.term_coefs_[0]), errors.append(model.covariance_[1, 1] ** 0.5)
    assert np.mean(errors) == pytest.approx(np.std(estimates), rel=0.22)
    assert np.mean(estimates) == pytest.approx(0.2, abs=0.05)


def test_a_subgroup_of_one_class_gets_an_interval_near_one():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=2000), np.arange(2000) < 90]
    model = MARSClassifier().fit(X, (rng.logistic(size=2000) < X[:, 0] - 1) | (X[:, 1] == 1))
    low, high = np.median(model.predict_interval(X[:90]), axis=0)
    assert 0.75 < low < 0.999 < high


@pytest.mark.parametrize(("family", "grouped"), [("tweedie", False), ("poisson", True)])
def test_a_level_without_events_may_still_have_a_small_rate(family, grouped):
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(3000), np.arange(3000) % 50 == 0]
    claims = rng.poisson(0.3 * (1 - X[:, 1]))
    y = rng.gamma(2 * claims, 0.5) if family == "tweedie" else claims
    model = MARSRegressor(family=family).fit(
        X, y, groups=np.arange(3000) // 10 if grouped else None
    )
    # By the rule of three, 60 rows without a claim leave room for a rate of about 0.05.
    assert 0.02 < model.predict_interval(X[:1], 0.9, kind="mean")[0, 1] < 0.2


def test_the_mean_allows_for_errors_that_knots_in_time_follow():
    rng, covers = np.random.default_rng(0), []
    for _ in range(40):
        X = np.c_[np.arange(300.0), rng.normal(size=300)]
        mean = 2 * X[:, 1] + 1.5 * np.sin(X[:, 0] / 24)
        model = MARSRegressor().fit(X, mean + running(rng, 300, 0.8))
        covers.append(held(model, X, mean, kind="mean"))
    assert 0.82 < np.mean(covers) < 0.97


def test_a_clear_curve_in_time_keeps_its_narrow_intervals():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(150.0), rng.normal(size=150)]
    y = X[:, 1] + 15 * np.sin(X[:, 0] / 24) + running(rng, 150, 0.5)
    model = MARSRegressor(dependence=0).fit(X, y)
    assert np.diff(model.predict_interval(X, 0.9)).mean() < 6


def test_the_mean_allows_for_a_term_that_narrowly_failed():
    x, noise = np.linspace(-1, 1, 400), np.random.default_rng(0).normal(size=400)
    noise -= np.polyval(np.polyfit(x, noise, 5), x)
    none, weak = (MARSRegressor().fit(x[:, None], noise + slope * x) for slope in (0, 0.25))
    assert none.n_terms_ == weak.n_terms_ == 1
    assert none.covariance_[0, 0] == pytest.approx(noise.var() / 400, rel=0.15)
    assert weak.covariance_[0, 0] > 3 * none.covariance_[0, 0]


def test_one_response_does_not_widen_the_intervals_of_another():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    Y = X[:, :1] + rng.normal(size=(400, 2)) * [1, 0.001]
    for weights in None, [1, 0], [0, 1]:
        bounds = MARSRegressor(response_weights=weights).fit(X, Y).predict_interval(X, 0.9)
        assert_allclose(np.diff(bounds).mean(axis=0)[:, 0], [3.3, 0.0033], rtol=0.15)


@pytest.mark.parametrize("family", ["gamma", "tweedie"])
@pytest.mark.parametrize("level", [0.999, 0.99999])
def test_a_total_over_few_groups_has_finite_bounds_at_a_high_level(family, level):
    rng, group = np.random.default_rng(0), np.arange(200) // 50
    X, y = rng.random((200, 2)), rng.gamma(5, np.exp(rng.normal(size=4))[group])
    report = MARSRegressor(family=family).fit(X, y, groups=group).predict_total(X, level)
    assert report["low"] < y.sum() < report["high"] < np.inf


def test_doubtful_knots_add_no_more_than_their_own_responses_noise():
    rng = np.random.default_rng(5)
    X = np.c_[np.arange(500.0), rng.normal(size=500)]
    Y = np.c_[rng.normal(size=500).cumsum(), rng.normal(size=500)]
    model = MARSRegressor().fit(X, Y)
    widths = np.diff(model.predict_interval(X, 0.9)).mean(axis=0)[:, 0]
    assert (widths < 2 * 3.3 * (Y - model.predict(X)).std(axis=0)).all()


def test_a_few_policies_may_total_nothing():
    rng = np.random.default_rng(0)
    X, (y, new) = rng.random((4000, 1)), rng.gamma(1.5 * rng.poisson(0.1, (2, 4000)), 1000)
    model = MARSRegressor(family="tweedie").fit(X, y)
    one = np.asarray(model.predict_total(X[:1], 0.99))[0, 1:]
    assert_allclose(one, model.predict_interval(X[:1], 0.99)[0], rtol=0.1)
    for size in 5, 50:
        report, truth = model.predict_total(X, by=np.arange(4000) // size), new.reshape(-1, size)
        inside = (report["low"] <= truth.sum(axis=1)) & (truth.sum(axis=1) <= report["high"])
        assert 0.84 < inside.mean() < 0.97


def test_a_median_of_zero_is_refused_under_the_inverse_link():
    rng = np.random.default_rng(0)
    X = rng.random((500, 2))
    y = (1 / (0.5 + X[:, 0]) + rng.normal(0, 0.1, 500)) * (rng.random(500) > 0.6)
    with pytest.raises(ValueError, match="inverse link cannot reach"):
        MARSRegressor(family="student_t", link="inverse").fit(X, y)


def test_predictions_keep_the_sign_of_y_at_every_size():
    rng = np.random.default_rng(0)
    X = rng.random((400, 2))
    y = np.exp(3 * X[:, 0] * X[:, 1] + 0.1 * rng.normal(size=400))
    far = np.array([[-1.0, 2], [2, -1], [2, 2]])
    for sign in 1, -1:
        model = MARSRegressor().fit(X, sign * y)
        for each in model, model.with_size(3):
            assert (
                0
                < (sign * each.predict(far)).min()
                < (sign * each.predict(far)).max()
                < 1.6 * y.max()
            )


def dense_bounds(model, X, covariance):
    """Bound a total from the whole covariance matrix of its rows."""
    inner = model.model_
    gradient = inner.equation.jacobian(inner.schema.encode(X)).sum(axis=0)
    variance = covariance.sum() + gradient @ model.model_.covariance[0] @ gradient
    return stats.t(inner.mean_dof, model.predict(X).sum(), variance**0.5).interval(0.9)


def test_a_total_over_time_matches_the_whole_covariance_matrix():
    X, y = series(0, trend=0.004)
    model = MARSRegressor().fit(X[:700], y[:700])
    horizon = replace(
        model.model_.errors.horizon, variances=model.model_.errors.horizon.distances[:, None] * 1e-7
    )
    inner = replace(model.model_, errors=replace(model.model_.errors, horizon=horizon), spread=None)
    model._adopt(replace(model._result, model=inner))
    new = X[650:].sample(120, random_state=0)
    report, (order,) = model.predict_total(new, by=new["day"].dt.month), inner.errors.dependences
    for k, month in enumerate(report["group"]):
        own = new[new["day"].dt.month == month]
        time = inner.schema.encode(own)[:, 0]
        gaps, ahead = np.abs(time[:, None] - time), np.maximum(time - horizon.end, 0)
        parts = (
            a * np.exp(-gaps / (b or 1e-9)) for a, b in zip(order.shares, order.scales, strict=True)
        )
        covariance = inner.dispersion * (sum(parts) + (1 - order.share) * np.eye(len(own)))
        covariance += 1e-7 * np.minimum.outer(ahead, ahead) + horizon.slope_variance * np.outer(
            ahead, ahead
        )
        assert_allclose([report["low"][k], report["high"][k]], dense_bounds(model, own, covariance))


def test_a_total_over_groups_matches_the_whole_covariance_matrix():
    (X, y, subject), (new, _, others) = panel(0), panel(1, 10)
    model = MARSRegressor().fit(X, y, groups=subject)
    model._adopt(replace(model._result, model=replace(model.model_, spread=None)))
    share = model.model_.errors.dependences[0].share
    covariance = model.model_.dispersion * (
        share * (others[:, None] == others) + (1 - share) * np.eye(80)
    )
    for groups in others, None:  # they are whole, and as large as in training
        report = model.predict_total(new, groups=groups)
        assert_allclose(np.asarray(report)[0, 1:], dense_bounds(model, new, covariance))


def test_monthly_totals_hold_under_running_errors():
    hits, month = [], np.arange(90) // 30
    for seed in range(40):
        X, y = series(seed, 590, 0.7)
        report = MARSRegressor().fit(X[:500], y[:500]).predict_total(X[500:], by=month)
        truth = np.bincount(month, y[500:])
        hits.append((report["low"] <= truth) & (truth <= report["high"]))
    assert 0.84 <= np.mean(hits) <= 0.97


def test_budgets_of_overdispersed_claims_hold():
    rng = np.random.default_rng(0)
    X, years = rng.random((9000, 2)), rng.uniform(0.5, 2, 9000)
    claims = rng.poisson(years * np.exp(X[:, 0]) * rng.gamma(1, 1, 9000))
    model = MARSRegressor(family="poisson").fit(
        X[:3000], claims[:3000], offset=np.log(years[:3000])
    )
    by = np.arange(6000) // 30
    report = model.predict_total(X[3000:], by=by, offset=np.log(years[3000:]))
    truth = np.bincount(by, claims[3000:])
    assert 0.85 < np.mean((report["low"] <= truth) & (truth <= report["high"])) < 0.96


def test_totals_by_a_column_for_classes_and_refusals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "shop": rng.choice(["a", "b"], 300)})
    model = MARSClassifier().fit(X, rng.logistic(size=300) < X["x"])
    report = model.predict_total(X, by="shop")
    assert list(report) == ["shop", "total", "low", "high"]
    assert_allclose(
        report["total"], pd.Series(model.predict_proba(X)[:, 1]).groupby(X["shop"]).sum()
    )
    with pytest.raises(ValueError, match="not a column"):
        model.predict_total(X, by="town")
    with pytest.raises(ValueError, match="Quantiles"):
        MARSRegressor(quantile=0.9).fit(X, X["x"] + rng.normal(size=300)).predict_total(X)


def test_a_total_with_frequencies_is_that_of_repeated_rows():
    X, y, subject = panel(0)
    model = MARSRegressor(weight_type="frequency").fit(X, y, np.full(len(y), 3), groups=subject)
    expected = model.predict_total(X.repeat(3, axis=0), groups=subject.repeat(3))
    for groups in subject, None:
        assert_allclose(model.predict_total(X, sample_weight=3, groups=groups), expected)
