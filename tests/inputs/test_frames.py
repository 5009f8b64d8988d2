import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastfwd._inputs.data import as_numeric, as_response, as_table, as_weights
from fastfwd._inputs.table import Roles

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
N = 60


@pytest.fixture(params=LIBRARIES)
def make(request):
    return LIBRARIES[request.param]


def cycle(values, n=N):
    return [values[row % len(values)] for row in range(n)]


def test_numbers_booleans_and_text_are_read_alike_from_every_library(make):
    table = as_table(make({"a": cycle([1.5, 2.5]), "g": cycle("cab"), "n": cycle([1, 2]), "b": cycle([True, False])}))
    assert table.names == ["a", "g", "n", "b"]
    assert table.levels == {1: ("a", "b", "c")}
    np.testing.assert_array_equal(table.dense()[:3], [[1.5, 2, 1, 1], [2.5, 0, 2, 0], [1.5, 1, 1, 1]])


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, 0, 1], dtype=dtype)
        for dtype in ["Int64", "UInt8", "Float32", "boolean", "int64[pyarrow]", "double[pyarrow]", "float16", ">f8"]
    ]
    + [
        np.array([1, 0, 1], dtype=np.longdouble),
        np.array([1, 0.0, True], dtype=object),
        np.array([True, False, True], dtype=object),
        pd.array([True, False, True], dtype="bool[pyarrow]"),
        pd.arrays.SparseArray([1.0, 0.0, 1.0], fill_value=0.0),
        [decimal.Decimal(value) for value in "101"],
        pd.array([decimal.Decimal(value) for value in "101"], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    ],
)
def test_every_numeric_pandas_type_gives_its_numbers(column):
    table = as_numeric(pd.DataFrame({"a": column}))
    np.testing.assert_array_equal(table.dense()[:, 0], [1, 0, 1])
    np.testing.assert_array_equal(as_response(pd.Series(column), table), [1, 0, 1])


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Boolean, pl.Decimal(5, 2)])
def test_every_numeric_polars_type_gives_its_numbers(dtype):
    column = pl.concat([pl.Series("a", [1, 0]), pl.Series("a", [1])], rechunk=False).cast(dtype)
    table = as_numeric(column.to_frame())
    np.testing.assert_array_equal(table.dense()[:, 0], [1, 0, 1])
    np.testing.assert_array_equal(as_response(column, table), [1, 0, 1])


@pytest.mark.parametrize(
    ("frame", "levels"),
    [
        (pd.DataFrame({"g": pd.Categorical(cycle("ab"), categories=list("zba"))}), ("b", "a")),
        (pd.DataFrame({"g": pd.Categorical(cycle([3, 1]))}), (1, 3)),
        (pd.DataFrame({"g": pd.Categorical(cycle(["2", "1"]))}), ("1", "2")),
        (pd.DataFrame({"g": pd.Series(cycle("ba"), dtype=object)}), ("a", "b")),
        (pd.DataFrame({"g": pd.array(cycle("ba"), dtype=pd.ArrowDtype(pa.string()))}), ("a", "b")),
        (pa.table({"g": pa.array(cycle("ba")).dictionary_encode()}).to_pandas(types_mapper=pd.ArrowDtype), ("a", "b")),
        (pa.table({"g": pa.array(cycle("ba")).dictionary_encode()}), ("a", "b")),
        (pl.DataFrame({"g": pl.Series(cycle("ab"), dtype=pl.Enum(list("zba")))}), ("b", "a")),
        (pl.DataFrame({"g": pl.Series(cycle("ba"), dtype=pl.Categorical)}), ("a", "b")),
    ],
)
def test_categorical_types_keep_their_order_and_lose_unused_levels(frame, levels):
    table = as_table(frame)
    assert table.levels == {0: levels}
    np.testing.assert_array_equal(table.column(0)[:2], [1, 0])


