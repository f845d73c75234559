"""Infix text from trees: the arithmetic that SQL, spreadsheets, C, Python and LaTeX share."""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from mars.export.plan import Plan, chunks
from mars.expressions.node import Node, apply, const
from mars.tables import Column

SUM, PRODUCT, ATOM = range(3)
ELEMENTARY = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "arctan", "floor")


class Text(NamedTuple):
    """Written code, and how tightly its outermost operator binds."""

    code: str
    binding: int = ATOM


class Writer:
    """Writes an operation by the method `op_<name>`, or else as a call from `functions`.

    A method returns a Text, or a plain string for what never needs brackets.
    """

    functions: ClassVar[Mapping[str, str]]
    space = " "
    longest_chain = 50  # parsers recurse once for each operator in a row

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._written: dict[Node, Text] = {}

    def write(self, node: Node, binding: int = SUM) -> str:
        """Write a node, in brackets if it binds less tightly than `binding`."""
        if node not in self._written:
            self._written[node] = self.compose(node)
        text = self._written[node]
        return text.code if text.binding >= binding else self.bracket(text.code)

    def compose(self, node: Node) -> Text:
        if method := getattr(self, f"op_{node.op}", None):
            text = method(node)
            return Text(text) if isinstance(text, str) else text
        if node.op not in self.functions:
            raise ValueError(f"The operation {node.op!r} cannot be exported.")
        return Text(self.call(node.op, *map(self.write, node.args)))

    def call(self, op: str, *args: str) -> str:
        return f"{self.functions[op]}({(',' + self.space).join(args)})"

    def bracket(self, code: str) -> str:
        return f"({code})"

    def number(self, value: float) -> str:
        """Write a number that is not negative."""
        return repr(value)

    def signed(self, value: float) -> str:
        return self.write(const(value))

    def column_of(self, node: Node) -> Column:
        """Return the column that a "column", "fill", "missing" or "lookup" reads."""
        return self.plan.schema.columns[column_index(node)]

    def op_const(self, node: Node) -> Text:
        digits = self.number(abs(float(node.value)))
        return Text(f"-{digits}", SUM) if node.value < 0 else Text(digits)

    def op_eta(self, node: Node) -> Text:
        self.write(eta := self.plan.etas[node.value])
        return self._written[eta]

    def op_add(self, node: Node) -> Text:
        if len(node.args) > self.longest_chain:
            groups = chunks(list(node.args), self.longest_chain)
            return self.op_add(apply("add", *(apply("add", *group) for group in groups)))
        first, *rest = node.args
        return Text(self.write(first) + "".join(map(self.addend, rest)), SUM)

    def op_sub(self, node: Node) -> Text:
        return Text(self.write(node.args[0]) + self.addend(node.args[1], subtract=True), SUM)

    def addend(self, node: Node, subtract: bool = False) -> str:
        positive = _without_minus(node)
        sign = "-" if subtract != (positive is not None) else "+"
        return self.space + sign + self.space + self.write(positive or node, PRODUCT)

    def op_mul(self, node: Node) -> Text:
        return self._chain("*", node)

    def op_div(self, node: Node) -> Text | str:
        return self._chain("/", node)

    def _chain(self, sign: str, node: Node) -> Text:
        first, *rest = node.args
        parts = [self.write(first, PRODUCT), *(self.write(arg, ATOM) for arg in rest)]
        return Text((self.space + sign + self.space).join(parts), PRODUCT)

    def op_neg(self, node: Node) -> Text:
        return Text("-" + self.write(node.args[0], ATOM), SUM)

    def op_mod(self, node: Node) -> Text | str:
        x, period = node.args
        whole = apply("mul", period, apply("floor", apply("div", x, period)))
        return self.compose(apply("sub", x, whole))


class ProgramWriter(Writer):
    """For languages with variables: what occurs twice is computed once, in `statements`."""

    assignment: ClassVar[str]

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.statements: list[str] = []
        self.helpers: set[str] = set()
        self._uses: Counter[Node] = Counter()
        waiting = [*plan.etas, *plan.results]
        while waiting:
            self._uses[node := waiting.pop()] += 1
            if self._uses[node] == 1:
                waiting += node.args

    def compose(self, node: Node) -> Text:
        text = super().compose(node)
        if node.op == "eta":
            return self.assign(f"eta{node.value}", text.code)
        if node.args and self._uses[node] > 1:
            return self.assign(f"t{len(self.statements)}", text.code)
        return text

    def assign(self, name: str, code: str) -> Text:
        self.statements.append(self.assignment.format(name=name, code=code))
        return Text(name)

    def op_add(self, node: Node) -> Text:
        if not 3 < len(node.args) <= self.longest_chain:
            return super().op_add(node)
        first, *rest = node.args
        return Text("(" + "\n       ".join([self.write(first), *map(self.addend, rest)]) + ")")


def column_index(node: Node) -> int:
    return (node.args[0] if node.args else node).value


def _without_minus(node: Node) -> Node | None:
    """Return the negative of a node that would begin with a minus."""
    if node.op == "const" and node.value < 0:
        return const(-node.value)
    if node.op == "neg":
        return node.args[0]
    if node.op == "mul" and (first := _without_minus(node.args[0])):
        return node._replace(args=(first, *node.args[1:]))
    return None
