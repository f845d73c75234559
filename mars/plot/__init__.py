"""Plots of fitted models. They need the "plot" extra; each takes `ax` and returns its axes."""

from mars.plot.errors import residuals
from mars.plot.trees import tree

__all__ = ["residuals", "tree"]
