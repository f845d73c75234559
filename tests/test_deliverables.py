"""Rating tables, scorecards, drift and the notes on columns, against direct calculations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from mars import GMDHRegressor, MARSClassifier, MARSRegressor


@pytest.fixture(scope="module")
def portfolio():
    rng = np.random.default_rng(0)
    rows = 8000
    X = pd.DataFrame({"age": rng.integers(18, 85, rows), "value": rng.lognormal(9.5, 0.6, rows)})
    X = X.assign(area=rng.choice(list("ABC"), rows, p=[0.2, 0.5, 0.3]), male=rng.random(rows) < 0.4)
    eta = 0.08 * np.maximum(30 - X.age, 0) * (1 + X.male) + 0.4 * np.log(X.value / 1e4)
    eta += 0.5 * (X.area == "C")
    X.loc[rng.random(rows) < 0.05, "value"] = np.nan
    exposure = rng.uniform(0.1, 1, rows)
    claims = rng.poisson(exposure * np.exp(eta))
    model = MARSRegressor(family="poisson", max_degree=2).fit(X, claims, offset=np.log(exposure))
    return model, X, exposure, rng.random(rows) < expit(eta - 1)


def looked_up(table, X, column):
    """Return each component's entry for each row, read from the table as a clerk would."""
    table, bands = pd.DataFrame(table), {}
    for name in X.columns.intersection(table.feature):
        own, bands[name] = table[table.feature == name], X[name].astype(str).to_numpy(object)
        for row in own.dropna(subset="start").itertuples():
            bands[name][X[name].between(row.start, row.end, "left")] = row.band
        bands[name][X[name].isna()] = "(missing)"
    entries = [np.full(len(X), table[column][0])]
    for name, own in table[1:].groupby("feature"):
        cells = map(" × ".join, zip(*(bands[part] for part in name.split(" × ")), strict=True))
        entries.append(own.set_index("band")[column][list(cells)].to_numpy())
    return np.array(entries)


def test_the_product_of_relativities_departs_from_the_model_as_the_table_says(portfolio):
    model, X, exposure, _ = portfolio
    table, coarse = model.rating_table(X, exposure), model.rating_table(X, exposure, bands=2)
    gaps = np.abs(looked_up(table, X, "relativity").prod(axis=0) / model.predict(X, 0.0) - 1)
    assert table.mean_departure == pytest.approx(np.average(gaps, weights=exposure))
    assert table.max_departure == pytest.approx(gaps.max())
    assert table.mean_departure < 0.05 < coarse.mean_departure
    assert "age × male" in table["feature"] and f"{table.mean_departure:.1%}" in repr(table)
    assert_allclose(pd.DataFrame(table).groupby("feature").exposure.sum(), exposure.sum())
    edges = table["start"][table["feature"] == "age"][1:]
    assert (edges == edges.round()).all()


def test_a_relativity_is_the_contrast_with_the_most_exposed_level(portfolio):
    model, X, exposure, _ = portfolio
    table = pd.DataFrame(model.rating_table(X, exposure, level=0.9))
    areas = table[table.feature == "area"].set_index("band")[["relativity", "low", "high"]]
    assert areas.loc["B"].tolist() == [1, 1, 1]
    row = X[:1].assign(age=55, value=14_000.0, male=False)
    contrast = model.contrast(row.assign(area="C"), row.assign(area="B"), 0.9)
    assert_allclose(areas.loc["C"], np.asarray(contrast)[0, 3:], rtol=0.02)


def test_a_scorecard_doubles_the_odds_at_its_points(portfolio):
    _, X, _, bad = portfolio
    model = MARSClassifier(max_degree=1).fit(X, bad)
    card = model.rating_table(X, points=(500, 10, 40), bands=30)
    scores = looked_up(card, X, "points").sum(axis=0)
    exact = 500 + 40 * np.log2(np.exp(-model.decision_function(X)) / 10)
    assert card["points"].dtype.kind == "i" and np.abs(scores - exact).mean() < 2
    short, long = (model.rating_table(X, points=each) for each in (20, (600, 50, 20)))
    assert_allclose(short["points"], long["points"])


def test_entries_add_up_under_the_identity_link():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 3, (2000, 3)), columns=list("abc"))
    model = MARSRegressor(max_degree=3).fit(X, 4 * X.a * X.b * X.c + X.a + rng.normal(size=2000))
    table = model.rating_table(X)
    assert "a × b × c" in table["feature"]
    assert_allclose(looked_up(table, X, "relativity").sum(axis=0), model.predict(X), atol=1e-8)


