"""Running trees on the kernel."""

import numpy as np

from mars._evaluate import OPERATIONS, Program
from mars.arrays import Floats
from mars.expressions.node import Node

OPCODES = {name: code for code, name in enumerate(OPERATIONS)}


def compile_tree(tree: Node, n_params: int = 0) -> Program:
    """Compile a tree of numbers, columns, parameters, arithmetic and elementary functions."""
    return Program(postfix(tree), n_params)


def postfix(tree: Node) -> list[float]:
    code: list[float] = []

    def emit(node: Node) -> None:
        if node.op not in OPCODES:
            raise ValueError(f"A formula cannot contain the operation {node.op!r}.")
        for position, arg in enumerate(node.args):
            emit(arg)
            if 0 < position < len(node.args) - 1:
                code.extend((OPCODES[node.op], 0))
        code.extend((OPCODES[node.op], 0 if node.args else node.value))

    emit(tree)
    return code


def values_of(program: Program, matrix: Floats, params: Floats) -> Floats:
    values = np.empty(len(matrix))
    program.evaluate(matrix, params, values)
    return values


def linearise(program: Program, matrix: Floats, params: Floats) -> tuple[Floats, Floats]:
    """Return the values, and their derivatives with shape (rows, parameters)."""
    values, slopes = np.empty(len(matrix)), np.empty((len(params), len(matrix)))
    program.evaluate(matrix, params, values, slopes)
    return values, slopes.T


def evaluate(tree: Node, matrix: Floats) -> Floats:
    """Return the value on each row of a tree without parameters."""
    return values_of(compile_tree(tree), np.asarray(matrix, float), np.empty(0))
