import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, optimize, stats

from mars.expressions.equation import compile_tree
from mars.expressions.node import column
from mars.rows import Rows
from mars.stats import families as f
from mars.stats.families import Support, resolve
from mars.stats.links import LINKS, Link
from mars.stats.tweedie import compound, tweedie, tweedie_log_density

# A family, its dispersion, and the same distribution as SciPy writes it.
CASES = [
    (f.Gaussian(), 0.3, lambda m: stats.norm(m, np.sqrt(0.3))),
    (f.Gaussian("log"), 0.3, lambda m: stats.norm(m, np.sqrt(0.3))),
    (f.Gamma(), 0.25, lambda m: stats.gamma(4, scale=m / 4)),
    (f.Gamma("inverse"), 0.25, lambda m: stats.gamma(4, scale=m / 4)),
    (f.Exponential(), 1, lambda m: stats.expon(scale=m)),
    (f.InverseGaussian("inverse_squared"), 0.5, lambda m: stats.invgauss(m / 2, scale=2)),
    (f.Poisson(), 1, stats.poisson),
    (f.Poisson("identity"), 1, stats.poisson),
    (f.NegativeBinomial(theta=3.0), 1, lambda m: stats.nbinom(3, 3 / (3 + m))),
    (f.Binomial(), 1, stats.bernoulli),
    (f.Tweedie(power=1.4, scale=0.8), 0.8, lambda m: tweedie(m, 0.8, 1.4)),
    (f.Laplace(sparsity=1.2), 0.3, lambda m: stats.laplace(m, 0.6)),
    (f.Quantile(quantile=0.8, sparsity=2.5), 0.4, lambda m: stats.laplace_asymmetric(2, m, 1)),
    (f.StudentT("log", df=4.0, scale=0.5), 0.25, lambda m: stats.t(4, m, 0.5)),
]
each_family = pytest.mark.parametrize(("family", "dispersion", "reference"), CASES)


def sample(family, reference, size):
    rng = np.random.default_rng(0)
    mean = rng.uniform(0.3, 0.9, size)
    return family.link(mean), mean, reference(mean).rvs(random_state=rng).astype(float)


@each_family
def test_likelihood_and_distribution_match_scipy(family, dispersion, reference):
    eta, mean, y = sample(family, reference, 50)
    weight, dist = np.linspace(0.5, 2, 50), reference(mean)
    expected = weight @ (dist.logpmf(y) if family.discrete else dist.logpdf(y))
    assert family.log_likelihood(eta, Rows(None, y, weight), dispersion) == pytest.approx(
        expected, rel=1e-7
    )
    own, arguments = family.distribution(mean, dispersion, 0.0)
    np.testing.assert_allclose(own.cdf(y, *arguments), dist.cdf(y), atol=1e-7)


@each_family
def test_score_and_deviance_follow_the_likelihood(family, dispersion, reference):
    eta, _, y = sample(family, reference, 50)
    weight, direction = np.linspace(0.5, 2, 50), np.cos(np.arange(50))
    ends = eta + 1e-6 * direction, eta - 1e-6 * direction
    up, down = (family.log_likelihood(end, Rows(None, y, weight), dispersion) for end in ends)
    slope = family.quadratic(eta, Rows(None, y, weight)).score @ direction
    assert dispersion * (up - down) / 2e-6 == pytest.approx(slope, rel=1e-5)
    up, down = (family.deviance(end, Rows(None, y, weight)) for end in ends)
    assert (down - up) / 4e-6 == pytest.approx(slope, rel=1e-5)


@each_family
def test_expected_information_gives_the_scores_variance(family, dispersion, reference):
    eta, _, y = sample(family, reference, 40_000)
    weight, score, _ = family.expected(eta, Rows(None, y))
    assert np.mean(score**2 / weight) == pytest.approx(family.score_variance(dispersion), rel=0.05)


@each_family
def test_the_mean_s_variance_adds_to_the_variance(family, dispersion, reference):
    (dist, plain), (_, wide) = (
        family.distribution(np.array(0.6), dispersion, variance) for variance in (0, 0.001)
    )
    added = dist.var(*wide) - dist.var(*plain)
    assert added == 0 if family.name == "binomial" else 0.00099 < added < 0.0025


