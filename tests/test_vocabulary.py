"""Logs, ratios, sines, scores, triples and the log link, which a second search may use."""

import json
import pickle
from functools import cache
from itertools import combinations
from math import comb

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from printed import evaluate
from scipy.special import expit
from sklearn.datasets import make_friedman1

from mars import MARSClassifier, MARSRegressor
from mars.splines import selection
from mars.splines.vocabulary import second_search


def h(u):
    return np.maximum(u, 0)


TRUTHS = {
    "score": lambda X: 5 * h(X.a + 2 * X.b - X.c - 3) + X.d,
    "log": lambda X: 3 * np.log(X.wide) + X.d,
    "ratio": lambda X: 20 * h(X.a / X.b - 1) + X.d,
    "sine": lambda X: np.sin(25 * X.a) * X.b + X.d,
    "triple": lambda X: 20 * (X.a - 1.5) * (X.b - 1.5) * (X.c - 1.5) + X.a * X.b + X.c,
    "power": lambda X: 4 * X.a**3 * X.c**2 * X.d / X.b**2,
}


def draw(name, rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(1, 2, (rows, 5)), columns=list("abcde"))
    X["wide"] = rng.lognormal(0, 1.5, rows)
    truth, noise = TRUTHS[name](X).to_numpy(), rng.normal(size=rows)
    return X, truth * np.exp(0.05 * noise - 0.05**2 / 2) if name == "power" else truth + 0.1 * noise


@cache
def fitted(name):
    return MARSRegressor().fit(*draw(name))


def error(model, name):
    X = draw(name, 4000, seed=9)[0]
    return np.std(model.predict(X) - TRUTHS[name](X))


def generated(model):
    schema = model.model_.schema
    used = {j for term in model.terms_ for j in term.columns}
    return [schema.names[j] for j in sorted(used & schema.generated)]


def plain_fit(monkeypatch, X, y):
    monkeypatch.setattr(second_search, "_may_search_again", lambda *_: False)
    return MARSRegressor().fit(X, y)


@pytest.mark.parametrize(
    ("name", "word"), [("score", "s1"), ("log", "log(wide)"), ("ratio", "a/b"), ("sine", "sin(2")]
)
def test_each_kind_of_column_gives_a_shorter_and_better_equation(monkeypatch, name, word):
    model, plain = fitted(name), plain_fit(monkeypatch, *draw(name))
    assert any(each.startswith(word) for each in generated(model))
    assert model.n_terms_ < 0.7 * plain.n_terms_ and error(model, name) < 0.6 * error(plain, name)


def test_a_score_finds_its_direction_and_its_weights_count():
    model = fitted("score")
    (score,) = (column for column in model.model_.schema.columns if column.is_score)
    assert model.n_terms_ == len(model.terms_) + 1 + score.weights < 12
    assert model.summary().count("s1 = ") == model.to_latex().count(r"\text{s1} &=") == 1
    slopes = model.gradients(draw("score")[0].assign(a=1.9, b=1.7, c=1.1)[:1])
    assert_allclose([slopes[key][0] for key in "abcde"], [5, 10, -5, 1, 0], atol=0.4)
    assert model.with_size(model.n_terms_).terms_ == model.terms_


@pytest.mark.parametrize("most", [2, 4, 6, 9])
def test_a_size_limit_counts_the_weights(most):
    for name in "score", "sine":
        assert MARSRegressor(max_final_terms=most).fit(*draw(name)).n_terms_ <= most


def test_a_classifier_takes_a_score_for_an_oblique_boundary():
    X, rng = draw("score", 3000)[0], np.random.default_rng(1)
    chance = expit(4 - 30 * h(X.a + X.b + X.c - X.d - 3))
    model = MARSClassifier().fit(X, rng.random(3000) < chance)
    assert "s1" in generated(model) and np.std(model.predict_proba(X)[:, 1] - chance) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_a_table_that_its_own_columns_describe_keeps_them(seed):
    X, y = make_friedman1(1000, 8, noise=1, random_state=seed)
    for response in y, 5 + X[:, :4] @ [1, 2, 3, 4] + y / 50:
        model = MARSRegressor().fit(X + 1, response + 20)
        assert not generated(model) and model.link_ == "identity"
        assert max(term.degree for term in model.terms_) <= 2


