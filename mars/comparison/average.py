"""The weighted average of the compared models."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from mars.arrays import Floats
from mars.comparison.members import Member
from mars.model import check_level
from mars.stats.distributions import Categorical
from mars.stats.mixtures import Mixture
from mars.tables import check_offset
from mars.tables.table import open_table


@dataclass(frozen=True, eq=False, repr=False)
class AveragedModel:
    """A mixture of fitted models, with the weights that gave the best held-out density.

    Its intervals hold both each model's noise and the models' disagreement.
    """

    members: dict[Any, Member]
    mix: Floats

    @property
    def weights(self) -> dict[Any, float]:
        """Each model's weight. They sum to 1."""
        return dict(zip(self.members, self.mix.tolist(), strict=True))

    @property
    def classes_(self) -> Floats:
        """For classifiers, the labels in the order of `predict_proba`."""
        return next(iter(self.members.values())).estimator.classes_

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """Return the weighted mean of the predictions, or the most probable class."""
        if self._classifies:
            return self.classes_[self.predict_proba(X, offset).argmax(axis=1)]
        return np.sum([w * member.predict(X, offset) for member, w in self._used], axis=0)

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """Return the probabilities of the classes, shape (rows, classes)."""
        if not self._classifies:
            raise TypeError("predict_proba is for classifiers; use predict_distribution.")
        return self.predict_distribution(X, offset).probabilities

    def predict_distribution(self, X: Any, offset: Any = None, trials: Any = None) -> Any:
        """Return each row's mixture of predictive distributions, with SciPy's method names."""
        offset = check_offset(offset, open_table(X).shape[0])
        parts = [member.distribution(X, offset, trials) for member, _ in self._used]
        weights = self.mix[self.mix > 0]
        if not self._classifies:
            return Mixture.of(parts, weights)
        classes = tuple(self.classes_.tolist())
        chances = np.array([[part.pmf(label) for label in classes] for part in parts])
        return Categorical(chances.T @ weights, classes)

    def predict_interval(
        self, X: Any, level: float = 0.95, offset: Any = None, trials: Any = None
    ) -> Floats:
        """Return lower and upper bounds for a new observation, shape (rows, 2)."""
        check_level(level)
        if self._classifies:
            raise TypeError("Classes have no interval; use predict_proba.")
        bounds = np.stack(self.predict_distribution(X, offset, trials).interval(level), axis=-1)
        return bounds if trials is None else (bounds.T / np.asarray(trials)).T

    @property
    def _used(self) -> list[tuple[Member, float]]:
        return [(m, w) for m, w in zip(self.members.values(), self.mix, strict=True) if w > 0]

    @property
    def _classifies(self) -> bool:
        return is_classifier(self._used[0][0].estimator)

    def __repr__(self) -> str:
        shares = ", ".join(f"{name!r}: {w:.3f}" for name, w in self.weights.items() if w)
        return f"AveragedModel({{{shares}}})"
