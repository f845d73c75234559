"""Multivariate adaptive regression splines for a numeric response."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mars.arrays import Floats
from mars.estimators.splines import SplineEstimator
from mars.splines.rows import Part
from mars.stats.families import Family, resolve
from mars.tables import check_target, check_weights

_LARGEST_Y = 1e50


class MARSRegressor(RegressorMixin, SplineEstimator):
    """Multivariate adaptive regression splines."""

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
        family: Any = "gaussian",
        link: str | None = None,
        quantile: float | None = None,
        response_weights: Any = None,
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
        self.family = family
        self.link = link
        self.quantile = quantile
        self.response_weights = response_weights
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
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        noise_groups: Any = None,
    ) -> Self:
        """Find the terms and their coefficients.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        y : array of shape (rows,) or (rows, responses)
        sample_weight : array of shape (rows,), optional
            See `weight_type`. Under the binomial family, the number of trials.
        offset : array of shape (rows,), optional
            Added on the link scale, such as log(exposure).
        groups : array of shape (rows,), optional
            For the splitter in `cv`.
        noise_groups : array of shape (rows,), optional
            Labels of subsamples that each have their own noise level.
        """
        schema, matrix = self._read_table(X)
        y, flat = check_target(y, len(matrix), multi_output=True)
        weight = check_weights(sample_weight, len(y), self.weight_type)
        counts = weight if self.weight_type == "frequency" else None
        if getattr(self.family, "name", self.family) == "binomial":
            weight = check_weights(sample_weight, len(y), "frequency")
        return self._fit_part(
            X,
            schema,
            Part(matrix, y, weight, counts),
            self._families,
            offset=offset,
            groups=groups,
            noise_groups=noise_groups,
            response_weights=self._importance(y.shape[1]),
            flat=flat,
        )

    def _families(self, y: Floats) -> Sequence[Family]:
        size = max(y.max(), -y.min())
        if size and not 1 / _LARGEST_Y < size < _LARGEST_Y:
            raise ValueError(
                f"The largest size in y is {size:g}, but it must lie between {1 / _LARGEST_Y:g} "
                f"and {_LARGEST_Y:g}: rescale y."
            )
        return resolve(self.family, self.link, y, self.quantile)

    def _importance(self, outputs: int) -> Floats | None:
        if self.response_weights is None:
            return None
        weights = np.asarray(self.response_weights, dtype=float)
        if weights.shape != (outputs,) or not (0 <= weights.min() <= weights.max() < np.inf) or not weights.any():
            raise ValueError(
                f"response_weights must hold {outputs} finite numbers, none negative and not all "
                f"zero; got {self.response_weights!r}."
            )
        return np.maximum(weights / weights.mean(), 1e-30)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return R² of the predictions."""
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _output_names(self, family: Family) -> Sequence[str]:
        outputs = len(self.model_.dispersion)
        names = ["y"] if outputs == 1 else [f"y{r}" for r in range(outputs)]
        forms = {"identity": "{}", "inverse": "1 / {}", "inverse_squared": "1 / {}²"}
        return [forms.get(family.link.name, family.link.name + "({})").format(n) for n in names]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
