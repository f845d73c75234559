"""A model as LaTeX, for math mode with amsmath."""

from itertools import count
from math import isinf
from typing import ClassVar

from mars.export.plan import Limits, Plan, tests_presence
from mars.export.writer import Writer
from mars.expressions.node import Node
from mars.expressions.printer import ATOM, PRODUCT, SUM, Text
from mars.model import Model
from mars.tables import Column

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {chr(code): " " for code in (*range(32), 127)}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
_UNITS = {
    "datetime": "seconds since 1970-01-01 UTC",
    "duration": "seconds",
    "time": "seconds since midnight",
}


def to_latex(
    model: Model, output: str = "mean", digits: int | None = None, limits: Limits | None = None
) -> str:
    """Write the model as an `aligned` block: the result, then the definitions that it uses."""
    if digits is not None and not (isinstance(digits, int) and digits > 0):
        raise ValueError(f"digits must be None or a positive integer, not {digits!r}.")
    plan = Plan(model, output, limits)
    writer = _Latex(plan, digits)
    lines = []
    for k, result in enumerate(plan.results):
        name = _result_name(model, output, k, plan.single)
        code = writer.rows(plan.etas[k]) if result.op == "eta" else writer.write(result)
        lines.append(f"{name} &= {code}")
    if plan.results[0].op != "eta":
        lines += [f"{writer.eta_name(k)} &= {writer.rows(eta)}" for k, eta in enumerate(plan.etas)]
    lines += writer.definitions
    columns = plan.schema.columns
    lines += [writer.limit(columns[j], *ends) for j, ends in (limits or {}).items()]
    for j in plan.used:
        if unit := _UNITS.get(columns[j].kind):
            lines.append(rf"{escaped_text(columns[j].name)} &\ \text{{is in {unit}}}")
    return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"


def _result_name(model: Model, output: str, index: int, single: bool) -> str:
    if output == "mean" and model.classes is not None:
        return f"P(y = {escaped_text(str(model.classes[-1 if single else index]))})"
    return (r"\eta" if output == "link" else r"\hat{y}") + f"_{{{index + 1}}}" * (not single)


def escaped_text(text: str) -> str:
    return f"\\text{{{text.translate(_ESCAPES)}}}"


def _cases(*rows: tuple[str, str], otherwise: str) -> str:
    rows += ((otherwise, r"\text{otherwise}"),)
    body = r" \\ ".join(f"{{{value}}} & {condition}" for value, condition in rows)
    return rf"\begin{{cases}} {body} \end{{cases}}"


