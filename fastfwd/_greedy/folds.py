"""Searches on all rows and on each training fold."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy.task import NO_COLUMNS
from fastfwd._native.arrays import Indices, Vector
from fastfwd._native.threads import thread_map

Result = TypeVar("Result")


def search_folds(
    design: ObservedColumns,
    y: Vector,
    held_out: Sequence[Indices],
    steps: int,
    search: Callable[[ObservedColumns, Indices], Result],
    n_threads: int | None,
) -> list[Result]:
    """`search(columns, rows)` for all rows, where `rows` is empty, and then with each set of `rows` held out.

    `columns` has all n rows, with weight 0 on those held out. The searches are for `y`, and take about `steps` steps.
    """
    _ = design.moments
    return thread_map(lambda rows: search(design.without_rows(rows), rows), [NO_COLUMNS, *held_out], n_threads)
