"""Reading a formula. The text is parsed here and never run as Python."""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NoReturn

from mars.expressions.functions import FUNCTIONS, GeneratingFunction
from mars.expressions.node import Node, apply, column, const, param
from mars.expressions.printer import NAME

MAX_LENGTH = 10_000  # characters
MAX_DEPTH = 100  # levels of brackets, signs, powers and changes of operator
MAX_NODES = 20_000  # once functions are written out

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME.pattern})|(?P<quoted>`(?:[^`]|``)*+`)|\*\*|\S|\Z"
)
_OTHER_SPELLINGS = {"ln": "log", "atan": "arctan", "asin": "arcsin", "relu": "hinge"}


class FormulaError(ValueError):
    """A formula that cannot be read. The message points at the place."""


def parse(
    text: str,
    columns: Sequence[str],
    params: Sequence[str] | None = None,
    functions: Mapping[str, GeneratingFunction] = FUNCTIONS,
) -> tuple[Node, tuple[str, ...]]:
    """Return the tree of a formula and the names of its parameters.

    Without `params`, every name that is not a column or `pi` is a parameter.
    """
    if not isinstance(text, str):
        raise TypeError(f"A formula must be a string, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula has {len(text)} characters; the limit is {MAX_LENGTH}.")
    parser = _Parser(text, columns, params, functions)
    tree = parser.checked(parser.sum())
    parser.expect("", "an operator or the end")
    return tree, tuple(parser.params)


class _Parser:
    def __init__(
        self,
        text: str,
        columns: Sequence[str],
        params: Sequence[str] | None,
        functions: Mapping[str, GeneratingFunction],
    ) -> None:
        self.text, self.functions = text, functions
        self.columns = {name: index for index, name in enumerate(columns)}
        self.params, self.invents_params = list(params or ()), params is None
        self.tokens = list(_TOKEN.finditer(text))[::-1]  # the end of the text is an empty one
        self.nesting = 0

    def fail(self, problem: str, token: re.Match[str] | None = None) -> NoReturn:
        position = (token or self.tokens[-1]).start()
        start = max(0, position - 50)
        excerpt = re.sub(r"\s", " ", self.text[start : position + 30])
        pointer = " " * (position - start) + "^"
        raise FormulaError(f"{problem}, at character {position + 1}:\n  {excerpt}\n  {pointer}")

    def take(self, *signs: str) -> str | None:
        return self.tokens.pop()[0] if self.tokens[-1][0] in signs else None

    def expect(self, sign: str, description: str) -> None:
        if self.take(sign) is None:
            self.fail(f"Expected {description}")

    def checked(self, tree: Node) -> Node:
        """Count a level at a time, so that a vast tree of shared branches is never walked."""
        level, size = [tree], 1
        for _ in range(MAX_DEPTH):
            size += sum(len(node.args) for node in level)
            if size > MAX_NODES:
                self.fail(f"The formula expands to more than {MAX_NODES} operations")
            if not (level := [arg for node in level for arg in node.args]):
                return tree
        self.fail(f"The formula is nested more than {MAX_DEPTH} deep")

    def sum(self) -> Node:
        tree = self.product()
        while sign := self.take("+", "-"):
            other = self.product()
            if sign == "-" and tree.op not in ("add", "sub"):
                tree = apply("sub", tree, other)
            else:
                tree = _extend("add", tree, other if sign == "+" else _negate(other))
        return tree

    def product(self) -> Node:
        tree = self.factor()
        while sign := self.take("*", "/"):
            other = self.factor()
            tree = _extend("mul", tree, other) if sign == "*" else apply("div", tree, other)
        return tree

    def factor(self) -> Node:
        self.nesting += 1
        if self.nesting > MAX_DEPTH:
            self.fail(f"The formula is nested more than {MAX_DEPTH} deep")
        if sign := self.take("+", "-"):
            tree = self.factor() if sign == "+" else _negate(self.factor())
        else:
            tree = self.atom()
            if self.take("**", "^"):
                tree = apply("pow", tree, self.factor())
        self.nesting -= 1
        return tree

    def atom(self) -> Node:
        if self.take("("):
            tree = self.sum()
            self.expect(")", "an operator or ')'")
            return tree
        token = self.tokens[-1]
        if token[0] == "`":
            self.fail("This backtick is never closed")
        if token.lastgroup is None:
            self.fail("Expected a number, a name or '('")
        self.tokens.pop()
        if token.lastgroup == "number":
            if math.isinf(float(token[0])):
                self.fail("This number is too large", token)
            return const(float(token[0]))
        return self.call(token) if self.take("(") else self.leaf(token)

    def call(self, token: re.Match[str]) -> Node:
        if token[0] not in self.functions:
            self.fail(f"Unknown function {token[0]!r}{_hint(token[0], self.functions)}", token)
        function = self.functions[token[0]]
        args = [self.sum()]
        while self.take(","):
            args.append(self.sum())
        self.expect(")", "an operator, ',' or ')'")
        if len(args) != function.arity:
            self.fail(f"{token[0]} takes {function.arity} argument(s), not {len(args)}", token)
        return self.checked(function(*args))

    def leaf(self, token: re.Match[str]) -> Node:
        name = token[0][1:-1].replace("``", "`") if token.lastgroup == "quoted" else token[0]
        if name in self.params:
            return param(self.params.index(name))
        if name in self.columns:
            return column(self.columns[name])
        if name == "x" and list(self.columns) == ["x0"]:
            return column(0)
        if name == "pi":
            return const(math.pi)
        if not self.invents_params or token.lastgroup == "quoted":
            hint = _hint(name, dict.fromkeys([*self.columns, *self.params]))
            self.fail(f"{name!r} is neither a column nor a parameter{hint}", token)
        self.params.append(name)
        return param(len(self.params) - 1)


def _extend(op: str, first: Node, last: Node) -> Node:
    """Add to a sum or a product, so that a long one stays shallow."""
    return apply(op, *first.args, last) if first.op == op else apply(op, first, last)


def _negate(tree: Node) -> Node:
    if tree.op == "const":
        return const(-tree.value)
    return tree.args[0] if tree.op == "neg" else apply("neg", tree)


def _hint(name: str, known: Mapping[str, object]) -> str:
    usual = _OTHER_SPELLINGS.get(name)
    close = [usual] if usual in known else get_close_matches(name, list(known), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
