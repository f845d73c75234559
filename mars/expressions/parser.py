"""Reading a formula. The text is parsed here and never run as Python."""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import NamedTuple, NoReturn

from mars.expressions.functions import FUNCTIONS, GeneratingFunction
from mars.expressions.node import Node, apply, column, const, param
from mars.expressions.printer import NAME

MAX_LENGTH = 10_000  # characters
MAX_DEPTH = 100  # levels of brackets, signs, powers and changes of operator
MAX_NODES = 20_000  # once functions are written out

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME.pattern})|(?P<quoted>`(?:[^`]|``)*+`)|(?P<sign>\*\*|[-+*/^(),])|(?P<other>\S)"
)
_OTHER_SPELLINGS = {"ln": "log", "atan": "arctan", "asin": "arcsin", "relu": "hinge"}


class FormulaError(ValueError):
    """A formula that cannot be read. The message points at the place."""


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Piece(NamedTuple):
    tree: Node
    depth: int = 1
    size: int = 1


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
    tree = parser.sum().tree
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
        found = [_Token(str(m.lastgroup), m.group(), m.start()) for m in _TOKEN.finditer(text)]
        self.tokens = [_Token("end", "", len(text)), *reversed(found)]
        self.nesting = 0

    def fail(self, problem: str, token: _Token | None = None) -> NoReturn:
        position = (token or self.tokens[-1]).position
        start = max(0, position - 50)
        excerpt = re.sub(r"\s", " ", self.text[start : position + 30])
        pointer = " " * (position - start) + "^"
        raise FormulaError(f"{problem}, at character {position + 1}:\n  {excerpt}\n  {pointer}")

    def take(self, *signs: str) -> str | None:
        return self.tokens.pop().text if self.tokens[-1].text in signs else None

    def expect(self, sign: str, description: str) -> None:
        if self.take(sign) is None:
            self.fail(f"Expected {description}")

    def checked(self, tree: Node, depth: int, size: int) -> _Piece:
        if depth > MAX_DEPTH:
            self.fail(f"The formula is nested more than {MAX_DEPTH} deep")
        if size > MAX_NODES:
            self.fail(f"The formula expands to more than {MAX_NODES} operations")
        return _Piece(tree, depth, size)

    def join(self, op: str, *pieces: _Piece) -> _Piece:
        first, *rest = pieces
        size = 1 + sum(piece.size for piece in pieces)
        if op in ("add", "mul") and first.tree.op == op:  # a long sum stays shallow
            depth = max(first.depth, 1 + rest[0].depth)
            return self.checked(apply(op, *first.tree.args, rest[0].tree), depth, size)
        depth = 1 + max(piece.depth for piece in pieces)
        return self.checked(apply(op, *(piece.tree for piece in pieces)), depth, size)

    def negate(self, piece: _Piece) -> _Piece:
        if piece.tree.op == "const":
            return _Piece(const(-piece.tree.value))
        if piece.tree.op == "neg":
            return piece._replace(tree=piece.tree.args[0])
        return self.join("neg", piece)

    def sum(self) -> _Piece:
        piece = self.product()
        while sign := self.take("+", "-"):
            other = self.product()
            if sign == "-" and piece.tree.op not in ("add", "sub"):
                piece = self.join("sub", piece, other)
            else:
                piece = self.join("add", piece, other if sign == "+" else self.negate(other))
        return piece

    def product(self) -> _Piece:
        piece = self.factor()
        while sign := self.take("*", "/"):
            piece = self.join("mul" if sign == "*" else "div", piece, self.factor())
        return piece

    def factor(self) -> _Piece:
        self.nesting += 1
        if self.nesting > MAX_DEPTH:
            self.fail(f"The formula is nested more than {MAX_DEPTH} deep")
        if sign := self.take("+", "-"):
            piece = self.factor() if sign == "+" else self.negate(self.factor())
        else:
            piece = self.atom()
            if self.take("**", "^"):
                piece = self.join("pow", piece, self.factor())
        self.nesting -= 1
        return piece

    def atom(self) -> _Piece:
        if self.take("("):
            piece = self.sum()
            self.expect(")", "an operator or ')'")
            return piece
        token = self.tokens[-1]
        if token.text == "`":
            self.fail("This backtick is never closed")
        if token.kind not in ("number", "name", "quoted"):
            self.fail("Expected a number, a name or '('")
        self.tokens.pop()
        if token.kind == "number":
            if math.isinf(float(token.text)):
                self.fail("This number is too large", token)
            return _Piece(const(float(token.text)))
        return self.call(token) if self.take("(") else _Piece(self.leaf(token))

    def call(self, token: _Token) -> _Piece:
        if token.text not in self.functions:
            self.fail(f"Unknown function {token.text!r}{_hint(token.text, self.functions)}", token)
        function = self.functions[token.text]
        pieces = [self.sum()]
        while self.take(","):
            pieces.append(self.sum())
        self.expect(")", "an operator, ',' or ')'")
        if len(pieces) != function.arity:
            self.fail(f"{token.text} takes {function.arity} argument(s), not {len(pieces)}", token)
        tree = function(*(piece.tree for piece in pieces))
        return self.checked(tree, *_extent(function.template, pieces))

    def leaf(self, token: _Token) -> Node:
        name = token.text[1:-1].replace("``", "`") if token.kind == "quoted" else token.text
        if name in self.params:
            return param(self.params.index(name))
        if name in self.columns:
            return column(self.columns[name])
        if name == "x" and list(self.columns) == ["x0"]:
            return column(0)
        if name == "pi":
            return const(math.pi)
        if not self.invents_params or token.kind == "quoted":
            hint = _hint(name, dict.fromkeys([*self.columns, *self.params]))
            self.fail(f"{name!r} is neither a column nor a parameter{hint}", token)
        self.params.append(name)
        return param(len(self.params) - 1)


def _extent(template: Node, pieces: Sequence[_Piece]) -> tuple[int, int]:
    """Return the depth and size of a template once its arguments are in place."""
    if template.op == "column":
        return pieces[template.value][1:]
    extents = [_extent(arg, pieces) for arg in template.args]
    return 1 + max((depth for depth, _ in extents), default=0), 1 + sum(s for _, s in extents)


def _hint(name: str, known: Mapping[str, object]) -> str:
    usual = _OTHER_SPELLINGS.get(name)
    close = [usual] if usual in known else get_close_matches(name, list(known), 1)
    return f" (did you mean {close[0]!r}?)" if close else ""
