"""Monotone constraints: their inequalities, the fit under them and the terms that suit it."""
