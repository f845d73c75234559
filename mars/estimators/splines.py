"""What MARSRegressor and MARSClassifier share: the fit, its results and the basis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin

from mars.arrays import Bools, Floats
from mars.distributed import is_dask
from mars.estimators.base import EquationEstimator, fields_of, in_memory
from mars.estimators.parameters.options import read_folds, read_settings
from mars.estimators.prediction import Predictor
from mars.explain import inference, sensitivity
from mars.explain.columns import column_lines, plain_notes
from mars.explain.decomposition import Decomposition, contributions
from mars.explain.drift import spline_drift
from mars.explain.notebook import as_html
from mars.explain.paths import error_curves
from mars.explain.rating import RatingTable, rating_table
from mars.explain.report import Report
from mars.explain.slopes import link_gradients, segments
from mars.explain.summary import Summary
from mars.explain.text import term_names
from mars.export.readable import Training
from mars.partitioned import Partitioned
from mars.plot import effects, errors
from mars.plot.page import with_written_knots
from mars.plot.sample import Sample
from mars.reading import Description, without_weightless
from mars.rows import Rows
from mars.splines.derived import portable
from mars.splines.fit import fit_splines
from mars.splines.result import SplineFit
from mars.splines.settings import Settings
from mars.stats.families import Family
from mars.storage.redaction import without_identifiers
from mars.tables import Schema, check_offset, check_weights
from mars.terms import used_columns
from mars.threads import Workers, one_blas_thread, thread_count

Feature = str | int
_STEERING = "Knots at or past the last time undo the last segment, or carry on the trend."
_FIELDS = (
    *("forward_path", "backward_path", "stop_reason", "gcv", "grsq", "n_rows", "alpha", "beta"),
    *("family_probabilities", "column_summary", "feature_stability", "strict_features"),
    *("is_shaped", "noise_groups"),
)


class SplineEstimator(TransformerMixin, EquationEstimator, ABC):
    """The methods of both spline estimators, which document the parameters and attributes.

    In explanations, means over features treat them as independent, each distributed as in
    training. Effects are on the link scale and before the output bounds. Tables are
    `mars.explain.Report` objects.
    """

    def _fit(self, given: Rows) -> Self:
        by_cv = str(self.pruning) == "cv"
        if by_cv and is_dask(given.matrix):
            raise ValueError(
                "pruning='cv' picks rows by their position, which needs X in memory. On Dask "
                "data, use pruning='gcv' or 'evidence'."
            )
        with one_blas_thread(), Workers(thread_count(self.n_jobs)) as workers:
            # Sorting each column meets any infinity, so the table is not scanned for them here.
            options = {"categorical_features": self.categorical_features, "check_finite": False}
            rows, about = self._read(given, workers=workers, **options)
            classify = about.classes is not None
            folds = read_folds(self.cv, rows.parts[0], given.cluster, classify) if by_cv else ()
            rows, about = without_weightless(rows, about)
            rows, schema = rows.split(), about.schema
            families, importance = self._families(rows, about)
            noise_groups = 1 if about.noise_groups is None else len(about.noise_groups)
            settings = read_settings(
                self,
                schema,
                folds=folds,
                noise_groups=noise_groups,
                response_weights=importance,
                weight_unit=about.weight_unit,
            )
            found = self._search(rows, schema, families, settings)
        labels = None if about.classes is None else tuple(about.classes.tolist())
        model = replace(found.model, has_offset=about.has_offset, flat=about.flat, classes=labels)
        names = {k: getattr(about, k) for k in ("classes", "noise_groups", "response_names")}
        found = replace(found, model=model, **names)
        return self._adopt(found if schema.all_numbers else without_identifiers(found))

    def _search(
        self, rows: Partitioned, schema: Schema, families: Sequence[Family], settings: Settings
    ) -> SplineFit:
        return fit_splines(rows, schema, families, settings)

    @abstractmethod
    def _read(self, given: Rows, **options: Any) -> tuple[Partitioned, Description]:
        """Return the rows with their final y and weights. `options` go to `read_rows`."""

    @abstractmethod
    def _families(self, rows: Partitioned, about: Any) -> tuple[Sequence[Family], Floats | None]:
        """Return the families to try, and the importance of each output."""

    def _attributes(self, result: SplineFit) -> dict[str, Any]:
        equation, covariance = result.equation, result.covariance
        single = result.model.flat and len(covariance) == 1
        coefs = equation.coefs[:, 0] if single else equation.coefs.T
        return {
            **super()._attributes(result),
            **fields_of(result, *_FIELDS, *["classes"] * (result.classes is not None)),
            "terms_": portable(equation.terms, result.model.schema),
            "n_terms_": result.size,
            "link_": result.model.family.link.name,
            "intercept_": coefs[..., 0][()],
            "term_coefs_": coefs[..., 1:],
            "covariance_": covariance[0] if single else covariance,
        }

    def _predictor(self) -> Predictor:
        return Predictor(self._fitted(), type(self).__name__, self.n_jobs)

    def _encode(self, X: Any) -> Floats:
        return self._predictor().encode(X)

    def _predict_with(self, method: Callable[..., Any], X: Any, offset: Any, **options: Any) -> Any:
        return self._predictor().predict(method, X, offset, options)

    def _input_limits(self) -> dict[int, tuple[float, float]]:
        return self._predictor().limits()

    def is_outside(self, X: Any, by_feature: bool = False) -> Bools:
        """Say which rows hold a value beyond the training range, or an unseen level.

        A column that the model has forgotten is never outside. That is an unused column of many
        labels, such as an ID, and after saving or pickling, every unused column.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        by_feature : bool
            Return shape (rows, features), which shows the columns at fault.
        """
        return self._predictor().is_outside(X, by_feature)

    def transform(self, X: Any) -> Floats:
        """Return the value of each term in `terms_`, shape (rows, terms)."""
        return self._predictor().basis_values(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the text of each term in `terms_`."""
        equation, schema = self._fitted().equation, self.model_.schema
        if input_features is not None:
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(input_features)}"
                )
            if schema.named and tuple(input_features) != schema.given.names:
                raise ValueError("input_features is not equal to feature_names_in_")
            names = zip(
                schema.columns, (*input_features, *schema.names[len(input_features) :]), strict=True
            )
            schema = Schema(tuple(replace(column, name=str(name)) for column, name in names))
        return np.array(term_names(equation.terms, schema, equation), dtype=object)

    def with_size(self, n_terms: int, path: str = "backward") -> Self:
        """Return the model of another size from one of the passes, without refitting.

        Its coefficients are unshrunk, and its noise is the same on every row. Only the size that
        pruning chose, on the backward path, gives the fitted model itself. A model that has been
        saved or pickled keeps only the sizes that need no other knots or columns than its own.

        Parameters
        ----------
        n_terms : int
            The intercept included, and the weights of a score that its terms read.
        path : {"backward", "forward"}
        """
        fit = self._fitted()
        if path not in ("backward", "forward") or not isinstance(n_terms, Integral):
            raise ValueError(
                "with_size takes an integer and 'backward' or 'forward'; "
                f"got {n_terms!r}, {path!r}."
            )
        return copy(self)._adopt(fit.with_size(int(n_terms), path))

    def summary(self, digits: int | None = None, details: bool = False) -> str:
        """Return the equation by feature, the largest effect first, and how well it fits.

        Parameters
        ----------
        digits : int, optional
            The number of significant digits. By default, numbers are rounded as far as moves a
            prediction by only a small part of its standard error.
        details : bool
            Give every bound, every level of a long table, every column that was left out, and the
            rules for unseen levels and for missing values that the training rows did not have.
        """
        fit = self._fitted()
        model, equation = fit.model, fit.equation
        used = model.schema.sources(used_columns(equation.terms))
        explained = "R²" if model.family.least_squares else "deviance explained"
        figures = (
            f"{self.n_terms_} terms from {len(used)} of {self.n_features_in_} features, "
            f"{self.family_} family; {explained} {self.rsq_:.4f}, generalised {self.grsq_:.4f}, "
            f"GCV {self.gcv_:.6g}"
        )
        stopped = f"The forward pass stopped at {len(self.forward_path_.rss)} terms: "
        return "\n".join(
            [
                *Summary(self._result, self._output_names(), digits, details).lines(),
                "",
                figures,
                *model.family.notes(),
                *self._dependence_lines(),
                *column_lines(fit, fit.column_notes or plain_notes(fit, used), details),
                *[_STEERING] * bool(self._result.steering_terms),
                f"{stopped}{self.stop_reason_}.",
            ]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @property
    def feature_importances_(self) -> Floats:
        """Each column's total Sobol index, averaged over outputs and scaled to sum to 1."""
        return sensitivity.variance_importances(self._fitted())

    def importances(self) -> Report:
        """Rank the features, the most important first.

        Returns
        -------
        Report
            `variance` is `feature_importances_`. `n_subsets` counts the models on the pruning path,
            up to the chosen one, that use the feature. `gcv` and `rss` are the square root of the
            gain that those models bring, with the largest at 100. For a mean of bags, these three
            describe the single fit to all rows.
        """
        return sensitivity.importances(self._fitted())

    def anova(self) -> Report:
        """Return Friedman's decomposition: the terms grouped by the features that they use.

        Returns
        -------
        Report
            A row for each main effect and interaction, with its `n_terms`, the `std` of their sum,
            and `gcv_without`: the GCV if they went and the rest were refitted, which for a mean of
            bags describes the single fit. `contributions(X, by="component")` evaluates the sums.
        """
        return sensitivity.anova(self._fitted())

    def contributions(
        self, X: Any, offset: Any = None, *, by: str = "feature"
    ) -> Report | dict[Any, Report]:
        """Split each prediction, on the link scale, into parts that add up to it.

        Parameters
        ----------
        X, offset
            As in `predict`.
        by : {"feature", "component", "term"}
            "feature" gives Shapley values about the mean prediction: exact ones, but for the
            columns of a ratio or a score. The others give the components of `anova` or the single
            terms, about the intercept.

        Returns
        -------
        Report, or for several responses or more than two classes, a dict with one for each
            Beside the parts stand "(baseline)", "(bounds)" for what the output bounds add, if the
            model has any, and "(offset)".
        """
        matrix = self._encode(X)
        offset = check_offset(offset, len(matrix))
        return contributions(Decomposition(self._fitted()), matrix, offset, by)

    def segments(self, features: Feature | Sequence[Feature] | None = None) -> Report:
        """Tabulate the effect of some features, by default all that the model uses.

        Returns
        -------
        Report
            A row for each range between knots within the training data, each set of levels, and
            missing values. `effect` is the mean prediction at `start`, less the overall mean.
            `slope` is the slope from `start` on; a smooth model also has `end_slope`.
        """
        fit = self._fitted()
        used = fit.model.schema.inputs(used_columns(fit.equation.terms))
        return segments(Decomposition(fit), used if features is None else self._columns(features))

    def knot_intervals(self, level: float = 0.95) -> Report:
        """Give each knot an interval for the place where the slope changes.

        Returns
        -------
        Report
            `feature`, `knot`, `low` and `high`; for dates, in seconds since 1970. The bounds are
            NaN for a knot that was given, the peak of a cycle, or one that rests on a single value.
        """
        return inference.knot_intervals(self._fitted(), level)

    def rating_table(
        self,
        X: Any,
        sample_weight: Any = None,
        *,
        bands: int = 10,
        level: float = 0.95,
        points: Any = None,
    ) -> RatingTable:
        """Write the model as a base rate, and a relativity for each band, level and interaction.

        Under a log or a logit link, a row's rate or odds is the product of its entries. Otherwise
        they add up, on the link scale. Each feature's base is its band with the most exposure.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            The portfolio, which sets the bands and the base.
        sample_weight : array of shape (rows,), optional
            Each row's exposure.
        bands : int
            The most for a numeric feature.
        level : float
            The probability of the intervals.
        points : float or (score, odds, points), optional
            Add whole `points`, for a scorecard. (600, 50, 20), or just 20, gives a score of 600 at
            odds of 50 to 1 against the second class, and 20 more each time that those double.

        Returns
        -------
        Report
            `feature`, `band`, `start`, `end`, `relativity`, `low`, `high` and `exposure`. Its
            attributes `mean_departure` and `max_departure` say how far it is from the model.
        """
        matrix = self._encode(in_memory(X, "rating_table"))
        weight = check_weights(sample_weight, len(matrix))
        return rating_table(self._result, matrix, weight, bands, level, points)

    def sobol_indices(
        self,
        X: Any = None,
        *,
        distributions: Mapping[Feature, Any] | None = None,
        by: str = "feature",
    ) -> Report:
        """Divide the variance of the equation among independent inputs.

        The form is closed, unless the model reads logs, ratios, sines or scores of its columns.

        Parameters
        ----------
        X : array or data frame, optional
            Take each feature's distribution from its column here, in place of the training data.
        distributions : dict, optional
            For some features, a range `(low, high)` or a frozen SciPy distribution.
        by : {"feature", "component"}

        Returns
        -------
        Report
            The `first_order` and `total` index of each feature, or the `share` of each main effect
            and pure interaction.
        """
        matrix = None if X is None else self._encode(X)
        schema, named = self._fitted().model.schema, distributions or {}
        given = {schema.column_index(key, "distributions"): each for key, each in named.items()}
        parts = Decomposition(self._fitted(), matrix, given)
        return sensitivity.sobol_indices(parts, by)

    def plot_effect(
        self,
        feature: Feature,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        offset: Any = None,
        censored: Any = None,
        level: float | None = 0.95,
        scale: str = "link",
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Plot the mean prediction along a feature, with its band and knots. Return the axes.

        Parameters
        ----------
        feature : str or int
        X, y, sample_weight, offset, censored : optional
            Data to draw: a rug for X alone, and partial residuals with y. Under a link or with
            weights, those are averaged over similar rows.
        level : float or None
            The probability of the pointwise band.
        scale : {"link", "response"}
            "response" passes the curve through the inverse link, at an offset of zero.
        output : class label, name or int, optional
            Which of several classes or responses to show.
        ax : matplotlib.axes.Axes, optional
        """
        model = self._fitted().model
        column, shown = model.schema.column_index(feature, "feature"), self._scale(output, scale)
        rows = self._rows(X, y, shown.equation, sample_weight, offset, censored)
        return effects.effect(Decomposition(self._fitted()), column, rows, level, shown, ax)

    def plot_effects(
        self,
        X: Any = None,
        y: Any = None,
        *,
        features: Sequence[Feature] | None = None,
        sample_weight: Any = None,
        offset: Any = None,
        censored: Any = None,
        level: float | None = 0.95,
        scale: str = "link",
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw `plot_effect` for several features, by default up to 12 by importance.

        `ax` and the result are arrays with one axes for each feature.
        """
        leading = effects.leading_columns(self._fitted(), None if ax is None else np.size(ax))
        columns = leading if features is None else self._columns(features)
        shown = self._scale(output, scale)
        rows = self._rows(X, y, shown.equation, sample_weight, offset, censored)
        return effects.effects(Decomposition(self._result), columns, rows, level, shown, ax)

    def plot_surface(
        self, first: Feature, second: Feature, *, output: Any = None, ax: Any = None
    ) -> Any:
        """Plot the mean prediction over two features, flat or on 3-D axes. Return the axes."""
        schema = self._fitted().model.schema
        across, up = schema.column_index(first, "first"), schema.column_index(second, "second")
        shown = self._scale(output).output
        return effects.surface(Decomposition(self._fitted()), (across, up), shown, ax)

    def plot_paths(
        self, X: Any = None, y: Any = None, *, offset: Any = None, ax: Any = None
    ) -> Any:
        """Plot the training error and GCV against size, for both passes. Return the axes.

        Held-out rows `X` and `y` add their error, and `pruning="cv"` adds the cross-validated one.
        """
        fit = self._fitted()
        held_out = None if X is None and y is None else self._held_out(X, y, offset)
        label = "mean squared error" if fit.model.family.squared_loss else "mean deviance"
        return errors.paths(error_curves(fit, held_out), fit.chosen_size, label, ax)

    def _html(self) -> str:
        outputs, importances = self._output_names(), self.feature_importances_
        return as_html(repr(self), self._result, outputs, importances, self.summary())

    def _parameters(self) -> list[inference.Parameter]:
        return list(inference.spline_parameters(self._result))

    def _linearised(self) -> inference.Linearised:
        return inference.spline_linearised(self._result)

    def _link_gradients(self, matrix: Floats) -> Floats:
        return link_gradients(self.model_, self._result.equation, matrix)

    def _drift(self, matrix: Floats) -> Report:
        return spline_drift(self._result, matrix)

    def _training(self) -> Training:
        summary = self._fitted().column_summary
        return Training(summary.high - summary.low, summary.missing > 0)

    def _columns(self, features: Feature | Sequence[Feature]) -> list[int]:
        named = [features] if isinstance(features, str | int | np.integer) else features
        return [self._fitted().model.schema.column_index(feature, "features") for feature in named]

    def _tables(self, level: float) -> dict[str, Report]:
        tables = super()._tables(level)
        with suppress(ValueError):  # bags and several equations have no intervals for knots
            knots = with_written_knots(self.knot_intervals(level), self.model_.schema)
            tables[f"Knots, with {100 * level:g}% intervals"] = knots
        return tables

    def _scale(self, output: Any, scale: str = "link") -> effects.Scale:
        return effects.Scale.of(self._fitted(), self._output_names(), output, scale)

    def _held_out(self, X: Any, y: Any, offset: Any) -> Rows:
        sample = Sample.of(self._fitted(), X, y, None, offset)
        return Rows(sample.matrix, sample.family_y, offset=sample.offset)

    def _rows(self, X: Any, y: Any, equation: int, *companions: Any) -> Rows | None:
        if y is None:
            return None if X is None else Rows(self._encode(X), None)
        return effects.working_residuals(Sample.of(self._fitted(), X, y, *companions), equation)
