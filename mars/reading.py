"""The one reader of X, y, weights and offsets, for every estimator.

Each partition is checked alone, and the partitions then agree on levels, labels and the scale of
the weights. Data in memory is a single partition.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mars.arrays import Floats, Ints
from mars.distributed import is_dask
from mars.partitioned import Partitioned
from mars.rows import Rows
from mars.tables import Column, Schema, check_offset, check_target, check_weights, encode_labels
from mars.tables.schema import learn_schema, merge_schemas
from mars.tables.vectors import NO_WEIGHT, group_keys, per_row, response_names
from mars.threads import INLINE, Workers
lazy from mars.distributed.layout import compute_together, load_partitions

Response = Literal["one", "several", "labels"]

MOST_CLASSES = 100
_ARGUMENTS = {"y": "y", "weight": "sample_weight", "offset": "offset"}
_ARGUMENTS |= {"group": "noise_groups", "cluster": "groups", "censored": "censored"}


class Description(NamedTuple):
    """What a fitted model must know of its data, and what the codes in the rows stand for."""

    schema: Schema
    flat: bool  # y had one dimension
    has_offset: bool
    classes: np.ndarray | None  # if y holds labels
    noise_groups: np.ndarray | None
    response_names: tuple[str, ...] | None = None
    weight_unit: float = 1.0  # the user's weight that became 1
    class_family: Any = None  # that by which a classifier has coded y


def read_rows(
    given: Rows,
    weight_type: str,
    response: Response,
    workers: Workers = INLINE,
    trials: bool = False,
    **options: Any,
) -> tuple[Partitioned, Description]:
    """Check and encode the arguments of `fit`. `options` go to `learn_schema`.

    Relative weights get a mean of 1, unless they are binomial `trials`. Labels become codes, and a
    numeric y gets a column for each response. Rows without weight stay, so that their numbers are
    still the user's: see `without_weightless`.
    """
    if weight_type not in ("relative", "frequency"):
        raise ValueError(f"weight_type must be 'relative' or 'frequency', not {weight_type!r}.")
    read = partial(_read_partition, response, weight_type == "frequency", options)
    if is_dask(given.matrix) and response != "one":  # that is for fits in memory
        options["check_finite"] = True
        parts = _dask_partitions(given, workers).map(read)
        about = _merged(parts.gather(lambda part: part[1]))
        rows = parts.map(lambda part: _recoded(part[0], part[1], about))
    else:
        whole, about = read(given)
        rows = Partitioned([whole], workers)
    if given.censored is not None and not any(rows.gather(lambda part: part.censored.any())):
        rows = rows.map(lambda part: part._replace(censored=None))
    if given.weight is not None and weight_type == "relative" and not trials:
        rows, unit = with_unit_weights(rows)
        about = about._replace(weight_unit=unit)
    return rows, about._replace(response_names=response_names(given.y))


def read_numbers(given: Rows, weight_type: str) -> tuple[Rows, Description]:
    """Read a table of numbers and one response into memory, for formulas and polynomials."""
    rows, about = read_rows(given, weight_type, "one", allow_missing=False, allow_categories=False)
    refuse_extreme_response(rows, 1e100)
    (whole,) = rows.parts
    return whole._replace(y=np.ascontiguousarray(whole.y[:, 0])), about


def read_dependence(value: Any, schema: Schema) -> int | str | None:
    """Return "auto", None, or the index of the column that gives the order."""
    if value is None or (isinstance(value, str) and value == "auto"):
        return value
    try:
        column = schema.columns[j := schema.column_index(value, "dependence")]
    except ValueError as error:
        raise ValueError(f"{error} It also takes 'auto', or None for independent rows.") from None
    if column.kind == "category":
        raise ValueError(
            f"dependence names the column that orders the rows, but {column.name!r} is a category. "
            "If its levels are subjects, pass it to fit as groups."
        )
    return j


def check_companions(given: Rows, count: int, response: Response) -> tuple[Rows, Any, bool]:
    """Check all but X. Return the rows, the classes if y holds labels, and whether y is flat."""
    classes, flat = None, True
    if response == "labels":
        classes, y = encode_labels(given.y, count)
    else:
        y, flat = check_target(given.y, count, multi_output=response == "several")
    weight, offset = check_weights(given.weight, count), check_offset(given.offset, count)
    cluster = None if given.cluster is None else group_keys(given.cluster, count)
    rows = given._replace(y=y, weight=weight, offset=offset, cluster=cluster)
    return rows._replace(censored=check_censored(given.censored, y)), classes, flat


def check_censored(censored: Any, y: Floats) -> Ints | None:
    if censored is None:
        return None
    if y.ndim == 1:
        raise ValueError("censored applies to a numeric response, not to classes.")
    if y.shape[1] > 1:
        raise ValueError(f"censored takes one response, but y has {y.shape[1]} columns.")
    flags = per_row(censored, len(y), "censored")
    if len(others := flags[np.sign(flags) != flags]):
        raise ValueError(
            f"censored holds {others[0]:g}. It must be True or 1 where the true value is larger "
            "than y, -1 where it is smaller, and False or 0 where y is exact."
        )
    return flags.astype(np.int8)


def computed(*columns: Any) -> tuple[Any, ...]:
    """Bring into memory those of the columns that are Dask's."""
    if not any(map(is_dask, columns)):
        return columns
    return compute_together(*columns)


def refuse_extreme_response(rows: Partitioned, limit: float) -> None:
    """Refuse a y whose products would leave the range of float64, on the rows that have weight."""

    def largest(part: Rows) -> float:
        y = part.y if part.weight is None else part.y[part.weight > 0]
        return max(y.max(initial=0), -y.min(initial=0))

    size = max(rows.gather(largest))
    if size and not 1 / limit < size < limit:
        raise ValueError(
            f"The largest size in y is {size:g}, but it must lie between {1 / limit:g} and "
            f"{limit:g}: rescale y."
        )


