"""The weighted least-squares problem that stands for a likelihood near its current fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg.lapack import dgeqrf, dpotrf, dtrtrs

from mars import _core
from mars.arrays import Floats, Ints
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.spline_equation import ColumnRules, SplineEquation
from mars.splines.charges import INDEPENDENT, Charges
from mars.splines.complexity import Complexity, gcv
from mars.splines.knots.grid import KnotGrid
from mars.splines.settings import Settings
from mars.stats.design import TINY, Design, row_sum
from mars.stats.glm import fit_linear, null_deviance
from mars.stats.likelihood import Family
from mars.stats.linalg import upper_triangle
from mars.stats.sandwich import ScoreMoments, score_moments
from mars.stats.solvers import LinearFit
from mars.terms import CONSTANT, Term, compile_terms

IN_SPAN = 1e-12  # a column whose square falls by this factor on projection lies in the basis
_TERM_DOF = 4  # the degrees of freedom of a typical term, its search included
_BLOCK_VALUES = 1 << 16  # a cache's worth


class Factored(NamedTuple):
    """Terms, with the Cholesky factor L of their Gram matrix and L⁻¹Bᵀz."""

    terms: tuple[Term, ...]
    factor: Floats
    projections: Floats  # (terms, outputs)

    def solve(self) -> Floats:
        """Return the least-squares coefficients."""
        return dtrtrs(self.factor, self.projections, lower=1, trans=1)[0]

    def first(self, size: int) -> Factored:
        return Factored(self.terms[:size], self.factor[:size, :size], self.projections[:size])

    def take(self, order: Ints) -> Factored:
        """Factor some of the terms, in a new order."""
        terms = [self.terms[m] for m in order.tolist()]
        return triangulated(terms, self.factor[order], self.projections)


def triangulated(terms: Sequence[Term], root: Floats, projections: Floats) -> Factored:
    """Factor the Gram matrix root @ root.T by a QR step, which never forms it."""
    size = len(terms)
    upper = dgeqrf(np.concatenate([root, projections.T]).T, overwrite_a=1)[0][:size]
    upper = upper * np.sign(upper.diagonal())[:, None]
    return Factored(tuple(terms), upper_triangle(upper[:, :size]).T, upper[:, size:])


@dataclass(frozen=True, eq=False)
class Working:
    """What every stage of a fit works on: the rows, their grid, the settings and the family.

    The working rows hold z = (working response - centre) * scale, and the working weights.
    """

    source: Partitioned
    grid: KnotGrid
    settings: Settings
    complexity: Complexity
    family: Family
    count: float  # the sum of the rows' own weights
    importance: Floats  # of each output
    rows: Partitioned
    centre: Floats
    scale: Floats
    weight: float  # the sum of the working weights
    squares: Floats  # the weighted sum of z², for each output
    empty_loss: float  # the approximate deviance of z = 0; less what terms explain, it is theirs
    variance: float | None = None  # of a useless term's gain, unless the loss must estimate it
    fitted: SplineEquation | None = None  # what the likelihood was expanded about
    deviance: float = 0.0  # and its deviance
    labels: bool = False  # as in `Family.are_labels`
    level: float = 1.0  # the scores' variance over the mean deviance, where that is the estimate
    charges: Charges = INDEPENDENT

    @property
    def separated(self) -> bool:
        """Whether classes are fitted so well that the working weights are mere rounding."""
        return self.labels and self.deviance < 1

    @property
    def directions(self) -> dict[int, int]:
        """The way that eta must go along each monotone column: 1 up, -1 down."""
        monotone = self.settings.constraints.monotone
        return {column: self.family.direction() * sign for column, sign in monotone.items()}

    def loss(self, basis: Factored) -> float:
        return self.empty_loss - float(np.vdot(basis.projections, basis.projections))

    def losses(self, basis: Factored) -> Floats:
        """Return the loss of each size. Rounding leaves no digits below 1e-15 of the total."""
        explained = np.vecdot(basis.projections, basis.projections).cumsum()
        return np.maximum(self.empty_loss - explained, 1e-15 * self.squares.sum())

    def score(self, loss: Floats | float, edf: Floats | float) -> Floats:
        """Return what pruning minimises: GCV, or Mallows' Cp for a known noise variance."""
        if self.variance is None:
            return gcv(loss, edf, self.count)
        return np.where(edf < self.count, loss + 2 * self.variance * edf, np.inf) / self.count

    def noise(self, loss: float, edf: float) -> float:
        """Return the noise variance, which a fit's loss estimates unless it is known."""
        return self.variance or self.level * loss / max(self.count - edf, self.count / 4)

    def inflation(self, term: Term) -> float:
        """Return roughly how much more chance gives this term than on independent rows."""
        return self.level * self.charges.inflation(term)

    def coefs(self, basis: Factored) -> Floats:
        coefs = basis.solve() / self.scale
        coefs[0] += self.centre
        return coefs

    def design(self, terms: Sequence[Term]) -> Design:
        return spline_design(self.source, terms, self.grid.rules)

    def residuals(self, basis: Factored) -> Partitioned:
        """Return the working rows with the residuals of this basis as y."""
        equation = unbounded(basis.terms, basis.solve(), self.grid.rules)
        return self.rows.map(lambda part: part._replace(y=part.y - equation.evaluate(part.matrix)))

    def sums(self, terms: Sequence[Term]) -> tuple[Floats, Floats]:
        """Return BᵀWB and BᵀWz."""
        products, size = gram_matrix(self.rows, terms, self.grid.rules), len(terms)
        return products[:size, :size], products[:size, size:]

    def factorise(self, terms: Sequence[Term]) -> Factored:
        if len(terms) == 1 and self.family.least_squares:
            return Factored((CONSTANT,), np.sqrt([[self.weight]]), np.zeros((1, len(self.scale))))
        return factorise(terms, *self.sums(terms))

    def deviance_of(self, terms: Sequence[Term], coefs: Floats, family: Family) -> Floats:
        """Return each output's deviance on the source rows."""
        equation = unbounded(terms, coefs, self.grid.rules)
        return self.source.total(partial(_deviance, equation, family))[0]

    def null_deviance(self, family: Family) -> Floats:
        """Return the deviance of this fit of a constant, under the shapes of another fit."""
        if family.takes_censored:  # whose best constant moves with the scale
            return null_deviance(self.source, family)
        return self.deviance_of([CONSTANT], cast(SplineEquation, self.fitted).coefs, family)

    def deviance_like(self, other: Working) -> float:
        """Return this fit's deviance under the other's shapes and scale, for comparison."""
        if self.fitted is None or (not self.family.free_shapes and len(self.scale) == 1):
            return self.deviance
        (deviance,) = self.source.total(partial(_deviance, self.fitted, other.family))
        return float(deviance @ other.scale**2)

    def restarted(self, rows: Partitioned | None = None, family: Family | None = None) -> Working:
        """Return the same problem at the best constant, on other rows or under another family."""
        rows, family = rows or self.source, family or self.family
        return start_working(rows, self.grid, family, self.settings, self.charges)

    def refit(self, terms: Sequence[Term], start: Floats | None, slack: float = 1.0) -> Working:
        """Fit the likelihood on these terms, to within `slack` of deviance, and expand it there."""
        start = start if len(terms) > 1 else None  # a wild start can strand it on a plateau
        fit = fit_linear(self.design(terms), self.family, start=start, tol=slack, max_iter=10)
        return self.about(terms, fit)

    def extend(self, basis: Factored, slack: float = 1.0) -> Working:
        """Refit on a basis that begins with the fitted terms, and never end up worse."""
        start = self.coefs(basis)
        found = self.refit(basis.terms, start, slack)
        if self.fitted is None or found.deviance_like(self) <= self.deviance + slack:
            return found
        known = dict(zip((CONSTANT, *self.fitted.terms), self.fitted.coefs, strict=True))
        start = np.array([known.get(term, 0 * start[0]) for term in basis.terms])
        return self.refit(basis.terms, start, slack)

    def about(self, terms: Sequence[Term], fit: LinearFit) -> Working:
        """Expand the likelihood about a fit of these terms."""
        family = fit.family
        noise = family.score_variance(fit.dispersion)
        scale = np.sqrt(self.importance * noise.mean() / noise)
        equation = unbounded(terms, fit.coefs, self.grid.rules)
        # The first fit is the constant. Squares about it keep their digits under any offset in y.
        centre = fit.coefs[0] if self.fitted is None else self.centre
        rows = self.source.map(partial(_expanded, equation, family, centre, scale))
        sums = partial(_expanded_sums, equation, centre, scale)
        squares, *fields = rows.total(sums)
        moments, deviance = ScoreMoments(*fields), float(fit.deviance @ scale**2)
        if not moments.information > 0:
            raise ValueError(
                f"The best {family.name} fit to y is zero, which the {family.link.name} link "
                "cannot reach. If y is mostly zeros, use link='identity' or family='tweedie'."
            )
        variance, level = None, 1.0
        if family.has_dispersion and not family.shapes:
            level = max(moments.variance * self.count / max(deviance, TINY), 1.0)
        else:
            size, outputs = moments.observations, len(scale)
            nominal = float(noise.mean() * self.importance.sum())
            nominal *= family.free_outputs(outputs) / outputs
            if family.weights_are_trials and not self.labels and self.count <= size:
                nominal = 1e-12  # proportions without trials have no known scale
            dof = size if self.labels else max(size - len(terms), size / 4)
            variance = max(nominal, moments.variance * size / dof)
            if "scale" in family.free_shapes:  # which shrinks with each term that fits noise
                variance *= size / max(size - _TERM_DOF * len(terms), size / 4)
        return replace(
            self,
            family=family,
            rows=rows,
            centre=centre,
            scale=scale,
            weight=moments.information,
            level=level,
            squares=squares,
            empty_loss=deviance + squares.sum() - moments.pearson,
            variance=variance,
            fitted=equation,
            deviance=deviance,
        )


