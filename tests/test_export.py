import datetime as dt
import pickle
import re
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

import export_runners as runners
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sympy
from numpy.testing import assert_allclose
from sklearn.base import clone
from write_saved_models import KINDS, fitted

import mars
from mars import MARSRegressor, export
from mars.export.plan import Plan
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import apply, column
from mars.expressions.parser import parse
from mars.model import Model
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.seasons import calendar
from mars.stats.families import Binomial, Gamma, Gaussian, InverseGaussian, Multinomial, Poisson
from mars.stats.ordinal import Ordinal
from mars.tables import Column, learn_schema
from mars.tables.clocks import clock_of
from mars.terms import Hinge, Linear, Missing, SmoothHinge, Subset, Tent, Term

ROWS = 24
NAMES = ['he said "hi"', "it's `n` */ ??/", "Цена за м²", "a\\b\n%s {0} $&#_^~"]
LABELS = ["north", "North", "it's", 'a"b', "a\\", "Юг", "=1+1", "x\ny", "*", "7", "%_{}", "é" * 300]
GRADES = ["low", "mid", "high"]


def draw(seed, spread=1):
    """Columns of every kind. A larger spread leaves the training range and adds unseen levels."""
    rng = np.random.default_rng(seed)
    start = dt.datetime(2024, 3, 1)
    steps = [rng.integers(-50 * spread, 50 * spread, ROWS).tolist() for _ in range(4)]
    table = {
        NAMES[0]: (spread * rng.normal(size=ROWS)).tolist(),
        NAMES[1]: rng.integers(-9 * spread, 9 * spread, ROWS).tolist(),
        NAMES[2]: [*LABELS, *rng.choice(LABELS + ["NORTH"] * 9 * (spread > 1), ROWS - 12).tolist()],
        NAMES[3]: rng.choice(GRADES + ["new"] * (spread > 1), ROWS).tolist(),
        "flag": (rng.random(ROWS) < 0.5).tolist(),
        "code": rng.integers(0, 3 + spread, ROWS).tolist(),
        "when": [start + dt.timedelta(hours=7 * step, seconds=0.25) for step in steps[0]],
        "day": [start.date() + dt.timedelta(step) for step in steps[1]],
        "clock": [dt.time(step % 24, 30, 1, 500_000) for step in steps[2]],
        "wait": [dt.timedelta(minutes=90 * step) for step in steps[3]],
        "batch": [dt.date(2024, 1, 1 + step % (2 + spread)) for step in steps[3]],
    }
    for values in table.values():
        for row in rng.choice(np.arange(12, ROWS), 2):
            values[row] = None
    return table


def random_factors(j, described, values, rng):
    if described.kind == "category":
        members = (np.arange(len(described.levels)) % 2).astype(float).tolist()
        return [Subset(j, (*members, 0.4, 0.7)), Missing(j)]
    low, knot, high = np.nanquantile(values, [0.1, 0.55, 0.9]).tolist()
    if described.kind == "time":
        return [Tent(j, 30_000.0, 86_400.0)]
    smooth = SmoothHinge(j, knot, 1, low - 0.5, high + 0.5)
    return [Hinge(j, knot, 1), Hinge(j, knot, -1), Linear(j, knot), smooth, Missing(j)]


def spline_model(seed, family, outputs=1, size=12, **fields):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(draw(0)).cast({NAMES[3]: pl.Enum(GRADES)})
    schema, matrix = learn_schema(frame, ["code", "batch"])
    bounds = np.nanmin(matrix, 0), np.nanmax(matrix, 0)
    rules = np.array([np.zeros(11), np.nanmean(matrix, 0), np.zeros(11), *bounds])
    rules[0, 3], rules[2, 8], rules[3:, 1] = len(GRADES), 86_400, (-np.inf, np.inf)
    for j in (2, 4, 5, 10):
        rules[:, j] = 0, len(schema.columns[j].levels) + 1, 0, -np.inf, np.inf
    pool = [
        f for j, c in enumerate(schema.columns) for f in random_factors(j, c, matrix[:, j], rng)
    ]
    order = np.resize(rng.permutation(len(pool)), size)
    terms = [Term((pool[i],)) if i % 3 else Term((pool[i], pool[i - 7])) for i in order]
    limit = np.full(outputs, 2.5)
    equation = SplineEquation(tuple(terms), np.zeros((1, 1)), ColumnRules(*rules), -limit, limit)
    scale = abs(equation.jacobian(matrix)).max(axis=0)[:, None] + 0.01
    equation = replace(equation, coefs=rng.normal(size=(size + 1, outputs)) / scale / size**0.3)
    model = Model(schema, equation, family, np.ones(outputs), np.empty((1, 0, 0)), 1, **fields)
    return model, draw(1, spread=3)


