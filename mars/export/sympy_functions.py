"""What SymPy lacks for missing values and labels. Each works with `subs`, `diff` and `lambdify`."""

from typing import Any

import numpy as np
import sympy

from mars.export.latex_writer import escaped_text
from mars.tables.cells import is_missing as _absent


class Label(sympy.AtomicExpr):
    """A text level. Substitute `Label("north")` for the symbol of a category."""

    __slots__ = ("text",)
    is_commutative = True

    def __new__(cls, text: str) -> Label:
        label = super().__new__(cls)
        label.text = text
        return label

    def __getnewargs__(self) -> tuple[str]:
        return (self.text,)

    _hashable_content = __getnewargs__

    def _sympystr(self, printer: Any) -> str:
        return repr(self.text)

    _pythoncode = _numpycode = _mpmathcode = _lambdacode = _sympystr

    def _latex(self, printer: Any) -> str:
        return escaped_text(self.text)


class fill(sympy.Function):
    """`fill(x, value)` is x, or `value` where x is NaN."""

    is_extended_real = True

    @classmethod
    def eval(cls, x: Any, value: Any) -> Any:
        return None if x.free_symbols else (value if x is sympy.nan else x)

    def fdiff(self, argindex: int = 1) -> Any:
        return sympy.Integer(argindex == 1)

    @staticmethod
    def _imp_(x: Any, value: float) -> Any:
        return np.where(np.isnan(x), value, x)


class _Indicator(sympy.Function):
    is_real = True

    def _eval_derivative(self, symbol: Any) -> Any:
        return sympy.S.Zero


class is_missing(_Indicator):
    """`is_missing(x)` is 1 where x is NaN, otherwise 0."""

    @classmethod
    def eval(cls, x: Any) -> Any:
        return None if x.free_symbols else sympy.Integer(x is sympy.nan)

    @staticmethod
    def _imp_(x: Any) -> Any:
        return np.vectorize(_absent, otypes=[float])(np.asarray(x, dtype=object))


class among(_Indicator):
    """`among(x, *levels)` is 1 where x is one of the levels, otherwise 0."""

    @classmethod
    def eval(cls, x: Any, *levels: Any) -> Any:
        return None if x.free_symbols else sympy.Integer(_plain(x) in map(_plain, levels))

    @staticmethod
    def _imp_(x: Any, *levels: Any) -> Any:
        return np.vectorize(set(levels).__contains__, otypes=[float])(np.asarray(x, dtype=object))


def _plain(value: Any) -> str | int | float:
    if isinstance(value, Label):
        return value.text
    if isinstance(value, sympy.logic.boolalg.BooleanAtom):
        return bool(value)
    return int(value) if value.is_Integer else float(value)
