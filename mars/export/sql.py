"""A model as one SQL expression.

Databases raise errors where NumPy gives infinity or NaN, and one such row would fail a whole
query, so operations that can leave their domain are guarded.
"""

import sqlite3
from contextlib import closing
from math import isinf
from typing import ClassVar

from mars.export.plan import Limits, Plan, has_text, tests_presence
from mars.export.writer import ELEMENTARY, Writer
from mars.expressions.node import Node, apply, walk
from mars.expressions.printer import ATOM, Text
from mars.model import Model
from mars.tables import Column
from mars.tables.column import TIME_KINDS, Level

MAX_LENGTH = 20_000_000
_OVERFLOW = 709.78  # exp of more is not finite


def to_sql(
    model: Model,
    dialect: str = "sqlite",
    output: str = "mean",
    offset: str | None = None,
    limits: Limits | None = None,
) -> str | list[str]:
    """Write the model as a SQL expression, or as a list of them if it has several outputs."""
    if dialect not in _DIALECTS:
        raise ValueError(f"dialect must be one of {', '.join(_DIALECTS)}, not {dialect!r}.")
    plan = Plan(model, output, limits, offset is not None)
    writer = _DIALECTS[dialect](plan, plan.offset_name(offset))
    return plan.shaped([writer.expression(result) for result in plan.results])


