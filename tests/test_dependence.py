"""Rows that err together: their recognition, their charges, and forecasts beyond the data."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from mars import MARSClassifier, MARSRegressor, _core
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats import dependence
from mars.stats.correlation import measured
from mars.stats.dependence import Dependence, with_clusters, with_order
from mars.stats.design import Design
from mars.stats.sandwich import score_covariance
from mars.stats.subjects import subject_columns


def running(rng, rows, correlation):
    """AR(1) noise of unit variance."""
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.normal(size=rows + 200))[
        200:
    ]


def series(seed, rows=900, correlation=0.85, trend=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"day": pd.date_range("2021-01-01", periods=rows)})
    X["load"] = 4 * running(rng, rows, 0.6)
    return X, np.abs(X["load"].to_numpy()) + trend * np.arange(rows) + running(
        rng, rows, correlation
    )


def panel(seed, subjects=80, visits=8):
    rng = np.random.default_rng(seed)
    subject = np.arange(subjects).repeat(visits)
    X = np.c_[rng.normal(size=(subjects, 3))[subject], rng.normal(size=len(subject))]
    y = X[:, 0] + X[:, 3] + rng.normal(size=subjects)[subject] + 0.3 * rng.normal(size=len(X))
    return X, y, subject


def held(model, X, y, **options):
    low, high = model.predict_interval(X, 0.9, **options).T
    return np.mean((low <= y) & (y <= high))


def kinds(model):
    return [each.kind for each in model.model_.errors.dependences]


def test_neighbour_products_match_a_loop_over_pairs():
    rng = np.random.default_rng(0)
    columns, errors = (
        np.c_[rng.random(40), rng.integers(0, 7, 40)].T.copy(),
        rng.normal(size=(40, 2)),
    )
    columns[:, :3] = np.nan
    found = _core.neighbour_products(columns, columns.argsort(axis=1), errors)
    for values, (distinct, pairs, products, _) in zip(columns[:, 3:], found.T, strict=True):
        ranks = np.unique(values, return_inverse=True)[1]
        near = np.triu(np.abs(ranks[:, None] - ranks) <= 1, 1)
        assert (distinct, pairs) == (ranks.max() + 1, near.sum())
        assert products == pytest.approx((errors[3:] @ errors[3:].T)[near].sum())


def test_sums_by_bin_match_numpy():
    rng = np.random.default_rng(0)
    table, values = rng.uniform(-1, 3, (200, 2)), rng.normal(size=(200, 3))
    found = _core.sums_by_bin(table, np.full(2, -1.0), np.full(2, 3.0), 8, values)
    for j, r in np.ndindex(2, 3):
        assert_allclose(
            found[j, :, r], np.histogram(table[:, j], 8, (-1, 3), weights=values[:, r])[0]
        )


def residual_rows(seed=0):
    X, y, subject = panel(seed)
    design = sm.add_constant(X)
    fit = sm.OLS(y, design).fit()
    return fit, Partitioned([Rows(design, fit.resid[:, None], cluster=subject)]), subject


@pytest.mark.parametrize("clustered", [False, True])
def test_the_scores_covariance_is_the_sandwich_of_statsmodels(clustered):
    fit, rows, subject = residual_rows()
    rows, groups = with_clusters(rows, "groups")
    design = Design(rows, lambda part: [part])
    meat = score_covariance(design, gram := design.gram(), [groups] * clustered, 1.0, 1.0)
    peer = (
        sm.stats.sandwich_covariance.cov_cluster(fit, subject, False) if clustered else fit.cov_HC0
    )
    assert_allclose(np.linalg.inv(gram) @ meat @ np.linalg.inv(gram), peer, rtol=1e-9)


def test_the_expected_covariance_is_that_of_the_correlation_matrix():
    rng = np.random.default_rng(0)
    time = rng.integers(0, 60, 200).astype(float)
    basis = np.c_[time, rng.normal(size=200)]
    rows, order = with_order(Partitioned([Rows(basis, np.zeros((200, 1)))]), 0)
    order = Dependence("order", (0,), (0.2, 0.5), (0.0, 4.0), order.cells, order.step)
    gaps = np.abs(time[:, None] - time)
    correlation = 0.3 * np.eye(200) + 0.2 * (gaps == 0) + 0.5 * np.exp(-gaps / 4)
    found = score_covariance(Design(rows, lambda part: [part]), basis.T @ basis, [order], 2.0, 0.0)
    assert_allclose(found, 2 * basis.T @ correlation @ basis, rtol=1e-9)


@pytest.mark.parametrize("cells", [8192, 512])
def test_the_correlation_within_groups_is_measured_even_when_they_share_cells(monkeypatch, cells):
    monkeypatch.setattr(dependence, "MOST_CELLS", cells)
    rng, group = np.random.default_rng(0), np.arange(3000).repeat(6)
    errors = rng.normal(size=3000)[group] + rng.normal(size=len(group))
    rows, groups = with_clusters(
        Partitioned([Rows(errors, errors[:, None], cluster=group)]), "groups"
    )
    assert measured([groups], rows)[0].share == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("time", ["date", "number", "irregular and shuffled"])
def test_errors_that_run_in_time_buy_no_terms(time):
    sizes, covers = [], []
    for seed in range(4):
        X, y = series(seed, 1200)
        rng, past = np.random.default_rng(seed), np.arange(900)
        if time != "date":
            X["day"] = np.arange(1200.0) + (time != "number") * rng.random(1200)
            past = rng.permutation(past)
        model = MARSRegressor().fit(X.iloc[past], y[past])
        sizes.append(model.n_terms_), covers.append(held(model, X[900:], y[900:]))
        assert kinds(model) == ["order"]
    assert np.median(sizes) <= 6
    assert 0.84 < np.mean(covers) < 0.97


def test_the_summary_says_what_was_found_unless_dependence_is_off():
    X, y = series(0, correlation=0.9)
    model, off = MARSRegressor().fit(X, y), MARSRegressor(dependence=None).fit(X, y)
    assert model.dependence_ in model.summary()
    found = (MARSRegressor().fit(*series(seed, correlation=0.9)).dependence_ for seed in range(5))
    assert 5 <= np.median([int(text.split("about ")[1].split(" days")[0]) for text in found]) <= 15
    assert off.dependence_ is None
    assert off.n_terms_ > 3 * model.n_terms_


def test_a_named_column_is_the_order_even_alone():
    X, y = series(1)
    traced, named = (
        MARSRegressor(dependence=d).fit(X[["day"]], y - X["load"].abs()) for d in ("auto", "day")
    )
    assert named.n_terms_ < 5 < traced.n_terms_
    with pytest.raises(ValueError, match="groups"):
        MARSRegressor(dependence="shop").fit(X.assign(shop="a"), y)


@pytest.mark.parametrize("given", [True, False])
def test_subjects_are_not_learnt_by_heart(given):
    (X, y, subject), (new, fresh, _) = panel(0), panel(1, 400)
    model = MARSRegressor().fit(X, y, groups=[f"p{k}" for k in subject] if given else None)
    assert kinds(model) == ["groups" if given else "subjects"]
    assert model.n_terms_ <= 6
    assert 0.82 < held(model, new, fresh) < 0.97


def test_groups_count_for_classes_and_for_an_integer_cv():
    X, y, subject = panel(2)
    assert MARSClassifier().fit(X, y > 0, groups=subject).n_terms_ <= 6
    errors = MARSRegressor(pruning="cv").fit(X, y, groups=subject).backward_path_.cv_error
    assert errors.min() > 0.8  # the variance between subjects is 1, and cannot be learnt
    with pytest.raises(ValueError, match="groups contains NaN"):
        MARSRegressor().fit(X, y, groups=np.where(subject, subject, np.nan))


@pytest.mark.parametrize("rows", [150, 3000])
def test_copies_are_no_evidence_unless_they_are_frequencies(rows):
    rng = np.random.default_rng(0)
    X = rng.random((rows, 4))
    y = 3 * X[:, 0] + rng.normal(size=rows)
    once, copied = MARSRegressor().fit(X, y), (np.tile(X, (4, 1)), np.tile(y, 4))
    model = MARSRegressor().fit(*copied)
    assert kinds(model) == ["copies"]
    assert model.n_terms_ == once.n_terms_
    assert model.covariance_[1, 1] == pytest.approx(once.covariance_[1, 1], rel=0.3)
    assert not kinds(MARSRegressor(weight_type="frequency").fit(*copied))


def test_independent_tables_and_designs_are_left_alone():
    rng = np.random.default_rng(0)
    levels, grid = rng.integers(0, 4, (600, 3)), np.mgrid[:25, :25].reshape(2, -1).T
    X = rng.random((1000, 3))
    for table, y, options in [
        (levels, rng.poisson(1 + levels[:, 0]), {}),  # many rows agree by chance
        (grid, np.sin(grid[:, 0] / 4) * grid[:, 1] + rng.normal(size=625), {}),
        (X, np.sin(9 * X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=1000), {"max_terms": 3}),
    ]:
        model, off = (MARSRegressor(dependence=d, **options).fit(table, y) for d in ("auto", None))
        assert model.dependence_ is None
        assert model.terms_ == off.terms_


def test_dask_finds_the_same_dependence_and_model():
    X, y, subject = panel(3, 60, 10)
    X[:, 2] = np.arange(600)
    y += running(np.random.default_rng(0), 600, 0.9)
    lazy = [da.from_array(each, chunks=170) for each in (X, y, subject)]
    found, expected = (
        MARSRegressor().fit(*lazy[:2], groups=lazy[2]),
        MARSRegressor().fit(X, y, groups=subject),
    )
    assert found.dependence_ == expected.dependence_
    assert_allclose(found.predict_interval(X + 1), expected.predict_interval(X + 1), rtol=1e-6)


def forecast(level, noise=0.3, seed=0):
    """Fit 600 days of a level, and return the model and its forecast of the level for 200 more."""
    X, _ = series(seed, 800)
    y = level[:600] + X["load"][:600] + noise * running(np.random.default_rng(seed + 9), 600, 0.3)
    model, future = MARSRegressor().fit(X[:600], y), X[600:].assign(load=0.0)
    return model, future, model.predict(future)


def test_a_last_dip_is_not_carried_on():
    model, _, ahead = forecast(np.interp(np.arange(600), [585, 599], [20, 10]))
    assert model.rsq_ > 0.98
    assert_allclose(ahead[20:], 20, atol=1.5)


def test_a_recent_shift_in_level_stays():
    _, _, ahead = forecast(20 + 6.0 * (np.arange(600) > 550))
    assert_allclose(ahead, 26, atol=1)


@pytest.mark.parametrize("shape", ["line", "late start", "with seasons"])
def test_a_long_trend_is_followed(shape):
    day = np.arange(800)
    trend = 0.05 * (np.maximum(day - 200, 0) if shape == "late start" else day)
    _, _, ahead = forecast(trend + (shape == "with seasons") * np.sin(day * 2 * np.pi / 75))
    assert_allclose(ahead, trend[600:], atol=2)


def test_intervals_widen_with_the_distance_and_survive_saving():
    model, future, _ = forecast(np.random.default_rng(1).normal(size=600).cumsum())
    bounds, loaded = model.predict_interval(future), pickle.loads(pickle.dumps(model))
    widths = np.diff(bounds)[[0, 30, 199], 0]
    assert widths[0] < 0.9 * widths[1] < 0.8 * widths[2]
    assert_allclose(loaded.predict_interval(future), bounds)
    assert_allclose(loaded.predict_total(future), model.predict_total(future))
    assert model.alpha_.shape[0] == model.n_terms_ == len(model.covariance_)


@pytest.mark.parametrize("fault", ["repeated date", "wild date", "spike", "shuffled partitions"])
def test_one_odd_row_or_the_partitions_do_not_hide_the_order(fault):
    for seed in range(3):
        X, y = series(seed)
        X = np.c_[np.arange(900.0), X["load"]]
        if fault == "repeated date":
            X[401, 0] = 400
        elif fault == "wild date":
            X[5, 0] = -20_000
        elif fault == "spike":
            y[400] += 100
        else:
            order = np.random.default_rng(seed).permutation(900)
            X, y = (da.from_array(each[order], chunks=90) for each in (X, y))
        model = MARSRegressor().fit(X, y)
        assert model.n_terms_ <= 8
        assert model.model_.errors.dependences[0].step == 1


def test_independent_rows_keep_an_effect_that_changes_with_the_date():
    (X, _), rng = series(0), np.random.default_rng(0)
    truth = X["load"] * np.interp(np.arange(900), [200, 450, 700], [0, 1, 0])
    y = truth + 0.5 * rng.normal(size=900)
    models = (MARSRegressor(dependence=d).fit(X, y) for d in ("auto", None))
    found, without = (np.mean((model.predict(X) - truth) ** 2) for model in models)
    assert found < without + 0.05


def test_a_cycle_under_running_errors_is_traced():
    X, y = series(0, 1200, 0.5)
    cycle = 2 * np.sin(np.arange(1200) * 2 * np.pi / 120)
    model = MARSRegressor().fit(X, y + cycle)
    assert np.mean((model.predict(X) - X["load"].abs() - cycle) ** 2) < 0.4


def test_three_turns_of_a_season_are_no_running_errors():
    rng, errors = np.random.default_rng(0), []
    for phase in range(8):
        X = np.c_[np.arange(400.0), rng.normal(size=400)]
        mean = X[:, 1] + 2 * np.sin(X[:, 0] / 20 + phase)
        fitted = MARSRegressor().fit(X, mean + running(rng, 400, 0.6)).predict(X)
        errors.append(np.mean((fitted - mean) ** 2))
    assert np.mean(errors) < 0.5


@pytest.mark.filterwarnings("error")
def test_a_cycle_is_traced_under_fractional_frequencies():
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(500.0), rng.normal(size=500)]
    y = np.sin(X[:, 0] / 25) + 0.2 * rng.normal(size=500)
    model = MARSRegressor(dependence=0, weight_type="frequency")
    assert model.fit(X, y, sample_weight=np.full(500, 0.6)).rsq_ > 0.85


def test_subjects_are_found_within_larger_groups_and_an_id_is_left_out():
    X, y, subject = panel(0)
    model = MARSRegressor().fit(X, y, groups=subject // 20)
    assert kinds(model) == ["groups", "subjects"]
    assert model.n_terms_ <= 6
    named = MARSRegressor(categorical_features=[4]).fit(np.c_[X, subject], y, groups=subject)
    assert not named.feature_importances_[4]


def test_a_rounded_number_and_a_label_show_the_subjects():
    rng, pig = np.random.default_rng(0), np.repeat(np.arange(70), 12)
    start, diet = rng.normal(25, 4, 70).round(1)[pig], rng.choice(list("abc"), 70)[pig]
    X = pd.DataFrame({"start": start, "diet": diet, "week": np.tile(range(12), 70)})
    y = start + 6 * X["week"] + rng.normal(0, 5, 70)[pig] + rng.normal(0, 3, 840)
    for rows in (np.arange(840), rng.permutation(840)):
        model = MARSRegressor().fit(X.iloc[rows], y[rows])
        assert "share 'start', 'diet'" in model.dependence_
        assert model.n_terms_ <= 5


def test_bands_common_values_and_the_runs_of_an_experiment_are_no_subjects():
    def found(*columns, category=None):
        table = np.column_stack([*columns, rng.normal(size=len(columns[0]))])
        return list(subject_columns(table, np.array([0]), np.arange(table.shape[1]) == category))

    rng = np.random.default_rng(0)
    value, label = np.repeat(np.arange(60.0), 10), rng.integers(4, size=60)
    assert found(value, label[value.astype(int)], category=1) == [(0, 1)]
    assert not found(value, rng.permutation(12)[value.astype(int) // 5], category=1)
    common = np.append(value, np.zeros(600))
    assert not found(common, label[common.astype(int)], category=1)
    settings = np.repeat(np.indices((4, 4, 4)).reshape(3, -1), 10, axis=1)
    assert not found(np.repeat(rng.normal(size=64), 10), *settings)


PANEL_SHAPES = {"long": (40, 500), "wide": (40, 50), "scattered": (2000, 10), "coarse": (300, 8)}


@pytest.mark.parametrize("kind", ["float32", "missing", "uneven", "rounded", "dose", *PANEL_SHAPES])
def test_subjects_are_found_in_awkward_panels(kind):
    rng = np.random.default_rng(3)
    count, size = PANEL_SHAPES.get(kind, (100, 12))
    sizes = np.ceil(rng.lognormal(2, 1.1, count)).astype(int) if kind == "uneven" else size
    subject, own = np.repeat(np.arange(count), sizes), rng.uniform(20, 80, (count, 2))
    own[: 30 * (kind == "missing")] = np.nan
    own = own.round() if kind in ("coarse", "dose") else own[:, : 1 + (kind == "wide")]
    others = rng.normal(size=(len(subject), 300 if kind == "wide" else 8))
    y = others[:, 0] + rng.normal(size=count)[subject] + rng.normal(0, 0.4, len(subject))
    if kind == "dose":
        others[:, 1] = rng.random(count)[subject] * (np.arange(len(y)) % size < 4)
    X = np.c_[own[subject], (others * 30).round() if kind == "rounded" else others]
    rows = rng.permutation(len(y)) if kind == "scattered" else slice(None)
    model = MARSRegressor().fit(X[rows].astype("f4" if kind == "float32" else "f8"), y[rows])
    (found,) = model.model_.errors.dependences
    assert (found.kind, found.columns) == ("subjects", tuple(range(own.shape[1])))
    assert model.n_terms_ <= 6


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_a_long_series_is_recognised_in_any_order(correlation):
    X, y = series(0, 60_000, correlation)
    rows = np.random.default_rng(0).permutation(len(y))
    assert kinds(MARSRegressor().fit(X.iloc[rows], y[rows])) == ["order"] * bool(correlation)


def test_a_dose_and_its_log_are_no_subject():
    rng, dose = np.random.default_rng(0), np.repeat(0.1 * 2.0 ** np.arange(12), 8)
    y = 100 * dose / (5 + dose) + rng.normal(0, 3, 96)
    assert MARSRegressor().fit(np.c_[dose, np.log(dose)], y).dependence_ is None


def test_far_intervals_hold_a_halted_trend_but_not_the_error_of_a_cancelled_slope():
    X, _ = series(0, 1800)
    X, day = X.assign(load=0.0), np.arange(1800)
    model, *_ = forecast(20 + 0.05 * day)
    assert held(model, X[1300:], 20 + 0.05 * day[1300:]) == 1
    model, future, _ = forecast(np.interp(day, [596, 599], [20, 15]) + 0.02 * day)
    assert model.model_.eta_variance(model.model_.schema.encode(future)).max() < 1


def test_intervals_allow_for_a_trend_that_stops():
    model, future, _ = forecast(0.02 * np.arange(600))
    widths = np.diff(model.predict_interval(future, 0.9))[:, 0]
    assert widths[0] < 1.3
    assert held(model, future[100:], 12.0) == 1


def test_errors_that_run_are_not_taken_for_a_wave():
    rng, sizes = np.random.default_rng(0), []
    for _ in range(30):
        X = np.c_[np.arange(300.0), rng.normal(size=300)]
        sizes.append(MARSRegressor().fit(X, 2 * X[:, 1] + running(rng, 300, 0.9)).n_terms_)
    assert np.mean(sizes) < 4


def test_a_few_large_subjects_do_not_buy_terms():
    rng, sizes, subject = np.random.default_rng(0), [], np.arange(150).repeat(5)
    for _ in range(10):
        size = rng.lognormal(0, 1, 150)[subject]
        X = size[:, None] * rng.lognormal(0, 0.4, (750, 5))
        y = X[:, 0] * np.exp(0.15 * rng.normal(size=150)[subject] + 0.25 * rng.normal(size=750))
        sizes.append(MARSRegressor().fit(X, y, groups=subject).n_terms_)
    assert np.mean(sizes) < 9, sizes
