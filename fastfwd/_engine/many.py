"""Greedy paths of many responses on one design, which is prepared once."""

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from fastfwd._runtime.jit import IndexMatrix, Indices, Matrix
from fastfwd._runtime.threads import thread_count, thread_map

from . import tuning
from .design import Design
from .greedy import REFINED_GROWTH, make_goal, source_of, walk_path
from .kernels import greedy
from .kernels.many import Stack, walk_each
from .kernels.standardize import NOISE, SCALE
from .matrices import aligned
from .path import ENDS, NO_COLUMNS, Goal, Path
from .shortlist import Search
from .sources import Source
from .store import store_of
from .team import ALONE, team
from .tolerances import perfect_fit_floor
from .walk import new_state

_BATCH_RESPONSES = 48


class _Batch(NamedTuple):
    """Paths side by side. Those in `redone` needed more than the batch kernel does."""

    n_steps: Indices
    n_forced: Indices
    reasons: Indices
    orders: IndexMatrix
    steps: Stack
    triangles: Stack | None
    y_moments: Matrix
    redone: dict[int, Path]


class _Paths(Sequence[Path]):
    """Builds each `Path` on access, since that takes a good part of the time a walk does."""

    def __init__(self, batches: list[_Batch], batch_size: int, moments: Matrix, weight_unit: float) -> None:
        self._batches, self._batch_size = batches, batch_size
        self._moments, self._weight_unit = moments, weight_unit
        self._positions = range(sum(len(batch.reasons) for batch in batches))

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, position: int) -> Path: ...
    @overload
    def __getitem__(self, position: slice) -> list[Path]: ...
    def __getitem__(self, position: int | slice) -> Path | list[Path]:
        if isinstance(position, slice):
            return [self[one] for one in self._positions[position]]
        which, i = divmod(self._positions[position], self._batch_size)
        batch = self._batches[which]
        if i in batch.redone:
            return batch.redone[i]
        k = batch.n_steps[i]
        order, steps = batch.orders[i, :k].copy(), batch.steps[i].copy()
        return Path(
            order=order,
            n_forced=int(batch.n_forced[i]),
            rss=steps[greedy.RSS, : k + 1],
            projections=steps[greedy.PROJECTION, :k],
            end=ENDS[batch.reasons[i]],
            factor=None if batch.triangles is None else batch.triangles[i, :k, :k].copy(),
            moments=self._moments.take(order, axis=1),
            y_moments=batch.y_moments[:, i].copy(),
            weight_unit=self._weight_unit,
        )


def greedy_paths(
    design: Design, Y: Matrix, rule: str, max_steps: int, *, n_threads: int | None = None, **options: Any
) -> Sequence[Path]:
    """`greedy_path` for each column of `Y`."""
    goal = make_goal(design, rule, max_steps, **options)
    steps, n_responses = tuning.expected_steps(design, goal), Y.shape[1]
    store = gram = None
    with team(n_threads):
        if tuning.shares_gram(design, steps * n_responses):
            source = source_of(design)
            gram = source.gram(np.empty((0, design.n_rows)), np.empty((0, design.moments.shape[1])))
        elif tuning.prefers_shortlist(design, steps):
            store = store_of(design)
        else:
            source = source_of(design)
        moments = design.moments

    def path_of(response: int) -> Path:
        y = np.ascontiguousarray(Y[:, response])
        if store is not None:
            return Search(design, store.borrowed(), y, goal, NO_COLUMNS).run()
        return walk_path(design, source, y, goal, steps, gram)

    if n_responses == 1:
        with team(n_threads):
            return [path_of(0)]
    if gram is None or steps > greedy.PANEL or goal.more_steps is not None:
        return thread_map(path_of, range(n_responses), n_threads)

    batch_size = min(_BATCH_RESPONSES, -(-n_responses // thread_count(n_threads)))

    def batch_from(first: int) -> _Batch:
        batch, unfinished = _walk_batch(design, source, gram, Y[:, first : first + batch_size], goal)
        batch.redone.update((int(i), path_of(first + i)) for i in unfinished)
        return batch

    batches = thread_map(batch_from, range(0, n_responses, batch_size), n_threads)
    return _Paths(batches, batch_size, moments, design.weight_unit)


def _walk_batch(
    design: Design, source: Source, gram: Matrix, Y: Matrix, goal: Goal
) -> tuple[_Batch, Indices]:
    """Walk each response for at most one panel of steps, and say which are not finished."""
    count, width = Y.shape[1], len(gram)
    residuals, y_moments = design.standardize(np.ascontiguousarray(Y.T))
    correlations = aligned((count, width))
    source.correlate(residuals, correlations)
    walks = new_state(goal, design.n_rows, design.n_columns, design.dimension, 0.0).repeat(count)
    walks["floor"], walks["shares_cache"] = np.maximum(goal.floor, perfect_fit_floor(y_moments[NOISE])), True

    capacity = min(len(goal.forced) + goal.max_steps, greedy.PANEL)
    reasons, orders = np.empty(count, np.int64), np.zeros((count, capacity), np.int64)
    steps = np.zeros((count, greedy.N_STEP_FIELDS, capacity + 1))
    triangles = np.zeros((count * goal.factor, capacity, capacity))
    scratch = aligned((greedy.N_COLUMN_FIELDS + capacity, width))
    walk_each(
        ALONE, walks, correlations, (y_moments[SCALE] > 0).astype(float), design.moments, gram, np.arange(width),
        goal.forced, goal.min_share, goal.max_steps, scratch[: greedy.N_COLUMN_FIELDS],
        scratch[greedy.N_COLUMN_FIELDS :], reasons, orders, steps, triangles,
    )  # fmt: skip

    n_steps, n_forced = walks["n_steps"].copy(), walks["n_forced"].copy()
    is_cut_short = (n_steps - n_forced < goal.max_steps) | (walks["next_forced"] < len(goal.forced))
    is_unfinished = np.where(reasons == greedy.PAUSED, is_cut_short, reasons > greedy.SHARE)
    is_unfinished |= goal.factor & (walks["growth"] > REFINED_GROWTH)
    longest = n_steps.max()
    kept = np.ascontiguousarray(triangles[:, :longest, :longest]) if goal.factor else None
    return _Batch(n_steps, n_forced, reasons, orders, steps, kept, y_moments, {}), np.flatnonzero(
        is_unfinished
    )
