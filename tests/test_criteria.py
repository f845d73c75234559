import numpy as np
import pytest

import mars
from mars.stats.criteria import split_rows


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    return X, X @ [1, 2, 0] + rng.normal(size=40), rng.random(40) < 0.6


@pytest.mark.parametrize("ridge", [0.0, 2.0])
def test_criteria_match_their_definitions(data, ridge):
    X, y, a = data
    wa, wb, w = (
        np.linalg.solve(X[r].T @ X[r] + ridge**2 * np.eye(3), X[r].T @ y[r])
        for r in (a, ~a, a | ~a)
    )
    expected = {
        mars.regularity: np.sum((y[~a] - X[~a] @ wa) ** 2),
        mars.consistency: np.sum((X @ wa - X @ wb) ** 2),
        mars.noise_immunity: (X @ wa - X @ w) @ (X @ w - X @ wb),
    }
    for criterion, value in expected.items():
        for split in a, np.flatnonzero(a), (np.flatnonzero(a), np.flatnonzero(~a)):
            assert criterion(X, y, split, ridge=ridge) == pytest.approx(value)


@pytest.mark.parametrize("criterion", [mars.regularity, mars.consistency, mars.noise_immunity])
def test_weights_equal_repeated_rows_in_any_units(data, criterion):
    X, y, a = data
    counts = np.arange(40) % 3 + 1
    repeated = criterion(X.repeat(counts, axis=0), y.repeat(counts), a.repeat(counts))
    assert criterion(X * [1e-12, 1, 1e12], y, a, sample_weight=counts) == pytest.approx(repeated)


def test_default_split_ignores_row_order_when_y_has_ties(data):
    X, y, _ = data
    order = np.random.default_rng(1).permutation(40)
    in_a = split_rows(None, X, y.round())
    assert in_a.sum() == 20
    assert (split_rows(None, X[order], y.round()[order]) == in_a[order]).all()


@pytest.mark.parametrize(
    "split", [[True] * 40, [True, False], [0, 1] * 20, [40], ([0, 1], [1, 2]), 0.5]
)
def test_bad_splits_are_refused(data, split):
    with pytest.raises(ValueError, match="split"):
        mars.regularity(*data[:2], split)


def test_bad_data_are_named(data):
    X, y, a = data
    for arguments, weights, message in [
        ((X[:, 0], y), None, "2 dimensions"),
        ((X * [1, np.nan, 1], y), None, "'x1' of X contains missing"),
        ((X, y[1:]), None, "inconsistent numbers of samples"),
        ((X, y + np.inf), None, "y contains infinity"),
        ((X, y), -np.ones(40), "must not be negative"),
        ((X, y, a), a, "positive weight in each"),
        ((X[:1], y[:1]), None, "all 1 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            mars.regularity(*arguments, sample_weight=weights)


def test_the_empty_model_predicts_zero(data):
    X, y, a = data
    assert mars.regularity(X[:, :0], y, a) == pytest.approx(y[~a] @ y[~a])


@pytest.mark.parametrize("width", [1, 2, 3, 5])
def test_pareto_front_matches_brute_force(width):
    rng = np.random.default_rng(width)
    for _ in range(50):
        scores = rng.integers(5, size=(rng.integers(1, 30), width))
        expected = [
            i
            for i, row in enumerate(scores)
            if not any((other <= row).all() and (other < row).any() for other in scores)
        ]
        assert mars.pareto_front(scores).tolist() == expected


def test_pareto_front_of_nothing_and_of_nan():
    assert mars.pareto_front([]).tolist() == []
    assert mars.pareto_front([[1, np.nan], [1, 5], [0, np.nan]]).tolist() == [1, 2]
    with pytest.raises(ValueError, match="shape"):
        mars.pareto_front([1, 2])
