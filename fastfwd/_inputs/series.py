"""One column of a data frame, as numbers or as codes into its levels."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import NUMBER_TYPES, bad_rows_error, real_array
from fastfwd._inputs.levels import (
    DATE_TYPES,
    MAX_LEVELS,
    Levels,
    check_level_count,
    check_text,
    date_error,
    tidy_levels,
)


def read_series(series: nw.Series[Any], place: str) -> tuple[NDArray[Any], Levels | None]:
    """The column's numbers and None, or its codes and levels."""
    values, levels = _numbers_or_levels(series, place)
    if levels is not None:
        check_level_count(len(levels), len(values), place)
    return values, levels


def read_numbers(series: nw.Series[Any], place: str) -> NDArray[Any]:
    """The values of a column that must be numeric."""
    values, levels = _numbers_or_levels(series, place)
    if levels is not None:
        raise TypeError(f"{place} must hold numbers, but is text or categorical, with {levels[0]!r} in it")
    return values


def _numbers_or_levels(series: nw.Series[Any], place: str) -> tuple[NDArray[Any], Levels | None]:
    dtype = series.dtype
    if dtype.is_temporal():
        raise date_error(place, f"its type is {type(dtype).__name__}")
    if dtype.is_nested():
        raise TypeError(f"{place} holds lists or records; give each of their parts a column of its own")
    if dtype in (nw.Categorical, nw.Enum):
        return encode(series, place)
    if dtype == nw.String:
        return _read_values(*encode(series, place), place)
    values = (series.cast(nw.Float64) if dtype in (nw.Int128, nw.UInt128) else series).to_numpy()
    if values.dtype.kind != "O":
        return real_array(values, place), None
    return _read_values(*encode(series, place), place)


def _read_values(codes: NDArray[Any], levels: Levels, place: str) -> tuple[NDArray[Any], Levels | None]:
    """Text and Python objects carry no declared meaning, so their values decide."""
    kinds = set(map(type, levels))
    if all(issubclass(kind, NUMBER_TYPES) for kind in kinds):
        return np.array(levels, dtype=np.float64)[codes], None
    for kind in kinds:
        if issubclass(kind, DATE_TYPES) or kind.__name__ == "Period":
            raise date_error(place, f"of type {kind.__name__}")
        if not issubclass(kind, (str, bytes, *NUMBER_TYPES)):
            raise TypeError(f"{place} must hold real numbers or text, but holds {kind.__name__} values")
    check_text(codes, levels, place)
    # Far past the limit, the column is about to be refused.
    return tidy_levels(codes, levels, place) if len(levels) < 10 * MAX_LEVELS else (codes, levels)


def encode(series: nw.Series[Any], place: str) -> tuple[NDArray[np.intp], Levels]:
    """Codes into the values that occur, which keep their declared order or else are sorted."""
    if series.null_count():
        raise bad_rows_error(series.is_null().to_numpy(), place, "missing value", " (NaN or null)")
    if series.implementation.is_pandas():
        try:
            codes, found = series.to_native().factorize(sort=True)
        except (TypeError, NotImplementedError):  # values that cannot be sorted
            return _encode_objects(series.to_list(), place)
        return codes, tuple(found.tolist())
    if series.dtype == nw.Categorical:
        series = series.cast(nw.String)
    if series.dtype not in (nw.String, nw.Enum):
        return _encode_objects(series.to_list(), place)
    levels = series.unique().sort().to_list()
    codes = series.replace_strict(levels, list(range(len(levels))), return_dtype=nw.Int64).to_numpy()
    return codes, tuple(levels)


def _encode_objects(values: list[Any], place: str) -> tuple[NDArray[np.intp], Levels]:
    try:
        code_of = {level: code for code, level in enumerate(sorted(dict.fromkeys(values), key=str))}
    except TypeError as error:
        raise TypeError(f"{place} must hold real numbers or text ({error})") from None
    return np.array([code_of[value] for value in values], dtype=np.intp), tuple(code_of)