class _Latex(Writer):
    functions: ClassVar[dict[str, str]] = {
        op: f"\\{op}" for op in ("exp", "sin", "cos", "tan", "tanh", "arctan", "max", "min")
    } | {"log": r"\ln"}
    templates: ClassVar[dict[str, str]] = {
        "offset": r"\text{{offset}}",
        "sqrt": r"\sqrt{{{}}}",
        "abs": r"\left|{}\right|",
        "floor": r"\left\lfloor {}\right\rfloor",
        "missing": r"\left[{}\text{{ is missing}}\right]",
    }
    longest_chain = 10**9

    def __init__(self, plan: Plan, digits: int | None) -> None:
        super().__init__(plan)
        self.digits = digits
        self.definitions: list[str] = []
        self._defining = False
        self._sums, self._inputs = count(1), count(1)

    def rows(self, node: Node) -> str:
        """Write a long sum with one term a line, and its bounds around the whole."""
        if _is_bound(node) and _holds_long_sum(node):
            return self._bounded(node)
        if node.op == "add" and node.args[-1].op == "offset":
            return self.rows(node.args[0]) + r" + \text{offset}"
        if node.op != "add" or len(node.args) < 4:
            return self.write(node)
        first, *rest = node.args
        return " \\\\\n&\\quad {}".join([self.write(first), *map(self.addend, rest)])

    def _bounded(self, node: Node) -> str:
        """Write the bounds around a name for the sum, and define that on lines of its own."""
        if _is_bound(node):
            return self.call(node.op, self._bounded(node.args[0]), self.write(node.args[1]))
        place, name = len(self.definitions), f"s_{{{next(self._sums)}}}"
        self.definitions.insert(place, f"{name} &= {self.rows(node)}")
        return name

    def compose(self, node: Node) -> Text:
        """Give a prepared column or a table of levels a name, and define it on its own line."""
        if self._defining or not _is_preparation(node):
            return super().compose(node)
        self._defining, outer, self._written = True, self._written, {}
        code = super().compose(node).code
        self._defining, self._written = False, outer
        name = f"u_{{{next(self._inputs)}}}({self.op_column(node)})"
        self.definitions.append(f"{name} &= {code}")
        return Text(name)

    def limit(self, column: Column, low: float, high: float) -> str:
        ends = rf"\left[{self.signed(low)}, {self.signed(high)}\right]"
        allowed = rf"\{{{_labels(column, list(column.levels))}\}}" if column.has_levels else ends
        return rf"{escaped_text(column.name)} &\in {allowed}"

    def eta_name(self, index: int) -> str:
        return r"\eta" + f"_{{{index + 1}}}" * (len(self.plan.etas) > 1)

    def bracket(self, code: str) -> str:
        return rf"\left({code}\right)"

    def number(self, value: float) -> str:
        if isinf(value):
            return r"\infty"
        digits = repr(value).removesuffix(".0")
        if self.digits:  # whole digits stay, or the knots of a date would all look alike
            digits = (
                f"{value:.0f}" if 10**self.digits <= value < 1e11 else f"{value:.{self.digits}g}"
            )
        mantissa, _, exponent = digits.partition("e")
        return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa

    def op_eta(self, node: Node) -> Text:
        return Text(self.eta_name(node.value))

    def op_column(self, node: Node) -> str:
        return escaped_text(self.plan.column_of(node).name)

    def op_mul(self, node: Node) -> Text:
        first, *rest = node.args
        negative = first.op == "const" and first.value < 0
        parts = [self.write(first, SUM if negative else PRODUCT)]
        parts += [self.write(arg, PRODUCT) for arg in rest]
        return Text(r" \cdot ".join(parts), SUM if negative else PRODUCT)

    def op_div(self, node: Node) -> Text:
        return Text(r"\frac{{{}}}{{{}}}".format(*map(self.write, node.args)))

    def op_pow(self, node: Node) -> str:
        base, power = map(self.write, node.args)
        plain = node.args[0].op == "column" or base.replace(".", "").isdecimal()
        return f"{base if plain else self.bracket(base)}^{{{power}}}"

    def op_mod(self, node: Node) -> Text:
        return Text(r" \bmod ".join(self.write(arg, ATOM) for arg in node.args), SUM)

    def op_fill(self, node: Node) -> str:
        filled = self.signed(node.value), r"\text{if missing}"
        return _cases(filled, otherwise=self.write(node.args[0]))

    def op_lookup(self, node: Node, *first: tuple[str, str]) -> str:
        column = self.plan.column_of(node)
        rows = [
            (self.signed(value), r"\text{if in } \{" + _labels(column, levels) + r"\}")
            for value, levels in self.plan.level_groups(node).items()
        ]
        return _cases(*first, *rows, otherwise=self.signed(node.value[-1]))

    def op_below(self, node: Node) -> str:
        left, right, then, otherwise = map(self.write, node.args)
        if tests_presence(node) and node.args[2].op == "lookup":
            return self.op_lookup(node.args[2], (otherwise, r"\text{if missing}"))
        return _cases((then, rf"\text{{if }} {left} < {right}"), otherwise=otherwise)

    def op_argmax(self, node: Node) -> str:
        pairs = zip(node.value, node.args, strict=True)
        scores = ",\\ ".join(
            rf"{escaped_text(str(label))}\colon {self.write(s)}" for label, s in pairs
        )
        return rf"\operatorname{{arg\,max}}\left\{{{scores}\right\}}"


def _labels(column: Column, levels: list) -> str:
    return ", ".join(escaped_text(column.format(column.codes[level])) for level in levels)


def _is_preparation(node: Node) -> bool:
    """Whether a node only fills, codes, wraps or bounds one column."""
    if node.op in ("max", "min", "mod") and node.args[1].op == "const":
        return _is_preparation(node.args[0])
    if node.op == "below":
        return tests_presence(node) and node.args[2].op == "lookup"
    return node.op in ("fill", "lookup")


def _is_bound(node: Node) -> bool:
    return node.op in ("max", "min") and node.args[1].op == "const"


def _holds_long_sum(node: Node) -> bool:
    while node.op in ("max", "min"):
        node = node.args[0]
    return node.op == "add" and len(node.args) > 2
