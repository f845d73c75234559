import base64
import copy
import datetime as dt
import enum
import json
import os
import pickle
import pickletools
import random
import re
from contextlib import suppress
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from printed import evaluate
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from write_saved_models import KINDS, NEW_ROWS, SAVED, description, predictions
from write_saved_models import fitted as fit_afresh

import mars
from mars.estimators.loading import CLASSES
from mars.stats.families import FAMILIES, Gamma
from mars.storage import files, records

fitted = cache(fit_afresh)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def saved_document(kind, path):
    fitted(kind)[0].save(path)
    return json.loads(path.read_text())


def write_signed(document, path):
    """Write an altered document with a checksum that agrees, to reach the checks behind it."""
    digest = files.checksum({"estimator": document["estimator"]})
    path.write_text(json.dumps(document | {"sha256": digest}))


@pytest.fixture(params=["file", "pickle"])
def stored(request, path):
    """Return a function that gives a model's stored bytes, and the model that comes from them."""

    def through_file(model):
        model.save(path)
        return path.read_bytes(), mars.load(str(path))

    def through_pickle(model):
        return (data := pickle.dumps(model)), pickle.loads(data)

    return through_file if request.param == "file" else through_pickle


def explanations(model, X):
    offset = {"offset": 0} if model.model_.has_offset else {}
    parts = model.contributions(X, **offset)
    reports = [model.importances(), model.anova(), model.segments(), model.sobol_indices()]
    reports += [parts] if isinstance(parts, mars.explain.Report) else parts.values()
    return [values for report in reports for values in report.values()]


def assert_same(found, expected, name="", rtol=1e-7):
    """The last bits depend on the processor and on SciPy's version."""
    if np.asarray(expected).dtype.kind == "f":
        scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        assert_allclose(found, expected, rtol=rtol, atol=1e-11 * scale, err_msg=name)
    else:
        assert_array_equal(found, expected, err_msg=name)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_model_is_the_same(kind, stored, path):
    original, X = fitted(kind)
    _, loaded = stored(original)
    assert type(loaded) is type(original)
    assert repr(loaded) == repr(original)
    assert predictions(loaded) == predictions(original)
    assert loaded.summary() == original.summary()
    assert loaded.to_sql() == original.to_sql()
    assert all(hasattr(loaded, name) for name in vars(original))
    if kind.startswith("mars"):
        for pair in zip(explanations(loaded, X), explanations(original, X), strict=True):
            assert_same(*pair, rtol=1e-9)
    else:
        fronts = (getattr(model, "front_", []) for model in (loaded, original))
        for member, expected in zip(*fronts, strict=True):
            assert (repr(member), predictions(member)) == (repr(expected), predictions(expected))
    assert saved_text(loaded, path) == saved_text(original, path)


def saved_text(model, path):
    model.save(path)
    return path.read_text()


