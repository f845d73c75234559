"""The summary and the LaTeX of a spline model: what they say, and that they are the model."""

import re
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import export_runners as runners
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from printed import evaluate
from write_saved_models import KINDS, fitted

from mars import MARSClassifier, MARSRegressor, _core
from mars.expressions.node import Node, column
from mars.factors import Univariate
from mars.terms import Missing, Term

fitted = cache(fitted)


def h(u):
    return np.maximum(u, 0)


def headings(model):
    return re.findall(r"^  (\S.*)", model.summary(), re.M)


def errors_of(model, X):
    """Return how far the printed equation is from the model, in standard errors."""
    described, matrix = model.model_, model.model_.schema.encode(X)
    gaps = evaluate(model.summary(details=True), X) - described.equation.evaluate(matrix)
    return abs(gaps) / np.sqrt(described.eta_variance(matrix))


def assert_reproduces(model, X):
    errors = errors_of(model, X)
    assert errors.max() < 0.35 and np.sqrt(np.mean(errors**2)) < 0.12


def with_equation(model, **changes):
    result = model._result
    described = replace(result.model, equation=replace(result.equation, **changes))
    return copy(model)._adopt(replace(result, model=described))


@cache
def shops():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"small": rng.random(900), "large": rng.random(900)})
    X["shop"] = rng.choice(list("abcde"), 900)
    X["grade"] = pd.Categorical(rng.choice(list("LMH"), 900), list("LMH"), ordered=True)
    y = X["shop"].map({"a": 0, "b": 2, "c": 2, "d": 5, "e": -1}) + X["grade"].cat.codes
    y += X["small"] + 20 * h(X["large"] - 0.4) + 3 * h(X["large"] - 0.4) * (X["grade"] == "H")
    return MARSRegressor(prior=None).fit(X, y + rng.normal(0, 0.3, 900)), X  # so, with subsets


@pytest.mark.parametrize("kind", [k for k in KINDS if k.startswith("mars") and "smooth" not in k])
def test_the_text_of_every_kind_of_model_gives_its_predictions(kind):
    assert_reproduces(*fitted(kind))


def hard_table(name, rng, n=3000):
    x, z = rng.random((2, n))
    noise = rng.normal(0, 0.05, n)
    match name:
        case "cancelling":
            twin = x + 1e-4 * z
            return {"x": x, "twin": twin}, 1e4 * (twin - x) + noise, {"forced_terms": ["x", "twin"]}
        case "offsets":
            return {"x": x + 1e9, "z": z - 3e5}, 1e8 + h(x - 0.3) * z + z + noise, {}
        case "scales":
            return {"x": x * 1e-12, "z": z * 1e20}, 1e-9 * (h(x - 0.3) * z + z + noise), {}
        case "precise":
            return {"x": x, "z": z}, np.pi * x + z / 3 + noise * 1e-4, {}
        case "tails":
            x = np.exp(2 * rng.normal(size=n))
            return {"x": x, "z": x * (1 + z)}, np.sqrt(x) + np.log(x) * z + noise, {}
        case "counts":
            return {"x": x, "z": z}, rng.poisson(np.exp(30 * h(x - 0.7) + z)), {"family": "poisson"}


@pytest.mark.parametrize("name", ["cancelling", "offsets", "scales", "precise", "tails", "counts"])
def test_rounding_is_a_small_part_of_the_standard_error(name):
    X, y, options = hard_table(name, np.random.default_rng(1))
    assert_reproduces(MARSRegressor(**options).fit(X, y), X)


def test_more_noise_gives_fewer_digits():
    x, noise = np.random.default_rng(2).normal(size=(2, 400))
    lengths = []
    for size in 1, 1e-2, 1e-4:
        model = MARSRegressor(max_terms=2, linear_features=["x"])
        model.fit({"x": x}, np.pi * x + size * noise)
        lengths.append(len(re.search(r"\+ 3\.(\d*) \* x", model.summary())[1]))
    assert lengths[0] <= 2 < lengths[1] < lengths[2] <= 6


