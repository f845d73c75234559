"""The values of spline terms on the training rows, and their products."""

from collections.abc import Iterator, Sequence
from functools import partial

from mars import _core
from mars.arrays import Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import ColumnRules
from mars.stats.design import Design
from mars.terms import Term, compile_terms

_BLOCK_VALUES = 1 << 16  # a cache's worth


def spline_design(rows: Partitioned, terms: Sequence[Term], rules: ColumnRules) -> Design:
    return Design(rows, partial(_blocks, terms, rules))


def _blocks(terms: Sequence[Term], rules: ColumnRules, part: Rows) -> Iterator[Rows]:
    basis, table = compile_terms(terms), _core.Table(part.matrix, rules.table)
    step = max(_BLOCK_VALUES // len(terms), 1024)
    for start in range(0, len(part.y), step):
        block = part.take(slice(start, start + step))
        yield Rows(basis.evaluate(table, start, len(block.y)), *block[1:])


def gram_matrix(rows: Partitioned, terms: Sequence[Term], rules: ColumnRules) -> Floats:
    """Return the weighted Gram matrix of the terms, followed by y."""
    program = b"".join([term.program for term in terms])
    return rows.total(partial(_gram, program, rules.table))[0]


def _gram(program: bytes, rules: Floats, part: Rows) -> tuple[Floats]:
    return (_core.Basis(program).gram(_core.Table(part.matrix, rules), part.weight, part.y),)