def derived_model():
    """Terms on the calendars of a zoned timestamp and of a date."""
    model, table = spline_model(5, Gaussian(), size=1)
    given = model.schema.columns
    cycles = (
        calendar(6, replace(given[6], clock=clock_of(ZoneInfo("Europe/Berlin"), np.array([1.7e9]))))
        + calendar(7, given[7])[:2]
    )
    schema = replace(model.schema, columns=given + cycles)
    own = np.array([[0, fill, 0, -np.inf, np.inf] for fill in (183, 8, 12, 183, 8)])
    rules = ColumnRules(*np.vstack([model.equation.rules.table, own]).T)
    days = Subset(12, (1, 0, 0, 1, 1, 0, 1, 0.4, 0.7)), Subset(15, (0, 0, 0, 0, 0, 1, 1, 0.3, 0.3))
    factors = *days, Linear(11), Hinge(13, 7.5, 1), Hinge(14, 300, -1), Missing(13)
    terms, limit = tuple(Term((factor,)) for factor in factors), np.full(1, np.inf)
    equation = SplineEquation(terms, np.arange(1.0, 8)[:, None], rules, -limit, limit)
    return replace(model, schema=schema, equation=equation), table


def generated_model():
    """A fit with a score, a log, a ratio and a sine, on rows that are missing or far out."""
    rng = np.random.default_rng(0)
    a, b, c, d = rng.uniform(1, 3, (4, 600))
    y = 4 * np.maximum(a + b - 2 * c, 0) - 9 * np.log(c) + 6 * a / b + np.sin(9 * d)
    fit = MARSRegressor().fit({"a": a, "b": b, "c": c, "d": d}, y)
    assert all(word in fit.summary() for word in ("s1 =", "log(", "/", "sin("))
    new = [1.5, 2.5, -4.0, 0.0, None, 1e9, 2.0, 1.1]
    return fit.model_, {key: new[k:] + new[:k] for k, key in enumerate("abcd")}


def formula_model(text):
    table = {
        "x": [0.5, -2.0, 0.0, 1.0, 900.0, -900.0, 3.25, None, 2.0],
        "n": [3, 7, 2, 0, 1, -3, 5, 1, None],
        "b": [True, False] * 4 + [True],
    }
    schema, _ = learn_schema(table, allow_categories=False)
    equation = FormulaEquation(parse(text, schema.names, params=())[0], np.empty(0), ())
    return Model(schema, equation, Gaussian(), np.ones(1), np.empty((1, 0, 0)), 1), table


