"""What MARSRegressor and MARSClassifier share: the fit, its results and the basis."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing

from mars.arrays import Bools, Floats
from mars.estimators.base import EquationEstimator
from mars.estimators.spline_options import read_settings
from mars.model import Model
from mars.spline_equation import SplineEquation, evaluate_terms
from mars.splines.complexity import gcv
from mars.splines.fit import SplineFit, fit_splines
from mars.splines.rows import LocalRows, Part
from mars.splines.text import equation_lines, legend_lines, term_names
from mars.stats.families import Family
from mars.tables import Schema, check_offset, encode_labels, learn_schema
from mars.threads import Workers, one_blas_thread, thread_count


class SplineEstimator(TransformerMixin, EquationEstimator):
    """Base of the spline estimators, which document the parameters and attributes."""

    categorical_features: Any
    cv: Any
    n_jobs: int | None
    pruning: str

    def _read_table(self, X: Any) -> tuple[Schema, Floats]:
        # Sorting each column meets any infinity, so the table is not scanned for them here.
        return learn_schema(X, self.categorical_features, check_finite=False)

    def _fit_part(
        self,
        X: Any,
        schema: Schema,
        part: Part,
        families: Any,
        *,
        offset: Any,
        groups: Any,
        noise_groups: Any = None,
        response_weights: Floats | None = None,
        **description: Any,
    ) -> Self:
        """Fit rows in memory. `families(y)` returns the hypotheses for the rows that count."""
        rows = len(part.y)
        part = part._replace(offset=check_offset(offset, rows))
        folds = self._folds(part, groups) if self.pruning == "cv" else ()
        if part.weight is not None and not part.weight.all():
            kept = np.flatnonzero(part.weight)
            part, folds = part.take(kept), _among(folds, kept, rows)
            noise_groups = None if noise_groups is None else np.asarray(noise_groups)[kept]
            if not schema.all_numbers:  # a level that only such rows hold is unseen
                schema, matrix = self._read_table(_safe_indexing(X, kept))
                part = part._replace(matrix=matrix)
        labels: Any = [None]
        if noise_groups is not None:
            labels, codes = encode_labels(noise_groups, len(part.y))
            part = part._replace(group=codes)
        settings = read_settings(
            self, schema, folds=folds, noise_groups=len(labels), response_weights=response_weights
        )
        with one_blas_thread(), Workers(thread_count(self.n_jobs)) as workers:
            found = fit_splines(LocalRows(part, workers), schema, families(part.y), settings)
        model = replace(found.model, has_offset=offset is not None, **description)
        self._keep(found, model, settings.extrapolation)
        self.noise_groups_ = None if noise_groups is None else labels
        return self

    def _folds(self, part: Part, groups: Any) -> tuple[Any, ...]:
        classify = is_classifier(self)
        y = part.y[:, 0] if part.y.shape[1] == 1 or not classify else part.y.argmax(axis=1)
        return tuple(check_cv(self.cv, y, classifier=classify).split(part.matrix, y, groups))

    def _keep(self, found: SplineFit, model: Model, extrapolation: Any) -> None:
        self.forward_path_, self.backward_path_ = found.forward_path, found.backward_path
        self.stop_reason_ = found.stop_reason
        self.log_evidence_ = found.log_evidence
        self.family_probabilities_ = found.family_probabilities
        self.alpha_, self.beta_ = found.alpha, found.beta
        self.column_summary_ = found.summary
        self.feature_stability_ = found.stability
        self.n_rows_ = found.rows
        modes = [extrapolation] * len(model.schema.columns) if extrapolation == "error" else extrapolation
        self.strict_features_ = tuple(j for j, mode in enumerate(modes) if mode == "error")
        self._keep_model(model, found.loss, found.complexity)

    def _keep_model(self, model: Model, loss: float, complexity: float) -> None:
        self._store(model)
        equation = self._equation()
        coefs = equation.coefs[:, 0] if model.flat and len(equation.floor) == 1 else equation.coefs.T
        self.terms_, self.n_terms_ = equation.terms, len(equation.terms) + 1
        self.intercept_, self.term_coefs_ = coefs[..., 0][()], coefs[..., 1:]
        self.covariance_ = model.covariance[0] if coefs.ndim == 1 else model.covariance
        null_loss, null_gcv = self.forward_path_.null_loss, self.forward_path_.null_gcv
        self.rss_ = loss
        self.gcv_ = float(gcv(np.array([loss]), np.array([complexity]), self.n_rows_)[0])
        self.rsq_ = 1 - loss / null_loss if null_loss > 0 else 1.0
        self.grsq_ = 1 - self.gcv_ / null_gcv if 0 < null_gcv < np.inf else self.rsq_

    def _equation(self) -> SplineEquation:
        return self._fitted_model().equation  # type: ignore[return-value]

    def _encode(self, X: Any) -> Floats:
        matrix = super()._encode(X)
        for j in self.strict_features_:
            if (outside := self._outside(matrix, j)).any():
                column, summary, row = self.model_.schema.columns[j], self.column_summary_, outside.argmax()
                raise ValueError(
                    f"Row {row} has {column.format(matrix[row, j])} in column {column.name!r}, outside "
                    f"the training data ({column.format(summary.low[j])} to "
                    f"{column.format(summary.high[j])}), and extrapolation is 'error'."
                )
        return matrix

    def _outside(self, matrix: Floats, j: int) -> Bools:
        values, summary = matrix[:, j], self.column_summary_
        if self._equation().rules.period[j]:
            return np.zeros(len(values), dtype=bool)
        return (values < summary.low[j]) | (values > summary.high[j])

    def is_outside(self, X: Any, by_feature: bool = False) -> Bools:
        """Say which rows hold a value beyond the training range, or an unseen level.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
        by_feature : bool
            Return shape (rows, features), which shows the columns at fault.
        """
        matrix = super()._encode(X)
        outside = np.array([self._outside(matrix, j) for j in range(matrix.shape[1])]).T
        return outside if by_feature else outside.any(axis=1)

    def transform(self, X: Any) -> Floats:
        """Return the value of each term in `terms_`, shape (rows, n_terms_ - 1)."""
        equation = self._equation()
        return evaluate_terms(equation.terms, equation.rules, self._encode(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the text of each term in `terms_`."""
        equation, schema = self._equation(), self.model_.schema
        if input_features is not None:
            if len(input_features) != len(schema.names):
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({len(schema.names)}), got {len(input_features)}"
                )
            if schema.named and tuple(input_features) != schema.names:
                raise ValueError("input_features is not equal to feature_names_in_")
            names = zip(schema.columns, input_features, strict=True)
            schema = Schema(tuple(replace(column, name=str(name)) for column, name in names))
        return np.array(term_names(equation.terms, schema, equation), dtype=object)

    def with_size(self, n_terms: int, path: str = "backward") -> Self:
        """Return the model of another size from one of the passes, without refitting.

        Its coefficients are unshrunk, and its noise is the same on every row.

        Parameters
        ----------
        n_terms : int
            The intercept included.
        path : {"backward", "forward"}
        """
        model = self._fitted_model()
        if path not in ("backward", "forward") or not isinstance(n_terms, Integral):
            raise ValueError(
                f"with_size takes an integer and 'backward' or 'forward'; got {n_terms!r}, {path!r}."
            )
        chosen = self.backward_path_ if path == "backward" else self.forward_path_
        other = copy(self)
        other.log_evidence_, other.feature_stability_ = np.nan, None
        resized = chosen.resized(model, self._equation().rules, n_terms, self.rss_, self.n_rows_)
        other.alpha_ = np.zeros((n_terms, len(model.dispersion)))
        other._keep_model(resized, chosen.rss[n_terms - 1], chosen.complexity[n_terms - 1])
        return other

    def summary(self) -> str:
        """Return the equation, the bounds that belong to it, and how well it fits."""
        model, equation = self._fitted_model(), self._equation()
        used = {column for term in self.terms_ for column in term.columns}
        explained = "R²" if model.family.least_squares else "deviance explained"
        figures = (
            f"{self.n_terms_} terms from {len(used)} of {self.n_features_in_} features, "
            f"{self.family_} family; {explained} {self.rsq_:.4f}, generalised {self.grsq_:.4f}, "
            f"GCV {self.gcv_:.6g}"
        )
        stopped = f"The forward pass stopped at {len(self.forward_path_.terms)} terms: "
        legend = legend_lines(model, equation, (self.column_summary_.missing > 0).tolist())
        return "\n".join(
            [
                *equation_lines(model, equation, self._output_names(model.family)),
                *(["where", *(f"    {line}" for line in legend)] if legend else []),
                "",
                figures,
                f"{stopped}{self.stop_reason_}.",
            ]
        )

    def _output_names(self, family: Family) -> Sequence[str]:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _among(folds: tuple[Any, ...], kept: Any, rows: int) -> tuple[Any, ...]:
    """Renumber the folds' rows after others were dropped."""
    places = np.full(rows, -1)
    places[kept] = np.arange(len(kept))
    renumbered = [tuple(places[side][places[side] >= 0] for side in fold) for fold in folds]
    return tuple(fold for fold in renumbered if all(map(len, fold)))
