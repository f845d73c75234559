"""Short, readable equations from data: regression splines, symbolic regression and GMDH."""

from importlib import import_module
from pkgutil import extend_path
from typing import TYPE_CHECKING

__version__ = "0.2.0.dev0"

# In a checkout this folder shadows the installed one, which holds the compiled kernels.
__path__ = extend_path(__path__, __name__)

# Each name is imported on first use, so that nobody waits for the parts they do not use.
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
_SUBPACKAGES = ("comparison", "explain", "plot")

if TYPE_CHECKING:
    from mars import comparison as comparison
    from mars import explain as explain
    from mars import plot as plot
    from mars.comparison import compare as compare
    from mars.estimators.classifier import MARSClassifier as MARSClassifier
    from mars.estimators.formula import FormulaRegressor as FormulaRegressor
    from mars.estimators.gmdh import GMDHRegressor as GMDHRegressor
    from mars.estimators.loading import load as load
    from mars.estimators.regressor import MARSRegressor as MARSRegressor
    from mars.estimators.symbolic import SymbolicRegressor as SymbolicRegressor
    from mars.stats.criteria import consistency as consistency
    from mars.stats.criteria import noise_immunity as noise_immunity
    from mars.stats.criteria import pareto_front as pareto_front
    from mars.stats.criteria import regularity as regularity
    from mars.stats.divergence import jensen_shannon as jensen_shannon
    from mars.stats.divergence import jensen_shannon_distance as jensen_shannon_distance
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES and name not in _SUBPACKAGES:
            raise AttributeError(f"module 'mars' has no attribute {name!r}")
        try:
            module = import_module(f"mars.{_HOMES.get(name, name)}")
            return getattr(module, name) if name in _HOMES else module
        except AttributeError as error:  # Python would report it as a name that does not exist
            raise ImportError(f"mars.{name} could not be imported: {error}") from error

    def __dir__() -> list[str]:
        return [*__all__, *_SUBPACKAGES, "__version__"]
