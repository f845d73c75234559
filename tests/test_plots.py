"""Explanations, plots and displays of fitted estimators."""

import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.preprocessing import scale

from mars import FormulaRegressor, GMDHRegressor, MARSClassifier, MARSRegressor, plot
from mars.plot.bins import bins_of
from mars.plot.survival import kaplan_meier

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


# Actual against expected


def claims(rows=1500, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.uniform(18, 80, rows), "area": rng.choice(list("abc"), rows)})
    years, weight = rng.lognormal(0, 1, rows), rng.uniform(0.5, 2, rows)
    y = rng.poisson(years * np.exp(1 - X["age"] / 30 + (X["area"] == "a") / 2))
    return X, y, weight, years


@pytest.fixture(scope="module")
def frequency():
    X, y, weight, years = claims()
    return MARSRegressor(family="poisson").fit(X, y, weight, np.log(years))


def bands(ax):
    """Read back a plot of lift or of actual against expected."""
    ends = np.array([segment[:, 1] for segment in ax.collections[0].get_segments()])
    exposure = ax.child_axes[0].patches[0].get_data().values[::2]
    found = {name: curves(ax)[name] for name in ("actual", "expected")}
    found |= {"low": ends[:, 0], "high": ends[:, 1], "exposure": exposure}
    return pd.DataFrame(found, [label.get_text() for label in ax.get_xticklabels()])


def points(ax, place=0):
    """Return the expected and actual values of one curve in a calibration plot."""
    return np.asarray(ax.collections[2 * place + 1].get_offsets()).T


def slow_bins(x, weight, count):
    """Put each value where the middle of its weight falls."""
    middles = [weight[x < value].sum() + weight[x == value].sum() / 2 for value in x]
    return (np.array(middles) / weight.sum() * count).astype(int)


def ratios(groups, top, bottom):
    return (pd.Series(top).groupby(groups).sum() / pd.Series(bottom).groupby(groups).sum()).values


def test_lift_and_calibration_rank_by_rate_in_bins_of_equal_exposure(frequency):
    X, y, weight, years = claims(seed=1)
    rate, exposure = frequency.predict(X, offset=0), weight * years
    groups = slow_bins(rate, exposure, 7)
    expected, actual = (ratios(groups, top, exposure) for top in (rate * exposure, weight * y))
    lift = bands(frequency.plot_lift(X, y, weight, np.log(years), bins=7, ax=axes()))
    np.testing.assert_allclose(lift[["expected", "actual"]].T, [expected, actual])
    np.testing.assert_allclose(lift["exposure"], np.bincount(groups, exposure))
    ax = frequency.plot_calibration(X, y, weight, np.log(years), bins=7, ax=axes())
    np.testing.assert_allclose(points(ax), [expected, actual])


def test_many_rows_get_bins_of_equal_weight():
    rng = np.random.default_rng(0)
    x = rng.random(300_000)
    weight = rng.lognormal(3 * x, 1.5)
    np.testing.assert_allclose(np.bincount(bins_of(x, weight, 10), weight), weight.sum() / 10, 0.03)
    ties = bins_of(np.where(x < 0.8, 0, x), None, 10)
    assert (ties == 0).sum() == (x < 0.8).sum() and ties.max() == 2
    sliver = bins_of(np.repeat([1, 2, 3, 4, 5, 6], [5, 40, 1, 40, 10, 4]), None, 5)
    assert np.bincount(sliver).min() > 1


def test_a_constant_rate_is_one_group_whatever_the_exposure():
    X, _, _, years = claims()
    y = np.random.default_rng(0).poisson(years)
    constant = MARSRegressor(family="poisson", max_terms=1).fit(X, y, offset=np.log(years))
    lift = bands(constant.plot_lift(X, y, offset=np.log(years), ax=axes()))
    np.testing.assert_allclose(lift[["actual", "expected"]], [[y.sum() / years.sum()] * 2], 1e-4)


