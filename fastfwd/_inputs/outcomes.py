"""Binary, count and survival responses."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import NUMBER_TYPES, plain_array, plural, real_array
from fastfwd._inputs.data import as_numeric, as_response, check_same_rows
from fastfwd._inputs.faults import BadColumnsError, describe_faults, listing, non_finite_faults
from fastfwd._inputs.table import Table

FAMILY_NAMES = ("gaussian", "binomial", "poisson", "cox")
_TIED_TIMES = 2.0**-26  # the relative tolerance of R's coxph


class Outcome(NamedTuple):
    """0 or 1 for the `classes`; proportions; successes and failures; counts; or the columns time and event."""

    values: NDArray[np.float64]
    classes: tuple[Hashable, ...] = ()


def as_outcome(y: Any, family: str, table: Table, weights: Any, argument: str = "y") -> Outcome:
    """The checked response. Only rows with weight count toward the classes and the events."""
    if y is None:
        raise TypeError(f"{argument} must be an array or a series, got None")
    used = slice(None) if weights is None else weights > 0
    if family == "binomial":
        return _successes(y, table, used) if _has_two_columns(y) else _binary(y, table, weights, argument)
    if family == "cox":
        return Outcome(_survival(y, table, used))
    counts = as_response(y, table, argument)
    _refuse_negative(counts, argument, "count", 'family="poisson" is for counts; use family="gaussian"')
    if not counts[used].any():
        raise ValueError(f'{argument} is 0 in every row, so family="poisson" has no rate to model')
    return Outcome(counts)


def with_gaps_as_nan(y: Any, family: str) -> Any:
    """A form of y in which missing values can be found. Its other faults are reported when it is read."""
    with suppress(ValueError, TypeError):
        return _coded(y, "y")[0] if family == "binomial" else _unpacked(y)
    return y


def is_survival(y: Any) -> bool:
    """Whether y has the form of a time and an event."""
    return bool(getattr(getattr(y, "dtype", None), "names", None)) or _has_two_columns(y)


def _has_two_columns(y: Any) -> bool:
    first_row = y[0] if isinstance(y, list | tuple) and y else ()
    return tuple(getattr(y, "shape", ()))[1:] == (2,) or np.shape(first_row) == (2,)


def family_hint(y: Any) -> str:
    """The family for a y that least squares refuses, as the end of a message."""
    if is_survival(y):
        return '. For a time and an event, use family="cox", and for successes and failures "binomial"'
    with suppress(ValueError, TypeError):
        if any(isinstance(level, str | bytes) for level in _coded(y, "y")[1]):
            return '. For two classes, use family="binomial"'
    return ""


def _refuse_negative(values: NDArray[np.float64], argument: str, noun: str, fix: str) -> None:
    if len(rows := np.flatnonzero(values < 0)):
        found = plural(len(rows), f"negative {noun}")
        raise ValueError(f"{argument} has {found}, first {values[rows[0]]:g} at row {rows[0]}; {fix}")


def _coded(y: Any, argument: str) -> tuple[NDArray[np.float64], tuple[Hashable, ...], Any]:
    """Codes into the values in sorted or declared order, with NaN for a gap; those values; and any pandas index."""
    if not isinstance(y, np.ndarray | list | tuple):
        from fastfwd._inputs.frames import open_vector
        from fastfwd._inputs.series import encode

        if opened := open_vector(y, argument):
            codes, levels = encode(opened[0])
            # Some libraries count NaN as a value.
            numbers = np.array([*(code if level == level else np.nan for code, level in enumerate(levels)), np.nan])
            return numbers[codes], levels, opened[1]
    values = plain_array(y, argument)
    if values.dtype.kind == "U" and not isinstance(y, np.ndarray):  # NaN among text would become text
        values = np.array(y, dtype=object)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1 or values.dtype.names:
        raise ValueError(f"{argument} must be a vector or one column of classes, got shape {values.shape}")
    is_there = values == values
    if values.dtype.kind == "O":
        is_there &= np.array([value is not None for value in values], bool)
    elif values.dtype.kind not in "US":
        is_there &= np.isfinite(real_array(values, argument))
    try:
        found, places = np.unique(values[is_there], return_inverse=True)
    except TypeError:
        raise TypeError(f"{argument} mixes text and numbers, so its classes have no order") from None
    coded = np.full(len(values), np.nan)
    coded[is_there] = places
    if values.dtype.kind == "f":
        coded[np.isinf(values)] = np.inf
    return coded, tuple(found.tolist()), None


def _successes(y: Any, table: Table, used: Any) -> Outcome:
    check_same_rows(columns := as_numeric(y, "y"), table)
    values = columns.dense()
    _refuse_negative(values.min(axis=1), "y", "count", "its two columns are the successes and the failures")
    if len(rows := np.flatnonzero((np.abs(values - np.rint(values)) > 1e-9 * values).any(axis=1))):
        raise ValueError(
            f"y has two columns, so they must count successes and failures, but row {rows[0]} is "
            f'{values[rows[0]].tolist()}; for a time and an event, use family="cox"'
        )
    for noun, counts in zip(("successes", "failures"), values[used].T, strict=True):
        if not counts.any():
            raise ValueError(f'y has no {noun}, but family="binomial" needs both')
    return Outcome(np.rint(values))


def _binary(y: Any, table: Table, weights: Any, argument: str) -> Outcome:
    (codes, levels, index), used = _coded(y, argument), slice(None) if weights is None else weights > 0
    check_same_rows(Table([], (len(codes), 1), argument, index=index), table)
    if faults := non_finite_faults(codes):
        raise BadColumnsError(describe_faults(faults, argument))
    present = np.flatnonzero(np.bincount(codes[used].astype(np.int64)))
    classes = tuple(levels[code] for code in present)
    if len(classes) == 1:
        raise ValueError(f'{argument} has only one class ({classes[0]!r}), but family="binomial" needs two')
    if weights is not None and all(isinstance(value, NUMBER_TYPES) and 0 <= value <= 1 for value in classes):
        by_code = np.zeros(len(levels))
        by_code[present] = np.array(classes, float)
        successes = (shares := by_code[codes.astype(np.int64)]) * weights
        # Two values are labels, unless they are shares of every row's trials.
        if len(classes) > 2 or ((shares % 1).any() and np.allclose(successes, np.rint(successes), 1e-9, 0)):
            return Outcome(shares)
    if len(classes) > 2:
        raise ValueError(
            f'{argument} has {len(classes)} distinct values ({listing(classes, 4)}), but family="binomial" needs two '
            'classes, or proportions with their trials as weights; merge some, or use family="poisson" for counts or '
            '"gaussian" for measurements'
        )
    return Outcome((codes == present[1]).astype(np.float64), classes)


def _unpacked(y: Any) -> Any:
    """A record array as the columns time and event. In scikit-survival's, the event is the boolean field."""
    names = getattr(getattr(y, "dtype", None), "names", None)
    if not names:
        return y
    if len(names) != 2:
        raise ValueError(f"y has {plural(len(names), 'field')}, but a survival response has a time and an event")
    is_event_first = y.dtype[0].kind == "b" or str(names[1]).lower() == "time"
    return np.column_stack([real_array(y[name], "y") for name in (names[::-1] if is_event_first else names)])


