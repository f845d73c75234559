"""The records of format version 2. docs/saving.md gives the meaning of each field.

A kind and its keys belong to the format, and never change. If a class renames a field, point the
key at the new name with `.at`. A new family or factor adds one line to its table.
"""

from dataclasses import replace
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from mars import terms
from mars.expressions.equation import FormulaEquation
from mars.expressions.node import Node
from mars.gmdh.front import Front, PolynomialFit
from mars.model import Model
from mars.spline_equation import ColumnRules, SplineEquation, Spread
from mars.splines.columns import ColumnNotes
from mars.splines.paths import PathScores, TermPath
from mars.splines.result import SplineFit
from mars.splines.summary import ColumnSummary
from mars.splines.uncertainty import Uncertainty
from mars.stats import families
from mars.stats.dependence import Dependence
from mars.stats.errors import Errors, Horizon, LevelErrors, Weighting
from mars.stats.ordinal import Ordinal
from mars.stats.thresholds import ThresholdErrors
from mars.storage.codecs import (
    ARRAY,
    FLAG,
    INTEGER,
    NUMBER,
    SYMMETRIC,
    TEXT,
    TRIANGULAR,
    Codec,
    dict_of,
    list_of,
    one_of,
    record,
    through,
)
from mars.storage.values import VALUE
from mars.symbolic.result import FormulaFit, SearchFit
from mars.tables.column import KINDS, Column
from mars.tables.schema import Schema

_SHAPE = VALUE.optional()  # a number, or one for each output
_QUANTILE = {"quantile": NUMBER, "sparsity": _SHAPE}
_SCALE = {"scale": _SHAPE, "scale_errors": VALUE.optional(())}
FAMILIES: dict[str, tuple[type, dict[str, Codec]]] = {
    "gaussian": (families.Gaussian, {}),
    "gamma": (families.Gamma, {}),
    "exponential": (families.Exponential, {}),
    "inverse_gaussian": (families.InverseGaussian, {}),
    "tweedie": (families.Tweedie, {"power": _SHAPE, "scale": _SHAPE}),
    "poisson": (families.Poisson, {}),
    "negative_binomial": (families.NegativeBinomial, {"theta": _SHAPE}),
    "binomial": (families.Binomial, {}),
    "multinomial": (families.Multinomial, {}),
    "ordinal": (Ordinal, {"order": list_of(INTEGER), "thresholds": list_of(NUMBER)}),
    "quantile": (families.Quantile, _QUANTILE),
    "laplace": (families.Laplace, _QUANTILE),
    "student_t": (families.StudentT, {"df": _SHAPE, "scale": _SHAPE}),
    "weibull": (families.Weibull, _SCALE),
    "lognormal": (families.LogNormal, _SCALE),
    "tobit": (families.Tobit, _SCALE),
}
FAMILY = one_of(
    FAMILIES,
    link=through(TEXT, attrgetter("name"), str),
    resolution=NUMBER.optional(0.0),
    estimated=list_of(TEXT).optional(()),
)

_HINGE = {"column": INTEGER, "knot": NUMBER, "side": INTEGER}
_TENT = {"column": INTEGER, "knot": NUMBER, "period": NUMBER}
_ROUNDED = {"low": NUMBER, "high": NUMBER}
FACTORS: dict[str, tuple[type, dict[str, Codec]]] = {
    "line": (terms.Linear, {"column": INTEGER, "origin": NUMBER}),
    "hinge": (terms.Hinge, _HINGE),
    "smooth_hinge": (terms.SmoothHinge, _HINGE | _ROUNDED),
    "ramp": (terms.Ramp, {"column": INTEGER, "start": NUMBER, "end": NUMBER}),
    "tent": (terms.Tent, _TENT),
    "smooth_tent": (terms.SmoothTent, _TENT | _ROUNDED | {"start": NUMBER, "close": NUMBER}),
    "missing": (terms.Missing, {"column": INTEGER}),
    "effect": (terms.Effect, {"column": INTEGER, "values": list_of(NUMBER)}),
    "subset": (terms.Subset, {"column": INTEGER, "values": list_of(NUMBER)}),
}
TERM = through(list_of(one_of(FACTORS)), attrgetter("factors"), terms.Term)


