"""The door for users' data: predictors, responses and weights."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import canonical_csc, is_sparse, plain_array, plural, real_array
from fastfwd._inputs.faults import BadColumnsError, describe_faults, non_finite_faults
from fastfwd._inputs.objects import ObjectArray
from fastfwd._inputs.row_labels import check_index
from fastfwd._inputs.table import NO_ROLES_GIVEN, Roles, Table, TableHolder

if TYPE_CHECKING:
    from fastfwd._inputs.frames import Frame

_NEVER_FRAMES = (np.ndarray, list, tuple)


def open_table(X: Any, argument: str = "X", needs_columns: bool = True) -> "Table | Frame | ObjectArray":
    """The first half of `as_table`: shape and labels are known, but only plain numbers are read yet."""
    if not isinstance(X, _NEVER_FRAMES):
        if isinstance(X, TableHolder):
            return X._table(argument)
        if is_sparse(X):
            _check_shape(X.shape, argument, needs_columns)
            return Table([canonical_csc(X, argument)], X.shape, argument)
        if type(X).__name__ == "CrossProducts":
            raise TypeError(f"{argument} is CrossProducts, but this needs the rows")
        from fastfwd._inputs.frames import open_frame

        if frame := open_frame(X, argument):
            _check_shape(frame.shape, argument, needs_columns)
            return frame
        if hasattr(X, "to_frame"):
            raise ValueError(
                f"{argument} must be 2-D, but is a series; pass a data frame, such as frame[i : i + 1] for one "
                "row or series.to_frame() for one column"
            )
    is_masked = type(X) is not np.ndarray and np.ma.is_masked(X)
    array = X if type(X) is np.ndarray or is_masked else plain_array(X, argument)
    if array.dtype.kind == "U" and not isinstance(X, np.ndarray):  # one text in a list turns its numbers to text
        array = np.array(X, dtype=object)
    _check_shape(array.shape, argument, needs_columns)
    if is_masked or array.dtype.kind == "O":
        return ObjectArray(array, argument)
    return Table([real_array(array, argument)], array.shape, argument)


def as_table(X: Any, argument: str = "X", roles: Roles | None = NO_ROLES_GIVEN) -> Table:
    """An array-like, sparse matrix or data frame as a `Table`."""
    opened = open_table(X, argument)
    return opened if isinstance(opened, Table) else opened.table(roles)


def as_numeric(X: Any, argument: str = "X") -> Table:
    """`as_table`, for methods that have no meaning for a categorical column."""
    return as_table(X, argument, None)


def _check_shape(shape: tuple[int, ...], argument: str, needs_columns: bool) -> None:
    if len(shape) != 2:
        hint = "; use reshape(-1, 1) for one column, (1, -1) for one row" if len(shape) == 1 and shape[0] else ""
        raise ValueError(f"{argument} must be 2-D (rows by columns), got shape {shape}{hint}")
    if not shape[0] or (needs_columns and not shape[1]):
        raise ValueError(f"{argument} has no {'columns' if shape[0] else 'rows'} (shape {shape})")


def as_response(y: Any, table: Table, argument: str = "y") -> NDArray[np.float64]:
    """One finite number for each row of `table`, as a contiguous vector. It may be the caller's array."""
    index, place = None, argument
    if not isinstance(y, _NEVER_FRAMES):
        from fastfwd._inputs.frames import read_vector

        y, index, place = read_vector(y, argument)
    values = real_array(y, place)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{argument} must be a vector or one column, got shape {values.shape}")
    _check_length(len(values), table, argument)
    if index is not None:
        check_index(index, table, argument)
    if table.variants is not None:
        refuse_missing_code(values, argument)
    values = np.ascontiguousarray(values, np.float64)
    if np.count_nonzero(np.isfinite(values)) < len(values):
        raise BadColumnsError(describe_faults(non_finite_faults(values), place))
    return values


def as_offset(offset: Any, table: Table) -> NDArray[np.float64]:
    """One number for each row of `table`, or one for all."""
    return as_response(np.full(table.shape[0], offset) if np.isscalar(offset) else offset, table, "offset")


def as_responses(Y: Any, table: Table, argument: str = "Y") -> NDArray[np.float64]:
    """A finite float64 matrix with one response a column, in any layout. It may be the caller's array."""
    responses = as_numeric(Y, argument)
    check_same_rows(responses, table)
    return responses.dense()


def as_weights(weights: Any, table: Table, argument: str = "weights") -> NDArray[np.float64]:
    """One weight for each row of `table`: none negative, and not all zero."""
    values = as_response(weights, table, argument)
    if negative := int(np.count_nonzero(values < 0)):
        row = int((values < 0).argmax())
        found = plural(negative, "negative value")
        raise ValueError(f"{argument} has {found}, first {values[row]:g} at row {row}; use 0 to drop a row")
    if not values.any():
        raise ValueError(f"{argument} are all zero, which leaves no rows")
    return values


def check_same_rows(other: Table, table: Table) -> None:
    """Refuse two tables whose rows do not pair up."""
    _check_length(other.shape[0], table, other.argument)
    check_index(other.index, table, other.argument)


def _check_length(length: int, table: Table, argument: str) -> None:
    if length != table.shape[0]:
        raise ValueError(f"{argument} has {plural(length, 'row')}, but {table.argument} has {table.shape[0]}")


def refuse_missing_code(values: Any, argument: str, may_be_real: bool = False) -> None:
    """Beside genotypes, -9 is PLINK's code for a gap. If it `may_be_real`, not in a column that has -8 or -10."""
    rows: Any = ()
    with suppress(ValueError, TypeError):  # other faults are reported when it is read
        array = np.ma.filled(np.asanyarray(values), 0).reshape(len(values), -1)
        is_code = _is_among(array, -9, "-9")
        if may_be_real:
            is_code &= ~_is_among(array, -8, -10).any(axis=0)
        rows = np.flatnonzero(is_code.any(axis=1))
    if len(rows):
        name = argument.split()[0]
        fix = f"np.where(np.equal({name}, -9), np.nan, {name})"
        if hasattr(values, "iloc"):
            fix = f'{name}.mask({name}.isin([-9, "-9"]))'
        raise ValueError(
            f"{argument} has -9, PLINK's code for a missing value, in {plural(len(rows), 'row')}, first row {rows[0]}; "
            f'pass {fix} and missing="drop". If -9 is a real value, add a constant to {name}'
        )


def _is_among(array: NDArray[Any], *wanted: Any) -> NDArray[np.bool_]:
    if array.dtype.kind in "biuf":
        return np.isin(array, [value for value in wanted if not isinstance(value, str)])
    return np.vectorize(set(wanted).__contains__, [bool])(array)  # pandas' NA can be hashed, but not compared


def as_columns(values: Any) -> Any:
    """A vector or series as a table of one column. Anything else comes back as it is."""
    if len(getattr(values, "shape", None) or np.shape(values)) != 1:
        return values
    return values.to_frame() if hasattr(values, "to_frame") else np.reshape(values, (-1, 1))
