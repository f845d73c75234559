"""Fits on Dask collections against the same fits in memory."""

import os
import subprocess
import sys
import tracemalloc
from dataclasses import fields

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from mars import MARSClassifier, MARSRegressor
from mars.distributed import cluster
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.splines.knots import binning
from mars.splines.knots.quantiles import summarise_parts
from mars.splines.summary import summarise
from mars.tables import learn_schema
from mars.threads import Workers

ROWS = 3000
UNEVEN = (0, 1, 1200, 0, 1099, 700, 0)


def numbers(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 4))
    signal = 3 * np.maximum(X[:, 0] - 0.4, 0) * X[:, 1] + np.abs(X[:, 2] - 0.5)
    return X, signal + 0.1 * rng.normal(size=rows)


def mixed():
    """Sorted by shop, so that the partitions hold different levels."""
    rng = np.random.default_rng(1)
    X = pd.DataFrame(
        {
            "price": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(size=ROWS)),
            "shop": np.sort(rng.choice(list("abcdef"), ROWS))[::-1],
            "size": pd.Categorical(rng.choice(list("SML"), ROWS), list("SML"), ordered=True),
            "sale": rng.random(ROWS) < 0.3,
            "day": pd.date_range("2020-01-01", periods=ROWS),
        }
    )
    X.loc[::50, "shop"] = None
    y = np.minimum(X["price"].fillna(3), 2) + X["shop"].isin(["a", "e"]) + X["size"].cat.codes / 2
    return X, (y + X["sale"] + 0.2 * rng.normal(size=ROWS)).rename("spend")


def chunked(values, rows=UNEVEN):
    return da.from_array(np.asarray(values), chunks=(rows, *[3] * (np.ndim(values) - 1)))


def partitioned(frame, rows=UNEVEN):
    edges = np.cumsum([0, *rows])
    spans = [slice(*edges[k : k + 2]) for k in range(len(rows))]
    return dd.from_map(lambda span: frame.iloc[span], spans, meta=frame.iloc[:0])


def assert_same_model(found, expected, X, **options):
    assert found.terms_ == expected.terms_
    assert found.n_terms_ > 1
    method = "predict_proba" if hasattr(found, "classes_") else "predict"
    assert_allclose(
        getattr(found, method)(X, **options), getattr(expected, method)(X, **options), atol=1e-8
    )


@pytest.fixture(scope="module")
def loopback():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers:
        yield workers


@pytest.fixture
def client(loopback):
    with Client(loopback) as client:
        yield client


@pytest.fixture(autouse=True)
def jobs_must_travel(monkeypatch):
    """Without a cluster too, a job is pickled, and must not take the rows along."""

    def sent(method):
        return lambda rows, job: method(rows, cloudpickle.loads(cloudpickle.dumps(job)))

    for name in "collect", "transform":
        monkeypatch.setattr(Partitioned, name, sent(getattr(Partitioned, name)))
    monkeypatch.setattr(Partitioned, "__reduce__", lambda _: pytest.fail("a job holds the rows"))


class Places(Partitioned):
    """Several places in this process."""

    def __init__(self, held):
        self.held, self.places = held, len(held)

    def transform(self, job):
        return Places(self.collect(job))

    def collect(self, job):
        return [job(held, Workers()) for held in self.held]


def awkward_columns(rng, rows):
    columns = [
        rng.normal(size=rows),
        np.sort(rng.lognormal(0, 20, rows)),
        rng.integers(-2, 3, rows) * 1.0,
        rng.exponential(size=rows) * (rng.random(rows) < 0.02),
        np.where(rng.random(rows) < 0.5, np.nan, rng.standard_cauchy(rows)),
        np.where(np.arange(rows) < rows - 2, np.nan, 1.0),
        1 + rng.integers(0, 50, rows) * np.finfo(float).eps,
        rng.choice([-1.7e308, -0.0, 0.0, 5e-324, 1.7e308], rows),
        np.full(rows, np.nan),
        rng.uniform(-100, 100, rows),
    ]
    return np.array(columns).T