def test_actual_and_expected_by_any_column(frequency):
    X, y, weight, years = claims(seed=1)
    X["area"] = X["area"].mask(X.index % 10 == 0, "new").mask(X.index % 10 == 1)
    X["sold"] = pd.Timestamp("2020") + pd.to_timedelta(X.index.where(X.index % 7 > 0), "D")
    X["agent"] = (X.index % 40).map("agent {:02}".format)
    weight[:50], offset = 0, np.log(years)
    exposure, total = weight * years, weight * frequency.predict(X, offset)

    def by(feature):
        return bands(frequency.plot_actual_expected(feature, X, y, weight, offset, ax=axes()))

    areas, groups = by("area"), X["area"].fillna("~")
    assert list(areas.index) == ["a", "b", "c", "new", "(missing)"]
    np.testing.assert_allclose(areas["actual"], ratios(groups, weight * y, exposure))
    np.testing.assert_allclose(areas["expected"], ratios(groups, total, exposure))
    ages = slow_bins(X["age"].to_numpy(), exposure, 10)[50:]
    np.testing.assert_allclose(by(0)["actual"], ratios(ages, (weight * y)[50:], exposure[50:]))
    pd.testing.assert_frame_equal(by(X["age"].to_numpy()), by("age"))
    dates, agents = by("sold"), by("agent")
    in_polars = frequency.plot_actual_expected(
        "agent", pl.from_pandas(X), y, weight, offset, ax=axes()
    )
    pd.testing.assert_frame_equal(bands(in_polars), agents)
    assert dates.index[[0, -1]].tolist() == ["from 2020-02-20", "(missing)"]
    assert dates["exposure"].iloc[-1] == pytest.approx(exposure[X["sold"].isna()].sum())
    assert agents.index[-1] == "(16 others)"
    assert agents["exposure"].sum() == pytest.approx(exposure.sum())


@pytest.mark.parametrize("family", ["poisson", "gaussian", "gamma"])
def test_intervals_on_the_actual_values_hold_the_truth(family):
    rng = np.random.default_rng(0)
    x = rng.random((40_000, 1))
    mean, weight = np.exp(2 * x[:, 0] - 1.5), rng.uniform(0.2, 2, len(x))
    y = {
        "poisson": rng.poisson(mean),
        "gaussian": rng.normal(mean, mean),  # whose noise is not even, as its family has it
        "gamma": rng.gamma(1, mean),
    }[family]
    fitted = FormulaRegressor("a + b*x", family=family, link="log").fit(x[:2000], y[:2000])
    ax = fitted.plot_calibration(x, y, weight, bins=800, level=0.9, ax=axes())
    low, high = np.transpose([segment[:, 1] for segment in ax.collections[0].get_segments()])
    truth = ratios(bins_of(x[:, 0], weight, 800), mean * weight, weight)
    assert 0.87 < ((low <= truth) & (truth <= high)).mean() < 0.95


def test_a_band_without_claims_has_about_the_exact_poisson_bound(frequency):
    X, y, _, years = claims(seed=1)
    empty = (y == 0) & (X.index < 12)
    found = bands(frequency.plot_actual_expected(empty, X, y, offset=np.log(years), ax=axes()))
    assert found.loc["True", "low"] == found.loc["True", "actual"] == 0
    assert found.loc["True", "high"] * years[empty].sum() == pytest.approx(3.69, rel=0.2)


def test_each_class_is_calibrated_against_the_rest():
    estimator, y, _ = CASES["classes"]
    chances = estimator.fit(X, y).predict_proba(X)
    ax, ones = estimator.plot_calibration(X, y, bins=4, ax=axes()), np.ones(500)
    for place, label in enumerate(estimator.classes_):
        groups = slow_bins(chances[:, place], ones, 4)
        expected = [ratios(groups, top, ones) for top in (chances[:, place], y == label)]
        np.testing.assert_allclose(points(ax, place), expected)


@pytest.mark.parametrize("weight_type", ["relative", "frequency"])
def test_shares_have_wilsons_interval(weight_type):
    y, weight = Y > 4, np.full(500, 3)
    fitted = MARSClassifier(max_terms=5, weight_type=weight_type).fit(X, y, weight)
    found = bands(fitted.plot_actual_expected("shop", X, y, weight, output=False, ax=axes()))
    rows, copies = (X["shop"] == "c").to_numpy(), 3 if weight_type == "frequency" else 1
    test = stats.binomtest(copies * (~y[rows]).sum(), copies * rows.sum())
    np.testing.assert_allclose(found.loc["c", ["low", "high"]], test.proportion_ci(method="wilson"))


def test_one_of_several_responses_is_picked_by_name():
    both = pd.DataFrame({"first": Y, "second": -Y * X["noise"]})
    fitted = MARSRegressor(max_terms=7).fit(X, both)
    found = bands(fitted.plot_actual_expected("grade", X, both, output="second", ax=axes()))
    np.testing.assert_allclose(found["actual"], both["second"].groupby(X["grade"]).mean())


def test_calibration_of_a_quantile_is_its_coverage():
    fitted = MARSRegressor(quantile=0.8, max_terms=7).fit(X, Y)
    new, y = table(seed=1)
    predicted, ones = fitted.predict(new), np.ones(500)
    groups = slow_bins(predicted, ones, 5)
    coverage = points(fitted.plot_calibration(new, y, bins=5, ax=axes()))[1]
    np.testing.assert_allclose(coverage, ratios(groups, y <= predicted, ones))
    lift = bands(fitted.plot_lift(new, y, bins=1, ax=axes()))
    shift = np.quantile(y - predicted, 0.8, method="inverted_cdf")
    np.testing.assert_allclose(lift["actual"], predicted.mean() + shift)
    tied = np.where(np.arange(500) % 10, predicted, y)  # most rows lie on the prediction
    np.testing.assert_allclose(
        points(fitted.plot_calibration(new, tied, bins=2, ax=axes()))[1], 0.8
    )


