"""Polynomials chosen by the group method of data handling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_scalar

from mars.error_study import ErrorStudy
from mars.estimators.base import EquationEstimator
from mars.explain.inference import Parameter, formula_parameters
from mars.expressions.printer import to_text
from mars.gmdh.fit import fit_polynomial
from mars.gmdh.front import PolynomialFit
from mars.gmdh.inputs import choose_inputs, given_inputs
from mars.gmdh.search import MAX_DEGREE, Search, layer_degrees
from mars.gmdh.selection import criterion_weights
from mars.gmdh.split import rows_with_weight, split_in_two
from mars.reading import read_dependence, read_numbers
from mars.rows import Rows
from mars.splines.summary import outline
from mars.threads import one_blas_thread

_SEARCHES = ("auto", "combinatorial", "stepwise", "multilayer")


class GMDHRegressor(RegressorMixin, EquationEstimator):
    """A short polynomial, whose terms are chosen by how a fit to some rows does on the others.

    The rows are split into A and B. Of the structures that the search proposes, the one with the
    lowest external criterion is kept, after each term is charged what a useless one could gain by
    chance. Its coefficients are then fitted to all rows.

    Parameters
    ----------
    max_degree : int, default=2
        The most inputs in one product. In a multilayer search, that is per layer.
    criterion : str, dict or three numbers, default="regularity"
        "regularity", "consistency" or "noise_immunity", or weights on them. The last two choose
        only among models that also fit.
    functions : list or dict, optional
        Functions of one input, such as `["log", "sqrt", {"decay": "exp(-u)"}]`. Each adds an
        input for every column over whose range it is defined.
    ridge : float, default=0.0
        γ in the penalty γ²‖w‖² on the printed coefficients, the intercept excepted.
    search : {"auto", "combinatorial", "stepwise", "multilayer"}, default="auto"
        "auto" tries every subset of up to 14 candidate terms, and is stepwise beyond.
        "combinatorial" takes up to 20. "multilayer" multiplies the terms that survive one layer
        with each other and with the inputs, so layer k reaches degree `max_degree ** k`.
    max_layers : int, default=3
        A multilayer search stops sooner if a layer brings no gain.
    max_terms : int, default=100
        The most terms in a model, with the intercept.
    split : boolean mask, row numbers or a pair of either, optional
        The rows A, or the rows A and B. By default the rows are sorted by y and dealt in turn,
        but those that err together stay in one half.
    terms : list of str, optional
        Fit these terms, written as in `terms_`, and skip the search.
    weight_type : {"relative", "frequency"}, default="relative"
        Whether `sample_weight` holds relative weights or counts of repeated rows.
    dependence : "auto", None, str or int, default="auto"
        "auto" looks for rows that err together: along a date, a time or a position, with a
        subject, or as exact copies. A column's name or index gives the order along which they do.
        None takes the rows to be independent, but for any `groups`.

    Attributes
    ----------
    expression_ : str
        The polynomial, at full precision.
    terms_ : list of str
        Its terms, without the intercept.
    term_coefs_ : ndarray of shape (n_terms_ - 1,)
    intercept_ : float
    n_terms_ : int
        With the intercept.
    criteria_ : dict
        The three external criteria.
    rss_, rsq_, log_evidence_ : float
        On all rows.
    front_ : list of GMDHRegressor
        The Pareto front of the best models of each size, on size and the three criteria.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> GMDHRegressor().fit(X, 1 + 2 * X[:, 0] * X[:, 3]).terms_
    ['x0*x3']
    """

    def __init__(
        self,
        max_degree: int = 2,
        criterion: Any = "regularity",
        functions: Any = None,
        ridge: float = 0.0,
        *,
        search: str = "auto",
        max_layers: int = 3,
        max_terms: int = 100,
        split: Any = None,
        terms: Sequence[str] | None = None,
        weight_type: str = "relative",
        dependence: str | int | None = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the terms and fit their coefficients.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            Numbers, booleans, dates or durations, with no missing values.
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        groups : array of shape (rows,), optional
            A label for each row's subject or cluster. The model is then for new groups.
        """
        self._check_parameters()
        alpha, layers = criterion_weights(self.criterion), self.max_layers
        degrees = layer_degrees(int(self.max_degree), layers if self.search == "multilayer" else 1)
        rows, about = read_numbers(Rows(X, y, sample_weight, cluster=groups), self.weight_type)
        rows, in_a = rows_with_weight(rows, self.split)
        dependence = read_dependence(self.dependence, about.schema)
        with one_blas_thread():
            study = ErrorStudy.of(rows, about, dependence, self.weight_type == "frequency")
            if self.terms is None:
                functions = [] if self.functions is None else self.functions
                inputs, values = choose_inputs(rows, about.schema, functions, degrees[-1])
            else:
                inputs, values = given_inputs(rows.matrix, about.schema, self.terms)

            def split(study: ErrorStudy) -> Search:
                halves = split_in_two(study, values.T, in_a)
                return Search(*halves, inputs, float(self.ridge), self.max_terms, alpha)

            search = split(study)
            found = search.run(self.search, degrees) if self.terms is None else search.given()
            fit = fit_polynomial(found, split, study)
        return self._adopt(replace(fit, column_summary=outline(rows.matrix)))

    def _attributes(self, result: PolynomialFit) -> dict[str, Any]:
        equation: Any = result.model.equation
        return {
            **super()._attributes(result),
            "expression_": equation.text(result.model.schema.names),
            "terms_": list(result.terms),
            "intercept_": float(equation.params[0]),
            "term_coefs_": equation.params[1:].copy(),
            "n_terms_": len(equation.params),
            "criteria_": result.criteria,
        }

    @cached_property
    def front_(self) -> list[GMDHRegressor]:
        """The fitted models on the Pareto front, smallest first. A clone keeps its terms."""
        fit = self._fitted()
        members = [self._member(fit.member(k)) for k in range(len(fit.front.subsets))]
        self._derived: dict[str, Any] = self._derived | {"front_": members}
        return members

    def _member(self, fit: PolynomialFit) -> GMDHRegressor:
        options: Any = {"terms": list(fit.terms), "weight_type": self.weight_type}
        member = GMDHRegressor(ridge=fit.front.ridge, dependence=self.dependence, **options)
        return member._adopt(fit)

    def summary(self) -> str:
        """Return the fitted polynomial, one term a line, and its figures."""
        names = self._fitted().model.schema.names
        coefs = [f"{'-' if coef < 0 else '+'} {abs(coef):.7g}" for coef in self.term_coefs_]
        width = max(map(len, coefs), default=0)
        sums = {to_text(t, names) for t in self._result.front.terms if t.op in ("add", "sub")}
        factors = (f"({term})" if term in sums else term for term in self.terms_)
        criteria = ", ".join(f"{name} {value:.4g}" for name, value in self.criteria_.items())
        return "\n".join(
            [
                f"{self._output_names()[0]} = {self.intercept_:.7g}",
                *(f"  {coef:<{width}} * {term}" for coef, term in zip(coefs, factors, strict=True)),
                "",
                f"Terms: {self.n_terms_}   R²: {self.rsq_:.6g}   RSS: {self.rss_:.6g}   "
                f"log evidence: {self.log_evidence_:.6g}",
                f"Criteria: {criteria.replace('_', ' ')}",
                *self._column_lines(),
                *self._dependence_lines(),
            ]
        )

    @property
    def _chose_columns(self) -> bool:
        return bool(self._result.front.candidates)

    def _parameters(self) -> list[Parameter]:
        return list(formula_parameters(self._fitted(), ("(intercept)", *self.terms_)))

    def _check_parameters(self) -> None:
        for name in "max_degree", "max_layers", "max_terms":
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        if not isinstance(self.ridge, Real) or not 0 <= float(self.ridge) < np.inf:
            raise ValueError(f"ridge must be a finite number, 0 or more; got {self.ridge!r}.")
        if self.search not in _SEARCHES:
            raise ValueError(f"search must be one of {_SEARCHES}; got {self.search!r}.")
        if isinstance(self.terms, str):
            raise TypeError(f"terms must be a list of strings, such as [{self.terms!r}].")
        if self.max_degree > MAX_DEGREE:
            raise ValueError(f"max_degree must be at most {MAX_DEGREE}; got {self.max_degree}.")
