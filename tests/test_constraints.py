"""The search keeps to what the constraints allow, and bad constraints are refused by name."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mars
from mars import MARSClassifier, MARSRegressor
from mars.terms import Hinge, Linear, Missing, Subset, Tent, Term

SEARCHES = pytest.mark.parametrize("search", ["penalized", "classic"])


@pytest.fixture(scope="module")
def numbers():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (500, 5)), columns=list("abcde"))
    a, b, c, d, _ = X.to_numpy().T
    f = np.exp(a) + np.abs(b - 0.3) + c + d + 2 * (a * b + c * d + a * c + a * b * c)
    return X, f + 2 * np.maximum(a, 0) * np.maximum(d, 0) + 0.1 * rng.normal(size=len(X))


@pytest.fixture(scope="module")
def mixed():
    rng, rows = np.random.default_rng(1), 500
    X = pd.DataFrame(
        {
            "age": np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(20, 70, rows)),
            "town": rng.choice(["p", "q", "r"], rows),
            "size": pd.Categorical(rng.choice(list("SML"), rows), list("SML"), ordered=True),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.uniform(0, 90, rows), "D"),
            "hour": rng.uniform(0, 24, rows),
            "flag": rng.random(rows) < 0.5,
        }
    )
    return X, rng.normal(size=rows)


def factors_on(model, column):
    return {f for term in model.terms_ for f in term.factors if f.column == column}


def products(model):
    names, sources = model.feature_names_in_, model.model_.schema.sources
    joined = (sources(term.columns) for term in (*model.terms_, *model.forward_path_.terms))
    return {"".join(sorted(names[columns])) for columns in joined if len(columns) > 1}


@SEARCHES
def test_linear_features_get_no_hinge(numbers, search):
    for given in ["a", 1], [True, True, False, False, False]:
        model = MARSRegressor(linear_features=given, search=search).fit(*numbers)
        assert {type(f) for j in (0, 1) for f in factors_on(model, j)} == {Linear}
        assert "ab" in products(model)


def test_all_linear_and_additive_is_least_squares(numbers):
    X, y = numbers[0][list("acd")], numbers[1]
    model = MARSRegressor(max_degree=1, linear_features=list("acd"), prior=None).fit(X, y)
    B = np.column_stack([np.ones(len(X)), X])
    np.testing.assert_allclose(model.predict(X), B @ np.linalg.lstsq(B, y)[0])


@SEARCHES
@pytest.mark.parametrize("options", [{}, {"monotonic_cst": {"a": 1}}, {"smooth": True}], ids=str)
def test_given_knots_are_the_only_ones(numbers, search, options):
    knots = {"a": [0.5, -0.25, 99], "b": 0.3, "c": []}
    model = MARSRegressor(knots=knots, search=search, **options).fit(*numbers)
    used = [{f.knot for f in factors_on(model, j) if hasattr(f, "knot")} for j in range(3)]
    assert set() < used[0] <= {0.5, -0.25}
    assert used[1:] == [{0.3}, set()]


@pytest.mark.parametrize(
    "knot",
    ["2020-02-01", dt.date(2020, 2, 1), pd.Timestamp("2020-02-01"), np.datetime64("2020-02-01")],
)
def test_knots_are_written_as_the_column_is(mixed, knot):
    X, _ = mixed
    days = (X["day"] - pd.Timestamp("2020-02-01")).dt.total_seconds() / 86400
    y = days.clip(lower=0) + 20 * (X["size"] == "L")
    model = MARSRegressor(knots={"day": [knot], "size": ["M"]}).fit(X, y)
    assert "2020-02-01" in model.summary()
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)


@pytest.mark.parametrize(
    "period", [dt.timedelta(days=1), np.timedelta64(24, "h"), pd.Timedelta("1D")]
)
def test_dates_take_a_timedelta_as_their_period(mixed, period):
    X = mixed[0][["day"]]
    y = np.cos(2 * np.pi * (X["day"].dt.hour + X["day"].dt.minute / 60) / 24)
    model = MARSRegressor(cyclic_features={"day": period}).fit(X, y + 0.05 * mixed[1])
    assert model.score(X + pd.Timedelta(days=1000), y) > 0.99


def test_a_cycle_takes_given_knots_and_missing_values():
    hour = np.tile(np.append(np.arange(24.0), np.nan), 8)
    y = np.nan_to_num(np.interp(hour, [0, 6, 18, 24], [1, 0, 3, 1]), nan=7)
    model = MARSRegressor(cyclic_features={0: 24}, knots={0: [30, -6]}).fit(hour[:, None], y)
    assert factors_on(model, 0) == {Tent(0, 6, 24), Tent(0, 18, 24), Missing(0)}
    np.testing.assert_allclose(model.predict(hour[:, None]), y, atol=1e-5)


@SEARCHES
@pytest.mark.parametrize(
    ("options", "permitted"),
    [
        ({"interaction_cst": [["a", "b"]]}, "ab cd ce de cde"),
        ({"interaction_cst": [{0, 1}, ("a", "c"), ["d"], ["e"]]}, "ab ac"),
        ({"interaction_cst": "no_interactions"}, ""),
        ({"interaction_cst": "pairwise"}, "ab ac ad ae bc bd be cd ce de"),
        ({"forbidden_interactions": [("a", "c", "e"), ("b", "d")]}, "ab ad bc cd be de"),
        ({"interaction_cst": [list("abc")], "forbidden_interactions": [[0, 2]]}, "ab bc de"),
    ],
    ids=str,
)
def test_only_permitted_interactions_enter(numbers, search, options, permitted):
    found = products(
        MARSRegressor(max_degree=3, max_terms=25, search=search, **options).fit(*numbers)
    )
    assert found <= set(permitted.split())
    assert found >= set(permitted.split()) & {"ab", "cd", "ac"}


def test_a_forbidden_pair_does_not_hide_a_permitted_one():
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.uniform(-1, 1, (1000, 20)), columns=list("abcdefghijklmnopqrst"))
    y = 1.5 * X["a"] * X["b"] + X["c"] * X["d"] + 0.05 * rng.normal(size=len(X))
    model = MARSRegressor(forbidden_interactions=[["a", "b"]]).fit(X, y)
    assert "cd" in products(model)
    assert "ab" not in products(model)


FORCED = {
    "age": "age",
    "h(age - 40)": ("age", "above", 40),
    "h(2020-02-01 - day)": ("day", "below", "2020-02-01"),
    "h(size - M)": ("size", "above", "M"),
    "[town in {p, r}]": ("town", "in", ["p", "r"]),
    "[flag = True]": "flag",
    "[age is missing]": ("age", "is", None),
    "tent(hour, 8)": ("hour", "peak", 8),
    "age * [town = q]": ["age", ("town", "is", "q")],
}


@pytest.mark.parametrize("kind", [MARSRegressor, MARSClassifier])
@pytest.mark.parametrize(
    "options",
    [{}, {"pruning": "cv"}, {"search": "classic"}, {"n_bags": 2}, {"monotonic_cst": {"age": 1}}],
    ids=str,
)
def test_forced_terms_stay_though_they_explain_nothing(mixed, kind, options):
    X, y = mixed
    model = kind(forced_terms=list(FORCED.values()), cyclic_features={"hour": 24}, **options)
    assert set(FORCED) <= set(model.fit(X, (y > 0) * 1).get_feature_names_out())


def test_forced_terms_alone_are_least_squares(mixed, tmp_path):
    X, y = mixed[0].dropna(), mixed[1][mixed[0]["age"].notna()]
    forced = ["day", ["age", "hour"], ("town", "is", "q"), ["hour", "age"], ["day", "flag"]]
    model = MARSRegressor(forced_terms=forced, max_terms=5, prior=None).fit(X, y)
    days = (X["day"] - X["day"].min()).dt.total_seconds() / 86400
    columns = [np.ones(len(X)), days, X["age"] * X["hour"], X["town"] == "q", days * X["flag"]]
    B = np.column_stack(columns).astype(float)
    np.testing.assert_allclose(model.predict(X), B @ np.linalg.lstsq(B, y)[0], atol=1e-8)
    (subset,) = factors_on(model, 1)
    assert subset.values[3] == pytest.approx((X["town"] == "q").mean())  # for an unseen town
    model.save(tmp_path / "model.json")
    again = clone(mars.load(tmp_path / "model.json")).fit(X, y)
    np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.parametrize("smooth", [False, True])
def test_another_models_terms_can_be_forced(numbers, smooth):
    X, y = numbers
    first = MARSRegressor(smooth=smooth).fit(X, y)
    second = MARSRegressor(forced_terms=first.terms_, max_terms=first.n_terms_, smooth=smooth)
    assert second.fit(X, -y).terms_ == first.terms_
    np.testing.assert_allclose(second.predict(X), -first.predict(X), atol=1e-6)


@SEARCHES
@pytest.mark.parametrize("seed", range(3))
def test_hierarchy_takes_simpler_terms_first(numbers, search, seed):
    X, y = (part[seed * 100 :] for part in numbers)
    model = MARSRegressor(hierarchy=True, search=search, max_degree=2 + seed % 2, max_terms=40)
    entered = {frozenset()}
    for term in model.fit(X, y).forward_path_.terms[1:]:
        shape = frozenset((f.column, getattr(f, "knot", None)) for f in term.factors)
        for column, knot in shape:
            straightened = set() if knot is None else {(column, None)}
            assert shape - {(column, knot)} | straightened in entered
        entered.add(shape)
    assert any(len(shape) > 1 and any(knot for _, knot in shape) for shape in entered)
    assert model.score(X, y) > 0.8


def test_hierarchy_works_with_levels_cycles_and_missing_values(mixed):
    X, noise = mixed
    y = np.abs(X["age"].fillna(90) - 40) / 9 * (1 + (X["town"] == "p")) + np.cos(X["hour"] / 3.82)
    model = MARSRegressor(hierarchy=True, cyclic_features={"hour": 24}).fit(X, y + 0.1 * noise)
    assert model.score(X, y) > 0.98
    on_age = [t.factors[0] for t in model.forward_path_.terms if t.columns == (0,)]
    kinds = [type(factor) for factor in on_age]
    assert kinds.index(Linear) < kinds.index(Hinge)


@SEARCHES
def test_a_penalty_on_new_variables_picks_one_of_several_copies(search):
    rng = np.random.default_rng(3)
    x = rng.uniform(0, 1, 600)
    X, y = (
        x[:, None] + 0.002 * rng.normal(size=(600, 4)),
        np.sin(9 * x) + 0.2 * rng.normal(size=600),
    )
    models = [MARSRegressor(1, new_variable_penalty=p, search=search).fit(X, y) for p in (0, 20)]
    free, charged = ({j for term in model.terms_ for j in term.columns} for model in models)
    assert len(charged) == 1
    assert (len(free) > 1) == (search == "classic")  # the default search knows a copy anyway
    assert models[1].score(X, y) > models[0].score(X, y) - 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"linear_features": ["height"]}, "linear_features has 'height'"),
        ({"linear_features": "town"}, "'town'.*unordered"),
        ({"monotonic_cst": {"town": 1}}, "'town'.*unordered"),
        ({"monotonic_cst": {"age": 2}}, "-1, 0 or 1 for column 'age'"),
        ({"monotonic_cst": {"age": "up"}}, "-1, 0 or 1"),
        ({"monotonic_cst": {"age": 1, 0: -1}}, "'age' twice"),
        ({"monotonic_cst": [1, 0]}, "2 values, but X has 6"),
        ({"monotonic_cst": 1}, "monotonic_cst must be a dict"),
        ({"cyclic_features": ["hour"]}, "dict of columns and periods"),
        ({"cyclic_features": {"hour": 0}}, "positive number"),
        ({"cyclic_features": {"hour": np.nan}}, "positive number"),
        ({"cyclic_features": {"hour": dt.timedelta(1)}}, "positive number"),
        ({"cyclic_features": {"day": 7}}, "positive timedelta"),
        ({"cyclic_features": {"size": 2}}, "3 levels"),
        ({"cyclic_features": {"hour": 24}, "monotonic_cst": {"hour": 1}}, "'hour' is in both"),
        ({"cyclic_features": {"hour": 24}, "linear_features": ["hour"]}, "'hour' is in both"),
        ({"knots": {"age": [40]}, "linear_features": ["age"]}, "'age' is in both"),
        ({"knots": {"age": [np.nan]}}, "not a finite value"),
        ({"knots": {"age": ["old"]}}, "'age' cannot hold"),
        ({"knots": {"day": [3]}}, "'day' cannot hold"),
        ({"knots": {"size": ["XL"]}}, "'XL', which is not a level"),
        ({"knots": {"town": ["p"]}}, "unordered"),
        ({"interaction_cst": ["age", "hour"]}, "list of groups"),
        ({"interaction_cst": "all"}, "'pairwise'"),
        ({"forbidden_interactions": [["age"]]}, "at least two"),
        ({"forbidden_interactions": [["age", 9]]}, "has 9"),
        ({"hierarchy": "yes"}, "hierarchy must be"),
        ({"forced_terms": 3.5}, "list of terms"),
        ({"forced_terms": ["town"]}, "unordered"),
        ({"forced_terms": [("age", ">", 40)]}, "'above'"),
        ({"forced_terms": [("age", "in", [40])]}, "not an unordered"),
        ({"forced_terms": [("age", "above", [30, 40])]}, "one knot"),
        ({"forced_terms": [("town", "in", ["z"])]}, "'z', which is not a level"),
        ({"forced_terms": [("town", "in", [])]}, "no levels"),
        ({"forced_terms": [["age", "age"]]}, "only once"),
        ({"forced_terms": [("hour", "peak", 3)]}, "cyclic_features"),
        ({"forced_terms": ["hour"], "cyclic_features": {"hour": 24}}, "'peak'"),
        ({"forced_terms": [("age", "above", 40)], "linear_features": "age"}, "no hinge"),
        ({"forced_terms": [["age", "hour"]], "max_degree": 1}, "max_degree of at least 2"),
        ({"forced_terms": ["age", "hour"], "max_terms": 2}, "max_terms of at least 3"),
        ({"forced_terms": [["age", "hour"]], "interaction_cst": [["age"]]}, "rules out"),
        ({"forced_terms": [Term((Linear(9),))]}, "has 9"),
        ({"forced_terms": [Term((Linear(-1),))]}, "has -1, but a Term numbers"),
        ({"forced_terms": [Term((Subset(1, (1.0, 0.0, 0.5, 0.5)),))]}, "other levels"),
    ],
    ids=str,
)
def test_bad_constraints_are_refused_by_cause(mixed, options, cause):
    with pytest.raises(ValueError, match=cause):
        MARSRegressor(**options).fit(*mixed)
