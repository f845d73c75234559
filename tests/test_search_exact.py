"""The classic and the default search against brute-force least squares."""

from math import comb, log

import numpy as np
import pytest

from mars import MARSRegressor
from mars.splines.search.candidates import GrowingBasis
from mars.terms import Hinge, Linear, Missing, Subset, Tent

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


def factor_values(factor, X):
    x = X[:, factor.column]
    if isinstance(factor, Missing):
        return 1.0 * np.isnan(x)
    if isinstance(factor, Subset):  # a missing value is the last level
        return np.array(factor.values)[np.nan_to_num(x, nan=-1).astype(int)]
    x = filled(x)
    if isinstance(factor, Tent):
        return np.interp(x % factor.period, [0, factor.knot, factor.period], [0, 1, 0])
    if isinstance(factor, Hinge):
        return np.maximum(factor.side * (x - factor.knot), 0)
    return x - factor.origin


def filled(x):
    return np.where(np.isnan(x), np.nanmedian(x), x)


def values(term, X):
    return np.prod([np.ones(len(X)), *[factor_values(f, X) for f in term.factors]], axis=0)


def residuals(columns, y, weight):
    root = np.sqrt(weight)[:, None]
    basis = np.column_stack(columns) * root
    basis = basis / np.maximum(np.linalg.norm(basis, axis=0), 1e-300)
    target = y.reshape(len(y), -1) * root
    return (target - basis @ np.linalg.lstsq(basis, target, rcond=1e-10)[0]) / root


def rss(columns, y, weight):
    return (weight @ residuals(columns, y, weight) ** 2).sum()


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
    model = MARSRegressor(max_terms=11, **EXHAUSTIVE, max_degree=2).fit(X, Y, sample_weight=weight)
    check_forward_steps(model, X, Y, weight)


CATEGORY, CYCLE, PERIOD, SPAN, MAX_TERMS = 3, 4, 24, 6, 16


