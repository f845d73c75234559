"""The classic search against brute-force least squares."""

import numpy as np
import pytest

from mars import MARSRegressor
from mars.terms import Hinge

EXHAUSTIVE = {"search": "classic", "max_knots": None, "minspan": 1, "endspan": 1}


def draw(seed, rows=45, columns=3):
    """Odd seeds round the inputs, so that values and candidates tie."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-2, 3, columns)
    unit = X / X.std(axis=0)
    if seed % 2:
        X = unit = np.round(2 * unit)
    y = np.abs(unit[:, 0]) * np.maximum(unit[:, 1], 0) * (1 + unit[:, 2]) + np.sin(2 * unit[:, 2])
    return X, y + 0.3 * rng.normal(size=rows), rng


def values(term, X):
    product = np.ones(len(X))
    for factor in term.factors:
        x = X[:, factor.column]
        if isinstance(factor, Hinge):
            product = product * np.maximum(factor.side * (x - factor.knot), 0)
        else:
            product = product * (x - factor.origin)
    return product


def rss(columns, y, weight):
    root = np.sqrt(weight)[:, None]
    basis = np.column_stack(columns) * root
    basis = basis / np.maximum(np.linalg.norm(basis, axis=0), 1e-300)
    target = y.reshape(len(y), -1) * root
    return ((target - basis @ np.linalg.lstsq(basis, target, rcond=1e-10)[0]) ** 2).sum()


def best_pair(terms, X, y, weight, degree):
    basis = [values(term, X) for term in terms]
    return min(
        rss([*basis, parent * np.maximum(x - t, 0), parent * np.maximum(t - x, 0)], y, weight)
        for term, parent in zip(terms, basis, strict=True)
        if term.degree < degree
        for j, x in enumerate(X.T)
        if j not in term.columns
        for t in np.unique(x)
    )


def check_forward_steps(model, X, y, weight):
    path, size, steps = model.forward_path_, 1, 0
    while size + 2 <= len(path.terms):
        expected = best_pair(path.terms[:size], X, y, weight, model.max_degree)
        # A pair adds one term when the other lies in the span already.
        size += 1 if path.rss[size] == pytest.approx(expected, rel=1e-8) else 2
        reached = rss([values(term, X) for term in path.terms[:size]], y, weight)
        assert reached == pytest.approx(expected, rel=1e-8)
        assert path.rss[size - 1] == pytest.approx(expected, rel=1e-8)
        steps += 1
    assert steps >= 4


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_each_forward_step_is_the_best_reflected_pair(seed, degree):
    X, y, _ = draw(seed)
    model = MARSRegressor(max_degree=degree, max_terms=11, **EXHAUSTIVE).fit(X, y)
    check_forward_steps(model, X, y, np.ones(len(y)))


@pytest.mark.parametrize("seed", range(3))
def test_weights_and_several_responses_keep_the_search_exact(seed):
    X, y, rng = draw(seed)
    weight = rng.uniform(0.2, 3, len(y))
    weight /= weight.mean()
    Y = np.column_stack([y, rng.permutation(y) + X[:, 0] / X[:, 0].std()])
    Y /= np.sqrt(weight @ (Y - np.average(Y, 0, weight)) ** 2)
    model = MARSRegressor(max_terms=11, **EXHAUSTIVE).fit(X, Y, sample_weight=weight)
    check_forward_steps(model, X, Y, weight)


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_backward_pass_and_gcv_match_brute_force(seed, degree):
    X, y, _ = draw(seed, rows=80)
    model = MARSRegressor(max_degree=degree, max_terms=13, **EXHAUSTIVE).fit(X, y)
    path, weight, n = model.backward_path_, np.ones(len(y)), len(y)
    assert set(path.terms) == set(model.forward_path_.terms)
    scores = []
    for size in range(1, len(path.terms) + 1):
        basis = [values(term, X) for term in path.terms[:size]]
        loss = rss(basis, y, weight)
        assert path.rss[size - 1] == pytest.approx(loss, rel=1e-8)
        if size > 1:
            least = min(rss(basis[:m] + basis[m + 1 :], y, weight) for m in range(1, size))
            assert path.rss[size - 2] == pytest.approx(least, rel=1e-8)
        hinges = [f for term in path.terms[:size] for f in term.factors if isinstance(f, Hinge)]
        spent = size + (2 if degree == 1 else 3) * len({(f.column, f.knot) for f in hinges})
        scores.append(loss / n / (1 - spent / n) ** 2)
    np.testing.assert_allclose(path.gcv, scores, rtol=1e-8)
    assert model.n_terms_ == 1 + np.argmin(scores)
    assert model.gcv_ == pytest.approx(min(scores), rel=1e-8)
    assert ((model.predict(X) - y) ** 2).sum() == pytest.approx(model.rss_, rel=1e-8)


def test_a_size_with_as_many_degrees_of_freedom_as_rows_is_ruled_out():
    X, y, _ = draw(0, rows=20)
    path = MARSRegressor(max_terms=15, **EXHAUSTIVE).fit(X, y).backward_path_
    assert (path.complexity >= 20).any()
    np.testing.assert_array_equal(np.isinf(path.gcv), path.complexity >= 20)


@pytest.mark.parametrize("search", ["classic", "penalized"])
@pytest.mark.parametrize("max_terms", [1, 2, 8, 31])
def test_the_forward_pass_runs_to_max_terms(search, max_terms):
    X, _, rng = draw(0, rows=200)
    model = MARSRegressor(max_terms=max_terms, search=search).fit(X, rng.normal(size=200))
    assert len(model.forward_path_.terms) == max_terms
    assert model.stop_reason_ == "reached max_terms"


def test_spans_keep_knots_apart_and_off_the_ends():
    x = np.arange(200.0)
    model = MARSRegressor(max_terms=31, minspan=7, endspan=20, pruning="none")
    model.fit(x[:, None], np.sin(x / 4))
    knots = np.unique([f.knot for t in model.terms_ for f in t.factors if isinstance(f, Hinge)])
    assert knots[0] >= 20 and knots[-1] <= 179 and np.diff(knots).min() >= 7