CASES = {
    "every factor": lambda: spline_model(0, Gaussian(), size=40),
    "derived columns": derived_model,
    "generated columns": generated_model,
    "log link and offset": lambda: spline_model(1, Poisson(), has_offset=True),
    "inverse link": lambda: spline_model(2, Gamma("inverse")),
    "inverse squared link": lambda: spline_model(3, InverseGaussian("inverse_squared")),
    "two responses": lambda: spline_model(4, Gaussian(), 2, flat=False),
    "two classes": lambda: spline_model(5, Binomial(), classes=("no", 'it\'s "да"')),
    "three classes": lambda: spline_model(6, Multinomial(), 3, size=5, classes=(2, 5, 7)),
    "four classes": lambda: spline_model(9, Multinomial(), 4, classes=tuple("abcd")),
    "ordered classes": lambda: spline_model(
        8,
        Ordinal(order=(2, 0, 3, 1), thresholds=(-1.0, 0.1, 0.9)),
        size=5,
        classes=("a", "b", "c", 'it\'s "да"'),
        has_offset=True,
    ),
    "intercept": lambda: spline_model(7, Poisson(), size=1),
    "integer division": lambda: formula_model("n/2 + 1/(n*n + 1) - -x*b - (n - x) + 2/3"),
    "functions": lambda: formula_model("sin(x)*cos(n) + tan(x)/tanh(2) - arctan(x) + abs(x)**3"),
    "signs": lambda: formula_model("-x**2 + (-n)**2 - 2**-n + 1.5e-7*x - 1e22/(1e21 + 5)"),
    "domains": lambda: formula_model("max(log(x), -1) + min(sqrt(x), 1) + x**0.3"),
    "overflow": lambda: formula_model("3/(1 + exp(-x)) + 0.01*exp(-x**2)*exp(-n**2) + 1"),
    "poles": lambda: formula_model("1/(1 + (2/x)**2) + 1/(1 + n**-2) + exp(log(abs(x)))"),
    "missing in a hinge": lambda: formula_model("hinge(x - 1) + min(n, 2)"),
}
LONG = {
    "every factor",
    "four classes",
    "generated columns",
    "ordered classes",
}  # for one cell of a spreadsheet
JOBS = [(name, "mean") for name in CASES]
JOBS += [("two classes", "class"), ("three classes", "class"), ("log link and offset", "link")]
JOBS += [("ordered classes", "class"), ("ordered classes", "link")]


@cache
def case(name):
    model, table = CASES[name]()
    if name == "intercept":
        model = replace(model, equation=replace(model.equation, terms=(), coefs=np.ones((1, 1))))
    if model.has_offset:
        table["offset"] = np.linspace(-2, 2, ROWS).tolist()
    return model, table


def assert_matches(found, name, output, skip_rows=()):
    model, table = case(name)
    matrix = model.schema.encode(table)
    offset = np.array(table["offset"]) if model.has_offset else None
    if output == "class":
        expected = [model.classes[k] for k in model.probabilities(matrix, offset).argmax(axis=1)]
        assert len(set(expected)) > 1
        assert list(found[0]) == expected
        return
    expected = (model.mean if output == "mean" else model.linear_predictor)(matrix, offset)
    expected = expected.reshape(len(matrix), -1)
    found = np.array(found, dtype=float).T
    assert_allclose(np.delete(found, skip_rows, 0), np.delete(expected, skip_rows, 0), rtol=1e-9)


@pytest.mark.parametrize(("name", "output"), JOBS)
@pytest.mark.parametrize("target", ["sqlite", "duckdb", "python", "c"])
def test_exports_match_predict(target, name, output):
    assert_matches(getattr(runners, f"in_{target}")(*case(name), output), name, output)


@pytest.fixture(scope="module")
def in_postgres():
    with runners.postgres_server() as runner:
        yield runner


@pytest.mark.parametrize(("name", "output"), JOBS)
def test_postgresql_matches_predict(in_postgres, name, output):
    assert_matches(in_postgres(*case(name), output), name, output)


@pytest.fixture(scope="module")
def sheets():
    jobs = {}
    for name, output in JOBS:
        model, table = case(name)
        spare = f"{runners.letters(len(table))}2" if name in LONG else None
        formulas = export.to_excel(model, output=output, spare=spare)
        formulas = list(formulas.values()) if name in LONG else runners.as_list(formulas)
        jobs[name, output] = table, formulas
    model, table = case("inverse link")
    jobs["limits"] = table, [export.to_excel(model, limits=LIMITS)]
    model, table = big_model()
    jobs["spread"] = table, list(export.to_excel(model, spare="L2").values())
    model, table = many_grades()
    jobs["grades"] = table, list(export.to_excel(model, output="class", spare="L2").values())
    return runners.in_libreoffice(jobs)


def many_grades():
    family = Ordinal(order=tuple(range(30)), thresholds=tuple(np.linspace(-9, 9.1, 29).tolist()))
    return spline_model(8, family, size=5, classes=tuple(range(30)))