# Censored rows


@pytest.fixture(scope="module")
def follow_up():
    """A model of the true times, and those times as a study would have recorded them."""
    rng = np.random.default_rng(0)
    x = rng.random((1500, 1))
    times, ends = rng.gamma(3, np.exp(2 * x[:, 0])), rng.uniform(1, 25, 1500)
    fitted = FormulaRegressor("a + b*x", family="gamma", link="log").fit(x, times)
    return fitted, x, np.minimum(times, ends).round(1) + 0.01, times > ends


def scipy_survival(y, censored):
    return stats.ecdf(stats.CensoredData.right_censored(y, censored)).sf


def test_censored_calibration_is_kaplan_meier_against_the_mean_curve(follow_up):
    fitted, x, y, censored = follow_up
    ax = fitted.plot_calibration(x, y, censored=censored, bins=2, ax=axes())
    rows = x[:, 0] > np.median(x)  # the lower risk
    (times, seen), (_, predicted) = (line.get_data() for line in ax.lines[:2])
    np.testing.assert_allclose(seen, scipy_survival(y[rows], censored[rows]).evaluate(times))
    own = fitted.predict_distribution(x[rows])
    np.testing.assert_allclose(predicted, [own.sf(time).mean() for time in times])
    lift = bands(fitted.plot_lift(x, y, censored=censored, bins=2, horizon=9, ax=axes())).iloc[0]
    survival = scipy_survival(y[rows], censored[rows])
    assert lift["actual"] == pytest.approx(1 - survival.evaluate(9))
    assert lift["expected"] == pytest.approx(own.cdf(9).mean())
    greenwood = survival.confidence_interval()
    width = greenwood.high.evaluate(9) - greenwood.low.evaluate(9)
    assert lift["high"] - lift["low"] == pytest.approx(width, rel=0.01)


def test_kaplan_meier_takes_weights_and_values_below_a_limit(follow_up):
    _, _, y, censored = follow_up
    copies = np.random.default_rng(0).integers(1, 4, len(y))
    repeated = scipy_survival(y.repeat(copies), censored.repeat(copies))
    right = kaplan_meier(y, censored.astype(int), copies, copies)
    left = kaplan_meier(-y, -censored.astype(int), copies, copies)
    for time in 2, 5, 12:
        assert right.at(time)[0] == pytest.approx(repeated.evaluate(time))
        assert left.at(-time)[0] == pytest.approx(1 - repeated.evaluate(time), abs=1e-4)
    ended = kaplan_meier(np.array([1.0, 2, 3]), np.array([-1, 0, 1]), np.ones(3), np.ones(3))
    np.testing.assert_allclose([ended.at(t)[0] for t in (0, 2, 4)], [np.nan, 1 / 3, np.nan])


def test_a_censored_residual_lies_beyond_its_limit(follow_up):
    fitted, x, y, censored = follow_up
    ax = fitted.plot_residuals(x, y, censored=censored, ax=axes())
    exact, drawn = (each.get_offsets()[:, 1] for each in ax.collections[:2])
    limits = stats.norm.ppf(fitted.predict_distribution(x).cdf(y))
    np.testing.assert_allclose(exact, limits[~censored])
    assert (drawn > limits[censored]).all()
    assert stats.kstest(np.append(exact, drawn), "norm").pvalue > 0.05


# Effects and curves


def test_effects_on_the_scale_of_the_response(frequency):
    link, response = (
        frequency.plot_effect("age", scale=scale, ax=axes()) for scale in ("link", "response")
    )
    np.testing.assert_allclose(response.lines[0].get_ydata(), np.exp(link.lines[0].get_ydata()))
    on_link, band = (ax.collections[0].get_paths()[0].vertices[:, 1] for ax in (link, response))
    np.testing.assert_allclose(band, np.exp(on_link))
    one, y = X[[ODD]], CASES["classes"][1]
    fitted = MARSClassifier().fit(one, y)
    grid, curve = fitted.plot_effect(0, scale="response", output="c", ax=axes()).lines[0].get_data()
    np.testing.assert_allclose(curve, fitted.predict_proba(pd.DataFrame({ODD: grid}))[:, 2])


