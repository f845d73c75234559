"""MARSRegressor and MARSClassifier as scikit-learn estimators, on data as users hold it."""

import _thread
import doctest
import inspect
import multiprocessing
import pickle
import re
import signal
import threading
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

from mars import MARSClassifier, MARSRegressor
from mars.splines.knots import binning

ESTIMATORS = MARSRegressor, MARSClassifier


def sample(rows=400, seed=0, columns=4):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, columns))
    signal = 3 * np.maximum(X[:, 0] - 0.4, 0) * X[:, 1] + 2 * np.abs(X[:, 2] - 0.5)
    return X, signal + 0.1 * rng.normal(size=rows)


def target(estimator, y):
    return y if estimator is MARSRegressor else y > np.median(y)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.fixture(scope="module")
def fitted():
    return MARSRegressor().fit(*sample())


def expected_failures(estimator):
    reason = "relative weights are precisions, not repeats"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@parametrize_with_checks([kind() for kind in ESTIMATORS], expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_frequency_weights_are_repeated_rows(estimator):
    model = estimator(weight_type="frequency")
    check_sample_weight_equivalence_on_dense_data(estimator.__name__, model)
    X, y = sample()
    y, counts = target(estimator, y), np.random.default_rng(0).integers(0, 4, len(y))
    weighted = clone(model).set_params(max_terms=9).fit(X, y, counts)
    repeated = clone(weighted).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert weighted.terms_ == repeated.terms_
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-6)


def test_rows_without_weight_are_absent_rows():
    X, y = sample()
    frame = pd.DataFrame(X).assign(shop=np.resize(list("abc"), len(y)))
    y, kept = y + (frame["shop"] == "c"), (frame["shop"] != "a").to_numpy()
    labs = np.where(kept, np.arange(len(y)) % 2, -1)
    weighted = MARSRegressor().fit(frame, y, 5.0 * kept, noise_groups=labs)
    dropped = MARSRegressor().fit(frame[kept], y[kept], noise_groups=labs[kept])
    assert weighted.model_.schema == dropped.model_.schema
    assert weighted.noise_groups_.tolist() == [0, 1]
    assert_allclose(weighted.predict(frame), dropped.predict(frame))


def test_class_weights_are_sample_weights():
    X, y = sample()
    labels = np.where(y > 1, "rare", "common")
    weight = np.where(y > 1, (y <= 1).sum(), (y > 1).sum())
    expected = MARSClassifier().fit(X, labels, weight).predict_proba(X)
    for given in "balanced", {"rare": weight.max() / weight.min()}:
        found = MARSClassifier(class_weight=given).fit(X, labels)
        assert_allclose(found.predict_proba(X), expected, atol=1e-8)


def documented_names(estimator, section):
    text = re.search(rf"^{section}\n-+\n(.*?)\n\n", estimator.__doc__, re.S | re.M).group(1)
    return dict(re.findall(r"^(\w+) : (.*)$", text, re.M))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_docstrings_match_the_code(estimator):
    signature = inspect.signature(estimator).parameters
    parameters = documented_names(estimator, "Parameters")
    assert list(parameters) == list(signature)
    for name, line in parameters.items():
        default = signature[name].default
        assert line.replace('"', "'").endswith(
            "optional" if default is None else f"default={default!r}"
        )
    X, y = sample()
    model = estimator().fit(pd.DataFrame(X, columns=list("abcd")), target(estimator, y))
    attributes = {name for name in dir(model) if name.endswith("_") and name[0] != "_"}
    assert set(documented_names(estimator, "Attributes")) == attributes
    assert doctest.testmod(inspect.getmodule(estimator)).failed == 0


