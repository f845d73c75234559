import pickle

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import mars
from mars import (
    FormulaRegressor,
    GMDHRegressor,
    MARSClassifier,
    MARSRegressor,
    compare,
    jensen_shannon,
)
from mars.comparison import parameter_posterior, posterior_divergence

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def curve(family="gaussian", **options):
    return FormulaRegressor("a + b*x0 + c*x0**2", {"a": 5, "b": 0, "c": 1}, family, **options)


def line(family="gaussian"):
    return FormulaRegressor("a + b*x0", {"a": 5, "b": 0}, family)


def data(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 2))
    return X, 8 + X[:, 0] + X[:, 0] ** 2 + rng.normal(0, 0.5, rows)


@pytest.fixture(scope="module")
def result():
    X, y = data()
    models = {
        "line": line().fit(X, y),
        "true": curve().fit(X, y),
        "laplace": curve("laplace"),
        "gmdh": GMDHRegressor(),
        "tree": DecisionTreeRegressor(max_depth=3, random_state=0),
    }
    return compare(models, X, y)


def test_held_out_scores_match_a_plain_loop(result):
    X, y = data()
    density, squares = np.empty((2, len(y)))
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        model = line().fit(X[train], y[train])
        density[test] = model.predict_distribution(X[test]).logpdf(y[test])
        squares[test] = (model.predict(X[test]) - y[test]) ** 2
    row = pd.DataFrame(result.table).set_index("model").loc["line"]
    assert row["log_density"] == pytest.approx(density.mean())
    assert row["log_density_se"] == pytest.approx(stats.sem(density))
    assert row["error"] == pytest.approx(np.sqrt(squares.mean()))
    assert row["log_evidence"] == line().fit(X, y).log_evidence_
    assert row["size"] == 2
    for name in "regularity", "consistency", "noise_immunity":
        assert row[name] == pytest.approx(getattr(mars, name)(np.c_[np.ones(300), X[:, 0]], y))


def test_ranking_front_and_groups(result):
    assert set(result.ranking[:2]) == {"true", "gmdh"}
    assert result.ranking[-1] == "line"
    assert {"line", result.best} <= set(result.front) <= {"line", "true", "gmdh"}
    assert result.pareto_front(["log_density"])[0] == result.best
    assert result.groups == [["line"], ["true", "gmdh"], ["laplace"], ["tree"]]
    assert np.nansum(result.table["probability"]) == pytest.approx(1)
    assert np.isnan(result.table["probability"][-1])


def test_divergence_is_the_mean_over_rows(result):
    X, _ = data()
    rows = jensen_shannon(*(result.models[n].predict_distribution(X) for n in ("line", "laplace")))
    np.testing.assert_allclose(result.row_divergence("line", "laplace"), rows)
    assert result.divergence[0, 2] == result.divergence[2, 0] == pytest.approx(rows.mean())
    assert not result.divergence.diagonal().any()


def test_the_average_predicts_with_honest_intervals(result):
    X, y = data(1500, seed=1)
    average = pickle.loads(pickle.dumps(result)).average
    expected = sum(w * result.models[name].predict(X) for name, w in average.weights.items())
    np.testing.assert_allclose(average.predict(X), expected)
    low, high = average.predict_interval(X, 0.9).T
    assert np.mean((low < y) & (y < high)) == pytest.approx(0.9, abs=0.03)
    mixture = average.predict_distribution(X[:20])
    assert jensen_shannon(mixture, result.models["true"].predict_distribution(X[:20])).max() < 0.02


def test_the_true_model_beats_an_underfit_and_a_wrong_noise():
    models = {"under": line(), "noise": curve("laplace"), "true": curve()}
    assert [compare(models, *data(500, seed)).best for seed in range(8)].count("true") == 8


def test_the_callers_models_are_not_changed():
    X, y = data()
    models = [curve().fit(X[:100], y[:100]), line(), LinearRegression().fit(X, y)]
    before = pickle.dumps(models)
    result = compare(models, X, y)
    assert pickle.dumps(models) == before
    np.testing.assert_array_equal(result.models["0"].predict(X), models[0].predict(X))
    # Evidence from other rows would not be comparable.
    assert result.table["log_evidence"][0] == curve().fit(X, y).log_evidence_


