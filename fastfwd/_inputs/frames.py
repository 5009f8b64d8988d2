"""Data frames of any library that narwhals knows, read without copying their numeric columns."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from fastfwd._inputs.arrays import real_array
from fastfwd._inputs.faults import BadColumnsError, describe_faults, listing
from fastfwd._inputs.levels import has_row_number_label, row_number_faults
from fastfwd._inputs.series import as_series, read_labels, read_numbers, read_term
from fastfwd._inputs.table import Column, Roles, Table

# With fewer rows than this, copying a column is quicker than asking its library for a view.
_LONG_COLUMN = 4096
_INTEGER_TYPES = {nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64}
_PLAIN_TYPES = {nw.Boolean, nw.Float32, nw.Float64, *_INTEGER_TYPES}


class Frame:
    """A frame whose columns have not been read yet."""

    index: Any = None
    index_labels: Sequence[Hashable] = ()  # of a stored index, which is not among the columns

    def __init__(self, native: Any, argument: str) -> None:
        self.argument = argument
        self.native = native
        self.names = self._read_names()
        self.shape = (len(native), len(self.names))

    def _read_names(self) -> list[Hashable]:
        return list(self._wrapped.columns)

    @cached_property
    def _wrapped(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.native, eager_only=True)

    def check_unique(self, labels: Iterable[Hashable]) -> None:
        """Refuse any of `labels` that several columns have."""
        if len(set(self.names)) == len(self.names):
            return
        times = Counter(self.names)
        if repeated := [label for label in dict.fromkeys(labels) if times[label] > 1]:
            others = f", and more than once {listing(repeated[1:])}" if repeated[1:] else ""
            found = f"{repeated[0]!r} appears {times[repeated[0]]} times{others}"
            raise ValueError(f"{self.argument} has duplicate column labels: {found}; rename them")

    def series(self, position: int) -> nw.Series[Any]:
        return self._wrapped.get_column(self.names[position])  # type: ignore[arg-type]

    def numbers(self, position: int) -> Column:
        return read_numbers(self.series(position))

    def labels(self, position: int) -> Column:
        return read_labels(self.series(position))

    def table(self, roles: Roles | None) -> Table:
        """The frame as a `Table`. Excluded columns are not checked, and may come back as zeros."""
        self.check_unique(self.names)
        special, integers = self._classify()
        columns = {position: self._read(position, roles) for position in special}
        levels = {position: column.levels for position, column in columns.items() if column.levels is not None}
        table = Table(self._blocks(columns), self.shape, self.argument, self.names, levels, self.index)
        faults = {position: column.faults for position, column in columns.items() if column.faults}
        spoken_for = {*roles.forced, *roles.excluded} if roles else ()
        for position in integers:
            is_suspect = has_row_number_label(self.names[position]) and position not in spoken_for
            if is_suspect and (found := row_number_faults(table.column(position))):
                faults[position] = found
        if faults:
            raise table.full_error(faults, roles)
        return table

    def _read(self, position: int, roles: Roles | None) -> Column:
        if roles is None:
            return self.numbers(position)
        if position in roles.excluded:
            return Column.placeholder(self.shape[0])
        return read_term(self.series(position), position in roles.forced)

    def _blocks(self, special: dict[int, Column]) -> list[NDArray[Any]]:
        """The `special` columns' values, with the runs of plain columns between them."""
        blocks: list[NDArray[Any]] = []
        start = 0
        for position in [*special, self.shape[1]]:
            if start < position:
                blocks += self._plain_blocks(start, position)
            if position in special:
                blocks.append(special[position].values)
            start = position + 1
        return blocks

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
        return as_series(self.native.iloc[:, position].rename(None))

    def _classify(self) -> tuple[list[int], list[int]]:
        dtypes = self.native.dtypes.tolist()
        if all(dtype.kind in "fb" or dtype.name in ("int8", "uint8") for dtype in set(dtypes)):
            return [], []
        return _positions_by_kind([dtype.kind for dtype in dtypes])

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


class ArrowFrame(Frame):
    """An Arrow table or record batch. Columns are taken by position, as narwhals refuses duplicate labels."""

    def __init__(self, native: Any, argument: str) -> None:
        from fastfwd._inputs import arrow

        table, self.index_labels = arrow.without_index(native)
        super().__init__(table, argument)
        self._kinds = arrow.kinds_of(table)

    def _read_names(self) -> list[Hashable]:
        return self.native.column_names

    def _classify(self) -> tuple[list[int], list[int]]:
        return _positions_by_kind(self._kinds)

    def _plain_blocks(self, start: int, stop: int) -> list[NDArray[Any]]:
        from fastfwd._inputs import arrow

        run = self.native if stop - start == self.shape[1] else self.native.select(range(start, stop))
        if len(run) < _LONG_COLUMN and set(self._kinds[start:stop]) == {"f"}:
            return [arrow.as_matrix(run)]
        return [real_array(column.to_numpy(), self.argument) for column in run.columns]

    @cached_property
    def _declared_orders(self) -> set[str]:
        from fastfwd._inputs import arrow

        return arrow.pandas_categoricals(self.native)

    def series(self, position: int) -> nw.Series[Any]:
        from fastfwd._inputs import arrow

        column = self.native.column(position)
        return as_series(arrow.as_ordered(column) if self.names[position] in self._declared_orders else column)


def _positions_by_kind(kinds: list[str]) -> tuple[list[int], list[int]]:
    """`Frame._classify`, from NumPy's letter for each column's type."""
    letters = "".join(kinds)
    special, integers = ([found.start() for found in re.finditer(pattern, letters)] for pattern in ("[^fiub]", "[iu]"))
    return special, integers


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
    if (pa := dependencies.get_pyarrow()) and isinstance(values, pa.Table | pa.RecordBatch):
        return ArrowFrame(values, argument)
    wrapped = nw.from_native(values, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame; collect or compute it first")
    if not isinstance(wrapped, nw.DataFrame):
        return None
    native = wrapped.to_native()
    return Frame(native, argument) if native is values else open_frame(native, argument)


def open_vector(values: Any, argument: str) -> tuple[Any, Any, str] | None:
    """A series or the one column of a frame, its pandas index, and its name for messages. None for anything else."""
    if dependencies.is_into_series(values):
        wrapped = nw.from_native(values, series_only=True)
        series, name, index = as_series(wrapped.to_native()), wrapped.name, nw.maybe_get_index(wrapped)
    elif (frame := open_frame(values, argument)) and frame.shape[1] == 1:
        series, name, index = frame.series(0), str(frame.names[0]), frame.index
    else:
        return None
    return series, index, argument if name in (None, "") else f"{argument} ({name!r})"


def read_vector(values: Any, argument: str) -> tuple[Any, Any, str]:
    """`open_vector` with the column as numbers. Anything else comes back as it is."""
    if not (opened := open_vector(values, argument)):
        return values, None, argument
    series, index, place = opened
    column = read_numbers(series)
    if column.faults:
        raise BadColumnsError(describe_faults(column.faults, place))
    return column.values, index, place