@pytest.mark.parametrize(
    "levels",
    [
        ["AA", "Aa", "aa"],
        ["NA", "EU"],
        ["36 months", "60 months"],
        ["4", "f", "r"],
        ["18-24", "25-34", "35-44"],
        ["May", "June"],
        ["男", "女"],
        [f"L{k}" for k in range(30)],
        [f"Site {k}" for k in range(30)],
        [f"E{k}.9" for k in range(30)],
        [*(f"{k}-{k + 4}" for k in range(0, 100, 5)), "100+"],
        ["<18", "18-65", ">65"],
        ["<18.5", "18.5-25", ">25"],
        ["0", "1", "2", "3+"],
        ["1", "2", "3a", "3b"],
        ["0", "+", "++"],
        ["control", "10", "20"],
        ["control", "0.5%", "1%"],
        ["1:10", "1:20", "1:50"],
        ["2009-10", "2010-11"],
        ["31.01.2024", "01.02.2024"],
        ["AABB", "AaBb", "aabb", "A/a", "a/a"],
    ],
)
def test_ordinary_labels_are_levels(make, levels):
    assert as_table(make({"g": cycle(levels)})).levels == {0: tuple(sorted(levels))}


def test_a_rare_band_is_a_level(make):
    assert as_table(make({"g": [*cycle("012"), "3+"]})).levels == {0: ("0", "1", "2", "3+")}


@pytest.mark.parametrize(
    "spell",
    [
        "{} kg",
        "{}kg",
        "{}%",
        "$1,2{:02}.50",
        "R$ {}",
        "USD {}",
        "{},50 €",
        "2024-01-{:02}",
        "{:02}.01.2024",
        "1/{}/24 9:30 AM",
        "{} Jan 2024",
        "February {}, 2024",
        "Jan 20{:02}",
        "9:{:02}",
    ],
)
@pytest.mark.parametrize(("n_values", "n_rows"), [(25, 200), (12, 20)])
def test_many_dates_amounts_or_quantities_are_no_factor(make, spell, n_values, n_rows):
    with pytest.raises(ValueError, match="column 'bad' of X looks like dates, amounts or quantities"):
        as_table(make({"bad": cycle([spell.format(k + 1) for k in range(n_values)], n_rows)}))


@pytest.mark.parametrize(
    ("column", "n_levels"),
    [(np.arange(N), 0), *((cycle([spell.format(k) for k in range(40)]), 40) for spell in ["P{}", "{:03}", "3/{}/24"])],
)
def test_a_forced_column_is_taken_at_its_word(make, column, n_levels):
    table = as_table(make({"id": column}), roles=Roles(forced={0}))
    assert len(table.levels.get(0, ())) == n_levels
    with pytest.raises(ValueError, match="column 'id' of X"):
        as_table(make({"id": column}))


@pytest.mark.parametrize("values", [["1,5", "2,5"], ["1", "2", "?"], [f"${k}" for k in range(25)], ["Y", "y", "N"]])
def test_forcing_does_not_turn_numbers_or_misspellings_into_levels(make, values):
    with pytest.raises(ValueError, match="column 'g' of X"):
        as_table(make({"g": cycle(values)}), roles=Roles(forced={0}))


