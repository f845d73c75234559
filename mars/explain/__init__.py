"""Explanations of a fitted spline model: importances, contributions, slopes and sensitivities."""

from mars.explain.report import Report

__all__ = ["Report"]
