"""Greedy paths of many responses on one design, which is prepared once."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, overload

import numpy as np

from fastfwd._columns.gram import GramSource
from fastfwd._columns.interface import Columns
from fastfwd._greedy import planner, tuning
from fastfwd._greedy.dispatch import make_goal, path_by, prepare, walk_path
from fastfwd._greedy.path import ENDS, Path, read_record
from fastfwd._greedy.routes.batch import CUT_SHORT, REASON, walk_whole
from fastfwd._greedy.state import PANEL
from fastfwd._native.arrays import Matrix, Vector
from fastfwd._native.team import team
from fastfwd._native.threads import thread_count, thread_map

_BATCH_RESPONSES = 48

Unread = tuple[list[int], Vector]


class _Paths(Sequence[Path]):
    """Reads each `Path` from its record on access, since that takes a good part of the time a walk does."""

    def __init__(self, items: list[Path | Unread], weight_unit: float) -> None:
        self._items, self._weight_unit = items, weight_unit

    def __len__(self) -> int:
        return len(self._items)

    @overload
    def __getitem__(self, position: int) -> Path: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Path]: ...
    def __getitem__(self, position: int | slice) -> Path | Sequence[Path]:
        if isinstance(position, slice):
            return _Paths(self._items[position], self._weight_unit)
        item = self._items[position]
        if isinstance(item, Path):
            return item
        (reason, k, n_forced, start, stop), records = item
        return read_record(records[start:stop], reason, k, n_forced, self._weight_unit)


def greedy_paths(
    design: Columns, Y: Matrix, rule: str, max_steps: int, *, n_threads: int | None = None, **options: Any
) -> Sequence[Path]:
    """`greedy_path` for each column of `Y`."""
    goal = make_goal(design, rule, max_steps, **options)
    n_responses = Y.shape[1]
    plan = planner.plan_for(design, goal, n_responses)
    n_threads, gram = 1 if plan.is_small else thread_count(n_threads), None
    with team(n_threads):
        columns = prepare(design, plan.route)
        if isinstance(columns, GramSource) and plan.route == "gram":
            gram = columns.gram(np.empty((0, design.n_rows)), np.empty((0, design.moments.shape[1])))

    def path_of(response: int) -> Path:
        y = np.ascontiguousarray(Y[:, response])
        with team(n_threads) if n_responses == 1 else nullcontext():
            if isinstance(columns, GramSource):
                return walk_path(design, columns, y, goal, plan.steps, gram is not None, gram)
            return path_by(plan, design, columns.borrowed(), y, goal)

    if gram is None or not isinstance(columns, GramSource) or not tuning.walks_in_batches(design, goal, plan.steps):
        return thread_map(path_of, range(n_responses), n_threads)

    batch_size = min(_BATCH_RESPONSES * (1 + 500 // max(1, design.n_columns)), -(-n_responses // n_threads))
    capacity = min(len(goal.forced) + goal.max_steps, max(plan.steps, PANEL))

    packed = cache(design.screening_store)

    def redo(response: int, reason: int) -> Path:
        if reason != CUT_SHORT and (fallback := planner.screened_fallback(design, goal)):
            return path_by(fallback, design, packed().borrowed(), np.ascontiguousarray(Y[:, response]), goal)
        return path_of(response)

    def batch_from(first: int) -> list[Path | Unread]:
        responses = np.ascontiguousarray(Y[:, first : first + batch_size].T)
        outcomes, records = walk_whole(design, columns, gram, responses, goal, capacity)
        return [
            (outcome, records) if outcome[REASON] in ENDS else redo(first + i, outcome[REASON])
            for i, outcome in enumerate(outcomes)
        ]

    batches = thread_map(batch_from, range(0, n_responses, batch_size), n_threads)
    return _Paths([item for batch in batches for item in batch], design.weight_unit)