def unbounded(terms: Sequence[Term], coefs: Floats, rules: ColumnRules) -> SplineEquation:
    """Return the equation of terms that start with the constant."""
    limit = np.full(coefs.shape[1], np.inf)
    return SplineEquation(tuple(terms[1:]), np.ascontiguousarray(coefs), rules, -limit, limit)


def start_working(
    rows: Partitioned,
    grid: KnotGrid,
    family: Family,
    settings: Settings,
    charges: Charges = INDEPENDENT,
) -> Working:
    """Return the problem at the best constant."""
    count, total = rows.total(lambda p: (p.total_weight, row_sum(_target(p), p.weight)))
    centre = total / count
    scale = np.ones(len(centre))
    importance = scale if settings.response_weights is None else settings.response_weights
    # A robust scale shrinks as the fit nears the rows, so there only the pole at C = N stops it.
    classes = 1 + family.joint_outputs(len(centre))
    complexity = Complexity(grid, settings, classes, tapers=not family.weighs_by_residual)
    given = rows, grid, settings, complexity, family, count, importance
    if not family.least_squares:
        labels = all(rows.gather(family.are_labels))
        blank = Working(*given, rows, centre, scale, 0, scale, 0, labels=labels, charges=charges)
        return blank.refit([CONSTANT], None, slack=1e-3)
    centred = rows.map(lambda p: p._replace(y=np.subtract(_target(p), centre, order="C")))
    (squares,) = centred.total(lambda p: (row_sum(p.y * p.y, p.weight),))
    # Rounding the mean leaves a constant response with a trace of variance.
    varies = squares > count * (1e-14 * centre) ** 2
    if len(centre) > 1 and varies.any():
        # Each response counts by its importance, whatever its units.
        typical = squares[varies].mean()
        scale = np.sqrt(
            np.maximum(importance, 1e-30) * typical / np.where(varies, squares, typical)
        )
        centred = centred.map(lambda p: p._replace(y=p.y * scale))
    squares = squares * scale**2 * varies
    return Working(
        *given, centred, centre, scale, count, squares, float(squares.sum()), charges=charges
    )


