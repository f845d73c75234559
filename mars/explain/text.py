"""The names of a spline model's terms, in the user's words."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from mars.explain.sums import by_column
from mars.factors import Label
from mars.spline_equation import SplineEquation
from mars.tables import Schema
from mars.terms import Term, used_columns

_DIGITS = 6


def term_names(terms: Sequence[Term], schema: Schema, equation: SplineEquation) -> list[str]:
    """Write each term, with enough digits to tell a column's knots apart."""
    rules, places = equation.rules, defaultdict(set)
    for factor in (factor for term in terms for factor in term.factors):
        for j, value in factor.knots or [(j, factor.origin) for j in factor.columns]:
            places[j].add(value)
    labels = {}
    for j in used_columns(terms):
        digits = _digits(sorted(places[j] or [0.0]), rules.upper[j] - rules.lower[j])
        labels[j] = Label(schema.names[j], partial(schema.columns[j].format, digits=digits))
    return [" * ".join(f.text(labels) for f in by_column(term)) or "1" for term in terms]


def _digits(values: list[float], span: float) -> int:
    """Resolve the gaps between the values, and a small part of the span, under any offset."""
    size = max(abs(values[0]), abs(values[-1]))
    span = min(size, 1.0) if span == np.inf else span  # without bounds, the range is not known
    gap = min(np.diff(values).min(initial=np.inf) / 10, span / 1e4 if span > 0 else np.inf)
    if not size or not 0 < gap < np.inf:
        return _DIGITS
    return int(np.clip(np.ceil(np.log10(size / gap)) + 1, _DIGITS, 17))
