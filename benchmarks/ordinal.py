"""Ordered classes. With two classes, the fit is the logistic one."""

import numpy as np

from mars import MARSClassifier


class OrderedClasses:
    params = ([2, 5, 30], [1000, 200_000])
    param_names = ("classes", "rows")

    def setup(self, classes, rows):
        rng = np.random.default_rng(0)
        self.X = rng.uniform(-2, 2, (rows, 5))
        a, b, c, d, _ = self.X.T
        latent = 2 * (np.abs(a - 0.5) + np.sin(2 * b)) + c * np.maximum(d, 0)
        latent += rng.logistic(size=rows)
        self.y = np.digitize(latent, np.quantile(latent, np.arange(1, classes) / classes))
        self.model = MARSClassifier(ordered=True, n_jobs=1).fit(self.X[:1000], self.y[:1000])

    def time_fit(self, *_):
        MARSClassifier(ordered=True, n_jobs=1).fit(self.X, self.y)

    def time_predict_proba(self, *_):
        self.model.predict_proba(self.X)

    def time_predict_interval(self, *_):
        self.model.predict_interval(self.X)