def test_a_power_law_takes_a_log_link_and_predict_is_still_the_mean():
    model, (X, y) = fitted("power"), draw("power", 20_000, seed=3)
    assert (model.family_, model.link_) == ("gaussian", "log")
    assert model.summary().startswith("log(y) = ")
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.005)
    low, high = model.predict_interval(X, 0.9).T
    assert 0.86 < np.mean((low <= y) & (y <= high)) < 0.95
    plain = MARSRegressor(link="identity").fit(*draw("power"))
    assert plain.link_ == "identity" and error(model, "power") < 0.5 * error(plain, "power")
    assert model.predict(X.assign(a=3, c=3, d=3)).max() < 2 * y.max()


@pytest.mark.parametrize(
    "options",
    [{"max_degree": 1}, {"linear_features": ["d"]}, {"interaction_cst": "no_interactions"}],
    ids=str,
)
def test_the_link_stays_where_the_user_has_shaped_the_sum(options):
    assert MARSRegressor(**options).fit(*draw("power")).link_ == "identity"


def test_triples_are_taken_unless_the_degree_is_given_and_then_the_limit_is_named():
    model, pairs = fitted("triple"), MARSRegressor(max_degree=2).fit(*draw("triple"))
    assert max(term.degree for term in model.terms_) == 3 and "max_degree" not in model.stop_reason_
    assert error(model, "triple") < 0.3 * error(pairs, "triple")
    assert "max_degree=2" in pairs.stop_reason_
    assert "max_final_terms" in MARSRegressor(max_final_terms=3).fit(*draw("score")).stop_reason_
    assert "max_" not in MARSRegressor(1, max_final_terms=30).fit(*draw("log")).stop_reason_


def interaction(model, X, first, second):
    """The largest mixed difference of the prediction in two columns."""
    at = [model.predict(X.assign(**{first: u, second: v})) for u in (1.2, 1.8) for v in (1.2, 1.8)]
    return np.abs(at[0] - at[1] - at[2] + at[3]).max()


@pytest.mark.parametrize("bags", [1, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"max_degree": 1},
        {"interaction_cst": [["a", "c"], ["b", "d"]]},
        {"forbidden_interactions": [["a", "b"]]},
    ],
    ids=str,
)
def test_limits_on_interactions_hold_in_the_users_columns(options, bags):
    for name in "score", "ratio", "power":
        X, y = draw(name, 400)
        model = MARSRegressor(**options, n_bags=bags, extrapolation="linear").fit(X, y)
        assert interaction(model, X, "a", "b") < 1e-8


def test_shapes_hold_beside_a_score():
    X, y = draw("score")
    model = MARSRegressor(monotonic_cst={"d": 1}, linear_features=["e"]).fit(X, y + X.e**3)
    assert "s1" in generated(model)
    assert (model.predict(X.assign(d=X.d + 0.1)) >= model.predict(X) - 1e-12).all()
    low, middle, high = (model.predict(X.assign(e=e)) for e in (1.1, 1.5, 1.9))
    assert_allclose(low + high, 2 * middle, atol=1e-9)


@pytest.mark.parametrize("name", TRUTHS)
def test_missing_and_far_inputs_follow_the_rules_of_their_columns(name):
    model, X = fitted(name), draw(name)[0]
    for key, values in X.items():
        missing, filled = (X.assign(**{key: x}) for x in (np.nan, values.quantile(0.5, "lower")))
        assert_allclose(model.predict(missing), model.predict(filled), rtol=1e-3, atol=0.05)
        for sign in 1, -1:
            far, further = (model.predict(X.assign(**{key: sign * x})) for x in (1e6, 1e12))
            assert np.isfinite(far).all() and (far == further).all()


def test_clamping_holds_through_a_score():
    X, y = draw("score")
    model = MARSRegressor(extrapolation={"b": "clamp"}).fit(X, y)
    assert "s1" in generated(model)
    assert_array_equal(model.predict(X.assign(b=9)), model.predict(X.assign(b=X.b.max())))


@pytest.mark.parametrize("name", TRUTHS)
def test_the_summary_gives_the_predictions(name):
    model, X = fitted(name), draw(name)[0]
    eta = model.intercept_ + model.transform(X) @ model.term_coefs_
    assert np.abs(evaluate(model.summary(details=True), X)[:, 0] - eta).max() < 0.03


@pytest.mark.parametrize("name", TRUTHS)
def test_gradients_are_the_differences_of_predictions(name):
    model, X = fitted(name), draw(name, 200, seed=5)[0]
    X.loc[::7, "a"] = np.nan
    slopes = model.gradients(X)
    for key, x in X.items():
        rise = model.predict(X.assign(**{key: x + 1e-7})) - model.predict(X)
        assert_allclose(slopes[key], rise / 1e-7, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["score", "ratio", "log"])
