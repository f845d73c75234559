"""The result of fitting a generalised linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mars.arrays import Floats

if TYPE_CHECKING:
    from mars.stats.likelihood import Family

_OUTPUT_AXES = {"coefs": 1, "deviance": 0, "gram": 0, "gradient": 1, "unscaled_covariance": 0}


@dataclass(frozen=True, eq=False)
class LinearFit:
    """The result of a fit. Multinomial coefficients sum to zero over the classes."""

    family: "Family"  # with its shape parameters estimated
    coefs: Floats  # (k, outputs)
    deviance: Floats  # (outputs,)
    gram: Floats  # (outputs, k, k): basis' W basis, with W the expected information
    gradient: Floats  # (k, outputs): basis' score
    unscaled_covariance: Floats  # (outputs, k, k): the inverse of gram + prior
    count: float  # the sum of the weights
    converged: bool = True
    joint_gram: Floats | None = None  # (outputs * k, outputs * k), where the outputs interact
    known_parameters: float | None = None  # for each output, where `gram` cannot tell

    def output(self, index: int) -> "LinearFit":
        """Return the fit of one of several independent outputs."""
        parts = {
            name: getattr(self, name).take([index], axis) for name, axis in _OUTPUT_AXES.items()
        }
        return replace(self, family=self.family.output(index), joint_gram=None, **parts)

    @property
    def effective_parameters(self) -> Floats:
        """Shape (outputs,)."""
        if self.known_parameters is not None:
            return np.full(len(self.gram), self.known_parameters)
        return (self.gram * self.unscaled_covariance).sum(axis=(1, 2))

    @property
    def residual_dof(self) -> float:
        return max(self.count - float(self.effective_parameters.mean()), 1.0)

    @property
    def dispersion(self) -> Floats:
        """Shape (outputs,), corrected for the degrees of freedom."""
        return self.family.dispersion(self.deviance, self.residual_dof)

    @property
    def covariance(self) -> Floats:
        """Shape (outputs, k, k)."""
        return self.unscaled_covariance * self.family.score_variance(self.dispersion)[:, None, None]


def stack_outputs(fits: Sequence[LinearFit]) -> LinearFit:
    """Undo `LinearFit.output`."""
    if len(fits) == 1:
        return fits[0]
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(fit, name) for fit in fits], axis)
        for name, axis in _OUTPUT_AXES.items()
    }
    family = fits[0].family.stack([fit.family for fit in fits])
    converged = all(fit.converged for fit in fits)
    return LinearFit(family, count=fits[0].count, converged=converged, **parts)
