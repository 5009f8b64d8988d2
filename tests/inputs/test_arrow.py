import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fastfwd as ff
from fastfwd._inputs.data import as_response, as_table

HOLDERS = {
    "table": lambda column: pa.table({"g": column}),
    "pandas": lambda column: pd.DataFrame({"g": pd.arrays.ArrowExtensionArray(column)}),
}


@pytest.fixture(params=HOLDERS)
def hold(request):
    return HOLDERS[request.param]


def dictionary(indices, values, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.uint8()), values, ordered=ordered)


def read(frame):
    """The levels of a frame's first column, and the level of each row."""
    table = as_table(frame)
    return table.levels[0], [table.levels[0][code] for code in table.column(0)]


@pytest.mark.parametrize(("kind", "values"), [(pa.string_view(), ["b", "a"]), (pa.binary_view(), [b"b", b"a"])])
def test_views_are_text(hold, kind, values):
    assert read(hold(pa.array(values * 3, kind))) == (tuple(sorted(values)), values * 3)
    assert read(hold(dictionary([0, 1, 0], pa.array(values, kind)))) == (tuple(sorted(values)), [*values, values[0]])
    with pytest.raises(ValueError, match="column 'g' of X has 2 missing values"):
        as_table(hold(pa.array([*values, None] * 2, kind)))


@pytest.mark.parametrize("values", [["lo", None, "hi"], [1.0, np.nan, 2.0]])
def test_a_null_in_a_dictionary_is_missing_only_where_a_row_has_it(hold, values):
    with pytest.raises(ValueError, match=r"column 'g' of X has 3 missing values.*row 1"):
        as_table(hold(dictionary([0, 1, 2, 1, None], values)))
    assert read(hold(dictionary([0, 2, 0], values)))[1] == [values[0], values[2], values[0]]


@pytest.mark.parametrize(
    "dictionaries",
    [
        [["lo", "mid", "hi"]],
        [["lo", "hi"], ["lo", "mid", "hi"]],
        [["mid", "hi"], ["lo", "mid"]],
        [["lo", "hi"], ["lo", "mid"], ["mid", "hi"]],
        [["lo", "mid"], ["hi"]],
    ],
)
def test_an_ordered_dictionary_keeps_its_order_across_chunks(hold, dictionaries):
    chunks = [dictionary(range(len(values))[::-1], values, ordered=True) for values in dictionaries]
    column = pa.chunked_array(chunks)
    assert read(hold(column)) == (("lo", "mid", "hi"), column.to_pylist())


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
@pytest.mark.parametrize("index_name", [None, "visit"])
def test_arrow_data_gives_what_its_pandas_frame_gives(convert, index_name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.normal(size=30), "g": pd.Categorical(["lo", "mid", "hi"] * 10, ["none", "lo", "mid", "hi"])},
        index=pd.Index(rng.permutation(30), name=index_name),
    )
    y, data = X.index.to_numpy() + rng.normal(size=30), convert(X)
    expected = ff.forward_select(X, y, size=3)
    for exclude in [(), data.schema.names[-1]]:
        fit = ff.forward_select(data, y, size=3, exclude=exclude)
        assert fit.coef_names == ["a", "g[mid]", "g[hi]"]
        np.testing.assert_allclose(fit.predict(data), expected.predict(X))
    assert ff.entry_order(convert(X[["a"]]), y).tolist() == [0]
    np.testing.assert_array_equal(as_response(convert(X[["a"]]), as_table(X)), X["a"])


@pytest.mark.parametrize("n", [6, 5000])
def test_plain_columns_of_any_type_and_chunking_keep_their_values_and_gaps(n):
    values = np.arange(n) % 5
    kinds = {"a": pa.float32(), "b": pa.float64(), "c": pa.decimal128(22), "d": pa.int8(), "e": pa.bool_()}
    whole = pa.table({name: pa.array(values, mask=values == 3).cast(kind) for name, kind in kinds.items()})
    table, expected = as_table(pa.concat_tables([whole[:2], whole[2:]])), np.where(values == 3, np.nan, values)
    for position in range(4):
        np.testing.assert_array_equal(table.column(position), expected)
    np.testing.assert_array_equal(table.column(4), np.sign(expected))