def _write_tree(node: Node) -> list[Any]:
    if node.op == "fill":
        return [node.op, _write_tree(node.args[0]), NUMBER.write(node.value)]
    leaf = NUMBER if node.op == "const" else INTEGER
    return [node.op, *(map(_write_tree, node.args) if node.args else [leaf.write(node.value)])]


def _read_tree(data: list[Any]) -> Node:
    op, *rest = data
    if op in ("const", "column", "param"):
        return Node(op, value=(NUMBER if op == "const" else INTEGER).read(*rest))
    if op == "fill":
        return Node(op, (_read_tree(rest[0]),), NUMBER.read(rest[1]))
    return Node(TEXT.read(op), tuple(map(_read_tree, rest)))


_TREE = Codec(_write_tree, _read_tree)


def _column(**fields: Any) -> Column:
    column = Column(**fields)
    if not (
        column.kind in KINDS
        and column.source in ("", "boolean", *KINDS)
        and all(isinstance(level, str | int | float) for level in column.levels)
        and len(column.codes) == len(column.levels)
    ):
        raise ValueError("a column is malformed.")
    return column


_COLUMN = record(
    _column,
    name=TEXT,
    kind=TEXT,
    levels=VALUE.optional(()),
    ranks=list_of(INTEGER).optional(()),
    zoned=FLAG.optional(False),
    source=TEXT.optional(""),
    formula=_TREE.optional(),
)
_DERIVED = Codec(
    lambda pair: [pair[0], _COLUMN.write(pair[1])],
    lambda data: (INTEGER.read(data[0]), _COLUMN.read(data[1])),
)
_PORTABLE_TERM = record(terms.Term, factors=list_of(one_of(FACTORS)), derived=list_of(_DERIVED))
GIVEN_TERM = Codec(
    lambda term: (_PORTABLE_TERM if term.derived else TERM).write(term),
    lambda data: (_PORTABLE_TERM if isinstance(data, dict) else TERM).read(data),
)
_TABLE = record(Schema, columns=list_of(_COLUMN), named=FLAG, allow_missing=FLAG)

NO_RULE = {"ranks": 0.0, "fill": 0.0, "period": 0.0, "lower": -np.inf, "upper": np.inf}
_RULES = Codec(
    lambda rules: [
        {key: x for key, x in zip(NO_RULE, row, strict=True) if x != NO_RULE[key]}
        for row in zip(*(getattr(rules, key).tolist() for key in NO_RULE), strict=True)
    ],
    lambda data: ColumnRules(
        **{key: ARRAY.read([rule.get(key, x) for rule in data]) for key, x in NO_RULE.items()}
    ),
)
_SPLINE = {
    "terms": list_of(TERM),
    "coefficients": ARRAY.at("coefs"),
    "inputs": _RULES.at("rules"),
    "floor": ARRAY,
    "ceiling": ARRAY,
}
_FORMULA = {"tree": _TREE, "values": ARRAY.at("params"), "names": list_of(TEXT)}
_DEPENDENCE = record(
    Dependence,
    kind=TEXT,
    columns=list_of(INTEGER),
    shares=list_of(NUMBER),
    scales=list_of(NUMBER),
    cells=INTEGER,
    step=NUMBER,
    effect=NUMBER,
)
_HORIZON = record(
    Horizon,
    column=INTEGER,
    start=NUMBER,
    end=NUMBER,
    distances=ARRAY,
    variances=ARRAY,
    slope_variance=ARRAY,
    halt=NUMBER,
    dropped=ARRAY,
)
_ERRORS = record(
    Errors,
    dependences=list_of(_DEPENDENCE).optional(()),
    weighting=record(Weighting, share=NUMBER, unit=NUMBER, typical=NUMBER, frequencies=FLAG),
    overdispersion=NUMBER.optional(0.0),
    pearson=NUMBER.optional(1.0),
    horizon=_HORIZON.optional(),
    levels=list_of(record(LevelErrors, column=INTEGER, variances=ARRAY)).optional(()),
)
_MODEL = record(
    Model,
    table=_TABLE.at("schema").optional(),
    equation=one_of({"splines": (SplineEquation, _SPLINE), "formula": (FormulaEquation, _FORMULA)}),
    family=FAMILY,
    dispersion=ARRAY,
    covariance=SYMMETRIC,
    residual_dof=NUMBER,
    spread=through(record(SplineEquation, **_SPLINE), attrgetter("root"), Spread).optional(),
    classes=VALUE.optional(),
    has_offset=FLAG,
    flat=FLAG,
    floors_mean=FLAG,
    selection_variance=NUMBER,
    errors=_ERRORS.optional(),
    threshold_errors=record(ThresholdErrors, slopes=ARRAY, own=ARRAY).optional(),
)

