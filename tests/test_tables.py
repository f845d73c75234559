import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from mars.reading import read_numbers
from mars.rows import Rows
from mars.tables import (
    Column,
    check_offset,
    check_target,
    check_weights,
    encode_labels,
    learn_schema,
    refuse_nonfinite,
)
from mars.tables.schema import merge_schemas

NAN = np.nan
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def in_pandas(values, dtype=None):
    return pd.DataFrame({"a": pd.Series(values, dtype=dtype)})


def in_polars(values, dtype=None):
    return pl.DataFrame({"a": pl.Series(values, dtype=dtype)})


def everywhere(values):
    """One column, as each library holds it by default."""
    return [
        in_pandas(values),
        in_pandas(values, object),
        in_pandas(values, pd.ArrowDtype(pa.array(values).type)),
        in_polars(values),
        pa.table({"a": values}),
        {"a": values},
    ]


def assert_read_alike(tables, column, expected):
    for table in tables:
        schema, matrix = learn_schema(table)
        assert schema.columns == (column,), table
        assert_array_equal(matrix[:, 0], expected, err_msg=str(table))
        for other in tables:
            assert_array_equal(schema.encode(other), matrix, err_msg=str(other))


def test_numbers_in_every_dtype():
    values = [3, None, 1]
    tables = everywhere(values) + everywhere([Decimal(3), None, Decimal("1.00")])
    tables += [in_pandas(values, dtype) for dtype in ("Int8", "UInt64", "Float32", "Sparse[float]")]
    tables += [in_pandas([np.int8(3), pd.NA, 1.0], object), in_polars([3, NAN, 1.0], pl.Float32)]
    assert_read_alike(tables, Column("a"), [3, NAN, 1])


