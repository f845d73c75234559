"""The immutable description of a fitted model, behind prediction, printing, export and saving."""

from dataclasses import dataclass
from typing import Any, Protocol

from mars.arrays import Floats
from mars.expressions.node import Node
from mars.stats.families import Family
from mars.tables import Schema


class Equation(Protocol):
    """A function of the encoded table, on the link scale, with one output per response."""

    def evaluate(self, matrix: Floats) -> Floats:
        """Return shape (rows, outputs)."""

    def jacobian(self, matrix: Floats) -> Floats:
        """Return the derivatives of an output by its parameters, shape (rows, parameters)."""

    def expressions(self) -> tuple[Node, ...]:
        """Return one tree per output that equals `evaluate`, bounds and missing values included."""


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    equation: Equation
    family: Family
    dispersion: Floats  # (outputs,), for a row of average weight
    covariance: Floats  # (outputs, parameters, parameters), of the posterior
    residual_dof: float
    spread: Equation | None = None  # the log of each row's factor on the noise's standard deviation
    classes: tuple[Any, ...] | None = None  # two classes have one output, more have one each
    has_offset: bool = False
    flat: bool = True  # the response was one-dimensional, so predictions are
