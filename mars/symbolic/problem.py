"""Fitting and scoring forms on a weighted least-squares problem."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from mars._evaluate import Program
from mars.arrays import Floats
from mars.rows import Rows
from mars.symbolic.coding import Coder
from mars.symbolic.form import ONE, Factors, Form
from mars.symbolic.grammar import DIVIDES, Measure
from mars.symbolic.paths import Slot, slots
from mars.symbolic.simplify import simplify
from mars.threads import INLINE, Workers

_QUICK_ROWS = 128  # one block of the kernel
_SCREEN_ROWS = 256  # enough to rank features, which are then fitted to all rows
_PROBES = 128  # points of each kind at which to look for poles
_INNER_POLE, _OUTER_POLE = 0.5, 0.08  # nats a row: a pole among the data does more harm
_THREADED_ROWS = 4000  # with fewer, a fit is too brief to hand to another thread


class OutOfBudgetError(Exception):
    """Ends a stage of the search, wherever it is."""


@dataclass
class Budget:
    """Counts the fits made, up to a limit and a deadline on `time.perf_counter`."""

    limit: float = math.inf
    deadline: float = math.inf
    used: int = 0

    def check_time(self) -> None:
        if time.perf_counter() >= self.deadline:
            raise OutOfBudgetError

    def spend(self) -> None:
        if self.used >= self.limit:
            raise OutOfBudgetError
        self.used += 1


class Setting(NamedTuple):
    """What the problems of one search share."""

    coder: Coder
    probes: Floats  # from `probe_points`, widened
    budget: Budget
    workers: Workers

    def workers_for(self, rows: Rows) -> Workers:
        return self.workers if len(rows.y) >= _THREADED_ROWS else INLINE


class WeightedRows(NamedTuple):
    """The leading arguments of `Program.fit`."""

    matrix: Floats
    y: Floats
    roots: Floats  # of the weights

    def head(self, count: int) -> WeightedRows:
        return WeightedRows(*(np.asfortranarray(field[:count]) for field in self))


class Fit(NamedTuple):
    """A form at its best parameters. `params` and `gram` are in the coder's terms."""

    form: Form
    measure: Measure
    program: Program
    params: Floats
    gram: Floats
    rss: float


class Posterior(NamedTuple):
    """Laplace's approximation, with each parameter in units of its prior's width."""

    slots: list[Slot]
    widths: Floats
    factor: Floats  # the lower Cholesky factor of the precision

    def covariance(self) -> Floats:
        inverse = dtrtri(self.factor, lower=1)[0] * self.widths
        return inverse.T @ inverse

    def occam_cost(self) -> float:
        """Return -log of the Occam factor, ½ log det(precision), at ≥ 1 nat a parameter."""
        return sum([max(math.log(d), 1) for d in self.factor.diagonal().tolist()])


RssLimit = Callable[[int], float]  # the RSS that a form of a given size must be below
_Prepared = tuple[Form, Measure, Program, Floats]


