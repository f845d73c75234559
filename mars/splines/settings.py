"""What a user asked of a spline fit, with columns given by their index."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mars.arrays import Floats
from mars.tables import Column
from mars.terms import Term


@dataclass(frozen=True, eq=False)
class Constraints:
    linear: frozenset[int] = frozenset()
    monotone: Mapping[int, int] = field(default_factory=dict)  # 1 rises, -1 falls
    periods: Mapping[int, float] = field(default_factory=dict)
    knots: Mapping[int, Floats] = field(default_factory=dict)
    allowed: tuple[frozenset[int], ...] | None = None  # an interaction lies within one of these
    forbidden: tuple[frozenset[int], ...] = ()  # and holds at most one column of each of these
    forced: tuple[Term, ...] = ()
    forced_were_found: bool = False  # by another model's search, so they are shrunk as its were
    derived: tuple[Column, ...] = ()  # the columns beyond those of X that the forced terms read
    hierarchy: bool = False

    @property
    def shaped(self) -> set[int]:
        """The columns whose effect has a given shape, which a derived column would not keep."""
        return {*self.linear, *self.monotone, *self.periods, *self.knots}

    @property
    def need_the_identity(self) -> bool:
        """Whether the user has given part of the equation, which another link would bend."""
        return bool(self.linear or self.knots or self.forced or self.hierarchy)

    @property
    def forced_size(self) -> int:
        """The coefficients that a reader sees in the forced terms."""
        return sum(t.size for t in self.forced) + sum(column.weights for column in self.derived)


@dataclass(frozen=True, eq=False)
class Settings:
    """The estimators' parameters of the same names. None stands for "auto"."""

    max_degree: int = 2
    free_degree: bool = False  # "auto", so a second search may raise it
    may_combine: bool = False  # and take ratios and scores, in which any columns may interact
    free_link: bool = False  # and take a log link
    chose_link: bool = False  # it has
    max_terms: int | None = None
    max_final_terms: int | None = None
    classic: bool = False
    penalty: float | None = None
    new_variable_penalty: float = 0.0
    max_knots: float | None = None  # infinite for every observed value
    minspan: int | None = None
    endspan: int | None = None
    pruning: str = "gcv"
    folds: tuple[Any, ...] = ()  # (training rows, held-out rows) for pruning="cv"
    n_folds: int = 0  # if `cv` was a number, so that rows which err together may share a fold
    dependence: int | str | None = None  # a column, or "auto"
    frequencies: bool = False  # weight_type
    weight_unit: float = 1.0  # the user's weight that became 1
    prior: str | None = "auto"  # None leaves the coefficients unshrunk
    noise_groups: int = 1
    response_weights: Floats | None = None
    extrapolation: tuple[str, ...] = ()  # for each column
    smooth: bool = False
    n_bags: int = 1
    barred: tuple[int, ...] = ()  # columns that this bag does without
    seed: int = 0
    verbose: bool = False
    constraints: Constraints = Constraints()
