"""The expression tree that describes every model to the printers and exporters."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Node(NamedTuple):
    """One operation on the encoded columns of a table.

    ============================== ==========================================================
    op                             meaning
    ============================== ==========================================================
    const                          the number `value`
    column                         the number in column `value`; NaN where it is missing
    param                          the parameter with index `value`; none is left in an export
    offset                         the row's offset
    add, mul                       the sum or product of two or more arguments
    sub, div, pow, max, min        of two arguments
    mod                            the remainder, with the sign of the second argument
    neg, abs, floor, sqrt, exp,    of one argument
    log, sin, cos, tan, tanh,
    arctan
    below                          args[2] where args[0] < args[1], otherwise args[3]
    missing                        1 where the column args[0] is missing, otherwise 0
    fill                           the column args[0], or `value` where it is missing
    lookup                         `value[code]` for the level in the column args[0];
                                   `value[-1]` for a level that is not in the schema
    ============================== ==========================================================
    """

    op: str
    args: tuple[Node, ...] = ()
    value: Any = None


def const(value: float) -> Node:
    return Node("const", value=float(value))


def column(index: int) -> Node:
    return Node("column", value=index)


def apply(op: str, *args: Node | float) -> Node:
    """Build an operation, taking bare numbers as constants."""
    return Node(op, tuple(arg if isinstance(arg, Node) else const(arg) for arg in args))


def expanded_mod(node: Node) -> Node:
    """Write a "mod" with "floor", since languages differ on the sign of a remainder."""
    x, period = node.args
    return apply("sub", x, apply("mul", period, apply("floor", apply("div", x, period))))


def param(index: int) -> Node:
    return Node("param", value=index)


def walk(*trees: Node, skip: tuple[str, ...] = ()) -> Iterator[Node]:
    """Yield every node before its arguments, except at and below the operations in `skip`."""
    waiting = list(trees[::-1])
    while waiting:
        node = waiting.pop()
        if node.op not in skip:
            yield node
            waiting += node.args[::-1]


def leaf_indices(op: str, *trees: Node) -> set[int]:
    """Return the indices that the "column" or the "param" leaves hold."""
    return {node.value for node in walk(*trees) if node.op == op}


def substitute(tree: Node, **leaves: Sequence[Node]) -> Node:
    """Replace leaves by index: `substitute(tree, param=[...], column=[...])`."""
    if tree.op in leaves:
        return leaves[tree.op][tree.value]
    return Node(tree.op, tuple([substitute(arg, **leaves) for arg in tree.args]), tree.value)
