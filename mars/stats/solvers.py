"""Iteratively reweighted least squares: minimises deviance + sum(ridge * coefs**2)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from mars.arrays import Floats
from mars.rows import Rows
from mars.stats.design import Design, Expansion, Quadratic, flat, predictor, row_sum, weighted_gram
from mars.stats.linalg import Cholesky
from mars.stats.links import Link
lazy from mars.stats.likelihood import Family  # which imports this module

_OUTPUT_AXES = {"coefs": 1, "deviance": 0, "gram": 0, "gradient": 1, "unscaled_covariance": 0}
_SHAPE_ROUNDS = 30  # the most updates of the shapes, which may creep along a ridge
_LONGEST_UNCHECKED = 3.0  # change in a typical row's eta, summed over the terms of a last step
_SEPARATION_SD = 10.0  # of a coefficient on a standardised column: next to no shrinkage


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The result of a fit. Multinomial coefficients sum to zero over the classes."""

    family: Family  # with its shape parameters estimated
    coefs: Floats  # (k, outputs)
    deviance: Floats  # (outputs,)
    gram: Floats  # (outputs, k, k): basis' W basis, with W the expected information
    gradient: Floats  # (k, outputs): basis' score
    unscaled_covariance: Floats  # (outputs, k, k): the inverse of gram + prior
    count: float  # the sum of the weights
    converged: bool = True
    joint_gram: Floats | None = None  # (outputs * k, outputs * k), where the outputs interact
    known_parameters: float | None = None  # for each output, where `gram` cannot tell

    def output(self, index: int) -> LinearFit:
        """Return the fit of one of several independent outputs."""
        parts = {
            name: getattr(self, name).take([index], axis) for name, axis in _OUTPUT_AXES.items()
        }
        return replace(self, family=self.family.output(index), joint_gram=None, **parts)

    @property
    def effective_parameters(self) -> Floats:
        """Shape (outputs,)."""
        if self.known_parameters is not None:
            return np.full(len(self.gram), self.known_parameters)
        return (self.gram * self.unscaled_covariance).sum(axis=(1, 2))

    @property
    def residual_dof(self) -> float:
        return max(self.count - float(self.effective_parameters.mean()), 1.0)

    @property
    def dispersion(self) -> Floats:
        """Shape (outputs,), corrected for the degrees of freedom."""
        return self.family.dispersion(self.deviance, self.residual_dof)

    @property
    def covariance(self) -> Floats:
        """Shape (outputs, k, k)."""
        return self.unscaled_covariance * self.family.score_variance(self.dispersion)[:, None, None]


def stack_outputs(fits: Sequence[LinearFit]) -> LinearFit:
    """Undo `LinearFit.output`."""
    if len(fits) == 1:
        return fits[0]
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(fit, name) for fit in fits], axis)
        for name, axis in _OUTPUT_AXES.items()
    }
    family = fits[0].family.stack([fit.family for fit in fits])
    converged = all(fit.converged for fit in fits)
    return LinearFit(family, count=fits[0].count, converged=converged, **parts)


class Problem(NamedTuple):
    """The arguments of `glm.fit_linear`. `prior` is shaped like `start`."""

    design: Design
    prior: Floats | None
    start: Floats
    tol: float
    max_iter: int

    @property
    def ridge(self) -> Floats:
        return np.zeros_like(self.start) if self.prior is None else self.prior

    def output(self, index: int) -> Problem:
        """Return the problem of one output, whose coefficients have shape (k,)."""
        design = self.design if self.start.shape[1] == 1 else self.design.output(index)
        prior = None if self.prior is None else self.prior[:, index]
        return Problem(design, prior, self.start[:, index], self.tol, self.max_iter)


