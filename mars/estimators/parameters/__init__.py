"""The spline estimators' parameters: their text, and their checks."""
