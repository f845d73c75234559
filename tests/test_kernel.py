"""The spline kernel against NumPy."""

import pickle

import numpy as np
import pytest

from mars import _core
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation, evaluate_terms
from mars.splines.knots.binning import binned, scan
from mars.splines.knots.placement import build_grid
from mars.splines.search.forward import forward_pass
from mars.splines.selection import prepare
from mars.splines.settings import Settings
from mars.splines.summary import summarise
from mars.splines.working import start_working
from mars.stats.families import Gaussian
from mars.stats.linalg import eliminate, upper_triangle
from mars.tables import learn_schema
from mars.terms import CONSTANT, Hinge, Linear, Missing, Subset, Tent, Term
from mars.threads import Workers


def table(rng, rows):
    X = rng.normal(size=(rows, 7))
    X[:, 1] = rng.integers(0, 5, rows)
    X[:, 2] = 1.7e9 + rng.exponential(1e6, rows)
    X[:, 3] *= rng.random(rows) < 0.1
    X[rng.random(rows) < 0.2, 4] = np.nan
    return X


def slot_columns(grid, X):
    filled = np.where(np.isnan(X), grid.rules.fill, X)
    for v, column in enumerate(grid.variables):
        x = np.isnan(X[:, ~column]) if column < 0 else filled[:, column]
        for k, knot in enumerate(grid.knots[grid.slots(v)]):
            side = -1 if 0 < k < grid.pivots[v] else 1
            yield 1.0 * (x == knot) if grid.pivots[v] < 0 else np.maximum(side * (x - knot), 0)


@pytest.mark.parametrize("rows, max_knots", [(3, 4), (700, 20), (700, np.inf), (30_000, 50)])
@pytest.mark.parametrize("partners", [1, 3, 8, 13])
def test_scan_sums_products_with_every_slot(rows, max_knots, partners):
    rng = np.random.default_rng(partners)
    schema, X = learn_schema(table(rng, rows), categorical_features=[1])
    y, weight = rng.normal(size=(rows, 2)), rng.random(rows)
    settings = Settings(max_knots=max_knots, endspan=1)
    source = Partitioned([Rows(X, y, weight)]).split()
    grid = build_grid(schema, summarise(source.whole, schema, {}, 1024, Workers()), settings)
    term = Term((Hinge(0, -0.5, 1),))
    others = [Term((Hinge(5, t, -1), Linear(6, t))) for t in rng.normal(size=partners)]

    slots = np.column_stack(list(slot_columns(grid, X)))
    own, *rest = evaluate_terms([term, *others], grid.rules, X).T
    expected = (np.array([*rest, *y.T, own]) * own * weight) @ slots
    expected[-1] = (own**2 * weight) @ slots**2
    scale = np.abs(expected).max(axis=0) + 1e-9
    source = binned(source, grid)
    source.parts = pickle.loads(pickle.dumps(source.parts))  # as when Dask moves them
    full = scan(source, term, others, full=True)
    np.testing.assert_allclose(full[: len(expected)] / scale, expected / scale, atol=1e-11)
    short = scan(source, term, others, full=False)
    np.testing.assert_allclose(short / scale, expected[:partners] / scale, atol=1e-11)


def test_the_basis_keeps_its_factor_as_it_outgrows_its_memory():
    rng = np.random.default_rng(0)
    schema, X = learn_schema(rng.uniform(size=(400, 4)))
    y, settings = rng.normal(size=(400, 2)), Settings(max_terms=140, classic=True)
    rows, grid = prepare(Partitioned([Rows(X, y)]).split(), schema, settings)
    working = start_working(rows, grid, Gaussian(), settings)
    terms, factor, projections = forward_pass(working).basis
    basis = evaluate_terms(terms, grid.rules, X)
    assert len(terms) == 140
    np.testing.assert_allclose(factor @ factor.T, basis.T @ basis, atol=1e-9)
    np.testing.assert_allclose(factor @ projections, basis.T @ working.rows.parts[0].y, atol=1e-9)


