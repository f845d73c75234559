"""A model as a spreadsheet formula, for Excel and LibreOffice."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import ClassVar

from mars.export.plan import Limits, Plan, has_text, tests_presence
from mars.export.writer import ELEMENTARY, Writer, chunks
from mars.expressions.node import Node, apply, const
from mars.expressions.printer import SUM, Text
from mars.model import Model
from mars.stats.links import LARGEST_EXPONENT
from mars.tables.column import Level
from mars.tables.table import listed

MAX_LENGTH = 8192
MAX_NESTING = 64
_MAX_COLUMNS = 16_384
_SPILL_LENGTH = 700  # ten such parts, with their operators, still fit in one cell
_CELL = re.compile(r"(?:(?:\w+|'(?:[^']|'')+')!)?\$?[A-Za-z]{1,3}\$?[1-9][0-9]*")
_STRING = re.compile(r'"[^"]*"|\'[^\']*\'')
_CONTROL = re.compile(r"([\x01-\x1f])")

Cells = Mapping[str, str] | Sequence[str]


def to_excel(
    model: Model,
    cells: Cells | None = None,
    output: str = "mean",
    offset: str | None = None,
    spare: str | None = None,
    limits: Limits | None = None,
) -> str | list[str] | dict[str, str]:
    """Write the model as a formula, a list of them, or with `spare` a row of cells."""
    plan = Plan(model, output, limits, offset is not None)
    if plan.has_offset and offset is None:
        if cells is not None:
            raise ValueError("The model has an offset: give its cell too, as in offset='H2'.")
        offset = f"{_letters(len(plan.schema.columns))}2"
    writer = _Excel(plan, cells, offset, spare)
    formulas = [writer.formula(result) for result in plan.results]
    if spare is None:
        return plan.shaped(formulas)
    for formula in formulas:
        writer.place(formula)
    return writer.placed


def _input_cells(plan: Plan, cells: Cells | None) -> dict[str, str]:
    names = plan.schema.names
    if cells is None:
        return {name: f"{_letters(j)}2" for j, name in enumerate(names)}
    if not isinstance(cells, Mapping):
        if len(cells) != len(names):
            raise ValueError(f"cells must have {len(names)} entries, one for each column.")
        cells = dict(zip(names, cells, strict=True))
    if absent := [names[j] for j in plan.used if names[j] not in cells]:
        raise ValueError(f"cells does not say where to find {listed(absent)}.")
    return {name: _checked(cells[name]) for name in names if name in cells}


def _checked(cell: str) -> str:
    if not isinstance(cell, str) or not _CELL.fullmatch(cell):
        raise ValueError(f"{cell!r} is not a cell reference such as 'B2' or 'Data!$B2'.")
    return cell


def _letters(index: int) -> str:
    """Name a column of the sheet: 0 is A, and 26 is AA."""
    if index >= _MAX_COLUMNS:
        raise ValueError(f"A sheet has only {_MAX_COLUMNS:,} columns: place the inputs with cells.")
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _position(cell: str) -> tuple[int, str]:
    if not (parts := re.fullmatch(r"([A-Z]{1,3})([1-9][0-9]*)", cell.upper())):
        raise ValueError(f"spare must be a cell such as 'K2', not {cell!r}.")
    return reduce(lambda n, letter: 26 * n + ord(letter) - 64, parts[1], 0) - 1, parts[2]


class _Excel(Writer):
    functions: ClassVar[dict[str, str]] = {op: op.upper() for op in (*ELEMENTARY, "max", "min")} | {
        "log": "LN",
        "arctan": "ATAN",
        "floor": "INT",
        "pow": "POWER",
    }
    space = product_space = ""

    def __init__(
        self, plan: Plan, cells: Cells | None, offset: str | None, spare: str | None
    ) -> None:
        super().__init__(plan)
        self.cells = _input_cells(plan, cells)
        self.offset = "" if offset is None else _checked(offset)
        self.start = None if spare is None else _position(spare)
        self.placed: dict[str, str] = {}
        self.taken = {c.replace("$", "").upper() for c in (*self.cells.values(), self.offset)}
        if spare:
            self.longest_chain = 10

    def formula(self, result: Node) -> str:
        code = self.write(result)
        needed = [self.cells[column.name] for column in self.plan.required]
        needed += [self.offset] * self.plan.has_offset
        faults = [f'({cell}="")' for cell in needed]  # a blank cell would count as zero
        if self.plan.outside:
            faults.append(self.write(self.plan.outside))
        return _within_limits(f"=IF({'+'.join(faults)},NA(),{code})" if faults else f"={code}")

    def place(self, formula: str) -> str:
        """Put a formula in the next spare cell."""
        assert self.start is not None
        cell = f"{_letters(self.start[0] + len(self.placed))}{self.start[1]}"
        if cell in self.taken:
            raise ValueError(f"The spare cells run into {cell}, which holds an input.")
        self.placed[cell] = formula
        return cell

    def compose(self, node: Node) -> Text:
        text = super().compose(node)
        reused = node.op == "eta" and self.plan.reuses_etas and not _CELL.fullmatch(text.code)
        if self.start and (reused or len(text.code) > _SPILL_LENGTH or _nesting(text.code) > 30):
            return Text(self.place(_within_limits(f"={text.code}")))
        _within_limits(text.code)
        return text

    def number(self, value: float) -> str:
        return repr(min(value, 9.99e307)).removesuffix(".0").upper()

    def literal(self, level: Level) -> str:
        if not isinstance(level, str):
            return str(level).upper()
        if "\0" in level:
            raise ValueError(f"A spreadsheet cannot hold the NUL character in {level!r}.")
        parts = []
        for piece in _CONTROL.split(level):
            if _CONTROL.fullmatch(piece):
                parts.append(f"CHAR({ord(piece)})")
            else:  # a string in a formula holds 255 UTF-16 units
                parts += ['"' + text.replace('"', '""') + '"' for text in chunks(piece, 127)]
        return "&".join(parts) or '""'

    def op_column(self, node: Node) -> Text:
        column = self.plan.column_of(node)
        cell, kind = self.cells[column.name], column.source or column.kind
        if kind == "datetime":  # a date is a count of days, good to about a microsecond
            return Text(f"ROUND(({cell}-DATE(1970,1,1))*86400,5)")
        if kind in ("duration", "time"):
            return Text(f"ROUND({cell}*86400,6)")
        return Text(f"--{cell}", SUM)  # MAX would silently skip text in a bare reference

    def op_offset(self, node: Node) -> str:
        return self.offset

    def _is_missing(self, node: Node) -> str:
        cell = self.cells[(column := self.plan.column_of(node)).name]
        return f"ISBLANK({cell})" if "" in column.codes else f'{cell}=""'

    def op_fill(self, node: Node) -> str:
        return f"IF({self._is_missing(node)},{self.signed(node.value)},{self.write(node.args[0])})"

    def op_missing(self, node: Node) -> str:
        return f"IF({self._is_missing(node)},1,0)"

    def op_below(self, node: Node) -> str:
        left, right, then, otherwise = map(self.write, node.args)
        if tests_presence(node):
            return f"IF({self._is_missing(node.args[0])},{otherwise},{then})"
        return f"IF({left}<{right},{then},{otherwise})"

    def op_lookup(self, node: Node) -> Text:
        # A sum, because nested IFs would run out of depth.
        unseen = node.value[-1]
        steps = [
            apply("mul", value - unseen, Node("among", node.args, tuple(some)))
            for value, levels in self.plan.level_groups(node).items()
            for some in chunks(levels, 25)
        ]
        return self.op_add(apply("add", unseen, *steps))

    def op_among(self, node: Node) -> str:
        cell = self.cells[(column := self.plan.column_of(node)).name]
        if has_text(column):  # the = operator would ignore case
            tests = [f"EXACT({cell},{self.literal(str(level))})" for level in node.value]
        else:
            tests = [f"({self.write(node.args[0])}={self.signed(level)})" for level in node.value]
        return tests[0] if len(tests) == 1 else f"OR({','.join(tests)})"

    def op_argmax(self, node: Node) -> str:
        if len(node.args) == 1:
            return self.literal(node.value[0])
        first, *rest = map(self.write, node.args)
        others = self.write(Node("argmax", node.args[1:], node.value[1:]))
        return f"IF({first}<MAX({','.join(rest)}),{others},{self.literal(node.value[0])})"

    def op_exp(self, node: Node) -> str:
        # Overflow is an error here, even where the rest of the formula would bring it back.
        x = node.args[0]
        capped = x.op == "min" and x.args[1] == const(LARGEST_EXPONENT)
        return f"EXP({self.write(x if capped else apply('min', x, 709))})"

    def op_max(self, node: Node) -> str:
        """Fold a hinge and its column's bounds into one MEDIAN: a cell's length is scarce."""
        match node.args:
            case (Node("sub", (left, right)), Node("const", _, 0.0)):
                rising = right.op == "const"
                x, knot = (left, right) if rising else (right, left)
                match x:
                    case Node("min", (Node("max", (raw, low)), high)) if (
                        low.op == knot.op == high.op == "const"
                        and low.value <= knot.value <= high.value
                    ):
                        distance = apply("sub", raw, knot) if rising else apply("sub", knot, raw)
                        reach = high.value - knot.value if rising else knot.value - low.value
                        return f"MEDIAN(0,{self.write(distance)},{self.signed(reach)})"
        return self.call("max", *map(self.write, node.args))


def _nesting(code: str) -> int:
    brackets = re.findall(r"[()]", _STRING.sub("", code))
    return max(accumulate(1 if bracket == "(" else -1 for bracket in brackets), default=0)


def _within_limits(code: str) -> str:
    if len(code.encode("utf-16-le")) > 2 * MAX_LENGTH or _nesting(code) > MAX_NESTING:
        raise ValueError(
            f"The model is beyond Excel's limits for one formula: {MAX_LENGTH:,} characters and "
            f"{MAX_NESTING} levels of nesting. Spread it over a row of cells with "
            "to_excel(spare='K2'), naming the first free cell, or fit a smaller model."
        )
    return code
