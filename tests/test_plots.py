"""Explanations, plots and displays of fitted estimators."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.preprocessing import scale

from mars import FormulaRegressor, GMDHRegressor, MARSClassifier, MARSRegressor, plot

ODD = "<script>$\\frac$ & тепло"


def table(rows=500, seed=0):
    rng = np.random.default_rng(seed)
    days, grade = rng.uniform(0, 400, rows), rng.integers(4, size=rows)
    X = pd.DataFrame(
        {
            ODD: rng.uniform(-2, 2, rows),
            "hour": rng.uniform(0, 48, rows),
            "date": pd.Timestamp("2020") + pd.to_timedelta(days, "D"),
            "shop": rng.choice(["<i>", "$b$", "c"], rows),
            "grade": pd.Categorical.from_codes(grade, list("DCBA"), ordered=True),
            "gaps": np.where(rng.random(rows) < 0.2, np.nan, rng.random(rows)),
            "noise": rng.random(rows),
        }
    )
    f = X[ODD].abs() * (1 + (X["shop"] == "<i>")) + np.sin(X["hour"] * np.pi / 12) + days / 200
    return X, (f + grade / 2 + X["gaps"].fillna(2)).to_numpy() + 0.2 * rng.normal(size=rows)


X, Y = table()
CASES = {
    "cyclic": (MARSRegressor(cyclic_features={"hour": 24}, pruning="cv", cv=3), Y, None),
    "smooth": (MARSRegressor(smooth=True, cyclic_features={"hour": 24}), Y, None),
    "monotone": (MARSRegressor(monotonic_cst={"date": 1, "grade": 1}), Y, None),
    "bagged": (MARSRegressor(n_bags=3), Y, None),
    "constant": (MARSRegressor(), np.ones(500), None),
    "gamma": (MARSRegressor(family="gamma"), np.exp(Y / 3), None),
    "responses": (MARSRegressor(), np.column_stack([Y, 100 * X["noise"] + Y]), 1),
    "binary": (MARSClassifier(), np.where(np.median(Y) < Y, "<b>", "low"), None),
    "classes": (MARSClassifier(), np.array(["a", "<b>", "c"])[np.digitize(Y, [3, 5])], "<b>"),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    estimator, y, output = CASES[request.param]
    return estimator.fit(X, y), y, output


@pytest.fixture(scope="module")
def model():
    return MARSRegressor().fit(X, Y)


def axes(**options):
    return Figure().add_subplot(**options)


def curves(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def test_every_kind_of_model_is_explained(case):
    model = case[0]
    new = table(seed=1)[0].assign(**{ODD: np.linspace(-50, 50, 500)})
    eta = model.model_.linear_predictor(model.model_.schema.encode(new)).reshape(500, -1)
    parts = model.contributions(new)
    reports = parts.values() if eta.shape[1] > 1 else [parts]
    np.testing.assert_allclose(np.transpose([np.sum(r, axis=1) for r in reports]), eta, atol=1e-8)
    ranking = model.importances()
    assert ranking["variance"].sum() == pytest.approx(float(model.n_terms_ > 1))
    assert model.anova()["n_terms"].sum() == (model.n_terms_ - 1) * eta.shape[1]
    assert np.isfinite(model.segments()["effect"]).all()


def test_every_kind_of_model_has_gradients(case):
    model, _, output = case
    new, found = table(seed=1)[0], model.gradients(table(seed=1)[0])
    predict = getattr(model, "predict_proba", model.predict)
    place = list(found).index(output) if output else -1
    for name, step, size in ("hour", 1e-6, 1e-6), ("date", pd.Timedelta(seconds=1), 1):
        up, down = (predict(new.assign(**{name: new[name] + h})) for h in (step, -step))
        expected = (up - down).reshape(500, -1)[:, place] / (2 * size)
        slopes = (found[output] if output else found)[name]
        np.testing.assert_allclose(slopes, expected, rtol=1e-4, atol=1e-12 / size)


def test_every_kind_of_model_is_plotted(case):
    model, y, output = case
    panels = Figure().subplots(3, 4).ravel()
    model.plot_effects(X, y, features=list(X), output=output, ax=panels[:7])
    model.plot_effect("shop", X, level=None, output=output, ax=panels[7])
    model.plot_surface(ODD, "date", output=output, ax=panels[8])
    model.plot_surface("grade", "hour", output=output, ax=panels[9])
    model.plot_paths(X, y, ax=panels[10])
    model.plot_residuals(X, y, feature="shop", output=output, ax=panels[11])
    assert all(panel.has_data() and panel.get_xlabel() for panel in panels)


def test_names_stay_text_in_the_notebook(case):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(case[0]._repr_mimebundle_()["text/html"] + case[0].segments()._repr_html_())
    assert "table" in tags and not tags & {"script", "i"}


def test_names_stay_text_in_plots(model):
    left, right = Figure().subplots(1, 2)
    model.plot_surface(ODD, "shop", ax=left)
    model.plot_effect("date", ax=right).figure.draw_without_rendering()
    assert left.get_xlabel().replace("\\$", "$") == ODD
    assert "2020-07-01" in [label.get_text() for label in right.get_xticklabels()]


def test_effect_and_band_of_one_feature_are_the_models_own():
    x = X[[ODD]].to_numpy()
    model = MARSRegressor(max_final_terms=4).fit(x, np.abs(x[:, 0]) + X["noise"])
    ax = model.plot_effect(0, level=0.9, ax=axes())
    grid, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, model.predict(grid[:, None]))
    bounds = model.predict_interval(grid[:, None], 0.9, kind="mean")
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((bounds.min(), bounds.max()))


def test_surface_of_two_features_is_the_prediction():
    two = X[[ODD, "shop"]]
    model = MARSRegressor().fit(two, X[ODD] * (X["shop"] == "c"))
    heights = model.plot_surface(ODD, "shop", ax=axes()).collections[0].get_array()
    corners = pd.DataFrame({ODD: X[ODD].max(), "shop": sorted(set(X["shop"]))})
    np.testing.assert_allclose(heights[:, -1], model.predict(corners), atol=1e-9)
    assert model.plot_surface(0, 1, ax=axes(projection="3d")).get_zlabel() == "y"


@pytest.mark.parametrize("name", ["cyclic", "responses"])
def test_held_out_error_on_the_training_rows_is_the_training_error(name):
    estimator, y, _ = CASES[name]
    unbounded = clone(estimator).set_params(extrapolation="linear")
    found = curves(unbounded.fit(X, y).plot_paths(X, y, ax=axes()))
    for stage in "forward", "backward":
        np.testing.assert_allclose(found[f"held out, {stage}"], found[f"training, {stage}"], 1e-6)


def test_importances_follow_the_pruning_path(model):
    ranking, path = pd.DataFrame(model.importances()).set_index("feature"), model.backward_path_
    gains = np.zeros((2, X.shape[1]))
    for size in range(2, len(model.terms_) + 2):
        used = model.model_.schema.sources(j for term in path.terms[:size] for j in term.columns)
        gains[:, used] += [[1], [path.rss[size - 2] - path.rss[size - 1]]]
    assert ranking["n_subsets"][list(X)].tolist() == gains[0].tolist()
    np.testing.assert_allclose(ranking["rss"][list(X)], 100 * np.sqrt(gains[1] / gains[1].max()))
    assert ranking.index[0] == ODD and ranking.index[-1] == "noise"


def test_anova_matches_refits_and_independent_rows():
    model = MARSRegressor(search="classic", max_terms=21).fit(X, Y)
    rng, basis = np.random.default_rng(0), model.transform(X)
    rows = pd.DataFrame({name: X[name].array[rng.integers(500, size=50_000)] for name in X})
    values, path = model.contributions(rows, by="component"), model.backward_path_
    costs = np.diff(path.complexity[: model.n_terms_])
    for row in pd.DataFrame(model.anova()).itertuples():
        assert row.std == pytest.approx(values[row.component].std(), rel=0.1)
        kept = [" × ".join(X.columns[sorted(t.columns)]) != row.component for t in model.terms_]
        rss = np.linalg.lstsq(np.column_stack([np.ones(500), scale(basis[:, kept])]), Y)[1][0]
        assert row.gcv_without == pytest.approx(rss * 500 / (499 - costs[kept].sum()) ** 2)


def test_selectors_find_the_features_that_matter():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(300, 6))
    y = np.abs(inputs[:, 1]) + inputs[:, 4] + 0.1 * rng.normal(size=300)
    for selector in RFE(MARSRegressor(), n_features_to_select=2), SelectFromModel(MARSRegressor()):
        assert selector.fit(inputs, y).get_support(indices=True).tolist() == [1, 4]


def test_trees_and_residuals_of_formulas():
    x = X[["noise"]]
    formula = FormulaRegressor("a*exp(noise)", start={"a": 1}).fit(x, 2 * np.exp(x["noise"]))
    labels = sorted(text.get_text() for text in plot.tree(formula, ax=axes()).texts)
    assert labels == ["2", "exp", "noise", "×"]
    polynomial = GMDHRegressor().fit(x, Y)
    points = plot.residuals(polynomial, x, Y, ax=axes()).collections[0].get_offsets()
    np.testing.assert_allclose(points.sum(axis=1), Y)


def test_unclear_requests_are_refused():
    with pytest.raises(NotFittedError):
        MARSRegressor().anova()
    assert not hasattr(MARSRegressor(), "feature_importances_")
    estimator, y, _ = CASES["classes"]
    with pytest.raises(ValueError, match="output must be one of"):
        estimator.fit(X, y).plot_effect("hour", ax=axes())
    with pytest.raises(ValueError, match="not one of the model's classes"):
        estimator.plot_paths(X, np.full(500, "z"), ax=axes())


def test_effects_name_the_response_as_the_summary_does():
    X = np.linspace(0, 2, 100)[:, None]
    y = pd.Series(np.random.default_rng(0).poisson(np.exp(1 + X[:, 0])), name="claims")
    model = MARSRegressor(family="poisson").fit(X, y)
    assert model.plot_effect(0).get_ylabel() == "log(claims)"
    both = MARSRegressor().fit(X, pd.DataFrame({"claims": y, "cost": 2 * y}))
    assert both.plot_effect(0, output="cost").get_ylabel() == "cost"
