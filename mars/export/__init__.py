"""Writing a fitted model in other languages, from its expression trees, link and schema."""

from mars.export.c import to_c
from mars.export.excel import to_excel
from mars.export.latex import to_latex
from mars.export.python import to_python
from mars.export.sql import to_sql
from mars.export.symbols import to_sympy

__all__ = ["to_c", "to_excel", "to_latex", "to_python", "to_sql", "to_sympy"]
