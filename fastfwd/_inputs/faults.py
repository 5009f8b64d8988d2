"""What is wrong with columns, and the one error that reports all of it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import plural
from fastfwd._stored import reduction

FILL_ROWS = "drop or fill those rows"
# For each cause, the message describes this many columns, and then lists this many more by label.
_N_DESCRIBED = 5
_N_LISTED = 100


class Fault(NamedTuple):
    """`finding` follows the column's name in a sentence. Faults with one cause have the same `fix`."""

    finding: str
    fix: str
    gaps: Any = ()  # the rows, if the fault is that they are missing


class BadColumnsError(ValueError, TypeError):
    """`columns` maps the label of each bad column, or its position in an array, to what is wrong with it.

    It is empty if the bad argument is a vector.
    """

    columns: Mapping[Hashable, str] = MappingProxyType({})
    gaps: Sequence[Any] = ()  # the rows of each fault that is one of missing values

    __reduce__ = reduction


def column_place(label: Hashable, argument: str) -> str:
    return f"column {label!r} of {argument}"


def bad_columns_error(faults: Mapping[Hashable, Sequence[Fault]], argument: str, way_out: str = "") -> BadColumnsError:
    """The error for the faults of each label. `way_out` is a fix that works for any of the columns."""
    if len(faults) == 1:
        ((label, own),) = faults.items()
        message = describe_faults(own, column_place(label, argument)) + (f". Or {way_out}" if way_out else "")
    else:
        lines = [f"{argument} has {len(faults)} bad columns, all of which are in this error's `columns`."]
        lines += _lines_by_cause(faults, argument)
        message = "\n".join([*lines, f"Or, for any of them, {way_out}."] if way_out else lines)
    error = BadColumnsError(message)
    error.columns = {label: ", and ".join(fault.finding for fault in own) for label, own in faults.items()}
    error.gaps = [fault.gaps for own in faults.values() for fault in own if len(fault.gaps)]
    return error


def describe_faults(faults: Sequence[Fault], place: str) -> str:
    """The faults of one column or vector, with their fixes."""
    return f"{place} " + ". It also ".join(f"{fault.finding}; {fault.fix}" for fault in faults)


def _lines_by_cause(faults: Mapping[Hashable, Sequence[Fault]], argument: str) -> list[str]:
    by_fix: dict[str, list[tuple[Hashable, str]]] = {}
    for label, own in faults.items():
        for finding, fix, _ in own:
            by_fix.setdefault(fix, []).append((label, finding))
    lines = []
    for fix, found in by_fix.items():
        lines += [f"- {column_place(label, argument)} {finding}" for label, finding in found[:_N_DESCRIBED]]
        if others := [label for label, _ in found[_N_DESCRIBED:]]:
            lines.append(f"- likewise {listing(others)}")
        lines.append(f"  Fix: {fix}.")
    return lines


def listing(items: Sequence[Any], limit: int = _N_LISTED, show: Callable[[Any], str] = repr) -> str:
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + more


def row_faults(rows: NDArray[np.integer], noun: str, detail: str, fix: str) -> list[Fault]:
    """A fault that counts the bad `rows`, if there are any."""
    gaps = rows if noun in ("missing value", "masked value") else ()
    return [Fault(f"has {plural(len(rows), noun)}{detail}, first at row {rows[0]}", fix, gaps)] if len(rows) else []


def missing_faults(rows: NDArray[np.integer]) -> list[Fault]:
    return row_faults(rows, "missing value", " (NaN or null)", FILL_ROWS)


def non_finite_faults(values: NDArray[Any], stored_rows: NDArray[np.integer] | None = None) -> list[Fault]:
    """For a vector, or for the stored values of a sparse column."""
    missing, infinite = (
        np.flatnonzero(is_bad) if stored_rows is None else stored_rows[is_bad]
        for is_bad in (np.isnan(values), np.isinf(values))
    )
    fix = "drop those rows or give them finite values"
    return missing_faults(missing) + row_faults(infinite, "infinite value", " (inf)", fix)
