"""Seasons that a spline model takes from a date."""

import datetime as dt
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import toeplitz
from scipy.special import logsumexp
from test_dependence import running

import mars
from mars import MARSClassifier, MARSRegressor
from mars.splines.seasons import calendar
from mars.stats import periodicity
from mars.tables import Column, Schema, learn_schema

YEAR, WEEK, HOUR = (f"{name}(date)" for name in ("day_of_year", "weekday", "hour"))


def sales(seed=0, days=1461):
    rng, date = np.random.default_rng(seed), pd.date_range("2021-01-01", periods=days)
    X = pd.DataFrame({"date": date, "price": rng.uniform(1, 2, days)})
    mean = 100 + 0.01 * np.arange(days) + 40 * (date.month == 12) + 10 * (date.day_of_week > 4)
    return X, mean - 8 * X["price"].to_numpy() + 5 * running(rng, days, 0.5)


def derived(model):
    return model.model_.schema.names[model.n_features_in_ :]


@pytest.fixture(scope="module")
def fitted():
    X, y = sales()
    return MARSRegressor().fit(X[:1095], y[:1095]), X[1095:]


def test_the_calendar_is_that_of_pandas():
    times, date = pd.date_range("1901", "2099-12-31", freq="1901min"), Column("date", "datetime")
    found = Schema((date, *calendar(0, date))).encode(pd.DataFrame({"date": times}))
    expected = times.day_of_year, times.day_of_week, times.hour + times.minute / 60
    assert_allclose(found[:, 1:].T, expected, rtol=1e-15)


def test_the_evidence_is_that_of_the_dense_covariance():
    rng, cells = np.random.default_rng(0), np.arange(30)
    y = running(rng, 30, 0.5) + np.cos(cells * 2 * np.pi / 7)
    line, orders = np.c_[np.ones(30), cells], np.arange(1, 4)

    def evidence(correlation, variances):
        lags = np.cos(np.outer(cells, orders) * 2 * np.pi / 7) @ variances
        inverse = np.linalg.inv(toeplitz(correlation**cells / (1 - correlation**2) + lags))
        gram, moments = line.T @ inverse @ line, line.T @ inverse @ y
        loss = y @ inverse @ y - moments @ np.linalg.solve(gram, moments)
        return (np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(gram)[1] - 28 * np.log(loss)) / 2

    correlations, cycles = periodicity._CORRELATIONS.ravel(), periodicity._SIZES
    cycles = cycles / orders**periodicity._DECAYS
    expected = logsumexp([evidence(r, v) for r in correlations for v in cycles], b=1 / len(cycles))
    expected -= logsumexp([evidence(r, np.zeros(3)) for r in correlations])
    assert_allclose(periodicity.cycle_evidence(cells, np.ones(30), 7, y[:, None]), expected, 1e-5)


@pytest.mark.parametrize("columns", [["date"], ["date", "price"]])
def test_the_totals_of_a_peak_month_hold(columns):
    held = []
    for seed in range(8):
        X, y = sales(seed)
        model, month = MARSRegressor().fit(X[columns][:1095], y[:1095]), X["date"][1095:].dt.month
        totals, truth = model.predict_total(X[1095:], by=month), np.bincount(month, y[1095:])[1:]
        assert {YEAR, WEEK} == set(derived(model))
        assert_allclose(totals["total"], truth, rtol=0.08)
        held.append((totals["low"] <= truth) & (truth <= totals["high"]))
    assert np.mean(held) > 0.8
    assert np.mean(held, axis=0)[-1] > 0.7


def test_errors_that_only_run_are_seldom_taken_for_a_season():
    X, found = sales(days=800)[0], 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        for y in running(rng, 800, 0.85), rng.normal(size=800).cumsum(), rng.normal(size=800):
            found += "(date)" in MARSRegressor().fit(X, y).summary()
    assert found <= 2