def assert_same_summary(model, old, X):
    """The layout has changed, but not the figures, nor the equation with its fills and bounds."""
    new = model.summary(digits=9, details=True)
    assert new.rpartition("\n\n")[2] == old.rpartition("\n\n")[2]
    assert re.findall(r"^(\S.*) = ", new, re.M) == re.findall(r"^(\S.*) = ", old, re.M)
    rows = pd.DataFrame(X)
    far = rows.assign(x=5 * rows["x"] - 7, day=rows["day"] + 5 * (rows["day"] - rows["day"].mean()))
    if "has period" not in old:  # which was printed to six digits
        far["z"] = 5 * rows["z"] - 7
    rows = pd.concat([rows, far], ignore_index=True)
    expected = evaluate(old, rows)
    assert_allclose(evaluate(new, rows), expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("kind", KINDS)
def test_files_of_every_version_open_whole(kind, path):
    found = sorted(SAVED.glob(f"v*/{kind}.json"))
    assert SAVED / f"v{files.VERSION}" / f"{kind}.json" in found, "run write_saved_models.py"
    for file in found:
        model = mars.load(file)
        told = predictions(model) | description(model)
        for suffix in ".expected", ".described":
            for name, expected in json.loads(file.with_suffix(suffix).read_text()).items():
                if name == "summary" and kind.startswith("mars") and file.parent.name == "v1":
                    assert_same_summary(model, expected, fitted(kind)[1])
                else:
                    assert_same(told[name], expected, f"{name} of {file}")
        model.save(path)
        assert predictions(mars.load(path)) == predictions(model)


def test_an_old_file_keeps_parameters_that_hold_objects():
    loaded, (fresh, _) = mars.load(SAVED / "v1/mars_options.json"), fitted("mars_options")
    assert loaded.get_params() == fresh.get_params() | {"max_degree": 2}  # the default then


def test_every_record_has_a_saved_example_and_is_documented():
    saved = "".join(file.read_text() for file in SAVED.glob(f"v{files.VERSION}/*.json"))
    manual = (Path(__file__).parents[1] / "docs/saving.md").read_text(encoding="utf-8")
    for table in records.FAMILIES, records.FACTORS, records.FITS:
        for kind, (cls, keys) in table.items():
            assert f'"kind": "{kind}"' in saved
            assert f"`{kind}`" in manual
            written = {codec.attribute or key for key, codec in keys.items()}
            assert {f.name for f in fields(cls)} - written <= {"link", "resolution", "estimated"}
    assert set(FAMILIES) <= set(records.FAMILIES)
    fits = [json.loads(f.read_text())["estimator"]["fit"] for f in SAVED.glob("v2/*.json")]
    keys = set(re.findall(r'"(\w+)":', json.dumps(fits)))
    assert {key for key in keys if f"`{key}`" not in manual} == set()


def test_pickles_of_every_version_load_rightly_or_say_what_to_do():
    for file in SAVED.glob("v*/*.pickle"):
        if file.parent.name == "v1":
            with pytest.raises(ValueError, match=r"from mars-splines 0\.1\.0.*save"):
                pickle.loads(file.read_bytes())
        else:
            found = predictions(pickle.loads(file.read_bytes()))
            for name, expected in json.loads(file.with_suffix(".expected").read_text()).items():
                assert_same(found[name], expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pickle_names_only_the_estimator(kind):
    model = fitted(kind)[0]
    words = {arg for _, arg, _ in pickletools.genops(pickle.dumps(model)) if isinstance(arg, str)}
    homes = {word for word in words if word.startswith("mars.")}
    assert homes == {CLASSES[type(model).__name__]}


def private_table(seed, rows=80):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "account": rng.integers(10**8, 10**9, rows),
            "doctor": rng.choice([f"surname{k}" for k in range(12)], rows),
            "born": pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 9999, rows), "D"),
            "x": rng.random(rows),
        }
    )
    return X, 5 * abs(X["x"] - 0.4) + rng.normal(0, 0.05, rows)


def numbers_in(data):
    """Return every number of a file or a pickle, those in packed matrices too."""
    if data.startswith(b"{"):
        words = re.findall(r"[-\w.+/=]+", data.decode())
    else:
        words = [str(arg) for _, arg, _ in pickletools.genops(data)]
    found = set()
    for word in words:
        with suppress(ValueError):
            found.add(float(word))
        with suppress(ValueError):
            found.update(np.frombuffer(base64.b64decode(word)).tolist())
    return found


@pytest.mark.parametrize("options", [{}, {"n_bags": 3}, {"smooth": True}, {"search": "classic"}])
@pytest.mark.parametrize("seed", range(3))
def test_no_training_values_are_stored_but_knots_bounds_and_the_fill(seed, options, stored):
    X, y = private_table(seed)
    model = mars.MARSRegressor(max_final_terms=3, **options).fit(X, y)
    data, loaded = stored(model)
    assert {j for term in model.terms_ for j in term.columns} == {3}
    knots = {getattr(f, "knot", 0) for term in model.terms_ for f in term.factors}
    allowed = knots | {X["x"].min(), X["x"].max(), X["x"].quantile(interpolation="lower")}
    private = {*X["account"], *(X["born"] - pd.Timestamp(0)).dt.total_seconds(), *X["x"], *y}
    assert knots - {0} <= numbers_in(data) & private <= allowed
    assert b"surname" not in data
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_allclose(*(m.contributions(X)["x"] for m in (loaded, model)), atol=2e-3)
    assert_allclose(*(m.anova()["std"] for m in (loaded, model)), rtol=2e-3)
    assert loaded.column_summary_.median[3] == model.column_summary_.median[3]


