"""Multivariate adaptive regression splines for class labels."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from mars.arrays import Floats, Ints
from mars.estimators.parameters.docs import documented
from mars.estimators.parameters.order import pinned_order, read_order
from mars.estimators.splines import SplineEstimator
from mars.model import Model
from mars.partitioned import Partitioned
from mars.reading import Description, computed, read_rows, refuse_many_classes, with_unit_weights
from mars.rows import Rows
from mars.splines.classes.fit import fit_classes
from mars.splines.classes.ordered import with_threshold_errors, without_intercept
from mars.splines.result import SplineFit
from mars.splines.settings import Settings
from mars.stats.families import ClassFamily, Family, for_classes
from mars.stats.ordinal import Ordinal
from mars.tables import Schema


@documented
class MARSClassifier(ClassifierMixin, SplineEstimator):
    """Logistic, multinomial or ordinal regression on adaptive splines.

    The terms are those of `MARSRegressor`, chosen by the likelihood of the labels. Two classes get
    one equation, for the log odds. More get one each, with only the terms that the class needs,
    unless they are ordered: then one equation is cut by thresholds.

    Parameters
    ----------
    {search_parameters}
    class_weight : dict or "balanced", optional
        A factor on the weights of each label's rows. "balanced" gives every class the same total.
    ordered : "auto", bool or list, default="auto"
        Whether three classes or more get the proportional-odds model, in which
        P(y <= k) = logistic(thresholds_[k] - eta). "auto" is so if y is an ordered category. True
        also takes other labels, in their sorted order. A list gives the labels from the lowest up.
    {model_parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels, whatever their order. The columns of `predict_proba` follow them.
    class_order_ : ndarray of shape (classes,), or None
        For ordered classes, the labels from the lowest to the highest.
    thresholds_ : ndarray of shape (classes - 1,), or None
        For ordered classes, the cut points along `class_order_`. They take the place of the
        intercept, which is 0.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mars import MARSClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> MARSClassifier().fit(X, y).predict_proba(X).shape
    (150, 3)
    """

    def __init__(
        self,
        max_degree: int | str = "auto",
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
        ordered: Any = "auto",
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
        dependence: str | int | None = "auto",
    ) -> None:
        self._keep_parameters(locals())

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
            Added to the log odds of the second of two classes, or to the eta of ordered ones.
        groups : array of shape (rows,), optional
            The subject, site or other group of each row. Rows of a group may err together, and the
            model is for new groups. An integer `cv` splits by them.
        """
        return self._fit(Rows(X, y, sample_weight, offset=offset, cluster=groups))

    def _read(self, given: Rows, **options: Any) -> tuple[Partitioned, Description]:
        rows, about = read_rows(given, self.weight_type, "labels", **options)
        classes: Any = about.classes
        (totals,) = rows.total(lambda part: (np.bincount(part.y, part.weight, len(classes)),))
        present = np.flatnonzero(totals)
        if len(present) < 2:
            raise ValueError("y holds only one class, but a classifier needs at least two.")
        refuse_many_classes(len(present))
        order = read_order(self.ordered, given.y, classes[present])
        family = Ordinal(order=order) if order and len(order) > 2 else for_classes(len(present))
        if given.offset is not None and family.encode(present, present).shape[1] > 1:
            raise ValueError(
                "An offset needs two classes, or ordered ones: added to each of more, it would "
                "cancel."
            )
        factors = None if self.class_weight is None else self._class_factors(classes, totals)
        rows = rows.map(partial(_indicated, family, present, factors))
        about = about._replace(classes=classes[present], class_family=family)
        return rows if factors is None else with_unit_weights(rows)[0], about

    def _families(self, rows: Partitioned, about: Any) -> tuple[Sequence[Family], Floats | None]:
        return [about.class_family], None

    def _search(
        self, rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
    ) -> SplineFit:
        (outputs, *_) = rows.gather(lambda part: part.y.shape[1])
        if outputs > 1 and not settings.classic:
            return fit_classes(rows, schema, settings)
        found = super()._search(rows, schema, families, settings)
        return with_threshold_errors(found, rows) if found.model.family.thresholds else found

    def _adopt(self, result: Any) -> Self:
        return super()._adopt(without_intercept(result))

    def _attributes(self, result: SplineFit) -> dict[str, Any]:
        attributes = super()._attributes(result) | {"class_order_": None, "thresholds_": None}
        if thresholds := result.model.family.thresholds:
            order = attributes["classes_"][list(result.model.ordinal_family.order)]
            attributes |= {"class_order_": order, "thresholds_": np.array(thresholds)}
        return attributes

    def _pin_order(self, y: Any) -> None:
        """Keep the order that y declares for later fits to its plain labels."""
        self.ordered: Any = pinned_order(self.ordered, y)

    def _class_factors(self, classes: np.ndarray, totals: Floats) -> Floats:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, np.inf)
        if not isinstance(self.class_weight, dict):
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict; got {self.class_weight!r}."
            )
        labels = classes.tolist()
        unknown = [label for label in self.class_weight if label not in labels]
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown!r}, but the classes are {labels!r}.")
        factors = np.array([self.class_weight.get(label, 1.0) for label in labels], dtype=float)
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and not negative: {self.class_weight!r}."
            )
        return factors

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """Return each row's most probable class."""
        self._fitted()
        return self._predict_with(_likeliest_class, X, offset, classes=self.classes_)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the probability of each of `classes_`, shape (rows, classes)."""
        return self._predict_with(Model.probabilities, X, offset)

    def decision_function(self, X: Any, offset: Any = None) -> Floats:
        """Return the log odds of the second of two classes, or a score for each of more.

        The greatest score is that of the predicted class. Ordered classes get their log
        probabilities: their one equation is `linear_predictor`.
        """
        return self._predict_with(_class_scores, X, offset)

    def linear_predictor(self, X: Any, offset: Any = None) -> Floats:
        """Return eta, the value of the equation. For ordered classes it is the latent score."""
        return self._predict_with(Model.linear_predictor, X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return the share of rows whose class is predicted."""
        y, predicted, sample_weight = computed(y, self.predict(X, offset), sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def _output_names(self) -> Sequence[str]:
        subject = f"{self.response_names_[0]} being " if self.response_names_ else ""
        if len(self.classes_) == 2:
            return [f"log odds of {subject}{self.classes_[1]}"]
        if self.model_.family.thresholds:
            return [f"latent score of {self.response_names_[0] if self.response_names_ else 'y'}"]
        return [f"softmax score of {subject}{label}" for label in self.classes_]


def _indicated(family: ClassFamily, present: Ints, factors: Floats | None, part: Rows) -> Rows:
    """Turn the codes into the family's response, and weight the classes."""
    weight = part.weight
    if factors is not None:
        weight = factors[part.y] * (1 if weight is None else weight)
    return part._replace(y=family.encode(part.y, present), weight=weight)


def _class_scores(model: Model, matrix: Floats, offset: Any) -> Floats:
    return model.class_family.scores(model.linear_predictor(matrix, offset))


def _likeliest_class(model: Model, matrix: Floats, offset: Any, classes: np.ndarray) -> np.ndarray:
    return classes[model.likeliest(matrix, offset)]
