"""One hypothesis of the noise: its own search, and exact fits of structures under it."""

import math
import time
from typing import NamedTuple

import numpy as np

from mars._evaluate import Program
from mars.arrays import Floats
from mars.expressions.equation import FormulaEquation, compile_tree
from mars.expressions.node import Node
from mars.rows import Rows
from mars.stats.families import Family
from mars.symbolic.fitting import Estimate, UndefinedError, estimate
from mars.symbolic.grammar import Grammar
from mars.symbolic.pool import Candidate
from mars.symbolic.search import Search
from mars.symbolic.starts import approach
from mars.symbolic.trees import to_tree


class FittedFormula(NamedTuple):
    """A formula with its exact fit under one family."""

    tree: Node
    program: Program
    size: int
    cost: float  # minus the log of the prior on its structure
    pole_cost: float
    estimate: Estimate
    charge: float = 0.0  # for uneven or dependent noise, relative to the best formula's

    @property
    def log_posterior(self) -> float:
        return self.estimate.log_evidence - self.cost - self.pole_cost - self.charge

    @property
    def price(self) -> float:
        """The nats that chance could gain on independent rows; a parameter counts one."""
        return self.cost + len(self.estimate.params)

    @property
    def choices(self) -> int:
        """The elements that the search picked, beside the parameters that were fitted."""
        return max(self.size - len(self.estimate.params), 0)

    @property
    def equation(self) -> FormulaEquation:
        """The formula, with no names for its parameters."""
        return FormulaEquation(self.tree, self.estimate.params, ())


class Hypothesis:
    def __init__(self, family: Family, grammar: Grammar, shares_scale: bool) -> None:
        self.family, self.grammar = family, grammar
        self.shares_scale = shares_scale  # all hypotheses have one link, so parameters carry over
        self.search: Search | None = None
        self.best: FittedFormula | None = None
        self.fits: dict[int, FittedFormula | None] = {}  # by shape, on the search's present rows
        self.turns = 0
        self.seconds_per_row = 0.0  # of an exact fit

    @property
    def log_posterior(self) -> float:
        return self.best.log_posterior if self.best else -math.inf

    def leaders(self) -> list[Candidate]:
        return self.search.pool.ranked() if self.search else []

    def closest(self, count: int) -> list[Candidate]:
        members = self.search.pool.members() if self.search else []
        return sorted(members, key=lambda candidate: candidate.score)[:count]

    def working(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return the least-squares problem that mimics the likelihood near the best model."""
        if self.best is None:
            return self.family.working_response(rows)
        output = self.best.program.evaluate(rows.matrix, self.best.estimate.params)
        return self.best.estimate.family.working_response(rows, output)

    def evaluate(self, candidate: Candidate, rows: Rows) -> None:
        shape, started = candidate.fit.measure.shape, time.perf_counter()
        if shape not in self.fits:
            self.fits[shape] = self.fit(candidate, rows, 1e-2)
            seconds = (time.perf_counter() - started) / len(rows.y)
            self.seconds_per_row = (self.seconds_per_row + seconds) / 2 if self.best else seconds
            fits = filter(None, self.fits.values())
            self.best = max(fits, key=lambda fit: fit.log_posterior, default=None)

    def fit(self, candidate: Candidate, sample: Rows, tolerance: float) -> FittedFormula | None:
        tree, values = to_tree(candidate.fit.form, self.grammar)
        program, start = compile_tree(tree, len(values)), np.array(values)
        try:
            with np.errstate(all="ignore"):
                if not self.shares_scale:
                    start = approach(tree, start, sample, self.family)
                found = estimate(program, start, sample, self.family, tolerance=tolerance)
        except UndefinedError, np.linalg.LinAlgError:
            return None
        if not math.isfinite(found.log_evidence):
            return None
        pole_cost = candidate.pole_share * sample.total_weight
        return FittedFormula(tree, program, candidate.size, candidate.cost, pole_cost, found)