@pytest.mark.parametrize("values", [[f"P{k}" for k in range(N)], ["1,5", "2,5"], ["Y", "y", "NULL"]])
def test_a_declared_categorical_is_taken_at_its_word(values):
    column = cycle(values)
    for frame in [
        pd.DataFrame({"g": pd.Categorical(column)}),
        pl.DataFrame({"g": pl.Series(column, dtype=pl.Categorical)}),
        pa.table({"g": pa.array(column).dictionary_encode()}),
    ]:
        assert as_table(frame).levels == {0: tuple(sorted(values))}


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (cycle(["1,5", "2,25"]), "numbers stored as text, such as '1,5' at row 0"),
        ([*map(str, range(N - 1)), "n/a"], "numbers stored as text, such as 'n/a' at row 59"),
        (cycle(["0", "1", "?", "NA", "n/a"]), "numbers stored as text"),
        (cycle(["1", "2"]), "numbers stored as text"),
        (cycle(["1", "2", "3*"]), "numbers stored as text"),
        (cycle(["'1", "'2"]), "numbers stored as text"),
        (cycle(["0.7", "1.2", "<0.5"]), "numbers stored as text"),
        (cycle(["1,5", "2,5", "k.A."]), "numbers stored as text"),
        ([*cycle("123", N - 1), "l"], "numbers stored as text, such as 'l' at row 59"),
        (cycle([b"1,5", b"2,5"]), "numbers stored as text"),
        (cycle(["1\N{NO-BREAK SPACE}200,5", "\N{MINUS SIGN}3", "1'000"]), "numbers stored as text"),
        ([f"P{k}" for k in range(N)], r"identifier \(60 distinct values in 60 rows"),
        (cycle([f"P{k}" for k in range(50)]), "identifier"),
        (cycle([datetime.date(2024, 1, 1)]), "dates"),
        (cycle([datetime.datetime(2024, 1, 1)]), "dates"),
        (cycle([datetime.timedelta(1)]), "dates or times"),
        (cycle(["a", "b", None]), "20 missing values.*row 2"),
        (cycle(["a", "b", " "]), "20 missing values.*row 2"),
        (cycle([True, False, None]), "20 missing values"),
        (cycle([1, 2, None]), "20 missing values"),
        (cycle([1.0, 2.0, np.inf]), "20 infinite values"),
        (cycle([None]), "60 missing values"),
        (cycle(["Yes", "No", "yes"]), "both 'Yes' and 'yes'"),
        (cycle(["east", "east.", "north"]), "both 'east' and 'east.'"),
        (cycle("YyNn"), "both 'N' and 'n', and both 'Y' and 'y'"),
        (cycle(["Yes", "No", "no"]), "both 'No' and 'no'"),
        (cycle(["Yes", "No", "\uff2e\uff4f"]), "both 'No' and"),
        (cycle(["AA", "Aa", "\uff21\uff21"]), "both 'AA' and"),
        (cycle(["1,5", None, "2,5"]), "20 missing values.*numbers stored as text"),
        (cycle([[1], [2]]), "lists|list"),
    ],
)
def test_columns_that_would_be_misread_are_refused_by_name(make, values, cause):
    with pytest.raises((ValueError, TypeError), match=f"column 'bad' of X .*({cause})"):
        as_table(make({"fine": np.arange(N) / 2, "bad": values})).dense()


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pd.array(cycle([1, None]), dtype="Int64"), "30 missing values"),
        (pd.array(cycle([True, None]), dtype="boolean"), "30 missing values"),
        (pd.array(cycle([1, None]), dtype="int64[pyarrow]"), "30 missing values"),
        (pd.Categorical(cycle(["a", None])), "30 missing values"),
        (pd.Series([*range(N - 1), "n/a"], dtype=object), "numbers stored as text"),
        (pd.period_range("2020", periods=N, freq="M"), "dates"),
        (pd.Series(cycle(["a", pd.NA, 1]), dtype=object), "20 missing values"),
        (cycle([1j, 2]), "complex"),
    ],
)
def test_pandas_types_that_would_be_misread_are_refused_by_name(column, cause):
    with pytest.raises((ValueError, TypeError), match=f"column 'bad' of X .*{cause}"):
        as_table(pd.DataFrame({"bad": column})).dense()