def test_the_likeliest_of_many_classes_is_spread_over_cells(sheets):
    model, table = many_grades()
    expected = model.likeliest(model.schema.encode(table))
    assert len(set(expected)) > 2
    assert_allclose(np.array(sheets["grades"][-1], dtype=float), expected)


LIMITS = {0: (-4.0, 2.5), 2: (0, len(LABELS) - 1)}


def assert_limits_hold(found):
    model, table = case("inverse link")
    matrix = model.schema.encode(table)
    outside = [(matrix[:, j] < low) | (matrix[:, j] > high) for j, (low, high) in LIMITS.items()]
    assert all(rows.any() for rows in outside)
    expected = np.where(np.any(outside, axis=0), np.nan, model.mean(matrix))
    assert_allclose(np.array(found[0], dtype=float), expected, rtol=1e-9)


@pytest.mark.parametrize("target", ["sqlite", "duckdb", "c", "sympy"])
def test_rows_beyond_a_limit_have_no_result(target):
    assert_limits_hold(getattr(runners, f"in_{target}")(*case("inverse link"), "mean", LIMITS))


def test_limits_in_a_spreadsheet(sheets):
    assert_limits_hold(sheets["limits"])


def test_limits_in_python_and_latex():
    model, table = case("inverse link")
    assert_matches(runners.in_python(model, table, "mean", {0: (-99, 99)}), "inverse link", "mean")
    with pytest.raises(ValueError, match="outside the training data"):
        runners.in_python(model, table, "mean", LIMITS)
    assert r"&\in \left[-4, 2.5\right]" in export.to_latex(model, limits=LIMITS)


def big_model():
    return spline_model(8, Poisson(), size=300)


@pytest.mark.parametrize(("name", "output"), JOBS)
def test_spreadsheet_matches_predict(sheets, name, output):
    # A spreadsheet has no infinity, so a row that passes through one shows an error.
    poles = {"poles": [2, 3], "domains": [2]}.get(name, [])
    assert all(sheets[name, output][0][row] is None for row in poles)
    count = len(Plan(case(name)[0], output, None).results)
    assert_matches(sheets[name, output][-count:], name, output, poles)


def test_a_long_model_is_refused_or_spread_over_cells(sheets):
    model, table = big_model()
    assert_allclose(sheets["spread"][-1], model.mean(model.schema.encode(table)), rtol=1e-9)


def test_spreadsheet_limits_and_cells():
    with pytest.raises(ValueError, match=r"8,192 characters.*spare"):
        export.to_excel(big_model()[0])
    with pytest.raises(ValueError, match="holds an input"):
        export.to_excel(big_model()[0], spare="B2")
    model, _ = formula_model("x*n")
    assert "--Data!$C5" in export.to_excel(model, {"x": "Data!$C5", "n": "D5"})
    for cells, message in [({"x": "A1"}, "find 'n'"), (["A1", "B1+1", "C1"], "cell reference")]:
        with pytest.raises(ValueError, match=message):
            export.to_excel(model, cells)


@pytest.mark.parametrize(
    "name", ["log link and offset", "three classes", "functions", "signs", "domains", "intercept"]
)
def test_sympy_matches_predict(name):
    assert_matches(runners.in_sympy(*case(name), "mean"), name, "mean")


def test_sympy_substitutes_differentiates_and_pickles():
    model, table = case("two classes")
    expression = pickle.loads(pickle.dumps(export.to_sympy(model)))
    expected = model.mean(model.schema.encode(table))
    for row in (1, 14, 20):
        values = {sympy.Symbol(name): runners.sympy_value(v[row]) for name, v in table.items()}
        assert float(expression.xreplace(sympy.sympify(values))) == pytest.approx(
            expected[row], rel=1e-9
        )
    x, n = sympy.symbols("x n")
    assert export.to_sympy(formula_model("n*x**2")[0]).diff(x) == 2 * n * x
    assert "fill" not in str(export.to_sympy(model, missing=False))


@pytest.mark.parametrize(
    "convert", [dict, pl.DataFrame, lambda t: list(zip(*t.values(), strict=True))]
)
def test_python_reads_other_tables(convert):
    found = runners.in_python(*case("every factor"), "mean", convert=convert)
    assert_matches(found, "every factor", "mean")


