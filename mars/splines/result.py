"""All that a spline fit leaves behind."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from mars.arrays import Floats
from mars.model import FitResult
from mars.spline_equation import SplineEquation
from mars.splines.columns import ColumnNotes
from mars.splines.paths import PathScores, TermPath
from mars.splines.summary import ColumnSummary
from mars.splines.uncertainty import Uncertainty
from mars.terms import used_columns


@dataclass(frozen=True, eq=False)
class SplineFit(FitResult):
    forward_path: TermPath
    backward_path: TermPath
    stop_reason: str
    gcv: float
    grsq: float
    n_rows: float
    alpha: Floats
    beta: Floats
    family_probabilities: dict[str, float]
    column_summary: ColumnSummary
    feature_stability: Floats | None
    strict_features: tuple[int, ...] = ()
    is_shaped: bool = False
    classes: np.ndarray | None = None
    noise_groups: np.ndarray | None = None
    path_scores: PathScores | None = None  # if the backward path lacks the terms that give them
    uncertainty: Uncertainty | None = None  # of a single equation, as the fit left it
    column_notes: ColumnNotes | None = None

    @property
    def equation(self) -> SplineEquation:
        return cast(SplineEquation, self.model.equation)

    @property
    def covariance(self) -> Floats:
        """That of each output's coefficients, with knots and weights free where that is known."""
        if self.uncertainty is None:
            return self.model.covariance
        own = slice(-len(self.equation.coefs), None)
        return self.uncertainty.covariance[None, own, own]

    @property
    def size(self) -> int:
        """The coefficients that a reader sees, the weights of scores included."""
        return self.equation.size + self.model.schema.weights(used_columns(self.equation.terms))

    @property
    def spread(self) -> SplineEquation | None:
        """The equation behind the uneven noise, if there is any."""
        return None if self.model.spread is None else self.model.spread.root

    @property
    def used_columns(self) -> set[int]:
        """The columns that a prediction or its interval depends on, or that can refuse a row."""
        terms = *self.equation.terms, *(self.spread.terms if self.spread else ())
        timed = self.model.errors.columns if self.model.errors else ()
        read = used_columns(terms)
        return {*self.strict_features, *read, *self.model.schema.sources(read), *timed}

    @property
    def steering_terms(self) -> int:
        """How many terms lie beyond the data, to steer a forecast. They are on neither path."""
        high, last = self.column_summary.high, (t.factors[-1] for t in self.equation.terms)
        return sum(any(f.trend > 0 and x >= high[j] for j, x in f.knots) for f in last)

    @property
    def chosen_size(self) -> int:
        """The model's size on the backward path; with bags or pooled effects, the path's best."""
        if self.feature_stability is None and not (self.model.errors and self.model.errors.levels):
            size = len(self.equation.coefs) - self.steering_terms
            return min(size, len(self.backward_path.rss))
        return int(self.backward_path.gcv.argmin()) + 1

    def _terms_within(self, size: int, path: TermPath) -> int:
        """Return how many of the path's terms make at most so many coefficients."""
        weights = self.model.schema.weights
        counts = range(size, 0, -1)  # beyond the path, they are refused as usual
        return next(k for k in counts if k + weights(used_columns(path.terms[:k])) <= size)

    def with_size(self, size: int, direction: str) -> SplineFit:
        """Return the fit of the first terms of the "forward" or the "backward" path."""
        is_single_fit = self.feature_stability is None and not np.isnan(self.log_evidence)
        if direction == "backward" and size == self.size and is_single_fit:
            return self
        if self.is_shaped:
            raise ValueError(
                "with_size cannot keep a model monotone or smooth: fit again with "
                f"max_final_terms={size}."
            )
        path = self.backward_path if direction == "backward" else self.forward_path
        if size > 0 and self.model.schema.generated:
            size = self._terms_within(size, path)
        if len(path.terms) < size <= len(path.rss):
            raise ValueError(
                f"The {direction} path has kept only {len(path.terms)} terms. The others need "
                "labels or knots which the fitted model does not use, and which were not kept or "
                "not saved. Call with_size before saving. For a similar model, fit again with "
                f"pruning='none' and max_{'final_' * (direction == 'backward')}terms={size}."
            )
        model = path.resized(self.model, self.equation, size, self.rss, self.n_rows)
        return replace(
            self,
            model=model,
            log_evidence=np.nan,
            alpha=np.zeros((size, len(model.dispersion))),
            feature_stability=None,
            path_scores=None,
            uncertainty=None,
            column_notes=None,
            **goodness(self.forward_path, path.rss[size - 1], path.null_loss, path.gcv[size - 1]),
        )


def goodness(path: TermPath, loss: float, null_loss: float, gcv: float) -> dict[str, Any]:
    """Return the loss and GCV, and the share of the constant's that each takes away."""
    null_gcv = path.null_gcv * (null_loss / path.null_loss) if path.null_loss > 0 else 0.0
    rsq = 1 - loss / null_loss if null_loss > 0 else 1.0
    grsq = 1 - gcv / null_gcv if 0 < null_gcv < np.inf else rsq
    return {"rss": float(loss), "gcv": float(gcv), "rsq": float(rsq), "grsq": float(grsq)}
