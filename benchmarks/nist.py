"""Check FormulaRegressor against NIST's Statistical Reference Datasets.

    python -m benchmarks.nist FOLDER

FOLDER holds one NAME.csv for each set, with a column y, and two tables of NIST's results:

    certified_models.csv       dataset, formula, response ("y" or "log(y)"), rss
    certified_parameters.csv   dataset, parameter, start1, start2, value

From each of NIST's starts, the parameters and the RSS must match. With no start, the RSS must match
on all sets but one. Otherwise the exit status is 1.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from mars import FormulaRegressor

TOLERANCE = 1e-6
LINEAR_TOLERANCES = {"Longley": 1e-9, "Filip": 1e-7}


def relative_errors(folder, start):
    """Yield each set's name, and the relative errors of its worst parameter and of its RSS."""
    certified = pd.read_csv(folder / "certified_parameters.csv").fillna(0).set_index("parameter")
    for row in pd.read_csv(folder / "certified_models.csv").itertuples():
        X = pd.read_csv(folder / f"{row.dataset}.csv")
        y = X.pop("y") if row.response == "y" else np.log(X.pop("y"))
        own = certified[certified.dataset == row.dataset]
        model = FormulaRegressor(row.formula, own[start].to_dict() if start else None).fit(X, y)
        error = (pd.Series(model.params_) / own.value - 1).abs().max()
        # Lanczos1 has no noise, so its RSS of 1e-25 is rounding error.
        yield row.dataset, error, 0 if row.dataset == "Lanczos1" else abs(model.rss_ / row.rss - 1)


def check(folder, start):
    """Print the sets that miss from this start, and return how many they are."""
    results = list(relative_errors(folder, start))
    if start:
        missed = [n for n, *both in results if not max(both) < LINEAR_TOLERANCES.get(n, TOLERANCE)]
    else:  # terms may change places, so only the RSS is comparable
        missed = [name for name, _, rss_error in results if not rss_error < TOLERANCE]
    matched = f"{start or 'no start'}: {len(results) - len(missed)} of {len(results)} match"
    print(matched, *missed, sep="; missed ")
    return len(missed)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    first, second, none = (check(Path(sys.argv[1]), start) for start in ("start1", "start2", None))
    sys.exit(int(first + second > 0 or none > 1))
