"""Saving and loading estimators, and the classes that their files may hold."""

from os import PathLike
from typing import Any

from mars import storage
from mars.model import Model

# The keys are part of the file format, and so are the fields of each class: a class may move, but
# its key must stay, and a new field needs a default.
CLASSES = {
    "MARSRegressor": "mars.estimators.regressor.MARSRegressor",
    "MARSClassifier": "mars.estimators.classifier.MARSClassifier",
    "FormulaRegressor": "mars.estimators.formula.FormulaRegressor",
    "SymbolicRegressor": "mars.estimators.symbolic.SymbolicRegressor",
    "GMDHRegressor": "mars.estimators.gmdh.GMDHRegressor",
    "Model": "mars.model.Model",
    "Schema": "mars.tables.schema.Schema",
    "Column": "mars.tables.column.Column",
    "Node": "mars.expressions.node.Node",
    "FormulaEquation": "mars.expressions.equation.FormulaEquation",
    "PolynomialFront": "mars.gmdh.front.Front",
    "SplineEquation": "mars.spline_equation.SplineEquation",
    "ColumnRules": "mars.spline_equation.ColumnRules",
    "Spread": "mars.spline_equation.Spread",
    "TermPath": "mars.splines.paths.TermPath",
    "ColumnSummary": "mars.splines.knots.summary.ColumnSummary",
    "Term": "mars.terms.Term",
    "Linear": "mars.terms.Linear",
    "Hinge": "mars.terms.Hinge",
    "SmoothHinge": "mars.terms.SmoothHinge",
    "Tent": "mars.terms.Tent",
    "SmoothTent": "mars.terms.SmoothTent",
    "Missing": "mars.terms.Missing",
    "Subset": "mars.terms.Subset",
    "Link": "mars.stats.links.Link",
    "Gaussian": "mars.stats.continuous.Gaussian",
    "Gamma": "mars.stats.continuous.Gamma",
    "Exponential": "mars.stats.continuous.Exponential",
    "InverseGaussian": "mars.stats.continuous.InverseGaussian",
    "Tweedie": "mars.stats.continuous.Tweedie",
    "Poisson": "mars.stats.discrete.Poisson",
    "NegativeBinomial": "mars.stats.discrete.NegativeBinomial",
    "Binomial": "mars.stats.discrete.Binomial",
    "Multinomial": "mars.stats.discrete.Multinomial",
    "Quantile": "mars.stats.robust.Quantile",
    "Laplace": "mars.stats.robust.Laplace",
    "StudentT": "mars.stats.robust.StudentT",
}


def save(estimator: Any, path: str | PathLike[str]) -> None:
    storage.write(estimator, path, CLASSES)


def load(path: str | PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, without running any code from the file.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        Of the class that was saved, with its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or comes from a newer version.
    """
    return storage.read(path, CLASSES, _check_fitted)


def _check_fitted(estimator: Any) -> None:
    if not isinstance(getattr(estimator, "model_", None), Model):
        raise ValueError("it holds no fitted estimator.")
