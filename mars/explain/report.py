"""The tables that explanations return, under the user's names for columns and outputs."""

from collections.abc import Iterable, Sequence
from html import escape
from numbers import Real
from typing import Any

import numpy as np

from mars.model import Model
from mars.tables import Schema
from mars.tables.table import listed

_ROWS_AT_EACH_END = 5


class Report(dict[str, np.ndarray]):
    """A table, as a dict of equally long columns.

    It prints as a table. `pandas.DataFrame(report)`, `polars.DataFrame(report)` and
    `numpy.asarray(report)` convert it.

    Attributes
    ----------
    notes : tuple of str
        What is printed below the table.
    """

    notes: tuple[str, ...] = ()
    _most_rows = 60  # that are printed

    @classmethod
    def from_columns(cls, names: Iterable[str], columns: Iterable[np.ndarray]) -> Report:
        """Build a table whose names come from users, and may therefore coincide."""
        report = cls()
        for name, values in zip(names, columns, strict=True):
            while name in report:
                name += "'"
            report[name] = values
        return report

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(next(iter(self.values()), ())), len(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        numeric = all(values.dtype.kind in "fiub" for values in self.values())
        return np.array(list(self.values()), dtype=dtype or (None if numeric else object)).T

    def __repr__(self) -> str:
        numeric = [values.dtype.kind in "fiu" for values in self.values()]
        text = text_table(list(self), self._rows(), numeric)
        text += f"\n[{self.shape[0]} rows]" * (self.shape[0] > self._most_rows)
        return "\n".join([text, *self.notes])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{html_text(note)}</p>" for note in self.notes)
        return html_table(list(self), self._rows()) + notes

    def _rows(self) -> list[tuple[str, ...]]:
        def shown(values: np.ndarray) -> list[Any]:
            if len(values) <= self._most_rows:
                return values.tolist()
            ends = values[:_ROWS_AT_EACH_END].tolist(), values[-_ROWS_AT_EACH_END:].tolist()
            return [*ends[0], "...", *ends[1]]

        return list(zip(*(map(_text, shown(values)) for values in self.values()), strict=True))


def _text(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, int):
        return "" if value != value else f"{float(value) + 0.0:.6g}"
    return str(value)


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[bool]) -> str:
    """Write text in columns, aligned left except where `right` says otherwise."""
    columns = []
    for cells, flush_right in zip(zip(header, *rows, strict=True), right, strict=True):
        align, width = str.rjust if flush_right else str.ljust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Write text as a table. Notebooks read neither markup nor mathematics in it."""

    def line(tag: str, cells: Sequence[str]) -> str:
        style = "text-align:left;white-space:pre-wrap;max-width:45em;padding:2px 10px"
        inner = "".join(f'<{tag} style="{style}">{html_text(cell)}</{tag}>' for cell in cells)
        return f"<tr>{inner}</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def html_text(text: str) -> str:
    # MathJax skips <code>, so a name with dollar signs stays as it is.
    return f'<code style="background:none;color:inherit">{escape(text)}</code>'


def group_name(schema: Schema, columns: Iterable[int]) -> str:
    return " × ".join(schema.names[column] for column in columns)


def output_labels(model: Model, count: int) -> Sequence[Any]:
    """Return the classes that `count` columns stand for, or the numbers of the responses."""
    return range(count) if model.classes is None else model.classes[-count:]


def output_index(model: Model, output: Any, count: int | None = None) -> int:
    """Find an output among `count` columns, by default those of the equation."""
    if count is None and model.family.thresholds and output is not None:
        raise ValueError("Ordered classes share one equation, so leave out `output`.")
    labels = list(output_labels(model, count or len(model.dispersion)))
    if output is None and len(labels) == 1:
        return 0
    if output not in labels:
        raise ValueError(f"output must be one of {listed(labels)}; got {output!r}.")
    return labels.index(output)


def stacked(model: Model, **columns: Any) -> Report:
    """Return one output's report, or those of several below each other, with a column of labels.

    A column that differs between outputs has shape (rows, outputs).
    """
    widths = (np.shape(values)[1] for values in columns.values() if np.ndim(values) == 2)
    count, report = next(widths, len(model.dispersion)), Report()
    for name, values in columns.items():
        report[name] = np.ravel(values if np.ndim(values) == 2 else np.tile(values, count), "F")
    if count == 1:
        return report
    return Report(output=np.repeat(output_labels(model, count), report.shape[0] // count), **report)


def by_output(model: Model, names: Sequence[str], values: np.ndarray) -> Report | dict[Any, Report]:
    """Name values of shape (outputs, columns, rows). Several outputs give a dict of reports."""
    reports = [Report.from_columns(names, columns) for columns in values]
    if len(reports) == 1:
        return reports[0]
    return dict(zip(output_labels(model, len(reports)), reports, strict=True))