def test_an_exact_fit_prints_short_numbers():
    x, z = np.linspace(0, 1, 101), np.random.default_rng(3).random(101)
    text = MARSRegressor().fit({"x": x, "z": z}, 2 * h(x - 0.5) + z / 3).summary()
    assert text.startswith("y = 0\n  x\n    + 2 * h(x - 0.5)\n  z\n    + 0.333333 * z\nwhere")
    for level in 0, 3.3:
        constant = MARSRegressor().fit({"x": x}, np.full(101, level))
        assert constant.summary().startswith(f"y = {level}\n\n")


@pytest.mark.parametrize("digits", [2, 3, 9])
def test_digits_are_significant_digits(digits):
    model, _ = fitted("mars_responses")
    text = model.summary(digits=digits)
    printed = {float(x) for x in re.findall(r"(?:= -?|    [-+] )([\d.e-]+) +[*\n]", text)}
    exact = abs(np.append(model.intercept_, model.term_coefs_))
    assert len(printed) > 10 and printed <= {float(f"{x:.{digits}g}") for x in exact}


def test_few_digits_still_place_a_knot_far_from_zero():
    x = np.arange(1950.0, 2020)
    assert "h(x - 1987)" in MARSRegressor().fit({"x": x}, h(x - 1987)).summary(digits=2)


@pytest.mark.parametrize("digits", [0, -1, 2.5, "3"])
def test_other_digits_are_refused(digits):
    with pytest.raises(ValueError, match="digits must be"):
        shops()[0].summary(digits)


def test_features_come_by_importance_and_then_interactions():
    model, X = shops()
    assert headings(model)[:4] == list(model.importances()["feature"])
    assert headings(model)[0] == "large" and headings(model)[4] == "large × grade"
    assert_reproduces(model, X)


def test_a_category_is_a_table_in_which_equal_levels_share_a_row():
    text = shops()[0].summary()
    levels = re.findall(r" for (.*)", text)
    assert levels == ["d", "b, c", "a", "e", "L", "M", "H"] and "[shop" not in text
    assert "(unseen)" not in text and "(unseen)" in shops()[0].summary(details=True)


def test_missing_levels_and_odd_labels_are_told_apart():
    levels = np.array(["a, b", "c", "missing", None] * 50, object)
    y = np.tile([1.0, 2, 4, 8], 50) + np.random.default_rng(0).normal(0, 0.01, 200)
    text = MARSRegressor().fit({"k": levels}, y).summary()
    assert re.findall(r" for (.*)", text) == ["(missing)", "missing", "c", "'a, b'"]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_category_used_only_for_being_missing_shows_no_labels(ordered):
    X = pd.DataFrame({"k": pd.Categorical(["secret1", "secret2", None] * 30, ordered=ordered)})
    model = MARSRegressor().fit(X, 1.0 * X["k"].isna())
    model = with_equation(model, terms=(Term((Missing(0),)),))
    assert "[k is missing]" in model.summary()
    assert "secret" not in model.summary(details=True) + model.to_latex()


@dataclass(frozen=True)
class Graded(Univariate):
    """A value for each level, then for unseen ones and for missing values."""

    column: int
    values: tuple[float, ...]

    is_numeric, is_polyline = False, True
    codes = property(lambda self: range(len(self.values)))

    def records(self):
        return [(self.column, int(max(_core.FactorKind)), *self.values)]

    def expression(self, inputs):
        return Node("lookup", (column(self.column),), self.values[:-1])

    def text(self, labels):
        return f"graded({labels[self.column].name})"

    def values_at(self, points, missing=False):
        return [self.values[-1 if missing else int(code)] for code in points]

    def slopes_at(self, points):
        return [0.0] * len(points)

    def slope(self, column):
        return None


@cache
def many_levels(count=3000):
    """A main effect and a product, each with a value for every level."""
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"x": rng.random(4 * count), "k": [f"k{i}" for i in range(count)] * 4})
    y = X["x"] + 9 * X["k"].str.endswith("7") * (1 + X["x"]) + rng.normal(0, 0.1, len(X))
    model = MARSRegressor(max_terms=4, linear_features=["x"], extrapolation="linear").fit(X, y)
    graded = Graded(1, (*rng.normal(size=count).tolist(), 0.0, 0.0))
    terms = (Term(tuple(graded if f.codes else f for f in t.factors)) for t in model.terms_)
    return with_equation(model, terms=tuple(terms)), X


