"""The posteriors of one structure's parameters under two hypotheses."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from sklearn.utils.validation import check_is_fitted

from mars.arrays import Floats
from mars.expressions.node import Node, substitute
from mars.model import Model
from mars.stats.divergence import between_normals


def parameter_posterior(estimator: Any) -> Any:
    """Return the posterior of a fitted model's parameters, as a SciPy multivariate normal.

    The order is that of `params_` in a formula, and the intercept then `terms_` otherwise.
    """
    model = _model(estimator)
    mean = _parameters(model)[2]
    return stats.multivariate_normal(mean, model.covariance[0], allow_singular=True)


def posterior_divergence(first: Any, second: Any) -> float:
    """Return the Jensen–Shannon divergence between two fitted models' parameter posteriors.

    Near 0, the hypothesis about the noise does not matter to the parameters. Near ln 2, the two
    hypotheses give estimates that exclude each other.

    Raises
    ------
    ValueError
        Unless the models have the same formula or terms, and the same link.
    """
    a, b = _model(first), _model(second)
    (form_a, keys_a, mean_a), (form_b, keys_b, mean_b) = _parameters(a), _parameters(b)
    if (
        a.schema.given.names != b.schema.given.names
        or form_a != form_b
        or set(keys_a) != set(keys_b)
    ):
        raise ValueError(
            "The models have different structures, so their parameters cannot be matched. "
            "Compare their predictive distributions instead."
        )
    if a.family.link.name != b.family.link.name:
        raise ValueError(
            f"The parameters are on different scales: the links are {a.family.link.name} and "
            f"{b.family.link.name}. Give both models the same link."
        )
    order = [keys_b.index(key) for key in keys_a]
    covariance = b.covariance[0][np.ix_(order, order)]
    return between_normals(mean_a, a.covariance[0], mean_b[order], covariance)


def _model(estimator: Any) -> Model:
    check_is_fitted(estimator)
    model = getattr(estimator, "model_", None)
    if not isinstance(model, Model):
        raise TypeError(f"{type(estimator).__name__} has no posterior: it is not of this package.")
    if len(model.covariance) > 1:
        raise ValueError("A posterior needs a model of one response, or of two classes.")
    return model


def _parameters(model: Model) -> tuple[Any, list[Any], Floats]:
    """Return the structure, and the parameters' keys and values."""
    equation: Any = model.equation
    if hasattr(equation, "terms"):
        # Derived columns may come in any order.
        given, places = len(model.schema.given.columns), model.schema.columns
        keys = [
            tuple(
                replace(f, column=places[f.column]) if f.columns[0] >= given else f
                for f in t.factors
            )
            for t in equation.terms
        ]
        return None, [None, *keys], equation.coefs[:, 0]
    named = substitute(equation.tree, param=[Node("param", value=name) for name in equation.names])
    return named, list(equation.names), equation.params
