"""What all estimators share: prediction, export, saving and display, from the fitted `Model`."""

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mars.arrays import Floats
from mars.model import Model
from mars.tables import check_offset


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

    def predict_distribution(self, X: Any, offset: Any = None, trials: Any = None) -> Any:
        """Return each row's predictive distribution, with SciPy's method names.

        The parameters are those of `predict_interval`.
        """
        return self._predict_with(Model.distribution, X, offset, trials=trials)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        offset: Any = None,
        kind: str = "observation",
        trials: Any = None,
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

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, responses, 2)
        """
        return self._predict_with(Model.interval, X, offset, level=level, kind=kind, trials=trials)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _fitted_model(self) -> Model:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self.model_

    def _store(self, model: Model) -> None:
        self.model_ = model
        self.family_ = model.family.name
        self.n_features_in_ = len(model.schema.columns)
        if model.schema.named:
            self.feature_names_in_ = np.array(model.schema.names, dtype=object)
        else:
            vars(self).pop("feature_names_in_", None)

    def _encode(self, X: Any) -> Floats:
        return self._fitted_model().schema.encode(X, owner=type(self).__name__)

    def _predict_with(self, method: Callable[..., Any], X: Any, offset: Any, **options: Any) -> Any:
        """Call `method(model, matrix, offset=..., **options)`. Every prediction passes here."""
        matrix = self._encode(X)
        return method(self.model_, matrix, offset=check_offset(offset, len(matrix)), **options)

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if not hasattr(self, "model_"):
            return super()._repr_html_
        return lambda: f"<b>{escape(repr(self))}</b><pre>{escape(self.summary())}</pre>"

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not hasattr(self, "model_"):
            return super()._repr_mimebundle_(**options)
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
