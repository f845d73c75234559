"""Multivariate adaptive regression splines for class labels."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from mars.arrays import Floats
from mars.estimators.splines import SplineEstimator
from mars.model import Model
from mars.splines.rows import Part
from mars.stats.families import Binomial, Family, Multinomial
from mars.tables import check_weights, encode_labels

_MOST_CLASSES = 100


class MARSClassifier(ClassifierMixin, SplineEstimator):
    """Logistic or multinomial regression on adaptive splines."""

    def __init__(
        self,
        max_degree: int = 2,
        max_terms: int | str = "auto",
        max_final_terms: int | None = None,
        search: str = "penalized",
        penalty: float | str = "auto",
        max_knots: int | str | None = "auto",
        minspan: int | str = "auto",
        endspan: int | str = "auto",
        pruning: str = "gcv",
        n_jobs: int | None = -1,
        verbose: int = 0,
        *,
        class_weight: Any = None,
        prior: str | None = "auto",
        cv: Any = 5,
        categorical_features: Any = None,
        weight_type: str = "relative",
        extrapolation: Any = "bounded",
        n_bags: int = 1,
        random_state: Any = 0,
        hierarchy: bool = False,
        linear_features: Any = None,
        monotonic_cst: Any = None,
        cyclic_features: Any = None,
        knots: Any = None,
        interaction_cst: Any = None,
        forbidden_interactions: Any = None,
        forced_terms: Any = None,
        new_variable_penalty: float = 0.0,
        smooth: bool = False,
    ) -> None:
        self.max_degree = max_degree
        self.max_terms = max_terms
        self.max_final_terms = max_final_terms
        self.search = search
        self.penalty = penalty
        self.max_knots = max_knots
        self.minspan = minspan
        self.endspan = endspan
        self.pruning = pruning
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.class_weight = class_weight
        self.prior = prior
        self.cv = cv
        self.categorical_features = categorical_features
        self.weight_type = weight_type
        self.extrapolation = extrapolation
        self.n_bags = n_bags
        self.random_state = random_state
        self.hierarchy = hierarchy
        self.linear_features = linear_features
        self.monotonic_cst = monotonic_cst
        self.cyclic_features = cyclic_features
        self.knots = knots
        self.interaction_cst = interaction_cst
        self.forbidden_interactions = forbidden_interactions
        self.forced_terms = forced_terms
        self.new_variable_penalty = new_variable_penalty
        self.smooth = smooth

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, groups: Any = None
    ) -> Self:
        """Find the terms and their coefficients.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        y : array of shape (rows,)
            Labels of any type.
        sample_weight : array of shape (rows,), optional
            See `weight_type`.
        offset : array of shape (rows,), optional
            Added to the log odds of the second of two classes.
        groups : array of shape (rows,), optional
            For the splitter in `cv`.
        """
        schema, matrix = self._read_table(X)
        classes, codes = encode_labels(y, len(matrix))
        weight = check_weights(sample_weight, len(codes), self.weight_type)
        counts = weight if self.weight_type == "frequency" else None
        totals = np.bincount(codes, weight)
        if self.class_weight is not None:
            weight = self._class_factors(classes, totals)[codes] * (1 if weight is None else weight)
            weight = check_weights(weight, len(codes))
            if counts is not None:
                weight *= counts[weight > 0].sum() / weight.sum()
        present = np.flatnonzero(totals)
        family = _family_for(len(present), offset)
        indicators = codes[:, None] == (present[1:] if len(present) == 2 else present)
        self._fit_part(
            X,
            schema,
            Part(matrix, indicators.astype(float), weight, counts),
            lambda _: [family],
            offset=offset,
            groups=groups,
            classes=tuple(classes[present].tolist()),
        )
        self.classes_ = classes[present]
        return self

    def _class_factors(self, classes: np.ndarray, totals: Floats) -> Floats:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, np.inf)
        if not isinstance(self.class_weight, dict):
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict; got {self.class_weight!r}."
            )
        labels = classes.tolist()
        strangers = [label for label in self.class_weight if label not in labels]
        if strangers and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {strangers!r}, but the classes are {labels!r}.")
        factors = np.array([self.class_weight.get(label, 1.0) for label in labels], dtype=float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative: {self.class_weight!r}.")
        return factors

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each row's most probable class."""
        self._fitted_model()
        return self._predict_with(_likeliest_class, X, offset, classes=self.classes_)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the probability of each of `classes_`, shape (rows, classes)."""
        return self._predict_with(Model.probabilities, X, offset)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Return the log odds of the second of two classes, or a score for each of more."""
        return self._predict_with(Model.linear_predictor, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the share of rows whose class is predicted."""
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _output_names(self, family: Family) -> Sequence[str]:
        if len(self.classes_) == 2:
            return [f"log odds of {self.classes_[1]}"]
        return [f"softmax score of {label}" for label in self.classes_]


def _family_for(classes: int, offset: Any) -> Family:
    if classes < 2:
        raise ValueError("y holds only one class, but a classifier needs at least two.")
    if classes > _MOST_CLASSES:
        raise ValueError(
            f"y holds {classes} classes, and the limit is {_MOST_CLASSES}. Merge the rare ones, "
            "or use MARSRegressor if y is a number."
        )
    if classes > 2 and offset is not None:
        raise ValueError("An offset needs two classes: added to each of more, it would cancel.")
    return Binomial() if classes == 2 else Multinomial()


def _likeliest_class(model: Model, matrix: Floats, offset: Any, classes: np.ndarray) -> np.ndarray:
    scores = model.linear_predictor(matrix, offset)
    return classes[(scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)]