@pytest.mark.parametrize("saved", [False, True])
def test_an_almost_empty_tail_does_not_flatten_the_effects(saved):
    rng = np.random.default_rng(0)
    inputs = np.column_stack([rng.lognormal(0, 1.5, 2000) / 30, rng.random(2000)])
    y = inputs[:, 0] + np.abs(inputs[:, 1] - 0.5) + 0.05 * rng.normal(size=2000)
    fitted = MARSRegressor().fit(inputs, y)
    fitted, data = (pickle.loads(pickle.dumps(fitted)), [inputs]) if saved else (fitted, [])
    tailed, other = fitted.plot_effects(*data, features=[0, 1], ax=Figure().subplots(1, 2))
    assert other.get_ylim() == tailed.get_ylim() and 1 < np.ptp(other.get_ylim()) < np.ptp(y) / 2
    assert tailed.get_xlim()[1] < 2 and "a few rows reach" in tailed.get_xlabel()


def test_a_wide_band_does_not_flatten_its_curve():
    x = np.linspace(0, 1, 40)[:, None]
    fitted = MARSRegressor(forced_terms=["x0"]).fit(x, x[:, 0] + 3 * (-1) ** np.arange(40))
    ax = fitted.plot_effect(0, level=0.999, ax=axes())
    assert np.ptp(ax.get_ylim()) < 2 * np.ptp(ax.lines[0].get_ydata())


def test_fit_of_one_input_shows_the_rows_the_curve_and_its_band():
    x = X[["noise"]]
    y = 2 * np.exp(x["noise"]) + Y / 10
    fitted = FormulaRegressor("a*exp(k*noise)").fit(x, y)
    ax = fitted.plot_fit(x, y, level=0.8, kind="observation", ax=axes())
    grid = pd.DataFrame({"noise": ax.lines[0].get_xdata()})
    np.testing.assert_allclose(curves(ax)["fit"], fitted.predict(grid))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.unique(band), np.unique(fitted.predict_interval(grid, 0.8)))
    np.testing.assert_allclose(ax.collections[1].get_offsets(), np.column_stack([x, y]))


def test_fit_of_several_inputs_moves_the_rows_to_the_others_medians():
    inputs = np.random.default_rng(0).random((201, 3))
    y = inputs[:, 0] + 5 * inputs[:, 2] ** 2 + 0.1 * X["noise"][:201]
    fitted = GMDHRegressor().fit(inputs, y)
    ax = fitted.plot_fit(inputs, y, ax=axes())
    moved = np.where([False, False, True], inputs, np.median(inputs, axis=0))
    expected = fitted.predict(moved) + y - fitted.predict(inputs)
    assert ax.get_xlabel() == "x2"
    np.testing.assert_allclose(ax.collections[1].get_offsets()[:, 1], expected)


def test_residuals_are_scaled_by_their_weights():
    x, weight = X[["noise"]], np.geomspace(0.01, 1, 500)
    y = x["noise"] + np.random.default_rng(0).normal(size=500) / np.sqrt(weight)
    fitted = GMDHRegressor().fit(x, y, weight)
    ax = fitted.plot_residuals(x, y, sample_weight=weight, ax=axes())
    expected = (y - fitted.predict(x)) * np.sqrt(weight / weight.mean())
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 1], expected)


def test_a_feature_that_is_wholly_missing_is_one_band(model):
    lost = X.assign(gaps=np.nan)
    found = bands(model.plot_actual_expected("gaps", lost, Y, ax=axes()))
    assert found["actual"].to_dict() == pytest.approx({"(missing)": Y.mean()})
    assert np.isnan(
        model.plot_residuals(lost, Y, feature="gaps", ax=axes()).lines[1].get_xdata()
    ).all()


def test_rows_where_a_formula_is_undefined_are_left_out_with_a_warning():
    x = np.linspace(1, 2, 20)[:, None]
    fitted = FormulaRegressor("a*log(x)").fit(x, x[:, 0])
    with pytest.warns(UserWarning, match="Leaving out 10 rows"):
        lift = bands(fitted.plot_lift(x - 1.5, x[:, 0], bins=2, ax=axes()))
    assert lift["exposure"].sum() == 10


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("plot_lift", {"offset": None}, "fitted with an offset"),
        ("plot_lift", {"bins": 0}, "bins must be a positive integer"),
        ("plot_lift", {"horizon": 3}, "only where some rows are censored"),
        ("plot_calibration", {"level": 95}, "level must lie"),
        ("plot_calibration", {"censored": np.full(1500, 2)}, "censored .* -1"),
        ("plot_calibration", {"censored": np.ones(1500)}, "one continuous response"),
        ("plot_actual_expected", {"feature": "size"}, "feature has 'size'"),
        ("plot_actual_expected", {"feature": [1, 2]}, "inconsistent numbers"),
        ("plot_effect", {"feature": "age", "scale": "log"}, "scale must be"),
        ("plot_fit", {"feature": "area"}, "needs numbers or times"),
    ],
)
def test_bad_requests_name_their_cause(frequency, method, options, message):
    X, y, _, years = claims()
    with pytest.raises(ValueError, match=message):
        getattr(frequency, method)(X=X, y=y, ax=axes(), **{"offset": np.log(years)} | options)