def test_a_front_joins_by_position():
    X, y = data()
    front = GMDHRegressor().fit(X, y).front_
    result = compare({"gmdh": front, "line": line()}, X, y, cv=3)
    assert result.names == [*(f"gmdh[{i}]" for i in range(len(front))), "line"]
    assert list(result.table["size"][:-1]) == [member.n_terms_ for member in front]
    assert result.table["nodes"][-1] == 5
    assert result.front == result.pareto_front(["nodes", "log_density"])


def test_counts_are_scored_as_masses_under_every_model():
    X, _ = data()
    y = np.random.default_rng(0).poisson(np.exp(X[:, 0] - 2))
    rate = FormulaRegressor("a + b*x0", {"a": 0, "b": 1}, "poisson", link="log")
    result = compare({"rate": rate, "robust": line("laplace"), "ols": LinearRegression()}, X, y)
    assert (result.table["log_density"] < 0).all()  # the Laplace density alone would be positive
    assert result.best == "rate"
    assert result.table["probability"][0] > 0.99
    assert 0 < result.divergence[0, 1] < 0.3
    assert not (result.average.predict_interval(X) % 1).any()


def test_an_outside_regressor_gets_the_noise_of_its_residuals():
    X, _ = data(1000)
    y = X[:, 0] + np.random.default_rng(0).standard_t(3, 1000)
    result = compare({"ols": LinearRegression(), "own": line("student_t")}, X, y)
    assert result.table["hypothesis"] == ["student_t residuals", "student_t"]
    assert result.groups == [["ols", "own"]]


def test_classifiers():
    X, y = data()
    labels = np.array(["low", "mid", "high"])[np.digitize(X[:, 0] + y - y.mean(), [-1, 1])]
    models = {"mars": MARSClassifier(), "tree": DecisionTreeClassifier(random_state=0)}
    result = compare(models, X, labels)
    assert result.best == "mars"
    chances = (model.predict_proba(X) for model in result.models.values())
    assert result.divergence[0, 1] == pytest.approx(jensen_shannon(*chances).mean())
    np.testing.assert_allclose(result.average.predict_proba(X).sum(axis=1), 1)
    assert np.mean(result.average.predict(X) == labels) > 0.7


def test_proportions_are_scored_as_successes():
    (X, _), rng = data(), np.random.default_rng(0)
    trials = rng.integers(1, 30, len(X))
    wins = rng.binomial(trials, 1 / (1 + np.exp(X[:, 0])))
    model = MARSRegressor(family="binomial").fit(X, wins / trials, sample_weight=trials)
    result = compare([model], X, wins / trials, "prefit", sample_weight=trials)
    expected = stats.binom.logpmf(wins, trials, model.predict(X)).mean()
    assert result.table["log_density"][0] == pytest.approx(expected, abs=0.01)


def test_weights_and_offsets_reach_the_fits():
    X, y = data()
    offset, weight = 3 * X[:, 1], np.r_[np.zeros(50), np.full(250, 7.0)]
    splits = [(np.arange(200), np.arange(200, 300))]
    spoilt = y + offset + 100 * (weight == 0)
    given = compare([curve(), line()], X, spoilt, splits, sample_weight=weight, offset=offset)
    plain = compare([curve(), line()], X[50:], y[50:], [(np.arange(150), np.arange(150, 250))])
    for name in "error", "log_density", "log_evidence":
        np.testing.assert_allclose(given.table[name], plain.table[name], rtol=1e-6)
    np.testing.assert_allclose(given.divergence, plain.divergence, rtol=1e-6)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, dict])
@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), GroupKFold(3)])
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_tables_and_splitters(table, cv):
    (X, y), groups = data(90), np.arange(90) % 9
    result = compare([curve(), line()], table({"x0": X[:, 0], "z": X[:, 1]}), y, cv, groups=groups)
    expected = compare([curve(), line()], X, y, cv, groups=groups)
    np.testing.assert_allclose(result.table["log_density"], expected.table["log_density"])
    np.testing.assert_allclose(result.divergence, expected.divergence)


def test_prefit_scores_the_models_as_they_are():
    model, (X, y) = curve().fit(*data(40)), data(seed=1)
    result = compare({"only": model}, X, y, cv="prefit")
    assert result.table["log_density"][0] == pytest.approx(
        model.predict_distribution(X).logpdf(y).mean()
    )
    assert "Best by held-out density: only" in str(result)