def test_a_class_takes_the_hour_from_irregular_times():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"date": pd.to_datetime(rng.integers(0, 90 * 86_400, 3000), unit="s")})
    chance = np.where(X["date"].dt.hour >= 18, 0.6, 0.1)
    y = rng.random(3000) < chance
    model = MARSClassifier().fit(X, y)
    assert derived(model) == (HOUR,)
    assert not derived(MARSClassifier().fit(X.assign(hour=X["date"].dt.hour), y))
    assert np.abs(model.predict_proba(X + pd.Timedelta(days=90))[:, 1] - chance).mean() < 0.05


def test_a_column_of_the_user_is_not_doubled():
    X, y = sales()
    assert derived(MARSRegressor().fit(X.assign(day=X["date"].dt.day_name()), y)) == (YEAR,)


@pytest.mark.parametrize(
    "options",
    [
        {"dependence": None},
        {"search": "classic"},
        {"extrapolation": "clamp"},
        {"monotonic_cst": {"date": 1}},
        {"linear_features": ["date"]},
        {"cyclic_features": {"date": dt.timedelta(7)}},
        {"knots": {"date": [dt.date(2022, 1, 1)]}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_date_whose_shape_is_given_has_no_seasons(options):
    assert derived(MARSRegressor(max_terms=9, **options).fit(*sales())) == ()


@pytest.mark.parametrize("name", ["forbidden_interactions", "interaction_cst"])
def test_a_season_interacts_only_where_its_date_may(name):
    X, y = sales()
    y = y + 60 * X["price"] * (X["date"].dt.day_of_week > 4)
    groups = [["date", "price"]] if name == "forbidden_interactions" else [["date"], ["price"]]
    free, held = (MARSRegressor(**o).fit(X, y).anova()["component"] for o in ({}, {name: groups}))
    assert f"price × {WEEK}" in free
    assert WEEK in held and not any("price" in each and "date" in each for each in held)


@pytest.mark.parametrize("zone", ["Europe/London", "Australia/Sydney", "America/Mexico_City"])
@pytest.mark.parametrize("holder", [pd.DataFrame, pl.from_pandas, lambda X: X.astype(object)])
def test_days_are_those_of_the_local_clock(fitted, zone, holder):
    X, y = sales()
    local = holder(X.assign(date=X["date"].dt.tz_localize(zone)))
    model = MARSRegressor().fit(local[:1095], y[:1095])
    assert_allclose(model.predict(local[1095:]), fitted[0].predict(fitted[1]), atol=0.1)


@pytest.mark.parametrize(
    "zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney", "+05:45"]
)
def test_the_hour_follows_summer_time_in_later_years(zone):
    times = pd.date_range("2021", "2040", freq="5h", tz=zone)
    date = learn_schema(pd.DataFrame({"date": times[:100]}))[0].columns[0]
    hours = Schema((date, calendar(0, date)[2])).encode(pd.DataFrame({"date": times}))[:, 1]
    wrong = times[hours != times.hour + times.minute / 60]
    assert set(wrong.day_of_week) <= {6} and set(wrong.hour) <= {1, 2, 3}


def test_a_change_of_offset_for_good_is_no_summer():
    times = pd.date_range("2013-06-01", "2017", freq="5h", tz="Europe/Moscow")
    date = learn_schema(pd.DataFrame({"date": times[times.year < 2015]}))[0].columns[0]
    assert (date.clock.offset, date.clock.saving) == (3 * 3600, 0)


@pytest.mark.parametrize("ends", [(320, 9999), (450, 9999), (800, 9999), (70, 150)])
def test_a_shift_or_dip_neither_hides_the_season_nor_returns(ends):
    X, day = sales()[0][["date"]], np.arange(1461)
    mean = 20 * np.sin(day / 58.13) + 100 * ((ends[0] <= day) & (day < ends[1]))
    for y in mean + np.random.default_rng(0).normal(0, 3, (3, 1461)):
        model = MARSRegressor().fit(X[:1096], y[:1096])
        assert np.abs(model.predict(X[1096:]) - mean[1096:]).mean() < 2
        assert f"[date from {X['date'][ends[0]].date()}]" in model.get_feature_names_out()


def test_every_family_finds_the_peak_month():
    X, y = sales()
    robust = MARSRegressor(family="student_t").fit(X[:1095], y[:1095])
    assert np.std(robust.predict(X[1095:]) - y[1095:]) < 7
    assert YEAR in derived(MARSClassifier().fit(X[:1095], np.digitize(y[:1095], [95, 120])))


def test_explanations_credit_the_date(fitted):
    model, new = fitted
    parts = model.contributions(new)
    assert list(parts)[:3] == ["(baseline)", "date", "price"]
    assert_allclose(np.sum(list(parts.values()), axis=0), model.predict(new))
    assert model.importances()["feature"].tolist() == ["date", "price"]
    assert model.feature_importances_[0] > 0.9
    assert_allclose(model.sobol_indices()["first_order"].sum(), 1, atol=0.02)
    assert model.is_outside(new, by_feature=True).shape == (366, 2)
    assert_allclose(np.median(model.gradients(new)["date"]) * 86_400, 0.01, rtol=0.3)
    assert model.segments(WEEK)["segment"].tolist() == ["Mon, Tue, Wed, Thu, Fri", "Sat, Sun"]
    assert len(model.plot_effects(*sales())) == 4
    assert model.segments(-1)["feature"][0] == "price"
    assert MARSRegressor(n_bags=2).fit(*sales()).feature_stability_.shape == (2,)
    assert "from 2 of 2 features" in model.summary()


def test_a_saved_model_keeps_its_seasons(fitted, tmp_path):
    model, new = fitted
    model.save(tmp_path / "model.json")
    loaded = mars.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    assert_array_equal(loaded.predict_interval(new), model.predict_interval(new))
    assert_allclose(loaded.importances()["gcv"], model.importances()["gcv"])


def test_seasonal_terms_can_be_forced_on_rows_that_show_no_season(fitted):
    X, y = sales(1, 400)
    terms = [term for term in fitted[0].terms_ if term.derived]
    model = MARSRegressor(forced_terms=terms[::-1]).fit(X, y)
    own = [m for m, term in enumerate(fitted[0].terms_) if term.derived]
    assert_allclose(model.transform(X)[:, : len(own)], fitted[0].transform(X)[:, own[::-1]])
    assert len(set(derived(model))) == len(derived(model))
    assert pickle.loads(pickle.dumps(model)).fit(X, y).summary() == model.summary()
    with pytest.raises(ValueError, match="must be column 0"):
        model.fit(X[["price", "date"]], y)
    with pytest.raises(ValueError, match="would not keep the shape"):
        model.set_params(monotonic_cst={"date": 1}).fit(X, y)


def test_dask_finds_the_same_seasons(fitted):
    X, y = sales()
    frame = dd.from_pandas(X.assign(y=y)[:1095], npartitions=5)
    model = MARSRegressor().fit(frame[["date", "price"]], frame["y"])
    lazy = model.predict(dd.from_pandas(fitted[1], npartitions=2))
    assert_allclose(lazy.compute(), fitted[0].predict(fitted[1]), rtol=1e-6)


def test_monthly_totals_follow_the_weekday_where_they_count_trading_days():
    months = pd.date_range("2000-01-01", periods=180, freq="MS")
    X = pd.DataFrame({"date": months, "month": months.month})
    days = np.busday_count(*(np.array(m, "M8[D]") for m in (months, months.shift(1))))
    noise = running(np.random.default_rng(0), 180, 0.5)
    assert WEEK in derived(MARSRegressor().fit(X, 3 * days + noise))


def test_totals_allow_for_a_pooled_weekday():
    X, y = sales(days=400)
    model = MARSRegressor().fit(
        X, y + np.array([0, 9, 3, 14, -6, 20, -12])[X["date"].dt.day_of_week]
    )
    assert f"effect({WEEK})" in model.get_feature_names_out()
    totals = model.predict_total(X, by=X["date"].dt.month)
    assert (totals["low"] < totals["total"]).all()
