"""Fitting the parameters of a given formula."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from mars.arrays import Floats
from mars.error_study import ErrorStudy
from mars.estimators.base import EquationEstimator, fields_of
from mars.estimators.scores import regression_score
from mars.explain.inference import Parameter, formula_parameters
from mars.expressions.custom import resolve_functions
from mars.expressions.equation import FormulaEquation, compile_tree
from mars.expressions.functions import FUNCTIONS
from mars.expressions.node import Node, leaf_indices
from mars.expressions.parser import parse
from mars.reading import read_dependence, read_numbers
from mars.rows import Rows
from mars.splines.summary import outline
from mars.stats.evidence import probabilities
from mars.stats.families import Family, Support, resolve
from mars.symbolic.fitting import Estimate, UndefinedError, estimate
from mars.symbolic.result import FormulaFit, plain_model
from mars.symbolic.starts import approach, explore
from mars.tables import Schema
from mars.threads import one_blas_thread

MAX_PARAMETERS = 200


class FormulaEstimator(RegressorMixin, EquationEstimator):
    """What fitting a given formula and searching for one have in common."""

    def _attributes(self, result: FormulaFit) -> dict[str, Any]:
        equation = result.equation
        by_name = {"params_": equation.params, "params_std_": result.standard_errors}
        by_name["alpha_"] = result.alpha
        return {
            **super()._attributes(result),
            **fields_of(result, "family_probabilities", *["criteria"] * bool(result.criteria)),
            **{k: dict(zip(equation.names, v.tolist(), strict=True)) for k, v in by_name.items()},
            "expression_": equation.text(result.model.schema.names),
        }

    def summary(self) -> str:
        """Return the fitted formula, its parameters with their standard errors, and its figures."""
        model = self._fitted().model
        width = max(map(len, [*self.params_, "parameter"]))
        header = f"{'parameter':<{width}}  {'value':>14}  std. error"
        rows = [
            f"{name:<{width}}  {value:>14.7g}  {self.params_std_[name]:>10.3g}"
            for name, value in self.params_.items()
        ]
        text = self.equation_.text(model.schema.names, 6) + " + offset" * model.has_offset
        table = "\n".join([header, *rows, "", ""]) if rows else ""
        figures = (
            f"{self._output_names()[0]} = {text}\n\n{table}Family: {self.family_}   "
            f"R²: {self.rsq_:.6g}   RSS: {self.rss_:.6g}   log evidence: {self.log_evidence_:.6g}"
        )
        return "\n".join(
            [figures, *model.family.notes(), *self._column_lines(), *self._dependence_lines()]
        )

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, censored: Any = None
    ) -> float:
        """Return R² of the predictions, or given `censored` as in `fit`, Harrell's concordance."""
        return regression_score(y, self.predict(X, offset), sample_weight, censored)

    @property
    def equation_(self) -> FormulaEquation:
        """The formula's tree, with the names and values of its parameters."""
        return self._fitted().equation

    def _parameters(self) -> list[Parameter]:
        fit = self._fitted()
        return list(formula_parameters(fit, fit.equation.names, np.isinf(fit.standard_errors)))

    def _read(self, given: Rows) -> tuple[ErrorStudy, Rows, tuple[Family, ...]]:
        read, about = read_numbers(given, self.weight_type)
        read = read._replace(matrix=np.asarray(read.matrix, float))
        if read.weight is not None and not read.weight.all():  # a formula need not hold there
            read = read.take(read.weight.nonzero()[0])
        sample = Rows(
            read.matrix,
            read.y,
            np.ones(len(read.y)) if read.weight is None else read.weight,
            offset=read.offset if about.has_offset else np.zeros(len(read.y)),
            censored=read.censored,
        )
        families = resolve(self.family, self.link, Support.of(sample.y, sample.censored))
        if self.link is None:
            families = tuple(self._on_mean_scale(family, about.has_offset) for family in families)
        dependence = read_dependence(self.dependence, about.schema)
        study = ErrorStudy.of(read, about, dependence, self.weight_type == "frequency")
        return study, sample, families

    def _on_mean_scale(self, family: Family, has_offset: bool) -> Family:
        """Let the formula be the mean itself, unless the user's own object says otherwise."""
        given = self.family if isinstance(self.family, list | tuple) else [self.family]
        is_own = any(isinstance(item, Family) and item.name == family.name for item in given)
        if is_own or "identity" not in family.links:
            return family
        if has_offset and not family.link.is_identity:
            raise ValueError(
                f"With an offset, the {family.name} family needs `link`: 'log' if the offset is "
                "the log of an exposure, or 'identity' if it adds to the mean."
            )
        return replace(family, link="identity")  # type: ignore[arg-type]


