"""What Arrow data needs before narwhals reads it. Only a caller who holds Arrow data imports this."""

from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastfwd._inputs.table import Levels

_KINDS = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code).kind for code in "?bBhHiIqQfd"}


def without_index(data: Any) -> tuple[Any, list[str]]:
    """A table or record batch as a table, less the columns in which pandas stored its index; and their labels."""
    stored = _pandas_metadata(data).get("index_columns", [])
    table = pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data
    index_labels = [label for label in stored if label in table.column_names] if stored else []
    return table.drop_columns(index_labels) if index_labels else table, index_labels


def pandas_categoricals(table: Any) -> set[str]:
    """Labels of the columns whose dictionary is in the order that their pandas categories had."""
    columns = _pandas_metadata(table).get("columns", [])
    return {column.get("field_name") for column in columns if column["pandas_type"] == "categorical"}


def _pandas_metadata(data: Any) -> dict[str, Any]:
    return data.schema.pandas_metadata or {}


def kinds_of(table: Any) -> list[str]:
    """NumPy's letter for the type of each column of plain numbers, and "O" for the others."""
    return [_KINDS.get(kind.id, "O") for kind in table.schema.types]


def as_matrix(table: Any) -> NDArray[Any]:
    """A copy of columns of floats, with NaN for null."""
    return table.combine_chunks().to_batches()[0].to_tensor(null_to_nan=True, row_major=False).to_numpy()


def readable(column: Any) -> Any:
    """A chunked array of a type that Arrow's compute functions take."""
    kind = column.type
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind) or pa.types.is_run_end_encoded(kind):
        return pa.chunked_array([column.to_pylist()])  # older versions cannot cast these
    return column


def as_ordered(column: Any) -> Any:
    """The column with its dictionaries marked as ordered, if it has any."""
    if not pa.types.is_dictionary(column.type):
        return column
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary, ordered=True) for chunk in column.chunks]
    )


def encode(column: Any) -> tuple[NDArray[np.intp], Levels]:
    """`series.encode` for text or a dictionary. Each chunk has its own dictionary, which may hold nulls."""
    column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    dictionaries = [chunk.dictionary.to_pylist() for chunk in column.chunks]
    present = [[value for value in values if value is not None and value == value] for values in dictionaries]
    levels = _merged_order(present) if column.type.ordered else sorted(set().union(*present))
    code_of = {level: code for code, level in enumerate(levels)}
    parts = []
    for chunk, values in zip(column.chunks, dictionaries, strict=True):
        own_codes = np.array([*(code_of.get(value, -1) for value in values), -1])
        parts.append(own_codes[chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()])
    codes = np.concatenate(parts)
    used = np.flatnonzero(np.bincount(codes[codes >= 0]))
    return np.where(codes < 0, -1, np.searchsorted(used, codes)), tuple(levels[code] for code in used)


def _merged_order(orders: Iterable[list[Hashable]]) -> list[Hashable]:
    """An order that agrees with each of `orders`. Where they leave it open or conflict, the first seen leads."""
    waiting: dict[Hashable, set[Hashable]] = {}
    for order in orders:
        for earlier, level in pairwise([None, *order]):
            waiting.setdefault(level, set()).add(earlier)
    merged = []
    while waiting:
        free = (level for level, earlier in waiting.items() if waiting.keys().isdisjoint(earlier))
        merged.append(next(free, next(iter(waiting))))
        del waiting[merged[-1]]
    return merged
