"""Searches on all rows and on each training fold, with the work on X shared between them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fastfwd._columns.dense import DenseColumns
from fastfwd._columns.folds import SharedGram, SharedStore
from fastfwd._columns.observed import ObservedColumns
from fastfwd._greedy import planner
from fastfwd._greedy.task import NO_COLUMNS, Task, make_goal
from fastfwd._native.arrays import Indices, Vector
from fastfwd._native.team import team
from fastfwd._native.threads import thread_count, thread_map

Result = TypeVar("Result")

_TALL_ELEMENTS = 1 << 17  # from here on, tall data repays sharing even if one search is quick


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
    row_sets = [NO_COLUMNS, *held_out]
    fold = _folds_of(design, y, row_sets, steps, n_threads)

    def run(numbers: range) -> list[Result]:
        return thread_map(lambda number: search(fold(number), row_sets[number]), numbers, n_threads)

    # One search left over would keep the other threads idle, so it goes first and has them all.
    n_alone = int(len(row_sets) % thread_count(n_threads) == 1)
    return run(range(n_alone)) + run(range(n_alone, len(row_sets)))


def _folds_of(
    design: ObservedColumns, y: Vector, row_sets: Sequence[Indices], steps: int, n_threads: int | None
) -> Callable[[int], ObservedColumns]:
    """Do the shared work. The result makes the columns without one of the sets, so that few folds exist at once."""
    task = Task(y, make_goal(design.n_columns, "partial_f", steps))
    alone = planner.plan_for(design, task)
    is_tall = design.n_rows >= design.n_columns and design.n_rows * design.n_columns >= _TALL_ELEMENTS
    if isinstance(design, DenseColumns) and (is_tall or not alone.is_small):
        # Folds share what many responses would, but each needs a Gram matrix of its own, which wide data cannot repay.
        route = planner.plan_for(design, task, len(row_sets)).route
        if route == "gram" and (alone.route == "gram" or design.n_columns <= design.n_rows):
            return SharedGram(design, y, row_sets, n_threads).fold
        if route not in ("streamed", "sketched"):
            with team(n_threads):
                return SharedStore(design, row_sets).fold
    _ = design.moments
    return lambda number: design.without_rows(row_sets[number])
