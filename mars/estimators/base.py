"""What all estimators share: prediction, export, saving and display, from the fitted `Model`."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from html import escape
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mars import export
from mars.arrays import Floats
from mars.distributed import is_dask
from mars.estimators import loading
from mars.explain import inference
from mars.explain.columns import column_lines, plain_notes
from mars.explain.drift import formula_drift
from mars.explain.report import Report, by_output, stacked
from mars.explain.slopes import formula_gradients
from mars.export.readable import Training
from mars.model import FitResult, Model, check_level
from mars.plot import calibration, curves, errors
from mars.plot.axes import MOST_POINTS
from mars.plot.page import page
from mars.plot.sample import Sample, column_of
from mars.rows import Rows
from mars.tables import Column, check_offset, check_weights
from mars.tables.vectors import distinct_labels, group_keys
from mars.totals import totals


class EquationEstimator(BaseEstimator):
    """Base of the estimators whose fit is an equation.

    Attributes
    ----------
    model_ : Model
        The immutable description of the fit.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if the columns of X had strings for names.
    family_ : str
        The name of the response's distribution.
    dependence_ : str or None
        How the training rows were found to err together, if they were.
    response_names_ : tuple of str or None
        The names of y, if it was a series or a frame.
    """

    def summary(self) -> str:
        """Return the fitted equation and its figures as text."""
        raise NotImplementedError

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """Predict the response.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        offset : float or array of shape (rows,), optional
            Added on the link scale. Required if the model was fitted with one.

        Returns
        -------
        ndarray of shape (rows,), or (rows, responses) if y had two dimensions
        """
        return self._predict_with(Model.mean, X, offset)

    def predict_distribution(
        self, X: Any, offset: Any = None, trials: Any = None, sample_weight: Any = None
    ) -> Any:
        """Return each row's predictive distribution, with SciPy's method names.

        The parameters are those of `predict_interval`.
        """
        return self._predict_with(
            Model.distribution, X, offset, trials=trials, weight=sample_weight
        )

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        offset: Any = None,
        kind: str = "observation",
        trials: Any = None,
        sample_weight: Any = None,
    ) -> Floats:
        """Return lower and upper bounds for each row.

        Parameters
        ----------
        X, offset
            As in `predict`.
        level : float
            The probability that the bounds hold the value.
        kind : {"observation", "mean"}
            Whether to bound a new observation or its expected value.
        trials : int or array of shape (rows,), optional
            For the binomial family, the number of trials in a new observation.
        sample_weight : float or array of shape (rows,), optional
            Each new observation's weight, in the units that `fit` had. Its noise falls with the
            weight as far as that of the training rows did. Without it, the bounds are for a row
            whose weight is like theirs. For the binomial family it stands for `trials`.

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, responses, 2)
        """
        options = {"level": level, "kind": kind, "trials": trials, "weight": sample_weight}
        return self._predict_with(Model.interval, X, offset, **options)

    def predict_total(
        self,
        X: Any,
        level: float = 0.9,
        by: Any = None,
        *,
        offset: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Report:
        """Predict the sum of the response over the rows, with bounds.

        The bounds allow for the uncertainty of the mean, which all rows share, and for errors that
        run together. A classifier's total is the number of rows in a class.

        Parameters
        ----------
        X, offset
            As in `predict`. The rows must be in memory.
        level : float
            The probability that the bounds hold the total.
        by : str or array of shape (rows,), optional
            A column of X, or a label for each row, such as its month. Each label gets a total.
        sample_weight : float or array of shape (rows,), optional
            Total weight times response: rates times exposures, or proportions times trials. The
            noise falls with the weight as in `predict_interval`, so this is not for prices.
        groups : array of shape (rows,), optional
            The rows' groups or subjects, if the training rows had any. By default they are taken
            to be whole, and as large as in training.

        Returns
        -------
        Report
            `total`, `low` and `high`, after the labels if `by` is given.
        """
        check_level(level)
        matrix = self._encode(in_memory(X, "predict_total"))
        count, model = len(matrix), self.model_
        labels, codes = {}, np.zeros(count, np.intp)
        if by is not None:
            name, values = (by, _column_of(X, by)) if isinstance(by, str) else ("group", by)
            distinct, codes = distinct_labels(values, count, "by")
            labels = {name + "'" * (name in ("total", "low", "high", "output")): distinct}
        rows = Rows(matrix, None, check_weights(sample_weight, count, all_zero=True))
        rows = rows._replace(
            offset=check_offset(offset, count),
            cluster=None if groups is None else group_keys(groups, count),
        )
        pooled = [each.column for each in (model.errors.levels if model.errors else ())]
        keys = {j: model.schema.label_keys(X, matrix, j) for j in pooled}
        total, low, high = totals(model, rows, codes, level, keys)
        return stacked(model, **labels, total=total, low=low, high=high)

    def coefficients(self, level: float = 0.95) -> Report:
        """Tabulate the fitted numbers with their standard errors and intervals.

        These allow for the search, and for rows that err together. A category's effect has a row
        for each level, and a score a row for each weight.

        Parameters
        ----------
        level : float
            The probability that an interval holds the value.

        Returns
        -------
        Report
            `term`, `estimate`, `std_error`, `low` and `high`. Under a logit or a log link, `ratio`,
            `ratio_low` and `ratio_high` give the ratio of odds, rates or times for one unit.
        """
        return inference.coefficients(self._fitted().model, self._parameters(), level)

    def contrast(self, X: Any, reference: Any, level: float = 0.95) -> Report:
        """Estimate the difference between paired rows, on the link scale, with its interval.

        A search shrinks a weak effect, or drops it and leaves 0 with a wide interval. To test one
        that was planned, such as a treatment's, put it in `forced_terms`.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        reference : array or data frame
            A row to set against each of X, or one row for them all. Offsets play no part.
        level : float
            The probability that an interval holds the difference.

        Returns
        -------
        Report
            `estimate`, `low` and `high`. Under a logit or a log link, `ratio`, `ratio_low` and
            `ratio_high` give the ratio of odds, rates or times.
        """
        matrix, base = (self._encode(in_memory(each, "contrast")) for each in (X, reference))
        for j, column in enumerate(self.model_.schema.given.columns):
            if column.has_levels and not column.levels and len(base) in (1, len(matrix)):
                # A saved model has forgotten an unused column's labels, but they still differ.
                matrix[:, j], base[:, j] = _labels(X, j, column) != _labels(reference, j, column), 0
        return inference.contrast(self._linearised(), matrix, base, level)

    def plot_calibration(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        censored: Any = None,
        bins: int | None = None,
        level: float = 0.95,
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Plot actual against expected, in groups of rows with similar predictions.

        A quantile model shows the share of rows below its prediction. With censored rows, each
        risk group's Kaplan-Meier curve stands beside its mean predicted curve.

        Parameters
        ----------
        X, y, sample_weight, offset, censored
            As in `fit`. A row's exposure is its weight, times exp(offset) under a log link.
        bins : int, optional
            The most groups, of equal exposure: by default 10, or 4 with censored rows.
        level : float
            The probability of the intervals on the actual values.
        output : class label, name or int, optional
            Which of several responses or classes to show. By default, classes get a curve each.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        sample = Sample.of(self._fitted(), X, y, sample_weight, offset, censored)
        return calibration.calibration(sample, bins, level, output, ax)

    def plot_lift(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        censored: Any = None,
        bins: int = 10,
        level: float = 0.95,
        output: Any = None,
        horizon: float | None = None,
        ax: Any = None,
    ) -> Any:
        """Plot actual and expected in groups of equal exposure, ranked by predicted rate.

        The parameters are those of `plot_calibration`. With censored rows it shows the share of
        true values up to `horizon`, by default about the median of the exact ones.
        """
        sample = Sample.of(self._fitted(), X, y, sample_weight, offset, censored)
        return calibration.lift(sample, bins, level, output, horizon, ax)

    def plot_actual_expected(
        self,
        feature: Any,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        censored: Any = None,
        bins: int = 10,
        level: float = 0.95,
        output: Any = None,
        horizon: float | None = None,
        ax: Any = None,
    ) -> Any:
        """Plot actual and expected by the bands or levels of a feature, over their exposure.

        `feature` is any column of X, by name or index, or a value for each row. The other
        parameters are those of `plot_lift`.
        """
        sample = Sample.of(self._fitted(), X, y, sample_weight, offset, censored)
        return calibration.actual_expected(sample, feature, bins, level, output, horizon, ax)

    def plot_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        censored: Any = None,
        feature: str | int | None = None,
        level: float | None = 0.95,
        kind: str = "mean",
        output: Any = None,
        ax: Any = None,
    ) -> Any:
        """Plot the data, the fitted curve and its band. Return the axes.

        Other inputs are held at their medians and the offset at zero. Each row is moved to those
        values along the model, and keeps its residual.

        Parameters
        ----------
        X, y, sample_weight, offset, censored, output, ax
            As in `plot_calibration`.
        feature : str or int, optional
            The input on the horizontal axis. By default, the one that moves the prediction most.
        level : float or None
            The probability of the pointwise band.
        kind : {"mean", "observation"}
            Whether the band is for the curve or for a new observation.
        """
        sample = Sample.of(self._fitted(), X, y, sample_weight, offset, censored)
        return curves.fitted_curve(sample, feature, level, kind, output, MOST_POINTS, ax)

    def plot_residuals(self, X: Any, y: Any, **options: Any) -> Any:
        """Plot the residuals, with the options of `mars.plot.residuals`. Return the axes."""
        return errors.residuals(self, X, y, **options)

    def to_html(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        *,
        censored: Any = None,
        title: str | None = None,
        level: float = 0.95,
        points: bool = False,
        tables: Mapping[str, Report] | None = None,
    ) -> str:
        """Write a report as one HTML page, with inline SVG, no script and no link.

        It holds the figures of fit on these rows, the equation, effects, coefficients,
        calibration and residuals.

        Parameters
        ----------
        X, y, sample_weight, offset, censored
            As in `plot_calibration`. Held-out rows show how the model does on new ones.
        title : str, optional
        level : float
            The probability of the bands and intervals.
        points : bool
            Draw up to 500 single rows in a plot. By default the page shows only groups of rows.
        tables : dict, optional
            More reports to show, by heading, such as a rating table or monthly totals.
        """
        sample = Sample.of(self._fitted(), X, y, sample_weight, offset, censored)
        shown = self._tables(level) | dict(tables or {})
        if not all(isinstance(each, Report) for each in shown.values()):
            raise TypeError("tables must be a dict from heading to Report.")
        about = type(self).__name__, self.summary(), self._output_names(), shown
        return page(sample, *about, title=title, level=level, points=points)

    def _tables(self, level: float) -> dict[str, Report]:
        """Return the tables of `to_html`, by their headings."""
        return {f"Coefficients, with {100 * level:g}% intervals": self.coefficients(level)}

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
        slopes = self._link_gradients(matrix)
        if scale == "response" and not model.family.least_squares:
            eta = model.linear_predictor(matrix, check_offset(offset, len(matrix)))
            slopes = model.family.mean_gradients(eta.reshape(len(matrix), -1), slopes)
        return by_output(model, model.schema.given.names, slopes)

    def drift(self, X: Any) -> Report:
        """Set new rows against the training rows, in each column that the model uses.

        Returns
        -------
        Report
            The shares of rows that are `missing`, `unseen` and `out_of_range`, beside
            `training_missing`. On the link scale, the `effect_shift` in the mean of the column's
            main effect, and its `effect_std` beside its `training_effect_std`.
        """
        schema = self._fitted().model.schema
        return self._drift(schema.encode(in_memory(X, "drift"), owner=type(self).__name__))

    def to_sql(
        self, dialect: str = "sqlite", *, output: str = "mean", offset: str | None = None
    ) -> str | list[str]:
        """Write the model as a SQL expression over columns with the names of X.

        Parameters
        ----------
        dialect : {"sqlite", "postgresql", "duckdb"}
        output : {"mean", "link", "class"}
            The prediction (for a classifier, probabilities; with two classes, the second's), its
            value on the link scale, or a classifier's label.
        offset : str, optional
            The column that holds the offset; "offset" if the model needs one.

        Returns
        -------
        str or list of str
            A list, with one entry each, for several responses or more than two classes.
            Ordered classes have only one "link".
        """
        return export.to_sql(self._fitted().model, dialect, output, offset, self._input_limits())

    def to_python(self, *, output: str = "mean") -> str:
        """Write the source of a function `predict(X)` that needs only NumPy.

        It also takes `offset` if the model was fitted with one. `output` is as in `to_sql`.
        """
        return export.to_python(self._fitted().model, output, self._input_limits())

    def to_c(self, name: str = "predict", *, output: str = "mean") -> str:
        """Write C99 source for a function of one row, `double name(const double *x)`.

        A `double offset` follows if the model needs one. With several outputs, it fills a last
        argument `double *out`. `output` is as in `to_sql`; a class is an index into `name_classes`.
        """
        return export.to_c(self._fitted().model, name, output, self._input_limits())

    def to_excel(
        self,
        cells: Mapping[str, str] | Sequence[str] | None = None,
        *,
        output: str = "mean",
        offset: str | None = None,
        spare: str | None = None,
    ) -> str | list[str] | dict[str, str]:
        """Write the model as a formula for Excel or LibreOffice.

        Parameters
        ----------
        cells : dict or list of str, optional
            The cell of each column, by name or in order. By default A2, B2 and so on.
        output : {"mean", "link", "class"}
            As in `to_sql`.
        offset : str, optional
            The cell of the offset. By default, the one after the last column.
        spare : str, optional
            The first of a run of free cells in a row, for a model too long for one formula.

        Returns
        -------
        str, list of str, or dict
            A formula, or a list as in `to_sql`. With `spare`, a dict from cell to formula, whose
            last entries are the results.
        """
        return export.to_excel(
            self._fitted().model, cells, output, offset, spare, self._input_limits()
        )

    def to_sympy(
        self, *, output: str = "mean", offset: str | None = None, missing: bool = True
    ) -> Any:
        """Return the model as a SymPy expression, or a list of them as in `to_sql`.

        Parameters
        ----------
        output : {"mean", "link"}
        offset : str, optional
            The name of the offset's symbol. The others are named like the columns.
        missing : bool
            If false, leave out the rule for missing values, for plainer algebra.
        """
        return export.to_sympy(self._fitted().model, output, offset, missing, self._input_limits())

    def to_latex(self, *, output: str = "mean", digits: int | None = None) -> str:
        """Write the model as an `aligned` block for math mode: the equation, then its rules.

        Numbers are exact unless `digits` is given. `output` is as in `to_sql`.
        """
        model = self._fitted().model
        return export.to_latex(model, output, digits, self._input_limits(), self._training())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the estimator to a JSON file, for `mars.load`.

        The file holds no training rows, and is replaced whole or not at all. A parameter that is
        code or live state, such as a splitter or a function, is left out with a warning:
        predictions never need it.
        """
        self._fitted()
        loading.save(self, path)

    def _keep_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        for name in [name for name in arguments if name != "self"]:
            setattr(self, name, arguments[name])

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    def _fitted(self) -> Any:
        """Return the immutable result of `fit`, from which every fitted attribute follows."""
        if "_result" not in self.__dict__:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._result

    def _adopt(self, result: FitResult) -> Self:
        """Become the estimator of this result, whether it was just fitted or has been loaded."""
        state, attributes = self.__dict__, self._attributes(result)
        for name in state.get("_derived", ()):
            state.pop(name, None)
        state.update(attributes, _result=result, _derived=attributes)
        return self

    def _attributes(self, result: Any) -> dict[str, Any]:
        """Return the fitted attributes. Subclasses add their own."""
        model = result.model
        attributes = fields_of(result, "model", "response_names", "rss", "rsq", "log_evidence")
        if model.schema.named:
            attributes["feature_names_in_"] = np.array(model.schema.given.names, dtype=object)
        return attributes | {
            "dependence_": model.errors and model.errors.describe(model.schema),
            "family_": model.family.name,
            "n_features_in_": len(model.schema.given.names),
        }

    def _own_state(self) -> dict[str, Any]:
        """Return the parameters, and whatever else does not follow from the result."""
        state = dict(vars(self))
        derived = state.pop("_derived", {}) | {"_result": state.get("_result")}
        return {k: v for k, v in state.items() if k not in derived or derived[k] is not v}

    def __getstate__(self) -> dict[str, Any]:
        return loading.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        loading.restore_state(self, state)

    def __copy__(self) -> Self:
        """A copy keeps all that the fit knows, which a pickle does not."""
        other = object.__new__(type(self))
        other.__dict__.update(vars(self))
        return other

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = object.__new__(type(self))
        other.__dict__.update(deepcopy(vars(self), memo))
        return other

    def _output_names(self) -> Sequence[str]:
        """Name what each output of the equation stands for, such as "log(price)"."""
        link, count = self.model_.family.link.name, len(self.model_.dispersion)
        names = self.response_names_ or (["y"] if count == 1 else [f"y{r}" for r in range(count)])
        forms = {"identity": "{}", "inverse": "1 / {}", "inverse_squared": "1 / {}²"}
        return [forms.get(link, link + "({})").format(name) for name in names]

    def _input_limits(self) -> dict[int, tuple[float, float]]:
        """Return the ranges, by column, outside which `predict` refuses; so do the exports."""
        return {}

    def _training(self) -> Training | None:
        """Return what the training rows showed of each column, if the fit has kept that."""
        return None

    def _encode(self, X: Any) -> Floats:
        return self._fitted().model.schema.encode(X, owner=type(self).__name__)

    def _parameters(self) -> list[inference.Parameter]:
        """Return the rows of `coefficients`."""
        raise NotImplementedError

    @property
    def _chose_columns(self) -> bool:
        """Whether a search could leave columns out of a formula or a polynomial."""
        return False

    def _linearised(self) -> inference.Linearised:
        return inference.formula_linearised(self._result, self._chose_columns)

    def _column_lines(self) -> list[str]:
        if not self._chose_columns:
            return []
        used = inference.columns_read(self.model_)
        return column_lines(self._result, plain_notes(self._result, used))

    def _link_gradients(self, matrix: Floats) -> Floats:
        return formula_gradients(self.model_, matrix)

    def _drift(self, matrix: Floats) -> Report:
        return formula_drift(self.model_, self._result.column_summary, matrix)

    def _dependence_lines(self) -> list[str]:
        return [f"The {self.dependence_}."] if self.dependence_ else []

    def _predict_with(self, method: Callable[..., Any], X: Any, offset: Any, **options: Any) -> Any:
        """Call `method(model, matrix, offset=..., **options)`. Every prediction passes here."""
        matrix = self._encode(X)
        return method(self.model_, matrix, offset=check_offset(offset, len(matrix)), **options)

    def _html(self) -> str:
        return f"<b>{escape(repr(self))}</b><pre>{escape(self.summary())}</pre>"

    @property
    def _repr_html_(self) -> Callable[[], str]:
        return self._html if self.__sklearn_is_fitted__() else super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._html()}


def in_memory(X: Any, purpose: str) -> Any:
    if is_dask(X):
        raise TypeError(f"{purpose} needs rows in memory: compute X first.")
    return X


def _labels(X: Any, j: int, column: Column) -> np.ndarray:
    is_named = hasattr(X, "columns") or isinstance(X, Mapping)
    own, values = column_of(X, column.name if is_named else j, is_category=True)
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([own.format(value, 17) for value in distinct], object)[places]


def _column_of(X: Any, name: str) -> Any:
    try:
        return X[name]
    except LookupError, TypeError, ValueError:
        raise ValueError(f"by has {name!r}, which is not a column of X.") from None


def fields_of(result: FitResult, *names: str) -> dict[str, Any]:
    """Return fields of a result under scikit-learn's names for fitted attributes."""
    return {f"{name}_": getattr(result, name) for name in names}
