"""One column of a data frame, as numbers or as codes into its levels."""

import datetime
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from fastfwd._inputs.arrays import NUMBER_TYPES, real_array
from fastfwd._inputs.faults import Fault, missing_faults
from fastfwd._inputs.levels import MAX_LEVELS, level_count_faults, number_faults, text_faults, tidy
from fastfwd._inputs.table import Column, Levels

_DATE_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NESTED = Fault("holds lists or records", "give each of their parts a column of its own")


def as_series(native: Any) -> nw.Series[Any]:
    """Any library's series. Arrow data in pandas is read as Arrow, which knows its dictionaries and views."""
    if dependencies.is_pandas_series(native) and hasattr(native.dtype, "pyarrow_dtype"):
        native = native.array.__arrow_array__()
    if dependencies.is_pyarrow_chunked_array(native):
        from fastfwd._inputs import arrow

        native = arrow.readable(native)
    return nw.from_native(native, series_only=True)


def read_term(series: nw.Series[Any], is_forced: bool) -> Column:
    """A column that may be numbers or a factor."""
    values, levels, faults = _read(series)
    if levels is None:
        return Column(values, None, faults)
    if _is_declared(series):
        return Column(values, levels, faults + level_count_faults(levels))
    if len(levels) < 10 * MAX_LEVELS:  # far past the limit, the column is about to be refused
        values, levels = _tidied(values, levels)
    return Column(values, levels, faults + text_faults(values, levels, is_forced))


def read_numbers(series: nw.Series[Any]) -> Column:
    """A column that must be numbers."""
    values, levels, faults = _read(series)
    if levels:
        categorical = Fault(f"is categorical, with {levels[0]!r} in it, but must hold numbers", "encode it as numbers")
        as_text = [] if _is_declared(series) else number_faults(values, levels)
        faults = (as_text or [categorical]) + faults
    return Column(values, None, faults)


def read_labels(series: nw.Series[Any]) -> Column:
    """A column whose values are levels, whatever their type."""
    try:
        codes, levels = encode(series)
    except TypeError:  # values that cannot be hashed
        return Column.placeholder(len(series), _NESTED)
    return Column(codes, levels, missing_faults(np.flatnonzero(codes < 0)))


def _is_declared(series: nw.Series[Any]) -> bool:
    return series.dtype in (nw.Categorical, nw.Enum)


def _read(series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype.is_temporal():
        return Column.placeholder(len(series), _date_fault(type(dtype).__name__))
    if dtype.is_nested():
        return Column.placeholder(len(series), _NESTED)
    if _is_declared(series):
        return read_labels(series)
    if dtype != nw.String:
        values = (series.cast(nw.Float64) if dtype in (nw.Int128, nw.UInt128) else series).to_numpy()
        if values.dtype.kind in "biuf":
            return Column(real_array(values, "a column"), None, [])
    return _by_value_types(read_labels(series))


def _by_value_types(column: Column) -> Column:
    """Text and Python objects carry no declared meaning, so their values decide."""
    if column.levels is None:
        return column
    kinds = set(map(type, column.levels))
    if all(issubclass(kind, NUMBER_TYPES) for kind in kinds):
        return Column(np.array([*column.levels, np.nan], dtype=np.float64)[column.values], None, [])
    for kind in sorted(kinds, key=str):
        if issubclass(kind, _DATE_TYPES) or kind.__name__ == "Period":
            return Column.placeholder(len(column.values), _date_fault(kind.__name__))
        if not issubclass(kind, (str, bytes, *NUMBER_TYPES)):
            fault = Fault(f"holds {kind.__name__} values", "convert it to real numbers")
            return Column.placeholder(len(column.values), fault)
    return column


def _date_fault(type_name: str) -> Fault:
    return Fault(f"holds dates or times (of type {type_name})", "convert it to a number, such as days since a start")


def _tidied(codes: NDArray[Any], levels: Levels) -> tuple[NDArray[Any], Levels]:
    """Merge levels that look the same."""
    tidied = tuple(map(tidy, levels))
    if tidied == levels:
        return codes, levels
    new_codes, merged = _encode_objects([*tidied, None])
    return new_codes[codes], merged


def encode(series: nw.Series[Any]) -> tuple[NDArray[np.intp], Levels]:
    """Codes into the values that occur, which keep their declared order or else are sorted. A null is -1."""
    if series.implementation.is_pandas():
        native = series.to_native()
        try:
            codes, found = native.factorize(sort=True)
        except (TypeError, NotImplementedError):  # values that cannot be sorted
            return _encode_objects(native.to_numpy(object, na_value=None).tolist())
        return codes, tuple(found.tolist())
    if series.dtype != nw.String and not _is_declared(series):
        return _encode_objects(series.to_list())
    if series.implementation.is_pyarrow():
        from fastfwd._inputs import arrow

        return arrow.encode(series.to_native())
    if series.dtype == nw.Categorical:
        series = series.cast(nw.String)
    levels = series.drop_nulls().unique().sort().to_list()
    codes = series.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64)
    return codes.cast(nw.Int64).fill_null(-1).to_numpy(), tuple(levels)


def _encode_objects(values: list[Any]) -> tuple[NDArray[np.intp], Levels]:
    present = (value for value in dict.fromkeys(values) if value is not None and value == value)
    code_of = {level: code for code, level in enumerate(sorted(present, key=str))}
    return np.array([code_of.get(value, -1) for value in values], dtype=np.intp), tuple(code_of)
