"""Compiling forms to the kernel's programs, and reading fitted parameters back."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from mars._evaluate import Program
from mars.arrays import Floats
from mars.expressions.equation import OPCODES, postfix
from mars.expressions.node import Node
from mars.symbolic.form import GROUP, Exact, Factors, Form
from mars.symbolic.grammar import Grammar

_CONST, _PARAM, _COLUMN = OPCODES["const"], OPCODES["param"], OPCODES["column"]
_ADD, _MUL, _DIV, _POW, _EXP = ((OPCODES[op], 0) for op in ("add", "mul", "div", "pow", "exp"))
_LARGEST_SHIFT = 200  # of log c by centring: products of such factors stay finite


class Coder:
    """Writes c·x^p·z^q with fitted exponents as c'·exp(p·log(x/x̄) + q·log(z/z̄)).

    That takes one exponential in all, and c' hardly moves with p and q, whatever the units.
    Programs read the columns that `widen` adds.
    """

    def __init__(self, grammar: Grammar, matrix: Floats) -> None:
        self.grammar = grammar
        self.width = matrix.shape[1]
        self.centres = self._logs(matrix).mean(axis=0).tolist()

    def _logs(self, matrix: Floats) -> Floats:
        return np.log(np.where(self.grammar.positive, matrix, 1))

    def widen(self, matrix: Floats) -> Floats:
        return np.asfortranarray(np.hstack([matrix, self._logs(matrix) - self.centres]))

    def is_centred(self, factors: Factors) -> bool:
        positive = self.grammar.positive
        return any(type(b) is int and type(p) is not Exact and positive[b] for b, p in factors)

    def encode(self, form: Form) -> tuple[Program, Floats]:
        code: list[float] = []
        params: list[float] = []
        self._sum(form, code, params)
        return Program(code, len(params)), np.array(params)

    def _sum(self, form: Form, code: list[float], params: list[float]) -> None:
        positive = self.grammar.positive
        if not form:
            code += (_CONST, 0)
        for t, (coefficient, factors) in enumerate(form):
            free, own = type(coefficient) is not Exact, len(params)
            bare = not free and coefficient == 1 and factors and factors[0][1] != -1
            if free:
                code += (_PARAM, own)
                params.append(coefficient)
            elif not bare:
                code += (_CONST, coefficient)
            logs: list[float] = []
            shift = 0.0
            for base, exponent in factors:
                fixed = type(exponent) is Exact
                if type(base) is not int:
                    self._call(base, code, params)
                elif fixed or not (free and positive[base]):
                    code += (_COLUMN, base)
                else:
                    product = (_PARAM, len(params), _COLUMN, self.width + base, *_MUL)
                    logs += product + _ADD if logs else product
                    params.append(exponent)
                    shift += exponent * self.centres[base]
                    continue
                if not fixed:
                    code += (_PARAM, len(params), *_POW)
                    params.append(exponent)
                elif abs(exponent) != 1:
                    code += (_CONST, exponent, *_POW)
                if not bare:
                    code += _DIV if fixed and exponent == -1 else _MUL
                bare = False
            if logs:
                code += (*logs, *_EXP, *_MUL)
                params[own] *= math.exp(min(shift, _LARGEST_SHIFT))
            if t:
                code += _ADD

    def _call(self, base: tuple, code: list[float], params: list[float]) -> None:
        if base[0] == GROUP:
            return self._sum(base[1], code, params)
        args: list[list[float]] = []
        for arg in base[1:]:
            args.append([])
            self._sum(arg, args[-1], params)
        for op, operand in _steps(self.grammar.functions[base[0]].template):
            code += args[int(operand)] if op == _COLUMN else (op, operand)

    def decode(self, form: Form, params: Iterator[float]) -> Form:
        """Put parameters in place. Those passed as `Exact` stop being parameters."""
        terms = []
        for coefficient, factors in form:
            free, shift = type(coefficient) is not Exact, 0.0
            if free:
                coefficient = next(params)
            filled = []
            for base, exponent in factors:
                if type(base) is not int:
                    base = (base[0], *[self.decode(arg, params) for arg in base[1:]])
                if type(exponent) is not Exact:
                    exponent = next(params)
                    if free and type(base) is int:
                        shift += exponent * self.centres[base]
                filled.append((base, exponent))
            if abs(shift) > _LARGEST_SHIFT:
                raise OverflowError("An exponent has diverged.")
            terms.append((coefficient * math.exp(-shift) if shift else coefficient, tuple(filled)))
        return tuple(terms)


@lru_cache(maxsize=64)
def _steps(template: Node) -> list[tuple[float, float]]:
    code = postfix(template)
    return list(zip(code[::2], code[1::2], strict=True))
