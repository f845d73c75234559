"""The equation of a spline model as a report gives it, with its legend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain, combinations, pairwise
from typing import NamedTuple

import numpy as np

from mars.arrays import Floats
from mars.explain.decomposition import Decomposition
from mars.explain.report import group_name, text_table
from mars.explain.rounding import Rounding, number_text
from mars.explain.sums import groups_of
from mars.export.readable import (
    FEW_LEVELS,
    Addend,
    Columns,
    arranged,
    bare,
    bounds_in_brief,
    check_digits,
    floors,
    table_rows,
)
from mars.expressions.printer import to_text
from mars.splines.result import SplineFit
from mars.tables import Column

CUMULATIVE = "the chance of class k or lower is logistic(threshold above k - latent score)"
_ROWS_AT_EACH_END = 5  # of a long table
_WEIGHTS_ACROSS = 4
_LEVELS_WIDTH = 60  # characters, past which a row's levels are counted instead of named


class Row(NamedTuple):
    """A line of the equation. One that stands for omitted lines has no coefficient."""

    coef: float | None
    units: str = ""  # such as "per year"
    factors: str = ""
    levels: str = ""  # those for which it holds, in a table

    @property
    def size(self) -> str:
        if self.coef is None:
            return "  ..."
        return f"{'-+'[self.coef >= 0]} {number_text(abs(self.coef))} {self.units}".rstrip()

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.factors and f"* {self.factors}", self.levels]))


Group = tuple[str, list[Row]]  # the heading of a feature or an interaction, and its rows


class Summary:
    """The rounded equation of each output, and the notes that a reader needs to evaluate it."""

    def __init__(
        self, fit: SplineFit, names: Sequence[str], digits: int | None = None, details: bool = False
    ) -> None:
        check_digits(digits)
        self.names = names  # of the outputs
        self._equation, self._schema = fit.equation, fit.model.schema
        self._has_offset, self._details = fit.model.has_offset, details
        self._missing = fit.column_summary.missing > 0
        variances, outputs = _variances(fit), range(fit.equation.coefs.shape[1])
        spreads = np.sqrt(sum(variances.values(), np.zeros(len(outputs))))
        self._rounding = Rounding(fit, spreads, digits)
        self._labels = self._rounding.labels()
        self.intercepts = [self._rounding.total(fit.equation.coefs[0, k], k) for k in outputs]
        ranked = map(str, fit.model.class_order)
        self.thresholds = [  # the two classes that each divides, and its value
            (" | ".join(map(_plain_name, pair)), number_text(value))
            for pair, value in zip(pairwise(ranked), self._rounding.thresholds(), strict=True)
        ]
        self.groups: list[list[Group]] = []  # for each output
        self._shown: list[Addend] = []
        span = fit.column_summary.high - fit.column_summary.low
        for k in outputs:
            groups = arranged(fit.equation, self._schema, k, span)
            shares = {
                key: variance[k] / (spreads[k] ** 2 or 1) for key, variance in variances.items()
            }
            order = _largest_first(groups, shares)
            rows = {key: self._rows(groups[key], k) for key in order}
            self.groups.append([(group_name(self._schema, c), r) for c, r in rows.items() if r])

    def lines(self) -> list[str]:
        """Write the equation of each output, and then the legend."""
        lines: list[str] = []
        for name, intercept, groups in zip(self.names, self.intercepts, self.groups, strict=True):
            lines += [""] * bool(lines)
            lines.append(f"{name} = {number_text(intercept)}" + " + offset" * self._has_offset)
            for heading, rows in groups:
                width = max(len(row.size) for row in rows)
                lines += [f"  {heading}", *(f"    {row.size:<{width}} {row.text}" for row in rows)]
        legend = [f"    {line}" for line in (*self._threshold_lines(), *self.legend())]
        return [*lines, *["where"] * bool(legend), *legend]

    def _threshold_lines(self) -> list[str]:
        if not self.thresholds:
            return []
        table = text_table(["between", "threshold"], self.thresholds, [False, True])
        return [CUMULATIVE, *(f"    {line}" for line in table.split("\n"))]

    def _rows(self, addends: list[Addend], output: int) -> list[Row]:
        rows = []
        for addend in addends:
            if not any(coefs := self._rounding.coefs(addend, output)):
                continue
            self._shown.append(addend)
            units = " ".join(f"per {unit}" for unit in addend.units)
            row = Row(coefs[0], units, " * ".join(f.text(self._labels) for f in addend.factors))
            rows += [row] if addend.column is None else self._table(row, addend.column, coefs)
        return rows

    def _table(self, row: Row, j: int, coefs: list[float]) -> list[Row]:
        """Give each value a row. A long table keeps its ends, and a long row its first levels."""
        column = self._schema.columns[j]
        unseen = self._details and column.formula is None
        table = table_rows(column, coefs, self._missing[j] or unseen, unseen)
        start = "for"
        if row.factors:  # a product has no row for the levels that it leaves out
            start = f"for {column.name} ="
            table.pop(0.0, None)
        is_cut = len(table) > FEW_LEVELS and not self._details
        values, rows = list(table), []
        if is_cut:
            middle = values[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END]
            values[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END] = []
        for value in values:
            names = [_level_name(column, code) for code in table[value]]
            text = ", ".join(names) if self._details else _first_names(names)
            rows.append(row._replace(coef=value, levels=f"{start} {text}"))
        if is_cut:
            count = sum(len(table[value]) for value in middle)
            ends = f"from {number_text(middle[0])} to {number_text(middle[-1])}"
            rows.insert(_ROWS_AT_EACH_END, Row(None, levels=f"{count} more levels, {ends}"))
        return rows

    def legend(self) -> list[str]:
        """Define the notation, then the columns that need it, and state the bounds."""
        factors = [factor for addend in self._shown for factor in addend.factors]
        notations = {(not f.is_numeric, len(f.notation), f.notation) for f in factors if f.notation}
        numeric = sorted({j for f in factors if f.is_numeric for j in f.columns})
        lines = [
            line for j in numeric if self._schema.columns[j].is_score for line in self._score(j)
        ]
        lines += [notation for *_, notation in sorted(notations)]
        if any("year" in addend.units for addend in self._shown):
            lines.append("a year is 365.25 days")
        inputs = self._schema.inputs(numeric)
        for j in inputs:
            if notes := ", and ".join(self._notes(j)):
                lines.append(f"{self._schema.names[j]} {notes}")
        return lines + self._bounds(sorted({*numeric, *inputs}))

    def _score(self, j: int) -> list[str]:
        """Define a score, with a few weights to a line."""
        names, features = self._schema.names, bare(self._schema.formulas[j]).args
        addends = [
            f"{'-+'[weight >= 0]} {number_text(abs(weight))}*{to_text(each.args[1], names)}"
            for weight, each in zip(self._rounding.weights(j), features, strict=True)
        ]
        first, *rest = (" ".join(line) for line in batched(addends, _WEIGHTS_ACROSS, strict=False))
        first = first.removeprefix("+ ") if first[0] == "+" else "-" + first[2:]
        return [f"{names[j]} = {first}", *(f"{' ' * len(names[j])} {line}" for line in rest)]

    def _notes(self, j: int) -> Iterator[str]:
        """Yield what happens to a column before a factor reads it as a number."""
        column, rules = self._schema.columns[j], self._equation.rules
        if column.kind == "ordered":
            yield f"counts steps from 0 along {' < '.join(map(str, column.levels))}"
        factors = chain.from_iterable(addend.factors for addend in self._shown)
        if column.kind == "datetime" and any(
            f.is_line and f.columns == (j,) and not f.origin for f in factors
        ):
            yield "counts from 1970-01-01"
        if rules.period[j]:
            length = Column("", "number" if column.kind in ("number", "ordered") else "duration")
            yield f"has period {length.format(rules.period[j], 12)}"
        if self._missing[j] or self._details:
            yield f"is {self._labels[j].write(rules.fill[j])} if missing"

    def _bounds(self, columns: list[int]) -> list[str]:
        equation, rules = self._equation, self._equation.rules
        sums = [
            f"[{', '.join(number_text(self._rounding.total(end, k)) for end in ends)}]"
            for k, ends in enumerate(zip(equation.floor, equation.ceiling, strict=True))
        ]
        if not self._details:
            line = bounds_in_brief(equation, sums[0], self._has_offset)
            return [line] if line else []
        held = [
            (self._schema.names[j], f"[{', '.join(map(self._labels[j].write, ends))}]")
            for j in columns
            if np.isfinite(ends := (rules.lower[j], rules.upper[j])).any()
        ]
        for k, name in enumerate(["the sum"] if len(sums) == 1 else self.names):
            if np.isfinite(equation.floor[k]) or np.isfinite(equation.ceiling[k]):
                held.append((name + " before the offset" * self._has_offset, sums[k]))
        lines = [f"{name} is held within {ends}" for name, ends in held]
        for j, least in floors(self._schema, columns).items():
            lines.append(f"in a log or a divisor, {self._schema.names[j]} is at least {least:.6g}")
        return lines


def _largest_first(groups: Iterable[Columns], shares: dict[Columns, float]) -> list[Columns]:
    """Put features before interactions, each by its total Sobol index."""
    totals = defaultdict[Columns, float](float)
    for columns, share in shares.items():
        for size in range(1, len(columns) + 1):
            for part in combinations(columns, size):
                totals[part] += share
    # In single precision, so that the last bits do not decide between equal effects.
    return sorted(groups, key=lambda key: (len(key) > 1, -np.float32(totals[key])))


def _variances(fit: SplineFit) -> dict[Columns, Floats]:
    """Return the variance, by output, of each main effect and interaction."""
    try:
        return Decomposition(fit).variances()
    except ValueError:  # a factor on several columns has no exact integrals
        groups, equation = groups_of(fit.equation), fit.equation
        quantiles = fit.column_summary.thinned(3).quantiles
        rows = np.random.default_rng(0).integers(quantiles.shape[1], size=(len(quantiles), 256))
        basis = equation.jacobian(np.take_along_axis(quantiles, rows, axis=1).T)
        return {key: (basis[:, m] @ equation.coefs[m]).var(axis=0) for key, m in groups.items()}


def _level_name(column: Column, code: int) -> str:
    if code >= len(column.levels):
        return ("(unseen)", "(missing)")[code - len(column.levels)]
    return _plain_name(column.format(code))


def _plain_name(name: str) -> str:
    is_plain = name == name.strip() != "" and name.isprintable() and "," not in name
    return name if is_plain else repr(name)


def _first_names(names: list[str]) -> str:
    if len(names) <= FEW_LEVELS:
        return ", ".join(names)
    ends = np.cumsum([len(name) + 2 for name in names[: FEW_LEVELS - 2]])
    count = max(int((ends <= _LEVELS_WIDTH).sum()), 1)
    return f"{', '.join(names[:count])} and {len(names) - count} more"