@pytest.mark.parametrize("rows", [3, 700, 20_000])
@pytest.mark.parametrize("size", [1024, np.inf])
@pytest.mark.parametrize("frequencies", [None, [1, 2, 7], [0.25, 0.5], [1, 1e6]])
def test_the_summary_is_exactly_the_one_in_memory(rows, size, frequencies):
    rng = np.random.default_rng(rows)
    schema, matrix = learn_schema(awkward_columns(rng, rows), categorical_features=[2])
    counts = None if frequencies is None else rng.choice(frequencies, rows).astype(float)
    whole, periods = Rows(matrix, np.zeros((rows, 1)), counts, counts), {9: 24.0}
    places = Places([[whole.take(k)] for k in np.split(np.arange(rows), [1, rows * 2 // 3])])
    found = summarise_parts(places, schema, periods, size)
    expected = summarise(whole, schema, periods, size, Workers())
    for field in fields(expected):
        np.testing.assert_equal(getattr(found, field.name), getattr(expected, field.name))


def test_arrays_chunked_each_in_its_own_way():
    X, y = numbers()
    weight = np.random.default_rng(0).exponential(size=ROWS)
    weight[:1300] = 0  # whole partitions without weight
    found = MARSRegressor().fit(chunked(X), chunked(y, 777), chunked(weight, (2999, 0, 1)))
    assert_same_model(found, MARSRegressor().fit(X, y, weight), X)
    assert found.n_rows_ == pytest.approx(1700)


@pytest.mark.parametrize(
    "parameters",
    [
        {"family": "gamma"},
        {"quantile": 0.8, "max_terms": 9},
        {"monotonic_cst": {0: 1}, "smooth": True, "forced_terms": [3]},
        {"family": ["gaussian", "student_t"]},
        {"search": "classic", "max_terms": 11},
        {"max_knots": None, "max_terms": 7},
        {"cyclic_features": {3: 0.5}, "linear_features": [1], "pruning": "evidence"},
        {"weight_type": "frequency", "max_terms": 21},
    ],
    ids=str,
)
def test_settings_mean_the_same(parameters):
    X, y = numbers()
    y, weight = np.exp(y), np.arange(ROWS) % 3
    found = MARSRegressor(**parameters).fit(chunked(X), chunked(y), weight)
    assert_same_model(found, MARSRegressor(**parameters).fit(X, y, weight), X)


def test_counts_with_an_offset():
    X, y = numbers()
    offset = np.log(1 + np.arange(ROWS) % 5)
    counts = np.random.default_rng(0).poisson(np.exp(y + offset))
    found = MARSRegressor(family="poisson").fit(chunked(X), counts, offset=chunked(offset, 500))
    assert_same_model(
        found, MARSRegressor(family="poisson").fit(X, counts, offset=offset), X, offset=offset
    )
    for table in chunked(X), partitioned(pd.DataFrame(X)):
        for shift in offset, chunked(offset, 900), partitioned(pd.Series(offset), (1500, 1500)):
            assert_allclose(found.predict(table, shift).compute(), found.predict(X, offset))
    with pytest.raises(ValueError, match="needs one to predict"):
        found.predict(chunked(X))


def test_several_responses_and_noise_groups():
    X, y = numbers()
    Y = pd.DataFrame({"first": y, "second": 100 * (X[:, 3] ** 2 + y)})
    labs = np.repeat(["c", "b", "a"], ROWS // 3)
    found = MARSRegressor().fit(
        chunked(X), partitioned(Y, (1000, 2000)), noise_groups=chunked(labs)
    )
    expected = MARSRegressor().fit(X, Y, noise_groups=labs)
    assert_same_model(found, expected, X)
    assert_allclose(found.beta_, expected.beta_)
    assert found.response_names_ == ("first", "second")
    assert found.predict_interval(chunked(X)).shape == (ROWS, 2, 2)


def test_frames_with_categories_and_missing_values():
    X, y = mixed()
    weight = (X["shop"] != "b") * 1.0
    found = MARSRegressor().fit(partitioned(X), partitioned(y), partitioned(weight))
    expected = MARSRegressor().fit(X, y, weight)
    assert found.model_.schema == expected.model_.schema
    assert found.model_.schema.columns[1].levels == tuple("acdef")
    assert_same_model(found, expected, X)
    assert_allclose(found.predict(partitioned(X)).compute(), expected.predict(X))
    assert found.score(partitioned(X), partitioned(y)) == pytest.approx(expected.score(X, y))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_classes_that_some_partitions_lack(classes, class_weight):
    X, y = numbers()
    X, y = X[y.argsort()], np.sort(y)
    labels = pd.Series(np.array(["low", "mid", "high"])[np.digitize(y, [0.3, 0.7][: classes - 1])])
    found = MARSClassifier(class_weight=class_weight).fit(chunked(X), partitioned(labels))
    expected = MARSClassifier(class_weight=class_weight).fit(X, labels)
    assert_same_model(found, expected, X)
    assert_array_equal(found.classes_, expected.classes_)
    assert_array_equal(found.predict(chunked(X)).compute(), expected.predict(X))
    for method in "predict_proba", "decision_function":
        assert_allclose(getattr(found, method)(chunked(X)).compute(), getattr(found, method)(X))


def test_bags_are_seeded_and_accurate():
    X, y = numbers()
    first, second = (MARSRegressor(n_bags=3).fit(chunked(X), chunked(y)) for _ in range(2))
    assert_same_model(first, second, X)
    assert first.score(*numbers(seed=1)) > MARSRegressor().fit(X, y).score(*numbers(seed=1)) - 0.01


@pytest.mark.parametrize("method", ["predict", "predict_interval", "transform", "is_outside"])
def test_predictions_are_lazy_and_belong_to_the_fit_of_their_time(method):
    X, y = numbers()
    model, calls = MARSRegressor().fit(X[:500], y[:500]), []
    table = chunked(X).map_blocks(lambda block: calls.append(1) or block, meta=X[:0])
    lazy, expected = getattr(model, method)(table), getattr(model, method)(X)
    assert not calls
    assert (lazy.shape, lazy.dtype, lazy.chunks[0]) == (expected.shape, expected.dtype, UNEVEN)
    model.fit(X, -y)
    assert_allclose(lazy.compute(), expected)


def test_a_prediction_can_join_its_frame():
    X, y = mixed()
    model, frame = MARSRegressor().fit(X, y), dd.from_pandas(X, npartitions=3)
    assert_allclose(frame.assign(guess=model.predict(frame)).compute()["guess"], model.predict(X))


def test_refusals_name_the_cause():
    X, y = numbers()
    spoiled = np.where(np.arange(ROWS) == 2000, np.inf, y)
    for message, arguments in {
        "inconsistent numbers of samples: 3000 rows and 10": (chunked(X), chunked(y[:10], 5)),
        "X is empty": (chunked(X)[:0], y[:0]),
        "2 dimensions": (chunked(y), y),
        "y contains infinity": (chunked(X), chunked(spoiled)),
        "'x4' of X contains infinity": (chunked(np.c_[X, spoiled]), y),
        "zero for every row": (chunked(X), y, np.zeros(ROWS)),
        "must not be negative": (chunked(X), y, -np.ones(ROWS)),
        "requires y": (chunked(X), None),
    }.items():
        with pytest.raises(ValueError, match=message):
            MARSRegressor().fit(*arguments)
    with pytest.raises(ValueError, match="pruning='cv' picks rows by their position"):
        MARSRegressor(pruning="cv").fit(chunked(X), y)
    with pytest.raises(TypeError, match="needs rows in memory"):
        MARSRegressor().fit(X, y).predict_distribution(chunked(X))


def test_dask_is_not_imported_for_other_data():
    code = (
        "import sys, mars; X = [[k] for k in range(30)]; y = range(30);"
        "mars.MARSRegressor().fit(X, y).score(X, y); mars.MARSClassifier;"
        "sys.exit('dask' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_cluster_gives_the_model_in_memory(client):
    X, y = mixed()
    weight = 1.0 + np.arange(ROWS) % 3
    found = MARSRegressor(max_terms=11)
    found.fit(partitioned(X), partitioned(y, (10, 2990)), chunked(weight, 700))
    assert_same_model(found, MARSRegressor(max_terms=11).fit(X, y, weight), X)
    assert_allclose(found.predict(partitioned(X)).compute(), found.predict(X))


def test_rows_of_one_shuffled_frame_stay_paired(client):
    X, y = numbers()
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcd")).assign(y=y), npartitions=4)
    frame = frame.shuffle("d")
    found = MARSRegressor(max_terms=5).fit(frame[list("abcd")], frame["y"])
    assert found.rsq_ == pytest.approx(MARSRegressor(max_terms=5).fit(X, y).rsq_)


def test_many_results_are_added_up_on_the_workers(client):
    worker = next(iter(client.nthreads()))
    shards = [cluster.make_shard(client, worker, lambda k=k: [k]) for k in range(40)]
    rows = cluster.OnCluster(client, shards, Workers())
    assert rows.reduce(lambda held, _: held[0], sum) == sum(range(40))


def generated(rows):
    X = da.random.default_rng(0).random((rows, 4), chunks=(rows // 4, 4))
    return X, abs(X[:, 0] - 0.5) + X[:, 1] * X[:, 2]


def peak_bytes_of_a_fit(rows):
    tracemalloc.start()
    try:
        MARSRegressor(max_terms=3, max_knots=50).fit(*generated(rows))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_clients_memory_does_not_grow_with_the_rows(client):
    few = peak_bytes_of_a_fit(100_000)
    assert peak_bytes_of_a_fit(2_100_000) - few < 2_000_000  # not a byte for each added row


def lose_a_worker_at_the_second_scan(client, monkeypatch):
    client.wait_for_workers(2, timeout=60)
    reduce, calls = cluster.OnCluster.reduce, []

    def interrupted(rows, job, combine):
        if job.func is binning._scan_parts:
            calls.append(1)
            if len(calls) == 2:
                ((holder, *_),) = client.who_has(rows.bases[:1]).values()
                psutil.Process(client.run(os.getpid)[holder]).kill()
        return reduce(rows, job, combine)

    monkeypatch.setattr(cluster.OnCluster, "reduce", interrupted)
    return calls


def test_a_lost_worker_does_not_change_the_model(client, monkeypatch):
    X, y = generated(4000)
    expected = MARSRegressor(max_terms=6).fit(X.compute(), y.compute())
    calls = lose_a_worker_at_the_second_scan(client, monkeypatch)
    assert_same_model(MARSRegressor(max_terms=6).fit(X, y), expected, X.compute())
    assert len(calls) > 2


def test_rows_that_come_back_different_stop_the_fit(client, monkeypatch):
    X, y = generated(4000)
    y = y.map_blocks(lambda block: block + np.random.default_rng().normal(0, 0.01, len(block)))
    lose_a_worker_at_the_second_scan(client, monkeypatch)
    with pytest.raises(RuntimeError, match="came out differently"):
        MARSRegressor(max_terms=6).fit(X, y)


def test_rows_that_cannot_come_back_stop_the_fit(client, monkeypatch):
    X, y = numbers()
    X = da.from_delayed(dask.delayed(client.scatter(X)), X.shape, float)
    lose_a_worker_at_the_second_scan(client, monkeypatch)
    with pytest.raises(RuntimeError, match="could not rebuild"):
        MARSRegressor(max_terms=6).fit(X, y)
