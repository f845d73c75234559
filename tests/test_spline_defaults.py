"""What the default spline fit promises on data as users hold it."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from mars import MARSRegressor
from mars.terms import Hinge, Missing, Subset


def h(x):
    return np.maximum(x, 0)


def truth(X):
    return 4 * h(X[:, 0] - 0.5) + 2 * abs(X[:, 1] - 0.3) + X[:, 2] + 6 * X[:, 2] * h(X[:, 0] - 0.5)


def draw(seed, rows=400, columns=5, f=truth, noise=0.1):
    rng = np.random.default_rng(seed)
    X, new = rng.random((rows, columns)), rng.random((500, columns))
    return X, f(X) + noise * rng.normal(size=rows), new, rng


def fit(X, y, **options):
    weight = options.pop("weight", None)
    return MARSRegressor(**options).fit(X, y, sample_weight=weight)


def rmse(model, X, expected):
    return np.sqrt(np.mean((model.predict(X) - expected) ** 2))


def factors(model, kind):
    return [f for term in model.terms_ for f in term.factors if isinstance(f, kind)]


@pytest.mark.parametrize("rows", [400, 30_000])
@pytest.mark.parametrize("seed", range(3))
def test_units_offsets_and_order_do_not_change_the_model(seed, rows):
    X, y, new, rng = draw(seed, rows)
    y += rng.standard_t(2, rows) * 0.1 * (seed > 0)
    scale, shift = np.array([3e7, 1e-12, 1, 1e12, 5]), np.array([1.7e9, 0, -40, 0, 1e3])
    order, columns = rng.permutation(rows), rng.permutation(5)
    y += 200  # far from zero, which bounds the predictions of a y of one sign
    plain = fit(X, y)
    changed = fit((X * scale + shift)[order][:, columns], 1e-9 * y[order] + 1e-7)
    far = 3 * new - 1
    assert changed.n_terms_ == plain.n_terms_
    found = (changed.predict((far * scale + shift)[:, columns]) - 1e-7) * 1e9
    assert_allclose(found, plain.predict(far), atol=1e-6)


def test_relative_weights_ignore_scale_and_zero_drops_the_row():
    X, y, new, rng = draw(0)
    weight = rng.uniform(0.5, 2, len(y))
    junk = np.r_[X, 50 * X[:90]], np.r_[y, 1e4 * y[:90]]
    padded = fit(*junk, weight=np.r_[weight, np.zeros(90)] * 1e-9)
    assert_allclose(padded.predict(new), fit(X, y, weight=weight).predict(new), atol=1e-9)


@pytest.mark.parametrize("rows", [300, 6000])
def test_frequency_weights_equal_repeated_rows(rows):
    X, y, new, rng = draw(1, rows)
    y += 0.1 * rng.standard_t(2, rows) * (1 + 3 * X[:, 3])
    copies = rng.integers(0, 4, rows)
    weighted = fit(X, y, weight=copies, weight_type="frequency")
    repeated = fit(X.repeat(copies, axis=0), y.repeat(copies), weight_type="frequency")
    assert_allclose(weighted.predict_interval(new), repeated.predict_interval(new), atol=1e-7)


def test_two_dominant_weights_leave_the_rest_fitted():
    X, y, new, _ = draw(2)
    assert rmse(fit(X, y, weight=np.r_[1e8, 1e8, np.ones(398)]), new, truth(new)) < 0.2


def test_a_weak_effect_is_found_beside_a_strong_one():
    X, y, new, _ = draw(3, f=lambda X: 1000 * X[:, 0] + 2 * abs(X[:, 1] - 0.5))
    assert rmse(fit(X, y), new, 1000 * new[:, 0] + 2 * abs(new[:, 1] - 0.5)) < 0.05


def test_an_exact_line_takes_its_own_terms_only():
    X, y, new, _ = draw(4, f=lambda X: 1 + 2 * X[:, 0] - 3 * X[:, 3], noise=0)
    model = fit(X, y)
    assert sorted(model.get_feature_names_out()) == ["x0", "x3"]
    assert model.stop_reason_ == "the fit is exact"
    assert_allclose(model.predict(new), 1 + 2 * new[:, 0] - 3 * new[:, 3], atol=1e-10)


@pytest.mark.parametrize("rows, columns", [(100, 1), (3000, 1), (200, 10), (60, 300)])
def test_pure_noise_gives_next_to_nothing(rows, columns):
    sizes = [
        fit(*draw(seed, rows, columns, lambda X: 0, noise=1)[:2]).n_terms_ for seed in range(20)
    ]
    assert np.median(sizes) == 1 and np.mean(sizes) < 2


@pytest.mark.parametrize("columns", [1, 6])
def test_a_sharp_signal_gets_the_knots_it_needs(columns):
    def spikes(X):
        return np.exp(-((((X[:, 0] * 7) % 1 - 0.5) / 0.03) ** 2)) + 0.3 * np.sin(25 * X[:, 0])

    X, y, new, _ = draw(5, 3000, columns, spikes, noise=0.01)
    assert fit(X, y).score(new, spikes(new)) > 0.98


def test_knots_move_off_the_grid_to_observed_values():
    X, y, _, _ = draw(6, 1000, 12, lambda X: 5 * h(X[:, 0] - 0.437), noise=0.01)
    model = fit(X, y, max_knots=6, max_terms=3)
    (hinge,) = factors(model, Hinge)
    assert hinge.knot == pytest.approx(0.437, abs=0.003) and hinge.knot in X[:, 0]


def test_a_textbook_v_gets_just_its_two_hinges():
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        t = rng.uniform(-5, 35, 400)
        model = fit(t[:, None], rng.normal(40 + 1.2 * h(14 - t) + 2 * h(t - 22), 2))
        hinges = sorted((round(f.knot / 2), f.side) for f in factors(model, Hinge))
        found.append(model.n_terms_ == 3 and hinges == [(7, -1), (11, 1)])
    assert sum(found) >= 8


@pytest.mark.parametrize("kind", ["numbers", "labels"])
def test_an_interaction_without_main_effects_is_found(kind):
    rng = np.random.default_rng(7)
    X = rng.integers(0, 2, (1500, 60))
    y = (X[:, 17] != X[:, 41]) + 0.2 * rng.normal(size=1500)
    table = X if kind == "numbers" else pd.DataFrame(np.array(["off", "on"])[X]).add_prefix("c")
    assert rmse(fit(table, y), table, X[:, 17] != X[:, 41]) < 0.05


def test_one_wild_response_or_cell_does_not_bend_the_model():
    worst = []
    for seed in range(8):
        X, y, new, _ = draw(seed)
        X[0, 0], y[1] = 999_999, y[1] + 150
        worst.append(np.abs(fit(X, y).predict(new) - truth(new)).max())
    assert np.median(worst) < 8 and max(worst) < 20


def test_a_trend_is_followed_and_then_held():
    X, y, _, _ = draw(8, f=lambda X: 2 * X[:, 0] + 4 * X[:, 1] * X[:, 2], noise=0.01)
    model = fit(X, y)
    assert model.predict([[1.8, 0.5, 0.5, 0, 0]]) == pytest.approx(4.6, abs=0.05)
    assert abs(model.predict([[1e9] * 5, [-1e9] * 5]) - y.mean()).max() < 2 * np.ptp(y)
    assert "held within" in model.summary()


def towns(seed, levels, rows):
    rng = np.random.default_rng(seed)
    code, x = rng.integers(0, levels, rows), rng.random(rows)
    special = rng.permutation(levels) < levels // 3
    expected = 2 * special[code] + 3 * x * special[code] + x
    return code, x, expected, expected + 0.2 * rng.normal(size=rows), special, rng


@pytest.mark.parametrize("levels, rows", [(9, 500), (2000, 40_000)])
def test_a_subset_of_levels_is_found_under_any_coding(levels, rows):
    code, x, expected, y, special, rng = towns(0, levels, rows)
    named = pd.DataFrame(
        {"town": [f"t{c}" for c in code], "x": x, "id": np.arange(rows).astype(str)}
    )
    recoded = np.c_[rng.permutation(levels)[code], x, np.arange(rows)]
    model, other = fit(named, y), fit(recoded, y, categorical_features=[0, 2])
    assert rmse(model, named, expected) < 0.05 and model.n_terms_ <= 5
    assert_allclose(other.predict(recoded), model.predict(named), atol=1e-9)
    subset = factors(model, Subset)[0]
    found = {model.model_.schema.columns[0].levels[k] for k in subset.levels}
    assert found == {f"t{c}" for c in np.flatnonzero(special)}


def test_an_unseen_or_missing_level_gets_the_average_of_the_levels():
    code, x, _, y, _, _ = towns(1, 9, 600)
    table = pl.DataFrame({"town": [f"t{c}" for c in code], "x": x})
    model = fit(table, y)
    average = model.predict(table.with_columns(x=0.4)).mean()
    strangers = pl.DataFrame({"town": ["new", None], "x": [0.4, 0.4]})
    assert_allclose(model.predict(strangers), average)


def test_a_category_of_noise_is_not_chosen():
    X, y, _, rng = draw(9, 2000)
    table = pd.DataFrame(X).add_prefix("c").assign(pair=rng.integers(0, 900, 2000).astype(str))
    assert not factors(fit(table, y), Subset)


def test_an_ordered_category_bends_along_its_order():
    rng = np.random.default_rng(10)
    grades, rank = ["poor", "fair", "good", "fine", "best"], rng.integers(0, 5, 400)
    table = pd.DataFrame({"grade": pd.Categorical.from_codes(rank, grades, ordered=True)})
    model = fit(table, 2 * h(rank - 2) + 0.1 * rng.normal(size=400))
    assert list(model.get_feature_names_out()) == ["h(grade - good)"]


def test_missingness_can_be_a_term_and_is_otherwise_the_median():
    X, y, _, rng = draw(11, 1000, f=lambda X: 3 * X[:, 0] + 2 * X[:, 1])
    gone = rng.random(1000) < 0.2
    y[gone], X[gone, 0] = y[gone] - 3 * X[gone, 0] + 8, np.nan
    model = fit(X, y)
    assert factors(model, Missing) == [Missing(0)]
    rows = [[np.nan, 0.5, 0, 0, 0], [0.2, 0.5, 0, 0, 0], [0.2, np.nan, 0, 0, 0]]
    assert_allclose(model.predict(rows), [9, 1.6, 0.6 + 2 * np.median(X[:, 1])], atol=0.05)


def test_dates_print_as_dates_in_any_unit():
    days = pd.date_range("2021-01-01", periods=300)
    y = h(np.arange(300) - 120) + 0.05 * np.random.default_rng(12).normal(size=300)
    models = [fit(pd.DataFrame({"day": days.as_unit(unit)}), y) for unit in ("s", "ns")]
    assert models[0].summary() == models[1].summary()
    assert "2021-05-01" in models[0].summary()


def test_responses_share_a_basis_by_their_weights_and_not_their_units():
    X, y, new, rng = draw(13, f=lambda X: h(X[:, 0] - 0.5))
    Y = np.c_[y, 1e6 * (abs(X[:, 3] - 0.5) + 0.05 * rng.normal(size=len(y)))]
    both = fit(X, Y)
    assert both.term_coefs_.shape == (2, both.n_terms_ - 1)
    assert (
        abs(both.predict(new) / [1, 1e6] - np.c_[h(new[:, 0] - 0.5), abs(new[:, 3] - 0.5)]).max()
        < 0.1
    )
    first = fit(X, Y, response_weights=[1, 0])
    assert {j for term in first.terms_ for j in term.columns} == {0}


def test_bags_make_one_better_model_and_report_stability():
    def wavy(X):
        return np.sin(4 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2

    ratios = []
    for seed in range(12):
        X, y, new, _ = draw(seed, 150, 6, wavy, noise=0.2)
        bagged = fit(X, y, n_bags=10)
        ratios.append(rmse(bagged, new, wavy(new)) / rmse(fit(X, y), new, wavy(new)))
        stability = np.nan_to_num(bagged.feature_stability_)
        assert stability[2] > 0.9 and stability[:3].min() > stability[3:].max()
    assert np.mean(ratios) < 0.95
    assert_allclose(bagged.transform(X) @ bagged.term_coefs_ + bagged.intercept_, bagged.predict(X))


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_a_few_rows_or_constant_data_give_the_mean(rows):
    X, y, new, _ = draw(14, rows)
    assert_allclose(fit(X, y).predict(new), y.mean(), atol=np.ptp(y) * (rows == 3) + 1e-12)
    X, y, new, _ = draw(14)
    assert_allclose(fit(np.ones_like(X), y).predict(new), y.mean())
    assert fit(X, np.full(len(X), 0.1)).n_terms_ == 1
