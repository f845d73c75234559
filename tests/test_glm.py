import cloudpickle
import numpy as np
import pytest
import statsmodels.api as sm
from designs import dense_design
from scipy import optimize
from sklearn.linear_model import QuantileRegressor

from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats import families as f
from mars.stats.bayes import fit_bayesian
from mars.stats.design import Design
from mars.stats.glm import fit_gram, fit_linear, log_likelihood
from mars.stats.tweedie import tweedie

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:The .* link function")
links, theirs = sm.families.links, sm.families
ROWS = 300


def draw(name, mean, rng):
    return {
        "gaussian": lambda: rng.normal(mean, 0.2),
        "laplace": lambda: rng.laplace(mean, 0.2),
        "quantile": lambda: rng.normal(mean, 0.2),
        "student_t": lambda: mean + 0.2 * rng.standard_t(3, len(mean)),
        "poisson": lambda: rng.poisson(mean),
        "negative_binomial": lambda: rng.poisson(rng.gamma(2, mean / 2)),
        "gamma": lambda: rng.gamma(4, mean / 4),
        "exponential": lambda: rng.exponential(mean),
        "inverse_gaussian": lambda: rng.wald(mean, 5),
        "tweedie": lambda: tweedie.rvs(mean, 1.5, 1.5, random_state=rng),
        "binomial": lambda: rng.random(len(mean)) < mean,
        "weibull": lambda: mean * rng.weibull(2, len(mean)),
        "lognormal": lambda: mean * rng.lognormal(0, 0.5, len(mean)),
    }[name]().astype(float)


def problem(family, seed=0):
    rng = np.random.default_rng(seed)
    basis = np.c_[np.ones(ROWS), rng.random((ROWS, 3))]
    offset = rng.uniform(0, 0.2, ROWS)
    y = draw(family.name, family.mean(basis @ [0.6, 0.8, -0.3, 0] + offset), rng)
    return basis, y, rng.integers(1, 4, ROWS).astype(float), offset


class Remote(Partitioned):
    """Parts that are reached only by pickled functions."""

    def __reduce__(self):
        raise AssertionError("the rows must not travel")

    def collect(self, job):
        return super().collect(cloudpickle.loads(cloudpickle.dumps(job)))


def remote_design(*arrays):
    """Uneven blocks, one of them empty."""
    (whole,) = dense_design(*arrays).rows.parts
    parts = [whole.take(slice(a, b)) for a, b in [(0, 7), (7, 7), (7, None)]]
    return Design(Remote(parts), lambda part: [part])


@pytest.mark.parametrize(
    ("family", "reference"),
    [
        (f.Gaussian(), theirs.Gaussian()),
        (f.Gaussian("log"), theirs.Gaussian(links.Log())),
        (f.Poisson(), theirs.Poisson()),
        (f.Poisson("identity"), theirs.Poisson(links.Identity())),
        (f.Binomial(), theirs.Binomial()),
        (f.Gamma(), theirs.Gamma(links.Log())),
        (f.Gamma("inverse"), theirs.Gamma()),
        (f.Exponential(), theirs.Gamma(links.Log())),
        (f.InverseGaussian(), theirs.InverseGaussian(links.Log())),
        (f.InverseGaussian("inverse_squared"), theirs.InverseGaussian()),
        (f.NegativeBinomial(theta=2), theirs.NegativeBinomial(alpha=0.5)),
        (f.Tweedie(power=1.5), theirs.Tweedie(var_power=1.5)),
    ],
)
def test_matches_statsmodels(family, reference):
    basis, y, weight, offset = problem(family)
    fit = fit_linear(dense_design(basis, y, weight, offset), family)
    expected = sm.GLM(y, basis, reference, offset, freq_weights=weight).fit(
        start_params=[0.6, 0.8, -0.3, 0], tol=1e-13, tol_criterion="params"
    )
    assert fit.converged
    np.testing.assert_allclose(fit.coefs[:, 0], expected.params, atol=1e-6)
    assert fit.deviance[0] == pytest.approx(expected.deviance, abs=1e-6)
    np.testing.assert_allclose(
        fit.unscaled_covariance[0], expected.normalized_cov_params, atol=1e-6
    )