class _Sql(Writer):
    """What PostgreSQL and DuckDB share. In both, NaN equals itself and is the largest number."""

    functions: ClassVar[dict[str, str]] = {op: op.upper() for op in ELEMENTARY} | {
        "log": "LN",
        "arctan": "ATAN",
        "pow": "POWER",
        "max": "GREATEST",
        "min": "LEAST",
    }
    templates: ClassVar[dict[str, str]] = {"fill": "COALESCE({}, {})"}
    infinity = "CAST('Infinity' AS DOUBLE PRECISION)"
    nan = "CAST('NaN' AS DOUBLE PRECISION)"
    nan_sources: tuple[str, ...] = ("div", "pow", "sqrt", "log", "exp")
    name_quote = '"'

    def __init__(self, plan: Plan, offset: str) -> None:
        super().__init__(plan)
        self.offset = Column(offset)
        self.may_give_nan = any(node.op in self.nan_sources for node in walk(*plan.etas))
        self._refuse_ambiguous_names()

    def expression(self, result: Node) -> str:
        code = self.write(result, ATOM)
        if self.may_give_nan and result.op != "argmax":
            code = f"NULLIF({code}, {self.nan})"
        needed = self.plan.required + [self.offset] * self.plan.has_offset
        # GREATEST and LEAST skip a NULL, so it would not reach the result by itself.
        faults = [f"{self.value(column)} IS NULL" for column in needed]
        if self.plan.outside:
            faults.append(f"{self.write(self.plan.outside)} > 0")
        return f"CASE WHEN {' OR '.join(faults)} THEN NULL ELSE {code} END" if faults else code

    def compose(self, node: Node) -> Text:
        text = super().compose(node)
        if len(text.code) > MAX_LENGTH:
            raise ValueError(
                f"The model needs over {MAX_LENGTH:,} characters of SQL. Fit a smaller one, or "
                "use to_python or to_c."
            )
        return text

    def _refuse_ambiguous_names(self) -> None:
        names = self.plan.schema.names
        read = [names[j] for j in self.plan.used] + [self.offset.name] * self.plan.has_offset
        by_key = {self.name_key(name): name for name in read}
        for name in (*names, *read):
            if (other := by_key.get(self.name_key(name), name)) != name:
                raise ValueError(
                    f"This database cannot tell the columns {name!r} and {other!r} apart. "
                    "Rename one, and fit again."
                )

    def name_key(self, name: str) -> bytes:
        """Return what the database compares when it looks a column up."""
        return name.encode().lower()

    def name(self, column: Column) -> str:
        if not column.name:
            raise ValueError("SQL cannot refer to a column whose name is empty.")
        return _quoted(column.name, self.name_quote)

    def literal(self, level: Level) -> str:
        return _quoted(level, "'") if isinstance(level, str) else str(level).upper()

    def number(self, value: float) -> str:
        if isinf(value):
            return self.infinity
        # An exponent makes it a double: otherwise it would be an integer or a decimal.
        digits = repr(value)
        return digits if "e" in digits else digits.removesuffix(".0") + "e0"

    def value(self, column: Column) -> str:
        """Read a column as a double, which is NULL where it is missing."""
        code = self.name(column)
        if (column.source or column.kind) in TIME_KINDS:
            return f"CAST(EXTRACT(EPOCH FROM {code}) AS DOUBLE PRECISION)"
        if column.source == "boolean":
            code = f"CAST({code} AS INTEGER)"
        return f"NULLIF(CAST({code} AS DOUBLE PRECISION), 'NaN')"

    def op_column(self, node: Node) -> str:
        return self.value(self.plan.column_of(node))

    def op_offset(self, node: Node) -> str:
        return self.value(self.offset)

    def op_missing(self, node: Node) -> str:
        return f"CASE WHEN {self._is_missing(node)} THEN 1e0 ELSE 0e0 END"

    def _is_missing(self, node: Node) -> str:
        column = self.plan.column_of(node)
        numeric = not column.has_levels or {type(x) for x in column.levels} <= {int, float}
        return f"{self.value(column) if numeric else self.name(column)} IS NULL"

    def op_lookup(self, node: Node) -> str:
        column, unseen = self.plan.column_of(node), self.signed(node.value[-1])
        subject = self.value(column) if column.source else self.name(column)
        as_text = has_text(column)
        cases = []
        for value, levels in self.plan.level_groups(node).items():
            members = ", ".join(self.member(level, as_text) for level in levels)
            cases.append(f"WHEN {subject} IN ({members}) THEN {self.signed(value)}")
        return f"CASE {' '.join(cases)} ELSE {unseen} END" if cases else f"({unseen})"

    def member(self, level: Level, as_text: bool) -> str:
        if isinstance(level, float) and not as_text:
            return self.signed(level)
        return self.literal(str(level) if as_text else level)

    def op_below(self, node: Node) -> str:
        left, right, then, otherwise = map(self.write, node.args)
        if tests_presence(node):
            return f"CASE WHEN {self._is_missing(node.args[0])} THEN {otherwise} ELSE {then} END"
        return f"CASE WHEN {left} < {right} THEN {then} ELSE {otherwise} END"

    def op_argmax(self, node: Node) -> str:
        scores, as_text = list(map(self.write, node.args)), str in map(type, node.value)
        labels = [self.member(label, as_text) for label in node.value]
        if len(scores) == 2:
            return f"CASE WHEN {scores[0]} < {scores[1]} THEN {labels[1]} ELSE {labels[0]} END"
        cases = " ".join(f"WHEN {s} THEN {label}" for s, label in zip(scores, labels, strict=True))
        return f"CASE {self.call('max', *scores)} {cases} END"

    def op_min(self, node: Node) -> Text:
        if not self.may_give_nan:
            return Text(self.call("min", *map(self.write, node.args)))
        negatives = (apply("neg", arg) for arg in node.args)  # LEAST would drop a NaN
        return self.op_neg(apply("neg", apply("max", *negatives)))

    def op_div(self, node: Node) -> Text:
        quotient = super().op_div(node)
        top, bottom = node.args
        if _is_positive(bottom) or (bottom.op == "const" and bottom.value):
            return quotient
        pole = f"{self.write(top, ATOM)} * {self.infinity}"
        return Text(f"CASE WHEN {self.write(bottom)} = 0 THEN {pole} ELSE {quotient.code} END")

    def op_sqrt(self, node: Node) -> str:
        x = self.write(node.args[0])
        if _is_positive(node.args[0]):
            return f"SQRT({x})"
        return f"CASE WHEN {x} >= 0 THEN SQRT({x}) ELSE {self.nan} END"

    def op_log(self, node: Node) -> str:
        x = self.write(node.args[0])
        return (
            f"CASE WHEN {x} > 0 THEN LN({x}) WHEN {x} = 0 THEN -{self.infinity} ELSE {self.nan} END"
        )