def test_latex_compiles(tmp_path):
    blocks = [export.to_latex(case(name)[0], output) for name, output in JOBS]
    body = "".join(f"\\[{block}\\]\n" for block in blocks)
    body = body.encode("ascii", "replace").decode().replace("?" * 300, "?")  # no Cyrillic fonts
    preamble = r"\documentclass{article}\usepackage{amsmath}"
    Path(tmp_path, "m.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    runners.run(
        runners.program("latex"), "-halt-on-error", "-no-shell-escape", "m.tex", cwd=tmp_path
    )
    assert (tmp_path / "m.dvi").stat().st_size > 10_000


def test_latex_text():
    model, _ = formula_model("1.23456e-7*x**2/(n + 1) - 2*(x - b)")
    assert export.to_latex(model, digits=3).splitlines()[1] == (
        r"\hat{y} &= \frac{1.23 \times 10^{-7} \cdot \text{x}^{2}}{\text{n} + 1}"
        r" - 2 \cdot \left(\text{x} - \text{b}\right)"
    )
    assert r"a\textbackslash{}b \%s \{0\} \$\&\#\_" in export.to_latex(case("every factor")[0])


@pytest.mark.parametrize("target", ["sqlite", "duckdb", "python"])
def test_long_sums_stay_within_depth_limits(target):
    model, table = formula_model("x")
    tree = apply("add", *(apply("mul", k, column(0)) for k in range(1500)))
    model = replace(model, equation=replace(model.equation, tree=tree))
    assert getattr(runners, f"in_{target}")(model, table, "mean")[0][0] == sum(range(1500)) / 2