class Solution(NamedTuple):
    family: Family
    coefs: Floats
    sums: Expansion
    penalty: Floats  # the matrix that was added to the Gram matrix
    converged: bool

    def linear_fit(self) -> LinearFit:
        """Return the fit of one output."""
        gram, gradient, deviance, rows = self.sums
        return LinearFit(
            self.family,
            self.coefs[:, None],
            np.array([deviance]),
            gram[None],
            gradient[:, None],
            Cholesky(gram + self.penalty).inverse()[None],
            rows,
            self.converged,
        )


def constant_start(design: Design, link: Link) -> Floats:
    """Return coefficients (k, outputs) near those of the best constant."""

    def sums(block: Rows) -> tuple:
        offset = np.zeros(len(block.y)) if block.offset is None else block.offset.ravel()
        shift = row_sum(np.exp(np.minimum(offset, 600)) if link.is_log else offset, block.weight)
        totals = row_sum(block.y, block.weight), row_sum(np.abs(block.y), block.weight)
        return np.zeros(block.matrix.shape[1]), *totals, shift, block.total_weight

    zeros, total, size, shift, count = design.total(sums)
    mean_offset = np.log(shift / count) if link.is_log else shift / count
    coefs = np.zeros((len(zeros), len(total)))
    coefs[0] = link(link.valid_mean(total, size, count)) - mean_offset
    return coefs


def output_sums(expand: Callable[[Floats, Rows], Quadratic], coefs: Floats, block: Rows) -> tuple:
    """Return the fields of `Expansion` for a block of one output."""
    weight, score, deviance = expand(predictor(block, coefs), flat(block))
    count = block.total_weight
    if not deviance < np.inf:
        return 0.0, 0.0, np.inf, count
    return weighted_gram(block.matrix, weight), score @ block.matrix, deviance, count


def sums_of(
    design: Design, expand: Callable[[Floats, Rows], Quadratic], coefs: Floats
) -> Expansion:
    return Expansion(*design.total(partial(output_sums, expand, coefs)))


def _quadratic_sums(family: Family, coefs: Floats, block: Rows) -> tuple:
    return output_sums(family.quadratic, coefs, block)


def newton(
    problem: Problem,
    initial: Family,
    block_sums: Callable[[Any, Floats, Rows], tuple] = _quadratic_sums,
    constraint: Callable[[Floats], Floats] | None = None,
    shapes_each_step: bool = False,
) -> Solution:
    """Take Newton steps, with step halving, in turn with updates of the shapes.

    The shapes wait until the steps are small, unless `shapes_each_step`. For outputs that interact,
    `block_sums(family, coefs, block)` gives the fields of `Expansion`, and `constraint(gram)` a
    penalty on the directions that the likelihood leaves free. If there is no prior and the maximum
    lies at infinity, a weak ridge is added.
    """
    design, prior, coefs, tol, max_iter = problem
    family, ridge = initial, problem.ridge

    def sums_at(point: Floats) -> Expansion:
        return Expansion(*design.total(partial(block_sums, family, point)))

    shape_rounds = _SHAPE_ROUNDS * bool(family.free_shapes)
    if not family.ready:
        family = family.fit_shapes(design.at(coefs), max_iter=2)
    *fields, squares = design.total(
        lambda b: (*block_sums(family, coefs, b), np.einsum("ij,ij->j", b.matrix, b.matrix))
    )
    sums, sizes = Expansion(*fields), np.resize(np.sqrt(squares / squares[0]), len(coefs))
    if sums.deviance == np.inf:
        coefs = constant_start(design, family.link).T.ravel()
        sums = sums_at(coefs)
    if sums.deviance == np.inf:
        raise ValueError(
            f"The {family.name} likelihood is not finite at a constant under the "
            f"{family.link.name} link. Check the offset and the size of y, or change the link."
        )
    penalty = np.diag(ridge) + constraint(sums.gram) if constraint else np.diag(ridge)
    gains: list[float] = []
    logarithmic, has_atoms = family.link.is_log, family.discrete or family.atom_at_zero
    for _ in range(max_iter):
        gradient = sums.gradient - ridge * coefs
        step = Cholesky(sums.gram + penalty).solve(gradient)
        gain = float(step @ gradient)
        noise = float(family.dispersion(sums.deviance, sums.rows)) if family.has_dispersion else 1.0
        # Under the log link, eta's rounding error is at least that of 1.
        exact = gain <= 1e-29 * (coefs**2 @ sums.gram.diagonal() + logarithmic * sums.gram[0, 0])
        if (gain <= tol * noise + 1e-15 * sums.deviance or exact) and not shape_rounds:
            # Rows that are fitted surely have no weight, so a slight gain may hide a wild step.
            long = has_atoms and np.abs(step) @ sizes > _LONGEST_UNCHECKED
            if long and not _deviance(design, family, coefs + step) <= sums.deviance + noise:
                return Solution(family, coefs, sums, penalty, True)
            return Solution(family, coefs + step, sums.after(step), penalty, True)
        gains.append(gain / noise)
        if prior is None and has_atoms and diverging(gains):
            problem = problem._replace(prior=weak_ridge(design, len(coefs)), start=coefs)
            return newton(problem, initial, block_sums, constraint, shapes_each_step)
        deviance_at = partial(_deviance, design, family)
        moved, found = halve_step(sums_at, deviance_at, ridge, coefs, sums, step)
        stuck, coefs, sums = moved is coefs, moved, found
        if stuck and not shape_rounds:
            return Solution(family, coefs, sums, penalty, gain < 1e-4 * noise)
        if shape_rounds and (shapes_each_step or gain < 100 * noise or stuck):
            before, family = family, family.fit_shapes(design.at(coefs), max_iter=3)
            sums = sums_at(coefs)
            still = stuck or exact or gain <= max(tol, 1e-3) * noise
            still &= _shape_change(before, family) <= np.clip(np.sqrt(tol), 1e-4, 0.02)
            shape_rounds = 0 if still else shape_rounds - 1
    return Solution(family, coefs, sums, penalty, False)


