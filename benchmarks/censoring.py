"""Fits to censored rows, beside Gaussian and Poisson ones of the same signal, and their score."""

import numpy as np

from mars import MARSRegressor
from mars.stats.concordance import concordance

from .workloads import draw


class CensoredFits:
    params = (["gaussian", "poisson", "tobit", "lognormal", "weibull"], [1_000, 200_000])
    param_names = ("kind", "rows")

    def setup(self, kind, rows):
        self.X, _, truth = draw(rows, 10)
        rng, eta = np.random.default_rng(1), (truth - truth.mean()) / 10 + 1.4
        normal, ends = eta + rng.normal(0, 0.5, rows), rng.uniform(0, 3, rows)
        extreme = eta + np.log(rng.weibull(2, rows))
        self.y, self.censored = {
            "gaussian": (normal, None),
            "poisson": (rng.poisson(np.exp(eta)), None),
            "tobit": (np.minimum(normal, ends), normal > ends),
            "lognormal": (np.exp(np.minimum(normal, ends)), normal > ends),
            "weibull": (np.exp(np.minimum(extreme, ends)), extreme > ends),
        }[kind]
        self.model = MARSRegressor(family="gaussian" if kind == "tobit" else kind, n_jobs=1)

    def time_fit(self, *_):
        self.model.fit(self.X, self.y, censored=self.censored)

    def peakmem_fit(self, *_):
        self.model.fit(self.X, self.y, censored=self.censored)


class Concordance:
    params, param_names = ([1_000, 200_000],), ("rows",)

    def setup(self, rows):
        rng = np.random.default_rng(0)
        self.data = *rng.random((2, rows)), rng.integers(0, 2, rows), None

    def time_concordance(self, *_):
        concordance(*self.data)
