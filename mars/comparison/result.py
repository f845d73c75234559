"""The result of a comparison, and how it prints."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from mars.arrays import Floats, Ints
from mars.comparison import plots
from mars.comparison.average import AveragedModel
from mars.comparison.posteriors import posterior_divergence
from mars.comparison.scoring import take
from mars.explain.report import html_table, html_text, text_table
from mars.rows import Rows
from mars.stats.criteria import Criteria, pareto_front
from mars.stats.divergence import pairwise
from mars.tables.table import listed

_BLOCK_ROWS = 8192
_HIGHER_IS_BETTER = ("log_density", "log_evidence", "probability")
_CRITERIA = ("size", "nodes", "error", *_HIGHER_IS_BETTER, *Criteria._fields)
Grid = tuple[list[str], list[list[str]]]  # the headings, and the rows
_MOST_IN_MATRIX = 12
_WORDS = ("model", "hypothesis", "distance")


def check_criteria(criteria: Sequence[str]) -> tuple[str, ...]:
    chosen = (criteria,) if isinstance(criteria, str) else tuple(criteria)
    if not chosen or not set(chosen) <= set(_CRITERIA):
        raise ValueError(f"criteria must be some of {listed(_CRITERIA, 12)}; got {criteria!r}.")
    return chosen


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` found. Printing it gives a report.

    Attributes
    ----------
    table : dict of columns
        One row for each model, in the order given; `pandas.DataFrame(table)` makes a frame of it.
        A figure that does not apply is NaN.
    average : AveragedModel
    dependence : str or None
        How the rows err together and how the folds were made, if they do.
    """

    table: dict[str, Any]
    average: AveragedModel
    rows: Rows
    criteria: tuple[str, ...]
    tolerance: float
    dependence: str | None = None

    @property
    def names(self) -> list[Any]:
        """The models' names, in the order given."""
        return list(self.average.members)

    @property
    def models(self) -> dict[Any, Any]:
        """The fitted estimators by name. They are copies of the caller's."""
        return {name: member.estimator for name, member in self.average.members.items()}

    @property
    def ranking(self) -> list[Any]:
        """The names by held-out log predictive density, the best first."""
        names = self.names
        return [names[index] for index in np.argsort(-self.table["log_density"], kind="stable")]

    @property
    def best(self) -> Any:
        """The name of the model with the highest held-out log predictive density."""
        return self.ranking[0]

    @property
    def front(self) -> list[Any]:
        """The names on the Pareto front of `criteria`."""
        return self.pareto_front(self.criteria)

    def pareto_front(self, criteria: Sequence[str]) -> list[Any]:
        """Return the names of the models that no other beats on these columns of the table."""
        columns = [
            -self.table[name] if name in _HIGHER_IS_BETTER else self.table[name]
            for name in check_criteria(criteria)
        ]
        return [self.names[index] for index in pareto_front(np.transpose(columns))]

    @cached_property
    def divergence(self) -> Floats:
        """The Jensen–Shannon divergences between predictive distributions, averaged over rows."""
        if len(self.names) == 1:
            return np.zeros((1, 1))
        weight = np.ones(len(self.rows.y)) if self.rows.weight is None else self.rows.weight
        sums = [values @ weight[index] for index, values in self._blocks(self.names)]
        return squareform(np.sum(sums, axis=0) / weight.sum())

    @property
    def distance(self) -> Floats:
        """The square root of `divergence`, which is a metric."""
        return np.sqrt(self.divergence)

    def row_divergence(self, first: Any, second: Any) -> Floats:
        """Return the divergence between two models on each row of X."""
        return np.concatenate([values[0] for _, values in self._blocks([first, second])])

    @property
    def groups(self) -> list[list[Any]]:
        """The names, grouped so that all in a group are within `tolerance` of each other."""
        if len(self.names) == 1:
            return [self.names]
        tree = linkage(squareform(self.distance), "complete")
        found: dict[int, list[Any]] = {}
        for name, label in zip(self.names, fcluster(tree, self.tolerance, "distance"), strict=True):
            found.setdefault(label, []).append(name)
        return list(found.values())

    def posterior_divergence(self, first: Any, second: Any) -> float:
        """Return the divergence between the parameter posteriors of two models of one structure."""
        return posterior_divergence(self._member(first).estimator, self._member(second).estimator)

    def summary(self) -> str:
        """Return the report as text."""
        tables = [
            text_table(header, rows, [heading not in _WORDS for heading in header])
            for header, rows in _grids(self)
        ]
        return "\n\n".join([*tables, "\n".join(_findings(self))])

    def plot_front(self, criteria: Sequence[str] | None = None, ax: Any = None) -> Any:
        """Plot the models on two criteria, with the Pareto front joined up. Return the axes."""
        chosen = check_criteria(self.criteria if criteria is None else criteria)
        if len(chosen) != 2:
            raise ValueError(f"A plot needs two criteria; got {chosen!r}.")
        return plots.front(self, chosen, ax)

    def plot_distances(self, ax: Any = None) -> Any:
        """Plot the matrix of Jensen–Shannon distances. Return the axes."""
        return plots.distances(self, ax)

    def plot_disagreement(self, feature: str | int, reference: Any = None, ax: Any = None) -> Any:
        """Plot each model's distance from `reference`, by default the best, along a column of X.

        Return the axes.
        """
        return plots.disagreement(self, feature, self.best if reference is None else reference, ax)

    def _member(self, name: Any) -> Any:
        if name not in self.average.members:
            raise ValueError(f"There is no model {name!r}; the names are {listed(self.names)}.")
        return self.average.members[name]

    def _blocks(self, names: list[Any]) -> Iterator[tuple[Ints, Floats]]:
        members, count = [self._member(name) for name in names], len(self.rows.y)
        for start in range(0, count, _BLOCK_ROWS):
            index = np.arange(start, min(start + _BLOCK_ROWS, count))
            block = take(self.rows, index)
            yield index, pairwise([m.distribution(block.matrix, block.offset) for m in members])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        findings = "<br>".join(map(html_text, _findings(self)))
        return "".join(html_table(*grid) for grid in _grids(self)) + f"<p>{findings}</p>"