def test_a_long_table_is_cut_unless_details_are_asked_for():
    model, X = many_levels()
    text = model.summary()
    assert headings(model)[-1] == "x × k" and len(text.splitlines()) < 36
    cuts = re.findall(r"(\d+) more levels, from \S+ to \S+", text)
    assert len(cuts) == 2 and all(2950 < int(count) <= 2990 for count in cuts)
    assert not re.search("more levels|graded", model.summary(details=True))
    assert errors_of(model, X[:200]).max() < 0.35


def test_a_long_row_of_levels_is_cut_unless_details_are_asked_for():
    rng = np.random.default_rng(5)
    codes, x = rng.integers(0, 60, 3000), rng.random(3000)
    X = {"k": [f"k{code}" for code in codes], "x": x}
    model = MARSRegressor().fit(X, (codes % 2) * (1 + 4 * x) + rng.normal(0, 0.1, 3000))
    assert "and 20 more" in model.summary() and max(map(len, model.summary().split("\n"))) <= 100
    assert_reproduces(model, X)


@pytest.mark.parametrize(
    ("step", "unit", "slope"), [("10D", "year", 36.525), ("1D", "day", 1), ("2min", "hour", 30)]
)
@pytest.mark.parametrize("start", [pd.Timestamp("2020-01-01"), pd.Timedelta(0)])
def test_slopes_along_time_are_in_a_unit_that_suits_the_range(start, step, unit, slope):
    steps, z = np.arange(300), np.random.default_rng(6).integers(0, 9, 300)
    X = pd.DataFrame({"t": start + steps * pd.Timedelta(step), "z": z})
    model = MARSRegressor(dependence=None).fit(X, h(steps - 120) * (1 + z))
    for text in model.summary(), model._repr_html_():
        assert len(re.findall(rf"\+ {slope} per {unit}", text)) >= 2  # alone, and in the product
    assert model.to_latex(digits=5).count(rf"{slope}/\text{{{unit}}}") == 2
    assert_allclose(evaluate(model.summary(), X)[:, 0], model.predict(X), atol=0.01)
    per_second = (1 + z[-2]) / pd.Timedelta(step).total_seconds()
    assert model.gradients(X)["t"][-2] == pytest.approx(per_second)


def test_a_tent_along_time_has_no_unit():
    hours = np.random.default_rng(7).uniform(0, 240, 500)
    X = {"t": pd.to_timedelta(hours.round(), "h")}
    model = MARSRegressor(cyclic_features={"t": pd.Timedelta("1D")}).fit(X, abs(hours % 24 - 9))
    assert "tent(t" in model.summary() and " per " not in model.summary()
    assert "t has period 1 day" in model.summary()


def test_bounds_take_one_line_unless_details_are_asked_for():
    model, X = fitted("mars")
    assert len(re.findall("^.*(?:within|capped)", model.summary(), re.M)) == 1
    far = pd.DataFrame(X).assign(x=lambda t: 9 * t["x"] - 12, z=lambda t: 20 - 9 * t["z"])
    far.loc[0, ["z", "day"]] = None
    found = evaluate(model.summary(digits=9, details=True), far)[:, 0]
    assert_allclose(found, model.predict(far), atol=1e-6)
    free = MARSRegressor(extrapolation="linear").fit(X, model.predict(X))
    assert not re.search("within|capped", free.summary() + free.summary(details=True))


def test_an_output_omits_the_terms_that_it_does_not_have():
    rng = np.random.default_rng(8)
    X = {"u": rng.random(600), "v": rng.random(600)}
    y = (
        np.column_stack([X["u"], X["v"], np.full(600, 0.6)]) + rng.gumbel(0, 0.1, (600, 3))
    ).argmax(1)
    model = MARSClassifier(max_degree=1).fit(X, y)
    coefs = model.model_.equation.coefs.copy()
    coefs[1:] *= [[term.columns == (0,), term.columns == (1,), False] for term in model.terms_]
    sparse = with_equation(model, coefs=coefs)
    assert headings(sparse) == ["u", "v"]
    assert_reproduces(sparse, X)
    sums = re.split(r"\\eta_\{\\text\{\d\}\} &=", sparse.to_latex().partition("P(y")[0])[1:]
    assert [set(re.findall(r"\\text\{(\w)\}", each)) for each in sums] == [{"u"}, {"v"}, set()]


