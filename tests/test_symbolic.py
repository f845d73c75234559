from random import Random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import mars
from mars import FormulaRegressor, GMDHRegressor, SymbolicRegressor
from mars.expressions.equation import compile_tree
from mars.expressions.node import walk
from mars.rows import Rows
from mars.symbolic import growth
from mars.symbolic.algebra import call
from mars.symbolic.coding import Coder
from mars.symbolic.enumeration import LibraryBuilder
from mars.symbolic.form import GROUP, ONE, Exact
from mars.symbolic.front import distinct
from mars.symbolic.grammar import DEFAULT_FUNCTIONS, Grammar
from mars.symbolic.operators import OPERATORS, grow, growth_base, mutate, offspring
from mars.symbolic.pool import Candidate
from mars.symbolic.problem import Budget, Problem, Setting
from mars.symbolic.search import Search
from mars.symbolic.simplify import simplify
from mars.symbolic.trees import to_form, to_tree
from mars.symbolic.variation import Base, Variation
from mars.threads import Workers

RANGES = {"a": (1, 5), "b": (2e-3, 9e-3), "c": (300, 2000), "z": (-1, 1)}


def table(n=400, seed=0, stretch=0.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {name: rng.uniform(lo, hi + stretch * (hi - lo), n) for name, (lo, hi) in RANGES.items()}
    )


def run(formula, X):
    names = vars(np) | {"max": np.maximum, "min": np.minimum}
    return eval(formula, names, {name: X[name].to_numpy() for name in X})


def observed(formula, n=400, noise=0.01):
    y = run(formula, X := table(n))
    return X, y + np.random.default_rng(1).normal(0, noise * y.std(), n)


def search(evaluations=1200, **options):
    return SymbolicRegressor(max_evaluations=evaluations, **{"random_state": 0} | options)


@pytest.fixture(scope="module")
def fitted():
    X, y = observed("7*a*c/(600 + c)")
    return search().fit(X, y), X, y


@pytest.fixture
def problem():
    X, y = observed("a*c", 200)
    coder = Coder(Grammar(DEFAULT_FUNCTIONS, X.to_numpy(), 20), X.to_numpy())
    setting = Setting(coder, coder.widen(X.to_numpy()), Budget(), Workers())
    with np.errstate(all="ignore"):
        yield Problem(setting, Rows(X.to_numpy(), y), y, np.ones(len(y)))


@parametrize_with_checks(
    [search(20, functions=["add", "mul"])],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "the search is random in the rows"
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("formula", "parameters"),
    [
        ("3e4*b*exp(-900/c)", 2),
        ("0.7*a**0.63*c**1.27", 3),
        ("c*sin(5.3*a + 1.1)", 2),
        ("1/(1/a + 170*b)", 1),
        ("a + 2.6*max(z - 0.23, 0)", 2),
    ],
)
def test_recovers_laws_with_uneven_scales_and_idle_columns(formula, parameters):
    model, outside = search(1500).fit(*observed(formula)), table(seed=2, stretch=0.5)
    truth = run(formula, outside)
    assert np.mean((model.predict(outside) - truth) ** 2) < 1e-3 * truth.var()
    assert len(model.params_) <= parameters


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize("formula", ["a*c**2/2", "pi*a*b", "sqrt(a*c/b)"])
def test_constants_are_snapped(formula, noise):
    assert search(400).fit(*observed(formula, noise=noise)).expression_ == formula


def test_a_saturation_is_written_in_its_usual_way(fitted):
    assert fitted[0].equation_.text(list(RANGES), 1) == "7*a*c/(c + 6e+02)"


def test_pure_noise_gives_a_constant():
    model = search(2000).fit(table(), np.random.default_rng(0).normal(7.3, 1, 400))
    assert model.expression_ == repr(model.params_["b1"])


@pytest.mark.parametrize("family", ["gaussian", "laplace", "gamma", "poisson"])
def test_names_the_hypothesis(family):
    rng, mean = np.random.default_rng(0), run("2 + 0.006*a*c", X := table(600))
    y = {
        "gaussian": rng.normal(mean, 1),
        "laplace": rng.laplace(mean, 1),
        "gamma": rng.gamma(12, mean / 12),
        "poisson": rng.poisson(mean),
    }[family]
    model = search(1500, family="auto").fit(X, y)
    assert model.family_ == family
    assert np.mean((model.predict(X) - mean) ** 2) < 0.01 * mean.var()


def test_counts_with_an_exposure():
    rng, X = np.random.default_rng(0), table(800)
    offset, rate = rng.normal(2, 1, 800), run("1.3*z**2 - 0.7", X)
    y = rng.poisson(np.exp(rate + offset))
    model = search(2500, family="poisson", link="log").fit(X, y, offset=offset)
    assert_allclose(np.log(model.predict(X, 0)), rate, atol=0.1)