class Problem:
    """Minimising Σ (roots·(y - form))², with a working response y and root weights.

    The rows are in random order, so that the first few are a fair sample of them all.
    """

    def __init__(self, setting: Setting, rows: Rows, y: Floats, roots: Floats) -> None:
        self.coder, self.probes, self.budget, _ = setting
        self.grammar, self.workers = setting.coder.grammar, setting.workers_for(rows)
        self.n = rows.total_weight
        self.rows = WeightedRows(self.coder.widen(rows.matrix), y, roots)
        self.quick, self.screen = self.rows.head(_QUICK_ROWS), self.rows.head(_SCREEN_ROWS)
        # Smaller relative errors are rounding, and earn no evidence.
        single = (y == y.astype(np.float32)).all() and (y * 1024 % 1).any()
        resolution = 2e-7 if single else 1e-12
        self.least_rss = resolution**2 * float(np.sum((y * roots) ** 2)) + 1e-300
        self.largest = float(np.abs(y).max())
        self.tolerance = 0.1 / self.n  # a twentieth of a nat
        self.size_limit = self.grammar.max_size + 15
        self.seen: set[int] = set()

    def values(self, form: Form) -> Floats:
        """Return the form's values on the screening rows."""
        program, params = self.coder.encode(form)
        return program.evaluate(self.screen.matrix, params)

    def product(self, factors: Factors) -> Floats:
        return self.values(((ONE, factors),))

    def fit(self, form: Form, again: bool = False) -> Fit | None:
        """Fit a form, unless it is undefined, or was tried and is not wanted `again`."""
        prepared = self._prepare(form, again)
        return self._solve(prepared, lambda size: math.inf) if prepared else None

    def fit_all(self, forms: Iterable[Form], limit: RssLimit, again: bool) -> list[Fit]:
        """Fit the forms that are new, and return those whose RSS is below `limit`."""
        prepared = [item for form in forms if (item := self._prepare(form, again))]
        return list(filter(None, self.workers.map(lambda item: self._solve(item, limit), prepared)))

    def _prepare(self, form: Form, again: bool) -> _Prepared | None:
        try:
            form = simplify(form, self.grammar)
            measure = self.grammar.measure(form)
            # A model may pass the size limit for a while, until its exponents are snapped.
            if (measure.start in self.seen and not again) or measure.size > self.size_limit:
                return None
            self.budget.spend()
            self.seen.add(measure.start)
            program, params = self.coder.encode(form)
        except ArithmeticError, ValueError:  # a number overflowed, or became NaN
            return None
        return (form, measure, program, params) if len(params) <= max(self.n - 3, 1) else None

    def _solve(self, prepared: _Prepared, rss_limit: RssLimit) -> Fit | None:
        self.budget.check_time()
        form, measure, program, params = prepared
        limit = rss_limit(measure.size)
        share = len(self.quick.y) / len(self.rows.y)
        if share < 0.7 and (limit < math.inf or share < 0.1):
            rss = program.fit(*self.quick, params, 15, 3e-3)
            if not rss < 1.2 * share * limit:
                return None
        gram = np.empty((len(params), len(params)))
        rss = program.fit(*self.rows, params, 20, self.tolerance, gram)
        if not rss < limit:
            return None
        try:
            form = self.coder.decode(form, iter(params.tolist()))
        except OverflowError:
            return None
        return Fit(form, measure, program, params, gram, max(rss, self.least_rss))

    def profile_loss(self, rss: float) -> float:
        """Return minus the Gaussian profile log likelihood, up to a constant."""
        return 0.5 * self.n * math.log(rss)

    def posterior(self, fit: Fit) -> Posterior | None:
        """Take the prior precision α = 1/θ², MacKay's estimate for a well-determined θ."""
        places = list(slots(fit.form))
        widths = np.abs(fit.params)
        for index, slot in enumerate(places):
            if slot.factor is not None:
                widths[index] = max(widths[index], 1)
        precision = fit.gram * widths * widths[:, None] * (max(self.n - len(places), 1) / fit.rss)
        diagonal = precision.reshape(-1)[:: len(places) + 1]
        diagonal += 1 + 1e-13 * diagonal
        factor, failed = dpotrf(precision, lower=1) if places else (precision, 0)
        return None if failed else Posterior(places, widths, factor)

    def pole_share(self, fit: Fit) -> float:
        """Return the cost, per row, of a pole between the rows or elsewhere in their box."""
        program, params = fit.program, fit.params
        if fit.measure.kinds & DIVIDES:  # a divisor may touch zero without crossing it
            sizes = np.abs(program.evaluate(self.probes[: 2 * _PROBES], params))
            if sizes.max() > 5 * max(sizes[:_PROBES].max(), self.largest):
                return _INNER_POLE
        if not program.has_pole(self.probes, params):
            return 0
        return _INNER_POLE if program.has_pole(self.probes[: 2 * _PROBES], params) else _OUTER_POLE


def probe_points(matrix: Floats, box: Floats, rng: np.random.Generator) -> Floats:
    """Return equally many rows, points between rows, and points in and just around the box."""
    extremes = np.union1d(matrix.argmin(axis=0), matrix.argmax(axis=0))
    rows = np.append(extremes, rng.integers(len(matrix), size=_PROBES))[:_PROBES]
    ends = matrix[rng.integers(len(matrix), size=(2, _PROBES))]
    between = ends[0] + (ends[1] - ends[0]) * rng.random((_PROBES, 1))
    margins = np.minimum(0.03 * (box[1] - box[0]), 0.1 * np.abs(box))  # never across zero
    low, high = box[0] - margins[0], box[1] + margins[1]
    shares = rng.uniform(-0.4, 1.4, (_PROBES, matrix.shape[1]))
    return np.vstack([matrix[rows], between, (low + shares * (high - low)).clip(low, high)])