@each_family
def test_columns_are_independent_outputs(family, dispersion, reference):
    eta, _, y = sample(family, reference, 60)
    eta, y, weight = eta.reshape(30, 2), y.reshape(30, 2), np.linspace(1, 2, 30)
    apart = [family.log_likelihood(eta[:, j], Rows(None, y[:, j], weight)) for j in range(2)]
    np.testing.assert_allclose(family.log_likelihood(eta, Rows(None, y, weight)), apart)
    assert pickle.loads(pickle.dumps(family)) == family


@pytest.mark.parametrize("case", [0, 2, 5, 11, 12])
def test_the_dispersion_maximises_the_likelihood(case):
    family, _, reference = CASES[case]
    eta, _, y = sample(family, reference, 80)
    best = optimize.minimize_scalar(
        lambda d: -family.log_likelihood(eta, Rows(None, y), d), bounds=(0.01, 5)
    )
    assert family.dispersion(family.deviance(eta, Rows(None, y)), 80) == pytest.approx(
        best.x, rel=1e-4
    )


def test_shapes_are_estimated_unless_given():
    rng = np.random.default_rng(1)
    zero, y = np.zeros(3000), 7 * rng.standard_t(4, 3000)
    df, _, scale = stats.t.fit(y, floc=0)
    fitted = f.StudentT().refit(zero, Rows(None, y))
    assert (fitted.df, fitted.scale) == pytest.approx((df, scale), rel=1e-3)
    assert fitted.refit(zero, Rows(None, 2 * y)).scale == pytest.approx(2 * scale, rel=1e-3)
    assert f.StudentT(df=9).refit(zero, Rows(None, y)).df == 9
    counts = stats.nbinom.rvs(2, 2 / 7, size=3000, random_state=rng)
    assert f.NegativeBinomial().refit(zero + np.log(5), Rows(None, counts)).theta == pytest.approx(
        2, rel=0.1
    )
    costs = tweedie.rvs(1000, 40, 1.6, size=3000, random_state=rng)
    assert f.Tweedie().refit(zero + np.log(1000), Rows(None, costs)).power == pytest.approx(
        1.6, abs=0.02
    )
    assert f.Tweedie(power=1.6).refit(
        zero + np.log(1000), Rows(None, costs)
    ).scale == pytest.approx(40, rel=0.1)


def test_a_quantiles_information_is_the_true_density_there():
    y = np.random.default_rng(0).normal(size=20_000)
    level = stats.norm.ppf(0.9)
    fitted = f.Quantile(quantile=0.9).refit(np.full(len(y), level), Rows(None, y))
    assert 1 / fitted.sparsity == pytest.approx(stats.norm.pdf(level), rel=0.1)


def test_neither_ties_nor_outliers_upset_a_medians_precision():
    y, rows = np.random.default_rng(0).laplace(size=4000), np.arange(4000)
    for spoilt in np.where(rows % 20, y, 1e9), np.where(rows % 3, 1e-9 * y, y):
        assert 0.2 < f.Laplace().refit(0 * y, Rows(None, spoilt)).sparsity < 8


@pytest.mark.parametrize(
    "parameters", [(1, 1, 1.5), (3, 8, 1.9), (5, 0.5, 1.1), (2, 0.002, 1.3), (1, 0.1, 1.02)]
)
def test_tweedie_is_a_poisson_sum_of_gammas(parameters):
    dist, (rate, shape, scale) = tweedie(*parameters), compound(*parameters)
    levels = np.array([0.7, 0.9, 0.999])
    x, counts = dist.ppf(levels), np.arange(1, 3000)[:, None]
    chances, amounts = stats.poisson.pmf(counts, rate), stats.gamma(counts * shape, scale=scale)
    np.testing.assert_allclose(dist.pdf(x), (chances * amounts.pdf(x)).sum(axis=0), rtol=1e-8)
    np.testing.assert_allclose((chances * amounts.sf(x)).sum(axis=0), 1 - levels, atol=1e-7)
    assert dist.cdf(0) == pytest.approx(np.exp(-rate))
    many = tweedie_log_density(np.repeat(x, 500), *parameters)
    np.testing.assert_allclose(many[::500], dist.logpdf(x), atol=1e-7)