def latex_value(block, table):
    """Evaluate the first formula of a block, if it has lines, hinges, indicators and tables."""
    frame, code = pd.DataFrame(table), re.split(r" \\\\\n(?!&\\quad)", block)[0].split("&= ")[1]
    names = {"h": h, "day": 86_400, "when": lambda text: pd.Timestamp(text).timestamp()}
    for name, values in frame.items():
        is_date = values.dtype.kind == "M"
        names[f"_{name}"] = (values - pd.Timestamp(0)).dt.total_seconds() if is_date else values
    names |= {f"{name}_": names[f"_{name}"].isna() for name in frame}
    for name, fill in re.findall(r"\\text\{(\w+)\} &= (\S+) \\text\{ if missing", block):
        names[f"_{name}"] = names[f"_{name}"].fillna(float(fill))
    for k, name, body in re.findall(r"f_\{(\d+)\}\(\\text\{(\w+)\}\) &= (.*?)\\end", block, re.S):
        rows = re.findall(r"\{(\S+)\} & \\text\{for \} (.*)", body)
        values = {level: float(x) for x, row in rows for level in re.findall(r"\{(\w+)\}", row)}
        names[f"f{k}"] = frame[name].map(values)
    for old, new in [
        (r"\\\\\n&\\quad \{\}|\\left|\\right", ""),
        (r"f_\{(\d+)\}\(.*?\)", r"f\1"),
        (r"\[\\text\{(\w+)\}\\text\{ is missing\}\]", r"\1_"),
        (r"\[\\text\{(\w+)\} = \\text\{(\w+)\}\]", r"(_\1 == '\2')"),
        (r"\(([^()]*)\)_\+", r"h(\1)"),
        (r"/\\text\{day\}", "/day"),
        (r"\\text\{(\d{4}-.*?)\}", r"when('\1')"),
        (r"\\text\{(\w+)\}", r"_\1"),
        (r" \\times 10\^\{(.*?)\}", r"e\1"),
        (r"\\cdot", "*"),
    ]:
        code = re.sub(old, new, code)
    return eval(code, names)


@pytest.mark.parametrize("kind", ["mars", "mars_options", "mars_binary", "mars_bags"])
def test_the_first_formula_in_latex_is_the_equation(kind):
    model, X = fitted(kind)
    expected = model.model_.linear_predictor(model.model_.schema.encode(X))
    assert_allclose(latex_value(model.to_latex(), X), expected, atol=1e-9)


def test_latex_has_only_the_rules_that_it_needs():
    block = fitted("mars_options")[0].to_latex(digits=3)
    assert re.findall(r"\\text\{(\w+)\} &= \S+ \\text\{ if missing", block) == ["x"]
    assert r"\min" not in block and "seconds" not in block and block.count("capped") == 1
    assert "missing" not in shops()[0].to_latex()
    assert r"\hat{y} &= \exp\left(\eta\right)" in fitted("mars_poisson")[0].to_latex()


def test_latex_defines_a_derived_column_once():
    block = fitted("mars_seasons")[0].to_latex(digits=3)
    name = r"\text{day\_of\_year(day)}"
    assert block.count(name) > 3 and block.count(f"{name} &=") == block.count("365.25") == 1


def test_the_latex_of_every_estimator_compiles(tmp_path):
    models = [*(fitted(kind)[0] for kind in KINDS), shops()[0], many_levels()[0]]
    body = "".join(f"\\[{model.to_latex(digits=4)}\\]\n" for model in models)
    preamble = r"\documentclass{article}\usepackage{amsmath}"
    (tmp_path / "m.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    runners.run(runners.program("latex"), "-halt-on-error", "m.tex", cwd=tmp_path)
