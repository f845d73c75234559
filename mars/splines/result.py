"""All that a spline fit leaves behind."""

from dataclasses import dataclass

from mars.arrays import Floats
from mars.model import Model
from mars.splines.knots.summary import ColumnSummary
from mars.splines.paths import TermPath


@dataclass(frozen=True, eq=False)
class SplineFit:
    model: Model
    forward_path: TermPath
    backward_path: TermPath
    stop_reason: str
    loss: float  # the RSS or deviance
    null_loss: float  # that of the best constant
    gcv: float
    rows: float  # N of GCV
    log_evidence: float
    alpha: Floats
    beta: Floats
    family_probabilities: dict[str, float]
    summary: ColumnSummary
    stability: Floats | None
