"""The score of a regressor."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from mars.reading import check_companions, computed
from mars.rows import Rows
from mars.stats.concordance import concordance


def regression_score(y: Any, predicted: Any, weight: Any, censored: Any) -> float:
    """Return R², or given `censored`, Harrell's concordance."""
    y, predicted, weight, censored = computed(y, predicted, weight, censored)
    if censored is None:
        return float(r2_score(y, predicted, sample_weight=weight))
    rows = check_companions(Rows(None, y, weight, censored=censored), len(predicted), "several")[0]
    if np.size(predicted) > len(predicted):
        raise ValueError("censored takes one response, but the model predicts several.")
    found = concordance(rows.y[:, 0], np.ravel(predicted), rows.censored, rows.weight)
    if np.isnan(found):
        raise ValueError(
            "No two rows have a known order, so there is no concordance. censored is True where y "
            "is only a bound: the opposite of an event indicator."
        )
    return found
