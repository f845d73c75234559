"""The whole fit: split the rows, choose the inputs, search, and keep the Pareto front."""

import numpy as np

from mars.expressions.custom import resolve_functions
from mars.gmdh.front import Front
from mars.gmdh.inputs import choose_inputs, given_inputs
from mars.gmdh.search import Search, Settings
from mars.gmdh.split import split_in_two
from mars.rows import Rows
from mars.tables import Schema


def fit_polynomials(rows: Rows, schema: Schema, settings: Settings) -> tuple[Front, int]:
    """Return the Pareto front, and the position in it of the chosen polynomial."""
    rows, split = split_in_two(rows, settings.split, settings.weight_type)
    low, high = rows.y.min(), rows.y.max()
    if settings.terms is None:
        functions = resolve_functions([] if settings.functions is None else settings.functions)
        degree, y_size = settings.degrees[-1], max(-low, high)
        inputs, values = choose_inputs(rows.matrix, schema, functions.values(), degree, y_size)
    else:
        inputs, values = given_inputs(rows.matrix, schema, settings.terms)
    # Centred, a y far from zero costs no digits. The clip makes a constant y exactly zero.
    mean = float(np.clip(rows.weight @ rows.y / rows.total_weight, low, high))
    result = Search(rows._replace(matrix=values.T, y=rows.y - mean), split, settings).run()
    return Front.of(result, inputs, mean, rows.total_weight, settings.ridge), result.best
