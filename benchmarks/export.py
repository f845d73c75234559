"""Exporting, saving and loading."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import mars


class Export:
    params = ([11, 101],)
    param_names = ("terms",)

    def setup(self, terms):
        X = np.random.default_rng(0).random((1000, 6))
        y = np.sin(6 * X * X[:, ::-1]).sum(axis=1)
        self.model = mars.MARSRegressor(max_terms=terms, pruning="none", n_jobs=1).fit(X, y)
        self.folder = TemporaryDirectory()
        self.path = Path(self.folder.name, "model.json")
        self.model.save(self.path)

    def teardown(self, terms):
        self.folder.cleanup()

    def time_text_exports(self, terms):
        self.model.to_sql()
        self.model.to_python()
        self.model.to_c()
        self.model.to_excel(spare="H2")
        self.model.to_latex()

    def time_sympy(self, terms):
        self.model.to_sympy()

    def time_save(self, terms):
        self.model.save(self.path)

    def time_load(self, terms):
        mars.load(self.path)

    peakmem_text_exports, peakmem_sympy = time_text_exports, time_sympy
    peakmem_save, peakmem_load = time_save, time_load
