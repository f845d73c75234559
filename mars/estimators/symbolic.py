"""Searching for a formula and a hypothesis of the noise together."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_scalar
from tqdm import tqdm

from mars.estimators.base import fields_of
from mars.estimators.formula import FormulaEstimator, FormulaRegressor, generator
from mars.expressions.parser import parse
from mars.expressions.printer import to_text
from mars.rows import Rows
from mars.splines.summary import outline
from mars.stats.criteria import Criteria
from mars.stats.evidence import probabilities
from mars.stats.families import Family, as_argument
from mars.symbolic.charges import charged
from mars.symbolic.form import Form
from mars.symbolic.front import CRITERIA, distinct, numbered, pareto_members
from mars.symbolic.grammar import DEFAULT_FUNCTIONS, Grammar, with_unround_constants_freed
from mars.symbolic.hypothesis import FittedFormula
from mars.symbolic.joint import JointSearch
from mars.symbolic.result import FormulaFit, SearchFit
from mars.symbolic.simplify import simplify
from mars.symbolic.starts import explore
from mars.symbolic.trees import to_form, to_tree
from mars.tables import Schema
from mars.threads import Workers, one_blas_thread, thread_count

DEFAULT_EVALUATIONS = 12_000
MAX_SIZE = 100
_POPULATION = 60
_WRAP_UP = 0.01  # seconds


class SymbolicRegressor(FormulaEstimator):
    """Find a short formula for the response, and the noise that best explains the rest.

    Formulas are grown, crossed and pruned, and ranked by their evidence times a prior that favours
    simple structure. The printed formula is the one that predicts.

    Parameters
    ----------
    functions : list, optional
        What formulas may use. The default is "add", "sub", "mul", "div", "pow", "sqrt", "exp",
        "log", "sin", "cos", "tanh", "gaussian", "sigmoid" and "hinge". Sums and products are
        always allowed. An item may also be your own: `{"softplus": "log(1 + exp(u))"}`, or a
        function of NumPy arrays.
    family : str, Family, list of these or "auto", default="gaussian"
        The hypotheses of the noise.
    initial_models : list of str or estimators, optional
        Formulas to start from: text, in which names that are not columns are parameters, a
        `FormulaRegressor`, or a fitted search or polynomial.
    max_size : int, default=20
        The most columns, numbers and functions in a formula, up to 100.
    max_evaluations : int, optional
        The most formulas to fit. With a `random_state`, it fixes the result at any `n_jobs`.
        The default is 12,000, or no limit if `max_time` is given.
    max_time : float, optional
        The most seconds for `fit`.
    random_state : int, RandomState or None, default=None
    n_jobs : int, default=-1
        Threads. They share the work only from 4,000 rows on.
    verbose : int, default=0
        Above 0, show progress and the best formula so far.
    criteria : list of str, default=("size", "posterior")
        The axes of the Pareto front: any of "size", "n_params", "posterior", "evidence", "rss",
        "regularity", "consistency" and "noise_immunity".
    min_distance : float, default=0.03
        Of two members of the front that are closer in Jensen–Shannon distance, only the more
        probable stays.
    link : str, optional
        By default the formula is the mean itself; for the binomial family, the log odds.
    weight_type : {"relative", "frequency"}, default="relative"
        Whether `sample_weight` holds relative weights or counts of repeated rows.
    warm_start : bool, default=False
        Let `fit` go on from the last search, with a fresh budget.
    dependence : "auto", None, str or int, default="auto"
        "auto" looks for rows that err together: along a date, a time or a position, with a
        subject, or as exact copies. A column's name or index gives the order along which they do.
        None takes the rows to be independent, but for any `groups`.

    Attributes
    ----------
    expression_ : str
        The most probable formula on the front, at full precision.
    family_ : str
        Its hypothesis.
    params_, params_std_ : dict
    rss_, rsq_, log_evidence_ : float
    family_probabilities_ : dict
        The posterior probability of each hypothesis, with its best structure.
    front_ : list of FormulaRegressor
        Fitted models, smallest first, each with `criteria_`, a dict of its scores. A clone refits
        the same formula.
    n_evaluations_ : int
        The formulas fitted, over all continued searches.
    population_ : tuple of FormulaEquation
        What a continued search starts from.

    Examples
    --------
    >>> X = np.random.default_rng(0).uniform(1, 5, (200, 3))
    >>> SymbolicRegressor(random_state=0).fit(X, X[:, 0] * X[:, 2] ** 2 / 2).expression_
    'x0*x2**2/2'
    """

    def __init__(
        self,
        functions: Any = DEFAULT_FUNCTIONS,
        family: Any = "gaussian",
        initial_models: Sequence[Any] | None = None,
        max_size: int = 20,
        max_evaluations: int | None = None,
        max_time: float | None = None,
        random_state: Any = None,
        n_jobs: int | None = -1,
        verbose: int = 0,
        *,
        criteria: Sequence[str] = ("size", "posterior"),
        min_distance: float = 0.03,
        link: str | None = None,
        weight_type: str = "relative",
        warm_start: bool = False,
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
        """Search. On Ctrl-C, stop and keep the best models so far.

        The parameters are those of `FormulaRegressor.fit`.
        """
        self._check_parameters()
        deadline = time.perf_counter() + (self.max_time or math.inf) - _WRAP_UP
        study, sample, families = self._read(
            Rows(X, y, sample_weight, offset=offset, cluster=groups, censored=censored)
        )
        if sample.censored is not None and (external := set(self.criteria) & set(Criteria._fields)):
            raise ValueError(
                f"criteria has {min(external)!r}, which is a squared error in y, and so cannot be "
                "used with censored rows."
            )
        about = study.about
        functions = DEFAULT_FUNCTIONS if self.functions is None else self.functions
        grammar = Grammar(functions, sample.matrix, self.max_size)
        earlier = self.n_evaluations_ if self.warm_start and hasattr(self, "model_") else 0
        rng = generator(self.random_state, earlier)
        workers = Workers(thread_count(self.n_jobs))
        with workers, one_blas_thread(), np.errstate(all="ignore"):
            search = JointSearch(grammar, sample, families, workers, rng)
            first = self._first_models(search, about.schema, continued=earlier > 0)
            self._run(search, first, deadline, about.schema)
            fits, study = charged(search.final_fits(deadline), study, sample)
            members = pareto_members(fits, sample, study, self.criteria)
            kept = distinct([member.model for member in members], sample, self.min_distance)
        front: list[Any] = [members[index] for index in kept]
        trees = [to_tree(form, grammar) for form in search.survivors(_POPULATION)]
        chances = _family_probabilities(fits, families)
        result = SearchFit(
            **vars(replace(front[0], family_probabilities=chances, optimism=0.0)),
            front=tuple(sorted(front, key=lambda member: member.criteria["size"])),
            n_evaluations=earlier + search.budget.used,
            population=tuple(numbered(tree, values, about.schema.names) for tree, values in trees),
        )
        return self._adopt(replace(result, column_summary=outline(sample.matrix)))

    def _attributes(self, result: Any) -> dict[str, Any]:
        return {
            **super()._attributes(result),
            **fields_of(result, "n_evaluations", "population"),
            "front_": list(map(self._member, result.front)),
        }

    def summary(self) -> str:
        """Return the chosen formula and its figures, then the front, with the choice starred."""
        lines = [super().summary(), "", f"  size  {'log evidence':>12}  {'R²':>9}  family, formula"]
        for member in self.front_:
            chosen = (member.expression_, member.family_) == (self.expression_, self.family_)
            lines.append(
                f"{'*' if chosen else ' '} {member.criteria_['size']:>4}  "
                f"{member.log_evidence_:>12.1f}  {member.rsq_:>9.6f}  {member.family_}, "
                f"{member.equation_.text(self.model_.schema.names, 4)}"
            )
        return "\n".join(lines)

    @property
    def _chose_columns(self) -> bool:
        return True

    def _check_parameters(self) -> None:
        check_scalar(self.max_size, "max_size", Integral, min_val=1, max_val=MAX_SIZE)
        check_scalar(self.min_distance, "min_distance", Real, min_val=0)
        if self.max_evaluations is not None:
            check_scalar(self.max_evaluations, "max_evaluations", Integral, min_val=1)
        seconds = self.max_time
        if not (seconds is None or (isinstance(seconds, Real) and 0 < float(seconds) < math.inf)):
            raise ValueError(f"max_time must be a positive number of seconds; got {seconds!r}.")
        if not self.criteria or not set(self.criteria) <= set(CRITERIA):
            raise ValueError(f"criteria must be a list from {CRITERIA}; got {self.criteria!r}.")
        if isinstance(self.initial_models, str | BaseEstimator):
            raise TypeError("initial_models must be a list of formulas.")

    def _first_models(self, search: JointSearch, schema: Schema, continued: bool) -> list[Form]:
        """Return the initial models and, in a warm start, the last search's population."""
        forms = []
        for model in self.initial_models or ():
            form = simplify(_read_model(model, schema, search), search.grammar)
            if (size := search.grammar.measure(form).size) > self.max_size:
                raise ValueError(f"An initial model has size {size}; max_size is {self.max_size}.")
            forms += [form, with_unround_constants_freed(form)]
        if continued:
            if schema.names != self.model_.schema.names:
                raise ValueError("warm_start needs the same columns as the last fit.")
            forms += [to_form(member.tree, member.params.tolist()) for member in self.population_]
        return forms

    def _run(self, search: JointSearch, first: list[Form], deadline: float, schema: Schema) -> None:
        evaluations = self.max_evaluations or (None if self.max_time else DEFAULT_EVALUATIONS)
        with tqdm(total=evaluations, unit=" formulas", disable=not self.verbose) as bar:
            try:
                for _ in search.run(first, evaluations or math.inf, deadline):
                    if self.verbose and (best := search.ranked()[0].best):
                        equation = best.equation
                        text = f"{best.estimate.family.name}: {equation.text(schema.names, 3)}"
                        bar.set_postfix_str(text, refresh=False)
                    bar.update(search.budget.used - bar.n)
            except KeyboardInterrupt:
                warnings.warn("Interrupted: keeping the best formulas so far.", stacklevel=3)

    def _member(self, fit: FormulaFit) -> FormulaRegressor:
        equation, family = fit.equation, fit.model.family
        return FormulaRegressor(
            to_text(equation.tree, fit.model.schema.names, equation.names),
            dict(zip(equation.names, equation.params.tolist(), strict=True)),
            as_argument(family),
            link=family.link.name,
            weight_type=self.weight_type,
            dependence=self.dependence,
        )._adopt(fit)


def _read_model(model: Any, schema: Schema, search: JointSearch) -> Form:
    """Return an initial model as a form. Parameters that have no values are fitted."""
    if isinstance(model, FormulaRegressor):
        tree, names = model._parse(schema)
        if (start := getattr(model, "params_", model.start)) is not None:
            return to_form(tree, [start[name] for name in names])
    elif isinstance(model, str):
        tree, names = parse(model, schema.names, None, search.grammar.functions)
    elif hasattr(model, "expression_"):
        return to_form(parse(model.expression_, schema.names, ())[0], ())
    else:
        raise TypeError(
            "initial_models takes formulas as text, FormulaRegressors, and fitted searches or "
            f"polynomials; got {model!r}."
        )
    family = search.hypotheses[0].family
    return to_form(tree, explore(tree, len(names), search.rows, family, search.rng).tolist())


def _family_probabilities(fits: list[FittedFormula], tried: Sequence[Family]) -> dict[str, float]:
    """Return each family's posterior probability, with the first of its ranked fits."""
    best = {family.name: -math.inf for family in tried}
    best |= {fit.estimate.family.name: fit.log_posterior for fit in reversed(fits)}
    return dict(zip(best, probabilities(list(best.values())).tolist(), strict=True))