def test_summary_uses_the_names_of_the_responses():
    X, y = sample()
    for given, names in [
        (y, ["y"]),
        (pd.Series(y), ["y"]),
        (pd.Series(y, name="yield"), ["yield"]),
        (pl.Series("yield", y), ["yield"]),
        (pd.DataFrame({"name": y, "loss": -y}), ["name", "loss"]),
        (pl.DataFrame({"gain": y, "loss": -y}), ["gain", "loss"]),
    ]:
        assert re.findall(r"^(\w+) = ", MARSRegressor().fit(X, given).summary(), re.M) == names
    labels = pd.Series(np.where(y > 0.7, "yes", "no"), name="churn")
    assert MARSClassifier().fit(X, labels).summary().startswith("log odds of churn being yes = ")


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_pickle_predicts_the_same_and_holds_no_rows(estimator):
    X, y = sample(20_000)
    model = estimator(max_terms=9).fit(X, target(estimator, y))
    expected, pickled = scores(model, X), pickle.dumps(model)
    assert_array_equal(scores(pickle.loads(pickled), X), expected)
    assert len(pickled) < y.nbytes / 4


def test_pipeline_and_grid_search():
    X, y = sample()
    pipeline = make_pipeline(StandardScaler(), MARSRegressor())
    search = GridSearchCV(pipeline, {"marsregressor__max_degree": [1, 2]}, cv=3).fit(X, y)
    assert search.best_params_ == {"marsregressor__max_degree": 2}
    assert search.score(*sample(seed=1)) > 0.9


def test_the_basis_feeds_another_model_under_its_names():
    X, y = sample()
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(y)) + 7)
    splines = MARSRegressor(prior=None).set_output(transform="pandas")
    line = make_pipeline(splines, LinearRegression()).fit(frame, y)[-1]
    basis = splines.transform(frame)
    assert basis.index.equals(frame.index)
    assert list(basis) == list(line.feature_names_in_) == list(splines.get_feature_names_out())
    assert_allclose(line.coef_, splines.term_coefs_, rtol=1e-6)


@pytest.mark.parametrize("path", ["forward", "backward"])
def test_with_size_is_least_squares_on_the_first_terms(fitted, path):
    X, y = sample()
    before = fitted.predict(X)
    assert_allclose(fitted.with_size(1, path).predict(X), y.mean())
    for size in 2, 5:
        smaller = fitted.with_size(size, path)
        assert smaller.terms_ == getattr(fitted, f"{path}_path_").terms[1:size]
        line = LinearRegression().fit(basis := smaller.transform(X), y)
        assert_allclose(smaller.predict(X), line.predict(basis), atol=1e-8)
        assert smaller.rsq_ == pytest.approx(line.score(basis, y))
    assert_array_equal(fitted.predict(X), before)


def test_with_size_refuses_what_it_cannot_give(fitted):
    for arguments in (0,), (1000,), (2.5,), (2, "sideways"):
        with pytest.raises(ValueError, match="size"):
            fitted.with_size(*arguments)
    with pytest.raises(ValueError, match="max_final_terms=3"):
        MARSRegressor(smooth=True).fit(*sample()).with_size(3)


def test_is_outside_finds_new_ranges_and_levels():
    X = pd.DataFrame({"x": np.arange(60.0), "shop": ["a", "b"] * 30})
    model = MARSRegressor().fit(X, X["x"])
    new = pd.DataFrame({"x": [0, 59, np.nan, -1, 60, 5], "shop": ["a", "b", None, "a", "b", "c"]})
    assert model.is_outside(new).tolist() == [False] * 3 + [True] * 3
    assert model.is_outside(new, by_feature=True)[3:].tolist() == [[1, 0], [1, 0], [0, 1]]


def test_extrapolation_modes():
    x = np.linspace(0, 1, 101)[:, None]

    def beyond(mode):
        model = MARSRegressor(extrapolation=mode).fit(x, 2 * x[:, 0])
        return model.predict([[0.5], [1.1], [1e3], [1e6]])

    assert_allclose(beyond("linear"), [1, 2.2, 2e3, 2e6], rtol=1e-6)
    assert_allclose(beyond("clamp"), [1, 2, 2, 2], rtol=1e-6)
    assert_array_equal(beyond({0: "clamp"}), beyond("clamp"))
    _, near, far, farther = beyond("bounded")
    assert near == pytest.approx(2.2)
    assert near < far == farther < 10
    with pytest.raises(ValueError, match=r"Row 1 has 1\.1 in column 'x0'"):
        beyond("error")


