"""Folds and standard errors for rows that err together."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, check_cv

from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.reading import read_dependence, read_rows, without_weightless
from mars.rows import Rows
from mars.splines.fit import fit_splines
from mars.splines.settings import Settings
from mars.stats.correlation import measured
from mars.stats.dependence import Dependence, dependent_folds, with_clusters, with_order
from mars.stats.errors import Errors
from mars.stats.families import Gaussian, Tobit
from mars.stats.recognition import declared, sample_of
from mars.tables import Schema, encode_labels
from mars.tables.table import listed, open_table

Split = tuple[Ints | None, Ints]  # rows to fit to, or None for the model as it is; rows to score

_MOST_COLUMNS = 1000  # a wider X holds words or pixels, and a spline fit to it is not quick
_MOST_CLASSES = 5  # the commonest, whose indicators stand for the labels


class Clusters(NamedTuple):
    """How the rows of a comparison err together."""

    cells: Rows
    dependences: tuple[Dependence, ...] = ()
    names: tuple[str, ...] = ()  # of the columns

    def effect(self, deviations: Floats, used: Ints) -> float:
        """Return the variance of the sum of the `used` rows' deviations, over independence."""
        if not self.dependences or not np.isfinite(deviations).all():
            return 1.0
        rows = Partitioned([self.cells.take(used)._replace(y=deviations[:, None])])
        return Errors(measured(self.dependences, rows)).effect

    def describe(self, folds: int | None) -> str | None:
        """Say in one line how the rows err together, and how the `folds` were made from that."""
        if not self.dependences:
            return None
        first = self.dependences[0]
        names = listed([self.names[j] for j in first.columns])
        how, fold = {
            "groups": ("within groups", "holds whole groups"),
            "subjects": (f"where they share {names}", "keeps such rows together"),
            "copies": ("as exact copies", "keeps copies together"),
            "order": (f"along {names}", "is one stretch of it"),
        }[first.kind]
        result = (
            f"each of the {folds} folds {fold}" if folds else "the standard errors allow for it"
        )
        return f"Rows err together {how}, so {result}."


def find_clusters(rows: Rows, dependence: Any, labels: bool) -> Clusters:
    """Return the groups, or else what `dependence` names or recognises."""
    if rows.cluster is not None:
        grouped = Partitioned([Rows(None, rows.y, cluster=rows.cluster)])
        cells, found = with_clusters(grouped, "groups")
        return Clusters(cells.parts[0], (found,))
    automatic = isinstance(dependence, str) and dependence == "auto"
    independent = Clusters(Rows(None, rows.y))
    if dependence is None or (automatic and open_table(rows.matrix).shape[1] > _MOST_COLUMNS):
        return independent
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be about a fit that the user never asked for
        try:
            given = Rows(rows.matrix, _indicators(rows.y) if labels else rows.y, rows.weight)
            read, about = read_rows(
                given._replace(censored=rows.censored), "relative", "several", check_finite=True
            )
            if automatic:
                weighted, narrowed = without_weightless(read, about)
                kinds = _recognised(weighted, narrowed.schema)
        except TypeError, ValueError:
            if automatic:  # only the user's pipelines can read this X
                return independent
            raise
    if not automatic:
        kinds = [("order", (cast(int, read_dependence(dependence, about.schema)),))]
    dependences = []
    for kind, columns in kinds:
        is_order = kind == "order"
        read, found = (
            with_order(read, columns[0]) if is_order else with_clusters(read, kind, columns)
        )
        dependences.append(found)
    cells = read.parts[0]._replace(matrix=None, weight=None)
    return Clusters(cells, tuple(dependences), tuple(about.schema.names))


def _indicators(labels: Any) -> Floats:
    codes = encode_labels(labels, len(labels))[1]
    return (codes[:, None] == np.argsort(-np.bincount(codes))[:_MOST_CLASSES]).astype(float)


def _recognised(rows: Partitioned, schema: Schema) -> list[tuple[str, tuple[int, ...]]]:
    """Return the kinds and columns of the dependences that splines find on a sample."""
    sample = sample_of(rows)
    copies = declared(rows, sample, "auto", frequencies=False)[1]
    settings = Settings(dependence="auto", extrapolation=("bounded",) * len(schema.columns))
    family = Gaussian() if sample.censored is None else Tobit()
    errors = fit_splines(Partitioned([sample]), schema, [family], settings).model.errors
    found = {each.kind: each.columns for each in (*copies, *(errors.dependences if errors else ()))}
    if "subjects" in found:  # a row's copies are of its subject
        found.pop("copies", None)
    return list(found.items())


def make_splits(
    cv: Any, rows: Rows, groups: Any, clusters: Clusters, labels: bool, random_state: Any
) -> list[Split]:
    every = np.arange(len(rows.y))
    if isinstance(cv, str):
        if cv != "prefit":
            raise ValueError(f"cv must be a number, a splitter, splits or 'prefit'; got {cv!r}.")
        return [(None, every)]
    if isinstance(cv, Integral):
        count = int(cv)
        cv = (StratifiedKFold if labels else KFold)(count, shuffle=True, random_state=random_state)
        if clusters.dependences:
            if folds := dependent_folds(clusters.cells, clusters.dependences, count):
                return folds
            raise ValueError("Folds need at least two groups, or two values of `dependence`.")
    target = encode_labels(rows.y, len(every))[1] if labels else rows.y
    return [(every[a], every[b]) for a, b in check_cv(cv).split(every, target, groups)]
