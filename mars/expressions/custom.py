"""Users' own generating functions, given as text or as a function of NumPy arrays."""

from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter, isfunction, signature
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from mars.expressions.equation import evaluate
from mars.expressions.functions import FUNCTIONS, GeneratingFunction
from mars.expressions.node import Node, apply, column, const, leaf_indices, substitute
from mars.expressions.parser import parse
from mars.expressions.printer import NAME

Definition = str | Callable[..., Any]
Functions = Mapping[str, Definition] | Iterable[Definition | Mapping[str, Definition]]

_OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "power": "pow",
    "negative": "neg",
    "absolute": "abs",
    "maximum": "max",
    "minimum": "min",
}


def resolve_functions(functions: Functions) -> dict[str, GeneratingFunction]:
    """Read a list of built-in names, Python functions and `{name: definition}` mappings."""
    resolved: dict[str, GeneratingFunction] = {}
    for item in [functions] if isinstance(functions, str | Mapping) else functions:
        if isinstance(item, Mapping):
            resolved |= {name: define(name, body) for name, body in item.items()}
            continue
        name = item if isinstance(item, str) else getattr(item, "__name__", "")
        if name in FUNCTIONS and not isfunction(item):
            resolved[name] = FUNCTIONS[name]
        elif callable(item):
            name = name if NAME.fullmatch(name) else f"f{len(resolved)}"
            resolved[name] = define(name, item)
        else:
            raise ValueError(
                f"Unknown function {item!r}. Choose from {', '.join(FUNCTIONS)}, "
                "or define it, as in {'softplus': 'log(1 + exp(u))'}."
            )
    return resolved


def define(name: str, body: Definition) -> GeneratingFunction:
    """Define a function. In text, `u` and `v` are inputs and other names are parameters."""
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} cannot name a function: it is not a plain name.")
    own = _from_text(name, body) if isinstance(body, str) else _from_callable(name, body)
    if name in FUNCTIONS and not _agree(own, FUNCTIONS[name]):
        raise ValueError(f"{name!r} cannot name a function: another of that name is built in.")
    return FUNCTIONS.get(name, own)


def _agree(first: GeneratingFunction, second: GeneratingFunction) -> bool:
    if first.arity != second.arity:
        return False
    points = np.linspace(-2.9, 3.1, 24).reshape(2, -1).T[:, : first.arity]
    a, b = (evaluate(f.template, np.vstack([points, -points])) for f in (first, second))
    return np.allclose(a, b, equal_nan=True)


def _from_text(name: str, body: str) -> GeneratingFunction:
    tree, params = parse(body, ("u", "v"))
    inputs = leaf_indices("column", tree)
    if 0 not in inputs:
        raise ValueError(f"The function {name!r} must use its input, which is called u.")
    template = substitute(tree, param=[column(len(inputs) + i) for i in range(len(params))])
    return GeneratingFunction(name, template, len(inputs), len(params))


def _from_callable(name: str, body: Callable[..., Any]) -> GeneratingFunction:
    if isinstance(body, np.ufunc):
        arity = body.nin
    else:
        arity = sum(p.default is Parameter.empty for p in signature(body).parameters.values())
    try:
        template = body(*(_Traced(column(index)) for index in range(arity))).tree
    except (TypeError, AttributeError) as error:
        raise ValueError(
            f"The function {name!r} must be made of arithmetic and NumPy's elementary functions, "
            "without branches, so that it can be differentiated, printed and exported."
        ) from error
    return GeneratingFunction(name, template, arity)


class _Traced(NDArrayOperatorsMixin):
    """Stands in for an array, and records what is done to it."""

    def __init__(self, tree: Node) -> None:
        self.tree = tree

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        args = [x.tree if isinstance(x, _Traced) else const(x) for x in inputs]
        name = ufunc.__name__
        if method != "__call__":
            return NotImplemented
        if name in _OPERATORS:
            return _Traced(apply(_OPERATORS[name], *args))
        return _Traced(FUNCTIONS[name](*args)) if name in FUNCTIONS else NotImplemented
