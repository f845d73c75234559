"""What MARSRegressor and MARSClassifier share: the fit, its results and the basis."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.model_selection import check_cv

from mars.arrays import Floats
from mars.distributed import is_dask
from mars.estimators.parameters.options import read_settings
from mars.estimators.spline_prediction import PredictsSplines
from mars.explain.text import equation_lines, legend_lines, term_names
from mars.model import Model
from mars.partitioned import Partitioned
from mars.reading import Description, without_weightless
from mars.rows import Rows
from mars.splines.fit import SplineFit, fit_splines
from mars.splines.labels import without_needless_labels
from mars.splines.settings import Settings
from mars.stats.families import Family
from mars.tables import Schema
from mars.threads import Workers, one_blas_thread, thread_count


class SplineEstimator(TransformerMixin, PredictsSplines):
    """Base of the spline estimators, which document the parameters and attributes."""

    categorical_features: Any
    cv: Any
    pruning: str
    weight_type: str

    def _fit(self, given: Rows, groups: Any) -> Self:
        by_cv = str(self.pruning) == "cv"
        if by_cv and is_dask(given.matrix):
            raise ValueError(
                "pruning='cv' picks rows by their position, which needs X in memory. On Dask "
                "data, use pruning='gcv' or 'evidence'."
            )
        with one_blas_thread(), Workers(thread_count(self.n_jobs)) as workers:
            # Sorting each column meets any infinity, so the table is not scanned for them here.
            options = {"categorical_features": self.categorical_features, "check_finite": False}
            rows, about = self._read(given, workers, options)
            folds = self._folds(rows.parts[0], groups, about) if by_cv else ()
            rows, about = without_weightless(rows, about)
            rows, schema = rows.split(), about.schema
            families, importance = self._hypotheses(rows, about)
            settings = read_settings(
                self,
                schema,
                folds=folds,
                noise_groups=1 if about.noise_groups is None else len(about.noise_groups),
                response_weights=importance,
            )
            found = fit_splines(rows, schema, families, settings)
        self.strict_features_ = _strict_columns(settings, schema)
        if not schema.all_numbers:
            found = without_needless_labels(found, self.strict_features_)
        self.noise_groups_, self.response_names_ = about.noise_groups, about.response_names
        classes = None if about.classes is None else tuple(about.classes.tolist())
        if classes:
            self.classes_ = about.classes
        model = replace(found.model, has_offset=about.has_offset, flat=about.flat, classes=classes)
        self._keep(found, model, settings)
        return self

    def _read(
        self, given: Rows, workers: Workers, options: dict[str, Any]
    ) -> tuple[Partitioned, Description]:
        """Return the rows with their final y and weights. `options` go to `read_rows`."""
        raise NotImplementedError

    def _hypotheses(
        self, rows: Partitioned, about: Description
    ) -> tuple[Sequence[Family], Floats | None]:
        """Return the families to try, and the importance of each output."""
        raise NotImplementedError

    def _folds(self, part: Rows, groups: Any, about: Description) -> tuple[Any, ...]:
        classify = about.classes is not None
        y = part.y[:, 0] if part.y.shape[1] == 1 or not classify else part.y.argmax(axis=1)
        folds = tuple(check_cv(self.cv, y, classifier=classify).split(part.matrix, y, groups))
        if part.weight is None or part.weight.all():
            return folds
        return _among(folds, np.flatnonzero(part.weight), len(y))

    def _keep(self, found: SplineFit, model: Model, settings: Settings) -> None:
        self.forward_path_, self.backward_path_ = found.forward_path, found.backward_path
        self.stop_reason_ = found.stop_reason
        self.log_evidence_ = found.log_evidence
        self.family_probabilities_ = found.family_probabilities
        self.alpha_, self.beta_ = found.alpha, found.beta
        self.column_summary_ = found.summary
        self.feature_stability_ = found.stability
        self.n_rows_ = found.rows
        self.is_shaped_ = settings.smooth or bool(settings.constraints.monotone)
        self._keep_model(model, found.loss, found.null_loss, found.gcv)

    def _keep_model(self, model: Model, loss: float, null_loss: float, gcv: float) -> None:
        self._store(model)
        equation = self._equation()
        coefs = (
            equation.coefs[:, 0] if model.flat and len(equation.floor) == 1 else equation.coefs.T
        )
        self.terms_, self.n_terms_ = equation.terms, len(equation.terms) + 1
        self.intercept_, self.term_coefs_ = coefs[..., 0][()], coefs[..., 1:]
        self.covariance_ = model.covariance[0] if coefs.ndim == 1 else model.covariance
        path = self.forward_path_
        null_gcv = path.null_gcv * (null_loss / path.null_loss) if path.null_loss > 0 else 0.0
        self.rss_, self.gcv_ = float(loss), float(gcv)
        self.rsq_ = 1 - loss / null_loss if null_loss > 0 else 1.0
        self.grsq_ = 1 - self.gcv_ / null_gcv if 0 < null_gcv < np.inf else self.rsq_

    def transform(self, X: Any) -> Floats:
        """Return the value of each term in `terms_`, shape (rows, terms)."""
        return self._basis_values(X)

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

        Its coefficients are unshrunk, and its noise is the same on every row. Only the size that
        pruning chose, on the backward path, gives the fitted model itself.

        Parameters
        ----------
        n_terms : int
            The intercept included.
        path : {"backward", "forward"}
        """
        model = self._fitted_model()
        if path not in ("backward", "forward") or not isinstance(n_terms, Integral):
            raise ValueError(
                "with_size takes an integer and 'backward' or 'forward'; "
                f"got {n_terms!r}, {path!r}."
            )
        is_single_fit = self.feature_stability_ is None and not np.isnan(self.log_evidence_)
        if path == "backward" and n_terms == self.n_terms_ and is_single_fit:
            return copy(self)
        if self.is_shaped_:
            raise ValueError(
                "with_size cannot keep a model monotone or smooth: fit again with "
                f"max_final_terms={n_terms}."
            )
        chosen = self.backward_path_ if path == "backward" else self.forward_path_
        for j in (column for term in chosen.terms[: max(n_terms, 0)] for column in term.columns):
            if (column := model.schema.columns[j]).has_levels and not column.levels:
                raise ValueError(
                    f"That model needs the labels of column {column.name!r}, which were not kept "
                    "because the fitted model does not use them. Fit again with pruning='none' "
                    f"and max_{'final_' * (path == 'backward')}terms={n_terms}."
                )
        other = copy(self)
        other.log_evidence_, other.feature_stability_ = np.nan, None
        resized = chosen.resized(model, self._equation().rules, n_terms, self.rss_, self.n_rows_)
        other.alpha_ = np.zeros((n_terms, len(model.dispersion)))
        other._keep_model(
            resized, chosen.rss[n_terms - 1], chosen.null_loss, chosen.gcv[n_terms - 1]
        )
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
                *equation_lines(model, equation, self._output_names()),
                *(["where", *(f"    {line}" for line in legend)] if legend else []),
                "",
                figures,
                f"{stopped}{self.stop_reason_}.",
            ]
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _strict_columns(settings: Settings, schema: Schema) -> tuple[int, ...]:
    """Return the columns whose extrapolation is "error"."""
    modes = settings.extrapolation
    if isinstance(modes, str):
        return tuple(range(len(schema.columns))) if modes == "error" else ()
    return tuple(j for j, mode in enumerate(modes) if mode == "error")


def _among(folds: tuple[Any, ...], kept: Any, rows: int) -> tuple[Any, ...]:
    """Renumber the folds' rows after others were dropped."""
    places = np.full(rows, -1)
    places[kept] = np.arange(len(kept))
    renumbered = [tuple(places[side][places[side] >= 0] for side in fold) for fold in folds]
    return tuple(fold for fold in renumbered if all(map(len, fold)))
