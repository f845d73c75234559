"""More than two classes: the sparse softmax, and MARSClassifier's options on top of it."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import mars
from mars import MARSClassifier
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.design import Design
from mars.stats.linalg import eliminate
from mars.stats.softmax import backward_order, contrast_covariances, fit_softmax
from mars.storage.codecs import SYMMETRIC


def chances(X):
    """The first four classes each depend on a column of their own."""
    x = X.T
    scores = 8 * np.maximum(x[0], 0) - 2, 3 * x[1], 5 * np.abs(x[2]) - 3, 5 * x[3] * x[0], 0 * x[0]
    return softmax(np.column_stack(scores), axis=1)


def drawn(p, rng):
    return (p.cumsum(axis=1) < rng.random((len(p), 1))).sum(axis=1)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 5))
    return X, drawn(chances(X), rng)


X, Y = sample(600)
NEW, NEW_Y = sample(2000, seed=1)


@pytest.fixture(scope="module")
def model():
    return MARSClassifier().fit(X, Y)


def design_of(matrix, labels, weight=None):
    rows = Rows(matrix, np.eye(labels.max() + 1)[labels], weight)
    return Design(Partitioned([rows.take(slice(100)), rows.take(slice(100, None))]), lambda p: [p])


def test_a_full_softmax_is_that_of_scikit_learn():
    design, ridge = design_of(np.c_[np.ones(600), X], Y), np.array([1e-8, *[2.0] * 5])
    fit = fit_softmax(design, np.ones((6, 5), bool), ridge, np.zeros((6, 5)), 1e-9)
    expected = LogisticRegression(alpha=2.0, tol=1e-10, max_iter=1000).fit(X, Y)
    assert_allclose(fit.coefs[1:], expected.coef_.T, atol=1e-5)


def test_a_sparse_softmax_and_its_covariance_match_a_general_optimiser():
    rng, matrix = np.random.default_rng(0), np.c_[np.ones(600), X]
    free, ridge, weight = rng.random((6, 5)) < 0.5, rng.uniform(1, 3, 6), rng.uniform(0, 2, 600)

    def coefs(values):
        full = np.zeros(free.shape)
        full[free] = values
        return full

    def loss(values):
        logs = log_softmax(matrix @ coefs(values), axis=1)[np.arange(600), Y]
        return (ridge @ coefs(values) ** 2).sum() / 2 - weight @ logs

    fit = fit_softmax(design_of(matrix, Y, weight), free, ridge, 20 * free, 1e-9)
    assert_allclose(fit.coefs, coefs(minimize(loss, np.zeros(free.sum())).x), atol=1e-4)
    hessian = approx_fprime(fit.coefs[free], lambda v: approx_fprime(v, loss, 1e-4), 1e-4)
    contrast = rng.normal(size=5)
    change = np.array([coefs(unit) @ contrast for unit in np.eye(free.sum())])
    expected = change.T @ np.linalg.solve(hessian, change)
    assert_allclose(contrast_covariances(fit, contrast[None])[0], expected, rtol=0.01, atol=1e-4)


def test_elimination_in_blocks_is_the_kernels():
    rng = np.random.default_rng(0)
    matrix, coefs, prices = rng.normal(size=(200, 150)), rng.normal(size=150), 1 + rng.random(150)
    factor = np.linalg.cholesky(matrix.T @ matrix)
    expected = eliminate(factor, factor.T @ coefs[:, None], 0, prices)
    found = backward_order(np.linalg.inv(matrix.T @ matrix), coefs, prices)
    assert_array_equal(found.order, expected.order)
    assert_allclose(found.rise, expected.rise)


def test_each_class_carries_its_own_terms():
    fitted = MARSClassifier().fit(*sample(4000))
    assert np.abs(fitted.predict_proba(NEW) - chances(NEW)).mean() < 0.02
    assert np.mean(fitted.term_coefs_ != 0) < 0.35
    assert (fitted.term_coefs_ != 0).any(axis=0).all()
    low, high = np.moveaxis(fitted.predict_interval(NEW, level=0.9), -1, 0)
    assert np.mean((low <= chances(NEW)) & (chances(NEW) <= high)) > 0.88
    assert np.mean(high - low) < 0.15


def test_round_clusters_need_only_lines():
    rng = np.random.default_rng(0)
    centres, labels = 1.5 * rng.normal(size=(15, 5)), rng.integers(0, 15, 2000)
    points = centres[labels] + rng.normal(size=(2000, 5))
    truth = softmax(-0.5 * ((points[:, None] - centres) ** 2).sum(axis=2), axis=1)
    fitted = MARSClassifier().fit(points, labels)
    assert fitted.n_terms_ <= 12
    assert not fitted.stop_reason_.startswith("reached")
    assert np.abs(fitted.predict_proba(points) - truth).sum(axis=1).mean() < 0.12


def test_noise_gets_no_terms():
    labels = np.random.default_rng(0).integers(0, 4, 600)
    fitted = MARSClassifier().fit(X, labels)
    assert fitted.n_terms_ == 1
    assert_allclose(fitted.predict_proba(X[:1])[0], np.bincount(labels) / 600, atol=1e-4)


def test_names_and_threads_do_not_matter():
    rows = np.concatenate([np.flatnonzero(k == Y)[:50] for k in range(5)])  # classes of one size
    names = np.array([3, 0, 4, 1, 2])
    one = MARSClassifier(n_jobs=1, n_bags=2).fit(X[rows], Y[rows])
    other = MARSClassifier(n_jobs=2, n_bags=2).fit(X[rows], names[Y[rows]])
    assert one.terms_ == other.terms_
    assert_allclose(one.predict_interval(NEW), other.predict_interval(NEW)[:, names], atol=1e-6)
    assert one.feature_stability_[0] > 0.5


def test_frequencies_are_repeated_rows():
    counts = np.random.default_rng(0).integers(1, 4, 600)
    options = {"dependence": None, "knots": {j: [-0.5, 0, 0.5] for j in range(5)}}
    weighted = MARSClassifier(weight_type="frequency", **options).fit(X, Y, counts)
    repeated = MARSClassifier(**options).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert_allclose(weighted.predict_proba(NEW), repeated.predict_proba(NEW), atol=1e-5)


def test_class_weights_move_the_probabilities(model):
    found = MARSClassifier(class_weight={0: 0, 4: 5}).fit(X, Y).predict_proba(NEW).mean(axis=0)
    assert found[0] < 1e-3
    assert found[4] > 2 * model.predict_proba(NEW)[:, 4].mean()


def test_dask_partitions_may_lack_a_class():
    array = pytest.importorskip("dask.array")
    order = np.argsort(Y, kind="stable")
    options = {"dependence": None, "max_degree": 1}
    found = MARSClassifier(**options).fit(*(array.from_array(a[order], 300) for a in (X, Y)))
    expected = MARSClassifier(**options).fit(X[order], Y[order])
    assert_allclose(found.predict_proba(NEW), expected.predict_proba(NEW), atol=1e-5)


def test_limits_count_the_distinct_terms():
    short = MARSClassifier(max_final_terms=6).fit(X, Y)
    assert short.n_terms_ <= 6
    assert short.rsq_ > 0.25
    whole = MARSClassifier(max_terms=9, pruning="none").fit(X, Y)
    assert whole.n_terms_ == len(whole.forward_path_.terms) == 9
    assert whole.stop_reason_ == "reached max_terms"


def test_constraints_hold_in_every_class():
    fitted = MARSClassifier(
        forced_terms=[4], linear_features=[1], forbidden_interactions=[[0, 3]], smooth=True
    ).fit(X, Y)
    assert fitted.terms_[0].columns == (4,)
    assert fitted.term_coefs_[:, 0].all()
    assert not any({0, 3} <= set(term.columns) for term in fitted.terms_)
    assert all(f.is_line for term in fitted.terms_ for f in term.factors if f.column == 1)
    assert "s(" in fitted.summary()


@pytest.mark.parametrize(
    "options",
    [
        {"pruning": "cv", "cv": 2},
        {"pruning": "evidence", "prior": "degree"},
        {"prior": "parameter"},
        {"prior": None},
    ],
)
def test_other_prunings_and_priors_predict_as_well(model, options):
    fitted = MARSClassifier(**options).fit(X, Y)
    loss, usual = (log_loss(NEW_Y, each.predict_proba(NEW)) for each in (fitted, model))
    assert loss < 1.1 * usual
    if "cv" in options:
        assert fitted.backward_path_.cv_error.argmin() + 1 == fitted.n_terms_


def test_the_path_passes_through_real_fits(model):
    path = model.backward_path_
    assert_allclose(path.coefs(model.n_terms_)[1:].T, model.term_coefs_, atol=1e-6)
    for size in range(1, len(path.terms) + 1):
        deviance = 1200 * log_loss(Y, model.with_size(size).predict_proba(X))
        assert deviance == pytest.approx(path.rss[size - 1], rel=0.1)
    assert model.rss_ == pytest.approx(1200 * log_loss(Y, model.predict_proba(X)))
    assert model.importances()["feature"][-1] == "x4"
    assert (np.asarray(model.anova()["gcv_without"]) > 0).all()


def test_a_saved_model_is_the_same(model, tmp_path):
    model.save(tmp_path / "model.json")
    for other in mars.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.predict_interval(NEW), model.predict_interval(NEW))
        assert other.summary() == model.summary()


def test_a_file_leaves_out_the_zeros_of_a_sparse_covariance():
    stack = np.zeros((20, 30, 30))
    for k, matrix in enumerate(stack):
        matrix[k : k + 5, k : k + 5] = np.cov(X[k:].T)
    record = SYMMETRIC.write(stack)
    assert len(json.dumps(record)) < stack.nbytes / 20
    assert_array_equal(SYMMETRIC.read(record), stack)


def test_subjects_are_not_learnt_by_heart():
    rng = np.random.default_rng(0)
    subject = np.arange(40).repeat(20)
    table = np.c_[rng.normal(size=800), rng.normal(size=(40, 4))[subject]]
    scores = np.outer(table[:, 0], [-1.5, 0, 1.5]) + 1.5 * rng.normal(size=(40, 3))[subject]
    labels = drawn(softmax(scores, axis=1), rng)
    naive = MARSClassifier(dependence=None).fit(table, labels)
    for groups in subject, None:
        fitted = MARSClassifier().fit(table, labels, groups=groups)
        assert fitted.dependence_
        assert fitted.n_terms_ <= 4 < naive.n_terms_


def test_a_sharp_boundary_brings_in_no_season():
    rng = np.random.default_rng(0)
    days = rng.uniform(0, 400, 500)
    table = pd.DataFrame(
        {"date": pd.Timestamp("2020") + pd.to_timedelta(days, "D"), "x": X[:500, 0]}
    )
    score = 3 * table["x"].abs() + days / 200 + 0.1 * rng.normal(size=500)
    assert "(date)" not in MARSClassifier().fit(table, np.digitize(score, [2, 3])).summary()


def test_a_season_is_found_in_the_date():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=1000)
    scores = np.outer(days.day_of_week >= 5, [3, 0, -3])
    table = pd.DataFrame({"date": days, "x": rng.normal(size=1000)})
    fitted = MARSClassifier().fit(table, drawn(softmax(scores, axis=1), rng))
    assert "weekday(date)" in fitted.summary()


def test_noise_in_a_tiny_table_seldom_gets_a_term():
    tables = np.random.default_rng(0).normal(size=(12, 15, 5))
    assert sum(MARSClassifier().fit(X, np.arange(15) % 3).n_terms_ > 1 for X in tables) <= 2


def test_intervals_allow_for_the_weak_effects_that_were_dropped():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 30))
    chances = softmax(X @ rng.normal(0, 0.15, (30, 4)), axis=1)
    y = (chances.cumsum(axis=1) < rng.random((1000, 1))).sum(axis=1)
    bounds = MARSClassifier().fit(X, y).predict_interval(X, 0.9)
    assert np.mean((bounds[..., 0] <= chances) & (chances <= bounds[..., 1])) > 0.72


def test_a_product_is_one_term_in_either_order():
    for seed in range(4):
        X = np.random.default_rng(seed).uniform(-1, 1, (1200, 2))
        noisy = 2 * X[:, 0] * X[:, 1] + np.random.default_rng(9).normal(0, 0.5, 1200)
        names = MARSClassifier().fit(X, np.digitize(noisy, [-0.5, 0, 0.5])).get_feature_names_out()
        assert len(set(names)) == len(names)


def test_a_penalty_on_new_columns_takes_lines_away_too():
    X, y = load_wine(return_X_y=True)
    fits = (MARSClassifier(new_variable_penalty=each).fit(X, y) for each in (0, 10, 1000))
    most, fewer, none = (np.count_nonzero(each.feature_importances_) for each in fits)
    assert most > fewer > none == 0
