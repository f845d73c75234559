"""Short, readable equations from data: regression splines, symbolic regression and GMDH."""

from importlib import import_module
from pkgutil import extend_path
from typing import Any

# In a checkout this folder shadows the installed one, which holds the compiled kernels.
__path__ = extend_path(__path__, __name__)

_HOMES = {
    "FormulaRegressor": "estimators.formula",
    "GMDHRegressor": "estimators.gmdh",
    "MARSClassifier": "estimators.classifier",
    "MARSRegressor": "estimators.regressor",
    "SymbolicRegressor": "estimators.symbolic",
    "compare": "comparison",
    "consistency": "stats.criteria",
    "jensen_shannon": "stats.divergence",
    "jensen_shannon_distance": "stats.divergence",
    "load": "estimators.loading",
    "noise_immunity": "stats.criteria",
    "pareto_front": "stats.criteria",
    "regularity": "stats.criteria",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mars' has no attribute {name!r}")
    return getattr(import_module(f"mars.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