_PATH = record(
    TermPath,
    terms=list_of(TERM),
    loss=ARRAY.at("rss"),
    gcv=ARRAY,
    complexity=ARRAY,
    cv_error=ARRAY.optional(),
    thresholds=ARRAY.optional(),
    null_loss=NUMBER,
    null_gcv=NUMBER,
    shares=ARRAY,
    cholesky=TRIANGULAR.at("factor"),
    projections=ARRAY,
    smaller=list_of(
        Codec(
            lambda pair: [TRIANGULAR.write(pair[0]), ARRAY.write(pair[1])],
            lambda data: (TRIANGULAR.read(data[0]), ARRAY.read(data[1])),
        )
    ).optional(()),
)
_SCORES = record(
    PathScores, features=ARRAY, components=list_of(list_of(INTEGER)), gcv_without=ARRAY
)
_UNCERTAINTY = record(
    Uncertainty,
    knots=list_of(
        Codec(
            lambda knot: [knot[0], NUMBER.write(knot[1])],
            lambda data: (INTEGER.read(data[0]), NUMBER.read(data[1])),
        )
    ),
    covariance=through(SYMMETRIC, lambda matrix: matrix[None], itemgetter(0)),
    misses=ARRAY,
    line_variances=ARRAY,
    knot_errors=ARRAY,
)


def _write_summary(summary: ColumnSummary) -> dict[str, Any]:
    columns = []
    for j, quantiles in enumerate(summary.quantiles):
        own = {"quantiles": quantiles, "missing": summary.missing[j]}
        own |= {"counts": summary.level_counts[j], "quadrature": summary.quadrature.get(j)}
        own |= {"strata": summary.strata.get(j)}
        kept = {key: x for key, x in own.items() if x is not None and summary.has(j)}
        columns.append({key: ARRAY.write(np.asarray(x)) for key, x in kept.items()})
    variances = {} if summary.variances is None else {"variances": ARRAY.write(summary.variances)}
    return {"rows": NUMBER.write(summary.rows), "columns": columns, **variances}


def _read_summary(data: dict[str, Any]) -> ColumnSummary:
    columns = [{key: ARRAY.read(x) for key, x in own.items()} for own in data["columns"]]
    blank = np.full(max(len(own.get("quantiles", ())) for own in columns) or 3, np.nan)
    return ColumnSummary(
        NUMBER.read(data["rows"]),
        np.array([own.get("quantiles", blank) for own in columns]),
        np.array([own.get("missing", 0.0) for own in columns]),
        tuple(own.get("counts") for own in columns),
        {j: own["quadrature"] for j, own in enumerate(columns) if "quadrature" in own},
        {j: own["strata"] for j, own in enumerate(columns) if "strata" in own},
        ARRAY.read(data["variances"]) if "variances" in data else None,
    )