def test_exported_code_refuses_what_predict_refuses():
    X, y = sample()
    model, scope = MARSRegressor(extrapolation={0: "error"}).fit(X, y), {}
    exec(model.to_python(), scope)
    assert_allclose(scope["predict"](X), model.predict(X))
    with pytest.raises(ValueError, match="outside the training data"):
        scope["predict"](X + 1)


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), GroupKFold(3), KFold(3)], ids=repr)
def test_cv_pruning_measures_the_splitters_own_folds(splitter):
    X, y = sample()
    groups = np.arange(len(y)) % 7 if isinstance(splitter, GroupKFold) else None
    model = MARSRegressor(pruning="cv", cv=splitter).fit(X, y, groups=groups)
    errors = model.backward_path_.cv_error
    misses = [y[test] - y[train].mean() for train, test in splitter.split(X, y, groups)]
    assert errors[0] == pytest.approx(np.mean(np.concatenate(misses) ** 2))
    assert model.n_terms_ == 1 + errors.argmin()
    assert model.score(*sample(seed=1)) > 0.9


def test_grouped_cv_sees_through_repeated_rows():
    rng = np.random.default_rng(0)
    groups = np.arange(40).repeat(10)
    X, y = rng.uniform(size=(40, 5))[groups], rng.normal(size=40)[groups]
    grouped = MARSRegressor(max_terms=21, pruning="cv", cv=GroupKFold(4)).fit(X, y, groups=groups)
    assert grouped.n_terms_ < 5 < MARSRegressor(max_terms=21, dependence=None).fit(X, y).n_terms_


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("rows", "columns"), [(70_000, 4), (1500, 200)])
def test_threads_do_not_change_a_bit(estimator, rows, columns):
    X, y = sample(rows, columns=columns)
    one, three = (estimator(max_terms=8, n_jobs=n).fit(X, target(estimator, y)) for n in (1, 3))
    assert one.terms_ == three.terms_
    assert_array_equal(one.term_coefs_, three.term_coefs_)
    assert_array_equal(scores(one, X), scores(three, X))


def test_many_rows_predict_as_few_do():
    X, y = sample()
    new, offset = sample(140_001, seed=1)
    regressor = MARSRegressor(n_jobs=2).fit(X, y, offset=0.0)
    classifier = MARSClassifier(n_jobs=2).fit(X, np.where(y > 0.7, "high", "low"))
    for method in regressor.predict, regressor.predict_interval, classifier.predict_proba:
        few = method(new[::97], offset=offset[::97])
        assert_allclose(method(new, offset=offset)[::97], few, rtol=1e-12)
    assert_array_equal(classifier.predict(new)[::97], classifier.predict(new[::97]))
    new[-1, 3] = np.inf
    with pytest.raises(ValueError, match="'x3' of X contains infinity"):
        classifier.predict(new)


def threaded_coefs():
    return MARSRegressor(max_terms=5, n_jobs=2).fit(*sample(50_000)).term_coefs_


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_forked_after_a_fit_can_fit():
    expected = threaded_coefs()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded_coefs).get(timeout=60), expected)


