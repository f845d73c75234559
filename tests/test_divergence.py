from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon
from scipy.special import rel_entr

from mars import jensen_shannon, jensen_shannon_distance
from mars.stats.distributions import Categorical
from mars.stats.tweedie import tweedie

LN2 = np.log(2)


def continuous(width):
    return [
        stats.norm(1, width),
        stats.t(1, 1.2, width),
        stats.t(30, 0.5, width),
        stats.laplace(0.9, width),
        stats.laplace_asymmetric(3, 1, width),
        stats.gamma(0.1, scale=width),
        stats.gamma(1 + width**-2, scale=1 / (1 + width**-2)),
        stats.expon(scale=width),
        stats.invgauss(width, scale=1 / width),
        stats.uniform(0.7, width),
    ]


DISCRETE = [
    stats.poisson(0.01),
    stats.poisson(4),
    stats.poisson(9000),
    stats.nbinom(0.3, 0.001),
    stats.nbinom(50, 0.0055),
    stats.bernoulli(0.3),
    stats.binom(20000, 0.45),
    stats.betabinom(3000, 0.5, 0.5),
    stats.poisson(4, loc=-3),
]


def from_masses(p, q):
    return (rel_entr(2 * p, p + q) + rel_entr(2 * q, p + q)).sum() / 4


def cuts(distribution):
    tail = np.geomspace(1e-11, 0.5, 120)
    ends = [end for end in distribution.support() if np.isfinite(end)]
    middle = distribution.ppf(np.linspace(0.01, 0.99, 99))
    near_zero = np.geomspace(1e-130, 1e10, 400)
    return np.r_[ends, distribution.ppf(tail), distribution.isf(tail), middle, near_zero, 1]


def dense_integral(p, q, edges):
    """Gauss-Legendre on a thousand or more fixed panels, with SciPy's densities."""
    edges = np.unique(edges)
    nodes, weights = np.polynomial.legendre.leggauss(10)
    half = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + half * (1 + nodes)
    return from_masses(*(np.exp(d.logpdf(x)) * half * weights for d in (p, q)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("first", "second"), [(1, 0.7), (1e-3, 1e3), (1e-6, 1), (30, 1)])
def test_continuous_pairs_match_dense_integration(first, second):
    left, right = ([(d, cuts(d)) for d in continuous(width)] for width in (first, second))
    del left[6 if first < 1e-3 else slice(0)]  # SciPy's density has lost its digits there
    for p, p_cuts in left:
        for q, q_cuts in right:
            expected = dense_integral(p, q, np.r_[p_cuts, q_cuts])
            assert jensen_shannon(p, q) == pytest.approx(expected, abs=3e-7), (p.args, q.args)


def test_discrete_pairs_match_the_full_sum():
    counts = np.arange(-5, 40_000)
    masses = [d.pmf(counts) for d in DISCRETE]
    for i, j in combinations(range(len(DISCRETE)), 2):
        expected = from_masses(masses[i], masses[j])
        assert jensen_shannon(DISCRETE[i], DISCRETE[j]) == pytest.approx(expected, abs=3e-7)


def test_huge_counts_take_no_longer():
    counts = jensen_shannon(stats.geom(1e-9), stats.geom(3e-9))
    assert counts == pytest.approx(jensen_shannon(stats.expon(), stats.expon(0, 1 / 3)), abs=1e-6)


@pytest.mark.parametrize("q", [stats.norm(4, 2), stats.norm(4, 1e-4), stats.gamma(2, scale=300)])
def test_a_continuous_distribution_is_rounded_against_a_discrete_one(q):
    counts = np.arange(-50, 20_000)
    expected = from_masses(stats.poisson.pmf(counts, 4), q.cdf(counts + 0.5) - q.cdf(counts - 0.5))
    assert jensen_shannon(stats.poisson(4), q) == pytest.approx(expected, abs=3e-7)
    assert jensen_shannon(q, stats.poisson(4)) == pytest.approx(expected, abs=3e-7)


@pytest.mark.parametrize("q", [tweedie(2, 3, 1.8), tweedie(1, 0.01, 1.2), stats.gamma(2)])
def test_tweedie_counts_its_atom_at_zero(q):
    p = tweedie(1, 1, 1.3)
    edges = np.r_[np.geomspace(1e-60, 0.1, 150), np.geomspace(0.1, 500, 300)]
    expected = dense_integral(p, q, edges) + from_masses(p.cdf(0), q.cdf(0))
    assert jensen_shannon(p, q) == pytest.approx(expected, abs=3e-7)


def test_poles_heavy_tails_and_far_origins():
    # The divergence is unchanged by any one-to-one map of the variable.
    for p, q, mapped_p, mapped_q in [
        (stats.gamma(0.03), stats.gamma(0.05), stats.loggamma(0.03), stats.loggamma(0.05)),
        (stats.lognorm(8), stats.lognorm(3), stats.norm(0, 8), stats.norm(0, 3)),
        (stats.pareto(0.2), stats.pareto(0.5), stats.expon(0, 5), stats.expon(0, 2)),
        (stats.beta(1, 0.5), stats.beta(1, 2), stats.expon(0, 2), stats.expon(0, 0.5)),
        (stats.norm(2.0**40, 0.01), stats.norm(2.0**40, 0.03), stats.norm(), stats.norm(0, 3)),
    ]:
        assert jensen_shannon(p, q) == pytest.approx(jensen_shannon(mapped_p, mapped_q), abs=3e-7)


def test_a_density_with_separate_peaks():
    heights = np.zeros(200)
    heights[[0, 77, 199]] = 1, 2, 1
    p = stats.rv_histogram((heights, np.arange(201.0)), density=False)
    expected = from_masses(heights / 4, np.full(200, 1 / 200))
    assert jensen_shannon(p, stats.uniform(0, 200)) == pytest.approx(expected, abs=1e-6)


def test_listed_values():
    p = stats.rv_discrete(values=([0, 1, 1000], [0.2, 0.3, 0.5]))
    expected = from_masses(np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.4, 0]))
    assert jensen_shannon(stats.bernoulli(0.4), p) == pytest.approx(expected)