def test_binomial_trials_match_statsmodels():
    basis, _, weight, _ = problem(f.Binomial())
    trials = 4 * weight
    wins = np.random.default_rng(0).binomial(trials.astype(int), 0.2 + basis[:, 1] / 2)
    design = dense_design(basis, wins / trials, trials)
    fit = fit_linear(design, f.Binomial())
    expected = sm.GLM(np.c_[wins, trials - wins], basis, theirs.Binomial()).fit(tol=1e-12)
    np.testing.assert_allclose(fit.coefs[:, 0], expected.params, atol=1e-8)
    assert fit.deviance[0] == pytest.approx(expected.deviance)
    assert log_likelihood(design, fit)[0] == pytest.approx(expected.llf)


def test_multinomial_matches_statsmodels():
    basis, rng = problem(f.Gaussian())[0], np.random.default_rng(0)
    y = rng.multinomial(1, f.Multinomial().mean(basis @ rng.normal(size=(4, 3))))
    fit = fit_linear(remote_design(basis, y), f.Multinomial())
    expected = sm.MNLogit(y.argmax(axis=1), basis).fit(disp=0)
    np.testing.assert_allclose(fit.coefs[:, 1:] - fit.coefs[:, :1], expected.params, atol=1e-6)
    assert fit.deviance.sum() == pytest.approx(-2 * expected.llf)
    contrast = np.kron(np.array([2, -1]) / 3, np.eye(4))  # the second class, less the mean of all
    covariance = contrast @ expected.cov_params() @ contrast.T
    np.testing.assert_allclose(fit.covariance[1], covariance, atol=1e-6)


def test_theta_and_t_match_direct_maximisation():
    basis, y, _, _ = problem(f.NegativeBinomial())
    fit = fit_linear(dense_design(basis, y), f.NegativeBinomial())
    expected = sm.NegativeBinomial(y, basis).fit(method="newton", disp=0).params
    np.testing.assert_allclose([*fit.coefs[:, 0], 1 / fit.family.theta], expected, atol=1e-5)
    basis, y, _, _ = problem(f.StudentT())
    design = dense_design(basis, y)
    best = optimize.minimize(
        lambda p: -f.StudentT(None, *np.exp(p[4:])).log_likelihood(basis @ p[:4], Rows(None, y)),
        np.zeros(6),
    )
    found = log_likelihood(design, fit_linear(design, f.StudentT()))[0]
    assert found == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize("level", [0.5, 0.05, 0.9])