@pytest.mark.parametrize("label", ["id", "ID", "Unnamed: 0", "", "customer_id", "PassengerId"])
def test_row_numbers_are_refused_when_their_label_says_what_they_are(make, label):
    with pytest.raises(ValueError, match="identifier"):
        as_table(make({label: np.arange(N)}))
    assert as_table(make({label: np.arange(N) // 2})).shape == (N, 1)


@pytest.mark.parametrize("label", ["year", "paid", "ACID"])
def test_other_distinct_integers_are_numbers(make, label):
    assert as_numeric(make({label: np.arange(N)})).shape == (N, 1)


@pytest.mark.parametrize("n", [3, 5000])
@pytest.mark.parametrize("types", [("i4", "f4"), ("u8", "i8"), ("u4", "i1"), ("?", "i8"), ("i8", "f4")])
def test_columns_of_different_types_keep_their_values(make, n, types):
    columns = {kind: np.full(n, 2**24 + 1).astype(kind) for kind in types}
    np.testing.assert_array_equal(as_table(make(columns)).dense().T, np.array(list(columns.values()), float))


def test_text_that_looks_the_same_is_one_level(make):
    spellings = [" Süd Ost", "Su\u0308d\u00a0Ost ", "Süd\tOst\u200b", "Nord"]
    table = as_table(make({"g": cycle(spellings)}))
    assert table.levels == {0: ("Nord", "Süd Ost")}
    np.testing.assert_array_equal(table.column(0)[:4], [1, 1, 1, 0])


def test_a_factor_past_the_level_limit_is_refused():
    with pytest.raises(ValueError, match="1001 levels, and the limit is 1000"):
        as_table(pd.DataFrame({"g": pd.Categorical(np.arange(5005) % 1001)}))


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(np.eye(3), columns=list("aba")), pa.table([[1], [2], [3]], names=list("aba"))]
)
def test_duplicate_labels_are_refused(frame):
    with pytest.raises(ValueError, match="duplicate column labels: 'a' appears 2 times"):
        as_table(frame)


def test_a_lazy_or_empty_frame_is_refused(make):
    with pytest.raises(TypeError, match="lazy"):
        as_table(pl.LazyFrame({"a": [1]}))
    with pytest.raises(ValueError, match="no rows"):
        as_table(make({"a": np.zeros(0)}))


def test_a_categorical_column_is_refused_where_numbers_are_needed(make):
    with pytest.raises(TypeError, match="column 'g' of X is categorical"):
        as_numeric(make({"g": cycle("ab")}))


@pytest.mark.parametrize("check", [as_response, as_weights])
def test_a_pandas_vector_must_share_the_index(check):
    X = pd.DataFrame({"a": [1.0, 2.0, 3.0]}, index=[5, 6, 7])
    y = pd.Series([1.0, 2.0, 4.0], index=[7, 6, 5])
    for other in [y, y.to_frame(), y.reset_index(drop=True)]:
        with pytest.raises(ValueError, match=r"index of .* differs"):
            check(other, as_table(X))
    np.testing.assert_array_equal(check(y.loc[X.index], as_table(X)), [4, 2, 1])
    np.testing.assert_array_equal(check(y, as_table(X.to_numpy())), [1, 2, 4])


def test_a_response_is_named_in_its_errors(make):
    frame = make({"pay": [1.0, None, None], "text": ["a", "b", "a"]})
    with pytest.raises(ValueError, match=r"y.* has 2 missing values"):
        as_response(frame["pay"], as_table(np.eye(3)))
    with pytest.raises(TypeError, match=r"y.* must hold numbers"):
        as_response(frame["text"], as_table(np.eye(3)))


@pytest.mark.parametrize("n", [50, 5000])
@pytest.mark.parametrize("order", "CF")
def test_a_frame_around_one_array_is_not_copied(n, order):
    array = np.zeros((n, 4), order=order)
    (block,) = as_table(pd.DataFrame(array, copy=False)).blocks
    assert np.shares_memory(block, array)


def test_long_columns_are_not_copied(make):
    if make is pd.DataFrame:
        pytest.importorskip("pandas", "3", reason="pandas 2 copies a slice of columns")
    frame = make({"a": np.zeros(5000), "g": cycle("ab", 5000), "b": np.ones(5000), "c": np.ones(5000, np.int8)})
    table = as_table(frame)
    for position, name in [(0, "a"), (2, "b"), (3, "c")]:
        assert np.shares_memory(table.column(position), frame[name].to_numpy())
