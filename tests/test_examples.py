"""The scripts that need no outside data run, and show what docs/examples.md says they show."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def numbers_after(label, text):
    return [float(number) for number in re.findall(rf"{label}\s*(-?\d+\.\d+)", text)]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a script as from the command line, check its figure, and return what it printed."""

    def script(name):
        folder = tmp_path / "figures"
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, str(folder)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return capsys.readouterr().out

    return script


def test_quickstart_needs_no_extra(tmp_path):
    extras = ["pandas", "polars", "pyarrow", "matplotlib", "sympy", "dask"]
    for name in extras:
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    script = tmp_path / "quickstart.py"  # beside the stand-ins, so they come first on its path
    script.write_bytes((EXAMPLES / "quickstart.py").read_bytes())
    printed = subprocess.check_output([sys.executable, "-X", "utf8", script], encoding="utf-8")
    assert "bmi" in printed
    assert numbers_after("folds:", printed)[0] > 0.4


def test_piecewise_signal_is_followed(run):
    classic, default = numbers_after("R²", run("piecewise_signal"))
    assert min(classic, default) > 0.98


def test_gmdh_finds_the_true_terms_beside_the_front(run):
    printed = run("pareto_front")
    assert "of 512 polynomials are on the front" in printed
    assert re.findall(r" \* (\S+)", printed) == ["x0", "x0*x1", "x2**2"]


def test_one_local_fit_misses_the_sines(run):
    local, many_starts, search = numbers_after("RSS", run("sum_of_sines"))
    assert local > 3 * max(many_starts, search)


def test_structure_depends_on_the_noise_hypothesis(run):
    formulas = dict(re.findall(r"^(\w+): y = (.*)", run("noise_hypotheses"), re.MULTILINE))
    assert {family: bool(re.search("sin|cos", text)) for family, text in formulas.items()} == {
        "gaussian": False,
        "laplace": True,
        "student_t": True,
    }


def test_overview_is_drawn(run):
    assert "overview.png" in run("overview")