@pytest.mark.parametrize("model", [curve(), LinearRegression()])
@pytest.mark.parametrize("other", [np.log, lambda y: 1000 * y, lambda y: y + 3])
def test_a_model_of_another_response_is_refused(model, other):
    X, y = data()
    with pytest.raises(ValueError, match=r"'odd'.*different response"):
        compare({"fine": curve().fit(X, y), "odd": clone(model).fit(X, other(y))}, X, y)


@pytest.mark.parametrize("cv", [3, "prefit"])
def test_a_poor_model_of_the_right_response_is_accepted(cv):
    X, y = data()
    for hard in y * (np.arange(300) % 10 == 0), y + 1e5 * (np.arange(300) % 40 == 0):
        models = [LinearRegression().fit(X, hard), curve().fit(X[:30], hard[:30])]
        assert np.isfinite(compare(models, X, hard, cv).table["log_density"]).all()


def test_bad_input_is_named():
    X, y = data(60)
    first, second = (GMDHRegressor().fit(pd.DataFrame(X, columns=[*c]), y) for c in ("ab", "ac"))
    for models, options, message in [
        ([first, second], {}, "different columns: 'a', 'b', and 'a', 'c'"),
        ([line().fit(X, y), line().fit(X[:, :1], y)], {}, "different numbers of columns"),
        ([line(), LogisticRegression()], {}, "different kinds of response"),
        ([LinearRegression().fit(X, np.c_[y, y])], {}, "several responses"),
        ([], {}, "at least one"),
        (line(), {}, "must be a dict"),
        ([GMDHRegressor], {}, "must be an estimator"),
        ([line()], {"cv": "prefit"}, "not fitted"),
        ([line()], {"criteria": ["speed"]}, "criteria must be"),
        ([line()], {"groups": 0 * y}, "two groups"),
        ([line()], {"dependence": "day"}, "dependence"),
        ([LinearRegression()], {"offset": y}, "takes no offset"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            compare(models, X, y, **options)


def test_posteriors_of_one_structure(result):
    true, laplace = result.models["true"], result.models["laplace"]
    p, q = parameter_posterior(true), parameter_posterior(laplace)
    np.testing.assert_allclose(p.mean, list(true.params_.values()))
    halves = []
    for own, other in (p, q), (q, p):
        draws = own.rvs(20_000, random_state=0)
        halves.append(np.log(2 / (1 + other.pdf(draws) / own.pdf(draws))).mean())
    found = result.posterior_divergence("true", "laplace")
    assert found == pytest.approx(np.mean(halves), abs=0.01)
    reordered = curve("laplace").set_params(start={"c": 1, "a": 5, "b": 0}).fit(*data())
    assert posterior_divergence(true, reordered) == pytest.approx(found, abs=1e-3)
    with pytest.raises(ValueError, match="different structures"):
        result.posterior_divergence("true", "line")
    with pytest.raises(ValueError, match="same link"):
        posterior_divergence(true, curve(link="log").fit(*data()))


def test_names_stay_text_in_displays():
    name = r"<script>$\oops$"
    result = compare({name: line(), "_b": curve()}, *data(60))
    assert name in result.summary()
    assert "<script>" not in result._repr_html_()
    for ax in result.plot_front(), result.plot_distances(), result.plot_disagreement(0, name):
        ax.figure.canvas.draw()
    matplotlib.pyplot.close("all")


def test_plots_show_the_results(result):
    front = result.plot_front().lines[0]
    assert sorted(set(front.get_xdata())) == [2, 3]
    np.testing.assert_array_equal(result.plot_distances().images[0].get_array(), result.distance)
    x, distance = result.plot_disagreement("x0", "true").lines[0].get_data()
    assert 0.9 < abs(x[distance.argmin()]) < 1.4  # where the line crosses the parabola
    matplotlib.pyplot.close("all")


def test_a_polynomial_with_its_own_split_can_be_compared():
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = X[:, 0] * X[:, 1] + 0.1 * np.cos(np.arange(100))
    models = {"split": mars.GMDHRegressor(split=np.arange(60)), "linear": mars.GMDHRegressor(1)}
    result = mars.compare(models, X, y)
    assert result.best == "split" and len(result.models["split"].split) == 60


def test_evidence_is_for_these_rows_even_if_the_model_saw_as_many_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1))
    y = X[:, 0] + rng.normal(size=200)
    model = mars.FormulaRegressor("a*x")
    expected = model.fit(X[100:], y[100:]).log_evidence_
    result = mars.compare([model.fit(X[:100], y[:100])], X[100:], y[100:])
    assert result.table["log_evidence"][0] == pytest.approx(expected)