def test_refusals():
    model, _ = formula_model("x*n")
    x, n, b = model.schema.columns

    def renamed(name):
        return replace(model, schema=replace(model.schema, columns=(x, replace(n, name=name), b)))

    for call, message in [
        (lambda: export.to_sql(model, "oracle"), "dialect must be"),
        (lambda: export.to_sql(model, output="class"), "for a classifier"),
        (lambda: export.to_sql(renamed("X")), "cannot tell the columns"),
        (lambda: export.to_sql(renamed("a\0")), "NUL"),
        (lambda: export.to_sql(replace(renamed("offset"), has_offset=True)), "name the offset"),
        (
            lambda: export.to_sql(formula_model("log(" * 40 + "x" + ")" * 40)[0]),
            "characters of SQL",
        ),
        (lambda: export.to_excel(formula_model("sin(" * 70 + "x" + ")" * 70)[0]), "nesting"),
        (lambda: export.to_c(model, "f(){}"), "identifier"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("kind", KINDS)
def test_every_estimator_exports_what_it_predicts(kind):
    estimator, X = fitted(kind)
    frame = pd.DataFrame(X).assign(z=lambda table: 2 * table["z"])
    offset = {"offset": np.linspace(0, 1, len(frame))} if estimator.model_.has_offset else {}
    if isinstance(estimator, mars.MARSClassifier):
        expected = estimator.predict_proba(frame)
        expected = expected[:, 1] if expected.shape[1] == 2 else expected
    else:
        expected = estimator.predict(frame, **offset)
    scope = {}
    exec(estimator.to_python(), scope)
    assert_allclose(scope["predict"](frame, **offset), expected, rtol=1e-9)
    with closing(sqlite3.connect(":memory:")) as database:
        frame.assign(**offset).to_sql("t", database)
        query = f"SELECT {', '.join(runners.as_list(estimator.to_sql()))} FROM t"
        assert_allclose(np.squeeze(database.execute(query).fetchall()), expected, rtol=1e-9)
    model = estimator.model_
    assert estimator.to_c("f") == export.to_c(model, "f")
    assert estimator.to_excel(spare="Z2") == export.to_excel(model, spare="Z2")
    latex = export.to_latex(model, digits=3, training=estimator._training())
    assert estimator.to_latex(digits=3) == latex
    assert estimator.to_sympy(output="link") == export.to_sympy(model, "link")


TARGETS = ["sql", "python", "c", "excel", "latex", "sympy"]
ESTIMATORS = {
    "splines": mars.MARSRegressor(),
    "bags": mars.MARSRegressor(n_bags=3, random_state=0),
    "monotone": mars.MARSRegressor(monotonic_cst={"x": 1, "dose": 1}),
    "classifier": mars.MARSClassifier(),
    "formula": mars.FormulaRegressor("a + b*abs(x)"),
    "symbolic": mars.SymbolicRegressor(max_evaluations=300, random_state=0),
    "gmdh": mars.GMDHRegressor(),
}


def written(model, target):
    options = {"spare": "Z2"} if target == "excel" else {}
    return str(getattr(export, f"to_{target}")(model, **options))


@cache
def fitted_with_unused_columns(kind):
    """Only x matters. The other columns vary among rows that share both x and y."""
    rng = np.random.default_rng(0)
    x = np.repeat(rng.uniform(-1, 2, 20), 4)
    X = pd.DataFrame({"x": x, "dose": np.tile([7301.25, 7302.5, 7303.75, 7309.5], 20)})
    X["account"] = 8_675_000 + 100 * np.tile([0, 1, 2, 3], 20) + np.repeat(np.arange(20), 4)
    if isinstance(ESTIMATORS[kind], mars.MARSRegressor | mars.MARSClassifier):
        X["person"] = [f"secret{k}" for k in range(80)]
        X["town"] = ["secret_a", "secret_b"] * 40
        X["grade"] = pd.Categorical(["secret_c", "secret_c", "secret_d", None] * 20, ordered=True)
        X["branch"] = pd.Categorical([424_201, 424_202] * 40)
    y = 1 + 2 * abs(x) + np.repeat(rng.normal(0, 0.1, 20), 4)
    return clone(ESTIMATORS[kind]).fit(X, y > 2.5 if kind == "classifier" else y).model_, X


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_export_knows_only_the_name_and_kind_of_an_unused_column(kind, target):
    model, _ = fitted_with_unused_columns(kind)
    assert Plan(model, "mean", None).used == [0]
    used, *unused = model.schema.columns
    columns = used, *(Column(own.name, own.kind) for own in unused)
    blank = replace(model, schema=replace(model.schema, columns=columns))
    if isinstance(model.equation, SplineEquation):
        table = model.equation.rules.table.copy()
        table[1:] = 0
        blank = replace(blank, equation=replace(model.equation, rules=ColumnRules(*table.T)))
    assert written(model, target) == written(blank, target)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_export_holds_no_training_values_but_knots_bounds_and_the_fill(kind):
    model, X = fitted_with_unused_columns(kind)
    allowed = []
    if isinstance(model.equation, SplineEquation):
        factors = [factor for term in model.equation.terms for factor in term.factors]
        knots = [f.origin if isinstance(f, Linear) else f.knot for f in factors]
        allowed = [*knots, *model.equation.rules.table[0]]
    private = np.setdiff1d(abs(X.select_dtypes("number")), np.abs(allowed))
    for target in TARGETS:
        text = written(model, target)
        numbers = np.array(re.findall(r"\d+\.?\d*", text), dtype=float)
        assert not np.isclose(numbers[:, None], private, rtol=1e-12).any()
        assert "secret" not in text


def test_a_column_used_only_for_being_missing_shows_no_labels():
    grade = pd.Categorical(["secret_a", "secret_b", None] * 20, ordered=True)
    X = pd.DataFrame({"grade": grade, "town": ["secret_c", "secret_d"] * 30})
    estimator = mars.MARSRegressor().fit(X, 5.0 * grade.isna())
    assert not any("secret" in written(estimator.model_, target) for target in TARGETS)
    table = {"grade": ["secret_b", None], "town": ["secret_c", "new"]}
    for run in runners.in_python, runners.in_c:  # C codes both columns by predict_level
        assert_allclose(run(estimator.model_, table, "mean"), [[0, 5]], atol=1e-9)


def test_the_notebook_display_keeps_names_as_text():
    x = np.linspace(0, 1, 30)
    page = mars.GMDHRegressor().fit({"<img src=x>": x}, x)._repr_mimebundle_()["text/html"]
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page