@pytest.mark.parametrize("kind", ["plain", "outliers", "tied"])
def test_quantiles_match_linear_programming(level, kind):
    family = f.Quantile(quantile=level)
    basis, y, weight, _ = problem(family)
    y = {"plain": y, "outliers": y + 1e6 * (np.arange(ROWS) % 50 == 0), "tied": np.rint(y)}[kind]
    fit = fit_linear(dense_design(basis, y, weight), family)
    exact = QuantileRegressor(quantile=level, alpha=0).fit(basis[:, 1:], y, weight)
    assert fit.converged
    assert (
        fit.deviance[0] - family.deviance(exact.predict(basis[:, 1:]), Rows(None, y, weight)) < 1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_median_of_nearly_exact_data_on_close_knots(seed):
    x = np.random.default_rng(seed).random(1000)
    knots = np.r_[0, 0.39, 0.395, 0.403, 0.41, 0.412, 0.99, 0.995]
    basis, y = np.c_[np.ones(1000), np.maximum(x[:, None] - knots, 0)], np.maximum(x - 0.4, 0)
    exact = QuantileRegressor(alpha=0).fit(basis[:, 1:], y).predict(basis[:, 1:])
    found = fit_linear(dense_design(basis, y), f.Laplace()).deviance[0]
    assert found < 1.01 * np.abs(y - exact).sum() + 1e-9


ALL = [kind() for kind in f.FAMILIES.values()]


@pytest.mark.parametrize("family", ALL, ids=f.FAMILIES)
def test_weights_repeat_rows_and_blocks_do_not_matter(family):
    basis, y, weight, offset = problem(family)
    rows = np.repeat(np.arange(ROWS), weight.astype(int))
    dense = fit_bayesian(dense_design(basis[rows], y[rows], None, offset[rows]), family, tol=1e-10)
    remote = fit_bayesian(remote_design(basis, y, weight, offset), family, tol=1e-10)
    np.testing.assert_allclose(remote.fit.coefs, dense.fit.coefs, atol=1e-6)
    assert remote.log_evidence == pytest.approx(dense.log_evidence, abs=1e-4)


@pytest.mark.parametrize("family", [f.Gaussian(), f.Poisson(), f.StudentT(), f.Laplace()])
def test_several_responses_are_fitted_apart(family):
    basis, y, weight, offset = problem(family)
    both = np.c_[y, 5 * y[::-1]]
    prior = np.array([[0, 1, 2, 3], [0, 5, 0, 1.0]]).T
    fit = fit_linear(remote_design(basis, both, weight, offset), family, prior)
    for j in range(2):
        alone = fit_linear(dense_design(basis, both[:, j], weight, offset), family, prior[:, j])
        np.testing.assert_allclose(fit.coefs[:, [j]], alone.coefs, atol=1e-6)
        np.testing.assert_allclose(fit.covariance[[j]], alone.covariance, rtol=1e-4)


def test_the_gram_matrix_alone_gives_the_ridge_fit():
    basis, y, _, _ = problem(f.Gaussian())
    prior = np.array([0, 1, 2, 30.0])
    fit = fit_gram(basis.T @ basis, basis.T @ y[:, None], np.array([y @ y]), ROWS, prior)
    coefs = np.linalg.lstsq(np.r_[basis, np.diag(np.sqrt(prior))], np.r_[y, np.zeros(4)])[0]
    np.testing.assert_allclose(fit.coefs[:, 0], coefs)
    assert fit.deviance[0] == pytest.approx(np.sum((y - basis @ coefs) ** 2))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("margin", [0, 0.5])
def test_separated_classes_get_finite_coefficients(classes, margin):
    x = np.linspace(0, classes, 200, endpoint=False)
    labels = x.astype(int)
    basis = np.c_[np.ones(200), 1e4 * (x + margin * labels)]
    family, y = (f.Binomial(), labels) if classes == 2 else (f.Multinomial(), np.eye(3)[labels])
    design = dense_design(basis, y)
    for fit in fit_linear(design, family), fit_bayesian(design, family).fit:
        eta = basis @ fit.coefs
        assert fit.converged
        assert np.abs(eta).max() < 300
        assert ((eta[:, 0] > 0 if classes == 2 else eta.argmax(axis=1)) == labels).all()


@pytest.mark.parametrize("family", [f.Gaussian(), f.Poisson(), f.Laplace()])
def test_scaled_and_redundant_columns_change_no_prediction(family):
    basis, y, _, _ = problem(family)
    awkward = np.c_[basis * [1, 1e12, 1e-12, 1], basis[:, 1] - basis[:, 3], np.zeros(ROWS)]
    plain, fit = (fit_linear(dense_design(b, y), family) for b in (basis, awkward))
    np.testing.assert_allclose(awkward @ fit.coefs, basis @ plain.coefs, atol=1e-6)
    assert fit.residual_dof == pytest.approx(ROWS - 4)


def test_nearly_collinear_least_squares_keeps_its_digits():
    x = np.linspace(-9, -3, 80)
    y, basis = np.sin(x) + np.cos(40 * x) / 100, np.vander(x, 11, increasing=True)
    fit = fit_linear(dense_design(basis, y), f.Gaussian())
    expected = np.polynomial.Chebyshev.fit(x, y, 10)(x)
    np.testing.assert_allclose(basis @ fit.coefs[:, 0], expected, atol=1e-6)
    assert fit.residual_dof == pytest.approx(69, abs=0.01)


@pytest.mark.parametrize("family", [f.Poisson(), f.Gamma("inverse"), f.Binomial(), f.StudentT()])
@pytest.mark.parametrize("wild", [-50, 30, 900])
def test_a_wild_start_reaches_the_same_fit(family, wild):
    design = dense_design(*problem(family))
    fit = fit_linear(design, family, start=np.full((4, 1), float(wild)))
    np.testing.assert_allclose(fit.coefs, fit_linear(design, family).coefs, atol=1e-4)


@pytest.mark.parametrize("family", ALL, ids=f.FAMILIES)
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_constant_response_gives_finite_results(family, rows, value):
    basis, y = problem(family)[0][:rows], np.full(rows, value)
    if family.support_error(f.Support.of(y)):
        y += 7.3
    result = fit_bayesian(dense_design(basis, y), family)
    np.testing.assert_allclose(family.mean(basis @ result.fit.coefs[:, 0]), y, atol=0.11)
    assert np.isfinite(result.log_evidence)
    assert np.isfinite(result.fit.covariance).all()
