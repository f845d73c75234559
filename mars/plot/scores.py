"""The figures of fit that head a report, on the rows that it was given."""

import numpy as np

from mars.arrays import Floats
from mars.plot.outcomes import Amounts, Censored, Outcomes, Quantiles, outcomes_of
from mars.plot.sample import Output, Sample, has_atoms
from mars.rows import Rows
from mars.stats.concordance import concordance


@np.errstate(all="ignore")  # a figure that these rows leave undefined is NaN
def scores(sample: Sample, output: Output) -> dict[str, float]:
    """Return the figures that suit the kind of response. Each is weighted like the rows."""
    outcomes, weight = outcomes_of(sample, output), sample.weight
    if sample.model.classes is not None:
        return _of_classes(sample, outcomes)
    y, mean = sample.actual(output.place), sample.predicted[:, output.place]
    together = np.zeros(len(y), np.intp)
    if isinstance(outcomes, Censored):
        whole = outcomes.grouped(together, 0.95)
        return {
            "share censored": _mean(outcomes.censored != 0, weight),
            "concordance": concordance(y, mean, outcomes.censored, weight),
            f"actual {outcomes.name}": whole.actual[0],
            f"expected {outcomes.name}": whole.expected[0],
            "log loss": -_mean(_log_likelihoods(sample, outcomes), weight),
        }
    if isinstance(outcomes, Quantiles):
        return {
            "share below the prediction": outcomes.coverage(together, 0.95)[0][0],
            "pinball loss": _mean((y - mean) * (outcomes.quantile - (y < mean)), weight),
        }
    squares, family = _mean((y - mean) ** 2, weight), sample.model.family.output(output.place)
    found = {"R²": 1 - squares / _mean((y - _mean(y, weight)) ** 2, weight), "RMSE": squares**0.5}
    if has_atoms(sample.model):  # whose noise keeps R² near zero, however good the model
        del found["R²"]
    if not family.squared_loss:
        found["mean deviance"] = _mean(family.unit_deviance(mean, Rows(None, y)), weight)
    if sample.has_trials:
        found["AUC"] = _auc(outcomes)
    elif isinstance(outcomes, Amounts):
        totals = outcomes.actual * outcomes.exposure
        found["Gini"] = 2 * _outranking(outcomes.expected, totals, outcomes.exposure) - 1
    if y.min() >= 0:
        return found | {"actual / expected": (weight @ y) / (weight @ mean)}
    return found | {"mean residual": _mean(y - mean, weight)}


def _of_classes(sample: Sample, outcomes: Outcomes) -> dict[str, float]:
    chances, weight = sample.predicted, sample.weight
    found = {
        "log loss": -_mean(np.log(chances[np.arange(len(weight)), sample.y]), weight),
        "accuracy": _mean(chances.argmax(axis=1) == sample.y, weight),
    }
    if chances.shape[1] > 2:
        return found
    return found | {
        "AUC": _auc(outcomes),
        "Brier score": _mean((outcomes.actual - outcomes.expected) ** 2, weight),
        "actual / expected": (weight @ outcomes.actual) / (weight @ outcomes.expected),
    }


def _log_likelihoods(sample: Sample, outcomes: Censored) -> Floats:
    predictive, y, side = sample.predictive, outcomes.actual, outcomes.censored
    beyond = np.where(side > 0, predictive.sf(y), predictive.cdf(y))
    return np.where(side == 0, predictive.logpdf(y), np.log(beyond))


def _auc(outcomes: Outcomes) -> float:
    successes = outcomes.actual * outcomes.exposure
    return _outranking(outcomes.expected, successes, outcomes.exposure - successes)


def _outranking(ranking: Floats, higher: Floats, lower: Floats) -> float:
    """Return the chance that a row drawn by one weight outranks one drawn by the other.

    Ties count half.
    """
    places = np.unique(ranking, return_inverse=True)[1]
    higher, lower = np.bincount(places, higher), np.bincount(places, lower)
    return higher @ (lower.cumsum() - lower / 2) / (higher.sum() * lower.sum())


def _mean(values: Floats, weight: Floats) -> float:
    return weight @ values / weight.sum()
