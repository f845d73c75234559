"""The tables that explanations return."""

from collections.abc import Iterable, Sequence
from html import escape
from numbers import Real
from typing import Any

import numpy as np

_MOST_ROWS_SHOWN = 60
_ROWS_AT_EACH_END = 5


class Report(dict[str, np.ndarray]):
    """A table, as a dict of equally long columns.

    It prints as a table. `pandas.DataFrame(report)`, `polars.DataFrame(report)` and
    `numpy.asarray(report)` convert it.
    """

    @classmethod
    def from_rows(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Report":
        return cls({name: np.array([row[j] for row in rows]) for j, name in enumerate(names)})

    @classmethod
    def from_columns(cls, names: Iterable[str], columns: Iterable[np.ndarray]) -> "Report":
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
        columns = list(self.values())
        return np.array(columns, dtype=dtype or (None if numeric else object)).T

    def __repr__(self) -> str:
        columns = []
        for name, cells in self._cells().items():
            width = max(map(len, [name, *cells]))
            align = str.rjust if self[name].dtype.kind in "fiu" else str.ljust
            columns.append([align(cell, width) for cell in (name, *cells)])
        lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
        return "\n".join(lines + [f"[{self.shape[0]} rows]"] * (self.shape[0] > _MOST_ROWS_SHOWN))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        cells = self._cells()
        return html_table(list(cells), list(zip(*cells.values(), strict=True)))

    def _cells(self) -> dict[str, list[str]]:
        def shown(values: np.ndarray) -> list[Any]:
            if len(values) <= _MOST_ROWS_SHOWN:
                return values.tolist()
            ends = values[:_ROWS_AT_EACH_END].tolist(), values[-_ROWS_AT_EACH_END:].tolist()
            return [*ends[0], "...", *ends[1]]

        return {name: [_text(value) for value in shown(values)] for name, values in self.items()}


def _text(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, int):
        return "" if value != value else f"{float(value) + 0.0:.6g}"
    return str(value)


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
