"""The methods that explain and plot a fitted spline model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from mars.arrays import Floats
from mars.estimators.base import EquationEstimator
from mars.explain import sensitivity
from mars.explain.contributions import contributions
from mars.explain.decomposition import Decomposition
from mars.explain.derivatives import link_gradients, through_link
from mars.explain.display import as_html
from mars.explain.labels import by_output, column_index, output_index
from mars.explain.marginals import Marginal, training_marginal
from mars.explain.paths import held_out_errors, path_importances
from mars.explain.report import Report
from mars.explain.segments import segments
from mars.explain.sums import used_columns
from mars.plot import effects, errors
from mars.plot.axes import response_of
from mars.rows import Rows
from mars.spline_equation import SplineEquation
from mars.splines.knots.summary import ColumnSummary
from mars.splines.paths import TermPath
from mars.tables import check_offset

Feature = str | int
_MOST_PANELS = 12


class ExplainsSplines(EquationEstimator):
    """Explanations and plots of a spline model.

    Means over features treat them as independent, each distributed as in training. Effects are on
    the link scale and before the output bounds. Tables are `mars.explain.Report` objects.
    """

    column_summary_: ColumnSummary
    forward_path_: TermPath
    backward_path_: TermPath
    feature_stability_: Floats | None
    n_rows_: float

    @property
    def feature_importances_(self) -> Floats:
        """Each column's total Sobol index, averaged over outputs and scaled to sum to 1."""
        total = sensitivity.feature_indices(self._decomposition())[1].sum(axis=1)
        return total / (total.sum() or 1)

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
        variance = self.feature_importances_
        scores = path_importances(self.backward_path_, self._chosen_size(), len(variance))
        roots = np.sign(scores[1:]) * np.sqrt(np.abs(scores[1:]))
        gcv, rss = (100 * root / (np.abs(root).max() or 1) for root in roots)
        names = np.array(self.model_.schema.names)
        table = {"feature": names, "variance": variance, "gcv": gcv, "rss": rss}
        order = np.argsort(-variance, kind="stable")
        return Report(
            {k: v[order] for k, v in (table | {"n_subsets": scores[0].astype(int)}).items()}
        )

    def anova(self) -> Report:
        """Return Friedman's decomposition: the terms grouped by the features that they use.

        Returns
        -------
        Report
            A row for each main effect and interaction, with its `n_terms`, the `std` of their sum,
            and `gcv_without`: the GCV if they went and the rest were refitted, which for a mean of
            bags describes the single fit. `contributions(X, by="component")` evaluates the sums.
        """
        parts, size = self._decomposition(), self._chosen_size()
        return sensitivity.anova(self.model_, parts, self.backward_path_, size, self.n_rows_)

    def contributions(
        self, X: Any, offset: Any = None, *, by: str = "feature"
    ) -> Report | dict[Any, Report]:
        """Split each prediction, on the link scale, into parts that add up to it.

        Parameters
        ----------
        X, offset
            As in `predict`.
        by : {"feature", "component", "term"}
            "feature" gives exact Shapley values about the mean prediction. The others give the
            components of `anova` or the single terms, about the intercept.

        Returns
        -------
        Report, or for several responses or more than two classes, a dict with one for each
            Beside the parts stand "(baseline)", "(bounds)" for what the output bounds add, if the
            model has any, and "(offset)".
        """
        matrix = self._encode(X)
        offset = check_offset(offset, len(matrix))
        return contributions(self.model_, self._decomposition(), matrix, offset, by)

    def gradients(
        self, X: Any, offset: Any = None, *, scale: str = "response"
    ) -> Report | dict[Any, Report]:
        """Return the derivative of each prediction by each feature.

        At a knot it is the slope to the right. It is per second for dates and times, and 0 for
        categories, missing values and wherever a bound holds the prediction still.

        Parameters
        ----------
        X, offset
            As in `predict`.
        scale : {"response", "link"}
            Whether to differentiate the prediction, which is a probability for a classifier, or
            the equation.

        Returns
        -------
        Report, or for several responses or more than two classes, a dict with one for each
        """
        if scale not in ("response", "link"):
            raise ValueError(f"scale must be 'response' or 'link'; got {scale!r}.")
        matrix, model = self._encode(X), self.model_
        slopes = link_gradients(model, self._equation(), matrix)
        if scale == "response" and not model.family.least_squares:
            eta = model.linear_predictor(matrix, check_offset(offset, len(matrix)))
            slopes = through_link(model, slopes, eta.reshape(len(matrix), -1))
        return by_output(model, model.schema.names, slopes)

    def segments(self, features: Feature | Sequence[Feature] | None = None) -> Report:
        """Tabulate the effect of some features, by default all that the model uses.

        Returns
        -------
        Report
            A row for each range between knots within the training data, each set of levels, and
            missing values. `effect` is the mean prediction at `start`, less the overall mean.
            `slope` is the slope from `start` on; a smooth model also has `end_slope`.
        """
        columns = used_columns(self._equation()) if features is None else self._columns(features)
        return segments(self.model_, self._decomposition(), columns)

    def sobol_indices(
        self,
        X: Any = None,
        *,
        distributions: Mapping[Feature, Any] | None = None,
        by: str = "feature",
    ) -> Report:
        """Divide the variance of the equation among independent inputs, in closed form.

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
        schema, matrix = self._fitted_model().schema, None if X is None else self._encode(X)
        given = {column_index(schema, name): law for name, law in (distributions or {}).items()}
        chosen = {j: sensitivity.marginal_from(law, schema.columns[j]) for j, law in given.items()}

        def marginal_of(j: int) -> Marginal:
            if j in chosen:
                return chosen[j]
            return self._marginal(j) if matrix is None else Marginal.of_points(matrix[:, j])

        parts = Decomposition(self._equation(), marginal_of)
        return sensitivity.sobol_indices(self.model_, parts, by)

    def plot_effect(
        self,
        feature: Feature,
        X: Any = None,
        y: Any = None,
        *,
        offset: Any = None,
        level: float | None = 0.95,
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Plot the mean prediction along a feature, with its band and knots. Return the axes.

        Parameters
        ----------
        feature : str or int
        X, y, offset : optional
            Data to draw: a rug for X alone, and partial residuals with y. Under a link, those are
            averaged over similar rows.
        level : float or None
            The probability of the pointwise band.
        output : class label, name or int, optional
            Which of several classes or responses to show.
        ax : matplotlib.axes.Axes, optional
        """
        model = self._fitted_model()
        column, shown = column_index(model.schema, feature), self._output(output)
        rows = self._rows(X, y, offset, shown.place)
        return effects.effect(model, self._decomposition(), column, rows, level, shown, ax)

    def plot_effects(
        self,
        X: Any = None,
        y: Any = None,
        *,
        features: Sequence[Feature] | None = None,
        offset: Any = None,
        level: float | None = 0.95,
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw `plot_effect` for several features, by default up to 12 by importance.

        `ax` and the result are arrays with one axes for each feature.
        """
        importances, shown = self.feature_importances_, self._output(output)
        count = np.clip(np.count_nonzero(importances), 1, _MOST_PANELS)
        leading = np.argsort(-importances, kind="stable")[: count if ax is None else np.size(ax)]
        columns = leading.tolist() if features is None else self._columns(features)
        rows = self._rows(X, y, offset, shown.place)
        return effects.effects(self.model_, self._decomposition(), columns, rows, level, shown, ax)

    def plot_surface(
        self, first: Feature, second: Feature, *, output: Any = None, ax: Any = None
    ) -> Any:
        """Plot the mean prediction over two features, flat or on 3-D axes. Return the axes."""
        across, up = self._columns([first, second])
        shown = self._output(output)
        return effects.surface(self.model_, self._decomposition(), (across, up), shown, ax)

    def plot_paths(
        self, X: Any = None, y: Any = None, *, offset: Any = None, ax: Any = None
    ) -> Any:
        """Plot the training error and GCV against size, for both passes. Return the axes.

        Held-out rows `X` and `y` add their error, and `pruning="cv"` adds the cross-validated one.
        """
        model, curves = self._fitted_model(), {}
        held_out = None if X is None and y is None else self._held_out(X, y, offset)
        note = "" if model.family.least_squares else " (approximate)"  # see `TermPath`
        for stage, path in ("forward", self.forward_path_), ("backward", self.backward_path_):
            curves[stage, f"training{note}"] = path.rss / self.n_rows_
            curves[stage, f"GCV{note}"] = path.gcv
            if path.cv_error is not None:
                curves[stage, "cross-validated"] = path.cv_error
            if held_out:
                equation = self._equation()
                curves[stage, "held out"] = held_out_errors(path, equation, model.family, held_out)
        label = "mean squared error" if model.family.name == "gaussian" else "mean deviance"
        return errors.paths(curves, self._chosen_size(), label, ax)

    def plot_residuals(self, X: Any, y: Any, **options: Any) -> Any:
        """Plot the residuals, with the options of `mars.plot.residuals`. Return the axes."""
        return errors.residuals(self, X, y, **options)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if not hasattr(self, "model_"):
            return super()._repr_html_
        return lambda: as_html(
            repr(self),
            self.model_,
            self._equation(),
            self.feature_importances_,
            self.column_summary_.missing,
            self.summary(),
        )

    def _chosen_size(self) -> int:
        """Return the model's size, or for a mean of bags, the best size of a single fit."""
        if self.feature_stability_ is None:
            return min(len(self._equation().coefs), len(self.backward_path_.terms))
        return int(self.backward_path_.gcv.argmin()) + 1

    def _equation(self) -> SplineEquation:
        return cast(SplineEquation, self._fitted_model().equation)

    def _decomposition(self) -> Decomposition:
        return Decomposition(self._equation(), self._marginal)

    def _marginal(self, j: int) -> Marginal:
        return training_marginal(self.column_summary_, j)

    def _columns(self, features: Feature | Sequence[Feature]) -> list[int]:
        named = [features] if isinstance(features, str | int | np.integer) else features
        return [column_index(self._fitted_model().schema, feature) for feature in named]

    def _output(self, output: Any) -> effects.Output:
        names = (self.model_.classes is None and self.response_names_) or ()
        place = names.index(output) if output in names else output_index(self.model_, output)
        return effects.Output(place, self._output_names()[place])

    def _held_out(self, X: Any, y: Any, offset: Any) -> Rows:
        if X is None:
            raise ValueError("y was given without X.")
        matrix = self._encode(X)
        offset = check_offset(offset, len(matrix))
        self.model_.linear_predictor(matrix, offset)  # refuses the lack of an offset
        return Rows(matrix, response_of(self.model_, y, len(matrix)), offset=offset)

    def _rows(self, X: Any, y: Any, offset: Any, output: int) -> Rows | None:
        if y is None:
            return None if X is None else Rows(self._encode(X), None)
        return effects.working_residuals(self.model_, self._held_out(X, y, offset), output)
