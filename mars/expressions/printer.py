"""Trees as text that the parser reads back."""

import math
import re
from collections.abc import Sequence

from mars.expressions.node import Node, const

NAME = re.compile(r"[^\W\d]\w*")
_SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(5)


def quote(name: str) -> str:
    """Put a name in backticks unless it can stand bare; a backtick inside is doubled."""
    return name if NAME.fullmatch(name) else "`" + name.replace("`", "``") + "`"


def to_text(
    tree: Node, columns: Sequence[str], params: Sequence[str] = (), digits: int | None = None
) -> str:
    """Write a tree with the given names. Numbers are exact unless `digits` is given."""

    def number(value: float) -> str:
        if value == math.pi and "pi" not in columns and "pi" not in params:
            return "pi"
        return (f"{value:.{digits}g}" if digits else repr(value)).removesuffix(".0")

    def at_least(level: int, node: Node) -> str:
        text, found = write(node)
        return text if found >= level else f"({text})"

    def addend(node: Node, subtract: bool) -> str:
        positive = _without_sign(node)
        sign = " - " if subtract != (positive is not None) else " + "
        return sign + at_least(_PRODUCT, positive or node)

    def write(node: Node) -> tuple[str, int]:
        op, args = node.op, node.args
        if op == "const":
            sign = "-" if node.value < 0 else ""
            return sign + number(abs(float(node.value))), _SIGN if sign else _ATOM
        if op in ("column", "param"):
            return quote((columns if op == "column" else params)[node.value]), _ATOM
        if op in ("add", "sub"):
            rest = "".join(addend(arg, op == "sub") for arg in args[1:])
            return at_least(_SUM, args[0]) + rest, _SUM
        if op in ("mul", "div"):
            parts = [at_least(_PRODUCT, args[0]), *(at_least(_POWER, arg) for arg in args[1:])]
            return ("*" if op == "mul" else "/").join(parts), _PRODUCT
        if op == "pow":
            return f"{at_least(_ATOM, args[0])}**{at_least(_ATOM, args[1])}", _POWER
        if op == "neg":
            return "-" + at_least(_POWER, args[0]), _SIGN
        return f"{op}({', '.join(write(arg)[0] for arg in args)})", _ATOM

    return write(tree)[0]


def _without_sign(node: Node) -> Node | None:
    """Return the negative of a node that would print with a leading minus."""
    if node.op == "const" and node.value < 0:
        return const(-node.value)
    if node.op == "neg":
        return node.args[0]
    if node.op in ("mul", "div") and (first := _without_sign(node.args[0])):
        return node._replace(args=(first, *node.args[1:]))
    return None
