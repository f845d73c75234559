"""Imports point one way, as CONTRIBUTING.md says, and the package shows its public names."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mars

ROOT = Path(__file__).parents[1]
PACKAGE = Path(mars.__file__).parent


def imports():
    """Map each module of the package to the modules of the package that it imports."""
    files = {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in [*PACKAGE.rglob("*.py"), *PACKAGE.glob("*.pyi")]
        if path != PACKAGE / "__init__.py"
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{module} has a relative import"
                for alias in node.names:
                    name = ".".join(filter(None, [getattr(node, "module", ""), alias.name]))
                    if name.startswith("mars."):
                        name = name.removeprefix("mars.")
                        graph[module].add(name if name in files else name.rpartition(".")[0])
    return graph


def documented_layers():
    """Map each part of the package to its layer in CONTRIBUTING.md."""
    text = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\d+) \| `(\w+)", text, re.MULTILINE)
    return {part: int(layer) for layer, part in rows}


def test_each_part_imports_only_from_lower_layers():
    graph, layers = imports(), documented_layers()
    part = {module: module.partition(".")[0] for module in graph}
    assert set(part.values()) == set(layers)
    upward = [
        (module, used)
        for module in graph
        for used in graph[module]
        if part[used] != part[module] and layers[part[used]] >= layers[part[module]]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    graph = imports()
    graph["stats.solvers"].remove("stats.likelihood")  # lazy, and only for annotations
    assert set(TopologicalSorter(graph).static_order()) == set(graph)  # a cycle raises


def test_every_public_name_loads():
    for name in *mars.__all__, "comparison", "explain", "plot":
        assert getattr(mars, name).__name__.endswith(name)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'Earth'"):
        mars.Earth  # noqa: B018


def test_a_failed_import_keeps_its_cause():
    code = """
import sys
class Broken:
    def find_spec(self, name, *_):
        if name == "mars.estimators.regressor":
            raise AttributeError("module 'numpy' has no attribute 'vecdot'")
sys.meta_path.insert(0, Broken())
from mars import MARSRegressor
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "vecdot" in errors.splitlines()[-1]


def test_importing_the_package_loads_no_dependency():
    code = "import sys, mars; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_a_fit_in_memory_loads_no_extra():
    code = (
        "import sys, mars; mars.MARSRegressor().fit([[0], [1], [2]], [0, 1, 2]).predict([[1]]);"
        "print({'dask', 'matplotlib', 'sympy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_version_is_the_distribution_s():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert mars.__version__ == project["version"]
