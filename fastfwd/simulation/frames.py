"""A study's rows as a data frame."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._display import tables
from fastfwd.simulation.grid import label_of

Row = dict[str, Any]


def column_names(rows: list[Row]) -> list[str]:
    return list({name: None for row in rows for name in row})


def with_dimensions(value: Any, ndim: int) -> NDArray[Any]:
    """`value` with axes of length 1 added, for a metric that has more dimensions in other replicates."""
    array = np.asarray(value)
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def to_frame(rows: list[Row], parameters: Container[str], library: str) -> Any:
    columns = {}
    for name in column_names(rows):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        if kinds <= {bool, int, float} or kinds == {str}:
            columns[name] = values
        elif name in parameters:
            labels = {key: label_of(value) for key, value in {id(v): v for v in values}.items()}
            columns[name] = [labels[id(value)] for value in values]
        elif kinds & {str, dict}:
            columns[name] = [None if value is None else str(value) for value in values]
        else:
            columns[name] = _array_column(values, as_lists=library == "polars")
    return tables.to_frame(columns, library)


def _array_column(values: list[Any], as_lists: bool) -> list[Any]:
    """Copies with one type and number of dimensions, since polars would cast them all to the first one's."""
    arrays = {row: np.asarray(value) for row, value in enumerate(values) if value is not None}
    dtype = np.result_type(*{array.dtype for array in arrays.values()})
    ndim = max(array.ndim for array in arrays.values())
    column: list[Any] = [None] * len(values)
    for row, array in arrays.items():
        copy = with_dimensions(array, ndim).astype(dtype)
        column[row] = copy.tolist() if as_lists else copy
    return column
