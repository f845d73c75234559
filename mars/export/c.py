"""A model as C99 source that needs only the standard library."""

import re
from collections.abc import Iterable
from textwrap import fill
from typing import ClassVar

from mars.export.plan import Limits, Plan, has_text
from mars.export.writer import ELEMENTARY, ProgramWriter
from mars.expressions.node import Node
from mars.model import Model

_HEADER = """\
/* x holds one row, in the order of {name}_columns, with NAN where a value is missing.
 * Dates are seconds since 1970 in UTC; durations and times of day are seconds.
 * For a text label, pass {name}_level(column, label). Other levels are passed as themselves.
 */
#include <math.h>
#include <string.h>
"""

# fmax and fmin would drop a NaN.
_HELPERS = {
    "max": "static double {name}_max(double a, double b) {{ return a > b || isnan(a) ? a : b; }}",
    "min": "static double {name}_min(double a, double b) {{ return a < b || isnan(a) ? a : b; }}",
    "find": """\
static int {name}_find(double value, const double *levels, int count)
{{
    int code = 0;
    while (code < count && levels[code] != value)
        code++;
    return code;
}}""",
    "argmax": """\
static int {name}_argmax(const double *scores, int count)
{{
    int best = 0;
    for (int k = 1; k < count; k++)
        if (scores[k] > scores[best])
            best = k;
    return best;
}}""",
}

_LEVEL = """\
/* Codes a UTF-8 label of a column. NULL means missing. */
double {name}_level(int column, const char *label)
{{
    const char *const *levels;
    int code = 0;
    switch (column) {{
{cases}    default: return NAN;
    }}
    if (!label)
        return NAN;
    while (levels[code] && strcmp(levels[code], label))
        code++;
    return code;
}}"""


def to_c(
    model: Model, name: str = "predict", output: str = "mean", limits: Limits | None = None
) -> str:
    """Write the function `name`, which returns one output or fills an array with several."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(f"name must be a C identifier, not {name!r}.")
    writer = _C(Plan(model, output, limits), name)
    function = writer.function()
    helpers = [_HELPERS[helper].format(name=name) for helper in sorted(writer.helpers)]
    parts = [_HEADER.format(name=name).rstrip(), *writer.label_tables(), *writer.tables, *helpers]
    return "\n\n".join([*parts, function]) + "\n"


class _C(ProgramWriter):
    functions: ClassVar[dict[str, str]] = {op: op for op in (*ELEMENTARY, "pow")} | {
        "abs": "fabs",
        "arctan": "atan",
    }
    templates: ClassVar[dict[str, str]] = {
        "offset": "offset",
        "fill": "(isnan({0}) ? {1} : {0})",
        "missing": "(isnan({}) ? 1.0 : 0.0)",
        "below": "({} < {} ? {} : {})",
    }
    assignment = "const double {name} = {code};"
    infinity = "INFINITY"

    def __init__(self, plan: Plan, name: str) -> None:
        super().__init__(plan, name)
        self.tables: list[str] = []

    def function(self) -> str:
        plan = self.plan
        results = [self.write(result) for result in plan.results]
        parameters = "const double *x" + ", double offset" * plan.has_offset
        is_class = plan.results[0].op == "argmax"
        if plan.outside:
            self.assign("outside", self.write(plan.outside))
            results = [f"outside > 0 ? {-1 if is_class else 'NAN'} : {code}" for code in results]
        if plan.single:
            kind, ends = "int" if is_class else "double", [f"return {results[0]};"]
        else:
            kind, ends = "void", [f"out[{k}] = {code};" for k, code in enumerate(results)]
            parameters += ", double *out"
        lines = ["(void)x;"] * (not plan.used) + self.statements + ends
        body = "".join(f"    {line}\n" for line in lines)
        return f"{kind} {self.prefix}({parameters})\n{{\n{body}}}"

    def label_tables(self) -> list[str]:
        tables, cases = [self._strings("columns", self.plan.schema.names)], ""
        for index, column in enumerate(self.plan.schema.columns):
            # An unused category gets an empty table, so that a caller may still code its labels.
            levels = column.levels if index in self.plan.labelled else ()
            if has_text(column) if levels else column.has_levels:
                tables.append("static " + self._strings(f"labels{index}", levels))
                cases += f"    case {index}: levels = {self.prefix}_labels{index}; break;\n"
        return [*tables, _LEVEL.format(name=self.prefix, cases=cases)]

    def _strings(self, suffix: str, items: Iterable[object]) -> str:
        lines = "".join(f"    {_literal(str(item))},\n" for item in items)
        return f"const char *const {self.prefix}_{suffix}[] = {{\n{lines}    NULL\n}};"

    def _numbers(self, values: Iterable[float]) -> str:
        name = f"{self.prefix}_table{len(self.tables)}"
        numbers = fill(", ".join(map(self.signed, values)), 96, break_on_hyphens=False)
        self.tables.append(f"static const double {name}[] = {{{numbers}}};")
        return name

    def op_column(self, node: Node) -> str:
        return f"x[{node.value}]"

    def op_max(self, node: Node) -> str:
        return self.helper(node.op, *map(self.write, node.args))

    op_min = op_max

    def op_lookup(self, node: Node) -> str:
        column, x = self.plan.column_of(node), self.write(node.args[0])
        count = len(column.levels)
        if has_text(column) or not count:
            code = f"{x} >= 0 && {x} < {count} ? (int){x} : {count}"
        else:
            levels = [float(level) for level in column.levels]
            if len(set(levels)) < count:
                raise ValueError(f"A double cannot tell the levels of {column.name!r} apart.")
            code = self.helper("find", x, self._numbers(levels), str(count))
        return f"{self._numbers([*node.value[:count], node.value[-1]])}[{code}]"

    def op_argmax(self, node: Node) -> str:
        self.tables.append(self._strings("classes", node.value))
        scores = ", ".join(map(self.write, node.args))
        return self.helper("argmax", f"(const double[]){{{scores}}}", str(len(node.args)))


def _literal(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"A C string cannot hold the NUL character in {text!r}.")
    # Octal escapes mean the same in every source encoding, and cannot form a trigraph.
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    return f'"{"".join(plain)}"'