def test_rounded_likelihood_is_the_cells_probability():
    y = np.array([1.0, 2, 5, 60])
    gamma, _ = resolve(["gamma", "poisson"], y=y)
    dist = stats.gamma(2, scale=1.5)
    cells = [integrate.quad(dist.pdf, v - 0.5, v + 0.5)[0] for v in y]
    found = gamma.log_likelihood(np.full(4, np.log(3)), Rows(None, y), 0.5)
    assert found == pytest.approx(np.log(cells).sum(), abs=0.02)
    exact, _ = resolve(["gaussian", "poisson"], y=y)
    assert exact.log_likelihood(y + 1e-9, Rows(None, y)) == pytest.approx(0)


@pytest.mark.parametrize("family", [f.Tweedie(power=1.1, scale=1.0), f.StudentT(df=30, scale=0.2)])
@pytest.mark.parametrize("width", [1.0, 0.001])
def test_the_cells_probabilities_sum_to_one(family, width):
    y = np.arange(-3 * (not family.positive), 25, width)[None]
    each = replace(family, resolution=width).log_likelihood(np.full(y.shape, 0.7), Rows(None, y))
    assert width * np.exp(each).sum() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("count", [2, 4])
def test_a_family_of_classes_reads_back_what_it_encodes(count):
    family, codes = f.for_classes(count), np.arange(12) % count
    eta = 60 * family.encode(codes, np.arange(count)) - 30
    np.testing.assert_array_equal(family.likeliest(eta), codes)
    np.testing.assert_allclose(family.probabilities(eta), np.eye(count)[codes], atol=1e-12)
    kind, arguments = family.distribution(family.mean(eta), 1.0, 0.0)
    np.testing.assert_array_equal(np.ravel(kind(*arguments).median()), codes)


def test_binomial_counts_the_ways():
    trials, wins = np.array([5.0, 9, 2]), np.array([0, 4, 2])
    found = f.Binomial().log_likelihood(np.zeros(3), Rows(None, wins / trials, trials))
    assert found == pytest.approx(stats.binom.logpmf(wins, trials, 0.5).sum())


@pytest.mark.parametrize("name", LINKS)
def test_links(name):
    link, mean = Link(name), np.array([0.1, 0.5, 0.8])
    eta = link(mean)
    np.testing.assert_allclose(link.inverse(eta), mean)
    slope = (link.inverse(eta + 1e-6) - link.inverse(eta - 1e-6)) / 2e-6
    np.testing.assert_allclose(link.slope(mean), slope, rtol=1e-6)
    program = compile_tree(link.inverse_node(column(0)), 0)
    np.testing.assert_allclose(program.evaluate(eta[:, None], np.empty(0)), mean)


def test_auto_keeps_the_hypotheses_that_apply():
    def names(*y):
        return {family.name for family in resolve("auto", y=np.array(y))}

    real = {"gaussian", "laplace", "student_t"}
    assert names(-1, 2.5) == real
    assert names(1, 2.5) == real | {"gamma", "exponential", "inverse_gaussian"}
    assert names(0, 3) == real | {"poisson", "negative_binomial"}
    assert names(0, 2.5) == real | {"tweedie"}
    assert "binomial" in names(0, 1)
    assert resolve("gaussian", quantile=0.9) == (f.Quantile(quantile=0.9),)


def test_support_merges_across_blocks():
    y = np.array([0, 3, 0.5, -2])
    assert Support.of(y[:2]).merge(Support.of(y[:0])).merge(Support.of(y[2:])) == Support.of(y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("poisson", None, [-1, 2]), "non-negative counts.*-1"),
        (("poisson", None, [0.5, 2]), "integer counts"),
        (("gamma", None, [0, 2]), "positive values"),
        (("binomial", None, [0, 2]), "between 0 and 1"),
        ((["gamma", "tweedie"], None, [-1, 2]), "every family"),
        ((["binomial", "gaussian"], None, [0.5, 1]), "against a density"),
        (("normal",), "family must be one of"),
        ((None,), "family must be one of"),
        (([],), "empty"),
        (("poisson", "logit"), "takes link"),
        (("gaussian", "probit"), "link must be one of"),
        (("quantile",), "needs a quantile"),
        (("quantile", None, None, 1.5), "strictly between"),
        (("poisson", None, None, 0.5), "needs family='quantile'"),
    ],
)
def test_refusals_give_the_reason(arguments, message):
    with pytest.raises(ValueError, match=message):
        resolve(*arguments)
