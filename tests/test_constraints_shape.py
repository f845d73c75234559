"""Monotone, smooth and cyclic models have their shape everywhere, and still fit."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear, minimize
from scipy.special import expit

import mars
from mars import MARSClassifier, MARSRegressor
from mars.spline_equation import ColumnRules, evaluate_terms
from mars.splines.monotone import cone
from mars.splines.monotone.active_set import ActiveSet
from mars.terms import SmoothHinge, SmoothTent, Tent, Term

DIRECTIONS = {"a": 1, "b": -1, "size": 1, "flag": 1}
SIZES = pd.CategoricalDtype(["S", "M", "L", "XL"], ordered=True)


def table(rng, rows, reach=0.0):
    """Every kind of column. With a `reach`, values lie outside, and a level is unseen."""
    X = pd.DataFrame({name: rng.uniform(-1 - reach, 1 + reach, rows) for name in "abc"})
    X["hour"] = rng.uniform(0, 24, rows)
    X["town"] = rng.choice(["p", "q", "r", None] + ["new"] * bool(reach), rows)
    X["size"] = pd.Categorical.from_codes(rng.integers(0, 4, rows), dtype=SIZES)
    X["flag"] = rng.random(rows) < 0.5
    X.loc[rng.random(rows) < 0.15, "c"] = np.nan
    X.loc[rng.random(rows) < 0.05, "b"] = np.nan
    return X


def contrary(X, rng):
    """A signal whose slopes change sign with every other column."""
    a, b, c = X["a"], X["b"].fillna(0), X["c"].fillna(2)
    partners = [b, c, np.abs(c), X["town"] == "p", np.sin(X["hour"] / 4), X["flag"], b * c]
    f = a - b + np.sin(4 * a) / 2 + rng.normal() * X["flag"] * c + rng.normal() * b * c
    f += sum(rng.normal() * partner * np.tanh(2 * a - rng.normal()) for partner in partners)
    f += np.array([0, 1, 0.5, 2])[X["size"].cat.codes] * (0.5 + a)
    return np.asarray((f - f.mean()) / f.std(), dtype=float)


def assert_monotone(predict, rng, reaches=(0.0, 0.5, 30.0)):
    X = pd.concat([table(rng, 40, reach) for reach in reaches], ignore_index=True)
    line = np.concatenate([[-1e3, -5, -2], np.linspace(-1.2, 1.2, 49), [2, 5, 1e3]])
    sweeps = {"a": line, "b": line, "size": SIZES.categories, "flag": [False, True]}
    for name, values in sweeps.items():
        swept = X.loc[X.index.repeat(len(values))].assign(**{name: np.tile(values, len(X))})
        curves = predict(swept).reshape(len(X), len(values), -1)
        earlier, later = curves[:, :-1], curves[:, 1:]
        slack = 1e-7 * (1 + np.abs(later))  # rounding, on terms a thousand ranges out
        rises = (later >= earlier - slack) if DIRECTIONS[name] > 0 else (later <= earlier + slack)
        assert rises.all(), name


def monotone(kind=MARSRegressor, **options):
    return kind(monotonic_cst=DIRECTIONS, cyclic_features={"hour": 24}, **options)


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("extrapolation", ["bounded", "linear", "clamp"])
@pytest.mark.parametrize("degree", [1, 2, 3, 4])
def test_monotone_holds_everywhere(degree, extrapolation, smooth):
    rng = np.random.default_rng([degree, len(extrapolation), smooth])
    X = table(rng, 600)
    y = contrary(X, rng) + 0.2 * rng.normal(size=len(X))
    model = monotone(max_degree=degree, extrapolation=extrapolation, smooth=smooth, max_terms=40)
    assert_monotone(model.fit(X, y).predict, rng)
    assert model.score(X, y) > 0.1


def test_the_signal_breaks_an_unconstrained_model():
    rng = np.random.default_rng(0)
    X = table(rng, 600)
    with pytest.raises(AssertionError):
        assert_monotone(MARSRegressor().fit(X, contrary(X, rng)).predict, rng, reaches=[0.0])


@pytest.mark.parametrize(
    "options",
    [
        {"n_bags": 4, "extrapolation": "linear"},
        {"n_bags": 3, "smooth": True, "extrapolation": "linear"},
        {"search": "classic"},
        {"pruning": "none"},
        {"pruning": "cv", "cv": 2},
        {"pruning": "evidence", "prior": "parameter"},
        {"prior": "degree"},
        {"prior": None},
        {"hierarchy": True},
        {"forced_terms": [["a", "c"], ("a", "above", -2), ["b", ("town", "is", "q")]]},
    ],
    ids=str,
)
def test_monotone_holds_under_other_options(options):
    rng = np.random.default_rng(1)
    X = table(rng, 400)
    y = contrary(X, rng) + 0.2 * rng.normal(size=len(X))
    model = monotone(max_terms=25, **options).fit(X, y, sample_weight=rng.uniform(0, 2, len(X)))
    assert_monotone(model.predict, rng)
    assert model.n_terms_ <= 25 * options.get("n_bags", 1)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", "log"),
        ("poisson", None),
        ("poisson", "identity"),
        ("negative_binomial", None),
        ("gamma", "inverse"),
        ("inverse_gaussian", "inverse_squared"),
        ("tweedie", None),
        ("student_t", None),
        ("laplace", None),
        (["gaussian", "gamma"], None),
    ],
    ids=str,
)
def test_monotone_holds_in_every_family(family, link):
    rng = np.random.default_rng(2)
    X = table(rng, 500)
    y = 1.0 + rng.poisson(np.exp(2.5 + 0.4 * contrary(X, rng)))
    model = monotone(family=family, link=link, max_terms=20).fit(X, y)
    assert_monotone(model.predict, rng)
    assert model.score(X, y) > 0.05
    assert np.isfinite(model.log_evidence_)


@pytest.mark.parametrize("strength", [2, 50])
def test_a_classifier_is_monotone_in_its_second_class(strength):
    rng = np.random.default_rng(3)
    X = table(rng, 800)
    y = np.where(rng.random(len(X)) < expit(strength * contrary(X, rng)), "yes", "no")
    model = monotone(MARSClassifier, max_terms=25).fit(X, y)
    assert_monotone(lambda X: model.predict_proba(X)[:, 1], rng)
    assert model.score(X, y) > 0.65


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_each_response_is_monotone(family):
    rng = np.random.default_rng(4)
    X = table(rng, 400)
    Y = rng.poisson(np.exp(2 + 0.5 * np.column_stack([contrary(X, rng), -contrary(X, rng)])))
    model = monotone(family=family, extrapolation="linear", max_terms=20).fit(X, Y)
    assert_monotone(lambda X: model.model_.linear_predictor(model.model_.schema.encode(X)), rng)


def test_monotone_holds_with_noise_groups():
    rng = np.random.default_rng(5)
    X, groups = table(rng, 500), np.arange(500) % 2
    y = contrary(X, rng) + np.where(groups, 2, 0.1) * rng.normal(size=len(X))
    model = monotone(max_terms=20).fit(X, y, noise_groups=groups)
    assert_monotone(model.predict, rng)
    assert model.beta_[0] > 2 * model.beta_[1]


def test_monotone_holds_when_there_are_too_many_corners_to_list(monkeypatch):
    monkeypatch.setattr(cone, "_MOST_CORNERS", 12)
    rng = np.random.default_rng(6)
    X = table(rng, 600)
    assert_monotone(monotone(max_degree=3, max_terms=40).fit(X, contrary(X, rng)).predict, rng)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_coefficients_are_those_of_a_general_optimiser(family):
    rng = np.random.default_rng(7)
    X = rng.uniform(0, 1, (500, 3))
    y = rng.poisson(np.exp(2 + X[:, 0] * (X[:, 1] - X[:, 2] + 0.3) + 0.3 * np.sin(7 * X[:, 0])))
    options = {"family": family, "max_degree": 3, "max_terms": 10, "pruning": "none", "prior": None}
    knots = {j: [0.25, 0.5, 0.75] for j in range(3)}
    model = MARSRegressor(monotonic_cst=[1, 0, 0], knots=knots, **options).fit(X, y)

    def basis(X):
        return np.column_stack([np.ones(len(X)), model.transform(X)])

    corners = np.array(list(product(*([x.min(), 0.25, 0.5, 0.75, x.max()] for x in X.T))))
    steps = np.diff(basis(corners).reshape(5, 25, -1), axis=0).reshape(100, -1)
    B = basis(X)

    def loss(coefs):
        eta = B @ coefs
        return np.mean((y - eta) ** 2 if family == "gaussian" else np.exp(eta) - y * eta)

    rising = {"type": "ineq", "fun": lambda coefs: steps @ coefs, "jac": lambda _: steps}
    best = minimize(loss, np.zeros(B.shape[1]), constraints=rising, method="SLSQP", tol=1e-12)
    ours = np.append(model.intercept_, model.term_coefs_)
    assert np.abs(steps @ ours).min() < 1e-9  # the constraint binds
    assert loss(ours) == pytest.approx(best.fun, abs=0.5 / len(y))


@pytest.mark.parametrize("seed", range(20))
def test_the_active_set_finds_the_nearest_point_of_a_degenerate_cone(seed):
    rng = np.random.default_rng(seed)
    size = 1 + seed
    normals = rng.integers(-1, 3, (3 * size, size)) * (rng.random((3 * size, size)) < 0.4)
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-9)
    target = rng.normal(size=size)
    nearest = ActiveSet(target, normals[: seed % 3 * size])
    for batch in np.array_split(normals, 3):
        nearest.add(batch)
    weights = lsq_linear(normals.T, -target, (0, np.inf), method="bvls", tol=1e-14).x
    np.testing.assert_allclose(nearest.point, target + weights @ normals, atol=1e-7)


def test_a_constraint_against_the_data_leaves_the_mean_and_honest_intervals():
    rng = np.random.default_rng(8)
    X = rng.uniform(0, 1, (1000, 1))
    y = np.exp(-4 * X[:, 0]) + 0.02 * rng.normal(size=len(X))
    model, free = MARSRegressor(monotonic_cst=[1]).fit(X, y), MARSRegressor().fit(X, y)
    assert model.n_terms_ == 1
    assert model.intercept_ == pytest.approx(y.mean())
    assert model.log_evidence_ < free.log_evidence_ - 100
    # The misfit passes for uneven noise, which scales each row's interval about the plain one.
    widths = np.diff(model.predict_interval(X, 0.95, kind="mean"))
    assert np.sqrt(np.mean(widths**2)) == pytest.approx(3.92 * y.std() / len(y) ** 0.5, rel=0.3)


def test_a_constraint_that_never_binds_changes_nothing():
    rng = np.random.default_rng(9)
    X = rng.uniform(0, 1, (500, 2))
    y = np.exp(2 * X[:, 0]) - X[:, 1] + 0.1 * rng.normal(size=len(X))
    model, free = (MARSRegressor(1, monotonic_cst=cst).fit(X, y) for cst in ([1, -1], None))
    np.testing.assert_allclose(model.predict(3 * X - 1), free.predict(3 * X - 1), rtol=1e-9)
    np.testing.assert_allclose(model.covariance_, free.covariance_, rtol=1e-6)
    assert model.log_evidence_ == pytest.approx(free.log_evidence_)


@pytest.mark.parametrize(
    "truth",
    [
        lambda X: np.log1p(9 * X[:, 0]) + 2 * expit(20 * X[:, 1] - 10),
        lambda X: expit(8 * (X[:, 0] + X[:, 1] - 1)),
        lambda X: np.maximum(X[:, 0], X[:, 1]),
    ],
    ids=["additive", "ridge", "maximum"],
)
def test_a_true_constraint_costs_no_accuracy(truth):
    errors, covered = np.zeros(2), []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        X, new = rng.uniform(0, 1, (2, 1000, 3))
        y, y_new = (truth(A) + 0.2 * truth(X).std() * rng.normal(size=1000) for A in (X, new))
        models = [MARSRegressor(monotonic_cst=cst).fit(X, y) for cst in (None, [1, 1, 0])]
        errors += [np.mean((model.predict(new) - y_new) ** 2) for model in models]
        low, high = models[1].predict_interval(new, 0.9).T
        covered.append(np.mean((low <= y_new) & (y_new <= high)))
        assert np.linalg.eigvalsh(models[1].covariance_).min() > 0
    assert errors[1] < 1.01 * errors[0]
    assert 0.87 < np.mean(covered) < 0.94


def test_monotone_refuses_what_has_no_direction():
    X = np.linspace(0, 1, 60)[:, None]
    with pytest.raises(ValueError, match="two classes"):
        MARSClassifier(monotonic_cst=[1]).fit(X, np.arange(60) // 20)
    with pytest.raises(ValueError, match="inverse link"):
        MARSRegressor(monotonic_cst=[1], link="inverse").fit(X, 1 + X[:, 0])
    with pytest.raises(ValueError, match="max_final_terms"):
        MARSRegressor(monotonic_cst=[1]).fit(X, np.sin(9 * X[:, 0])).with_size(2)


@pytest.mark.parametrize("y", [np.ones(50), np.arange(50.0), np.arange(50.0).clip(10, 30)])
def test_monotone_fits_exact_data_exactly(y):
    X = np.column_stack([np.arange(50.0), np.ones(50), np.full(50, np.nan)])
    model = MARSRegressor(monotonic_cst=[1, 1, -1]).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y, atol=1e-5)


def slope_jumps(predict, point, column, places, step=1e-6):
    X = np.tile(point, (3 * len(places), 1))
    X[:, column] = np.add.outer(places, [-step, 0, step]).ravel()
    return np.abs(np.diff(predict(X).reshape(-1, 3), 2)).ravel() / step


@pytest.mark.parametrize("options", [{}, {"monotonic_cst": [1, 0, 0]}, {"n_bags": 3}], ids=str)
def test_a_smooth_model_has_a_continuous_slope(options):
    rng = np.random.default_rng(10)
    X = rng.uniform(0, 1, (800, 3))
    f = np.exp(2 * X[:, 0]) * (2 + np.sin(5 * X[:, 1])) + 3 * np.sin(2 * np.pi * X[:, 2]) * X[:, 0]
    y = f + 0.3 * rng.normal(size=len(X))
    sharp, smooth = (
        MARSRegressor(cyclic_features={2: 1}, smooth=smooth, **options).fit(X, y)
        for smooth in (False, True)
    )
    factors = [factor for term in smooth.terms_ for factor in term.factors]
    for j in range(3):
        rounded = [x for x in factors if x.column == j and isinstance(x, SmoothHinge | SmoothTent)]
        places = [place for x in rounded for place in (x.knot, *x.breaks_and_cubics()[0])]
        places += [0.0, 1.0] * (j == 2)
        jumps = [slope_jumps(m.predict, [0.7, 0.4, 0.3], j, places).max() for m in (sharp, smooth)]
        assert jumps[1] < 0.05 < 0.5 < jumps[0]
    assert np.std(smooth.predict(X) - f) < 1.1 * np.std(sharp.predict(X) - f)


def test_a_smooth_tent_is_its_tent_away_from_the_corners():
    rules = ColumnRules(*np.array([[0], [0], [24], [-np.inf], [np.inf]]))
    terms = [Term((Tent(0, 8, 24),)), Term((SmoothTent(0, 8, 24, 2, 6, 11, 21),))]
    x = np.linspace(0, 24, 97)
    tent, rounded = evaluate_terms(terms, rules, x[:, None]).T
    straight = ((x >= 2) & (x <= 6)) | ((x >= 11) & (x <= 21))
    np.testing.assert_allclose(rounded[straight], tent[straight], atol=1e-14)
    assert 0 < rounded.min() < rounded.max() < 1


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_cyclic_column_repeats_and_joins_up(seed, smooth):
    rng = np.random.default_rng(seed)
    period = [24, 7, 2 * np.pi, 360][seed]
    X = rng.uniform(-2 * period, 3 * period, (600, 2))
    f = np.sin(2 * np.pi * X[:, 0] / period + seed) * (2 + X[:, 1] / period)
    model = MARSRegressor(cyclic_features={0: period}, smooth=smooth)
    model.fit(X, f + 0.2 * rng.normal(size=len(X)))
    assert model.score(X, f) > 0.97
    for turns in 1, -3, 1000:
        shifted = X + np.array([turns * period, 0])
        np.testing.assert_allclose(model.predict(shifted), model.predict(X), atol=1e-8)
    before, after = (np.column_stack([np.full(600, x), X[:, 1]]) for x in (period - 1e-9, 0))
    np.testing.assert_allclose(model.predict(before), model.predict(after), atol=1e-6)


def test_a_shaped_model_is_saved_exported_and_explained(tmp_path):
    rng = np.random.default_rng(11)
    X = rng.uniform(0, 1, (400, 2))
    y = np.tanh(6 * X[:, 0] - 3) * (2 + np.sin(2 * np.pi * X[:, 1])) + 0.1 * rng.normal(size=400)
    model = MARSRegressor(monotonic_cst=[1, 0], cyclic_features={1: 1}, smooth=True).fit(X, y)
    assert "bump(x, t)" in model.summary()
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(mars.load(tmp_path / "model.json").predict(X), model.predict(X))
    exported = {}
    exec(model.to_python(), exported)
    np.testing.assert_allclose(exported["predict"](3 * X - 1), model.predict(3 * X - 1), atol=1e-9)
    step = np.array([0, 1e-6])
    numeric = (model.predict(X + step) - model.predict(X - step)) / 2e-6
    np.testing.assert_allclose(model.gradients(X)["x1"], numeric, atol=1e-3)
