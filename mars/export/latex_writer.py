"""Expression trees and users' text in LaTeX."""

from math import isinf
from typing import ClassVar

from mars.export.plan import Plan
from mars.export.readable import bare
from mars.export.writer import Writer
from mars.expressions.node import Node
from mars.expressions.printer import ATOM, PRODUCT, SUM, Text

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
CONTINUED = " \\\\\n&\\quad {}"  # starts another line of the same formula


def escaped_text(text: str) -> str:
    return f"\\text{{{text.translate(_ESCAPES)}}}"


def cases(rows: list[tuple[str, str]]) -> str:
    body = " \\\\\n".join(f"{{{value}}} & {condition}" for value, condition in rows)
    return rf"\begin{{cases}} {body} \end{{cases}}"


class LatexWriter(Writer):
    """Numbers get `digits` significant digits, unless they have no more than `short`."""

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

    def __init__(
        self, plan: Plan, eta_names: list[str], digits: int | None, short: int = 0
    ) -> None:
        super().__init__(plan)
        self.eta_names, self.digits, self.short = eta_names, digits, short

    def rows(self, node: Node) -> str:
        """Write a long sum with one term a line."""
        if node.op == "add" and node.args[-1].op == "offset":
            return self.rows(node.args[0]) + r" + \text{offset}"
        if node.op != "add" or len(node.args) < 4:
            return self.write(node)
        first, *rest = node.args
        return CONTINUED.join([self.write(first), *map(self.addend, rest)])

    def bracket(self, code: str) -> str:
        return rf"\left({code}\right)"

    def number(self, value: float) -> str:
        if isinf(value):
            return r"\infty"
        digits = repr(value).removesuffix(".0")
        if self.digits and not (self.short and float(f"{value:.{self.short}g}") == value):
            # Whole digits stay, or knots far from zero would all look alike.
            digits = (
                f"{value:.0f}" if 10**self.digits <= value < 1e11 else f"{value:.{self.digits}g}"
            )
        mantissa, _, exponent = digits.partition("e")
        return rf"{mantissa} \times 10^{{{int(exponent)}}}" if exponent else mantissa

    def op_eta(self, node: Node) -> Text:
        return Text(self.eta_names[node.value])

    def op_column(self, node: Node) -> Text:
        schema, column = self.plan.schema, self.plan.column_of(node)
        if node.value in schema.generated and not column.is_score:  # a log needs no name
            return self.compose(bare(schema.formulas[node.value]))
        return Text(escaped_text(column.name))

    def op_mul(self, node: Node) -> Text:
        first, *rest = node.args
        negative = first.op == "neg" or (first.op == "const" and first.value < 0)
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

    def op_below(self, node: Node) -> str:
        """Write a chain of tests as one list of cases."""
        rows = []
        while node.op == "below":
            left, right, then = map(self.write, node.args[:3])
            rows.append((then, rf"\text{{if }} {left} < {right}"))
            node = node.args[3]
        return cases([*rows, (self.write(node), r"\text{otherwise}")])

    def op_argmax(self, node: Node) -> str:
        pairs = zip(node.value, node.args, strict=True)
        scores = ",\\ ".join(
            rf"{escaped_text(str(label))}\colon {self.write(s)}" for label, s in pairs
        )
        return rf"\operatorname{{arg\,max}}\left\{{{scores}\right\}}"