def test_the_moments_of_a_few_rows_do_not_give_them_away(path):
    """Two tables differ only in two rows between the same knots, whose sum is the same."""
    model, saved = mars.MARSRegressor(forced_terms=[(0, "above", 40), (0, "above", 50)]), []
    for pair in [41.0, 49.0], [44.0, 46.0]:
        x = np.r_[np.arange(41.0), pair, np.arange(50.0, 70)]
        model.set_params(max_terms=3).fit(x[:, None], x)
        fit = json.loads(saved_text(model, path))["estimator"]["fit"]
        saved.append(np.array(fit["training"]["columns"][0]["quadrature"], float))
        parts = (m.contributions(x[:, None])["x0"] for m in (mars.load(path), model))
        assert_allclose(*parts, atol=1e-9)  # they need only the means
    assert_allclose(*saved, atol=1e-12)


def test_a_pickle_keeps_the_types_of_labels():
    X, days = np.arange(40.0)[:, None], pd.date_range("2020-01-01", periods=2, tz="Europe/Paris")
    for labels in np.array([b"a", b"b"]), np.array(list(days), object):
        model = mars.MARSClassifier().fit(X, labels.repeat(20))
        assert repr(pickle.loads(pickle.dumps(model)).predict(X)) == repr(model.predict(X))


def test_an_unused_column_has_only_a_name_and_a_kind(path):
    X, y = private_table(0)
    X.loc[::7, "born"] = None
    model = mars.MARSRegressor(max_final_terms=3).fit(X, y)
    fit = json.loads(saved_text(model, path))["estimator"]["fit"]
    assert fit["model"]["table"]["columns"][1] == {"name": "doctor", "kind": "category"}
    assert fit["model"]["equation"]["inputs"][:3] == fit["training"]["columns"][:3] == [{}] * 3
    new, loaded = X[:1].assign(account=1, doctor="other", x=7), mars.load(path)
    assert model.is_outside(new, by_feature=True).tolist() == [[True, True, False, True]]
    assert loaded.is_outside(new, by_feature=True).tolist() == [[False, False, False, True]]
    with pytest.raises(ValueError, match="does not use column 'account'"):
        loaded.segments("account")


def test_the_rounding_errors_of_an_exact_fit_bring_in_no_column():
    for seed in range(100):
        X, _ = private_table(seed)
        data = pickle.dumps(mars.MARSRegressor().fit(X, 5 * X["x"]))
        assert b"surname" not in data and not numbers_in(data) & set(X["account"])


def test_the_noise_alone_does_not_bring_in_a_column_of_names(stored):
    rng = np.random.default_rng(0)
    person, x = np.arange(1000) // 10, rng.random(1000)
    X = pd.DataFrame({"name": [f"surname{k}" for k in person], "x": x, "z": rng.random(1000)})
    signs = np.tile([1, -1], 500)  # so that no one's mean stands out
    y = 50 * x + signs * (1 + 3 * X["z"] + 4 * (person < 30))
    model = mars.MARSRegressor(max_degree=1).fit(X, y)
    data, loaded = stored(model)
    assert b"surname" not in data
    narrow, wide = np.diff(loaded.predict_interval(X[:2].assign(x=0.5, z=[0, 1]))).ravel()
    assert wide > 1.5 * narrow


def test_a_column_that_can_refuse_a_row_is_kept(stored):
    X, y = private_table(0)
    _, loaded = stored(mars.MARSRegressor(extrapolation={"doctor": "error"}).fit(X, y))
    with pytest.raises(ValueError, match="'doctor', outside"):
        loaded.predict(X.assign(doctor="other"))


def test_the_size_of_a_file_follows_the_terms_that_predict(stored):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 8))
    y = abs(X[:, 0] - 0.5) + X[:, 1] + rng.normal(0, 0.1, 1000)
    few, many = (mars.MARSRegressor(max_terms=k, max_final_terms=4).fit(X, y) for k in (9, 99))
    assert len(stored(many)[0]) < len(stored(few)[0]) + 90 * 6 * 25  # three figures a size and pass