def _number(value: float, style: str, error: float = 0.0) -> str:
    text = "" if np.isnan(value) else format(value, style)
    return f"{text} ± {error:#.2g}" if error > 0 else text


def _scores(result: Comparison) -> Grid:
    table = result.table
    columns = {"model": list(map(str, table["model"])), "hypothesis": table["hypothesis"]}
    for name in ("size", "nodes") if "nodes" in result.criteria else ("size",):
        columns[name] = [_number(value, ".0f") for value in table[name]]
    for name, style in ("error", "#.4g"), ("log_density", ".3f"), ("gap", ".3f"):
        pairs = zip(table[name], table[f"{name}_se"], strict=True)
        columns[name] = [_number(value, style, error) for value, error in pairs]
    for name, style in ("log_evidence", ".1f"), ("probability", ".3f"), ("weight", ".2f"):
        columns[name] = [_number(value, style) for value in table[name]]
    columns = {name.replace("_", " "): cells for name, cells in columns.items() if any(cells)}
    order = [result.names.index(name) for name in result.ranking]
    return list(columns), [[cells[index] for cells in columns.values()] for index in order]


def _grids(result: Comparison) -> Iterator[Grid]:
    yield _scores(result)
    names = list(map(str, result.names))
    if 1 < len(names) <= _MOST_IN_MATRIX:
        rows = zip(names, result.distance, strict=True)
        yield ["distance", *names], [[name, *(f"{d:.3f}" for d in row)] for name, row in rows]


def _findings(result: Comparison) -> list[str]:
    alike = [" = ".join(map(str, group)) for group in result.groups if len(group) > 1]
    return [
        f"Best by held-out density: {result.best}",
        f"Pareto front ({', '.join(result.criteria)}): {', '.join(map(str, result.front))}",
        f"Practically the same: {'; '.join(alike) or 'none'}",
        *filter(None, [result.dependence]),
    ]