def _deviance(design: Design, family: Family, coefs: Floats) -> float:
    """Return the deviance at the coefficients of all outputs, laid end to end."""

    def of_block(block: Rows) -> tuple:
        eta = predictor(block, coefs.reshape(block.y.shape[1], -1).T)
        return (family.deviance(eta, block).sum(),)

    return float(design.total(of_block)[0])


def diverging(gains: list[float]) -> bool:
    """Toward a maximum at infinity each step gains 1/e of the last; a finite one is far quicker."""
    steady = (0.3 * last < gain < 0.45 * min(last, 1) for last, gain in pairwise(gains[-5:]))
    return len(gains) >= 5 and all(steady)


def weak_ridge(design: Design, size: int) -> Floats:
    sums, squares, count = design.total(
        lambda b: (row_sum(b.matrix, b.weight), row_sum(b.matrix**2, b.weight), b.total_weight)
    )
    return np.resize(np.maximum(squares / count - (sums / count) ** 2, 0) / _SEPARATION_SD**2, size)


def _shape_change(before: Family, after: Family) -> float:
    return max(abs(np.log(getattr(after, s) / getattr(before, s))) for s in after.shapes)


class _HasDeviance(Protocol):
    @property
    def deviance(self) -> float: ...


def halve_step[Sums: _HasDeviance](
    sums_at: Callable[[Floats], Sums],
    deviance_at: Callable[[Floats], float],
    ridge: Floats,
    coefs: Floats,
    sums: Sums,
    step: Floats,
) -> tuple[Floats, Sums]:
    """Shorten the step until it does not raise the objective; failing that, stay.

    Near separation that takes many tries, which `deviance_at` can refuse without a Gram matrix.
    """
    ceiling = (sums.deviance + ridge @ coefs**2) * (1 + 1e-13)
    for halvings in range(12):
        trial = coefs + step
        most = ceiling - ridge @ trial**2
        refused = halvings and deviance_at(trial) > most
        if not refused and (found := sums_at(trial)).deviance <= most:
            return trial, found
        step = step / (2 if halvings < 3 else 8)
    return coefs, sums