class _Postgres(_Sql):
    """PostgreSQL also raises errors on overflow and underflow."""

    def __init__(self, plan: Plan, offset: str) -> None:
        super().__init__(plan, offset)
        # Small enough to count as zero, yet the product of all of them cannot underflow.
        count = sum(node.op == "exp" for node in walk(*plan.etas))
        self.lowest_exponent = -650 // max(count, 1)

    def name_key(self, name: str) -> bytes:
        return name.encode()[:63]

    def literal(self, level: Level) -> str:
        if isinstance(level, str) and "\\" in level:  # whatever standard_conforming_strings is
            return "E" + _quoted(level.replace("\\", "\\\\"), "'")
        return super().literal(level)

    def op_exp(self, node: Node) -> str:
        # In an inverse link the argument is the whole equation, so write it only once.
        if any(part.op == "eta" for part in walk(node)):
            bounded = apply("min", apply("max", node.args[0], -745), _OVERFLOW)
            return f"EXP({self.write(bounded)})"
        x = self.write(node.args[0], ATOM)
        return (
            f"CASE WHEN {x} < {self.lowest_exponent} THEN 0e0 "
            f"WHEN {x} > {_OVERFLOW} THEN {x} * {self.infinity} ELSE EXP({x}) END"
        )

    def op_pow(self, node: Node) -> str:
        base, power = map(self.write, node.args)
        exponent, plain = node.args[1], self.call("pow", base, power)
        if exponent.op == "const" and exponent.value >= 0 and exponent.value % 1 == 0:
            return plain
        return (
            f"CASE WHEN {base} = 0 AND {power} < 0 THEN {self.infinity} "
            f"WHEN {base} < 0 AND {power} <> FLOOR({power}) THEN {self.nan} ELSE {plain} END"
        )


class _Sqlite(_Sql):
    """SQLite has NULL for NaN, passes it through every function, and keeps dates as text."""

    functions: ClassVar[dict[str, str]] = _Sql.functions | {"max": "MAX", "min": "MIN"}
    infinity = "9e999"
    nan = "NULL"
    nan_sources = ()
    name_quote = "`"  # in double quotes, a misspelt name would silently be a string

    def expression(self, result: Node) -> str:
        code = super().expression(result)
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                database.execute(f"EXPLAIN SELECT {code}")
            except sqlite3.Error as error:
                if not str(error).startswith("no such"):  # names are looked up after parsing
                    raise ValueError(
                        f"The model is beyond SQLite's limits ({error}). Fit a smaller one, or "
                        "use another dialect."
                    ) from None
        return code

    def member(self, level: Level, as_text: bool) -> str:
        return super().member(int(level) if isinstance(level, bool) else level, as_text=False)

    def value(self, column: Column) -> str:
        name = self.name(column)
        if from_text := _SQLITE_TIMES.get(column.source or column.kind):
            seconds = from_text.format(name)
            return f"CASE TYPEOF({name}) WHEN 'text' THEN {seconds} ELSE CAST({name} AS REAL) END"
        return f"CAST(NULLIF({name}, '') AS REAL)"


_SQLITE_TIMES = {
    # SQLite's date functions round to milliseconds, so the fraction is read apart.
    "datetime": "STRFTIME('%s', SUBSTR({0}, 1, 19) || LTRIM(SUBSTR({0}, 20), '.0123456789'))"
    " + CAST('0' || SUBSTR({0}, 20) AS REAL)",
    "time": "STRFTIME('%s', '1970-01-01 ' || SUBSTR(NULLIF({0}, ''), 1, 8))"
    " + CAST('0' || SUBSTR({0}, 9) AS REAL)",
}
_DIALECTS = {"sqlite": _Sqlite, "postgresql": _Postgres, "duckdb": _Sql}


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold the NUL character in {text!r}.")
    return mark + text.replace(mark, mark * 2) + mark


def _is_positive(node: Node) -> bool:
    """Whether a node is certainly above zero, so that it needs no guard."""
    if node.op == "const":
        return node.value > 0
    if node.op in ("max", "sqrt"):
        return any(map(_is_positive, node.args))
    if node.op == "add":
        others = [arg for arg in node.args if arg.op not in ("exp", "abs")]
        return bool(others) and all(map(_is_positive, others))
    return False
