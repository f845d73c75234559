"""One view of the package's estimators and of other scikit-learn ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mars.arrays import Floats
from mars.expressions.node import walk
from mars.model import Model
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.stats.distributions import Categorical
from mars.stats.evidence import noise_cost
from mars.stats.families import Family, Gaussian, Laplace, StudentT, Tobit
from mars.terms import used_columns


@dataclass(frozen=True, eq=False)
class Member:
    """A fitted estimator. A regressor from outside the package is given a noise model."""

    estimator: Any
    noise: Family | None = None
    dispersion: float = 1.0

    @property
    def model(self) -> Model | None:
        model = getattr(self.estimator, "model_", None)
        return model if isinstance(model, Model) else None

    @property
    def family(self) -> Family | None:
        return self.model.family if self.model else self.noise

    @property
    def size(self) -> float:
        """The number of fitted parameters, if that is known."""
        if self.model:
            if isinstance(equation := self.model.equation, SplineEquation):
                uses = np.count_nonzero(equation.coefs[1:], axis=1)
                own = len(equation.floor) + uses @ [term.size for term in equation.terms]
                own += max(len(self.model.family.thresholds) - 1, 0)  # one is the intercept
                return float(own + self.model.schema.weights(used_columns(equation.terms)))
            return float(np.prod(self.model.covariance.shape[:2]))
        if not hasattr(self.estimator, "coef_"):
            return np.nan
        numbers = self.estimator.coef_, getattr(self.estimator, "intercept_", 0)
        return float(sum(map(np.count_nonzero, numbers)))

    @property
    def nodes(self) -> float:
        """The length of a formula, which also counts what has no parameter."""
        tree = getattr(self.model.equation, "tree", None) if self.model else None
        return np.nan if tree is None else float(len(list(walk(tree))))

    @property
    def hypothesis(self) -> str:
        if self.family is None:
            return "classes"
        return self.family.name + " residuals" * (self.model is None)

    @property
    def optimism(self) -> float:
        """The nats by which the rows that chose a front's member flatter it when held out."""
        return getattr(self.estimator._fitted(), "optimism", 0.0) if self.model else 0.0

    def predict(self, X: Any, offset: Any = None) -> Floats:
        return np.ravel(self.estimator.predict(X, **self._options(offset=offset)))

    def distribution(
        self, X: Any, offset: Any = None, trials: Any = None, weight: Any = None
    ) -> Any:
        options = self._options(offset=offset, trials=trials)
        if self.model:
            errors = self.model.errors
            if errors and errors.weighting.typical != 1:  # its fit saw noise fall with the weight
                options["weight"] = weight
            # A response given as one column must give the same shapes as a flat one.
            matrix = self.model.schema.encode(X)
            return replace(self.model, flat=True).distribution(matrix, **options)
        if is_classifier(self.estimator):
            classes = tuple(self.estimator.classes_.tolist())
            return Categorical(self.estimator.predict_proba(X), classes)
        return self.around(self.predict(X))

    def around(self, prediction: Floats) -> Any:
        """Return the noise model about a prediction."""
        assert self.noise is not None
        return self.noise.predictive(np.asarray(prediction, float), self.dispersion, 0.0, np.inf)

    def with_noise(self, prediction: Floats, rows: Rows) -> Member:
        """Give the member the most probable noise model for its held-out residuals."""
        if rows.weight is not None:
            rows = rows._replace(weight=rows.weight / rows.weight[rows.weight > 0].mean())
        count = rows.total_weight
        kinds: Any = (Gaussian, Laplace, StudentT) if rows.censored is None else (Tobit,)
        family = max(
            (kind().refit(prediction, rows) for kind in kinds),
            key=lambda f: f.log_likelihood(prediction, rows) - noise_cost(f, count),
        )
        dispersion = family.dispersion(family.deviance(prediction, rows), count)
        return Member(self.estimator, family, float(dispersion))

    def _options(self, **given: Any) -> dict[str, Any]:
        options = {name: value for name, value in given.items() if value is not None}
        if options and not self.model:
            raise ValueError(f"{type(self.estimator).__name__} takes no {' or '.join(options)}.")
        return options