def test_the_base_is_the_mean_of_a_time_and_the_odds_at_the_first_threshold():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": rng.integers(30, 33, 900)})
    times = MARSRegressor(family="lognormal").fit(X, rng.lognormal(X.dose - 30.0))
    assert_allclose(looked_up(times.rating_table(X), X, "relativity").prod(0), times.predict(X))
    grades = MARSClassifier(ordered=True).fit(X, np.digitize(rng.logistic(X.dose), [30, 32]))
    odds = looked_up(grades.rating_table(X), X, "relativity").prod(axis=0)
    assert_allclose(1 / (1 + odds), grades.predict_proba(X)[:, 0])


def test_a_page_holds_more_tables_and_survives_a_constant_model(portfolio):
    _, X, exposure, _ = portfolio
    model = pickle.loads(pickle.dumps(MARSRegressor().fit(X[:50], np.ones(50))))
    page = model.to_html(X[:50], exposure[:50], tables={"<Rates>": model.rating_table(X)})
    assert "<h2>&lt;Rates&gt;</h2>" in page and "(base)" in page and "<h2>Effects" not in page


def test_a_table_that_cannot_be_made_is_refused(portfolio):
    model, X, _, bad = portfolio
    with pytest.raises(ValueError, match="needs a model of odds"):
        model.rating_table(X, points=20)
    with pytest.raises(ValueError, match="bands must be"):
        model.rating_table(X, bands=1)
    with pytest.raises(ValueError, match="points must be"):
        MARSClassifier().fit(X[:300], bad[:300]).rating_table(X, points="many")
    with pytest.raises(ValueError, match="needs one equation"):
        MARSClassifier().fit(X[["age"]][:300], X.area[:300]).rating_table(X)


def test_drift_shows_what_has_become_of_each_column(portfolio):
    model, X, *_ = portfolio
    same = pd.DataFrame(model.drift(X)).set_index("feature")
    assert_allclose(same.missing, same.training_missing)
    assert_allclose(same[["unseen", "out_of_range", "effect_shift"]], 0, atol=0.01)
    assert_allclose(same.effect_std, same.training_effect_std, rtol=0.05)
    new = X.assign(value=np.nan, age=X.age + 10, area=X.area.replace("A", "Z"))
    for each in model, pickle.loads(pickle.dumps(model)):
        found = pd.DataFrame(each.drift(new)).set_index("feature")
        assert found.missing["value"] == 1 and found.effect_std["value"] < 1e-9
        assert found.unseen["area"] == (X.area == "A").mean()
        assert found.out_of_range["age"] == (new.age > 84).mean()
        moved = np.log(model.predict(X.assign(age=new.age), 0.0) / model.predict(X, 0.0)).mean()
        assert found.effect_shift["age"] == pytest.approx(moved, abs=0.01)


def test_a_polynomial_has_drift_and_saves_nothing_of_an_unused_column():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    model = GMDHRegressor().fit(X, 2 * X[:, 0] + X[:, 1] ** 2 + rng.normal(size=600))
    loaded = pickle.loads(pickle.dumps(model))
    found = loaded.drift(X + np.array([1, 0, 5]))
    assert found["feature"].tolist() == ["x0", "x1"] and not loaded._result.column_summary.has(2)
    assert_allclose(found["effect_shift"], [2, 0], atol=0.1)
    assert "Left out: x2." in loaded.summary()


def test_the_summary_says_why_columns_were_left_out_and_points_out_a_leak():
    rng = np.random.default_rng(0)
    minutes = rng.uniform(0, 100, 500)
    X = pd.DataFrame({"minutes": minutes, "charge": 0.17 * minutes, "plan": 1})
    X = X.assign(note=np.nan, id=[f"c{k}" for k in range(500)], noise=rng.normal(size=500))
    model = MARSRegressor().fit(X, minutes + rng.normal(size=500))
    text = pickle.loads(pickle.dumps(model)).summary()
    assert text == model.summary()
    for phrase in (
        "missing: note.",
        "constant: plan.",
        "repeat: id.",
        "charge (of minutes)",
        "little: noise.",
    ):
        assert phrase in text
    assert f"minutes alone explains {model.rsq_:.1%} of the variance" in text
    assert "alone" not in MARSRegressor().fit(X, minutes + rng.normal(0, 20, 500)).summary()