def test_scipys_newer_distributions():
    means = np.array([0.0, 1, 5])
    expected = jensen_shannon(stats.norm(means, 2), stats.t(3))
    found = jensen_shannon(stats.Normal(mu=means, sigma=2.0), stats.t(3))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_array_parameters_broadcast():
    means, shapes = np.linspace(0, 3, 300), np.array([[0.5], [4.0]])
    found = jensen_shannon(stats.norm(loc=means), stats.gamma(a=shapes, scale=0.5))
    assert found.shape == (2, 300)
    for i, j in [(0, 0), (1, 299), (1, 17)]:
        one = jensen_shannon(stats.norm(means[j]), stats.gamma(shapes[i, 0], 0, 0.5))
        assert found[i, j] == pytest.approx(one, abs=1e-12)


def random_batches(seed, size=60):
    rng = np.random.default_rng(seed)

    def positive():
        return np.exp(rng.normal(0, 1.5, size))

    if seed % 2:
        return [stats.poisson(positive()), stats.nbinom(positive(), 0.2), stats.poisson(positive())]
    return [
        stats.t(0.5 + positive(), positive(), positive()),
        stats.gamma(positive(), 0, positive()),
        stats.laplace(positive(), positive()),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_root_is_a_metric(seed):
    a, b, c = random_batches(seed)
    sides = [jensen_shannon_distance(p, q) for p, q in pairwise([a, b, c, a])]
    np.testing.assert_allclose(sides[0], jensen_shannon_distance(b, a), atol=1e-12)
    assert all((jensen_shannon(d, d) == 0).all() for d in (a, b, c))
    assert np.min(sides) > 0
    assert np.max(sides) <= np.sqrt(LN2)
    assert (2 * np.max(sides, axis=0) <= np.sum(sides, axis=0) + 1e-7).all()


def test_vectors_match_scipy():
    rng = np.random.default_rng(0)
    p, q = rng.random((2, 20, 6)) * (rng.random((2, 20, 6)) > 0.2)
    np.testing.assert_allclose(jensen_shannon(p, q), jensenshannon(p, q, axis=1) ** 2, rtol=1e-12)
    assert jensen_shannon([1, 0], [0, 3]) == pytest.approx(LN2)
    assert jensen_shannon([1, 0, 2], [1, 0, 2]) == 0


def test_classes_are_matched_by_label():
    p = Categorical(np.array([[0.2, 0.8]]), ("a", "b"))
    q = Categorical(np.array([[0.5, 0.1, 0.4]]), ("b", "c", "a"))
    assert jensen_shannon(p, q) == pytest.approx([jensen_shannon([0.2, 0.8, 0], [0.4, 0.5, 0.1])])


@pytest.mark.parametrize(("shift", "width"), [(0, 1), (1, 1), (0.5, 3), (2, 1e-4), (40, 1)])
def test_multivariate_normals_that_differ_along_one_direction(shift, width):
    mixing = np.random.default_rng(0).normal(size=(5, 5)) * np.geomspace(0.1, 10, 5)[:, None]
    p = stats.multivariate_normal(np.zeros(5), mixing @ mixing.T)
    narrowed = mixing * [width, 1, 1, 1, 1]
    q = stats.multivariate_normal(shift * mixing[:, 0], narrowed @ narrowed.T, allow_singular=True)
    expected = jensen_shannon(stats.norm(), stats.norm(shift, width))
    assert jensen_shannon(p, q) == pytest.approx(expected, abs=1e-7)


def test_multivariate_normals_match_a_grid():
    p = stats.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]])
    q = stats.multivariate_normal([1, -0.5], [[2, -0.5], [-0.5, 0.7]])
    grid = np.stack(np.meshgrid(*[np.arange(-11, 11, 0.1)] * 2), axis=-1)
    expected = from_masses(p.pdf(grid), q.pdf(grid)) * 0.01
    assert jensen_shannon(p, q) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([0.5, 0.5], [1, 1, 1], "unequal lengths"),
        ([0.5, -0.5], [1, 1], "not negative"),
        ([0.5, np.nan], [1, 1], "finite"),
        ([0, 0], [1, 1], "positive sum"),
        ("norm", "t", "Expected a distribution"),
        (stats.norm(), [1, 1], "Cannot compare"),
        (stats.norm(0, -1), stats.norm(), "invalid parameters"),
        (stats.gamma(-1), stats.norm(), "invalid parameters"),
        (stats.gamma, stats.norm(), "its parameters first"),
        (stats.norm([0, 1]), stats.norm([0, 1, 2]), "unequal shapes"),
        (stats.multivariate_normal([0, 0]), stats.multivariate_normal([0]), "unequal dimensions"),
    ],
)
def test_bad_input_is_named(p, q, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jensen_shannon(p, q)
