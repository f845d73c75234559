"""Explanations of random equations with every kind of factor, against slow and obvious versions."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from mars import MARSRegressor
from mars.explain import Report
from mars.model import Model
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.summary import summarise
from mars.stats.families import Gamma, Gaussian, Multinomial, Poisson
from mars.tables import learn_schema
from mars.terms import Hinge, Linear, Missing, SmoothHinge, SmoothTent, Subset, Tent, Term
from mars.threads import Workers

NAMES = ["plain", "gaps", "hour", "kind", "unused"]
SEEDS = range(6)


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    gaps = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
    kinds = rng.choice(np.array(["a", "b", "c", None]), rows, p=[0.5, 0.2, 0.2, 0.1])
    columns = rng.uniform(-2, 2, rows), gaps, rng.uniform(-30, 70, rows), kinds, rng.random(rows)
    return pd.DataFrame(dict(zip(NAMES, columns, strict=True)))


def random_factor(rng, j):
    knot, side = rng.uniform(-1, 1), int(rng.choice([-1, 1]))
    numeric = [
        Linear(j, knot),
        Hinge(j, knot, side),
        SmoothHinge(j, knot, side, knot - 0.4, knot + 0.6),
    ]
    choices = [
        numeric,
        [*numeric, Missing(j)],
        [Tent(j, 12 + 10 * knot, 24.0), SmoothTent(j, 12 + knot, 24.0, 3.0, 8.0, 15.0, 22.0)],
        [Subset(j, (1.0, 0.0, float(side > 0), 0.5, float(knot > 0)))],
    ][j]
    return choices[rng.integers(len(choices))]


def random_model(seed, X, outputs=1, bound=np.inf, family=None, quantiles=1000, **fields):
    rng = np.random.default_rng(seed)
    terms = tuple(
        Term(tuple(random_factor(rng, int(j)) for j in rng.permutation(4)[: 1 + m % 3]))
        for m in range(14)
    )
    upper = np.array([1.5, np.inf, np.inf, np.inf, np.inf])
    fill, period = np.array([0, 0.1, 3, 4, 0.0]), np.array([0, 0, 24.0, 0, 0])
    rules = ColumnRules(np.zeros(5), fill, period, -upper, upper)
    bounds = np.full(outputs, float(bound))
    equation = SplineEquation(terms, rng.normal(size=(15, outputs)), rules, -bounds, bounds)
    schema, matrix = learn_schema(X)
    covariance = np.tile(np.eye(15), (outputs, 1, 1))
    family, noise = family or Gaussian(), np.ones(outputs)
    model = Model(schema, equation, family, noise, covariance, 50.0, **fields)
    summary = summarise(Rows(matrix, matrix[:, 0]), schema, {}, quantiles, Workers())
    return with_result(model=model, column_summary=summary)


def with_result(**fields):
    """Return an estimator that holds a made-up model in place of its own."""
    estimator = MARSRegressor().fit([[0], [1]], [0, 1])
    return estimator._adopt(replace(estimator._result, **fields))


def encoded(model, X):
    return model.model_.schema.encode(X), model.model_.equation.evaluate


def independent_rows(matrix):
    """Every combination of the columns' values, with the unused column held still."""
    grids = np.meshgrid(*matrix.T[:4], matrix[:1, 4], indexing="ij")
    return np.stack(grids, axis=-1).reshape(-1, 5)


@pytest.mark.parametrize("by", ["feature", "component", "term"])
@pytest.mark.parametrize("seed", SEEDS)
def test_contributions_add_up_with_bounds_and_offset(seed, by):
    model = random_model(seed, table(200), bound=1.5, family=Poisson(), has_offset=True)
    new, offset = table(300, seed=1), np.linspace(-1, 1, 300)
    new.loc[:9, "kind"] = "unseen"
    parts = model.contributions(new, offset, by=by)
    assert parts["(bounds)"].any()
    total = pd.DataFrame(parts).sum(axis=1)
    np.testing.assert_allclose(total, np.log(model.predict(new, offset)), atol=1e-12)
    with pytest.raises(ValueError, match="offset"):
        model.contributions(new)


