"""Ordered classes: one equation, cut by thresholds."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import mars
from mars import MARSClassifier
from mars.rows import Rows
from mars.stats.ordinal import Ordinal

GRADES = ["poor", "fair", "good", "best"]  # not in the order of the alphabet
LINES = {"forced_terms": list("abc"), "max_terms": 4, "prior": None, "pruning": "none"}


def graded(latent, cuts=(-1, 0, 2), labels=GRADES):
    codes = np.digitize(latent, cuts)
    return pd.Series(pd.Categorical.from_codes(codes, labels, ordered=True), name="grade")


def linear_rows():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(400, 3)), columns=list("abc"))
    offset, weight = rng.normal(0, 0.5, 400), rng.integers(1, 4, 400)
    return X, graded(X.a - 0.5 * X.b + offset + rng.logistic(size=400)), weight, offset


def bent_rows(seed, rows=1000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (rows, 3)), columns=list("abc"))
    eta = 3 * np.maximum(X.a - 0.5, 0) + X.b
    return X, eta.to_numpy(), eta + rng.logistic(size=rows)


def chances(thresholds, eta):
    """The slow and obvious probabilities, from the lowest class up."""
    return np.diff(expit(np.array([-np.inf, *thresholds, np.inf]) - eta[:, None]))


def loss(model, X, y):
    return log_loss(np.asarray(y), model.predict_proba(X), labels=model.classes_)


X, _, LATENT = bent_rows(0)
Y = graded(LATENT)
NEW, NEW_ETA, NEW_LATENT = bent_rows(1, 3000)
NEW_Y = graded(NEW_LATENT)
BEST = -np.log(chances([-1, 0, 2], NEW_ETA)[np.arange(3000), NEW_Y.cat.codes]).mean()


@pytest.fixture(scope="module")
def model():
    return MARSClassifier().fit(X, Y)


@pytest.fixture(scope="module")
def linear():
    X, y, weight, offset = linear_rows()
    return MARSClassifier(**LINES, weight_type="frequency").fit(X, y, weight, offset)


def test_forced_terms_match_polr(linear):
    # From MASS::polr(y ~ a + b + c + offset(offset), weights=weight), with reltol=1e-15.
    assert linear.intercept_ == 0
    assert_allclose(linear.term_coefs_, [1.25389214, -0.60146692, 0.18066657], atol=1e-6)
    assert_allclose(linear.thresholds_, [-0.89142863, 0.24333337, 2.27043862], atol=1e-6)
    assert_allclose(-linear.rss_ / 2, -873.1585015, atol=1e-6)
    errors = np.sqrt(linear.covariance_.diagonal()[1:])
    assert_allclose(errors, [0.088544701, 0.074713632, 0.070450206], rtol=1e-5)
    errors = np.sqrt(linear.model_.threshold_covariance.diagonal())
    assert_allclose(errors, [0.088122261, 0.081628780, 0.116231241], rtol=1e-5)


def test_intervals_and_totals_follow_the_joint_covariance(linear):
    X, y, weight, offset = linear_rows()
    point, steps = np.append(linear.term_coefs_, linear.thresholds_), 1e-4 * np.eye(6)

    def derivative(function):
        return lambda at: np.array([function(at + h) - function(at - h) for h in steps]) / 2e-4

    def table(at):
        return chances(at[3:], X.to_numpy() @ at[:3] + offset)

    def deviance(at):
        return -weight @ np.log(table(at)[np.arange(400), y.cat.codes])

    covariance = np.linalg.inv(derivative(derivative(deviance))(point))
    by_label = np.argsort(GRADES)
    slopes = derivative(lambda at: logit(table(at)))(point)
    errors = np.sqrt(np.einsum("irk,ij,jrk->rk", slopes, covariance, slopes))[:, by_label]
    bounds = logit(linear.predict_interval(X, offset=offset))
    # Near the peak of an inner class, the curvature adds to the first-order width.
    assert_allclose(np.diff(bounds)[..., 0], 2 * 1.96 * errors, rtol=0.06)
    wilson = 4 * np.arcsinh(1.959964 * errors / 2)
    assert_allclose(np.diff(bounds)[:, [0, 3], 0], wilson[:, [0, 3]], rtol=1e-4)

    slopes = 50 * derivative(table)(point).sum(axis=1)
    noise = 50 * (table(point) * (1 - table(point))).sum(axis=0)
    errors = np.sqrt(noise + np.einsum("ik,ij,jk->k", slopes, covariance, slopes))[by_label]
    total = linear.predict_total(X, 0.95, offset=offset, sample_weight=50)
    assert total["output"].tolist() == sorted(GRADES)
    assert_allclose(total["total"], 50 * table(point).sum(axis=0)[by_label])
    assert_allclose(total["high"] - total["low"], 2 * 1.96 * errors, rtol=0.01)


def test_the_family_has_the_derivatives_of_its_likelihood():
    family = Ordinal(order=(2, 0, 3, 1), thresholds=(-1.0, -0.9, 2.0))
    eta = np.linspace(-8, 8, 9)[:, None]
    table, information = chances(family.thresholds, eta[:, 0]), 0.0
    for rank in range(4):
        rows = Rows(None, np.full((9, 1), float(rank)))
        found = family.quadratic(eta, rows)
        low, own, high = (
            np.log(chances(family.thresholds, eta[:, 0] + h)[:, [rank]]) for h in (-0.01, 0, 0.01)
        )
        assert_allclose(found.deviance, -2 * own.sum())
        assert_allclose(family.unit_deviance(family.mean(eta), rows), -2 * own)
        assert_allclose(found.score, (high - low) / 0.02, atol=1e-4)
        assert_allclose(found.weight, (2 * own - high - low) / 1e-4, atol=1e-4)
        information += table[:, [rank]] * found.score**2
    assert_allclose(family.expected(eta, rows).weight, information)


def test_the_search_finds_the_knot(model):
    knots = [x for term in model.terms_ for factor in term.factors for _, x in factor.knots]
    assert knots == pytest.approx([0.5], abs=0.15)
    assert loss(model, NEW, NEW_Y) < BEST + 0.005
    assert loss(model, NEW, NEW_Y) < loss(MARSClassifier(ordered=False).fit(X, Y), NEW, NEW_Y)


def test_columns_follow_the_sorted_labels_and_distributions_the_order(model):
    assert model.classes_.tolist() == sorted(GRADES)
    assert model.class_order_.tolist() == GRADES
    table = chances(model.thresholds_, model.linear_predictor(NEW))
    assert_allclose(model.predict_proba(NEW), table[:, np.argsort(GRADES)])
    assert_array_equal(model.predict(NEW), np.array(GRADES)[table.argmax(axis=1)])
    assert_array_equal(model.predict(NEW), model.classes_[model.decision_function(NEW).argmax(1)])
    distribution = model.predict_distribution(NEW)
    assert distribution.classes == tuple(GRADES)
    assert_allclose(distribution.cdf(1), table[:, :2].sum(axis=1))
    assert_allclose(distribution.pmf("best"), table[:, 3])
    scores = cross_val_score(MARSClassifier(), X, Y, cv=2, scoring="neg_log_loss")
    assert_allclose(-scores.mean(), BEST, atol=0.06)


ARROW = pa.DictionaryArray.from_arrays(Y.cat.codes.to_numpy(), GRADES, ordered=True)


@pytest.mark.parametrize(
    ("y", "ordered"),
    [
        (Y.array, "auto"),
        (Y.to_frame(), "auto"),
        (Y, True),
        (Y.cat.set_categories(["awful", "poor", "fair", "so-so", "good", "best"]), "auto"),
        (pl.Series(Y.tolist(), dtype=pl.Enum(GRADES)), "auto"),
        (ARROW, "auto"),
        (pa.chunked_array([ARROW[:9], ARROW[9:]]), "auto"),
        (pd.Series(ARROW, dtype=pd.ArrowDtype(ARROW.type)), "auto"),
        (pd.cut(LATENT, [-np.inf, -1, 0, 2, np.inf]), "auto"),
        (graded(LATENT, labels=[30, 10, 20, 5]), "auto"),
        (Y.cat.codes.to_numpy(), True),
        (Y.tolist(), ["awful", *GRADES]),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_each_way_to_give_the_order(model, y, ordered):
    found = MARSClassifier(ordered=ordered).fit(X, y)
    assert_allclose(found.thresholds_, model.thresholds_)


@pytest.mark.parametrize(
    ("y", "ordered", "family"),
    [
        (Y, False, "multinomial"),
        (Y.cat.as_unordered(), "auto", "multinomial"),
        (pl.Series(Y.tolist(), dtype=pl.Categorical), "auto", "multinomial"),
        (Y.cat.codes, "auto", "multinomial"),
        (graded(LATENT, [0], ["poor", "best"]), True, "binomial"),
    ],
)
def test_other_labels_are_fitted_without_an_order(model, y, ordered, family):
    options = {"ordered": ordered, "max_terms": 3, "search": "classic"}
    found = pickle.loads(pickle.dumps(model)).set_params(**options).fit(X, y)
    assert found.family_ == family
    assert found.thresholds_ is found.class_order_ is None
    plain = MARSClassifier(**options).fit(X, np.asarray(y))
    assert_array_equal(found.predict_proba(NEW), plain.predict_proba(NEW))


@pytest.mark.parametrize("ordered", ["yes", None, 1, set(GRADES), GRADES[1:], [*GRADES, "poor"]])
def test_a_bad_order_is_refused(ordered):
    with pytest.raises(ValueError, match="ordered must"):
        MARSClassifier(ordered=ordered).fit(X, Y)


def test_dask_partitions_that_lack_classes():
    table = X.assign(grade=Y).sort_values("grade").reset_index(drop=True)
    frame, expected = dd.from_pandas(table, 3), MARSClassifier(dependence=None).fit(X, Y)
    for y in frame["grade"], frame["grade"].cat.as_unknown():
        found = clone(expected).fit(frame[list("abc")], y)
        assert found.class_order_.tolist() == GRADES
        lazy = found.predict_proba(frame[list("abc")]).compute()
        assert_allclose(lazy, expected.predict_proba(table), atol=0.02)
    ranks = da.from_array(table["grade"].cat.codes.to_numpy(), 400)
    numbered = clone(expected).set_params(ordered=True).fit(frame[list("abc")], ranks)
    assert_allclose(numbered.thresholds_, found.thresholds_)
    halves = Y[:500], Y[500:].cat.reorder_categories(GRADES[::-1])
    with pytest.raises(ValueError, match="different orders"):
        clone(expected).fit(dd.from_pandas(X, 2), dd.from_map(lambda k: halves[k], [0, 1]))


@pytest.mark.parametrize(
    "options",
    [
        {"pruning": "cv"},
        {"pruning": "evidence"},
        {"n_bags": 4},
        {"search": "classic"},
        {"smooth": True},
    ],
    ids=str,
)
def test_options_of_the_search(options):
    found = MARSClassifier(**options).fit(X, Y)
    assert loss(found, NEW, NEW_Y) < BEST + 0.015
    assert_allclose(found.rss_, 2 * len(X) * loss(found, X, Y), rtol=1e-5)


def test_a_constraint_holds_for_every_cumulative_chance():
    found = MARSClassifier(monotonic_cst={"a": 1}).fit(X, graded(LATENT - 0.7 * X.a))
    along = found.predict_distribution({"a": np.linspace(-3, 3, 50), "b": [0] * 50, "c": [0] * 50})
    for position in range(3):
        assert np.diff(along.sf(position)).min() > -1e-12
        assert np.ptp(along.sf(position)) > 0.05


def test_balanced_classes_get_equal_shares():
    found = MARSClassifier(class_weight="balanced", max_terms=1).fit(X, Y)
    assert_allclose(found.predict_proba(NEW[:2]), 0.25)


def test_smaller_sizes_have_thresholds_of_their_own(model):
    shares = Y.value_counts(normalize=True)[model.classes_]
    assert_allclose(model.with_size(1).predict_proba(NEW[:1])[0], shares, rtol=1e-6)
    assert model.with_size(2).intercept_ == 0
    assert_allclose(model.with_size(2).with_size(1).thresholds_, model.with_size(1).thresholds_)
    assert_allclose(loss(model.with_size(model.n_terms_, "forward"), NEW, NEW_Y), BEST, atol=0.03)
    assert (np.diff(model.with_size(1).predict_interval(NEW[:1])) > 0.02).all()


def test_pooled_levels_and_groups():
    rng = np.random.default_rng(2)
    shop = rng.integers(0, 40, len(X))
    y, table = graded(LATENT + rng.normal(0, 1.5, 40)[shop]), X.assign(shop=shop.astype(str))
    pooled = MARSClassifier().fit(table, y)
    assert pooled.model_.errors.levels
    seen, unseen = (pooled.predict_total(table.assign(shop=name)) for name in ("3", "new"))
    assert (unseen["high"] - unseen["low"] > seen["high"] - seen["low"]).all()
    plain, grouped = (MARSClassifier(**LINES).fit(X, y, groups=each) for each in (None, shop))
    ratios = grouped.model_.threshold_covariance / plain.model_.threshold_covariance
    assert ratios.diagonal().min() > 2


def test_copies_of_rows_add_no_certainty():
    once = MARSClassifier(**LINES).fit(X[:200], Y[:200])
    copied = MARSClassifier(**LINES).fit(pd.concat([X[:200]] * 4), pd.concat([Y[:200]] * 4))
    assert copied.dependence_
    widths = [np.diff(each.predict_interval(NEW)).mean(axis=0) for each in (once, copied)]
    assert_allclose(*widths, rtol=0.2)


def test_a_season_is_found():
    rng = np.random.default_rng(3)
    days = np.arange(1100)
    y = graded(2 * np.sin(2 * np.pi * days / 365.25) + rng.logistic(size=1100))
    found = MARSClassifier().fit({"day": np.datetime64("2020-01-01") + days.astype("m8[D]")}, y)
    ahead = {"day": np.array(["2023-04-01", "2023-10-01"], "M8[D]")}
    assert -np.diff(found.linear_predictor(ahead)) > 2.5
    assert (np.diff(found.predict_interval(ahead)) > 0).all()
    assert_allclose(found.predict_total(ahead)["total"].sum(), 2)


def test_many_classes_keep_a_weak_effect():
    # Their deviance is several times the scores' variance, so GCV would overcharge each term.
    rng = np.random.default_rng(4)
    latent = 0.22 * X.a + rng.logistic(size=len(X))
    found = MARSClassifier(ordered=True).fit(X, pd.qcut(latent, 30, labels=False))
    assert found.feature_importances_[0] == 1
    assert found.grsq_ > 0
    assert len(found.thresholds_) == 29


@pytest.mark.parametrize("options", [{}, {"pruning": "cv", "cv": KFold(3)}, {"n_bags": 8}], ids=str)
def test_classes_of_one_row(options):
    cuts = np.sort(LATENT)[[1, 500, 501, 999]]
    found = MARSClassifier(ordered=True, **options).fit(X, np.digitize(LATENT, cuts))
    assert_allclose(found.predict_total(X)["total"], [1, 499, 1, 498, 1], rtol=0.02, atol=1)
    assert np.corrcoef(found.linear_predictor(NEW), NEW_ETA)[0, 1] > 0.97


@pytest.mark.parametrize("options", [{}, {"prior": None}, {"n_bags": 3}], ids=str)
@pytest.mark.parametrize("count", [3, 30])
def test_separated_classes(options, count):
    found = MARSClassifier(ordered=True, **options).fit(X[:400], (X.a[:400] + 2) * count // 4)
    assert found.score(NEW, (NEW.a + 2) * count // 4) > 0.9
    chance, bounds = found.predict_proba(NEW), found.predict_interval(NEW)
    assert_allclose(chance.sum(axis=1), 1)
    assert ((bounds[..., 0] <= chance + 1e-12) & (chance <= bounds[..., 1] + 1e-12)).all()


def test_explanations(model):
    parts = np.asarray(model.contributions(NEW[:50]))
    assert_allclose(parts.sum(axis=1), model.linear_predictor(NEW[:50]))
    slopes = model.gradients(NEW[:50])
    moved = model.predict_proba(NEW[:50] + np.array([1e-7, 0, 0])) - model.predict_proba(NEW[:50])
    assert list(slopes) == sorted(GRADES)
    assert_allclose([each["a"] for each in slopes.values()], moved.T / 1e-7, atol=1e-6)
    assert_allclose(model.gradients(NEW[:5], scale="link")["b"], 1, atol=0.15)
    assert (model.anova()["gcv_without"] > model.gcv_).all()


def test_plots(model):
    from matplotlib.figure import Figure

    effect, residuals, paths = Figure().subplots(3)
    assert model.plot_effect("a", X, Y, ax=effect).get_ylabel() == "latent score of grade"
    model.plot_residuals(X, Y, output="fair", ax=residuals)
    assert residuals.get_xlabel() == "probability of fair"
    assert abs(residuals.collections[0].get_offsets()[:, 1].mean()) < 0.1
    curves = {line.get_label(): line.get_ydata() for line in model.plot_paths(X, Y, ax=paths).lines}
    assert_allclose(curves["held out, backward"][0], model.backward_path_.null_loss / len(X))
    with pytest.raises(ValueError, match="share one equation"):
        model.plot_effect("a", output="poor", ax=effect)


def test_text_gives_the_thresholds_and_escapes_their_labels():
    found = MARSClassifier().fit(X, graded(LATENT, labels=["<b>", "a_b", "50%", "z"]))
    lines = [line.split() for line in found.summary().split("\n") if " | " in line]
    assert [line[0] for line in lines] == ["<b>", "a_b", "50%"]
    assert_allclose([float(line[-1]) for line in lines], found.thresholds_, atol=0.02)
    assert "&lt;b&gt; | a_b" in found._repr_html_().partition("<details>")[0]
    assert rf"\theta_{{\text{{50\%}}}} &= {found.thresholds_[2]}" in found.to_latex()


def test_a_saved_model_keeps_the_errors_of_its_thresholds(model, tmp_path):
    model.save(path := tmp_path / "model.json")
    loaded = mars.load(path)
    assert loaded.class_order_.tolist() == GRADES
    assert_array_equal(loaded.model_.threshold_covariance, model.model_.threshold_covariance)
    assert_array_equal(loaded.with_size(2).thresholds_, model.with_size(2).thresholds_)


def test_the_family_refuses_what_is_no_order():
    with pytest.raises(ValueError, match="thresholds must rise"):
        Ordinal(order=(0, 1, 2), thresholds=(1.0, 0.0))
    with pytest.raises(ValueError, match="order must rank"):
        Ordinal(order=(0, 1, 1))


def test_compare_keeps_the_order(model):
    models = {"plain": MARSClassifier(max_terms=5), "piped": make_pipeline(MARSClassifier())}
    models |= {"fitted": model, "softmax": MARSClassifier(max_terms=5, ordered=False)}
    found = mars.compare(models, X, Y, cv=KFold(2)).table
    expected = cross_val_score(MARSClassifier(), X, Y, cv=KFold(2), scoring="neg_log_loss").mean()
    rows = {name: k for k, name in enumerate(found["model"])}
    assert_allclose(found["log_density"][[rows["piped"], rows["fitted"]]], expected)
    assert found["hypothesis"][rows["plain"]] == "ordinal"
    assert found["hypothesis"][rows["softmax"]] == "multinomial"
    assert found["size"][rows["fitted"]] == model.n_terms_ + 2
    assert model.ordered == "auto"
