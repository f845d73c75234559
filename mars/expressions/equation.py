"""A formula with fitted parameters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mars._evaluate import Program
from mars.arrays import Floats
from mars.expressions.node import Node, const, substitute
from mars.expressions.printer import to_text
from mars.expressions.program import compile_tree, linearise, values_of


@dataclass(frozen=True, eq=False)
class FormulaEquation:
    """A tree whose "param" nodes index `params` and `names`."""

    tree: Node
    params: Floats
    names: tuple[str, ...]

    def evaluate(self, matrix: Floats) -> Floats:
        return values_of(*self._call(matrix))[:, None]

    def jacobian(self, matrix: Floats) -> Floats:
        return linearise(*self._call(matrix))[1]

    def expressions(self) -> tuple[Node, ...]:
        return (substitute(self.tree, param=[const(value) for value in self.params]),)

    def text(self, columns: Sequence[str], digits: int | None = None) -> str:
        """Write the formula with its numbers in place, exactly unless `digits` is given."""
        return to_text(self.expressions()[0], columns, digits=digits)

    def _call(self, matrix: Floats) -> tuple[Program, Floats, Floats]:
        program = compile_tree(self.tree, len(self.params))
        return program, np.asarray(matrix, float), np.ascontiguousarray(self.params, float)