def test_contributions_add_up_and_are_near_the_shapley_values(name):
    model, (X, _), rng = fitted(name), draw(name), np.random.default_rng(0)
    rows, others = X[:12], X.apply(rng.permutation)
    parts = pd.DataFrame(model.contributions(rows))
    assert_allclose(parts.sum(axis=1), model.predict(rows))
    keys = {"score": "abcd", "ratio": "abd", "log": ["wide", "d"]}[name]

    @cache
    def worth(known):
        tables = (others.assign(**row[sorted(known)]) for _, row in rows.iterrows())
        return np.array([model.predict(table).mean() for table in tables])

    for key in keys:
        rest = [each for each in keys if each != key]
        subsets = [frozenset(s) for size in range(len(keys)) for s in combinations(rest, size)]
        value = sum((worth(s | {key}) - worth(s)) / comb(len(rest), len(s)) for s in subsets)
        gap = np.std(parts[key] - value / len(keys))
        assert gap < (0.01 if name == "log" else 0.1) * model.predict(X).std()


def test_sobol_indices_and_segments_see_through_the_new_columns():
    def ishigami(X):
        return np.sin(X[:, 0]) * (1 + 0.1 * X[:, 2] ** 4) + 7 * np.sin(X[:, 1]) ** 2

    X = np.random.default_rng(0).uniform(-np.pi, np.pi, (1000, 3))
    model = MARSRegressor().fit(X, ishigami(X))
    assert generated(model)
    uniform = dict.fromkeys(range(3), (-np.pi, np.pi))
    indices = model.sobol_indices(distributions=uniform)
    assert_allclose(indices["first_order"], [0.3139, 0.4424, 0], atol=0.015)
    assert_allclose(indices["total"], [0.5576, 0.4424, 0.2437], atol=0.015)
    shares = model.sobol_indices(distributions=uniform, by="component")
    shares = dict(zip(shares["component"], shares["share"], strict=True))
    assert shares["x0 × x2"] == pytest.approx(0.2437, abs=0.015)
    assert sum(shares.values()) == pytest.approx(1)
    table = model.segments("x1")
    assert_allclose(table["effect"], 7 * np.sin(table["start"]) ** 2 - 3.5, atol=0.2)


def test_plots_show_the_whole_effect_of_a_column_within_a_score():
    from matplotlib.figure import Figure

    model, (X, y) = fitted("score"), draw("score")
    x, curve = model.plot_effect("b", X, y, ax=Figure().subplots()).lines[0].get_data()
    expected = [model.predict(X.assign(b=value)).mean() for value in x[::20]]
    assert_allclose(curve[::20], expected, atol=0.15)
    mesh = model.plot_surface("a", "c", ax=Figure().subplots()).collections[0]
    assert mesh.zmax == pytest.approx(model.predict(X.assign(a=2, c=1)).mean(), abs=0.3)


@pytest.mark.parametrize("name", TRUTHS)
def test_a_saved_model_explains_the_same_and_forgets_unused_columns(name, tmp_path):
    model, X = fitted(name), draw(name, 50, seed=4)[0]
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.summary(details=True) == model.summary(details=True)
    for explain in "importances", "segments", "sobol_indices":
        assert str(getattr(loaded, explain)()) == str(getattr(model, explain)())
    assert_allclose(loaded.contributions(X), model.contributions(X), atol=1e-9)
    model.save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    for j, (key, values) in enumerate(draw(name)[0].items()):
        is_kept = json.dumps(values.quantile(0.5, "lower")) in text
        assert is_kept == (j in model._result.used_columns), key


def test_the_terms_can_be_forced_into_another_fit():
    model, (X, y) = fitted("score"), draw("score", seed=7)
    again = MARSRegressor(forced_terms=model.terms_, max_terms=model.n_terms_).fit(X, y)
    assert again.n_terms_ == model.n_terms_
    assert_allclose(again.predict(X), model.predict(X), atol=0.1)


