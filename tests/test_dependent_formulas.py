"""Formulas, polynomials and comparisons on rows that err together, or unevenly."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mars import FormulaRegressor, GMDHRegressor, MARSClassifier, SymbolicRegressor, compare


def table(kind, seed, rows=400):
    """Return X, y, the mean of y, and the other arguments of `fit`."""
    rng = np.random.default_rng(seed)
    X, noise, given = rng.uniform(1, 4, (rows, 5)), rng.normal(size=rows), {}
    cluster = np.arange(rows) // 8
    if kind == "series":
        X[:, 0], noise = np.linspace(1, 4, rows), lfilter([0.6], [1, -0.8], noise)
    elif kind in ("subjects", "groups"):
        X[:, [0, 2, 3]] = X[cluster][:, [0, 2, 3]]
        noise = 0.8 * noise[cluster] + 0.6 * rng.normal(size=rows)
        given = {"groups": cluster} if kind == "groups" else {}
    elif kind == "copies":
        X, noise = X[cluster], noise[cluster]
    elif kind == "survey":
        given = {"sample_weight": rng.lognormal(0, 1, rows)}
    mean = 3.3 + 2.3 * X[:, 0] + 1.7 * X[:, 1]
    y = rng.poisson(mean * rng.gamma(3, 1 / 3, rows)) if kind == "counts" else mean + noise
    return X, y, mean, given


def plane(**options):
    return FormulaRegressor("a + b*x0 + c*x1", {"a": 1, "b": 1, "c": 1}, **options)


def cover(bounds, values):
    return np.mean((bounds[:, 0] <= values) & (values <= bounds[:, 1]))


@pytest.mark.parametrize("kind", ["series", "subjects", "groups", "copies", "survey", "counts"])
def test_standard_errors_match_the_spread_of_the_estimates(kind):
    scores = []
    for seed in range(24):
        X, y, _, given = table(kind, seed)
        model = plane(family="poisson" if kind == "counts" else "gaussian").fit(X, y, **given)
        scores.append((model.params_["b"] - 2.3) / model.params_std_["b"])
    assert 0.65 < np.sqrt(np.mean(np.square(scores))) < 1.4  # the classical ones give about 2


def test_dependence_can_be_named_or_turned_off():
    X, y, _, _ = table("series", 0)
    found, named, off = (plane(dependence=each).fit(X, y) for each in ("auto", "x0", None))
    assert "along x0" in found.summary() and named.params_std_ == found.params_std_
    assert off.dependence_ is None and off.params_std_["b"] < found.params_std_["b"] / 2
    wide, narrow = (each.predict_total(X[:40]) for each in (found, off))
    assert wide["high"] - wide["low"] > 1.5 * (narrow["high"] - narrow["low"])


def test_a_new_rows_weight_narrows_its_interval():
    X, y, mean, _ = table("independent", 0)
    weight = np.tile([10.0, 160.0], 200)
    y = mean + (y - mean) / np.sqrt(weight)
    for model in plane(), GMDHRegressor():
        bounds = model.fit(X, y, weight).predict_interval(X, 0.9, sample_weight=weight)
        assert (
            0.84 < cover(bounds[::2], y[::2]) < 0.96 and 0.84 < cover(bounds[1::2], y[1::2]) < 0.96
        )
    models = {"weighted": plane().fit(X, y, weight), "not": plane().fit(X, y)}
    assert compare(models, X, y, "prefit", sample_weight=weight).table["gap"][1] > 0.3


@pytest.mark.parametrize(
    "kind", ["independent", "series", "subjects", "groups", "copies", "survey"]
)
def test_polynomials_stay_short_and_their_intervals_hold(kind):
    sizes, covered = [], []
    for seed in range(6):
        X, y, mean, given = table(kind, seed)
        model = GMDHRegressor().fit(X, y, **given)
        sizes.append(model.n_terms_)
        covered.append(cover(model.predict_interval(X, 0.9, kind="mean"), mean))
    assert np.mean(sizes) < 3.7 and np.mean(covered) > 0.78


def test_a_search_does_not_trace_the_noise_of_a_series():
    X, y, _, _ = table("series", 2)
    options = {"max_evaluations": 800, "random_state": 0}
    found, off = (SymbolicRegressor(dependence=d, **options).fit(X, y) for d in ("x0", None))
    assert found.criteria_["size"] <= 6 < off.criteria_["size"]
    assert all(clone(each).dependence == "x0" and each.dependence_ for each in found.front_)


def test_a_search_does_not_pass_through_outliers():
    rng = np.random.default_rng(2)
    X, _ = rng.uniform(1, 4, (300, 4)), rng.normal(size=300)
    model = SymbolicRegressor(max_evaluations=1000, random_state=0)
    assert model.fit(X, 4.72 + rng.lognormal(0, 1.3, 300) / 4).criteria_["size"] == 1


def test_a_polynomial_traces_a_lone_curve_but_not_a_lone_series():
    x = np.linspace(0, 12, 1000)[:, None]
    assert GMDHRegressor(3).fit(x, np.sinc(x[:, 0] / 3)).rsq_ > 0.6
    noise = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(4, 1000)))
    assert sum(GMDHRegressor(5).fit(x, y).n_terms_ for y in noise) <= 5


def test_the_members_of_a_saved_polynomial_keep_their_errors():
    X, y, _, _ = table("series", 0)
    model = GMDHRegressor(dependence=0).fit(X, y)
    front = pickle.loads(pickle.dumps(model)).front_
    twin = next(each for each in front if each.terms_ == model.terms_)
    widths = [np.diff(each.predict_interval(X, kind="mean")) for each in (twin, model)]
    np.testing.assert_allclose(*widths, rtol=0.1)
    assert all(clone(each).dependence == 0 and each.dependence_ for each in front)


@pytest.mark.parametrize(
    ("kind", "words"),
    [("series", "along"), ("groups", "groups"), ("subjects", "share"), ("copies", "copies")],
)
def test_folds_keep_rows_that_err_together(kind, words):
    X, y, _, given = table(kind, 0)
    models = {"plane": plane(), "neighbours": KNeighborsRegressor(2)}
    found, shuffled = compare(models, X, y, **given), compare(models, X, y, dependence=None)
    assert found.best == "plane" and words in found.dependence and found.dependence in str(found)
    assert found.table["error_se"][0] > 1.3 * shuffled.table["error_se"][0]
    assert (found.models["plane"].dependence_ or "").count("groups") == (kind == "groups")


def test_independent_rows_get_shuffled_folds():
    X, y, _, _ = table("independent", 0)
    found, expected = (
        compare([plane()], X, y, cv) for cv in (5, KFold(5, shuffle=True, random_state=0))
    )
    assert found.dependence is None and found.summary() == expected.summary()


def test_labels_that_run_in_time_get_stretches():
    X, y, mean, _ = table("series", 0)
    assert "along" in compare([MARSClassifier()], X, y > mean).dependence


def test_a_table_that_only_a_pipeline_reads_gets_shuffled_folds():
    X = pd.DataFrame({"words": [["red", "fox"], ["blue", "hen"]] * 20})
    texts = FunctionTransformer(lambda X: X["words"].str.join(" "))
    model = make_pipeline(texts, CountVectorizer(), Ridge())
    assert compare([model], X, np.random.default_rng(0).normal(size=40)).dependence is None


def test_a_front_is_not_flattered_by_the_rows_that_chose_it():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(150, 12))
    y = 2 * X[:, 0] + rng.normal(size=150)
    front = pickle.loads(pickle.dumps(GMDHRegressor().fit(X, y))).front_
    charged, forgetful = (compare(each, X, y) for each in (front, list(map(clone, front))))
    assert front[int(charged.best)].terms_ == ["x0"] != front[int(forgetful.best)].terms_
    # A term that is plainly real was no luck.
    assert charged.table["log_density"][1] == pytest.approx(forgetful.table["log_density"][1])


@pytest.mark.parametrize(("search", "columns"), [("combinatorial", 1), ("stepwise", 5)])
def test_a_polynomial_is_the_same_whether_its_order_is_found_or_named(search, columns):
    rng = np.random.default_rng(0)
    X = np.c_[np.arange(600.0), rng.normal(size=(600, columns))]
    y = X[:, 1] + X[:, 1] * X[:, -1] + lfilter([0.6], [1, -0.8], rng.normal(size=600))
    found, named = (GMDHRegressor(search=search, dependence=d).fit(X, y) for d in ("auto", 0))
    assert found.terms_ == named.terms_
    assert found.criteria_ == pytest.approx(named.criteria_)
