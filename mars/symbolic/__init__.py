"""Fitting a formula, and searching for one."""
