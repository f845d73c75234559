"""A formula as a program of the kernel, and with fitted parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mars._evaluate import OPERATIONS, Program
from mars.arrays import Floats
from mars.expressions.node import Node, const, expanded_mod, substitute
from mars.expressions.printer import to_text

OPCODES = {name: code for code, name in enumerate(OPERATIONS)}


def compile_tree(tree: Node, n_params: int = 0) -> Program:
    """Compile a tree of numbers, columns, parameters, arithmetic and elementary functions."""
    return Program(postfix(tree), n_params)


def postfix(tree: Node) -> list[float]:
    code: list[float] = []

    def emit(node: Node) -> None:
        node = expanded_mod(node) if node.op == "mod" else node
        if node.op not in OPCODES:
            raise ValueError(f"A formula cannot contain the operation {node.op!r}.")
        for position, arg in enumerate(node.args):
            emit(arg)
            if 0 < position < len(node.args) - 1:
                code.extend((OPCODES[node.op], 0))
        code.extend((OPCODES[node.op], 0 if node.args and node.op != "fill" else node.value))

    emit(tree)
    return code


def evaluate(tree: Node, matrix: Floats) -> Floats:
    """Return the value on each row of a tree without parameters."""
    return compile_tree(tree).evaluate(matrix, np.empty(0))


@dataclass(frozen=True, eq=False)
class FormulaEquation:
    """A tree whose "param" nodes index `params` and `names`."""

    tree: Node
    params: Floats
    names: tuple[str, ...]

    def evaluate(self, matrix: Floats) -> Floats:
        return compile_tree(self.tree, len(self.params)).evaluate(matrix, self.params)[:, None]

    def jacobian(self, matrix: Floats) -> Floats:
        return compile_tree(self.tree, len(self.params)).linearise(matrix, self.params)[1]

    def expressions(self) -> tuple[Node, ...]:
        return (substitute(self.tree, param=[const(value) for value in self.params]),)

    def text(self, columns: Sequence[str], digits: int | None = None) -> str:
        """Write the formula with its numbers in place, exactly unless `digits` is given."""
        return to_text(self.expressions()[0], columns, digits=digits)
