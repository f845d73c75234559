"""The rows that a plot sets against a model, checked once, with the model's predictions."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from mars.arrays import Floats, Ints
from mars.distributed import is_dask
from mars.explain.report import output_index
from mars.model import FitResult, Model
from mars.plot.axes import fixed_generator, plain, some_rows
from mars.reading import check_censored
from mars.stats.errors import Errors
from mars.tables import Column, Schema, check_offset, check_target, check_weights, learn_schema
from mars.tables.table import listed, open_table
from mars.tables.vectors import check_length, encode_labels

_LONGEST_NAME = 45
_LEAST_TAIL = 1e-15  # a smaller one is lost beside 1


class Output(NamedTuple):
    """The equation, response or class that is drawn."""

    place: int
    name: str

    @property
    def label(self) -> str:
        return plain(self.name, _LONGEST_NAME)


def responses(fit: FitResult) -> list[Output]:
    """Return each response, or each class. One equation may stand behind several classes."""
    model, count = fit.model, len(fit.model.dispersion)
    names: Sequence[str]
    if model.classes is not None:
        subject = f"{fit.response_names[0]} being " if fit.response_names else ""
        names = [f"probability of {subject}{label}" for label in model.classes]
    else:
        names = fit.response_names or (["y"] if count == 1 else [f"y{r}" for r in range(count)])
    return [Output(*each) for each in enumerate(names)]


def chosen_response(fit: FitResult, output: Any) -> Output:
    """Find a response by its name or number, or a class by its label: of two, the second."""
    classes = fit.model.classes
    if classes is None:
        names = fit.response_names or ()
        place = names.index(output) if output in names else output_index(fit.model, output)
    elif output in classes:
        place = classes.index(output)
    elif output is None and len(classes) == 2:
        place = 1
    else:
        raise ValueError(f"output must be one of {listed(classes)}; got {output!r}.")
    return responses(fit)[place]


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of X that have weight and a finite prediction."""

    fit: FitResult
    X: Any  # as it was given
    kept: Ints | slice  # the rows of X that the other fields hold
    matrix: Floats
    y: Floats  # (rows, responses), or for a classifier, (rows,) of positions in its classes
    predicted: Floats  # (rows, responses or classes)
    weight: Floats
    is_weighted: bool
    offset: Floats | None
    censored: Ints | None  # 1 where the true value is larger, -1 where smaller; None if none is

    @classmethod
    def of(
        cls, fit: FitResult, X: Any, y: Any, weight: Any, offset: Any, censored: Any = None
    ) -> Sample:
        if X is None:
            raise ValueError("y was given without X.")
        if is_dask(X):
            raise TypeError("Plots need rows in memory: compute X, or a sample of it, first.")
        model = fit.model
        matrix = model.schema.encode(X)
        if not (count := len(matrix)):
            raise ValueError("X has no rows, so there is nothing to plot.")
        y, offset = _read_response(model, y, count), check_offset(offset, count)
        given, censored = check_weights(weight, count), _read_censored(model, censored, count)
        weight = np.ones(count) if given is None else given
        predicted = predictions(model, matrix, offset)
        undefined = ~np.isfinite(predicted).all(axis=1) & (weight > 0)
        usable = (weight > 0) & ~undefined
        if not usable.any():
            raise ValueError("The model has no finite prediction for any row of X.")
        if undefined.any():
            message = f"Leaving out {undefined.sum()} rows for which the prediction is not finite."
            warnings.warn(message, stacklevel=3)
        kept = slice(None) if usable.all() else np.flatnonzero(usable)
        offset, censored = (None if each is None else each[kept] for each in (offset, censored))
        own = matrix[kept], y[kept], predicted[kept], weight[kept]
        return cls(fit, X, kept, *own, given is not None, offset, censored)

    @property
    def model(self) -> Model:
        return self.fit.model

    @property
    def errors(self) -> Errors:
        return self.model.errors or Errors()

    def actual(self, place: int) -> Floats:
        """Return a response, or 1 for the rows of a class and 0 for the rest."""
        return self.y[:, place] if self.model.classes is None else (self.y == place).astype(float)

    @property
    def family_y(self) -> Floats:
        """The response as the family reads it."""
        if self.model.classes is None:
            return self.y
        return self.model.class_family.encode(self.y, np.arange(len(self.model.classes)))

    @property
    def has_trials(self) -> bool:
        return self.model.classes is None and self.model.family.weights_are_trials

    @property
    def has_exposure(self) -> bool:
        """Whether exp(offset) multiplies the prediction."""
        return self.offset is not None and self.model.family.link.is_log

    def rates(self, place: int) -> tuple[Floats, Floats]:
        """Return each row's prediction for a unit of exposure, and its exposure."""
        if self.offset is None or not self.has_exposure:
            return self.predicted[:, place], self.weight
        # Predicted afresh: dividing would leave rounding errors to rank rows that tie.
        rates = predictions(self.model, self.matrix, np.zeros(len(self.weight)))
        return rates[:, place], self.weight * np.exp(self.offset)

    @cached_property
    def observations(self) -> Floats:
        """How many independent observations each row is worth."""
        if self.has_trials:  # whose correlation is the overdispersion
            return self.weight / (1 + np.maximum(self.weight - 1, 0) * self.errors.overdispersion)
        return self.weight if self.errors.weighting.frequencies else np.ones(len(self.weight))

    def distribution(self, rows: Ints | slice = slice(None)) -> Any:
        """Return the predictive distribution of some rows."""
        offset = None if self.offset is None else self.offset[rows]
        weight = self.weight[rows] if self.is_weighted else None
        return self.model.distribution(self.matrix[rows], offset, weight=weight)

    @cached_property
    def predictive(self) -> Any:
        return self.distribution()

    @cached_property
    def ranks(self) -> Floats:
        """Each y's place in its predictive distribution, uniform on (0, 1) if the model is right.

        A censored value gets a random place beyond its limit, as in Dunn and Smyth's randomised
        quantile residuals.
        """
        below = self.predictive.cdf(self.y[:, 0])
        if self.censored is not None:
            beyond = np.where(self.censored > 0, 1 - below, below) * self.censored
            below = below + beyond * fixed_generator().random(len(below))
        return below.clip(_LEAST_TAIL, 1 - _LEAST_TAIL)

    @cached_property
    def imputed(self) -> Floats:
        """The response, with the value at its rank in place of each censored one."""
        drawn = self.predictive.ppf(self.ranks)
        return np.where(self.censored == 0, self.y[:, 0], drawn)

    @cached_property
    def typical(self) -> Floats:
        """The median or the commonest level of each column of X."""
        rows, found = self.matrix[some_rows(len(self.matrix))], []
        for column, values in zip(self.model.schema.given.columns, rows.T, strict=False):
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            middle = counts.cumsum() >= counts.sum() / 2
            place = counts if column.has_levels else middle
            found.append(distinct[place.argmax()] if len(distinct) else np.nan)
        return np.array(found, float)

    def feature(self, feature: Any) -> tuple[Column, Floats]:
        """Read a column of the model or of X, or values given for each row."""
        schema, table = self.model.schema, open_table(self.X)
        if np.ndim(feature):
            check_length(len(feature), table.shape[0], "feature")
            column, values = read_feature(feature, str(getattr(feature, "name", "") or "feature"))
            return column, values[self.kept]
        names, is_category = table.names or (), False
        if feature in schema.names or feature not in names:
            j = schema.column_index(feature, "feature")
            column, values = schema.columns[j], self.matrix[:, j].astype(float)
            is_category = column.has_levels
            # Levels that the model never saw, or has forgotten, have their names only in X.
            if not is_category or column.formula or not (values == len(column.levels)).any():
                return column, values
            feature = column.name if column.name in names else j
        column, values = column_of(self.X, feature, is_category)
        return column, values[self.kept]


