"""What the printers of SQL, spreadsheets, C, Python and LaTeX share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import isinf
from typing import Any, ClassVar

from mars.export.plan import Plan
from mars.expressions.node import Node, apply, const, expanded_mod
from mars.expressions.printer import Printer, Text

ELEMENTARY = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "arctan", "floor")


class Writer(Printer):
    """Prints the trees of a plan. `functions` has the language's name for each function."""

    functions: ClassVar[Mapping[str, str]]
    longest_chain = 50  # parsers recurse once for each operator in a row

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan

    def call(self, function: str, *args: str) -> str:
        if function not in self.functions:
            raise ValueError(f"The operation {function!r} cannot be exported.")
        return super().call(self.functions[function], *args)

    def signed(self, value: float) -> str:
        return self.write(const(value))

    def op_eta(self, node: Node) -> Text:
        self.write(eta := self.plan.etas[node.value])
        return self._written[eta]

    def op_fill(self, node: Node) -> str:
        return self.templates["fill"].format(self.write(node.args[0]), self.signed(node.value))

    def op_add(self, node: Node) -> Text:
        if len(node.args) <= self.longest_chain:
            return super().op_add(node)
        groups = chunks(node.args, self.longest_chain)
        return self.op_add(apply("add", *(apply("add", *group) for group in groups)))

    def op_mod(self, node: Node) -> Text:
        return self.compose(expanded_mod(node))


class ProgramWriter(Writer):
    """For languages with variables: what occurs twice is computed once, in `statements`."""

    assignment: ClassVar[str]
    infinity: ClassVar[str]

    def __init__(self, plan: Plan, prefix: str = "") -> None:
        super().__init__(plan)
        self.prefix = prefix  # of the names of helper functions and tables
        self.statements: list[str] = []
        self.helpers: set[str] = set()
        self._uses: Counter[Node] = Counter()
        waiting = [*plan.etas, *plan.results]
        while waiting:
            self._uses[node := waiting.pop()] += 1
            if self._uses[node] == 1:
                waiting += node.args

    def number(self, value: float) -> str:
        return self.infinity if isinf(value) else repr(value)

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

    def helper(self, name: str, *args: str) -> str:
        """Call a function whose definition the export must then include."""
        self.helpers.add(name)
        return f"{self.prefix}_{name}({', '.join(args)})"

    def op_add(self, node: Node) -> Text:
        if not 3 < len(node.args) <= self.longest_chain:
            return super().op_add(node)
        first, *rest = node.args
        return Text("(" + "\n       ".join([self.write(first), *map(self.addend, rest)]) + ")")


def chunks(items: Sequence[Any], size: int) -> list[Any]:
    return [items[start : start + size] for start in range(0, len(items), size)]
