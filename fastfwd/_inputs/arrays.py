"""Array-likes and sparse matrices in; arrays of a type that the engine reads out."""

import sys
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

READABLE = frozenset(np.dtype(code) for code in "?bBhHiIlLqQfd")
NUMBER_TYPES = (Real, Decimal, np.bool_)


def real_array(values: Any, argument: str) -> NDArray[Any]:
    """`values` as an array of a `READABLE` type, copied only if it is not one already."""
    if type(values) is not np.ndarray:
        values = plain_array(values, argument)
    if values.dtype in READABLE and values.flags.aligned:
        return values
    if values.dtype.kind == "O":
        return _from_objects(values, argument)
    return values.astype(_readable_type(values.dtype, argument))


def plain_array(values: Any, argument: str) -> NDArray[Any]:
    rows = values if isinstance(values, list | tuple) else [values]
    if masked := sum(np.ma.count_masked(row) for row in rows if hasattr(row, "_mask")):
        raise ValueError(f"{argument} has {plural(masked, 'masked value')}; drop or fill them first")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{argument} is not a rectangular array: its rows differ in length") from error
    if array.ndim == 0 and array.dtype.kind == "O":
        raise TypeError(f"{argument} must be an array or a data frame, got {type(values).__name__}")
    return array


def _readable_type(dtype: np.dtype[Any], argument: str) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind in "biu":
        return dtype.newbyteorder("=")
    kinds = {"c": "complex values", "M": "dates", "m": "durations", "V": "records"}
    raise TypeError(f"{argument} must hold real numbers, but holds {kinds.get(dtype.kind, 'text')} ({dtype})")


def _from_objects(values: NDArray[Any], argument: str) -> NDArray[np.float64]:
    """None becomes NaN, which is reported later with its column and count."""
    if finding := non_number_in(values):
        raise TypeError(f"{argument} {finding}")
    return values.astype(np.float64)


def non_number_in(values: NDArray[Any]) -> str | None:
    """What a message says of the first object that is neither a real number nor None, if there is one."""
    allowed = (*NUMBER_TYPES, type(None))
    if all(issubclass(kind, allowed) for kind in set(map(type, values.flat))):
        return None
    value = next(value for value in values.flat if not isinstance(value, allowed))
    return f"must hold real numbers, but holds {value!r} ({type(value).__name__})"


def is_sparse(values: Any) -> bool:
    """Nobody holds a sparse matrix without having imported SciPy, so this need not import it."""
    if "scipy.sparse" not in sys.modules:
        return False
    from scipy.sparse import issparse  # waits, if another thread is still importing it

    return issparse(values)


def canonical_csc(matrix: Any, argument: str) -> Any:
    """A CSC array with sorted, distinct row indices. It shares the caller's buffers where it can."""
    from scipy.sparse import csc_array

    columns = csc_array(matrix)
    buffers = (real_array(columns.data, argument), columns.indices, columns.indptr)
    columns = csc_array(tuple(map(np.ascontiguousarray, buffers)), shape=columns.shape)
    if not columns.has_canonical_format:
        columns = columns.copy()
        columns.sum_duplicates()
    return columns


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
