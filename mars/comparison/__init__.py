"""Which of several models is best, which are practically the same, and where they disagree."""

from mars.comparison.average import AveragedModel
from mars.comparison.evaluation import compare
from mars.comparison.posteriors import parameter_posterior, posterior_divergence
from mars.comparison.result import Comparison

__all__ = ["AveragedModel", "Comparison", "compare", "parameter_posterior", "posterior_divergence"]
