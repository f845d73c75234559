"""Linear fits, evidence and divergences."""

import numpy as np
from scipy import stats

from mars import jensen_shannon
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.stats.bayes import fit_bayesian
from mars.stats.design import Design
from mars.stats.families import FAMILIES
from mars.stats.glm import fit_linear


def blocks(part):
    return (part.take(slice(start, start + 8192)) for start in range(0, len(part.y), 8192))


class LinearFits:
    params = (
        ["gaussian", "binomial", "poisson", "gamma", "tweedie", "laplace", "student_t"],
        [300, 30_000],
    )
    param_names = ("family", "rows")

    def setup(self, family, rows):
        rng = np.random.default_rng(0)
        basis = np.asfortranarray(np.c_[np.ones(rows), rng.random((rows, 14))])
        y = rng.gamma(3, np.exp(basis @ rng.normal(0, 0.3, 15)) / 3)
        counts = rng.poisson(y)
        y = {"binomial": counts > 0, "poisson": counts, "tweedie": y * counts}.get(family, y)
        self.design, self.family = (
            Design(Partitioned([Rows(basis, y.reshape(len(y), -1) * 1.0)]), blocks),
            FAMILIES[family](),
        )

    def time_fit_linear(self, *_):
        fit_linear(self.design, self.family)

    def time_fit_bayesian(self, *_):
        fit_bayesian(self.design, self.family)

    def peakmem_fit_bayesian(self, *_):
        fit_bayesian(self.design, self.family)


class JensenShannon:
    params = (["t", "gamma", "poisson"], [1, 20_000])
    param_names = ("distribution", "rows")

    def setup(self, distribution, rows):
        shapes = np.random.default_rng(0).uniform(3, 8, (2, rows))
        self.pair = [getattr(stats, distribution)(shape) for shape in shapes]

    def time_jensen_shannon(self, *_):
        jensen_shannon(*self.pair)

    def peakmem_jensen_shannon(self, *_):
        jensen_shannon(*self.pair)
