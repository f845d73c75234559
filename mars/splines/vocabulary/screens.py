"""Quick tests, beside the chosen terms, of whether a second search could pay."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf

import numpy as np

from mars.arrays import Floats
from mars.factors import Factor
from mars.partitioned import Partitioned, add_up
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.complexity import HINGE, HINGE_PRODUCT, LINE, entry_cost
from mars.splines.pruning.backward import Backward
from mars.splines.search.permissions import partners
from mars.splines.working import Working, factorise, gram_matrix, unbounded
from mars.stats.design import row_sum
from mars.stats.families import Family, Gaussian, resolve
from mars.stats.linalg import eliminate
from mars.tables import Column, Schema
from mars.terms import CONSTANT, Hinge, Linear, Term, TermSet

_LEADING = 6  # terms, and factors, whose products are tried
# Triples go wild in empty corners, which a small table is full of. So they must save this share of
# the criterion, which falls between the two limits with the square of the rows.
_LEAST_FALL, _MOST_FALL, _FALL_AT_1000_ROWS = 0.01, 0.25, 0.025
_MULTIPLICATIVE = 0.7  # of the loss when effects add
_FEW_COUNT = 0.05  # the effective share of the rows, under weights of the squared mean
_BENDS = -1.0, 0.0, 1.0  # standard deviations from a score's mean
_BLOCK_ROWS = 1 << 14


def degree_gain(path: Backward) -> float:
    """Return the share of the criterion that one more factor in a product would clearly save."""
    working, products = path.working, _higher_products(path)
    least = np.clip(_FALL_AT_1000_ROWS * (1000 / working.count) ** 2, _LEAST_FALL, _MOST_FALL)
    fall = 1 - _promise(path, working.grid.schema, products, least) if products else 0.0
    return fall if fall > least else 0.0


def _higher_products(path: Backward) -> list[Term]:
    """Return products of the leading terms and factors, of a degree that the search left out."""
    settings, terms = path.working.settings, path.basis.terms[: path.size]
    parents = [term for term in terms if term.degree == settings.max_degree][:_LEADING]
    factors = [*dict.fromkeys(f for term in terms for f in term.factors)][:_LEADING]
    count = len(path.working.grid.schema.columns)
    found = []
    for parent in parents:
        allowed = partners(settings.constraints, set(parent.columns), count)
        found += [parent.times(f) for f in factors if allowed[f.columns[0]]]
    return list(TermSet(found).terms)


def columns_promise(path: Backward, columns: Sequence[Column]) -> float:
    """Return the share of the criterion that is left, given simple effects of these columns."""
    working, old = path.working, path.working.grid.schema
    schema, factors = replace(old, columns=(*old.columns, *columns)), list[Factor]()
    means, squares = np.divide(working.rows.total(partial(_moments, schema)), working.weight)
    for j, (mean, square) in enumerate(zip(means, squares, strict=True), len(old.columns)):
        factors.append(Linear(j, mean))
        if schema.columns[j].is_score:
            factors += [Hinge(j, mean + k * np.sqrt(max(square - mean**2, 0)), 1) for k in _BENDS]
    return _promise(path, schema, [Term((factor,)) for factor in factors], _LEAST_FALL / 2)


def _completed(schema: Schema, part: Rows) -> Iterator[Rows]:
    """Yield blocks of the rows with their new columns, so that X is not copied whole."""
    for first in range(0, len(part.y), _BLOCK_ROWS):
        block = part.take(slice(first, first + _BLOCK_ROWS))
        yield block._replace(matrix=schema.completed(block.matrix))


def _moments(schema: Schema, part: Rows) -> tuple:
    new = ((b.matrix[:, part.matrix.shape[1] :], b.weight) for b in _completed(schema, part))
    return add_up((row_sum(x, weight), row_sum(x * x, weight)) for x, weight in new)


def _promise(path: Backward, schema: Schema, candidates: Sequence[Term], least: float) -> float:
    """Return the criterion with the best of these terms and the chosen ones, over what it is.

    It is 1 if all of them together save less than the `least` share of the loss.
    """
    working, chosen = path.working, path.basis.terms[: path.size]
    complexity, own, terms = working.complexity, working.grid.rules, (*chosen, *candidates)
    added = len(schema.columns) - len(own.fill)
    blank = np.array([0, 0, 0, -inf, inf])[:, None].repeat(added, axis=1)
    rules, size = ColumnRules(*np.hstack([own.table.T, blank])), len(terms)
    (sums,) = working.rows.total(partial(_gram, schema, terms, rules))
    basis = factorise(terms, sums[:size, :size], sums[:size, size:])
    before, after = working.losses(basis)[[min(path.size, len(basis.terms)) - 1, -1]]
    if after > (1 - least) * before:
        return 1.0
    prices = dict(zip(map(id, chosen), np.diff(path.edf, prepend=0).tolist(), strict=False))
    inflation = path.edf[path.size - 1] / complexity.along(chosen)[-1]
    for term in candidates:
        kind = HINGE_PRODUCT if term.degree > 1 else HINGE * bool(term.factors[0].knots)
        entry = sum(entry_cost(schema, j) for j in term.columns if j >= len(own.fill))
        price = 1 + complexity.charge(kind, path.size // 2) + entry * (kind == LINE)
        prices[id(term)] = price * inflation
    costs = np.array([prices[id(term)] for term in basis.terms])
    order = eliminate(basis.factor, basis.projections, path.forced, costs).order
    scores = working.score(working.losses(basis.take(order)), costs[order].cumsum())
    return float(scores[: working.settings.max_final_terms].min() / path.scores()[path.size - 1])


def _gram(schema: Schema, terms: Sequence[Term], rules: ColumnRules, part: Rows) -> tuple:
    return (sum(gram_matrix(Partitioned([b]), terms, rules) for b in _completed(schema, part)),)


def multiplicative_family(start: Working, terms: Sequence[Term]) -> Family | None:
    """Return a family with a log link, if the terms' factors fit far better multiplied than added.

    It is the gamma if the errors grow with a mean so skewed that least squares would see few rows.
    """
    if (logs := logged(start)) is None:
        return None
    effects = [CONSTANT, *dict.fromkeys(Term((f,)) for term in terms for f in term.factors)]
    basis = logs.factorise(effects)
    equation = unbounded(basis.terms, basis.solve(), start.grid.rules)
    sums = partial(_exponential_sums, equation, logs.centre)
    means, products, squares, fourths = start.source.total(sums)
    loss = squares - products**2 / means
    additive = start.loss(start.factorise(effects)) / np.exp(2 * logs.centre[0])
    if not loss < _MULTIPLICATIVE * additive:
        return None
    # In units of the geometric mean, the two losses compare as the likelihoods do.
    grows, share = logs.loss(basis) < loss, means**2 / fourths / start.weight
    return resolve("gamma" if grows and share < _FEW_COUNT else "gaussian", "log")[0]


def logged(start: Working) -> Working | None:
    """Return least squares on log y, if every y is positive and exact."""
    if not all(start.source.gather(lambda p: p.offset is p.censored is None and p.y.min() > 0)):
        return None
    return start.restarted(start.source.map(lambda p: p._replace(y=np.log(p.y))), Gaussian())


def _exponential_sums(equation: SplineEquation, centre: Floats, part: Rows) -> tuple:
    mean = np.exp(equation.evaluate(part.matrix)[:, 0].clip(max=150))
    y = part.y[:, 0] / np.exp(centre)
    return tuple(row_sum(each, part.weight) for each in (mean * mean, mean * y, y * y, mean**4))