def has_atoms(model: Model) -> bool:
    """Say whether y takes some values exactly, as counts, classes and claims of zero do."""
    return model.family.discrete or model.family.atom_at_zero


def predictions(model: Model, matrix: Floats, offset: Floats | None) -> Floats:
    """Return a column for each response, or for each class."""
    with np.errstate(over="ignore", invalid="ignore"):
        if model.classes is not None:
            return model.probabilities(matrix, offset)
        return model.mean(matrix, offset).reshape(len(matrix), -1)


def column_of(X: Any, feature: str | int, is_category: bool = False) -> tuple[Column, Floats]:
    """Read one column of a table, by its name or position."""
    table = open_table(X)
    names = table.names or tuple(f"x{j}" for j in range(table.shape[1]))
    index = Schema(tuple(map(Column, names))).column_index(feature, "feature")
    return read_feature(table.column(index), names[index], is_category)


def read_feature(values: Any, name: str, is_category: bool = False) -> tuple[Column, Floats]:
    values = nw.to_native(values, pass_through=True)
    frame = values.to_frame() if hasattr(values, "to_frame") else {name: values}
    schema, matrix = learn_schema(frame, [0] if is_category else None)
    return replace(schema.columns[0], name=name), matrix[:, 0].astype(float)


def _read_response(model: Model, y: Any, n_rows: int) -> Floats:
    if model.classes is None:
        values = check_target(y, n_rows, multi_output=True)[0]
        if values.shape[1] != len(model.dispersion):
            raise ValueError(
                f"y has {values.shape[1]} responses, but the model has {len(model.dispersion)}."
            )
        return values
    classes, codes = encode_labels(y, n_rows)
    if unknown := [label for label in classes.tolist() if label not in model.classes]:
        raise ValueError(f"y holds {unknown[0]!r}, which is not one of the model's classes.")
    return np.array([model.classes.index(label) for label in classes.tolist()])[codes]


def _read_censored(model: Model, censored: Any, n_rows: int) -> Ints | None:
    flags = check_censored(censored, np.empty((n_rows, 1)))
    if flags is None or not flags.any():
        return None
    if has_atoms(model) or len(model.dispersion) > 1:
        raise ValueError("censored needs a model of one continuous response.")
    return flags
