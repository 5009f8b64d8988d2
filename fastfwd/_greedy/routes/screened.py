"""The driver of the step-by-step route."""

from typing import Any

import numpy as np

from fastfwd._columns.interface import Columns
from fastfwd._columns.moments import N_MOMENTS
from fastfwd._columns.packed_store import PackedStore
from fastfwd._columns.packing import PANEL_WIDTH
from fastfwd._greedy import tuning
from fastfwd._greedy.path import ENDS, NO_COLUMNS, Goal, Path, read_record
from fastfwd._greedy.records import record_size
from fastfwd._greedy.replay import N_LIMITS
from fastfwd._greedy.routes.screened_steps import FIRST_DIRECTION, step_through
from fastfwd._greedy.routes.shortlist import Search
from fastfwd._greedy.state import MP, N_COLUMN_FIELDS, N_STEP_FIELDS, PAUSED, STATE
from fastfwd._native.arrays import Indices, Vector
from fastfwd._native.lanes import LANES
from fastfwd._native.memory import aligned, reused, whole_vectors
from fastfwd._native.team import board

_CALL_WORK = 1 << 31  # entries screened in one kernel call; Ctrl-C is heard between calls


def _step_scratch(n: int, p: int, capacity: int, projects: bool) -> tuple[Any, ...]:
    """The arguments of `step_through` from `walk` to `record`."""
    rank = capacity * projects
    return (
        np.empty(1, STATE),
        aligned((FIRST_DIRECTION + rank, whole_vectors(n))),
        aligned((N_LIMITS + 1, whole_vectors(max(1, p)))),
        aligned((2, p + -p % PANEL_WIDTH), np.float32),
        np.empty((2, whole_vectors(n)), np.int16),
        np.empty((N_COLUMN_FIELDS + 1, LANES)),
        np.zeros((N_MOMENTS, LANES)),
        np.empty((N_STEP_FIELDS, capacity + 1)),
        np.empty(capacity, np.int64),
        np.empty((capacity + 1, rank + 1)),
        np.empty(record_size(capacity, projects)),
    )


def screened_path(design: Columns, store: PackedStore, y: Vector, goal: Goal, capacity: int) -> Path | Indices:
    """Take up to `capacity` steps one at a time. If the path is longer, returns the free steps so far."""
    n, p = design.n_rows, design.n_columns
    scratch = reused(_step_scratch, (n + 2 * capacity) * capacity + 4 * p, n, p, capacity, goal.rule != MP)
    order, record = scratch[-3], scratch[-1]
    n_free, more, longest_call, is_new = (0, goal.allowance(NO_COLUMNS), 1 + _CALL_WORK // (1 + n * store.width), True)
    while more or is_new:
        n_free += min(more, longest_call)
        reason, k, n_forced = step_through(
            board(), is_new, y[None], *design.raw()[:4],
            design.dimension, store.packed, store.scales,
            goal.rule, n_free, goal.forced, goal.min_fraction, goal.floor, goal.factor, *scratch,
        )  # fmt: skip
        if reason not in ENDS:
            screened = store if goal.rule == MP or tuning.is_worth_screening(design) else None
            return Search(design, screened, y, goal, order[n_forced:k].copy()).run()
        if reason == PAUSED and k == capacity:
            return order[n_forced:].copy()
        more, is_new = goal.allowance(order[n_forced:k]) if reason == PAUSED else 0, False
    return read_record(record[: record_size(k, goal.factor)], reason, k, n_forced, design.weight_unit)
