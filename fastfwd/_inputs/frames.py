"""Data frames of any library that narwhals knows, read without copying their numeric columns."""

from collections import Counter
from collections.abc import Collection, Hashable
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.levels import check_not_row_numbers, has_identifier_label
from fastfwd._inputs.series import read_numbers, read_series
from fastfwd._inputs.table import Table, column_place

# With fewer rows than this, copying a column is quicker than asking its library for a view.
_LONG_COLUMN = 4096
_INTEGER_TYPES = {nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64}
_PLAIN_TYPES = {nw.Boolean, nw.Float32, nw.Float64, *_INTEGER_TYPES}


class Frame:
    """A frame whose columns have not been read yet."""

    index: Any = None

    def __init__(self, native: Any, argument: str) -> None:
        self.argument = argument
        self.native = native
        self.names = self._read_names()
        if len(set(self.names)) < len(self.names):
            label, times = Counter(self.names).most_common(1)[0]
            raise ValueError(f"{argument} has duplicate column labels: {label!r} appears {times} times")
        self.shape = (len(native), len(self.names))

    def _read_names(self) -> list[Hashable]:
        if dependencies.is_pyarrow_table(self.native):  # narwhals would refuse duplicates in its own words
            return self.native.column_names
        return list(self._wrapped.columns)

    @cached_property
    def _wrapped(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    def place(self, position: int) -> str:
        return column_place(self.names[position], self.argument)

    def series(self, position: int) -> nw.Series[Any]:
        return self._wrapped.get_column(self.names[position])  # type: ignore[arg-type]

    def table(self, unread: Collection[int] = ()) -> Table:
        """The frame as a `Table`. Columns in `unread` are not checked, and may come back as zeros."""
        special, integers = self._classify()
        blocks: list[NDArray[Any]] = []
        levels = {}
        start = 0
        for position in [*special, self.shape[1]]:
            if start < position:
                blocks += self._plain_blocks(start, position)
            start = position + 1
            if position in unread:
                blocks.append(np.broadcast_to(0.0, self.shape[0]))
            elif position < self.shape[1]:
                values, found = read_series(self.series(position), self.place(position))
                blocks.append(values)
                if found is not None:
                    levels[position] = found
        table = Table(blocks, self.shape, self.argument, self.names, levels, self.index)
        for position in integers:
            if has_identifier_label(self.names[position]) and position not in unread:
                check_not_row_numbers(table.column(position), self.place(position))
        return table

    def _classify(self) -> tuple[list[int], list[int]]:
        """Positions of the columns that are not plain numbers, and of those that could number the rows."""
        dtypes = self._wrapped.schema.dtypes()
        special = [j for j, dtype in enumerate(dtypes) if type(dtype) not in _PLAIN_TYPES]
        return special, [j for j, dtype in enumerate(dtypes) if type(dtype) in _INTEGER_TYPES]

    def _plain_blocks(self, start: int, stop: int) -> list[NDArray[Any]]:
        columns = self._wrapped[:, start:stop].iter_columns()
        return [real_array(column.to_numpy(), self.argument) for column in columns]


class PandasFrame(Frame):
    """Asks pandas directly: narwhals takes longer over a column's type than a search over its data."""

    def _read_names(self) -> list[Hashable]:
        self.index = self.native.index
        return self.native.columns.tolist()

    def series(self, position: int) -> nw.Series[Any]:
        return nw.from_native(self.native.iloc[:, position].rename(None), series_only=True)

    def _classify(self) -> tuple[list[int], list[int]]:
        dtypes = self.native.dtypes.tolist()
        if all(dtype.kind in "fb" or dtype.name in ("int8", "uint8") for dtype in set(dtypes)):
            return [], []
        special = [j for j, dtype in enumerate(dtypes) if dtype.kind not in "fiub"]
        return special, [j for j, dtype in enumerate(dtypes) if dtype.kind in "iu"]

    def _plain_blocks(self, start: int, stop: int) -> list[NDArray[Any]]:
        run = self.native if stop - start == self.shape[1] else self.native.iloc[:, start:stop]
        if len(run) < _LONG_COLUMN or _is_one_array(run):
            arrays = [_to_numpy(run, set(run.dtypes.tolist()))]
        else:
            arrays = [_to_numpy(column, [column.dtype]) for _, column in run.items()]
        return [real_array(array, self.argument) for array in arrays]


class PolarsFrame(Frame):
    """Asks polars directly, for the same reason."""

    @cached_property
    def _types(self) -> set[str]:
        return {kind.__name__ for kind in set(map(type, self.native.dtypes))}

    def _classify(self) -> tuple[list[int], list[int]]:
        if self._types <= {"Float32", "Float64", "Int8", "UInt8", "Boolean"}:
            return [], []
        return super()._classify()

    def _plain_blocks(self, start: int, stop: int) -> list[NDArray[Any]]:
        run = self.native if stop - start == self.shape[1] else self.native[:, start:stop]
        # With a signed column, UInt64 would widen to 128 bits, which NumPy lacks.
        if len(run) >= _LONG_COLUMN or "UInt64" in self._types:
            return [real_array(column.to_numpy(), self.argument) for column in run.get_columns()]
        return [real_array(run.to_numpy(), self.argument)]


def _to_numpy(values: Any, dtypes: Collection[Any]) -> NDArray[Any]:
    """Numeric pandas data in one NumPy type, with NaN for the missing values of nullable and Arrow types."""
    if all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return values.to_numpy(np.result_type(*dtypes))
    return values.to_numpy(np.float64, na_value=np.nan)


def _is_one_array(frame: Any) -> bool:
    """Whether pandas keeps these columns in a single array, which `to_numpy` then returns as a view."""
    return np.may_share_memory(frame.iloc[:1].to_numpy(), frame.iloc[:, 0].to_numpy())


def open_frame(values: Any, argument: str) -> Frame | None:
    """None if `values` is not a data frame."""
    if dependencies.is_pandas_dataframe(values):
        return PandasFrame(values, argument)
    if dependencies.is_polars_dataframe(values):
        return PolarsFrame(values, argument)
    if dependencies.is_pyarrow_table(values):
        return Frame(values, argument)
    wrapped = nw.from_native(values, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame; collect or compute it first")
    if not isinstance(wrapped, nw.DataFrame):
        return None
    native = wrapped.to_native()
    return Frame(native, argument) if native is values else open_frame(native, argument)


def read_vector(values: Any, argument: str) -> tuple[Any, Any, str]:
    """The numbers of a series or one-column frame, its pandas index, and its name for messages.

    Anything else comes back as it is.
    """
    if dependencies.is_into_series(values):
        series = nw.from_native(values, series_only=True)
    elif (frame := open_frame(values, argument)) and frame.shape[1] == 1:
        series = frame.series(0).alias(str(frame.names[0]))
    else:
        return values, None, argument
    place = argument if series.name in (None, "") else f"{argument} ({series.name!r})"
    return read_numbers(series, place), nw.maybe_get_index(series), place
