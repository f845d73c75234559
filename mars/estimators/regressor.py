"""Multivariate adaptive regression splines for a numeric response."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from mars.arrays import Floats
from mars.estimators.parameters.docs import documented
from mars.estimators.scores import regression_score
from mars.estimators.splines import SplineEstimator
from mars.partitioned import Partitioned
from mars.reading import Description, read_rows, refuse_extreme_response
from mars.rows import Rows
from mars.splines.result import SplineFit
from mars.splines.settings import Settings
from mars.splines.shrunk_lines import or_shrunk_lines
from mars.stats.families import Binomial, Family, Support, resolve, weights_are_trials
from mars.tables import Schema

_LARGEST_Y = 1e50


@documented
class MARSRegressor(RegressorMixin, SplineEstimator):
    """Multivariate adaptive regression splines.

    The model is a short sum of terms, each a product of hinges, lines or sets of levels. A forward
    pass adds terms, a backward pass prunes them, and `summary()` prints what is left. X may hold
    categories, dates and missing values, and may be a Dask array or DataFrame.

    Parameters
    ----------
    {search_parameters}
    family : str, Family, a list of these, or "auto", default="gaussian"
        The distribution of y: "gaussian", "laplace", "student_t", "gamma", "exponential",
        "inverse_gaussian", "poisson", "negative_binomial", "tweedie", "binomial", "quantile",
        "weibull" or "lognormal". A list fits each and keeps the most probable; "auto" lists those
        that y allows, and the last two only if rows are censored.
    link : str, optional
        Replaces the family's own link, such as "identity" or "log". Left out, the Gaussian takes
        a log link where effects clearly multiply, and for a very skewed y becomes the gamma.
    quantile : float, optional
        Fit this quantile of y, between 0 and 1, instead of its mean.
    response_weights : array of shape (responses,), optional
        How much each of several responses counts in choosing their shared terms. By default they
        count alike, whatever their units.
    {model_parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from mars import MARSRegressor
    >>> x = np.arange(100.0)[:, None]
    >>> model = MARSRegressor().fit(x, np.maximum(x[:, 0] - 60, 0))
    >>> model.get_feature_names_out().tolist()
    ['h(x0 - 60)']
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
        dependence: str | int | None = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        noise_groups: Any = None,
        censored: Any = None,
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
            The subject, site or other group of each row. Rows of a group may err together, and the
            model is for new groups. An integer `cv` splits by them.
        noise_groups : array of shape (rows,), optional
            Labels of subsamples that each have their own noise level.
        censored : array of shape (rows,), optional
            True or 1 where the true value is larger than y, -1 where it is smaller, and False or 0
            where y is exact. So it is the opposite of an event indicator. It needs the "weibull",
            "lognormal" or "gaussian" family.
        """
        given = Rows(X, y, sample_weight, offset=offset, group=noise_groups, cluster=groups)
        return self._fit(given._replace(censored=censored))

    def _read(self, given: Rows, **options: Any) -> tuple[Partitioned, Description]:
        trials = weights_are_trials(self.family)
        rows, about = read_rows(given, self.weight_type, "several", trials=trials, **options)
        if trials and given.weight is not None and all(rows.gather(Binomial().are_labels)):
            # Successes and failures in rows of their own are so many single trials.
            rows = rows.map(lambda part: part._replace(counts=part.weight))
        return rows, about

    def _families(self, rows: Partitioned, about: Any) -> tuple[Sequence[Family], Floats | None]:
        refuse_extreme_response(rows, _LARGEST_Y)
        found = rows.gather(lambda p: (Support.of(p.y, p.censored), p.y.shape[1]))
        supports, widths = zip(*found, strict=True)
        families = resolve(self.family, self.link, reduce(Support.merge, supports), self.quantile)
        return families, self._importance(widths[0])

    def _search(
        self, rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
    ) -> SplineFit:
        found = super()._search(rows, schema, families, settings)
        return or_shrunk_lines(found, rows, schema, settings)

    def _importance(self, outputs: int) -> Floats | None:
        if self.response_weights is None:
            return None
        weights = np.asarray(self.response_weights)
        well_formed = weights.shape == (outputs,) and weights.dtype.kind in "fiub"
        if not (well_formed and weights.min() >= 0 and 0 < weights.max() < np.inf):
            raise ValueError(
                f"response_weights must hold {outputs} finite numbers, none negative and not all "
                f"zero; got {self.response_weights!r}."
            )
        return np.maximum(weights / weights.mean(), 1e-30)

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, censored: Any = None
    ) -> float:
        """Return R² of the predictions, or given `censored` as in `fit`, Harrell's concordance."""
        return regression_score(y, self.predict(X, offset), sample_weight, censored)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
