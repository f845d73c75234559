"""Signals that a greedy search with strict prices tends to give up on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mars


def fit(X, y, **options):
    return mars.MARSRegressor(**options).fit(X, y)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def columns(model):
    return {column for term in model.model_.equation.terms for column in term.columns}


@pytest.mark.parametrize("rows, width, cycles", [(70, 1, 4), (200, 8, 7)])
def test_clear_cycles_are_fitted(rows, width, cycles):
    rng = np.random.default_rng(0)
    X = rng.random((rows, width))
    truth = np.cos(2 * np.pi * cycles * X[:, 0])
    assert rmse(fit(X, rng.normal(truth, 0.15)).predict(X), truth) < 0.2


def test_a_wave_as_strong_as_its_noise_is_fitted():
    rng = np.random.default_rng(1)
    X = np.linspace(0, 4, 160)[:, None]
    truth = np.cos(2 * np.pi * X[:, 0])
    errors = [rmse(fit(X, rng.normal(truth, 0.9)).predict(X), truth) for _ in range(8)]
    assert np.mean(errors) < 0.5


def test_a_wave_in_counts_is_fitted():
    rng = np.random.default_rng(2)
    X = rng.random((250, 3))
    truth = np.exp(1.5 + np.sin(12 * np.pi * X[:, 1]))
    model = fit(X, rng.poisson(truth), family="poisson")
    assert rmse(model.predict(X), truth) < 0.5 * truth.std()


def test_a_wave_keeps_to_the_given_knots():
    rng = np.random.default_rng(3)
    X, knots = rng.random((200, 2)), np.arange(1, 12) / 12
    model = fit(X, rng.normal(np.cos(12 * np.pi * X[:, 0]), 0.2), knots={0: knots})
    factors = [f for term in model.model_.equation.terms for f in term.factors]
    assert {at for f in factors for j, at in f.knots if j == 0} <= set(knots)
    assert model.rsq_ > 0.8


def test_a_dozen_rows_can_afford_two_knots():
    rng = np.random.default_rng(4)
    X = np.arange(12.0)[:, None]
    truth = np.interp(X[:, 0], [0, 4, 7, 11], [20, 0, 0, 20])
    assert all(fit(X, rng.normal(truth, 1.5)).rsq_ > 0.8 for _ in range(10))


def test_a_line_through_a_few_rows_survives_pruning():
    rng = np.random.default_rng(5)
    X = np.linspace(0, 1, 9)[:, None]
    assert all(fit(X, rng.normal(X[:, 0], 0.08)).n_terms_ > 1 for _ in range(20))


@pytest.mark.parametrize("rows, width", [(8, 40), (14, 1), (60, 1), (60, 5)])
def test_noise_in_a_small_table_gives_a_constant(rows, width):
    rng = np.random.default_rng(6)
    sizes = [fit(rng.random((rows, width)), rng.normal(size=rows)).n_terms_ for _ in range(25)]
    assert sizes.count(1) >= 22


def test_one_bend_is_one_knot():
    rng, blunt = np.random.default_rng(7), 0
    for _ in range(16):
        X = rng.random((800, 7))
        model = fit(X, rng.normal(np.abs(X[:, 3] - 0.45), 0.01))
        blunt += model.predict(np.full((1, 7), 0.45))[0] > 0.005
    assert blunt <= 1


def test_a_copy_of_a_column_enters_only_for_their_difference():
    rng = np.random.default_rng(8)
    for _ in range(5):
        a, b = rng.uniform(1, 2, (2, 1000))
        X = np.column_stack([a, b, np.round(1.8 * a + 32, 3)])
        assert not {0, 2} <= columns(fit(X, rng.normal(np.sin(5 * a) + a * b, 0.3)))
    X[:, 2] = rng.normal(a, 0.002)
    truth = a + 200 * (X[:, 2] - a)
    assert rmse(fit(X, rng.normal(truth, 0.3)).predict(X), truth) < 0.1


def test_a_forced_term_costs_one_degree_of_freedom():
    rng = np.random.default_rng(9)
    X = rng.random((200, 4))
    model = fit(X, rng.normal(size=200), forced_terms=["x0", ("x1", "above", 0.5)])
    assert_allclose(model.forward_path_.complexity[:3], [1, 2, 3])