def spoiled(values, value):
    values = np.array(values, dtype=float)
    values.flat[7] = value
    return values


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_bad_data_is_refused_by_name(estimator):
    X, y = sample()
    y, ones = target(estimator, y), np.ones(len(y))
    for message, arguments in {
        "0 sample": (X[:0], y[:0]),
        "0 feature": (X[:, :0], y),
        "2 dimensions": (X[:, 0], y),
        "'x3' of X contains infinity": (spoiled(X, -np.inf), y),
        "'x3' runs from": (spoiled(X, 1e300), y),
        "y contains NaN": (X, spoiled(y, np.nan)),
        "y contains infinity": (X, spoiled(y, np.inf)),
        "X and y have inconsistent": (X, y[1:]),
        "X and sample_weight have inconsistent": (X, y, ones[1:]),
        "sample_weight must not be negative": (X, y, spoiled(ones, -1)),
        "sample_weight is zero": (X, y, 0 * ones),
        "offset contains NaN": (X, y, None, spoiled(ones, np.nan)),
    }.items():
        with pytest.raises(ValueError, match=message):
            estimator().fit(*arguments)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_bad_parameter_is_refused_by_name(estimator):
    X, y = sample(60)
    prerequisites = {"cv": {"pruning": "cv"}, "random_state": {"n_bags": 2}}
    for name in estimator().get_params():
        model = estimator(**{name: "nonsense"}, **prerequisites.get(name, {}))
        with pytest.raises((ValueError, TypeError), match=f"{name}|RandomState"):
            model.fit(X, target(estimator, y))
    for name in "max_degree", "max_terms", "max_knots", "minspan", "n_bags", "n_jobs":
        for value in 0, 1.5:
            with pytest.raises((ValueError, TypeError), match=name):
                estimator(**{name: value}).fit(X, target(estimator, y))


def test_a_search_too_big_for_memory_is_refused():
    X, y = sample(50_000)
    with pytest.raises(ValueError, match=r"GiB of memory.*Lower max_terms"):
        MARSRegressor(max_terms=20_000, max_knots=None).fit(X, y)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "read-only": read_only,
    "column-major": np.asfortranarray,
    "strided": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "backwards": lambda array: array[::-1].copy()[::-1],
    "integer": lambda array: array.astype(np.int32),
    "float32": lambda array: array.astype(np.float32),
    "big-endian": lambda array: array.astype(">f8"),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("weight_type", ["relative", "frequency"])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_any_layout_gives_the_same_model_and_is_left_unchanged(estimator, weight_type, layout):
    X, y = sample(200)
    rows = np.arange(len(y))
    plain = np.rint(X * 999), target(estimator, np.rint(y * 99)) * 1.0, 1.0 + rows % 3, rows % 2.0
    given = [LAYOUTS[layout](array.copy()) for array in plain]
    model = estimator(max_terms=7, weight_type=weight_type)
    found, expected = clone(model).fit(*given), clone(model).fit(*map(read_only, plain))
    assert found.terms_ == expected.terms_
    assert_allclose(found.term_coefs_, expected.term_coefs_, rtol=1e-9)
    assert_allclose(found.transform(given[0]), expected.transform(plain[0]))
    for array, original in zip(given, plain, strict=True):
        assert_array_equal(array, original)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_memory_map_is_not_copied(tmp_path, dtype, order):
    X, y = sample(80_000, columns=60)
    X = X.astype(dtype, order=order)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model, fit_peak = peak_bytes(MARSRegressor(max_terms=4, n_jobs=1).fit, mapped, y)
    predicted, predict_peak = peak_bytes(model.predict, mapped)
    assert fit_peak < 0.7 * X.nbytes  # a byte a cell for its bin, and a few columns
    assert predict_peak < 0.1 * X.nbytes
    assert_array_equal(predicted, MARSRegressor(max_terms=4).fit(X, y).predict(X))


def test_only_a_verbose_fit_shows_progress(capsys):
    MARSRegressor().fit(*sample())
    assert capsys.readouterr() == ("", "")
    MARSRegressor(max_terms=9, verbose=1).fit(*sample())
    assert "9/9" in capsys.readouterr().err


@pytest.fixture
def heeding_ctrl_c():
    """A process that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("heeding_ctrl_c")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_fit_and_its_threads(monkeypatch, n_jobs):
    X, y = sample(100_000)
    scan, calls, threads = binning._scan_parts, [], threading.active_count()

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 10:
            _thread.interrupt_main()
        return scan(*arguments)

    monkeypatch.setattr(binning, "_scan_parts", interrupted)
    model = MARSRegressor(max_terms=60, n_jobs=n_jobs)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert len(calls) < 20
    assert threading.active_count() <= threads
    assert not hasattr(model, "model_")