def test_categories_do_not_depend_on_dtype_or_coding():
    values = ["west", None, "east", "west"]
    tables = [
        *everywhere(values),
        in_pandas(values, "string"),
        in_pandas([b"west", None, b"east", b"west"]),
        in_pandas(values, pd.CategoricalDtype(["unused", "west", "east"])),
        in_pandas(["west", NAN, "east", np.str_("west")], object),
        in_polars(values, pl.Categorical),
        pa.table({"a": pa.array(values).dictionary_encode()}),
        pa.table({"a": pa.array(values).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype),
    ]
    assert_read_alike(tables, Column("a", "category", ("east", "west")), [1, NAN, 0, 1])


def test_booleans_are_categories_or_else_numbers():
    tables = [*everywhere([True, None, False]), in_pandas([True, None, False], "boolean")]
    assert_read_alike(tables, Column("a", "category", (False, True)), [1, NAN, 0])
    for table in tables:
        schema, matrix = learn_schema(table, allow_categories=False)
        assert schema.columns == (Column("a", source="boolean"),)
        assert_array_equal(matrix[:, 0], [1, NAN, 0])


def test_ordered_categories_keep_their_order():
    order, values = ["low", "mid", "high"], ["high", "low", None]
    tables = [
        in_pandas(values, pd.CategoricalDtype(order, True)),
        in_polars(values, pl.Enum(order)),
    ]
    assert_read_alike(tables, Column("a", "ordered", ("low", "high"), (0, 2)), [1, 0, NAN])
    bins = pd.DataFrame({"a": pd.cut([15, 5], [0, 9, 20])})
    assert learn_schema(bins)[0].columns[0].levels == ("(0, 9]", "(9, 20]")


@pytest.mark.parametrize(
    ("kind", "values", "seconds", "text"),
    [
        ("datetime", [dt.date(1970, 1, 3), None], 172_800, "1970-01-03"),
        ("datetime", [dt.datetime(1969, 12, 31, 23, 59, 58), None], -2, "1969-12-31 23:59:58"),
        ("duration", [dt.timedelta(days=-1, hours=-6), None], -108_000, "-1 day, 6:00:00"),
        ("time", [dt.time(1, 0, 0, 500_000), None], 3600.5, "1:00:00.500000"),
    ],
)
def test_times_become_seconds(kind, values, seconds, text):
    assert_read_alike(everywhere(values), Column("a", kind), [seconds, NAN])
    assert Column("a", kind).format(seconds) == text


def test_times_are_identical_in_any_unit_and_zone():
    ticks = np.random.default_rng(0).integers(-(10**12), 3 * 10**12, 500)
    times = pd.Series(ticks.astype("M8[ms]"))
    schema, expected = learn_schema(times.to_frame("a"))
    tokyo = times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    arrow = tokyo.astype(pd.ArrowDtype(pa.timestamp("us", "Asia/Tokyo")))
    for variant in (times.dt.as_unit("ns"), times.astype(object), tokyo, arrow):
        assert_array_equal(schema.encode(variant.to_frame("a")), expected)
    assert_array_equal(schema.encode(pl.from_pandas(tokyo.to_frame("a"))), expected)
    with pytest.raises(ValueError, match="'a' had a time zone"):
        learn_schema(tokyo.to_frame("a"))[0].encode(times.to_frame("a"))


def test_dates_can_be_categories():
    days = [dt.date(1970, 1, 3), None, dt.date(1970, 1, 2)]
    schema, matrix = learn_schema(in_polars(days), ["a"])
    assert [schema.columns[0].format(code) for code in (0, 2)] == ["1970-01-02", "unseen"]
    for table in [*everywhere(days), in_pandas(pd.to_datetime(days), "category")]:
        assert_array_equal(schema.encode(table), matrix)


def test_lists_and_text_arrays_keep_their_numbers():
    rows = [[1.5, "b"], [2, "a"]]
    for table in (rows, np.array(rows), np.array(rows, dtype=object)):
        schema, matrix = learn_schema(table)
        assert [column.kind for column in schema.columns] == ["number", "category"]
        assert_array_equal(matrix, [[1.5, 1], [2, 0]])


def test_masked_values_are_missing():
    masked = np.ma.array([[1, 2]], mask=[[False, True]])
    assert_array_equal(learn_schema(masked)[1], [[1, NAN]])


@pytest.mark.parametrize("marks", [["b"], "b", [1], [-1], [False, True], np.array([False, True])])
def test_categorical_features(marks):
    schema, matrix = learn_schema(pd.DataFrame({"a": [5, 6, 7], "b": [30, NAN, 4]}), marks)
    assert schema.columns == (Column("a"), Column("b", "category", (4, 30)))
    assert_array_equal(matrix, [[5, 1], [6, NAN], [7, 0]])
    assert_array_equal(schema.encode(pl.DataFrame({"a": [0, 0], "b": [30, 5]})), [[0, 1], [0, 2]])


def test_a_column_is_found_by_name_or_index():
    schema, _ = learn_schema({"a": [1], "b": [2]})
    assert [schema.column_index(key, "knots") for key in ("b", np.int8(1), -1, -2)] == [1, 1, 1, 0]
    for key in ("c", 2, -3, True, 1.0, ["a"]):
        with pytest.raises(ValueError, match=r"knots has .* 2 columns of X: 'a', 'b'"):
            schema.column_index(key, "knots")


def test_large_integer_labels_stay_apart():
    for table in (in_pandas([2**60, 2**60 + 1], "Int64"), in_polars([2**60, 2**60 + 1, None])):
        assert learn_schema(table, ["a"])[0].columns[0].levels == (2**60, 2**60 + 1)


@pytest.mark.parametrize("names", [["a", "b"], [0, 1], [20, 10], [("p", 1), ("p", 2)]])
def test_columns_are_matched_by_name(names):
    frame = pd.DataFrame([[1.0, 2.0]], columns=names)
    schema, matrix = learn_schema(frame)
    assert schema.named == (names == ["a", "b"])
    assert_array_equal(schema.encode(frame.iloc[:, ::-1]), matrix)
    if names == [0, 1]:
        with pytest.raises(ValueError, match="X has 3 features"):
            schema.encode(pd.DataFrame([[0, 1, 2]]))
    else:
        assert_array_equal(schema.encode(frame.assign(extra="?")), matrix)
    with pytest.raises(ValueError, match=r"X lacks|X has 1 features"):
        schema.encode(frame.iloc[:, :1])


def test_matching_by_position_is_never_silent():
    frame = pd.DataFrame({"a": [1.0], "b": [2.0]})
    with pytest.warns(UserWarning, match="by position"):
        learn_schema(frame)[0].encode(frame.to_numpy())
    with pytest.warns(UserWarning, match="by position"):
        learn_schema(frame.to_numpy())[0].encode(frame)
    with pytest.raises(ValueError, match="X lacks 'b'"):
        learn_schema(frame)[0].encode(frame.rename(columns={"b": "B"}))


def test_a_change_of_kind_is_refused():
    kinds = [[7.5], ["7"], [dt.date(2020, 1, 1)], [dt.timedelta(7)], [dt.time(7)]]
    for before in kinds:
        schema, _ = learn_schema(in_pandas(before))
        for now in kinds:
            if now is not before:
                with pytest.raises(ValueError, match=r"'a' held .* but now holds"):
                    schema.encode(in_pandas(now))
        for nothing in (in_pandas([None]), in_pandas([NAN]), in_polars([None], pl.String)):
            assert np.isnan(schema.encode(nothing)).all()


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.empty((0, 2)), {}, "0 sample"),
        (np.empty((2, 0)), {}, "0 feature"),
        (np.ones(3), {}, "Reshape your data"),
        (None, {}, "2 dimensions"),
        ([[1, 2], [3]], {}, "same length"),
        ([[1j]], {}, "Complex data"),
        ([[{}]], {}, "'x0' holds a value of type dict"),
        ([[10**400]], {}, "too large"),
        (sparse.eye(2), {}, "sparse"),
        (in_polars([1]).lazy(), {}, "collect"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "duplicate column names: 'a'"),
        (in_pandas([1.5, "n/a"]), {}, "'a' mixes number and text"),
        ([[0, np.inf]], {}, "'x1' of X contains infinity"),
        ([[np.inf]], {"categorical_features": [0]}, "infinity"),
        (in_pandas([NAN]), {"allow_missing": False}, "'a' of X contains missing"),
        (in_pandas(["u"]), {"allow_categories": False}, "'a' holds categories"),
        ([[1]], {"categorical_features": ["b"]}, "categorical_features has 'b'"),
        ([[1]], {"categorical_features": [1]}, "categorical_features has 1"),
        ([[1]], {"categorical_features": [True, False]}, "mask of 2"),
    ],
)
def test_refusals_name_the_cause(X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learn_schema(X, **options)


def test_measurements_held_as_text_are_pointed_out():
    with pytest.warns(UserWarning, match="numbers written as text"):
        learn_schema(in_pandas([f"{i}.5" for i in range(40)] + ["?"]))
    with pytest.warns(UserWarning, match="dates written as text"):
        learn_schema(in_pandas([f"2024-01-{day:02}" for day in range(1, 31)]))
    assert len(learn_schema(in_pandas([f"{i:05}" for i in range(40)]))[0].columns[0].levels) == 40


@pytest.mark.parametrize("order", "CF")
def test_big_arrays_are_neither_copied_nor_masked(tmp_path, order):
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(500_000, 8), order=order)
    for view in (X, X[::-1, ::2]):
        tracemalloc.start()
        schema, matrix = learn_schema(view)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert np.shares_memory(matrix, X)
        assert peak < view.size / 4
    X[-7, 5] = -np.inf
    schema, matrix = learn_schema(X, check_finite=False)
    with pytest.raises(ValueError, match="'x5' of X contains infinity"):
        refuse_nonfinite(matrix, schema)


