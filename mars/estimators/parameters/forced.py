"""Reads `forced_terms`, and checks them against the other constraints."""

from dataclasses import replace
from typing import Any

from mars.estimators.parameters.columns import encode_values, is_collection, require_order
from mars.factors import Factor
from mars.splines.derived import placed
from mars.splines.search.permissions import partners
from mars.splines.settings import Constraints
from mars.splines.summary import wrapped
from mars.tables import Column, Schema
from mars.terms import LEAST, Hinge, Linear, Missing, Subset, Tent, Term, TermSet

_NAME = "forced_terms"
_WORDS = "above", "below", "peak", "in", "is"


def read_forced(given: Any, schema: Schema, constraints: Constraints) -> Constraints:
    """Return the constraints with these terms, and the derived columns that they read."""
    if isinstance(given, str | Term) or _is_phrase(given):
        given = [given]
    if not is_collection(given):
        raise ValueError(f"{_NAME} must be a list of terms; got {given!r}.")
    entries = list(given)
    found = [entry for entry in entries if isinstance(entry, Term)]
    described = [pair for term in found for pair in term.derived]
    for j, source in (pair for pair in described if not pair[1].formula):
        if j >= len(schema.columns) or schema.columns[j].kind != source.kind:
            raise ValueError(
                f"A term in {_NAME} is derived from {source.name!r}, which must be column {j} of X."
            )
        if j in constraints.shaped:
            raise ValueError(
                f"A term in {_NAME} is derived from {source.name!r}, and would not keep the shape "
                "that another constraint gives that column."
            )
    derived = tuple(dict.fromkeys(column for _, column in described if column.formula))
    wide = replace(schema, columns=schema.columns + derived)
    if len(set(wide.names)) < len(wide.names):
        raise ValueError(
            f"{_NAME} reads different columns of one name, such as the scores of two models. Take "
            "the terms of one model."
        )
    terms = TermSet()
    for entry in entries:
        term = _term(entry, wide, constraints)
        _check(term, wide, constraints)
        terms.add([term])
    forced = terms.terms[1:]  # the constant is always in
    return replace(constraints, forced=forced, forced_were_found=bool(found), derived=derived)


def _is_phrase(entry: Any) -> bool:
    is_triple = isinstance(entry, tuple | list) and len(entry) == 3
    return is_triple and isinstance(entry[1], str) and entry[1] in _WORDS


def _term(entry: Any, schema: Schema, constraints: Constraints) -> Term:
    if isinstance(entry, Term):
        return Term(tuple(factor.sharpened() for factor in placed(entry, schema).factors))
    is_product = isinstance(entry, tuple | list) and not _is_phrase(entry)
    try:
        return Term(
            tuple(_factor(x, schema, constraints) for x in (entry if is_product else [entry]))
        )
    except ValueError as error:
        if is_product and len(entry) == 3:  # more likely a phrase with a wrong word
            words = ", ".join(map(repr, _WORDS))
            raise ValueError(
                f"{error} In (column, word, value), the word is one of {words}."
            ) from None
        raise


def _factor(entry: Any, schema: Schema, constraints: Constraints) -> Factor:
    key, word, value = entry if _is_phrase(entry) else (entry, "line", None)
    j = schema.given.column_index(key, _NAME)
    column = schema.columns[j]
    unordered = column.kind == "category"
    if word == "line" and column.is_boolean:
        word, value = "is", True
    if word == "is" and value is None:
        return _subset(j, column, [len(column.levels) + 1]) if unordered else Missing(j)
    if word in ("in", "is"):
        if not unordered:
            raise ValueError(
                f"{_NAME} has {entry!r}, but column {column.name!r} is not an unordered category. "
                "Use 'above' or 'below'."
            )
        return _subset(j, column, encode_values(value, column, _NAME).tolist())
    require_order(column, f"{entry!r} in {_NAME}")
    if word == "line":
        return Linear(j, LEAST if column.kind == "datetime" else 0.0)
    if is_collection(value):
        raise ValueError(f"{_NAME} has {entry!r}, but a term takes one knot.")
    knot = encode_values(value, column, _NAME)
    if word != "peak":
        return Hinge(j, float(knot[0]), 1 if word == "above" else -1)
    period = constraints.periods.get(j, 0.0)
    return Tent(j, float(wrapped(knot, period)[0]) if period else 0.0, period)


def _subset(j: int, column: Column, codes: list[Any]) -> Subset:
    return Subset(j, tuple(float(code in codes) for code in range(len(column.levels) + 2)))


def _check(term: Term, schema: Schema, constraints: Constraints) -> None:
    for j in term.columns:
        if schema.column_index(j, f"A term in {_NAME}") != j:
            raise ValueError(f"A term in {_NAME} has {j!r}, but a Term numbers its columns from 0.")
    names = [schema.names[j] for j in term.columns]
    if len(set(names)) < len(names):
        raise ValueError(f"A term in {_NAME} may use a column only once; got {names}.")
    own, count = schema.sources(term.columns), len(schema.columns)
    if not all(partners(constraints, set(own[:k]), count)[own[k]] for k in range(1, len(own))):
        raise ValueError(
            f"{_NAME} has a product of {names}, which interaction_cst or forbidden_interactions "
            "rules out."
        )
    for factor, j in [(f, j) for f in term.factors for j in f.columns]:
        column, period = schema.columns[j], constraints.periods.get(j)
        if reason := factor.unsuitability(column, period, j in constraints.linear):
            raise ValueError(
                f"{_NAME} has a term that does not suit column {column.name!r}: {reason}."
            )
