"""An estimator as a record: its class, its parameters and its fit."""

import warnings
from importlib import import_module
from inspect import signature
from os import PathLike
from typing import Any, NoReturn

from mars.stats.families import Family
from mars.stats.links import Link
from mars.storage import files, records
from mars.storage.codecs import UnknownRecordError
from mars.storage.redaction import redacted
from mars.storage.values import TAG, read_value, unknown, write_value
from mars.terms import Term

# The only classes that a file can name. Pickles name their homes too, so these must not move.
CLASSES = {
    "MARSRegressor": "mars.estimators.regressor",
    "MARSClassifier": "mars.estimators.classifier",
    "FormulaRegressor": "mars.estimators.formula",
    "SymbolicRegressor": "mars.estimators.symbolic",
    "GMDHRegressor": "mars.estimators.gmdh",
}
_RECORDS = {"family": (Family, records.FAMILY), "term": (Term, records.GIVEN_TERM)}
_HOLD_OUR_OBJECTS = ("family", "link", "forced_terms")  # parameters
_SKLEARN_HOOKS = ("_metadata_request", "_skl_callbacks", "_parent_callback_ctx")
_PICKLED = "_records"


class Unsaved:
    """Stands in for a parameter that was code or live state, and refuses to be used."""

    __name__ = "unsaved"

    def __init__(self, description: str) -> None:
        self.description = description

    def __repr__(self) -> str:
        return f"<not saved: {self.description}>"

    def refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            f"A parameter of this model, a {self.description}, was not saved with it. Give it "
            "again with set_params before you fit."
        )

    __call__ = __iter__ = __array__ = split = get_n_splits = refuse


def save(estimator: Any, path: str | PathLike[str]) -> None:
    unsaved: set[str] = set()
    files.write(_record(estimator, unsaved), path)
    if unsaved:
        warnings.warn(
            f"Not saved, being code or live state: {', '.join(sorted(unsaved))}. The loaded model "
            "predicts the same, but needs these parameters again to be refitted.",
            UserWarning,
            stacklevel=3,
        )


def load(path: str | PathLike[str]) -> Any:
    """Read an estimator that `save` wrote, without running any code from the file.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator
        Of the class that was saved, with its parameters and fitted attributes.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or comes from a newer version.
    """

    def fitted_estimator(record: dict[str, Any]) -> Any:
        if "fit" not in record:
            raise ValueError("it holds no fitted estimator.")
        return _estimator(record)

    return files.read(path, fitted_estimator)


def _is_ours(estimator: Any) -> bool:
    return CLASSES.get(type(estimator).__name__) == type(estimator).__module__


def _record(estimator: Any, unsaved: set[str]) -> dict[str, Any]:
    if not _is_ours(estimator):
        files.refuse(estimator)

    def parameter(name: str, value: Any) -> Any:
        def other(item: Any) -> Any:
            if _is_ours(item):
                return {TAG: "estimator", "record": _record(item, unsaved)}
            if (written := _write_object(item)) is not item:
                return written
            description = item.description if isinstance(item, Unsaved) else type(item).__name__
            unsaved.add(f"{name} (a {description})")
            return {TAG: "unsaved", "description": description}

        return write_value(value, other)

    parameters = estimator.get_params(deep=False)
    record = {
        "class": type(estimator).__name__,
        "parameters": {name: parameter(name, value) for name, value in parameters.items()},
        "attributes": {
            name: write_value(value)
            for name, value in estimator._own_state().items()
            if name not in (*parameters, *_SKLEARN_HOOKS)
        },
    }
    if estimator.__sklearn_is_fitted__():
        record["fit"] = records.FIT.write(redacted(estimator._result))
    return record


def _estimator(record: dict[str, Any]) -> Any:
    if (name := record["class"]) not in CLASSES:
        raise UnknownRecordError(f"it holds the unknown class {name!r:.80}")
    cls = getattr(import_module(CLASSES[name]), name)
    estimator = cls(**{k: read_value(v, _read_object) for k, v in record["parameters"].items()})
    if "fit" in record:
        estimator._adopt(records.FIT.read(record["fit"]))
    for name, value in record["attributes"].items():
        if hasattr(cls, name):
            raise ValueError(f"{name!r} is not an attribute that can be set.")
        setattr(estimator, name, read_value(value, _read_object))
    return estimator


def _write_object(item: Any) -> Any:
    for tag, (cls, codec) in _RECORDS.items():
        if isinstance(item, cls) and (record := codec.write(item)) is not item:
            return {TAG: tag, "record": record}
    return item.name if isinstance(item, Link) else item


def _read_object(data: dict[str, Any]) -> Any:
    if (tag := data[TAG]) in _RECORDS:
        return _RECORDS[tag][1].read(data["record"])
    if tag == "estimator":
        return _estimator(data["record"])
    return Unsaved(str(data["description"])) if tag == "unsaved" else unknown(data)


def pickled_state(estimator: Any) -> dict[str, Any]:
    """Return the state for a pickle, with records in place of this package's own objects."""
    state = estimator._own_state()
    if estimator.__sklearn_is_fitted__():
        result, names = estimator._result, [name for name in _HOLD_OUR_OBJECTS if name in state]
        fit = records.FIT.write(redacted(result))
        if "classes" in fit:  # labels stay as they are, since a pickle can hold any type
            fit["classes"], fit["model"]["classes"] = result.classes, result.model.classes
        parameters = {name: write_value(state.pop(name), _write_object) for name in names}
        state[_PICKLED] = {"version": files.VERSION, "parameters": parameters, "fit": fit}
    return state


def restore_state(estimator: Any, state: dict[str, Any]) -> None:
    saved = state.pop(_PICKLED, None)
    vars(estimator).update(state)
    for name, parameter in signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:  # it may be newer than the pickle
            vars(estimator).setdefault(name, parameter.default)
    if saved is not None:
        files.refuse_newer("This pickle", saved["version"])
        parameters = saved["parameters"].items()
        vars(estimator).update({name: read_value(v, _read_object) for name, v in parameters})
        vars(estimator._adopt(records.FIT.read(saved["fit"]))).update(state)
