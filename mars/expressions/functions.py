"""The generating functions. Each expands into plain operations, so all of them export and save."""

import math
from dataclasses import dataclass

from mars.expressions.node import Node, apply, column, substitute


@dataclass(frozen=True)
class GeneratingFunction:
    """A template whose "column" nodes stand for the arguments: first inputs, then parameters."""

    name: str
    template: Node
    n_inputs: int = 1
    n_params: int = 0

    @property
    def arity(self) -> int:
        return self.n_inputs + self.n_params

    def __call__(self, *args: Node) -> Node:
        return substitute(self.template, column=args)


_U, _V = column(0), column(1)
_ELEMENTARY = ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "arctan")
_RISE, _FALL, _SQUARE = apply("exp", _U), apply("exp", apply("neg", _U)), apply("pow", _U, 2)

FUNCTIONS = {
    function.name: function
    for function in (
        *(GeneratingFunction(op, apply(op, _U)) for op in _ELEMENTARY),
        *(GeneratingFunction(op, apply(op, _U, _V), n_inputs=2) for op in ("max", "min")),
        GeneratingFunction("square", _SQUARE),
        GeneratingFunction("cube", apply("pow", _U, 3)),
        GeneratingFunction("reciprocal", apply("div", 1, _U)),
        GeneratingFunction("gaussian", apply("exp", apply("neg", _SQUARE))),
        GeneratingFunction("sigmoid", apply("div", 1, apply("add", 1, _FALL))),
        GeneratingFunction("hinge", apply("max", _U, 0)),
        GeneratingFunction("log10", apply("div", apply("log", _U), math.log(10))),
        GeneratingFunction("log2", apply("div", apply("log", _U), math.log(2))),
        GeneratingFunction("log1p", apply("log", apply("add", 1, _U))),
        GeneratingFunction("expm1", apply("sub", _RISE, 1)),
        GeneratingFunction("sinh", apply("div", apply("sub", _RISE, _FALL), 2)),
        GeneratingFunction("cosh", apply("div", apply("add", _RISE, _FALL), 2)),
        GeneratingFunction(
            "arcsin", apply("arctan", apply("div", _U, apply("sqrt", apply("sub", 1, _SQUARE))))
        ),
        GeneratingFunction("hypot", apply("sqrt", apply("add", _SQUARE, apply("pow", _V, 2))), 2),
    )
}