_SUMMARY = Codec(_write_summary, _read_summary).at("column_summary")
_FIT = {
    "model": _MODEL,
    "response_names": list_of(TEXT).optional(),
    "loss": NUMBER.at("rss"),
    "r_squared": NUMBER.at("rsq"),
    "log_evidence": NUMBER,
}
_SPLINE_FIT = _FIT | {
    "gcv": NUMBER,
    "generalised_r_squared": NUMBER.at("grsq"),
    "rows": NUMBER.at("n_rows"),
    "stop_reason": TEXT,
    "family_probabilities": dict_of(NUMBER),
    "alpha": ARRAY,
    "beta": ARRAY,
    "classes": VALUE.optional(),
    "noise_groups": VALUE.optional(),
    "stability": ARRAY.at("feature_stability").optional(),
    "strict_columns": list_of(INTEGER).at("strict_features"),
    "shaped": FLAG.at("is_shaped"),
    "training": _SUMMARY,
    "forward_path": _PATH,
    "backward_path": _PATH,
    "path_scores": _SCORES.optional(),
    "uncertainty": _UNCERTAINTY.optional(),
    "column_notes": record(
        ColumnNotes,
        reasons=list_of(TEXT),
        originals=list_of(INTEGER),
        dominant=INTEGER.optional(),
        share=NUMBER,
    ).optional(),
}
_FORMULA_FIT = _FIT | {
    "standard_errors": ARRAY,
    "alpha": ARRAY,
    "family_probabilities": dict_of(NUMBER),
    "criteria": dict_of(VALUE).optional(),
    "optimism": NUMBER.optional(0.0),
    "training": _SUMMARY.optional(),
}
_SEARCH_FIT = _FORMULA_FIT | {
    "front": list_of(record(FormulaFit, **_FORMULA_FIT)),
    "evaluations": INTEGER.at("n_evaluations"),
    "population": list_of(record(FormulaEquation, **_FORMULA)),
}
_POLYNOMIAL_FIT = _FIT | {
    "terms": list_of(TEXT),
    "criteria": dict_of(NUMBER),
    "optimism": NUMBER.optional(0.0),
    "training": _SUMMARY.optional(),
    "front": record(
        Front,
        terms=list_of(_TREE),
        factor=ARRAY,
        level=NUMBER,
        rows=NUMBER.at("n_rows"),
        ridge=NUMBER,
        subsets=list_of(list_of(INTEGER)),
        criteria=ARRAY,
        candidates=INTEGER.optional(0),
        optimism=ARRAY.optional(),
        score_covariance=ARRAY.optional(),
    ),
}


def _sharing_table(fit: Any, schema: Schema | None) -> Any:
    """The models on a search's front have the table of the chosen one, which is written once."""
    if not isinstance(fit, SearchFit):
        return fit
    front = tuple(replace(one, model=replace(one.model, schema=schema)) for one in fit.front)  # type: ignore[arg-type]
    return replace(fit, front=front)


def _checked(fit: Any) -> Any:
    """Run each model on one row, so that parts which do not fit fail now and not in use."""
    fit = _sharing_table(fit, fit.model.schema)
    for one in (fit, *(fit.front if isinstance(fit, SearchFit) else ())):
        model, schema = one.model, fit.model.schema
        row = schema.completed(np.zeros((1, len(schema.given.columns))))
        with np.errstate(all="ignore"):
            outputs = model.equation.evaluate(row).shape[1]
            size = model.equation.jacobian(row).shape[1]
            means = model.mean(row, np.zeros(1)).size
            cuts = len(model.threshold_covariance)
            if model.spread is not None:
                model.spread.evaluate(row)
            if model.errors is not None:
                model.errors.describe(model.schema)
                model.errors.eta_variance(row)
        if not (
            model.covariance.shape == (outputs, size, size)
            and max(schema.sources(range(row.shape[1]))) < len(schema.given.columns)
            and model.dispersion.shape == (outputs,)
            and len(model.classes or ()) in (0, max(means, 2))
            and cuts == len(model.family.thresholds)
        ):
            raise ValueError("the parts of a model do not fit together.")
    return fit


FITS: dict[str, tuple[type, dict[str, Codec]]] = {
    "splines": (SplineFit, _SPLINE_FIT),
    "formula": (FormulaFit, _FORMULA_FIT),
    "search": (SearchFit, _SEARCH_FIT),
    "polynomial": (PolynomialFit, _POLYNOMIAL_FIT),
}
FIT = through(one_of(FITS), lambda fit: _sharing_table(fit, None), _checked)