def factorise(terms: Sequence[Term], gram: Floats, moments: Floats) -> Factored:
    """Factor the Gram matrix, leaving out each term that lies in the span of those before it."""
    while True:
        factor, failed = dpotrf(gram, lower=1)
        weak = ~(factor.diagonal() ** 2 > 0.1 * IN_SPAN * gram.diagonal())
        if failed:
            weak[failed - 1] = True
        elif not weak.any():
            return Factored(tuple(terms), factor, dtrtrs(factor, moments, lower=1)[0])
        kept = np.delete(np.arange(len(terms)), weak.argmax()).tolist()
        terms, gram, moments = [terms[m] for m in kept], gram[np.ix_(kept, kept)], moments[kept]


def _target(part: Rows) -> Floats:
    return part.y if part.offset is None else part.y - part.offset[:, None]


def _expanded(
    equation: SplineEquation, family: Family, centre: Floats, scale: Floats, part: Rows
) -> Rows:
    eta = equation.evaluate(part.matrix)
    weight, step = family.working_residuals(part.with_offset(eta), part)
    z = np.multiply(eta - centre + step, scale, order="C")
    return part._replace(y=z, weight=weight, offset=None)


def _expanded_sums(equation: SplineEquation, centre: Floats, scale: Floats, part: Rows) -> tuple:
    residual = part.y - (equation.evaluate(part.matrix) - centre) * scale
    return row_sum(part.y * part.y, part.weight), *score_moments(part._replace(y=residual))


def _deviance(equation: SplineEquation, family: Family, part: Rows) -> tuple:
    return (family.deviance(part.with_offset(equation.evaluate(part.matrix)), part),)


def spline_design(rows: Partitioned, terms: Sequence[Term], rules: ColumnRules) -> Design:
    return Design(rows, partial(_blocks, terms, rules), partial(_terms_gram, terms, rules))


def _terms_gram(terms: Sequence[Term], rules: ColumnRules, part: Rows) -> Floats:
    weight = None if part.weight is None else np.ascontiguousarray(part.weight)
    table, no_response = _core.Table(part.matrix, rules.table), np.zeros((len(part.y), 1))
    return compile_terms(terms).gram(table, weight, no_response)[:-1, :-1]


def _blocks(terms: Sequence[Term], rules: ColumnRules, part: Rows) -> Iterator[Rows]:
    basis, table = compile_terms(terms), _core.Table(part.matrix, rules.table)
    step = max(_BLOCK_VALUES // len(terms), 1024)
    for start in range(0, len(part.y), step):
        block = part.take(slice(start, start + step))
        yield Rows(basis.evaluate(table, start, len(block.y)), *block[1:])


def gram_matrix(rows: Partitioned, terms: Sequence[Term], rules: ColumnRules) -> Floats:
    """Return the weighted Gram matrix of the terms, followed by y."""
    program = b"".join([term.program for term in terms])
    return rows.total(partial(_gram, program, rules.table))[0]


def _gram(program: bytes, rules: Floats, part: Rows) -> tuple[Floats]:
    return (_core.Basis(program).gram(_core.Table(part.matrix, rules), part.weight, part.y),)
