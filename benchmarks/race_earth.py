"""Race R's earth on equal work: the same degree, and as many forward terms as earth reached.

    python -m benchmarks.race_earth [--jobs N] [--kind KIND] [--family FAMILY] [SHAPE ...]
    python -m benchmarks.race_earth --predict

earth comes from `apt-get install r-cran-earth`, or from CRAN.
"""

import argparse
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
from scipy.special import expit

from mars import MARSRegressor

from .workloads import KINDS, SHAPES, draw

R_PROGRAM = """
suppressMessages(library(earth))
a <- commandArgs(TRUE); p <- as.integer(a[1])
columns <- function(file) matrix(readBin(file, "double", file.size(file) / 8), ncol=p)
X <- columns("X"); new <- columns("new"); y <- readBin("y", "double", nrow(X))
fit <- eval(parse(text=paste0("function() earth(X, y, ", a[2], ")")))
best <- Inf; spent <- 0
while (spent <= as.double(a[3])) {
    start <- Sys.time(); model <- fit(); took <- as.double(Sys.time() - start, units="secs")
    best <- min(best, took); spent <- spent + took
}
predicting <- system.time(out <- predict(model, new, type="response"))[3]
writeBin(c(best, predicting, nrow(model$dirs), length(model$selected.terms), out), "out")
"""


def run_earth(X, y, new, arguments, family="gaussian", repeat_for=0):
    """Return the seconds to fit and to predict, the forward and kept sizes, and predictions."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"X": X, "y": y, "new": new}.items():
            np.asarray(values, float).T.tofile(Path(folder, name))
        Path(folder, "race.R").write_text(R_PROGRAM)
        if family != "gaussian":
            arguments += f", glm=list(family={family})"
        command = ["Rscript", "race.R", str(X.shape[1]), arguments, str(repeat_for)]
        subprocess.run(command, cwd=folder, check=True, stderr=subprocess.DEVNULL)
        out = np.fromfile(Path(folder, "out"))
    return out[0], out[1], int(out[2]), int(out[3]), out[4:]


def problem(rows, columns, kind, family, seed):
    X, y, truth = draw(rows, columns, kind, seed)
    rng, eta = np.random.default_rng(seed), (truth - 11) / 4
    if family == "binomial":
        return X, rng.binomial(1, expit(eta)), expit(eta)
    if family == "poisson":
        return X, rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)
    return X, y, truth


def best_time(function):
    """Repeat for about as long as earth is given, and take the best."""
    once = timeit.timeit(function, number=1)
    return min(timeit.repeat(function, number=1, repeat=max(3, int(2 / once))))


def race(shape, options):
    rows, columns, degree, most_terms = shape
    X, y, _ = problem(rows, columns, options.kind, options.family, seed=0)
    new_rows = 1_000_000 if options.predict else 20_000
    new, _, truth = problem(new_rows, columns, options.kind, options.family, seed=1)
    fitting, predicting, forward, kept, theirs = run_earth(
        X, y, new, f"degree={degree}, nk={most_terms}, thresh=0", options.family, repeat_for=2
    )
    model = MARSRegressor(degree, forward, n_jobs=options.jobs, family=options.family)
    if options.predict:
        model.set_params(pruning="none", max_final_terms=kept).fit(X, y)
        peer, ours = predicting, best_time(lambda: model.predict(new))
    else:
        peer, ours = fitting, best_time(lambda: model.fit(X, y))
    error = np.mean((model.predict(new) - truth) ** 2) / np.mean((theirs - truth) ** 2)
    return f"earth {peer:.3f} s, mars {ours:.4f} s: {peer / ours:.1f}x, {error:.2f}x the error"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--kind", choices=KINDS, default="uniform")
    parser.add_argument("--family", choices=["gaussian", "binomial", "poisson"], default="gaussian")
    parser.add_argument("--predict", action="store_true", help="time a million predictions")
    options = parser.parse_args()
    for name in options.shapes or (["pairs"] if options.predict else SHAPES):
        print(f"{name}: {race(SHAPES[name], options)}", flush=True)


if __name__ == "__main__":
    main()
