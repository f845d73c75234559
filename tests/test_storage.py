import copy
import datetime as dt
import json
import os
import random
from contextlib import suppress
from decimal import Decimal
from functools import cache
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from write_saved_models import KINDS, NEW_ROWS, SAVED, predictions
from write_saved_models import fitted as fit_afresh

import mars
from mars import storage
from mars.estimators.loading import CLASSES
from mars.stats.families import FAMILIES

fitted = cache(fit_afresh)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def saved_document(kind, path):
    fitted(kind)[0].save(path)
    return json.loads(path.read_text())


def write_signed(document, path):
    """Write an altered document with a checksum that agrees, to reach the checks behind it."""
    digest = storage.checksum({key: document[key] for key in ("estimator", "schemas")})
    path.write_text(json.dumps(document | {"sha256": digest}))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_same(kind, path):
    original, _ = fitted(kind)
    original.save(path)
    text, loaded = path.read_text(), mars.load(str(path))
    assert type(loaded) is type(original)
    assert repr(loaded) == repr(original)
    assert predictions(loaded) == predictions(original)
    assert loaded.summary() == original.summary()
    assert loaded.to_sql() == original.to_sql()
    assert all(hasattr(loaded, name) for name in vars(original))
    loaded.save(path)
    assert path.read_text() == text


@pytest.mark.parametrize("kind", ["symbolic", "gmdh"])
def test_fronts_survive(kind, path):
    original, _ = fitted(kind)
    original.save(path)
    assert list(map(predictions, mars.load(path).front_)) == list(map(predictions, original.front_))


@pytest.mark.parametrize("kind", KINDS)
def test_files_of_every_version_still_open(kind):
    files = sorted(SAVED.glob(f"v*/{kind}.json"))
    assert SAVED / f"v{storage.VERSION}" / f"{kind}.json" in files, "run write_saved_models.py"
    for file in files:
        found = predictions(mars.load(file))
        for method, expected in json.loads(file.with_suffix(".expected").read_text()).items():
            if isinstance(expected[0], str):
                assert found[method] == expected
            else:  # the last bits depend on the processor and on SciPy's version
                assert_allclose(found[method], expected, rtol=1e-7)


def test_the_list_of_classes_is_sound():
    for home in CLASSES.values():
        module, _, name = home.rpartition(".")
        assert getattr(import_module(module), name).__module__ == module
    assert {cls.__name__ for cls in FAMILIES.values()} <= set(CLASSES)


def test_values_keep_their_types(path):
    estimator = copy.copy(fitted("formula")[0])
    estimator.plain_ = {
        (1, "é\ud800"): [None, True, 2**70, 0.1, -np.inf, {"@"}, b"\0", Decimal("1.10")],
        "@": (dt.date.max, dt.datetime(2020, 1, 1, tzinfo=dt.UTC), dt.time(3), dt.timedelta(-1, 5)),
        2.5: np.datetime64("2020-01-01T00:00:00.000000001"),
    }
    estimator.arrays_ = [
        np.array([[np.nan, 0.1], [-np.inf, 3]], np.float32, order="F"),
        np.array(["a", "Юг"]),
        np.array([dt.date.min, "a", None], object),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.array([2**64 - 1], np.uint64),
        np.array(True),
        np.empty((2, 0)),
    ]
    estimator.save(path)
    loaded = mars.load(path)
    assert repr(loaded.plain_) == repr(estimator.plain_)
    for found, expected in zip(loaded.arrays_, estimator.arrays_, strict=True):
        assert_array_equal(found, expected, strict=True)
        assert found.strides == expected.strides or not found.size


def test_a_function_is_left_out_with_a_warning(path):
    X, y = pd.DataFrame({"x": np.linspace(0, 2, 20)}), np.linspace(0, 2, 20) ** 1.5
    functions = {"soft": lambda u: np.log1p(np.exp(u))}
    original = mars.FormulaRegressor("a*soft(x)", functions=functions).fit(X, y)
    with pytest.warns(UserWarning, match=r"functions \(a function\)"):
        original.save(path)
    loaded = mars.load(path)
    assert_array_equal(loaded.predict_interval(X), original.predict_interval(X))
    with pytest.raises(ValueError, match="was not saved"):
        clone(loaded).fit(X, y)
    assert loaded.set_params(functions=functions).fit(X, y).params_ == original.params_


