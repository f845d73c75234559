"""Short, readable equations from data: regression splines, symbolic regression and GMDH."""

from pkgutil import extend_path

# Each name is imported on first use, so that nobody waits for the parts they do not use.
lazy import mars.comparison as comparison
lazy import mars.explain as explain
lazy import mars.plot as plot
lazy from mars.comparison import compare
lazy from mars.estimators.classifier import MARSClassifier
lazy from mars.estimators.formula import FormulaRegressor
lazy from mars.estimators.gmdh import GMDHRegressor
lazy from mars.estimators.loading import load
lazy from mars.estimators.regressor import MARSRegressor
lazy from mars.estimators.symbolic import SymbolicRegressor
lazy from mars.stats.criteria import consistency, noise_immunity, pareto_front, regularity
lazy from mars.stats.divergence import jensen_shannon, jensen_shannon_distance

__version__ = "0.2.0.dev0"

# In a checkout this folder shadows the installed one, which holds the compiled kernels.
__path__ = extend_path(__path__, __name__)

__all__ = [
    "FormulaRegressor",
    "GMDHRegressor",
    "MARSClassifier",
    "MARSRegressor",
    "SymbolicRegressor",
    "compare",
    "consistency",
    "jensen_shannon",
    "jensen_shannon_distance",
    "load",
    "noise_immunity",
    "pareto_front",
    "regularity",
]