@pytest.mark.parametrize("layout", ["C", "F", "reversed", "float32"])
def test_terms_follow_the_rules_in_any_layout(layout):
    rng = np.random.default_rng(0)
    X = np.float32(rng.uniform(-3, 30, (600, 3))).astype(float)
    X[:, 2] = rng.integers(0, 4, 600)
    X[rng.random((600, 3)) < 0.1] = np.nan
    inf = np.inf
    rules = ColumnRules(
        *np.array([[0, 0, 0], [2, 5, 4], [0, 24, 0], [0, -inf, -inf], [9, inf, inf]])
    )
    subset = Subset(2, (1.0, 0.0, 1.0, 0.6, 0.0))
    terms = (
        Term((Hinge(0, 4, -1), subset)),
        Term((Tent(1, 6, 24), Missing(0))),
        Term((Linear(0, 1),)),
    )
    a, hour, code = np.where(np.isnan(X), rules.fill, X).T
    a, hour = np.clip(a, 0, 9), hour % 24
    expected = np.column_stack(
        [
            np.maximum(4 - a, 0) * np.array(subset.values)[code.astype(int)],
            np.interp(hour, [0, 6, 24], [0, 1, 0]) * np.isnan(X[:, 0]),
            a - 1,
        ]
    )
    matrix = {
        "C": X,
        "F": np.asfortranarray(X),
        "reversed": X[::-1, ::-1].copy()[::-1, ::-1],
        "float32": np.float32(X),
    }[layout]
    np.testing.assert_allclose(evaluate_terms(terms, rules, matrix), expected, atol=1e-12)
    coefs, low, high = rng.normal(size=(4, 2)), np.array([-1.0, -inf]), np.array([1.0, 2.0])
    np.testing.assert_allclose(
        SplineEquation(terms, coefs, rules, low, high).evaluate(matrix),
        np.clip(coefs[0] + expected @ coefs[1:], low, high),
        atol=1e-12,
    )


def test_damaged_programs_are_refused_or_harmless():
    rng = np.random.default_rng(0)
    good = np.frombuffer(CONSTANT.program + Term((Hinge(0, 1, 1), Subset(1, (1.0, 0, 0)))).program)
    cells, refused = _core.Table(rng.normal(size=(5, 2)), np.zeros((2, 5))), 0
    for _ in range(500):
        damaged = good[: rng.integers(3, len(good) + 1)].copy()
        damaged[rng.integers(len(damaged))] = rng.choice([-1, 0, 2, 7, 1e18, np.nan, np.inf])
        try:
            _core.Basis(damaged.tobytes()).evaluate(cells, 0, 5)
        except ValueError:
            refused += 1
    assert refused > 250


@pytest.mark.parametrize("seed", range(4))
def test_elimination_drops_the_least_rise_for_its_price_and_noise(seed):
    rng = np.random.default_rng(seed)
    basis, y = rng.normal(size=(60, 7)), rng.normal(size=(60, 2))
    prices, noise = rng.uniform(1, 5, 7), rng.uniform(0.1, 5, 60)
    factor = np.linalg.cholesky(basis.T @ basis)
    directions = np.linalg.solve(factor, basis.T)
    order, rise = eliminate(factor, directions @ y, 2, prices, directions * noise @ directions.T)
    for size in range(7, 2, -1):
        duals = np.linalg.pinv(basis[:, order[:size]])
        rises = ((duals @ y) ** 2).sum(axis=1)
        assert 2 + (rises / (duals**2 @ noise) / prices[order[:size]])[2:].argmin() == size - 1
        assert rise[size - 1] == pytest.approx(rises[-1] / (duals[-1] ** 2).sum())


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (2, 5)])
def test_upper_triangle_is_numpys(shape):
    packed = np.random.default_rng(0).normal(size=shape)
    assert (upper_triangle(packed) == np.triu(packed)).all()