def test_a_splitter_is_left_out_with_a_warning(path):
    X = np.linspace(0, 2, 40)[:, None]
    original = mars.MARSRegressor(pruning="cv", cv=KFold(3)).fit(X, X[:, 0] ** 2)
    with pytest.warns(UserWarning, match=r"cv \(a KFold\)"):
        original.save(path)
    with pytest.raises(ValueError, match="KFold, was not saved"):
        mars.load(path).fit(X, X[:, 0] ** 2)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    estimator = copy.copy(fitted("formula")[0])
    path.write_text("old")
    with pytest.raises(NotFittedError):
        clone(estimator).save(path)
    with pytest.raises(OSError, match="folder"):
        estimator.save(path.parent)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        estimator.save(path)
    estimator.extra_ = object()
    with pytest.raises(TypeError, match=r"builtins\.object cannot be saved"):
        estimator.save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_a_private_file_stays_private(path):
    path.touch(0o600)
    fitted("formula")[0].save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_reformatting_is_not_damage(path):
    document = saved_document("gmdh", path)
    path.write_text(json.dumps(document, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert predictions(mars.load(path)) == predictions(fitted("gmdh")[0])


def test_foreign_and_newer_files(path):
    document = saved_document("formula", path)
    for text, message in [
        ("", "not a saved model"),
        ("[" * 100_000, "not a saved model"),
        ('{"a": 1}', "not a saved model"),
        (json.dumps(document | {"version": storage.VERSION + 1}), "newer.*upgrade"),
        (json.dumps(document).replace('"x"', '"y"'), "checksum"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            mars.load(path)
    shadowing = copy.deepcopy(document["estimator"])
    shadowing["fitted"]["predict"] = 1
    for content, message in [
        ({"@": "collections.OrderedDict"}, "unknown class"),
        (shadowing, "'predict' is not a fitted attribute"),
        (3, "no fitted estimator"),
    ]:
        write_signed(document | {"estimator": content}, path)
        with pytest.raises(ValueError, match=message):
            mars.load(path)


def test_damaged_bytes_are_refused_or_harmless(path):
    estimator, _ = fitted("formula")
    estimator.save(path)
    data, rng, expected = path.read_bytes(), random.Random(0), predictions(estimator)
    for _ in range(300):
        at = rng.randrange(len(data))
        patch = rng.choice([b"", b"7", b'"', rng.randbytes(1), data[at : at + 2] * 2])
        path.write_bytes(data[:at] + patch + rng.choice([b"", data[at + 1 :], data[at + 1 :]]))
        try:
            loaded = mars.load(path)
        except ValueError as error:
            assert str(error).startswith(str(path))
        else:
            assert predictions(loaded) == expected


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data[:5]):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["mars", "mars_multiclass", "formula", "gmdh"])
def test_malformed_models_never_reach_past_the_kernels_checks(kind, path):
    document, rng = saved_document(kind, path), random.Random(1)
    spots = [*places(document["estimator"]["fitted"]["model_"]), *places(document["schemas"])]
    junk = [None, -1, 0, 7, 2**31, -(2**63), 10**30, 1e308, "", "pow", "int8", [], [[]], {}, True]
    junk.append({"@": "float", "text": "nan"})
    refused = 0
    for _ in range(250):
        (holder, key), (other, other_key) = rng.choices(spots, k=2)
        before = holder[key]
        shorter = before[:-1] if isinstance(before, list) else None
        holder[key] = rng.choice([rng.choice(junk), shorter, copy.deepcopy(other[other_key])])
        write_signed(document, path)
        holder[key] = before
        try:
            loaded = mars.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
            refused += 1
            continue
        with suppress(ValueError):  # the schema may now describe other columns
            assert len(loaded.predict(NEW_ROWS)) == 4
    assert refused > 50