@pytest.mark.parametrize("seed", SEEDS)
def test_contributions_by_feature_are_shapley_values(seed):
    X = table(8, seed=3)
    model = random_model(seed, X)
    matrix, f = encoded(model, X)
    expected = np.zeros(5)
    for order in permutations(range(4)):
        rows = independent_rows(matrix)
        for j in order:
            before = f(rows).mean()
            rows[:, j] = matrix[seed, j]
            expected[j] += (f(rows).mean() - before) / 24
    found = np.asarray(model.contributions(X))[seed]
    np.testing.assert_allclose(found, [f(independent_rows(matrix)).mean(), *expected], atol=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        {"bound": 1.5},
        {"outputs": 2, "flat": False, "family": Poisson(), "bound": 2},
        {"family": Gamma(link="identity")},
        {"outputs": 3, "family": Multinomial(), "classes": ("x", "y", "z"), "bound": 2},
    ],
)
@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_match_differences(seed, settings):
    X = table(200)
    model = random_model(seed, X, **settings)
    found = model.gradients(X)
    reports = [found] if isinstance(found, Report) else list(found.values())
    for name in "plain", "gaps", "hour", "unused":
        up, down = (model.predict(X.assign(**{name: X[name] + h})) for h in (1e-6, -1e-6))
        slopes = np.column_stack([report[name] for report in reports])
        np.testing.assert_allclose(slopes, (up - down).reshape(200, -1) / 2e-6, atol=1e-6)
    assert not reports[0]["kind"].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_sobol_indices_match_monte_carlo(seed):
    X, rng, rows = table(500), np.random.default_rng(seed), 200_000
    model = random_model(seed, X)
    matrix, f = encoded(model, X)
    laws = {"plain": stats.norm(0.3, 1.2), "hour": (-5, 50)}

    def draw():
        sample = np.column_stack([rng.choice(column, rows) for column in matrix.T])
        sample[:, 0], sample[:, 2] = rng.normal(0.3, 1.2, rows), rng.uniform(-5, 50, rows)
        return sample

    a, b = draw(), draw()
    found, variance = model.sobol_indices(X, distributions=laws), f(a).var()
    for j in range(5):
        mixed = f(np.where(np.arange(5) == j, b, a))
        assert found["total"][j] == pytest.approx(
            np.mean((f(a) - mixed) ** 2) / 2 / variance, abs=0.015
        )
        first = np.mean((f(b) - f(b).mean()) * (mixed - f(a))) / variance
        assert found["first_order"][j] == pytest.approx(first, abs=0.015)
    assert model.sobol_indices(by="component")["share"].sum() == pytest.approx(1)


def test_sobol_indices_of_a_product_are_exact():
    model = random_model(0, table(50))
    terms = (Term((Linear(0), Linear(1))),)
    equation = replace(model.model_.equation, terms=terms, coefs=np.array([[0.0], [1.0]]))
    changed = replace(model.model_, equation=equation)
    model = with_result(model=changed, column_summary=model.column_summary_)
    found = model.sobol_indices(distributions={"plain": (0, 1), 1: (0, 1)})
    assert found["first_order"] == pytest.approx([3 / 7, 3 / 7, 0, 0, 0], abs=1e-14)
    assert found["total"] == pytest.approx([4 / 7, 4 / 7, 0, 0, 0], abs=1e-14)


@pytest.mark.parametrize("seed", SEEDS)
def test_kept_quantiles_stand_in_for_skewed_training_rows(seed):
    X = table(20_000)
    X["gaps"] = np.exp(X["gaps"])
    model = random_model(seed, X, quantiles=101)
    np.testing.assert_allclose(
        model.sobol_indices()["total"], model.sobol_indices(X)["total"], atol=0.06
    )
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.feature_importances_[4] == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_segments_trace_the_mean_prediction(seed):
    X = table(8, seed=3)
    model = random_model(seed, X)
    matrix, f = encoded(model, X)
    rows = independent_rows(matrix)

    def effect(j, value):
        return f(np.where(np.arange(5) == j, value, rows)).mean() - f(rows).mean()

    for row in pd.DataFrame(model.segments()).itertuples():
        j = NAMES.index(row.feature)
        if np.isnan(row.start):
            level = {"a": 0, "b": 1, "c": 2}.get(row.segment.split(",")[0], np.nan)
            assert row.effect == pytest.approx(effect(j, level))
            continue
        x, step = row.start, 1e-7
        assert row.effect == pytest.approx(effect(j, x))
        assert row.slope == pytest.approx((effect(j, x + step) - effect(j, x)) / step, abs=1e-5)


def test_several_outputs_are_labelled():
    X = table(50)
    model = random_model(0, X, outputs=3, family=Multinomial(), classes=("x", "y", "z"))
    eta = model.model_.linear_predictor(encoded(model, X)[0])
    for (label, parts), own, expected in zip(
        model.contributions(X).items(), "xyz", eta.T, strict=True
    ):
        assert label == own
        np.testing.assert_allclose(np.sum(parts, axis=1), expected, atol=1e-12)
    for report in model.segments(), model.sobol_indices():
        assert set(report["output"]) == set("xyz")


def test_reports_print_and_convert():
    report = Report.from_columns(["<b>", "<b>"], [np.array(["<i>", "x"]), np.array([1.5, np.nan])])
    assert repr(report) == "<b>  <b>'\n<i>   1.5\nx"
    assert "<b>" not in report._repr_html_() and "<i>" not in report._repr_html_()
    assert pd.DataFrame(report).shape == pl.DataFrame(report).shape == report.shape == (2, 2)
    assert len(repr(Report(x=np.arange(10**6))).splitlines()) == 13


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.segments("nope"), "features has 'nope'"),
        (lambda model: model.contributions(table(5), by="row"), "by must"),
        (lambda model: model.gradients(table(5), scale="log"), "scale must"),
        (lambda model: model.sobol_indices(distributions={"kind": (0, 1)}), "category"),
        (lambda model: model.sobol_indices(distributions={"plain": (1, 0)}), "range"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(random_model(0, table(50)))
