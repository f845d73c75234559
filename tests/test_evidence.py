import numpy as np
import pytest
from designs import dense_design
from scipy import stats
from scipy.special import logsumexp

from mars.rows import Rows
from mars.stats import evidence
from mars.stats import families as f
from mars.stats.bayes import fit_bayesian
from mars.stats.design import weighted_gram
from mars.stats.evidence import Expansion
from mars.stats.glm import fit_linear
from mars.stats.tweedie import tweedie

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

NOISES = {
    "gaussian": lambda rng, eta: rng.normal(np.exp(eta), 0.5),
    "laplace": lambda rng, eta: rng.laplace(np.exp(eta), 0.4),
    "gamma": lambda rng, eta: rng.gamma(5, np.exp(eta) / 5),
    "inverse_gaussian": lambda rng, eta: rng.wald(np.exp(eta), 10),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2)),
    "student_t": lambda rng, eta: np.exp(eta) + 0.5 * rng.standard_t(4, len(eta)),
    "tweedie": lambda rng, eta: tweedie.rvs(np.exp(eta), 2, 1.5, random_state=rng),
    "binomial": lambda rng, eta: rng.logistic(eta) > 1,
}


def linear(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    basis = np.c_[np.ones(rows), rng.normal(size=(rows, 4)) + 1]
    return basis, basis @ [3, 1, -2, 0.5, 0] + rng.normal(size=rows)


def expansion(basis, y):
    """At coefficients of zero."""
    return Expansion(basis.T @ basis, basis.T @ y, y @ y, len(y))


def test_gaussian_evidence_matches_the_closed_form():
    basis, y = linear()
    alpha, beta = np.array([0.1, 1, 2, 3, 50]), 0.8
    hessian = beta * basis.T @ basis
    mode = np.linalg.solve(hessian + np.diag(alpha), beta * basis.T @ y)
    height = stats.norm.logpdf(y, basis @ mode, beta**-0.5).sum()
    closed = stats.multivariate_normal.logpdf(y, cov=basis / alpha @ basis.T + np.eye(60) / beta)
    assert evidence.log_evidence(height, hessian, mode, alpha) == pytest.approx(closed, abs=1e-8)


@pytest.mark.parametrize("alpha", ["shared", "parameter", list("abbcc")])
@pytest.mark.parametrize("cuts", [[], [25]])
def test_estimated_precisions_maximise_the_closed_form(alpha, cuts):
    basis, y = linear()
    groups = np.split(np.arange(60), cuts)
    parts = [expansion(basis[rows], y[rows]) for rows in groups]
    height = sum(f.Gaussian().log_likelihood(0 * y[rows], Rows(None, y[rows])) for rows in groups)
    priors = evidence.alpha_groups(alpha, 5, None), evidence.column_variances(basis.T @ basis, None)
    found = evidence.maximise(f.Gaussian(), parts, np.zeros(5), height, *priors)

    def closed(alpha, beta):
        noise = np.diag(np.repeat(1 / beta, list(map(len, groups))))
        return stats.multivariate_normal.logpdf(y, cov=basis / alpha @ basis.T + noise)

    determined = np.bincount(priors[0], found.gamma)
    cost = evidence._alpha_cost(determined).sum() + np.log(list(map(len, groups))).sum() / 2
    marginal = found.log_evidence + cost
    assert marginal == pytest.approx(closed(found.alpha, found.beta), abs=1e-8)
    for factor in 0.9, 1.1:
        assert closed(found.alpha * factor, found.beta) < marginal
        assert closed(found.alpha, found.beta * factor) < marginal


@pytest.mark.parametrize(
    ("family", "dispersion", "tolerance"),
    [
        (f.Poisson(), 1, 0.01),
        (f.Binomial(), 1, 0.02),
        (f.Gamma(), 0.2, 0.05),
        (f.InverseGaussian(), 0.1, 0.05),
        (f.NegativeBinomial(theta=2.0), 1, 0.05),
        (f.Tweedie(power=1.5, scale=2.0), 2, 0.1),
        (f.StudentT("log", df=4.0, scale=0.5), 0.25, 0.15),
        (f.Laplace("log"), 0.2, 0.7),  # its posterior has corners
    ],
)
def test_evidence_matches_quadrature(family, dispersion, tolerance):
    rng = np.random.default_rng(0)
    basis, alpha = np.c_[np.ones(150), rng.uniform(-1, 1, 150)], np.array([0.5, 2.0])
    y = NOISES[family.name](rng, basis @ [1, 0.7]).astype(float)
    fit = fit_linear(dense_design(basis, y), family, alpha * dispersion)
    mode, family = fit.coefs[:, 0], fit.family
    height = family.log_likelihood(basis @ mode, Rows(None, y), dispersion)
    found = evidence.log_evidence(height, fit.gram[0] / dispersion, mode, alpha)

    steps = np.sqrt(fit.covariance[0].diagonal()) / 3
    grid = mode + steps * np.stack(np.mgrid[-20:21, -20:21], axis=-1).reshape(-1, 2)
    heights = family.log_likelihood(basis @ grid.T, Rows(None, y[:, None]), dispersion)
    heights += stats.norm.logpdf(grid, 0, alpha**-0.5).sum(axis=1)
    assert found == pytest.approx(logsumexp(heights) + np.log(steps).sum(), abs=tolerance)


@pytest.mark.parametrize(
    "family", [f.Gaussian(), f.Laplace(), f.StudentT(), f.Gamma(), f.InverseGaussian("inverse")]
)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_shift_every_evidence_alike(family, unit):
    basis, y = linear(200)
    y = y + 20
    plain = fit_bayesian(dense_design(basis, y), family).log_evidence
    moved = basis * [1, 1e6, 1e-6, 1, 1] + [0, 0, 0, 100, 0]
    scaled = fit_bayesian(dense_design(moved, y * unit), family).log_evidence
    assert scaled == pytest.approx(plain - 200 * np.log(unit), abs=0.02)


def test_a_constant_has_the_same_evidence_under_every_link():
    y = np.random.default_rng(0).gamma(3, 100, 80)
    design = dense_design(np.ones((80, 1)), y)
    assert np.ptp([fit_bayesian(design, f.Gamma(k)).log_evidence for k in f.Gamma.links]) < 1e-8


def test_two_classes_have_about_the_same_evidence_either_way():
    basis, y = linear(200)
    y = (y + np.random.default_rng(1).logistic(size=200) > 2.5).astype(float)
    binary = fit_bayesian(dense_design(basis, y), f.Binomial())
    both = fit_bayesian(dense_design(basis, np.c_[1 - y, y]), f.Multinomial())
    assert both.log_evidence == pytest.approx(binary.log_evidence, abs=0.01)


def test_a_large_alpha_marks_the_useless_parameter():
    result = fit_bayesian(dense_design(*linear(300)), f.Gaussian(), "parameter")
    assert result.alpha[4, 0] > 50 * result.alpha[:4].max()


@pytest.mark.parametrize("family", [f.Gaussian(), f.Gamma("identity")])
def test_noise_groups_get_their_own_precision(family):
    rng = np.random.default_rng(0)
    basis, group = linear(600)[0], rng.integers(2, size=600)
    y = 100 + basis[:, 1] + rng.normal(size=600) * np.array([1, 5])[group]
    design = dense_design(basis, y, group=group)
    result = fit_bayesian(design, family, noise_groups=2)
    assert result.beta[0] / result.beta[1] == pytest.approx(25, rel=0.25)
    assert result.log_evidence > fit_bayesian(design, family).log_evidence + 100
    if family.name == "gaussian":
        precision = weighted_gram(basis, result.beta[group, 0]) + np.diag(result.alpha[:, 0])
        np.testing.assert_allclose(result.fit.covariance[0], np.linalg.inv(precision), rtol=0.05)


def test_the_path_agrees_with_separate_fits():
    basis, y = linear(200)
    path = evidence.path_evidence(basis.T @ basis, basis.T @ y, y @ y, 200)
    fits = [fit_bayesian(dense_design(basis[:, :k], y), f.Gaussian()) for k in range(1, 6)]
    np.testing.assert_allclose(path, [fit.log_evidence for fit in fits], atol=0.1)  # α on a grid
    assert path.argmax() == 3


@pytest.mark.parametrize("name", [name for name in NOISES if name != "binomial"])
def test_the_true_family_is_the_most_probable(name):
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    y = NOISES[name](rng, 1 + x).astype(float)
    design = dense_design(np.vander(x, 4, increasing=True), y)
    scores = {h.name: fit_bayesian(design, h).log_evidence for h in f.resolve("auto", y=y)}
    assert max(scores, key=scores.get) == name


def test_probabilities_skip_models_without_evidence():
    found = evidence.probabilities([-5000, np.nan, -5000 + np.log(3)])
    np.testing.assert_allclose(found, [0.25, np.nan, 0.75])


def test_a_spike_on_repeated_values_does_not_win():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(500) < 0.75, -0.5, rng.normal(size=500))
    design = dense_design(np.ones((500, 1)), np.rint(4 * y))
    scores = [fit_bayesian(design, h).log_evidence for h in f.resolve("auto", y=np.rint(4 * y))]
    assert max(scores) < 0
