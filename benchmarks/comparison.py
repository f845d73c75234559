"""Comparing models. As a script, it races the divergence matrix against SciPy's quad."""

import time
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy import integrate
from scipy.special import rel_entr

from mars import FormulaRegressor, compare


def fitted_models(count, rows):
    rng = np.random.default_rng(0)
    X = rng.random((rows, 1))
    y = rng.gamma(20, np.exp(1 + X[:, 0]) / 20)
    models = [
        FormulaRegressor(formula, {"a": 3, "b": 1}, family).fit(X, y)
        for family in ("gaussian", "laplace", "gamma", "student_t", "inverse_gaussian")
        for formula in ("a*exp(b*x0)", "a + b*x0")
    ]
    return models[:count], X, y


class Compare:
    params = ([300, 10_000],)
    param_names = ("rows",)

    def setup(self, rows):
        self.models, self.X, self.y = fitted_models(5, rows)
        self.result = compare(self.models, self.X, self.y, cv="prefit")

    def time_compare(self, _):
        compare(self.models, self.X, self.y)

    def time_divergence_matrix(self, _):
        return replace(self.result).divergence

    def time_average_interval(self, _):
        self.result.average.predict_interval(self.X)

    peakmem_compare = time_compare
    peakmem_divergence_matrix = time_divergence_matrix
    peakmem_average_interval = time_average_interval


def by_quad(p, q):
    def integrand(x):
        a, b = p.pdf(x).item(), q.pdf(x).item()
        return (rel_entr(2 * a, a + b) + rel_entr(2 * b, a + b)) / 4

    ends = np.ravel([d.interval(1 - 1e-9) for d in (p, q)])
    corners = np.ravel([p.median(), q.median()])
    return integrate.quad(integrand, ends.min(), ends.max(), epsabs=1e-7, points=corners)[0]


def race(rows=10_000, sampled=3):
    models, X, y = fitted_models(10, rows)
    result, pairs = compare(models, X, y, cv="prefit"), list(combinations(range(10), 2))
    start = time.process_time()
    assert result.divergence.shape == (10, 10)
    ours = time.process_time() - start
    laws = [[model.predict_distribution(X[[row]]) for model in models] for row in range(sampled)]
    start = time.process_time()
    values = [[by_quad(row[i], row[j]) for row in laws] for i, j in pairs]
    theirs = (time.process_time() - start) * rows / sampled
    own = [result.row_divergence(str(i), str(j))[:sampled] for i, j in pairs]
    print(f"matrix: {ours:.2f} s; quad, scaled from {sampled} rows: {theirs:.0f} s")
    print(f"{theirs / ours:.0f}x; largest difference {np.abs(np.subtract(own, values)).max():.1e}")


if __name__ == "__main__":
    race()
