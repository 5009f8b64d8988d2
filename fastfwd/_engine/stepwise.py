"""The driver of the step-by-step route."""

import numpy as np

from fastfwd._runtime.jit import Indices, Vector

from .design import Design
from .kernels.lanes import LANES
from .kernels.screening import N_LIMITS
from .kernels.standardize import N_MOMENTS
from .kernels.state import DOUBTFUL_COLUMN, MP, N_COLUMN_FIELDS, N_STEP_FIELDS, PAUSED, PROJECTION, RSS, STATE
from .kernels.stepwise import FIRST_DIRECTION, step_through
from .matrices import aligned, whole_vectors
from .path import ENDS, NO_COLUMNS, Goal, Path
from .shortlist import Search
from .store import PackedStore
from .team import board

_CALL_WORK = 1 << 31  # entries screened in one kernel call; Ctrl-C is heard between calls


def stepwise_path(design: Design, store: PackedStore, y: Vector, goal: Goal, capacity: int) -> Path | Indices:
    """Take up to `capacity` steps one at a time. If the path is longer, returns the free steps so far."""
    n, rank = design.n_rows, 0 if goal.rule == MP else capacity
    walk, order = np.zeros(1, STATE), np.empty(capacity, np.int64)
    steps, y_moments = np.empty((N_STEP_FIELDS, capacity + 1)), np.zeros((N_MOMENTS, LANES))
    coordinates = np.zeros((capacity + 1, rank + 1))
    scratch = (
        aligned((FIRST_DIRECTION + rank, whole_vectors(n))),
        aligned((N_LIMITS + 1, store.width)),
        np.empty((2, store.width), np.float32),
        np.empty((2, whole_vectors(n)), np.int16),
        np.empty((N_COLUMN_FIELDS + 1, LANES)),
    )
    n_free, more, longest_call = 0, goal.allowance(NO_COLUMNS), 1 + _CALL_WORK // (1 + n * store.width)
    while True:
        n_free += min(more, longest_call)
        reason = step_through(
            board(), y[None], design.catalogue, design.moments, design.root_weights, design.mass, design.dimension,
            store.packed, store.scales, goal.rule, n_free, goal.forced, goal.min_share, goal.floor,
            walk, *scratch, y_moments, steps, order, coordinates,
        )  # fmt: skip
        k, n_forced = walk.view(np.int64)[:2].tolist()
        more = goal.allowance(order[n_forced:k]) if reason == PAUSED else 0
        if reason == DOUBTFUL_COLUMN:
            return Search(design, store, y, goal, order[n_forced:k]).run()
        if reason == PAUSED and k == capacity:
            return order[n_forced:]
        if not more:
            break
    order, factor = order[:k], coordinates[:k, :k].T.copy() if goal.factor else None
    return Path(
        order, n_forced, steps[RSS, : k + 1], steps[PROJECTION, :k], ENDS[reason], factor,
        design.moments.take(order, axis=1), y_moments[:, 0], design.weight_unit,
    )  # fmt: skip