class FormulaRegressor(FormulaEstimator):
    """Fit the parameters of one formula.

    Parameters
    ----------
    formula : str
        Such as "b1*(1 - exp(-b2*x))". It is parsed, and never run as Python. Columns go by their
        names, in backticks if need be; an array's are x0, x1, ..., and a lone one is also x.
    start : dict, optional
        The name and starting value of each parameter. Without it, every name that is not a column
        is a parameter, and the best fit from many starts is kept.
    family : str, Family, list of these or "auto", default="gaussian"
        The hypothesis of the noise. Of several, the most probable is kept.
    link : str, optional
        By default the formula is the mean itself; for the binomial family, the log odds.
    prior : None, "shared", "parameter", dict or float, default=None
        None is maximum likelihood. Otherwise the parameters get normal priors about zero, whose
        precisions maximise the evidence: one for all, one each, or one for each label in a dict
        from parameter to label. A number fixes the precision of them all.
    functions : dict or list, optional
        Your own functions for the formula to call, such as `{"softplus": "log(1 + exp(u))"}`.
    weight_type : {"relative", "frequency"}, default="relative"
        Whether `sample_weight` holds relative weights or counts of repeated rows.
    dependence : "auto", None, str or int, default="auto"
        "auto" looks for rows that err together: along a date, a time or a position, with a
        subject, or as exact copies. A column's name or index gives the order along which they do.
        None takes the rows to be independent, but for any `groups`.
    random_state : int, RandomState or None, default=0
        Draws the starts, if `start` is not given.

    Attributes
    ----------
    expression_ : str
        The formula with its fitted numbers, at full precision.
    params_, params_std_ : dict
        Values and standard errors. The error of a redundant parameter is infinite.
    alpha_ : dict
        Each parameter's prior precision in the evidence. It is large if the data do not need it.
    rss_, rsq_, log_evidence_ : float
    family_probabilities_ : dict
        The posterior probability of each hypothesis.

    Examples
    --------
    >>> x = np.linspace(0, 5, 50)
    >>> model = FormulaRegressor("a*exp(-k*x)").fit(x[:, None], 3 * np.exp(-0.5 * x))
    >>> round(model.params_["k"], 6)
    0.5
    """

    def __init__(
        self,
        formula: str,
        start: Mapping[str, float] | None = None,
        family: Any = "gaussian",
        *,
        link: str | None = None,
        prior: Any = None,
        functions: Any = None,
        weight_type: str = "relative",
        random_state: Any = 0,
        dependence: str | int | None = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        offset: Any = None,
        groups: Any = None,
        censored: Any = None,
    ) -> Self:
        """Fit the parameters.

        Parameters
        ----------
        X : array or data frame of shape (rows, features)
            Numbers, booleans, dates or durations, with no missing values.
        y : array of shape (rows,)
        sample_weight : array of shape (rows,), optional
        offset : array of shape (rows,), optional
            Added to the formula.
        groups : array of shape (rows,), optional
            A label for each row's subject or cluster. The model is then for new groups.
        censored : array of shape (rows,), optional
            True or 1 where the true value is larger than y, -1 where it is smaller, and False or 0
            where y is exact. So it is the opposite of an event indicator. It needs the "weibull",
            "lognormal" or "gaussian" family.
        """
        study, sample, families = self._read(
            Rows(X, y, sample_weight, offset=offset, cluster=groups, censored=censored)
        )
        tree, names = self._parse(study.about.schema)
        program, prior = compile_tree(tree, len(names)), self._prior(names)
        fits = []
        with one_blas_thread(), np.errstate(all="ignore"):
            starts: dict[str, Floats] = {}
            for family in families:
                if (link := family.link.name) not in starts:
                    starts[link] = self._start(tree, names, sample, family)
                try:
                    fits.append(estimate(program, starts[link], sample, family, prior))
                except UndefinedError:
                    if family is families[-1] and not fits:
                        raise
            chances = np.nan_to_num(probabilities([fit.log_evidence for fit in fits]))
            best = fits[int(chances.argmax())]
            equation = FormulaEquation(tree, best.params, names)
            study = study.recognising(plain_model(equation, best, study.about), best.rsq(sample))
            result = FormulaFit.of(equation, best, sample, study, 0)
        tried = {fit.family.name: float(p) for fit, p in zip(fits, chances, strict=True)}
        self._adopt(
            replace(result, family_probabilities=tried, column_summary=outline(sample.matrix))
        )
        _warn_if_unreliable(best, names)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True  # one given formula cannot fit just any data
        return tags

    def _parse(self, schema: Schema) -> tuple[Node, tuple[str, ...]]:
        if self.start is not None and not isinstance(self.start, Mapping):
            raise TypeError(f"start must be a dict from name to value; got {self.start!r}.")
        functions = {**FUNCTIONS, **resolve_functions(self.functions or [])}
        given = None if self.start is None else list(self.start)
        tree, names = parse(self.formula, schema.names, given, functions)
        if (count := len(names)) > MAX_PARAMETERS:
            raise ValueError(f"The formula has {count} parameters; the limit is {MAX_PARAMETERS}.")
        used = leaf_indices("param", tree)
        for index, name in enumerate(names):
            if index not in used:
                raise ValueError(f"start has {name!r}, which the formula does not use.")
            if given is None and not schema.named and re.fullmatch(r"x\d*", name):
                raise ValueError(
                    f"The formula uses {name}, but the columns of X are {schema.names[0]} to "
                    f"{schema.names[-1]}. If it is a parameter, give `start`."
                )
        return tree, names

    def _prior(self, names: tuple[str, ...]) -> Any:
        prior = self.prior
        if isinstance(prior, Mapping):
            if set(prior) != set(names):
                raise ValueError(f"prior must give a label to each of {', '.join(names)}.")
            return [str(prior[name]) for name in names]
        if isinstance(prior, Real) and 0 < float(prior) < np.inf:
            return float(prior)
        if prior is None or (isinstance(prior, str) and prior in ("shared", "parameter")):
            return prior
        raise ValueError(
            "prior must be None, 'shared', 'parameter', a dict of labels or a positive precision; "
            f"got {prior!r}."
        )

    def _start(self, tree: Node, names: tuple[str, ...], sample: Rows, family: Family) -> Floats:
        """Return the least-squares fit on the family's link scale."""
        if self.start is None:
            start = explore(tree, len(names), sample, family, generator(self.random_state))
        else:
            values = [self.start[name] for name in names]
            if not all(isinstance(value, Real) and np.isfinite(float(value)) for value in values):
                raise ValueError(f"start must hold finite numbers; got {self.start!r}.")
            start = np.array(values, float)
        return approach(tree, start, sample, family)


def generator(random_state: Any, *keys: int) -> np.random.Generator:
    """Return a generator from any seed that scikit-learn or NumPy takes."""
    if not isinstance(random_state, np.random.Generator):
        return np.random.default_rng([check_random_state(random_state).randint(2**31 - 1), *keys])
    return random_state


def _warn_if_unreliable(found: Estimate, names: tuple[str, ...]) -> None:
    if not found.converged:
        message = "The fit did not converge: a parameter may be running off to infinity."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if found.undetermined.any():
        listed = ", ".join(np.array(names)[found.undetermined])
        message = (
            f"The data do not determine {listed}: a parameter is redundant, a column's name is "
            "misspelt, or the start is too far off."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
