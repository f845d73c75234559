"""The scikit-learn classes: they validate, call down and hold results."""