@pytest.mark.parametrize("name", TRUTHS)
def test_partitions_and_order_change_nothing(name):
    X, y = draw(name)
    frame = dd.from_pandas(X.assign(y=y), npartitions=3)
    backward = MARSRegressor().fit(X[::-1], y[::-1])
    for other in MARSRegressor().fit(frame.drop(columns="y"), frame["y"]), backward:
        assert_allclose(other.predict(X), fitted(name).predict(X), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_units_too_extreme_for_a_richer_search_still_fit(unit):
    X, y = draw("triple")
    assert MARSRegressor().fit(X * unit, y).rsq_ > 0.8


def test_bags_differ_in_degree_and_in_columns():
    X, y = draw("score", 400)
    model = MARSRegressor(n_bags=4).fit(X, y + X.a * X.d * X.e)
    own = [t for t in model.terms_ if max(t.columns) < X.shape[1] and t.degree > 1]
    assert "s1" in generated(model) and own and max(t.degree for t in model.terms_) == 3
    assert model.feature_stability_[:3].min() > 0.9


def test_main_effects_go_before_products_where_that_costs_little(monkeypatch):
    def summed():
        orphans = loss = 0
        for seed in range(8):
            X, y = make_friedman1(500, 12, noise=2, random_state=seed)
            model = MARSRegressor().fit(X, y)
            alone = {term.columns[0] for term in model.terms_ if term.degree == 1}
            orphans += sum(not alone.issuperset(term.columns) for term in model.terms_)
            new, truth = make_friedman1(2000, 12, random_state=99)
            loss += np.mean((model.predict(new) - truth) ** 2)
        return orphans, loss

    orphans, loss = summed()
    monkeypatch.setattr(selection, "plainer", lambda path: path)
    more, rival = summed()
    assert orphans < 0.7 * more and loss < 1.02 * rival


def test_sizes_on_the_path_count_the_weights():
    model = fitted("score")
    sizes = [model.with_size(size).n_terms_ for size in range(1, model.n_terms_ + 3)]
    assert sizes == sorted(sizes) and all(size <= k for k, size in enumerate(sizes, 1))
    assert f"{model.n_terms_} terms, gaussian" in model._repr_html_()


def test_a_very_skewed_power_law_takes_the_gamma_and_holds_for_its_small_rows():
    rng = np.random.default_rng(0)
    X = np.exp(rng.uniform(0, 2, (800, 3)))
    mean = X[:, 0] ** 2 * X[:, 1] ** -5 * X[:, 2]
    model = MARSRegressor().fit(X, mean * rng.gamma(40, 1 / 40, 800))
    assert (model.family_, model.link_) == ("gamma", "log") and model.n_terms_ < 8
    assert list(model.family_probabilities_) == ["gamma"]
    assert_allclose(model.predict(X), mean, rtol=0.1)


def test_a_series_whose_effects_multiply_takes_a_log_link_and_no_new_column():
    rng, date = np.random.default_rng(0), pd.date_range("2021-01-01", periods=1275)
    X = pd.DataFrame({"date": date, "price": rng.uniform(6, 14, 1275)})
    days = np.arange(1275)
    mean = np.exp(days / 1400 + 0.3 * np.sin(days / 58.13)) * 1e4 / X["price"].to_numpy() ** 2
    model = MARSRegressor().fit(X[:1095], (mean * rng.gamma(70, 1 / 70, 1275))[:1095])
    assert model.link_ == "log" and not generated(model)
    assert model.predict(X[1095:]).sum() == pytest.approx(mean[1095:].sum(), rel=0.05)


def test_intervals_for_the_mean_allow_for_the_weights():
    held = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1000, 10))
        mean = np.maximum(X.sum(axis=1), -2)
        model = MARSRegressor().fit(X[:500], rng.normal(mean[:500]))
        low, high = model.predict_interval(X[500:], 0.9, kind="mean").T
        assert generated(model) == ["s1"]
        held.append(np.mean((low <= mean[500:]) & (mean[500:] <= high)))
    assert 0.85 < np.mean(held) < 0.98


def test_a_forced_ratio_is_an_interaction():
    terms, (X, y) = fitted("ratio").terms_, draw("ratio")
    for limit in {"max_degree": 1}, {"forbidden_interactions": [["a", "b"]]}:
        with pytest.raises(ValueError, match=next(iter(limit))):
            MARSRegressor(forced_terms=terms, **limit).fit(X, y)
    other = MARSRegressor().fit(*draw("score", seed=1))
    with pytest.raises(ValueError, match="of one name"):
        MARSRegressor(forced_terms=fitted("score").terms_ + other.terms_).fit(X, y)


def test_other_ways_of_sizing_keep_the_plain_vocabulary():
    X, y = draw("ratio", 300)
    for options in {"search": "classic", "n_bags": 2}, {"max_terms": 21}, {"pruning": "cv"}:
        model = MARSRegressor(**options).fit(X, y)
        assert not generated(model) and max(term.degree for term in model.terms_) == 2


def test_a_size_limit_does_not_pass_misfit_off_as_running_errors():
    X = np.random.default_rng(0).uniform(0, 30, (600, 3))
    model = MARSRegressor(max_final_terms=6).fit(X, np.sin(X[:, 0]) + X[:, 1] / 30)
    assert model.dependence_ is None and model.rsq_ > 0.99
