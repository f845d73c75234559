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
from mars.distributed.pieces import Pieces
from mars.estimators.spline_data import Given, join_pieces, read_pieces
from mars.estimators.spline_options import read_settings
from mars.estimators.spline_prediction import PredictsSplines
from mars.model import Model
from mars.splines.fit import SplineFit, fit_splines
from mars.splines.labels import without_needless_labels
from mars.splines.rows import Part, Rows
from mars.splines.settings import Settings
from mars.splines.text import equation_lines, legend_lines, term_names
from mars.stats.families import Family
from mars.tables import Schema, response_names
from mars.threads import Workers, one_blas_thread, thread_count


class SplineEstimator(TransformerMixin, PredictsSplines):
    """Base of the spline estimators, which document the parameters and attributes."""

    categorical_features: Any
    cv: Any
    pruning: str
    weight_type: str
    _labelled = False  # y holds labels, not numbers

    def _fit(self, given: Given, groups: Any) -> Self:
        partitioned, by_cv = is_dask(given.X), str(self.pruning) == "cv"
        if partitioned and by_cv:
            raise ValueError(
                "pruning='cv' picks rows by their position, which needs X in memory. On Dask "
                "data, use pruning='gcv' or 'evidence'."
            )
        with one_blas_thread(), Workers(thread_count(self.n_jobs)) as workers:
            pieces = read_pieces(
                given, workers, self.categorical_features, self.weight_type, self._labelled
            )
            pieces, learned = self._read_response(pieces, given)
            folds = self._folds(pieces.held[0].part, groups) if by_cv else ()
            rows, schema, noise_labels = join_pieces(pieces, workers, partitioned)
            del pieces  # so that their memory is freed, where the rows are a copy
            families, importance = self._hypotheses(rows, learned)
            settings = read_settings(
                self,
                schema,
                folds=folds,
                noise_groups=1 if noise_labels is None else len(noise_labels),
                response_weights=importance,
            )
            found = fit_splines(rows, schema, families, settings)
        self.strict_features_ = _strict_columns(settings, schema)
        if not schema.all_numbers:
            found = without_needless_labels(found, self.strict_features_)
        self.noise_groups_, self.response_names_ = noise_labels, response_names(given.y)
        model = self._described(replace(found.model, has_offset=given.offset is not None), learned)
        self._keep(found, model, settings)
        return self

    def _read_response(self, pieces: Pieces, given: Given) -> tuple[Pieces, Any]:
        """Give the pieces their final y and weights, and return what was learned of y."""
        raise NotImplementedError

    def _hypotheses(self, rows: Rows, learned: Any) -> tuple[Sequence[Family], Floats | None]:
        """Return the families to try, and the importance of each output."""
        raise NotImplementedError

    def _described(self, model: Model, learned: Any) -> Model:
        """Add what was learned of y to the model."""
        raise NotImplementedError

    def _folds(self, part: Part, groups: Any) -> tuple[Any, ...]:
        classify = self._labelled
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