def test_a_stored_model_keeps_its_smaller_sizes_and_a_copy_keeps_all(stored):
    model = fitted("mars")[0]
    loaded, larger = stored(model)[1], model.n_terms_ + 1
    for size in range(1, larger):
        assert_same(*(m.with_size(size).predict_interval(NEW_ROWS) for m in (loaded, model)))
    assert_array_equal(loaded.forward_path_.gcv, model.forward_path_.gcv)
    with pytest.raises(ValueError, match="Call with_size before saving"):
        loaded.with_size(larger)
    assert stored(model.with_size(larger))[1].n_terms_ == larger
    for duplicate in copy.copy, copy.deepcopy:
        assert duplicate(model).with_size(larger).n_terms_ == larger


def test_a_search_goes_on_after_loading(stored):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (100, 3))
    model = mars.SymbolicRegressor(max_evaluations=300, random_state=0, warm_start=True)
    loaded = stored(model.fit(X, X[:, 0] * X[:, 1]))[1]
    assert loaded.population_ and not any(
        "x2" in f.text(["", "", "x2"]) for f in loaded.population_
    )
    assert loaded.fit(X, X[:, 0] * X[:, 1]).n_evaluations_ > model.n_evaluations_


def test_estimators_in_parameters_and_the_choice_of_output_are_saved(path):
    first, numbers = fitted("formula")
    y, given = first.predict(numbers), [first, mars.FormulaRegressor("a*x")]
    mars.SymbolicRegressor(initial_models=given, max_evaluations=20).fit(numbers, y).save(path)
    fitted_one, unfitted = mars.load(path).initial_models
    assert predictions(fitted_one) == predictions(first) and unfitted.formula == "a*x"
    mars.MARSRegressor().set_output(transform="pandas").fit(numbers, y).save(path)
    assert isinstance(mars.load(path).transform(numbers), pd.DataFrame)


class Answer(enum.Enum):
    NO, YES = range(2)


@dataclass(frozen=True)
class OwnFamily(Gamma):
    pass


class OwnRegressor(mars.MARSRegressor):
    def fit(self, X, y):
        super().fit(X, y)
        self.seen_, self.stop_reason_ = len(y), "mine"
        return self


def test_users_own_classes_pickle_but_do_not_save(path):
    X = np.linspace(0, 1, 60)[:, None]
    y, labels = 2 + np.sin(6 * X[:, 0]), [Answer(int(x > 0.5)) for x in X[:, 0]]
    own = OwnRegressor().fit(X, y)
    others = mars.MARSRegressor(family=OwnFamily()).fit(X, y), mars.MARSClassifier().fit(X, labels)
    for model in own, *others:
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
        with pytest.raises(TypeError, match=r"test_storage\.\w+ cannot be saved"):
            model.save(path)
    loaded = pickle.loads(pickle.dumps(make_pipeline(StandardScaler(), own)))[-1]
    assert (type(loaded), loaded.seen_, loaded.stop_reason_) == (OwnRegressor, 60, "mine")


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
        (json.dumps(document | {"version": files.VERSION + 1}), "newer.*upgrade"),
        (json.dumps(document).replace('"x"', '"y"'), "checksum"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            mars.load(path)
    shadowing = copy.deepcopy(document["estimator"])
    shadowing["attributes"]["predict"] = 1
    later = copy.deepcopy(document["estimator"])
    later["fit"]["model"]["family"]["kind"] = "from_the_future"
    for content, message in [
        (shadowing | {"class": "collections.OrderedDict"}, "unknown class"),
        (later, "newer.*unknown kind 'from_the_future'"),
        (shadowing, "'predict' is not an attribute"),
        ({}, "no fitted estimator"),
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
    spots = list(places(document["estimator"]["fit"]["model"]))
    junk = [None, -1, 0, 7, 2**31, -(2**63), 10**30, 1e308, "", "pow", "int8", [], [[]], {}, True]
    junk.append("nan")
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
