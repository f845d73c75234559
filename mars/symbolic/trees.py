"""Forms to expression trees and back."""

import math
from collections.abc import Sequence

from mars.expressions.node import Node, apply, column, const, param
from mars.symbolic.algebra import call, is_free, scaled
from mars.symbolic.form import GROUP, MINUS_ONE, ONE, Exact, Form, Term
from mars.symbolic.grammar import Grammar
from mars.symbolic.rewriting import readable

_MULTIPLES_OF_PI = {k * math.pi: apply("mul", k, math.pi) for k in (2, 4)}
_FRACTIONS: dict[float, tuple[Node | None, Node | None]] = {
    **{1 / k: (None, const(k)) for k in (2, 3, 4, math.pi)},
    **{value: (tree, None) for value, tree in _MULTIPLES_OF_PI.items()},
    **{1 / value: (None, tree) for value, tree in _MULTIPLES_OF_PI.items()},
    math.pi / 2: (const(math.pi), const(2)),
    1.0: (None, None),
}


def to_tree(form: Form, grammar: Grammar) -> tuple[Node, list[float]]:
    """Return the tree as a person would write it, and the values of its parameters."""
    values: list[float] = []

    def number(value: float) -> Node:
        if not is_free(value):
            return const(value)
        values.append(float(value))
        return param(len(values) - 1)

    def power(base: int | tuple, exponent: float) -> Node:
        if isinstance(base, int):
            tree = column(base)
        else:
            args = [total(arg) for arg in base[1:]]
            tree = args[0] if base[0] == GROUP else grammar.functions[base[0]](*args)
        if not is_free(exponent) and exponent in (1, 0.5):
            return tree if exponent == 1 else apply("sqrt", tree)
        return apply("pow", tree, number(exponent))

    def product(term: Term) -> Node:
        coefficient, factors = term
        over: Node | None
        if is_free(coefficient) or abs(coefficient) not in _FRACTIONS:
            over, under, negative = number(coefficient), None, False
        else:
            over, under, negative = *_FRACTIONS[abs(coefficient)], coefficient < 0
        above, below = [over] if over else [], [under] if under else []
        above += [power(base, p) for base, p in factors if is_free(p) or p > 0]
        below += [power(base, Exact(-p)) for base, p in factors if not is_free(p) and p < 0]
        first, *rest = above or [const(1)]
        if negative:
            first = const(-first.value) if first.op == "const" else apply("neg", first)
        tree = _chain("mul", [first, *rest])
        return apply("div", tree, _chain("mul", below)) if below else tree

    def total(terms: Form) -> Node:
        ordered = sorted(terms, key=_place_in_sum)
        return _chain("add", [product(term) for term in ordered] or [const(0)])

    return total(readable(form, grammar.positive)), values


def _place_in_sum(term: Term) -> tuple[bool, bool, int, list[int]]:
    coefficient, factors = term
    columns = [base for base, _ in factors if isinstance(base, int)]
    return coefficient < 0, not factors and coefficient != 1, len(factors), columns


def _chain(op: str, args: Sequence[Node]) -> Node:
    return args[0] if len(args) == 1 else Node(op, tuple(args))


def to_form(tree: Node, values: Sequence[float]) -> Form:
    """Return an equal form, not yet simplified. Each use of a parameter becomes its own."""
    op, args = tree.op, [to_form(arg, values) for arg in tree.args]
    if op in ("const", "param"):
        return ((Exact(tree.value) if op == "const" else float(values[tree.value]), ()),)
    if op == "column":
        return ((ONE, ((tree.value, ONE),)),)
    if op in ("add", "sub", "neg"):
        last = args[-1] if op == "add" else scaled(args[-1], MINUS_ONE)
        return sum(args[:-1], ()) + last
    if op in ("mul", "div"):
        powers = [ONE, MINUS_ONE] if op == "div" else [ONE] * len(args)
        return ((ONE, tuple(((GROUP, arg), p) for arg, p in zip(args, powers, strict=True))),)
    if op == "sqrt":
        return ((ONE, call(GROUP, *args[0], power=Exact(0.5))),)
    if op == "pow" and len(args[1]) == 1 and not args[1][0][1]:
        return ((ONE, call(GROUP, *args[0], power=args[1][0][0])),)
    if op == "pow":
        return ((ONE, call("exp", *scaled(args[1], ONE, call("log", *args[0])))),)
    if op == "max" and tree.args[1] == const(0):
        return ((ONE, call("hinge", *args[0])),)
    return ((ONE, (((op, *args), ONE),)),)