def test_weights_silence_bad_rows():
    X, y = observed("a*b")
    weights = np.where(np.arange(400) % 4, 1, 1e-12)
    assert search(400).fit(X, np.where(weights < 1, 1, y), weights).expression_ == "a*b"


def test_every_member_of_the_front_prints_what_it_predicts_and_refits(fitted):
    model, X, y = fitted
    sizes = [member.criteria_["size"] for member in model.front_]
    assert sizes == sorted(set(sizes)) and model.front_[-1].expression_ == model.expression_
    for member in model.front_:
        assert_allclose(member.predict(X), run(member.expression_, X), rtol=1e-10)
        assert_allclose(clone(member).fit(X, y).rss_, member.rss_, rtol=1e-6)
    assert mars.compare(model.front_[-3:], X, y, cv=3).divergence.shape == (3, 3)


def test_saving_keeps_the_front(fitted, tmp_path):
    model, X, _ = fitted
    model.save(tmp_path / "model.json")
    loaded = mars.load(tmp_path / "model.json")
    assert loaded.summary() == model.summary()
    assert_allclose(loaded.front_[1].predict_interval(X), model.front_[1].predict_interval(X))


def test_the_front_is_on_the_chosen_criteria(fitted):
    _, X, y = fitted
    criteria = ("n_params", "regularity", "consistency")
    front = search(500, criteria=criteria).fit(X, y).front_
    scores = [[member.criteria_[name] for name in criteria] for member in front]
    assert len(mars.pareto_front(scores)) == len(front) > 1
    assert len(search(500, criteria=criteria, min_distance=0.9).fit(X, y).front_) == 1


def test_near_duplicates_are_dropped_but_other_hypotheses_are_not(fitted):
    _, X, y = fitted
    law = "v*a*c/(k + c)"
    cases = [
        (law, "gaussian"),
        (law + " + 1e-3*z", "gaussian"),
        (law, "laplace"),
        ("v*a", "gaussian"),
    ]
    models = [FormulaRegressor(text, family=family).fit(X, y).model_ for text, family in cases]
    assert distinct(models, Rows(X.to_numpy(), y, offset=np.zeros(len(y))), 0.03) == [0, 2, 3]


def test_a_seed_fixes_the_result_at_any_number_of_threads():
    X, y = observed("a*c + 900*sin(3*z)", n=12_000, noise=0.3)
    one, three = (search(900, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert one.summary() == three.summary() and one.expression_ == three.expression_
    assert 850 < one.n_evaluations_ <= 900 and one.model_.residual_dof > 11_950


@pytest.mark.parametrize("kind", [str, FormulaRegressor])
def test_an_experts_model_is_taken_up(kind):
    X, y = observed("c*arctan(2.7*a - 6.2)")
    model = search(60, initial_models=[kind("k*c*arctan(p*a - q)")]).fit(X, y)
    assert "arctan" in model.expression_ and model.score(X, y) > 0.999


def test_a_continued_search_adds_to_the_budget_and_loses_nothing():
    X, y = observed("c*exp(-0.4*a)*sin(4*z + a)")
    model = search(800, warm_start=True).fit(X, y)
    before = model.criteria_["posterior"]
    model.set_params(max_evaluations=100).fit(X, y)
    assert 850 < model.n_evaluations_ <= 900 and model.criteria_["posterior"] <= before + 2
    with pytest.raises(ValueError, match="same columns"):
        model.fit(X.iloc[:, 1:], y)


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Search, "_breed", interrupt)
    with pytest.warns(UserWarning, match="Interrupted"):
        assert search(10**9).fit(*observed("a*b")).expression_ == "a*b"


def test_a_time_limit_alone_ends_the_search_and_progress_is_shown(capsys):
    model = SymbolicRegressor(max_time=1e-6, verbose=1).fit(*observed("a*b"))
    assert model.n_evaluations_ < 10 and "formulas" in capsys.readouterr().err


def test_only_the_given_functions_are_used():
    X, y = observed("exp(a/3)/sqrt(c)")
    allowed = {"add", "mul", "div", "neg", "pow", "const", "param", "column"}
    for member in search(600, functions=["add", "mul"], max_size=9).fit(X, y).front_:
        nodes = list(walk(member.equation_.tree))
        assert {node.op for node in nodes} <= allowed
        assert all(n.args[1].op == "const" for n in nodes if n.op in ("pow", "div"))
        assert all(n.args[1].value % 1 == 0 for n in nodes if n.op == "pow")
        assert member.criteria_["size"] <= 9


def test_a_users_function_with_a_parameter():
    X, y = observed("c*log(1 + exp(6*z))")
    model = search(functions=["mul", {"soft": "log(1 + exp(k*u))"}]).fit(X, y)
    assert "log(1 + exp(" in model.expression_ and model.score(X, y) > 0.9998


def test_a_pole_between_rows_is_avoided():
    x = np.append(np.linspace(0, 4, 30), np.linspace(6, 10, 30))
    y = 1 / (x - 5) + np.random.default_rng(0).normal(0, 0.2, 60)
    model = search().fit(x[:, None], y)
    assert np.abs(model.predict(np.linspace(0, 10, 10_001)[:, None])).max() < 20


@pytest.mark.parametrize("y", [0.0, 3.7])
def test_a_constant_response(y):
    assert_allclose(search(300).fit(table(20), np.full(20, y)).predict(table(3)), y)


@pytest.mark.parametrize(
    "options",
    [
        {"max_size": 101},
        {"max_time": np.nan},
        {"criteria": ["speed"]},
        {"functions": ["sine"]},
        {"max_size": 2, "initial_models": ["a + b + c"]},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))[:8]):
        search(**options).fit(*observed("a"))


