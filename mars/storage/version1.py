"""The migration from format version 1, whose files named classes and their fields, to version 2."""

import re
from typing import Any

from mars.storage.codecs import ARRAY, NUMBER, SYMMETRIC, TRIANGULAR
from mars.storage.values import TAG, read_value

Record = dict[str, Any]

_FITS = {"MARSRegressor": "splines", "MARSClassifier": "splines", "FormulaRegressor": "formula"}
_FITS |= {"SymbolicRegressor": "search", "GMDHRegressor": "polynomial"}
# Fitted attributes that follow from the others.
_DERIVED = {"family_", "n_features_in_", "feature_names_in_", "expression_", "params_", "terms_"}
_DERIVED |= {"n_terms_", "intercept_", "term_coefs_", "covariance_"}


def migrate(content: Record) -> Record:
    """Return the estimator's record, with all that the file held."""
    tables = [
        _fields(schema) | {"columns": list(map(_fields, schema["columns"]))}
        for schema in content["schemas"]
    ]
    return _estimator(content["estimator"], tables)


def _estimator(old: Record, tables: list[Record]) -> Record:
    def value(data: Any) -> Any:
        if not isinstance(data, dict):
            return list(map(value, data)) if isinstance(data, list) else data
        if (tag := data[TAG]) in _FITS:
            return {TAG: "estimator", "record": _estimator(data, tables)}
        if "link" in data:
            return {TAG: "family", "record": _family(data)}
        if tag == "Term":
            return {TAG: "term", "record": _term(data)}
        if tag == "Link":
            return data["name"]
        if tag[0].isupper() or tag == "schema":  # no parameter takes any other class
            return {TAG: "unsaved", "description": tag}
        return {key: value(item) for key, item in data.items()}

    rest = dict(old["fitted"])
    new = {"class": old[TAG], "parameters": {k: value(v) for k, v in old["parameters"].items()}}
    if "model_" in rest:
        new["fit"] = {"kind": _FITS[old[TAG]], **_fit(_FITS[old[TAG]], rest, tables)}
    return new | {"attributes": {k: value(v) for k, v in rest.items() if k not in _DERIVED}}


def _fit(kind: str, fitted: Record, tables: list[Record]) -> Record:
    """Take the attributes that make up the fit out of `fitted`."""
    take = fitted.pop
    new = {
        "model": _model(take("model_"), tables),
        "response_names": take("response_names_"),
        "loss": _number(take("rss_")),
        "r_squared": _number(take("rsq_")),
        "log_evidence": _number(take("log_evidence_")),
    }
    if kind == "polynomial":
        front = take("structures_")
        new |= {"terms": fitted["terms_"]["items"], "criteria": _pairs(take("criteria_"))}
        new["front"] = {key: front[key] for key in ("level", "ridge", "subsets")}
        new["front"] |= {key: _array(front[key]) for key in ("factor", "criteria")}
        new["front"] |= {"terms": list(map(_tree, front["terms"])), "rows": front["n_rows"]}
        return _present(new)
    new["family_probabilities"] = _pairs(take("family_probabilities_"))
    if kind == "splines":
        new |= {key: _array(take(f"{key}_")) for key in ("alpha", "beta")}
        new |= {key: _path(take(f"{key}_")) for key in ("forward_path", "backward_path")}
        new |= {key: take(f"{key}_", None) for key in ("stop_reason", "classes", "noise_groups")}
        new |= {"gcv": _number(take("gcv_")), "generalised_r_squared": _number(take("grsq_"))}
        new |= {"rows": take("n_rows_"), "stability": _array(take("feature_stability_"))}
        new |= {"strict_columns": take("strict_features_"), "shaped": take("is_shaped_")}
        return _present(new | {"training": _summary(take("column_summary_"))})
    for key, name in ("standard_errors", "params_std_"), ("alpha", "alpha_"):
        new[key] = [number for _, number in _pairs(take(name))]
    new["criteria"] = take("criteria_", {}).get("items")
    if kind == "search":
        new["front"] = [_fit("formula", m["fitted"], tables) for m in take("front_")["items"]]
        new["population"] = list(map(_formula, take("population_")))
        new["evaluations"] = take("n_evaluations_")
    return _present(new)


def _model(old: Record, tables: list[Record]) -> Record:
    equation, covariance = old["equation"], read_value(old["covariance"])
    new = {key: old[key] for key in ("classes", "has_offset", "flat", "floors_mean")} | {
        "table": tables[old["schema"]["index"]],
        "family": _family(old["family"]),
        "dispersion": _array(old["dispersion"]),
        "covariance": SYMMETRIC.write((covariance + covariance.swapaxes(1, 2)) / 2),
        "residual_dof": _number(old["residual_dof"]),
        "spread": old["spread"] and _splines(old["spread"]["root"]),
        "selection_variance": _number(old["choice_doubt"]),
    }
    if equation[TAG] == "FormulaEquation":
        return _present(new | {"equation": {"kind": "formula", **_formula(equation)}})
    return _present(new | {"equation": {"kind": "splines", **_splines(equation)}})


def _splines(old: Record) -> Record:
    rules = {key: _array(values) for key, values in _fields(old["rules"]).items()}
    return {key: _array(old[key]) for key in ("floor", "ceiling")} | {
        "terms": list(map(_term, old["terms"])),
        "coefficients": _array(old["coefs"]),
        "inputs": [dict(zip(rules, row, strict=True)) for row in zip(*rules.values(), strict=True)],
    }


def _formula(old: Record) -> Record:
    return {"tree": _tree(old["tree"]), "values": _array(old["params"]), "names": old["names"]}


def _tree(old: Record) -> list[Any]:
    return [old["op"], *(map(_tree, old["args"]) if old["args"] else [read_value(old["value"])])]


def _term(old: Record) -> list[Record]:
    return [_fields(factor) | {"kind": _kind(factor)} for factor in old["factors"]]


def _family(old: Record) -> Record:
    return _fields(old) | {"kind": _kind(old), "link": old["link"]["name"]}


def _path(old: Record) -> Record:
    new = {k: _array(old[k]) for k in ("gcv", "complexity", "cv_error", "shares", "projections")}
    new |= {key: _number(old[key]) for key in ("null_loss", "null_gcv")}
    new |= {"terms": list(map(_term, old["terms"])), "loss": _array(old["rss"])}
    new["cholesky"] = TRIANGULAR.write(read_value(old["factor"]))
    new["smaller"] = [[TRIANGULAR.write(read_value(a)), _array(b)] for a, b in old["smaller"]]
    return _present(new)


def _summary(old: Record) -> Record:
    columns = zip(
        _array(old["quantiles"]), _array(old["missing"]), old["level_counts"], strict=True
    )
    records = ({"quantiles": q, "missing": m, "counts": _array(c)} for q, m, c in columns)
    return {"rows": old["rows"], "columns": list(map(_present, records))}


def _kind(old: Record) -> str:
    return "line" if old[TAG] == "Linear" else re.sub(r"\B(?=[A-Z])", "_", old[TAG]).lower()


def _fields(old: Record) -> Record:
    return {key: value for key, value in old.items() if key != TAG}


def _present(new: Record) -> Record:
    return {key: value for key, value in new.items() if value is not None}


def _number(old: Any) -> Any:
    return NUMBER.write(read_value(old))


def _array(old: Record | None) -> Any:
    return old and ARRAY.write(read_value(old))


def _pairs(old: Record) -> list[list[Any]]:
    return [[key, _number(value)] for key, value in old["items"]]
