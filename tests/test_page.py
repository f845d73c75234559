"""The HTML report: what it holds, and what it must not."""

import re
import sys
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from mars import FormulaRegressor, GMDHRegressor, MARSClassifier, MARSRegressor

NAME, LEVEL, LABEL = "</text><script>$\\frac$", "$a$ <img src=x>", '"><b>温度\x07'
TAGS = {
    *("html", "head", "meta", "link", "title", "style", "body", "h1", "h2", "h3", "p", "pre"),
    *("div", "span", "dl", "dt", "dd", "table", "thead", "tbody", "tr", "th", "td"),
    *("svg", "g", "defs", "path", "use", "text", "clippath", "rect"),
}
RNG = np.random.default_rng(0)
X = pd.DataFrame({NAME: RNG.uniform(1, 2, 400), "kind": RNG.choice([LEVEL, "_plain"], 400)})
SIGNAL = 3 * np.abs(X[NAME] - 1.4) + (X["kind"] == LEVEL)
Y, WEIGHT = SIGNAL + 0.3 * RNG.normal(size=400), RNG.uniform(0.5, 2, 400)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            self.texts.append((self.lasttag, data))

    def all(self, tag):
        return [text for own, text in self.texts if own == tag]

    @property
    def figures(self):
        values = (float(text.replace(",", "")) for text in self.all("dd"))
        return dict(zip(self.all("dt"), values, strict=True))


@pytest.fixture(scope="module")
def classified():
    y = pd.Series(np.where(Y > 1.3, LABEL, "!"), name=NAME)
    model = MARSClassifier().fit(X, y)
    return model, y, model.to_html(X, y, WEIGHT, title="</title><script>$1 & $2")


def test_users_text_stays_text(classified):
    model, _, html = classified
    page = Page(html)
    assert {tag for tag, _ in page.elements} <= TAGS and html.isascii()
    assert page.all("h1") == page.all("title") == ["</title><script>$1 & $2"]
    assert page.all("pre") == [model.summary()]
    assert {NAME, LEVEL, "_plain"} <= set(page.all("text"))


def test_the_page_needs_nothing_else_and_its_ids_are_distinct(classified):
    html = classified[2]
    ids = [own["id"] for _, own in Page(html).elements if "id" in own]
    assert len(set(ids)) == len(ids) and not re.search("http|@import", html)
    for svg in re.findall("<svg.*?</svg>", html):
        wanted = re.findall(r'(?:href="|url\()([^")]*)', svg)
        assert {*wanted} == {f"#{name}" for name in re.findall(' id="(.*?)"', svg)} != set()


def test_the_tables_are_the_estimators_own():
    dated = pd.DataFrame(
        {NAME: pd.Timestamp("2020") + pd.to_timedelta((X[NAME] * 900).round(), "D")}
    )
    model = MARSRegressor().fit(dated, Y - (X["kind"] == LEVEL))
    page, table = Page(model.to_html(dated, Y, level=0.8)), model.coefficients(0.8)
    numbers = np.column_stack([table[name] for name in ("estimate", "std_error", "low", "high")])
    shown = [float(text.replace(",", "")) for text in page.all("td")]
    np.testing.assert_allclose(shown, numbers.ravel(), rtol=1e-3)
    knot = pd.Timestamp(model.knot_intervals(0.8)["knot"][0], unit="s")
    assert {*table["term"], str(knot.date())} <= set(page.all("span"))


def test_figures_of_a_classifier_match_scikit_learn(classified):
    model, y, html = classified
    chance, actual = model.predict_proba(X)[:, 1], y == model.classes_[1]
    expected = {
        "log loss": metrics.log_loss(actual, chance, sample_weight=WEIGHT),
        "accuracy": model.score(X, y, WEIGHT),
        "AUC": metrics.roc_auc_score(actual, chance, sample_weight=WEIGHT),
        "Brier score": metrics.brier_score_loss(actual, chance, sample_weight=WEIGHT),
        "actual / expected": WEIGHT @ actual / (WEIGHT @ chance),
    }
    assert Page(html).figures == pytest.approx(expected, rel=1e-3)  # four digits are printed


def test_figures_of_counts_respect_the_exposure():
    y, offset = np.random.default_rng(0).poisson(WEIGHT * np.exp(SIGNAL)), np.log(WEIGHT)
    model = MARSRegressor(family="poisson").fit(X[["kind"]], y, offset=offset)
    mean, rate = model.predict(X, offset), model.predict(X, 0)
    ahead = np.sign(rate[:, None] - rate)
    found = Page(model.to_html(X, y, offset=offset)).figures
    assert found["Gini"] == pytest.approx(y @ ahead @ WEIGHT / y.sum() / WEIGHT.sum(), rel=1e-3)
    assert found["mean deviance"] == pytest.approx(metrics.mean_poisson_deviance(y, mean), 1e-3)


def test_the_page_is_the_same_whatever_the_users_settings():
    x = X[[NAME]]
    model = GMDHRegressor().fit(x, Y)
    html = model.to_html(x, Y)
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "svg.fonttype": "path"}):
        before = dict(matplotlib.rcParams.copy())
        assert model.to_html(x, Y) == html
        assert dict(matplotlib.rcParams.copy()) == before
    assert Page(html).figures["R²"] == pytest.approx(model.score(x, Y), rel=1e-3)


def test_single_rows_are_drawn_only_on_request():
    x = np.linspace(1, 2, 120_000)[:, None]
    y = 2 * x[:, 0] + np.random.default_rng(0).normal(size=len(x))
    model = FormulaRegressor("a*x").fit(x[::100], y[::100])
    plain, with_rows = (model.to_html(x, y, points=points) for points in (False, True))
    assert len(plain) < 100_000 and plain.count("<use") < 300
    assert 1000 < with_rows.count("<use") < 1300


def test_censored_rows_get_survival_curves():
    x, y, censored = X[[NAME]], np.minimum(Y, 2), Y > 2
    model = GMDHRegressor().fit(x, Y)
    page, predictive = Page(model.to_html(x, y, censored=censored)), model.predict_distribution(x)
    likelihood = np.where(censored, predictive.logsf(y), predictive.logpdf(y))
    assert {"Kaplan–Meier", "quantile residual"} <= set(page.all("text"))
    assert page.figures["log loss"] == pytest.approx(-likelihood.mean(), rel=1e-3)


def test_each_class_has_its_own_plots():
    y = np.array(["a", "<b>", "c"])[np.digitize(Y, [0.8, 1.6])]
    page = Page(MARSClassifier().fit(X[["kind"]], y).to_html(X, y))
    assert page.all("h3") == 2 * [f"probability of {label}" for label in ("<b>", "a", "c")]


@pytest.mark.filterwarnings("error")
def test_a_constant_model_of_three_rows_has_a_page_without_pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)  # so that importing it fails
    x, y = [[0], [1], [2]], [1, 1, 1]
    assert Page(MARSRegressor().fit(x, y).to_html(x, y)).figures["actual / expected"] == 1