def refuse_many_classes(count: int) -> None:
    if count > MOST_CLASSES:
        raise ValueError(
            f"y holds {count} classes or more, and the limit is {MOST_CLASSES}. Merge the rare "
            "ones, or use MARSRegressor if y is a number."
        )


def _dask_partitions(given: Rows, workers: Workers) -> Partitioned:
    companions = {name: getattr(given, field) for field, name in _ARGUMENTS.items()}
    parts = load_partitions(given.matrix, companions, workers).transform(_having_weight)
    if given.weight is not None and not any(parts.collect(lambda held, _: len(held))):
        raise ValueError(NO_WEIGHT)
    return parts


def _having_weight(partitions: list[tuple], workers: Workers) -> list[Rows]:
    """Leave out partitions whose weights are all zero, which is an error only if all are."""
    parts = (Rows(X, **dict(zip(_ARGUMENTS, rest, strict=True))) for X, *rest in partitions)
    return [p for p in parts if (w := np.asarray(p.weight)).dtype.kind not in "fiub" or w.any()]


def _read_partition(
    response: Response, frequency: bool, options: dict[str, Any], given: Rows
) -> tuple[Rows, Description]:
    schema, matrix = learn_schema(given.matrix, **options)
    rows, classes, flat = check_companions(given, len(matrix), response)
    if classes is not None:
        refuse_many_classes(int((np.bincount(rows.y, rows.weight) > 0).sum()))  # before they travel
    noise_groups, group = None, None
    if given.group is not None:
        try:
            noise_groups, group = encode_labels(given.group, len(matrix))
        except ValueError as error:
            raise ValueError(
                f"noise_groups must hold a label for each row, like a y: {error}"
            ) from None
    rows = rows._replace(matrix=matrix, counts=rows.weight if frequency else None, group=group)
    return rows, Description(schema, flat, given.offset is not None, classes, noise_groups)


def _merged(parts: Sequence[Description]) -> Description:
    def labels(each: list[Any]) -> np.ndarray | None:
        return None if each[0] is None else _labels_of(each)[0]

    return parts[0]._replace(
        schema=merge_schemas([part.schema for part in parts]),
        classes=labels([part.classes for part in parts]),
        noise_groups=labels([part.noise_groups for part in parts]),
    )


def _labels_of(arrays: Sequence[Any]) -> tuple[np.ndarray, Ints]:
    joined = np.concatenate(arrays)
    return encode_labels(joined, len(joined))


def _recoded(rows: Rows, old: Description, new: Description) -> Rows:
    """Change the codes of levels and labels from those of one description to those of another."""
    pairs = list(zip(old.schema.columns, new.schema.columns, strict=True))
    changed = [j for j, (a, b) in enumerate(pairs) if a.levels and a.levels != b.levels]
    matrix = rows.matrix.copy(order="F") if changed else rows.matrix
    for j in changed:
        before, after = pairs[j]
        codes = np.array([*(after.codes.get(level, np.nan) for level in before.levels), np.nan])
        matrix[:, j] = codes[np.fmin(matrix[:, j], len(before.levels)).astype(np.intp)]

    def relabelled(codes: Ints, own: Any, shared: Any) -> Ints:
        return codes if own is shared else _labels_of([shared, own])[1][len(shared) :][codes]

    y = relabelled(rows.y, old.classes, new.classes)
    group = relabelled(rows.group, old.noise_groups, new.noise_groups)
    return rows._replace(matrix=matrix, y=y, group=group)


def with_unit_weights(rows: Partitioned) -> tuple[Partitioned, float]:
    """Scale the weights to sum to the observations that have any. Also return their old mean."""
    largest, sums, counts = np.array(rows.gather(_weight_totals)).T
    if not (top := largest.max()):
        raise ValueError(NO_WEIGHT)
    factor = counts.sum() / (sums @ (largest / top))
    scaled = rows.map(lambda part: part._replace(weight=part.weight / top * factor))
    return scaled, float(top / factor)


def _weight_totals(part: Rows) -> tuple[float, float, float]:
    weight, largest = part.weight, part.weight.max()
    count = np.count_nonzero(weight) if part.counts is None else part.counts[weight > 0].sum()
    return largest, (weight / (largest or 1)).sum(), float(count)  # divided first, against overflow


def without_weightless(rows: Partitioned, about: Description) -> tuple[Partitioned, Description]:
    """Drop the rows without weight. A level or group that only they hold is unseen."""
    if all(rows.gather(lambda part: part.weight is None or part.weight.all())):
        return rows, about
    rows = rows.map(lambda part: part.take(np.flatnonzero(part.weight)))

    def occurring(codes_in: Callable[[Rows], Floats]) -> Ints:
        codes = np.unique(np.concatenate(rows.gather(lambda part: np.unique(codes_in(part)))))
        return codes[~np.isnan(codes)].astype(int)

    def narrowed(j: int, column: Column) -> Column:
        kept = occurring(lambda part: part.matrix[:, j]).tolist() if column.levels else []
        ranks = tuple(column.ranks[k] for k in kept) if column.ranks else ()
        return replace(column, levels=tuple(column.levels[k] for k in kept), ranks=ranks)

    columns = tuple(narrowed(*item) for item in enumerate(about.schema.columns))
    new = about._replace(schema=replace(about.schema, columns=columns))
    rows = rows.map(partial(_recoded, old=about, new=new))
    if about.noise_groups is None:
        return rows, new
    kept = occurring(lambda part: part.group)
    rows = rows.map(lambda part: part._replace(group=kept.searchsorted(part.group)))
    return rows, new._replace(noise_groups=about.noise_groups[kept])