def test_simplifying_coding_and_printing_keep_the_value(problem):
    variation, compared = Variation(problem, range(4), Random(0)), 0
    for _ in range(500):
        form = ((2.0, ((0, ONE),)), (0.1, ((3, ONE),)))
        for _ in range(4):
            form = mutate(variation, form)
        values = problem.values(form)
        if not np.abs(values).max() < 1e6:
            continue
        simple = simplify(form, problem.grammar)
        tree, params = to_tree(simple, problem.grammar)
        printed = compile_tree(tree, len(params)).evaluate(problem.rows.matrix, np.array(params))
        for other in problem.values(simple), printed, problem.values(to_form(tree, params)):
            # A few rows are ill-conditioned, as sin(1/z) is near 0.
            assert np.isclose(other, values, rtol=1e-7).mean() > 0.8
        compared += 1
    assert compared > 300


def is_valid(form, grammar):
    def is_base(base):
        if type(base) is int:
            return base in grammar.columns
        arity = 1 if base[0] == GROUP else grammar.functions[base[0]].arity
        return len(base) == 1 + arity and all(is_valid(arg, grammar) for arg in base[1:])

    return type(form) is tuple and all(
        isinstance(c, float)
        and type(factors) is tuple
        and all(is_base(b) and isinstance(p, float) for b, p in factors)
        for c, factors in form
    )


def breed(problem, times):
    """Return what all the groups of operators make of a few parents."""
    a, c, z = (((j, ONE),) for j in (0, 2, 3))
    forms = [
        ((ONE, a + c),),  # has no parameter to drop, and nothing to reshape
        ((1.0, ((0, Exact(2)), *c)), (3.0, ())),
        ((1.0, c + call("exp", (0.3, a))), (2.0, call("tanh", (1.0, z), (0.2, ())))),
    ]
    variation, children = Variation(problem, [0, 2, 3], Random(0)), []
    variation.donors = forms
    library = LibraryBuilder(problem, [0, 2], [3], np.random.default_rng(0)).general([])
    for form in forms:
        parent = Candidate.of(problem.fit(form), problem)
        children += grow(variation, parent.fit.form, library)
        for _ in range(times):
            children += offspring(variation, parent.fit.form)
            children += [base.form] if (base := growth_base(variation, parent)) else []
    return children


def substitute(monkeypatch, group, operator, stand_in, weight):
    """Put another operator in the same place in the table."""
    entries = [
        (stand_in, weight) if own is operator else (own, w) for own, w in OPERATORS[group].items()
    ]
    monkeypatch.setitem(OPERATORS, group, dict(entries))


each_operator = pytest.mark.parametrize(
    ("group", "operator"),
    [(group, operator) for group, weights in OPERATORS.items() for operator in weights],
    ids=lambda value: getattr(value, "__name__", value),
)


@each_operator
def test_each_operator_yields_valid_forms(problem, monkeypatch, group, operator):
    results = []

    def recorded(*args):
        result = list(operator(*args)) if group == "growth" else operator(*args)
        results.extend(result if group == "growth" else [result])
        return result

    substitute(monkeypatch, group, operator, recorded, OPERATORS[group][operator])
    children = breed(problem, 20)
    forms = [r.form if isinstance(r, Base) else r for r in results if r is not None]
    assert forms or (results and operator is Variation.keep_parent)
    assert all(is_valid(form, problem.grammar) for form in forms + children)
    # A random shape may be undefined on some rows, and the search then discards the form.
    assert sum(np.isfinite(problem.values(form)).all() for form in forms) >= 0.6 * len(forms)


@each_operator
def test_an_operator_of_weight_zero_is_never_used(problem, monkeypatch, group, operator):
    substitute(monkeypatch, group, operator, lambda *_: pytest.fail("It was used."), 0)
    assert all(is_valid(form, problem.grammar) for form in breed(problem, 10))