def _survival(y: Any, table: Table, used: Any) -> NDArray[np.float64]:
    y = _unpacked(y)
    if (shape := tuple(y.shape if hasattr(y, "shape") else plain_array(y, "y").shape))[1:] != (2,):
        raise ValueError(
            f'family="cox" needs a y with two columns, time and event, or a record array of them; got shape {shape}. '
            "Use np.column_stack([time, event])"
        )
    columns = as_numeric(y, "y")
    check_same_rows(columns, table)
    values = columns.dense()
    time, event = values.T
    if len(rows := np.flatnonzero((event != 0) & (event != 1))):
        fix = "put the time first" if np.isin(time, (0, 1)).all() else "recode it"
        raise ValueError(
            f"the second column of y must be 1 for an event and 0 for a censored time, but has {event[rows[0]]:g} "
            f"at row {rows[0]}; {fix}"
        )
    _refuse_negative(time, "y", "time", 'family="cox" needs times from 0 up, in the first column')
    if not event[used].any():
        raise ValueError(
            'y has no events: every time is censored, so family="cox" has nothing to fit; 1 marks an event'
        )
    return np.column_stack([_with_ties(time), event])


def _with_ties(time: NDArray[np.float64]) -> NDArray[np.float64]:
    """Times that differ only by rounding, as differences of two dates do, become the first of them."""
    distinct, places = np.unique(time, return_inverse=True)
    # R measures a gap against the mean time, which would tie the short ones of times that span many powers of ten.
    sizes = np.maximum(distinct[1:], 1e-4 * np.median(distinct))
    is_whole = distinct % 1 == 0
    is_first = np.append(True, (np.diff(distinct) > _TIED_TIMES * sizes) | (is_whole[1:] & is_whole[:-1]))
    return distinct[is_first][is_first.cumsum() - 1][places]
