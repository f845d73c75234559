"""The data of a comparison."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from mars.arrays import Floats, Ints
from mars.tables import check_offset, check_target, check_weights, encode_labels
from mars.tables.table import open_table


class Rows(NamedTuple):
    X: Any  # as the caller gave it
    y: Floats  # numbers, or class labels
    weight: Floats | None
    offset: Floats | None
    whole: bool = True

    @classmethod
    def checked(cls, X: Any, y: Any, weight: Any, offset: Any, labels: bool) -> "Rows":
        count = open_table(X).shape[0]
        if labels:
            classes, codes = encode_labels(y, count)
            y = classes[codes]
        else:
            y = check_target(y, count, multi_output=True)[0]
            if y.shape[1] > 1:
                raise ValueError(f"compare takes one response, but y has {y.shape[1]} columns.")
            y = y[:, 0]
        # Weights are passed on as they are: each model has its own `weight_type`.
        return cls(X, y, check_weights(weight, count, "frequency"), check_offset(offset, count))

    def take(self, index: Ints) -> "Rows":
        if isinstance(self.X, Mapping):
            X = {name: _safe_indexing(values, index) for name, values in self.X.items()}
        else:
            X = _safe_indexing(self.X, index)
        weight, offset = (v if v is None else v[index] for v in (self.weight, self.offset))
        return Rows(X, self.y[index], weight, offset, whole=False)

    def fit(self, estimator: Any) -> Any:
        """Return a clone of the estimator, fitted to these rows."""
        given = {"sample_weight": self.weight, "offset": self.offset}
        options = {name: value for name, value in given.items() if value is not None}
        for name in options:
            if not has_fit_parameter(estimator, name):
                raise ValueError(f"{type(estimator).__name__}.fit takes no {name}.")
        fresh = clone(estimator)
        if not self.whole and "split" in fresh.get_params(deep=False):
            fresh.set_params(split=None)  # GMDH's split numbers the rows of the whole table
        return fresh.fit(self.X, self.y, **options)
