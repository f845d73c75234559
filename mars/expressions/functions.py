"""The generating functions. Each expands into plain operations, so all of them export and save."""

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

FUNCTIONS = {
    function.name: function
    for function in (
        *(GeneratingFunction(op, apply(op, _U)) for op in _ELEMENTARY),
        *(GeneratingFunction(op, apply(op, _U, _V), n_inputs=2) for op in ("max", "min")),
        GeneratingFunction("square", apply("pow", _U, 2)),
        GeneratingFunction("cube", apply("pow", _U, 3)),
        GeneratingFunction("reciprocal", apply("div", 1, _U)),
        GeneratingFunction("gaussian", apply("exp", apply("neg", apply("pow", _U, 2)))),
        GeneratingFunction(
            "sigmoid", apply("div", 1, apply("add", 1, apply("exp", apply("neg", _U))))
        ),
        GeneratingFunction("hinge", apply("max", _U, 0)),
    )
}
