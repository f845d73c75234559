"""A model as a SymPy expression."""

from collections.abc import Callable
from functools import cache
from math import nan
from typing import Any

from mars.export.plan import Limits, Plan
from mars.expressions.node import Node, apply
from mars.extras import require
from mars.model import Model


def to_sympy(
    model: Model,
    output: str = "mean",
    offset: str | None = None,
    missing: bool = True,
    limits: Limits | None = None,
) -> Any:
    """Build an expression, or a list of them, in symbols that are named like the columns."""
    require("sympy", "sympy")
    from sympy.core.parameters import distribute

    if output == "class":
        raise ValueError("A SymPy expression is a number: use output='mean' or 'link'.")
    plan = Plan(model, output, limits, offset is not None)
    build = _builder(plan, plan.offset_name(offset), missing)
    with distribute(False):  # multiplying out c*(x - knot) would cancel digits
        results = plan.results
        if plan.outside:
            results = tuple(apply("below", plan.outside, 0.5, value, nan) for value in results)
        return plan.shaped(list(map(build, results)))


def _builder(plan: Plan, offset: str, missing: bool) -> Callable[[Node], Any]:
    import sympy

    from mars.export.sympy_functions import Label, among, fill, is_missing

    plain = {
        "add": sympy.Add,
        "mul": sympy.Mul,
        "sub": lambda a, b: a - b,
        "div": lambda a, b: a / b,
        "neg": lambda a: -a,
        "pow": sympy.Pow,
        "mod": lambda a, b: a - b * sympy.floor(a / b),
        "abs": sympy.Abs,
        "floor": sympy.floor,
        "arctan": sympy.atan,
        # Evaluating these would spend seconds on comparisons that cannot be decided.
        "max": lambda *args: sympy.Max(*args, evaluate=False),
        "min": lambda *args: sympy.Min(*args, evaluate=False),
        "below": lambda a, b, then, otherwise: sympy.Piecewise((then, a < b), (otherwise, True)),
        "missing": is_missing if missing else lambda x: sympy.S.Zero,
    } | {op: getattr(sympy, op) for op in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")}

    def number(value: float) -> Any:
        whole = abs(value) < 1e15 and value % 1 == 0
        return sympy.Integer(int(value)) if whole else sympy.Float(float(value), 17)

    def label(level: Any) -> Any:
        if isinstance(level, str):
            return Label(level)
        return sympy.Integer(int(level)) if isinstance(level, int) else sympy.Float(level, 17)

    def lookup(node: Node) -> Any:
        x, unseen = build(node.args[0]), node.value[-1]
        groups = plan.level_groups(node).items()
        steps = (number(value - unseen) * among(x, *map(label, some)) for value, some in groups)
        return sympy.Add(number(unseen), *steps)

    @cache
    def build(node: Node) -> Any:
        match node.op:
            case "const":
                return number(node.value)
            case "column":
                return sympy.Symbol(plan.schema.names[node.value])
            case "offset":
                return sympy.Symbol(offset)
            case "eta":
                return build(plan.etas[node.value])
            case "fill":
                x = build(node.args[0])
                return fill(x, number(node.value)) if missing else x
            case "lookup":
                return lookup(node)
        if node.op not in plain:
            raise ValueError(f"The operation {node.op!r} cannot be exported.")
        return plain[node.op](*map(build, node.args))

    return build
