"""The exact fit of one formula under one family, with its uncertainty and evidence."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf

from mars._evaluate import Program
from mars.arrays import Bools, Floats
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats import evidence
from mars.stats.families import Family
from mars.stats.glm import null_deviance
from mars.stats.linalg import upper_triangle

_BLOCK_ROWS = 4096
_NULL = 1e-13  # a smaller singular value of the equilibrated Jacobian is rounding
_MOST_RISE = 100.0  # of the largest mean in one step
_JUST_POSITIVE = 1e-200  # b*x is a valid mean of a count at x = 0


class UndefinedError(ValueError):
    """The likelihood is not finite at any parameters that were tried."""


class Estimate(NamedTuple):
    family: Family  # with its shapes estimated
    params: Floats
    covariance: Floats
    undetermined: Bools  # the parameters that the data cannot separate from others
    dispersion: float
    residual_dof: float
    rss: float  # or the deviance, if rows are censored
    log_evidence: float
    alpha: Floats
    converged: bool
    log_likelihood: float

    def rsq(self, rows: Rows) -> float:
        """Return R² on the rows of the fit. If some are censored, it is that of the deviance."""
        if rows.censored is None:
            total = float(rows.weight @ (rows.y - rows.weight @ rows.y / rows.total_weight) ** 2)
        else:
            whole = Partitioned([rows._replace(y=rows.y[:, None], offset=None)])
            total = float(null_deviance(whole, self.family)[0])
        return 1 - self.rss / total if total else 1.0


class _Point(NamedTuple):
    params: Floats
    eta: Floats
    objective: float


def estimate(
    program: Program,
    start: Floats,
    sample: Rows,
    family: Family,
    alpha: Any = None,
    tolerance: float = 0.0,
) -> Estimate:
    """Find the nearest maximum of the likelihood, or with `alpha`, of the posterior.

    `alpha` is a fixed prior precision, or as in `evidence.posterior`. The fit stops when a step
    would gain less than `tolerance` nats, or nothing that rounding can show.
    """
    fitter = _Fitter(program, sample, family)
    fitter.descend(fitter.valid_start(start), tolerance)
    fitter.update_evidence("parameter" if alpha is None else alpha)
    for _ in range(0 if alpha is None else 20):
        before, fitter.ridge = fitter.ridge, fitter.alpha / fitter.beta
        fitter.descend(fitter.point.params, max(tolerance, 1e-8))
        fitter.update_evidence(alpha)
        if np.allclose(before, fitter.ridge, rtol=1e-2, atol=0):
            break
    return fitter.result()


class _Fitter:
    """Levenberg–Marquardt on the deviance. QR keeps the digits that normal equations lose."""

    def __init__(self, program: Program, sample: Rows, family: Family) -> None:
        self.program, self.sample, self.family = program, sample, family
        self.ridge, self.count = np.zeros(program.n_params), sample.total_weight
        self.least_deviance = 1e-32 * float(sample.weight @ sample.y**2) * family.least_squares

    def at(self, params: Floats) -> _Point:
        sample = self.sample
        eta = self.program.evaluate(sample.matrix, params) + sample.offset
        if self.family.link.positive:
            eta += _JUST_POSITIVE
        if not np.isfinite(eta).all():
            return _Point(params, eta, np.inf)
        if not self.family.ready:
            self.family = self.family.refit(eta, sample)
        deviance = self.family.deviance(eta, sample)
        objective = float(deviance + (self.ridge * params) @ params)
        return _Point(params, eta, objective if objective < np.inf else np.inf)

    def valid_start(self, params: Floats) -> Floats:
        """If the mean must be positive and is not, pull the offending rows up by least squares."""
        sample, params = self.sample, params.copy()
        for attempt in range(12):
            point = self.at(params)
            if point.objective < np.inf:
                return params
            if not (self.family.link.positive and np.isfinite(point.eta).all()):
                break
            if not attempt:
                target, roots = self.family.working_response(sample)
            low = point.eta <= _JUST_POSITIVE
            target = np.where(low, np.maximum(target, 0.01 * np.abs(target).mean()), target)
            roots = np.where(low, 4 * roots, roots)
            self.program.fit(sample.matrix, target, roots, params, 30, 1e-4)
        raise UndefinedError(
            f"The formula is undefined, infinite or outside the range of the {self.family.name} "
            "mean on some rows, at every start that was tried. Check its domain, or give `start`."
        )

    def triangle(self, point: _Point, expected: bool) -> Floats:
        """Return R of the weighted Jacobian, with the working residual as a last column."""
        sample, size = self.sample, len(point.params) + 1
        approximate = self.family.expected if expected else self.family.quadratic
        quadratic = approximate(point.eta, sample)
        roots, residual = np.sqrt(quadratic.weight), quadratic.residual
        triangle = np.zeros((size, size))
        for first in range(0, len(roots), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            block = np.empty((len(roots[rows]) + size, size), order="F")
            block[:-size, :-1] = self.program.linearise(sample.matrix[rows], point.params)[1]
            block[:-size, -1] = residual[rows]
            block[:-size] *= roots[rows, None]
            block[-size:] = triangle
            triangle = upper_triangle(dgeqrf(block, overwrite_a=1)[0][:size])
        if not np.abs(triangle).max() < 1e140:
            raise UndefinedError("The formula's derivatives overflow. Rescale, or change `start`.")
        return triangle

    def decomposed(self, triangle: Floats, params: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Return column scales, singular values, their axes, and the residual along each."""
        roots = np.sqrt(self.ridge)
        system = np.vstack([triangle[:-1, :-1], np.diag(roots)])
        scales = np.abs(system).max(axis=0, initial=0)
        scales[scales == 0] = 1
        left, sizes, axes = np.linalg.svd(system / scales, full_matrices=False)
        along = np.append(triangle[:-1, -1], -roots * params) @ left
        sizes[sizes < _NULL] = 0
        return scales, sizes, axes, along * (sizes > 0)

    def descend(self, params: Floats, tolerance: float) -> None:
        self.point, self.converged = self.at(params), False
        tolerance = max(tolerance, self.family.least_tolerance)
        for _ in range(self.family.shape_rounds):
            self.converged |= self._descend_at_fixed_shapes(tolerance)
            if not self.family.free_shapes:
                return
            before = self._log_likelihood()
            self.family = self.family.refit(self.point.eta, self.sample)
            self.point = self.at(self.point.params)
            if abs(self._log_likelihood() - before) <= max(10 * tolerance, 1e-8):
                return

    def _descend_at_fixed_shapes(self, tolerance: float) -> bool:
        """Return whether the steps converged."""
        damping, last_gain = 0.0, np.inf
        for _ in range(30 if tolerance > 1e-4 else 500):
            point = self.point
            scales, sizes, axes, along = self.decomposed(self.triangle(point, False), point.params)
            gain, noise = float(along @ along), self._dispersion(self.count)
            # Terms that cancel leave their rounding in the residuals. Below that the objective
            # cannot rank a step, but steps that keep shrinking still add digits.
            rounding = 1e-15 * float(np.linalg.norm(scales * point.params))
            in_objective = rounding * (rounding + 2 * abs(point.objective) ** 0.5)
            resolution = 1e-12 * point.objective + in_objective
            if unresolved := gain <= resolution + 1e3 * self.least_deviance:
                damping = 0.0
            if gain <= 2 * tolerance * noise or (unresolved and gain >= 0.9 * last_gain):
                return True
            last_gain = gain
            while True:
                step = (along * sizes / (sizes**2 + damping + 1e-300)) @ axes / scales
                trial, step = self._stepped(point, step)
                if trial.objective < point.objective + 10 * resolution * unresolved:
                    break
                damping = max(10 * damping, 0.1 * float(sizes[sizes > 0].min()) ** 2)
                if damping > 1e8:
                    return True
            self.point = self._extended(trial, step)
            damping /= 5
        return False

    def _stepped(self, point: _Point, step: Floats) -> tuple[_Point, Floats]:
        """Take the step, shortened if it would throw a mean far above every y.

        A mean that is far too low asks for a huge step, and under the gamma family one that is far
        too high costs so little that the step would be kept.
        """
        trial, mean = self.at(point.params + step), self.family.mean
        if self.family.positive:
            ceiling = _MOST_RISE * max(self.sample.y.max(), mean(point.eta).max())
            while mean(trial.eta).max() > ceiling and np.isfinite(step).all():
                trial = self.at(point.params + (step := step / 4))
        return trial, step

    def _extended(self, point: _Point, step: Floats) -> _Point:
        """A quadratic that lies above the deviance gives steps that fall short, so go on."""
        while self.family.weighs_by_residual:
            trial = self.at(point.params + step)
            if not trial.objective < point.objective:
                break
            point, step = trial, 2 * step
        return point

    def _deviance(self) -> float:
        penalty = float((self.ridge * self.point.params) @ self.point.params)
        return max(self.point.objective - penalty, self.least_deviance, 1e-290)

    def _dispersion(self, count: float) -> float:
        return float(self.family.dispersion(self._deviance(), count))

    def _log_likelihood(self) -> float:
        dispersion = self._dispersion(self.count)
        return float(self.family.log_likelihood(self.point.eta, self.sample, dispersion))

    def update_evidence(self, alpha: Any) -> None:
        """Set the log evidence, and the precisions of the prior (α) and of the noise (β)."""
        params, count = self.point.params, self.count
        self.information = self.triangle(self.point, True)
        log_likelihood, cost = self._log_likelihood(), evidence.noise_cost(self.family, count)
        self.beta, self.log_likelihood = 1 / self._dispersion(count), log_likelihood
        if not len(params):
            self.alpha, self.log_evidence = np.empty(0), log_likelihood - cost
            return
        # The priors do not depend on the parameters' units, so take those that cannot overflow.
        units = np.abs(self.information).max(axis=0)
        units[units < 1e-140] = units[-1] = 1
        products = (self.information / units).T @ (self.information / units)
        gram, gradient, coefs = products[:-1, :-1], products[-1, :-1], params * units[:-1]
        if isinstance(alpha, float):
            scaled = alpha / units[:-1] ** 2
            value = evidence.log_evidence(log_likelihood, self.beta * gram, coefs, scaled)
            self.alpha, self.log_evidence = np.full(len(params), alpha), value - cost
            return
        expansion = evidence.Expansion(gram, gradient, self._deviance(), count)
        slopes = self.program.linearise(self.sample.matrix[:_BLOCK_ROWS], params)[1]
        intercept = next(iter((slopes == 1).all(axis=0).nonzero()[0].tolist()), None)
        found = evidence.posterior(self.family, expansion, coefs, log_likelihood, alpha, intercept)
        self.alpha, self.beta = found.alpha * units[:-1] ** 2, found.beta[0]
        self.log_evidence = found.log_evidence

    def result(self) -> Estimate:
        sample, family, point = self.sample, self.family, self.point
        scales, sizes, axes, _ = self.decomposed(self.information, point.params)
        root = axes[sizes > 0] / sizes[sizes > 0, None] / scales
        edf = np.count_nonzero(sizes) - float(np.sum(root**2 * self.ridge))
        dof = max(self.count - edf, 1.0)
        dispersion = self._dispersion(dof)
        rss = float(sample.weight @ (sample.y - family.mean(point.eta)) ** 2)
        return Estimate(
            family,
            point.params,
            root.T @ root * family.score_variance(dispersion),
            (np.abs(axes[sizes == 0]) > 1e-6).any(axis=0),
            dispersion,
            dof,
            rss if sample.censored is None else self._deviance(),
            self.log_evidence,
            self.alpha,
            self.converged,
            self.log_likelihood,
        )