def test_mutation_stands_in_for_another_operator_unless_its_weight_is_zero(problem, monkeypatch):
    variation, form = Variation(problem, [0], Random(0)), ((1.0, ((0, ONE),)),)
    variation.donors, weights = [form], OPERATORS["offspring"]
    assert len(offspring(variation, form)) == sum(weights.values())
    monkeypatch.setitem(weights, mutate, 0)
    assert len(offspring(variation, form)) == weights[Variation.crossover]


@pytest.mark.parametrize("group", ["sum", "term"])
def test_operators_are_drawn_in_proportion_to_their_weights(problem, monkeypatch, group):
    form, variation = ((1.0, ((0, ONE),)),), Variation(problem, [0], Random(0))
    monkeypatch.setitem(OPERATORS["sum"], Variation.wrap_sum, 0)
    monkeypatch.setitem(OPERATORS, group, {lambda *_: (): 1, lambda *_: form: 3})
    kept = [mutate(variation, form) == form for _ in range(2000)]
    assert np.mean(kept) == pytest.approx(0.75, abs=0.03)


def test_equivalent_forms_are_fitted_once(problem):
    a, c, z = (((j, ONE),) for j in (0, 2, 3))
    assert problem.fit(((1.0, a + c), (2.0, call("exp", (0.3, z)))))
    halves = call("exp", (0.15, z), (0.4, ()), power=Exact(2))
    assert not problem.fit(((5.0, halves), (1.0, c + call("", (3.0, a)))))


def test_screening_equals_least_squares(problem):
    rng = np.random.default_rng(0)
    library = LibraryBuilder(problem, [0, 2], [3], rng).general([])
    basis, slopes = np.linalg.qr(rng.normal(size=(200, 3)))[0], rng.normal(size=(2, 200))
    residuals = slopes[1] * library.values[7] + rng.normal(0, 0.1, 200)
    residuals -= basis @ (residuals @ basis)
    losses = growth._screen(library, slopes, basis, residuals)
    for index in range(0, len(library.costs), 7):
        design = np.column_stack([basis, slopes[1] * library.values[index]])
        share = np.linalg.lstsq(design, residuals)[1][0] / (residuals @ residuals)
        assert losses[1, index] == pytest.approx(np.log(share), abs=1e-3)


def test_a_short_formula_approximates_a_volatility_surface():
    """An SVI smile on a grid, steep near expiry, with errors that grow with the level."""
    rng = np.random.default_rng(0)
    grid = np.meshgrid(np.arange(1, 111, 2) / 365, np.arange(18, 29, 0.5))
    X = pd.DataFrame({"maturity": grid[0].ravel(), "strike": grid[1].ravel()})
    k = np.log(X.strike / 27)
    y = np.sqrt(0.15 + 0.1 * (np.hypot(k, 0.05) - 0.6 * k) / X.maturity)
    y, held = y * rng.lognormal(0, 0.08, len(X)), rng.random(len(X)) < 0.25
    model = search(max_size=12).fit(X[~held], y[~held])
    assert len(model.params_) <= 8 and model.score(X[held], y[held]) > 0.95


def test_intervals_allow_for_the_choice_of_the_formula():
    covered = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.uniform(1, 4, (340, 3))
        mean = 0.53 * X[:, 0] * X[:, 1] + 1.1 * X[:, 2]
        model = search(300).fit(X[:40], mean[:40] + rng.normal(0, 0.6, 40))
        low, high = model.predict_interval(X[40:], kind="mean").T
        covered.append(np.mean((low < mean[40:]) & (mean[40:] < high)))
    assert np.mean(covered) > 0.85  # with the formula taken as given, under a half


def test_errors_shared_by_neighbours_buy_fewer_terms():
    def size(seed, dependence):
        rng, day = np.random.default_rng(seed), np.repeat(np.arange(1, 31), 30)
        X = np.column_stack([day, rng.uniform(1, 2, 900)])
        y = 0.37 * day * X[:, 1] + rng.normal(0, 0.3, 31)[day] + rng.normal(0, 0.3, 900)
        return search(800, dependence=dependence).fit(X, y).criteria_["size"]

    assert sum(size(seed, "auto") - size(seed, None) for seed in range(4)) < 0


def test_fitted_polynomials_and_searches_serve_as_first_models():
    X, y = observed("3.3*a*z + 1.7*a**2")
    first = search(20, initial_models=[GMDHRegressor().fit(X, y)]).fit(X, y)
    assert search(20, initial_models=[first]).fit(X, y).rsq_ > 0.999
    with pytest.raises(TypeError, match="initial_models takes"):
        search(initial_models=[GMDHRegressor()]).fit(X, y)