def test_merged_schemas_equal_the_schema_of_the_whole():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "text": pd.Series([None] * 3 + list(rng.choice(list("abcdef"), 9)), dtype=object),
            "rank": pd.Categorical(rng.choice(list("abcdef"), 12), list("zfbdaec"), ordered=True),
            "code": rng.integers(0, 9, 12),
            "size": pd.Series([None] * 3 + list(rng.random(9)), dtype=object),
        }
    )
    parts = [learn_schema(frame[i : i + 3], ["code"])[0] for i in range(0, 12, 3)]
    assert merge_schemas(parts) == learn_schema(frame, ["code"])[0]
    with pytest.raises(ValueError, match="different parts"):
        merge_schemas([learn_schema([[1]])[0], learn_schema([["a"]])[0]])


def test_targets():
    for y in ([1, 0], pd.Series([1, 0], dtype="Int8"), pl.Series([True, False]), [Decimal(1), 0]):
        values, flat = check_target(y, 2, False)
        assert (values.tolist(), values.dtype, flat) == ([[1], [0]], np.float64, True)
    assert check_target(pl.DataFrame({"a": [1], "b": [2.5]}), 1, True)[0].tolist() == [[1, 2.5]]
    assert check_target([[1], [2]], 2, True)[1] is False
    with pytest.warns(DataConversionWarning):
        assert check_target([[1], [2]], 2, False)[1] is True


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "y is None"),
        ([1], "2 rows and 1"),
        ([1, NAN], "NaN"),
        ([1, pd.NA], "NaN"),
        ([1, np.inf], "infinity"),
        (["1", "b"], "must hold numbers"),
        (np.zeros(2, "M8[s]"), "must hold numbers"),
        (np.ones((2, 2)), "1d array"),
    ],
)
def test_bad_targets(y, message):
    with pytest.raises(ValueError, match=message):
        check_target(y, 2, False)


def test_labels_of_any_type():
    for high, low in [("b", "a"), (True, False), (7, -1), (2.0, 1.0), (dt.date.max, dt.date.min)]:
        values = [high, low, high]
        for y in (values, np.array(values), pd.Series(values, dtype="category"), pl.Series(values)):
            classes, codes = encode_labels(y, 3)
            assert (classes.tolist(), codes.tolist()) == ([low, high], [1, 0, 1])
    for y, message in [([0.5, 1], "continuous"), (["a", None], "missing"), ([1, NAN], "NaN")]:
        with pytest.raises(ValueError, match=message):
            encode_labels(y, 2)


def test_weights_and_offsets():
    weights = np.array([0, 1, 3.0])

    def read(weights, weight_type):
        return read_numbers(Rows(np.ones((3, 1)), np.ones(3), weights), weight_type)[0].weight

    for scale in (1, 2.0**-1000, 2.0**1022):
        assert_array_equal(read(weights * scale, "relative"), [0, 0.5, 1.5])
    assert_array_equal(read(weights, "frequency"), [0, 1, 3])
    for bad, message in [([1, -1], "negative"), ([0, 0], "zero"), ([1, NAN], "NaN"), ([1], "rows")]:
        with pytest.raises(ValueError, match=message):
            check_weights(bad, 2)
    with pytest.raises(ValueError, match="weight_type"):
        read(None, "other")
    assert_array_equal(check_offset(2, 3), [2, 2, 2])