def mixed_table(seed, weighted, outputs, rows=161):
    """Three numbers, the third partly missing, then a category, an hour and another number."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 6))
    X[:, CATEGORY], X[:, CYCLE] = rng.integers(0, 6, rows), rng.uniform(0, 2 * PERIOD, rows)
    a, b, c, level, hour, d = X.T.copy()
    X[:20, 2] = X[15:24, CATEGORY] = np.nan
    effects = [
        # The larger hinge at its knot, which the kernel holds as a mirror, on alternate sides.
        6 * np.maximum((-1) ** seed * d + 0.3, 0),
        3 * np.maximum(0.5 - b, 0) * np.isin(level, [1, 4]),
        3 * np.abs(b - 0.3) * (1 + a),
        2 * np.where(np.isnan(X[:, 2]), 1.5, c),
        2 * np.isin(level, [0, 4, 5]) * (1 + np.maximum(a, 0)),
        np.sin(2 * np.pi * hour / PERIOD) * (1.5 + b),
    ]
    Y = np.column_stack(effects) @ rng.uniform(0.3, 1.5, (len(effects), outputs))
    Y += rng.normal(0, 0.3, Y.shape)
    weight = rng.uniform(0.2, 3, rows) if weighted else np.ones(rows)
    weight /= weight.mean()
    return X, Y / np.sqrt(weight @ (Y - np.average(Y, 0, weight)) ** 2), weight


def recorded_steps(monkeypatch, model, X, Y, weight):
    """Fit, and return the grid and each priced step: the terms before, the move, the new terms."""
    best, take, chosen, steps = GrowingBasis.best, GrowingBasis.take, [], []

    def recording_best(basis, *arguments):
        chosen.append((basis, best(basis, *arguments)))
        return chosen[-1][1]

    def recording_take(basis, move):
        before = tuple(basis.terms)
        take(basis, move)
        # Later searches are for the spread, and the screen for hidden pairs has moves of its own.
        if basis is chosen[0][0] and move is chosen[-1][1]:
            steps.append((before, move, basis.terms[len(before) :]))

    with monkeypatch.context() as patch:
        patch.setattr(GrowingBasis, "best", recording_best)
        patch.setattr(GrowingBasis, "take", recording_take)
        model.fit(X, Y, sample_weight=weight)
    return chosen[0][0].grid, steps


def price(grid, terms, product, knotted, new_terms=1, subsets=2):
    """Return 1.5 noise variances for each degree of freedom of a move; see docs/method.md."""
    variables, sizes = len(grid.variables), grid.sizes[grid.pivots >= 0]
    tried = np.minimum(sizes - 1, 2 + np.sqrt(sizes)).sum() if knotted else 0.3 * variables
    kinds = [(t.degree > 1, isinstance(t.factors[-1], Hinge | Tent)) for t in terms[1:]]
    search = log(1 + tried * variables**product / (1 + kinds.count((product, knotted))))
    return 1.5 * (new_terms + search + 1.5 * knotted + log(subsets / 2))


def subset_moves(parent, product, codes, residual, weight):
    """Yield each prefix of the levels, in the order of their mean residual shrunk by one row."""
    masks = [codes == code for code in np.unique(codes[parent != 0])]
    square, rows = weight * parent**2, np.count_nonzero(parent)
    for r in residual.T:
        masks.sort(key=lambda m: (weight * parent * r) @ m / (square @ m + square.sum() / rows))
        for k in range(1, len(masks)):
            inside = sum(masks[:k])
            count = np.count_nonzero(parent * inside)
            if not product or min(count, rows - count) >= SPAN:
                yield [inside], {"knotted": False, "subsets": comb(len(masks), k)}


def numeric_moves(parent, product, X, column, knots):
    """Yield the line, and at each knot with enough rows both hinges and their pair, or a tent."""
    x = filled(X[:, column]) % PERIOD if column == CYCLE else filled(X[:, column])
    support = x[parent != 0]
    if column != CYCLE and (not product or (support > knots[0]).sum() >= SPAN):
        yield [x - knots[0]], {"knotted": False}
    for knot in knots[1:]:
        below, above = (support < knot).sum(), (support > knot).sum()
        if column == CYCLE and below + above >= 2 * SPAN:
            yield [factor_values(Tent(column, knot, PERIOD), X)], {"knotted": True}
        elif column != CYCLE and min(below, above) >= SPAN:
            left, right = np.maximum(knot - x, 0), np.maximum(x - knot, 0)
            yield [left], {"knotted": True}
            yield [right], {"knotted": True}
            yield [left, right], {"knotted": True, "new_terms": 2}


def all_moves(grid, terms, degree, X, Y, weight):
    """Yield the new columns and the price of every move that the search may take."""
    basis = [values(term, X) for term in terms]
    residual = residuals(basis, Y, weight)
    for term, parent in zip(terms, basis, strict=True):
        product = term.degree > 0
        for v, variable in enumerate(grid.variables):
            if term.degree == degree or max(variable, ~variable) in term.columns:
                continue
            if variable < 0:
                missing = np.isnan(X[:, ~variable])
                enough = np.count_nonzero(parent * missing) >= SPAN
                moves = [([missing], {"knotted": False})] * int(enough)
            elif variable == CATEGORY:
                codes = np.nan_to_num(X[:, variable], nan=-1)
                moves = subset_moves(parent, product, codes, residual, weight)
            else:
                moves = numeric_moves(parent, product, X, variable, grid.knots[grid.slots(v)])
            for factors, kind in moves:
                if len(terms) + len(factors) <= MAX_TERMS:
                    yield [parent * f for f in factors], price(grid, terms, product, **kind)


def kind_of(move, added):
    if len(added) == 2:
        return "pair"
    names = {Linear: "line", Hinge: "hinge", Tent: "tent", Missing: "missing", Subset: "subset"}
    return "mirror" if move.factors[0][1] else names[type(added[0].factors[-1])]


@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("weighted, outputs", [(False, 1), (True, 1), (True, 2)])
def test_each_default_step_is_the_best_move_at_its_price(monkeypatch, degree, weighted, outputs):
    kinds = set()
    for seed in range(3):
        X, Y, weight = mixed_table(seed, weighted, outputs)
        model = MARSRegressor(degree, MAX_TERMS, max_knots=6, endspan=SPAN)
        model.set_params(categorical_features=[CATEGORY], cyclic_features={CYCLE: PERIOD})
        grid, steps = recorded_steps(monkeypatch, model, X, Y, weight)
        for terms, move, added in steps:
            basis = [values(term, X) for term in terms]
            loss, edf = rss(basis, Y, weight), model.forward_path_.complexity[len(terms) - 1]
            variance = loss / max(len(X) - edf, len(X) / 4)
            gains, prices = np.transpose(
                [
                    (loss - rss(basis + columns, Y, weight), cost)
                    for columns, cost in all_moves(grid, terms, degree, X, Y, weight)
                ]
            )
            scores = np.where(gains > 1e-10 * loss, gains - variance * prices, -np.inf)
            reached = rss(basis + [values(term, X) for term in added], Y, weight)
            assert move.score == pytest.approx(scores.max(), abs=1e-8 * loss)
            assert loss - reached == pytest.approx(gains[scores.argmax()], abs=1e-8 * loss)
            size = len(terms) + len(added)
            assert model.forward_path_.rss[size - 1] == pytest.approx(reached, rel=1e-8)
            kinds.add(kind_of(move, added))
        # The Cholesky factor is right only if pruning, which starts from it, is exact too.
        kept = model.backward_path_.terms[: MAX_TERMS // 2]
        expected = rss([values(term, X) for term in kept], Y, weight)
        assert model.backward_path_.rss[len(kept) - 1] == pytest.approx(expected, rel=1e-8)
    assert kinds == {"line", "hinge", "mirror", "pair", "subset", "tent", "missing"}
    assert max(term.degree for term in model.forward_path_.terms) == degree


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
