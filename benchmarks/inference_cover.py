"""How often 90% intervals for contrasts and for a knot hold, after a search.

python -m benchmarks.inference_cover
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from mars import MARSClassifier, MARSRegressor

DRAWS, ROWS, KNOT = 200, 1500, 22.0
TRUTHS = {
    "threshold": lambda X: 0.25 * np.maximum(X.heat - KNOT, 0) - 0.4 * X.load + 0.7 * X.new - 1,
    "curve": lambda X: np.exp(X.heat / 20) / 2 + np.cos(1.3 * X.load) + 0.7 * X.new - 2,
    "score": lambda X: 2 * np.tanh(X.heat / 12 - X.load + X.damp / 2 - 1.5) + 0.7 * X.new,
}
BASE = pd.DataFrame({"heat": [18.0], "load": 0.0, "new": 0, "damp": 0.0, "noise": 0.0})
CHANGES = {"heat": 26.0}, {"heat": 33.0}, {"load": 1.0}, {"new": 1}
CHANGED = pd.concat([BASE.assign(**change) for change in CHANGES])


def fitted(truth: str, kind: str, seed: int) -> MARSRegressor | MARSClassifier:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(ROWS, 5)), columns=BASE.columns)
    X = X.assign(heat=rng.uniform(0, 36, ROWS), new=rng.integers(0, 2, ROWS))
    eta, noise = TRUTHS[truth](X).to_numpy(), rng.normal(size=ROWS)
    if kind == "binary":
        return MARSClassifier().fit(X, rng.random(ROWS) < expit(eta))
    if kind == "counts":
        return MARSRegressor(family="poisson").fit(X, rng.poisson(np.exp(eta)))
    if kind == "censored":
        times, ends = np.exp(eta + noise), rng.exponential(3, ROWS)
        model = MARSRegressor(family="lognormal")
        return model.fit(X, np.minimum(times, ends), censored=times > ends)
    if kind == "groups":
        groups = np.arange(ROWS) // 6
        X["heat"] = X["heat"].to_numpy()[6 * groups]
        y = TRUTHS[truth](X) + 0.7 * (noise + rng.normal(size=ROWS)[groups])
        return MARSRegressor().fit(X, y, groups=groups)
    return MARSRegressor().fit(X, eta + noise)


def main() -> None:
    designs = [("threshold", kind) for kind in ("normal", "binary", "counts", "censored", "groups")]
    for truth, kind in [*designs, ("curve", "normal"), ("curve", "binary"), ("score", "normal")]:
        change = TRUTHS[truth](CHANGED).to_numpy() - TRUTHS[truth](BASE).to_numpy()
        contrasts, knots = [], []
        for seed in range(DRAWS):
            model = fitted(truth, kind, seed)
            found, table = (
                model.contrast(CHANGED, BASE, 0.9),
                pd.DataFrame(model.knot_intervals(0.9)),
            )
            contrasts.append((found["low"] <= change) & (change <= found["high"]))
            table = table[table["feature"] == "heat"]
            nearest = table.iloc[np.argsort(np.abs(table["knot"].to_numpy() - KNOT))[:1]]
            knots.append(((nearest["low"] <= KNOT) & (nearest["high"] >= KNOT)).any())
        held = np.mean(contrasts, axis=0)
        knot = f"knot {np.mean(knots):.0%}" * (truth == "threshold")
        print(f"{truth:10}{kind:9} {held.mean():.0%} ({held.min():.0%} to {held.max():.0%}) {knot}")


if __name__ == "__main__":
    main()
