"""Users' names for a model's columns, outputs and terms."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mars.explain.report import Report
from mars.model import Model
from mars.tables import Schema
from mars.tables.table import listed


def group_name(schema: Schema, columns: Iterable[int]) -> str:
    return " × ".join(schema.names[column] for column in columns)


def output_labels(model: Model) -> Sequence[Any]:
    """Return the classes that have an output of their own, or the numbers of the responses."""
    count = len(model.dispersion)
    return range(count) if model.classes is None else model.classes[-count:]


def output_index(model: Model, output: Any) -> int:
    labels = list(output_labels(model))
    if output is None and len(labels) == 1:
        return 0
    if output not in labels:
        raise ValueError(f"output must be one of {listed(labels)}; got {output!r}.")
    return labels.index(output)


def stacked(model: Model, report_of: Callable[[int], Report]) -> Report:
    """Return one output's report, or those of several below each other, with a column of labels."""
    labels = output_labels(model)
    reports = [report_of(index) for index in range(len(labels))]
    if len(reports) == 1:
        return reports[0]
    columns = {name: np.concatenate([report[name] for report in reports]) for name in reports[0]}
    return Report(output=np.repeat(labels, [report.shape[0] for report in reports]), **columns)


def by_output(model: Model, names: Sequence[str], values: np.ndarray) -> Report | dict[Any, Report]:
    """Name values of shape (outputs, columns, rows). Several outputs give a dict of reports."""
    reports = [Report.from_columns(names, columns) for columns in values]
    if len(reports) == 1:
        return reports[0]
    return dict(zip(output_labels(model), reports, strict=True))
