"""Infix text from trees: precedence, brackets and signs, for formulas and for every export."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from mars.expressions.node import Node, const

NAME = re.compile(r"[^\W\d]\w*")
SUM, PRODUCT, SIGN, POWER, ATOM = range(5)


class Text(NamedTuple):
    """Written code, and the precedence of its outermost operator."""

    code: str
    precedence: int = ATOM


class Printer:
    """Writes an operation by the method `op_<name>`, from `templates`, or else as a call.

    A method returns a Text, or a plain string for what never needs brackets.
    """

    templates: ClassVar[Mapping[str, str]] = {}  # format strings that never need brackets
    space = " "  # around + and -, and after a comma
    product_space = " "  # around * and /
    sign_precedence = SUM  # languages disagree on a leading minus, so it is bracketed like a sum
    signed_by_first: tuple[str, ...] = ("mul",)  # a + (-b)*c is written a - b*c

    def __init__(self) -> None:
        self._written: dict[Node, Text] = {}

    def write(self, node: Node, precedence: int = SUM) -> str:
        """Write a node, in brackets if its own precedence is lower."""
        text = self._written.get(node)
        if text is None:
            text = self._written[node] = self.compose(node)
        return text.code if text.precedence >= precedence else self.bracket(text.code)

    def compose(self, node: Node) -> Text:
        """Build the text of a node. `write` calls this once for each distinct node."""
        if method := getattr(self, "op_" + node.op, None):
            text = method(node)
            return Text(text) if isinstance(text, str) else text
        args = map(self.write, node.args)
        if node.op in self.templates:
            return Text(self.templates[node.op].format(*args))
        return Text(self.call(node.op, *args))

    def call(self, function: str, *args: str) -> str:
        return function + self.bracket(("," + self.space).join(args))

    def bracket(self, code: str) -> str:
        return f"({code})"

    def number(self, value: float) -> str:
        """Write a number that is not negative."""
        return repr(value)

    def op_const(self, node: Node) -> Text:
        digits = self.number(abs(float(node.value)))
        return Text(f"-{digits}", self.sign_precedence) if node.value < 0 else Text(digits)

    def op_neg(self, node: Node) -> Text:
        return Text("-" + self.write(node.args[0], POWER), self.sign_precedence)

    def op_add(self, node: Node) -> Text:
        return Text(self.write(node.args[0]) + "".join(map(self.addend, node.args[1:])), SUM)

    def op_sub(self, node: Node) -> Text:
        return Text(self.write(node.args[0]) + self.addend(node.args[1], subtract=True), SUM)

    def addend(self, node: Node, subtract: bool = False) -> str:
        """Write a later term of a sum, with its sign."""
        positive = self._without_minus(node)
        sign = "-" if subtract != (positive is not None) else "+"
        return self.space + sign + self.space + self.write(positive or node, PRODUCT)

    def op_mul(self, node: Node) -> Text:
        return self.product("*", node)

    def op_div(self, node: Node) -> Text:
        return self.product("/", node)

    def product(self, sign: str, node: Node) -> Text:
        code = self.write(node.args[0], PRODUCT)
        for arg in node.args[1:]:
            code += self.product_space + sign + self.product_space + self.write(arg, POWER)
        return Text(code, PRODUCT)

    def _without_minus(self, node: Node) -> Node | None:
        """Return the negative of a node that would begin with a minus."""
        if node.op == "const" and node.value < 0:
            return const(-node.value)
        if node.op == "neg":
            return node.args[0]
        if node.op in self.signed_by_first and (first := self._without_minus(node.args[0])):
            return Node(node.op, (first, *node.args[1:]))
        return None


def to_text(
    tree: Node, columns: Sequence[str], params: Sequence[str] = (), digits: int | None = None
) -> str:
    """Write a tree as text that the parser reads back, exactly unless `digits` is given."""
    return _Formula(columns, params, digits).write(tree)


class _Formula(Printer):
    product_space = ""
    sign_precedence = SIGN
    signed_by_first = ("mul", "div")

    def __init__(self, columns: Sequence[str], params: Sequence[str], digits: int | None) -> None:
        super().__init__()
        self.columns, self.params, self.digits = columns, params, digits

    def number(self, value: float) -> str:
        if value == math.pi and "pi" not in self.columns and "pi" not in self.params:
            return "pi"
        return (f"{value:.{self.digits}g}" if self.digits else repr(value)).removesuffix(".0")

    def op_column(self, node: Node) -> str:
        """A name that cannot stand bare goes in backticks, and a backtick inside is doubled."""
        name = (self.columns if node.op == "column" else self.params)[node.value]
        return name if NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"

    op_param = op_column

    def op_pow(self, node: Node) -> Text:
        return Text("**".join([self.write(arg, ATOM) for arg in node.args]), POWER)
