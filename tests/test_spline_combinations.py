"""Spline fits whose options meet: weights, families, bags, offsets and labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from printed import evaluate

from mars import MARSClassifier, MARSRegressor

pytestmark = pytest.mark.filterwarnings("error")

ROBUST = [{"family": "laplace"}, {"family": "student_t"}, {"quantile": 0.1}, {"quantile": 0.95}]


def signal(X):
    return 2 * np.maximum(X[:, 0] - 0.4, 0) + X[:, 1] - 3 * np.maximum(0.3 - X[:, 2], 0)


def draw(seed, rows=500, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 4))
    return X, signal(X) + noise * rng.normal(size=rows), rng


@pytest.mark.parametrize("classes", [2, 3])
def test_balancing_a_rare_class_does_not_turn_noise_into_terms(classes):
    sizes = []
    for seed in range(5):
        X, _, rng = draw(seed, 1500)
        y = np.digitize(rng.random(1500), [0.6, 0.96][3 - classes :])
        sizes.append(MARSClassifier(class_weight="balanced").fit(X, y).n_terms_)
    assert np.median(sizes) == 1


def test_balancing_a_rare_class_keeps_its_signal():
    X, y, rng = draw(0, 3000)
    score = 2 * y + rng.logistic(size=3000)
    model = MARSClassifier(class_weight="balanced").fit(X, score > np.quantile(score, 0.96))
    assert model.n_terms_ <= 8
    assert np.corrcoef(model.decision_function(X), signal(X))[0, 1] > 0.8


@pytest.mark.parametrize("family", ["student_t", "laplace", "gamma"])
def test_survey_weights_do_not_turn_noise_into_terms(family):
    sizes = []
    for seed in range(5):
        X, _, rng = draw(seed)
        model = MARSRegressor(family=family)
        sizes.append(model.fit(X, rng.gamma(9, size=500), rng.lognormal(0, 1.5, 500)).n_terms_)
    assert np.median(sizes) == 1


def test_tweedie_withstands_weights_of_any_size():
    for seed in range(4):
        X, y, rng = draw(seed, 200)
        y = rng.poisson(np.exp(y) / 2) * rng.gamma(3, size=200)
        model = MARSRegressor(family="tweedie").fit(X, y, rng.lognormal(0, 4, 200))
        assert 0 <= model.rsq_ <= 1


@pytest.mark.parametrize("noise", [0, 1e-3])
@pytest.mark.parametrize("options", ROBUST, ids=str)
def test_robust_fits_of_clean_data_find_every_bend_and_stop(options, noise):
    for seed in range(3):
        X, y, rng = draw(seed, noise=noise)
        model, new = MARSRegressor(**options).fit(X, y), rng.random((1000, 4))
        assert model.n_terms_ < 20
        assert model.score(new, signal(new)) > 0.999


def test_the_forward_path_of_a_quantile_falls_from_its_first_terms():
    X, y, _ = draw(0)
    rss = MARSRegressor(quantile=0.9).fit(X, y).forward_path_.rss
    assert rss[3] < rss[1] < rss[0]


@pytest.mark.parametrize("options", [*ROBUST[:3], {"family": "gamma"}], ids=str)
def test_a_large_offset_in_y_hides_nothing_from_a_likelihood(options):
    X, y, _ = draw(0)
    predicted = MARSRegressor(**options).fit(X, y + 1e8).predict(X)
    assert np.std(predicted - signal(X)) < 0.05


def test_floats_too_large_for_fractions_are_not_taken_for_counts():
    X, y, _ = draw(0, 200)
    assert MARSRegressor(family="auto").fit(X, 1e20 * (y + 5)).rsq_ > 0.9


@pytest.mark.parametrize("rows", [300, 25_000])
@pytest.mark.parametrize("estimator", [MARSRegressor, MARSClassifier])
def test_bags_do_not_depend_on_order_units_or_coding(estimator, rows):
    X, y, rng = draw(1, rows, noise=0.5)
    codes = rng.integers(0, 4, rows)
    y = y + codes % 2
    y = y > 1 if estimator is MARSClassifier else y
    first = pd.DataFrame(X).add_prefix("x").assign(g=np.array(list("abcd"))[codes])
    second = first.assign(x0=first.x0 * 1000, g=np.array(list("zpyq"))[codes]).iloc[:, ::-1]
    order = rng.permutation(rows)
    one = estimator(n_bags=2).fit(first, y)
    other = estimator(n_bags=2).fit(second.iloc[order], y[order])
    method = "predict_proba" if estimator is MARSClassifier else "predict"
    assert_allclose(getattr(other, method)(second), getattr(one, method)(first), atol=1e-6)


def test_bags_split_equal_rows():
    X = np.tile([[0.0], [1.0]], (200, 1))
    y = np.repeat([0, 1, 0], [100, 100, 200]) | (X[:, 0] > 0) & (np.arange(400) < 330)
    model = MARSClassifier(n_bags=5).fit(X, y)
    assert_allclose(model.predict_proba(X[:2])[:, 1], [y[::2].mean(), y[1::2].mean()], atol=0.04)


def test_a_bag_cannot_go_wild_on_the_rows_that_it_left_out():
    for seed in range(8):
        X, y, rng = draw(seed, 60)
        X[:, 1] = rng.standard_cauchy(60) ** 3
        model = MARSRegressor(family="gamma", n_bags=3, penalty=0, max_terms=9)
        assert model.fit(X, np.exp(y + np.tanh(X[:, 1]))).rsq_ > -0.1


@pytest.fixture(scope="module")
def customers():
    X, y, rng = draw(2, 600)
    frame = pd.DataFrame(X).add_prefix("x")
    frame["mail"] = [f"u{i}@once.example" for i in range(600)]
    frame["account"] = [f"u{i % 150}@often.example" for i in range(600)]
    frame["region"] = rng.choice(["north", "south"], 600)
    return frame, MARSRegressor(max_terms=21).fit(frame, y)


def test_labels_of_unused_id_columns_are_not_kept(customers, tmp_path):
    frame, model = customers
    model.save(tmp_path / "model.json")
    assert b".example" not in (tmp_path / "model.json").read_bytes() + pickle.dumps(model)
    assert not model.is_outside(frame.assign(mail="new", account="new")).any()
    assert model.is_outside(frame.assign(region="west")).all()


def test_a_size_that_needs_forgotten_labels_is_refused(customers):
    with pytest.raises(ValueError, match="need labels or knots"):
        customers[1].with_size(21, "forward")


def test_a_strict_column_keeps_its_labels(customers):
    frame, _ = customers
    model = MARSRegressor(extrapolation={"account": "error"}).fit(frame, frame.x0)
    with pytest.raises(ValueError, match="outside the training data"):
        model.predict(frame.assign(account="new"))


def test_gcv_agrees_with_the_backward_path_under_uneven_noise():
    for seed in range(6):
        X, y, rng = draw(seed, noise=0)
        model = MARSRegressor(prior=None).fit(X, y + rng.normal(size=500) * (0.1 + X[:, 0]))
        path, last = model.backward_path_, model.n_terms_ - 1
        assert model.gcv_ == pytest.approx(path.gcv[last])
        assert model.with_size(2).gcv_ == pytest.approx(path.gcv[1])
        assert model.gcv_ == pytest.approx(model.rss_ * 500 / (500 - path.complexity[last]) ** 2)


def test_the_chosen_size_is_the_fitted_model():
    X, y, _ = draw(4)
    model = MARSRegressor().fit(X, y)
    assert_array_equal(model.with_size(model.n_terms_).predict(X), model.predict(X))


def test_deviance_explained_compares_like_shapes():
    X, y, rng = draw(5, 200)
    model = MARSRegressor(family="student_t", n_bags=3).fit(X, y + rng.standard_t(2, 200) / 5)
    assert 0.3 < model.rsq_ < 1


@pytest.mark.parametrize("extrapolation", ["bounded", "linear"])
def test_the_printed_equation_reproduces_predict_under_offsets(extrapolation):
    X, y, _ = draw(6)
    X = X + 1e6
    model = MARSRegressor(extrapolation=extrapolation).fit(X, y + 1e7)
    table = {f"x{j}": X[:, j] for j in range(4)}
    errors = np.sqrt(model.model_.eta_variance(X))[:, 0]
    assert (abs(evaluate(model.summary(), table)[:, 0] - model.predict(X)) < errors / 3).all()
    assert_allclose(evaluate(model.summary(12), table)[:, 0], model.predict(X), atol=1e-3, rtol=0)


def test_a_monotone_model_that_is_held_flat_prints():
    X, _, _ = draw(7, 50)
    model = MARSRegressor(pruning="none", max_terms=2, monotonic_cst=[-1]).fit(X[:, :1], X[:, 0])
    assert model.summary(digits=4).startswith(f"y = {X[:, 0].mean():.4g}\n")


def test_survey_weights_seldom_give_least_squares_terms_in_noise():
    sizes = []
    for seed in range(20):
        X, _, rng = draw(seed, 1000)
        sizes.append(
            MARSRegressor().fit(X, rng.normal(size=1000), rng.lognormal(0, 1, 1000)).n_terms_
        )
    assert np.mean(sizes) < 2


def test_student_t_stays_short_on_wide_data():
    sizes = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.random((50, 300))
        y = signal(X) + 0.15 * rng.standard_t(3, 50)
        sizes.append(MARSRegressor(family="student_t").fit(X, y).n_terms_)
    assert np.mean(sizes) < 7


@pytest.mark.parametrize(
    ("family", "link"), [("gamma", "inverse"), ("inverse_gaussian", "inverse_squared")]
)
def test_an_inverse_link_stays_finite_beyond_the_data(family, link):
    X, y, _ = draw(8)
    model = MARSRegressor(family=family, link=link).fit(X, np.exp(y))
    assert model.predict(3 * X - 1).max() <= 2.001 * model.predict(X).max()
    assert np.isfinite(model.predict_interval(3 * X[:50] - 1)).all()


def test_a_constant_inverse_gaussian_response_has_a_narrow_interval():
    X, _, _ = draw(9, 50)
    model = MARSRegressor(family="inverse_gaussian").fit(X, np.full(50, 2.0))
    assert_allclose(model.predict_interval(X[:1]), 2, rtol=1e-3)


def test_a_constant_explains_no_deviance():
    assert MARSRegressor(family="binomial").fit(draw(9, 50)[0], np.zeros(50)).rsq_ == 0


def test_auto_with_noise_groups_tries_the_families_that_allow_them():
    X, y, _ = draw(10, 200)
    model = MARSRegressor(family="auto").fit(X, y + 5, noise_groups=np.arange(200) % 2)
    assert set(model.family_probabilities_) == {"gaussian", "gamma", "inverse_gaussian"}
